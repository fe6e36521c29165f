"""Changing the pixel values of a record: from its stored samples to arrays of intensities, and back."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from striate.io.record import ImageRecord

ArrayProcessor = Callable[[np.ndarray, str, np.ndarray | None], np.ndarray]
"""A function of an array, its axes and its mask. The axes are some of T, Z and C, then YX, or YXS for RGB."""

_PROCESSOR_AXES = "TZCYXS"
_MIN_RAMP_LENGTH = 32  # A few colours are often in order by chance.
_MAX_RAMP_STEP_RATIO = 1.5
_ALPHA_WEIGHT = 1024.0  # Larger than any distance between colours, so that a pixel keeps its alpha.


def process_record(record: ImageRecord, processor: ArrayProcessor) -> ImageRecord:
    """Return a record that differs only in pixel values, or `record` itself if none of them changes.

    Alpha and invalid samples stay as they are.
    """
    pixels = np.array(record.pixels, record.pixels.dtype.newbyteorder("="))
    output = replace(record, pixels=pixels).transpose(_PROCESSOR_AXES)
    source = record.transpose(_PROCESSOR_AXES)
    # Any other axis, such as I, indexes images that are not known to be related.
    independent_count = sum(axis not in _PROCESSOR_AXES for axis in source.axes)
    for index in np.ndindex(source.pixels.shape[:independent_count]):
        image = replace(source, pixels=np.asarray(source.pixels[index]), axes=source.axes[independent_count:])
        if "S" in image.axes:
            _process_samples(image, output.pixels[index], processor)
        else:
            image = replace(image, pixels=image.pixels[..., None], axes=f"{image.axes}S")
            _process_samples(image, output.pixels[index][..., None], processor)
    return record if np.array_equal(pixels, record.pixels, equal_nan=True) else replace(record, pixels=pixels)


def _process_samples(image: ImageRecord, out: np.ndarray, processor: ArrayProcessor) -> None:
    """Process a record whose last axis is S into `out`, which holds a copy of its pixels."""
    mask = image.compute_mask()
    channels = image.data_samples

    def process_slice(samples: Any, axes: str) -> np.ndarray:
        return processor(out[..., samples], axes, None if mask is None else mask[..., samples])

    if image.photometric == "rgb":
        out[..., :3] = process_slice(slice(3), image.axes)
    elif image.palette is None:
        channels = [*range(image.color_sample_count), *channels]
    else:
        palette = _remove_padding(image.palette, int(image.pixels[..., 0].max()))
        if image.palette_is_lookup_table or _is_ramp(palette):
            max_index = len(image.palette if image.palette_is_lookup_table else palette) - 1
            out[..., 0] = np.minimum(process_slice(0, image.axes[:-1]), max_index)
        else:
            out[..., 0] = _process_palette_colors(out[..., 0], palette, image.axes, processor)
    for channel in channels:
        out[..., channel] = process_slice(channel, image.axes[:-1])
    if image.max_value:
        np.minimum(out, image.max_value, out=out)
    if "premultiplied" in image.extra_samples:  # A colour must not exceed its alpha, unless it already did.
        colors = np.s_[..., : image.color_sample_count]
        limit = np.fmax(image.pixels[colors], image.pixels[..., image.alpha_sample, None])
        np.minimum(out[colors], limit, out=out[colors])
    if mask is not None:
        _preserve_mask(image, out, mask)


def _preserve_mask(image: ImageRecord, out: np.ndarray, mask: np.ndarray) -> None:
    """Restore the invalid samples, and move a valid result off the value that marks them."""
    np.copyto(out, image.pixels, where=~mask)
    collides = mask & ~np.asarray(replace(image, pixels=out).compute_mask())
    if out.dtype.kind == "f":
        out[collides] = np.nextafter(out[collides], image.pixels[collides].astype(out.dtype))
    else:
        results = out[collides]
        originals = image.pixels[collides]
        out[collides] = results + (originals > results) - (originals < results)


def _remove_padding(palette: np.ndarray, max_index: int) -> np.ndarray:
    """Drop the run of identical, unused entries with which a file fills its palette."""
    length = 1 + int(np.flatnonzero((palette != palette[-1]).any(axis=1)).max(initial=0))
    return palette if length >= len(palette) - 1 else palette[: max(length, max_index + 1)]


def _is_ramp(palette: np.ndarray) -> bool:
    """Return whether consecutive entries are neighbours in colour, so that an index is an intensity."""
    if palette.shape[1] == 4 and np.ptp(palette[:, 3]):
        return False
    colors = palette[:, :3].astype(np.float64)
    distinct_colors = np.unique(colors, axis=0)
    if len(distinct_colors) < _MIN_RAMP_LENGTH:
        return False
    from scipy.spatial import KDTree

    path_length = np.linalg.norm(np.diff(colors, axis=0), axis=1).sum()
    neighbour_distances = KDTree(distinct_colors).query(distinct_colors, k=2)[0][:, 1]
    return bool(path_length <= _MAX_RAMP_STEP_RATIO * neighbour_distances.sum())


def _process_palette_colors(
    indices: np.ndarray, palette: np.ndarray, axes: str, processor: ArrayProcessor
) -> np.ndarray:
    """Process the 8-bit colours that `indices` select, and return the nearest entry with the same alpha."""
    from scipy.spatial import KDTree

    entries = palette.astype(np.float32) * np.float32(255 / np.iinfo(palette.dtype).max)
    entries[:, 3:] *= _ALPHA_WEIGHT
    colors = entries.take(indices, axis=0, mode="clip")
    is_visible = (colors[..., 3:] > 0).all(axis=-1, keepdims=True)
    mask = None if is_visible.all() else np.broadcast_to(is_visible, colors[..., :3].shape)
    colors[..., :3] = processor(colors[..., :3], axes, mask)
    return np.where(is_visible[..., 0], KDTree(entries).query(colors)[1], indices)

"""Conversions of a record that keep its appearance: orientation, palettes, min-is-white, CMYK and transparency."""

from dataclasses import replace

import numpy as np

from striate.io.record import ImageRecord


def apply_orientation(record: ImageRecord) -> ImageRecord:
    """Return an upright view of the record."""
    if record.orientation == 1:
        return record
    pixels = record.pixels
    row_axis = record.axes.index("Y")
    column_axis = record.axes.index("X")
    if record.orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(row_axis, column_axis)
    if record.orientation in (2, 3, 6, 7):
        pixels = np.flip(pixels, column_axis)
    if record.orientation in (3, 4, 7, 8):
        pixels = np.flip(pixels, row_axis)
    return replace(record, pixels=pixels, orientation=1)


def expand_palette(record: ImageRecord) -> ImageRecord:
    """Replace palette indices by their colours, along a last S axis."""
    palette = record.palette
    if palette is None:
        return record
    record = record.transpose("S")
    has_sample_axis = "S" in record.axes
    pixels = palette.take(record.pixels[..., 0] if has_sample_axis else record.pixels, axis=0, mode="clip")
    palette_alpha = ("straight",) * (palette.shape[1] - 3)
    if record.extra_samples:
        _, max_index = record.value_range or (0, 1)
        extra = record.pixels[..., 1:] * (np.iinfo(pixels.dtype).max / max_index)
        pixels = np.concatenate([pixels, np.rint(extra).astype(pixels.dtype)], axis=-1)
    return ImageRecord(
        pixels,
        record.axes if has_sample_axis else f"{record.axes}S",
        "rgb",
        (*palette_alpha, *record.extra_samples),
        orientation=record.orientation,
        metadata=record.metadata,
    )


def expand_transparent_color(record: ImageRecord) -> ImageRecord:
    """Replace a transparent colour by an alpha sample."""
    if record.transparent_color is None:
        return record
    record = record.transpose("S")
    pixels = record.pixels if "S" in record.axes else record.pixels[..., None]
    _, opaque = record.value_range or (0, 1)
    alpha = (pixels != record.transparent_color).any(axis=-1, keepdims=True) * pixels.dtype.type(opaque)
    return replace(
        record,
        pixels=np.concatenate([pixels, alpha], axis=-1),
        axes=record.axes if "S" in record.axes else f"{record.axes}S",
        extra_samples=("straight",),
        transparent_color=None,
    )


def render_plane(plane: ImageRecord, image_index: int = 0) -> ImageRecord:
    """Return image `image_index` of a YX or YXS record as upright min-is-black grey or RGB, without extra samples."""
    plane = apply_orientation(expand_palette(plane))
    pixels = plane.pixels
    white = plane.value_range[1] if plane.value_range and pixels.dtype.kind in "bu" else 0
    if plane.photometric == "rgb":
        pixels = pixels[..., :3]
    elif plane.photometric == "cmyk":
        pixels = _convert_cmyk_to_rgb(pixels, white or 1)
    else:
        pixels = pixels if pixels.ndim == 2 else pixels[..., plane.image_samples[image_index]]
        if plane.photometric == "miniswhite":
            pixels = ~pixels if pixels.dtype.kind in "bi" else white - pixels
    if pixels.ndim == 2:
        return ImageRecord(pixels, "YX", max_value=plane.max_value)
    return ImageRecord(pixels, "YXS", "rgb", max_value=plane.max_value)


def _convert_cmyk_to_rgb(inks: np.ndarray, white: int) -> np.ndarray:
    rgb = np.empty((*inks.shape[:2], 3), inks.dtype)
    for row, row_inks in zip(rgb, inks, strict=True):  # Row by row, which bounds the float64 temporaries.
        light = white - row_inks[:, :4].astype(np.float64)
        values = light[:, :3] * (light[:, 3:] / white)
        row[:] = values if inks.dtype.kind == "f" else np.rint(values)
    return rgb

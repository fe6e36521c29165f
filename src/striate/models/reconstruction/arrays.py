"""From an image array in its own units and layout to the standardised clips that a model processes, and back."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from striate._validation import check_count, check_memory, check_real
from striate.exceptions import InvalidInputError, format_parameter
from striate.images.grey import LUMA, fit_standardisation
from striate.models.capabilities import check_capability
from striate.models.reconstruction.decoding import build_clip_decoder
from striate.models.reconstruction.inpainting import Inpainter
from striate.runtime.threads import limit_threads, split_range

_BLOCK_VALUES = 1 << 18
_WORKING_BYTES_PER_VALUE = 16
_MAX_LOG_FLOOR_FRACTION = 1 / 255


class Reconstructor:
    """Rebuilds or inpaints images with one fitted model. The matrices that it derives serve every image."""

    def __init__(self, model: Any, stride: int | None = None, has_mask: bool = False) -> None:
        if not has_mask and not model.estimator_.has_coefficients:
            check_capability(model.estimator_, "code_form", "rebuild an image from its code, only inpaint it")
        size = model.patch_size
        stride = round(size / 3) if stride is None else check_count("stride", stride)
        if stride > size:
            raise InvalidInputError(f"{format_parameter('stride')} must be <= the patch size {size}, got {stride}.")
        self.model = model
        self.extent = (model.n_frames, size, size)
        self.strides = (max(1, model.n_frames // 2), stride, stride)

    @cached_property
    def _decode_clip(self) -> Callable[[np.ndarray], np.ndarray]:
        return build_clip_decoder(self.model, self.extent, self.strides)

    @cached_property
    def _inpainter(self) -> Inpainter:
        return Inpainter(self.model, self.extent, self.strides)

    def process_image(self, image: Any, mask: Any = None) -> np.ndarray:
        """Implement `ImageModel.reconstruct`."""
        pixels = check_real("image", image)
        axes = self._infer_axes(pixels.shape)
        absent_axes = tuple(index for index, axis in enumerate("TYXS") if axis not in axes)
        valid = None if mask is None else _broadcast_mask(mask, pixels.shape, axes)
        n_bytes = pixels.size * (pixels.itemsize + _WORKING_BYTES_PER_VALUE)
        check_memory(f"the reconstruction of an image of shape {pixels.shape}", n_bytes, "process it in parts")
        result = np.array(pixels, pixels.dtype.newbyteorder("="), order="C")
        clip = np.expand_dims(result, absent_axes)
        n_colors = 3 if clip.shape[3] >= 3 else 1
        with limit_threads(self.model.estimator_.n_jobs):
            for channels in split_range(n_colors, self.model.patch_format.n_channels):
                self._process_channels(clip[..., channels], None if valid is None else valid[..., channels])
        return result

    def _infer_axes(self, shape: tuple[int, ...]) -> str:
        axes = ("TYXS" if self.model.n_frames > 1 else "YXS")[: len(shape)]
        lengths = dict(zip(axes, shape, strict=False))
        if len(axes) != len(shape) or "X" not in axes or not 1 <= lengths.get("S", 1) <= 4:
            plane = "frames, height, width" if self.model.n_frames > 1 else "height, width"
            raise InvalidInputError(f"image must have shape ({plane}) or ({plane}, 1 to 4), got {shape}.")
        if any(lengths.get(axis, 1) < size for axis, size in zip("TYX", self.extent, strict=True)):
            raise InvalidInputError(
                f"image must not be smaller than a {self.model.patch_format} patch, got shape {shape}."
            )
        return axes

    def _process_channels(self, pixels: np.ndarray, valid: np.ndarray | None) -> None:
        """Overwrite `pixels`, shape (frames, height, width, 1 or 3), or only those where `valid` is false."""
        measured = _select_measured_values(pixels, valid)
        if valid is not None:
            if len(measured) == pixels.size:
                return
            np.copyto(pixels, measured[0], where=~valid)
        limits = (float(measured.min()), float(measured.max()))
        if self.model.log and limits[0] == 0:
            # Zeros would otherwise count as the smallest positive value, which in a drawing may be white.
            floor = np.min(measured, where=measured > 0, initial=measured.max())
            measured = np.maximum(measured, min(float(floor), _MAX_LOG_FLOOR_FRACTION * limits[1]), dtype=np.float64)
        standardisation = fit_standardisation(measured[:, None], "image", self.model.log)
        del measured
        if not standardisation.gain:
            return
        clip = np.empty(pixels.shape, np.float32)
        bands = split_range(pixels.shape[1], max(1, _BLOCK_VALUES // pixels[0, 0].size))
        blocks = [(frame, rows) for frame in range(len(pixels)) for rows in bands]
        for block in blocks:
            lines = pixels[block].reshape(len(pixels[block]), -1)
            clip[block] = standardisation.transform_image(lines).reshape(clip[block].shape)
        clip = self._process_clip(clip, valid)
        for block in blocks:
            values = clip[block].astype(np.float64) / standardisation.gain + standardisation.mean
            values = _convert_to_dtype(np.exp(values) if self.model.log else values, pixels.dtype, limits)
            np.copyto(pixels[block], values, where=True if valid is None else ~valid[block])

    def _process_clip(self, clip: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        if self.model.color and clip.shape[3] == 1:
            color = self._process_clip(clip.repeat(3, axis=3), None if valid is None else valid.repeat(3, axis=3))
            return color @ LUMA.astype(np.float32)[:, None]
        return self._decode_clip(clip) if valid is None else self._inpainter.inpaint_clip(clip, valid)


def _broadcast_mask(mask: Any, shape: tuple[int, ...], axes: str) -> np.ndarray:
    """Return `mask` as a boolean view of shape (frames, height, width, channels)."""
    valid = check_real("mask", mask)
    lengths = dict(zip(axes, shape, strict=True))
    if "S" in axes and valid.shape == (*shape[:-1], 1):
        valid = valid[..., 0]
    for present in (axes, axes.replace("S", ""), "YX"):
        if valid.shape == tuple(lengths[axis] for axis in present):
            expanded = valid.reshape([lengths[axis] if axis in present else 1 for axis in "TYXS"])
            return np.broadcast_to(expanded.astype(bool, copy=False), [lengths.get(axis, 1) for axis in "TYXS"])
    raise InvalidInputError(
        f"{format_parameter('mask')} must have the image's shape {shape}, or its height and width, got {valid.shape}."
    )


def _select_measured_values(pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Return the valid values as a vector. Raise InvalidInputError if there are none, or if one is not finite."""
    measured = pixels.reshape(-1) if valid is None else pixels[valid]
    if not measured.size:
        raise InvalidInputError(
            f"{format_parameter('mask')} must mark at least one pixel as valid, got none. It is true at valid pixels."
        )
    if not np.isfinite([measured.min(), measured.max()]).all():
        raise InvalidInputError(
            f"image must be finite at valid pixels, got {np.count_nonzero(~np.isfinite(measured))} NaN or infinite "
            f"values. To infer them, make {format_parameter('mask')} false there."
        )
    return measured


def _convert_to_dtype(values: np.ndarray, dtype: np.dtype, limits: tuple[float, float]) -> np.ndarray:
    """Clip float64 values to `limits`, and round them if `dtype` is not a floating-point type."""
    minimum, maximum = limits
    if dtype.kind == "f":
        return np.clip(values, minimum, maximum).astype(dtype)
    # The maximum of a 64-bit integer rounds up in float64, and would overflow.
    return np.rint(np.clip(values, minimum, np.nextafter(maximum, minimum))).astype(dtype)

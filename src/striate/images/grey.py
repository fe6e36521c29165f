"""Conversion of stored pixels to the grey or RGB values that models see, and their standardisation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from imagecodecs import deflate_crc32

from striate._validation import check_finite
from striate.exceptions import InvalidInputError, format_parameter

LUMA = np.array([0.299, 0.587, 0.114])
_BLOCK_PIXELS = 1 << 16
_CONVERSION_BLOCK_PIXELS = 1 << 13  # Larger RGB temporaries make the allocator map new pages for each block.
_MIN_RELATIVE_DEVIATION = 1e-12


def _split_rows(image: np.ndarray, block_pixels: int = _BLOCK_PIXELS) -> list[slice]:
    """Split the rows into blocks, so that float64 temporaries stay in the CPU cache."""
    row_count = max(1, block_pixels // image.shape[1])
    return [slice(start, start + row_count) for start in range(0, len(image), row_count)]


def _compute_luma(pixels: np.ndarray) -> np.ndarray:
    values = np.array(pixels, np.float64, order="C")
    if values.ndim == 2:
        return values
    return values[..., 0] if values.shape[2] < 3 else values[..., :3] @ LUMA


def select_rgb(pixels: np.ndarray) -> np.ndarray:
    """Return a view of shape `(H, W, 3)`, in which grey is repeated and alpha is dropped."""
    samples = pixels.reshape(*pixels.shape[:2], -1)
    return samples[..., :3] if samples.shape[2] >= 3 else np.broadcast_to(samples[..., :1], (*pixels.shape[:2], 3))


def check_image(name: str, image: Any) -> np.ndarray:
    """Return `image` as a finite array of shape `(H, W)` or `(H, W, 1 to 4)`."""
    pixels = check_finite(name, image)
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)):
        raise InvalidInputError(f"{name} must have shape (H, W) or (H, W, 1 to 4), got {pixels.shape}.")
    return pixels


def get_value_range(pixels: np.ndarray) -> tuple[float, float]:
    """Return the stored values of black and white.

    Images do not fill 32 or 64 bits, so such integers get the range of the narrowest dtype that holds their values.
    """
    if pixels.dtype.kind in "bf":
        return 0.0, 1.0
    limits = np.iinfo(pixels.dtype)
    if limits.bits > 16:
        minimum = int(pixels.min())
        maximum = int(pixels.max())
        dtypes: tuple[Any, ...] = (np.uint8, np.uint16, np.int16, np.uint32, np.int32, pixels.dtype)
        limits = next(info for info in map(np.iinfo, dtypes) if info.min <= minimum and maximum <= info.max)
    return float(limits.min), float(limits.max)


def _get_scale(pixels: np.ndarray, name: str, max_value: int | None) -> tuple[float, float]:
    check_image(name, pixels)
    return (0.0, max_value) if max_value else get_value_range(pixels)


def to_grey(pixels: np.ndarray, name: str, max_value: int | None = None) -> np.ndarray:
    """Convert to `(H, W)` float32 without alpha. Integers are scaled to [0, 1]; floats keep their values.

    `max_value` is the value of white, where it is not the limit of the dtype.
    """
    black, white = _get_scale(pixels, name, max_value)
    if pixels.ndim == 2 and pixels.dtype.kind == "u" and pixels.itemsize <= 2:  # Exact in float32, and faster.
        grey = np.array(pixels, np.float32, order="C")
        return np.divide(grey, np.float32(white), out=grey)
    grey = np.empty(pixels.shape[:2], np.float32)
    with np.errstate(over="ignore"):
        for rows in _split_rows(grey, _CONVERSION_BLOCK_PIXELS):
            block = _compute_luma(pixels[rows])
            if black:
                block -= black
            np.divide(block, white - black, out=grey[rows], casting="same_kind")
    return check_finite(name, grey) if pixels.dtype.kind == "f" else grey


def to_color(pixels: np.ndarray, name: str, max_value: int | None = None) -> np.ndarray:
    """Convert to `(H, W, 3)` float32 RGB on the scale of `to_grey`. Grey is repeated and alpha is dropped."""
    if pixels.ndim != 3 or pixels.shape[2] < 3:
        return np.repeat(to_grey(pixels, name, max_value)[..., None], 3, axis=2)
    black, white = _get_scale(pixels, name, max_value)
    color = np.empty((*pixels.shape[:2], 3), np.float32)
    with np.errstate(over="ignore"):
        for rows in _split_rows(color, _CONVERSION_BLOCK_PIXELS):
            color[rows] = (pixels[rows, :, :3].astype(np.float64) - black) / (white - black)
    return check_finite(name, color) if pixels.dtype.kind == "f" else color


def compute_image_checksum(image: Any, name: str = "the image", color: bool = False) -> int:
    """Return a CRC-32 of the shape and the `to_grey` values of an image, or its `to_color` values with `color`."""
    pixels = np.asarray(image)
    if pixels.dtype == np.float32 and pixels.shape[2:] == ((3,) if color else ()):  # As ImageSet gives it.
        values = np.ascontiguousarray(pixels)
    elif pixels.dtype.kind == "f" and max(pixels.max(initial=0), -pixels.min(initial=0)) > np.finfo(np.float32).max:
        values = _compute_luma(pixels)
    else:
        values = (to_color if color else to_grey)(pixels, name)
    return deflate_crc32(values.data, deflate_crc32(repr(values.shape).encode()))


def has_color(pixels: np.ndarray) -> bool:
    """Return whether an image has RGB channels that are not all equal."""
    if pixels.ndim != 3 or pixels.shape[2] < 3:
        return False
    return any((pixels[rows, :, :2] != pixels[rows, :, 1:3]).any() for rows in _split_rows(pixels))


@dataclass(frozen=True)
class Standardisation:
    """The transform that brings one image or clip to zero mean and unit variance, over all its values."""

    log_floor: float | None
    """The smallest value whose logarithm is taken, or None to take no logarithm."""
    mean: float = 0.0
    gain: float = 0.0
    """The reciprocal of the standard deviation, or zero for a constant image."""
    color: bool = False
    """Whether the result is RGB instead of grey."""

    def compute_values(self, pixels: np.ndarray) -> np.ndarray:
        """Return the grey or RGB float64 values, or their logarithms."""
        values = select_rgb(pixels).astype(np.float64, order="C") if self.color else _compute_luma(pixels)
        return values if self.log_floor is None else np.log(np.maximum(values, self.log_floor, out=values), out=values)

    def transform_image(self, pixels: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Return the standardised float32 image."""
        out = np.empty((*pixels.shape[:2], *((3,) if self.color else ())), np.float32) if out is None else out
        for rows in _split_rows(out):
            block = self.compute_values(pixels[rows])
            block -= self.mean
            np.multiply(block, self.gain, out=out[rows], casting="same_kind")
        return out


def fit_clip_standardisation(
    frames: Sequence[Any], name: str = "the clip", log: bool = False, color: bool = False
) -> Standardisation:
    """Measure the mean and deviation of all frames, in two passes. With `log`, 0 counts as the least value > 0."""
    minimum = np.inf
    maximum = -np.inf
    log_floor = np.inf
    for frame in frames:
        pixels = check_image(name, frame)
        frame_minimum = float(pixels.min())
        frame_maximum = float(pixels.max())
        minimum = min(minimum, frame_minimum)
        maximum = max(maximum, frame_maximum)
        if log and frame_maximum > 0:
            least_positive = frame_minimum or float(np.min(pixels, where=pixels > 0, initial=pixels.max()))
            log_floor = min(log_floor, least_positive * (LUMA.min() if pixels.ndim == 3 and not color else 1))
    if log and minimum < 0:
        raise InvalidInputError(
            f"{format_parameter('log', True)} requires non-negative pixels; {name} has minimum {minimum:g}."
        )
    if minimum == maximum:
        return Standardisation(None, color=color)
    standardisation = Standardisation(log_floor if log else None, color=color)
    # Measuring from one pixel, in units of the range, keeps the sums accurate at any scale or offset.
    origin = standardisation.compute_values(pixels[:1]).flat[0]
    span = 1.0 if log else maximum - minimum
    count = 0
    total = 0.0
    total_of_squares = 0.0
    for pixels in map(np.asarray, frames):
        for rows in _split_rows(pixels):
            block = standardisation.compute_values(pixels[rows]).ravel()
            block -= origin
            block *= 1 / span
            count += block.size
            total += block.sum()
            total_of_squares += np.einsum("i,i", block, block)
    deviation = np.sqrt(max(total_of_squares / count - (total / count) ** 2, 0.0))
    gain = 1 / (deviation * span) if deviation > _MIN_RELATIVE_DEVIATION else 0.0
    return replace(standardisation, mean=origin + total / count * span, gain=gain)


def fit_standardisation(image: Any, name: str = "the image", log: bool = False, color: bool = False) -> Standardisation:
    """Measure the mean and deviation of one image."""
    return fit_clip_standardisation([image], name, log, color)


def standardize_image(image: Any, name: str = "the image", log: bool = False, color: bool = False) -> np.ndarray:
    """Return grey or RGB float32 values of zero mean and unit variance. A constant image gives zeros."""
    return fit_standardisation(image, name, log, color).transform_image(np.asarray(image))

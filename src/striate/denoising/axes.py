"""The arrangement of an array's axes into channels, each of which is a stack of grey or RGB planes."""

from typing import Any

import numpy as np

from striate._validation import check_real
from striate.exceptions import InvalidInputError, format_parameter

_STACK_AXES = "TZYXS"
_MAX_SAMPLE_COUNT = 4


def check_pixels(image: Any, axes: str | None) -> tuple[np.ndarray, str]:
    """Return `image` as an array, and its axes in capitals: by default "YX", or "YXS" for a last axis of up to 4."""
    pixels = check_real("image", image)
    if pixels.dtype.kind == "b":
        raise InvalidInputError("image must hold numbers, got bool values, which cannot carry noise.")
    if not pixels.size:
        raise InvalidInputError(f"image must not be empty, got shape {pixels.shape}.")
    if axes is None:
        if pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= _MAX_SAMPLE_COUNT):
            return pixels, "YXS"[: pixels.ndim]
        raise InvalidInputError(
            f"image must have shape (H, W) or (H, W, 1 to 4), got {pixels.shape}; for any other layout give "
            f"{format_parameter('axes')}, such as ZYX, YXC or TZCYX."
        )
    letters = axes.upper() if isinstance(axes, str) and axes.isalpha() else ""
    if len(letters) != pixels.ndim or any(
        letters.count(axis) not in ((1,) if axis in "YX" else (0, 1)) for axis in _STACK_AXES
    ):
        raise InvalidInputError(
            f"{format_parameter('axes')} must have one letter for each axis of shape {pixels.shape}, including Y and X "
            f"and repeating none of {_STACK_AXES}, got {axes!r}."
        )
    if "S" in letters and pixels.shape[letters.index("S")] > _MAX_SAMPLE_COUNT:
        raise InvalidInputError(
            f"The S axis must have 1 to 4 samples, got shape {pixels.shape} for {format_parameter('axes', axes)}; "
            "use C for independent channels."
        )
    return pixels, letters


def check_mask(mask: Any, shape: tuple[int, ...], axes: str) -> np.ndarray:
    """Broadcast `mask` to `shape`. It has the image's axes, or those without S, or only Y and X."""
    valid = check_real("mask", mask)
    for present in (axes, axes.replace("S", ""), "".join(axis for axis in axes if axis in "YX")):
        lengths = [length for length, axis in zip(shape, axes, strict=True) if axis in present]
        if valid.ndim == len(lengths) and all(
            given in (1, length) for given, length in zip(valid.shape, lengths, strict=True)
        ):
            absent = tuple(index for index, axis in enumerate(axes) if axis not in present)
            return np.broadcast_to(np.expand_dims(valid.astype(bool, copy=False), absent), shape)
    raise InvalidInputError(
        f"mask must have the image's shape {shape}, or that of its Y and X axes, got {valid.shape}."
    )


def arrange_stacks(array: np.ndarray, axes: str) -> np.ndarray:
    """Return a view with axes (channels..., T, Z, Y, X, S), in which S has 1 or 3 samples and excludes alpha."""
    absent = "".join(axis for axis in _STACK_AXES if axis not in axes)
    stacks = array[(..., *[np.newaxis] * len(absent))]
    stacks = np.moveaxis(stacks, [(axes + absent).index(axis) for axis in _STACK_AXES], range(-len(_STACK_AXES), 0))
    return stacks[..., : 3 if stacks.shape[-1] > 2 else 1]

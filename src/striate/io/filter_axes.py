"""The axes of a stack of filters, in the orders in which neural networks and MATLAB store them."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from striate._validation import check_finite
from striate.exceptions import InvalidInputError, format_parameter

CANONICAL_AXES = "NTYXC"
"""Filters, frames, rows, columns and colour channels."""
MIN_FILTER_SIZE = 3
_NUMPY_AXES = ("YX", "NYX", "NCYX", "NYXC", "YXCN", "NCTYX", "NTYXC")
"""In order of preference. PyTorch stores NCYX and NCTYX, and Keras stores YXCN."""
_MATLAB_AXES = ("YX", "YXN", "YXCN", "YXTCN")


def _fits_axes(shape: Sequence[int], axes: str) -> bool:
    lengths = dict(zip(axes, shape, strict=False))
    is_square = len(axes) == len(shape) and lengths["Y"] == lengths["X"] >= MIN_FILTER_SIZE
    return is_square and lengths.get("C", 1) in (1, 3) and 0 not in shape


def check_filter_axes(axes: Any) -> str:
    """Return `axes` in upper case. S is accepted for C, as in the axes of images."""
    letters = str(axes).upper().replace("S", "C")
    if not {"Y", "X"} <= set(letters) <= set(CANONICAL_AXES) or len(set(letters)) < len(letters):
        raise InvalidInputError(
            f"{format_parameter('axes')} must have Y, X and any of N (filters), T (frames) and C (colour), "
            f"each once, such as NCYX or NTYX, got {axes!r}."
        )
    return letters


def list_filter_axes(shape: Sequence[int], axes: str | None = None, is_matlab: bool = False) -> list[str]:
    """Return the orders that describe an array of this shape as square filters, the preferred one first."""
    if axes is not None:
        return [axes] if _fits_axes(shape, axes) else []
    orders = [order for order in (_MATLAB_AXES if is_matlab else _NUMPY_AXES) if _fits_axes(shape, order)]
    if not is_matlab and "YXCN" in orders and shape[2] == shape[3]:
        orders.remove("YXCN")  # A shape such as (64, 64, 3, 3) is a hidden layer, not three 64×64 filters.
    return orders


def describe_filter_shapes(is_matlab: bool = False) -> str:
    """Return the accepted shapes and the remedy, for an error message."""
    shapes = "(k, k, n) or (k, k, 3, n)" if is_matlab else "(n, k, k), (n, 3, k, k), (n, k, k, 3) or (k, k, 3, n)"
    return f"{shapes} for k >= {MIN_FILTER_SIZE}, or name other axes with {format_parameter('axes', 'NTYX')}"


def arrange_filters(filters: Any, axes: str | None = None, is_matlab: bool = False) -> np.ndarray:
    """Return a view of `filters` with shape (n_filters, n_frames, size, size, n_channels)."""
    array = check_finite("filters", filters)
    axes = None if axes is None else check_filter_axes(axes)
    orders = list_filter_axes(array.shape, axes, is_matlab)
    if not orders:
        expected = f"the axes {axes}, with 1 or 3 channels" if axes else f"shape {describe_filter_shapes(is_matlab)}"
        raise InvalidInputError(
            f"filters must contain at least one filter of 3×3 or larger, got shape {array.shape}. Give {expected}."
        )
    if len(orders) > 1:
        warnings.warn(
            f"Filters of shape {array.shape} are read as {orders[0]}, PyTorch's order. If their channels come last, "
            f"pass {format_parameter('axes', orders[1])}.",
            stacklevel=3,
        )
    stored = orders[0] + "".join(letter for letter in CANONICAL_AXES if letter not in orders[0])
    expanded = array.reshape(array.shape + (1,) * (len(stored) - array.ndim))
    return expanded.transpose([stored.index(letter) for letter in CANONICAL_AXES])

"""Axes strings in tifffile's letters, and the rules that give axes to a bare array."""

from striate.exceptions import InvalidInputError, format_parameter

PLANE_AXES = "YXS"
"""Rows, columns and samples (grey or RGB, then extra samples). Every other axis indexes planes."""
_VALID_LETTERS = "TZCYXSIQ"
_MAX_SAMPLE_COUNT = 4


def normalize_axes(axes: str | None) -> str | None:
    """Return `axes` in upper case, or raise if it is not a valid axes string."""
    if axes is None:
        return None
    letters = axes.upper() if isinstance(axes, str) else ""
    has_duplicates = any(letters.count(letter) > 1 for letter in "TZCYXS")
    if not {"Y", "X"} <= set(letters) <= set(_VALID_LETTERS) or has_duplicates:
        raise InvalidInputError(
            f"{format_parameter('axes')} must contain Y and X and only letters of {_VALID_LETTERS}, "
            f"with no letter but I or Q repeated, got {axes!r}."
        )
    return letters


def check_axes(name: str, shape: tuple[int, ...], axes: str) -> str:
    """Return `axes` if it can describe an array of `shape`."""
    if len(axes) != len(shape):
        raise InvalidInputError(
            f"{name} has shape {shape}, but {format_parameter('axes', axes)} names {len(axes)} axes; "
            "pass one letter for each axis."
        )
    if "S" in axes and shape[axes.index("S")] > _MAX_SAMPLE_COUNT:
        raise InvalidInputError(
            f"{name} has {shape[axes.index('S')]} values along S, which holds at most {_MAX_SAMPLE_COUNT} (RGBA); "
            f"use C in {format_parameter('axes')} for independent channels."
        )
    return axes


def infer_axes(shape: tuple[int, ...], matlab: bool = False) -> str | None:
    """Infer the axes of a bare array, or return None if its shape is ambiguous.

    A stack (I) runs along the first axis, or along the last in MATLAB. Other axes of length 1 are labelled Q.
    """
    if len(shape) <= 2:
        return "YX" if len(shape) == 2 else None
    if len(shape) == 3:
        if shape[2] in ((1, 3) if matlab else (1, 3, 4)):
            return "YXS"
        return "YXI" if matlab else None if _could_be_channels_last(shape) else "IYX"
    if len(shape) == 4 and shape[2 if matlab else 3] in (1, 3, 4):
        return "YXSI" if matlab else "IYXS"
    if 1 not in shape:
        return None
    index = shape.index(1)
    axes = infer_axes(shape[:index] + shape[index + 1 :], matlab)
    return axes and f"{axes[:index]}Q{axes[index:]}"


def _could_be_channels_last(shape: tuple[int, ...]) -> bool:
    """Return whether `(n, H, W)` would be a stack of narrow strips, so that `(H, W, channels)` is as likely."""
    first, second, last = shape
    if first == 1 or last >= second:
        return False
    return last == 2 or (last < first and second >= 4 * last) or (first == second and first >= 2 * last)

"""Argument checks shared by every layer. Each error names the parameter, the constraint and the value."""

import math
from collections.abc import Collection
from importlib import import_module
from numbers import Integral, Real
from typing import Any

import numpy as np

from striate._memory import get_memory_limit
from striate.exceptions import InvalidInputError, format_parameter


def _create_error(name: str, constraint: str, value: Any) -> InvalidInputError:
    value = value.item() if isinstance(value, np.generic) else value
    return InvalidInputError(f"{format_parameter(name)} must be {constraint}, got {value!r}.")


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int. Raise InvalidInputError unless it is an integer >= `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise _create_error(name, f"an integer >= {minimum}", value)
    return int(value)


def check_positive(name: str, value: Any, allow_zero: bool = False) -> float:
    """Return `value` as a float. Raise InvalidInputError unless it is finite and > 0, or >= 0 with `allow_zero`."""
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf or (value == 0 and not allow_zero):
        raise _create_error(name, f"a finite number {'>=' if allow_zero else '>'} 0", value)
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise InvalidInputError unless `value` is one of `choices`."""
    if (isinstance(value, np.ndarray) and value.ndim > 0) or value not in tuple(choices):
        raise _create_error(name, f"one of {', '.join(map(repr, choices))}", value)


def check_real(name: str, values: Any) -> np.ndarray:
    """Return `values` as an array of real numbers, without copying."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InvalidInputError(f"{name} must be a rectangular array, got sequences of unequal length.") from error
    if array.dtype.kind not in "biuf":
        raise InvalidInputError(f"{name} must contain real numbers, got dtype {array.dtype}.")
    return array


def check_finite(name: str, values: Any) -> np.ndarray:
    """Return `values` as an array of finite real numbers, without copying."""
    array = check_real(name, values)
    # The extremes expose any NaN or infinity without a temporary of the array's size.
    if array.dtype.kind == "f" and array.size and not np.isfinite([array.min(), array.max()]).all():
        invalid_count = array.size - np.count_nonzero(np.isfinite(array))
        raise InvalidInputError(
            f"{name} must contain only finite values, got NaN or infinity in {invalid_count} of {array.size} elements."
        )
    return array


def check_patch_stack(name: str, values: Any, size: int | None = None) -> np.ndarray:
    """Return `values` as a finite array of shape (n, size, size). A `size` of None accepts any square."""
    array = check_finite(name, values)
    if array.ndim != 3 or array.shape[1] != array.shape[2] or size not in (None, array.shape[1]):
        side = size or "size"
        raise InvalidInputError(f"{name} must have shape (n, {side}, {side}), got shape {array.shape}.")
    return array


def check_memory(description: str, n_bytes: float, remedy: str) -> None:
    """Raise InvalidInputError if `n_bytes` exceeds physical memory or the process's cgroup limit."""
    limit = get_memory_limit()
    if n_bytes > limit:
        raise InvalidInputError(
            f"Allocating {description} requires {n_bytes / 1e9:,.1f} GB of memory, "
            f"but the limit is {limit / 1e9:,.1f} GB; {remedy.rstrip('.')}."
        )


def import_extra(module: str, extra: str, feature: str) -> Any:
    """Import an optional dependency. Raise InvalidInputError that names the `extra` if it is not installed."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InvalidInputError(
            f"The {module} package is required for {feature}; install striate with its [{extra}] extra."
        ) from error


def resolve_seed(random_state: Any) -> int:
    """Return an integer seed from an integer, a NumPy Generator or RandomState, or None for system entropy."""
    if random_state is None or isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    return check_count("random_state", random_state, minimum=0)

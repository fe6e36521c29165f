"""Consistency checks of an estimator's fitted arrays, for models that are read from a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from striate._validation import check_finite
from striate.exceptions import InvalidInputError


@dataclass(frozen=True)
class ArraySpec:
    """The constraints on one fitted floating-point array.

    Parameters
    ----------
    axes : tuple of str
        A name for each axis. Axes with the same name have the same length in all of a model's arrays.
        A scalar has no axes.
    positive : bool
        Whether every element must be greater than zero.
    optional : bool
        Whether a fitted model may lack the array.

    Examples
    --------
    >>> import striate
    >>> striate.SparseCoding.array_specs["bases"].axes
    ('n_bases', 'n_features')
    """

    axes: tuple[str, ...]
    positive: bool = False
    optional: bool = False


def check_fitted_arrays(estimator: Any, specs: Mapping[str, ArraySpec], **lengths: int | None) -> None:
    """Raise InvalidInputError unless each `estimator.<name>_` satisfies `specs[name]`.

    `lengths` gives the known lengths of named axes. A length of None is inferred from the arrays.
    """
    known_lengths = {axis: length for axis, length in lengths.items() if length is not None}
    for name, spec in specs.items():
        label = f"{type(estimator).__name__}.{name}_"
        if f"{name}_" not in vars(estimator):
            if spec.optional:
                continue
            raise InvalidInputError(f"{label} is missing.")
        array = check_finite(label, vars(estimator)[f"{name}_"])
        if array.dtype.kind != "f" or array.ndim != len(spec.axes) or not array.size:
            raise InvalidInputError(
                f"{label} must be a non-empty floating-point array with {len(spec.axes)} axes, "
                f"got dtype {array.dtype} and shape {array.shape}."
            )
        expected = tuple(map(known_lengths.setdefault, spec.axes, array.shape))
        if array.shape != expected:
            raise InvalidInputError(f"{label} must have shape {expected}, got {array.shape}.")
        if spec.positive and np.min(array) <= 0:
            raise InvalidInputError(f"{label} must be positive, got minimum {np.min(array)}.")

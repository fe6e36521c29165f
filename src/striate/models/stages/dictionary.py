"""The linear dictionary of HSBL, density components and the spike-and-slab MRF.

These models train in two stages: the bases alone, and then a prior on their coefficients. A complete dictionary
starts as that of orthogonal ICA, and any other as that of sparse coding. The state holds "power", the mean square
of the rows, which sets every initial scale.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from striate._validation import check_choice, check_count, check_finite, check_positive
from striate.exceptions import InvalidInputError, format_parameter
from striate.models.inference.priors import LAPLACE
from striate.models.sparse_coding import LassoCoder, SparseCodingStage, initialize_random_bases
from striate.models.stages.moments import (
    INITIALIZATION_ROWS,
    check_nonzero_power,
    compute_nonnull_axes,
    compute_whiteness_errors,
)
from striate.models.stages.rotation import SCALE_FITTING_ROWS, RotationStage, fit_scales, initialize_filters
from striate.runtime.arrays import Array, get_namespace
from striate.solvers.linalg import normalize_rows, step_on_sphere
from striate.training import Metrics, RowSource, State, Step, TrainingStage

_FIRST_STAGE_VARIABLES = ("unmixing", "scales", "basis_activity")
_BASES_STEP_LENGTH = 0.02
_MAX_ROTATION_DRIFT = 1e-3
# Orthonormal bases make inference far faster, and the prior fits each coefficient's variance. Rows whose
# variances differ by less than this factor are therefore rotated but not whitened.
_MAX_ORTHONORMAL_VARIANCE_RATIO = 2.5


def check_dictionary_parameters(
    dictionary: Any, n_bases: int | None, batch_size: int, noise_variance: float | None = None
) -> None:
    """Raise InvalidInputError if one of these constructor arguments is invalid."""
    check_count("batch_size", batch_size)
    if n_bases is not None:
        check_count("n_bases", n_bases)
    if noise_variance is not None:
        check_positive("noise_variance", noise_variance)
    if isinstance(dictionary, str):
        check_choice("dictionary", dictionary, ("auto", "ica", "learn"))


def estimate_dictionary_memory(n_bases: int | None) -> float:
    """Return the bytes of the matrices over pairs of bases."""
    return 64.0 * (n_bases or 0) ** 2


def get_dictionary_mode(dictionary: Any) -> str:
    """Return the value of the `dictionary` parameter, or "given" if it is an array."""
    return dictionary if isinstance(dictionary, str) else "given"


def should_learn_bases(dictionary_mode: str, A: Array) -> bool:
    """Return whether the second stage also updates the bases A."""
    is_complete = A.shape[0] == A.shape[1]
    return dictionary_mode == "learn" or (dictionary_mode == "auto" and not is_complete)


def initialize_dictionary(dictionary: Any, n_bases: int | None, source: RowSource, rng: np.random.Generator) -> State:
    """Return "bases", "power" and the variables of the stage that `build_dictionary_stages` returns."""
    power = np.mean(np.square(source.sample_rows(INITIALIZATION_ROWS, rng), dtype=np.float64))
    check_nonzero_power(power)
    if not isinstance(dictionary, str):
        state = {"bases": _check_given_bases(dictionary, n_bases, source.n_features)}
    elif n_bases is None or n_bases == source.n_features:
        state = _initialize_orthogonal_ica(source.sample_rows(INITIALIZATION_ROWS, rng), rng)
    elif dictionary == "ica":
        raise InvalidInputError(
            f"{format_parameter('n_bases')} must equal the {source.n_features} features with dictionary='ica', "
            f"got {n_bases}. Use dictionary='learn' for another number."
        )
    else:
        state = initialize_random_bases(n_bases, source.n_features, rng)
    return state | {"power": power}


def _check_given_bases(dictionary: Any, n_bases: int | None, n_features: int) -> np.ndarray:
    bases = np.array(check_finite("dictionary", dictionary), float)
    if bases.ndim != 2 or bases.shape != (n_bases or len(bases), n_features):
        raise InvalidInputError(
            f"dictionary must have shape ({n_bases or 'n_bases'}, {n_features}), got {bases.shape}."
        )
    if not bases.any():
        raise InvalidInputError("dictionary must contain a non-zero basis, got only zeros.")
    return bases


def _initialize_orthogonal_ica(rows: np.ndarray, rng: np.random.Generator) -> State:
    variances, axes = compute_nonnull_axes(rows)
    frobenius_error, _ = compute_whiteness_errors(rows, variances)
    is_orthonormal = frobenius_error < 1 or variances[0] < _MAX_ORTHONORMAL_VARIANCE_RATIO * variances[-1]
    state = initialize_filters(axes, 1.0 if is_orthonormal else np.sqrt(variances)[:, None], rng)
    return state | {"scales": fit_scales(state, rows[:SCALE_FITTING_ROWS], LAPLACE)}


def compute_uniform_variance(dictionary: Any, state: State) -> float:
    """Return the variance of each coefficient if all were equal and together explained the power of the rows."""
    A = normalize_rows(state["bases"]) if isinstance(dictionary, str) else state["bases"]
    return state["power"] * A.shape[1] / np.sum(A * A)


def resolve_noise_variance(noise_variance: float | None, default_fraction: float, state: State) -> float:
    """Return `noise_variance`, or `default_fraction` of the power of the rows if it is None."""
    return default_fraction * state["power"] if noise_variance is None else float(noise_variance)


class OrthogonalDictionaryStage(RotationStage):
    """Orthogonal ICA of single sources. The state's "pooling" belongs to the prior, so it is hidden from the rule."""

    def prepare(self, state: State, step: Step) -> State:
        return {name: state[name] for name in ("bases", "unmixing", "scales")}

    def update(self, state: State, shared: State, means: State, step: Step) -> tuple[State, Metrics]:
        rotated, metrics = super().update(shared, shared, means, step)
        return state | rotated, metrics | {"active": len(state["bases"])}


@dataclass(frozen=True, kw_only=True)
class SparseDictionaryStage(SparseCodingStage):
    """Sparse coding with `sparsity` measured in root mean squares of the rows."""

    def prepare(self, state: State, step: Step) -> LassoCoder:
        return LassoCoder(state["bases"], self.sparsity * state["power"] ** 0.5)


def build_dictionary_stages(
    dictionary: Any, n_bases: int | None, n_features: int, batch_size: int
) -> list[TrainingStage]:
    """Return the stage that learns the bases alone, or no stage if `dictionary` is an array."""
    if not isinstance(dictionary, str):
        return []
    if n_bases in (None, n_features):
        return [OrthogonalDictionaryStage(name="bases", batch_size=4 * batch_size)]
    return [SparseDictionaryStage(batch_size=4 * batch_size, learning_rate=0.2, shard_size=1000, sparsity=1.0)]


def finalize_dictionary(state: State) -> State:
    """Remove the variables of the first stage, and normalise the bases if that stage learned them."""
    if not any(name in state for name in _FIRST_STAGE_VARIABLES):
        return state
    A = normalize_rows(state["bases"])
    correction = (A @ A.T) @ A - A
    if float(get_namespace(A).max(abs(correction))) < _MAX_ROTATION_DRIFT:
        A = A - 0.5 * correction  # One Newton step restores the orthogonality that rounding has degraded.
    return {name: state[name] for name in state if name not in _FIRST_STAGE_VARIABLES} | {"bases": A}


def update_bases(state: State, means: State, step: Step) -> State:
    """Return the bases after one step of the second stage, if it computed "bases_gradient"."""
    if "bases_gradient" not in means:
        return {}
    length = _BASES_STEP_LENGTH * step.learning_rate / step.stage.learning_rate
    return {"bases": step_on_sphere(state["bases"], means["bases_gradient"], length)}

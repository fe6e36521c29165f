"""Online EM for the prior over causes, which `inference.cause_priors` defines.

A training step infers the causes of its rows. The likelihood around them, approximated by a quadratic, then gives
the posterior of each row under the mixture. The step moves "cause_frequencies", "cause_means" and "cause_covariances"
towards the moments of those posteriors. `add_cause_weights` derives the mixture's weights from the frequencies.

Each component is confined to the rows in one band of contrast. Otherwise it would be broad in log contrast, and its
Gaussian tail would give a few samples far more energy than any training row has.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from array_api_compat import device

from striate.models.inference.cause_priors import MixtureCausePrior
from striate.models.stages.moments import compute_averaging_rate, tilt_weights, update_running_mean
from striate.runtime.arrays import Array, asarray_like, create_identity, get_namespace
from striate.training import State, Step

CAUSE_PRIOR_PARAMETERS = ("cause_frequencies", "cause_means", "cause_covariances", "mean_square")

_COMPONENT_COUNT = 16
_LOG_CONTRAST_RANGE = (-6.5, 2.5)  # Relative to the mean square of the training rows.
_BAND_WIDTH = 0.15
_MAX_POWER_RATIO = 10.0
_MAX_DRAW_RATIO = 5.0
_NARROWING_FACTOR = 0.6
_MIN_FREQUENCY = 1e-6
_RIDGE_FRACTION = 1e-5


def initialize_cause_prior(pooling: Array, mean_square: Array, contrast_unit: float = 1.0) -> State:
    """Return components that differ in the first cause, of which `contrast_unit` multiplies all variances by e."""
    means = np.zeros((_COMPONENT_COUNT, len(pooling)))
    means[:, 0] = contrast_unit * np.linspace(*_LOG_CONTRAST_RANGE, _COMPONENT_COUNT)
    covariances = np.tile(np.eye(len(pooling)), (_COMPONENT_COUNT, 1, 1))
    covariances[:, 0, 0] = 0.25 * contrast_unit**2
    arrays = (np.full(_COMPONENT_COUNT, 1 / _COMPONENT_COUNT), means, covariances, mean_square)
    return {name: asarray_like(array, pooling) for name, array in zip(CAUSE_PRIOR_PARAMETERS, arrays, strict=True)}


@dataclass(frozen=True)
class TrainingPrior:
    """What the shards of a step need to refine the mixture."""

    mixture: MixtureCausePrior
    mean_square: Array


def build_training_prior(state: State, metric: Array) -> TrainingPrior | None:
    """Return the prior that a training step refines, or None if the model was saved without one."""
    if "cause_frequencies" not in state:
        return None
    mixture = MixtureCausePrior(state["cause_frequencies"], state["cause_means"], state["cause_covariances"], metric)
    return TrainingPrior(mixture, state["mean_square"])


def compute_cause_statistics(
    prior: TrainingPrior | None, X: Array, v: Array, gradient: Array, sparsity: float
) -> State:
    """Sum the posterior moments over the rows of X, which have the causes v and the gradient ∇v of −log p(x | v)."""
    if prior is None:
        return {}
    xp = get_namespace(v)
    powers = xp.mean(X * X, axis=1)
    contrasts = xp.clip(xp.log(powers / (prior.mean_square + 1e-30) + 1e-30), *_LOG_CONTRAST_RANGE)
    centers = xp.linspace(*_LOG_CONTRAST_RANGE, _COMPONENT_COUNT, dtype=v.dtype, device=device(v))
    log_factors = -0.5 * ((contrasts - centers[:, None]) / _BAND_WIDTH) ** 2
    # No entry exceeds the penalty at the optimum. The quadratic would extrapolate a larger one much too far.
    responsibilities, offsets = prior.mixture.infer_components(v, xp.clip(gradient, -sparsity, sparsity), log_factors)
    counts = xp.sum(responsibilities, axis=1)
    weighted_offsets = responsibilities[:, :, None] * offsets
    return {
        "cause_counts": counts,
        "cause_offsets": xp.sum(weighted_offsets, axis=1),
        "cause_products": weighted_offsets.mT @ offsets
        + counts[:, None, None] * prior.mixture.posterior_covariances[0],
        "mean_square": xp.sum(powers),
    }


def update_cause_prior(state: State, means: State, step: Step, blur: Array | float = 0.0) -> State:
    """Return the entries of the prior after one step. `blur` is added to the covariance of each row's posterior."""
    if "cause_counts" not in means:
        return {}
    xp = get_namespace(means["cause_counts"])
    rate = compute_averaging_rate(step)
    retained = (1 - rate) * state["cause_frequencies"] + _MIN_FREQUENCY
    frequencies = retained + rate * means["cause_counts"]
    shift = rate * means["cause_offsets"] / frequencies[:, None]
    batch_products = means["cause_products"] + means["cause_counts"][:, None, None] * blur
    products = retained[:, None, None] * state["cause_covariances"] + rate * batch_products
    covariances = products / frequencies[:, None, None] - shift[:, :, None] * shift[:, None]
    # The ridge keeps each covariance positive definite in float32.
    ridge = _RIDGE_FRACTION * xp.max(xp.linalg.diagonal(covariances), axis=1)[:, None, None]
    return {
        "cause_frequencies": frequencies / xp.sum(frequencies),
        "cause_means": state["cause_means"] + shift,
        "cause_covariances": (covariances + covariances.mT) / 2 + ridge * create_identity(shift.shape[1], shift),
        "mean_square": update_running_mean(state["mean_square"], means["mean_square"], step),
    }


def add_cause_weights(
    state: State,
    build_power_function: Callable[[State], Callable[[np.ndarray], np.ndarray]],
    n_draws: int,
    max_narrowings: int = 0,
) -> State:
    """Return `state` with the "cause_weights" under which rows have the mean square of the training rows.

    `build_power_function(state)` maps causes to the expected mean square of a row. It is averaged over `n_draws`
    draws from each component. A component whose draws reach far above its band has its covariance reduced, up to
    `max_narrowings` times.
    """
    if "cause_frequencies" not in state:
        return state
    precise = {name: np.array(array, np.float64) for name, array in state.items()}
    compute_powers = build_power_function(precise)
    mean_square = float(state["mean_square"])
    covariances = precise["cause_covariances"]
    band_powers = mean_square * np.exp(np.linspace(*_LOG_CONTRAST_RANGE, len(covariances)).clip(0))
    rng = np.random.default_rng(0)
    powers = np.empty(len(covariances))
    for index, mean in enumerate(precise["cause_means"]):
        noise = rng.standard_normal((n_draws // 2, len(mean)))
        for n_narrowings in range(max_narrowings + 1):
            offsets = noise @ np.linalg.cholesky(covariances[index]).T
            draws = compute_powers(np.concatenate([mean + offsets, mean - offsets]))
            if n_narrowings == max_narrowings or draws.max() <= _MAX_DRAW_RATIO * band_powers[index]:
                break
            covariances[index] *= _NARROWING_FACTOR
        powers[index] = draws.mean()
    # A component that saw almost no rows can lie far above its band. It would then dominate the tilt of the others.
    excess = np.maximum(powers / (_MAX_POWER_RATIO * band_powers), 1)
    weights = tilt_weights(precise["cause_frequencies"] / excess**2, powers, mean_square)
    dtype = state["cause_means"].dtype
    return state | {"cause_weights": weights.astype(dtype), "cause_covariances": covariances.astype(dtype)}

"""The fitted density of each pool of d sources u in ICA and subspace ICA: a mixture of zero-mean Gaussians.

    p(u) = Σₖ wₖ N(u; 0, σₖ²I)

The state holds w and σ² as "source_weights" and "source_variances", with one row per pool. EM fits them to a
histogram of the energies e = ‖u‖². Its M-step makes the mixture's variance equal to that of the sources.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from striate.io.fitted_state import ArraySpec
from striate.training import State

_COMPONENT_COUNT = 8
_BIN_COUNT = 48
_BIN_WIDTH = 0.7  # In the logarithm of the energy.
_EM_ITERATIONS = 60
_MIN_VARIANCE_FRACTION = 1e-5  # Of the pool's variance. Flat patches would drive a component's variance to zero.
_PSEUDO_FREQUENCY = 1e-9


def create_mixture_specs(pool_axis: str) -> dict[str, ArraySpec]:
    """Return the constraints on the mixture's arrays, which files of version 0.1.0 lack."""
    spec = ArraySpec((pool_axis, "n_prior_components"), positive=True, optional=True)
    return {"source_weights": spec, "source_variances": spec}


def count_energies(energies: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the number and the sum of the `energies`, (n_rows, n_pools), in each bin: shape (2, n_pools, n_bins)."""
    n_pools = energies.shape[1]
    positions = np.log(energies / scales**2 + 1e-30) / _BIN_WIDTH + _BIN_COUNT / 2
    indices = (np.clip(positions, 0, _BIN_COUNT - 1).astype(np.intp) + _BIN_COUNT * np.arange(n_pools)).ravel()
    sums = [np.bincount(indices, weights, n_pools * _BIN_COUNT) for weights in (None, energies.ravel())]
    return np.reshape(sums, (2, n_pools, _BIN_COUNT)).astype(energies.dtype)


def _compute_log_joint(
    energies: np.ndarray, weights: np.ndarray, variances: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Return log p(u, k), shape (K, n, n_pools), for `energies` of shape (n, n_pools)."""
    constants = np.log(weights.T) - 0.5 * sizes * np.log(2 * np.pi * variances.T)
    return constants[:, None] - energies * (0.5 / variances.T[:, None])


def fit_source_mixtures(histogram: np.ndarray, sizes: np.ndarray) -> State:
    """Return the mixtures for a histogram of `count_energies` and the pool sizes d."""
    counts, sums = histogram.astype(np.float64).mT / histogram[0].sum(axis=1)
    energies = sums / np.maximum(counts, 1e-30)
    pool_variances = np.maximum(sums.sum(axis=0) / sizes, 1e-30)[:, None]
    typical_variances = np.exp(np.sum(counts * np.log(energies / sizes + 1e-4 * pool_variances.T), axis=0))
    variances = np.geomspace(0.02 * typical_variances, 8 * pool_variances[:, 0], _COMPONENT_COUNT, axis=1)
    weights = np.full_like(variances, 1 / _COMPONENT_COUNT)
    for _ in range(_EM_ITERATIONS):
        responsibilities = softmax(_compute_log_joint(energies, weights, variances, sizes), axis=0)
        weights = np.sum(responsibilities * counts, axis=1).T + _PSEUDO_FREQUENCY
        variances = (np.sum(responsibilities * sums, axis=1) / sizes).T / weights
        variances = np.maximum(variances, _MIN_VARIANCE_FRACTION * pool_variances)
    return {"source_weights": weights.astype(histogram.dtype), "source_variances": variances.astype(histogram.dtype)}


def compute_mixture_log_density(state: State, energies: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return Σ log p(u) over the pools, for each row of `energies`."""
    log_joint = _compute_log_joint(energies, state["source_weights"], state["source_variances"], sizes)
    return logsumexp(log_joint, axis=0).sum(axis=1)


def draw_mixture_variances(state: State, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Draw σ² for each pool, shape (n_rows, n_pools)."""
    mixtures = zip(state["source_variances"], state["source_weights"], strict=True)
    return np.transpose([rng.choice(variances, n_rows, p=weights / weights.sum()) for variances, weights in mixtures])

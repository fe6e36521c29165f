"""The square, invertible linear code of ICA, subspace ICA and topographic ICA.

    s = F(x − μ)     e = H(s∘s)/scale²     −log p(x) = Σ[cost(e) + d·log scale + log Z] − log|det F|

The state holds F, shape (n_sources, n_features), as "unmixing", its inverse transposed as "bases", μ as "mean",
one scale per pool as "scales", and H as "pooling". Each row of H marks a pool of d sources with ones. A state
without "pooling" has H = I, and one without "mean" has μ = 0. The likelihood holds if the pools do not overlap.
The filters are trained with this cost. The density uses the mixtures of `source_mixtures` if the state has them.
"""

import numpy as np

from striate.io.fitted_state import ArraySpec
from striate.models.base import RowFunction
from striate.models.inference.priors import SourcePrior
from striate.models.inference.source_mixtures import compute_mixture_log_density, draw_mixture_variances
from striate.runtime.arrays import Array, get_namespace
from striate.training import State

SINGLE_SOURCE_SPECS = {
    "bases": ArraySpec(("n_sources", "n_features")),
    "unmixing": ArraySpec(("n_sources", "n_features")),
    "mean": ArraySpec(("n_features",), optional=True),
    "scales": ArraySpec(("n_sources",), positive=True),
}
POOLED_SOURCE_SPECS = SINGLE_SOURCE_SPECS | {
    "pooling": ArraySpec(("n_pools", "n_sources")),
    "scales": ArraySpec(("n_pools",), positive=True),
}


def center_rows(state: State, X: Array) -> Array:
    """Return x − μ for each row."""
    return X - state["mean"] if "mean" in state and state["mean"].any() else X


def compute_sources(state: State, X: Array) -> Array:
    """Return s for each row."""
    return center_rows(state, X) @ state["unmixing"].T


def compute_pool_energies(state: State, S: Array) -> Array:
    """Return H(s∘s) for each row of sources."""
    return S * S @ state["pooling"].T if "pooling" in state else S * S


def get_pool_sizes(state: State) -> Array:
    """Return d for each pool."""
    xp = get_namespace(state["unmixing"])
    return xp.sum(state["pooling"], axis=1) if "pooling" in state else xp.ones_like(state["unmixing"][:, 0])


def compute_row_costs(state: State, X: np.ndarray, prior: SourcePrior) -> np.ndarray:
    """Return Σ cost(e) for each row."""
    energies = compute_pool_energies(state, compute_sources(state, X))
    return prior.compute_cost(energies / state["scales"] ** 2).sum(axis=1)


def build_log_likelihood(state: State, prior: SourcePrior) -> RowFunction:
    """Return the function from rows to log p(x)."""
    sizes = get_pool_sizes(state)
    log_determinant = np.log(np.linalg.svdvals(state["unmixing"].astype(np.float64))).sum()
    if "source_weights" in state:
        return lambda X: (
            float(log_determinant)
            + compute_mixture_log_density(state, compute_pool_energies(state, compute_sources(state, X)), sizes)
        )
    log_normalisers = sizes * np.log(state["scales"]) + prior.compute_log_normaliser(sizes.astype(float))
    constant = float(log_determinant - np.sum(log_normalisers))
    return lambda X: constant - compute_row_costs(state, X, prior)


def draw_mixed_sources(state: State, prior: SourcePrior, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Draw rows x from the model."""
    if "source_weights" in state:
        variances = draw_mixture_variances(state, n_rows, rng)
    else:
        variances = prior.draw_variances(get_pool_sizes(state), n_rows, rng) * state["scales"] ** 2
    if "pooling" in state:
        variances = variances @ state["pooling"]
    return (np.sqrt(variances) * rng.standard_normal(variances.shape)) @ state["bases"] + state.get("mean", 0.0)

"""Independent subspace analysis (Hyvärinen & Hoyer 2000).

    s = F(x − μ)     minimise  Σ√(ε² + H(s∘s)/scale²) + Σ d·log scale     over F that whiten x

Each row of H marks one pool of d sources, and the pools do not overlap. Pools that start at random converge to
mixtures of the true subspaces. The first stage therefore finds single sources and groups the dependent ones, and
a `PoolStage` then minimises the objective above.
"""

from typing import Any, ClassVar

import numpy as np

from striate._validation import check_count
from striate.models.base import BaseModel, RowFunction
from striate.models.inference.linear_sources import (
    POOLED_SOURCE_SPECS,
    build_log_likelihood,
    compute_pool_energies,
    compute_sources,
    draw_mixed_sources,
    get_pool_sizes,
)
from striate.models.inference.priors import LAPLACE
from striate.models.inference.source_mixtures import count_energies, create_mixture_specs, fit_source_mixtures
from striate.models.mixins import DensityMixin, PartialFitMixin
from striate.models.registry import Preset
from striate.models.stages.moments import compute_averaging_rate
from striate.models.stages.rotation import RotationStage, fit_scales, initialize_white_sources
from striate.runtime.arrays import Array
from striate.training import Metrics, RowSource, State, Step, TrainingStage

_MIN_SWAP_GAIN = 0.02  # A smaller gain is within the sampling error of one batch.


def group_dependent_sources(dependence: np.ndarray, pooling: np.ndarray) -> np.ndarray:
    """Return a permutation of the sources that increases the total `dependence` within pools, by greedy swaps."""
    order = np.arange(len(dependence))
    pool_indices = pooling.argmax(axis=0)
    dependence = dependence - np.diag(dependence.diagonal())
    for _ in range(len(order)):
        permuted = dependence[np.ix_(order, order)]
        # Entry (i, j) is the dependence of source i on the pool of source j, excluding j itself.
        pool_dependence = (permuted @ pooling.T)[:, pool_indices] - permuted
        gains = pool_dependence - pool_dependence.diagonal()[:, None]
        gains = np.where(pool_indices[:, None] == pool_indices, 0, gains + gains.T)
        if gains.max() <= _MIN_SWAP_GAIN:
            break
        pair = np.array(np.unravel_index(gains.argmax(), gains.shape))
        order[pair] = order[pair[::-1]]
    return order


class SingleSourceStage(RotationStage):
    """Rotates as if every source were its own pool. The last step assigns dependent sources to the same pool."""

    def prepare(self, state: State, step: Step) -> State:
        unpooled = {name: array for name, array in state.items() if name != "pooling"}
        return unpooled | {"scales": state["scales"] @ state["pooling"]}

    def compute_statistics(self, shared: State, batch: Array, step: Step, shard: int) -> State:
        sums = super().compute_statistics(shared, batch, step, shard)
        if step.position == step.stage_length - 1:
            magnitudes = np.abs(compute_sources(shared, batch[:, 0]))
            sums |= {"magnitudes": magnitudes.sum(axis=0), "magnitude_products": magnitudes.T @ magnitudes}
        return sums

    def update(self, state: State, shared: State, means: State, step: Step) -> tuple[State, Metrics]:
        pooled_means = means | {"weighted_energy": state["pooling"] @ means["weighted_energy"]}
        state, metrics = super().update(state, shared, pooled_means, step)
        if "magnitudes" in means:
            dependence = means["magnitude_products"] / (np.outer(means["magnitudes"], means["magnitudes"]) + 1e-30)
            order = group_dependent_sources(dependence, state["pooling"])
            state = state | {name: state[name][order] for name in ("unmixing", "bases")}
        return state, metrics


class PoolStage(RotationStage):
    """Rotates the pooled sources, and averages the histogram of their energies over the last batches."""

    def compute_statistics(self, shared: State, batch: Array, step: Step, shard: int) -> State:
        energies = compute_pool_energies(shared, compute_sources(shared, batch[:, 0]))
        histogram = count_energies(energies, shared["scales"])
        return super().compute_statistics(shared, batch, step, shard) | {"energy_histogram": histogram}

    def update(self, state: State, shared: State, means: State, step: Step) -> tuple[State, Metrics]:
        state, metrics = super().update(state, shared, means, step)
        histogram = state.get("energy_histogram", means["energy_histogram"])
        histogram = histogram + compute_averaging_rate(step) * (means["energy_histogram"] - histogram)
        return state | {"energy_histogram": histogram}, metrics


class SubspaceICA(PartialFitMixin, DensityMixin, BaseModel):
    """Independent pools of uncorrelated sources: a model of complex cells with fixed pooling.

    `transform` returns the norm of the zero-mean sources in each pool. `coefficients` returns the sources with
    their mean, so that `coefficients(X) @ bases_` equals X. `score_samples` is the exact log-likelihood.

    Parameters
    ----------
    pool_size : int
        The number of sources in a pool. The last pool has the remainder.
    batch_size : int
        The number of rows in a training step.
    n_steps : int
        The total number of training steps.
    random_state : int or generator, optional
        The seed. The same seed gives the same model.
    n_jobs : int, optional
        The number of threads; by default, every usable CPU. The result does not depend on it.

    Attributes
    ----------
    bases_ : ndarray of shape (n_sources, n_features)
        The mixing vectors.
    filters_ : ndarray of shape (n_sources, n_features)
        The unmixing vectors.
    mean_ : ndarray of shape (n_features,)
        The mean of the rows. It is zero if their mean is within sampling error of zero.
    pooling_ : ndarray of shape (n_pools, n_sources)
        1 where a source belongs to a pool, and 0 elsewhere.
    scales_ : ndarray of shape (n_pools,)
        The scale of each pool's prior.
    source_weights_, source_variances_ : ndarray of shape (n_pools, 8)
        The mixture of Gaussians that `sample` and `score_samples` use for each pool. Absent from files of version
        0.1.0, which use the prior that trained the filters.
    history_ : dict of ndarray
        "stage" and "objective", with one entry per step.

    References
    ----------
    Hyvärinen, A. and Hoyer, P. (2000). Emergence of phase- and shift-invariant features by decomposition of
    natural images into independent feature subspaces. Neural Computation 12, 1705-1720.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> striate.SubspaceICA(pool_size=2, n_steps=20, random_state=0).fit(rng.laplace(size=(500, 4))).pooling_
    array([[1., 1., 0., 0.],
           [0., 0., 1., 1.]])
    """

    code_form = "pool-norms"
    array_specs: ClassVar = POOLED_SOURCE_SPECS | create_mixture_specs("n_pools")
    presets: ClassVar = {"default": Preset(), "quick": Preset({"n_steps": 500}, patch_size=12), "paper": Preset()}
    unmixing_: np.ndarray

    def __init__(
        self,
        pool_size: int = 4,
        *,
        batch_size: int = 2000,
        n_steps: int = 2000,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.pool_size = pool_size
        self.batch_size = batch_size
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def check_parameters(self) -> None:
        check_count("pool_size", self.pool_size)
        check_count("batch_size", self.batch_size)

    def build_stages(self, n_features: int) -> list[TrainingStage]:
        return [
            SingleSourceStage(name="sources", share=0.3, batch_size=self.batch_size),
            PoolStage(batch_size=self.batch_size),
        ]

    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        state, centered_rows = initialize_white_sources(source, rng)
        pool_indices = np.arange(len(state["bases"])) // self.pool_size
        state["pooling"] = (pool_indices == np.arange(pool_indices[-1] + 1)[:, None]).astype(float)
        return state | {"scales": fit_scales(state, centered_rows, LAPLACE)}

    def finalize_state(self, state: State) -> State:
        if "energy_histogram" not in state:
            return state
        return state | fit_source_mixtures(state["energy_histogram"], get_pool_sizes(state))

    def build_encoder(self, state: State) -> RowFunction:
        return lambda X: np.sqrt(compute_pool_energies(state, compute_sources(state, X)))

    def build_coder(self, state: State) -> RowFunction:
        return lambda X: X @ state["unmixing"].T

    def build_scorer(self, state: State) -> RowFunction:
        return build_log_likelihood(state, LAPLACE)

    def draw_samples(self, state: State, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        return draw_mixed_sources(state, LAPLACE, n_rows, rng)

    @property
    def filters_(self) -> np.ndarray:
        """The unmixing vectors, shape (n_sources, n_features)."""
        return self.unmixing_

"""Topographic ICA (Hyvärinen, Hoyer & Inki 2001).

    s = F(x − μ)     minimise  Σ√(ε² + H(s∘s)/scale²)     over F that whiten x

Row i of H marks the neighbours of source i on a torus. The pools overlap, so the density has no known
normaliser, and the single scale keeps its initial value. A `RotationStage` minimises the objective.
"""

from typing import Any, ClassVar

import numpy as np

from striate._validation import check_count
from striate.models.base import BaseModel, RowFunction
from striate.models.inference.linear_sources import (
    POOLED_SOURCE_SPECS,
    compute_pool_energies,
    compute_row_costs,
    compute_sources,
)
from striate.models.inference.priors import LAPLACE
from striate.models.mixins import PartialFitMixin
from striate.models.registry import Preset
from striate.models.stages.rotation import RotationStage, fit_scales, initialize_white_sources
from striate.training import RowSource, State, TrainingStage


def build_neighborhood_pooling(n_sources: int, radius: int) -> np.ndarray:
    """Return H for sources in rows of ⌈√n_sources⌉, where the end of each row adjoins the start of the next."""
    steps = np.arange(-radius, radius + 1)
    offsets = (steps[:, None] * int(np.ceil(np.sqrt(n_sources))) + steps).ravel()
    centers = np.arange(n_sources)[:, None]
    pooling = np.zeros((n_sources, n_sources))
    pooling[centers, (centers + offsets) % n_sources] = 1
    return pooling


class TopographicICA(PartialFitMixin, BaseModel):
    """Uncorrelated sources on a torus, each pooled with its neighbours.

    The sources are arranged in rows of ⌈√n⌉, and each row continues into the next, so any number n of sources
    fits. `transform` returns the norm of the zero-mean sources in each pool. `coefficients` returns the sources
    with their mean, so that `coefficients(X) @ bases_` equals X. `score` is the negated objective, which is not a
    log-likelihood.

    Parameters
    ----------
    radius : int
        Each pool is a square with a side of 2·radius + 1 sources.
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
    pooling_ : ndarray of shape (n_sources, n_sources)
        1 where two sources are neighbours, and 0 elsewhere.
    history_ : dict of ndarray
        "stage" and "objective", with one entry per step.

    References
    ----------
    Hyvärinen, A., Hoyer, P. O. and Inki, M. (2001). Topographic independent component analysis. Neural
    Computation 13, 1527-1558.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> model = striate.TopographicICA(n_steps=20, random_state=0).fit(rng.laplace(size=(500, 16)))
    >>> model.pooling_.shape, int(model.pooling_[0].sum())
    ((16, 16), 9)
    """

    code_form = "pool-norms"
    array_specs: ClassVar = POOLED_SOURCE_SPECS
    presets: ClassVar = {"default": Preset(), "quick": Preset({"n_steps": 500}, patch_size=12), "paper": Preset()}
    unmixing_: np.ndarray

    def __init__(
        self,
        radius: int = 1,
        *,
        batch_size: int = 2000,
        n_steps: int = 2000,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.radius = radius
        self.batch_size = batch_size
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def check_parameters(self) -> None:
        check_count("radius", self.radius, minimum=0)
        check_count("batch_size", self.batch_size)

    def build_stages(self, n_features: int) -> list[TrainingStage]:
        return [RotationStage(batch_size=self.batch_size, fits_scales=False)]

    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        state, centered_rows = initialize_white_sources(source, rng)
        state["pooling"] = build_neighborhood_pooling(len(state["bases"]), self.radius)
        scales = fit_scales(state, centered_rows, LAPLACE)
        return state | {"scales": np.full_like(scales, scales.mean())}

    def build_encoder(self, state: State) -> RowFunction:
        return lambda X: np.sqrt(compute_pool_energies(state, compute_sources(state, X)))

    def build_coder(self, state: State) -> RowFunction:
        return lambda X: X @ state["unmixing"].T

    def build_scorer(self, state: State) -> RowFunction:
        return lambda X: -compute_row_costs(state, X, LAPLACE)

    @property
    def filters_(self) -> np.ndarray:
        """The unmixing vectors, shape (n_sources, n_features)."""
        return self.unmixing_

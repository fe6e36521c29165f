"""Independent component analysis by maximum likelihood.

    s = F(x − μ)     −log p(x) = Σᵢ [cost((sᵢ/scaleᵢ)²) + log scaleᵢ + log Z] − log|det F|

A `RotationStage` finds the filters F approximately, from minibatches. A `PicardStage` then maximises the
likelihood of one large sample, and only there may F cease to be orthogonal in the whitened space.
"""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from striate._validation import check_choice, check_count, check_positive
from striate.models.base import BaseModel, RowFunction
from striate.models.inference.linear_sources import (
    SINGLE_SOURCE_SPECS,
    build_log_likelihood,
    center_rows,
    compute_sources,
    draw_mixed_sources,
)
from striate.models.inference.priors import PRIORS, SourcePrior
from striate.models.inference.source_mixtures import count_energies, create_mixture_specs, fit_source_mixtures
from striate.models.mixins import DensityMixin
from striate.models.registry import Preset
from striate.models.stages.rotation import RotationStage, fit_scales, initialize_white_sources
from striate.runtime.arrays import Array, matmul
from striate.training import Metrics, RowSource, State, Step, TrainingStage

_PICARD_ROWS = 60_000
_PICARD_MAX_GRADIENT = 1e-4
_ITERATIONS_PER_ROUND = 40  # The tolerance is checked after each round. One round usually suffices.
_GRADIENT_BLOCK_ROWS = 4096


def compute_gradient_norm(sources: np.ndarray, prior: SourcePrior, orthogonal: bool) -> float:
    """Return the root mean square of the relative gradient E[ψ(s)sᵀ] − I, or of its skew part if `orthogonal`.

    `sources` has shape (n_sources, n_rows).
    """
    n_sources, n_rows = sources.shape
    gradient = -np.eye(n_sources)
    for start in range(0, n_rows, _GRADIENT_BLOCK_ROWS):
        block = sources[:, start : start + _GRADIENT_BLOCK_ROWS].astype(np.float32)
        gradient += matmul(block * prior.compute_weight(block * block), block.T) / n_rows
    return float(np.sqrt(np.mean(((gradient - gradient.T) / 2 if orthogonal else gradient) ** 2)))


@dataclass(frozen=True, kw_only=True)
class PicardStage(TrainingStage):
    """A single step that runs python-picard's L-BFGS on one large sample."""

    name: str = "picard"
    batch_size: int = _PICARD_ROWS
    share: float = 1e-9  # The schedule gives every stage at least one step.
    full_batch: bool = True
    prior: SourcePrior
    orthogonal: bool
    max_iter: int
    tol: float | None

    def compute_statistics(self, shared: State, batch: Array, step: Step, shard: int) -> State:
        return {"rows": center_rows(shared, batch[:, 0]) * len(batch)}  # `update` receives this over the row count.

    def update(self, state: State, shared: State, means: State, step: Step) -> tuple[State, Metrics]:
        X = means["rows"]
        F = state["unmixing"]
        scales = state["scales"].mean() if self.orthogonal else state["scales"][:, None]
        transform, n_iter = self.run_picard((F / scales) @ X.T)
        if not self.orthogonal:  # Keep unit variance in the sources; the scales absorb the difference.
            transform = transform / scales.T
            transform /= np.sqrt(np.mean((X @ (transform @ F).T.astype(X.dtype)) ** 2, axis=0))[:, None]
        updated = {
            "unmixing": (transform @ F).astype(X.dtype),
            "bases": (np.linalg.inv(transform).T @ state["bases"]).astype(X.dtype),
            "n_iter": np.asarray(n_iter),
        }
        updated["scales"] = fit_scales(updated, X, self.prior)
        energies = (X @ updated["unmixing"].T) ** 2
        updated |= fit_source_mixtures(count_energies(energies, updated["scales"]), np.ones(len(F)))
        cost = self.prior.compute_cost(energies / updated["scales"] ** 2).sum(axis=1).mean()
        return state | updated, {"objective": cost + np.log(updated["scales"]).sum() - np.linalg.slogdet(transform)[1]}

    def run_picard(self, sources: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the matrix that unmixes `sources`, shape (n_sources, n_rows), and the number of iterations.

        Issue a ConvergenceWarning if the tolerance is missed.
        """
        tol = sources.shape[1] ** -0.5 if self.tol is None else self.tol
        transform = np.eye(len(sources))
        n_iter = 0
        for start in range(0, self.max_iter, _ITERATIONS_PER_ROUND):
            max_iter = min(_ITERATIONS_PER_ROUND, self.max_iter - start)
            change, sources, round_n_iter = self.run_round(sources, max_iter, min(tol, _PICARD_MAX_GRADIENT))
            transform = change @ transform
            n_iter += round_n_iter
            gradient_norm = compute_gradient_norm(sources, self.prior, self.orthogonal)
            if gradient_norm <= tol:
                return transform, n_iter
        warnings.warn(
            f"ICA reached a root-mean-square gradient of {gradient_norm:.2g} with max_iter={self.max_iter}, "
            f"above the tolerance of {tol:.2g}. Increase max_iter or n_steps.",
            ConvergenceWarning,
            stacklevel=2,
        )
        return transform, n_iter

    def run_round(self, sources: np.ndarray, max_iter: int, max_gradient: float) -> tuple[np.ndarray, np.ndarray, int]:
        """Call picard once. Return its unmixing matrix, the unmixed sources and the number of iterations."""
        from picard import picard

        with warnings.catch_warnings():
            # This warning refers to `max_gradient`, not to the tolerance that `run_picard` checks.
            warnings.filterwarnings("ignore", "Picard did not converge")
            _, transform, unmixed, last_iteration = picard(
                sources,
                fun=self.prior,
                ortho=self.orthogonal,
                extended=False,
                whiten=False,
                centering=False,
                w_init=np.eye(len(sources)),
                max_iter=max_iter,
                tol=max_gradient,
                check_fun=False,
                return_n_iter=True,
            )
        return transform, unmixed, last_iteration + 1


class ICA(DensityMixin, BaseModel):
    """Independent component analysis: as many sparse, independent sources as the rows have dimensions.

    `transform` returns the zero-mean sources `(X - mean_) @ filters_.T`. `coefficients` returns the sources with
    their mean, so that `coefficients(X) @ bases_` equals X. `score_samples` is the exact log-likelihood.

    Parameters
    ----------
    prior : {"laplace", "cauchy"}
        The density of each source with which the filters are trained. It has a fitted scale, and the Laplace
        density is smoothed at zero. The last step then fits a mixture of Gaussians to each source.
    orthogonal : bool
        Whether to keep the sources uncorrelated. For white rows, `bases_` is then an orthogonal matrix.
    max_iter : int
        The maximum number of L-BFGS iterations in the last step, which runs on up to 60,000 rows.
    tol : float, optional
        The required root mean square of the relative gradient in the last step, which is checked every 40
        iterations. Missing it gives a `ConvergenceWarning`. The default is the gradient's sampling error, 1/√n for
        n rows.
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
        The mixing vectors. There are fewer sources than features if X is rank-deficient.
    filters_ : ndarray of shape (n_sources, n_features)
        The unmixing vectors: `filters_ @ bases_.T` is the identity.
    mean_ : ndarray of shape (n_features,)
        The mean of the rows. It is zero if their mean is within sampling error of zero.
    scales_ : ndarray of shape (n_sources,)
        The scale of each source's prior.
    n_iter_ : int
        The number of L-BFGS iterations in the last step.
    source_weights_, source_variances_ : ndarray of shape (n_sources, 8)
        The mixture of Gaussians that `sample` and `score_samples` use for each source. Absent from files of version
        0.1.0, which use the prior that trained the filters.
    history_ : dict of ndarray
        "stage" and "objective", with one entry per step.

    References
    ----------
    Ablin, P., Cardoso, J.-F. and Gramfort, A. (2018). Faster independent component analysis by preconditioning
    with Hessian approximations. IEEE Transactions on Signal Processing 66, 4040-4049.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> sources = rng.laplace(size=(5000, 2))
    >>> X = sources @ [[1.0, 0.5], [0.3, 1.0]] + 3
    >>> estimates = striate.ICA(n_steps=20, random_state=0).fit_transform(X)
    >>> np.abs(np.corrcoef(sources.T, estimates.T)[:2, 2:]).max(axis=1).round(2)
    array([1., 1.])
    """

    rectify = "half"
    code_form = "sources"
    array_specs: ClassVar = SINGLE_SOURCE_SPECS | create_mixture_specs("n_sources")
    presets: ClassVar = {
        "default": Preset(),
        "quick": Preset({"n_steps": 300}, patch_size=10),
        "paper": Preset({"orthogonal": True}),
    }
    unmixing_: np.ndarray

    def __init__(
        self,
        prior: str = "laplace",
        orthogonal: bool = False,
        *,
        max_iter: int = 200,
        tol: float | None = None,
        batch_size: int = 2000,
        n_steps: int = 1000,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.prior = prior
        self.orthogonal = orthogonal
        self.max_iter = max_iter
        self.tol = tol
        self.batch_size = batch_size
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def check_parameters(self) -> None:
        check_choice("prior", self.prior, PRIORS)
        check_count("max_iter", self.max_iter)
        if self.tol is not None:
            check_positive("tol", self.tol)
        check_count("batch_size", self.batch_size)

    def build_stages(self, n_features: int) -> list[TrainingStage]:
        prior = PRIORS[self.prior]
        picard = PicardStage(
            prior=prior,
            orthogonal=bool(self.orthogonal),
            max_iter=self.max_iter,
            tol=self.tol,
            relative_cost=40 * _ITERATIONS_PER_ROUND,
        )
        return [RotationStage(batch_size=self.batch_size, prior=prior), picard]

    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        state, centered_rows = initialize_white_sources(source, rng)
        return state | {"scales": fit_scales(state, centered_rows, PRIORS[self.prior])}

    def build_encoder(self, state: State) -> RowFunction:
        return lambda X: compute_sources(state, X)

    def build_coder(self, state: State) -> RowFunction:
        return lambda X: X @ state["unmixing"].T

    def build_scorer(self, state: State) -> RowFunction:
        return build_log_likelihood(state, PRIORS[self.prior])

    def draw_samples(self, state: State, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        return draw_mixed_sources(state, PRIORS[self.prior], n_rows, rng)

    @property
    def filters_(self) -> np.ndarray:
        """The unmixing vectors, shape (n_sources, n_features)."""
        return self.unmixing_

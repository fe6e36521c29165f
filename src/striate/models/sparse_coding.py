"""Sparse coding (Olshausen & Field 1996).

    minimise  ½‖x − Bᵀs‖² + λ‖s‖₁     with unit rows in B, shape (n_bases, n_features)

Each code s solves a lasso with the Gram matrix BBᵀ. For a batch X with codes S, ∇B = Sᵀ(SB − X).
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from striate._validation import check_count, check_positive
from striate.io.fitted_state import ArraySpec
from striate.models.base import BaseModel, RowFunction, get_inference_tolerance
from striate.models.mixins import PartialFitMixin
from striate.models.registry import Preset
from striate.models.stages.reinitialization import CANDIDATE_ROWS, reinitialize_dead_unit, select_replacement
from striate.runtime.arrays import Array, asarray_like, compute_gram_matrix, get_namespace
from striate.solvers.linalg import dot_rows, normalize_rows, step_on_sphere
from striate.solvers.qp import create_qp_solver
from striate.training import Metrics, RowSource, State, Step, TrainingStage

_TRAINING_TOL = 1e-2
_RESTORATION_TOL = 1e-3
_RESTORATION_SPARSITY = 1.5  # λ for denoising, in standard deviations of the noise.


class LassoCoder:
    """The bases B, with the lasso problem that all rows share."""

    def __init__(self, B: Array, sparsity: float | Array, signed: bool = True) -> None:
        self.B = B
        self.sparsity = sparsity
        self.solver = create_qp_solver(compute_gram_matrix(B), sparsity, signed)

    def encode(self, X: Array, tol: float) -> Array:
        """Return the minimising s for each row of X."""
        return self.solver.solve(-X @ self.B.T, tol)

    def encode_approximately(self, X: Array) -> Array:
        """Return s for each row of X, as accurately as a training step needs it."""
        return self.solver.solve_approximately(-X @ self.B.T, _TRAINING_TOL)

    def compute_objective(self, S: Array, residuals: Array) -> Array:
        """Return the objective of each row, from its code and its residual SB − X."""
        xp = get_namespace(S)
        return 0.5 * dot_rows(residuals, residuals) + self.sparsity * xp.sum(xp.abs(S), axis=1)


def initialize_random_bases(n_bases: int, n_features: int, rng: np.random.Generator) -> State:
    """Return random unit bases and their running activity."""
    return {"bases": normalize_rows(rng.standard_normal((n_bases, n_features))), "basis_activity": np.ones(n_bases)}


@dataclass(frozen=True, kw_only=True)
class SparseCodingStage(TrainingStage):
    """Moves each basis along the unit sphere, and replaces a dead basis by a large residual."""

    is_capturable = True
    name: str = "bases"
    sparsity: float
    signed: bool = True

    def prepare(self, state: State, step: Step) -> LassoCoder:
        return LassoCoder(state["bases"], self.sparsity, self.signed)

    def compute_statistics(self, shared: LassoCoder, batch: Array, step: Step, shard: int) -> State:
        from striate.solvers.sparse_product import multiply_sparse_transpose

        xp = get_namespace(batch)
        X = batch[:, 0]
        S = shared.encode_approximately(X)
        residuals = S @ shared.B - X
        candidates = -residuals[CANDIDATE_ROWS]
        return {
            "gradient": multiply_sparse_transpose(S, residuals),
            "objective": xp.sum(shared.compute_objective(S, residuals)),
            "active": asarray_like(xp.sum(S != 0, axis=0), S),
            "replacement": select_replacement(candidates, dot_rows(candidates, candidates), shard),
        }

    def update(self, state: State, shared: LassoCoder, means: State, step: Step) -> tuple[State, Metrics]:
        bases = step_on_sphere(shared.B, means["gradient"], step.learning_rate)
        bases, activity = reinitialize_dead_unit(
            bases, state["basis_activity"], means["active"], means["replacement"], step
        )
        metrics = {"objective": means["objective"], "active": get_namespace(bases).sum(means["active"])}
        return state | {"bases": bases, "basis_activity": activity}, metrics


class SparseCoding(PartialFitMixin, BaseModel):
    """A dictionary of unit bases with a sparse linear code.

    The model minimises ½‖x − Bᵀs‖² + λ‖s‖₁. `transform` returns the minimising s, and `score` is the negated
    objective.

    Parameters
    ----------
    n_bases : int
        The number of bases. It may exceed the number of features.
    sparsity : float
        λ, the weight of ‖s‖₁.
    nonnegative : bool
        Whether to require s ≥ 0, as equation 2.2 of Qi & Hu (2014) does.
    batch_size : int
        The number of rows in a training step.
    n_steps : int
        The total number of training steps.
    random_state : int or generator, optional
        The seed. The same seed gives the same model.
    n_jobs : int, optional
        The number of threads; by default, every usable CPU. The result does not depend on it.
    device : str, optional
        A PyTorch device, such as "cuda", for `fit` and `transform`. Fitted attributes are always NumPy arrays.

    Attributes
    ----------
    bases_ : ndarray of shape (n_bases, n_features)
        B, with unit rows.
    history_ : dict of ndarray
        "stage", "objective" and "active" (non-zero responses per row), with one entry per step.

    References
    ----------
    Olshausen, B. A. and Field, D. J. (1996). Emergence of simple-cell receptive field properties by learning a
    sparse code for natural images. Nature 381, 607-609.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.laplace(size=(500, 4))
    >>> codes = striate.SparseCoding(n_bases=8, n_steps=20, random_state=0).fit_transform(X)
    >>> codes.shape, bool(np.mean(codes == 0) > 0.5)
    ((500, 8), True)
    """

    rectify = "half"
    code_form = "lasso"
    array_specs: ClassVar = {
        "bases": ArraySpec(("n_bases", "n_features")),
        "basis_activity": ArraySpec(("n_bases",)),
    }
    presets: ClassVar = {
        "default": Preset(),
        "quick": Preset({"n_bases": 200, "n_steps": 400, "batch_size": 500}, patch_size=12),
        "paper": Preset({"nonnegative": True}, contrast=False),
    }

    def __init__(
        self,
        n_bases: int = 1000,
        sparsity: float = 1.5,
        *,
        nonnegative: bool = False,
        batch_size: int = 1000,
        n_steps: int = 1500,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: Any = None,
    ) -> None:
        self.n_bases = n_bases
        self.sparsity = sparsity
        self.nonnegative = nonnegative
        self.batch_size = batch_size
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def check_parameters(self) -> None:
        check_count("n_bases", self.n_bases)
        check_positive("sparsity", self.sparsity, allow_zero=True)
        check_count("batch_size", self.batch_size)

    def estimate_training_memory(self) -> float:
        return 24.0 * self.n_bases**2

    def build_stages(self, n_features: int) -> list[TrainingStage]:
        signed = not self.nonnegative
        return [SparseCodingStage(batch_size=self.batch_size, learning_rate=0.3, sparsity=self.sparsity, signed=signed)]

    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        return initialize_random_bases(self.n_bases, source.n_features, rng)

    def build_encoder(self, state: State) -> RowFunction:
        coder = LassoCoder(state["bases"], self.sparsity, signed=not self.nonnegative)
        tol = get_inference_tolerance(state["bases"].dtype)
        return lambda X: coder.encode(X, tol)

    def build_scorer(self, state: State) -> RowFunction:
        coder = LassoCoder(state["bases"], self.sparsity, signed=not self.nonnegative)

        def compute_scores(X: np.ndarray) -> np.ndarray:
            S = coder.encode(X, get_inference_tolerance(X.dtype))
            return -coder.compute_objective(S, S @ coder.B - X)

        return compute_scores

    def build_restorer(self, state: State, added_variances: np.ndarray) -> RowFunction:
        """Build the function with which `denoise` uses this model as a prior.

        Parameters
        ----------
        state : dict of ndarray
            The fitted parameters.
        added_variances : ndarray of shape (n_features,)
            The variance of the Gaussian noise that was added to each feature.

        Returns
        -------
        callable
            Maps a block of noisy rows to estimates of the clean rows.
        """
        scale = added_variances**-0.5
        coder = LassoCoder(normalize_rows(state["bases"] * scale), _RESTORATION_SPARSITY, signed=not self.nonnegative)
        return lambda X: coder.encode(X * scale, _RESTORATION_TOL) @ coder.B / scale

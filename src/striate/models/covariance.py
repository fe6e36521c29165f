"""The covariance model (Karklin & Lewicki 2009).

    x ~ N(0, exp M),   M = Bᵀdiag(u)B,   u = Wᵀy,   with y and W signed and unit rows in B and W
    f = ½Σuₖ‖bₖ‖² + ½xᵀexp(−M)x + λ‖y‖₁

Lanczos iterations from x give V, P = VBᵀ and H (see `solvers.lanczos`), and with them

    gₖ = ½‖bₖ‖² − ½pₖᵀHpₖ     ∇y = Wg     ∇W = y gᵀ     ∇B = diag(u)(B − PᵀHV)

Training is stable for three reasons. It starts from an outer-product model, whose matrix A is twice the Fisher
information about y and therefore preconditions inference. No inference step may increase f. Each learning step
moves a row by a bounded length along the unit sphere.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from striate._validation import check_count, check_positive
from striate.io.fitted_state import ArraySpec
from striate.models.base import BaseModel, RowFunction
from striate.models.inference.cause_priors import CAUSE_PRIOR_SPECS, build_cause_prior
from striate.models.inference.contrast import initialize_contrast_cause
from striate.models.mixins import DensityMixin, PartialFitMixin
from striate.models.outer_product import OuterProduct, SphericalStage
from striate.models.registry import Preset
from striate.models.stages import cause_prior
from striate.runtime.arrays import Array, asarray_like, compute_gram_matrix, create_identity, get_namespace, matmul
from striate.runtime.threads import split_range
from striate.solvers.importance import estimate_log_evidence
from striate.solvers.lanczos import Krylov, run_lanczos
from striate.solvers.linalg import dot_rows, normalize_rows, solve_linear_system, step_on_sphere
from striate.solvers.proximal import ProximalNewtonSolver
from striate.solvers.seeds import compute_row_seeds
from striate.training import Metrics, RowSource, State, Step, TrainingStage

_TRAINING_ITERATIONS = 7
_MIN_INFERENCE_ITERATIONS = 16
_SAMPLING_BLOCK_ROWS = 500
_POWER_DRAWS = 128
_MAX_NARROWINGS = 5
_ISOTROPY_RIDGE = 0.1
# f has no minimum if a row has no energy in some direction, as for a flat patch or a grating. Inference therefore
# adds the cost of noise with this variance along every basis.
_VARIANCE_FLOOR = 1e-3


class LogCovariance:
    """B and W, with the products that all rows share. The other arguments are those of `CovarianceModel`."""

    def __init__(self, B: Array, W: Array, sparsity: float, depth: int, n_inference_steps: int | None = None) -> None:
        self.B = B
        self.W = W
        self.depth = depth
        self.n_inference_steps = n_inference_steps
        self.squared_norms = dot_rows(B, B)
        G = compute_gram_matrix(B)
        self.pooled_overlap = matmul(W, G * G)  # y times this is bₖᵀMbₖ.
        self.fisher = 0.5 * self.pooled_overlap @ W.T
        self.traces = W @ self.squared_norms
        # The y whose M is nearest to the identity.
        ridge = _ISOTROPY_RIDGE * create_identity(len(W), W)
        self.isotropic_causes = solve_linear_system(2 * self.fisher + ridge, self.traces)
        self.solver = ProximalNewtonSolver(self.fisher, sparsity)
        # `fisher` holds at y = 0. A large y makes f far more curved along the eigenvectors of small eigenvalue.
        self.prior_metric = self.fisher + (2 * sparsity) ** 2 * create_identity(len(W), W)

    def compute_terms(self, X: Array, Y: Array, depth: int) -> tuple[Array, Array, Krylov, Array]:
        """Return −log p(x | y), g, the Lanczos decomposition, and HP."""
        U = Y @ self.W
        krylov = run_lanczos(self.B, U, X, depth)
        HP = krylov.compute_sensitivity() @ krylov.P
        cost = 0.5 * (U @ self.squared_norms + krylov.compute_energy() + X.shape[1] * math.log(2 * math.pi))
        return cost, 0.5 * (self.squared_norms - get_namespace(X).einsum("nik,nik->nk", krylov.P, HP)), krylov, HP

    def compute_marginal(self, X: Array, Y: Array, depth: int | None = None) -> tuple[Array, Array]:
        """Return −log p(x | y) and ∇y."""
        cost, g, _, _ = self.compute_terms(X, Y, depth or self.depth)
        return cost, g @ self.W.T

    def infer_causes(self, X: Array, approximate: bool = False) -> Array:
        """Return the most probable y near the one that matches only the contrast of each row.

        With `approximate`, as in training, use fewer and looser steps and half the Lanczos iterations.
        """
        xp = get_namespace(X)
        K, D = self.B.shape
        approximate = approximate or self.n_inference_steps is not None
        depth = -(-self.depth // 2) if approximate else self.depth

        def compute_floored_marginal(rows: Array, Y: Array) -> tuple[Array, Array]:
            cost, gradient = self.compute_marginal(rows, Y, depth)
            barrier = 0.5 * _VARIANCE_FLOOR * D / K * xp.exp(xp.clip(-Y @ self.pooled_overlap, None, 40.0))
            return cost + xp.sum(barrier, axis=1), gradient - barrier @ self.pooled_overlap.T

        levels = xp.log(dot_rows(X, X) / D + _VARIANCE_FLOOR)
        if approximate:
            # A single cause changes the variances unequally. For a flat patch, a few steps could not repair that.
            initial = levels[:, None] * self.isotropic_causes
            n_steps = self.n_inference_steps or _TRAINING_ITERATIONS
            return self.solver.take_fixed_steps(
                partial(compute_floored_marginal, X), initial, n_steps, approximate=True
            )
        initial = initialize_contrast_cause(levels, self.traces, 2 * xp.linalg.diagonal(self.fisher) + 1e-12)
        return self.solver.solve(compute_floored_marginal, X, initial, min_steps=_MIN_INFERENCE_ITERATIONS)

    def compute_gradients(self, X: Array, Y: Array) -> State:
        """Return ∇B as "bases", ∇W as "pooling" and −log p(x | y) as "cost", each summed over the rows.

        "causes" is ∇y for each row.
        """
        xp = get_namespace(X)
        cost, g, krylov, HP = self.compute_terms(X, Y, self.depth)
        U = Y @ self.W
        data_term = (HP * U[:, None]).reshape(-1, len(self.B)).T @ krylov.V.reshape(-1, X.shape[1])
        bases_gradient = xp.sum(U, axis=0)[:, None] * self.B - data_term
        return {"bases": bases_gradient, "pooling": Y.T @ g, "cost": xp.sum(cost), "causes": g @ self.W.T}

    def draw_rows(self, Y: np.ndarray, depth: int, rng: np.random.Generator) -> np.ndarray:
        """Draw x for each row of causes."""
        blocks = []
        for rows in split_range(len(Y), _SAMPLING_BLOCK_ROWS):
            noise = rng.standard_normal((rows.stop - rows.start, self.B.shape[1]))
            blocks.append(run_lanczos(self.B, Y[rows] @ self.W, noise, depth).apply_exponential(0.5))
        return np.concatenate(blocks)


@dataclass(frozen=True, kw_only=True)
class CovarianceStage(TrainingStage):
    """Trains B and W, starting from those of an outer-product model."""

    name: str = "covariance"
    learning_rate: float = 0.1
    shard_size: int = 100
    relative_cost: float = 4
    introduced_parameters: tuple[str, ...] = ("pooling", *cause_prior.CAUSE_PRIOR_PARAMETERS)
    sparsity: float
    depth: int

    def convert_state(self, state: State) -> State:
        # The outer-product model was trained on rows of normalised contrast, so it has no unit for contrast.
        W = state["pooling"]
        xp = get_namespace(W)
        n_bases, n_features = state["bases"].shape
        converted = {"bases": state["bases"], "pooling": xp.concat([normalize_rows(xp.ones_like(W[:1])), W[1:]])}
        return converted | cause_prior.initialize_cause_prior(W, 1.0, contrast_unit=n_features / math.sqrt(n_bases))

    def prepare(self, state: State, step: Step) -> tuple[LogCovariance, cause_prior.TrainingPrior | None]:
        model = LogCovariance(state["bases"], state["pooling"], self.sparsity, self.depth)
        return model, cause_prior.build_training_prior(state, model.prior_metric)

    def compute_statistics(
        self, shared: tuple[LogCovariance, cause_prior.TrainingPrior | None], batch: Array, step: Step, shard: int
    ) -> State:
        xp = get_namespace(batch)
        model, prior = shared
        X = batch[:, 0]
        Y = model.infer_causes(X, approximate=True)
        sums = model.compute_gradients(X, Y)
        prior_sums = cause_prior.compute_cause_statistics(prior, X, Y, sums.pop("causes"), self.sparsity)
        return sums | prior_sums | {"l1_norm": xp.sum(xp.abs(Y)), "active": asarray_like(xp.sum(Y != 0), Y)}

    def update(
        self, state: State, shared: tuple[LogCovariance, Any], means: State, step: Step
    ) -> tuple[State, Metrics]:
        # The quadratic approximation of f is too rough for EM to remove the spread of the inferred causes. Without
        # this term the components would become so narrow that they miss the causes of new rows.
        metric = shared[0].prior_metric
        blur = 0.5 * solve_linear_system(metric, create_identity(len(metric), metric))
        updated = cause_prior.update_cause_prior(state, means, step, blur) | {
            "bases": step_on_sphere(state["bases"], means["bases"], 0.5 * step.learning_rate),
            "pooling": step_on_sphere(state["pooling"], means["pooling"], step.learning_rate),
        }
        return updated, {"objective": means["cost"] + self.sparsity * means["l1_norm"], "active": means["active"]}


class CovarianceModel(PartialFitMixin, DensityMixin, BaseModel):
    """A zero-mean Gaussian whose log covariance is set by a few sparse, signed causes.

    The log covariance is Bᵀdiag(Wᵀy)B, and the rows should be white. `transform` returns the most probable causes
    y, and `coefficients` the projections of the rows on the bases. `score_samples` is an importance-sampled lower
    bound on the log-likelihood. The first half of the steps train an outer-product model as the initial value.

    Parameters
    ----------
    n_bases : int
        The number of bases.
    n_units : int
        The number of causes.
    sparsity : float
        λ, the rate of the causes' Laplace prior.
    depth : int
        The number of Lanczos iterations. The approximate inference in a training step uses half as many.
    n_inference_steps : int, optional
        If set, inference after training takes exactly this many approximate steps, of the kind that training takes,
        instead of converging. A value of 10 is several times as fast as the default.
    n_importance_samples : int
        The number of samples per row in `score_samples`. More samples tighten the bound.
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
    pooling_ : ndarray of shape (n_units, n_bases)
        W, with signed unit rows. The first row starts uniform, to represent overall contrast.
    cause_weights_, cause_means_, cause_covariances_ : ndarray
        The mixture of Gaussians over the causes that `sample` and `score_samples` use. The first axis indexes its
        components. Absent from files of version 0.1.0, which use the Laplace prior.
    history_ : dict of ndarray
        "stage", "objective" and "active" (non-zero responses per row), with one entry per step.

    References
    ----------
    Karklin, Y. and Lewicki, M. S. (2009). Emergence of complex cell properties by learning to generalize in
    natural scenes. Nature 457, 83-86.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.laplace(size=(200, 4))
    >>> striate.CovarianceModel(n_bases=8, n_units=3, n_steps=10, random_state=0).fit_transform(X).shape
    (200, 3)
    """

    likelihood_is_bound = True
    has_normalised_coefficients = True
    rectify = "half"
    code_form = "log-covariance"
    array_specs: ClassVar = CAUSE_PRIOR_SPECS | {
        "bases": ArraySpec(("n_bases", "n_features")),
        "pooling": ArraySpec(("n_units", "n_bases")),
    }
    presets: ClassVar = {
        "default": Preset(),
        "quick": Preset({"n_bases": 150, "n_units": 20, "n_steps": 500}, patch_size=10),
        "paper": Preset({"n_units": 150}),
    }

    def __init__(
        self,
        n_bases: int = 1000,
        n_units: int = 100,
        sparsity: float = 0.5,
        *,
        depth: int = 12,
        n_inference_steps: int | None = None,
        n_importance_samples: int = 32,
        batch_size: int = 150,
        n_steps: int = 1200,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: Any = None,
    ) -> None:
        self.n_bases = n_bases
        self.n_units = n_units
        self.sparsity = sparsity
        self.depth = depth
        self.n_inference_steps = n_inference_steps
        self.n_importance_samples = n_importance_samples
        self.batch_size = batch_size
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def check_parameters(self) -> None:
        for name in ("n_bases", "n_units", "depth", "n_importance_samples", "batch_size"):
            check_count(name, getattr(self, name))
        check_positive("sparsity", self.sparsity)
        if self.n_inference_steps is not None:
            check_count("n_inference_steps", self.n_inference_steps)

    def _create_initial_model(self) -> OuterProduct:
        return OuterProduct(self.n_bases, self.n_units, max_shift=0, batch_size=6 * self.batch_size)

    def estimate_training_memory(self) -> float:
        return self._create_initial_model().estimate_training_memory()

    def build_stages(self, n_features: int) -> list[TrainingStage]:
        # The initial value needs only the plain rule, without patch weights, momentum or separation of the bases.
        stages = self._create_initial_model().build_stages(n_features)
        initial_stages = [
            replace(
                SphericalStage(**vars(stage)),
                share=share,
                learning_rate=learning_rate,
                normalises_contrast=True,
                weights_patches=False,
            )
            for stage, share, learning_rate in zip(stages, (3, 1, 1), (0.15, 0.15, 0.2), strict=True)
        ]
        return [
            *initial_stages,
            CovarianceStage(share=5, batch_size=self.batch_size, sparsity=self.sparsity, depth=self.depth),
        ]

    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        return self._create_initial_model().initialize_state(source, rng)

    def finalize_state(self, state: State) -> State:
        def build_power_function(arrays: State) -> RowFunction:
            model = self._build_log_covariance(arrays)
            rng = np.random.default_rng(0)
            return lambda Y: np.mean(model.draw_rows(Y, -(-self.depth // 2), rng) ** 2, axis=1)

        # Causes that no patch combines can add up to a large eigenvalue of M, which the exponential amplifies.
        return cause_prior.add_cause_weights(state, build_power_function, _POWER_DRAWS, _MAX_NARROWINGS)

    def _build_log_covariance(self, state: State) -> LogCovariance:
        return LogCovariance(state["bases"], state["pooling"], self.sparsity, self.depth, self.n_inference_steps)

    def build_encoder(self, state: State) -> RowFunction:
        return self._build_log_covariance(state).infer_causes

    def build_coder(self, state: State) -> RowFunction:
        return lambda X: X @ state["bases"].T

    def build_normalised_coder(self, state: State) -> RowFunction:
        model = self._build_log_covariance(state)

        def project_whitened_rows(X: np.ndarray) -> np.ndarray:
            krylov = run_lanczos(model.B, model.infer_causes(X) @ model.W, X, self.depth)
            return krylov.apply_exponential(-0.5) @ model.B.T

        return project_whitened_rows

    def build_scorer(self, state: State) -> RowFunction:
        model = self._build_log_covariance(state)
        prior = build_cause_prior(state, self.sparsity, model.prior_metric)
        return lambda X: estimate_log_evidence(
            lambda Y: model.compute_marginal(X, Y),
            model.infer_causes(X),
            model.fisher,
            prior,
            compute_row_seeds(X, getattr(self, "seed_", 0)),
            self.n_importance_samples,
        )

    def draw_samples(self, state: State, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        model = self._build_log_covariance(state)
        prior = build_cause_prior(state, self.sparsity, model.prior_metric)
        return model.draw_rows(prior.draw(n_rows, rng), 2 * self.depth, rng)

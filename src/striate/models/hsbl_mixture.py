"""A mixture of hierarchical models, each with its own complete bases and density components.

    k ~ w     v ~ N(0, I)     z = bₖ + Bₖᵀv     s ~ N(0, diag exp z)     x = Aₖᵀs

Each class is a noise-free HSBL model with Gaussian causes, which gives a variational bound in closed form. The state
holds Fₖ = Aₖ⁻ᵀ as "unmixing", Bₖ as "components" and bₖ as "bias". Training is one `ClassStage`.
"""

from typing import Any, ClassVar

import numpy as np
from scipy.special import logsumexp, softmax

from striate._validation import check_count, check_memory
from striate.images.whitening import compute_principal_axes
from striate.io.fitted_state import ArraySpec
from striate.models.base import BaseModel, RowFunction
from striate.models.inference.lognormal_sources import NEGLIGIBLE_LOG_RATIO, build_classes, infer_classes
from striate.models.mixins import DensityMixin, PartialFitMixin
from striate.models.registry import Preset
from striate.models.stages.classes import ClassStage
from striate.models.stages.moments import INITIALIZATION_ROWS, check_nonzero_power, compute_second_moments, tilt_weights
from striate.solvers.linalg import normalize_rows
from striate.solvers.seeds import compute_row_seeds
from striate.training import RowSource, State, TrainingStage

_CANDIDATE_COUNT = 8
_ITERATION_COUNT = 12
_INITIAL_VARIANCE_FLOOR = 1e-4  # Of the mean square of the rows.
_TRAINING_BYTES_PER_FILTER_ENTRY = 128


class HSBLMixture(PartialFitMixin, DensityMixin, BaseModel):
    """A mixture of hierarchical models with learned bases: the most accurate density of small patches.

    Each row belongs to one class, which has its own complete bases and density components. Gaussian causes set the
    log variances of the coefficients. `transform` returns the posterior probability of each class, and
    `score_samples` an importance-sampled lower bound on the log-likelihood. The rows are assumed to have zero mean.

    Parameters
    ----------
    n_classes : int
        The number of classes. Training takes a time proportional to it.
    n_causes : int
        The number of causes in each class.
    n_importance_samples : int
        The number of samples per row in `score_samples`. More samples tighten the bound.
    batch_size : int
        The number of rows in a training step. Each class should get several times more rows than there are features.
    n_steps : int
        The total number of training steps.
    random_state : int or generator, optional
        The seed. The same seed gives the same model.
    n_jobs : int, optional
        The number of threads; by default, every usable CPU. The result does not depend on it.

    Attributes
    ----------
    bases_ : ndarray of shape (n_classes * n_features, n_features)
        The bases of the first class, followed by those of the second, and so on.
    components_ : ndarray of shape (n_classes, n_causes, n_features)
        The density components of each class.
    bias_ : ndarray of shape (n_classes, n_features)
        The log variance of each coefficient when the causes are zero.
    weights_ : ndarray of shape (n_classes,)
        The prior probability of each class.
    history_ : dict of ndarray
        "stage" and "objective", the negated variational bound, with one entry per step.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((2000, 4)) * rng.choice([[1, 1, 0.1, 0.1], [0.1, 0.1, 1, 1]], 2000)
    >>> model = striate.HSBLMixture(n_classes=2, n_causes=2, n_steps=30, random_state=0).fit(X)
    >>> model.transform(X).shape
    (2000, 2)
    >>> model.score(X) > striate.ScaleMixture(n_steps=30, random_state=0).fit(X).score(X)
    True
    """

    likelihood_is_bound = True
    has_units = False
    has_coefficients = False
    array_specs: ClassVar = {
        "bases": ArraySpec(("n_bases", "n_features")),
        "unmixing": ArraySpec(("n_classes", "n_features", "n_features")),
        "components": ArraySpec(("n_classes", "n_causes", "n_features")),
        "bias": ArraySpec(("n_classes", "n_features")),
        "frequencies": ArraySpec(("n_classes",), positive=True),
        "weights": ArraySpec(("n_classes",), positive=True),
        "mean_square": ArraySpec((), positive=True),
    }
    presets: ClassVar = {
        "default": Preset(patch_size=10),
        "quick": Preset({"n_classes": 4, "batch_size": 2500, "n_steps": 200}, patch_size=10),
        "paper": Preset(patch_size=10),
    }
    unmixing_: np.ndarray

    def __init__(
        self,
        n_classes: int = 16,
        n_causes: int = 12,
        *,
        n_importance_samples: int = 64,
        batch_size: int = 5000,
        n_steps: int = 500,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_classes = n_classes
        self.n_causes = n_causes
        self.n_importance_samples = n_importance_samples
        self.batch_size = batch_size
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def check_parameters(self) -> None:
        for name in ("n_classes", "n_causes", "n_importance_samples", "batch_size"):
            check_count(name, getattr(self, name))

    def build_stages(self, n_features: int) -> list[TrainingStage]:
        return [ClassStage(batch_size=self.batch_size)]

    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        K = self.n_classes
        D = source.n_features
        memory = float(_TRAINING_BYTES_PER_FILTER_ENTRY * K * D * max(D, self.n_causes))
        check_memory(f"a model with n_classes={K} on {D} features", memory, "use fewer classes or smaller patches")
        rows = source.sample_rows(INITIALIZATION_ROWS, rng)
        moments = compute_second_moments(rows)
        mean_square = np.trace(moments) / D
        check_nonzero_power(mean_square)
        floor = _INITIAL_VARIANCE_FLOOR * mean_square
        # Symmetric whitening leaves white rows unrotated, and the principal axes of images are a good start.
        variances, axes = compute_principal_axes(moments)
        F = normalize_rows((axes.T / np.sqrt(variances + floor)) @ axes)
        components = 0.1 * rng.standard_normal((K, self.n_causes, D))
        components[:, 0] = 1
        contrasts = np.quantile((np.mean(rows**2, axis=1) + floor) / mean_square, (np.arange(K) + 0.5) / K)
        bias = np.log(np.outer(contrasts, np.vecdot(F @ moments, F) + floor))
        return {
            "unmixing": np.tile(F, (K, 1, 1)),
            "components": components,
            "bias": bias + 0.3 * rng.standard_normal(bias.shape),
            "frequencies": np.full(K, 1 / K),
            "mean_square": mean_square,
        }

    def finalize_state(self, state: State) -> State:
        bases = np.linalg.inv(state["unmixing"]).mT
        log_variances = state["bias"] + 0.5 * np.sum(state["components"] ** 2, axis=1, dtype=np.float64)
        powers = np.vecdot(np.exp(log_variances), np.mean(bases**2, axis=2))
        weights = tilt_weights(state["frequencies"], powers, float(state["mean_square"]))
        return state | {"bases": np.concatenate(bases), "weights": weights.astype(bases.dtype)}

    def build_encoder(self, state: State) -> RowFunction:
        classes = build_classes(state, state["weights"])

        def compute_probabilities(X: np.ndarray) -> np.ndarray:
            bounds, _ = infer_classes(classes, X, _CANDIDATE_COUNT, _ITERATION_COUNT)
            return softmax(bounds.T, axis=1)

        return compute_probabilities

    def build_scorer(self, state: State) -> RowFunction:
        classes = build_classes(state, state["weights"])
        shape = (self.n_importance_samples, state["components"].shape[1])

        def estimate_log_likelihood(X: np.ndarray) -> np.ndarray:
            bounds, assignments = infer_classes(classes, X, _CANDIDATE_COUNT, _ITERATION_COUNT)
            seeds = compute_row_seeds(X, getattr(self, "seed_", 0))
            noise = np.stack([np.random.default_rng(seed).standard_normal(shape, np.float32) for seed in seeds])
            # An improbable class keeps its variational bound.
            is_probable = bounds > bounds.max(axis=0) + NEGLIGIBLE_LOG_RATIO
            for index, (model, assignment) in enumerate(zip(classes, assignments, strict=True)):
                selected = is_probable[index, assignment.indices]
                if selected.any():
                    indices = assignment.indices[selected]
                    bounds[index, indices] = model.estimate_log_joint(
                        assignment.energies[:, selected], assignment.means[:, selected], noise[indices].astype(X.dtype)
                    )
            return logsumexp(bounds, axis=0)

        return estimate_log_likelihood

    def draw_samples(self, state: State, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        weights = state["weights"]
        labels = rng.choice(len(weights), n_rows, p=weights / weights.sum())
        X = rng.standard_normal((n_rows, state["bases"].shape[1]))
        for index, bases in enumerate(np.split(state["bases"], len(weights))):
            rows = np.flatnonzero(labels == index)
            B = state["components"][index]
            levels = state["bias"][index] + rng.standard_normal((len(rows), len(B))) @ B
            X[rows] = X[rows] * np.exp(0.5 * levels) @ bases
        return X

    @property
    def filters_(self) -> np.ndarray:
        """The unmixing vectors of all classes, shape (n_classes * n_features, n_features)."""
        return np.concatenate(self.unmixing_)

    @property
    def _n_features_out(self) -> int:
        return len(self.unmixing_)

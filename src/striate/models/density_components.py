"""Density components (Karklin & Lewicki 2003): the hierarchy with invertible bases and no noise.

    p(v) ∝ exp(−λ‖v‖₁)     z = b₀ + Bᵀv     u = A⁻ᵀx     p(uᵢ) ∝ exp(−|uᵢ/exp zᵢ|^q)

The gradients of −log p(x | v) are

    ∇z = r = 1 − q|u/exp z|^q     ∇v = Br     ∇B = v rᵀ

Training is orthogonal ICA for A, followed by a `ScalePriorStage` in which A is fixed.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from striate._validation import check_choice, check_positive
from striate.exceptions import InvalidInputError
from striate.models.base import BaseModel, RowFunction
from striate.models.inference.dictionary import compute_dictionary_filters
from striate.models.inference.hierarchy import HIERARCHY_SPECS, MAX_LOG_LEVEL, Hierarchy
from striate.models.mixins import DensityMixin, PartialFitMixin
from striate.models.registry import Preset
from striate.models.stages import components, dictionary
from striate.models.stages.cause_prior import add_cause_weights
from striate.runtime.arrays import Array
from striate.solvers.proximal import KKT_TOLERANCE
from striate.training import RowSource, State, TrainingStage

# A flat patch would drive its scales to zero, so each coefficient counts as at least this fraction of the root
# mean square of the rows. That can only lower the density, so the bound on the likelihood still holds.
_MIN_COEFFICIENT_FRACTION = 1e-4
_MAX_CONDITION_NUMBER = 1e7


@lru_cache(maxsize=1)
def _invert_bases(buffer: bytes, shape: tuple[int, int], dtype: np.dtype) -> tuple[np.ndarray, float]:
    """Return A⁻¹ and log|det A|. The cache is keyed by content, because every training step has the same A."""
    A = np.frombuffer(buffer, dtype).reshape(shape)
    left, singular_values, right = np.linalg.svd(A.astype(np.float64), full_matrices=False)
    rank = np.count_nonzero(_MAX_CONDITION_NUMBER * singular_values > singular_values[0])
    if rank < len(A):
        raise InvalidInputError(
            f"dictionary must have linearly independent rows, got {len(A)} rows of rank {rank}. "
            "Use HSBL for a singular or overcomplete dictionary."
        )
    return (right.T / singular_values @ left.T).astype(dtype), float(np.log(singular_values).sum())


class GeneralizedGaussianLikelihood:
    """p(x | z) for coefficients that x determines exactly, so that the E-step has nothing to infer."""

    training_em_rounds = 2
    max_level = MAX_LOG_LEVEL
    tol = KKT_TOLERANCE

    def __init__(self, state: State, shape: float) -> None:
        self.A = A = state["bases"]
        self.shape = shape
        self.information = shape
        self.unmixing, log_determinant = _invert_bases(A.tobytes(), A.shape, A.dtype)
        self.log_normaliser = log_determinant + len(A) * (math.log(2) + math.lgamma(1 + 1 / shape))
        self.min_energy = (_MIN_COEFFICIENT_FRACTION * float(state["power"]) ** 0.5) ** shape

    def summarize_rows(self, X: Array) -> Array:
        """Return the energies |u|^q."""
        return np.abs(X @ self.unmixing) ** self.shape + self.min_energy

    def compute_expectations(self, energy: Array, z: Array) -> tuple[Array, Array]:
        return self.compute_m_step_cost(energy, z)[0] + self.log_normaliser, energy

    def compute_information_fractions(self, energy: Array, z: Array) -> Array:
        return np.ones_like(z)

    def compute_m_step_cost(self, energy: Array, z: Array) -> tuple[Array, Array]:
        ratio = energy * np.exp(-self.shape * z)
        return np.sum(z + ratio, axis=1), 1 - self.shape * ratio

    def estimate_contrast_level(self, energy: Array, bias: Array) -> Array:
        return np.log(self.shape * np.mean(energy * np.exp(-self.shape * bias), axis=1)) / self.shape

    def compute_powers(self, z: np.ndarray) -> np.ndarray:
        unit_variance = math.exp(math.lgamma(3 / self.shape) - math.lgamma(1 / self.shape))
        return unit_variance * np.exp(2 * z) @ np.mean(self.A**2, axis=1)


@dataclass(frozen=True, kw_only=True)
class ScalePriorStage(components.ComponentStage):
    """Trains B and b₀."""

    shape: float

    def build_likelihood(self, state: State) -> GeneralizedGaussianLikelihood:
        return GeneralizedGaussianLikelihood(state, self.shape)


class DensityComponents(PartialFitMixin, DensityMixin, BaseModel):
    """ICA sources whose scales are set by a few sparse causes.

    The sources are generalised Gaussians with log scales b₀ + Bᵀv. `transform` returns the most probable causes v
    under a Laplace prior, and `coefficients` the sources. `sample` and `score_samples`, an importance-sampled lower
    bound on the log-likelihood, use a prior that is fitted to the causes of the training rows. The rows are assumed
    to have zero mean.

    Parameters
    ----------
    n_units : int
        The number of causes, each with one density component.
    sparsity : float
        λ, the rate of the causes' Laplace prior.
    shape : float
        q, the exponent of the sources' density, at most 2. A value of 1 is Laplace, and 2 is Gaussian.
    dictionary : "ica" or array-like of shape (n_features, n_features)
        The bases, which stay fixed while the components are trained.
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

    Attributes
    ----------
    bases_ : ndarray of shape (n_bases, n_features)
        The mixing vectors.
    pooling_ : ndarray of shape (n_units, n_bases)
        B, the signed density components.
    bias_ : ndarray of shape (n_bases,)
        b₀, the log scale of each source when v = 0.
    cause_weights_, cause_means_, cause_covariances_ : ndarray
        The mixture of Gaussians over the causes that `sample` and `score_samples` use. The first axis indexes its
        components. Absent from files of version 0.1.0, which use the Laplace prior.
    history_ : dict of ndarray
        "stage", "objective" and "active" (non-zero responses per row), with one entry per step.

    References
    ----------
    Karklin, Y. and Lewicki, M. S. (2003). Learning higher-order structures in natural images. Network:
    Computation in Neural Systems 14, 483-499.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((500, 6)) * np.exp(rng.standard_normal((500, 1)))
    >>> striate.DensityComponents(n_units=2, n_steps=20, random_state=0).fit(X).pooling_.shape
    (2, 6)
    """

    likelihood_is_bound = True
    has_normalised_coefficients = True
    rectify = "abs"
    code_form = "generalised-gaussian-levels"
    array_specs: ClassVar = HIERARCHY_SPECS
    presets: ClassVar = {
        "default": Preset(),
        "quick": Preset({"n_units": 16, "n_steps": 500}, patch_size=10),
        "paper": Preset({"n_units": 100, "shape": 1.0}),
    }

    def __init__(
        self,
        n_units: int = 32,
        sparsity: float = 1.0,
        *,
        shape: float = 1.8,
        dictionary: Any = "ica",
        n_importance_samples: int = 64,
        batch_size: int = 500,
        n_steps: int = 1200,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_units = n_units
        self.sparsity = sparsity
        self.shape = shape
        self.dictionary = dictionary
        self.n_importance_samples = n_importance_samples
        self.batch_size = batch_size
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def check_parameters(self) -> None:
        if isinstance(self.dictionary, str):
            check_choice("dictionary", self.dictionary, ("ica",))
        dictionary.check_dictionary_parameters(self.dictionary, None, self.batch_size)
        components.check_component_parameters(self.n_units, self.sparsity, self.n_importance_samples)
        if check_positive("shape", self.shape) > 2:
            raise InvalidInputError(f"shape must be <= 2, got {self.shape}.")

    def estimate_training_memory(self) -> float:
        return components.estimate_component_memory(self.n_units)

    def build_stages(self, n_features: int) -> list[TrainingStage]:
        prior_stage = ScalePriorStage(batch_size=self.batch_size, sparsity=self.sparsity, shape=float(self.shape))
        return [*dictionary.build_dictionary_stages(self.dictionary, None, n_features, self.batch_size), prior_stage]

    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        state = dictionary.initialize_dictionary(self.dictionary, None, source, rng)
        bias = 0.5 * np.log(dictionary.compute_uniform_variance(self.dictionary, state))
        return state | components.initialize_components(self.n_units, len(state["bases"]), bias, 0.5, rng)

    def finalize_state(self, state: State) -> State:
        return add_cause_weights(
            state, lambda arrays: self.build_hierarchy(arrays).compute_powers, components.POWER_DRAWS
        )

    def build_hierarchy(self, state: State) -> Hierarchy[GeneralizedGaussianLikelihood]:
        """Build the object that infers the causes.

        Parameters
        ----------
        state : dict of arrays
            The fitted parameters.

        Returns
        -------
        Hierarchy
        """
        return Hierarchy(state, self.sparsity, GeneralizedGaussianLikelihood(state, float(self.shape)))

    def build_encoder(self, state: State) -> RowFunction:
        return self.build_hierarchy(state).infer_causes

    def build_coder(self, state: State) -> RowFunction:
        unmixing = self.build_hierarchy(state).likelihood.unmixing
        return lambda X: X @ unmixing

    def build_normalised_coder(self, state: State) -> RowFunction:
        hierarchy = self.build_hierarchy(state)
        return lambda X: X @ hierarchy.likelihood.unmixing * np.exp(-hierarchy.infer_levels(X))

    def build_scorer(self, state: State) -> RowFunction:
        hierarchy = self.build_hierarchy(state)
        return lambda X: hierarchy.estimate_log_likelihood(X, getattr(self, "seed_", 0), self.n_importance_samples)

    def draw_samples(self, state: State, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        scales = np.exp(self.build_hierarchy(state).draw_levels(n_rows, rng))
        magnitudes = rng.gamma(1 / self.shape, size=scales.shape) ** (1 / self.shape)
        return scales * magnitudes * rng.choice([-1, 1], scales.shape) @ state["bases"]

    @property
    def filters_(self) -> np.ndarray:
        """The unmixing vectors, shape (n_bases, n_features)."""
        return compute_dictionary_filters(self.bases_)

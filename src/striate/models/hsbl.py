"""Hierarchical sparse Bayesian learning (Garrigues).

    p(v) ∝ exp(−λ‖v‖₁)     z = b₀ + Bᵀv     γ = ψ(z)     s ~ N(0, diag γ)     x = Aᵀs + noise of variance σ²

EM alternates the Gaussian posterior of s with proximal steps on  Σ[½log γ + E[s²]/2γ] + λ‖v‖₁.  The gradients of
−log p(x | v) are

    ∇z = r = ½(ψ′/ψ)∘(1 − E[s²]/γ)     ∇v = Br     ∇B = v rᵀ     ∇A = diag(γ)A(C⁻¹ − ααᵀ)

with C = σ²I + Aᵀdiag(γ)A and α = C⁻¹x. Training is a dictionary stage followed by a `VariancePriorStage`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from striate._validation import check_choice
from striate.io.fitted_state import ArraySpec
from striate.models.base import BaseModel, RowFunction
from striate.models.inference.dictionary import build_posterior_restorer, compute_dictionary_filters, draw_observations
from striate.models.inference.hierarchy import HIERARCHY_SPECS, MAX_LOG_LEVEL, Hierarchy
from striate.models.mixins import DensityMixin, PartialFitMixin
from striate.models.registry import Preset
from striate.models.stages import components, dictionary
from striate.models.stages.cause_prior import add_cause_weights
from striate.runtime.arrays import Array, get_namespace, multiply
from striate.solvers.linalg import dot_rows
from striate.solvers.posterior import LinearGaussian, Posterior, is_orthonormal
from striate.solvers.proximal import KKT_TOLERANCE
from striate.solvers.weighted_lasso import WeightedLassoSolver
from striate.training import Metrics, RowSource, State, Step, TrainingStage

_DEFAULT_NOISE_FRACTION = 1e-3
# The slides' rule lowers b₀ without limit. Below this fraction of σ², a variance has no effect on the likelihood.
_MIN_VARIANCE_TO_NOISE_RATIO = 0.01


def invert_link(variance: Array, link: str) -> Array:
    """Return the level z with ψ(z) = `variance`."""
    xp = get_namespace(variance)
    return xp.log(variance) if link == "exp" else variance + xp.log(-xp.expm1(-variance))


class GaussianLikelihood:
    """p(x | z) for Gaussian coefficients that are observed through the bases and the noise."""

    information = 0.5

    def __init__(self, state: State, link: str, orthonormal: bool | None = None) -> None:
        self.A = state["bases"]
        self.link = link
        self.noise_variance = state["noise_variance"]
        self.linear_model = LinearGaussian(self.A, self.noise_variance, orthonormal)
        self.training_em_rounds = 2 if self.linear_model.orthonormal else 3
        self.max_level = MAX_LOG_LEVEL if link == "exp" else math.exp(MAX_LOG_LEVEL)
        # Softplus has less curvature than `information` at large z, so an equal gradient is further from the optimum.
        self.tol = KKT_TOLERANCE if link == "exp" else KKT_TOLERANCE / 5

    def compute_variances(self, z: Array) -> Array:
        """Return γ = ψ(z)."""
        xp = get_namespace(z)
        return xp.exp(z) if self.link == "exp" else xp.logaddexp(z, xp.zeros_like(z))

    def compute_posterior(self, X: Array, z: Array) -> Posterior:
        """Return the Gaussian posterior of s."""
        gamma = self.compute_variances(z)
        return self.linear_model.compute_evidence(X, gamma).compute_posterior(gamma)

    def summarize_rows(self, X: Array) -> Array:
        return X

    def compute_expectations(self, X: Array, z: Array) -> tuple[Array, Array]:
        gamma = self.compute_variances(z)
        evidence = self.linear_model.compute_evidence(X, gamma)
        posterior = evidence.compute_posterior(gamma)
        energy = multiply(posterior.mean, posterior.mean)
        energy += posterior.variance
        return evidence.cost, energy

    def compute_information_fractions(self, X: Array, z: Array) -> Array:
        gamma = self.compute_variances(z)
        fractions = gamma * self.linear_model.compute_evidence(X, gamma).precision
        return fractions if self.link == "exp" else fractions * (get_namespace(z).exp(z - gamma) / gamma) ** 2

    def compute_m_step_cost(self, energy: Array, z: Array) -> tuple[Array, Array]:
        xp = get_namespace(z)
        gamma = self.compute_variances(z)
        ratio = energy / gamma
        if self.link == "softplus":
            return 0.5 * xp.sum(xp.log(gamma) + ratio, axis=1), 0.5 * xp.exp(z - gamma) / gamma * (1 - ratio)
        del gamma  # This function dominates inference, so it keeps few temporaries alive.
        cost = 0.5 * xp.sum(z + ratio, axis=1)
        ratio *= -0.5
        ratio += 0.5
        return cost, ratio

    def compute_level_derivatives(self, energy: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the terms of a `SeparableFunction`, from the squared projections on orthonormal bases.

        With t = γ/(γ + σ²), g = ψ′/(γ + σ²) and ρ = `energy`/(γ + σ²), the gradient is r = ½g(1 − ρ). The second
        derivative is ½g²ρ + r(ψ″/ψ′ − g).
        """
        gamma = self.compute_variances(z)
        total = gamma + self.noise_variance
        slope = gamma if self.link == "exp" else np.exp(z - gamma)
        gain = slope / total
        ratio = energy / total
        cost = 0.5 * (np.log(total, out=total) + ratio).sum(axis=1)
        ratio *= gain
        gradient = 0.5 * (gain - ratio)
        curvature = gradient * ((1 if self.link == "exp" else 1 - slope) - gain)
        ratio *= gain
        curvature += 0.5 * ratio
        return cost, gradient, np.maximum(curvature, 0, out=curvature), gain * gain + np.abs(gradient)

    def estimate_contrast_level(self, X: Array, bias: Array) -> Array:
        expected_energy = self.compute_variances(bias) @ dot_rows(self.A, self.A)
        return get_namespace(X).log((dot_rows(X, X) + 0.1 * self.noise_variance * X.shape[1]) / expected_energy)

    def compute_powers(self, z: np.ndarray) -> np.ndarray:
        return self.compute_variances(z) @ dot_rows(self.A, self.A) / self.A.shape[1] + self.noise_variance


class OrthonormalHierarchy(Hierarchy[GaussianLikelihood]):
    """The hierarchy for orthonormal NumPy bases, where the cost is a sum over bases and its Hessian is cheap."""

    def infer_causes(self, X: np.ndarray) -> np.ndarray:
        likelihood = self.likelihood
        v = WeightedLassoSolver(self.B, self.sparsity).solve(
            lambda energy, causes: likelihood.compute_level_derivatives(energy, self.compute_levels(causes)),
            np.square(X @ likelihood.A.T),
            self.initialize_causes(X),
        )
        self.solver.check_solution(v, *self.compute_marginal(X, v), likelihood.tol)
        return v


@dataclass(frozen=True, kw_only=True)
class VariancePriorStage(components.ComponentStage):
    """Trains B and b₀, and also A if the dictionary mode requires it."""

    link: str
    rule: str
    dictionary_mode: str
    bases_properties: dict[str, bool] = field(default_factory=dict, compare=False)
    """Measured at the first step of a call, since measuring them would make every step wait for a device."""

    def build_likelihood(self, state: State) -> GaussianLikelihood:
        if not self.bases_properties:
            is_fixed = not dictionary.should_learn_bases(self.dictionary_mode, state["bases"])
            self.bases_properties["orthonormal"] = is_fixed and is_orthonormal(state["bases"])
        return GaussianLikelihood(state, self.link, **self.bases_properties)

    def compute_level_gradient(self, hierarchy: Hierarchy, summary: Array, z: Array, r: Array) -> Array:
        if self.rule == "corrected":
            return r
        likelihood = hierarchy.likelihood
        return likelihood.compute_m_step_cost(likelihood.compute_posterior(summary, z).mean ** 2, z)[1]

    def compute_bases_statistics(self, hierarchy: Hierarchy, summary: Array, z: Array) -> State:
        likelihood = hierarchy.likelihood
        if not dictionary.should_learn_bases(self.dictionary_mode, likelihood.A):
            return {}
        gamma = likelihood.compute_variances(z)
        return {"bases_gradient": likelihood.linear_model.compute_bases_gradient(summary, gamma)}

    def update(self, state: State, shared: object, means: State, step: Step) -> tuple[State, Metrics]:
        state, metrics = super().update(state, shared, means, step)
        xp = get_namespace(state["bias"])
        squared_norms = xp.clip(dot_rows(state["bases"], state["bases"]), 1.0, None)
        min_bias = invert_link(_MIN_VARIANCE_TO_NOISE_RATIO * state["noise_variance"] / squared_norms, self.link)
        return state | {"bias": xp.maximum(state["bias"], min_bias)}, metrics


class HSBL(PartialFitMixin, DensityMixin, BaseModel):
    """Hierarchical sparse Bayesian learning: a Gaussian code whose variances are set by a few sparse causes.

    The coefficients s have variances ψ(b₀ + Bᵀv), and x = Aᵀs + noise. `transform` returns the most probable causes
    v under a Laplace prior, and `coefficients` the posterior mean of s at that v. `sample` and `score_samples`, an
    importance-sampled lower bound on the log-likelihood, use a prior that is fitted to the causes of the training
    rows. The rows are assumed to have zero mean.

    Parameters
    ----------
    n_bases : int, optional
        The number of bases. The default is a complete dictionary; more than the number of features is overcomplete.
    n_units : int
        The number of causes, each with one density component.
    sparsity : float
        λ, the rate of the Laplace prior in inference and training.
    noise_variance : float, optional
        σ², greater than zero. The default is 0.001 times the mean square of the rows.
    dictionary : {"auto", "ica", "learn"} or array-like of shape (n_bases, n_features)
        "ica" uses the bases of orthogonal ICA and keeps them fixed, which makes inference on white rows much
        faster. "learn" also updates the bases while the prior is trained. "auto" is "ica" for a complete
        dictionary and "learn" otherwise. An array is used unchanged.
    link : {"exp", "softplus"}
        ψ, the function from levels to variances.
    rule : {"corrected", "slides"}
        "slides" is the published learning rule. It uses the squared posterior mean where the gradient has E[s²],
        which drives the variances towards zero.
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
        A.
    pooling_ : ndarray of shape (n_units, n_bases)
        B, the signed density components.
    bias_ : ndarray of shape (n_bases,)
        b₀.
    noise_variance_ : float
        σ².
    cause_weights_, cause_means_, cause_covariances_ : ndarray
        The mixture of Gaussians over the causes that `sample` and `score_samples` use. The first axis indexes its
        components. Absent from files of version 0.1.0, which use the Laplace prior.
    history_ : dict of ndarray
        "stage", "objective" and "active" (non-zero responses per row), with one entry per step.

    References
    ----------
    Garrigues, P. Hierarchical Sparse Bayesian Learning. Slides, UC Berkeley.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((500, 6)) * np.exp(rng.standard_normal((500, 1)))
    >>> model = striate.HSBL(n_units=2, n_steps=20, random_state=0).fit(X)
    >>> model.transform(X).shape, model.coefficients(X).shape
    ((500, 2), (500, 6))
    """

    likelihood_is_bound = True
    has_normalised_coefficients = True
    rectify = "abs"
    code_form = "gaussian-levels"
    array_specs: ClassVar = HIERARCHY_SPECS | {"noise_variance": ArraySpec((), positive=True)}
    presets: ClassVar = {
        "default": Preset(),
        "quick": Preset({"n_units": 16, "n_steps": 500}, patch_size=10),
        "paper": Preset(
            {"n_units": 144, "rule": "slides", "noise_variance": 0.1, "n_steps": 2000}, patch_size=16, n_components=144
        ),
    }

    def __init__(
        self,
        n_bases: int | None = None,
        n_units: int = 32,
        sparsity: float = 1.0,
        noise_variance: float | None = None,
        *,
        dictionary: Any = "auto",
        link: str = "exp",
        rule: str = "corrected",
        n_importance_samples: int = 64,
        batch_size: int = 500,
        n_steps: int = 1200,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: Any = None,
    ) -> None:
        self.n_bases = n_bases
        self.n_units = n_units
        self.sparsity = sparsity
        self.noise_variance = noise_variance
        self.dictionary = dictionary
        self.link = link
        self.rule = rule
        self.n_importance_samples = n_importance_samples
        self.batch_size = batch_size
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def check_parameters(self) -> None:
        dictionary.check_dictionary_parameters(self.dictionary, self.n_bases, self.batch_size, self.noise_variance)
        components.check_component_parameters(self.n_units, self.sparsity, self.n_importance_samples)
        check_choice("link", self.link, ("exp", "softplus"))
        check_choice("rule", self.rule, ("corrected", "slides"))

    def estimate_training_memory(self) -> float:
        return dictionary.estimate_dictionary_memory(self.n_bases) + components.estimate_component_memory(self.n_units)

    def build_stages(self, n_features: int) -> list[TrainingStage]:
        prior_stage = VariancePriorStage(
            batch_size=self.batch_size,
            sparsity=self.sparsity,
            link=self.link,
            rule=self.rule,
            dictionary_mode=dictionary.get_dictionary_mode(self.dictionary),
        )
        return [
            *dictionary.build_dictionary_stages(self.dictionary, self.n_bases, n_features, self.batch_size),
            prior_stage,
        ]

    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        state = dictionary.initialize_dictionary(self.dictionary, self.n_bases, source, rng)
        variance = dictionary.compute_uniform_variance(self.dictionary, state)
        bias = invert_link(np.asarray(variance), self.link)
        state |= components.initialize_components(self.n_units, len(state["bases"]), bias, 1.0, rng)
        state["noise_variance"] = dictionary.resolve_noise_variance(self.noise_variance, _DEFAULT_NOISE_FRACTION, state)
        return state

    def finalize_state(self, state: State) -> State:
        return add_cause_weights(
            state, lambda arrays: self.build_hierarchy(arrays).compute_powers, components.POWER_DRAWS
        )

    def build_hierarchy(self, state: State) -> Hierarchy[GaussianLikelihood]:
        """Build the object that infers the causes.

        Parameters
        ----------
        state : dict of arrays
            The fitted parameters.

        Returns
        -------
        Hierarchy
        """
        likelihood = GaussianLikelihood(state, self.link)
        is_separable = likelihood.linear_model.orthonormal and isinstance(likelihood.A, np.ndarray)
        return (OrthonormalHierarchy if is_separable else Hierarchy)(state, self.sparsity, likelihood)

    def build_encoder(self, state: State) -> RowFunction:
        return self.build_hierarchy(state).infer_causes

    def _build_posterior_function(self, state: State) -> Callable[[Array], Posterior]:
        hierarchy = self.build_hierarchy(state)
        return lambda X: hierarchy.likelihood.compute_posterior(X, hierarchy.infer_levels(X))

    def build_coder(self, state: State) -> RowFunction:
        infer_posterior = self._build_posterior_function(state)
        return lambda X: infer_posterior(X).mean

    def build_normalised_coder(self, state: State) -> RowFunction:
        infer_posterior = self._build_posterior_function(state)
        return lambda X: infer_posterior(X).normalised

    def build_scorer(self, state: State) -> RowFunction:
        hierarchy = self.build_hierarchy(state)
        return lambda X: hierarchy.estimate_log_likelihood(X, getattr(self, "seed_", 0), self.n_importance_samples)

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
        return build_posterior_restorer(self.build_coder, state, added_variances)

    def draw_samples(self, state: State, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        hierarchy = self.build_hierarchy(state)
        gamma = hierarchy.likelihood.compute_variances(hierarchy.draw_levels(n_rows, rng))
        return draw_observations(state, np.sqrt(gamma) * rng.standard_normal(gamma.shape), rng)

    def posterior(self, X: Any) -> Posterior:
        """Compute the Gaussian posterior of the coefficients at the most probable causes.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to encode.

        Returns
        -------
        Posterior
            A record with `mean`, `variance` and `prior_variance`, each of shape (n_rows, n_bases).

        Examples
        --------
        >>> import striate
        >>> import numpy as np
        >>> X = np.random.default_rng(0).laplace(size=(200, 4))
        >>> posterior = striate.HSBL(n_units=2, n_steps=10, random_state=0).fit(X).posterior(X)
        >>> bool(np.all(posterior.variance < posterior.prior_variance))
        True
        """

        def build_moment_function(state: State) -> RowFunction:
            infer_posterior = self._build_posterior_function(state)

            def stack_moments(rows: np.ndarray) -> np.ndarray:
                posterior = infer_posterior(rows)
                return np.stack([posterior.mean, posterior.variance, posterior.prior_variance], axis=1)

            return stack_moments

        return Posterior(*self._map_rows(build_moment_function, X).swapaxes(0, 1))

    @property
    def filters_(self) -> np.ndarray:
        """The inverse transposed of complete bases, or overcomplete bases themselves."""
        return compute_dictionary_filters(self.bases_)

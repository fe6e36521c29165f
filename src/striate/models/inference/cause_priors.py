"""The prior over the causes v that `sample` and `score_samples` share, in the three models with log-variance causes.

    p(v) = Σₖ wₖ N(v; μₖ, Σₖ)

The state holds w, μ and Σ as "cause_weights", "cause_means" and "cause_covariances". A state without them, such as
one saved by version 0.1.0, has the Laplace prior p(v) ∝ exp(−λ‖v‖₁). Under that prior exp(Bᵀv) has no finite mean once
an entry of B reaches λ.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from striate.io.fitted_state import ArraySpec
from striate.runtime.arrays import Array, create_identity, get_namespace
from striate.solvers.cholesky import invert_cholesky
from striate.solvers.importance import LatentPrior
from striate.solvers.linalg import solve_linear_system
from striate.training import State

CAUSE_PRIOR_SPECS = {
    "cause_weights": ArraySpec(("n_prior_components",), positive=True, optional=True),
    "cause_frequencies": ArraySpec(("n_prior_components",), positive=True, optional=True),
    "cause_means": ArraySpec(("n_prior_components", "n_units"), optional=True),
    "cause_covariances": ArraySpec(("n_prior_components", "n_units", "n_units"), optional=True),
    "mean_square": ArraySpec((), optional=True),
}

_DRAWING_BLOCK_ROWS = 16
_MIN_LOG_RESPONSIBILITY = -30.0  # Subnormal numbers would slow the matrix products.


@dataclass(frozen=True)
class LaplaceCausePrior:
    """Independent Laplace causes with one rate."""

    rate: float
    n_units: int
    laplace_precision_ratio: float = 0.6  # Where the prior dominates a coordinate, the posterior is close to Laplace.

    def compute_log_density(self, v: np.ndarray) -> np.ndarray:
        return self.n_units * np.log(self.rate / 2) - self.rate * np.abs(v).sum(axis=-1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.laplace(0, 1 / self.rate, (count, self.n_units))

    def compute_gaussian_approximation(
        self, mean: np.ndarray, variance: np.ndarray | None, gradient: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the tightest Gaussian bound on the prior under the proposal."""
        precision = self.rate / np.sqrt(mean**2 + (self.rate**-2 if variance is None else variance))
        return np.zeros_like(mean), precision[:, :, None] * np.eye(self.n_units, dtype=mean.dtype)


@dataclass(frozen=True)
class MixtureCausePrior:
    """A mixture of K Gaussians over d causes. `metric`, shape (d, d), is the Fisher information about v."""

    weights: Array
    means: Array
    covariances: Array
    metric: Array
    laplace_precision_ratio: float = 0.0

    @cached_property
    def posterior_covariances(self) -> tuple[Array, Array]:
        """The covariance of v given a row and each component, shape (K, d, d), and log det(I + Σₖ·metric)."""
        xp = get_namespace(self.means)
        gains = create_identity(len(self.metric), self.metric) + self.covariances @ self.metric
        covariances = solve_linear_system(gains, self.covariances)
        return (covariances + covariances.mT) / 2, xp.linalg.slogdet(gains)[1]

    @cached_property
    def factors(self) -> np.ndarray:
        """The Cholesky factor of each component's covariance, in float64."""
        return np.linalg.cholesky(self.covariances.astype(np.float64))

    @cached_property
    def inverse_factors(self) -> np.ndarray:
        """The inverse of each of `factors`, in the dtype of the covariances."""
        return np.linalg.inv(self.factors).astype(self.covariances.dtype)

    def infer_components(self, v: Array, gradient: Array, log_factors: Array | float = 0.0) -> tuple[Array, Array]:
        """Return p(k | x), shape (K, n), and E[v | x, k] − μₖ, shape (K, n, d).

        −log p(x | v) is taken to be quadratic, with the Hessian `metric` and the given `gradient` at each row of `v`.
        `log_factors` is added to log p(x, k).
        """
        xp = get_namespace(v)
        covariances, log_determinants = self.posterior_covariances
        linear_terms = v @ self.metric - gradient
        mean_products = self.means @ self.metric
        residuals = linear_terms - mean_products[:, None]
        offsets = residuals @ covariances
        constants = -log_determinants - xp.vecdot(mean_products, self.means)
        log_joint = self.means @ linear_terms.T + 0.5 * (xp.vecdot(residuals, offsets) + constants[:, None])
        log_joint += xp.log(self.weights)[:, None] + log_factors
        joint = xp.exp(xp.clip(log_joint - xp.max(log_joint, axis=0), _MIN_LOG_RESPONSIBILITY, None))
        return joint / xp.sum(joint, axis=0), offsets

    def compute_log_density(self, v: np.ndarray) -> np.ndarray:
        rows = v.reshape(-1, v.shape[-1])
        log_densities = []
        for mean, inverse_factor in zip(self.means, self.inverse_factors, strict=True):
            whitened = (rows - mean) @ inverse_factor.T
            log_normaliser = np.log(inverse_factor.diagonal() / np.sqrt(2 * np.pi)).sum()
            log_densities.append(log_normaliser - 0.5 * np.vecdot(whitened, whitened))
        return logsumexp(log_densities + np.log(self.weights)[:, None], axis=0).reshape(v.shape[:-1])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        cumulative = np.cumsum(self.weights, dtype=np.float64)
        indices = cumulative.searchsorted(cumulative[-1] * rng.random(count))
        v = rng.standard_normal((count, len(self.metric)))
        for start in range(0, count, _DRAWING_BLOCK_ROWS):
            rows = slice(start, start + _DRAWING_BLOCK_ROWS)
            v[rows] = np.matvec(self.factors[indices[rows]], v[rows])
        return self.means[indices] + v

    def compute_gaussian_approximation(
        self, mean: np.ndarray, variance: np.ndarray | None, gradient: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the Gaussian with the moments of the components, weighted by their posterior probabilities."""
        responsibilities = self.infer_components(mean, gradient)[0].T
        center = responsibilities @ self.means
        offsets = self.means - center[:, None]
        spread = (offsets.mT * responsibilities[:, None]) @ offsets
        inverse_factors = invert_cholesky(np.tensordot(responsibilities, self.covariances, 1) + spread)
        return center, inverse_factors.mT @ inverse_factors


def build_cause_prior(state: State, sparsity: float, metric: np.ndarray) -> LatentPrior:
    """Return the fitted prior, or the Laplace prior with the rate `sparsity` if `state` has none."""
    if "cause_weights" not in state:
        return LaplaceCausePrior(sparsity, len(metric))
    return MixtureCausePrior(state["cause_weights"], state["cause_means"], state["cause_covariances"], metric)

"""Sparse densities of a pool of d sources u, as functions of its energy e = ‖u‖²: p(u) = exp(−cost(e))/Z."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from striate.runtime.arrays import Array, get_namespace


class SourcePrior(ABC):
    """The density of one pool of sources with unit scale."""

    @abstractmethod
    def compute_cost(self, energy: Array) -> Array:
        """Return −log p(u) − log Z."""

    @abstractmethod
    def compute_weight(self, energy: Array) -> Array:
        """Return 2·cost′(e), so that the gradient of the cost with respect to u is weight·u."""

    @abstractmethod
    def compute_curvature(self, energy: Array) -> Array:
        """Return the second derivative of the cost with respect to a single source."""

    @abstractmethod
    def compute_log_normaliser(self, pool_sizes: np.ndarray) -> np.ndarray:
        """Return log Z for pools of each size."""

    @abstractmethod
    def draw_variances(self, pool_sizes: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from the mixing distribution of this Gaussian scale mixture, shape (n_rows, n_pools)."""

    # python-picard requires the next two methods, by these names.

    def log_lik(self, sources: np.ndarray) -> np.ndarray:
        """Return the cost of each single source."""
        return self.compute_cost(sources * sources)

    def score_and_der(self, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and second derivatives of `log_lik` for `sources` of shape (n_sources, n_rows)."""
        score = np.empty_like(sources)
        derivative = np.empty_like(sources)
        for index, source in enumerate(sources):  # One source at a time fits in the cache.
            energy = source**2
            score[index] = source * self.compute_weight(energy)
            derivative[index] = self.compute_curvature(energy)
        return score, derivative


class LaplacePrior(SourcePrior):
    """cost = √(ε² + e): the Laplace density, smoothed at zero."""

    epsilon = 0.1

    def compute_cost(self, energy: Array) -> Array:
        return get_namespace(energy).sqrt(self.epsilon**2 + energy)

    def compute_weight(self, energy: Array) -> Array:
        return 1 / self.compute_cost(energy)

    def compute_curvature(self, energy: Array) -> Array:
        return self.epsilon**2 * self.compute_weight(energy) / (self.epsilon**2 + energy)

    def compute_log_normaliser(self, pool_sizes: np.ndarray) -> np.ndarray:
        order = (pool_sizes + 1) / 2
        bessel = special.kv(order, self.epsilon)
        return np.log(2 * bessel) + (order - 1) * np.log(2 * np.pi) + order * np.log(self.epsilon)

    def draw_variances(self, pool_sizes: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        from scipy.stats import geninvgauss

        draws = [geninvgauss.rvs((size + 1) / 2, self.epsilon, size=n_rows, random_state=rng) for size in pool_sizes]
        return self.epsilon * np.transpose(draws)


class CauchyPrior(SourcePrior):
    """cost = log(1 + e), for single sources only."""

    def compute_cost(self, energy: Array) -> Array:
        return get_namespace(energy).log1p(energy)

    def compute_weight(self, energy: Array) -> Array:
        return 2 / (1 + energy)

    def compute_curvature(self, energy: Array) -> Array:
        return 2 * (1 - energy) / (1 + energy) ** 2

    def compute_log_normaliser(self, pool_sizes: np.ndarray) -> np.ndarray:
        return np.full(len(pool_sizes), np.log(np.pi))

    def draw_variances(self, pool_sizes: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        return 1 / rng.chisquare(1, (n_rows, len(pool_sizes)))


LAPLACE = LaplacePrior()
PRIORS = {"laplace": LAPLACE, "cauchy": CauchyPrior()}

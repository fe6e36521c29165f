"""A stochastic lower bound on  log ∫ exp(−f(v)) p(v) dv,  for each row.

The estimate of the integral is unbiased, so its logarithm is too low on average, and converges to the true value
as the sample count grows. The proposal is fitted to each row's posterior, on separate draws.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy.special import logsumexp

from striate.solvers.cholesky import invert_cholesky

_FITTING_ROUNDS = 3
_FITTING_DRAWS = 6


class LatentPrior(Protocol):
    """p(v), for v with d coordinates."""

    @property
    def laplace_precision_ratio(self) -> float:
        """The proposal is Laplace in a coordinate where f's curvature is below this times the prior's precision."""

    def compute_log_density(self, v: np.ndarray) -> np.ndarray:
        """Return log p(v) along the last axis."""

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw v, shape (count, d)."""

    def compute_gaussian_approximation(
        self, mean: np.ndarray, variance: np.ndarray | None, gradient: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the precision matrix of a Gaussian that replaces p(v) in each row's posterior.

        `mean` and `variance` describe the current proposal, and `gradient` is the mean gradient of f under it. The
        first call has no proposal yet, and passes the mode and None.
        """


def estimate_log_evidence(
    smooth: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    mode: np.ndarray,
    curvature: np.ndarray,
    prior: LatentPrior,
    seeds: np.ndarray,
    n_samples: int,
) -> np.ndarray:
    """Return the bound for each row, shape (n,).

    `smooth` returns f and its gradient at one v per row. `mode`, of shape (n, d), is near the most probable v.
    `curvature`, of shape (n, d, d) or (d, d), approximates the Hessian of f.
    """
    d = mode.shape[1]
    generators = [np.random.default_rng(seed) for seed in seeds]

    def draw_normal(count: int) -> np.ndarray:
        return np.stack([rng.standard_normal((count, d)) for rng in generators]).astype(mode.dtype)

    def draw_laplace(count: int) -> np.ndarray:
        return np.stack([rng.laplace(size=(count, d)) for rng in generators]).astype(mode.dtype)

    mean = mode
    center, prior_precision = prior.compute_gaussian_approximation(
        mode, None, np.nan_to_num(smooth(mode)[1], posinf=0, neginf=0)
    )
    for round_index in range(_FITTING_ROUNDS):
        precision = curvature + prior_precision
        inverse_factor = invert_cholesky(precision)
        offsets = draw_normal(_FITTING_DRAWS // 2) @ inverse_factor
        gradients = [smooth(mean + sign * offset)[1] for offset in offsets.swapaxes(0, 1) for sign in (1, -1)]
        gradient = np.mean(gradients, axis=0) + np.matvec(prior_precision, mean - center)
        gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
        newton_step = inverse_factor @ gradient[:, :, None]
        # Limit the step to two standard deviations of the proposal.
        newton_step /= np.maximum(1, np.abs(newton_step).max(axis=1, keepdims=True) / 2)
        mean = mean - 0.7 * (inverse_factor.mT @ newton_step)[:, :, 0]
        if round_index + 1 < _FITTING_ROUNDS:
            # At the proposal's optimum, the gradient of f cancels that of the Gaussian prior.
            variance = np.sum(inverse_factor**2, axis=1)
            center, prior_precision = prior.compute_gaussian_approximation(
                mean, variance, np.matvec(prior_precision, center - mean)
            )

    # One draw in eight is from the prior, which keeps the weights bounded where the fitted tails are thin.
    prior_count = n_samples // 8
    prior_points = np.stack([prior.draw(prior_count, rng) for rng in generators]).astype(mode.dtype)
    is_laplace = np.linalg.diagonal(curvature < prior.laplace_precision_ratio * prior_precision)[:, None]
    noise = np.where(is_laplace, draw_laplace(n_samples - prior_count), draw_normal(n_samples - prior_count))
    points = np.hstack([mean[:, None] + noise @ inverse_factor, prior_points])
    noise = (points - mean[:, None]) @ precision @ inverse_factor.mT
    log_fitted = -np.where(is_laplace, np.abs(noise) + np.log(2), 0.5 * (noise**2 + np.log(2 * np.pi))).sum(axis=2)
    log_fitted -= np.log(np.diagonal(inverse_factor, axis1=1, axis2=2)).sum(axis=1)[:, None]
    log_prior = prior.compute_log_density(points)
    counts = np.array([n_samples - prior_count, prior_count])[:, None, None]
    log_proposals = logsumexp([log_fitted, log_prior], axis=0, b=counts)
    costs = np.stack([smooth(point)[0] for point in points.swapaxes(0, 1)], axis=1)
    return logsumexp(log_prior - np.nan_to_num(costs, nan=np.inf) - log_proposals, axis=1)

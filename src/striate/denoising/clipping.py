"""Gaussian noise that was clipped at black or white. Clipping turns both towards grey, and that can be undone."""

import math
from dataclasses import dataclass

import numpy as np

_MIN_HEADROOM = 2.0  # In deviations: beyond this distance from a limit, clipping hardly affects the noise.
_MAX_VARIANCE_RATIO = 1.4
_MIN_GROUP_SIZE = 30


@np.vectorize
def _compute_normal_cdf(t: float) -> float:
    return 0.5 * math.erfc(-t / math.sqrt(2))


def _compute_bias(t: np.ndarray) -> np.ndarray:
    """Return how far clipping at zero raises the mean of N(t, 1)."""
    t = np.minimum(t, 30)
    return np.exp(-0.5 * t * t) / np.sqrt(2 * np.pi) - t * _compute_normal_cdf(-t)


def compute_clipped_variance(clipped_mean: np.ndarray) -> np.ndarray:
    """Return the variance of N(t, 1) clipped at zero, from its mean after clipping."""
    t = np.linspace(0, 5, 50)
    means = t + _compute_bias(t)
    return np.interp(clipped_mean, means, _compute_normal_cdf(t) + t * means - means**2)


@dataclass(frozen=True)
class ClippingLimits:
    """The values at which many pixels accumulate; infinite where none do."""

    low: float
    high: float

    def measure_headroom(self, values: np.ndarray) -> np.ndarray:
        """Return the distance of each value from the nearer limit."""
        return np.minimum(values - self.low, self.high - values)

    def explains_residuals(self, noisy: np.ndarray, denoised: np.ndarray, sigma: float) -> bool:
        """Return whether the residuals are those of clipped Gaussian noise of one deviation at every intensity.

        Photon counts also accumulate at zero, but their mean is already right, and their variance grows with it.
        """
        headroom = self.measure_headroom(denoised) / sigma
        is_free = headroom > _MIN_HEADROOM
        if is_free.mean() < 0.05 or np.mean(headroom < 0.2) > 0.01:  # A clipped mean is at least 0.4 deviations.
            return False
        ratios = ((noisy - denoised) / sigma) ** 2 / compute_clipped_variance(headroom)
        thirds = np.array_split(ratios[is_free][np.argsort(denoised[is_free])], 3)
        groups = [*thirds, ratios[headroom < 1], ratios[~is_free]]
        variances = [group.mean() for group in groups if len(group) >= _MIN_GROUP_SIZE]
        return len(variances) > 3 and max(variances) < _MAX_VARIANCE_RATIO * min(variances)

    def remove_bias(self, clipped_means: np.ndarray, sigma: float) -> np.ndarray:
        """Return the clean values whose clipped, noisy copies have these means."""
        distances = np.linspace(0, 5 * sigma, 60)
        clean = np.concatenate([self.low + distances, self.high - distances])
        clean = np.unique(clean[np.isfinite(clean) & (clean >= self.low) & (clean <= self.high)])
        bias = sigma * (_compute_bias((clean - self.low) / sigma) - _compute_bias((self.high - clean) / sigma))
        return np.clip(clipped_means - np.interp(clipped_means, clean + bias, bias), self.low, self.high)


def find_clipping_limits(values: np.ndarray) -> ClippingLimits:
    """Return the extremes of `values` that occur more often than unclipped Gaussian noise allows."""

    def check_extreme(extreme: np.generic, default: float) -> float:
        return float(extreme) if np.count_nonzero(values == extreme) >= max(8, 1e-4 * values.size) else default

    return ClippingLimits(check_extreme(values.min(), -np.inf), check_extreme(values.max(), np.inf))

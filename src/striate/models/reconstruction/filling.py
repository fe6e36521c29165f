"""Smooth interpolation of missing values, from which inpainting starts."""

import numpy as np
from scipy.ndimage import uniform_filter

_RELAXATION_STEPS = 4


def _sum_pairs(values: np.ndarray) -> np.ndarray:
    """Halve every axis by adding adjacent elements."""
    for axis, length in enumerate(values.shape):
        if length > 1:
            pairs = values.swapaxes(0, axis)
            sums = pairs[::2].astype(np.float32)
            sums[: length // 2] += pairs[1::2]
            values = sums.swapaxes(0, axis)
    return values


def fill_smoothly(values: np.ndarray, weights: np.ndarray) -> None:
    """Overwrite `values` where `weights` is zero with an approximately harmonic interpolant, from coarse to fine.

    Those values must be finite. A hole of any size is filled, in time linear in the number of elements.
    """
    is_missing = weights == 0
    if not is_missing.any() or values.size == 1:
        return
    coarse_weights = _sum_pairs(weights)
    coarse = _sum_pairs(values * weights) / np.maximum(coarse_weights, 1)
    fill_smoothly(coarse, coarse_weights)
    np.copyto(values, coarse[np.ix_(*(np.arange(length) // 2 for length in values.shape))], where=is_missing)
    window = [min(3, length) for length in values.shape]
    for _ in range(_RELAXATION_STEPS):
        np.copyto(values, uniform_filter(values, window, mode="nearest"), where=is_missing)

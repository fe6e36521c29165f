"""Averaging a plane with its neighbours in time and depth, wherever they differ from it by no more than noise.

The difference between two planes of a static scene has twice the noise variance in every band. A neighbour loses its
weight wherever the local energy of the difference exceeds that in any band, so whatever moves leaves no ghost.
"""

from collections.abc import Iterable

import numpy as np

from striate.denoising.network import BAND_COUNT
from striate.denoising.noise_network import BAND_STRIDES, compute_band_energies
from striate.denoising.operations import average_blocks

_RADIUS = 7
_WINDOW_SIDES = ((3, 11), (3, 11), (1, 3, 7), (1, 3), (1, 3))
"""The windows over which each band's energy is tested, in coefficients."""
_COEFFICIENT_COUNTS = (1, 2, 3, 3, 3)
_ACCEPTED_SCORE = 2.0
_REJECTED_SCORE = 4.0
_MIN_INDEPENDENT_RATIO = 0.25  # A repeated frame differs by less than noise, and adds no information.
_CALIBRATION_RANGE = (0.8, 1.25)


def list_neighbours(index: tuple[int, ...], shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return the planes within `_RADIUS` of (t, z) along either axis."""
    t, z = index
    offsets = [offset for offset in range(-_RADIUS, _RADIUS + 1) if offset]
    candidates = [(t + offset, z) for offset in offsets] + [(t, z + offset) for offset in offsets]
    return [(t, z) for t, z in candidates if 0 <= t < shape[0] and 0 <= z < shape[1]]


def _upsample_maps(values: np.ndarray, factor: int) -> np.ndarray:
    return values.repeat(factor, axis=0).repeat(factor, axis=1)


def _score_excess(ratio: np.ndarray, degrees: int) -> np.ndarray:
    """Convert χ²/degrees to standard normal scores (Wilson & Hilferty 1931)."""
    variance = 2 / (9 * degrees)
    return (np.cbrt(ratio) - (1 - variance)) / np.float32(np.sqrt(variance))


def _weigh_neighbour(difference: np.ndarray, expected: list[np.ndarray]) -> np.ndarray | None:
    """Return a weight in [0, 1] at stride 2, or None for a repeated frame. `expected` has each band's variance."""
    from scipy.ndimage import uniform_filter

    plane_count = difference.shape[2]
    means = average_blocks(difference[None], BAND_STRIDES[-1]) * BAND_STRIDES[-1]
    energies = compute_band_energies(difference[None])
    energies[-1] = (3 * energies[-1] + means * means) / 4  # Without the mean, a change in brightness would pass.
    average = np.full(plane_count, 1 / plane_count, np.float32)
    ratios = [(energy / variance)[0] @ average for energy, variance in zip(energies, expected, strict=True)]
    if np.mean(np.minimum(ratios[1], 4)) < _MIN_INDEPENDENT_RATIO:
        return None
    # The finest band holds little signal, so it corrects small errors in the noise model.
    calibration = np.clip(np.mean(np.minimum(ratios[0], 9)), *_CALIBRATION_RANGE)
    score = np.zeros_like(ratios[0])
    for band, ratio in enumerate(ratios):
        degrees = _COEFFICIENT_COUNTS[band] * plane_count
        scores = [
            _score_excess(uniform_filter(ratio, side) / calibration, degrees * side**2) - (side < 5)
            for side in _WINDOW_SIDES[band]
        ]
        np.maximum(score, _upsample_maps(np.max(scores, axis=0), BAND_STRIDES[band] // 2), out=score)
    weight = np.clip((_REJECTED_SCORE - score) / (_REJECTED_SCORE - _ACCEPTED_SCORE), 0, 1)
    return np.minimum(weight, uniform_filter(weight, 3))


def merge_neighbours(
    reference: np.ndarray, variance: np.ndarray, neighbours: Iterable[tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean of `reference`, `(H, W, planes)`, and its neighbours, and the variance that remains.

    H and W are multiples of 16. `variance` has shape `(H/2, W/2, bands)`. Each neighbour is (planes, valid pixels).
    """
    bands = np.split(2 * variance[None], BAND_COUNT, axis=3)
    expected = [average_blocks(band, stride // 2) for band, stride in zip(bands, BAND_STRIDES, strict=True)]
    correction = np.zeros_like(reference)
    total = np.ones((*reference.shape[:2], 1), np.float32)
    squares = total.copy()
    for planes, valid in neighbours:
        difference = planes - reference
        weight = _weigh_neighbour(difference, expected)
        if weight is not None:
            weight = (_upsample_maps(weight, 2) * valid)[..., None]
            correction += weight * difference
            total += weight
            squares += weight * weight
    return reference + correction / total, variance * average_blocks((squares / total**2)[None], 2)[0]

"""Finding isolated hot pixels. Optics spread each point of a scene over its neighbours; a sensor defect has no halo."""

import numpy as np

from striate.runtime.threads import split_range

_MIN_RANGE_SHARE = 0.1
_MIN_GLOBAL_DEVIATIONS = 6.0
_MIN_LOCAL_DEVIATIONS = 5.0
_PHOTON_TAIL_COUNTS = 4.0  # At low rates, Poisson's tail extends this many counts beyond the Gaussian one.
_MAX_HALO = 0.11  # A Gaussian spot with a full width at half maximum of 1.2 pixels has 0.13.
_MIN_DISTINCT_NEIGHBOURS = 3  # Dither and the dots of a drawing have fewer.
_BLOCK_PIXELS = 1 << 18
_OFFSETS = np.array(sorted(np.indices((5, 5)).reshape(2, -1).T - 2, key=lambda offset: offset @ offset)[1:]).T
"""The 24 neighbours of a pixel: first the four that share an edge, and then the four that share a corner."""


def _compute_threshold(samples: np.ndarray, valid: np.ndarray) -> float:
    """Return the least height of a hot pixel, from the range of the image and a robust measure of its noise."""
    step = 1 + int(np.sqrt(samples.size / 20_000))
    paired = valid[::step, 1::step] & valid[::step, :-1:step]
    if not paired.any():
        return np.inf
    left, right = (samples[::step, columns][paired].astype(float) for columns in (np.s_[:-1:step], np.s_[1::step]))
    low, high = np.quantile(left, [0.002, 0.998])
    return float(max(_MIN_RANGE_SHARE * (high - low), _MIN_GLOBAL_DEVIATIONS * 1.05 * np.median(np.abs(right - left))))


def _find_peaks(samples: np.ndarray, valid: np.ndarray, min_excess: float) -> np.ndarray:
    """Return the valid pixels that exceed each of their four nearest valid neighbours by more than `min_excess`."""
    peaks = np.empty(samples.shape, bool)
    for block in split_range(len(samples), max(1, _BLOCK_PIXELS // samples.shape[1])):
        rows = np.abs(np.arange(block.start - 1, block.stop + 1))
        rows = np.minimum(rows, 2 * len(samples) - 2 - rows)
        values = np.where(valid[rows], samples[rows].astype(np.result_type(samples.dtype, np.float32)), np.nan)
        values = np.pad(values, [(0, 0), (1, 1)], "reflect")
        highest = np.fmax(np.fmax(values[:-2, 1:-1], values[2:, 1:-1]), np.fmax(values[1:-1, :-2], values[1:-1, 2:]))
        peaks[block] = values[1:-1, 1:-1] - highest > min_excess
    return np.array(np.nonzero(peaks))


def find_hot_pixels(samples: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, columns and replacement values of the hot pixels in one sample of an image, `(H, W)`."""
    threshold = _compute_threshold(samples, valid) if min(samples.shape) >= 5 else np.inf
    if not 0 < threshold < np.inf:
        return np.empty(0, int), np.empty(0, int), np.empty(0)
    peaks = _find_peaks(samples, valid, threshold / 2)
    last = np.array(samples.shape)[:, None, None] - 1
    indices = last - np.abs(last - np.abs(peaks[:, :, None] + _OFFSETS[:, None]))
    # Reflection at the border maps some neighbours onto the pixel itself.
    usable = valid[*indices] & (indices != peaks[:, :, None]).any(axis=0)
    neighbours = np.where(usable, samples[*indices].astype(float), np.nan)
    neighbours = (
        np.where(usable, neighbours, np.nanmedian(neighbours, axis=1, keepdims=True)) if peaks.size else neighbours
    )
    beside = neighbours[:, :4].mean(axis=1)
    background = neighbours[:, 4:].mean(axis=1)
    height = samples[*peaks] - background
    gaps = np.diff(np.sort(neighbours))
    quantization_step = np.min(gaps, axis=1, where=gaps > 0, initial=np.inf)
    deviation = threshold * (neighbours / threshold).std(axis=1)
    is_hot = (
        (height > np.maximum(threshold, _MIN_LOCAL_DEVIATIONS * deviation + _PHOTON_TAIL_COUNTS * quantization_step))
        & (neighbours[:, :8].max(axis=1) - background < height / 2)
        & (beside - background < _MAX_HALO * height)
        & (np.count_nonzero(gaps, axis=1) + 1 >= _MIN_DISTINCT_NEIGHBOURS)
    )
    return peaks[0, is_hot], peaks[1, is_hot], beside[is_hot]

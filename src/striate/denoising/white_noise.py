"""The deviation of white Gaussian noise, measured without a network (Ponomarenko et al. 2007).

Patches are selected by their low frequencies and measured by their high ones. White noise is independent in the two,
so selecting the flattest patches does not bias the measurement.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from striate.denoising.clipping import compute_clipped_variance, find_clipping_limits
from striate.denoising.cosines import create_cosine_patches
from striate.denoising.drawings import CONSTANT_CELL_SIZE, find_constant_surroundings
from striate.denoising.planes import Plane, get_colour_axes
from striate.runtime.threads import map_rows

_PATCH_SIZE = 8
_MAX_PATCH_COUNT = 30_000
_MIN_PATCH_COUNT = 300
_FLATTEST_SHARE = 0.03
_MIN_NOISY_SHARE = 0.03
_MIN_DISTINCT_VALUES = 4


def _find_noisy_patches(pixels: np.ndarray, patches: np.ndarray, stride: int) -> np.ndarray:
    """Return which of `patches`, `(rows, columns, samples, size, size)`, could contain noise.

    Text, drawings and dither have fine detail too. But noise takes many values, and leaves no nearby cell constant.
    """

    def count_values(band: np.ndarray) -> np.ndarray:
        ordered = np.sort(band.reshape(*band.shape[:3], -1).astype(np.result_type(band, np.float32)))
        return 1 + np.count_nonzero(ordered[..., 1:] != ordered[..., :-1], axis=3).max(axis=2)

    is_varied = map_rows(count_values, patches, 8) >= _MIN_DISTINCT_VALUES
    rows, columns = (
        (stride * np.arange(count) + patches.shape[3] // 2) // CONSTANT_CELL_SIZE for count in is_varied.shape
    )
    return is_varied & ~find_constant_surroundings(pixels)[rows[:, None], columns]


def estimate_white_noise(plane: Plane) -> np.ndarray:
    """Return the deviation of white noise in each opponent plane; zeros if the image shows no noise."""
    pixels = plane.pixels
    if not plane.valid.all():
        pixels = np.where(plane.valid[..., None], pixels, np.nan).astype(np.result_type(pixels.dtype, np.float32))
    axes = get_colour_axes(pixels.shape[2])
    levels = np.zeros(len(axes))
    size = min(_PATCH_SIZE, *plane.valid.shape)
    if size < CONSTANT_CELL_SIZE:
        return levels
    stride = int(np.ceil(np.sqrt(plane.valid.size / _MAX_PATCH_COUNT)))
    patches = sliding_window_view(pixels, (size, size), (0, 1))[::stride, ::stride]
    is_complete = sliding_window_view(plane.valid, (size, size))[::stride, ::stride].all(axis=(2, 3))
    is_noisy = is_complete & _find_noisy_patches(pixels, patches, stride)
    if is_noisy.sum() < max(1, _MIN_NOISY_SHARE * is_complete.sum()):
        return levels
    high_cosines = create_cosine_patches(size)[np.add(*np.indices((size, size))).ravel() >= 11 * size // _PATCH_SIZE]

    valid_pixels = pixels if plane.valid.all() else pixels[plane.valid]
    scale = float(valid_pixels.max()) - float(
        valid_pixels.min()
    )  # Squares of very large or small values would overflow.

    def summarize_patches(indices: np.ndarray) -> np.ndarray:
        """Return each sample's mean, its part of the low frequencies' energy, and the energy at each high frequency."""
        rows = patches[*indices.T].reshape(len(indices), len(axes), -1).astype(np.float64)
        mean = rows.mean(axis=2, keepdims=True)
        rows -= mean
        rows /= scale
        squares = (axes @ (rows @ high_cosines.T)) ** 2
        return np.dstack([mean, np.vecdot(rows, rows) - squares.sum(axis=2), squares])

    summary = map_rows(summarize_patches, np.argwhere(is_noisy), 512)
    low_energy = summary[..., 1].sum(axis=1)
    high_energy = summary[..., 2:]
    limits = find_clipping_limits(valid_pixels)
    headroom = limits.measure_headroom(summary[..., 0])
    # Clipping reduces the noise near a limit. Patches far from both limits are preferred, and the rest are corrected.
    min_headroom = headroom.min(axis=1)
    for _ in range(5):
        usable = np.flatnonzero(min_headroom >= min(2 * levels.max(), np.quantile(min_headroom, 0.7, method="lower")))
        retained = np.ones(len(usable))
        if levels.any():
            retained = compute_clipped_variance(headroom[usable] / levels.max()).mean(axis=1)
        flattest = np.argsort(low_energy[usable] / retained)[
            : max(_MIN_PATCH_COUNT, int(_FLATTEST_SHARE * len(usable)))
        ]
        energy = np.mean(high_energy[usable[flattest]] / retained[flattest, None, None], axis=0)
        levels = scale * np.sqrt(np.median(energy, axis=1))
    return levels

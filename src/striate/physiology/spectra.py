"""Peak and bandwidths of each filter's amplitude spectrum, as section 4.1 of Qi & Hu (2014) defines them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft

from striate._records import Record
from striate.physiology.filter_stack import normalize_filters
from striate.runtime.threads import map_rows

_PATH_FRACTIONS = np.linspace(0, 1, 100)


@dataclass(frozen=True)
class Spectra(Record):
    """The result of `measure_spectra`. Each attribute has shape (n_filters,).

    Attributes
    ----------
    frequency : ndarray
        Frequency of the spectral peak, in cycles per pixel.
    orientation : ndarray
        Direction of the peak (the normal of the stripes), in radians in [0, π), from +x toward +y.
    frequency_bandwidth : ndarray
        Full width at half maximum along the ray through the peak, in octaves. NaN if the amplitude never halves.
    orientation_bandwidth : ndarray
        Full width at half maximum along the circle through the peak, in degrees. NaN if the amplitude never halves.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import sample_gabors
    >>> striate.measure_spectra(sample_gabors(5, 16)).frequency_bandwidth.shape
    (5,)
    """

    frequency: np.ndarray
    orientation: np.ndarray
    frequency_bandwidth: np.ndarray
    orientation_bandwidth: np.ndarray


def compute_amplitude_spectra(filters: np.ndarray, padding: int) -> np.ndarray:
    """Return the half of each zero-padded amplitude spectrum with fx ≥ 0, shape (n, N, N/2 + 1)."""
    side = 2 * fft.next_fast_len(padding * filters.shape[1] // 2, real=True)
    return np.abs(fft.fft(fft.rfft(filters.astype(np.float32), side), side, axis=1))


def _get_amplitude(spectra: np.ndarray, index: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Index the full spectrum of filter `index` through its symmetry and period."""
    side = spectra.shape[1]
    sign = np.where(column % side > side // 2, -1, 1)
    return spectra[index, sign * row % side, sign * column % side]


def find_spectral_peaks(spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequency and orientation of each peak, refined between bins by a parabola."""
    index = np.arange(len(spectra))
    side = spectra.shape[1]
    row, column = np.divmod(spectra.reshape(len(spectra), -1).argmax(axis=1), spectra.shape[2])

    def interpolate_peak(row_step: int, column_step: int) -> np.ndarray:
        before = _get_amplitude(spectra, index, row - row_step, column - column_step)
        after = _get_amplitude(spectra, index, row + row_step, column + column_step)
        return 0.5 * (after - before) / np.maximum(2 * spectra[index, row, column] - before - after, 1e-12)

    fy = (fft.fftfreq(side, 1 / side)[row] + interpolate_peak(1, 0)) / side
    fx = (column + interpolate_peak(0, 1)) / side
    # The first remainder of a tiny negative angle rounds to π.
    return np.hypot(fx, fy), np.arctan2(fy, fx) % np.pi % np.pi


def find_first_crossing(curves: np.ndarray, level: float) -> np.ndarray:
    """Return the fractional index where each row first falls below `level` times its first value, or NaN."""
    threshold = level * curves[:, 0]
    after = (curves < threshold[:, None]).argmax(axis=1)
    rows = np.arange(len(curves))
    high = curves[rows, after - 1]
    low = curves[rows, after]
    return np.where(after > 0, after - 1 + (high - threshold) / np.where(high > low, high - low, 1), np.nan)


def _find_half_maximum(spectra: np.ndarray, radius: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """Return the fraction of a path through each spectrum at which the amplitude halves, shape (n, 1)."""
    index = np.arange(len(spectra))[:, None]
    side = spectra.shape[1]
    row, row_fraction = np.divmod(side * radius * np.sin(angle), 1)
    column, column_fraction = np.divmod(side * radius * np.cos(angle), 1)
    amplitude = sum(
        _get_amplitude(spectra, index, row.astype(int) + i, column.astype(int) + j)
        * abs(1 - i - row_fraction)
        * abs(1 - j - column_fraction)
        for i in (0, 1)
        for j in (0, 1)
    )
    return find_first_crossing(np.asarray(amplitude), 0.5)[:, None] / (len(_PATH_FRACTIONS) - 1)


def _measure_block(filters: np.ndarray) -> np.ndarray:
    spectra = compute_amplitude_spectra(filters, padding=8)
    frequency, orientation = (values[:, None] for values in find_spectral_peaks(spectra))
    to_nyquist = 0.5 / np.maximum(abs(np.cos(orientation)), abs(np.sin(orientation))) - frequency
    low = frequency * (1 - _find_half_maximum(spectra, frequency * (1 - _PATH_FRACTIONS), orientation))
    high = frequency + to_nyquist * _find_half_maximum(spectra, frequency + to_nyquist * _PATH_FRACTIONS, orientation)
    arc = sum(
        90 * _find_half_maximum(spectra, frequency, orientation + sign * np.pi / 2 * _PATH_FRACTIONS)
        for sign in (-1, 1)
    )
    return np.hstack([frequency, orientation, np.log2(high / low), arc])


def measure_spectra(filters: Any, *, axes: str | None = None) -> Spectra:
    """Measure the peak and the bandwidths of each filter's zero-padded amplitude spectrum.

    Parameters
    ----------
    filters : array-like of shape (n_filters, size, size)
        Square filters of any scale and background level. Colour filters have shape (n_filters, 3, size, size) or
        (n_filters, size, size, 3); their strongest colour component is measured, in their strongest frame.
    axes : str, optional
        The order of the axes, from N (filters), T (frames), Y, X and C (colour), such as "NYXC" or "NTYX". It is
        needed for grey frames, and for 3×3 colour filters unless they are in PyTorch's order, "NCYX".

    Returns
    -------
    Spectra
        Peak frequency and orientation, and the full widths at half maximum.

    References
    ----------
    Qi & Hu (2014). Learning nonlinear statistical regularities in natural images by modeling the outer product of
    image intensities. Neural Computation 26, section 4.1.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> y, x = np.mgrid[-16:16, -16:16]
    >>> spectra = striate.measure_spectra([np.exp(-(x**2 + y**2) / 18) * np.sin(2 * np.pi * 0.2 * x)])
    >>> print(spectra.frequency.round(2), spectra.frequency_bandwidth.round(1))
    [0.2] [0.9]
    """
    return Spectra(*map_rows(_measure_block, normalize_filters(filters, axes).images, 64).T)

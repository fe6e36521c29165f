"""Least-squares Gabor fits.

    g = baseline + a·exp(−u²/2σ_across² − v²/2σ_along²)·cos(2πfu + phase)

u runs from the centre along the normal of the stripes and v along the stripes. The optimiser's parameters are
p = (x, y, orientation, f, log σ_across, log σ_along, a·cos phase, −a·sin phase). The baseline is eliminated
analytically, by centring the residual and the Jacobian.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from striate._records import Record
from striate.physiology.filter_stack import get_border_pixels, normalize_filters
from striate.physiology.spectra import compute_amplitude_spectra, find_spectral_peaks
from striate.runtime.compilation import compile_kernel
from striate.runtime.threads import limit_threads, map_rows

MIN_GOOD_R2 = 0.7
"""The R² from which a filter counts as a Gabor."""
_FWHM_PER_SIGMA = 2 * np.sqrt(2 * np.log(2))
_MAX_SIGN_IMBALANCE = 0.93
"""|Σg| / Σ|g| above which a function has essentially one sign."""


@dataclass(frozen=True)
class Gabors(Record):
    """The result of `fit_gabors`. Each attribute has shape (n_filters,), and lengths are in pixels.

    Attributes
    ----------
    x, y : ndarray
        Column and row of the envelope's centre.
    orientation : ndarray
        Direction of the normal of the stripes, in radians in [0, π), from +x toward +y.
    frequency : ndarray
        Carrier frequency, in cycles per pixel.
    phase : ndarray
        Phase of the cosine carrier at the centre, in radians.
    sigma_across, sigma_along : ndarray
        Standard deviations of the envelope across and along the stripes.
    amplitude : ndarray
        Peak of the envelope, in the filter's units.
    r2 : ndarray
        1 − residual/variance. It is 0 for a filter without stripes: a flat one, a blob of one sign, or a
        circularly symmetric one such as a difference of Gaussians.
    baseline : ndarray
        The fitted constant background, in the filter's units.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import sample_gabors
    >>> gabors = striate.fit_gabors(sample_gabors(10, 16))
    >>> int(gabors.good.sum())
    10
    """

    x: np.ndarray
    y: np.ndarray
    orientation: np.ndarray
    frequency: np.ndarray
    phase: np.ndarray
    sigma_across: np.ndarray
    sigma_along: np.ndarray
    amplitude: np.ndarray
    r2: np.ndarray
    baseline: np.ndarray

    table_columns = (
        *("x", "y", "orientation", "frequency", "phase", "sigma_across", "sigma_along", "amplitude", "baseline"),
        *("r2", "good", "length", "width", "aspect_ratio", "nx", "ny"),
    )

    @property
    def good(self) -> np.ndarray:
        """Mask of the fits with an R² of at least 0.7."""
        return self.r2 >= MIN_GOOD_R2

    @property
    def length(self) -> np.ndarray:
        """Full width at half maximum of the envelope along the stripes, in pixels."""
        return _FWHM_PER_SIGMA * self.sigma_along

    @property
    def width(self) -> np.ndarray:
        """Full width at half maximum of the envelope across the stripes, in pixels."""
        return _FWHM_PER_SIGMA * self.sigma_across

    @property
    def aspect_ratio(self) -> np.ndarray:
        """Length divided by width."""
        return self.sigma_along / self.sigma_across

    @property
    def nx(self) -> np.ndarray:
        """Ringach's dimensionless width: `sigma_across` in carrier cycles."""
        return self.sigma_across * self.frequency

    @property
    def ny(self) -> np.ndarray:
        """Ringach's dimensionless length: `sigma_along` in carrier cycles."""
        return self.sigma_along * self.frequency


@compile_kernel
def _compute_jacobian(target: np.ndarray, p: np.ndarray, J: np.ndarray) -> float:
    """Fill J, shape (9, n_pixels), with the eight derivatives of g and the residual without the baseline.

    Returns the squared error at the optimal baseline.
    """
    size = len(target)
    cos, sin = np.cos(p[2]), np.sin(p[2])
    k = 2 * np.pi * p[3]
    precision_across, precision_along = np.exp(-2 * p[4]), np.exp(-2 * p[5])
    # One complex product advances the carrier by a pixel, which saves a sine and a cosine.
    row_carrier = np.exp(-1j * k * (p[0] * cos + p[1] * sin))
    column_step, row_step = np.exp(1j * k * cos), np.exp(1j * k * sin)
    for row in range(size):
        carrier = row_carrier
        row_carrier *= row_step
        for column in range(size):
            i = row * size + column
            u = (column - p[0]) * cos + (row - p[1]) * sin
            v = (row - p[1]) * cos - (column - p[0]) * sin
            exponent = 0.5 * (u * u * precision_across + v * v * precision_along)
            envelope = np.exp(-exponent) if exponent < 14 else 0.0
            J[4, i], J[5, i] = u, v
            J[6, i], J[7, i] = envelope * carrier.real, envelope * carrier.imag
            carrier *= column_step
    pixels = target.reshape(-1)
    a, b = p[6], p[7]
    residual_sum = squared_sum = 0.0
    for i in range(size * size):
        u, v = J[4, i], J[5, i]
        g = a * J[6, i] + b * J[7, i]
        quadrature = b * J[6, i] - a * J[7, i]
        dg_du = k * quadrature - g * u * precision_across
        dg_dv = -g * v * precision_along
        J[0, i] = sin * dg_dv - cos * dg_du
        J[1, i] = -sin * dg_du - cos * dg_dv
        J[2, i] = v * dg_du - u * dg_dv
        J[3, i] = 2 * np.pi * u * quadrature
        J[4, i] = g * u * u * precision_across
        J[5, i] = g * v * v * precision_along
        J[8, i] = pixels[i] - g
        residual_sum += pixels[i] - g
        squared_sum += (pixels[i] - g) ** 2
    return squared_sum - residual_sum**2 / (size * size)


@compile_kernel
def _compute_normal_equations(J: np.ndarray, H: np.ndarray) -> None:
    """Fill H, shape (8, 9), with the inner products of the centred rows of J."""
    n_pixels = J.shape[1]
    means = np.empty(9)
    for i in range(9):
        total = 0.0
        for k in range(n_pixels):
            total += J[i, k]
        means[i] = total / n_pixels
    for i in range(8):
        for j in range(i, 9):
            total = 0.0
            for k in range(n_pixels):
                total += J[i, k] * J[j, k]
            H[i, j] = total - n_pixels * means[i] * means[j]
        for j in range(i):
            H[i, j] = H[j, i]


@compile_kernel
def _take_damped_step(H: np.ndarray, damping: float, low: np.ndarray, p: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Solve the damped normal equations H for the next parameters. Parameters at an active bound stay fixed."""
    M = H.copy()
    for i in range(8):
        is_active = (p[i] <= low[i] and H[i, 8] < 0) or (p[i] >= high[i] and H[i, 8] > 0)
        M[i, i] += 1e12 if is_active else damping * (H[i, i] + 1e-3)
    for i in range(8):
        for j in range(8):
            factor = 0.0 if j == i else M[j, i] / M[i, i]
            for k in range(i, 9):
                M[j, k] -= factor * M[i, k]
    trial = np.empty(8)
    for i in range(8):
        trial[i] = min(max(p[i] + M[i, 8] / M[i, i], low[i]), high[i])
    return trial


@compile_kernel
def _run_levenberg_marquardt(filters: np.ndarray, starts: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Optimise from each start. A row of the result is the best p, its squared error, |Σg|/Σ|g| and its baseline."""
    n_pixels = filters.shape[1] ** 2
    best = np.full((len(filters), 11), np.inf)
    J = np.empty((9, n_pixels))
    H = np.empty((8, 9))
    for n in range(len(filters)):
        for start in starts[n]:
            p = trial = start
            error = np.inf
            damping = 1e-2
            for _ in range(60):
                trial_error = _compute_jacobian(filters[n], trial, J)
                if trial_error < error:
                    has_converged = error - trial_error < 1e-4 * trial_error + 1e-14
                    p, error = trial, trial_error
                    damping *= 0.3
                    if has_converged:
                        break
                    _compute_normal_equations(J, H)
                elif damping > 1e6:
                    break
                else:
                    damping *= 6
                trial = _take_damped_step(H, damping, low, p, high)
            if error < best[n, 8]:
                _compute_jacobian(filters[n], p, J)
                signed_sum = residual_sum = 0.0
                absolute_sum = 1e-300
                for k in range(n_pixels):
                    g = p[6] * J[6, k] + p[7] * J[7, k]
                    signed_sum += g
                    absolute_sum += abs(g)
                    residual_sum += J[8, k]
                for i in range(8):
                    best[n, i] = p[i]
                best[n, 8] = error
                best[n, 9] = abs(signed_sum) / absolute_sum
                best[n, 10] = residual_sum / n_pixels
    return best


def get_parameter_bounds(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bounds of p: the centre is near the patch and f within the sampling limit."""
    min_log_sigma, max_log_sigma = np.log(0.3), np.log(4 * size)
    low = np.array([-1, -1, -np.inf, 1e-3, min_log_sigma, min_log_sigma, -np.inf, -np.inf])
    high = np.array([size, size, np.inf, 0.71, max_log_sigma, max_log_sigma, np.inf, np.inf])
    return low, high


def compute_starting_points(filters: np.ndarray) -> np.ndarray:
    """Return two values of p for each filter, shape (n, 2, 8).

    Both take the carrier from the spectral peak. The first takes the envelope from the filter's moments, and the
    second puts a small envelope on the strongest pixel. Amplitudes start at zero, which makes the first step linear.
    """
    n, size = filters.shape[:2]
    centered = filters - filters.mean(axis=(1, 2), keepdims=True)
    frequency, orientation = find_spectral_peaks(compute_amplitude_spectra(centered, padding=2))
    frequency = np.maximum(frequency, 0.25 / size)
    weights = np.square(centered * centered).reshape(n, -1) + 1e-30
    rows, columns = np.divmod(np.arange(size * size), size)
    monomials = np.stack([columns, rows, columns**2, rows**2, columns * rows], axis=1).astype(float)
    x, y, xx, yy, xy = (weights @ monomials).T / weights.sum(axis=1)
    xx, yy, xy = xx - x * x, yy - y * y, xy - x * y
    cos, sin = np.cos(orientation), np.sin(orientation)
    variance_across = xx * cos**2 + 2 * xy * cos * sin + yy * sin**2
    # The fourth power of a Gaussian has a quarter of its variance.
    log_sigmas = 0.5 * np.log(4 * np.maximum([variance_across, xx + yy - variance_across], 0.2))
    small_log_sigmas = np.log(np.minimum(np.outer([0.35, 0.7], 1 / frequency), size / 4))
    peak = weights.argmax(axis=1)
    zeros = np.zeros(n)
    starts = [
        [x, y, orientation, frequency, *log_sigmas, zeros, zeros],
        [columns[peak], rows[peak], orientation, frequency, *small_log_sigmas, zeros, zeros],
    ]
    return np.ascontiguousarray(np.clip(np.transpose(starts, (2, 0, 1)), *get_parameter_bounds(size)))


def _compute_circular_error(filters: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the squared error of a circularly symmetric fit about (x, y): a constant plus eight Gaussians."""
    size = filters.shape[1]
    sigmas = np.append(np.geomspace(0.6, size / 2, 8), np.inf)[:, None]
    # Circular Gaussians are separable, so the normal equations need only their one-dimensional factors.
    horizontal, vertical = (np.exp(-0.5 * ((np.arange(size) - mean[:, None, None]) / sigmas) ** 2) for mean in (x, y))
    gram = (horizontal @ horizontal.mT) * (vertical @ vertical.mT) + 1e-8 * np.eye(len(sigmas))
    projections = np.sum((vertical @ filters) * horizontal, axis=2)
    coefficients = np.linalg.solve(gram, projections[..., None])[..., 0]
    return np.sum(filters**2, axis=(1, 2)) - np.sum(coefficients * projections, axis=1)


def _fit_block(filters: np.ndarray) -> np.ndarray:
    starts = compute_starting_points(filters)
    fits = _run_levenberg_marquardt(filters, starts, *get_parameter_bounds(filters.shape[1]))
    *p, error, sign_imbalance, baseline = fits.T
    # A Gabor of low frequency fits any blob, and most of a centre-surround filter. Neither has an orientation.
    above_border = filters - get_border_pixels(filters).mean(axis=1)[:, None, None]
    is_blob = sign_imbalance > _MAX_SIGN_IMBALANCE
    is_blob |= abs(above_border.sum(axis=(1, 2))) >= _MAX_SIGN_IMBALANCE * abs(above_border).sum(axis=(1, 2))
    is_circular = _compute_circular_error(filters, p[0], p[1]) < error
    is_circular |= _compute_circular_error(filters, starts[:, 0, 0], starts[:, 0, 1]) < error
    total_variation = np.maximum(filters.var(axis=(1, 2)) * filters[0].size, 1e-30)
    r2 = np.where(is_blob | is_circular, 0, np.clip(1 - error / total_variation, 0, 1))
    half_turns, orientation = np.divmod(p[2], np.pi)
    phase = np.arctan2(-p[7], p[6]) * np.where(half_turns % 2, -1, 1)
    amplitude = np.hypot(p[6], p[7])
    return np.stack([p[0], p[1], orientation % np.pi, p[3], phase, *np.exp(p[4:6]), amplitude, r2, baseline], axis=1)


def fit_gabors(filters: Any, n_jobs: int | None = None, *, axes: str | None = None) -> Gabors:
    """Fit a two-dimensional Gabor function and a constant baseline to each filter, by least squares.

    Parameters
    ----------
    filters : array-like of shape (n_filters, size, size)
        Square filters of any scale and background level. Colour filters have shape (n_filters, 3, size, size) or
        (n_filters, size, size, 3); their strongest colour component is measured, in their strongest frame.
    n_jobs : int, optional
        Number of threads. The default is all cores.
    axes : str, optional
        The order of the axes, from N (filters), T (frames), Y, X and C (colour), such as "NYXC" or "NTYX". It is
        needed for grey frames, and for 3×3 colour filters unless they are in PyTorch's order, "NCYX".

    Returns
    -------
    Gabors
        The parameters and the R² of each fit.

    References
    ----------
    Ringach (2002). Spatial structure and symmetry of simple-cell receptive fields in macaque primary visual cortex.
    J Neurophysiol 88:455-463.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> y, x = np.mgrid[-10:10, -10:10]
    >>> gabors = striate.fit_gabors([0.5 + np.exp(-(x**2 + y**2) / 18) * np.cos(2 * np.pi * 0.2 * x)])
    >>> print(gabors.frequency.round(2), gabors.sigma_across.round(2), gabors.baseline.round(2))
    [0.2] [3.] [0.5]
    """
    stack = normalize_filters(filters, axes)
    with limit_threads(n_jobs):
        fits = Gabors(*np.ascontiguousarray(map_rows(_fit_block, stack.images, 128).T))
    return replace(fits, amplitude=stack.scales * fits.amplitude, baseline=stack.offsets + stack.scales * fits.baseline)

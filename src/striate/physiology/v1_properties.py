"""The 15 single-unit grating properties of Marques et al. (2021), from a population's responses.

`rates` always has shape (n_units, n_sizes, n_frequencies, n_orientations, n_phases), in spikes per second.
"""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import convolve1d

from striate.physiology.v1_stimuli import get_conditions, load_protocol

_BANDWIDTH_LEVEL = 0.707
_MIN_SUPPRESSION = 0.1


def fit_rate_map(baseline: np.ndarray, orientation_responses: np.ndarray) -> tuple[float, float]:
    """Return the slope and offset that give the responsive units V1's median spontaneous and maximum rates."""
    rates = load_protocol()["rates"]
    best = orientation_responses.mean(axis=-1, dtype=np.float64).max(axis=(1, 2, 3))
    evoked = best - baseline
    # The second bound keeps the rounding error of a constant response from counting as a response.
    threshold = np.maximum(rates["response_threshold"] / rates["single_max_response"] * evoked.max(), 1e-5 * baseline)
    responsive = evoked > threshold
    if not responsive.any():
        return 0.0, 0.0
    median_baseline = float(np.median(baseline[responsive]))
    median_best = float(np.median(best[responsive]))
    slope = (rates["median_max_response"] - rates["median_spontaneous"]) / (median_best - median_baseline)
    return slope, rates["median_spontaneous"] - slope * median_baseline


def _compute_f1(rates: np.ndarray) -> np.ndarray:
    n_phases = rates.shape[-1]
    angles = 2 * np.pi * np.arange(n_phases) / n_phases
    return 2 * np.hypot(rates @ np.cos(angles), rates @ np.sin(angles)) / n_phases


def _select_best_curves(values: np.ndarray, axis: int) -> np.ndarray:
    """Return the curve along `axis` through each unit's maximum, shape (n_units, n_points)."""
    curves = np.moveaxis(values, axis, -1).reshape(len(values), -1, values.shape[axis])
    return curves[np.arange(len(curves)), curves.max(axis=2).argmax(axis=1)]


def _select_strongest_component(rates: np.ndarray, baseline: np.ndarray, axis: int) -> np.ndarray:
    """Return each responsive unit's best curve of F1 or of baseline-subtracted F0, whichever peaks higher."""
    components = np.stack([rates.mean(axis=-1) - baseline[:, None, None, None], _compute_f1(rates)], axis=-1)
    curves = _select_best_curves(components, axis)
    return curves[curves.max(axis=1) > load_protocol()["rates"]["response_threshold"]]


def _is_responsive(f0_curves: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    return f0_curves.max(axis=1) > baseline + load_protocol()["rates"]["response_threshold"]


def _smooth_curves(curves: np.ndarray, neighbor_weight: float, mode: str) -> np.ndarray:
    kernel = np.array([neighbor_weight, 1, neighbor_weight])
    return convolve1d(curves, kernel / kernel.sum(), axis=1, mode=mode)


def _interpolate_orientation(curves: np.ndarray, neighbor_weight: float) -> np.ndarray:
    """Smooth circularly and resample at 0°, 1°, ..., 179°."""
    identity = _smooth_curves(np.eye(curves.shape[1]), neighbor_weight, "wrap")
    knots = np.linspace(0, 180, curves.shape[1] + 1)
    spline = CubicSpline(knots, np.hstack([identity, identity[:, :1]]), axis=1, bc_type="periodic")
    return curves @ spline(np.arange(180))


def _interpolate_frequency(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Smooth and resample at 100 frequencies, equally spaced in octaves. Returns the frequencies and the curves."""
    octaves = np.log2(get_conditions("spatial_frequency")[0, :, 0, 1])
    fine_octaves = np.linspace(octaves[0], octaves[-1], 100)
    spline = CubicSpline(octaves, _smooth_curves(np.eye(len(octaves)), 0.2, "nearest"), axis=1)
    return 2**fine_octaves, curves @ spline(fine_octaves)


def _count_steps_to_level(curves: np.ndarray, direction: int, periodic: bool) -> np.ndarray:
    """Return the samples from each peak to the first one at or below 0.707 of it, or NaN if there is none."""
    n_points = curves.shape[1]
    indices = curves.argmax(axis=1)[:, None] + direction * np.arange(n_points)
    below = np.take_along_axis(curves, indices % n_points, axis=1) <= _BANDWIDTH_LEVEL * curves.max(axis=1)[:, None]
    if not periodic:
        below &= (indices >= 0) & (indices < n_points)
    return np.where(below.any(axis=1), below.argmax(axis=1), np.nan)


def measure_orientation_properties(rates: np.ndarray, baseline: np.ndarray) -> dict[str, np.ndarray]:
    """Measure the nine properties of the orientation set, for the units that respond to it."""
    f0 = rates.mean(axis=-1)
    curves = _select_best_curves(f0, axis=3)
    responsive = _is_responsive(curves, baseline)
    curves = curves[responsive]
    best_condition = f0.reshape(len(f0), -1).argmax(axis=1)
    f1 = _compute_f1(rates.reshape(len(rates), -1, rates.shape[-1])[np.arange(len(rates)), best_condition])
    max_rate = curves.max(axis=1)
    angles = np.radians(get_conditions("orientation")[0, 0, :, 2])
    circular_variance = 1 - np.abs(curves @ np.exp(2j * angles)) / curves.sum(axis=1)
    orthogonal_ratio = curves[np.arange(len(curves)), curves.argmax(axis=1) - len(angles) // 2] / max_rate
    fine_curves = _interpolate_orientation(curves, 0.4)
    bandwidth = (_count_steps_to_level(fine_curves, -1, True) + _count_steps_to_level(fine_curves, 1, True)) / 2
    return {
        "Ringach2002-circular_variance": circular_variance,
        "Ringach2002-or_bandwidth": bandwidth,
        "Ringach2002-orth_pref_ratio": orthogonal_ratio,
        "Ringach2002-or_selective": np.isfinite(bandwidth).astype(float),
        "Ringach2002-cv_bandwidth_ratio": circular_variance / bandwidth,
        "Ringach2002-opr_cv_diff": orthogonal_ratio - circular_variance,
        "Ringach2002-modulation_ratio": f1[responsive] / max_rate,
        "Ringach2002-max_dc": max_rate,
        "DeValois1982-pref_or": (_interpolate_orientation(curves, 0.2).argmax(axis=1) + 22.5) % 180 - 22.5,
    }


def measure_frequency_properties(rates: np.ndarray, baseline: np.ndarray) -> dict[str, np.ndarray]:
    """Measure the three properties of the frequency set, for the units that respond to it."""
    frequencies, strongest_curves = _interpolate_frequency(_select_strongest_component(rates, baseline, axis=2))
    f0_curves = _select_best_curves(rates.mean(axis=-1), axis=2)
    _, fine_curves = _interpolate_frequency(f0_curves[_is_responsive(f0_curves, baseline)])
    n_steps = _count_steps_to_level(fine_curves, -1, False) + _count_steps_to_level(fine_curves, 1, False)
    bandwidth = 100 * (frequencies[0] / frequencies[1]) ** n_steps
    return {
        "DeValois1982-peak_sf": frequencies[strongest_curves.argmax(axis=1)],
        "Schiller1976-sf_selective": np.isfinite(bandwidth).astype(float),
        "Schiller1976-sf_bandwidth": bandwidth,
    }


def measure_size_properties(rates: np.ndarray, baseline: np.ndarray) -> dict[str, np.ndarray]:
    """Measure the three properties of the size set, for the units that respond to it."""
    curves = _select_strongest_component(rates, baseline, axis=1)
    diameters = 2 * get_conditions("size")[:, 0, 0, 0]
    peak = curves.max(axis=1, keepdims=True)
    plateau = curves[:, -1:]
    suppression = 1 - plateau[:, 0] / peak[:, 0]
    is_beyond_peak = np.arange(len(diameters)) > curves.argmax(axis=1)[:, None]
    summation_field = diameters[(curves >= 0.95 * peak).argmax(axis=1)]
    surround = diameters[(is_beyond_peak & (curves <= plateau + 0.05 * np.abs(plateau))).argmax(axis=1)]
    is_suppressed = suppression > _MIN_SUPPRESSION
    return {
        "Cavanaugh2002-surround_suppression_index": suppression,
        "Cavanaugh2002-grating_summation_field": np.where(is_suppressed, summation_field, np.nan),
        "Cavanaugh2002-surround_diameter": np.where(is_suppressed, surround, np.nan),
    }


def measure_properties(baseline: np.ndarray, responses: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Convert a population's responses to each stimulus set into spike rates, and measure all 15 properties.

    Each property has a value for every unit that responds to its stimulus set. NaN marks a missing value.
    """
    slope, offset = fit_rate_map(baseline, responses["orientation"])

    def convert_to_rates(values: np.ndarray) -> np.ndarray:
        return np.maximum(slope * values.astype(np.float64) + offset, 0)

    spontaneous = convert_to_rates(baseline)
    return (
        measure_orientation_properties(convert_to_rates(responses["orientation"]), spontaneous)
        | measure_frequency_properties(convert_to_rates(responses["spatial_frequency"]), spontaneous)
        | measure_size_properties(convert_to_rates(responses["size"]), spontaneous)
    )

"""The grating protocol: tuning curves of any function from patches to responses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from striate._records import Record
from striate._validation import check_finite
from striate.exceptions import InvalidInputError
from striate.physiology.recorder import ResponseFunction, ResponseRecorder, StimulusFunction, subtract_floor
from striate.physiology.spectra import find_first_crossing
from striate.physiology.stimuli import (
    CONTRASTS,
    OFFSETS,
    ORIENTATIONS,
    PHASES,
    compute_distances,
    create_gratings,
    get_default_frequencies,
    get_window_radii,
)

_PREFERRED_INDEX = len(OFFSETS) // 2
_EVEN_TOLERANCE = 0.05
_AXIS_FIELDS = ("offsets", "frequencies", "contrasts", "phases", "radii")


@dataclass(frozen=True)
class Tuning(Record):
    """The result of `probe`.

    Each curve has shape (n_units, n_points) and is divided by its own maximum. A silent unit has curves of zeros
    and is included in every mean. The other attributes of a unit have shape (n_units,) unless stated.

    Attributes
    ----------
    peak : ndarray
        Response to the best grating, above the baseline.
    preferred_orientation : ndarray
        Normal of the best grating's stripes, in radians in [0, π), from +x toward +y.
    preferred_frequency : ndarray
        Frequency of the best grating, in cycles per pixel. It is only a bound where `frequency_at_limit` is true.
    preferred_phase : ndarray
        Phase of the best grating, a cosine at the patch centre, in radians.
    centre : ndarray of shape (n_units, 2)
        Column and row where a small grating drives the unit most.
    orientation : ndarray
        Curves against `offsets`.
    frequency : ndarray
        Curves against `frequencies`.
    contrast : ndarray
        Curves against `contrasts`.
    phase : ndarray
        Curves against `phases`, counted from each unit's preferred phase.
    masking_sum : ndarray
        Curves against the `offsets` of a second grating that is added to the best one.
    masking_rescaled : ndarray
        The masking curves with each plaid rescaled to the RMS contrast of the best grating.
    size : ndarray
        Curves against the `radii` of a circular window on the best grating.
    masking_ratio_sum, masking_ratio_rescaled : ndarray
        Response to the orthogonal plaid of each kind, divided by `peak`.
    offsets : ndarray
        Orientations relative to the preferred one, in radians.
    frequencies : ndarray
        The probed frequencies, in cycles per pixel.
    contrasts : ndarray
        Grating amplitudes.
    phases : ndarray
        Phases relative to the preferred one, in radians.
    radii : ndarray
        Window radii, in pixels.
    baseline : ndarray
        Spontaneous rate: the response to a blank patch, or the median response to the gratings if that is lower.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import compute_energy_responses
    >>> tuning = striate.probe(compute_energy_responses, size=16)
    >>> tuning.orientation.shape, round(tuning.phase_minimum, 1)
    ((4, 32), 1.0)
    """

    peak: np.ndarray
    preferred_orientation: np.ndarray
    preferred_frequency: np.ndarray
    preferred_phase: np.ndarray
    centre: np.ndarray
    orientation: np.ndarray
    frequency: np.ndarray
    contrast: np.ndarray
    phase: np.ndarray
    masking_sum: np.ndarray
    masking_rescaled: np.ndarray
    size: np.ndarray
    masking_ratio_sum: np.ndarray
    masking_ratio_rescaled: np.ndarray
    offsets: np.ndarray
    frequencies: np.ndarray
    contrasts: np.ndarray
    phases: np.ndarray
    radii: np.ndarray
    baseline: np.ndarray

    table_columns = (
        *("peak", "baseline", "silent", "preferred_orientation", "preferred_frequency", "frequency_at_limit"),
        *("preferred_phase", "circular_variance", "half_width", "half_width_ringach", "orthogonal", "phase_ratio"),
        *("even", "f1_f0", "f2_f0", "masking_ratio_sum", "masking_ratio_rescaled", "suppression_index"),
    )

    @property
    def silent(self) -> np.ndarray:
        """Mask of the units that no grating drives above their baseline."""
        return self.peak == 0

    @property
    def n_silent(self) -> int:
        """Number of silent units."""
        return int(self.silent.sum())

    @property
    def frequency_at_limit(self) -> np.ndarray:
        """Mask of the units whose best frequency is an end of `frequencies`, so that the true one may lie beyond."""
        return np.isin(self.preferred_frequency, self.frequencies[[0, -1]]) & ~self.silent

    @property
    def even(self) -> np.ndarray:
        """Mask of the units that respond equally to a grating and its negative. Their F1/F0 is 0 by symmetry."""
        first_half, second_half = np.split(self.phase, 2, axis=1)
        return (np.abs(first_half - second_half).max(axis=1) < _EVEN_TOLERANCE) & ~self.silent

    @property
    def phase_minimum(self) -> float:
        """Minimum of the units' mean phase curve: 1 is full phase invariance."""
        return float(self.phase.mean(axis=0).min())

    @property
    def phase_ratio(self) -> np.ndarray:
        """Each unit's minimum response across phase, divided by its maximum."""
        return self.phase.min(axis=1)

    @property
    def orthogonal(self) -> np.ndarray:
        """Relative response at 90° from the preferred orientation."""
        return self.orientation[:, 0]

    @property
    def circular_variance(self) -> np.ndarray:
        """0 for a unit that responds to one orientation only, and 1 for an untuned or silent one."""
        return 1 - _compute_harmonic(self.orientation, 1)

    @property
    def half_width(self) -> np.ndarray:
        """Half-width of orientation tuning at half height, in degrees; 90 if the curve never falls that far."""
        return self._compute_half_width(0.5)

    @property
    def half_width_ringach(self) -> np.ndarray:
        """Half-width of orientation tuning at 1/√2 of the peak, in degrees."""
        return self._compute_half_width(np.sqrt(0.5))

    @property
    def f1_f0(self) -> np.ndarray:
        """First harmonic of the phase curve divided by its mean. It carries no information where `even` is true."""
        return 2 * _compute_harmonic(self.phase, 1)

    @property
    def f2_f0(self) -> np.ndarray:
        """Second harmonic of the phase curve divided by its mean: the phase sensitivity of an `even` unit."""
        return 2 * _compute_harmonic(self.phase, 2)

    @property
    def suppression_index(self) -> np.ndarray:
        """1 − (response to the largest window) / (response to the best window)."""
        return np.where(self.silent, 0, 1 - self.size[:, -1])

    def select_units(self, units: Any) -> Self:
        """Return the tuning of the units that a mask or an array of indices selects."""
        return replace(self, **{name: values[units] for name, values in vars(self).items() if name not in _AXIS_FIELDS})

    def _compute_half_width(self, level: float) -> np.ndarray:
        left = self.orientation[:, _PREFERRED_INDEX::-1]
        right = np.roll(self.orientation, -1, axis=1)[:, _PREFERRED_INDEX - 1 :]
        steps = [np.nan_to_num(find_first_crossing(side, level), nan=_PREFERRED_INDEX) for side in (left, right)]
        return np.mean(steps, axis=0) * 90 / _PREFERRED_INDEX


def divide_safely(values: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    """Divide, giving 0 where `divisor` is not positive."""
    return values / np.where(divisor > 0, divisor, np.inf)


def normalize_curves(curves: np.ndarray) -> np.ndarray:
    """Divide each row by its maximum. A row of zeros stays zero."""
    return divide_safely(curves, curves.max(axis=1, keepdims=True))


def _compute_harmonic(curves: np.ndarray, order: int) -> np.ndarray:
    return divide_safely(np.abs(np.fft.rfft(curves)[:, order]), curves.sum(axis=1))


def _check_frequencies(frequencies: Any) -> np.ndarray:
    grid = np.array(check_finite("frequencies", frequencies), float)
    if grid.ndim != 1 or len(grid) < 3 or grid[0] <= 0 or grid[-1] > 0.5 or np.any(np.diff(grid) <= 0):
        raise InvalidInputError(
            f"frequencies must be at least 3 increasing values in (0, 0.5] cycles per pixel, got {grid.tolist()}."
        )
    return grid


def _find_centers(record: Callable[..., np.ndarray], gratings: np.ndarray) -> np.ndarray:
    """Move a Gaussian window over each unit's grating, and return the centroid of the responses above half maximum."""
    size = gratings.shape[-1]
    positions = np.reshape(np.meshgrid(*[np.linspace(0, size - 1, 7)] * 2), (2, -1))
    windows = np.exp(-0.5 * (compute_distances(size, *positions) / (size / 6)) ** 2)
    responses = record(lambda units: gratings[units] * windows)
    weights = np.maximum(responses - 0.5 * responses.max(axis=1, keepdims=True), 0) + 1e-300
    return weights @ positions.T / weights.sum(axis=1, keepdims=True)


def probe(
    respond: ResponseFunction,
    size: int,
    amplitude: float = 1,
    rectify: str | None = None,
    *,
    frequencies: Any = None,
    subtract_baseline: bool = True,
) -> Tuning:
    """Find each unit's best grating, then measure tuning curves by varying one parameter at a time.

    Parameters
    ----------
    respond : callable
        Maps patches of shape (n, size, size) to responses of shape (n, n_units).
    size : int
        Side of a patch, in pixels.
    amplitude : float, default=1
        Amplitude of the gratings. 1 is the standard deviation of an image in `sample_patches`.
    rectify : {None, "half", "abs"}, default=None
        How to convert signed responses to rates. With None, a negative response is an error.
    frequencies : array-like, optional
        Increasing frequencies to search, in cycles per pixel. The default is 20 values from 0.06 to 0.42, continued
        downward to 1.2 cycles per patch when `size` exceeds 20.
    subtract_baseline : bool, default=True
        Whether to measure responses above each unit's spontaneous rate, `Tuning.baseline`. Lower ones count as 0.

    Returns
    -------
    Tuning
        The preferred gratings, the tuning curves and their indices.

    References
    ----------
    Ringach, Shapley & Hawken (2002). Orientation selectivity in macaque V1: diversity and laminar dependence.
    J Neurosci 22:5639-5651.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import sample_gabors
    >>> filters = sample_gabors(2, 16).reshape(2, -1)
    >>> tuning = striate.probe(lambda patches: patches.reshape(-1, 256) @ filters.T, size=16, rectify="half")
    >>> print(tuning.f1_f0.round(1))
    [1.6 1.6]
    """
    return measure_tuning(ResponseRecorder(respond, size, amplitude, rectify), frequencies, subtract_baseline)


def measure_tuning(recorder: ResponseRecorder, frequencies: Any = None, subtract_baseline: bool = True) -> Tuning:
    """Run the protocol of `probe` on the units of a recorder of grey patches."""
    size = recorder.size
    grid = get_default_frequencies(size) if frequencies is None else _check_frequencies(frequencies)
    all_orientations, all_frequencies = np.reshape(np.meshgrid(ORIENTATIONS, grid, indexing="ij"), (2, -1, 1))
    responses = recorder.record_gratings(
        lambda block, phases: create_gratings(size, all_orientations[block], all_frequencies[block], phases),
        len(all_orientations),
        len(PHASES),
    ).reshape(-1, len(ORIENTATIONS), len(grid), len(PHASES))
    baseline = recorder.estimate_spontaneous_rates(responses)
    floor = subtract_baseline * baseline

    def record(create_stimuli: StimulusFunction) -> np.ndarray:
        return subtract_floor(recorder.record_own_stimuli(create_stimuli), floor)

    unit = np.arange(len(responses))[:, None]
    # o, f and p index each unit's best orientation, frequency and phase.
    o, f, p = np.unravel_index(responses.reshape(len(responses), -1).argmax(axis=1)[:, None], responses.shape[1:])
    peak = subtract_floor(responses[unit, o, f, p], floor)
    best = create_gratings(size, ORIENTATIONS[o], grid[f], PHASES[p])

    def create_plaids(units: slice) -> np.ndarray:
        return best[units] + create_gratings(size, ORIENTATIONS[o[units]] + OFFSETS, grid[f[units]], PHASES[p[units]])

    def create_rescaled_plaids(units: slice) -> np.ndarray:
        plaids = create_plaids(units)
        return plaids * divide_safely(best[units].std(axis=(2, 3)), plaids.std(axis=(2, 3)))[..., None, None]

    centers = _find_centers(record, best)
    distances = compute_distances(size, *centers.T)[:, None]
    radii = get_window_radii(size)
    half_turns, rotated = np.divmod(o + np.arange(-_PREFERRED_INDEX, _PREFERRED_INDEX), len(ORIENTATIONS))
    curves = {
        # A rotation by 180° gives the same grating with its phase negated.
        "orientation": subtract_floor(responses[unit, rotated, f, np.where(half_turns, -p, p)], floor),
        "frequency": subtract_floor(responses[unit, o, np.arange(len(grid)), p], floor),
        "phase": subtract_floor(responses[unit, o, f, (p + np.arange(len(PHASES))) % len(PHASES)], floor),
        "contrast": record(lambda units: best[units] * CONTRASTS[:, None, None]),
        "masking_sum": record(create_plaids),
        "masking_rescaled": record(create_rescaled_plaids),
        "size": record(lambda units: best[units] * (distances[units] <= radii[:, None, None])),
    }
    normalized = {name: normalize_curves(curve * (peak > 0)) for name, curve in curves.items()}
    return Tuning(
        peak=peak[:, 0],
        preferred_orientation=ORIENTATIONS[o[:, 0]],
        preferred_frequency=grid[f[:, 0]],
        preferred_phase=PHASES[p[:, 0]],
        centre=centers,
        masking_ratio_sum=divide_safely(curves["masking_sum"], peak)[:, 0],
        masking_ratio_rescaled=divide_safely(curves["masking_rescaled"], peak)[:, 0],
        offsets=OFFSETS.copy(),
        frequencies=grid,
        contrasts=recorder.amplitude * CONTRASTS,
        phases=PHASES.copy(),
        radii=radii,
        baseline=baseline,
        **normalized,
    )

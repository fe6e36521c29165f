"""Chromatic tuning, from gratings along the axes of an opponent colour space.

The axes are orthogonal in RGB and equally long: luminance (R + G + B), red-green (R − G) and blue-yellow
(2B − R − G). A camera's RGB is not calibrated in cone excitations, so a chromatic grating is not isoluminant for an
observer, and no result is compared with recorded cells.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from striate._records import Record
from striate.physiology.recorder import ResponseFunction, ResponseRecorder, subtract_floor
from striate.physiology.stimuli import ORIENTATIONS, create_gratings, get_coarse_frequencies
from striate.physiology.tuning import divide_safely, normalize_curves

OPPONENT_AXES = np.array([[1, 1, 1], [1, -1, 0], [-1, -1, 2]]) * np.sqrt([[1.0], [1.5], [0.5]])
"""Luminance, red-green and blue-yellow as rows of RGB values, each with a root mean square of 1."""
HUES = np.arange(12) * np.pi / 12
ELEVATIONS = np.arange(-5, 7) * np.pi / 12
CLASS_NAMES = ("luminance", "mixed", "colour")
_CLASS_BOUNDARIES = (1 / 3, 2 / 3)
_SEARCHED_HUES = HUES[::3]
_SEARCHED_ORIENTATIONS = ORIENTATIONS[::2]
_N_PHASES = 8
_MIN_CHROMATIC_INDEX = 0.01
"""Below this a chromatic response may be rounding error, so its hue has no meaning."""


@dataclass(frozen=True)
class ColorTuning(Record):
    """The result of `probe_color`.

    A response is the mean over a grating's phases, above the unit's spontaneous rate. Each curve has shape
    (n_units, n_points). The other attributes of a unit have shape (n_units,).

    Attributes
    ----------
    luminance_peak, chromatic_peak : ndarray
        Response to the best grey grating, and to the best grating that has a constant R + G + B.
    preferred_hue : ndarray
        Axis of the best chromatic grating, in radians in [0, π): 0 is red-green and π/2 is blue-yellow. NaN for
        a unit that chromatic gratings do not drive.
    preferred_elevation : ndarray
        Angle of the best colour direction from the chromatic plane, in radians; π/2 is grey. NaN for a silent unit.
    hue : ndarray
        Curves against `hues`, for the best chromatic grating, each divided by its maximum.
    elevation : ndarray
        Curves against `elevations`, for the best grating at the preferred hue, each divided by its maximum.
    luminance_frequency, chromatic_frequency : ndarray
        Curves against `frequencies`, for the best grating of each kind, each divided by its maximum.
    hues, elevations : ndarray
        The probed angles, in radians.
    frequencies : ndarray
        The probed frequencies, in cycles per pixel. The first is 0, a uniform field.

    Examples
    --------
    >>> import striate
    >>> tuning = striate.probe_color(lambda patches: patches[:, 2, 2] @ [[1, 1], [1, -1], [1, 0]], size=5)
    >>> tuning.classes.tolist()
    ['luminance', 'colour']
    """

    luminance_peak: np.ndarray
    chromatic_peak: np.ndarray
    preferred_hue: np.ndarray
    preferred_elevation: np.ndarray
    hue: np.ndarray
    elevation: np.ndarray
    luminance_frequency: np.ndarray
    chromatic_frequency: np.ndarray
    hues: np.ndarray
    elevations: np.ndarray
    frequencies: np.ndarray

    table_columns = (
        *("luminance_peak", "chromatic_peak", "silent", "chromatic_index", "classes"),
        *("preferred_hue", "preferred_elevation"),
    )

    @property
    def silent(self) -> np.ndarray:
        """Mask of the units that no grating drives."""
        return self.luminance_peak + self.chromatic_peak == 0

    @property
    def chromatic_index(self) -> np.ndarray:
        """`chromatic_peak` over the sum of both peaks: 0 for a grey unit, 1 for an opponent one, NaN if silent."""
        index = divide_safely(self.chromatic_peak, self.luminance_peak + self.chromatic_peak)
        return np.where(self.silent, np.nan, index)

    @property
    def classes(self) -> np.ndarray:
        """The class of each unit: "luminance" or "colour" if that peak is twice the other, "mixed" or "silent"."""
        names = np.take(CLASS_NAMES, np.digitize(np.nan_to_num(self.chromatic_index), _CLASS_BOUNDARIES))
        return np.where(self.silent, "silent", names)


def compute_color_directions(hue: Any, elevation: Any) -> np.ndarray:
    """Return the RGB direction at each pair of angles, shape (..., 3)."""
    hue, elevation = np.broadcast_arrays(hue, elevation)
    coordinates = [np.sin(elevation), np.cos(elevation) * np.cos(hue), np.cos(elevation) * np.sin(hue)]
    return np.stack(coordinates, axis=-1) @ OPPONENT_AXES


def measure_color_tuning(recorder: ResponseRecorder) -> ColorTuning:
    """Run the protocol of `probe_color` on the units of a recorder of colour patches."""
    frequencies = np.append(0, get_coarse_frequencies(recorder.size))
    colors = np.vstack([OPPONENT_AXES[0], compute_color_directions(_SEARCHED_HUES, 0)])
    grid_shape = (len(colors), len(_SEARCHED_ORIENTATIONS), len(frequencies))

    def create_stimuli(rgb: np.ndarray, o: np.ndarray, f: np.ndarray, phases: np.ndarray) -> np.ndarray:
        gratings = create_gratings(recorder.size, _SEARCHED_ORIENTATIONS[o, None], frequencies[f, None], phases)
        return gratings[..., None] * rgb[:, None, None, None]

    def create_shared_stimuli(block: slice, phases: np.ndarray) -> np.ndarray:
        c, o, f = np.unravel_index(np.arange(block.start, block.stop), grid_shape)
        return create_stimuli(colors[c], o, f, phases)

    by_phase = recorder.record_gratings(create_shared_stimuli, int(np.prod(grid_shape)), _N_PHASES)
    floor = recorder.estimate_spontaneous_rates(by_phase)
    responses = subtract_floor(by_phase, floor).mean(axis=2).reshape(-1, *grid_shape)
    units = np.arange(len(responses))

    def find_best(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the indices of each unit's best orientation and frequency, and its frequency curve there."""
        c, o, f = np.unravel_index(values.reshape(len(values), -1).argmax(axis=1), values.shape[1:])
        return o, f, values[units, c, o]

    def record_directions(directions: np.ndarray, o: np.ndarray, f: np.ndarray) -> np.ndarray:
        """Show each unit one grating in its own `directions`, shape (n_units, n_points, 3)."""
        n_points = directions.shape[1]
        conditions = directions.reshape(-1, 3), o.repeat(n_points), f.repeat(n_points)
        rates = recorder.record_own_gratings(
            lambda block, phases: create_stimuli(
                conditions[0][block], conditions[1][block], conditions[2][block], phases
            ),
            n_points,
            _N_PHASES,
        )
        return subtract_floor(rates, floor).mean(axis=2)

    luminance_curves = find_best(responses[:, :1])[2]
    o, f, chromatic_curves = find_best(responses[:, 1:])
    hue_curves = record_directions(compute_color_directions(np.tile(HUES, (len(units), 1)), 0), o, f)
    hues = HUES[hue_curves.argmax(axis=1)]
    elevation_curves = record_directions(compute_color_directions(hues[:, None], ELEVATIONS), *find_best(responses)[:2])
    luminance_peak = luminance_curves.max(axis=1)
    chromatic_peak = hue_curves.max(axis=1)
    has_hue = chromatic_peak > _MIN_CHROMATIC_INDEX * luminance_peak
    has_elevation = elevation_curves.any(axis=1)
    return ColorTuning(
        luminance_peak=luminance_peak,
        chromatic_peak=chromatic_peak,
        preferred_hue=np.where(has_hue, hues, np.nan),
        preferred_elevation=np.where(has_elevation, ELEVATIONS[elevation_curves.argmax(axis=1)], np.nan),
        hue=normalize_curves(hue_curves * has_hue[:, None]),
        elevation=normalize_curves(elevation_curves),
        luminance_frequency=normalize_curves(luminance_curves),
        chromatic_frequency=normalize_curves(chromatic_curves * has_hue[:, None]),
        hues=HUES.copy(),
        elevations=ELEVATIONS.copy(),
        frequencies=frequencies,
    )


def probe_color(
    respond: ResponseFunction, size: int, amplitude: float = 1, rectify: str | None = "half"
) -> ColorTuning:
    """Find each unit's best grey grating and best chromatic grating, then vary the direction in colour space.

    Parameters
    ----------
    respond : callable
        Maps RGB patches of shape (n, size, size, 3) to responses of shape (n, n_units). A blank patch is all zeros.
    size : int
        Side of a patch, in pixels.
    amplitude : float, default=1
        Amplitude of the gratings, as the root mean square over the three channels.
    rectify : {"half", "abs", None}, default="half"
        How to convert signed responses to rates. With None, a negative response is an error.

    Returns
    -------
    ColorTuning
        Each unit's chromatic index, class and preferred colour direction, and its tuning curves.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> from striate.physiology.stimuli import sample_gabors
    >>> blue_yellow = sample_gabors(1, 12)[0, :, :, None] * [-1, -1, 2]
    >>> tuning = striate.probe_color(lambda patches: np.tensordot(patches, blue_yellow, 3), size=12)
    >>> print(tuning.chromatic_index.round(2), np.degrees(tuning.preferred_hue))
    [1.] [90.]
    """
    return measure_color_tuning(ResponseRecorder(respond, size, amplitude, rectify, color=True))

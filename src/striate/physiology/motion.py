"""Direction and speed tuning, from drifting gratings cos(2π(f·u − w·t) + phase).

u runs from the centre of the patch along the direction of motion, and t counts frames from the middle one. f is the
spatial frequency and w the temporal frequency, so the speed is w/f.
"""

from dataclasses import dataclass

import numpy as np

from striate._records import Record
from striate._validation import check_count
from striate.physiology.recorder import ResponseFunction, ResponseRecorder, subtract_floor
from striate.physiology.stimuli import create_gratings, get_coarse_frequencies
from striate.physiology.tuning import divide_safely, normalize_curves

DIRECTIONS = np.arange(32) * 2 * np.pi / 32
TEMPORAL_FREQUENCIES = np.arange(8) / 16
"""In cycles per frame. At 0.5 a grating has no direction."""
MIN_SELECTIVE_INDEX = 0.5
"""The direction index from which a unit counts as direction selective."""
_N_PHASES = 8


@dataclass(frozen=True)
class MotionTuning(Record):
    """The result of `probe_motion`.

    A response is the mean over a grating's phases, above the unit's spontaneous rate. Each curve has shape
    (n_units, n_points) and is divided by its maximum. The other attributes of a unit have shape (n_units,), and are
    NaN for a silent unit.

    Attributes
    ----------
    peak : ndarray
        Response to the best grating, static or drifting. It is 0 for a silent unit.
    preferred_direction : ndarray
        Direction of the best drifting grating, in radians in [0, 2π), from +x toward +y (down).
    direction_index : ndarray
        1 − (response to the opposite direction) / (response to the best drifting grating).
    preferred_frequency : ndarray
        Spatial frequency of the best grating, in cycles per pixel. NaN also at an end of the probed range.
    preferred_temporal_frequency : ndarray
        Temporal frequency of the best grating, in cycles per frame. NaN also at the top of the probed range.
    static_ratio : ndarray
        Response to the best static grating, divided by `peak`.
    direction : ndarray
        Curves against `offsets`.
    temporal_frequency : ndarray
        Curves against `temporal_frequencies`.
    offsets : ndarray
        Directions relative to the preferred one, in radians.
    temporal_frequencies : ndarray
        In cycles per frame. Negative values are the opposite direction.

    Examples
    --------
    >>> import striate
    >>> tuning = striate.probe_motion(lambda clips: clips[:, :, 2, 2].sum(axis=1), size=5, n_frames=4)
    >>> print(tuning.static_ratio, tuning.direction_index.round(2))
    [1.] [0.]
    """

    peak: np.ndarray
    preferred_direction: np.ndarray
    direction_index: np.ndarray
    preferred_frequency: np.ndarray
    preferred_temporal_frequency: np.ndarray
    static_ratio: np.ndarray
    direction: np.ndarray
    temporal_frequency: np.ndarray
    offsets: np.ndarray
    temporal_frequencies: np.ndarray

    table_columns = (
        *("peak", "silent", "preferred_direction", "direction_index", "selective", "preferred_speed"),
        *("preferred_frequency", "preferred_temporal_frequency", "static_ratio"),
    )

    @property
    def silent(self) -> np.ndarray:
        """Mask of the units that no grating drives."""
        return self.peak == 0

    @property
    def selective(self) -> np.ndarray:
        """Mask of the units that respond at most half as much to the opposite direction."""
        return self.direction_index >= MIN_SELECTIVE_INDEX

    @property
    def preferred_speed(self) -> np.ndarray:
        """Speed of the best grating, in pixels per frame."""
        return self.preferred_temporal_frequency / self.preferred_frequency


def _interpolate_peaks(curves: np.ndarray, axis_values: np.ndarray) -> np.ndarray:
    """Return the position of each curve's maximum, refined by a parabola. It is NaN at either end of the axis."""
    index = curves.argmax(axis=1)
    inner = np.clip(index, 1, curves.shape[1] - 2)
    before, peak, after = np.take_along_axis(curves, inner[:, None] + np.arange(-1, 2), axis=1).T
    position = inner + divide_safely(0.5 * (after - before), 2 * peak - before - after)
    return np.where(index == inner, np.interp(position, np.arange(len(axis_values)), axis_values), np.nan)


def measure_motion_tuning(recorder: ResponseRecorder) -> MotionTuning:
    """Run the protocol of `probe_motion` on the units of a recorder of grey clips."""
    frequencies = get_coarse_frequencies(recorder.size)
    n_frames = recorder.patch_format.n_frames
    times = np.arange(n_frames) - (n_frames - 1) / 2
    grid_shape = (len(DIRECTIONS), len(frequencies), len(TEMPORAL_FREQUENCIES))

    def create_stimuli(block: slice, phases: np.ndarray) -> np.ndarray:
        d, f, w = np.unravel_index(np.arange(block.start, block.stop)[:, None, None], grid_shape)
        frame_phases = phases[:, None] - 2 * np.pi * TEMPORAL_FREQUENCIES[w] * times
        return create_gratings(recorder.size, DIRECTIONS[d], frequencies[f], frame_phases)

    by_phase = recorder.record_gratings(create_stimuli, int(np.prod(grid_shape)), _N_PHASES)
    floor = recorder.estimate_spontaneous_rates(by_phase).astype(by_phase.dtype)
    responses = subtract_floor(by_phase, floor).mean(axis=2, dtype=np.float64).reshape(-1, *grid_shape)
    units = np.arange(len(responses))
    half_turn = len(DIRECTIONS) // 2

    def find_best(values: np.ndarray) -> tuple[np.ndarray, ...]:
        return np.unravel_index(values.reshape(len(values), -1).argmax(axis=1), values.shape[1:])

    drifting = responses[..., 1:]
    d, f, w = find_best(drifting)
    offset_indices = (d[:, None] + np.arange(-half_turn, half_turn)) % len(DIRECTIONS)
    direction_curves = normalize_curves(drifting[units[:, None], offset_indices, f[:, None], w[:, None]])
    has_direction = direction_curves.any(axis=1)

    # The best grating of all may be static. Its axis is then given the sign of the stronger direction.
    best_d, best_f, best_w = find_best(responses)
    forward = responses[units, best_d, best_f]
    backward = responses[units, best_d - half_turn, best_f]
    is_reversed = ((best_w == 0) & (backward[:, 1] > forward[:, 1]))[:, None]
    temporal_curves = np.hstack([backward[:, :0:-1], forward])
    temporal_curves = np.where(is_reversed, temporal_curves[:, ::-1], temporal_curves)
    temporal_frequencies = np.append(-TEMPORAL_FREQUENCIES[:0:-1], TEMPORAL_FREQUENCIES)
    peak = forward.max(axis=1)
    return MotionTuning(
        peak=peak,
        preferred_direction=np.where(has_direction, DIRECTIONS[d], np.nan),
        direction_index=np.where(has_direction, 1 - direction_curves[:, 0], np.nan),
        preferred_frequency=np.exp(_interpolate_peaks(responses[units, best_d, :, best_w], np.log(frequencies))),
        preferred_temporal_frequency=np.abs(_interpolate_peaks(temporal_curves, temporal_frequencies)),
        static_ratio=np.where(peak > 0, divide_safely(responses[..., 0].max(axis=(1, 2)), peak), np.nan),
        direction=direction_curves,
        temporal_frequency=normalize_curves(temporal_curves),
        offsets=DIRECTIONS - np.pi,
        temporal_frequencies=temporal_frequencies,
    )


def probe_motion(
    respond: ResponseFunction, size: int, n_frames: int, amplitude: float = 1, rectify: str | None = "half"
) -> MotionTuning:
    """Measure direction and speed tuning with drifting gratings at 32 directions and 8 temporal frequencies.

    Parameters
    ----------
    respond : callable
        Maps grey clips of shape (n, n_frames, size, size) to responses of shape (n, n_units). A blank is all zeros.
    size : int
        Side of a frame, in pixels.
    n_frames : int
        Number of frames in a clip, at least 2.
    amplitude : float, default=1
        Amplitude of the gratings.
    rectify : {"half", "abs", None}, default="half"
        How to convert signed responses to rates. With None, a negative response is an error.

    Returns
    -------
    MotionTuning
        Each unit's direction index, preferred direction and speed, and its tuning curves.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> t, y, x = np.mgrid[-4:5, -6:7, -6:7]
    >>> rightward = np.exp(-(x**2 + y**2 + 2 * t**2) / 18) * np.cos(2 * np.pi * 0.2 * (x - t))
    >>> tuning = striate.probe_motion(lambda clips: np.tensordot(clips, rightward, 3), size=13, n_frames=9)
    >>> print(tuning.direction_index.round(1), tuning.preferred_direction, tuning.preferred_speed.round(1))
    [1.] [0.] [1.]
    """
    n_frames = check_count("n_frames", n_frames, 2)
    return measure_motion_tuning(ResponseRecorder(respond, size, amplitude, rectify, n_frames=n_frames))

"""The three grating sets of Marques et al. (2021), shown on the receptive field of each unit."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from striate.physiology.recorded import read_data_file
from striate.physiology.recorder import ResponseRecorder
from striate.physiology.stimuli import compute_distances, create_gratings

_NYQUIST_FREQUENCY = 0.5
_MIN_MAP_SPACING = 2.0
"""In pixels. A finer map would use gratings above a quarter of the sampling frequency."""
_MAX_MAP_SIDE = 21


@dataclass(frozen=True)
class GratingResponses:
    """Rectified responses of a population to a blank and to each stimulus set."""

    baseline: np.ndarray
    """Shape (n_units,)."""
    by_set: dict[str, np.ndarray]
    """Shape (n_units, n_sizes, n_frequencies, n_orientations, n_phases) for each set."""
    centering_error: np.ndarray
    """Distance from each unit's receptive field to the centre of its stimuli, in degrees."""


@cache
def load_protocol() -> dict[str, Any]:
    """Load the stimulus parameters, rates, bins, counts and ceilings."""
    return read_data_file("marques2020.json")


def get_conditions(set_name: str) -> np.ndarray:
    """Return (radius, frequency, orientation) in degrees, shape (n_sizes, n_frequencies, n_orientations, 3)."""
    parameters = load_protocol()["stimuli"][set_name]
    frequencies = np.array(parameters["cycles_per_deg"])[:, None]
    if "radii_deg" in parameters:
        radii = np.array(parameters["radii_deg"])[:, None, None]
    else:
        radii = np.array(parameters["diameter_in_cycles"])[:, None, None] / frequencies / 2
    return np.stack(np.broadcast_arrays(radii, frequencies, np.array(parameters["orientations_deg"])), axis=-1)


def map_receptive_fields(recorder: ResponseRecorder, pixels_per_degree: float) -> np.ndarray:
    """Return the centroid (x, y) of each unit's responses to small gratings, shape (n_units, 2), in pixels.

    A unit that responds to none of them is assigned the centre of the patch.
    """
    parameters = load_protocol()["stimuli"]["receptive_field"]
    size = recorder.size
    spacing = max(parameters["spacing_deg"] * pixels_per_degree, _MIN_MAP_SPACING, size / _MAX_MAP_SIDE)
    # The gratings scale with the spacing, so that they still cover the patch where it is widened.
    scale = spacing / parameters["spacing_deg"]
    n_steps = int(np.ceil(size / spacing))
    axis = (size - 1) / 2 + spacing * (np.arange(n_steps) - (n_steps - 1) / 2)
    positions = np.reshape(np.meshgrid(axis, axis), (2, -1)).T
    orientations = np.radians(parameters["orientations_deg"])
    frequency = parameters["cycles_per_deg"] / scale

    def create_stimuli(block: slice, phases: np.ndarray) -> np.ndarray:
        position_indices, orientation_indices = np.divmod(np.arange(block.start, block.stop), len(orientations))
        x, y = positions[position_indices].T[:, :, None] - (size - 1) / 2
        angles = orientations[orientation_indices, None]
        shift = 2 * np.pi * frequency * (x * np.cos(angles) + y * np.sin(angles))
        windows = compute_distances(size, *positions[position_indices].T) <= parameters["radius_deg"] * scale
        return create_gratings(size, angles, frequency, phases - shift) * windows[:, None]

    n_conditions = len(positions) * len(orientations)
    responses = recorder.record_gratings(create_stimuli, n_conditions, len(parameters["phases_deg"]))
    maps = responses.reshape(recorder.n_units, len(positions), -1).max(axis=2) - recorder.baseline[:, None]
    threshold = load_protocol()["receptive_field_filter"]["map_threshold"] * maps.max(axis=1, keepdims=True)
    weights = np.where(maps > np.maximum(threshold, 0), maps, 0).astype(np.float64)
    weights[~weights.any(axis=1)] = 1
    return weights @ positions / weights.sum(axis=1, keepdims=True)


def cluster_centers(centers: np.ndarray, tolerance: float, max_positions: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose stimulus positions by k-means, adding one at a time until every centre is within `tolerance` of one.

    Returns at most `max_positions` positions, shape (k, 2), and the index of each centre's position.
    """
    positions = centers.mean(axis=0, keepdims=True)
    while True:
        for _ in range(5):
            nearest = np.linalg.norm(centers[:, None] - positions, axis=2).argmin(axis=1)
            labels = np.unique(nearest, return_inverse=True)[1]
            positions = np.stack([np.bincount(labels, values) / np.bincount(labels) for values in centers.T], axis=1)
        errors = np.linalg.norm(centers - positions[labels], axis=1)
        if errors.max() <= tolerance or len(positions) >= max_positions:
            return positions, labels
        positions = np.vstack([positions, centers[errors.argmax()]])


def record_grating_sets(recorder: ResponseRecorder, pixels_per_degree: float, max_positions: int) -> GratingResponses:
    """Record the orientation, frequency and size sets at one magnification."""
    protocol = load_protocol()
    size = recorder.size
    n_phases = len(protocol["stimuli"]["orientation"]["phases_deg"])
    sets = {name: get_conditions(name) for name in ("orientation", "spatial_frequency", "size")}
    conditions = np.concatenate([values.reshape(-1, 3) for values in sets.values()])
    radii = conditions[:, 0] * pixels_per_degree
    carriers, carrier_indices = np.unique(conditions[:, 1:], axis=0, return_inverse=True)
    is_visible = conditions[:, 1] / pixels_per_degree <= _NYQUIST_FREQUENCY

    def record(indices: np.ndarray, windows: np.ndarray, units: Any) -> np.ndarray:
        def create_stimuli(block: slice, phases: np.ndarray) -> np.ndarray:
            frequencies, orientations = carriers[indices[block]].T[..., None]
            gratings = create_gratings(size, np.radians(orientations), frequencies / pixels_per_degree, phases)
            return np.multiply(gratings, windows[block, None], out=gratings)

        return recorder.record_gratings(create_stimuli, len(indices), n_phases, units)

    centers = map_receptive_fields(recorder, pixels_per_degree)
    tolerance = protocol["receptive_field_filter"]["max_offset_deg"] * pixels_per_degree
    positions, labels = cluster_centers(centers, tolerance, max_positions)
    distances = compute_distances(size, *positions.T)
    covers_patch = radii >= distances.max(axis=(1, 2))[:, None]
    responses = np.empty((recorder.n_units, len(conditions), n_phases), recorder.baseline.dtype)
    responses[:] = recorder.baseline[:, None, None]

    # A window that covers the patch gives the same stimulus at every position, so it is shown once.
    shared = np.flatnonzero(is_visible & covers_patch.any(axis=0))
    if len(shared):
        indices, inverse = np.unique(carrier_indices[shared], return_inverse=True)
        responses[:, shared] = record(indices, np.ones((len(indices), 1, 1)), slice(None))[:, inverse]
    for label in range(len(positions)):
        units = np.flatnonzero(labels == label)
        windowed = np.flatnonzero(is_visible & ~covers_patch[label])
        if len(windowed):
            windows = distances[label] <= radii[windowed, None, None]
            responses[np.ix_(units, windowed)] = record(carrier_indices[windowed], windows, units)

    boundaries = np.cumsum([values.size // 3 for values in sets.values()])[:-1]
    by_set = {
        name: part.reshape(recorder.n_units, *values.shape[:3], n_phases)
        for (name, values), part in zip(sets.items(), np.split(responses, boundaries, axis=1), strict=True)
    }
    centering_error = np.linalg.norm(centers - positions[labels], axis=1) / pixels_per_degree
    return GratingResponses(recorder.baseline, by_set, centering_error)

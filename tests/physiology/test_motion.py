import numpy as np
import pytest

from striate.physiology.motion import probe_motion

SIZE, N_FRAMES = 11, 7
T, Y, X = np.mgrid[-3:4, -5:6, -5:6]
ENVELOPE = np.exp(-(X**2 + Y**2) / 12 - T**2 / 6)


def create_filter(direction, frequency, speed, phase=0.0):
    position = X * np.cos(np.radians(direction)) + Y * np.sin(np.radians(direction))
    return ENVELOPE * np.cos(2 * np.pi * frequency * (position - speed * T) + phase)


def apply_filters(clips, filters):
    return np.tensordot(clips, np.moveaxis(filters, 0, -1), 3)


def probe_filters(filters):
    return probe_motion(lambda clips: apply_filters(clips, filters), SIZE, N_FRAMES)


def test_planted_directions_and_speeds_are_recovered():
    directions, frequencies, speeds = [0, 90, 225, 315], [0.2, 0.15, 0.3, 0.17], [1, 1.5, 0.5, 2]
    tuning = probe_filters([*map(create_filter, directions, frequencies, speeds, strict=True)])
    np.testing.assert_allclose(np.degrees(tuning.preferred_direction), directions)
    np.testing.assert_allclose(tuning.preferred_frequency, frequencies, rtol=0.03)
    np.testing.assert_allclose(tuning.preferred_speed, speeds, rtol=0.05)
    assert tuning.direction_index.min() > 0.9
    assert tuning.static_ratio.max() < 0.4


def test_separable_filters_are_not_direction_selective():
    flicker = create_filter(0, 0.2, 1) + create_filter(180, 0.2, 1)
    tuning = probe_filters([create_filter(45, 0.2, 0), flicker])
    np.testing.assert_allclose(tuning.direction_index, 0, atol=1e-6)
    np.testing.assert_allclose(tuning.preferred_temporal_frequency, [0, 0.2], atol=0.01)
    assert tuning.static_ratio[0] == pytest.approx(1)
    assert not tuning.selective.any()


def test_direction_index_matches_the_fourier_transform_of_the_filter():
    weights = create_filter(90, 0.25, 1) + 0.3 * create_filter(270, 0.25, 1)
    preferred, opposite = (abs(np.sum(weights * np.exp(0.5j * np.pi * (Y - speed * T)))) for speed in (1, -1))
    assert probe_filters([weights]).direction_index[0] == pytest.approx(1 - opposite / preferred, abs=0.01)


def test_motion_energy_unit_with_a_spontaneous_rate():
    pair = [create_filter(135, 0.2, 1, phase) for phase in (0, np.pi / 2)]
    tuning = probe_motion(lambda clips: 100 + np.square(apply_filters(clips, pair)).sum(axis=1), SIZE, N_FRAMES)
    assert np.degrees(tuning.preferred_direction[0]) == pytest.approx(135)
    assert tuning.direction_index[0] > 0.99
    assert tuning.preferred_speed[0] == pytest.approx(1, abs=0.05)


def test_silent_unit_and_unit_beyond_the_grid_have_no_speed():
    tuning = probe_filters([np.zeros_like(ENVELOPE), create_filter(0, 0.2, 2.4)])
    assert tuning.silent.tolist() == [True, False]
    assert np.isnan(tuning.preferred_speed).all()
    assert np.isnan(tuning.direction_index).tolist() == [True, False]


def test_single_frame_raises_value_error():
    with pytest.raises(ValueError, match="n_frames must be an integer >= 2, got 1"):
        probe_motion(np.ravel, SIZE, 1)

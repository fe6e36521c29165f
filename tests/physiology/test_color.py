import numpy as np
import pytest

import striate
from striate.physiology.color import OPPONENT_AXES, compute_color_directions, probe_color
from striate.physiology.stimuli import compute_distances, create_gratings

SIZE = 12
ENVELOPE = np.exp(-0.5 * (compute_distances(SIZE, 5.5, 5.5) / 2.5) ** 2)


def create_filter(rgb, frequency=0.2, phase=0.0):
    return (ENVELOPE * create_gratings(SIZE, np.pi / 4, frequency, phase))[..., None] * rgb


def probe_filters(filters, **options):
    return probe_color(lambda patches: np.tensordot(patches, np.moveaxis(filters, 0, -1), 3), SIZE, **options)


def test_opponent_axes_are_orthogonal_and_equally_long():
    np.testing.assert_allclose(OPPONENT_AXES @ OPPONENT_AXES.T, 3 * np.eye(3), atol=1e-12)


def test_planted_colors_are_recovered():
    tuning = probe_filters([create_filter(rgb) for rgb in ([1, 1, 1], [1, -1, 0], [-1, -1, 2], [0, 0, 0])])
    assert tuning.classes.tolist() == ["luminance", "colour", "colour", "silent"]
    np.testing.assert_allclose(tuning.chromatic_index, [0, 1, 1, np.nan], atol=1e-6)
    np.testing.assert_allclose(np.degrees(tuning.preferred_hue), [np.nan, 0, 90, np.nan])
    np.testing.assert_allclose(np.degrees(tuning.preferred_elevation), [90, 0, 0, np.nan])


@pytest.mark.parametrize(("hue", "elevation"), [(30, 45), (150, -30), (105, 15)])
def test_linear_unit_has_cosine_tuning_about_its_direction(hue, elevation):
    tuning = probe_filters([create_filter(compute_color_directions(*np.radians([hue, elevation])))])
    np.testing.assert_allclose(np.degrees([tuning.preferred_hue[0], tuning.preferred_elevation[0]]), [hue, elevation])
    np.testing.assert_allclose(tuning.hue[0], np.abs(np.cos(tuning.hues - np.radians(hue))), atol=1e-6)
    assert tuning.chromatic_index[0] == pytest.approx(1 / (1 + abs(np.tan(np.radians(elevation)))))


def test_grey_and_chromatic_frequencies_are_measured_separately():
    tuning = probe_filters([create_filter([1, 1, 1], 0.3, np.pi / 2) + 0.5 * create_filter([1, -1, 0], 0)])
    assert tuning.frequencies[tuning.luminance_frequency.argmax()] == pytest.approx(0.3, abs=0.03)
    assert tuning.chromatic_frequency[0, 0] > 0.9
    assert tuning.classes[0] == "mixed"


def test_spontaneous_rate_does_not_dilute_the_index():
    weights = create_filter([1, -1, 0])
    tuning = probe_color(lambda patches: 50 + np.tensordot(patches, weights, 3) ** 2, SIZE)
    assert tuning.chromatic_index[0] == pytest.approx(1)


def test_gabor_is_fitted_to_the_strongest_color_component():
    filters = np.array([create_filter([1, -1, 0], 0.25), create_filter([1, 1, 1], 0.15)])
    gabors = striate.fit_gabors(filters)
    np.testing.assert_allclose(gabors.frequency, [0.25, 0.15], atol=1e-3)
    np.testing.assert_allclose(gabors.amplitude, 1, atol=1e-2)
    np.testing.assert_allclose(striate.fit_gabors(0.5 + filters / 4).sigma_along, 2.5, atol=0.05)


def test_constant_color_filter_keeps_its_weights():
    filters = np.ones((1, 7, 7, 1)) * [1, -1, 0.5]
    np.testing.assert_array_equal(striate.measure_filters(filters).clips[:, 0], filters)

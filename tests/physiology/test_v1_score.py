import numpy as np
import pytest
from support import create_gabor

from striate import score_v1
from striate.physiology.recorder import ResponseRecorder
from striate.physiology.stimuli import sample_gabors
from striate.physiology.v1_properties import (
    measure_frequency_properties,
    measure_orientation_properties,
    measure_size_properties,
)
from striate.physiology.v1_score import draw_similarities
from striate.physiology.v1_stimuli import get_conditions, load_protocol, map_receptive_fields

PROPERTIES = load_protocol()["properties"]


def create_linear_units(filters):
    weights = np.reshape(filters, (len(filters), -1))
    return lambda patches: patches.reshape(len(patches), -1) @ weights.T


def create_energy_unit(x=11.5, y=11.5, orientation=np.pi / 6):
    """Tuned to 3.08 cycles per degree at 12 pixels per degree."""
    pair = create_linear_units([create_gabor(24, x, y, orientation, 0.257, phase, 2, 2) for phase in (0, np.pi / 2)])
    return lambda patches: np.linalg.norm(pair(patches), axis=1)


def get_values(result):
    return {name.partition("-")[2]: comparison.values for name, comparison in result.comparisons.items()}


def create_rates(set_name, axis, curve, modulation=0.0):
    """One unit whose best condition has `curve` along `axis`, and a sinusoidal modulation over phase."""
    rates = np.zeros((1, *get_conditions(set_name).shape[:3], 8))
    np.moveaxis(rates, axis, -2)[0, 1, 1] = np.outer(curve, 1 + modulation * np.cos(np.arange(8) * np.pi / 4))
    return rates


@pytest.mark.parametrize("name", PROPERTIES)
def test_recorded_cells_recover_the_published_ceiling(name, rng):
    entry = PROPERTIES[name]
    edges = np.array(entry["bin_edges"])
    cells = np.repeat((edges[1:] + edges[:-1]) / 2, entry["counts"])
    values = np.append(cells, np.full(entry["n_cells_drawn"] - len(cells), np.nan))
    assert draw_similarities(name, values, rng).mean() == pytest.approx(entry["ceiling"], abs=0.004)


def test_similarity_is_the_normalized_ks_distance(rng):
    name = "DeValois1982-pref_or"
    assert draw_similarities(name, np.array([1000.0]), rng).max() == pytest.approx(0)
    assert draw_similarities(name, np.array([45.0]), rng).mean() == pytest.approx(1 - (100 + 92) / (385 - 92))
    assert draw_similarities(name, np.append(45.0, np.full(999, np.nan)), rng).tolist() == [0]


def test_orientation_properties_of_a_cosine_tuning_curve():
    curve = 20 + 10 * np.cos(2 * np.radians(np.arange(0, 180, 15) - 165))
    values = measure_orientation_properties(create_rates("orientation", 3, curve, modulation=0.6), np.zeros(1))
    gain = (1 + 0.8 * np.cos(np.pi / 6)) / 1.8  # Of the smoothing kernel, for this harmonic.
    half_width = np.degrees(np.arccos((0.707 * (20 + 10 * gain) - 20) / (10 * gain))) / 2
    expected = {
        "circular_variance": 0.75,
        "or_bandwidth": np.ceil(half_width),
        "orth_pref_ratio": 1 / 3,
        "or_selective": 1,
        "cv_bandwidth_ratio": 0.75 / np.ceil(half_width),
        "opr_cv_diff": 1 / 3 - 0.75,
        "modulation_ratio": 0.6,
        "max_dc": 30,
        "pref_or": -15,
    }
    assert {name.partition("-")[2]: value[0] for name, value in values.items()} == pytest.approx(expected)


def test_frequency_properties_of_band_pass_and_low_pass_curves():
    octaves = np.log2(get_conditions("spatial_frequency")[0, :, 0, 1] / 2)
    curves = 30 * np.exp(-0.5 * octaves**2), 30 / (1 + 4**octaves)
    rates = np.concatenate([create_rates("spatial_frequency", 2, curve) for curve in curves])
    peak, selective, bandwidth = measure_frequency_properties(rates, np.zeros(2)).values()
    assert peak == pytest.approx([2, 0.386], rel=0.03)
    assert selective.tolist() == [1, 0]
    assert bandwidth == pytest.approx([100 * 2 ** (-2 * np.sqrt(np.log(2))), np.nan], rel=0.07, nan_ok=True)


def test_size_properties_subtract_the_baseline_and_drop_weak_units():
    suppressed = np.array([1, 5, 10, 19.5, 20, 16, 12, 10.4, 10, 10, 10, 10])
    curves = suppressed, np.minimum(np.arange(12) * 5, 20), suppressed / 5
    rates = 4 + np.concatenate([create_rates("size", 1, curve) for curve in curves])
    suppression, summation_field, surround = measure_size_properties(rates, np.full(3, 4.0)).values()
    diameters = 2 * get_conditions("size")[:, 0, 0, 0]
    assert suppression == pytest.approx([0.5, 0])
    np.testing.assert_array_equal(summation_field, [diameters[3], np.nan])
    np.testing.assert_array_equal(surround, [diameters[7], np.nan])


def test_energy_unit_has_its_planted_properties():
    values = get_values(score_v1(create_energy_unit(), 24))
    assert values["pref_or"] == pytest.approx([30], abs=1)
    assert values["peak_sf"] == pytest.approx([3.08], rel=0.05)
    assert values["max_dc"] == pytest.approx([33.8])
    assert values["modulation_ratio"] == pytest.approx([0], abs=1e-6)
    assert values["surround_suppression_index"] == pytest.approx([0], abs=0.02)


def test_magnifications_are_pooled_and_scale_the_frequency():
    result = score_v1(create_energy_unit(), 24, [6, 12, 24])
    assert result.n_units == 3
    assert get_values(result)["peak_sf"] == pytest.approx([1.54, 3.08, 6.17], rel=0.05)


def test_gratings_above_the_nyquist_frequency_are_blank():
    # At 6 pixels per degree, 6.17 cycles per degree would alias to 0.028 cycles per pixel.
    aliased = create_linear_units([create_gabor(48, 23.5, 23.5, 0, 0.13, 0, 4, 4)])
    assert get_values(score_v1(aliased, 48, 6))["peak_sf"] == pytest.approx([0.78], rel=0.1)


def test_off_center_units_are_measured_like_central_ones():
    def normalize(respond):
        return lambda patches: respond(patches) / np.sqrt(0.01 + patches.var(axis=(1, 2)))

    units = [normalize(create_energy_unit(x, y)) for x, y in ((11.5, 11.5), (5.5, 17.5), (17.5, 6.5))]

    def respond(patches):
        return np.stack([unit(patches) for unit in units], axis=1)

    centers = map_receptive_fields(ResponseRecorder(respond, 24, 1, None), 12)
    np.testing.assert_allclose(centers, [(11.5, 11.5), (5.5, 17.5), (17.5, 6.5)], atol=0.5)
    values = get_values(score_v1(respond, 24))
    assert values["surround_suppression_index"].min() > 0.5
    assert np.ptp(values["surround_suppression_index"]) < 0.03
    assert np.ptp(values["grating_summation_field"]) == 0
    assert score_v1(respond, 24, max_positions=1).centering_error > 0.5


@pytest.fixture(scope="module")
def simple_cells():
    return create_linear_units(sample_gabors(40, 16))


def test_score_ignores_gain_and_baseline(simple_cells):
    expected = score_v1(simple_cells, 16)
    actual = score_v1(lambda patches: 7 + 0.01 * np.maximum(simple_cells(patches), 0), 16)
    assert actual.properties == pytest.approx(expected.properties, abs=0.01)
    assert np.median(get_values(expected)["modulation_ratio"]) == pytest.approx(np.pi / 2, abs=0.1)


def test_score_averages_groups_and_intervals_contain_the_scores(simple_cells):
    result = score_v1(simple_cells, 16)
    assert list(result.properties) == list(PROPERTIES)
    groups = {entry["group"] for entry in PROPERTIES.values()}
    means = [np.mean([result.properties[n] for n in PROPERTIES if PROPERTIES[n]["group"] == group]) for group in groups]
    assert result.score == pytest.approx(np.mean(means))
    assert all(0 <= low <= result.properties[name] <= high <= 1 for name, (low, high) in result.intervals.items())
    assert 0.02 < np.ptp(result.intervals["DeValois1982-pref_or"]) < 0.3


def test_mixed_population_matches_the_modulation_ratio_better_than_simple_cells(simple_cells):
    def respond(patches):
        linear = simple_cells(patches)
        return np.hstack([linear[:, :20], np.abs(linear[:, 20:]) / 2])

    name = "Ringach2002-modulation_ratio"
    assert score_v1(respond, 16).properties[name] > score_v1(simple_cells, 16).properties[name] + 0.2


@pytest.mark.parametrize("constant", [0, 2.5])
def test_unresponsive_population_scores_zero(constant):
    result = score_v1(lambda patches: np.full((len(patches), 3), constant), 8)
    assert (result.score, result.n_responsive) == (0, 0)


@pytest.mark.parametrize("scale", [0, [], [12, -1], "12", np.nan])
def test_invalid_scale_raises_value_error(scale, simple_cells):
    with pytest.raises(ValueError, match="pixels_per_degree"):
        score_v1(simple_cells, 16, scale)

from importlib.resources import files

import numpy as np
import pytest
from scipy.stats import wasserstein_distance
from support import create_gabor

from striate import fit_gabors, measure_filters, measure_spectra
from striate.physiology.grouping import measure_grouping
from striate.physiology.recorded import load_filter_distributions, load_recorded_curves, load_unit_distributions


@pytest.mark.parametrize("baseline", [0, 0.5])
@pytest.mark.parametrize("orientation", [0.01, 0.6, 1.57, 2.5])
def test_bandwidths_match_the_analytic_values_of_a_gabor(orientation, baseline):
    spectra = measure_spectra([baseline + create_gabor(32, 15, 16, orientation, 0.2, 1, 3, 4)])
    across, along = np.sqrt(2 * np.log(2)) / (2 * np.pi * np.array([3, 4]))
    assert spectra.frequency[0] == pytest.approx(0.2, abs=0.001)
    assert spectra.orientation[0] == pytest.approx(orientation, abs=0.005)
    assert spectra.frequency_bandwidth[0] == pytest.approx(np.log2((0.2 + across) / (0.2 - across)), abs=0.01)
    assert spectra.orientation_bandwidth[0] == pytest.approx(2 * np.degrees(np.arcsin(along / 0.2)), abs=0.5)


def test_measures_are_in_the_units_of_the_recordings():
    horizontal_stripes = create_gabor(32, 15, 16, np.pi / 2, 0.2, 1, 3, 4)
    comparisons = measure_filters([horizontal_stripes], 30).comparisons
    expected = {
        "length": 2.355 * 4 * 2,
        "aspect_ratio": 4 / 3,
        "peak_frequency": 6,
        "nx": 0.6,
        "ny": 0.8,
        "orientation": 0,
    }
    assert {name: comparisons[name].median for name in expected} == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("name", ["orientation_bandwidth", "peak_frequency", "nx"])
def test_distance_matches_scipy(name, rng):
    cells = load_filter_distributions()[name]
    convert = np.log2 if cells.logarithmic else np.asarray
    edges = convert(cells.edges)
    points = (edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(200) + 0.5) / 200).ravel()
    values = cells.median * np.exp(rng.standard_normal(77))
    expected = wasserstein_distance(convert(values), points, v_weights=np.repeat(cells.counts, 200))
    assert cells.compute_distance(np.append(values, np.nan)) == pytest.approx(expected, rel=0.002)


def test_distance_does_not_saturate_beyond_the_recorded_range():
    filters = [create_gabor(32, 15, 16, 0, 0.2, 1, 3, 5)]
    near, far = (measure_filters(filters, scale).comparisons["length"] for scale in (12, 3))
    assert near.median > near.reference.edges[-1]
    assert far.distance - near.distance == pytest.approx(3 * near.median, rel=1e-3)


def test_recorded_histograms_count_every_cell():
    complex_cells, simple_cells = (load_unit_distributions(kind)["circular_variance"] for kind in ("complex", "simple"))
    assert (complex_cells.counts.sum(), simple_cells.counts.sum()) == (184, 124)
    assert load_filter_distributions()["nx"].counts.tolist() == [3, 22, 42, 12, 0]


def test_package_ships_no_per_cell_table():
    names = [path.name for path in (files("striate.physiology") / "data").iterdir()]
    assert all(name.endswith((".json", ".md")) for name in names)


def test_recorded_phase_curve_starts_at_its_peak():
    curve = load_recorded_curves()["phase"]
    assert curve.species == "cat"
    assert (curve.degrees[0], curve.response[0]) == (0, curve.response.max())


def test_grouping_identifies_the_property_that_the_weights_follow(rng):
    parameters = rng.uniform([4, 4, 0, 0.12], [12, 12, 3.1, 0.35], (120, 4))
    x, _, angle, frequency = parameters.T
    gabors = fit_gabors([create_gabor(16, *row, 0, 2, 2) for row in parameters])
    grouping = measure_grouping(np.array([x > 8, np.cos(2 * angle), frequency, rng.random(120)]), gabors)
    above_chance = [grouping.r2[name] > grouping.chance[name] for name in ("position", "orientation", "scale")]
    np.testing.assert_array_equal(above_chance, np.eye(3, 4, dtype=bool))

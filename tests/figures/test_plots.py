"""Each test reads back from the axes what was drawn, for data with a planted answer."""

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from support import create_gabor

import striate
from striate import figures
from striate.evaluation.populations import PopulationScore
from striate.evaluation.units import Eigenfeatures
from striate.physiology.stimuli import FREQUENCIES, compute_energy_responses
from striate.solvers.posterior import Posterior


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def measures():
    """Vertical stripes at (6, 10) and horizontal stripes at (13, 8), then a flat filter."""
    return striate.measure_filters(
        [
            create_gabor(20, 6, 10, 0.001, 0.25, 0, 2, 4),
            create_gabor(20, 13, 8, np.pi / 2, 0.125, 1, 3, 3),
            np.zeros((20, 20)),
        ]
    )


@pytest.fixture(scope="module")
def tuning():
    """Two simple cells whose frequencies are 1.3 octaves apart."""
    filters = np.array([create_gabor(20, 9.5, 9.5, 1, FREQUENCIES[index], 1, 4, 4).ravel() for index in (7, 16)])
    return striate.probe(lambda patches: patches.reshape(len(patches), -1) @ filters.T, 20, rectify="half")


def get_line(ax, label):
    [line] = [line for line in ax.lines if line.get_label() == label]
    return line.get_xydata().T


def get_colorbar_labels(axes):
    return [child.get_ylabel() for ax in axes for child in ax.child_axes]


def test_axes_may_be_given_none_or_omitted():
    patches = np.ones((2, 3, 3))
    ax = Figure().subplots()
    assert figures.plot_patches(ax, patches) is ax
    assert figures.plot_patches(patches, ax=ax) is ax
    assert not pyplot.get_fignums()
    created = [
        figures.plot_patches(None, patches),
        figures.plot_patches(patches),
        figures.plot_patches(patches=patches),
    ]
    assert [len(ax.images) for ax in created] == [1, 1, 1]
    assert len(pyplot.get_fignums()) == 3


def test_segmentation_creates_its_own_axes():
    ax = figures.plot_segmentation(np.eye(2), np.array([["oak", "oak"], ["oak", "ash"]]))
    assert [text.get_text() for text in ax.get_legend().texts] == ["ash", "oak"]


def test_patches_run_along_rows_with_zero_at_mid_grey():
    [image] = figures.plot_patches(np.array([[[2.0]], [[-3.0]], [[0.0]]]), columns=2).images
    np.testing.assert_array_equal(image.get_array().filled(np.nan)[::2, ::2], [[1, -1], [0, np.nan]])
    assert image.get_clim() == (-1, 1)


def test_needles_follow_the_stripes_and_are_colored_by_weight(measures):
    ax = figures.plot_needles(measures.gabors, 20, np.array([-1.0, 2.0, 2.0]))
    [needles] = ax.collections
    ends = np.sort(needles.get_segments(), axis=1)
    np.testing.assert_allclose(ends, [[[6, 6], [6, 14]], [[10, 8], [16, 8]]], atol=0.02)
    red, _, blue, opacity = needles.get_colors().T
    assert (red > blue).tolist() == [False, True]
    np.testing.assert_allclose(opacity, [0.5, 1], atol=0.01)
    assert ax.yaxis_inverted()
    assert get_colorbar_labels([ax]) == ["weight / largest"]


def test_first_layer_shows_orientation_against_log_frequency(measures):
    axes = figures.plot_first_layer(measures, most=2, columns=1)
    assert axes[0].images[0].get_array().shape == (41, 20)
    expected = [[0, -2], [np.pi / 2, -3], [np.pi, -2], [1.5 * np.pi, -3]]
    np.testing.assert_allclose(axes[2].collections[0].get_offsets(), expected, atol=0.01)


def test_histograms_show_percentages_of_the_cells_and_of_the_good_fits(measures):
    axes = figures.plot_filter_histograms({"_$a^$": measures})
    cells, model = (patch.get_data() for patch in axes[2].patches)
    assert cells.values.sum() == pytest.approx(100)
    assert model.values.tolist() == [0] * 7 + [100]  # The lengths are 35 and 47 minutes of arc.
    assert [text.get_text() for text in axes[1].get_legend().texts] == ["macaque", "_$a^$"]
    axes[1].figure.canvas.draw()


def test_tuning_panels_show_the_mean_of_each_population(tuning):
    energy = striate.probe(compute_energy_responses, 20)
    axes = figures.plot_tuning(tuning, shuffled=energy, energy=energy)
    np.testing.assert_allclose(
        get_line(axes[0], "model"), [np.arange(-16, 16) * 5.625, tuning.orientation.mean(axis=0)]
    )
    np.testing.assert_allclose(get_line(axes[1], "shuffled")[1], 1, atol=0.01)
    np.testing.assert_allclose(get_line(axes[4], "energy unit"), [energy.radii, energy.size.mean(axis=0)])
    assert get_line(axes[1], "cat cell")[1].argmax() == 0
    assert len(axes[7].get_legend().texts) == 5


def test_frequency_curves_are_aligned_before_averaging(tuning):
    octaves, mean = get_line(figures.plot_curve("frequency", tuning), "model")
    assert (octaves[mean.argmax()], mean.max()) == pytest.approx((0, 1))
    assert mean[np.abs(octaves) > 1].max() < 0.3


def test_comparison_overlays_one_line_for_each_label(tuning):
    energy = striate.probe(compute_energy_responses, 12)
    axes = figures.plot_tuning_comparison({"simple": tuning, "no units": None, "complex": energy})
    assert get_line(axes[1], "simple")[1].min() == 0
    assert get_line(axes[1], "complex")[1].min() > 0.9
    np.testing.assert_array_equal(get_line(axes[4], "complex")[0], energy.radii)


def test_pooling_unit_shows_its_strongest_bases_first(measures):
    axes = figures.plot_pooling_unit(measures, np.array([0.2, -0.9, 0]))
    assert [text.get_text() for text in axes[1].texts] == ["-0.90", "0.20"]
    np.testing.assert_allclose(axes[1].images[0].get_array()[:, :20], measures.images[1])


def test_eigenfeatures_show_the_chosen_unit():
    features = Eigenfeatures(np.array([[9.0, 8, 7], [3, 1, -2]]), np.ones((2, 2, 4, 4)), np.array([0, 2]))
    axes = figures.plot_eigenfeatures(features, 1)
    np.testing.assert_array_equal(axes[0].lines[1].get_xydata(), [[1, 3], [2, 1], [3, -2]])
    assert [text.get_text() for text in axes[1].texts] == ["3.00", "-2.00"]


def test_v1_figures_show_the_scores_and_the_property_values():
    result = striate.score_v1(compute_energy_responses, 12)
    control = striate.score_v1(lambda patches: patches[:, 6, 6], 12)
    bars = figures.plot_v1_scores({"units": PopulationScore(result, None, control)}).patches
    assert [bar.get_width() for bar in bars] == [result.score, control.score]
    ax = figures.plot_v1_properties({"units": result})[6]
    assert ax.get_xlabel() == "modulation ratio (F1/F0)"
    assert ax.patches[1].get_data().values[0] == 100
    assert ax.get_title() == f"score {result.properties['Ringach2002-modulation_ratio']:.2f}"


def test_dependence_conditions_the_second_coefficient_on_the_first(rng):
    first = rng.standard_normal(50_000)
    ax = figures.plot_dependence(first, first * rng.standard_normal(50_000))
    histogram = ax.images[0].get_array()
    np.testing.assert_array_equal(histogram.max(axis=0), 1)
    assert histogram[:, 1].sum() > 3 * histogram[:, 6].sum()
    assert get_colorbar_labels([ax]) == ["count / column peak"]


def test_sparsity_histogram_is_in_percent():
    stairs = figures.plot_sparsity({"code": np.array([0.11, 0.91, 0.91, 0.91])}).patches[0].get_data()
    assert {index: value for index, value in enumerate(stairs.values) if value} == {5: 25, 45: 75}


def test_component_puts_each_weight_at_its_fourier_peak(measures):
    axes = figures.plot_component(np.array([1.0, -1.0, 0.5]), measures.gabors, 20)
    np.testing.assert_array_equal(axes[0].images[0].get_array(), [[1, -1], [0.5, 0]])
    [points] = axes[2].collections
    np.testing.assert_allclose(points.get_offsets(), [[0.25, 0], [0, 0.125], [-0.25, 0], [0, -0.125]], atol=0.002)
    assert (points.get_facecolors()[:, 0] > 0.5).tolist() == [True, False, True, False]


def test_posterior_is_ranked_by_prior_variance():
    posterior = Posterior(np.array([[0, 0], [5.0, 6]]), np.array([[1, 1], [0.1, 0.2]]), np.array([[1, 1], [1.0, 4]]))
    axes = figures.plot_posterior(posterior, 1)
    assert get_line(axes[0], "posterior mean")[1].tolist() == [6, 5]
    assert get_line(axes[1], "prior")[1].tolist() == [4, 1]
    assert get_line(axes[1], "posterior")[1].tolist() == [0.2, 0.1]


def test_couplings_are_binned_by_distance_and_angle(measures):
    axes = figures.plot_couplings(0.7 * (1 - np.eye(3)), measures.gabors, 20)
    means = axes[0].collections[0].get_array()
    assert (np.count_nonzero(means), means[5, 2]) == (1, 0.7)  # The good pair is 90° and 7.3 pixels apart.


def test_scale_distribution_reaches_its_largest_weight():
    ax = figures.plot_scales(np.array([0.1, 1, 10]), np.array([0.3, 0.6, 0.1]))
    vertices = ax.collections[0].get_paths()[0].vertices
    assert (*vertices.min(axis=0), *vertices.max(axis=0)) == (0.1, 0, 10, 0.6)


def test_regions_are_outlined_in_the_colors_of_their_points(rng):
    image = rng.standard_normal((40, 80)) * np.repeat([1, 9], 40)
    separation = striate.separate_regions(image, {"magnitude": np.abs}, 6, [(0, 0, 40, 40), (40, 0, 40, 40)], n=200)
    photograph, scatter = figures.plot_regions(separation)
    [points] = scatter.collections
    is_first = np.all(points.get_facecolors()[:, :3] == photograph.patches[0].get_edgecolor()[:3], axis=1)
    expected = separation.projections["magnitude"][separation.labels == 0, 0]
    np.testing.assert_array_equal(np.sort(points.get_offsets()[is_first, 0]), np.sort(expected))
    assert scatter.get_title() == "magnitude: 100%"


def test_history_has_one_panel_for_each_stage():
    axes = figures.plot_history({"stage": np.array(["b", "b", "a"]), "objective": np.array([3.0, 2.0, 9.0])})
    assert [ax.get_title() for ax in axes] == ["b", "a"]
    assert [ax.lines[0].get_xydata().tolist() for ax in axes] == [[[1, 3], [2, 2]], [[3, 9]]]

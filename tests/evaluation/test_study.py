import pickle

import numpy as np
import pytest

import striate
from striate.evaluation.baselines import remove_pooling
from striate.evaluation.budget import StimulusBudget
from striate.evaluation.controls import shuffle_pooling
from striate.evaluation.populations import CODE, LINEAR_AND_ENERGY, UNITS
from striate.evaluation.response_model import sample_indices
from striate.evaluation.units import measure_diversity
from striate.physiology.recorder import ResponseRecorder
from striate.physiology.stimuli import compute_energy_responses, sample_gabors
from striate.physiology.v1_score import score_populations


@pytest.fixture(scope="module")
def study(fitted, photographs):
    before = pickle.dumps(fitted)
    result = striate.study_model(fitted, photographs)
    assert pickle.dumps(fitted) == before
    return result


def test_controls_are_new_models(fitted):
    pooling = fitted.estimator_.pooling_.copy()
    shuffled = shuffle_pooling(fitted).estimator_.pooling_
    np.testing.assert_array_equal(np.sort(shuffled), np.sort(pooling))
    assert not np.array_equal(shuffled, pooling)
    assert remove_pooling(fitted).transform(sample_gabors(2, 8)).shape == (2, 64)
    np.testing.assert_array_equal(fitted.estimator_.pooling_, pooling)


def test_eigenfeatures_decompose_each_unit(study, fitted):
    bases = fitted.estimator_.bases_
    values, vectors = np.linalg.eigh(bases.T @ np.diag(fitted.estimator_.pooling_[3]) @ bases)
    np.testing.assert_allclose(study.units.eigenfeatures.values[3], values[::-1], atol=1e-5)
    leading = fitted.whitener_.inverse_transform(vectors[:, -1:].T).reshape(8, 8)
    np.testing.assert_allclose(np.abs(study.units.eigenfeatures.images[3, 0]), np.abs(leading), atol=1e-3)


def test_scored_populations_are_the_layers_of_transform(study, fitted):
    shuffled = shuffle_pooling(fitted)  # Its units share the recording, and so affect the stimulus positions.

    def respond(patches):
        linear = fitted.transform(patches, layer="linear")[:, sample_indices(64, 8)]
        return np.hstack([linear, fitted.transform(patches, "energy"), shuffled.transform(patches, "energy")])

    assert list(study.v1_scores) == [LINEAR_AND_ENERGY, CODE]
    expected = score_populations(ResponseRecorder(respond, 8, 1, "half"), {"": slice(16)}, [6, 12, 24], 12)[""]
    actual = study.v1_scores[LINEAR_AND_ENERGY].model
    assert actual.n_units == expected.n_units == 48
    assert actual.score == pytest.approx(expected.score, abs=0.005)
    expected = striate.score_v1(fitted.transform, 8, max_positions=4)
    assert study.v1_scores[CODE].model.score == pytest.approx(expected.score, abs=0.005)


def test_each_control_removes_orientation_selectivity(study):
    for population in study.v1_scores.values():
        model, shuffled, random = (
            result.comparisons["Ringach2002-circular_variance"].values.mean()
            for result in (population.model, population.shuffled, population.random)
        )
        assert model < min(shuffled, random) - 0.05


def test_function_is_measured_like_probe_and_score_v1():
    def respond(patches):
        return 2 + compute_energy_responses(patches)

    study = striate.study_model(respond, size=12)
    assert study.units.kind == "complex"
    assert study.units.tuning.orthogonal.max() < 0.05
    assert study.v1_scores[UNITS].model.properties == striate.score_v1(respond, 12).properties
    assert study.bases is None


def test_filters_become_simple_cells_with_a_random_control():
    study = striate.study_model(0.5 + sample_gabors(300, 8))
    assert (study.units.kind, study.n_units, len(study.bases.images), len(study.unit_indices)) == (
        "simple",
        300,
        300,
        256,
    )
    fitted_orientations = study.bases.gabors.orientation[study.unit_indices]
    assert np.median(np.cos(2 * (study.units.tuning.preferred_orientation - fitted_orientations))) > 0.95
    assert study.v1_scores[UNITS].random.score != study.v1_scores[UNITS].model.score


def test_frequency_span_excludes_units_at_the_ends_of_the_grid():
    waves = [np.cos(2 * np.pi * frequency * np.arange(20)) * np.hanning(20) for frequency in (0.01, 0.15, 0.3, 0.49)]
    tuning = striate.probe(lambda patches: patches.mean(axis=1) @ np.transpose(waves), 20, rectify="half")
    diversity = measure_diversity(np.eye(4), tuning)
    assert diversity.n_at_frequency_limit == 2
    assert diversity.frequency_span == pytest.approx(0.9, abs=0.15)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (compute_energy_responses, "size must give"),
        (striate.ICA(), "not a fitted image model|ImageModel"),
        ([1, 2], "filters"),
    ],
)
def test_invalid_model_raises_value_error(model, message):
    with pytest.raises(ValueError, match=message):
        striate.study_model(model)


def test_covariance_model_is_probed_on_a_sample_of_its_units(photographs, monkeypatch):
    budget = StimulusBudget(100, 20, max_code_positions=1, n_search_steps=1, max_units=2)
    monkeypatch.setattr("striate.evaluation.budget._REDUCED_BUDGET", budget)
    estimator = striate.CovarianceModel(12, 5, depth=4, n_inference_steps=10, n_steps=12, random_state=0)
    model = striate.ImageModel(estimator, 3).fit(photographs[:2])
    study = striate.study_model(model, photographs[2:3])
    indices = study.unit_indices
    responses = model.transform(study.best_patches.patches[:, 0])[[0, 1], indices]
    assert indices.tolist() == sample_indices(5, 2).tolist() != [0, 1]
    np.testing.assert_allclose(study.best_patches.responses[:, 0], np.maximum(responses, 0), rtol=0.05)
    np.testing.assert_array_equal(study.units.pooling, model.estimator_.pooling_[indices])
    assert study.v1_scores[CODE].model.n_units == 5
    page = striate.model_page(study)
    assert "A random 2 of the 5 units are probed." in page.subtitle
    assert "stops after 10 steps" in page.subtitle
    [section] = [section for section in page.sections if section.name == "eigenvectors"]
    assert {int(ax.get_title().split()[-1]) for ax in section.create_figure().axes if ax.get_title()} == set(indices)

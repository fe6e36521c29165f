import numpy as np
import pytest
from support import normalize_rows

import striate
from striate.evaluation.unit_stimuli import find_best_patches, find_optimal_stimuli
from striate.physiology.stimuli import sample_gabors


def compute_cosines(first, second):
    return np.vecdot(*(normalize_rows(stack.reshape(len(stack), -1)) for stack in (first, second)))


def test_quadratic_unit_is_driven_most_by_its_leading_eigenvector(rng):
    vectors = np.linalg.qr(rng.standard_normal((144, 3)))[0]
    optimal = find_optimal_stimuli(lambda patches: (patches.reshape(-1, 144) @ vectors) ** 2 @ [2, 1, -1], size=12)
    assert abs(compute_cosines(optimal.stimuli, vectors.T[:1])[0]) > 0.98
    assert optimal.responses[0] == pytest.approx(2 * 144, rel=0.02)
    assert np.square(optimal.stimuli).mean() == pytest.approx(1)


def test_color_filter_is_its_own_optimal_stimulus():
    filters = sample_gabors(3, 8)[:, None] * np.array([1, -1, 0.2])[:, None, None]
    np.testing.assert_allclose(
        compute_cosines(find_optimal_stimuli(filters).stimuli, np.moveaxis(filters, 1, -1)), 1, 1e-5
    )


def test_independent_component_is_driven_most_along_its_filter(photographs):
    model = striate.ImageModel(striate.ICA(n_steps=10, random_state=0), 4).fit(photographs[:2])
    rows = model.preprocess(find_optimal_stimuli(model).stimuli)
    np.testing.assert_allclose(compute_cosines(rows, model.estimator_.filters_), 1, atol=1e-3)
    np.testing.assert_allclose(np.square(rows).mean(axis=1), 1, atol=1e-3)


def test_optimal_stimuli_beat_natural_patches_and_approach_the_full_search(fitted, photographs):
    optimal = find_optimal_stimuli(fitted)
    np.testing.assert_allclose(fitted.transform(optimal.stimuli).diagonal(), optimal.responses, rtol=1e-3)
    best = find_best_patches(fitted, striate.sample_patches(photographs, 8, 2000, random_state=0))
    assert (optimal.responses > best.responses[:, 0]).all()
    ratios = optimal.responses / find_optimal_stimuli(fitted, full_search=True).responses
    assert 0.95 < ratios.min() <= ratios.max() <= 1


def test_best_patches_are_ordered_by_rectified_response():
    patches = np.array([1, -5, 3, 2])[:, None, None] * np.ones((4, 3, 3))

    def respond(patches):
        return patches[:, 0, :2] * [1, -1]

    assert find_best_patches(respond, patches, 2).indices[:, 0].tolist() == [2, 1]
    best = find_best_patches(respond, patches, 2, rectify="abs")
    np.testing.assert_array_equal(best.responses, [[5, 3], [5, 3]])
    np.testing.assert_array_equal(best.patches[0], patches[[1, 2]])


def test_flat_patch_is_not_the_best_patch_of_a_contrast_cause(photographs):
    model = striate.ImageModel(striate.HSBL(n_units=2, n_steps=20, random_state=0), 4).fit(photographs[:2])
    patches = np.vstack([np.zeros((1, 4, 4)), model.sample_patches(photographs[:2], 50, random_state=0)])
    responses = model.transform(patches)
    assert np.abs(responses).argmax(axis=0).min() == 0
    np.testing.assert_array_equal(find_best_patches(model, patches).indices[:, 0], responses.argmax(axis=0))


def test_unresponsive_unit_has_a_blank_stimulus():
    assert not find_optimal_stimuli(lambda patches: np.ones(len(patches)), size=3).stimuli.any()


def test_invalid_input_raises_value_error(fitted, photographs):
    with pytest.raises(ValueError, match=r"patches must have shape \(n, 8, 8\)"):
        find_best_patches(fitted, np.ones((9, 5, 5)))
    with pytest.raises(ValueError, match="at least n_best=6 patches, got 2"):
        find_best_patches(fitted, np.ones((2, 8, 8)))
    mixture = striate.ImageModel(striate.ScaleMixture(n_steps=2), 3).fit(photographs[:1])
    with pytest.raises(ValueError, match=r"ScaleMixture has no units.*OuterProduct"):
        find_optimal_stimuli(mixture)

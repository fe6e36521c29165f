from pathlib import Path

import numpy as np
import pytest
from skimage import data
from sklearn.linear_model import Ridge

import striate
from striate.exceptions import InvalidInputError
from striate.texture.classifier import get_novelty_detector
from striate.texture.novelty import _RIDGE_PENALTY, fit_ridge

RELEASE_CLASSIFIER = Path(__file__).parents[1] / "saved" / "1" / "TextureClassifier.npz"


def test_new_samples_of_trained_classes_are_known(classifier, cut_swatches):
    is_novel = classifier.predict_novelty(cut_swatches(300, 10)[0])
    assert is_novel.dtype == bool
    assert is_novel.mean() <= 0.1


@pytest.mark.parametrize("side", [5, 30, 300])
@pytest.mark.parametrize("value", [0, 200])
def test_blank_images_are_novel(classifier, side, value):
    assert classifier.predict_novelty([np.full((side, side), value, np.uint8)]).tolist() == [True]


def test_other_patterns_are_novel(classifier, rng):
    ramp = np.add.outer(np.arange(100.0), np.arange(100))
    images = [rng.standard_normal((100, 100)), ramp, np.sin(ramp), data.checkerboard()]
    assert classifier.predict_novelty(images).all()


def test_blank_images_are_known_if_they_form_a_class(texture_model, cut_swatches):
    images = [*cut_swatches(0, 3)[0][:3], np.zeros((100, 100)), np.ones((80, 80))]
    classifier = striate.TextureClassifier(texture_model).fit(images, ["brick"] * 3 + ["empty"] * 2)
    assert classifier.predict([np.full((90, 90), 7)]).tolist() == ["empty"]
    assert classifier.predict_novelty([np.full((90, 90), 7)]).tolist() == [False]


def test_held_out_ridge_outputs_match_refitting(rng):
    rows = rng.standard_normal((18, 25))
    rows -= rows.mean(axis=0)
    outputs = np.eye(3)[np.arange(18) % 3]
    groups = rng.integers(6, size=18)
    ridge = Ridge(alpha=_RIDGE_PENALTY * (rows**2).sum(axis=1).mean())
    weights, intercepts, held_out_outputs = fit_ridge(rows, outputs, groups)
    np.testing.assert_allclose(rows @ weights.T + intercepts, ridge.fit(rows, outputs).predict(rows), atol=1e-8)
    for group in np.unique(groups):
        expected = ridge.fit(rows[groups != group], outputs[groups != group]).predict(rows[groups == group])
        np.testing.assert_allclose(held_out_outputs[groups == group], expected, atol=1e-8)


def test_release_classifier_segments_but_cannot_detect_novelty(rng):
    classifier = striate.load(RELEASE_CLASSIFIER)
    image = rng.standard_normal((40, 40))
    assert set(classifier.segment(image).ravel()) <= set(classifier.classes_)
    with pytest.raises(InvalidInputError, match=r"saved by striate 0\.1\.0 .* fit it again"):
        classifier.predict_novelty([image])
    with pytest.raises(InvalidInputError, match="cannot detect unknown textures"):
        classifier.segment(image, unknown_label="?")


def test_small_images_are_allowed_more_sampling_noise(classifier, cut_swatches):
    detector = get_novelty_detector(classifier)
    features = classifier.features_.transform(cut_swatches(300, 6, side=40)[0])
    uncorrected = detector.compute_scores(features, 100 * 100)
    np.testing.assert_array_equal(detector.compute_scores(features, 500 * 500), uncorrected)
    assert (uncorrected > 1).mean() > (classifier.score_novelty(cut_swatches(300, 6, side=40)[0]) > 1).mean()

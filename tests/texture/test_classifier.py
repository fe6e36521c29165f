import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.special import softmax
from skimage import data
from sklearn.exceptions import NotFittedError

import striate
from striate.exceptions import InvalidInputError
from striate.texture.planes import zoom_plane
from striate.texture.training_set import TrainingSet, compute_coordinates, fit_logistic_regression


def test_new_swatches_are_labelled(classifier, cut_swatches):
    assert classifier.score(*cut_swatches(300, 6, side=80)) == 1
    assert classifier.cv_accuracy_ == 1
    np.testing.assert_array_equal(classifier.confusion_, 5 * np.eye(3))


def test_saved_classifier_gives_the_same_outputs(classifier, cut_swatches, tmp_path):
    images, _ = cut_swatches(300, 2)
    striate.save(classifier, tmp_path / "texture.npz")
    loaded = striate.load(tmp_path / "texture.npz")
    np.testing.assert_array_equal(loaded.predict_proba(images), classifier.predict_proba(images))
    np.testing.assert_array_equal(loaded.score_novelty(images), classifier.score_novelty(images))
    np.testing.assert_allclose(loaded.predict_proba(images).sum(axis=1), 1)


def test_weights_do_not_depend_on_folds_or_threads(classifier, cut_swatches):
    other = striate.TextureClassifier(n_folds=0, n_jobs=1).fit(*cut_swatches(0, 5))
    np.testing.assert_array_equal(other.coef_, classifier.coef_)
    assert other.cv_accuracy_ is None


@pytest.mark.parametrize("C", [0.1, 30])
def test_C_multiplies_the_summed_loss(rng, C):
    """The gradient of C · Σ loss + ½‖w‖² is zero at the solution, for rows of unit mean square norm."""
    rows = rng.standard_normal((60, 4))
    rows -= rows.mean(axis=0)
    rows /= np.sqrt((rows**2).sum(axis=1).mean())
    targets = np.arange(60) % 3
    weights, intercepts = fit_logistic_regression(rows, targets, C)
    errors = softmax(rows @ weights.T + intercepts, axis=1) - np.eye(3)[targets]
    np.testing.assert_allclose(weights, -C * errors.T @ rows, atol=0.01 * np.abs(weights).max())


@pytest.mark.parametrize("column_count", [5, 40])
def test_weights_on_coordinates_convert_to_weights_on_features(rng, column_count):
    features = rng.standard_normal((12, column_count)).astype(np.float32)
    center = features.mean(axis=0)
    column_weights = rng.uniform(0.3, 1, column_count).astype(np.float32)
    rows = (features - center) * column_weights
    indices = np.arange(12)
    training_set = TrainingSet(
        rows, compute_coordinates(rows), center, column_weights, indices, indices % 3, np.ones(12)
    )
    expected_weights, expected_intercepts = fit_logistic_regression(rows.astype(float), indices % 3, 10)
    weights, intercepts = training_set.fit_classifier(10)
    np.testing.assert_allclose(
        features @ weights.T + intercepts, rows @ expected_weights.T + expected_intercepts, atol=1e-3
    )


def test_zoomed_copies_give_tolerance_to_scale(texture_model, cut_swatches):
    images, labels = cut_swatches(300, 6)
    zoomed = [zoom_plane(np.float32(image), zoom) for zoom in (0.5, 2) for image in images]
    accuracies = [
        striate.TextureClassifier(texture_model, max_zoom=max_zoom)
        .fit(*cut_swatches(0, 5))
        .score(zoomed, np.tile(labels, 2))
        for max_zoom in (1, 2)
    ]
    assert accuracies[0] < 0.9 < accuracies[1]


@pytest.mark.parametrize("ratio", [1.3, 2])
def test_classes_that_differ_only_in_scale_stay_distinct(texture_model, rng, ratio):
    labels = np.repeat([0, 1, 2], 6)
    training, test = ([ndimage.gaussian_filter(rng.standard_normal((96, 96)), ratio**k) for k in labels] for _ in "ab")
    assert striate.TextureClassifier(texture_model).fit(training, labels).score(test, labels) == 1


def test_rotation_invariant_classifier_labels_rotated_swatches(texture_model, cut_swatches):
    classifier = striate.TextureClassifier(texture_model, rotation_invariant=True).fit(*cut_swatches(0, 3))
    images, labels = cut_swatches(300, 3, side=142)
    for degrees in (20, 45, 90):
        rotated = [ndimage.rotate(image, degrees, reshape=False, order=1)[21:-21, 21:-21] for image in images]
        assert classifier.score(rotated, labels) == 1


def test_color_distinguishes_tints_of_equal_texture_in_arrays_and_files(texture_model, tmp_path):
    tints = {"blue": (0.8, 0.8, 0.85), "neutral": (0.8, 0.8, 0.8), "red": (0.85, 0.8, 0.8)}
    labels = np.repeat(list(tints), 4)
    training, test = (
        [
            np.uint8(data.grass()[top : top + 80, left : left + 80, None] * tint)
            for tint in tints.values()
            for left in range(0, 400, 100)
        ]
        for top in (0, 300)
    )
    paths = [tmp_path / f"{index}.png" for index in range(len(test))]
    for path, image in zip(paths, test, strict=True):
        Image.fromarray(image).save(path)
    classifier = striate.TextureClassifier(texture_model, color=True).fit(training, labels)
    assert classifier.score(test, labels) == 1
    assert classifier.score(paths, labels) == 1
    assert classifier.predict_novelty([test[4], test[4] * [1, 1.3, 1]]).tolist() == [False, True]
    assert striate.TextureClassifier(texture_model).fit(training, labels).score(test, labels) < 0.7


def test_class_of_one_image_is_learned_but_not_cross_validated(texture_model, cut_swatches):
    images, _ = cut_swatches(0, 4)
    classifier = striate.TextureClassifier(texture_model).fit(images[:5], [7, 7, 7, 7, -1])
    assert classifier.confusion_.tolist() == [[0, 0], [0, 4]]
    assert classifier.predict([images[6], images[1]]).tolist() == [-1, 7]
    assert classifier.fit(images[3:5], ["a", "b"]).cv_accuracy_ is None


@pytest.mark.parametrize("image", [np.eye(5), np.zeros((40, 40)), data.grass()[:40, :40]])
def test_identical_images_with_different_labels_give_even_odds(texture_model, image):
    classifier = striate.TextureClassifier(texture_model).fit([image] * 4, [0, 0, 1, 1])
    np.testing.assert_allclose(classifier.predict_proba([image]), 0.5, atol=0.1)
    assert np.isfinite(classifier.score_novelty([image])).all()


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({}, {"labels": ["a", "a"]}, "at least two classes, got one class, 'a'"),
        ({}, {"labels": ["a", "b", "c"]}, "labels must hold one .* each of the 2 images"),
        ({}, {"groups": [1]}, "groups must hold one"),
        ({"max_zoom": 0.5}, {}, "max_zoom must be >= 1, got 0.5"),
        ({"n_folds": 1}, {}, "n_folds must be an integer >= 2, got 1"),
        ({"color": "yes"}, {}, "color must be"),
        ({"model": "hsbl"}, {}, "model must be an ImageModel or None, got 'hsbl'"),
    ],
)
def test_invalid_arguments_raise(photographs, parameters, arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        striate.TextureClassifier(**parameters).fit(photographs[:2], **{"labels": ["a", "b"]} | arguments)


def test_image_smaller_than_a_patch_raises(classifier, photographs):
    with pytest.raises(InvalidInputError, match="image 1 is smaller than one 5×5 patch"):
        classifier.predict([photographs[0], np.eye(3)])


@pytest.mark.parametrize("method", ["predict", "predict_novelty", "segment"])
def test_unfitted_classifier_raises(method):
    with pytest.raises(NotFittedError):
        getattr(striate.TextureClassifier(), method)(np.eye(20))


@pytest.mark.parametrize(
    ("name", "damage"),
    [("coef_", lambda array: array[:, 1:]), ("novelty_/class_means", lambda array: array * np.nan)],
)
def test_file_with_inconsistent_arrays_is_refused(classifier, tmp_path, name, damage):
    striate.save(classifier, tmp_path / "texture.npz")
    with np.load(tmp_path / "texture.npz") as file:
        arrays = dict(file)
    np.savez(tmp_path / "damaged.npz", **arrays | {name: damage(arrays[name])})
    with pytest.raises(InvalidInputError, match=name.split("/")[-1]):
        striate.load(tmp_path / "damaged.npz")

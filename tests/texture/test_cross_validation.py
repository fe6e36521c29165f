import io

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import data

import striate
from striate.texture import classifier as classifier_module
from striate.texture import duplicates
from striate.texture.cross_validation import NEVER_HELD_OUT, assign_folds
from striate.texture.duplicates import find_groups
from striate.texture.features import build_default_model


def cut_tiles(count, side=64):
    """Squares of one photograph that do not overlap."""
    return list(data.gravel().reshape(-1, side, 512 // side, side).swapaxes(1, 2).reshape(-1, side, side)[:count])


def compress_jpeg(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "jpeg", quality=50)
    return np.asarray(Image.open(file))


COPIERS = {
    "identical": np.copy,
    "jpeg": compress_jpeg,
    "mirrored": np.fliplr,
    "upside down": np.flipud,
    "turned": np.rot90,
    "transposed": np.transpose,
    "resized": lambda image: ndimage.zoom(image, 1.5),
    "gamma": lambda image: (image / 255) ** 0.6,
    "shifted": lambda image: np.roll(image, 2, axis=0),
    "colour": lambda image: image[..., None] * [1, 0.8, 0.6],
}


@pytest.mark.parametrize("kind", COPIERS)
def test_copies_share_a_group_and_other_samples_of_the_texture_do_not(kind, monkeypatch):
    monkeypatch.setattr(duplicates, "_BLOCK_ROWS", 7)
    tiles = cut_tiles(20)
    groups = find_groups([*tiles, *map(COPIERS[kind], tiles)], np.zeros(40, int), None)
    np.testing.assert_array_equal(groups, np.tile(np.arange(20), 2))


def test_duplicates_with_random_labels_score_at_chance(texture_model):
    tiles = cut_tiles(45)
    images = [*tiles, *(compress_jpeg(tile[::-1]) for tile in tiles)]
    classifier = striate.TextureClassifier(texture_model).fit(images, np.tile(np.arange(45) % 3, 2))
    assert classifier.confusion_.sum() == 90
    assert classifier.cv_accuracy_ < 0.5


def test_frames_of_one_file_share_a_group_unless_their_labels_differ(tmp_path):
    tiles = np.array(cut_tiles(6))
    tifffile.imwrite(tmp_path / "a.tif", tiles[:2], photometric="minisblack")
    tifffile.imwrite(tmp_path / "b.tif", tiles[2:4], photometric="minisblack")
    tifffile.imwrite(tmp_path / "c.tif", tiles[4:], photometric="minisblack")
    groups = find_groups(striate.read_images(tmp_path), np.array([0, 0, 0, 0, 0, 1]), None)
    assert groups.tolist() == [0, 0, 1, 1, 2, 3]


def test_given_groups_merge_with_duplicates(texture_model):
    tiles = cut_tiles(5)
    classifier = striate.TextureClassifier(texture_model).fit([*tiles, tiles[1]], [0, 0, 0, 1, 1, 0], list("aabcde"))
    assert classifier.groups_.tolist() == [0, 0, 1, 2, 3, 0]


def test_folds_keep_groups_whole_and_spread_each_class(rng):
    groups = np.repeat(np.arange(21), 2)
    targets = groups // 10
    folds = assign_folds(targets, groups, 5, rng)
    np.testing.assert_array_equal(folds[::2], folds[1::2])
    for target in (0, 1):
        assert np.bincount(folds[targets == target]).tolist() == [4] * 5
    assert folds[targets == 2].tolist() == [NEVER_HELD_OUT] * 2


@pytest.mark.parametrize("n_folds", [2, 5])
def test_each_fold_uses_filters_learned_without_its_images(monkeypatch, n_folds):
    tiles = cut_tiles(10)
    fits = []
    validations = []
    fit_model = striate.ImageModel.fit
    compute_confusion = classifier_module.compute_confusion

    def record_fit(model, images):
        fits.append((model, {id(image) for image in images}))
        return fit_model(model, images)

    def record_validation(training_sets, folds, C):
        validations.append((training_sets, folds))
        return compute_confusion(training_sets, folds, C)

    monkeypatch.setattr(striate.ImageModel, "fit", record_fit)
    monkeypatch.setattr(classifier_module, "compute_confusion", record_validation)
    model = build_default_model().set_params(estimator__n_steps=10)
    striate.TextureClassifier(model, n_scales=1, n_folds=n_folds).fit(tiles, np.arange(10) % 2)
    ((training_sets, folds),) = validations
    for fold in range(n_folds):
        training_set = training_sets[fold % len(training_sets)]
        features = training_set.rows[0] + training_set.center
        (seen,) = [
            seen
            for model, seen in fits
            if np.allclose(striate.TextureFeatures(model, 1).fit_transform(tiles[:1])[0], features, atol=1e-4)
        ]
        assert seen.isdisjoint(id(tiles[index]) for index in np.flatnonzero(folds == fold))


def test_samples_of_a_periodic_texture_are_not_duplicates(rng):
    bricks = list(data.brick().reshape(4, 128, 4, 128).swapaxes(1, 2).reshape(-1, 128, 128))
    gratings = [np.sin(0.8 * np.arange(96) + phase) + 0.05 * rng.standard_normal((96, 96)) for phase in range(6)]
    assert find_groups(bricks + gratings, np.zeros(22, int), None).tolist() == list(range(22))

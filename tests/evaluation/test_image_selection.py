import copy

import numpy as np
import pytest
from PIL import Image

import striate
from striate.evaluation.image_selection import draw_patches, hold_out_images, select_images


@pytest.fixture(scope="module")
def model(photographs):
    return striate.ImageModel(striate.ScaleMixture(n_steps=2, random_state=0), 4).fit(photographs[:3])


def test_training_images_are_left_out(model, photographs):
    selection = select_images([image.copy() for image in photographs[1:5]], 4, [model])
    assert selection.names == ("image 2", "image 3")
    assert selection.description == "2 held-out images"
    assert selection.overlap_note.startswith("2 of the 4")


def test_training_images_are_labeled_when_there_are_no_others(model, photographs):
    selection = select_images([*photographs[:2], np.ones((9, 9)), np.eye(3)], 4, [model])
    assert selection.description == "2 images used in training"
    assert "optimistic" in selection.overlap_note


def test_model_without_checksums_does_not_claim_held_out_images(model, photographs):
    released = copy.copy(model)
    del released.image_checksums_
    assert select_images(photographs[:2], 4, [released]).description == "2 images"


def test_comparison_leaves_out_the_training_images_of_every_model(model, photographs):
    other = striate.ImageModel(striate.ScaleMixture(n_steps=2, random_state=0), 4).fit(photographs[5:])
    entries = striate.compare_models({"first": model, "second": other}, photographs, physiology=False)
    assert entries["second"].images.names == ("image 3", "image 4")


def test_files_are_named_without_their_full_path(tmp_path, rng):
    (tmp_path / "photos").mkdir()
    Image.fromarray(rng.integers(256, size=(9, 9), dtype=np.uint8)).save(tmp_path / "photos/a.png")
    np.save(tmp_path / "photos/stack.npy", rng.random((2, 9, 9)))
    names = select_images(tmp_path / "photos", 4, []).names
    assert names == ("photos/a.png", "photos/stack.npy[0]", "photos/stack.npy[1]")
    assert select_images(None, 4, []).description == "8 built-in photographs"


def test_each_patch_is_attributed_to_its_image():
    ramp = np.arange(100.0).reshape(10, 10)
    sample = draw_patches(select_images([ramp, -ramp], 4, []), 4, log=False, n=21)
    np.testing.assert_array_equal(sample.patches[:, 1, 0] < sample.patches[:, 0, 0], sample.image_indices)
    assert np.bincount(sample.image_indices).tolist() == [11, 10]


@pytest.mark.parametrize(
    ("n_images", "fraction", "expected"), [(9, 0.1, []), (30, 0.1, [5, 15, 25]), (30, 0, []), (4, 0.5, [1, 3])]
)
def test_held_out_images_are_evenly_spaced_and_disjoint_from_training(n_images, fraction, expected):
    parts = hold_out_images([np.eye(4) + index for index in range(n_images)], fraction, 4)
    training, held_out = ([int(image.min()) for image in part] for part in parts)
    assert held_out == expected
    assert sorted(training + held_out) == list(range(n_images))


def test_only_usable_image_is_not_held_out():
    images = [np.ones((4, 4)), np.eye(4)]
    assert [len(part) for part in hold_out_images(images, 0.5, 4)] == [2, 0]


def test_no_usable_image_raises_value_error():
    with pytest.raises(ValueError, match="flat or smaller than a 4×4 patch"):
        select_images([np.ones((9, 9)), np.eye(3)], 4, [])

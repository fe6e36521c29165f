"""Reduced, rotated and mirrored copies of training images."""

import pickle

import numpy as np
import pytest

import striate
from striate.images.augmentation import split_sample_images


def test_first_copy_is_the_block_mean(rng):
    image = rng.integers(256, size=(9, 12, 3), dtype=np.uint8)
    original, copy = striate.augment_images([image], 1)
    np.testing.assert_array_equal(original, image)
    np.testing.assert_allclose(copy, image[:8].reshape(4, 2, 6, 2, 3).mean(axis=(1, 3)), atol=1e-3)


def test_copies_of_a_grating_cover_every_orientation_at_twice_the_frequency():
    grating = np.tile(np.cos(0.2 * np.pi * np.arange(128)), (128, 1))
    centers = np.array([copy[20:44, 20:44] for copy in striate.augment_images([grating])[1:]])
    spectra = striate.measure_spectra(centers)
    np.testing.assert_allclose(spectra.frequency, 0.2, atol=0.01)
    assert np.histogram(spectra.orientation % np.pi, 6, (0, np.pi))[0].min() >= 8


def test_copies_stay_non_negative(rng):
    assert min(copy.min() for copy in striate.augment_images([rng.integers(2, size=(30, 40)) > 0], 8)) >= 0


def test_model_recognises_the_originals_and_skips_small_copies(rng):
    images = [rng.random((40, 40)), rng.random((6, 6)), rng.random((1, 9)), rng.random((40, 40))]
    model = striate.ImageModel(striate.SparseCoding(8, n_steps=2), 4).fit(striate.augment_images(images[:3], 2))
    assert model.n_images_ == 4
    assert model.find_training_images(images).tolist() == [True, True, True, False]


def test_sequence_is_the_same_in_another_process():
    images = striate.augment_images(striate.sample_images()[:1], 2)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(images))[-1], images[2])


@pytest.mark.parametrize("n_copies", [0, -1, 2.5])
def test_invalid_count_raises(n_copies):
    with pytest.raises(striate.InvalidInputError, match="n_copies"):
        striate.augment_images([np.eye(4)], n_copies)


def test_sample_images_are_split_without_overlap():
    natural, man_made = split_sample_images()
    assert (len(natural), len(man_made)) == (3, 5)
    assert len({frame.path for frame in (*natural.frames, *man_made.frames)}) == len(striate.sample_images())

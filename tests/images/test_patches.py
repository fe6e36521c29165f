import tracemalloc
from functools import partial

import numpy as np
import pytest

from striate import sample_patches
from striate.images import patches as patches_module
from striate.images.grey import compute_image_checksum
from striate.images.patches import PatchSampler
from striate.runtime.counters import draw_integers


def draw_views(sampler, n, shifts=((0, 0, 0),), progress=0.0, seed=0):
    return sampler.sample_views(slice(0, n), shifts, partial(draw_integers, seed, 0), progress)


def test_a_patch_as_large_as_the_image_is_the_standardised_image(rng):
    image = 5 + 3 * rng.random((9, 9))
    patches = sample_patches([image], 9, 3)
    np.testing.assert_allclose(patches, [(image - image.mean()) / image.std()] * 3, atol=1e-6)


def test_patches_are_crops_from_every_position():
    image = np.arange(42.0).reshape(6, 7)
    patches = np.rint(sample_patches(image, 3, 2000, 0) * image.std() + image.mean())
    assert set(patches[:, 0, 0]) == set(image[:4, :5].ravel())
    assert (patches - patches[:, :1, :1] == image[:3, :3]).all()


def test_every_kind_of_array_gives_the_same_patches(tmp_path, rng):
    image = rng.integers(0, 256, (30, 40), dtype=np.uint8)
    np.save(tmp_path / "a.npy", image)
    expected = sample_patches([image], 5, 50, 1)
    forms = [
        image / 255,
        image * 1e-6,
        image * 1e6,
        image * 1e100,
        image + 1e9,
        image.astype(">f4"),
        np.asfortranarray(image),
    ]
    for form in [*forms, np.load(tmp_path / "a.npy", mmap_mode="r"), np.dstack([image] * 3), image.tolist()]:
        before = np.copy(form)
        np.testing.assert_allclose(sample_patches([form], 5, 50, 1), expected, atol=1e-6)
        np.testing.assert_array_equal(form, before)


def test_log_takes_the_logarithm_and_accepts_zeros(rng):
    image = rng.integers(1, 1000, (12, 12)).astype(float)
    image[0, :2] = 0, 1
    expected = sample_patches([np.log(np.maximum(image, 1))], 12, 1)
    np.testing.assert_allclose(sample_patches([image], 12, 1, log=True), expected, atol=1e-6)
    with pytest.raises(ValueError, match="negative"):
        sample_patches([image - 5], 4, 1, log=True)


def test_small_and_flat_images_are_skipped(rng):
    usable = rng.random((20, 20))
    unusable = [np.full((30, 30), 0.1), rng.random((4, 50))]
    np.testing.assert_array_equal(sample_patches([*unusable, usable], 8, 9, 0), sample_patches([usable], 8, 9, 0))
    with pytest.raises(ValueError, match="flat or smaller than the 8×8 patch"):
        sample_patches(unusable, 8, 9)
    with pytest.raises(ValueError, match=r"image 1 .*NaN"):
        sample_patches([usable, np.full((9, 9), np.inf)], 8, 9)
    with pytest.raises(ValueError, match="GB of memory"):
        sample_patches([usable], 8, 10**13)


def test_views_are_shifted_copies_and_fit_small_images(rng):
    views = draw_views(PatchSampler([rng.random((30, 30))], 6), 20, ((0, 0, 0), (0, 1, 3)))
    np.testing.assert_array_equal(views[:, 0, 1:, 3:], views[:, 1, :-1, :-3])
    views = draw_views(PatchSampler([rng.random((6, 6))], 6), 2, ((0, 0, 0), (0, 1, 3)))
    np.testing.assert_array_equal(views[:, 0], views[:, 1])


def test_training_redraws_flat_patches(rng):
    image = np.zeros((60, 60))
    image[:, :25] = rng.random((60, 25))
    assert np.mean(draw_views(PatchSampler([image], 5), 500).var(axis=(1, 2, 3)) < 1e-4) < 0.02


def test_a_set_larger_than_the_cache_is_all_reached_in_any_order_of_calls(monkeypatch):
    monkeypatch.setattr(patches_module, "CACHE_PIXELS", 4 * 36)
    images = list(np.eye(36)[:20].reshape(20, 6, 6))  # Each image is identified by its one non-zero pixel.

    def draw_indices(sampler, progress):
        return draw_views(sampler, 40, progress=progress).reshape(40, -1).argmax(axis=1).tolist()

    sampler = PatchSampler(images, 6)
    steps = np.arange(20) / 20
    forward = [draw_indices(sampler, progress) for progress in steps]
    assert max(len(set(batch)) for batch in forward) == 4
    assert set(np.ravel(forward)) == set(range(20))
    assert [draw_indices(sampler, progress) for progress in steps[::-1]] == forward[::-1]
    assert len(set(sample_patches(images, 6, 500, 0).reshape(500, -1).argmax(axis=1))) == 20


def test_a_fifty_megapixel_image_takes_bounded_memory(rng):
    image = np.tile(rng.integers(0, 256, (100, 100), dtype=np.uint8), (71, 71))
    tracemalloc.start()
    sample_patches([image], 20, 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 9 * image.size


def test_a_stack_with_ambiguous_axes_is_refused(rng):
    assert sample_patches(rng.random((5, 1, 9, 9)), 9, 2).shape == (2, 9, 9)
    with pytest.raises(ValueError, match=r"\(96, 96, 5\) whose axes are ambiguous"):
        sample_patches(rng.random((96, 96, 5)), 4, 2)


def build_periodic_images(shapes):
    """Return images of period 3, and the sorted values that every 3×3 patch of each one has."""
    codes = np.random.default_rng(0).standard_normal((len(shapes), 3, 3))
    images = [np.tile(code, (rows // 3, columns // 3)) for code, (rows, columns) in zip(codes, shapes, strict=True)]
    signatures = np.sort(codes.reshape(-1, 9))
    return images, (signatures - signatures.mean(axis=1, keepdims=True)) / signatures.std(axis=1, keepdims=True)


def identify_images(patches, signatures):
    distances = np.abs(np.sort(patches.reshape(-1, 1, 9)) - signatures).max(axis=2)
    assert distances.min(axis=1).max() < 1e-5, "a patch belongs to no image"
    return distances.argmin(axis=1)


@pytest.mark.parametrize("large_count", [1, 3])
def test_very_large_images_do_not_displace_the_others_from_the_cache(large_count, monkeypatch, rng):
    monkeypatch.setattr(patches_module, "CACHE_PIXELS", 20 * 81)
    shapes = [(90, 90)] * large_count + [(3 * rng.integers(2, 5), 9) for _ in range(100)]
    images, signatures = build_periodic_images(shapes)
    sampler = PatchSampler(images, 3)
    steps = rng.permutation(len(images)) / len(images)
    batches = [
        identify_images(draw_views(sampler, 300, progress=step, seed=seed), signatures)
        for seed, step in enumerate(steps)
    ]
    assert min(len(set(batch)) for batch in batches) >= 15
    frequencies = np.bincount(np.concatenate(batches)) / 300
    assert len(frequencies) == len(images)
    np.testing.assert_allclose(frequencies, 1, atol=0.35)
    assert len(set(identify_images(sampler.sample_uniformly(3000, rng), signatures))) == len(images)
    assert sampler._cache.pixels.size <= 20 * 81 + 2 * 90 * 90


def test_an_image_that_changes_size_while_streaming_is_refused(monkeypatch, rng):
    monkeypatch.setattr(patches_module, "CACHE_PIXELS", 100)
    images = list(rng.random((4, 9, 9)))
    sampler = PatchSampler(images, 3)
    images[2] = rng.random((9, 8))
    with pytest.raises(ValueError, match="image 2 changed during the run"):
        sampler.sample_uniformly(100, rng)


def test_a_seed_gives_the_patches_of_the_first_release():
    image = np.arange(42.0).reshape(6, 7)
    corners = sample_patches([image, image.T], 3, 6, 0)[:, 0, 0]
    assert np.rint(corners * image.std() + image.mean()).tolist() == [0, 21, 24, 17, 24, 16]


def test_checksums_identify_every_image_by_its_grey_values(rng):
    image = rng.integers(0, 256, (8, 12), dtype=np.uint8)
    forms = [image, np.float32(image / 255), np.asfortranarray(image / 255), np.dstack([image] * 3)]
    others = [image.reshape(12, 8), image // 2, np.zeros((2, 2))]
    checksums = PatchSampler(forms + others, 4, log=True).images.checksums.tolist()
    assert checksums[:4] == [compute_image_checksum(image)] * 4
    assert len(set(checksums)) == 4

import shutil

import numpy as np
import pytest
from PIL import Image

import striate
from striate.exceptions import CheckpointMismatchError
from striate.images import patches, validation
from striate.io.frames import Frame

IMAGE_COUNT = 40


@pytest.fixture
def files(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(patches, "CACHE_PIXELS", 4 * 12 * 16)
    monkeypatch.setattr(validation, "MAX_EAGER_VALUES", 0)
    monkeypatch.setattr(patches, "_MAX_DEFERRED_WINDOWS", 1)
    (tmp_path / "images").mkdir()
    paths = [tmp_path / "images" / f"{index:02}.npy" for index in range(IMAGE_COUNT)]
    for path in paths:
        np.save(path, rng.random((12, 16)))
    return paths


def create_model(n_steps=IMAGE_COUNT):
    return striate.ImageModel(striate.SparseCoding(8, n_steps=n_steps, batch_size=30, random_state=0), 3)


def interrupt_fit(progress):
    if progress.step == 20:
        raise KeyboardInterrupt


def get_late_file(files):
    sampler = patches.PatchSampler(files, 3, allow_deferral=True)
    return files[sampler._cache.order[IMAGE_COUNT - 5]]


def test_few_images_are_decoded_before_the_first_step_and_all_by_the_last(files, monkeypatch):
    decoded = set()
    read_record = Frame.read_record
    monkeypatch.setattr(Frame, "read_record", lambda frame: decoded.add(frame.path) or read_record(frame))
    counts = []
    model = create_model().fit(files, callback=lambda progress: counts.append(len(decoded)))
    assert (counts[0], counts[-1], model.n_images_) == (8, IMAGE_COUNT, IMAGE_COUNT)
    assert model.find_training_images([np.load(path) for path in files]).all()


def test_images_that_a_short_run_never_read_are_recognised_by_their_files(files, rng):
    model = create_model(n_steps=2).fit(files)
    assert model.find_training_images(files).all()
    assert model.find_training_images([np.load(path) for path in files]).sum() == 12
    assert model.is_same_run(model, files)
    np.save(get_late_file(files), rng.random((12, 16)))
    assert not model.is_same_run(model, files)


def test_a_resumed_run_accepts_a_copy_of_the_set_and_refuses_another_image(files, tmp_path, rng):
    checkpoint = tmp_path / "checkpoint.npz"
    expected = create_model().fit(files)
    with pytest.raises(KeyboardInterrupt):
        create_model().fit(files, checkpoint=checkpoint, callback=interrupt_fit)
    copy = shutil.copytree(files[0].parent, tmp_path / "copy")
    np.save(files[7], rng.random((12, 16)))
    with pytest.raises(CheckpointMismatchError, match="other data"):
        create_model().fit(files, checkpoint=checkpoint)
    actual = create_model().fit(copy, checkpoint=checkpoint)
    np.testing.assert_array_equal(actual.basis_images_, expected.basis_images_)
    np.testing.assert_array_equal(actual.image_checksums_, expected.image_checksums_)


@pytest.mark.parametrize("remedy", ["replace", "remove"])
def test_a_run_that_meets_an_invalid_file_is_saved_and_resumes_without_it(remedy, files, tmp_path, rng):
    checkpoint = tmp_path / "checkpoint.npz"
    invalid = get_late_file(files)
    np.save(invalid, np.full((12, 16), np.nan))
    steps = []
    with pytest.raises(ValueError, match=rf"{invalid.name} .*NaN"):
        create_model().fit(invalid.parent, checkpoint=checkpoint, callback=lambda progress: steps.append(progress.step))
    assert len(steps) > 25
    if remedy == "replace":
        np.save(invalid, rng.random((14, 9)))
    else:
        invalid.unlink()
    expected = striate.load(checkpoint).whitener_.components_
    model = create_model().fit(
        invalid.parent, checkpoint=checkpoint, callback=lambda progress: steps.append(progress.step)
    )
    assert steps == list(range(1, IMAGE_COUNT + 1))
    np.testing.assert_array_equal(model.whitener_.components_, expected)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".npy", ".pgm", ".bmp", ".webp"])
def test_a_truncated_file_is_refused_before_training(suffix, files, rng):
    path = files[0].with_name(f"truncated{suffix}")
    pixels = rng.integers(0, 256, (120, 160), dtype=np.uint8)
    np.save(path, pixels) if suffix == ".npy" else Image.fromarray(pixels).save(path)
    path.write_bytes(path.read_bytes()[: -path.stat().st_size // 4])
    with pytest.raises(ValueError, match=f"truncated{suffix}"):
        patches.PatchSampler(path.parent, 3, allow_deferral=True)


def test_rotated_flat_and_small_images_are_handled(files, rng):
    pixels = rng.integers(0, 256, (12, 16), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(files[0].with_suffix(".png"), exif=exif)
    drawn = patches.PatchSampler(files[0].with_suffix(".png"), 12, allow_deferral=True).sample_uniformly(50, rng)
    upright = np.rot90(pixels, -1)
    assert all(
        patch in [upright[row : row + 12].tolist() for row in range(5)]
        for patch in np.rint(drawn * pixels.std() + pixels.mean()).tolist()
    )
    np.save(files[1], np.ones((12, 16)))
    np.save(files[2], rng.random((2, 16)))
    assert create_model().fit(files).n_images_ == IMAGE_COUNT - 2
    with pytest.raises(ValueError, match="every image is flat"):
        create_model().fit([files[1]] * 9)

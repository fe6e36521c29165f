import numpy as np
import pytest
import tifffile
from PIL import Image

import striate
from striate.images import clips as clips_module
from striate.images.clips import find_clips


def standardise(values):
    return (values - values.mean()) / values.std()


def write_frames(directory, names, shape=(8, 8)):
    """Write images whose first pixel is their index in `names`."""
    directory.mkdir(exist_ok=True)
    for index, name in enumerate(names):
        Image.fromarray(np.uint8(index + np.arange(np.prod(shape)).reshape(shape))).save(directory / name)


def list_first_pixels(clips):
    return [[round(255 * float(frame.flat[0])) for frame in clip] for clip in clips]


@pytest.mark.parametrize("color", [False, True])
def test_patches_are_crops_of_the_standardised_clip_from_every_position(color):
    shape = (5, 6, 7, 3)[: 3 + color]
    clip = np.arange(np.prod(shape), dtype=float).reshape(shape)
    patches = striate.sample_patches(clip, 4, 2000, 0, color=color, n_frames=3) * clip.std() + clip.mean()
    patches = np.rint(patches).reshape(2000, -1)
    assert set(patches[:, 0]) == set(np.atleast_1d(clip[:3, :3, :4, 0] if color else clip[:3, :3, :4]).ravel())
    assert (patches - patches[:, :1] == clip[:3, :4, :4].ravel()).all()


def test_colour_channels_share_one_mean_and_scale_and_alpha_is_dropped(rng):
    image = rng.random((6, 6, 4)) * [1, 2, 3, 9]
    for log in (False, True):
        expected = standardise(np.log(image[..., :3]) if log else image[..., :3])
        np.testing.assert_allclose(striate.sample_patches([image], 6, 1, log=log, color=True)[0], expected, atol=1e-5)


def test_grey_images_are_refused_for_colour_patches_unless_one_has_colour(rng):
    grey = rng.random((9, 9))
    for images in ([grey], [np.dstack([grey] * 3)], striate.sample_images()[1:3]):
        with pytest.raises(ValueError, match="color=True requires colour images, but every image is grey"):
            striate.sample_patches(images, 4, 5, color=True)
    patches = striate.sample_patches([grey, rng.random((9, 9, 3))], 4, 200, 0, color=True)
    assert 0.3 < np.mean(np.ptp(patches, axis=3).max(axis=(1, 2)) == 0) < 0.7


def test_every_form_of_a_clip_gives_the_same_patches(tmp_path, rng):
    clip = rng.integers(0, 256, (12, 10, 11), dtype=np.uint8)
    np.save(tmp_path / "clip.npy", clip)
    tifffile.imwrite(tmp_path / "named.tif", clip, imagej=True, metadata={"axes": "TYX"})
    (tmp_path / "frames").mkdir()
    for index, frame in enumerate(clip):
        Image.fromarray(frame).save(tmp_path / "frames" / f"frame{index}.png")
        tifffile.imwrite(tmp_path / "pages.tif", frame, append=True)
    expected = striate.sample_patches(clip, 5, 30, 0, n_frames=4)
    files = [tmp_path / name for name in ("clip.npy", "named.tif", "pages.tif", "frames")]
    for form in [[clip], clip[None], [list(clip)], *files, [striate.read_images(files[0])]]:
        np.testing.assert_allclose(striate.sample_patches(form, 5, 30, 0, n_frames=4), expected, atol=1e-5)


def test_a_hyperstack_has_one_clip_for_each_slice_and_channel(tmp_path):
    stack = np.broadcast_to(np.arange(12, dtype=np.uint8).reshape(3, 2, 2, 1, 1), (3, 2, 2, 8, 8))
    tifffile.imwrite(tmp_path / "stack.tif", stack, imagej=True, metadata={"axes": "TZCYX"})
    assert list_first_pixels(find_clips(tmp_path, n_frames=2)) == [[0, 4, 8], [1, 5, 9], [2, 6, 10], [3, 7, 11]]


def test_numbered_frames_are_cut_at_gaps_names_and_directories(tmp_path):
    write_frames(tmp_path / "a", ["x8.png", "x9.png", "x10.png", "x12.png", "x13.png", "y14.png", "y15.png", "z.png"])
    write_frames(tmp_path / "b", ["y16.png", "y17.png"])
    assert list_first_pixels(find_clips(tmp_path, n_frames=2)) == [[0, 1, 2], [3, 4], [5, 6], [0, 1]]


def test_no_patch_spans_two_files(tmp_path, rng):
    for index in range(3):  # Every frame of a file is the same, and the names count like frames.
        np.save(tmp_path / f"clip{index}.npy", np.tile(rng.random((9, 9)), (5, 1, 1)))
    assert not np.ptp(striate.sample_patches(tmp_path, 4, 500, 0, n_frames=3), axis=1).any()


@pytest.mark.parametrize("length", [3, 6, 7, 13, 100])
def test_a_long_clip_is_split_into_bounded_segments(length, monkeypatch):
    monkeypatch.setattr(clips_module, "MAX_SEGMENT_VALUES", 1)
    segments = find_clips(np.zeros((length, 8, 8)), n_frames=3).segments
    assert np.concatenate(segments).tolist() == list(range(length))
    assert all(3 <= len(segment) <= 6 for segment in segments)


def test_still_images_and_short_clips_are_refused(tmp_path, rng):
    write_frames(tmp_path, ["8023.png", "8024.png", "12003.png", "15004.png", "20008.png"])
    for stills in (tmp_path, striate.sample_images(), rng.random((9, 9)), list(rng.random((5, 9, 9, 3)))):
        with pytest.raises(ValueError, match="requires 2 consecutive frames, but every input is a still image"):
            striate.sample_patches(stills, 4, 5, n_frames=2)
    short = rng.random((3, 9, 9))
    with pytest.raises(ValueError, match="requires 4 consecutive frames, but the longest clip has 3"):
        striate.sample_patches([short, short[:2]], 4, 5, n_frames=4)
    assert striate.sample_patches([short[:2], short], 4, 5, n_frames=3).shape == (5, 3, 4, 4)
    with pytest.raises(ValueError, match="frames of a clip must have one size"):
        striate.sample_patches([[short[0], short[1, :8]]], 4, 5, n_frames=2)
    with pytest.raises(ValueError, match="mixes paths with clips"):
        striate.sample_patches([short, tmp_path], 4, 5, n_frames=2)


def test_numbered_photographs_are_refused_but_a_fast_pan_and_noise_are_not(tmp_path, photographs, rng):
    for index in range(3):
        np.save(tmp_path / f"photo{index}.npy", photographs[index][:200, :200])
        np.save(tmp_path / f"pan{index}.npy", photographs[0][:200, 30 * index : 30 * index + 200])
        np.save(tmp_path / f"noise{index}.npy", rng.random((200, 200)))
    for pattern in ("pan*", "noise*"):
        assert striate.sample_patches(sorted(tmp_path.glob(pattern)), 4, 5, n_frames=2).shape == (5, 2, 4, 4)
    with pytest.raises(ValueError, match=r"photo0\.npy on are still images of unrelated scenes"):
        striate.sample_patches(sorted(tmp_path.glob("photo*")), 4, 5, n_frames=2)


def test_an_image_of_one_colour_is_flat():
    with pytest.raises(ValueError, match="every image is flat"):
        striate.sample_patches([np.ones((9, 9, 3)) * [0.1, 0.5, 0.9]], 4, 5, color=True)

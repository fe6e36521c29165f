import os

import numpy as np
import pytest
from file_support import write_png, write_with_pillow
from PIL import PngImagePlugin
from scipy.io import savemat

from striate import read_images
from striate.images.datasets import find_images
from striate.io.archive import write_archive
from striate.io.outputs import DIRECTORY_MARKER, PNG_SOFTWARE, mark_npy_output

GREY = np.random.default_rng(0).integers(0, 256, (24, 31), dtype=np.uint8)


def test_other_files_are_skipped_and_counted_by_suffix(tmp_path):
    for name in ("b été/.cache/x.png", "@eaDir/a.png/SYNOFILE_THUMB_M.jpg", "#recycle/a.png", "__MACOSX/a.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(b"not an image")
    for name in ("Thumbs.db", ".DS_Store", "._x.jpg", "notes.txt", "1.heic", "b été/2.HEIC"):
        (tmp_path / name).write_bytes(b"not an image")
    (tmp_path / "b été" / "loop").symlink_to(tmp_path)
    np.save(tmp_path / "labels.npy", np.arange(10))
    write_png(tmp_path / os.fsdecode(b"c\xe9.png"), GREY[:9])
    write_with_pillow(tmp_path / "b été" / "x y.JPG", GREY[:8])
    write_png(tmp_path / "a.png", GREY[:7])
    images = read_images(tmp_path)
    assert [len(image) for image in images] == [7, 8, 9]
    assert images.skipped == {".heic": 2, ".db": 1, "": 1, ".jpg": 1, ".txt": 1, ".npy": 1}


def test_a_directory_without_images_lists_what_it_holds(tmp_path):
    (tmp_path / "a.heic").touch()
    with pytest.raises(ValueError, match=r"holds no image \(skipped: 1 \.heic\)"):
        read_images(tmp_path)


def test_outputs_of_striate_are_not_images(tmp_path):
    maps = np.ones((20, 20, 30), np.float32)
    write_png(tmp_path / "a.png", GREY)
    write_archive(tmp_path / "model.npz", {}, {"bases": maps})
    np.save(tmp_path / "maps.npy", maps)
    with (tmp_path / "responses.npy").open("wb") as file:
        np.save(file, maps)
        mark_npy_output(file)
    savemat(tmp_path / "maps.mat", {"maps": maps, "stride": 1.0})
    savemat(tmp_path / "model.mat", {"basis_images": maps, "filter_images": maps, "whitening": GREY})
    info = PngImagePlugin.PngInfo()
    info.add_text("Software", PNG_SOFTWARE)
    write_with_pillow(tmp_path / "figure.png", GREY, pnginfo=info)
    (tmp_path / "clean" / DIRECTORY_MARKER).mkdir(parents=True)
    write_png(tmp_path / "clean/a.png", GREY)
    images = read_images(tmp_path)
    assert [frame.path for frame in images.frames] == [tmp_path / "a.png"]
    assert images.skipped == {".npy": 2, ".mat": 2, ".png": 2, ".npz": 1}
    with pytest.raises(ValueError, match="output of striate"):
        read_images(tmp_path / "responses.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "responses.npy"), maps)
    assert len(read_images(tmp_path / "responses.npy", axes="YXC")) == 30
    assert len(read_images(tmp_path / "model.mat", variable="basis_images")) == 30
    assert len(read_images(tmp_path / "clean")) == 1


def test_an_error_handler_receives_each_unreadable_file(tmp_path):
    write_png(tmp_path / "b.png", GREY)
    (tmp_path / "a.tif").write_bytes(b"II*\0")
    os.mkfifo(tmp_path / "c.png")
    errors = []
    assert len(find_images([tmp_path, tmp_path / "absent"], on_error=errors.append)) == 1
    for name, error in zip(["a.tif", "c.png", "absent"], errors, strict=True):
        assert name in str(error)

import os
import stat

import numpy as np
import pytest
from file_support import write_png

import striate
from striate.exceptions import InputError
from striate.io.archive import read_archive, write_archive
from striate.io.files import check_output, expand_path, write_atomically


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o666])
def test_replacing_a_file_keeps_its_permissions(mode, tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    path.chmod(mode)
    with write_atomically(path) as temporary:
        assert get_mode(temporary) == 0o600
        temporary.write_text("new")
    assert (path.read_text(), get_mode(path)) == ("new", mode)


def test_a_new_file_gets_the_default_permissions(tmp_path):
    (tmp_path / "reference").touch()
    with write_atomically(tmp_path / "a.txt") as temporary:
        temporary.write_text("new")
    assert get_mode(tmp_path / "a.txt") == get_mode(tmp_path / "reference")


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(PermissionError, match=r"a\.txt cannot be written") as raised, write_atomically(path):
        raise PermissionError(13, "Permission denied")
    assert isinstance(raised.value, InputError)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    write_archive("~/a.npz", {"key": 1}, {})
    assert read_archive("~/a.npz")[0]["key"] == 1
    write_png(tmp_path / "home/a.png", np.zeros((3, 4), np.uint8))
    assert striate.read_image("~/a.png").shape == (3, 4)
    with pytest.raises(FileExistsError):
        check_output("~/a.png", overwrite=False)
    assert [entry.name for entry in tmp_path.iterdir()] == ["home"]
    assert expand_path("~no such user.tif").name == "~no such user.tif"


def test_images_under_an_input_directory_are_never_replaced(tmp_path):
    inputs = tmp_path / "in"
    write_archive(inputs / "sub/model.npz", {}, {})
    (inputs / "report.html").touch()
    np.savez(inputs / "sub/data.npz", np.zeros((9, 9)))
    (tmp_path / "symlink.npz").symlink_to(inputs / "sub/data.npz")
    (tmp_path / "hardlink.npz").hardlink_to(inputs / "sub/data.npz")
    for name in ("in/sub/data.npz", "symlink.npz", "hardlink.npz"):
        with pytest.raises(ValueError, match="one of the inputs"):
            check_output(tmp_path / name, True, [inputs])
    for name in ("sub/model.npz", "report.html", "new.npz"):
        assert check_output(inputs / name, True, [inputs]) == inputs / name


def test_an_output_must_be_a_regular_file_in_a_directory(tmp_path):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {".": "is a directory", "pipe": "not a regular file", "file/a": "cannot be written"}.items():
        with pytest.raises(OSError, match=cause):
            check_output(tmp_path / name, overwrite=True)

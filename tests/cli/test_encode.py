"""`striate encode` and `striate export`."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat

import striate
from striate.cli import main
from striate.cli.output_directory import lock_output_file


@pytest.fixture(autouse=True)
def _create_workspace(tmp_path, monkeypatch, photographs, fitted):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.uint8(255 * photographs[0][:50, 40:100])).save("photo.png")
    striate.save(fitted, "model.npz")


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ([], {}),
        (["--layer", "linear"], {"layer": "linear"}),
        (["--layer", "energy", "--no-standardize"], {"layer": "energy", "standardize": False}),
    ],
)
def test_encode_writes_the_same_maps_as_python(options, keywords, fitted):
    expected = fitted.encode(striate.read_image("photo.png"), 3, **keywords)
    for name in ("maps.npy", "maps.mat"):
        assert main(["encode", "model.npz", "photo.png", "--stride", "3", "--out", name, *options]) == 0
    np.testing.assert_array_equal(np.load("maps.npy"), expected)
    np.testing.assert_array_equal(np.load("maps.npy", mmap_mode="r"), expected)
    np.testing.assert_array_equal(loadmat("maps.mat")["maps"], expected)


def test_export_writes_stacks_in_matlab_layout(fitted):
    assert main(["export", "model.npz"]) == 0
    exported = loadmat("model.mat")
    np.testing.assert_array_equal(exported["basis_images"][:, :, 7], fitted.basis_images_[7])
    np.testing.assert_array_equal(exported["filter_images"][:, :, 7], fitted.filter_images_[7])
    np.testing.assert_array_equal(exported["pooling"], fitted.estimator_.pooling_)


def test_outputs_are_not_read_back_as_images():
    for name in ("responses.npy", "responses.mat"):
        assert main(["encode", "model.npz", "photo.png", "--out", name]) == 0
    assert main(["export", "model.npz"]) == 0
    assert len(striate.read_images(".")) == 1


def test_two_runs_cannot_share_an_output(capsys):
    with lock_output_file(Path("maps.npy"), overwrite=False):
        assert main(["encode", "model.npz", "photo.png"]) == 2
    assert "another run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("encode photo.png photo.png", "photo.png is damaged"),
        ("encode whitener.npz photo.png", "whitener.npz is not a fitted image model"),
        ("encode model.npz photo.png --out flat.npy", "flat.npy exists"),
        ("encode model.npz flat.npy --out flat.npy --overwrite", "input"),
        ("encode model.npz photo.png --out maps.txt", "suffix"),
        ("encode model.npz photo.png --stride 0", "--stride"),
        ("encode ica.npz photo.png --layer energy", "--layer energy requires non-negative pooling"),
        ("encode ica.npz photo.png --device cpu", "Omit --device"),
        ("export absent.npz", "absent.npz is not a file"),
        ("export model.npz --out model.txt", "suffix"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(arguments, cause, capsys):
    np.save("flat.npy", np.ones((30, 40)))
    striate.save(striate.Whitener(), "whitener.npz")
    if "ica.npz" in arguments:
        striate.save(striate.ImageModel(striate.ICA(n_steps=5, random_state=0), 3).fit("photo.png"), "ica.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(arguments.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before

"""A missing input is refused, and a command imports only what it needs."""

import json
from pathlib import Path

import numpy as np
import pytest
from skimage import data
from support import run_python

import striate
from striate.cli import main

MISSING_INPUTS = [
    "fit absent",
    "fit image.npy --whitener-from absent",
    "report absent",
    "report hsbl image.npy --photograph absent",
    "compare hsbl absent --images image.npy",
    "compare hsbl numpy:tanh --images absent",
    "measure absent",
    "measure absent.py:respond",
    "encode absent image.npy",
    "encode hsbl absent",
    "reconstruct hsbl image.npy out.npy --mask absent",
    "export absent",
    "denoise absent out.npy",
    "denoise image.npy out.npy --model absent",
    "denoise-fit absent",
    "reproduce garrigues absent",
    "texture fit absent",
    "texture predict absent image.npy",
    "texture predict image.npy absent",
    "texture segment image.npy absent",
]


def run_commands(commands):
    """Run `commands` in a new process. Return the exit code and the error output of each, and the loaded modules."""
    code = f"""
import contextlib, io, json, sys
from striate.cli import main
results = []
for command in {commands!r}:
    with contextlib.redirect_stderr(io.StringIO()) as errors, contextlib.redirect_stdout(io.StringIO()):
        results.append((main(command.split()), errors.getvalue()))
print(json.dumps([results, list(sys.modules)]))"""
    results, modules = json.loads(run_python(code))
    return results, set(modules)


@pytest.fixture(autouse=True)
def image_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("image.npy", data.grass()[:32, :32])


def test_missing_input_is_refused_before_numpy_is_imported():
    results, modules = run_commands(MISSING_INPUTS)
    for command, (exit_code, message) in zip(MISSING_INPUTS, results, strict=True):
        assert exit_code == 2, command
        assert message.startswith("striate: error: absent"), command
    assert "numpy" not in modules
    assert list(Path().iterdir()) == [Path("image.npy")]


def test_help_does_not_check_paths():
    assert main(["encode", "absent", "absent", "--help"]) == 0


def test_export_and_prediction_skip_the_imports_of_training():
    model = striate.ImageModel(striate.SparseCoding(4, n_steps=1), 3)
    images = [data.brick()[:32, :32], data.grass()[:32, :32]]
    striate.save(striate.TextureClassifier(model, n_folds=0).fit(images, ["brick", "grass"]), "texture.npz")
    results, modules = run_commands(["export outer-product", "texture predict texture.npz image.npy"])
    assert [exit_code for exit_code, _ in results] == [0, 0]
    assert not {"numba", "matplotlib", "scipy.stats", "sklearn.linear_model", "torch"} & modules

"""The models that ship with the package, and their names as model arguments."""

from pathlib import Path

import numpy as np
import pytest

import striate
from striate.models.registry import get_model_class
from striate.persistence.pretrained import PRETRAINED_PATHS, resolve_model_path


@pytest.mark.parametrize("name", PRETRAINED_PATHS)
def test_pretrained_model_has_gabor_bases_and_encodes_patches(name):
    model = striate.load_pretrained(name)
    assert type(model.estimator_) is get_model_class(name)
    assert striate.fit_gabors(model.basis_images_[:40]).good.mean() > 0.7
    codes = model.transform(striate.sample_patches(striate.sample_images()[5], model.patch_size, 20, random_state=0))
    assert np.isfinite(codes).all()
    assert codes.any(axis=1).all()


def test_files_total_under_five_megabytes():
    assert sum(path.stat().st_size for path in PRETRAINED_PATHS.values()) < 5e6


def test_each_call_returns_an_independent_model():
    striate.load_pretrained("hsbl").estimator_.pooling_[:] = 0
    assert striate.load_pretrained("hsbl").estimator_.pooling_.any()


@pytest.mark.parametrize("name", ["ica", "../../denoising/default", None, ["hsbl"]])
def test_unknown_name_lists_the_choices(name):
    with pytest.raises(striate.InvalidInputError, match=r"outer-product.*hsbl.*sparse-coding"):
        striate.load_pretrained(name)


def test_existing_file_takes_precedence_over_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolve_model_path(Path("hsbl")) == PRETRAINED_PATHS["hsbl"]
    Path("hsbl").touch()
    assert resolve_model_path(Path("hsbl")).resolve() == (tmp_path / "hsbl").resolve()


def test_directory_with_a_pretrained_name_warns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hsbl").mkdir()
    with pytest.warns(UserWarning, match="Using the pretrained model hsbl"):
        assert resolve_model_path("hsbl") == PRETRAINED_PATHS["hsbl"]


@pytest.mark.parametrize("source", ["hbsl", "hsbl.npz", "run/hsbl"])
def test_missing_file_lists_the_pretrained_names(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(striate.MissingPathError, match="outer-product, hsbl, sparse-coding"):
        resolve_model_path(source)

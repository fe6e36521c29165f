import json
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays as any_array
from saved.make import compute_output
from sklearn.decomposition import PCA

import striate
from striate.io.archive import HEADER, read_archive
from striate.persistence.storage import CLASS_MODULES


@pytest.fixture(scope="module")
def saved(fitted, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.npz"
    striate.save(fitted, path)
    return path


def rewrite_file(saved, path, change):
    with np.load(saved, allow_pickle=False) as file:
        arrays = dict(file)
    header = json.loads(str(arrays[HEADER]))
    change(header, arrays)
    np.savez(path, **arrays | {HEADER: json.dumps(header)})
    return path


def test_the_file_is_plain_arrays_and_json(saved, fitted):
    with np.load(saved, allow_pickle=False) as file:
        header = json.loads(str(file[HEADER]))
        np.testing.assert_array_equal(file["estimator_/bases_"], fitted.estimator_.bases_)
    assert (header["format_version"], header["package_version"]) == (1, striate.__version__)
    assert header["model"]["class"] == "ImageModel"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, arrays: header.update(format_version=99), "format version 99.*upgrade"),
        (lambda header, arrays: header["model"].update({"class": "Popen"}), "Popen"),
        (lambda header, arrays: header.update(model=3), "damaged"),
        (lambda header, arrays: arrays.pop("estimator_/bases_"), "damaged"),
        (lambda header, arrays: arrays.update(extra=np.array([{}])), "pickled"),
    ],
)
def test_altered_files_are_refused(change, message, saved, tmp_path):
    with pytest.raises(ValueError, match=message):
        striate.load(rewrite_file(saved, tmp_path / "bad.npz", change))


def test_pickles_and_missing_files_are_refused(fitted, tmp_path):
    (tmp_path / "model.npz").write_bytes(pickle.dumps(fitted))
    with pytest.raises(ValueError, match="pickled"):
        striate.load(tmp_path / "model.npz")
    with pytest.raises(FileNotFoundError):
        striate.load(tmp_path / "absent.npz")


@given(position=st.floats(0, 1, exclude_max=True), truncate=st.booleans())
def test_damage_anywhere_is_refused_or_harmless(position, truncate, saved, fitted):
    content = bytearray(saved.read_bytes())
    index = int(position * len(content))
    content[index] ^= 0xFF
    path = saved.with_name("damaged.npz")
    path.write_bytes(content[:index] if truncate else content)
    try:
        outcome = striate.load(path).estimator_.get_state()
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert "damaged.npz" in outcome
    else:
        np.testing.assert_equal(outcome, fitted.estimator_.get_state())


def test_a_failed_save_keeps_the_old_file(fitted, tmp_path, monkeypatch):
    def raise_disk_full(file, **arrays):
        file.write(b"half a model")
        raise OSError(28, "No space left on device")

    (tmp_path / "model.npz").write_bytes(b"old model")
    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(OSError, match=r"model\.npz cannot be written \(No space left"):
        striate.save(fitted, tmp_path / "model.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old model"]


@pytest.mark.parametrize("unsupported", [PCA(), striate.ImageModel(PCA()), "model.npz"])
def test_unsupported_object_is_not_saved(unsupported, tmp_path):
    with pytest.raises(ValueError, match="cannot be saved"):
        striate.save(unsupported, tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


SAVED_PATHS = sorted(path for path in Path(__file__).parents[1].glob("saved/*/*.npz") if "." not in path.stem)


def test_every_class_has_a_saved_sample():
    assert {path.stem for path in SAVED_PATHS} == set(CLASS_MODULES)


@pytest.mark.parametrize("path", SAVED_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_earlier_releases_give_their_outputs(path, tmp_path):
    model = striate.load(path)
    with np.load(path.with_suffix(".expected.npz")) as record:
        np.testing.assert_allclose(compute_output(model, record["given"]), record["expected"], rtol=1e-3, atol=1e-3)
    striate.save(model, tmp_path / "again.npz")
    np.testing.assert_equal(read_archive(tmp_path / "again.npz")[1], read_archive(path)[1])


def list_parameter_arrays(path):
    arrays = read_archive(path)[1]
    return [name for name, array in arrays.items() if array.dtype.kind == "f" and "history_" not in name]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("path", SAVED_PATHS, ids=lambda path: path.stem)
def test_one_non_finite_element_in_any_array_is_refused(path, value, tmp_path):
    names = list_parameter_arrays(path)
    assert names
    for name in names:
        damaged = rewrite_file(path, tmp_path / "bad.npz", lambda _, arrays, name=name: np.put(arrays[name], -1, value))
        with pytest.raises(striate.InvalidInputError, match=r"bad\.npz is damaged.*finite"):
            striate.load(damaged)


@pytest.mark.parametrize(
    "path",
    [path for path in SAVED_PATHS if not path.stem.startswith(("Denoiser", "Texture"))],
    ids=lambda path: path.stem,
)
def test_any_array_of_inconsistent_shape_is_refused(path, tmp_path):
    for name in list_parameter_arrays(path):
        for change in (lambda array: array[..., 1:], lambda array: array[None]):
            array = change(read_archive(path)[1][name])
            damaged = rewrite_file(path, tmp_path / "bad.npz", lambda _, arrays, new={name: array}: arrays.update(new))
            with pytest.raises(striate.InvalidInputError, match=r"bad\.npz is damaged.*shape"):
                striate.load(damaged)


def get_fitted(header, name=None):
    fitted = header["model"]["fitted"]
    return fitted if name is None else fitted[name]["fitted"]


@pytest.mark.parametrize(
    ("stem", "change", "message"),
    [
        ("HSBL", lambda header, _: get_fitted(header).update(noise_variance_=np.nan), "noise_variance_.*finite"),
        ("HSBL", lambda header, _: get_fitted(header).update(noise_variance_=-1.0), "noise_variance_ must be positive"),
        ("HSBL", lambda header, _: get_fitted(header).pop("bias_"), "bias_ is missing"),
        ("HSBL", lambda header, _: header["model"]["parameters"].update(sparsity=np.nan), "sparsity must be"),
        ("OuterProduct", lambda header, _: get_fitted(header).pop("pooling_"), "pooling_ is missing"),
        ("OuterProduct", lambda _, arrays: np.put(arrays["pooling_"], 0, -1), "pooling_ must be non-negative"),
        ("ImageModel", lambda header, _: header["model"]["parameters"].update(patch_size=4), "patches of 9 pixels"),
        ("ImageModel", lambda header, _: get_fitted(header).pop("whitener_"), "whitener_ must be"),
        ("ImageModel", lambda header, _: get_fitted(header, "estimator_").clear(), "damaged"),
        ("Whitener", lambda _, arrays: np.put(arrays["explained_variance_"], 0, 0), "must be positive"),
    ],
)
def test_inconsistent_attributes_are_refused(stem, change, message, tmp_path):
    path = next(path for path in SAVED_PATHS if path.stem == stem)
    with pytest.raises(striate.InvalidInputError, match=message):
        striate.load(rewrite_file(path, tmp_path / "bad.npz", change))


def test_model_with_nan_is_not_saved(fitted, tmp_path):
    model = fitted.estimator_.copy_with_state(bases=fitted.estimator_.bases_ * np.nan)
    with pytest.raises(ValueError, match=r"cannot be saved.*bases_"):
        striate.save(model, tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


def test_home_directory_is_expanded(photographs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    model = striate.ImageModel(striate.SparseCoding(5, n_steps=2), 4).fit(photographs[:1], checkpoint="~/c.npz")
    striate.save(model, "~/m.npz")
    striate.export_model(striate.load("~/m.npz"), "~/m.mat")
    striate.export_maps(model, photographs[0], "~/maps.npy", stride=16)
    assert {path.name for path in tmp_path.rglob("*")} == {"home", "c.npz", "m.npz", "m.mat", "maps.npy"}


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | any_array("f4", (2, 3)),
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.tuples(inner, inner)
            | st.dictionaries(st.sampled_from(["array", "class", "é"]), inner)
        ),
        max_leaves=6,
    )
)
def test_any_fitted_value_survives_a_round_trip(saved, value):
    model = striate.Whitener()
    path = saved.with_name("any.npz")
    model.value_ = value
    striate.save(model, path)
    assert type(striate.load(path).value_) is type(value)
    np.testing.assert_equal(striate.load(path).value_, value)


def test_a_kill_during_a_save_keeps_the_old_file(saved, tmp_path):
    code = f"""
import os, signal, numpy, striate
def kill_during_write(file, **arrays):
    file.write(b"half a model")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)
numpy.savez = kill_during_write
striate.save(striate.Denoiser(), {str(tmp_path / "model.npz")!r})"""
    (tmp_path / "model.npz").write_bytes(saved.read_bytes())
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert (tmp_path / "model.npz").read_bytes() == saved.read_bytes()
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["model.npz"]

"""The PyTorch path, compared with NumPy. STRIATE_TEST_DEVICE names the device; the default is the CPU."""

import copy
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from support import compute_kkt_violation, normalize_rows

import striate
from striate.images import patches
from striate.images.patch_format import PatchFormat
from striate.models import outer_product, sparse_coding
from striate.runtime.counters import draw_integers
from striate.runtime.devices import to_device, to_host
from striate.solvers.qp import create_qp_solver

torch = pytest.importorskip("torch")
DEVICE = os.environ.get("STRIATE_TEST_DEVICE", "cpu")
SMALL_SETTINGS = {"batch_size": 120, "n_steps": 12, "random_state": 0}
MODELS = {
    "outer product": striate.OuterProduct(20, 4, max_shift=2, **SMALL_SETTINGS),
    "published recipe": striate.OuterProduct(20, 4, recipe="paper", **SMALL_SETTINGS),
    "sparse coding": striate.SparseCoding(20, 0.5, **SMALL_SETTINGS),
    "HSBL": striate.HSBL(n_units=4, **SMALL_SETTINGS),
    "overcomplete HSBL": striate.HSBL(20, 4, noise_variance=0.1, link="softplus", **SMALL_SETTINGS),
    "covariance": striate.CovarianceModel(20, 4, **SMALL_SETTINGS),
}


@pytest.fixture(autouse=True)
def _tighten_training_tolerance(monkeypatch):
    """At the default tolerance, the CPU and device solvers stop at measurably different points."""
    for module in (outer_product, sparse_coding):
        monkeypatch.setattr(module, "_TRAINING_TOL", 1e-5)


@pytest.mark.parametrize("decay", [0, 1, 8])
def test_the_batched_solver_reaches_its_tolerance(decay, rng):
    B = normalize_rows(rng.standard_normal((60, 20)) * np.logspace(0, -decay, 20))
    A = (B @ B.T) ** 2
    b = 0.1 - (rng.standard_normal((50, 20)) @ B.T) ** 2
    b[0] = 0
    b[1] = 1e6 * b[1]
    Y = to_host(create_qp_solver(to_device(A, DEVICE)).solve(to_device(b, DEVICE), 1e-7))
    assert Y.min() == 0
    assert compute_kkt_violation(A, b, Y).max() <= 1e-7


@pytest.mark.parametrize("name", MODELS)
def test_fit_and_transform_match_numpy(name, photographs):
    host = striate.ImageModel(clone(MODELS[name]), 4).fit(photographs)
    model = clone(host).set_params(estimator__device=DEVICE).fit(photographs)
    for key, expected in host.estimator_.get_state().items():
        # The moments of the causes are in larger units than the unit rows of the other arrays.
        tolerance = 0.15 * np.abs(expected).max() if key in ("cause_means", "cause_covariances") else 0.02
        np.testing.assert_allclose(model.estimator_.get_state()[key], expected, atol=tolerance, err_msg=key)
    test_patches = striate.sample_patches(photographs, 4, 40, 0)
    expected = host.transform(test_patches)
    host.estimator_.set_params(device=DEVICE)
    for actual in (host.transform(test_patches), host.estimator_.transform(host.preprocess(test_patches))):
        assert type(actual) is np.ndarray
        assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)
    rows = host.preprocess(test_patches)
    actual = host.estimator_.coefficients(rows)
    expected = host.estimator_.set_params(device=None).coefficients(rows)
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("layer", ["linear", "energy"])
def test_layers_match_numpy(layer, fitted, photographs):
    model = copy.deepcopy(fitted)
    model.estimator_.set_params(device=DEVICE)
    image = photographs[0][:20, :20]
    np.testing.assert_allclose(model.encode(image, layer=layer), fitted.encode(image, layer=layer), atol=1e-4)


def test_rows_in_float64_and_partial_fit_match_numpy(rng):
    X = rng.laplace(size=(120, 6))
    host = clone(MODELS["outer product"]).fit(X)
    incremental = clone(MODELS["outer product"]).set_params(device=DEVICE)
    for _ in range(12):
        incremental.partial_fit(X)
    np.testing.assert_allclose(incremental.bases_, host.bases_, atol=1e-3)
    np.testing.assert_array_equal(clone(incremental).fit(X).bases_, incremental.bases_)


@pytest.mark.parametrize("patch_format", [PatchFormat(5), PatchFormat(4, color=True, n_frames=3)], ids=str)
def test_streamed_patches_are_extracted_on_the_device(patch_format, monkeypatch, rng):
    monkeypatch.setattr(patches, "CACHE_PIXELS", 5000)
    clips = rng.random((30, 4, 12, 20, 3))
    clips[:, :, :, :14] = [0.1, 0.5, 0.9]  # Most first attempts are flat.
    images = clips if patch_format.n_frames > 1 else clips[:, 0]
    plain, mirrored, meta = (patches.PatchSampler(images, patch_format) for _ in range(3))
    mirrored.copy_to_device(lambda array: to_device(array, DEVICE).clone())
    meta.copy_to_device(partial(to_device, device="meta"))
    assert plain.streams
    shifts = ((0, 0, 0), (1, 1, 2))
    draw = partial(draw_integers, 1, 7)
    for progress in (0, 0.4, 0.9):
        shards = [plain.sample_views(rows, shifts, draw, progress) for rows in (slice(0, 20), slice(20, 50))]
        actual = mirrored.sample_views(slice(0, 50), shifts, draw, progress)
        assert torch.is_tensor(actual)
        np.testing.assert_array_equal(to_host(actual), np.concatenate(shards))
        assert meta.sample_views(slice(0, 50), shifts, draw, progress).shape == actual.shape


def test_the_denoiser_matches_numpy(photographs, rng):
    noisy = photographs[2][:70, :90] + 0.1 * rng.standard_normal((70, 90))
    np.testing.assert_allclose(striate.denoise(noisy, 0.1, device=DEVICE), striate.denoise(noisy, 0.1), atol=2e-3)


def test_a_model_from_a_device_runs_without_pytorch(photographs, tmp_path):
    model = striate.ImageModel(clone(MODELS["HSBL"]).set_params(device=DEVICE), 4).fit(photographs)
    striate.save(model, tmp_path / "model.npz")
    code = """
import sys, numpy, striate
print(striate.load("model.npz").transform(numpy.eye(4)[None]).shape, "torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "(1, 4) False\n"


@pytest.mark.parametrize("device", ["cuda:99", "abacus", "meta"])
def test_unavailable_device_is_refused(device, photographs):
    with pytest.raises(ValueError, match=f"device='{device}' is not available"):
        striate.ImageModel(striate.OuterProduct(device=device)).fit(photographs)
    with pytest.raises(ValueError, match="not available"):
        striate.denoise(photographs[0], 0.1, device=device)

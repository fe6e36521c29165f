"""The arguments of `denoise` and `estimate_noise`: layouts, units, tiles and models."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone

import striate
from striate.denoising import methods


def test_result_does_not_depend_on_units_offset_or_memory_layout(grey, rng):
    noisy = grey[:60, :70] + 20 * rng.standard_normal((60, 70))
    expected = striate.denoise(noisy)
    for scale, offset in ((1e-9, 0), (1e9, 0), (1e-200, 0), (1e200, 0), (1, 1e7)):
        np.testing.assert_allclose((striate.denoise(scale * noisy + offset) - offset) / scale, expected, atol=0.02)
    foreign = np.asfortranarray(noisy.astype(">f4"))
    foreign.flags.writeable = False
    assert striate.denoise(foreign).dtype == foreign.dtype
    np.testing.assert_allclose(striate.denoise(foreign), expected, atol=0.02)
    np.testing.assert_allclose(striate.denoise(np.dstack([noisy] * 3))[..., 1], expected)


def test_channels_are_independent_and_axes_may_come_in_any_order(grey, colour, rng):
    channels = np.stack([grey[:48, :64] + rng.normal(0, sigma, (48, 64)) for sigma in (5, 30, 12)], axis=-1)
    actual = striate.denoise(channels, axes="YXC")
    for index in range(3):
        np.testing.assert_array_equal(actual[..., index], striate.denoise(channels[..., index]))
    noise = striate.estimate_noise(channels, axes="yxc")
    np.testing.assert_allclose(noise.sigma, [5, 30, 12], rtol=0.15)
    np.testing.assert_array_equal(striate.denoise(channels, noise, axes="YXC"), actual)
    noisy = colour[:48, :64] + rng.normal(0, 20, (48, 64, 3))
    np.testing.assert_allclose(striate.denoise(noisy.T, axes="SXY").T, striate.denoise(noisy), atol=1e-3)


def test_tiles_leave_no_seams_and_threads_change_nothing(grey, rng, monkeypatch):
    noisy = grey + 25 * rng.standard_normal(grey.shape)
    expected = striate.denoise(noisy)
    method = methods._select_default_network(1)
    tiled_method = replace(method, tiling=replace(method.tiling, max_side=80))
    monkeypatch.setattr(methods, "_select_default_network", lambda plane_count: tiled_method)
    actual = striate.denoise(noisy, n_jobs=1)
    assert 0 < np.abs(actual - expected).max() < 1
    np.testing.assert_array_equal(striate.denoise(noisy, n_jobs=9), actual)


def test_a_large_image_gets_its_noise_model_from_a_sample_of_windows(grey, rng):
    clean = np.tile(grey, (9, 8))
    assert striate.estimate_noise(clean + rng.normal(0, 12, clean.shape)).sigma == pytest.approx(12, rel=0.04)


@pytest.mark.parametrize("sigma", [None, 0, 25])
@pytest.mark.parametrize("shape", [(9, 9), (40, 50)])
def test_a_constant_image_is_unchanged(sigma, shape):
    np.testing.assert_array_equal(striate.denoise(np.full(shape, 7, np.uint8), sigma), 7)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (5, 3), (2, 2, 3), (7, 7, 2), (6, 9, 1), (33, 32)])
def test_tiny_images_keep_their_shape(shape, rng):
    noisy = 100 + 10 * rng.standard_normal(shape)
    for result in (striate.denoise(noisy), striate.denoise(noisy, 10)):
        assert result.shape == shape
        assert result.std() <= noisy.std() * 1.001


@pytest.mark.parametrize(
    "estimator",
    [
        striate.HSBL(n_units=8, n_steps=100),
        striate.ScaleMixture(n_steps=10),
        striate.SpikeSlabMRF(n_steps=100),
        striate.SparseCoding(64, n_steps=100),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_fitted_model_serves_as_the_prior(estimator, photographs, grey, psnr, rng):
    model = striate.ImageModel(clone(estimator).set_params(random_state=0), 6).fit(photographs[3:])
    clean = grey[:60, :80]
    noisy = clean + 25 * rng.standard_normal(clean.shape)
    assert psnr(striate.denoise(noisy, None, model), clean) > psnr(noisy, clean) + 6
    assert np.isfinite(striate.denoise(noisy[:2, :3], 25, model)).all()


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.eye(9), {"sigma": -1}, "sigma .* got -1"),
        (np.eye(9, dtype=bool), {}, "bool"),
        (np.zeros((0, 9)), {}, "empty"),
        (np.zeros((9, 9, 9)), {}, r"got \(9, 9, 9\).*axes"),
        (np.zeros((9, 9, 9)), {"axes": "YX"}, "one letter for each axis"),
        (np.zeros((9, 9, 9)), {"axes": "YYX"}, "one letter for each axis"),
        (np.zeros((9, 9, 9)), {"axes": "YXS"}, "use C"),
        (np.eye(9), {"mask": np.ones((9, 8))}, r"mask .* got \(9, 8\)"),
        (np.eye(9), {"model": striate.HSBL()}, "ImageModel"),
        (np.eye(9), {"model": striate.Denoiser()}, "not been fitted"),
    ],
)
def test_invalid_input_raises_value_error(image, options, message):
    with pytest.raises(ValueError, match=message):
        striate.denoise(image, **options)


def test_unsuitable_models_raise_value_error(fitted, rng):
    with pytest.raises(ValueError, match="outer-product model cannot denoise"):
        striate.denoise(np.eye(9), 1, fitted)
    colour_model = striate.ImageModel(striate.SparseCoding(4, n_steps=1), 3, color=True).fit([rng.random((20, 20, 3))])
    with pytest.raises(ValueError, match="requires a model of grey still images"):
        striate.denoise(np.eye(9), 1, colour_model)
    with pytest.raises(ValueError, match="3 plane"):
        striate.denoise(rng.random((40, 40, 3)), striate.estimate_noise(rng.random((40, 40))))

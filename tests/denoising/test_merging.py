"""Neighbouring planes along T and Z."""

import numpy as np
import pytest

import striate


@pytest.mark.parametrize(("axes", "sigma"), [("TYX", None), ("ZYX", 25)])
def test_a_static_scene_is_as_good_as_its_denoised_mean(axes, sigma, grey, psnr, rng):
    frames = grey[:96, :128] + rng.normal(0, 25, (8, 96, 128))
    expected = psnr(striate.denoise(frames.mean(axis=0), 25 / np.sqrt(8)), grey[:96, :128])
    assert psnr(striate.denoise(frames, sigma, axes=axes), grey[:96, :128]) > expected - 0.5


def test_a_panning_scene_is_no_worse_than_single_frames(grey, psnr, rng):
    clean = np.stack([grey[:96, 3 * index :][:, :128] for index in range(5)])
    frames = clean + rng.normal(0, 20, clean.shape)
    assert psnr(striate.denoise(frames, axes="TYX"), clean) > psnr(striate.denoise(frames, axes="CYX"), clean) - 0.1


@pytest.mark.parametrize(("side", "contrast"), [(3, 100), (16, 25)])
def test_a_moving_object_leaves_no_ghost(side, contrast, rng):
    clean = np.full((5, 64, 160), 100.0)
    for index in range(5):
        clean[index, 20 : 20 + side, 10 + 29 * index :][:, :side] += contrast
    result = striate.denoise(clean + rng.normal(0, 15, clean.shape), 15, axes="TYX") - 100
    is_object = clean > 100
    assert abs(result[is_object.any(axis=0) & ~is_object].mean()) < 0.03 * contrast
    assert result[is_object].mean() > 0.8 * contrast


def test_repeated_frames_and_missing_frames_add_nothing(grey, rng):
    noisy = grey[:64, :64] + rng.normal(0, 20, (64, 64))
    actual = striate.denoise(np.stack([noisy, noisy, noisy * np.nan]), 20, axes="TYX")
    np.testing.assert_allclose(actual[0], striate.denoise(noisy, 20), atol=1e-3)

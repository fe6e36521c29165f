"""Missing pixels, blanked areas, hot pixels and point sources."""

import numpy as np
import pytest
from scipy.ndimage import binary_dilation

import striate
from striate.denoising.hot_pixels import find_hot_pixels
from striate.denoising.image import run_denoiser


def create_gaps(kind, shape, rng):
    gaps = rng.random(shape) < 0.05 if kind == "scattered" else np.zeros(shape, bool)
    if kind == "block":
        gaps[40:110, 30:120] = True
    return gaps


@pytest.mark.parametrize("kind", ["scattered", "block"])
def test_missing_pixels_are_kept_and_have_no_effect(kind, grey, psnr, rng):
    noisy = np.float32(grey + rng.normal(0, 20, grey.shape))
    gaps = create_gaps(kind, grey.shape, rng)
    expected = striate.denoise(np.where(gaps, np.nan, noisy))
    assert np.isnan(expected[gaps]).all()
    for marker in (0, -9999, np.finfo(np.float32).min, np.inf):
        actual = striate.denoise(np.where(gaps, marker, noisy), mask=~gaps)
        np.testing.assert_array_equal(actual, np.where(gaps, marker, expected))
    nearby = binary_dilation(gaps, iterations=3) & ~gaps
    # Beside a gap, as at the border of an image, half of the context is missing.
    assert psnr(expected[nearby], grey[nearby]) > psnr(striate.denoise(noisy)[nearby], grey[nearby]) - 1.5
    assert striate.estimate_noise(noisy, mask=~gaps).sigma == pytest.approx(20, rel=0.06)


def test_an_image_without_valid_pixels_is_unchanged(rng):
    image = rng.random((40, 40, 3))
    np.testing.assert_array_equal(striate.denoise(image, mask=np.zeros((40, 40), bool)), image)
    assert np.isnan(striate.denoise(image * np.nan, 1)).all()


@pytest.mark.parametrize("width", [3, 80])
def test_a_blank_border_is_kept_and_does_not_hide_the_noise(width, grey, psnr, rng):
    noisy = grey + rng.normal(0, 10, grey.shape)
    framed = np.pad(noisy, width)
    actual = striate.denoise(framed)
    interior = actual[width:-width, width:-width]
    np.testing.assert_array_equal(actual, np.pad(interior, width))
    assert psnr(interior, grey) > psnr(striate.denoise(noisy), grey) - 0.2
    assert striate.estimate_sigma(framed) == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("sigma", [None, 5])
def test_hot_pixels_are_removed_and_counted(sigma, grey, rng):
    clean = grey / 2
    noisy = np.uint16(np.clip(clean + rng.normal(0, 5, clean.shape), 0, None))
    assert run_denoiser(noisy, sigma).hot_pixel_count == 0
    positions = np.s_[::31, ::37]
    noisy[positions] = 1000
    result = run_denoiser(noisy, sigma)
    assert result.hot_pixel_count == noisy[positions].size
    assert np.abs(result.image[positions] - clean[positions]).max() < 25


@pytest.mark.parametrize("width", [0.6, 1.0, 2.0])
@pytest.mark.parametrize("peak", [200, 20_000])
def test_point_sources_keep_their_flux(width, peak, rng):
    rows, columns = np.indices((192, 192)) % 32 - 9
    stars = peak * np.exp(-0.5 * (rows**2 + columns**2) / width**2)
    counts = rng.poisson(100 + stars).astype(float)
    result = run_denoiser(counts)
    aperture = np.hypot(rows, columns) <= 3 * width
    assert result.hot_pixel_count == 0
    assert np.sum(result.image[aperture] - 100) == pytest.approx(np.sum(counts[aperture] - 100), rel=0.03)
    assert result.image[stars < 0.01].std() < counts[stars < 0.01].std() / 2


@pytest.mark.parametrize("gain", [1, 0.37])
@pytest.mark.parametrize("rate", [0.2, 1, 2, 5])
def test_tail_of_photon_counts_is_not_taken_for_hot_pixels(rate, gain, rng):
    counts = rng.poisson(rate, (400, 400))
    counts[99:102, 199:202] = [[0, 1, 2], [0, 60, 0], [0, 0, 1]]
    rows, columns, _ = find_hot_pixels(gain * counts, np.ones(counts.shape, bool))
    assert (100, 200) in zip(rows, columns, strict=True)
    assert len(rows) - 1 <= 2e-5 * counts.size

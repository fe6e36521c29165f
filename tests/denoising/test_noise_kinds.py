"""The shipped weights on each kind of noise, simulated independently of the training simulator."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.ndimage import convolve, gaussian_filter
from skimage import data

import striate
from striate.denoising import denoiser


def compress_jpeg(image, quality):
    buffer = io.BytesIO()
    Image.fromarray(np.uint8(np.clip(np.rint(image), 0, 255))).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def demosaic(image):
    rows, columns = np.indices(image.shape[:2]) % 2
    kernel = np.outer([1, 2, 1], [1, 2, 1])
    masks = [np.float64(rows + columns == channel) for channel in range(3)]
    return np.dstack([convolve(image[..., i] * mask, kernel) / convolve(mask, kernel) for i, mask in enumerate(masks)])


def test_the_shipped_weights_are_under_8_megabytes():
    assert Path(denoiser.__file__).with_name("default.npz").stat().st_size < 8e6


@pytest.mark.parametrize(("sigma", "min_gain"), [(2, 1), (15, 6.5), (25, 8.5), (75, 12.5)])
def test_white_noise_is_measured_and_removed(sigma, min_gain, grey, psnr, rng):
    noisy = grey + sigma * rng.standard_normal(grey.shape)
    with_sigma = psnr(striate.denoise(noisy, sigma), grey)
    assert with_sigma > psnr(noisy, grey) + min_gain
    assert psnr(striate.denoise(noisy), grey) > with_sigma - 0.3
    assert striate.estimate_sigma(noisy) == pytest.approx(sigma, rel=0.06, abs=0.3)
    assert striate.estimate_noise(noisy).sigma == pytest.approx(sigma, rel=0.06, abs=0.4)


@pytest.mark.parametrize(
    ("kind", "min_gain"), [("poisson", 8), ("jpeg", 4.5), ("demosaicked", 6), ("correlated", 3), ("camera", 2)]
)
def test_noise_that_is_not_white_is_removed_without_sigma(kind, min_gain, colour, psnr, rng):
    white = rng.standard_normal(colour.shape)
    noisy = {
        "poisson": lambda: rng.poisson(colour * 200 / 255) * 255 / 200,
        "jpeg": lambda: compress_jpeg(colour + 15 * white, 75),
        "demosaicked": lambda: colour + demosaic(25 * white),
        "correlated": lambda: colour + gaussian_filter(35 * white, (1, 1, 0)),
        "camera": lambda: compress_jpeg(colour + gaussian_filter(demosaic(20 * white), (0.6, 0.6, 0.4)), 92),
    }[kind]()
    assert psnr(striate.denoise(noisy), colour) > psnr(noisy, colour) + min_gain


def test_the_noise_model_follows_intensity_and_frequency(grey, rng):
    poisson = striate.estimate_noise(rng.poisson(np.tile(grey + 5, (2, 2))))
    populated = poisson.pixel_fraction > 0.05
    np.testing.assert_allclose(
        poisson.sigma_by_intensity[populated, 0], np.sqrt(poisson.intensity[populated]), rtol=0.15
    )
    blurred = gaussian_filter(rng.normal(0, 30, grey.shape), 0.8)
    correlated = striate.estimate_noise(grey + blurred)
    assert correlated.sigma == pytest.approx(blurred.std(), rel=0.15)
    assert correlated.sigma_by_band[3, 0] > 4 * correlated.sigma_by_band[0, 0]


@pytest.mark.parametrize("rate", [0.1, 0.5, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("is_sigma_given", [False, True])
def test_dim_photon_counts_keep_their_mean(rate, dtype, is_sigma_given, rng):
    counts = rng.poisson(rate, (128, 128)).astype(dtype)
    result = striate.denoise(counts, np.sqrt(rate) if is_sigma_given else None)
    assert result.mean() == pytest.approx(counts.mean(), rel=0.01)
    assert dtype == np.uint8 or result.std() < counts.std() / 4


def test_a_dark_background_of_photon_counts_is_not_mistaken_for_clipping(grey, rng):
    rates = 0.4 + 30 * (grey / 255) ** 3
    counts = rng.poisson(rates).astype(np.float32)
    dark = rates < 0.6
    assert striate.denoise(counts)[dark].mean() == pytest.approx(counts[dark].mean(), rel=0.15)


@pytest.mark.parametrize(("dtype", "peak"), [(np.uint8, 255), (np.uint16, 4095), (np.int64, 255), (np.float32, 1)])
def test_clipped_gaussian_noise_keeps_dtype_alpha_and_blacks(dtype, peak, psnr, rng):
    clean = data.astronaut()[260:380, 280:420] / 255 * peak
    alpha = rng.integers(2, size=(120, 140, 1)) * peak
    noisy = np.dstack([np.clip(clean + 0.15 * peak * rng.standard_normal(clean.shape), 0, peak), alpha])
    noisy = (noisy if peak == 1 else np.rint(noisy)).astype(dtype)
    result = striate.denoise(noisy)
    assert (result.dtype, result.shape) == (noisy.dtype, noisy.shape)
    np.testing.assert_array_equal(result[..., 3:], alpha)
    assert striate.estimate_sigma(noisy) == pytest.approx(0.15 * peak, rel=0.08)
    assert psnr(result[..., :3], clean, peak) > psnr(noisy[..., :3], clean, peak) + 9
    assert np.mean((result[..., :3] - clean)[clean < 0.02 * peak]) < 0.025 * peak  # Clipping alone adds 0.06.


@pytest.mark.parametrize("name", ["camera", "astronaut", "coffee", "brick", "grass", "gravel", "page"])
def test_clean_photographs_and_textures_hardly_change(name, psnr):
    image = getattr(data, name)()[:320, :320]
    assert psnr(striate.denoise(image), image) > 42


@pytest.mark.parametrize("kind", ["dither", "silhouette", "small text", "large text", "lines"])
def test_text_and_drawings_hardly_change(kind, grey, psnr):
    page = Image.new("L", (200, 160), 255)
    if kind == "dither":
        page = Image.fromarray(np.uint8(grey)).convert("1").convert("L")
    elif kind == "silhouette":
        page = np.uint8(255 * data.horse())
    elif kind == "lines":
        for index in range(30):
            ImageDraw.Draw(page).line((0, 7 * index, 200, 5 * index), 8 * index)
    else:
        text = "The quick brown fox jumps over the lazy dog\n" * 14
        ImageDraw.Draw(page).text((2, 2), text, 0, font_size=11 if kind == "small text" else 22)
    assert psnr(striate.denoise(np.asarray(page)), np.asarray(page)) > 48


def test_the_table_of_a_noise_model_has_a_row_for_each_channel_intensity_and_band(rng):
    noise = striate.estimate_noise(rng.normal(100, [[[2]], [[10]]], (2, 64, 64)), axes="CYX")
    table = noise.to_table()
    assert {len(column) for column in table.values()} == {2 * 8 * 5}
    is_selected = (table["channel"] == 1) & (table["band"] == 3)
    np.testing.assert_array_equal(table["deviation"][is_selected], noise.deviation[1, :, 3, 0])
    np.testing.assert_array_equal(table["intensity"][is_selected], noise.intensity[1])

from dataclasses import replace

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image
from skimage import data

import striate
from striate.denoising import records
from striate.denoising.records import denoise_record
from striate.io.record import ImageRecord

CLEAN = data.chelsea()[100:148, 150:206]
GREY = CLEAN[..., 1]


def add_noise(clean, rng, sigma=15, max_value=255):
    return np.clip(np.rint(clean + rng.normal(0, sigma, clean.shape)), 0, max_value).astype(clean.dtype)


def compute_error(actual, expected):
    return np.sqrt(np.mean(np.square(actual - expected.astype(float))))


def test_zero_sigma_and_bilevel_images_change_nothing():
    record = ImageRecord(GREY, "YX")
    assert denoise_record(record, 0) is record
    bilevel = ImageRecord(GREY > 100, "YX")
    assert denoise_record(bilevel, 0.3) is bilevel


@pytest.mark.parametrize(
    ("photometric", "extra_samples"),
    [
        ("minisblack", ("data",)),
        ("miniswhite", ("straight", "data")),
        ("rgb", ("data", "straight", "data")),
        ("cmyk", ()),
    ],
)
@pytest.mark.parametrize("axes", ["YXS", "SYX"])
def test_every_sample_but_alpha_is_denoised(photometric, extra_samples, axes, rng):
    record = ImageRecord(np.empty(0), axes, photometric, extra_samples)
    noisy = add_noise(np.stack([GREY] * record.sample_count), rng)
    record = replace(record, pixels=np.moveaxis(noisy, 0, axes.index("S")).copy())
    result = np.moveaxis(denoise_record(record, 15).pixels, axes.index("S"), 0)
    np.testing.assert_array_equal(np.moveaxis(record.pixels, axes.index("S"), 0), noisy)
    for index, plane in enumerate(result):
        if index == record.alpha_sample:
            np.testing.assert_array_equal(plane, noisy[index])
        else:
            assert compute_error(plane, GREY) < 10


def test_unrelated_images_of_a_stack_are_denoised_separately(rng):
    stack = np.stack([add_noise(GREY, rng, sigma) for sigma in (5, 25)], axis=-1)
    result = denoise_record(ImageRecord(stack, "YXI")).pixels
    for index in range(2):
        np.testing.assert_array_equal(result[..., index], striate.denoise(stack[..., index]))


def test_results_stay_in_the_valid_range_and_below_premultiplied_alpha(monkeypatch):
    monkeypatch.setattr(records, "denoise_array", lambda array, *_, **__: array + 100)
    twelve_bit = ImageRecord(np.uint16([[10, 4090]]), "YX", max_value=4095)
    assert denoise_record(twelve_bit, 1).pixels.tolist() == [[110, 4095]]
    premultiplied = ImageRecord(np.uint8([[[10, 200], [10, 50], [0, 0]]]), "YXS", extra_samples=("premultiplied",))
    assert denoise_record(premultiplied, 1).pixels.tolist() == [[[110, 200], [50, 50], [0, 0]]]


@pytest.mark.parametrize("nodata", [-9999, np.nan])
def test_nodata_stays_and_does_not_bleed(nodata, rng):
    noisy = add_noise(GREY, rng).astype(np.float32)
    noisy[10:20, 10:20] = nodata
    result = denoise_record(ImageRecord(noisy, "YX", nodata=nodata), 15).pixels
    np.testing.assert_array_equal(result[10:20, 10:20], noisy[10:20, 10:20])
    assert compute_error(result[20:24, 10:20], GREY[20:24, 10:20]) < 15


@pytest.mark.parametrize("marker", [{"nodata": 7}, {"transparent_color": (7,)}])
def test_a_valid_result_never_equals_the_invalid_value(marker, monkeypatch):
    monkeypatch.setattr(records, "denoise_array", lambda array, *_, **__: np.full_like(array, 7))
    assert denoise_record(ImageRecord(np.uint8([[2, 7, 30]]), "YX", **marker), 1).pixels.tolist() == [[6, 7, 8]]


@pytest.mark.parametrize("name", ["gray", "gray_r", "viridis", "jet", "hot"])
def test_the_indices_of_a_lookup_table_are_intensities(name, rng):
    noisy = add_noise(GREY, rng)
    record = ImageRecord(noisy, "YX", "palette", palette=colormaps[name](np.arange(256), bytes=True)[:, :3])
    np.testing.assert_array_equal(denoise_record(record, 15).pixels, striate.denoise(noisy, 15))


@pytest.mark.parametrize("color_count", [16, 256])
def test_a_quantised_photograph_is_denoised_in_colour(color_count, rng):
    image = Image.fromarray(add_noise(CLEAN, rng)).quantize(color_count)
    palette = np.uint8(image.getpalette()).reshape(-1, 3)
    record = ImageRecord(np.asarray(image), "YX", "palette", palette=np.pad(palette, ((0, 256 - len(palette)), (0, 0))))
    result = denoise_record(record, 15)
    assert result.palette is record.palette
    assert compute_error(palette[result.pixels], CLEAN) < 0.95 * compute_error(palette[record.pixels], CLEAN)


def test_palette_pixels_keep_their_alpha(rng):
    palette = rng.integers(0, 256, (60, 4), dtype=np.uint8)
    palette[:, 3] = np.repeat([0, 128, 255], 20)
    record = ImageRecord(rng.integers(0, 60, (30, 30), dtype=np.uint8), "YX", "palette", palette=palette)
    result = denoise_record(record, 60).pixels
    assert np.mean(result != record.pixels) > 0.2
    np.testing.assert_array_equal(palette[result, 3], palette[record.pixels, 3])

import copy
import tracemalloc

import numpy as np
import pytest
from scipy.ndimage import uniform_filter
from skimage.data import brick, camera, chelsea
from skimage.restoration import inpaint_biharmonic
from synthesis_support import ESTIMATORS, PATCH_SIZE, create_clip, fit_model

import striate
from striate.models.reconstruction import inpainting, windows


@pytest.fixture(scope="module")
def image():
    return camera()[120:168, 230:294]


@pytest.fixture
def mask(image, rng):
    return rng.random(image.shape) < 0.5


def compute_psnr(actual, expected):
    return 10 * np.log10(255**2 / (np.mean((np.float64(actual) - expected) ** 2) + 1e-12))


@pytest.mark.parametrize("name", [*ESTIMATORS, "custom"])
def test_every_model_rebuilds_mean_contrast_and_detail(name, image):
    actual = fit_model(name).reconstruct(image)
    assert (actual.shape, actual.dtype) == (image.shape, image.dtype)
    assert actual.mean() == pytest.approx(image.mean(), rel=0.01)
    assert actual.std() == pytest.approx(image.std(), rel=0.05)
    patch_means = uniform_filter(np.float64(image), PATCH_SIZE)
    assert compute_psnr(actual, image) > compute_psnr(patch_means, image) + 4


@pytest.mark.parametrize("name", [*ESTIMATORS, "custom"])
def test_every_model_inpaints_about_as_well_as_biharmonic_interpolation(name, image, mask):
    actual = fit_model(name).reconstruct(image, mask)
    np.testing.assert_array_equal(actual[mask], image[mask])
    assert compute_psnr(actual, image) > compute_psnr(255 * inpaint_biharmonic(image, ~mask), image) - 1


def test_pretrained_hsbl_inpaints_better_than_biharmonic_interpolation(rng):
    model = striate.load_pretrained("hsbl")
    for image in (camera()[100:196, 200:296], brick()[:96, :96]):
        mask = rng.random(image.shape) < 0.5
        baseline = compute_psnr(255 * inpaint_biharmonic(image, ~mask), image)
        assert compute_psnr(model.reconstruct(image, mask), image) > baseline + 0.5


@pytest.mark.parametrize("log", [False, True])
def test_complete_code_with_a_full_rank_whitener_is_lossless(log, image):
    estimator = striate.SubspaceICA(n_steps=2, batch_size=100, random_state=0)
    model = striate.ImageModel(estimator, 4, striate.Whitener(variance=1.0), contrast=True, log=log).fit(image)
    luminance = 1e4 * (image + 1.0) ** 2
    np.testing.assert_allclose(model.reconstruct(luminance), luminance, rtol=2e-3)


def test_result_is_decoded_from_the_code(image):
    """With one patch, the result is the bases weighted by `transform`, at the mean and contrast of the patch."""
    model = fit_model("sparse-coding")
    patch = np.float64(image[20 : 20 + PATCH_SIZE, 20 : 20 + PATCH_SIZE])
    expected = np.tensordot(model.transform([(patch - patch.mean()) / patch.std()])[0], model.basis_images_, 1)
    retained = model.whitener_.components_ @ (patch - patch.mean()).ravel()
    expected = patch.mean() + expected * np.linalg.norm(retained) / np.linalg.norm(expected)
    np.testing.assert_allclose(model.reconstruct(patch), np.clip(expected, patch.min(), patch.max()), rtol=1e-4)


@pytest.mark.parametrize("uses_mask", [False, True])
@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e30, 0), (1, -1e9)])
def test_result_follows_the_units_of_the_image(scale, offset, uses_mask, image, mask):
    model = fit_model("sparse-coding")
    mask = mask if uses_mask else None
    actual = (model.reconstruct(scale * np.float64(image) + offset, mask) - offset) / scale
    np.testing.assert_allclose(actual, model.reconstruct(np.float64(image), mask), atol=0.1)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300, 0])
def test_values_under_the_mask_are_ignored(value, log, image, mask):
    model = fit_model("hsbl", log=log)
    damaged = np.where(mask, np.float64(image), value)
    damaged.flags.writeable = False
    np.testing.assert_array_equal(model.reconstruct(damaged, mask), model.reconstruct(np.float64(image), mask))


def test_large_hole_is_filled_from_its_border():
    ramp = np.add.outer(np.linspace(0, 100, 120), np.linspace(0, 100, 150))
    mask = np.ones(ramp.shape, bool)
    mask[20:100, 30:130] = False
    error = fit_model("hsbl").reconstruct(ramp * mask, mask) - ramp
    assert np.abs(error).max() < 0.25 * np.abs(ramp - ramp.mean())[~mask].max()


@pytest.mark.parametrize("uses_mask", [False, True])
def test_tiles_leave_no_seams(uses_mask, image, mask, monkeypatch):
    model = fit_model("sparse-coding")
    arguments = (np.float64(image), mask if uses_mask else None)
    expected = model.reconstruct(*arguments)
    monkeypatch.setattr(windows, "_TILE_SHAPE", (8, 13, 17))
    actual = model.reconstruct(*arguments)
    assert compute_psnr(actual, expected) > (40 if uses_mask else 70)


def test_result_does_not_depend_on_the_thread_count(rng):
    image = camera()[:100, :140]
    mask = rng.random(image.shape) < 0.5
    model = copy.deepcopy(fit_model("subspace-ica"))
    results = []
    for n_jobs in (1, 3):
        model.estimator_.set_params(n_jobs=n_jobs)
        results.append(model.reconstruct(np.float32(image), mask))
    np.testing.assert_array_equal(*results)


def test_memory_is_a_small_multiple_of_the_image():
    image = np.float32(camera())
    model = copy.deepcopy(fit_model("subspace-ica"))
    model.estimator_.set_params(n_jobs=1)
    model.reconstruct(image[:10, :10])
    tracemalloc.start()
    try:
        model.reconstruct(image, stride=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 0.5 * PATCH_SIZE**2 * image.nbytes


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, ">u2", np.int64, np.float16])
def test_saturated_image_keeps_its_dtype_without_overflow(dtype):
    limit = np.finfo(dtype).max if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max
    image = np.zeros((20, 20), dtype)
    image[:, 9:] = limit
    actual = fit_model("sparse-coding").reconstruct(image)
    assert actual.dtype.name == image.dtype.name
    np.testing.assert_allclose(actual / float(limit), image / float(limit), atol=0.35)


@pytest.mark.parametrize("log", [False, True])
def test_bilevel_drawing_keeps_its_black_and_its_range(log, mask):
    drawing = np.zeros(mask.shape)
    drawing[10:30, 20:50] = 1
    for actual in (fit_model("hsbl", log=log).reconstruct(drawing, valid) for valid in (None, mask)):
        assert 0 <= actual.min() <= actual.max() <= 1
        assert np.abs(actual - drawing).mean() < 0.02


def test_model_without_coefficients_only_inpaints(image, mask):
    model = copy.deepcopy(fit_model("custom"))
    model.estimator_.has_coefficients = False
    with pytest.raises(ValueError, match=r"cannot rebuild an image from its code.*outer-product, sparse-coding"):
        model.reconstruct(image)
    np.testing.assert_array_equal(model.reconstruct(image, mask), fit_model("custom").reconstruct(image, mask))


def test_constant_image_stays_constant(mask):
    image = np.where(mask, 7.0, np.nan)
    np.testing.assert_array_equal(fit_model("hsbl").reconstruct(image, mask), 7)
    np.testing.assert_array_equal(fit_model("hsbl").reconstruct(np.full((9, 9), 7)), 7)


def test_grey_model_processes_each_channel_and_copies_alpha(image, mask):
    model = fit_model("sparse-coding")
    rgba = np.dstack([image, image[::-1], image // 2, image[:, ::-1]])
    expected = np.dstack([*(model.reconstruct(rgba[..., index], mask) for index in range(3)), rgba[..., 3]])
    np.testing.assert_array_equal(model.reconstruct(rgba, mask), expected)


def test_color_model_infers_a_channel_from_the_others(rng):
    image = chelsea()[80:128, 130:194]
    mask = rng.random(image.shape) < 0.5
    model = fit_model("subspace-ica", color=True)
    assert compute_psnr(model.reconstruct(image), image) > 30
    separate = fit_model("subspace-ica").reconstruct(image, mask)
    assert compute_psnr(model.reconstruct(image, mask), image) > compute_psnr(separate, image) + 1


def test_color_inpainting_of_whole_pixels_converges(rng, monkeypatch):
    image = chelsea()[80:128, 130:194]
    mask = rng.random(image.shape[:2]) < 0.5
    model = fit_model("subspace-ica", color=True)
    actual = model.reconstruct(image, mask)
    monkeypatch.setattr(inpainting, "_STEPS_PER_ROUND", 40)
    assert compute_psnr(actual, image) > compute_psnr(model.reconstruct(image, mask), image) - 0.3


def test_color_model_accepts_a_grey_image(image, mask):
    model = fit_model("subspace-ica", color=True)
    assert compute_psnr(model.reconstruct(image), image) > 28
    assert compute_psnr(model.reconstruct(image, mask), image) > 25


def test_space_time_model_infers_a_frame_from_its_neighbours(image):
    clip = create_clip(image, 11)
    model = fit_model("subspace-ica", n_frames=3)
    assert compute_psnr(model.reconstruct(clip), clip) > 28
    mask = np.ones(clip.shape, bool)
    mask[5] = False
    baseline = compute_psnr(clip[[4, 6]].mean(axis=0), clip[5])
    assert compute_psnr(model.reconstruct(clip * mask, mask)[5], clip[5]) > baseline + 1
    with pytest.raises(ValueError, match=r"\(frames, height, width\)"):
        model.reconstruct(image)


@pytest.mark.parametrize(
    ("image", "arguments", "message"),
    [
        (np.zeros(30), {}, r"shape \(height, width\) or"),
        (np.zeros((9, 9, 9)), {}, r"got \(9, 9, 9\)"),
        (np.zeros((4, 9)), {}, "smaller than a 5×5 patch"),
        (np.zeros((9, 9), complex), {}, "real numbers"),
        (np.full((9, 9), np.nan), {}, "81 NaN or infinite values"),
        (np.zeros((9, 9)), {"mask": np.ones((9, 8), bool)}, r"mask must have the image's shape \(9, 9\)"),
        (np.zeros((9, 9)), {"mask": np.zeros((9, 9), bool)}, "at least one pixel"),
        (np.zeros((9, 9)), {"stride": 6}, "stride must be <= the patch size 5"),
        (np.zeros((9, 9)), {"stride": 0}, "stride must be an integer >= 1"),
    ],
)
def test_invalid_input_raises_value_error(image, arguments, message):
    with pytest.raises(striate.InvalidInputError, match=message):
        fit_model("sparse-coding").reconstruct(image, **arguments)

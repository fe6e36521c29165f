import copy
import pickle

import numpy as np
import pytest
from synthesis_support import ESTIMATORS, PATCH_SIZE, create_clip, fit_model, load_color_image

import striate
from striate.images.grey import standardize_image

torch = pytest.importorskip("torch")

LAYER_CASES = [
    *((name, "code") for name in ESTIMATORS),
    *((name, "linear") for name in ("outer-product", "ica", "hsbl", "custom")),
    *((name, "energy") for name in ("outer-product", "topographic-ica")),
]


@pytest.fixture(scope="module", autouse=True)
def _use_one_thread():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="module")
def image():
    return standardize_image(load_color_image())[90:110, 40:66]


def to_batch(image, dtype=torch.float32):
    return torch.tensor(image, dtype=dtype)[None, None]


def assert_maps_match(actual, expected, tolerance=0.01):
    """Compare a tensor of shape (units, ...) with the result of `encode`."""
    actual = actual.detach().movedim(0, -1).numpy()
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("name", "layer"), LAYER_CASES)
def test_maps_equal_encode(name, layer, dtype, image):
    model = fit_model(name)
    maps = model.to_torch(layer, stride=3).to(dtype)(to_batch(image, dtype))
    assert maps.dtype == dtype
    assert_maps_match(maps[0], model.encode(image, 3, layer, standardize=False))


def test_refined_code_of_pretrained_hsbl_equals_encode_at_low_contrast():
    model = striate.load_pretrained("hsbl")
    faint_image = standardize_image(striate.sample_images()[0])[:60, :200] * 0.2
    maps = model.to_torch(stride=20).double()(to_batch(faint_image, torch.float64))
    assert_maps_match(maps[0], model.encode(faint_image, 20, standardize=False))


@pytest.mark.parametrize(("name", "layer"), LAYER_CASES)
def test_first_and_second_derivatives_equal_finite_differences(name, layer, image):
    module = fit_model(name).to_torch(layer).double()
    images = to_batch(image[:PATCH_SIZE, : PATCH_SIZE + 1], torch.float64).requires_grad_()
    assert module(images).any()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        assert torch.autograd.gradcheck(module, images, fast_mode=True)
        assert torch.autograd.gradgradcheck(module, images, fast_mode=True)


@pytest.mark.parametrize(("name", "layer"), LAYER_CASES)
def test_flat_patches_have_finite_derivatives(name, layer, image):
    images = to_batch(image[:PATCH_SIZE, : 2 * PATCH_SIZE])
    images[..., :PATCH_SIZE] = 0.7
    images.requires_grad_()
    maps = fit_model(name).to_torch(layer, stride=PATCH_SIZE)(images)
    (gradient,) = torch.autograd.grad((maps + maps.square()).sum(), images, create_graph=True)
    (second,) = torch.autograd.grad(gradient.square().sum(), images)
    assert gradient.isfinite().all()
    assert second.isfinite().all()
    assert gradient[..., PATCH_SIZE:].any()


@pytest.mark.parametrize("name", ["outer-product", "hsbl"])
def test_float32_gradient_equals_float64_gradient(name, image):
    module = fit_model(name).to_torch(stride=4)
    single, double = (
        torch.func.grad(lambda images: module(images).square().sum())(to_batch(image, dtype))
        for dtype in (torch.float32, torch.float64)
    )
    assert (single - double).norm() < 0.05 * double.norm()


def test_duplicate_bases_do_not_change_the_gradient_of_their_sum(image):
    model = fit_model("sparse-coding")
    doubled = copy.copy(model)
    doubled.estimator_ = model.estimator_.copy_with_state(bases=np.tile(model.estimator_.bases_, (2, 1)))
    expected, actual = (
        torch.autograd.functional.jacobian(lambda images, module=module: module(images).sum(), to_batch(image))
        for module in (model.to_torch(stride=3), doubled.to_torch(stride=3))
    )
    assert (actual - expected).norm() < 0.02 * expected.norm()


def test_batch_equals_single_images(image):
    module = fit_model("outer-product").to_torch(stride=2)
    images = torch.cat([to_batch(image), to_batch(image[::-1].copy())])
    torch.testing.assert_close(module(images), torch.cat([module(images[:1]), module(images[1:])]), atol=1e-3, rtol=0)
    assert module(images[:0]).shape == (0, 10, 8, 11)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_used_module_can_be_copied(duplicate, image):
    module = fit_model("hsbl").to_torch(stride=4)
    expected = module(to_batch(image))
    torch.testing.assert_close(duplicate(module)(to_batch(image)), expected)


def test_module_is_differentiable_after_inference_mode(image):
    module = fit_model("hsbl").to_torch(stride=4).double()
    with torch.inference_mode():
        expected = module(to_batch(image, torch.float64))
    images = to_batch(image, torch.float64).requires_grad_()
    actual = module(images)
    actual.sum().backward()
    torch.testing.assert_close(actual, expected)
    assert images.grad.any()


def test_half_precision_and_autocast_solve_in_float32(image):
    model = fit_model("outer-product")
    expected = model.encode(image, 4, standardize=False)
    assert_maps_match(model.to_torch(stride=4).half()(to_batch(image, torch.float16))[0].float(), expected)
    with torch.autocast("cpu"):
        assert_maps_match(model.to_torch(stride=4)(to_batch(image))[0], expected, 1e-4)


def test_closed_form_layer_stays_on_the_device(image):
    maps = fit_model("outer-product").to_torch("energy").to("meta")(to_batch(image).to("meta"))
    assert (maps.device.type, maps.shape) == ("meta", (1, 10, 16, 22))


def test_module_satisfies_plenoptic():
    plenoptic = pytest.importorskip("plenoptic")
    plenoptic.validate.validate_model(fit_model("outer-product").to_torch())


def test_color_maps_equal_encode():
    model = fit_model("sparse-coding", color=True)
    image = standardize_image(load_color_image(), color=True)[90:110, 40:66]
    maps = model.to_torch(stride=2)(torch.tensor(image).movedim(-1, 0)[None])
    assert_maps_match(maps[0], model.encode(image, 2, standardize=False))


def test_space_time_maps_equal_encode():
    model = fit_model("sparse-coding", color=True, n_frames=2)
    clip = create_clip(standardize_image(load_color_image(), color=True)[90:110, 40:66], 4)
    expected = model.encode(clip, 2, standardize=False)
    module = model.to_torch(stride=2)
    assert_maps_match(module(torch.tensor(clip).movedim(-1, 0)[None])[0], expected)
    concatenated_frames = torch.tensor(clip[:2]).movedim(-1, 1).flatten(0, 1)[None]
    assert_maps_match(module(concatenated_frames)[0], expected[0])


@pytest.mark.parametrize("name", ["outer-product", "hsbl"])
def test_responses_depend_on_contrast(name):
    model = fit_model(name)
    grating = np.tile(np.cos(1.3 * np.arange(12)), (12, 1))
    faint, strong = (model.encode(contrast * grating, standardize=False) for contrast in (0.01, 0.5))
    assert np.linalg.norm(faint - strong) > 0.5 * np.linalg.norm(strong)
    assert_maps_match(model.to_torch()(to_batch(0.5 * grating))[0], strong)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("custom", {}, r"UndeclaredCode model cannot differentiate layer='code'.*outer-product, sparse-coding"),
        ("hsbl", {"layer": "energy"}, "non-negative pooling"),
        ("hsbl", {"layer": "hidden"}, "layer must be one of"),
        ("hsbl", {"stride": 0}, "stride must be an integer >= 1"),
    ],
)
def test_invalid_argument_raises_value_error(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_model(name).to_torch(**arguments)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.zeros(8, 8), r"shape \(n, 1, height, width\)"),
        (torch.zeros(1, 3, 8, 8), r"got \(1, 3, 8, 8\)"),
        (torch.zeros(1, 1, 8, 4), "height and width >= 5"),
        (torch.zeros(1, 1, 8, 8, dtype=torch.uint8), "floating-point tensor, got torch.uint8"),
        (torch.full((1, 1, 8, 8), torch.nan), "finite"),
    ],
)
def test_invalid_images_raise_value_error(images, message):
    with pytest.raises(striate.InvalidInputError, match=message):
        fit_model("sparse-coding").to_torch()(images)

import copy
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_validate

from striate import (
    HSBL,
    ICA,
    ImageModel,
    OuterProduct,
    SparseCoding,
    SubspaceICA,
    Whitener,
    fit_gabors,
    probe,
    sample_patches,
)
from striate.evaluation.controls import shuffle_pooling


def build_tiny_model(**settings):
    return ImageModel(OuterProduct(12, 3, batch_size=100, n_steps=12, random_state=0), 5, **settings)


def test_photographs_give_gabors_and_phase_invariant_units(fitted):
    assert fit_gabors(fitted.basis_images_).good.mean() > 0.5
    tuning = probe(fitted.transform, 8)
    assert tuning.phase_minimum > probe(shuffle_pooling(fitted).transform, 8).phase_minimum + 0.2
    assert np.median(tuning.orthogonal) < 0.1


def test_preprocessing_follows_its_formula(fitted, photographs):
    patches = sample_patches(photographs, 8, 30, 0)
    white = fitted.whitener_.transform((patches - patches.mean(axis=(1, 2), keepdims=True)).reshape(30, -1))
    rows = white / np.sqrt(np.mean(white**2, axis=1, keepdims=True) + 0.1)
    np.testing.assert_allclose(fitted.preprocess(patches), rows, atol=1e-4)
    np.testing.assert_allclose(fitted.transform(patches), fitted.estimator_.transform(rows), atol=1e-2)


def test_filter_images_give_sources_and_basis_images_reconstruct(photographs):
    model = ImageModel(ICA(n_steps=10, random_state=0), 4, Whitener(variance=1)).fit(photographs)
    patches = sample_patches(photographs, 4, 10, 0)
    sources = model.transform(patches)
    np.testing.assert_allclose(np.tensordot(patches, model.filter_images_, ([1, 2], [1, 2])), sources, atol=1e-3)
    centred = patches - patches.mean(axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(np.tensordot(sources, model.basis_images_, 1), centred, atol=1e-4)


def test_flat_patches_have_zero_codes(fitted):
    assert not fitted.transform(np.ones((3, 8, 8)) * np.array([0, 0.3, 1e6])[:, None, None]).any()


def test_the_whitener_depends_on_images_size_and_seed_alone(photographs):
    one = build_tiny_model().fit(photographs)
    other = ImageModel(SparseCoding(5, n_steps=1, random_state=0), 5).fit(photographs)
    np.testing.assert_array_equal(one.whitener_.components_, other.whitener_.components_)
    reused = build_tiny_model(whitener=one.whitener_).fit(photographs[:1])
    np.testing.assert_array_equal(reused.whitener_.components_, one.whitener_.components_)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_the_images_does_not_matter(scale, photographs):
    scaled = build_tiny_model().fit([scale * image.astype(float) for image in photographs])
    np.testing.assert_allclose(
        scaled.estimator_.bases_, build_tiny_model().fit(photographs).estimator_.bases_, atol=1e-3
    )


def test_a_mostly_flat_image_fits(rng):
    logo = np.ones((400, 400))
    logo[200:206, 200:206] = rng.random((6, 6))
    model = build_tiny_model().fit([logo])
    assert model.encode(logo[190:215, 190:215]).any()


def test_maps_hold_the_response_of_each_patch(fitted, photographs):
    image = photographs[0][:150, :211].astype(float)
    maps = fitted.encode(image, 2)
    standardized = (image - image.mean()) / image.std()
    assert maps.shape == (72, 102, 8)
    for row, column in [(0, 0), (5, 31), (71, 101)]:
        patch = standardized[2 * row : 2 * row + 8, 2 * column : 2 * column + 8]
        np.testing.assert_allclose(maps[row, column], fitted.transform(patch[None])[0], atol=1e-2)
    assert fitted.encode(image[:8, :8], 3).shape == (1, 1, 8)


def test_linear_and_energy_layers_follow_their_definitions(fitted, photographs):
    patches = sample_patches(photographs, 8, 30, 0)
    linear = fitted.preprocess(patches) @ fitted.estimator_.bases_.T
    np.testing.assert_allclose(fitted.transform(patches, layer="linear"), linear, atol=1e-5)
    energy = np.sqrt(linear**2 @ fitted.estimator_.pooling_.T)
    np.testing.assert_allclose(fitted.transform(patches, layer="energy"), energy, atol=1e-5)
    np.testing.assert_array_equal(fitted.transform(patches, layer="code"), fitted.transform(patches))


def test_layers_of_subspace_ica_are_its_sources_and_its_code(photographs):
    model = ImageModel(SubspaceICA(3, n_steps=10, random_state=0), 4).fit(photographs)
    patches = sample_patches(photographs, 4, 10, 0)
    expected = np.tensordot(patches, model.filter_images_, ([1, 2], [1, 2]))
    np.testing.assert_allclose(model.transform(patches, "linear"), expected, atol=1e-3)
    np.testing.assert_allclose(model.transform(patches, "energy"), model.transform(patches), atol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "layer", "message"),
    [
        (HSBL(n_units=3), "energy", "HSBL has signed pooling"),
        (SparseCoding(5), "energy", "SparseCoding has no pooling"),
        (SparseCoding(5), "other", "layer must be one of"),
        (SparseCoding(5), None, "layer must be one of"),
    ],
)
def test_unavailable_layer_is_refused(estimator, layer, message, photographs):
    model = ImageModel(clone(estimator).set_params(n_steps=2, random_state=0), 4).fit(photographs[:1])
    with pytest.raises(ValueError, match=message):
        model.transform(np.zeros((1, 4, 4)), layer=layer)
    with pytest.raises(ValueError, match=message):
        model.encode(photographs[0], layer=layer)


@pytest.mark.parametrize(("layer", "n_responses"), [("code", 8), ("linear", 64), ("energy", 8)])
@pytest.mark.parametrize("dtype", [np.float64, np.uint8])
def test_maps_without_standardization_equal_transform(layer, n_responses, dtype, fitted, rng):
    image = (3 * rng.random((12, 15))).astype(dtype)
    maps = fitted.encode(image, 2, layer=layer, standardize=False)
    assert maps.shape == fitted.map_shape(image, 2, layer) == (3, 4, n_responses)
    np.testing.assert_allclose(maps[1, 3], fitted.transform(image[None, 2:10, 6:14], layer)[0], atol=1e-3)
    color = np.stack([image] * 3, axis=-1)
    np.testing.assert_allclose(fitted.encode(color, 2, layer=layer, standardize=False), maps, atol=1e-3)


def test_contrast_matters_only_without_standardization(fitted):
    grating = np.tile(np.sin(np.arange(16.0)), (16, 1))
    weak, strong = (fitted.encode(contrast * grating, layer="energy", standardize=False) for contrast in (0.01, 0.5))
    assert strong.max() > 10 * weak.max()
    np.testing.assert_allclose(fitted.encode(0.01 * grating), fitted.encode(0.5 * grating), atol=1e-3)


def test_clone_keeps_a_fitted_whitener(fitted, photographs):
    model = build_tiny_model(whitener=fitted.whitener_).set_params(patch_size=8)
    cloned = clone(clone(model))
    assert cloned.whitener is not fitted.whitener_
    np.testing.assert_array_equal(cloned.whitener.components_, fitted.whitener_.components_)
    results = cross_validate(model, photographs[:2], cv=2, scoring=lambda *_: 0, return_estimator=True)
    for fold_model in results["estimator"]:
        np.testing.assert_array_equal(fold_model.whitener_.components_, fitted.whitener_.components_)
    assert not hasattr(clone(fitted), "estimator_")


def test_training_images_are_recognised_by_their_pixels(photographs):
    images = [photographs[0], np.zeros((20, 20)), photographs[1]]
    model = build_tiny_model(log=True).fit(images)
    candidates = [photographs[1].astype(float), photographs[2], photographs[0][::-1], np.asfortranarray(photographs[0])]
    assert model.find_training_images(candidates).tolist() == [True, False, False, True]
    assert build_tiny_model(log=True).is_same_run(model, images)
    assert not build_tiny_model(log=True).is_same_run(model, images[::-1])
    assert not build_tiny_model().is_same_run(model, images)
    del model.image_checksums_
    assert model.find_training_images(candidates) is None
    assert build_tiny_model(log=True).is_same_run(model, images)
    assert not build_tiny_model(log=True).is_same_run(model, photographs[2:4])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_a_forked_child_get_the_same_result(fitted, photographs):
    model = copy.deepcopy(fitted)
    patches = sample_patches(photographs, 8, 1500, 0)
    model.estimator_.n_jobs = 2
    expected = model.transform(patches)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.transform, [patches] * 8))
    with multiprocessing.get_context("fork").Pool(1) as children:
        results.append(children.apply_async(model.transform, [patches]).get(60))
    np.testing.assert_array_equal(results, [expected] * 9)


def test_invalid_input_raises_and_leaves_a_fitted_model_unchanged(fitted, rng):
    model = copy.deepcopy(fitted)
    with pytest.raises(ValueError, match="too few for 64 dimensions"):
        model.fit([rng.random((10, 10))])
    np.testing.assert_array_equal(model.basis_images_, fitted.basis_images_)
    with pytest.raises(ValueError, match=r"\(n, 8, 8\)"):
        model.transform(np.zeros((2, 9, 9)))
    with pytest.raises(ValueError, match="NaN"):
        model.transform(np.full((2, 8, 8), np.nan))
    with pytest.raises(ValueError, match="smaller than"):
        model.encode(np.zeros((7, 30)))
    with pytest.raises(ValueError, match="GB of memory"):
        ImageModel(OuterProduct(10**7)).fit([rng.random((99, 99))])
    with pytest.raises(ValueError, match="whitener is for patches of 64 pixels"):
        build_tiny_model(whitener=fitted.whitener_).fit([rng.random((99, 99))])

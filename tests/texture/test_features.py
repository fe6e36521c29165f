import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from scipy.linalg import logm
from skimage import data
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import striate


def compute_features(model, images, **parameters):
    return striate.TextureFeatures(model, **parameters).fit_transform(images)


def test_finest_scale_matches_dense_reference(texture_model):
    image = data.gravel()[:90, :131].astype(float)
    patches = sliding_window_view((image - image.mean()) / image.std(), (5, 5))[::2, ::2].reshape(-1, 5, 5)
    filters = texture_model.estimator_.filters_
    responses = texture_model.preprocess(patches) @ (filters / np.linalg.norm(filters, axis=1, keepdims=True)).T
    rectified = np.maximum(np.hstack([responses, -responses]), 0).astype(float)
    moments = rectified.T @ rectified
    logarithm = logm(moments / moments.diagonal().mean() + 0.01 * np.eye(64))
    expected = (logarithm * np.where(np.eye(64), 1, np.sqrt(2)))[np.triu_indices(64)]
    np.testing.assert_allclose(compute_features(texture_model, [image], n_scales=1)[0], expected, atol=2e-3)


def test_features_ignore_brightness_and_contrast(texture_model):
    image = data.grass()[:100, :80]
    original, dimmed = compute_features(texture_model, [image, 0.01 * image + 3])
    np.testing.assert_allclose(dimmed, original, atol=1e-3)


@pytest.mark.parametrize("parameters", [{}, {"rotation_invariant": True, "color": True}])
def test_uniform_and_single_patch_images_have_finite_features(texture_model, parameters):
    assert np.isfinite(compute_features(texture_model, [np.zeros((9, 9)), np.eye(5)], **parameters)).all()


def test_rotation_invariant_features_are_exact_under_quarter_turns(texture_model):
    image = data.brick()[:65, :65]
    original, turned = compute_features(texture_model, [image, np.rot90(image)], n_scales=1, rotation_invariant=True)
    np.testing.assert_allclose(turned, original, atol=2e-3)


@pytest.mark.parametrize("degrees", [15, 45, 100])
def test_rotation_invariance_reduces_the_effect_of_any_angle(texture_model, degrees):
    image = data.brick()[:200, :200].astype(float)
    pair = [image[30:-30, 30:-30], ndimage.rotate(image, degrees, reshape=False)[30:-30, 30:-30]]
    default, invariant = (
        np.linalg.norm(np.diff(compute_features(texture_model, pair, rotation_invariant=flag), axis=0))
        for flag in (False, True)
    )
    assert invariant < 0.35 * default


def test_color_features_depend_on_tint_but_not_on_exposure_or_sample_type(texture_model):
    image = data.coffee()[:80, :80]
    images = [image, image / 1000, image * [1, 1, 1.3]]
    original, dimmed, tinted = compute_features(texture_model, images, color=True)[:, -9:]
    np.testing.assert_allclose(dimmed, original, atol=1e-3)
    assert np.linalg.norm(tinted - original) > 5


def test_features_work_in_a_pipeline(texture_model, cut_swatches):
    pipeline = make_pipeline(striate.TextureFeatures(texture_model, n_scales=2), KNeighborsClassifier(1))
    assert cross_val_score(pipeline, *cut_swatches(150, 4), cv=2).mean() == 1


@pytest.mark.parametrize("estimator_class", [striate.TextureFeatures, striate.TextureClassifier])
def test_clone_keeps_a_fitted_model(texture_model, estimator_class):
    cloned = clone(estimator_class(texture_model))
    np.testing.assert_array_equal(cloned.model.estimator_.bases_, texture_model.estimator_.bases_)


@pytest.mark.parametrize("color", [False, True])
def test_set_output_returns_named_columns(texture_model, color):
    images = [data.astronaut()[:64, :64], data.coffee()[:48, :64]]
    extractor = striate.TextureFeatures(texture_model, n_scales=2, color=color)
    expected = extractor.fit_transform(images)
    frame = clone(extractor.set_output(transform="pandas")).fit_transform(images)
    np.testing.assert_array_equal(frame.to_numpy(), expected)
    assert frame.columns.is_unique
    assert frame.columns[-1] == ("color_covariance_bb" if color else "scale1_neg31_neg31")


def test_feature_names_identify_the_sign_of_the_responses(texture_model):
    """Negating an image exchanges the positive and the negative responses."""
    image = data.gravel()[:64, :64].astype(float)
    extractor = striate.TextureFeatures(texture_model, n_scales=2).set_output(transform="pandas")
    frame = extractor.fit_transform([image, -image])
    for name, negated_name in (("scale0_pos3_pos7", "scale0_neg3_neg7"), ("scale1_pos3_neg7", "scale1_pos7_neg3")):
        assert frame[name][0] == pytest.approx(frame[negated_name][1], abs=1e-3)
        assert frame[name][0] != pytest.approx(frame[name][1], abs=1e-3)


@pytest.mark.parametrize("parameters", [{"color": True}, {"n_frames": 2}])
def test_colour_or_space_time_model_is_refused(parameters):
    model = striate.ImageModel(striate.SparseCoding(4, n_steps=1), 3, **parameters)
    with pytest.raises(striate.InputError, match="requires a model of grey still images"):
        striate.TextureFeatures(model).fit([data.astronaut()[:32, :32]])

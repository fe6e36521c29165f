"""The contract of every registered model."""

import inspect
import warnings

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import striate
from striate.models import BaseModel, mixins
from striate.models.registry import MODELS, PRESETS, get_model_class

SECOND_LAYERS = {
    "outer-product": "pooling_",
    "hsbl": "pooling_",
    "density-components": "pooling_",
    "covariance": "pooling_",
    "spike-slab-mrf": "couplings_",
}


def build_small_model(name, **settings):
    model = get_model_class(name)(n_steps=6, random_state=0)
    requested = {"n_bases": 6, "n_units": 3, "n_classes": 3, "batch_size": 60} | settings
    return model.set_params(**{key: value for key, value in requested.items() if key in model.get_params()})


def list_models_with(attribute):
    return [name for name in MODELS if hasattr(get_model_class(name), attribute)]


@parametrize_with_checks(
    [striate.Whitener(), build_small_model("outer-product", n_units=None), *map(build_small_model, MODELS)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_base_model_is_abstract_and_no_model_inherits_from_another():
    assert inspect.isabstract(BaseModel)
    for name in MODELS:
        parents = [base for base in get_model_class(name).__mro__[1:] if base.__module__.startswith("striate")]
        assert {base.__module__ for base in parents} <= {BaseModel.__module__, mixins.__name__}


def test_optional_methods_exist_only_where_they_apply():
    densities = ["ica", "subspace-ica", "hsbl", "hsbl-mixture", "density-components", "scale-mixture", "covariance"]
    assert list_models_with("score_samples") == densities
    assert [name for name in MODELS if get_model_class(name).has_likelihood] == densities
    assert list_models_with("sample") == [*densities, "spike-slab-mrf"]
    assert list_models_with("posterior") == ["hsbl"]
    assert set(MODELS) - set(list_models_with("partial_fit")) == {"ica"}


@pytest.mark.parametrize("name", MODELS)
def test_result_depends_on_the_seed_but_not_on_the_thread_count(name, rng):
    X = rng.laplace(size=(3000, 16))
    first, second, other = (
        build_small_model(name, batch_size=2200, n_jobs=n_jobs, random_state=seed).fit(X)
        for n_jobs, seed in ((1, 0), (3, 0), (1, 1))
    )
    assert first.score(X[:50]) == second.score(X[:50]) != other.score(X[:50])
    np.testing.assert_array_equal(first.bases_, second.bases_)
    assert len(first.history_["objective"]) == 6


def test_batch_of_many_shards_does_not_depend_on_the_thread_count(rng):
    X = rng.laplace(size=(9000, 6)).astype(np.float32)
    first, second = (build_small_model("sparse-coding", batch_size=7000, n_jobs=n_jobs).fit(X) for n_jobs in (1, 3))
    np.testing.assert_array_equal(first.bases_, second.bases_)


@pytest.mark.parametrize("name", list_models_with("partial_fit"))
def test_partial_fit_follows_the_schedule_of_fit(name, rng, tmp_path):
    X = rng.laplace(size=(50, 4))
    model = build_small_model(name, n_steps=12)
    for _ in range(12):
        striate.save(model.partial_fit(X), tmp_path / "model.npz")
        model = striate.load(tmp_path / "model.npz")
    expected = clone(model).fit(X)
    assert vars(model).keys() == vars(expected).keys()
    for key, array in expected.get_state().items():
        np.testing.assert_allclose(model.get_state()[key], array, atol=1e-12, err_msg=key)
    assert len(model.partial_fit(X).history_["objective"]) == 13


@pytest.mark.parametrize("name", SECOND_LAYERS)
def test_partial_fit_trains_the_second_layer_from_the_first_call(name, rng):
    X = rng.standard_normal((200, 6)) * np.exp(rng.standard_normal((200, 2))).repeat(3, axis=1)
    model = build_small_model(name, n_steps=2500)
    # The seed fixes the initial value, so any difference between these two was learned from the rows.
    first, other = (
        getattr(clone(model).partial_fit(rows), SECOND_LAYERS[name]) for rows in (X, rng.laplace(size=X.shape))
    )
    assert np.abs(first - other).max() > 0.01
    for _ in range(30):
        model.partial_fit(X)
    assert len(set(model.history_["stage"])) == 1
    untrained = {key: model.scheduled_state_[key] for key in [SECOND_LAYERS[name][:-1]]}
    assert model.score(X) > model.copy_with_state(**untrained).score(X)


@pytest.mark.parametrize("name", MODELS)
def test_image_model_survives_saving_and_extreme_patches(name, photographs, tmp_path):
    model = striate.ImageModel(build_small_model(name, n_bases=20), patch_size=4).fit(photographs[:2])
    striate.save(model, tmp_path / "model.npz")
    loaded = striate.load(tmp_path / "model.npz")
    patches = striate.sample_patches(photographs, 4, 20, 0)
    np.testing.assert_array_equal(loaded.transform(patches), model.transform(patches))
    assert loaded.score(patches) == model.score(patches)
    assert repr(loaded) == repr(model)
    assert loaded.estimator_.history_["stage"].tolist() == model.estimator_.history_["stage"].tolist()
    assert model.basis_images_.shape == model.filter_images_.shape == (len(model.estimator_.bases_), 4, 4)
    assert model.contrast_ == (name in ("outer-product", "sparse-coding", "topographic-ica"))
    for scale in (0, 1e-6, 1e3, 1e6):
        with warnings.catch_warnings():
            if scale == 1e6:  # The optimal log variances exceed the bound that inference imposes.
                warnings.filterwarnings("ignore", ".*KKT violation")
            assert np.isfinite(model.transform(scale * patches)).all()
            assert np.isfinite(model.score(scale * patches))


@pytest.mark.parametrize("name", MODELS)
def test_normalised_coefficients_differ_only_where_declared(name, rng):
    X = rng.laplace(size=(100, 4))
    model = build_small_model(name).fit(X)
    assert np.array_equal(model.normalised_coefficients(X), model.coefficients(X)) != model.has_normalised_coefficients


@pytest.mark.parametrize("name", MODELS)
def test_presets_are_valid_and_the_default_has_the_constructor_defaults(name):
    for preset in PRESETS:
        striate.ImageModel.preset(name, preset).estimator.check_parameters()
    assert striate.ImageModel.preset(name).estimator.get_params() == get_model_class(name)(random_state=0).get_params()


@pytest.mark.parametrize("name", MODELS)
def test_every_invalid_parameter_is_named(name, rng):
    for parameter, value in build_small_model(name).get_params().items():
        if parameter != "device" and not isinstance(value, bool):
            with pytest.raises(striate.InvalidInputError, match=f"^{parameter} must be .*, got 'invalid'"):
                build_small_model(name, **{parameter: "invalid"}).fit(rng.random((9, 3)))

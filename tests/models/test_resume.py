"""Checkpoints of estimators and image models."""

import numpy as np
import pytest
from sklearn.base import clone

from striate import HSBL, ImageModel, OuterProduct, SparseCoding, Whitener, load, sample_patches
from striate.images import patches
from striate.models.registry import MODELS, get_model_class


def interrupt_at(step):
    def callback(progress):
        if progress.step == step:
            raise KeyboardInterrupt

    return callback


def build_model(**settings):
    return ImageModel(OuterProduct(12, 3, batch_size=100, n_steps=50, **{"random_state": 0} | settings), 5)


def assert_same_training(actual, expected):
    np.testing.assert_equal(actual.get_state(), expected.get_state())
    np.testing.assert_equal(actual.history_, expected.history_)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.npz"


@pytest.mark.parametrize("step", [3, 9, 30])
def test_resumed_image_model_equals_uninterrupted_one(step, photographs, path):
    with pytest.raises(KeyboardInterrupt):
        build_model().fit(photographs, checkpoint=path, callback=interrupt_at(step))
    assert len(load(path).estimator_.history_["stage"]) == step
    progress = []
    resumed = build_model(n_jobs=1).fit(photographs, checkpoint=path, callback=progress.append)
    assert [entry.step for entry in progress] == list(range(step + 1, 51))
    assert_same_training(resumed.estimator_, build_model().fit(photographs).estimator_)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_resumes_at_every_step(name, path, rng):
    model = get_model_class(name)(n_steps=6, batch_size=60, random_state=0)
    model.set_params(**{key: 4 for key in ("n_bases", "n_units") if key in model.get_params()})
    X = rng.laplace(size=(300, 4)).astype(np.float32)
    for step in range(1, 6):
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, checkpoint=path, callback=interrupt_at(step))
        assert len(load(path).history_["stage"]) == step
    assert_same_training(model.fit(X, checkpoint=path), clone(model).fit(X))


@pytest.mark.parametrize("step", [4, 27, 49])
def test_resumed_streaming_fit_equals_uninterrupted_one(step, path, rng, monkeypatch):
    images = list(rng.laplace(size=(24, 30, 30)).cumsum(axis=1))
    in_memory = build_model().fit(images)
    monkeypatch.setattr(patches, "CACHE_PIXELS", 5 * 30 * 30)
    expected = build_model().fit(images)
    assert not np.array_equal(expected.basis_images_, in_memory.basis_images_)  # The set is streamed.
    with pytest.raises(KeyboardInterrupt):
        build_model().fit(images, checkpoint=path, callback=interrupt_at(step))
    assert_same_training(build_model().fit(images, checkpoint=path).estimator_, expected.estimator_)


def test_unseeded_fit_resumes_with_its_original_seed(path, rng):
    X = rng.laplace(size=(300, 4))
    with pytest.raises(KeyboardInterrupt):
        build_model(random_state=None).estimator.fit(X, checkpoint=path, callback=interrupt_at(5))
    resumed = build_model(random_state=None).estimator.fit(X, checkpoint=path)
    assert_same_training(resumed, build_model(random_state=resumed.seed_).estimator.fit(X))


def test_checkpoint_with_other_settings_or_images_is_refused(photographs, path):
    build_model().fit(photographs, checkpoint=path)
    with pytest.raises(ValueError, match=r"sparsity=0\.3, not 2"):
        build_model(sparsity=2).fit(photographs, checkpoint=path)
    with pytest.raises(ValueError, match="other data"):
        build_model().fit([image[::-1] for image in photographs], checkpoint=path)
    with pytest.raises(ValueError, match="estimator='OuterProduct', not 'SparseCoding'"):
        ImageModel(SparseCoding(12, 0.3, batch_size=100, n_steps=50, random_state=0), 5).fit(
            photographs, checkpoint=path
        )


def test_checkpoint_with_another_dictionary_or_shape_is_refused(path, rng):
    X = rng.laplace(size=(300, 4))
    model = HSBL(n_units=2, dictionary=np.eye(4), n_steps=4, random_state=0).fit(X, checkpoint=path)
    assert_same_training(clone(model).fit(X, checkpoint=path), model)
    with pytest.raises(ValueError, match="dictionary='array"):
        clone(model).set_params(dictionary=np.eye(4)[::-1]).fit(X, checkpoint=path)
    with pytest.raises(ValueError, match=r"X\.shape=\[300, 4\], not \[600, 2\]"):
        clone(model).fit(X.reshape(600, 2), checkpoint=path)
    with pytest.raises(ValueError, match="HSBL"):
        SparseCoding(n_steps=4, random_state=0).fit(X, checkpoint=path)


def test_checkpoint_with_another_whitener_of_the_same_width_is_refused(photographs, path):
    first, second = (
        Whitener(n_components=10).fit(sample_patches(photographs, 5, 500, seed).reshape(500, -1)) for seed in (0, 1)
    )
    with pytest.raises(KeyboardInterrupt):
        build_model().set_params(whitener=first).fit(photographs, checkpoint=path, callback=interrupt_at(5))
    for other in (second, clone(first)):
        with pytest.raises(ValueError, match="whitener='fitted Whitener"):
            build_model().set_params(whitener=other).fit(photographs, checkpoint=path)
    resumed = load(path).fit(photographs, checkpoint=path)
    assert_same_training(resumed.estimator_, build_model().set_params(whitener=first).fit(photographs).estimator_)


def test_divergence_raises_and_leaves_the_model_unchanged(rng):
    model = build_model().estimator.fit(rng.standard_normal((50, 3)))
    expected = model.get_state()
    with pytest.raises(FloatingPointError, match="diverged at step 1"):
        model.fit(np.float32(1e15 * rng.standard_normal((50, 4))))
    np.testing.assert_equal(model.get_state(), expected)
    assert model.n_features_in_ == 3

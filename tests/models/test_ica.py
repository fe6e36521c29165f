"""ICA, subspace ICA and topographic ICA."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from support import estimate_gradient, integrate_density, match_rows

from striate import ICA, ImageModel, SubspaceICA, TopographicICA, Whitener, sample_patches
from striate.models import ica
from striate.models.inference.priors import PRIORS

DECORRELATING_MODELS = [ICA(orthogonal=True), SubspaceICA(2), TopographicICA()]


def fit_clone(model, X, n_steps=60):
    return clone(model).set_params(n_steps=n_steps, random_state=0).fit(X)


def draw_rotation(rng, size):
    return np.linalg.qr(rng.standard_normal((size, size)))[0]


def compute_max_correlation(sources):
    return np.abs(np.corrcoef(sources.T) - np.eye(sources.shape[1])).max()


@pytest.mark.parametrize("name", PRIORS)
def test_prior_derivatives_match_finite_differences(name, rng):
    prior = PRIORS[name]
    u = rng.standard_normal((2, 5))
    score, derivative = prior.score_and_der(u)
    np.testing.assert_allclose(score, estimate_gradient(lambda v: prior.log_lik(v).sum(), u), atol=1e-7)
    np.testing.assert_allclose(derivative, estimate_gradient(lambda v: prior.score_and_der(v)[0].sum(), u), atol=1e-7)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("orthogonal", [True, False])
def test_ica_unmixes_rank_deficient_rows(prior, orthogonal, rng):
    mixing = rng.standard_normal((6, 8))
    X = rng.laplace(size=(20_000, 6)) @ mixing
    model = fit_clone(ICA(prior, orthogonal), X)
    assert match_rows(mixing, model.bases_)[0].min() > 0.995
    np.testing.assert_allclose(model.transform(X) @ model.bases_, X, atol=1e-8)
    np.testing.assert_allclose(model.filters_ @ model.bases_.T, np.eye(6), atol=1e-8)


@pytest.mark.parametrize("offset", [0.3, 3, 1e4])
@pytest.mark.parametrize("orthogonal", [True, False])
def test_ica_unmixes_rows_with_an_offset(orthogonal, offset, rng):
    sources = rng.laplace(size=(10_000, 5))
    X = sources @ rng.standard_normal((5, 5)) + offset
    model = fit_clone(ICA(orthogonal=orthogonal), X)
    estimates = model.transform(X)
    assert match_rows(sources.T, estimates.T)[0].min() > 0.995
    np.testing.assert_allclose(model.mean_, X.mean(axis=0))
    np.testing.assert_allclose(estimates @ model.bases_ + model.mean_, X, atol=1e-8)
    np.testing.assert_allclose(model.coefficients(X) @ model.bases_, X, atol=1e-8)


@pytest.mark.parametrize("model", [ICA(), ICA(orthogonal=True), SubspaceICA(1), TopographicICA()], ids=repr)
def test_results_are_invariant_to_the_offset(model, rng):
    X = rng.laplace(size=(2000, 6)) @ rng.standard_normal((6, 6))
    X -= X.mean(axis=0)
    centered = fit_clone(model, X, n_steps=10)
    shifted = fit_clone(model, X + 3, n_steps=10)
    np.testing.assert_allclose(shifted.transform(X + 3), centered.transform(X), atol=1e-4)
    assert shifted.score(X + 3) == pytest.approx(centered.score(X))
    if hasattr(model, "sample"):
        np.testing.assert_allclose(shifted.sample(5, 0), centered.sample(5, 0) + 3, atol=1e-3)


@pytest.mark.parametrize("model", DECORRELATING_MODELS, ids=repr)
@pytest.mark.parametrize(("n_features", "variance_ratio"), [(4, 1.3), (4, 2.4), (64, 1.5)])
def test_sources_are_uncorrelated_for_nearly_white_rows(model, n_features, variance_ratio, rng):
    X = rng.laplace(size=(20_000, n_features))
    direction = np.eye(n_features)[:2].sum(axis=0) / np.sqrt(2)
    X += (np.sqrt(variance_ratio) - 1) * np.outer(X @ direction, direction)
    assert compute_max_correlation(fit_clone(model, X).coefficients(X)) < 0.01


@pytest.mark.parametrize("model", DECORRELATING_MODELS, ids=repr)
def test_bases_are_orthogonal_for_white_rows(model, rng):
    X = Whitener(variance=1).fit_transform(rng.laplace(size=(30_000, 4)) @ rng.standard_normal((4, 4)))
    bases = fit_clone(model, X).bases_
    np.testing.assert_allclose(bases @ bases.T, np.eye(4), atol=1e-9)


def test_each_source_has_a_fitted_scale(rng):
    X = rng.laplace(size=(20_000, 3)) * [0.8, 1, 1.2] @ draw_rotation(rng, 3)
    model = fit_clone(ICA(orthogonal=True), X)
    np.testing.assert_allclose(np.sort(model.scales_ * np.linalg.norm(model.bases_, axis=1)), [0.8, 1, 1.2], rtol=0.05)


def test_image_model_keeps_a_zero_code_for_flat_patches(photographs):
    model = ImageModel(ICA(n_steps=20, random_state=0), 4).fit(photographs)
    assert not model.transform(np.full((1, 4, 4), 3.0)).any()


@pytest.mark.parametrize("orthogonal", [True, False])
def test_missed_tolerance_warns_with_the_gradient_reached(orthogonal, rng):
    X = rng.laplace(size=(20_000, 12)) @ rng.standard_normal((12, 12))
    with pytest.warns(ConvergenceWarning, match=r"gradient of 0\.0\d+ with max_iter=2, above the tolerance of 0\.0071"):
        fit_clone(ICA(orthogonal=orthogonal, max_iter=2), X, n_steps=2)
    with pytest.warns(ConvergenceWarning, match="tolerance of 1e-20"):
        fit_clone(ICA(orthogonal=orthogonal, tol=1e-20), X[:2000])
    fit_clone(ICA(orthogonal=orthogonal, tol=1e-7), X[:2000])  # Any warning fails the test.


def test_iterations_continue_beyond_one_round_until_the_tolerance_is_met(rng, monkeypatch):
    monkeypatch.setattr(ica, "_ITERATIONS_PER_ROUND", 3)
    mixing = rng.standard_normal((8, 8))
    model = fit_clone(ICA(), rng.laplace(size=(10_000, 8)) @ mixing, n_steps=2)
    assert 3 < model.n_iter_ < model.max_iter
    assert match_rows(mixing, model.bases_)[0].min() > 0.99


@pytest.mark.parametrize("model", [ICA("laplace"), ICA("cauchy"), SubspaceICA(2), SubspaceICA(1)], ids=repr)
def test_likelihood_integrates_to_one_and_agrees_with_samples(model, rng):
    model = fit_clone(model, rng.laplace(size=(3000, 2)) @ [[1, 0.9], [0, 0.4]], n_steps=40)
    limit = 3.0
    fraction_inside = np.mean(np.abs(model.sample(40_000, random_state=0)).max(axis=1) < limit)
    assert integrate_density(model.score_samples, limit) == pytest.approx(fraction_inside, abs=0.01)
    assert integrate_density(model.score_samples, 60, 1201) == pytest.approx(1, abs=0.025)


def test_subspace_ica_recovers_planted_pools(rng):
    planted = draw_rotation(rng, 9).reshape(3, 3, 9)
    sources = rng.standard_normal((20_000, 3, 3)) * np.exp(0.8 * rng.standard_normal((20_000, 3, 1)))
    X = sources.reshape(-1, 9) @ planted.reshape(9, 9)
    model = fit_clone(SubspaceICA(3), X, n_steps=300)
    learned = model.bases_.reshape(3, 3, 9)
    assert match_rows((planted.mT @ planted).reshape(3, -1), (learned.mT @ learned).reshape(3, -1))[0].min() > 0.99
    np.testing.assert_allclose(model.transform(X), np.linalg.norm(model.coefficients(X).reshape(-1, 3, 3), axis=2))


def test_topographic_ica_makes_dependent_sources_neighbors(fitted, photographs):
    X = fitted.preprocess(sample_patches(photographs, 8, 20_000, 0))
    model = fit_clone(TopographicICA(), X, n_steps=400)
    dependence = np.corrcoef(np.abs(model.coefficients(X)).T)
    is_neighbor = (model.pooling_ > 0) & ~np.eye(len(model.bases_), dtype=bool)
    assert (model.pooling_.sum(axis=1) == 9).all()
    assert dependence[is_neighbor].mean() > dependence[model.pooling_ == 0].mean() + 0.05

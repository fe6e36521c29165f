"""The priors that `sample` and `score_samples` share."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import striate
from striate.models.inference.cause_priors import MixtureCausePrior
from striate.models.pixel_likelihood import compute_pixel_log_likelihood
from striate.solvers.exchange import draw_supports

ESTIMATORS = [
    striate.HSBL(n_units=6, n_steps=40),
    striate.HSBL(n_units=6, link="softplus", n_steps=40),
    striate.HSBLMixture(3, 4, batch_size=1000, n_steps=60),
    striate.DensityComponents(6, n_steps=40),
    striate.CovarianceModel(20, 4, n_steps=40, batch_size=300),
    striate.ICA(n_steps=20),
    striate.SubspaceICA(n_steps=30),
    striate.ScaleMixture(n_steps=20, batch_size=2500),
    striate.SpikeSlabMRF(n_steps=60),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_samples_have_the_variance_and_heavy_tails_of_the_patches(estimator, photographs):
    model = striate.ImageModel(estimator.set_params(random_state=0), 4).fit(photographs)
    patches = striate.sample_patches(photographs, 4, 30_000, 1)
    samples = model.sample(30_000, 2)
    assert samples.var() == pytest.approx(patches.var(axis=(1, 2)).mean(), rel=0.25)
    rows = model.preprocess(samples)
    assert rows.var() == pytest.approx(model.preprocess(patches).var(), rel=0.25)
    assert np.mean(rows**4) > 4.5 * rows.var() ** 2  # A Gaussian has the factor 3.


@pytest.mark.parametrize("model_class", [striate.HSBL, striate.DensityComponents, striate.CovarianceModel])
def test_likelihood_with_the_fitted_prior_is_the_density_of_the_samples(model_class, rng):
    X = rng.standard_normal((5000, 2)) * np.exp(0.5 * rng.standard_normal((5000, 2))) * 0.8
    sizes = {"n_bases": 3} if model_class is striate.CovarianceModel else {}
    model = model_class(**sizes, n_units=2, n_steps=40, random_state=0).fit(X)
    centers = np.linspace(-1.95, 1.95, 40)
    grid = np.stack(np.meshgrid(centers, centers), axis=-1).reshape(-1, 2)
    probabilities = 0.01 * np.exp(model.score_samples(grid))
    extents = np.abs(model.sample(40_000, 0)).max(axis=1)
    for limit in (0.5, 1, 2):
        expected = np.mean(extents < limit)
        assert probabilities[np.abs(grid).max(axis=1) < limit].sum() == pytest.approx(expected, abs=0.02)


def test_component_posteriors_match_gaussian_conditioning(rng):
    roots = rng.standard_normal((4, 3, 5))
    metric, *covariances = roots @ roots.mT
    prior = MixtureCausePrior(np.array([0.2, 0.3, 0.5]), rng.standard_normal((3, 3)), np.array(covariances), metric)
    v, gradient = rng.standard_normal((2, 6, 3))
    noise = np.linalg.inv(metric)
    observed = v - gradient @ noise
    components = list(zip(prior.means, covariances, strict=True))
    responsibilities, offsets = prior.infer_components(v, gradient)
    log_joint = [multivariate_normal.logpdf(observed, mean, C + noise) for mean, C in components]
    np.testing.assert_allclose(responsibilities, softmax(log_joint + np.log(prior.weights)[:, None], 0), atol=1e-10)
    np.testing.assert_allclose(offsets, [(observed - mean) @ np.linalg.solve(C + noise, C) for mean, C in components])
    log_densities = [multivariate_normal.logpdf(v, mean, C) for mean, C in components]
    np.testing.assert_allclose(prior.compute_log_density(v), logsumexp(log_densities, 0, prior.weights[:, None]))


def test_exchanges_sample_the_conditional_distribution_of_supports(rng):
    J = np.triu(rng.standard_normal((5, 5)), 1)
    J += J.T
    h = rng.standard_normal(5)
    supports, counts = np.unique(draw_supports(J, h, np.full(10_000, 2), rng), axis=0, return_counts=True)
    assert supports.sum(axis=1).tolist() == [2] * 10
    expected = softmax(0.5 * np.sum(supports @ J * supports, axis=1) + supports @ h)
    np.testing.assert_allclose(counts / 10_000, expected, atol=0.015)
    assert draw_supports(J, h, np.array([0, 5]), rng).sum(axis=1).tolist() == [0, 5]


def test_model_without_a_fitted_prior_continues_training(rng):
    X = rng.laplace(size=(200, 4))
    model = striate.HSBL(n_units=2, n_steps=10, random_state=0).fit(X)
    released = model.copy_with_state(**{name: None for name in model.get_state() if name.startswith("cause_")})
    assert np.isfinite(released.partial_fit(X).score(X))
    assert not hasattr(released, "cause_weights_")


def test_pixel_likelihood_of_white_noise_is_its_entropy(rng):
    images = rng.standard_normal((4, 100, 100))
    model = striate.ImageModel(striate.ScaleMixture(n_steps=60, batch_size=1000, random_state=0), 3).fit(images)
    model.whitener_.explained_variance_ *= 9  # The model now describes patches of three times the amplitude.
    actual = compute_pixel_log_likelihood(model, 3 * rng.standard_normal((5000, 3, 3))).mean()
    assert actual == pytest.approx(-4 * np.log(2 * np.pi * np.e * 9), abs=0.15)


def test_pixel_likelihood_refuses_models_without_one(photographs):
    patches = np.zeros((1, 3, 3))
    with pytest.raises(ValueError, match="use one of ica"):
        compute_pixel_log_likelihood(
            striate.ImageModel(striate.SparseCoding(4, n_steps=2), 3).fit(photographs), patches
        )
    model = striate.ImageModel(striate.ScaleMixture(n_steps=2), 3, contrast=True).fit(photographs)
    with pytest.raises(ValueError, match="contrast=False"):
        compute_pixel_log_likelihood(model, patches)

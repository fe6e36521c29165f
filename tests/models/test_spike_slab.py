from itertools import product

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal
from support import estimate_gradient, normalize_rows

from striate import SpikeSlabMRF
from striate.models.spike_slab import compute_pseudo_likelihood, create_gibbs_sampler
from striate.solvers.gibbs import GibbsSampler
from striate.training import Schedule

SUPPORTS = np.array(list(product([0.0, 1.0], repeat=6)))


def build_planted_model(rng, D, **settings):
    model = SpikeSlabMRF(**settings)
    A = rng.standard_normal((6, D))
    J = np.triu(rng.standard_normal((6, 6)), 1)
    model.bases_ = np.linalg.qr(A)[0] if D == 6 else normalize_rows(A)
    model.couplings_ = J + J.T
    model.bias_ = rng.standard_normal(6) - 1
    model.slab_variances_ = rng.uniform(1, 4, 6)
    model.noise_variance_ = 0.3
    return model


def compute_prior_energy(model):
    return 0.5 * np.sum(SUPPORTS @ model.couplings_ * SUPPORTS, axis=1) + SUPPORTS @ model.bias_


def condition_on_support(model, A, x, z):
    """Return log p(x | z) and E[s | x, z]."""
    C = (A.T * z * model.slab_variances_) @ A + model.noise_variance_ * np.eye(len(x))
    return multivariate_normal.logpdf(x, cov=C), z * model.slab_variances_ * (A @ np.linalg.solve(C, x))


@pytest.mark.parametrize("D", [3, 6])
def test_gibbs_matches_full_enumeration(D, rng):
    model = build_planted_model(rng, D, n_sweeps=40_000)
    X = 1.5 * rng.standard_normal((3, D))
    sampler = create_gibbs_sampler(model.get_state())
    assert sampler.orthogonal == (D == 6)
    chains = sampler.run(X, np.arange(3, dtype=np.uint64), np.ones(40_000), 100)
    means = model.coefficients(X)
    codes = model.transform(X)
    for row, x in enumerate(X):
        log_likelihoods, conditional_means = map(
            np.array, zip(*(condition_on_support(model, model.bases_, x, z) for z in SUPPORTS), strict=True)
        )
        posterior = softmax(log_likelihoods + compute_prior_energy(model))
        np.testing.assert_allclose(chains.mean_support[row], posterior @ SUPPORTS, atol=0.02)
        np.testing.assert_allclose(means[row], posterior @ conditional_means, atol=0.04)
        np.testing.assert_allclose(codes[row], conditional_means[posterior.argmax()], atol=1e-6)
        log_likelihood, code = condition_on_support(model, model.bases_, x, chains.support[row])
        np.testing.assert_allclose([-chains.cost[row], *chains.code[row]], [log_likelihood, *code], atol=1e-6)


def test_learning_gradients_match_finite_differences(rng):
    model = build_planted_model(rng, 4, dictionary="learn")
    X = 2 * rng.standard_normal((5, 4))
    step = Schedule(model.build_stages(n_features=4), 10, 0)[9]
    sampler = step.stage.prepare(model.get_state(), step)
    sums = step.stage.compute_statistics(sampler, X[:, None], step, 0)
    Z = sampler.run(X, step.create_rng(1, 0).integers(2**63, size=5, dtype=np.uint64), np.ones(8)).support

    def compute_cost(A):
        return -sum(condition_on_support(model, A, x, z)[0] for x, z in zip(X, Z, strict=True))

    np.testing.assert_allclose(sums["bases_gradient"] / 0.3, estimate_gradient(compute_cost, model.bases_), atol=1e-5)
    J = model.couplings_
    h = model.bias_
    np.testing.assert_allclose(
        sums["residual_products"].T,
        estimate_gradient(lambda j: compute_pseudo_likelihood(Z, j, h)[0].sum(), J),
        atol=1e-6,
    )
    np.testing.assert_allclose(
        sums["residual"], estimate_gradient(lambda b: compute_pseudo_likelihood(Z, J, b)[0].sum(), h), atol=1e-6
    )


def test_samples_follow_the_prior_and_their_couplings_are_recovered(rng):
    planted = build_planted_model(rng, 6)
    planted.noise_variance_ = 0.01
    X = planted.sample(40_000, 0)
    expected = softmax(compute_prior_energy(planted)) @ SUPPORTS * planted.slab_variances_ + 0.01
    np.testing.assert_allclose(np.var(X @ planted.bases_.T, axis=0), expected, rtol=0.1)
    model = SpikeSlabMRF(None, 0.01, dictionary=planted.bases_, n_steps=400, batch_size=1000, random_state=0).fit(X)
    np.testing.assert_allclose(model.couplings_, planted.couplings_, atol=0.3)
    np.testing.assert_allclose(model.slab_variances_, planted.slab_variances_, rtol=0.15)
    np.testing.assert_array_equal(model.couplings_, model.couplings_.T)
    assert not model.couplings_.diagonal().any()


def test_duplicate_bases_with_little_noise_still_explain_the_rows(rng):
    A = np.repeat(normalize_rows(rng.standard_normal((10, 5))), 2, axis=0)
    X = rng.standard_normal((50, 5))
    chains = GibbsSampler(A, np.ones(20), 1e-4, np.zeros((20, 20)), np.zeros(20)).run(
        X, np.arange(50, dtype=np.uint64), np.ones(200)
    )
    np.testing.assert_allclose(chains.code @ A, X, atol=0.05)


@pytest.mark.parametrize("noise", [0.3, 1e-4])
def test_a_long_chain_on_float32_bases_ends_at_the_exact_code(noise, rng):
    A = normalize_rows(rng.standard_normal((70, 35))).astype(np.float32)
    slab = rng.uniform(0.5, 2, 70)
    X = rng.laplace(size=(6, 35)).astype(np.float32)
    sampler = GibbsSampler(A, slab, noise, np.zeros((70, 70)), np.zeros(70))
    assert (sampler.G.dtype == np.float32) == (noise == 0.3)
    chains = sampler.run(X, np.arange(6, dtype=np.uint64), np.ones(200))
    for x, gamma, code in zip(X, chains.support * slab, chains.code, strict=True):
        np.testing.assert_allclose(
            code, gamma * (A @ np.linalg.solve((A.T * gamma) @ A + noise * np.eye(35), x)), atol=2e-3
        )

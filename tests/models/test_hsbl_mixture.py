import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm
from support import estimate_gradient, match_rows, normalize_rows

import striate
from striate.models.inference.lognormal_sources import build_classes, infer_classes
from striate.models.stages.classes import compute_class_statistics


def plant_mixture(rng, n_classes=3, n_features=4):
    model = striate.HSBLMixture(n_classes, 2)
    model.unmixing_ = normalize_rows(rng.standard_normal((n_classes * n_features, n_features))).reshape(
        n_classes, n_features, n_features
    )
    model.bases_ = np.concatenate(np.linalg.inv(model.unmixing_).mT)
    model.components_ = 0.8 * rng.standard_normal((n_classes, 2, n_features))
    model.bias_ = 0.5 * rng.standard_normal((n_classes, n_features))
    model.weights_ = rng.dirichlet(np.full(n_classes, 5))
    model.mean_square_ = 1.0
    return model


def integrate_log_joint(model, X):
    """Return log p(x, k), shape (n_classes, n_rows), by quadrature over the two causes."""
    axis = np.linspace(-7, 7, 71)
    V = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    log_prior = norm.logpdf(V).sum(axis=1) + 2 * np.log(0.2)
    log_joint = []
    for F, B, bias, weight in zip(model.unmixing_, model.components_, model.bias_, model.weights_, strict=True):
        log_densities = norm.logpdf((X @ F.T)[:, None], scale=np.exp((bias + V @ B) / 2)).sum(axis=2)
        log_joint.append(logsumexp(log_densities + log_prior, axis=1) + np.log(weight * abs(np.linalg.det(F))))
    return np.array(log_joint)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_likelihood_is_a_tight_lower_bound_on_quadrature(dtype, rng):
    model = plant_mixture(rng)
    X = model.sample(200, 0).astype(dtype)
    log_joint = integrate_log_joint(model, X)
    exact = logsumexp(log_joint, axis=0)
    bounds, _ = infer_classes(build_classes(model.get_state(dtype), model.weights_), X, 3, 12)
    assert np.all(bounds < log_joint + 1e-3)
    np.testing.assert_allclose(model.transform(X).T, np.exp(log_joint - exact), atol=0.1)
    np.testing.assert_allclose(model.set_params(n_importance_samples=3000).score_samples(X), exact, atol=0.06)
    assert model.set_params(n_importance_samples=1).score(X) < exact.mean()


def test_statistics_are_the_gradients_of_the_bound(rng):
    model = plant_mixture(rng, n_classes=1)
    state = model.get_state()
    X = model.sample(5, 0)
    [sources] = build_classes(state, model.weights_)
    _, [assignment] = infer_classes([sources], X, 1, 3)
    sums = compute_class_statistics(sources, assignment, np.zeros(5))

    def compute_bound(**replaced):
        """The bound with the variational posteriors fixed, from its definition."""
        F, B, bias = ((state | replaced)[name][0] for name in ("unmixing", "components", "bias"))
        Sigma = sources.covariance
        z = bias + assignment.means.T @ B
        costs = np.log(2 * np.pi) + z + (X @ F.T) ** 2 * np.exp(0.5 * np.diag(B.T @ Sigma @ B) - z)
        divergence = np.sum(assignment.means**2) + 5 * (np.trace(Sigma) - np.linalg.slogdet(Sigma)[1] - 2)
        return 5 * np.linalg.slogdet(F)[1] - 0.5 * (costs.sum() + divergence)

    assert sources.compute_bound(assignment.energies, assignment.means).sum() == pytest.approx(compute_bound())
    gradients = {
        "bias": 0.5 * (sums["ratios"][0] - 5),
        "components": 0.5 * sums["components_gradient"],
        "unmixing": (5 * np.eye(4) - sums["correlation"]) @ np.linalg.inv(sources.F).T,
    }
    for name, actual in gradients.items():
        expected = estimate_gradient(lambda array, name=name: compute_bound(**{name: array}), state[name])
        np.testing.assert_allclose(actual, expected[0], atol=1e-4)


def test_planted_classes_are_recovered(rng):
    planted = plant_mixture(rng, n_classes=2, n_features=5)
    X = planted.sample(20_000, 0)
    model = striate.HSBLMixture(2, 2, batch_size=1000, n_steps=250, random_state=0).fit(X)
    held_out = planted.sample(1000, 1)
    assert model.score(held_out) == pytest.approx(planted.score(held_out), abs=0.15)
    assert np.median(match_rows(planted.filters_, model.filters_)[0]) > 0.98


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_flat_rows_and_null_directions_have_a_finite_density(scale, rng):
    X = rng.laplace(size=(2000, 5)) * (rng.random((2000, 1)) < 0.5)
    X = (scale * (X - X.mean(axis=1, keepdims=True))).astype(np.float32)
    model = striate.HSBLMixture(3, 2, batch_size=500, n_steps=100, random_state=0).fit(X)
    assert np.isfinite(model.score_samples(X[:100])).all()
    assert model.sample(20_000, 0).var() == pytest.approx(X.var(), rel=0.25)

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import gennorm, multivariate_normal
from support import estimate_gradient, match_rows, normalize_rows

from striate import (
    HSBL,
    CovarianceModel,
    DensityComponents,
    ImageModel,
    ScaleMixture,
    sample_patches,
    sparse_bayesian_learning,
)
from striate.solvers.cholesky import invert_cholesky
from striate.solvers.posterior import LinearGaussian
from striate.solvers.proximal import KKT_TOLERANCE

LINKS = {"exp": np.exp, "softplus": lambda z: np.log1p(np.exp(z))}


def plant_parameters(model, rng, m, n=4, d=2, orthogonal=False):
    """Give `model` random fitted attributes, and return it."""
    A = rng.standard_normal((m, n))
    model.bases_ = np.linalg.qr(A)[0] if orthogonal else normalize_rows(A)
    model.pooling_ = 0.6 * rng.standard_normal((d, m))
    model.bias_ = 0.3 * rng.standard_normal(m)
    model.noise_variance_ = 0.1
    model.power_ = 1.0
    return model


def compute_dense_cost(model, state, x, v):
    """Return −log p(x | v), from SciPy's densities."""
    A = state["bases"]
    z = state["bias"] + v @ state["pooling"]
    if isinstance(model, DensityComponents):
        return np.linalg.slogdet(A)[1] - gennorm.logpdf(np.linalg.solve(A.T, x), model.shape, scale=np.exp(z)).sum(-1)
    C = (A.T * LINKS[model.link](z)[..., None, :]) @ A + state["noise_variance"] * np.eye(len(x))
    return 0.5 * (np.linalg.slogdet(2 * np.pi * C)[1] + np.linalg.solve(C, x) @ x)


CASES = {
    "orthogonal": lambda rng: plant_parameters(HSBL(), rng, 4, orthogonal=True),
    "orthogonal softplus": lambda rng: plant_parameters(HSBL(link="softplus"), rng, 4, orthogonal=True),
    "complete": lambda rng: plant_parameters(HSBL(), rng, 4),
    "overcomplete": lambda rng: plant_parameters(HSBL(sparsity=0.7), rng, 8),
    "softplus": lambda rng: plant_parameters(HSBL(link="softplus"), rng, 8),
    "density components": lambda rng: plant_parameters(DensityComponents(shape=1.5), rng, 4),
}


@pytest.fixture(params=CASES)
def model(request, rng):
    return CASES[request.param](rng)


def test_cost_and_gradients_match_the_dense_form(model, rng):
    state = model.get_state()
    X = 2 * rng.standard_normal((3, 4))
    stage = model.set_params(dictionary="learn" if isinstance(model, HSBL) else "ica").build_stages(4)[-1]
    hierarchy, _ = shared = stage.prepare(state, None)
    summary = hierarchy.likelihood.summarize_rows(X)
    V = hierarchy.approximate_causes(summary)

    def compute_total_cost(V=V, **replaced):
        return sum(compute_dense_cost(model, state | replaced, x, v) for x, v in zip(X, V, strict=True))

    cost, gradient = hierarchy.compute_marginal(summary, V)
    assert cost.sum() == pytest.approx(compute_total_cost(), abs=1e-4)
    np.testing.assert_allclose(gradient, estimate_gradient(compute_total_cost, V), atol=1e-4)
    sums = stage.compute_statistics(shared, X[:, None], None, 0)
    gradients = {
        "pooling": sums["pooling_gradient"],
        "bias": sums["bias_natural_gradient"] * hierarchy.likelihood.information,
    }
    if isinstance(model, HSBL):
        gradients["bases"] = sums["bases_gradient"]
    for name, actual in gradients.items():
        expected = estimate_gradient(lambda array, name=name: compute_total_cost(**{name: array}), state[name])
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def draw_rows_of_varied_contrast(model, rng):
    model.pooling_[0] += 1  # As in every fitted model, one component can follow the contrast of a row.
    return rng.standard_normal((30, 4)) * np.geomspace(0.1, 30, 30)[:, None]


def test_em_round_never_increases_the_objective(model, rng):
    X = draw_rows_of_varied_contrast(model, rng)
    hierarchy = model.build_hierarchy(model.get_state())
    summary = hierarchy.likelihood.summarize_rows(X)
    V = np.zeros((30, 2))
    objectives = []
    for _ in range(20):
        objectives.append(hierarchy.compute_marginal(summary, V)[0] + model.sparsity * np.abs(V).sum(axis=1))
        V = hierarchy.run_em_round(summary, V)
    assert np.diff(objectives, axis=0).max() < 1e-9
    assert np.mean(objectives[-1]) < np.mean(objectives[0]) - 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transform_reaches_a_local_minimum_of_the_dense_objective(model, dtype, rng):
    X = draw_rows_of_varied_contrast(model, rng)
    state = model.get_state()
    for x, v in zip(X, model.transform(X.astype(dtype)).astype(float), strict=True):

        def compute_objective(causes, x=x):
            return compute_dense_cost(model, state, x, causes) + model.sparsity * np.abs(causes).sum()

        options = {"initial_simplex": v + 0.05 * np.eye(3, 2)}
        assert compute_objective(v) < minimize(compute_objective, v, method="Nelder-Mead", options=options).fun + 0.05


@pytest.mark.parametrize("model_class", [HSBL, DensityComponents])
def test_transform_of_a_fitted_model_meets_the_kkt_tolerance(model_class, photographs):
    model = ImageModel(model_class(n_units=16, n_steps=100, batch_size=200, random_state=0), 8).fit(photographs)
    X = model.preprocess(sample_patches(photographs, 8, 1000, 1)).astype(float)
    V = model.estimator_.transform(X)
    hierarchy = model.estimator_.build_hierarchy(model.estimator_.get_state(float))
    _, gradient = hierarchy.compute_marginal(hierarchy.likelihood.summarize_rows(X), V)
    violation = np.where(V != 0, np.abs(gradient + np.sign(V)), np.abs(gradient) - 1)
    assert np.max(violation / np.sqrt(hierarchy.solver.metric.diagonal())) <= KKT_TOLERANCE


@pytest.mark.parametrize("link", LINKS)
def test_level_derivatives_match_finite_differences(link, rng):
    model = plant_parameters(HSBL(link=link), rng, 4, orthogonal=True)
    likelihood = model.build_hierarchy(model.get_state()).likelihood
    energy = rng.exponential(size=(20, 4))
    z = 2 * rng.standard_normal((20, 4))
    _, gradient, curvature, _ = likelihood.compute_level_derivatives(energy, z)
    expected = estimate_gradient(lambda levels: likelihood.compute_level_derivatives(energy, levels)[0].sum(), z)
    np.testing.assert_allclose(gradient, expected, atol=1e-6)
    expected = estimate_gradient(lambda levels: likelihood.compute_level_derivatives(energy, levels)[1].sum(), z)
    np.testing.assert_allclose(curvature, np.maximum(expected, 0), atol=1e-6)


def test_orthogonal_inference_is_exact_where_noise_hides_most_coefficients(photographs):
    estimator = HSBL(n_units=21, noise_variance=0.1, rule="slides", n_steps=200, batch_size=100, random_state=0)
    estimator = (model := ImageModel(estimator, 6).fit(photographs)).estimator_
    assert estimator.bias_.min() > np.log(1e-3) - 1e-3
    X = model.preprocess(sample_patches(photographs, 6, 300, 1))
    V = estimator.transform(X).astype(float)
    hierarchy = estimator.build_hierarchy(estimator.get_state(float))
    _, gradient = hierarchy.compute_marginal(X.astype(float), V)
    assert np.where(V != 0, np.abs(gradient + np.sign(V)), np.abs(gradient) - 1).max() < 0.1
    np.testing.assert_allclose(estimator.transform(X[::7]), V[::7], atol=0.02)


@pytest.mark.parametrize("model_class", [HSBL, CovarianceModel])
def test_transform_warns_if_it_misses_the_tolerance(model_class, rng):
    X = rng.laplace(size=(100, 6)).astype(np.float32)
    model = model_class(6, 3, n_steps=6, random_state=0).fit(X)
    with pytest.warns(RuntimeWarning, match="KKT violation"):
        model.transform(1e8 * X)


def test_density_components_inverts_its_bases_once(rng, monkeypatch):
    calls = []
    monkeypatch.setattr(np.linalg, "svd", lambda *args, svd=np.linalg.svd, **kw: calls.append(1) or svd(*args, **kw))
    DensityComponents(2, n_steps=20, random_state=0).fit(rng.laplace(size=(200, 5)))
    assert len(calls) == 1


def test_likelihood_bound_matches_quadrature(model, rng):
    X = 1.5 * rng.standard_normal((6, 4))
    axis = np.linspace(-12, 12, 241)
    V = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    prior = 2 * np.log(model.sparsity / 2 * 0.1) - model.sparsity * np.abs(V).sum(axis=1)
    exact = np.array([logsumexp(prior - compute_dense_cost(model, model.get_state(), x, V)) for x in X])
    np.testing.assert_allclose(model.set_params(n_importance_samples=3000).score_samples(X), exact, atol=0.08)
    model.set_params(n_importance_samples=1)
    single_sample_bound = np.mean([vars(model).update(seed_=seed) or model.score(X) for seed in range(40)])
    assert single_sample_bound < exact.mean()


def test_samples_have_the_covariance_of_the_model(model):
    model.pooling_ *= 0.3
    rng = np.random.default_rng(1)
    state = model.get_state()
    z = state["bias"] + rng.laplace(0, 1 / model.sparsity, (200_000, 2)) @ state["pooling"]
    if isinstance(model, HSBL):
        variances = LINKS[model.link](z).mean(axis=0)
        noise = 0.1
    else:
        variances = np.exp(2 * z).mean(axis=0) * gennorm.var(model.shape)
        noise = 0
    expected = (model.bases_.T * variances) @ model.bases_ + noise * np.eye(4)
    np.testing.assert_allclose(np.cov(model.sample(200_000, 0).T), expected, atol=0.05 * expected.max())


@pytest.mark.parametrize("case", ["orthogonal", "complete", "overcomplete"])
def test_the_posterior_matches_the_slides_formula(case, rng):
    model = CASES[case](rng)
    X = 2 * rng.standard_normal((5, 4))
    actual = model.posterior(X)
    A = model.bases_.T
    assert model.build_hierarchy(model.get_state()).likelihood.linear_model.orthonormal == (case == "orthogonal")
    for row, (x, v) in enumerate(zip(X, model.transform(X), strict=True)):
        covariance = np.linalg.inv(A.T @ A / 0.1 + np.diag(np.exp(-model.bias_ - v @ model.pooling_)))
        np.testing.assert_allclose(actual.mean[row], covariance @ A.T @ x / 0.1, atol=1e-9)
        np.testing.assert_allclose(actual.variance[row], covariance.diagonal(), atol=1e-9)


def test_posterior_table_has_one_entry_per_coefficient(rng):
    posterior = sparse_bayesian_learning(np.eye(3), rng.standard_normal((2, 3)), 0.1)
    table = posterior.to_table()
    np.testing.assert_array_equal(table["mean"], posterior.mean[table["row"], table["coefficient"]])
    assert repr(posterior) == "Posterior(mean=array[2, 3], variance=array[2, 3], prior_variance=array[2, 3])"


@pytest.mark.parametrize("size", [1, 24, 25, 77])
def test_inverse_cholesky_factor_matches_numpy(size, rng):
    roots = rng.standard_normal((3, size, 2 * size))
    np.testing.assert_allclose(
        invert_cholesky(roots @ roots.mT), np.linalg.inv(np.linalg.cholesky(roots @ roots.mT)), atol=1e-10
    )


@pytest.mark.parametrize("model_class", [HSBL, DensityComponents])
def test_planted_density_components_are_recovered(model_class, rng):
    A = np.linalg.qr(rng.standard_normal((24, 24)))[0]
    B = np.kron(np.eye(3), np.ones(8))
    X = rng.standard_normal((20_000, 24)) * np.exp(0.4 * rng.laplace(size=(20_000, 3)) @ B) @ A
    model = model_class(n_units=4, dictionary=A, n_steps=400, random_state=0).fit(X)
    fitted = np.linalg.lstsq(model.pooling_.T, B.T)[0].T @ model.pooling_
    assert match_rows(B, fitted)[0].min() > 0.97
    np.testing.assert_array_equal(model.bases_, A)


def test_an_overcomplete_dictionary_is_learned(rng):
    A = normalize_rows(rng.standard_normal((12, 8)))
    X = rng.standard_normal((10_000, 12)) * np.exp(rng.laplace(size=(10_000, 12)).clip(-3, 2.5)) @ A
    model = HSBL(12, 12, noise_variance=0.05, n_steps=300, batch_size=200, random_state=0).fit(X)
    assert np.median(match_rows(A, model.bases_)[0]) > 0.97


def test_the_slides_rule_shrinks_the_variances(rng):
    X = rng.laplace(size=(2000, 6))
    settings = {"n_units": 2, "noise_variance": 1, "dictionary": np.eye(6), "n_steps": 100, "random_state": 0}
    corrected, slides = (HSBL(rule=rule, **settings).fit(X).bias_.mean() for rule in ("corrected", "slides"))
    assert slides < corrected - 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.filterwarnings("ignore:.*KKT violation")  # float32 cannot resolve a noise variance of 1e-12.
def test_singular_dictionary_and_tiny_noise(dtype, rng):
    X = rng.laplace(size=(200, 4)).astype(dtype)
    singular = np.eye(4)[[0, 0, 1, 2]]
    model = HSBL(n_units=2, noise_variance=1e-12, dictionary=singular, n_steps=5).fit(X)
    assert np.isfinite(model.score_samples(X)).all()
    assert not model.coefficients(0 * X).any()
    with pytest.raises(ValueError, match="4 rows of rank 3"):
        DensityComponents(2, dictionary=singular).fit(X)
    with pytest.raises(ValueError, match=r"noise_variance must be .* > 0, got 0"):
        HSBL(noise_variance=0).fit(X)


def test_sparse_bayesian_learning_finds_a_planted_support_and_never_loses_likelihood(rng):
    A = normalize_rows(rng.standard_normal((40, 20)))
    S = np.zeros((10, 40))
    S[:, :3] = 2, -1, 3
    S = rng.permuted(S, axis=1)
    X = S @ A + 1e-3 * rng.standard_normal((10, 20))
    np.testing.assert_allclose(sparse_bayesian_learning(A, X, 1e-5).mean, S, atol=0.01)
    gammas = [sparse_bayesian_learning(A, X, 1e-5, steps).prior_variance for steps in range(1, 12)]
    assert np.diff([LinearGaussian(A, 1e-5).compute_evidence(X, gamma).cost for gamma in gammas], axis=0).max() < 0


def test_scale_mixture_matches_its_definition_and_a_planted_mixture(rng):
    root = rng.standard_normal((6, 6))
    scales = rng.choice([0.2, 3.0], (30_000, 1), p=[0.7, 0.3])
    X = scales * rng.standard_normal((30_000, 6)) @ root
    model = ScaleMixture(n_steps=150, random_state=0).fit(X)
    C = (model.bases_.T * model.variances_) @ model.bases_
    parts = [multivariate_normal.logpdf(X[:5], cov=z * C) for z in model.multipliers_]
    np.testing.assert_allclose(model.score_samples(X[:5]), logsumexp(parts, axis=0, b=model.weights_[:, None]))
    true_densities = [multivariate_normal.logpdf(X, cov=z * root.T @ root) for z in (0.04, 9)]
    assert model.score(X) == pytest.approx(logsumexp(true_densities, axis=0, b=[[0.7], [0.3]]).mean(), abs=0.03)
    sizes = np.linalg.norm(model.transform(X), axis=1)
    assert sizes[scales[:, 0] > 1].mean() == pytest.approx(sizes[scales[:, 0] < 1].mean(), rel=0.1)
    assert np.mean(model.sample(30_000, 0) ** 2) == pytest.approx(np.mean(X**2), rel=0.1)

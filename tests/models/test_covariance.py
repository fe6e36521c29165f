import numpy as np
import pytest
from scipy.linalg import expm
from scipy.special import logsumexp
from support import estimate_gradient, match_rows, normalize_rows

from striate import CovarianceModel
from striate.models import Step
from striate.models.covariance import LogCovariance
from striate.solvers.lanczos import run_lanczos


def compute_dense_cost(B, W, X, Y):
    """Return −log p(x | y), by eigendecomposition. X is one row, or one for each row of Y."""
    values, vectors = np.linalg.eigh((B.T * (Y @ W)[:, None]) @ B)
    return 0.5 * np.sum(values + (X[..., None, :] @ vectors)[:, 0] ** 2 * np.exp(-values) + np.log(2 * np.pi), axis=1)


def draw_parameters(rng, K, D, J):
    return normalize_rows(rng.standard_normal((K, D))), normalize_rows(rng.standard_normal((J, K)))


@pytest.mark.parametrize("D", [1, 2, 6])
@pytest.mark.parametrize("cause_scale", [0, 1.5])
def test_gradients_match_finite_differences_even_where_lanczos_breaks_down(D, cause_scale, rng):
    B, W = draw_parameters(rng, 9, D, 3)
    X = rng.standard_normal((4, D))
    Y = cause_scale * rng.standard_normal((4, 3))
    X[0] = 0
    model = LogCovariance(B, W, 1, depth=12)
    cost, gradient = model.compute_marginal(X, Y)
    sums = model.compute_gradients(X, Y)
    np.testing.assert_allclose(cost, compute_dense_cost(B, W, X, Y))
    np.testing.assert_allclose(
        gradient, estimate_gradient(lambda y: compute_dense_cost(B, W, X, y).sum(), Y), atol=1e-6
    )
    np.testing.assert_allclose(
        sums["bases"], estimate_gradient(lambda b: compute_dense_cost(b, W, X, Y).sum(), B), atol=1e-6
    )
    np.testing.assert_allclose(
        sums["pooling"], estimate_gradient(lambda w: compute_dense_cost(B, w, X, Y).sum(), W), atol=1e-6
    )


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-5), (np.float32, 1e-4)])
def test_twelve_lanczos_steps_match_an_eigendecomposition(dtype, error, rng):
    B = normalize_rows(rng.standard_normal((200, 60)))
    U = rng.standard_normal((5, 200))
    X = rng.standard_normal((5, 60))
    M = (B.T * U[:, None]) @ B
    assert 6 < np.ptp(np.linalg.eigvalsh(M), axis=1).max() < 12
    krylov = run_lanczos(B.astype(dtype), U.astype(dtype), X.astype(dtype), 12)
    expected = (expm(-0.5 * M) @ X[:, :, None])[:, :, 0]
    np.testing.assert_allclose(krylov.apply_exponential(-0.5), expected, atol=error * np.abs(expected).max())
    np.testing.assert_allclose(krylov.compute_energy(), np.sum(expected**2, axis=1), rtol=error)


def test_inference_bound_and_samples_match_quadrature(rng):
    model = CovarianceModel(sparsity=1.2, n_importance_samples=1500)
    model.bases_, model.pooling_ = B, W = draw_parameters(rng, 6, 3, 2)
    X = 2 * rng.standard_normal((5, 3))
    axis = np.linspace(-9, 9, 241)
    Y = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    joint = np.array([-compute_dense_cost(B, W, x, Y) - 1.2 * np.abs(Y).sum(axis=1) for x in X])
    np.testing.assert_allclose(model.transform(X), Y[joint.argmax(axis=1)], atol=0.08)
    np.testing.assert_allclose(model.score_samples(X), logsumexp(joint, axis=1) + 2 * np.log(0.6 * 0.075), atol=0.08)
    model.sparsity = 5
    expected = expm((B.T * (rng.laplace(0, 0.2, (5000, 2)) @ W)[:, None]) @ B).mean(axis=0)
    np.testing.assert_allclose(np.cov(model.sample(40_000, 0).T), expected, atol=0.04)


def test_planted_covariance_patterns_are_recovered(rng):
    axes = np.linalg.qr(rng.standard_normal((12, 12)))[0]
    pools = np.kron(np.eye(3), np.ones(4))
    X = rng.standard_normal((20_000, 12)) * np.exp(0.5 * rng.laplace(size=(20_000, 3)) @ pools - 0.5) @ axes
    model = CovarianceModel(24, 5, n_steps=600, batch_size=100, random_state=0).fit(X)
    planted = np.einsum("jk,kd,ke->jde", pools, axes, axes).reshape(3, -1)
    learned = np.einsum("jk,kd,ke->jde", model.pooling_, model.bases_, model.bases_).reshape(5, -1)
    assert match_rows(planted, np.linalg.lstsq(learned.T, planted.T)[0].T @ learned)[0].min() > 0.95
    assert np.abs(model.transform(np.zeros((1, 12)))).max() < 100


def test_n_inference_steps_trades_accuracy_for_steps(rng):
    X = rng.laplace(size=(200, 6))
    model = CovarianceModel(12, 4, n_steps=20, random_state=0).fit(X)
    expected = model.transform(X)
    errors = [np.linalg.norm(model.set_params(n_inference_steps=count).transform(X) - expected) for count in (1, 20)]
    assert errors[1] < 0.3 * errors[0]


def test_approximate_inference_gives_a_flat_row_no_large_variance(rng):
    model = CovarianceModel(12, 4, n_inference_steps=1, n_steps=4, random_state=0).fit(rng.laplace(size=(200, 6)))
    # Only the sum of the first two causes is isotropic.
    model.bases_ = np.tile(np.eye(6), (2, 1))
    model.pooling_[:2] = np.tile([[1, 1, 1, 1, 1, -1], [0, 0, 0, 0, 0, 1]], 2) / np.sqrt([[12], [2]])
    model.pooling_[2:] = 0
    log_variances = (model.transform(np.zeros((1, 6))) @ model.pooling_).reshape(2, 6).sum(axis=0)
    assert log_variances.max() < -3


def test_training_step_reads_nothing_from_the_device(rng):
    torch = pytest.importorskip("torch")
    stage = CovarianceModel(12, 4).build_stages(6)[-1]
    state = stage.convert_state(
        {"bases": torch.ones(12, 6, device="meta"), "pooling": torch.ones(4, 12, device="meta")}
    )
    step = Step(0, 1, stage, 1, 10, 0.1)
    shared = stage.prepare(state, step)
    means = stage.compute_statistics(shared, torch.ones(5, 1, 6, device="meta"), step, 0)
    assert all(array.is_meta for array in stage.update(state, shared, means, step)[0].values())

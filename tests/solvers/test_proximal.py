"""The proximal Newton solver, on the convex problem  f(v) = ½Σ[z + x·exp(−z)]  with z = vB."""

from functools import partial

import numpy as np
import pytest
from scipy.optimize import minimize

from striate.solvers.linalg import compute_kkt_violation
from striate.solvers.proximal import KKT_TOLERANCE, ProximalNewtonSolver

PENALTY = 0.7
B = np.random.default_rng(0).standard_normal((5, 12)) * 0.6


def evaluate_smooth(X, V):
    Z = V @ B
    return 0.5 * np.sum(Z + X * np.exp(-Z), axis=1), 0.5 * (1 - X * np.exp(-Z)) @ B.T


def compute_objective(X, V):
    return evaluate_smooth(X, V)[0] + PENALTY * np.abs(V).sum(axis=1)


def solve_reference(x):
    """Solve one row with L-BFGS-B, on the split v = p − q with p, q ≥ 0."""

    def evaluate_split(split):
        value, gradient = evaluate_smooth(x[None], (split[:5] - split[5:])[None])
        return value[0] + PENALTY * split.sum(), np.r_[gradient[0], -gradient[0]] + PENALTY

    split = minimize(evaluate_split, np.zeros(10), jac=True, bounds=[(0, None)] * 10, tol=1e-14).x
    return split[:5] - split[5:]


@pytest.fixture
def solver():
    return ProximalNewtonSolver(0.5 * B @ B.T, PENALTY)


@pytest.fixture
def X(rng):
    return rng.standard_normal((8, 12)) ** 2 * np.geomspace(0.5, 50, 8)[:, None]


def test_solution_matches_an_independent_solver(solver, X):
    actual = solver.solve(evaluate_smooth, X, np.zeros((8, 5)), 2, max_steps=5000, tol=1e-4)
    np.testing.assert_allclose(actual, [solve_reference(x) for x in X], atol=1e-3)


def test_objective_never_increases(solver, X):
    iterates = [
        solver.take_fixed_steps(partial(evaluate_smooth, X), np.zeros((8, 5)), n_steps) for n_steps in range(12)
    ]
    changes = np.diff([compute_objective(X, V) for V in iterates], axis=0)
    assert changes.max() <= 0
    assert (changes.sum(axis=0) < 0).all()


def test_only_unconverged_rows_continue(solver, X):
    start = np.zeros((8, 5))
    fixed = solver.take_fixed_steps(partial(evaluate_smooth, X), start, 12)
    gradient = evaluate_smooth(X, fixed)[1]
    violation = np.where(fixed == 0, np.abs(gradient) - PENALTY, np.abs(gradient + PENALTY * np.sign(fixed)))
    converged = (violation / np.sqrt(solver.metric.diagonal())).max(axis=1) <= KKT_TOLERANCE
    assert 0 < converged.sum() < 8
    actual = solver.solve(evaluate_smooth, X, start, 12)
    np.testing.assert_array_equal((actual == fixed).all(axis=1), converged)
    np.testing.assert_allclose(solver.solve(evaluate_smooth, X[-1:], start[-1:], 12), actual[-1:], atol=1e-6)


def test_missed_tolerance_warns_with_the_violation(solver, X):
    with pytest.warns(RuntimeWarning, match=r"of 8 rows stopped at a KKT violation of up to \d.*above tol=1.0e-01"):
        solver.solve(evaluate_smooth, X, np.zeros((8, 5)), 1, max_steps=2)


def test_non_finite_objective_warns(solver, X):
    X[3, 0] = np.inf
    with np.errstate(invalid="ignore"), pytest.warns(RuntimeWarning, match="1 of 8 rows .* up to inf"):
        solver.solve(evaluate_smooth, X, np.zeros((8, 5)), 12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_few_steps_converge_where_the_metric_is_far_from_the_hessian(rng, dtype):
    rotation = np.linalg.qr(rng.standard_normal((8, 8)))[0]
    hessian = (rotation * np.geomspace(1, 1000, 8) @ rotation.T).astype(dtype)
    centers = rng.standard_normal((20, 8)).astype(dtype)

    def evaluate_quadratic(rows, V):
        gradient = (V - rows) @ hessian
        return 0.5 * np.vecdot(gradient, V - rows), gradient

    solver = ProximalNewtonSolver(np.eye(8, dtype=dtype), PENALTY)
    actual = solver.solve(evaluate_quadratic, centers, np.zeros_like(centers), 2, max_steps=50)
    assert actual.dtype == dtype
    assert compute_kkt_violation(actual, evaluate_quadratic(centers, actual)[1], PENALTY, signed=True).max() < 0.101

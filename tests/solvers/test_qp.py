import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from sklearn.linear_model import Lasso
from support import compute_kkt_violation, normalize_rows

from striate import solve_nonnegative_qp
from striate.solvers.qp import QPSolver

SOLVERS = ["auto", "coordinate", "feature-sign"]
SIZES = [37, 150]  # Below and above the limit of the interleaved kernel.


def create_outer_product_problem(rng, K=120, D=30, n=40):
    B = normalize_rows(rng.standard_normal((K, D)))
    return (B @ B.T) ** 2, 0.3 - (rng.laplace(size=(n, D)) @ B.T) ** 2


@st.composite
def draw_least_squares(draw, ill_conditioned):
    """Draw a design matrix and targets. With `ill_conditioned`, it may be wide or have duplicate and zero columns."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    K = draw(st.integers(1, 40))
    M = rng.standard_normal((draw(st.integers(1, 50)) if ill_conditioned else 3 * K + 3, K))
    if ill_conditioned:
        left, values, right = np.linalg.svd(M, full_matrices=False)
        M = left * np.geomspace(1, 10.0 ** -draw(st.integers(0, 4)), len(values)) @ right
        M = np.abs(M) if draw(st.booleans()) else M
        for _ in range(draw(st.integers(0, 4))):
            M[:, rng.integers(K)] = M[:, rng.integers(K)] * draw(st.sampled_from([0, 1, -1, 2]))
    return M * 10.0 ** draw(st.integers(-3, 3)), rng.standard_normal((4, len(M)))


def check_against_nnls(M, targets, solver, tol, max_gap):
    A = M.T @ M
    b = -targets @ M
    Y = solve_nonnegative_qp(A, b, tol=tol, solver=solver)
    assert Y.min() >= 0
    assert compute_kkt_violation(A, b, Y).max() <= tol
    for y, target in zip(Y, targets, strict=True):
        optimal_residual = nnls(M, target, maxiter=5000)[1] ** 2
        assert np.sum((M @ y - target) ** 2) <= optimal_residual + max_gap * (target @ target)


@pytest.mark.parametrize("solver", SOLVERS)
@given(draw_least_squares(ill_conditioned=False), st.sampled_from([1e-5, 1e-9]))
def test_well_conditioned_problems_match_nnls(solver, problem, tol):
    check_against_nnls(*problem, solver, tol, 1e-7)


@pytest.mark.parametrize("solver", ["auto", "feature-sign"])
@given(draw_least_squares(ill_conditioned=True))
def test_singular_and_ill_conditioned_problems_match_nnls(solver, problem):
    check_against_nnls(*problem, solver, 1e-7, 1e-4)


@given(draw_least_squares(ill_conditioned=True))
def test_default_tolerance_holds_on_ill_conditioned_problems(problem):
    M, targets = problem
    A = M.T @ M
    b = -targets @ M
    assert compute_kkt_violation(A, b, solve_nonnegative_qp(A, b)).max() <= 1e-5


@pytest.mark.parametrize("solver", SOLVERS)
def test_duplicate_and_zero_bases_reach_the_optimum(solver, rng):
    B = normalize_rows(rng.standard_normal((30, 4)))  # Symmetric 4×4 matrices span only 10 dimensions.
    B[1] = B[0]
    B[2] = 0
    A = (B @ B.T) ** 2
    b = 0.1 - (rng.standard_normal((20, 4)) @ B.T) ** 2
    assert compute_kkt_violation(A, b, solve_nonnegative_qp(A, b, tol=1e-4, solver=solver)).max() <= 1e-4


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-60, 1e-6, 1e6, 1e60])
def test_scaling_b_scales_y(solver, scale, rng):
    A, b = create_outer_product_problem(rng)
    expected = solve_nonnegative_qp(A, b, solver=solver)
    np.testing.assert_allclose(solve_nonnegative_qp(A, scale * b, solver=solver) / scale, expected, atol=2e-3)


@pytest.mark.parametrize("K", SIZES)
def test_result_is_independent_of_layout_and_thread_count(K, rng):
    A, b = create_outer_product_problem(rng, K, n=900)
    expected = solve_nonnegative_qp(A, b, n_jobs=1)
    fortran_A = np.asfortranarray(A)
    big_endian_b = np.asfortranarray(b.astype(">f8"))
    fortran_A.flags.writeable = big_endian_b.flags.writeable = False
    np.testing.assert_array_equal(solve_nonnegative_qp(fortran_A, big_endian_b, n_jobs=3), expected)
    np.testing.assert_array_equal(solve_nonnegative_qp(A, b[7]), expected[7])
    assert solve_nonnegative_qp(A, b[:0]).shape == (0, len(A))
    assert not solve_nonnegative_qp(A, 0 * b).any()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("A", "b"),
    [([[0.0]], [-1]), ([[1, -1], [-1, 1]], [-1, -1]), ([[1, 0], [0, 0]], [-1, -0.5]), ([[1, -2], [-2, 1]], [1, 1])],
)
def test_unbounded_problem_raises_value_error(solver, A, b):
    with pytest.raises(ValueError, match="no minimum"):
        solve_nonnegative_qp(A, [b], solver=solver)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.eye(2), [[np.nan, 0]]), "b must contain only finite"),
        (([[np.inf, 0], [0, 1]], [[1, 0]]), "A must contain only finite"),
        ((np.eye(2), np.ones((3, 3))), "shape"),
        (([[1, 0.5], [0, 1]], [[1, 0]]), "not symmetric"),
        ((np.eye(2), [[1, 0]], 0), "tol"),
        ((np.eye(2), [[1, 0]], 1e-5, "simplex"), "solver"),
    ],
)
def test_invalid_argument_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        solve_nonnegative_qp(*arguments)


def test_missed_tolerance_warns_with_the_violation():
    A = (1.5 + 1e-9) * np.eye(3) - 0.5  # Almost no curvature along (1, 1, 1).
    with pytest.warns(RuntimeWarning, match=r"violation of up to \d\.\de[-+]\d+, above tol=1.0e-05"):
        solve_nonnegative_qp(A, [[-1, -1, -1]], solver="coordinate")


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("signed", [True, False])
def test_penalised_form_matches_scikit_learn(solver, signed, rng):
    B = normalize_rows(rng.standard_normal((60, 20)))
    X = rng.standard_normal((5, 20))
    actual = QPSolver(B @ B.T, 0.2, signed).solve(-X @ B.T, 1e-9, solver)
    lasso = Lasso(0.2 / 20, fit_intercept=False, tol=1e-13, max_iter=100_000, positive=not signed)
    np.testing.assert_allclose(actual, lasso.fit(B.T, X.T).coef_, atol=1e-6)


@pytest.mark.parametrize("K", [1, 3, 16, 17, 100, 128, 129, 200])
@pytest.mark.parametrize("tol", [1e-2, 1e-5, 1e-10])
@pytest.mark.parametrize(("penalty", "signed"), [(0, False), (0.2, False), (0.2, True)])
def test_descent_alone_reaches_tol_and_bounds_the_violation(K, tol, penalty, signed, rng):
    A, b = create_outer_product_problem(rng, K, n=50)
    weights = rng.uniform(1, 2, K)
    A *= weights * weights[:, None]
    Y, bound = QPSolver(A, penalty, signed).run_descent(b, tol)
    gradient = Y @ A + b
    at_zero = (np.abs(gradient) if signed else -gradient) - penalty
    violation = np.where(Y == 0, at_zero, np.abs(gradient + penalty * np.sign(Y))).max(axis=1) / np.abs(b).max(axis=1)
    assert signed or Y.min() >= 0
    assert np.all(violation <= bound)
    assert bound.max() <= tol


@pytest.mark.parametrize("distance", [0, 1e-6, 1e-3, 0.03])
def test_descent_alone_solves_near_duplicate_bases(distance, rng):
    B = normalize_rows(rng.standard_normal((200, 30)))
    B[:20] = normalize_rows(B[20:40] + distance * rng.standard_normal((20, 30)))
    A = (B @ B.T) ** 2
    b = 0.3 - (rng.laplace(size=(100, 30)) @ B.T) ** 2
    assert compute_kkt_violation(A, b, QPSolver(A).run_descent(b, 1e-5)[0]).max() <= 1e-5


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("K", SIZES)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_row_is_refused_or_leaves_other_rows_unchanged(solver, K, value, rng):
    A, b = create_outer_product_problem(rng, K)
    expected = QPSolver(A).solve(b, 1e-5, solver)
    b[0, 5] = value
    np.testing.assert_array_equal(QPSolver(A).solve(b, 1e-5, solver)[1:], expected[1:])
    with pytest.raises(ValueError, match="b must contain only finite"):
        solve_nonnegative_qp(A, b, solver=solver)


@pytest.mark.parametrize("K", SIZES)
def test_approximate_solution_reaches_a_loose_tolerance(K, rng):
    A, b = (array.astype(np.float32) for array in create_outer_product_problem(rng, K))
    Y = QPSolver(A).solve_approximately(b, 1e-2)
    assert Y.dtype == np.float32
    assert compute_kkt_violation(A, b, Y).max() <= 1e-2


@pytest.mark.parametrize("K", [1, 2, 7, 150])
def test_diagonal_problem_is_solved_exactly(K):
    np.testing.assert_array_equal(solve_nonnegative_qp(2 * np.eye(K), np.full(K, -4.0)), 2.0)

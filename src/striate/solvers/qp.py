"""Batches of quadratic programs that share one matrix: the choice of solver, precision and threads.

The kernels are imported on first use, so that loading or exporting a model does not import numba.
"""

import warnings
from functools import cached_property
from typing import Any

import numpy as np

from striate._validation import check_choice, check_finite, check_positive, check_real
from striate.exceptions import InvalidInputError
from striate.runtime.arrays import Array, asarray_like
from striate.runtime.buffers import allocate_array
from striate.runtime.devices import to_host
from striate.runtime.threads import limit_threads, parallel_map, split_range
from striate.solvers.accelerated import compute_step_sizes, run_accelerated_descent, run_fixed_descent

_SINGLE_PRECISION_TOL = 5e-6  # The tightest tolerance that float32 can certify.
_MAX_SWEEPS = {"auto": 400, "coordinate": 20_000}
_ELEMENTS_PER_SCALING_BLOCK = 2**17
_MAX_INTERLEAVED_SIZE = 128  # Above this K, skipping zeros saves more than the SIMD lanes do.


def warn_unconverged_rows(kkt_violation: np.ndarray, tol: float) -> None:
    """Issue a RuntimeWarning with the largest violation if any row's exceeds `tol`."""
    if count := np.count_nonzero(kkt_violation > tol):
        warnings.warn(
            f"{count} of {len(kkt_violation)} rows stopped at a KKT violation of up to "
            f"{np.nanmax(kkt_violation):.1e}, above tol={tol:.1e}.",
            RuntimeWarning,
            stacklevel=4,
        )


class QPSolver:
    """Solves  min ½yᵀAy + bᵀy + penalty·‖y‖₁  for one positive semidefinite A of shape (K, K).

    y ≥ 0 unless `signed`. Arguments are not validated; `solve_nonnegative_qp` is the public entry point.
    """

    def __init__(self, A: np.ndarray, penalty: float = 0.0, signed: bool = False) -> None:
        self.A = np.ascontiguousarray(A)
        self.penalty = float(penalty)
        self.signed = signed
        max_diagonal = float(A.diagonal().max())
        self.matrix_scale = max_diagonal if max_diagonal > 0 and not 0.999 < max_diagonal < 1.001 else 1.0
        self._scaled_matrices: dict[type, tuple[np.ndarray, bool]] = {}

    @cached_property
    def _float64_matrix(self) -> np.ndarray:
        return np.require(self.A, np.float64, "W")

    def get_scaled_matrix(self, tol: float, solver: str) -> tuple[np.ndarray, bool]:
        """Return A / `matrix_scale` in the precision that `tol` needs, and whether it is non-negative."""
        dtype = np.float32 if solver == "auto" and tol >= _SINGLE_PRECISION_TOL else np.float64
        if dtype not in self._scaled_matrices:
            needs_copy = self.matrix_scale != 1 or self.A.dtype != dtype or not self.A.flags.writeable
            scaled = allocate_array(self.A.shape, dtype) if needs_copy else self.A

            def scale_block(rows: slice) -> bool:
                with np.errstate(over="ignore", invalid="ignore"):
                    if self.matrix_scale != 1:
                        np.divide(
                            self.A[rows], self.matrix_scale, out=scaled[rows], dtype=np.result_type(self.A, dtype)
                        )
                    elif needs_copy:
                        scaled[rows] = self.A[rows]
                return bool(scaled[rows].min() >= 0)

            blocks = split_range(len(scaled), max(1, _ELEMENTS_PER_SCALING_BLOCK // len(scaled)))
            self._scaled_matrices[dtype] = scaled, all(parallel_map(scale_block, blocks))
        return self._scaled_matrices[dtype]

    def solve(self, b: np.ndarray, tol: float, solver: str = "auto", dtype: Any = None) -> np.ndarray:
        """Return the solution for each row of b, shape (n, K), in `dtype`, which defaults to that of b."""
        return self.refine_unsolved_rows(b, *self.run_descent(b, tol, solver, dtype), tol, solver)

    def solve_approximately(self, b: np.ndarray, tol: float) -> np.ndarray:
        """Return solutions for a training step. A row that coordinate descent leaves above `tol` is not refined."""
        return self.run_descent(b, tol)[0]

    def run_descent(
        self, b: np.ndarray, tol: float, solver: str = "auto", dtype: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of coordinate descent and a bound on each row's violation, which may be infinite."""
        from striate.solvers.coordinate import run_coordinate_descent
        from striate.solvers.interleaved import run_interleaved_descent

        b = np.require(b, requirements=["C", "W"])
        Y = allocate_array(b.shape, dtype or b.dtype)
        kkt_violation = np.full(len(b), np.inf)
        if solver == "feature-sign":
            Y[:] = 0
            return Y, kkt_violation
        A, is_nonnegative = self.get_scaled_matrix(tol, solver)
        monotone_gradient = is_nonnegative and not self.signed
        if monotone_gradient and len(A) <= _MAX_INTERLEAVED_SIZE:
            kernel = run_interleaved_descent
            settings: tuple[Any, ...] = (self.penalty, tol, _MAX_SWEEPS[solver])
        else:
            kernel = run_coordinate_descent
            settings = (self.penalty, self.signed, monotone_gradient, tol, _MAX_SWEEPS[solver])
        parallel_map(
            lambda rows: kernel(A, self.matrix_scale, b[rows], *settings, Y[rows], kkt_violation[rows]),
            split_range(len(b), max(16, 25_000 // len(A))),
        )
        return Y, kkt_violation

    def refine_unsolved_rows(
        self, b: np.ndarray, Y: np.ndarray, kkt_violation: np.ndarray, tol: float, solver: str
    ) -> np.ndarray:
        """Return Y with the exact solution in each finite row that `run_descent` left above `tol`."""
        unsolved = np.flatnonzero(~(kkt_violation <= tol))
        if not len(unsolved):
            return Y
        is_finite = np.isfinite(b[unsolved]).all(axis=1)
        kkt_violation[unsolved[~is_finite]] = np.nan
        unsolved = unsolved[is_finite]
        exact_solution, exact_violation = self._solve_exactly(b[unsolved].astype(np.float64, order="C"), tol)
        if np.isinf(exact_violation).any():
            raise InvalidInputError(
                f"Row {unsolved[np.isinf(exact_violation)][0]} of b is unbounded below and has no minimum: A is "
                "singular along a feasible descent direction. Add a small ridge to the diagonal of A."
            )
        if solver != "coordinate":
            Y[unsolved] = exact_solution
            kkt_violation[unsolved] = exact_violation
        warn_unconverged_rows(kkt_violation, tol)
        return Y

    def _solve_exactly(self, b: np.ndarray, tol: float) -> tuple[np.ndarray, np.ndarray]:
        from striate.solvers.feature_sign import run_feature_sign

        A = self._float64_matrix
        Y = np.zeros(b.shape)
        kkt_violation = np.empty(len(b))
        parallel_map(
            lambda rows: run_feature_sign(A, b[rows], self.penalty, self.signed, tol, Y[rows], kkt_violation[rows]),
            split_range(len(b), 32),
        )
        return Y, kkt_violation


class DeviceQPSolver:
    """The equivalent of `QPSolver` for an A on a device. Rows that do not converge there are solved on the host."""

    def __init__(self, A: Array, penalty: float | Array, signed: bool) -> None:
        self.A = A
        self.penalty = penalty
        self.signed = signed
        self._step_sizes = compute_step_sizes(A)

    def solve(self, b: Array, tol: float) -> Array:
        """Return the solution for each row of b, shape (n, K)."""
        Y, unsolved = run_accelerated_descent(self.A, self._step_sizes, b, self.penalty, self.signed, tol)
        if len(unsolved):
            host_solver = QPSolver(to_host(self.A), self.penalty, self.signed)
            Y[unsolved] = asarray_like(host_solver.solve(to_host(b[unsolved]), tol), Y)
        return Y

    def solve_approximately(self, b: Array, tol: float) -> Array:
        """Return solutions for a training step, without reading from the device. `tol` is not verified."""
        return run_fixed_descent(self.A, self._step_sizes, b, self.penalty, self.signed, tol)


def create_qp_solver(A: Array, penalty: float | Array = 0.0, signed: bool = False) -> QPSolver | DeviceQPSolver:
    """Return the solver for the namespace of A."""
    return (QPSolver if isinstance(A, np.ndarray) else DeviceQPSolver)(A, penalty, signed)


def solve_nonnegative_qp(
    A: Any, b: Any, tol: float = 1e-5, solver: str = "auto", n_jobs: int | None = None
) -> np.ndarray:
    """Minimise ½yᵀAy + bᵀy over y ≥ 0, for each row of `b`.

    Parameters
    ----------
    A : array-like of shape (K, K)
        A symmetric positive semidefinite matrix. It may be singular.
    b : array-like of shape (n, K) or (K,)
        The linear term of each problem.
    tol : float
        The bound on each row's violation of the Karush-Kuhn-Tucker (KKT) conditions, divided by its largest |b|.
    solver : {"auto", "coordinate", "feature-sign"}
        "coordinate" is coordinate descent, and "feature-sign" is an exact active-set method. "auto" runs coordinate
        descent, and then the exact method on the rows that did not converge.
    n_jobs : int, optional
        The number of threads. The default is every usable CPU.

    Returns
    -------
    ndarray of float64
        The solutions, with the shape of `b`.

    Raises
    ------
    InvalidInputError
        If A is not symmetric positive semidefinite, or a row is unbounded below. This is a ValueError.

    Warns
    -----
    RuntimeWarning
        If a row does not reach `tol`. The message gives the violation reached.

    References
    ----------
    The feature-sign method is Algorithm 1 of Qi and Hu (2014).

    Examples
    --------
    >>> import striate
    >>> striate.solve_nonnegative_qp([[2.0, 1.0], [1.0, 2.0]], [[-3.0, -3.0], [-4.0, 1.0]]).round(3)
    array([[1., 1.],
           [2., 0.]])
    """
    check_choice("solver", solver, ("auto", "coordinate", "feature-sign"))
    tol = check_positive("tol", tol)
    A = _convert_to_float(check_real("A", A))
    b = _convert_to_float(check_real("b", b))
    if A.ndim != 2 or b.ndim not in (1, 2) or A.shape != (b.shape[-1],) * 2 or not A.size:
        raise InvalidInputError(f"A and b must have shapes (K, K) and (n, K) with K >= 1, got {A.shape} and {b.shape}.")
    with limit_threads(n_jobs):
        qp_solver = QPSolver(A)
        scaled, is_nonnegative = qp_solver.get_scaled_matrix(tol, solver)
        if not _is_symmetric(scaled):  # The scaled copy is quicker to read, but it may have overflowed.
            _check_symmetric(A)
        # With A ≥ 0 the objective is bounded below even if A is indefinite, so large ones skip the factorisation.
        if not is_nonnegative or len(A) <= 200:
            _check_semidefinite(A / np.float64(qp_solver.matrix_scale))
        rows = np.atleast_2d(b)
        Y, kkt_violation = qp_solver.run_descent(rows, tol, solver, np.float64)
        if not np.isfinite(kkt_violation).all():  # The kernels expose NaN and infinity, which saves a pass over b.
            check_finite("b", b)
        return qp_solver.refine_unsolved_rows(rows, Y, kkt_violation, tol, solver).reshape(b.shape)


def _convert_to_float(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32 if array.dtype == np.float32 else np.float64, copy=False)


def _is_symmetric(A: np.ndarray) -> bool:
    # Two products with one vector expose NaN and asymmetry at a fraction of the cost of a transpose.
    direction = np.sin(np.arange(1, len(A) + 1) ** 2).astype(A.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        asymmetry = np.abs(A @ direction - direction @ A).max()
    return bool(np.isfinite(asymmetry) and asymmetry <= 1e-4 * np.abs(A.diagonal()).max() * np.sqrt(len(A)))


def _check_symmetric(A: np.ndarray) -> None:
    if not _is_symmetric(A):
        check_finite("A", A)
        raise InvalidInputError(
            f"A is not symmetric: it differs from its transpose by up to {np.abs(A - A.T).max():.3g}. "
            "Pass (A + A.T) / 2, which has the same objective."
        )


def _check_semidefinite(A: np.ndarray) -> None:
    try:
        np.linalg.cholesky(A + 1e-6 * np.sqrt(len(A)) * np.eye(len(A)))
    except np.linalg.LinAlgError:
        raise InvalidInputError(
            "A must be positive semidefinite, such as a Gram matrix, but it has a negative eigenvalue; "
            "the problem may have no minimum."
        ) from None

"""Proximal Newton steps with one fixed metric, for each row:  minimise f(v) + penalty·‖v‖₁.

A step solves a lasso in the metric, which approximates the Hessian of f. Each row has its own step size, set from
the curvature along its last step, and rejects any step that would increase its objective. Rows are independent.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from striate.runtime.arrays import Array, asarray_like, get_namespace
from striate.runtime.devices import to_host
from striate.runtime.threads import split_range
from striate.solvers.linalg import compute_kkt_violation, dot_rows
from striate.solvers.qp import create_qp_solver, warn_unconverged_rows

SmoothFunction = Callable[[Array], tuple[Array, Array]]
"""Maps rows v to each row's value of f and its gradient."""

_RowSmoothFunction = Callable[[Array, Array], tuple[Array, Array]]
_LassoFunction = Callable[[Array], Array]

_MAX_HESSIAN_ELEMENTS = 2**23
_MIN_INITIAL_STEP_SIZE = 1e-6

KKT_TOLERANCE = 0.1
"""The default bound on a coordinate's KKT violation, divided by the square root of its diagonal entry in the metric.

Where f is a negative log-likelihood, the unit is one posterior standard deviation of that coordinate.
"""


class _Iterate(NamedTuple):
    """The state of the solver. The first axis of each array indexes rows."""

    v: Array
    metric_product: Array
    objective: Array
    gradient: Array
    step_size: Array


def _get_lasso_tolerance(v: Array) -> float:
    return 1e-4 if v.dtype == get_namespace(v).float32 else 1e-12


class ProximalNewtonSolver:
    """The solver for one metric of shape (d, d) and one penalty."""

    def __init__(self, metric: Array, penalty: float) -> None:
        xp = get_namespace(metric)
        # The ridge keeps each step bounded where two coordinates duplicate each other.
        self.metric = metric + 1e-3 * xp.diag(xp.linalg.diagonal(metric) + 1e-6)
        self.penalty = penalty
        self._lasso = create_qp_solver(self.metric, penalty, signed=True)
        self._gradient_scale = xp.sqrt(xp.linalg.diagonal(self.metric))

    def _evaluate_objective(self, smooth: SmoothFunction, v: Array) -> tuple[Array, Array]:
        xp = get_namespace(v)
        value, gradient = smooth(v)
        return value + self.penalty * xp.sum(xp.abs(v), axis=1), gradient

    def _initialize_iterate(self, smooth: SmoothFunction, v: Array) -> _Iterate:
        xp = get_namespace(v)
        objective, gradient = self._evaluate_objective(smooth, v)
        gradient = xp.where(xp.isfinite(gradient), gradient, xp.zeros_like(gradient))
        # Far from the optimum f is exponential, and a full Newton step in this metric would overshoot.
        max_gradient = xp.max(xp.abs(gradient) / self._gradient_scale, axis=1)
        return _Iterate(v, v @ self.metric, objective, gradient, 1 / (1 + max_gradient / 8))

    def _take_step(self, smooth: SmoothFunction, iterate: _Iterate, solve_lasso: _LassoFunction) -> _Iterate:
        v, metric_product, objective, gradient, step_size = iterate
        xp = get_namespace(v)
        trial = step_size[:, None] * solve_lasso(gradient - metric_product / step_size[:, None])
        trial_objective, trial_gradient = self._evaluate_objective(smooth, trial)
        trial_product = trial @ self.metric
        change = trial - v
        curvature = dot_rows(change, trial_gradient - gradient)
        accepted = (trial_objective <= objective) & xp.isfinite(curvature)
        secant_size = (dot_rows(change, trial_product - metric_product) + 1e-9) / (xp.abs(curvature) + 1e-9)
        reduced_size = xp.where(secant_size > step_size / 20, xp.minimum(secant_size, step_size / 2), step_size / 20)
        step_size = xp.where(accepted, xp.minimum(secant_size, xp.clip(8 * step_size, None, 4.0)), reduced_size)
        return _Iterate(
            xp.where(accepted[:, None], trial, v),
            xp.where(accepted[:, None], trial_product, metric_product),
            xp.where(accepted, trial_objective, objective),
            xp.where(accepted[:, None], trial_gradient, gradient),
            xp.clip(step_size, 1e-12, None),
        )

    def _run_steps(self, smooth: SmoothFunction, v: Array, n_steps: int, solve_lasso: _LassoFunction) -> _Iterate:
        iterate = self._initialize_iterate(smooth, v)
        for _ in range(n_steps):
            iterate = self._take_step(smooth, iterate, solve_lasso)
        return iterate

    def _measure_violation(self, v: Array, value: Array, gradient: Array) -> np.ndarray:
        violations = compute_kkt_violation(to_host(v), to_host(gradient), self.penalty, signed=True)
        return np.where(np.isfinite(to_host(value)), (violations / to_host(self._gradient_scale)).max(axis=1), np.inf)

    def check_solution(self, v: Array, value: Array, gradient: Array, tol: float) -> None:
        """Issue a RuntimeWarning if a row of v, where f has this `value` and `gradient`, misses the tolerance."""
        warn_unconverged_rows(self._measure_violation(v, value, gradient), tol)

    def take_fixed_steps(self, smooth: SmoothFunction, v: Array, n_steps: int, approximate: bool = False) -> Array:
        """Take exactly `n_steps` steps from v, shape (n, d), with no test of convergence.

        This is the partial minimisation that training uses, and it reads nothing from a device. With
        `approximate`, each lasso has a loose tolerance.
        """
        tol = 2e-3 if approximate else _get_lasso_tolerance(v)
        return self._run_steps(smooth, v, n_steps, partial(self._lasso.solve_approximately, tol=tol)).v

    def solve(
        self,
        smooth: _RowSmoothFunction,
        X: Array,
        v: Array,
        min_steps: int,
        max_steps: int = 200,
        tol: float = KKT_TOLERANCE,
    ) -> Array:
        """Minimise each row to the tolerance `tol`, where `smooth(X, v)` returns f and its gradient.

        Every row takes `min_steps` steps. Those still above `tol` continue with quasi-Newton steps, which adapt to a
        Hessian that differs from the metric. A RuntimeWarning reports the rows that are above it after `max_steps`.
        """
        solve_lasso = partial(self._lasso.solve, tol=_get_lasso_tolerance(v))
        iterate = self._run_steps(partial(smooth, X), v, min_steps, solve_lasso)
        solution = to_host(iterate.v).copy()
        violation = self._measure_violation(iterate.v, iterate.objective, iterate.gradient)
        unsolved = np.flatnonzero(violation > tol)
        for block in split_range(len(unsolved), max(1, _MAX_HESSIAN_ELEMENTS // v.shape[1] ** 2)):
            if len(rows := unsolved[block]):
                start = _Iterate(*(array[rows] for array in iterate))
                solution[rows], violation[rows] = self._refine_rows(smooth, X[rows], start, max_steps - min_steps, tol)
        warn_unconverged_rows(violation, tol)
        return asarray_like(solution, v)

    def _refine_rows(
        self, smooth: _RowSmoothFunction, X: Array, start: _Iterate, max_steps: int, tol: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row and its violation after quasi-Newton steps. A device computes only f and its gradient."""
        from striate.solvers.quasi_newton import QuasiNewtonIterate

        v, _, objective, gradient, step_size = map(to_host, start)
        H = to_host(self.metric) / np.maximum(step_size, _MIN_INITIAL_STEP_SIZE)[:, None, None]
        iterate = QuasiNewtonIterate(v, objective, gradient, H, self.penalty)
        violation = self._measure_violation(v, objective, gradient)
        for _ in range(max_steps):
            # A row whose step size has collapsed can make no further progress in this precision.
            rows = np.flatnonzero((violation > tol) & (iterate.step_size > 1e-11))
            if not len(rows):
                break
            trial = iterate.propose_step(rows)
            results = self._evaluate_objective(partial(smooth, X[rows]), asarray_like(trial, start.v))
            iterate.record_trial(rows, trial, *map(to_host, results))
            violation[rows] = self._measure_violation(v[rows], objective[rows], gradient[rows])
        return v, violation

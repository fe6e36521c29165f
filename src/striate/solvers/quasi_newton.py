"""Proximal quasi-Newton steps with a dense Hessian estimate H for each row:  minimise f(v) + penalty·‖v‖₁.

A step solves a lasso in H by coordinate descent. The BFGS formula then updates H from the change of the gradient, with
Powell's damping because f need not be convex. A rejected step also updates H, and shortens the row's next step.
"""

import numpy as np

from striate.runtime.compilation import compile_kernel

_MAX_SWEEPS = 40
_SWEEP_TOLERANCE = 1e-3  # Of the largest decrease in any sweep.
_MIN_SCALING = 0.85
_MIN_CURVATURE_FRACTION = 0.2
_MAX_INFORMATIVE_INCREASE = 5.0  # Beyond this f is exponential, and its secant misestimates the local curvature.


@compile_kernel
def _solve_lassos(H: np.ndarray, rows: np.ndarray, gradients: np.ndarray, penalties: np.ndarray, v: np.ndarray) -> None:
    """Replace each v by the y that minimises gᵀ(y − v) + ½(y − v)ᵀH(y − v) + penalty·‖y‖₁. Overwrite `gradients`."""
    for n in range(len(v)):
        A, g, y = H[rows[n]], gradients[n], v[n]
        max_sweep_decrease = 0.0
        for _ in range(_MAX_SWEEPS):
            sweep_decrease = 0.0
            for j in range(len(y)):
                above = y[j] - (g[j] + penalties[n]) / A[j, j]
                below = y[j] - (g[j] - penalties[n]) / A[j, j]
                value = max(above, min(below, np.float32(0)))
                change = value - y[j]
                if change != 0:
                    y[j] = value
                    sweep_decrease = max(sweep_decrease, change * change * A[j, j])
                    for k in range(len(y)):
                        g[k] += change * A[j, k]
            max_sweep_decrease = max(max_sweep_decrease, sweep_decrease)
            if sweep_decrease <= _SWEEP_TOLERANCE * max_sweep_decrease:
                break


@compile_kernel
def _update_hessians(H: np.ndarray, rows: np.ndarray, changes: np.ndarray, gradient_changes: np.ndarray) -> None:
    """Apply the damped BFGS update to `H[rows]`, after shrinking each H that overestimated its curvature."""
    for n in range(len(rows)):
        A, s, y = H[rows[n]], changes[n], gradient_changes[n]
        product = np.zeros_like(s)
        for j in range(len(s)):
            for k in range(len(s)):
                product[k] += s[j] * A[j, k]
        predicted, measured = (s * product).sum(), (s * y).sum()
        if not predicted > 1e-20:
            continue
        scaling = A.dtype.type(min(max(measured / predicted, _MIN_SCALING), 1.0))
        product *= scaling
        predicted *= scaling
        if measured < _MIN_CURVATURE_FRACTION * predicted:
            weight = A.dtype.type((1 - _MIN_CURVATURE_FRACTION) * predicted / (predicted - measured))
            y = product + weight * (y - product)
            measured = (s * y).sum()
        for j in range(len(s)):
            added, removed = y[j] / measured, product[j] / predicted
            for k in range(len(s)):
                A[j, k] = scaling * A[j, k] + added * y[k] - removed * product[k]


class QuasiNewtonIterate:
    """The rows v, shape (n, d), their objectives and the gradients of f. Steps change these arrays in place."""

    def __init__(
        self, v: np.ndarray, objective: np.ndarray, gradient: np.ndarray, H: np.ndarray, penalty: float
    ) -> None:
        self.v = v
        self.objective = objective
        self.gradient = gradient
        self.step_size = np.ones_like(objective)
        self._H = H
        self._penalty = penalty

    def propose_step(self, rows: np.ndarray) -> np.ndarray:
        """Return the trial point of each of the given rows."""
        trial = self.v[rows]
        step_size = self.step_size[rows]
        _solve_lassos(self._H, rows, step_size[:, None] * self.gradient[rows], step_size * self._penalty, trial)
        return trial

    def record_trial(self, rows: np.ndarray, trial: np.ndarray, objective: np.ndarray, gradient: np.ndarray) -> None:
        """Update H from the gradient at `trial`, and accept the rows whose objective has not increased."""
        increase = np.where(np.isfinite(gradient).all(axis=1), objective - self.objective[rows], np.inf)
        is_informative = increase < _MAX_INFORMATIVE_INCREASE
        is_accepted = increase <= 0
        changes = (trial - self.v[rows])[is_informative], (gradient - self.gradient[rows])[is_informative]
        _update_hessians(self._H, rows[is_informative], *changes)
        factors = np.select([is_accepted, is_informative], [4.0, 0.6], 0.2)
        self.step_size[rows] = np.minimum(factors * self.step_size[rows], 1)
        for array, values in ((self.v, trial), (self.objective, objective), (self.gradient, gradient)):
            array[rows[is_accepted]] = values[is_accepted]

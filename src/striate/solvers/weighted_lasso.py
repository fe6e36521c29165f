"""Proximal Newton steps with each row's own Hessian:  minimise f(Bᵀv) + penalty·‖v‖₁,  where f is a sum of terms.

The Hessian is B diag(w)Bᵀ, and it is never formed. Coordinate descent on the quadratic model keeps the model's
gradient with respect to z = Bᵀv current, with one row in each SIMD lane. Rows are independent.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from striate.runtime.compilation import compile_kernel
from striate.runtime.simd import count_lanes, create_zero_vector, load_vector, store_vector

SeparableFunction = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]]
"""Maps rows of data and of v to f, ∂f/∂z, a non-negative ∂²f/∂z², and the positive weights that damp a step."""

_SWEEPS_PER_STEP = 3
_MAX_STEPS = 200
_STEP_TOLERANCE = 0.01  # Absolute, or relative to the largest entry of v where that is below 1.
_INITIAL_DAMPING = 0.3
_MIN_DAMPING = 1e-3
_MAX_DAMPING = 1e6


@compile_kernel
def _interleave_rows(rows: np.ndarray, start: int, lanes: np.ndarray) -> None:
    """Copy the rows from `start` on into the columns of `lanes`. The last row fills any columns that remain."""
    for lane in range(lanes.shape[1]):
        row = rows[min(start + lane, len(rows) - 1)]
        for index in range(len(row)):
            lanes[index, lane] = row[index]


@compile_kernel
def _update_gradient(R: np.ndarray, W: np.ndarray, i: int, change: Any, entry: float) -> Any:
    """Apply the change of one coordinate to row i of R, and return that row."""
    offset = i * count_lanes(R)
    gradient = load_vector(R, offset) + load_vector(W, offset) * (change * entry)
    store_vector(R, offset, gradient)
    return gradient


@compile_kernel
def _run_sweeps(
    B: np.ndarray, gradients: np.ndarray, weights: np.ndarray, step_sizes: np.ndarray, penalty: float, v: np.ndarray
) -> None:
    """Run coordinate descent on each row of v in place. The columns of B are padded to a multiple of four."""
    d, m = B.shape
    width = count_lanes(B)
    R = np.zeros((m, width), B.dtype)
    W = np.zeros((m, width), B.dtype)
    S = np.empty((d, width), B.dtype)
    V = np.empty((d, width), B.dtype)
    zero: Any = create_zero_vector(B)
    for start in range(0, len(v), width):
        _interleave_rows(gradients, start, R)
        _interleave_rows(weights, start, W)
        _interleave_rows(step_sizes, start, S)
        _interleave_rows(v, start, V)
        change = zero
        previous = B[0]
        for _ in range(_SWEEPS_PER_STEP):
            for j in range(d):
                # One pass applies the previous coordinate's change and computes this coordinate's slope.
                current = B[j]
                s0 = s1 = s2 = s3 = zero
                for quarter in range(m // 4):
                    i = 4 * quarter
                    s0 = s0 + _update_gradient(R, W, i, change, previous[i]) * current[i]
                    s1 = s1 + _update_gradient(R, W, i + 1, change, previous[i + 1]) * current[i + 1]
                    s2 = s2 + _update_gradient(R, W, i + 2, change, previous[i + 2]) * current[i + 2]
                    s3 = s3 + _update_gradient(R, W, i + 3, change, previous[i + 3]) * current[i + 3]
                step_size = load_vector(S, j * width)
                value = load_vector(V, j * width)
                target = value - (s0 + s1 + s2 + s3) * step_size
                threshold = step_size * penalty
                updated = max(zero, target - threshold) - max(zero, zero - target - threshold)
                store_vector(V, j * width, updated)
                change = updated - value
                previous = current
        for lane in range(min(width, len(v) - start)):
            for j in range(d):
                v[start + lane, j] = V[j, lane]


class WeightedLassoSolver:
    """The solver for one B of shape (d, m) and one penalty."""

    def __init__(self, B: np.ndarray, penalty: float) -> None:
        self.penalty = float(penalty)
        self._padded = np.pad(B, ((0, 0), (0, -B.shape[1] % 4)))
        self._squares = np.ascontiguousarray(B.T**2)

    def solve(self, function: SeparableFunction, X: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Minimise each row from v, shape (n, d), with Levenberg-Marquardt damping, until its steps are negligible."""

        def evaluate(rows: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
            value, *derivatives = function(rows, points)
            return [points, value + self.penalty * np.abs(points).sum(axis=1), *derivatives]

        solution = np.empty_like(v)
        indices = np.arange(len(v))
        damping = np.full(len(v), _INITIAL_DAMPING, v.dtype)
        iterate = evaluate(X, v)
        for _ in range(_MAX_STEPS):
            v, objective, gradient, curvature, damping_weights = iterate
            weights = damping[:, None] * damping_weights
            weights += curvature
            trial = v.copy()
            _run_sweeps(self._padded, gradient, weights, 1 / (weights @ self._squares + 1e-12), self.penalty, trial)
            updated = evaluate(X, trial)
            is_rejected = ~(updated[1] <= objective + 16 * np.finfo(v.dtype).eps * (np.abs(objective) + X.shape[1]))
            for array, previous in zip(updated, iterate, strict=True):
                array[is_rejected] = previous[is_rejected]
            iterate = updated
            solution[indices] = iterate[0]
            is_small = np.abs(iterate[0] - v).max(axis=1) <= _STEP_TOLERANCE * np.minimum(np.abs(v).max(axis=1), 1)
            is_active = (is_rejected | ~is_small | (damping > _INITIAL_DAMPING)) & (damping < _MAX_DAMPING)
            damping = np.maximum(damping * np.where(is_rejected, 10, 0.3).astype(v.dtype), _MIN_DAMPING)
            if not is_active.all():
                indices, X, damping, *iterate = (array[is_active] for array in (indices, X, damping, *iterate))
            if not len(indices):
                break
        return solution

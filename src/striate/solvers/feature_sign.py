"""The feature-sign algorithm (Qi & Hu's Algorithm 1), exact in float64, for each row of b:

    minimise  ½yᵀAy + bᵀy + penalty·‖y‖₁,   over y ≥ 0 unless `signed`

The active block of A is kept as an upper Cholesky factor R and updated in place. A coordinate enters along
the line that keeps the other active ones optimal, and stops at the first zero crossing. Where it would make
the block singular that line has no curvature, so the step either removes another coordinate or proves that
there is no minimum. The block therefore never becomes singular.
"""

import numpy as np

from striate.runtime.compilation import compile_kernel

_EPS = float(np.finfo(np.float64).eps)
_CANDIDATES_PER_PASS = 16  # Coordinates tried for each pass over the full gradient, which is the main cost.


@compile_kernel
def _solve_cholesky(R: np.ndarray, m: int, rhs: np.ndarray, x: np.ndarray) -> None:
    """Solve RᵀRx = `rhs` for x, overwriting `rhs` with the result of the forward substitution."""
    size = np.uint64(m)
    for i in range(size):
        value = rhs[i] / R[i, i]
        rhs[i] = value
        for k in range(i + np.uint64(1), size):
            rhs[k] -= value * R[i, k]
    for i in range(m - 1, -1, -1):
        remainder = rhs[i]
        for k in range(np.uint64(i + 1), size):
            remainder -= R[i, k] * x[k]
        x[i] = remainder / R[i, i]


@compile_kernel
def _remove_coordinate(R: np.ndarray, active: np.ndarray, m: int, index: int) -> None:
    """Remove the active coordinate at `index`, and make R triangular again with Givens rotations."""
    for i in range(m):
        for k in range(max(index, i - 1), m - 1):
            R[i, k] = R[i, k + 1]
    for i in range(index, m - 1):
        active[i] = active[i + 1]
        length = np.hypot(R[i, i], R[i + 1, i])
        c, s = R[i, i] / length, R[i + 1, i] / length
        for k in range(i, m - 1):
            R[i, k], R[i + 1, k] = c * R[i, k] + s * R[i + 1, k], c * R[i + 1, k] - s * R[i, k]


@compile_kernel
def _take_step(
    y: np.ndarray, active: np.ndarray, m: int, sign: float, x: np.ndarray, length: float, min_rate: float
) -> tuple[float, int]:
    """Move the active y along −sign·x by `length`, or to the first zero crossing.

    Return the step length and the index that crossed zero, or -1. Rates below `min_rate` are rounding error.
    """
    crossing_index = -1
    for j in range(m):
        rate = sign * x[j] * np.sign(y[active[j]])
        if y[active[j]] == 0 or (rate > min_rate and abs(y[active[j]]) <= length * rate):
            length = abs(y[active[j]]) / max(rate, 1e-300)
            crossing_index = j
    if np.isfinite(length):
        for j in range(m):
            updated = y[active[j]] - length * sign * x[j]
            y[active[j]] = updated if j != crossing_index and updated * y[active[j]] > 0 else 0.0
    return length, crossing_index


@compile_kernel
def _activate_coordinate(
    A: np.ndarray, R: np.ndarray, y: np.ndarray, active: np.ndarray, m: int, i: int, sign: float, gain: float
) -> int:
    """Add coordinate i to the active set. The objective decreases along it at rate `gain`.

    Return the new number of active coordinates, or -1 if the objective is unbounded below.
    """
    rhs, x = np.empty(m), np.empty(m)
    while True:
        for j in range(m):
            rhs[j] = A[i, active[j]]
        _solve_cholesky(R, m, rhs, x)
        curvature = A[i, i]
        curvature_scale = A[i, i]
        max_rate = 0.0
        for j in range(m):
            curvature -= rhs[j] ** 2
            curvature_scale += x[j] ** 2 * A[active[j], active[j]]
            max_rate = max(max_rate, abs(x[j]))
        is_singular = curvature <= 4 * _EPS * curvature_scale
        length = np.inf if is_singular else gain / curvature
        length, crossing_index = _take_step(y, active, m, sign, x, length, 1e-10 * max_rate if is_singular else 0.0)
        if not np.isfinite(length):
            return -1
        y[i] += sign * length
        if crossing_index < 0:
            for j in range(m):
                R[j, m] = rhs[j]
            R[m, m] = np.sqrt(curvature)
            active[m] = i
            return m + 1
        gain = max(gain - length * max(curvature, 0.0), 0.0)
        _remove_coordinate(R, active, m, crossing_index)
        m -= 1


@compile_kernel
def run_feature_sign(
    A: np.ndarray, b: np.ndarray, penalty: float, signed: bool, tol: float, Y: np.ndarray, kkt_violation: np.ndarray
) -> None:
    """Write each row's solution into Y, which must be zero, and its violation into `kkt_violation`.

    A row that is unbounded below gets an infinite violation.
    """
    K = len(A)
    R = np.empty((K, K))
    active = np.empty(K, np.uint32)
    g = np.empty(K)
    gains = np.empty(K)
    rhs = np.empty(K)
    x = np.empty(K)
    for n in range(len(b)):
        y = Y[n]
        m = 0
        stall_count = 0
        scale = 1e-300
        for k in range(K):
            scale = max(scale, abs(b[n, k]))
        # Solve almost to machine precision, but never mistake rounding error for an unbounded direction.
        threshold = scale * min(0.5 * tol, 1e-10)
        for remaining_passes in range(20 * K + 100, -1, -1):
            for k in range(K):
                g[k] = b[n, k]
            for j in range(m):
                i, value = active[j], y[active[j]]
                for k in range(K):
                    g[k] += value * A[i, k]
            inactive_violation, active_violation = 0.0, 0.0
            for k in range(K):
                gains[k] = (abs(g[k]) if signed else -g[k]) - penalty if y[k] == 0 else 0.0
                inactive_violation = max(inactive_violation, gains[k])
            for j in range(m):
                rhs[j] = g[active[j]] + penalty * np.sign(y[active[j]]) if y[active[j]] != 0 else 0.0
                active_violation = max(active_violation, abs(rhs[j]))
            kkt_violation[n] = max(inactive_violation, active_violation) / scale
            stall_count += inactive_violation <= max(threshold, 2 * active_violation)
            if max(inactive_violation, active_violation) <= threshold or stall_count > 3 or remaining_passes == 0:
                break
            if inactive_violation <= max(threshold, 2 * active_violation):
                # Only accumulated rounding error remains: take one Newton step on the active block.
                _solve_cholesky(R, m, rhs, x)
                crossing_index = _take_step(y, active, m, 1.0, x, 1.0, 0.0)[1]
                if crossing_index >= 0:
                    _remove_coordinate(R, active, m, crossing_index)
                    m -= 1
                continue
            for _ in range(_CANDIDATES_PER_PASS):
                i = np.argmax(gains)
                if gains[i] <= threshold:
                    break
                gains[i] = 0.0
                slope = b[n, i]
                for j in range(m):
                    slope += A[i, active[j]] * y[active[j]]
                gain = (abs(slope) if signed else -slope) - penalty
                if gain > max(threshold, 0.1 * inactive_violation):
                    m = _activate_coordinate(A, R, y, active, m, i, -np.sign(slope), gain)
                    if m < 0:
                        break
            if m < 0:
                if inactive_violation > max(tol, 1e-7) * scale:
                    kkt_violation[n] = np.inf
                elif inactive_violation > tol * scale:
                    kkt_violation[n] = inactive_violation / scale
                break

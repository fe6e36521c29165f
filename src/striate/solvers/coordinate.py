"""Coordinate descent on a working set, for each row of b:

    minimise  ½yᵀAy + bᵀy + penalty·‖y‖₁,   over y ≥ 0 unless `signed`

Only coordinates that violate the optimality conditions join the working set. A row of A is gathered down
to that set the first time its coordinate changes, so later updates read from a nearer cache. Each sweep
updates only the coordinates whose violation exceeds a threshold, which decreases toward the tolerance.

`lower_slope` is the slope of the penalty below zero: −penalty, or −∞ for the constraint y ≥ 0. Arrays are padded to a
`width` of whole SIMD vectors. The gradient of the padding is NaN, which no comparison selects. Row j of the working
set's matrix starts at `gathered[offsets[j]]`.
"""

from typing import Any

import numpy as np

from striate.runtime.compilation import compile_kernel
from striate.runtime.simd import (
    compute_max_magnitude,
    count_lanes,
    create_zero_vector,
    find_lowest_bit,
    gather_vector,
    load_vector,
    reduce_max,
    store_vector,
    where_positive,
)

_MAX_ROUNDS = 30
_THRESHOLD_DECAY = 0.3
_STALL_RATIO = 2.5  # A violation that exceeds the previous sweep's threshold by this factor calls for a pair update.
_MIN_PAIR_CORRELATION = 0.6


@compile_kernel
def _select_violated(
    g: np.ndarray, y: np.ndarray, width: int, penalty: float, lower_slope: float, limit: float, selected: np.ndarray
) -> tuple[int, float]:
    """List the coordinates whose KKT violation exceeds `limit`. Return their count and the largest violation.

    The violation is the steepest rate of descent along a coordinate, so it is negative at a strictly optimal zero.
    """
    count = 0
    largest = create_zero_vector(g)
    for start in range(0, width, 64):
        bits = 0
        for k in range(start, min(start + 64, width), count_lanes(g)):
            gradient = load_vector(g, k)
            value = load_vector(y, k)
            upward = where_positive(value * -1, penalty, -penalty) - gradient
            violation = max(upward, where_positive(value, penalty, lower_slope) + gradient)
            largest = max(largest, violation)
            bits |= (violation > limit) << (k - start)
        while bits:
            selected[np.uint64(count)] = start + find_lowest_bit(bits)
            count += 1
            bits &= bits - 1
    return count, reduce_max(largest)


@compile_kernel
def _gather_rows(
    A: np.ndarray,
    working_set: np.ndarray,
    width: int,
    missing: np.ndarray,
    count: int,
    gathered: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Gather the rows of the first `count` coordinates of `missing`. Four rows share each load of an index."""
    K = len(A)
    for t in range(0, count, 4):
        j0, j1, j2, j3 = missing[t], missing[t + 1], missing[t + 2], missing[t + 3]
        i0, i1, i2, i3 = working_set[j0], working_set[j1], working_set[j2], working_set[j3]
        r0, r1, r2, r3 = offsets[j0], offsets[j1], offsets[j2], offsets[j3]
        for k in range(0, width, count_lanes(A)):
            v0 = gather_vector(A, i0 * K, working_set, k)
            v1 = gather_vector(A, i1 * K, working_set, k)
            v2 = gather_vector(A, i2 * K, working_set, k)
            v3 = gather_vector(A, i3 * K, working_set, k)
            store_vector(gathered, r0 + k, v0)
            store_vector(gathered, r1 + k, v1)
            store_vector(gathered, r2 + k, v2)
            store_vector(gathered, r3 + k, v3)


@compile_kernel
def _move_coordinate(
    y: np.ndarray, j: int, gradient: float, step_size: float, penalty: float, lower_slope: float
) -> Any:
    """Set y[j] to its optimal value, and return the change."""
    previous = y[j]
    above = previous - (gradient + penalty) * step_size
    below = previous - (gradient + lower_slope) * step_size
    y[j] = max(above, min(below, np.float32(0)))
    return y[j] - previous


@compile_kernel
def _update_coordinates(
    gathered: np.ndarray,
    offsets: np.ndarray,
    step_sizes: np.ndarray,
    g: np.ndarray,
    y: np.ndarray,
    width: int,
    penalty: float,
    lower_slope: float,
    selected: np.ndarray,
    count: int,
) -> None:
    """Update the first `count` coordinates of `selected` in turn, four for each pass over g."""
    for t in range(0, count, 4):
        j0, j1, j2, j3 = selected[t], selected[t + 1], selected[t + 2], selected[t + 3]
        r0, r1, r2, r3 = offsets[j0], offsets[j1], offsets[j2], offsets[j3]
        d0 = _move_coordinate(y, j0, g[j0], step_sizes[j0], penalty, lower_slope)
        g1 = g[j1] + d0 * gathered[r0 + j1]
        d1 = _move_coordinate(y, j1, g1, step_sizes[j1], penalty, lower_slope)
        g2 = g[j2] + d0 * gathered[r0 + j2] + d1 * gathered[r1 + j2]
        d2 = _move_coordinate(y, j2, g2, step_sizes[j2], penalty, lower_slope)
        g3 = g[j3] + d0 * gathered[r0 + j3] + d1 * gathered[r1 + j3] + d2 * gathered[r2 + j3]
        d3 = _move_coordinate(y, j3, g3, step_sizes[j3], penalty, lower_slope)
        for k in range(0, width, count_lanes(g)):
            total = load_vector(g, k) + load_vector(gathered, r0 + k) * d0 + load_vector(gathered, r1 + k) * d1
            store_vector(g, k, total + load_vector(gathered, r2 + k) * d2 + load_vector(gathered, r3 + k) * d3)


@compile_kernel
def _update_pair(
    gathered: np.ndarray,
    offsets: np.ndarray,
    step_sizes: np.ndarray,
    g: np.ndarray,
    y: np.ndarray,
    width: int,
    penalty: float,
    j: int,
) -> bool:
    """Move the non-zero y[j] against the most correlated other non-zero coordinate. Return whether there is one.

    Near-duplicate coordinates have almost no curvature along this direction, so separate updates make almost no
    progress. The step ends at the minimum, or where either coordinate reaches zero.
    """
    p = j
    max_score = _MIN_PAIR_CORRELATION**2 / step_sizes[j]
    for k in range(0, width, count_lanes(g)):
        row = load_vector(gathered, offsets[j] + k)
        bits = row * row * load_vector(step_sizes, k) > max_score
        while bits:
            candidate = k + find_lowest_bit(bits)
            bits &= bits - 1
            entry = gathered[offsets[j] + candidate]
            score = entry * entry * step_sizes[candidate]
            if candidate != j and y[candidate] != 0 and score > max_score:
                p = candidate
                max_score = score
    if p == j:
        return False
    y_j, y_p = y[j], y[p]
    rate = -gathered[offsets[j] + p] * step_sizes[p]
    slope = g[j] + np.copysign(penalty, y_j) + rate * (g[p] + np.copysign(penalty, y_p))
    length = -slope * step_sizes[j] / max(1 - max_score * step_sizes[j], 4 * np.finfo(g.dtype).eps)
    if (y_j + length) * y_j < 0:
        length = -y_j
    y[j] = y_j + length
    y[p] = y_p + rate * length
    if y[p] * y_p < 0:
        remainder = y_j - y_p / rate
        y[j] = remainder if remainder * y_j > 0 else 0
        y[p] = 0
    d_j, d_p = y[j] - y_j, y[p] - y_p
    for k in range(0, width, count_lanes(g)):
        change = load_vector(gathered, offsets[j] + k) * d_j + load_vector(gathered, offsets[p] + k) * d_p
        store_vector(g, k, load_vector(g, k) + change)
    return True


@compile_kernel
def _solve_working_set(
    A: np.ndarray,
    working_set: np.ndarray,
    g: np.ndarray,
    y: np.ndarray,
    width: int,
    penalty: float,
    lower_slope: float,
    threshold: float,
    target: float,
    remaining_sweeps: int,
    gathered: np.ndarray,
) -> tuple[int, float]:
    """Update the working set's gradient g and solution y in place. Return the remaining sweeps and the violation."""
    offsets = np.empty(width, np.int64)
    step_sizes = np.empty(width, A.dtype)
    has_partner = np.empty(width, np.bool_)
    selected = np.empty(width + 3, np.uint32)
    missing = np.empty(width + 3, np.uint32)
    for j in range(width):
        step_sizes[j] = 0  # Until the row is gathered.
    gathered_size = 0
    while True:
        limit = max(threshold * _THRESHOLD_DECAY, target)
        count, max_violation = _select_violated(g, y, width, penalty, lower_slope, limit, selected)
        if remaining_sweeps == 0 or max_violation <= target:
            return remaining_sweeps, max_violation
        remaining_sweeps -= 1
        stall_limit = _STALL_RATIO * threshold
        threshold *= _THRESHOLD_DECAY

        missing_count = 0
        for t in range(count):
            missing[np.uint64(missing_count)] = selected[t]
            missing_count += step_sizes[selected[t]] == 0
        for t in range(missing_count):
            j = missing[t]
            diagonal = A[working_set[j], working_set[j]]
            if not 0 < diagonal < np.inf:
                return 0, max_violation
            step_sizes[j] = 1 / diagonal
            has_partner[j] = True
            offsets[j] = gathered_size
            gathered_size += width
        for t in range(3):  # Repeat the last coordinate to fill a group of four.
            selected[count + t] = selected[max(count - 1, 0)]
            missing[missing_count + t] = missing[max(missing_count - 1, 0)]
        _gather_rows(A, working_set, width, missing, missing_count, gathered, offsets)

        if max_violation > stall_limit:
            for t in range(count):
                j = selected[t]
                if has_partner[j] and y[j] != 0 and abs(g[j] + np.copysign(penalty, y[j])) > stall_limit:
                    has_partner[j] = _update_pair(gathered, offsets, step_sizes, g, y, width, penalty, j)
        _update_coordinates(gathered, offsets, step_sizes, g, y, width, penalty, lower_slope, selected, count)


@compile_kernel
def run_coordinate_descent(
    A: np.ndarray,
    matrix_scale: float,
    b: np.ndarray,
    penalty: float,
    signed: bool,
    monotone_gradient: bool,
    tol: float,
    max_sweeps: int,
    Y: np.ndarray,
    kkt_violation: np.ndarray,
) -> None:
    """Write each row's solution into Y, and a bound on its violation into `kkt_violation`.

    The matrix is `matrix_scale` times A, whose largest diagonal entry is 1 and whose dtype sets the precision.
    `monotone_gradient` requires A ≥ 0 and y ≥ 0. No gradient can then fall below b, so one working set suffices.
    The violation of a row that is not finite is infinite.
    """
    K = len(A)
    float_type = A.dtype.type
    eps = np.finfo(A.dtype).eps
    lane_count = count_lanes(A)
    max_width = -(-K // lane_count) * lane_count
    gathered = np.empty(K * max_width, A.dtype)
    g = np.empty(max_width, A.dtype)
    y = np.empty(max_width, A.dtype)
    magnitudes = np.empty(K, A.dtype)
    g_set = np.empty(max_width, A.dtype)
    y_set = np.empty(max_width, A.dtype)
    working_set = np.empty(max_width, np.uint32)
    for k in range(K, max_width):
        g[k], y[k] = np.nan, 0
    for n in range(len(b)):
        scale = compute_max_magnitude(b[n]) or 1.0
        inverse_scale = 1 / scale
        scaled_penalty = float_type(penalty * inverse_scale)
        lower_slope = float_type(-scaled_penalty if signed else -np.inf)
        checksum = float_type(0)
        for k in range(K):
            g[k] = b[n, k] * inverse_scale
            checksum += g[k]
        for k in range(K):
            y[k] = 0
            Y[n, k] = 0
        remaining_sweeps = max_sweeps
        # Where gradients can fall, nearly violated coordinates join too; each would otherwise cost a round.
        entry_limit = 0.85 * tol if monotone_gradient else -0.1 * scaled_penalty - eps
        m, max_violation = _select_violated(g, y, max_width, scaled_penalty, lower_slope, entry_limit, working_set)
        for _ in range(_MAX_ROUNDS):
            width = -(-m // lane_count) * lane_count
            for j in range(m):
                g_set[j], y_set[j] = g[working_set[j]], y[working_set[j]]
            for j in range(m, width):
                g_set[j], y_set[j], working_set[j] = np.nan, 0, 0
            remaining_sweeps, max_violation = _solve_working_set(
                A,
                working_set,
                g_set,
                y_set,
                width,
                scaled_penalty,
                lower_slope,
                max_violation,
                0.85 * tol if monotone_gradient else 0.7 * tol,
                remaining_sweeps,
                gathered,
            )
            max_violation = max(max_violation, entry_limit)
            error_factor = 4 + np.sqrt(max_sweeps - remaining_sweeps)
            output_scale = scale / matrix_scale
            for j in range(m):
                y[working_set[j]] = y_set[j]
                Y[n, working_set[j]] = y_set[j] * output_scale
            for j in range(m):
                checksum += y_set[j] + g_set[j]
            if not monotone_gradient:
                for k in range(K):
                    g[k] = b[n, k] * inverse_scale
                    magnitudes[k] = 1
                for j in range(m):
                    i, value = working_set[j], y_set[j]
                    if value != 0:
                        for k in range(K):
                            g[k] += value * A[i, k]
                            magnitudes[k] += abs(value * A[i, k])
                error_factor = 2.0 * compute_max_magnitude(magnitudes)
                m, max_violation = _select_violated(
                    g, y, max_width, scaled_penalty, lower_slope, entry_limit, working_set
                )
            # Add a bound on the rounding error of A and of the incrementally updated gradient.
            kkt_violation[n] = max_violation + eps * error_factor if np.isfinite(checksum) else np.inf
            if monotone_gradient or remaining_sweeps == 0 or max_violation <= 0.8 * tol:
                break

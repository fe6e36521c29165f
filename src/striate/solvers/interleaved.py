"""Cyclic coordinate descent on many small problems at once, one per SIMD lane:

    minimise  ½yᵀAy + bᵀy + penalty·Σy,   over y ≥ 0, with A ≥ 0

The gradients g and solutions y are interleaved: vector k holds coordinate k of every problem. A sweep has no branches
and runs at the speed of a matrix product, but it cannot skip zeros. When a problem converges, the next row of b takes
over its lane. Lanes do not interact, so a row's result does not depend on the other rows.
"""

from typing import Any

import numpy as np

from striate.runtime.compilation import compile_kernel
from striate.runtime.simd import (
    compute_max_magnitude,
    count_lanes,
    create_zero_vector,
    load_vector,
    store_vector,
    where_positive,
)

# With A ≥ 0 a sweep overshoots: the coordinates updated first also account for what later ones will explain.
# Subtracting this fraction of a coordinate's previous change saves about one sweep in seven.
_DAMPING = 0.05


@compile_kernel
def _update_coordinate(y: np.ndarray, changes: np.ndarray, j: int, gradient: Any, step_size: float) -> Any:
    """Move coordinate j of every problem, and return the changes."""
    index = j * count_lanes(y)
    value = load_vector(y, index)
    updated = max(value - load_vector(changes, index) * _DAMPING - gradient * step_size, 0)
    store_vector(y, index, updated)
    store_vector(changes, index, updated - value)
    return updated - value


@compile_kernel
def _sweep_coordinates(
    A: np.ndarray, step_sizes: np.ndarray, g: np.ndarray, y: np.ndarray, changes: np.ndarray, violations: np.ndarray
) -> None:
    """Update every coordinate once, four for each pass over g. Write the KKT violation of each lane."""
    K = len(A)
    lane_count = count_lanes(g)
    for j0 in range(0, K, 4):
        j1, j2, j3 = min(j0 + 1, K - 1), min(j0 + 2, K - 1), min(j0 + 3, K - 1)  # Padding has a step size of zero.
        g0 = load_vector(g, j0 * lane_count)
        d0 = _update_coordinate(y, changes, j0, g0, step_sizes[j0])
        g1 = load_vector(g, j1 * lane_count) + d0 * A[j0, j1]
        d1 = _update_coordinate(y, changes, j0 + 1, g1, step_sizes[j0 + 1])
        g2 = load_vector(g, j2 * lane_count) + d0 * A[j0, j2] + d1 * A[j1, j2]
        d2 = _update_coordinate(y, changes, j0 + 2, g2, step_sizes[j0 + 2])
        g3 = load_vector(g, j3 * lane_count) + d0 * A[j0, j3] + d1 * A[j1, j3] + d2 * A[j2, j3]
        d3 = _update_coordinate(y, changes, j0 + 3, g3, step_sizes[j0 + 3])
        for k in range(K):
            gradient = load_vector(g, k * lane_count)
            store_vector(g, k * lane_count, gradient + d0 * A[j0, k] + d1 * A[j1, k] + d2 * A[j2, k] + d3 * A[j3, k])
    largest = create_zero_vector(g)
    for k in range(K):
        gradient = load_vector(g, k * lane_count)
        largest = max(largest, max(gradient * -1, where_positive(load_vector(y, k * lane_count), gradient, 0)))
    store_vector(violations, 0, largest)


@compile_kernel
def run_interleaved_descent(
    A: np.ndarray,
    matrix_scale: float,
    b: np.ndarray,
    penalty: float,
    tol: float,
    max_sweeps: int,
    Y: np.ndarray,
    kkt_violation: np.ndarray,
) -> None:
    """Write each row's solution into Y, and a bound on its violation into `kkt_violation`.

    The matrix is `matrix_scale` times A, whose largest diagonal entry is 1 and whose dtype sets the precision.
    The violation of a row that is not finite is infinite.
    """
    K = len(A)
    lane_count = count_lanes(A)
    eps = np.finfo(A.dtype).eps
    step_sizes = np.zeros(K + 3, A.dtype)
    for k in range(K):
        step_sizes[k] = 1 / A[k, k] if A[k, k] > 0 else 0
    g = np.zeros((K, lane_count), A.dtype)
    y = np.zeros((K + 3, lane_count), A.dtype)
    changes = np.zeros((K + 3, lane_count), A.dtype)
    violations = np.zeros(lane_count, A.dtype)
    scales = np.empty(lane_count)
    rows = np.empty(lane_count, np.int64)
    sweep_counts = np.zeros(lane_count, np.int64)  # Zero in a free lane.
    next_row = 0
    finished_count = 0
    while finished_count < len(b):
        for lane in range(lane_count):
            if sweep_counts[lane] == 0 and next_row < len(b):
                rows[lane] = next_row
                scales[lane] = compute_max_magnitude(b[next_row]) or 1.0
                inverse_scale = 1 / scales[lane]
                for k in range(K):
                    g[k, lane] = (b[next_row, k] + penalty) * inverse_scale
                for k in range(len(y)):
                    y[k, lane] = 0
                    changes[k, lane] = 0
                sweep_counts[lane] = 1
                next_row += 1
        _sweep_coordinates(A, step_sizes, g, y, changes, violations)
        for lane in range(lane_count):
            if sweep_counts[lane] == 0:
                continue
            # Add a bound on the rounding error of A and of the incrementally updated gradient.
            bound = violations[lane] + eps * (4 + np.sqrt(sweep_counts[lane]))
            if bound > tol and sweep_counts[lane] < max_sweeps:
                sweep_counts[lane] += 1
                continue
            n = rows[lane]
            output_scale = scales[lane] / matrix_scale
            checksum = 0.0
            for k in range(K):
                Y[n, k] = y[k, lane] * output_scale
                checksum += g[k, lane]
            kkt_violation[n] = bound if np.isfinite(checksum) else np.inf
            sweep_counts[lane] = 0
            finished_count += 1

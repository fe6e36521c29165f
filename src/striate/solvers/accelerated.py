"""Accelerated proximal gradient descent on a whole batch at once, which suits a GPU:

    minimise  ½yᵀAy + bᵀy + penalty·‖y‖₁,   over y ≥ 0 unless `signed`

A step is one matrix product, and each row restarts its own momentum.
"""

import math
from collections.abc import Iterator
from itertools import islice

from array_api_compat import device

from striate.runtime.arrays import Array, create_identity, get_namespace
from striate.solvers.linalg import compute_kkt_violation, dot_rows, normalize_rows

_STEPS_PER_CHECK = 12  # A check synchronizes the host with the device.
_MAX_CHECKS = 250
_STEPS_PER_DECADE = 20  # Of the tolerance, when nothing is checked.


def compute_step_sizes(A: Array) -> Array:
    """Return a stable step size per coordinate, from the largest eigenvalue of A scaled to a unit diagonal."""
    xp = get_namespace(A)
    diagonal = xp.linalg.diagonal(A)
    scale = xp.where(diagonal > 0, diagonal, xp.ones_like(diagonal)) ** -0.5
    scaled = A * scale * scale[:, None]
    vector = 0.5 + xp.sin(xp.arange(len(A), dtype=A.dtype, device=device(A)) ** 2)
    for _ in range(4):  # Power iteration.
        vector = normalize_rows(vector @ scaled @ scaled @ scaled @ scaled)
    return scale**2 / xp.clip(1.1 * dot_rows(vector @ scaled, vector), 1.0, None)


def _generate_iterates(A: Array, step_sizes: Array, b: Array, penalty: float, signed: bool) -> Iterator[Array]:
    """Yield the estimate of the solutions after each step, without reading from the device."""
    xp = get_namespace(b)
    iteration_matrix = create_identity(len(A), A) - A * step_sizes
    threshold = penalty * step_sizes
    offset = b * step_sizes if signed else b * step_sizes + threshold
    Y = extrapolated = xp.zeros_like(b)
    steps_since_restart = xp.zeros_like(b[:, 0])
    while True:
        updated = extrapolated @ iteration_matrix - offset
        updated = updated - xp.clip(updated, -threshold, threshold) if signed else xp.clip(updated, 0, None)
        change = updated - Y
        is_descending = dot_rows((extrapolated - updated) / step_sizes, change) <= 0
        steps_since_restart = (steps_since_restart + 1) * is_descending
        Y = updated
        extrapolated = Y + (steps_since_restart / (steps_since_restart + 3))[:, None] * change
        yield Y


def run_fixed_descent(A: Array, step_sizes: Array, b: Array, penalty: float, signed: bool, tol: float) -> Array:
    """Return the estimate after a number of steps that depends on `tol` alone, so that the host never waits.

    That reaches `tol` on the matrices of trained bases. It is not verified, which suits a training step.
    """
    step_count = math.ceil(-_STEPS_PER_DECADE * math.log10(tol))
    return next(islice(_generate_iterates(A, step_sizes, b, penalty, signed), step_count, None))


def run_accelerated_descent(
    A: Array, step_sizes: Array, b: Array, penalty: float, signed: bool, tol: float
) -> tuple[Array, Array]:
    """Return each row's estimate at the first check that it passes, and the indices of the rows that passed none."""
    xp = get_namespace(b)
    row_tolerance = max(tol, 8 * xp.finfo(b.dtype).eps) * xp.max(xp.abs(b), axis=1)
    solution = xp.zeros_like(b)
    converged = xp.zeros_like(row_tolerance, dtype=xp.bool)
    iterates = _generate_iterates(A, step_sizes, b, penalty, signed)
    for Y in islice(iterates, _STEPS_PER_CHECK - 1, _MAX_CHECKS * _STEPS_PER_CHECK, _STEPS_PER_CHECK):
        violation = xp.max(compute_kkt_violation(Y, Y @ A + b, penalty, signed), axis=1)
        solution = xp.where(converged[:, None], solution, Y)
        converged = converged | (violation <= 0.9 * row_tolerance) | ~xp.isfinite(row_tolerance)
        if bool(xp.all(converged)):
            return solution, []
    return solution, xp.nonzero(~converged)[0]

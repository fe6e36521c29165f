"""Dense linear algebra on the arrays of any namespace."""

import numpy as np
from array_api_compat import device

from striate.runtime.arrays import Array, get_namespace

ORTHOGONALITY_TOLERANCE = 5e-6
"""Unit rows whose inner products are below this are orthogonal to float32 precision."""


def dot_rows(left: Array, right: Array) -> Array:
    """Return the inner product of each pair of rows."""
    return get_namespace(left).vecdot(left, right)


def solve_linear_system(matrix: Array, right_side: Array) -> Array:
    """Return matrix⁻¹·right_side. Unlike `linalg.solve`, this does not wait for a device to check for singularity."""
    if isinstance(matrix, np.ndarray):
        return np.linalg.solve(matrix, right_side)
    import torch

    return torch.linalg.solve_ex(matrix, right_side).result


def mask_argmax(values: Array) -> Array:
    """Return a one-hot mask of the argmax of a vector. Unlike indexing, using it does not synchronize a device."""
    xp = get_namespace(values)
    return xp.arange(len(values), device=device(values)) == xp.argmax(values)


def normalize_rows(rows: Array) -> Array:
    """Scale each row to unit length; a zero row stays zero."""
    xp = get_namespace(rows)
    norms = xp.sqrt(dot_rows(rows, rows))[..., None]
    return rows / (norms + (norms == 0))


def project_to_tangent(gradient: Array, rows: Array) -> Array:
    """Remove from each row of `gradient` its component along the same row of `rows`, which has unit length."""
    return gradient - dot_rows(gradient, rows)[:, None] * rows


def step_on_sphere(rows: Array, gradient: Array, length: float | Array) -> Array:
    """Move each unit row by `length` against the gradient, along the unit sphere."""
    return normalize_rows(rows - length * normalize_rows(project_to_tangent(gradient, rows)))


def compute_kkt_violation(point: Array, gradient: Array, penalty: float, signed: bool) -> Array:
    """Return each coordinate's violation of the optimality conditions of f + penalty·‖·‖₁, given f's gradient.

    The point is constrained to be non-negative unless `signed`. The result is negative for a strictly optimal zero.
    """
    xp = get_namespace(point)
    at_zero = (xp.abs(gradient) if signed else -gradient) - penalty
    return xp.where(point == 0, at_zero, xp.abs(gradient + penalty * xp.sign(point)))

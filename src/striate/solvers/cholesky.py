"""Inverse Cholesky factors of many small matrices."""

import numpy as np

from striate.runtime.arrays import Array, create_identity
from striate.runtime.compilation import compile_kernel

_MAX_LEAF_SIZE = 24


@compile_kernel
def _invert_leaves(C: np.ndarray, inverse: np.ndarray) -> None:
    """Write L⁻¹ into `inverse`, which must be zero, one row at a time."""
    size = C.shape[1]
    column = np.empty(size, C.dtype)
    for n in range(len(C)):
        L = inverse[n]
        for i in range(size):
            pivot = C[n, i, i]
            for j in range(i):
                total = C.dtype.type(0)
                for k in range(j + 1):
                    total += L[j, k] * C[n, i, k]
                column[j] = total
                pivot -= total * total
            # Rounding can make the pivot of a nearly singular matrix negative.
            scale = 1 / np.sqrt(max(pivot, np.finfo(C.dtype).eps * abs(C[n, i, i]), np.finfo(C.dtype).tiny))
            for j in range(i):
                factor = column[j] * scale
                for k in range(j + 1):
                    L[i, k] -= factor * L[j, k]
            L[i, i] = scale


def _invert_recursively(C: np.ndarray, inverse: np.ndarray) -> None:
    if C.shape[1] <= _MAX_LEAF_SIZE:
        leaves = np.zeros(C.shape, C.dtype)
        _invert_leaves(np.ascontiguousarray(C), leaves)
        inverse[:] = leaves
        return
    half = C.shape[1] // 2
    top, bottom = inverse[:, :half, :half], inverse[:, half:, half:]
    _invert_recursively(C[:, :half, :half], top)
    off_diagonal = C[:, half:, :half] @ top.mT
    _invert_recursively(C[:, half:, half:] - off_diagonal @ off_diagonal.mT, bottom)
    np.matmul(bottom, -off_diagonal @ top, out=inverse[:, half:, :half])


def invert_cholesky(C: Array) -> Array:
    """Return L⁻¹ for each matrix C = LLᵀ of a stack of shape (n, size, size).

    NumPy's factorisation computes in float64, and NumPy has no triangular solver. Block recursion turns nearly all
    of the work into matrix products in the input's precision.
    """
    if not isinstance(C, np.ndarray):
        import torch

        # Neither call waits for the device. A failed factorisation shows in the objective.
        return torch.linalg.solve_triangular(torch.linalg.cholesky_ex(C).L, create_identity(C.shape[1], C), upper=False)
    inverse = np.zeros(C.shape, C.dtype)
    _invert_recursively(C, inverse)
    return inverse

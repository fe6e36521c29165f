"""The product SᵀD for a dense array S that is mostly zeros, such as a batch of sparse codes."""

import numpy as np

from striate.runtime.arrays import Array, matmul
from striate.runtime.buffers import allocate_array
from striate.runtime.compilation import compile_kernel
from striate.runtime.simd import count_lanes, create_zero_vector, find_lowest_bit, load_vector, store_vector

_MAX_DENSITY = 0.2  # Above this BLAS is faster, although it multiplies every zero.
_MIN_OPERATIONS = 2e7
_VECTORS_PER_PANEL = 4


@compile_kernel
def _list_column_entries(S: np.ndarray, counts: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """Write the non-zero entries of column k of S into `rows[k]` and `values[k]`, and their number into `counts[k]`."""
    n, K = S.shape
    for i in range(n):
        for start in range(0, K, 32):
            bits = np.uint32(0)  # A mask avoids a mispredicted branch at each entry.
            for j in range(min(32, K - start)):
                bits = np.uint32(bits | np.uint32(S[i, np.uintp(start + j)] != 0) << np.uint32(j))
            while bits:
                k = np.uintp(start + find_lowest_bit(np.int64(bits)))
                bits = np.uint32(bits & (bits - 1))
                rows[k, np.uintp(counts[k])] = i
                values[k, np.uintp(counts[k])] = S[i, k]
                counts[k] += 1


@compile_kernel
def _multiply_panels(
    counts: np.ndarray, rows: np.ndarray, values: np.ndarray, D: np.ndarray, is_symmetric: bool, product: np.ndarray
) -> None:
    """Copy each panel of D's columns to contiguous memory, which stays in cache, and sum its rows in registers."""
    lane_count = count_lanes(D)
    width = _VECTORS_PER_PANEL * lane_count
    panel = np.zeros((len(D), width), D.dtype)
    totals = np.empty(width, D.dtype)
    for start in range(0, D.shape[1], width):
        used_width = min(width, D.shape[1] - start)
        for i in range(len(D)):
            for j in range(used_width):
                panel[i, j] = D[i, np.uintp(start + j)]
        for k in range(start + used_width if is_symmetric else len(counts)):
            t0 = t1 = t2 = t3 = create_zero_vector(D)
            for entry in range(counts[k]):
                offset = rows[k, entry] * width
                value = values[k, entry]
                t0 = t0 + load_vector(panel, offset) * value
                t1 = t1 + load_vector(panel, offset + lane_count) * value
                t2 = t2 + load_vector(panel, offset + 2 * lane_count) * value
                t3 = t3 + load_vector(panel, offset + 3 * lane_count) * value
            store_vector(totals, 0, t0)
            store_vector(totals, lane_count, t1)
            store_vector(totals, 2 * lane_count, t2)
            store_vector(totals, 3 * lane_count, t3)
            for j in range(used_width):
                product[k, np.uintp(start + j)] = totals[j]
        for j in range(start, start + used_width if is_symmetric else start):
            for k in range(start):
                product[np.uintp(j), k] = product[k, np.uintp(j)]


def multiply_sparse_transpose(S: Array, D: Array) -> Array:
    """Return `S.T @ D` for two matrices of one dtype. If `D is S`, only one triangle is computed."""
    if not isinstance(S, np.ndarray) or S.size * D.shape[1] < _MIN_OPERATIONS:
        return S.T @ D
    counts = np.zeros(S.shape[1], np.intp)
    rows = allocate_array(S.shape[::-1], np.int32)
    values = allocate_array(S.shape[::-1], S.dtype)
    _list_column_entries(S, counts, rows, values)
    if counts.sum() > _MAX_DENSITY * S.size:
        return matmul(S.T, D, parallel=False)
    product = allocate_array((S.shape[1], D.shape[1]), D.dtype)
    _multiply_panels(counts, rows, values, np.ascontiguousarray(D), D is S, product)
    return product

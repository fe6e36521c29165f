"""Array-API helpers for NumPy arrays and PyTorch tensors."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from striate.runtime.buffers import allocate_array
from striate.runtime.threads import parallel_map, split_range

Array = Any
"""A NumPy array, or any other array that array-api-compat supports."""

_MIN_PARALLEL_OPERATIONS = 2e7
_MIN_PARALLEL_ELEMENTS = 800_000
_MAX_BLOCK_ROWS = 512
_CACHED_BLOCK_ROWS = 256


def get_namespace(array: Array) -> Any:
    """Return the array API namespace of `array`. NumPy 2 implements the standard itself."""
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def asarray_like(values: Any, reference: Array) -> Array:
    """Convert `values` to the dtype, namespace and device of `reference`."""
    return get_namespace(reference).asarray(values, dtype=reference.dtype, device=device(reference))


def create_identity(size: int, reference: Array) -> Array:
    """Return the identity matrix with the dtype, namespace and device of `reference`."""
    return get_namespace(reference).eye(size, dtype=reference.dtype, device=device(reference))


def matmul(left: Array, right: Array, parallel: bool = True) -> Array:
    """Return `left @ right` for two matrices, in a reused buffer. With `parallel`, a large one is split by rows."""
    if not isinstance(left, np.ndarray):
        return left @ right
    product = allocate_array((len(left), right.shape[1]), np.result_type(left, right))
    if not parallel or left.size * right.shape[1] < _MIN_PARALLEL_OPERATIONS:
        return np.matmul(left, right, out=product)
    blocks = split_range(len(left), min(_MAX_BLOCK_ROWS, (len(left) + 1) // 2))
    parallel_map(lambda rows: np.matmul(left[rows], right, out=product[rows]), blocks)
    return product


def multiply(left: Array, right: Array) -> Array:
    """Return `left * right` for two arrays, in a reused buffer. Threads share two large arrays of one shape."""
    if not isinstance(left, np.ndarray):
        return left * right
    product = allocate_array(np.broadcast_shapes(left.shape, right.shape), np.result_type(left, right))
    if left.shape != right.shape or left.size < _MIN_PARALLEL_ELEMENTS:
        return np.multiply(left, right, out=product)
    blocks = split_range(len(left), max(_CACHED_BLOCK_ROWS, len(left) // 8))
    parallel_map(lambda rows: np.multiply(left[rows], right[rows], out=product[rows]), blocks)
    return product


def compute_gram_matrix(rows: Array) -> Array:
    """Return `rows @ rows.T`. For NumPy, threads compute the blocks of one triangle."""
    if not isinstance(rows, np.ndarray):
        return rows @ rows.T
    gram = allocate_array((len(rows), len(rows)), rows.dtype)

    def fill_block(pair: tuple[slice, slice]) -> None:
        first, second = pair
        block = np.matmul(rows[first], rows[second].T, out=gram[first, second])
        if first != second:
            gram[second, first] = block.T

    parallel_map(fill_block, combinations_with_replacement(split_range(len(rows), _CACHED_BLOCK_ROWS), 2))
    return gram


def map_blocks(function: Callable[[slice], Array], reference: Array) -> Array:
    """Return `function(slice(None))`, for a function that computes any range of its result's rows independently.

    The result has as many rows as `reference`. For NumPy, threads compute blocks whose temporaries fit the cache.
    """
    if not isinstance(reference, np.ndarray) or len(reference) <= _CACHED_BLOCK_ROWS:
        return function(slice(None))
    blocks = parallel_map(function, split_range(len(reference), _CACHED_BLOCK_ROWS))
    return np.concatenate(blocks, out=allocate_array((len(reference), *blocks[0].shape[1:]), blocks[0].dtype))

"""The array operations of the denoising networks that differ between NumPy and PyTorch.

Maps have shape `(n, rows, columns, channels)`. Tensors use PyTorch's differentiable operations on whole maps. NumPy
arrays are processed in blocks that fit the cache, on the thread pool.
"""

from collections.abc import Callable

import numpy as np

from striate.runtime.arrays import Array, get_namespace
from striate.runtime.buffers import allocate_array
from striate.runtime.threads import parallel_map, split_range
from striate.solvers.convolution import correlate

_POSITIONS_PER_BLOCK = 768


def map_positions(function: Callable[..., Array], *maps: Array) -> Array:
    """Apply a function that treats each position independently. Only the last axis of each map is its own."""
    if not isinstance(maps[0], np.ndarray):
        return function(*maps)
    tables = [array.reshape(-1, array.shape[-1]) for array in maps]
    first = function(*(table[:1] for table in tables))
    result = allocate_array((len(tables[0]), first.shape[1]), first.dtype)

    def fill_block(block: slice) -> None:
        result[block] = function(*(table[block] for table in tables))

    parallel_map(fill_block, split_range(len(result), _POSITIONS_PER_BLOCK))
    return result.reshape(*maps[0].shape[:-1], -1)


def apply_lateral_step(causes: Array, kernel: Array, threshold: Array) -> Array:
    """Return max(0, v + kernel ⋆ v − threshold). For NumPy, `kernel` is in the form that `prepare_weights` gives."""
    if isinstance(causes, np.ndarray):
        return kernel.correlate(causes, 1, threshold)
    correlate_maps: Callable[[Array, Array], Array] = correlate
    if causes.is_cpu and causes.requires_grad:
        from striate.solvers.winograd_gradient import WinogradCorrelation

        correlate_maps = WinogradCorrelation.apply
    return (causes + correlate_maps(causes, kernel) - threshold).relu()


def average_blocks(maps: Array, side: int) -> Array:
    """Return the mean of each `side`×`side` block. `side` must divide the height and the width."""
    xp = get_namespace(maps)
    count, height, width, channel_count = maps.shape
    if side == 1:
        return maps
    rows = xp.mean(xp.reshape(maps, (count, height // side, side, width * channel_count)), axis=2)
    columns = xp.reshape(rows, (count, height // side, width // side, side, channel_count))
    return sum(columns[:, :, :, index] for index in range(side)) / side


def rectify(values: Array) -> Array:
    """Return max(0, values)."""
    return np.maximum(values, 0) if isinstance(values, np.ndarray) else values.relu()


def compute_softmax(logits: Array, axis: int) -> Array:
    """Return exp(logits), normalised to a sum of 1 along `axis`. The logits must lie within ±80."""
    xp = get_namespace(logits)
    weights = xp.exp(logits)
    return weights / xp.sum(weights, axis=axis, keepdims=True)

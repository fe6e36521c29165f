"""Strided correlation of maps and its transpose, for NumPy arrays and PyTorch tensors.

Maps have shape `(n, rows, columns, channels)` and kernels `(outputs, size, size, inputs)`, where the size is 1 to 4
times the stride. Folding each stride×stride block into the channel axis leaves a correlation of stride 1 with a small
kernel over many channels, which is the form that both libraries compute fastest.
"""

from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from striate.runtime.arrays import Array, matmul
from striate.solvers.winograd import WinogradKernel


def _fold_blocks(maps: Array, side: int) -> Array:
    """Move each `side`×`side` block into the channel axis."""
    count, height, width, _ = maps.shape
    blocks = maps.reshape(count, height // side, side, width // side, -1)
    return blocks.swapaxes(2, 3).reshape(count, height // side, width // side, -1)


def _unfold_blocks(maps: Array, side: int) -> Array:
    """Invert `_fold_blocks`."""
    count, rows, columns, _ = maps.shape
    return maps.reshape(count, rows, columns, side, -1).swapaxes(2, 3).reshape(count, side * rows, side * columns, -1)


def _correlate_arrays(maps: np.ndarray, kernel: np.ndarray, padding: int) -> np.ndarray:
    """Correlate at stride 1, with `padding` zeros on each side."""
    outputs, size = kernel.shape[:2]
    if size > 2:
        return WinogradKernel(kernel).correlate(maps, padding)
    if padding:
        maps = np.pad(maps, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    patches = np.moveaxis(sliding_window_view(maps, (size, size), (1, 2)), 3, 5)
    matrix = kernel.reshape(outputs, -1).T
    return matmul(patches.reshape(-1, len(matrix)), matrix).reshape(*patches.shape[:3], outputs)


def correlate(maps: Array, kernel: Array, stride: int = 1, mirror: bool = False) -> Array:
    """Apply `kernel` at every `stride`-th position. Beyond their edges the maps are zero, or reflected if `mirror`."""
    margin = (kernel.shape[1] - stride) // 2
    mode: Literal["reflect", "constant"] = "reflect" if mirror else "constant"
    if isinstance(maps, np.ndarray):
        if margin:
            maps = np.pad(maps, [(0, 0), (margin, margin), (margin, margin), (0, 0)], mode)
        return _correlate_arrays(_fold_blocks(maps, stride), _fold_blocks(kernel, stride), 0)
    from torch.nn.functional import conv2d, pad

    if not mirror:
        return conv2d(maps.movedim(3, 1), kernel.movedim(3, 1), stride=stride, padding=margin).movedim(1, 3)
    padded = pad(maps.movedim(3, 1), [margin] * 4, mode).movedim(1, 3)
    return conv2d(_fold_blocks(padded, stride).movedim(3, 1), _fold_blocks(kernel, stride).movedim(3, 1)).movedim(1, 3)


def correlate_transpose(maps: Array, kernel: Array, stride: int) -> Array:
    """Apply the transpose of `correlate`: each position adds its patch to the result."""
    rows, columns = maps.shape[1:3]
    margin = (kernel.shape[1] - stride) // 2
    folded = _fold_blocks(kernel, stride)
    if isinstance(maps, np.ndarray):
        blocks: Array = _correlate_arrays(maps, folded[:, ::-1, ::-1].swapaxes(0, 3), folded.shape[1] - 1)
    else:
        from torch.nn.functional import conv_transpose2d

        blocks = conv_transpose2d(maps.movedim(3, 1), folded.movedim(3, 1)).movedim(1, 3)
    return _unfold_blocks(blocks, stride)[:, margin : margin + stride * rows, margin : margin + stride * columns]

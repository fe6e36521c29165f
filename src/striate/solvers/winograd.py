"""Correlation with 3×3 and 4×4 kernels by Winograd's minimal filtering algorithm (Lavin & Gray 2016).

    Y = Aᵀ[(G k Gᵀ) ∘ (Bᵀ d B)]A

d is a 6×6 tile of the input, and Y a tile of the output: 4×4 for a 3×3 kernel, and 3×3 for a 4×4 kernel. Over the
channels the elementwise product becomes 36 matrix products, with a quarter of the multiplications of the direct sum.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from striate.runtime.buffers import allocate_array
from striate.runtime.compilation import compile_kernel
from striate.runtime.threads import parallel_map, split_range

_POINTS = np.array([0, 1, -1, 2, -2])  # The polynomials are evaluated here and at infinity.
_POINT_WEIGHTS = np.array([6, -4, -4, 1, 1, 24]) / 24
_B_TRANSPOSED = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_LANES = 8
_TILES_PER_PRODUCT = 128


def _create_vandermonde(term_count: int) -> np.ndarray:
    """Return the matrix, `(6, term_count)`, that evaluates a polynomial at each point."""
    return np.vstack([np.vander(_POINTS, term_count, increasing=True), np.eye(term_count)[-1]])


@cache
def _create_kernel_transform(size: int) -> np.ndarray:
    """Return the matrix, `(36, size²)`, that maps a flattened kernel k to G k Gᵀ."""
    G = _POINT_WEIGHTS[:, None] * _create_vandermonde(size)
    return np.kron(G, G).astype(np.float32)


def _define_tile_transform(matrix: Any) -> Any:
    """Define a numba function that computes M d Mᵀ for `_LANES` consecutive channels of one tile.

    The function takes a contiguous float32 source and target, each followed by (first index, row stride, column
    stride). It emits vector instructions itself, since LLVM cannot rule out overlap among so many strided stores.
    """
    vector = ir.VectorType(ir.FloatType(), _LANES)

    def emit_instructions(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_vector_pointer(first_argument: int, row: int, column: int) -> Any:
            array, layout = arguments[first_argument : first_argument + 2]
            start, row_stride, column_stride = (builder.extract_value(layout, index) for index in range(3))
            data = context.make_array(signature.args[first_argument])(context, builder, array).data
            offset = builder.add(
                builder.mul(row_stride, start.type(row)), builder.mul(column_stride, start.type(column))
            )
            return builder.bitcast(builder.gep(data, [builder.add(start, offset)]), vector.as_pointer())

        def apply_matrix(values: list[Any]) -> list[Any]:
            results = []
            for row in matrix:
                total = vector([0.0] * _LANES)
                for weight, value in zip(row, values, strict=True):
                    if weight:
                        term = builder.fmul(value, vector([float(weight)] * _LANES), flags=["contract"])
                        total = builder.fadd(total, term, flags=["contract", "nsz"])
                results.append(total)
            return results

        rows = [
            apply_matrix([builder.load(get_vector_pointer(0, row, column), align=4) for column in range(6)])
            for row in range(6)
        ]
        for column, values in enumerate(zip(*rows, strict=True)):
            for row, value in enumerate(apply_matrix(list(values))):
                builder.store(value, get_vector_pointer(2, row, column), align=4)

    @intrinsic
    def transform_tile(typing_context: Any, source: Any, source_layout: Any, target: Any, target_layout: Any) -> Any:
        layout = types.UniTuple(types.intp, 3)
        return types.void(source, layout, target, layout), emit_instructions

    return transform_tile


_transform_input_tile = _define_tile_transform(_B_TRANSPOSED)
_transform_gradient_tile = _define_tile_transform(np.pad(_create_vandermonde(4), [(0, 0), (0, 2)]))
_transform_output_tile_3 = _define_tile_transform(_create_vandermonde(3).T)
_transform_output_tile_4 = _define_tile_transform(_create_vandermonde(4).T)


@compile_kernel
def _transform_inputs(maps: np.ndarray, first_tile: int, grid: tuple[int, int, int], tiles: np.ndarray) -> None:
    """Write Bᵀ d B into `tiles`, `(count, 36, channels)`, for consecutive tiles of `maps`, which is zero outside.

    `grid` is the number of tiles in a row, the side of an output tile, and the width of the zero padding.
    """
    tiles_per_row, side, padding = grid
    height, width, depth = maps.shape
    padded = np.empty((6, 6, depth), np.float32)
    for index in range(len(tiles)):
        tile_row, tile_column = divmod(first_tile + index, tiles_per_row)
        top = side * tile_row - padding
        left = side * tile_column - padding
        is_inside = top >= 0 and left >= 0 and top + 6 <= height and left + 6 <= width
        if not is_inside:
            padded[:] = 0
            for row in range(max(top, 0), min(top + 6, height)):
                for column in range(max(left, 0), min(left + 6, width)):
                    for channel in range(depth):
                        padded[row - top, column - left, channel] = maps[np.uintp(row), np.uintp(column), channel]
        for channel in range(0, depth, _LANES):
            layout = (36 * depth * index + channel, 6 * depth, depth)
            if is_inside:
                _transform_input_tile(
                    maps, ((top * width + left) * depth + channel, width * depth, depth), tiles, layout
                )
            else:
                _transform_input_tile(padded, (channel, 6 * depth, depth), tiles, layout)


@compile_kernel
def _transform_outputs(
    products: np.ndarray, first_tile: int, side: int, threshold: np.ndarray, floor: np.float32, maps: np.ndarray
) -> None:
    """Write max(floor, Aᵀ m A − threshold) into consecutive tiles of `maps`, for each m in `products`."""
    height, width, depth = maps.shape
    tile = np.empty((4, 4, depth), np.float32)
    for index in range(len(products)):
        tile_row, tile_column = divmod(first_tile + index, (width + side - 1) // side)
        for channel in range(0, depth, _LANES):
            layout = (36 * depth * index + channel, 6 * depth, depth)
            if side == 4:
                _transform_output_tile_4(products, layout, tile, (channel, 4 * depth, depth))
            else:
                _transform_output_tile_3(products, layout, tile, (channel, 4 * depth, depth))
        for row in range(min(side, height - side * tile_row)):
            for column in range(min(side, width - side * tile_column)):
                y = np.uintp(side * tile_row + row)
                x = np.uintp(side * tile_column + column)
                for channel in range(depth):
                    value = tile[row, column, channel] - threshold[channel]
                    maps[y, x, channel] = value if value > floor else floor


@compile_kernel
def _transform_gradients(gradient: np.ndarray, tiles: np.ndarray) -> None:
    """Write A ∂Y Aᵀ into `tiles` for each 4×4 tile of `gradient`, which has two rows and columns of padding."""
    _, width, depth = gradient.shape
    for index in range(len(tiles)):
        tile_row, tile_column = divmod(index, width // 4)
        for channel in range(0, depth, _LANES):
            source_layout = (4 * (tile_row * width + tile_column) * depth + channel, width * depth, depth)
            _transform_gradient_tile(gradient, source_layout, tiles, (36 * depth * index + channel, 6 * depth, depth))


def _pad_channels(array: np.ndarray, axis_count: int = 1) -> np.ndarray:
    """Return a contiguous float32 array whose last `axis_count` axes are padded to multiples of `_LANES`."""
    widths = [(0, -length % _LANES * (axis >= array.ndim - axis_count)) for axis, length in enumerate(array.shape)]
    return np.ascontiguousarray(np.pad(array, widths) if any(after for _, after in widths) else array, np.float32)


class WinogradKernel:
    """A kernel of shape `(outputs, size, size, inputs)`, with a size of 3 or 4, transformed for repeated use."""

    def __init__(self, kernel: np.ndarray) -> None:
        self.output_count, self.size, _, input_count = kernel.shape
        taps = kernel.transpose(1, 2, 3, 0).reshape(self.size**2, -1)
        self.matrices = _pad_channels((_create_kernel_transform(self.size) @ taps).reshape(36, input_count, -1), 2)

    def correlate(self, maps: np.ndarray, padding: int, threshold: np.ndarray | None = None) -> np.ndarray:
        """Return kernel ⋆ maps in float32, for maps `(n, rows, columns, inputs)` with `padding` zeros on each side.

        With `threshold`, which has one entry for each output, return max(0, kernel ⋆ maps − threshold).
        """
        inputs = _pad_channels(maps)
        _, input_depth, output_depth = self.matrices.shape
        floor = np.float32(-np.inf if threshold is None else 0)
        thresholds = np.zeros(output_depth, np.float32) if threshold is None else _pad_channels(threshold)
        height, width = (length + 2 * padding - self.size + 1 for length in maps.shape[1:3])
        result = allocate_array((len(maps), height, width, output_depth), np.float32)
        side = 7 - self.size
        tiles_per_row = -(-width // side)

        def compute_tiles(task: tuple[int, slice]) -> None:
            image, span = task
            tiles = allocate_array((span.stop - span.start, 36, input_depth), np.float32)
            products = allocate_array((len(tiles), 36, output_depth), np.float32)
            _transform_inputs(inputs[image], span.start, (tiles_per_row, side, padding), tiles)
            np.matmul(tiles.swapaxes(0, 1), self.matrices, out=products.swapaxes(0, 1))
            _transform_outputs(products, span.start, side, thresholds, floor, result[image])

        spans = split_range(-(-height // side) * tiles_per_row, _TILES_PER_PRODUCT)
        parallel_map(compute_tiles, [(image, span) for image in range(len(maps)) for span in spans])
        return result[..., : self.output_count]


def compute_kernel_gradient(maps: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Return the gradient of a 3×3 kernel, given that of its correlation with `maps` at a padding of 1."""
    inputs = _pad_channels(maps)
    height, width = maps.shape[1:3]
    outputs = _pad_channels(np.pad(gradient, [(0, 0), (0, -height % 4 + 2), (0, -width % 4 + 2), (0, 0)]))
    tiles_per_row = -(-width // 4)
    tile_count = -(-height // 4) * tiles_per_row
    input_tiles, output_tiles = (
        allocate_array((len(maps), tile_count, 36, array.shape[3]), np.float32) for array in (inputs, outputs)
    )
    for image in range(len(maps)):
        _transform_inputs(inputs[image], 0, (tiles_per_row, 4, 1), input_tiles[image])
        _transform_gradients(outputs[image], output_tiles[image])
    left, right = (tiles.reshape(-1, *tiles.shape[2:]).swapaxes(0, 1) for tiles in (output_tiles, input_tiles))
    products = (left.mT @ right)[:, : gradient.shape[3], : maps.shape[3]]
    return np.tensordot(_create_kernel_transform(3), products, (0, 0)).swapaxes(0, 1).reshape(-1, 3, 3, maps.shape[3])

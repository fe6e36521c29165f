"""Overlapping patches of a clip, shape (frames, height, width, channels), and the tiles that bound their memory."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from striate.runtime.compilation import compile_kernel
from striate.runtime.threads import parallel_map, split_range

Extent = tuple[int, int, int]
"""A number of frames, rows and columns."""

_TILE_SHAPE = (8, 128, 128)


@compile_kernel
def _gather_lines(values: np.ndarray, starts: np.ndarray, offsets: np.ndarray, lines: np.ndarray) -> None:
    for patch in range(len(starts)):
        for line in range(len(offsets)):
            source = values[starts[patch] + offsets[line] :]
            for index in range(lines.shape[2]):
                lines[patch, line, index] = source[index]


@compile_kernel
def _add_lines(values: np.ndarray, starts: np.ndarray, offsets: np.ndarray, lines: np.ndarray) -> None:
    for patch in range(len(starts)):
        for line in range(len(offsets)):
            target = values[starts[patch] + offsets[line] :]
            for index in range(lines.shape[2]):
                target[index] += lines[patch, line, index]


@dataclass(frozen=True)
class PatchGrid:
    """The positions of patches in a C-contiguous float32 clip. A patch is a set of contiguous lines."""

    clip_shape: tuple[int, ...]
    starts: np.ndarray
    line_offsets: np.ndarray
    line_length: int

    @classmethod
    def from_strides(cls, clip_shape: tuple[int, ...], extent: Extent, strides: Extent, phase: float = 0.0) -> Self:
        """Cover the clip with a grid that is offset by `phase` strides, and with patches along its edges."""
        positions = [
            np.unique(np.r_[0, int(phase * stride) : length - size : stride, length - size])
            for length, size, stride in zip(clip_shape, extent, strides, strict=False)
        ]
        starts = np.ravel_multi_index((*np.ix_(*positions), 0), clip_shape)
        offsets = np.ravel_multi_index((*np.ix_(range(extent[0]), range(extent[1])), 0, 0), clip_shape)
        return cls(clip_shape, starts.ravel(), offsets.ravel(), extent[2] * clip_shape[3])

    def select_patches(self, is_selected: np.ndarray) -> Self:
        """Return the grid of some of the patches."""
        return replace(self, starts=self.starts[is_selected])

    def extract_rows(self, clip: np.ndarray) -> np.ndarray:
        """Return one row of values for each patch."""
        lines = np.empty((len(self.starts), len(self.line_offsets), self.line_length), np.float32)
        _gather_lines(clip.ravel(), self.starts, self.line_offsets, lines)
        return lines.reshape(len(lines), len(self.line_offsets) * self.line_length)

    def sum_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the clip in which overlapping patches add. This is the transpose of `extract_rows`."""
        clip = np.zeros(self.clip_shape, np.float32)
        lines = np.ascontiguousarray(rows, np.float32).reshape(len(rows), len(self.line_offsets), self.line_length)
        _add_lines(clip.ravel(), self.starts, self.line_offsets, lines)
        return clip


def map_tiles(
    process_tile: Callable[[tuple[slice, ...]], np.ndarray], shape: tuple[int, ...], extent: Extent, strides: Extent
) -> np.ndarray:
    """Assemble a clip from `process_tile(region)`, for overlapping regions that start at multiples of `strides`.

    A region includes every patch of the grid that touches the part that is kept. Regions do not depend on the
    number of threads.
    """
    result = np.empty(shape, np.float32)

    def split_axis(length: int, size: int, stride: int, tile_length: int) -> list[tuple[slice, slice, slice]]:
        spans = []
        # A tile spans about 30 strides, so that its number of patches does not depend on the stride.
        for kept in split_range(length, max(2 * size, min(tile_length, 30 * stride))):
            start = max(0, (kept.start - size + stride) // stride * stride)
            start = min(start, length - size)
            stop = min(length, (kept.stop - 1) // stride * stride + size)
            spans.append((kept, slice(start, stop), slice(kept.start - start, kept.stop - start)))
        return spans

    def store_tile(spans: tuple[tuple[slice, slice, slice], ...]) -> None:
        kept, region, interior = zip(*spans, strict=True)
        with np.errstate(over="ignore", invalid="ignore"):  # A trial step of inference may overflow, and is rejected.
            result[kept] = process_tile(region)[interior]

    parallel_map(store_tile, itertools.product(*map(split_axis, shape, extent, strides, _TILE_SHAPE)))
    return result

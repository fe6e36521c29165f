"""Overlapping tiles, which bound the memory that denoising needs. They never depend on the number of threads."""

from dataclasses import dataclass

import numpy as np

from striate.runtime.threads import split_range


@dataclass(frozen=True)
class Span:
    """The extent of a tile along one axis."""

    output: slice
    """The pixels of the image that the tile produces."""
    source: np.ndarray
    """The indices of the pixels that it reads, reflected at the edge of the image."""
    interior: slice
    """The position of `output` within `source`."""


@dataclass(frozen=True)
class Tiling:
    """How a method of denoising divides an image, in pixels."""

    grid: int
    """Tiles start and end at multiples of this."""
    overlap: int
    border: int
    """The width of the reflected margin around the image."""
    max_side: int = 560
    min_halved_side: int | None = None
    """If set, an image taller than this has at least two rows of tiles, so that two threads have work."""

    def _split_axis(self, length: int, side: int) -> list[Span]:
        grid = self.grid
        overlap, border = (-(-margin // grid) * grid for margin in (self.overlap, self.border))
        reflected = np.pad(np.arange(length), (border, border + -length % grid), "reflect")
        spans = []
        for cells in split_range(-(-length // grid), max(1, side // grid)):
            start = border + grid * cells.start
            stop = border + grid * cells.stop
            first = max(0, start - overlap)
            count = min(stop, border + length) - start
            output = slice(start - border, start - border + count)
            spans.append(Span(output, reflected[first : stop + overlap], slice(start - first, start - first + count)))
        return spans

    def split_image(self, height: int, width: int) -> list[tuple[Span, Span]]:
        """Return the rows and columns of each tile."""
        side = self.max_side
        if self.min_halved_side is not None:
            side = min(side, max(self.min_halved_side, height // 2 + 2 * self.grid))
        return [
            (rows, columns)
            for rows in self._split_axis(height, side)
            for columns in self._split_axis(width, self.max_side)
        ]

"""A buffer of bounded size that holds a window of consecutive standardised images."""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np

from striate.images.validation import Mapper, ValidatedImages

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def _order_for_streaming(areas: np.ndarray) -> np.ndarray:
    """Shuffle the images, since neighbouring files tend to be alike, and space the large ones evenly."""
    order = np.random.default_rng(0).permutation(len(areas))
    if areas.min() == areas.max():
        return order
    by_area = order[np.argsort(-areas[order], kind="stable")]
    # The first m multiples of the golden ratio are evenly spread modulo 1, for every m.
    return by_area[np.argsort(np.arange(len(areas)) * _GOLDEN_RATIO % 1)]


class ImageCache:
    """Holds `window_length` consecutive images of a cyclic order, in one flat float32 ring buffer.

    A position is an index into that order, repeated once so that a window can wrap around. Each image takes only
    its own area. A segment of a video counts as one image, stored as (frames, rows, columns, channels). A window
    holds at most `max_pixels` values plus the excess of the largest image over the median one, so a very large image
    does not displace the others. The class is not thread-safe.
    """

    def __init__(self, images: ValidatedImages, n_channels: int, max_pixels: int, mapper: Mapper) -> None:
        self._images = images
        self._mapper = mapper
        areas = images.shapes.prod(axis=1) * n_channels
        self.image_count = count = len(areas)
        self.streams = bool(areas.sum() > max_pixels and count > 1)
        self.order = np.tile(_order_for_streaming(areas) if self.streams else np.arange(count), 2)
        """The index among the usable images of the image at each position."""
        self._areas = areas[self.order]
        totals = np.concatenate([[0], np.cumsum(self._areas)])

        def compute_window_pixels(length: int) -> int:
            return int((totals[length : length + count] - totals[:count]).max())

        pixel_limit = max_pixels + areas.max() - np.median(areas)
        self.window_length = max(1, bisect_right(range(1, count + 1), pixel_limit, key=compute_window_pixels))
        offsets = totals[:-1] % compute_window_pixels(self.window_length)
        self.table = np.column_stack([offsets, images.shapes[self.order]]).astype(np.int64)
        """The offset in `pixels`, the number of frames, the height and the width of the image at each position."""
        # An image that starts near the end of the ring extends past it instead of wrapping around.
        self.pixels = np.empty((offsets + self._areas).max(), np.float32)
        self.device_pixels: Any = None
        self.device_table: Any = None
        self._to_device: Callable[[np.ndarray], Any] = np.asarray
        self._resident = range(0)
        if images.decoded:
            self.load_window(range(count))

    def copy_to_device(self, to_device: Callable[[np.ndarray], Any]) -> None:
        """Keep `device_pixels` and `device_table` equal to `pixels` and `table`, by updates in place."""
        self._to_device = to_device
        self.device_pixels = to_device(self.pixels)
        self.device_table = to_device(self.table)

    def load_window(self, positions: range) -> None:
        """Make `positions` resident, decoding those that are not. There must be at most `window_length` of them."""
        if positions == self._resident:
            return
        missing = [position for position in positions if position not in self._resident]
        missing.sort(key=self.order.__getitem__)  # A video is then decoded forwards, instead of from a keyframe.
        self._resident = range(0)  # A failed load leaves partly overwritten images.
        extents = list(self._mapper(self._load_position, missing))
        if self.device_pixels is not None:  # The copies are made on this thread, in the order of its stream.
            for extent in extents:
                self.device_pixels[extent] = self._to_device(self.pixels[extent])
            self.device_table[:] = self._to_device(self.table)
        self._resident = positions

    def _load_position(self, position: int) -> slice:
        offset = int(self.table[position, 0])
        extent = slice(offset, offset + int(self._areas[position]))
        self.table[position, 1:] = self._images.load_segment(self.order[position], self.pixels[extent])
        return extent

"""Random patches of standardised images and videos."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from striate._validation import check_count, check_memory, resolve_seed
from striate.images.cache import ImageCache
from striate.images.clips import MAX_SEGMENT_VALUES, Clips, find_clips, get_image_size
from striate.images.patch_format import PatchFormat
from striate.images.validation import Mapper, ValidatedImages
from striate.runtime.arrays import Array, get_namespace

Shifts = tuple[tuple[int, int, int], ...]
"""The (frame, row, column) offset of each view of a patch."""

CACHE_PIXELS = 96_000_000
_FLAT_VARIANCE = 1e-4
_ATTEMPT_COUNT = 13
_INTEGERS_PER_ATTEMPT = 4
_MAX_WINDOW_STEP = 8
_MIN_SEGMENT_COUNT = 8
_MAX_DEFERRED_WINDOWS = 4
_PATCHES_PER_DEFERRED_IMAGE = 1000
_UNSHIFTED: Shifts = ((0, 0, 0),)


def _choose_cache_size(clips: Clips, n_channels: int) -> int:
    """Return the number of values to cache. For video it depends on the size of a frame, and not on the length."""
    if not clips or min(map(len, clips.segments)) == 1:
        return CACHE_PIXELS
    largest = max(len(frames) * math.prod(get_image_size(clips.images, frames[0])) for frames in clips.segments)
    return min(CACHE_PIXELS, _MIN_SEGMENT_COUNT * max(largest * n_channels, MAX_SEGMENT_VALUES))


class PatchSampler:
    """Draws patches from every image or segment of a video that is at least as large as a patch and is not constant.

    Each image or segment is equally likely, whatever its size. A set that exceeds the cache is sampled through a
    window that moves once around the set as `progress` goes from 0 to 1. A draw never depends on earlier calls.
    `max_frame_shift` is the largest frame offset of a view. For `allow_deferral`, see `ValidatedImages`.
    """

    def __init__(
        self,
        images: Any,
        patch_format: PatchFormat | int,
        log: bool = False,
        mapper: Mapper = map,
        max_frame_shift: int = 0,
        allow_deferral: bool = False,
    ) -> None:
        self.format = patch_format if isinstance(patch_format, PatchFormat) else PatchFormat(patch_format)
        self.max_frame_shift = max_frame_shift
        clips = find_clips(images, self.format.color, self.format.n_frames + max_frame_shift)
        self._arguments = (clips, self.format, log, mapper, max_frame_shift, allow_deferral)
        self._lock = threading.Lock()
        self._extent = (self.format.n_frames, self.format.size, self.format.size)
        self._to_device: Callable[[np.ndarray], Array] | None = None
        self._device_constants: dict[Any, Array] = {}
        self._device_window_start: Array = None
        self._window_start = 0
        cache_size = _choose_cache_size(clips, self.format.n_channels)
        self.images = ValidatedImages(clips, self.format, log, cache_size, mapper, allow_deferral)
        self._cache = ImageCache(self.images, self.format.n_channels, cache_size, mapper)
        self.n_positions = int(np.prod(self.images.shapes - self._extent + 1, axis=1).sum())
        """The number of different patches."""
        self.streams = self._cache.streams
        """Whether the images exceed the cache."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process reads the images itself."""
        return PatchSampler, self._arguments

    def copy_to_device(self, move: Callable[[np.ndarray], Array]) -> None:
        """Keep a copy of the cache on the device that `move` copies arrays to; `sample_views` then gathers there."""
        self._to_device = move
        self._device_window_start = move(np.array([self._window_start], np.int64))
        self._cache.copy_to_device(move)

    def _get_constant(self, values: Any, on_device: bool) -> Array:
        """Return nested tuples of integers as an array. Each is copied to the device only once."""
        if not on_device or self._to_device is None:
            return np.array(values, np.int64)
        if values not in self._device_constants:
            self._device_constants[values] = self._to_device(np.array(values, np.int64))
        return self._device_constants[values]

    def _get_window(self, progress: float) -> range:
        """The window moves by several images at a time, so that threads can share their decoding."""
        length = self._cache.window_length
        if length == self._cache.image_count:
            return range(length)
        step = min(max(length // 4, 1), _MAX_WINDOW_STEP)
        start = int(progress * self._cache.image_count) // step * step
        return range(start, start + length)

    def _compute_row_offsets(self, entries: Array, shifts: Shifts, draw_corners: Callable[[Array], Array]) -> Array:
        """Return the offset in the cache of each row of each view, shape (n, views, n_frames * size).

        `entries` holds the cache's table row for each patch. `draw_corners` maps upper bounds to random integers.
        """
        xp = get_namespace(entries)
        on_device = xp is not np
        margins = entries[:, 1:] - self._get_constant(self._extent, on_device)
        # A small image allows only small shifts.
        view_shifts = xp.minimum(self._get_constant(shifts, on_device), margins[:, None])
        corners = draw_corners(margins - xp.max(view_shifts, axis=1) + 1)[:, None] + view_shifts
        heights = entries[:, 2, None]
        row_strides = entries[:, 3, None] * self.format.n_channels
        first_rows = corners[..., 0] * heights + corners[..., 1]
        first_offsets = entries[:, 0, None] + first_rows * row_strides + corners[..., 2] * self.format.n_channels
        indices = xp.arange(self.format.n_frames * self.format.size, device=entries.device)
        rows = indices // self.format.size * heights + indices % self.format.size
        return first_offsets[..., None] + (rows * row_strides)[:, None]

    def _gather_rows(self, offsets: Array) -> Array:
        width = self.format.size * self.format.n_channels
        if isinstance(offsets, np.ndarray):
            return sliding_window_view(self._cache.pixels, width)[offsets]
        columns = get_namespace(offsets).arange(width, device=offsets.device)
        return self._cache.device_pixels[offsets[..., None] + columns]

    def _find_flat_patches(self, offsets: Array) -> Array:
        """Return whether the first view of each patch is nearly uniform, in any colour."""
        rows = self._gather_rows(offsets[:, 0])
        xp = get_namespace(rows)
        if self.format.color:
            rows -= xp.tile(rows[:, :1, :3], (1, 1, self.format.size))
        values = rows.reshape(len(rows), -1)
        values -= xp.mean(values, axis=1, keepdims=True)
        return xp.vecdot(values, values) < _FLAT_VARIANCE * values.shape[1]

    def _draw_on_host(
        self, window: range, n: int, draw_offsets: Callable[[np.ndarray, int], np.ndarray], attempt_count: int
    ) -> np.ndarray:
        """Gather `n` patches. `draw_offsets(patch_indices, attempt)` is repeated for those that are flat."""
        with self._lock:
            self._cache.load_window(window)
            indices = np.arange(n)
            offsets = draw_offsets(indices, 0)
            for attempt in range(1, attempt_count):
                indices = indices[self._find_flat_patches(offsets[indices])]
                if not len(indices):
                    break
                offsets[indices] = draw_offsets(indices, attempt)
            if self.streams:  # Another thread may move the window as soon as the lock is released.
                return self._gather_rows(offsets)
        return self._gather_rows(offsets)

    def advance_window(self, progress: float) -> None:
        """Load the images that `sample_views` needs at `progress`."""
        window = self._get_window(progress)
        with self._lock:
            self._cache.load_window(window)
            if self._to_device is not None and window.start != self._window_start:
                self._device_window_start.fill_(window.start)
            self._window_start = window.start

    def sample_views(
        self, patches: slice, shifts: Shifts, draw_integers: Callable[[Array], Array], progress: float
    ) -> Array:
        """Draw shifted views of a range of the patches of a batch, shape (n, views, *patch_shape).

        `draw_integers` maps counters to random integers, so a patch depends only on its index. A flat patch is drawn
        again. After `advance_window(progress)` and a first call, a device exchanges no data with the host.
        """
        window = self._get_window(progress)
        n = patches.stop - patches.start
        on_device = self._to_device is not None
        table = self._cache.device_table if on_device else self._cache.table
        start = self._device_window_start if on_device else window.start
        xp = get_namespace(table)

        def draw_offsets(indices: Array, attempts: Array) -> Array:
            first_counters = ((patches.start + indices) * _ATTEMPT_COUNT + attempts) * _INTEGERS_PER_ATTEMPT
            integers = draw_integers(first_counters[:, None] + xp.arange(_INTEGERS_PER_ATTEMPT, device=table.device))
            entries = table[start + integers[:, 0] % len(window)]
            return self._compute_row_offsets(entries, shifts, lambda bounds: integers[:, 1:] % bounds)

        if not on_device:
            rows = self._draw_on_host(window, n, draw_offsets, _ATTEMPT_COUNT)
            return rows.reshape(n, len(shifts), *self.format.shape)
        self.advance_window(progress)
        trials = xp.arange(n * _ATTEMPT_COUNT, device=table.device)
        offsets = draw_offsets(trials // _ATTEMPT_COUNT, trials % _ATTEMPT_COUNT)
        is_accepted = ~self._find_flat_patches(offsets) | (trials % _ATTEMPT_COUNT == _ATTEMPT_COUNT - 1)
        first_accepted = xp.argmax(xp.astype(is_accepted, xp.int32).reshape(n, -1), axis=1)
        rows = self._gather_rows(offsets[trials[::_ATTEMPT_COUNT] + first_accepted])
        return rows.reshape(n, len(shifts), *self.format.shape)

    def _sample_window(self, window: range, n: int, rng: np.random.Generator, textured: bool) -> np.ndarray:
        def draw_offsets(indices: np.ndarray, attempt: int) -> np.ndarray:
            entries = self._cache.table[window.start + rng.choice(len(window), len(indices))]
            return self._compute_row_offsets(entries, _UNSHIFTED, rng.integers)

        rows = self._draw_on_host(window, n, draw_offsets, _ATTEMPT_COUNT if textured else 1)
        return rows.reshape(n, *self.format.shape)

    def sample_uniformly(self, n: int, rng: np.random.Generator, textured: bool = False) -> np.ndarray:
        """Draw `n` patches from the whole set, shape (n, *patch_shape). With `textured`, flat patches are redrawn.

        A deferred set is represented by the start of its random order: the first window, or one image for each 1,000
        patches if that is more, up to four windows.
        """
        check_memory(f"{n} patches", 8.0 * n * self.format.n_values, "request fewer or smaller patches")
        positions = range(self._cache.image_count)
        length = self._cache.window_length
        if self.images.is_deferred:
            max_count = max(_MIN_SEGMENT_COUNT, _MAX_DEFERRED_WINDOWS * length)
            positions = positions[: max(length, min(n // _PATCHES_PER_DEFERRED_IMAGE, max_count))]
        if length == len(positions):
            return self._sample_window(positions, n, rng, textured)
        windows = [positions[start : start + length] for start in range(0, len(positions), length)]
        if self.images.is_deferred:
            windows.reverse()  # Training starts with the first window.
        counts = rng.multinomial(n, [len(window) / len(positions) for window in windows])
        pairs = zip(windows, counts, strict=True)
        return rng.permutation(
            np.concatenate([self._sample_window(window, count, rng, textured) for window, count in pairs if count])
        )

    def complete_checksums(self, n_steps: int) -> None:
        """Decode the images of a run that this process has not read, because of a checkpoint or a cluster."""
        windows = {self._get_window(index / n_steps) for index in range(n_steps)}
        self.images.validate_segments(set().union(*(self._cache.order[window].tolist() for window in windows)))


def sample_patches(
    images: Sequence[Any] | Any,
    size: int,
    n: int,
    random_state: Any = None,
    log: bool = False,
    color: bool = False,
    n_frames: int = 1,
) -> np.ndarray:
    """Draw random patches from images that are each standardised to zero mean and unit variance.

    Images that are constant or smaller than a patch are skipped. The others are equally likely, whatever their size.

    Parameters
    ----------
    images : path-like, array or sequence
        A file or directory, a list of them, one image, an (n, H, W) stack, or a sequence of images. With
        `n_frames` > 1, the files are videos, stacks or numbered frames, and each array is a clip of shape
        (n_clip_frames, H, W) or (n_clip_frames, H, W, 3).
    size : int
        The side of a patch, in pixels.
    n : int
        The number of patches.
    random_state : int or numpy.random.Generator, optional
        The seed. By default the patches differ between calls.
    log : bool, default=False
        Whether to take the logarithm of each image before standardising it.
    color : bool, default=False
        Whether to keep the RGB channels, which share one mean and one scale. At least one image must not be grey.
    n_frames : int, default=1
        The number of consecutive frames in a patch. A long clip is standardised in segments.

    Returns
    -------
    ndarray of shape (n, [n_frames,] size, size[, 3])
        Float32 patches. The axis of frames exists if `n_frames` > 1, and that of channels if `color` is true.

    Examples
    --------
    >>> import striate
    >>> striate.sample_patches(striate.sample_images(), 12, 100, random_state=0).shape
    (100, 12, 12)
    >>> striate.sample_patches(striate.sample_images(color=True), 12, 100, random_state=0, color=True).shape
    (100, 12, 12, 3)
    """
    n = check_count("n", n)
    sampler = PatchSampler(images, PatchFormat(check_count("size", size), color, n_frames), log)
    sampler.images.check_color_and_motion()
    return sampler.sample_uniformly(n, np.random.default_rng(resolve_seed(random_state)))

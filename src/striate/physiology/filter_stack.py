"""Validation and normalisation of a stack of filters from any source.

A stack of *clips* has shape (n, n_frames, size, size, n_channels), whether or not it has several frames or colours.
"""

from typing import Any, NamedTuple

import numpy as np

from striate.images.patch_format import PatchFormat
from striate.io.filter_axes import arrange_filters

_ZERO_MEAN_TOLERANCE = 1e-4
_MIN_SIZE_WITH_BORDER = 5


class FilterStack(NamedTuple):
    """Normalised filters. The input equals `offsets + scales * clips`, filter by filter."""

    clips: np.ndarray
    """float64, each with a largest magnitude of 1 or all zeros."""
    offsets: np.ndarray
    scales: np.ndarray

    @property
    def images(self) -> np.ndarray:
        """The spatial profile of each filter, shape (n, size, size)."""
        return compute_spatial_profiles(self.clips)


def get_clip_format(clips: np.ndarray) -> PatchFormat:
    """Return the format of the patches that a stack of clips describes."""
    return PatchFormat(clips.shape[2], clips.shape[4] == 3, clips.shape[1])


def reshape_to_clips(patches: np.ndarray, patch_format: PatchFormat) -> np.ndarray:
    """Give a stack of patches an axis of frames and an axis of channels."""
    return patches.reshape(-1, patch_format.n_frames, patch_format.size, patch_format.size, patch_format.n_channels)


def select_peak_frames(clips: np.ndarray) -> np.ndarray:
    """Return the frame of each clip that has the most energy, as a clip of one frame."""
    return clips[np.arange(len(clips)), np.square(clips).sum(axis=(2, 3, 4)).argmax(axis=1)][:, None]


def compute_spatial_profiles(clips: np.ndarray) -> np.ndarray:
    """Return each clip's strongest frame, projected on the colour that explains most of it, shape (n, size, size)."""
    frames = select_peak_frames(clips)[:, 0]
    if frames.shape[-1] == 1:
        return frames[..., 0]
    pixels = frames.reshape(len(frames), -1, 3)
    colors = np.linalg.eigh(pixels.mT @ pixels)[1][..., -1]
    # With its largest component at 1, the colour of a grey filter gives back the values of one channel.
    colors /= np.take_along_axis(colors, np.abs(colors).argmax(axis=1)[:, None], axis=1)
    return np.einsum("nyxc,nc->nyx", frames, colors / np.square(colors).sum(axis=1, keepdims=True))


def get_border_pixels(filters: np.ndarray) -> np.ndarray:
    """Return the outermost rows and columns of each filter, shape (n, 4 * size, ...)."""
    return np.concatenate([filters[:, 0], filters[:, -1], filters[:, :, 0], filters[:, :, -1]], axis=1)


def _estimate_backgrounds(clips: np.ndarray) -> np.ndarray:
    """Return the median of each filter's border, or zero where the border is part of the filter."""
    values = clips.reshape(len(clips), -1)
    is_weight_tensor = clips.shape[2] < _MIN_SIZE_WITH_BORDER or clips.shape[4] == 3
    if is_weight_tensor and values.min() < 0:
        return np.zeros(len(clips))
    has_zero_mean = np.abs(values.mean(axis=1)) <= _ZERO_MEAN_TOLERANCE * np.abs(values).max(axis=1)
    borders = get_border_pixels(np.moveaxis(clips, 1, -1)).reshape(len(clips), -1)
    return np.where(has_zero_mean, 0, np.median(borders, axis=1))


def normalize_filters(filters: Any, axes: str | None = None) -> FilterStack:
    """Validate `filters`, subtract each one's background level and scale it to a largest magnitude of 1.

    The background level is the median of the border, so a filter stored on mid-grey measures like one stored on
    zero. A filter whose mean is already zero has no offset. Neither has a signed stack in colour or under 5×5: a
    network's weights can be constant up to their border.
    """
    clips = np.array(arrange_filters(filters, axes), np.float64, order="C")
    offsets = _estimate_backgrounds(clips)
    values = clips.reshape(len(clips), -1)
    values -= offsets[:, None]
    scales = np.abs(values).max(axis=1)
    values /= np.where(scales > 0, scales, 1)[:, None]
    return FilterStack(clips, offsets, scales)

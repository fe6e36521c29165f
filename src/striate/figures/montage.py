"""Patches tiled into one image, as arrays and as PNG files. Zero is mid-grey, and NaN is background.

A stack of *clips* has shape (n, n_frames, size, size, n_channels).
"""

import io
from typing import Any

import numpy as np
from PIL import Image

from striate._validation import check_finite
from striate.exceptions import InvalidInputError

_ASPECT_RATIO = 1.6
_FRAME_MILLISECONDS = 140
_LAST_FRAME_MILLISECONDS = 600


def as_clips(patches: Any) -> np.ndarray:
    """Convert patches of shape (n, [n_frames,] size, size[, 3]) to clips. (n, 3, 3, 3) is read as colour."""
    clips = check_finite("patches", patches)
    shape = clips.shape
    has_channels = clips.ndim == 5 or (clips.ndim == 4 and shape[3] == 3 and shape[1] == shape[2])
    clips = clips if has_channels else clips[..., None]
    clips = clips[:, None] if clips.ndim == 4 else clips
    if clips.ndim != 5 or clips.shape[2] != clips.shape[3] or clips.shape[4] not in (1, 3) or not clips.size:
        raise InvalidInputError(f"patches must have shape (n, [n_frames,] size, size[, 3]), got shape {shape}.")
    return clips


def count_columns(n_patches: int, n_frames: int = 1) -> int:
    """Return the number of patches in a row that makes a montage about 1.6 times as wide as it is tall."""
    return int(np.ceil(np.sqrt(_ASPECT_RATIO * n_patches / n_frames)))


def scale_clips(clips: np.ndarray, scale: float | None = None) -> np.ndarray:
    """Divide the clips by `scale`, or each by its own largest magnitude."""
    peaks = np.abs(clips).max(axis=(1, 2, 3, 4), keepdims=True) if scale is None else np.array(scale)
    return clips / np.where(peaks > 0, peaks, 1)


def tile_images(images: np.ndarray, columns: int, gap: int = 1) -> np.ndarray:
    """Tile images of shape (n, height, width, n_channels) in rows, with `gap` pixels between them."""
    padding = ((0, -len(images) % columns), (0, gap), (0, gap), (0, 0))
    tiles = np.pad(images, padding, constant_values=np.nan)
    width, n_channels = tiles.shape[2:]
    montage = tiles.reshape(-1, columns, *tiles.shape[1:]).swapaxes(1, 2).reshape(-1, columns * width, n_channels)
    return montage[: len(montage) - gap, : columns * width - gap]


def create_filmstrips(clips: np.ndarray, columns: int, scale: float | None = None) -> np.ndarray:
    """Tile scaled clips, each with its frames side by side. A wider gap separates clips than frames."""
    n, n_frames, size, _, n_channels = clips.shape
    scaled = scale_clips(clips, scale)
    if n_frames == 1:
        return tile_images(scaled[:, 0], columns)
    strips = tile_images(scaled.reshape(-1, size, size, n_channels), n_frames)
    margins = ((0, 1), (size // 4, size // 4), (0, 0))
    return tile_images(np.pad(strips, margins, constant_values=np.nan).reshape(n, size + 1, -1, n_channels), columns)


def convert_to_bytes(montage: np.ndarray) -> np.ndarray:
    """Map [−1, 1] to the range of uint8, and the background to white."""
    return np.rint(127.5 * (np.clip(np.nan_to_num(montage, nan=1), -1, 1) + 1)).astype(np.uint8)


def encode_montages(montages: list[np.ndarray]) -> bytes:
    """Return a PNG file of 64 levels. With several montages it is an animation that pauses before it repeats."""
    pixels = [convert_to_bytes(montage) | 3 for montage in montages]
    first, *others = [Image.fromarray(values if values.shape[2] == 3 else values[..., 0]) for values in pixels]
    durations = [_FRAME_MILLISECONDS] * len(others) + [_LAST_FRAME_MILLISECONDS]
    buffer = io.BytesIO()
    first.save(buffer, "png", save_all=bool(others), append_images=others, duration=durations, compress_level=2)
    return buffer.getvalue()


def encode_animation(clips: np.ndarray, columns: int) -> bytes:
    """Return an animated PNG file of a montage of clips, each on its own scale."""
    return encode_montages([tile_images(frames, columns) for frames in scale_clips(clips).swapaxes(0, 1)])

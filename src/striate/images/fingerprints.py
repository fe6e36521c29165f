"""Checksums of samples of files and arrays, which identify images without decoding them."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from striate.images.datasets import ImageSet
from striate.images.grey import compute_image_checksum
from striate.runtime.threads import parallel_map, resolve_thread_count, split_range

_GRID_SIDE = 64


def _compute_array_fingerprint(image: Any) -> int:
    pixels = np.atleast_2d(image)
    grid = pixels[:: max(1, pixels.shape[0] // _GRID_SIDE), :: max(1, pixels.shape[1] // _GRID_SIDE)]
    return zlib.crc32(grid.tobytes(), zlib.crc32(repr(pixels.shape).encode()))


def compute_fingerprints(images: Sequence[Any]) -> np.ndarray:
    """Return a uint32 for each image. A change outside the sampled bytes or pixels does not affect it."""
    if not isinstance(images, ImageSet):
        return np.array([_compute_array_fingerprint(image) for image in images], np.uint32)
    files = {file: file.compute_fingerprint() for file in dict.fromkeys(frame.file for frame in images.frames)}
    return np.array([zlib.crc32(frame.index.to_bytes(8), files[frame.file]) for frame in images.frames], np.uint32)


def match_checksums(images: Sequence[Any], color: bool, is_match: Callable[[int, int], bool]) -> np.ndarray:
    """Return `is_match(index, checksum)` for each image, with its fingerprint or else the checksum of its pixels."""
    fingerprints = compute_fingerprints(images).tolist()

    def match_image(index: int) -> bool:
        return is_match(index, fingerprints[index]) or is_match(
            index, compute_image_checksum(images[index], color=color)
        )

    def match_block(block: slice) -> list[bool]:
        return [match_image(index) for index in range(block.start, block.stop)]

    # Each thread takes a long block, because the frames of a video are slow to read out of order.
    blocks = split_range(len(images), max(1, -(-len(images) // resolve_thread_count(None))))
    return np.array([match for matches in parallel_map(match_block, blocks) for match in matches], bool)

"""A check that numbered image files show one scene, since a collection of photographs is often numbered too."""

import numpy as np

from striate.exceptions import InvalidInputError
from striate.images.clips import Clips
from striate.images.datasets import ImageSet

_MAX_EXAMINED_SEGMENTS = 5
_MAX_SIDE = 256
_MIN_PIXEL_CORRELATION = 0.5
_MIN_GRADIENT_CORRELATION = 0.1


def _are_unrelated_scenes(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two grey images are spatially smooth, differ at a coarse scale and share no displaced detail.

    The first two conditions exclude noisy recordings, whose detail is independent in each frame.
    """
    centre = tuple(slice(max(0, side - _MAX_SIDE) // 2, (side + _MAX_SIDE) // 2) for side in first.shape)
    pair = np.array([first[centre], second[centre]], np.float64)
    if not np.ptp(pair, axis=(1, 2)).all():
        return False
    pair = (pair - pair.mean(axis=(1, 2), keepdims=True)) / pair.std(axis=(1, 2), keepdims=True)
    is_smooth = np.mean(pair[..., 1:] * pair[..., :-1]) > _MIN_PIXEL_CORRELATION
    if not is_smooth or np.mean(pair[0] * pair[1]) > _MIN_PIXEL_CORRELATION:
        return False
    gradients = np.stack([np.gradient(pair, axis=axis) for axis in (1, 2)], axis=1)
    spectra = np.fft.rfft2(gradients)
    products = np.fft.irfft2((spectra[0] * spectra[1].conj()).sum(axis=0), pair.shape[1:])
    norm = np.linalg.norm(gradients[0]) * np.linalg.norm(gradients[1])
    return bool(np.abs(products).max() < _MIN_GRADIENT_CORRELATION * norm)


def check_continuity(clips: Clips) -> None:
    """Raise InvalidInputError if most of a few segments that consist of several files start with unrelated images."""
    if not isinstance(clips.images, ImageSet):
        return
    frames = clips.images.frames
    pairs = [
        ImageSet([frames[index] for index in segment[:2]])
        for segment in clips.segments
        if frames[segment[0]].file is not frames[segment[-1]].file and min(frames[segment[0]].size) > 1
    ]
    examined = [list(pair) for pair in pairs[:: max(1, len(pairs) // _MAX_EXAMINED_SEGMENTS)]]
    verdicts = [first.shape == second.shape and _are_unrelated_scenes(first, second) for first, second in examined]
    if 2 * sum(verdicts) > len(verdicts):
        raise InvalidInputError(
            f"The numbered files from {pairs[0].frames[0].path} on are still images of unrelated scenes, not the "
            "frames of a video. Pass videos; to use these files as frames all the same, store them in one stack."
        )

"""Reduced, rotated and mirrored copies of training images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from skimage.transform import rotate

from striate._validation import check_count
from striate.images.datasets import as_images, get_image_name, sample_images, select_images_at
from striate.images.grey import check_image

_REDUCTION = 2
_NATURAL_SAMPLE_NAMES = ("chelsea.png", "grass.png", "gravel.png")
_GOLDEN_ANGLE = 180 * (3 - 5**0.5)  # In degrees. Any number of its multiples covers the circle evenly.


def _average_blocks(pixels: np.ndarray, side: int) -> np.ndarray:
    """Return the mean of each side×side block. Incomplete blocks are dropped, unless there is no complete one."""
    for _ in range(2):
        step = min(side, len(pixels))
        end = len(pixels) // step * step
        pixels = np.mean([pixels[start:end:step] for start in range(step)], axis=0).swapaxes(0, 1)
    return pixels


def _create_copy(pixels: np.ndarray, copy_index: int) -> np.ndarray:
    """Rotate and reduce the image, and mirror it if `copy_index` is odd."""
    values = pixels.astype(np.result_type(pixels, np.float32))
    # Linear interpolation keeps the values within their range, so that `log=True` stays valid.
    rotated = rotate(values, _GOLDEN_ANGLE * copy_index, order=1, mode="reflect", clip=False)
    reduced = _average_blocks(rotated, _REDUCTION)
    return reduced[:, ::-1] if copy_index % 2 else reduced


class AugmentedImages(Sequence[np.ndarray]):
    """The original images, followed by `n_copies` copies of each. A copy is computed on access."""

    def __init__(self, originals: Sequence[Any], n_copies: int) -> None:
        self.originals = originals
        self.n_copies = n_copies

    def __len__(self) -> int:
        return (1 + self.n_copies) * len(self.originals)

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[item] for item in position]
        copy_number, image_index = divmod(position, len(self.originals))
        original = self.originals[image_index]
        if copy_number == 0:
            return original
        return _create_copy(check_image(get_image_name(self.originals, image_index), original), copy_number - 1)

    def __repr__(self) -> str:
        return f"AugmentedImages({len(self.originals)} originals, n_copies={self.n_copies})"


def augment_images(images: Any, n_copies: int = 64, color: bool = False) -> Sequence[np.ndarray]:
    """Extend a small set of photographs with reduced, rotated and mirrored copies, for training.

    Most patches of a photograph at full size are flat or hold one long edge, and a model learns long bases from
    them. A copy at half the size has more detail in each patch. The rotations keep the model from
    fitting the noise of so small an area. They also remove any difference between orientations.

    Parameters
    ----------
    images : path-like, array or sequence
        A file or directory, a list of them, one image, an (n, H, W) stack, or a sequence of images.
    n_copies : int, default=64
        The number of copies of each image.
    color : bool, default=False
        Whether to read files as RGB.

    Returns
    -------
    sequence of ndarray
        The originals and then the copies, which are computed on access and involve no randomness. A model that is
        fitted to the result recognises the originals as its training images.

    Examples
    --------
    >>> import striate
    >>> images = striate.augment_images(striate.sample_images(), n_copies=2)
    >>> len(images), images[0].shape, images[8].shape
    (24, (512, 512), (256, 256))
    """
    return AugmentedImages(as_images(images, color), check_count("n_copies", n_copies))


def split_sample_images() -> tuple[Sequence[np.ndarray], Sequence[np.ndarray]]:
    """Return the built-in photographs of natural surfaces, and those of man-made scenes.

    The long straight edges of the second set give the outer-product model bases that are as long as the patch.
    """
    images = sample_images()
    is_natural = np.array([frame.path.name in _NATURAL_SAMPLE_NAMES for frame in images.frames])
    return select_images_at(images, np.flatnonzero(is_natural)), select_images_at(images, np.flatnonzero(~is_natural))

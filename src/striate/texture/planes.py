"""The planes of an image that texture features are computed from, and their geometric transforms.

Planes are a float32 array of shape `(1, H, W)` or `(4, H, W)`: the standardised luminance, then, if colour is
used, red, green and blue in the image's own scale.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from striate.exceptions import InvalidInputError
from striate.images.datasets import get_image_name
from striate.images.grey import standardize_image, to_color
from striate.models.image_model import ImageModel


def read_planes(images: Sequence[Any], index: int, model: ImageModel, color: bool) -> np.ndarray:
    """Return the planes of `images[index]`. Raise InvalidInputError if it is smaller than the patch of `model`."""
    name = get_image_name(images, index)
    pixels = images[index]
    luminance = standardize_image(pixels, name, model.log)[None]
    patch_size = model.patch_size
    _, height, width = luminance.shape
    if min(height, width) < patch_size:
        raise InvalidInputError(
            f"{name} is smaller than one {patch_size}×{patch_size} patch: it has {height}×{width} pixels. "
            "Pass a larger image."
        )
    if not color:
        return luminance
    return np.concatenate([luminance, to_color(np.asarray(pixels), name).transpose(2, 0, 1)])


def crop_planes(planes: np.ndarray, top: int, left: int, side: int) -> np.ndarray:
    """Copy a square, and standardise its luminance as if it were an image of its own."""
    square = planes[:, top : top + side, left : left + side].copy()
    square[0] = standardize_image(square[0])
    return square


def zoom_plane(plane: np.ndarray, zoom: float) -> np.ndarray:
    """Resample one `(H, W)` plane to `zoom` times its size with a Lanczos filter."""
    if zoom == 1:
        return plane
    size = round(plane.shape[1] * zoom), round(plane.shape[0] * zoom)
    return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.LANCZOS))


def rotate_plane(plane: np.ndarray, degrees: float) -> np.ndarray:
    """Rotate one `(H, W)` plane about its centre with bilinear interpolation. The corners become zero."""
    return np.asarray(Image.fromarray(plane).rotate(degrees, Image.Resampling.BILINEAR))

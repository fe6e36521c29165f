"""Sequences of images that are decoded on access."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, overload

import numpy as np

from striate.exceptions import InvalidInputError
from striate.images.grey import to_color, to_grey
from striate.io.axes import infer_axes
from striate.io.directories import ErrorHandler, open_image_files
from striate.io.files import PathLike, expand_path
from striate.io.frames import Frame, list_frames
from striate.io.record import ImageRecord

# Public-domain and CC0 photographs inside scikit-image's wheel.
_SAMPLE_NAMES = (
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "grass.png",
    "gravel.png",
    "rocket.jpg",
)


class ImageSet(Sequence[np.ndarray]):
    """A sequence of float32 images, each decoded from its file on access. `read_images` creates it.

    Parameters
    ----------
    frames : sequence of Frame
        The location of each image.
    color : bool, default=False
        Whether the images are RGB, shape (H, W, 3), instead of grey, shape (H, W).
    skipped : collections.Counter, optional
        The number of files that were not read, by suffix.

    Attributes
    ----------
    frames : tuple of Frame
        The `path` of each image's file, and the image's `index` in that file.
    skipped : collections.Counter
        The number of files that were not read, by suffix.

    Examples
    --------
    >>> import striate
    >>> images = striate.sample_images()
    >>> images[:2], images.frames[2].path.name
    (ImageSet(2 images), 'camera.png')
    """

    def __init__(self, frames: Sequence[Frame], color: bool = False, skipped: Counter[str] | None = None) -> None:
        self.frames = tuple(frames)
        self.color = color
        self.skipped = Counter(skipped)

    def __len__(self) -> int:
        return len(self.frames)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> "ImageSet": ...
    def __getitem__(self, index: int | slice) -> "np.ndarray | ImageSet":
        if isinstance(index, slice):
            return ImageSet(self.frames[index], self.color)
        frame = self.frames[index]
        record = frame.read_record()
        return (to_color if self.color else to_grey)(np.asarray(record.pixels), str(frame.path), record.max_value)

    def __repr__(self) -> str:
        return f"ImageSet({len(self)} images)"


def find_images(
    paths: Sequence[PathLike],
    variable: str | None = None,
    axes: str | None = None,
    on_error: ErrorHandler | None = None,
    color: bool = False,
    videos: bool = False,
) -> ImageSet:
    """List the images at or under `paths`, in the order given. Each path must hold an image.

    With `on_error`, the error of an unreadable file or path is passed to it and the listing continues.
    """
    if not paths:
        raise InvalidInputError("paths is empty; pass at least one image file or directory.")
    frames: list[Frame] = []
    skipped: Counter[str] = Counter()
    for path in map(expand_path, paths):
        files, skipped_under_path = open_image_files(path, variable, axes, on_error, videos or not path.is_dir())
        frames += [frame for file in files for frame in list_frames(file)]
        skipped += skipped_under_path
    return ImageSet(frames, color, skipped)


def read_images(
    *paths: PathLike, variable: str | None = None, axes: str | None = None, color: bool = False, videos: bool = False
) -> ImageSet:
    """Open the images in files, stacks and directories as a sequence that decodes each image on access.

    Parameters
    ----------
    *paths : path-like
        Files and directories, taken in sorted order. Directories are read recursively. Each page, frame and
        independent channel of a file is one image.
    variable : str, optional
        The array to read from `.mat` and `.npz` files. Commas separate alternative names.
    axes : str, optional
        The axes of arrays whose file does not name them, such as "ZYX" or "YXC". By default they are inferred.
    color : bool, default=False
        Whether to give RGB images, shape (H, W, 3), instead of grey ones, shape (H, W).
    videos : bool, default=False
        Whether to read the video files in directories too. One that `paths` names is always read. Videos require
        the `video` extra.

    Returns
    -------
    ImageSet
        Upright float32 images, scaled as `read_image` scales them. Its `skipped` attribute counts the other files
        of the directories by suffix.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> np.save("cube.npy", np.zeros((96, 96, 5)))
    >>> images = striate.read_images("cube.npy", axes="YXC")
    >>> len(images), images[0].shape
    (5, (96, 96))
    """
    ordered_paths = sorted(map(expand_path, paths), key=lambda path: path.parts)
    return find_images(ordered_paths, variable, axes, color=color, videos=videos)


def read_image(path: PathLike, variable: str | None = None, axes: str | None = None, color: bool = False) -> np.ndarray:
    """Read the only image of a file.

    Parameters
    ----------
    path : path-like
        An image file.
    variable : str, optional
        The array to read from a `.mat` or `.npz` file.
    axes : str, optional
        The axes of an array whose file does not name them, such as "YXS". By default they are inferred.
    color : bool, default=False
        Whether to give RGB instead of grey.

    Returns
    -------
    ndarray of shape (H, W), or (H, W, 3) with `color`
        The upright float32 image. Integers are scaled to [0, 1], and floats keep their stored values. Grey is
        0.299 R + 0.587 G + 0.114 B, and alpha is ignored.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> np.save("ramp.npy", np.uint8([[0, 51], [102, 255]]))
    >>> striate.read_image("ramp.npy")
    array([[0. , 0.2],
           [0.4, 1. ]], dtype=float32)
    """
    images = read_images(path, variable=variable, axes=axes, color=color)
    if len(images) > 1:
        raise InvalidInputError(f"{path} holds {len(images)} images, but exactly one is required.")
    return images[0]


def sample_images(color: bool = False) -> ImageSet:
    """Open the eight photographs that are installed with scikit-image. Nothing is downloaded.

    Parameters
    ----------
    color : bool, default=False
        Whether to give RGB images, shape (H, W, 3). Four of the photographs are grey in either case.

    Returns
    -------
    ImageSet
        Float32 images with values in [0, 1].

    Examples
    --------
    >>> import striate
    >>> images = striate.sample_images()
    >>> len(images), images[0].shape
    (8, (512, 512))
    """
    package: Any = find_spec("skimage")
    return read_images(*(Path(package.origin).parent / "data" / name for name in _SAMPLE_NAMES), color=color)


def _split_stack(array: np.ndarray) -> list[np.ndarray]:
    axes = infer_axes(array.shape)
    if axes is None or not array.size:
        raise InvalidInputError(
            f"images must be an image, an (n, H, W) stack or a list of images, got an array of shape {array.shape} "
            "whose axes are ambiguous; pass a list of its planes."
        )
    record = ImageRecord.from_array(array, axes)
    return [record.select_plane(index).pixels for index in range(record.header.plane_count)]


def is_path_input(images: Any) -> bool:
    """Return whether `images` is a path, or a non-empty list, tuple or string array of paths."""
    if isinstance(images, list | tuple | np.ndarray) and getattr(images, "ndim", 1) == 1:
        return len(images) > 0 and all(isinstance(item, str | os.PathLike) for item in images)
    return isinstance(images, str | os.PathLike)


def as_images(images: Any, color: bool = False, videos: bool = False) -> Sequence[Any]:
    """Return a sequence of images from a path, a list of paths, one image, a stack or a sequence of images.

    `color` and `videos` apply to images that are read from files; arrays are returned as they are.
    """
    if isinstance(images, str | os.PathLike):
        return read_images(images, color=color, videos=videos)
    if isinstance(images, ImageSet):
        return ImageSet(images.frames, True, images.skipped) if color else images
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OU":
        return _split_stack(images)
    images = images if isinstance(images, Sequence) else list(images)
    if not len(images):
        raise InvalidInputError("images is empty; pass at least one image.")
    return find_images(images, color=color, videos=videos) if is_path_input(images) else images


def select_images_at(images: Sequence[Any], indices: Iterable[int]) -> Sequence[Any]:
    """Return the images at `indices`, without decoding those of an `ImageSet`."""
    if isinstance(images, ImageSet):
        return ImageSet([images.frames[index] for index in indices], images.color)
    return [images[index] for index in indices]


def get_image_name(images: Sequence[Any], index: int) -> str:
    """Return the name of one image for a message: its path, or its index."""
    return str(images.frames[index].path) if isinstance(images, ImageSet) else f"image {index}"

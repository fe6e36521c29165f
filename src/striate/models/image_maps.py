"""Response maps: the responses to the patches of a whole image or clip, on a regular grid."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils.validation import check_is_fitted

from striate._validation import check_count, check_memory
from striate.exceptions import InvalidInputError, format_parameter
from striate.images.clips import find_runs
from striate.images.datasets import is_path_input, read_image, select_images_at
from striate.images.grey import check_image, fit_clip_standardisation, select_rgb, to_grey
from striate.images.patch_format import PatchFormat
from striate.models.base import BaseModel, RowFunction, get_block_size
from striate.models.layers import count_responses
from striate.runtime.devices import use_device
from striate.runtime.threads import map_rows, split_range

_PATCHES_PER_BAND = 8192


def list_input_frames(image: Any, patch_format: PatchFormat) -> Sequence[Any]:
    """Return the frames of the one clip that space-time patches require, or a list of the one still image."""
    if patch_format.n_frames == 1:
        return [read_image(image, color=patch_format.color) if is_path_input(image) else image]
    frames, runs = find_runs(image, patch_format.color, are_videos=True)
    if len(runs) != 1 or len(runs[0]) < patch_format.n_frames:
        raise InvalidInputError(
            f"A model with n_frames={patch_format.n_frames} encodes one clip of at least that many frames, such as a "
            f"video or an array of shape (n_frames, H, W), got {len(frames)} frame(s) in {len(runs)} clip(s)."
        )
    return select_images_at(frames, runs[0])


def compute_grid_shape(frames: Sequence[Any], patch_format: PatchFormat, stride: int) -> tuple[int, ...]:
    """Return the numbers of ([start frames,] rows, columns) of patches."""
    size = patch_format.size
    shape = np.shape(frames[0])
    if len(shape) < 2 or min(shape[:2]) < size:
        raise InvalidInputError(f"image must not be smaller than a {size}×{size} patch, got shape {shape}.")
    time_axis = (len(frames) - patch_format.n_frames + 1,) if patch_format.n_frames > 1 else ()
    return (*time_axis, *((side - size) // stride + 1 for side in shape[:2]))


def _convert_stored_values(image: Any, color: bool) -> np.ndarray:
    """Return the grey or RGB values of an image without rescaling integer types."""
    pixels = check_image("image", image)
    if color:
        return select_rgb(pixels)
    return pixels if pixels.ndim == 2 else to_grey(pixels.astype(np.float32, copy=False), "image")


def iterate_patch_grids(
    frames: Sequence[Any], patch_format: PatchFormat, stride: int, log: bool, standardize: bool
) -> Iterator[np.ndarray]:
    """Yield a view of shape (rows, columns, *patch_shape) for each start frame. Only `n_frames` frames are held."""
    color = patch_format.color
    standardisation = fit_clip_standardisation(frames, "the image", log, color) if standardize else None
    recent: deque[np.ndarray] = deque(maxlen=patch_format.n_frames)
    for frame in map(np.asarray, frames):
        pixels = standardisation.transform_image(frame) if standardisation else _convert_stored_values(frame, color)
        if recent and pixels.shape != recent[0].shape:
            raise InvalidInputError(
                f"The frames of a clip must have one size, got {recent[0].shape} and {pixels.shape}."
            )
        recent.append(pixels)
        if len(recent) == patch_format.n_frames:
            windows = sliding_window_view(np.stack(recent) if len(recent) > 1 else pixels, patch_format.shape)
            windows = windows[0] if len(recent) > 1 else windows
            yield (windows[:, :, 0] if color else windows)[::stride, ::stride]


class ImageMapsMixin:
    """The methods of `ImageModel` that compute response maps."""

    estimator_: BaseModel
    log: bool
    _build_patch_function: Callable[..., RowFunction]

    @property
    @abstractmethod
    def patch_format(self) -> PatchFormat:
        """The side, the frames and the channels of a patch."""

    def map_shape(self, image: Any, stride: int = 1, layer: str = "code") -> tuple[int, ...]:
        """Compute the shape of the result of `encode`, without encoding.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, n_channels)
            The image, or a clip if `n_frames` > 1.
        stride : int
            The distance between adjacent patches, in pixels.
        layer : {"code", "linear", "energy"}
            The layer whose responses are counted.

        Returns
        -------
        tuple of int
            The numbers of rows, columns and responses, after that of start frames if `n_frames` > 1.

        Examples
        --------
        >>> import striate
        >>> images = striate.sample_images()[:1]
        >>> estimator = striate.OuterProduct(n_bases=12, n_units=3, n_steps=5, random_state=0)
        >>> model = striate.ImageModel(estimator, 4, striate.Whitener(n_components=8)).fit(images)
        >>> model.map_shape(images[0], stride=2, layer="linear")
        (255, 255, 12)
        """
        check_is_fitted(self, "estimator_")
        stride = check_count("stride", stride)
        frames = list_input_frames(image, self.patch_format)
        return *compute_grid_shape(frames, self.patch_format, stride), count_responses(self.estimator_, layer)

    def encode_bands(
        self, image: Any, stride: int = 1, layer: str = "code", standardize: bool = True
    ) -> Iterator[np.ndarray]:
        """Compute the result of `encode` in horizontal bands, for maps that do not fit in memory.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, n_channels)
            The image, which is converted to the model's grey or RGB. With `n_frames` > 1, a clip: an array with a
            first axis of time, or the frames of one video.
        stride : int
            The distance between adjacent patches, in pixels.
        layer : {"code", "linear", "energy"}
            The inferred code, the signed responses of the filters, or their pooled energy. See `transform`.
        standardize : bool
            If true, the image is treated like a training image: its logarithm is taken if `log` is set, and it
            is scaled to zero mean and unit variance. If false, its values are taken to be in the units of
            `sample_patches` already, so that the responses depend on its contrast.

        Yields
        ------
        float32 ndarray of shape (n_band_rows, n_columns, n_responses)
            Consecutive rows of the maps, from the top. For a clip, the maps of each start frame follow in turn.

        Examples
        --------
        >>> import striate
        >>> images = striate.sample_images()[:1]
        >>> estimator = striate.OuterProduct(n_bases=12, n_units=3, n_steps=5, random_state=0)
        >>> model = striate.ImageModel(estimator, 4, striate.Whitener(n_components=8)).fit(images)
        >>> sum(len(band) for band in model.encode_bands(images[0], stride=4))
        128
        """
        *_, n_rows, n_columns, _ = self.map_shape(image, stride, layer)
        frames = list_input_frames(image, self.patch_format)
        device = self.estimator_.device
        n_jobs = self.estimator_.n_jobs
        with use_device(device, n_jobs):
            respond = self._build_patch_function(layer)

        def encode_block(grid: np.ndarray, indices: np.ndarray) -> np.ndarray:
            return respond(grid[np.divmod(indices, n_columns)])

        for grid in iterate_patch_grids(frames, self.patch_format, stride, self.log, standardize):
            for band in split_range(n_rows, max(1, _PATCHES_PER_BAND // n_columns)):
                indices = np.arange(band.start * n_columns, band.stop * n_columns)
                with use_device(device, n_jobs):
                    responses = map_rows(partial(encode_block, grid), indices, get_block_size(device))
                yield responses.reshape(-1, n_columns, responses.shape[1])

    def encode(self, image: Any, stride: int = 1, layer: str = "code", standardize: bool = True) -> np.ndarray:
        """Compute the responses to the patches of an image, as maps.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, n_channels)
            The image, which is converted to the model's grey or RGB. With `n_frames` > 1, a clip: an array with a
            first axis of time, or the frames of one video.
        stride : int
            The distance between adjacent patches, in pixels.
        layer : {"code", "linear", "energy"}
            The inferred code, the signed responses of the filters, or their pooled energy. See `transform`.
        standardize : bool
            If true, the image is treated like a training image: its logarithm is taken if `log` is set, and it
            is scaled to zero mean and unit variance. If false, its values are taken to be in the units of
            `sample_patches` already, so that the responses depend on its contrast.

        Returns
        -------
        float32 ndarray of shape ([n_start_frames,] n_rows, n_columns, n_responses)
            Entry `[i, j]` is the response to the patch whose top-left pixel is `(i * stride, j * stride)`. For a
            clip, entry `[t, i, j]` is that of the patch that starts at frame `t`.

        Examples
        --------
        >>> import striate
        >>> images = striate.sample_images()[:1]
        >>> estimator = striate.OuterProduct(n_bases=12, n_units=3, n_steps=5, random_state=0)
        >>> model = striate.ImageModel(estimator, 4, striate.Whitener(n_components=8)).fit(images)
        >>> model.encode(images[0], stride=4, layer="energy").shape
        (128, 128, 3)
        """
        shape = self.map_shape(image, stride, layer)
        remedy = f"use a larger {format_parameter('stride')}"
        check_memory(f"maps of shape {shape}", 4.0 * np.prod(shape, dtype=float), remedy)
        maps = np.empty(shape, np.float32)
        rows = maps.reshape(-1, *shape[-2:])
        start = 0
        for band in self.encode_bands(image, stride, layer, standardize):
            rows[start : start + len(band)] = band
            start += len(band)
        return maps

"""The choice of images to measure on, their names, and their overlap with the training images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from striate._records import Record
from striate.exceptions import InvalidInputError, format_parameter
from striate.images.clips import find_clips
from striate.images.datasets import ImageSet, as_images, get_image_name, sample_images, select_images_at
from striate.images.grey import has_color
from striate.images.patch_format import PatchFormat
from striate.images.patches import PatchSampler
from striate.models.image_model import ImageModel
from striate.runtime.threads import parallel_map

N_PATCHES = 5000
_MIN_PATCHES = 100
_MAX_PATCH_PIXELS = 25_000_000
MAX_IMAGES = 60
_MAX_EXAMINED = 300
"""The search for held-out images stops after this many usable images."""


@dataclass(frozen=True)
class ImageSelection(Record):
    """The images that a report or a comparison is measured on."""

    images: Sequence[Any]
    """For space-time patches each is a segment of a video: a sequence of frames."""
    names: tuple[str, ...]
    n_given: int
    """Number of images that the selection was made from."""
    n_excluded: int
    """Number of examined images that were left out because a model was trained on them."""
    in_training: np.ndarray
    """Mask of the selected images that a model was trained on. They are selected only if no other image is usable."""
    is_verified: bool
    """Whether every model identifies its training images, so that `in_training` is complete."""
    is_built_in: bool
    """Whether the images are those of `sample_images`."""
    are_segments: bool = False

    def to_table(self) -> dict[str, np.ndarray]:
        """Return a row for each image."""
        return {"name": np.array(self.names, str), "in_training": self.in_training.copy()}

    @property
    def noun(self) -> str:
        """What one entry of `images` is."""
        return "video segment" if self.are_segments else "built-in photograph" if self.is_built_in else "image"

    @property
    def description(self) -> str:
        """A noun phrase for the images, such as "6 held-out images"."""
        noun = self.noun + ("" if len(self.names) == 1 else "s")
        if self.in_training.any():
            return f"{len(self.names)} {noun} used in training"
        return f"{len(self.names)} {'held-out ' if self.is_verified else ''}{noun}"

    @property
    def overlap_note(self) -> str:
        """A sentence on the overlap with the training images, or "" if there is none to report."""
        if self.in_training.any():
            return f"No {self.noun} was held out, so any likelihood is optimistic."
        if self.n_excluded:
            return f"{self.n_excluded} of the {self.n_given} given {self.noun}s were used in training and are left out."
        return ""


@dataclass(frozen=True)
class PatchSample:
    """Patches in the units of `sample_patches`. Any leading part of them is spread evenly over the images."""

    patches: np.ndarray
    image_indices: np.ndarray
    """The index in the selection of each patch's image."""


def is_usable(pixels: np.ndarray, patch_size: int) -> bool:
    """Return whether an image can hold a patch and is not flat."""
    return pixels.ndim >= 2 and min(pixels.shape[:2]) >= patch_size and bool((pixels != pixels[0, 0]).any())


def hold_out_images(images: Sequence[Any], fraction: float, patch_size: int) -> tuple[Sequence[Any], Sequence[Any]]:
    """Split images into training and held-out ones, without a seed, so that every model gets the same split.

    `fraction` of the images, rounded down and at most 60, are held out at equal intervals. An unusable image is
    never held out, and nothing is if that would leave no usable training image.
    """
    if not 0 <= fraction < 1:
        raise InvalidInputError(f"{format_parameter('holdout')} must be in [0, 1), got {fraction!r}.")
    count = min(int(fraction * len(images) + 1e-9), MAX_IMAGES)
    candidates = ((2 * index + 1) * len(images) // (2 * count) for index in range(count))
    held_out = [index for index in candidates if is_usable(np.asarray(images[index]), patch_size)]
    training = sorted(set(range(len(images))) - set(held_out))
    if not held_out or not any(is_usable(np.asarray(images[index]), patch_size) for index in training):
        return images, []
    return select_images_at(images, training), select_images_at(images, held_out)


def _get_display_names(images: Sequence[Any], indices: Sequence[int], is_built_in: bool) -> tuple[str, ...]:
    """Name files with their directory only, because a report may be published and a full path is private."""
    if not isinstance(images, ImageSet):
        return tuple(get_image_name(images, index) for index in indices)
    stack_paths = {frame.path for frame in images.frames if frame.index}
    names = []
    for frame in (images.frames[index] for index in indices):
        name = Path(frame.path.name) if is_built_in else Path(frame.path.absolute().parent.name, frame.path.name)
        names.append(name.as_posix() + (f"[{frame.index}]" if frame.path in stack_paths else ""))
    return tuple(names)


def _as_format(patch_format: PatchFormat | int) -> PatchFormat:
    return patch_format if isinstance(patch_format, PatchFormat) else PatchFormat(patch_format)


def convert_color(images: Sequence[Any], color: bool) -> Sequence[Any]:
    """Return files so that they decode to colour or to grey. Arrays are converted when they are sampled."""
    return ImageSet(images.frames, color) if isinstance(images, ImageSet) else images


def _list_segments(images: Any, patch_format: PatchFormat) -> tuple[Sequence[Any], list[Sequence[int]]]:
    """Return all frames, and the indices of the frames of each image or video segment."""
    if patch_format.n_frames > 1:
        clips = find_clips(images, patch_format.color, patch_format.n_frames)
        return clips.images, clips.segments
    frames = as_images(sample_images() if images is None else images, patch_format.color)
    return frames, [[index] for index in range(len(frames))]


def select_images(images: Any, patch_format: PatchFormat | int, models: Sequence[ImageModel]) -> ImageSelection:
    """Choose up to 60 usable images or video segments at random, with a fixed seed, that no model was trained on.

    If every usable one was used in training, those are chosen and marked. `images=None` means `sample_images()`, or
    an empty selection for space-time patches, because no video is built in.
    """
    patch_format = _as_format(patch_format)
    are_segments = patch_format.n_frames > 1
    if images is None and are_segments:
        return ImageSelection([], (), 0, 0, np.zeros(0, bool), False, False, are_segments)
    frames, segments = _list_segments(images, patch_format)
    built_in_paths = {frame.path for frame in sample_images().frames}
    is_built_in = isinstance(frames, ImageSet) and all(frame.path in built_in_paths for frame in frames.frames)
    held_out: list[int] = []
    training: list[int] = []
    is_verified = bool(models)
    for index in np.random.default_rng(0).permutation(len(segments)).tolist():
        segment = segments[index]
        pixels = np.asarray(frames[segment[0]])
        if not is_usable(pixels, patch_format.size) or (is_built_in and patch_format.color and not has_color(pixels)):
            continue
        # The model may have been trained on other segments of the same video, which overlap this one at its ends.
        ends = select_images_at(frames, sorted({segment[0], segment[-1]}))
        matches = [model.find_training_images(convert_color(ends, model.color)) for model in models]
        is_verified &= all(match is not None for match in matches)
        (training if any(match is not None and match.any() for match in matches) else held_out).append(index)
        if len(held_out) == MAX_IMAGES or len(held_out) + len(training) == _MAX_EXAMINED:
            break
    chosen = [segments[index] for index in sorted(held_out or training[:MAX_IMAGES])]
    if not chosen:
        size = patch_format.size
        raise InvalidInputError(
            f"All {len(frames)} images are flat or smaller than a {size}×{size} patch; give larger images."
        )
    first_indices = [segment[0] for segment in chosen]
    names = _get_display_names(frames, first_indices, is_built_in)
    if are_segments:
        names = tuple(f"{len(segment)} frames from {name}" for name, segment in zip(names, chosen, strict=True))
    return ImageSelection(
        images=[select_images_at(frames, segment) for segment in chosen]
        if are_segments
        else select_images_at(frames, first_indices),
        names=names,
        n_given=len(segments),
        n_excluded=len(training) if held_out else 0,
        in_training=np.full(len(chosen), not held_out),
        is_verified=is_verified,
        is_built_in=is_built_in,
        are_segments=are_segments,
    )


def draw_patches(
    selection: ImageSelection, patch_format: PatchFormat | int, log: bool, n: int = N_PATCHES
) -> PatchSample:
    """Draw `n` patches with a fixed seed, from each selected image in turn. Very large patches are fewer."""
    patch_format = _as_format(patch_format)
    n = min(n, max(_MIN_PATCHES, _MAX_PATCH_PIXELS // patch_format.n_values))
    n_images = len(selection.names)

    def draw(index: int) -> np.ndarray:
        frames = selection.images[index] if selection.are_segments else select_images_at(selection.images, [index])
        frames = convert_color(frames, patch_format.color)
        sampler = PatchSampler([frames] if patch_format.n_frames > 1 else frames, patch_format, log)
        return sampler.sample_uniformly(-(-n // n_images), np.random.default_rng(index))

    patches = np.stack(parallel_map(draw, range(n_images)), axis=1).reshape(-1, *patch_format.shape)
    return PatchSample(patches[:n], np.arange(n) % n_images)

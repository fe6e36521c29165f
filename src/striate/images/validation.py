"""The pass over a set of images that refuses invalid ones and finds those that patches can be drawn from."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from imagecodecs import deflate_crc32

from striate.exceptions import InputError, InvalidInputError, format_parameter
from striate.images.clips import Clips, get_image_size
from striate.images.continuity import check_continuity
from striate.images.datasets import ImageSet, get_image_name, select_images_at
from striate.images.fingerprints import compute_fingerprints
from striate.images.grey import Standardisation, compute_image_checksum, fit_clip_standardisation, has_color
from striate.images.patch_format import PatchFormat

Mapper = Callable[..., Any]
"""A function with the signature of `map`, which may use threads."""

MAX_EAGER_VALUES = 200_000_000
"""Decoding this many values takes a few seconds."""


def _is_uniform(pixels: np.ndarray, color: np.ndarray) -> bool:
    return all((row == color).all() for row in pixels)


class ValidatedImages:
    """The segments of a set that are at least as large as a patch. A still image is a segment of one frame.

    Every segment is decoded once at construction, so that an invalid file is refused before training starts, and
    constant ones are left out. With `allow_deferral`, a set of more than `MAX_EAGER_VALUES` is instead described by
    its headers and fingerprints, and each segment is validated when it is first loaded.
    """

    def __init__(
        self, clips: Clips, patch_format: PatchFormat, log: bool, max_values: int, mapper: Mapper, allow_deferral: bool
    ) -> None:
        self._clips = clips
        self._format = patch_format
        self._log = log
        self._mapper = mapper
        self._standardisations: dict[int, Standardisation] = {}
        self._invalid_indices: set[int] = set()
        self.has_color = False
        """Whether an image that has been decoded for colour patches was not grey."""
        self.decoded: dict[int, np.ndarray] = {}
        """Every standardised usable segment by its index in `clips` if they all fit in the cache, otherwise none."""
        self.checksums = np.zeros(len(clips.images), np.uint32)
        """For every frame, `compute_image_checksum` once it has been decoded, and its fingerprint until then."""
        shapes = self._read_shapes() if allow_deferral else np.empty((0, 3), int)
        self.is_deferred = bool(shapes.prod(axis=1).sum() * patch_format.n_channels > MAX_EAGER_VALUES)
        self._fingerprints = np.empty(0, np.uint32)
        if self.is_deferred:
            self._fingerprints = compute_fingerprints(clips.images)
            self.checksums[:] = self._fingerprints
            usable = {index: shape for index, shape in enumerate(shapes) if shape[1:].min() >= patch_format.size}
        else:
            usable = self._validate_all(max_values)
        if not usable:
            raise self._create_unusable_error()
        self.indices = np.array(list(usable))
        """The index in `clips` of each usable segment."""
        summaries = np.array(list(usable.values()))
        self.shapes = summaries[:, :3]
        """The number of frames, the height and the width of each usable segment."""
        # The digest of still images omits the number of frames, as in the checkpoints of version 0.1.0.
        self._digest = deflate_crc32(np.ascontiguousarray(summaries[:, int(self.shapes[:, 0].max() == 1) :]).data)

    def _read_shapes(self) -> np.ndarray:
        """Return the shape of each segment, or none unless they are all known without decoding."""
        images = self._clips.images
        is_known = isinstance(images, ImageSet) or (
            isinstance(images, list | tuple) and all(getattr(image, "ndim", 0) in (2, 3) for image in images)
        )
        segments = self._clips.segments if is_known else []
        return np.array([(len(frames), *get_image_size(images, frames[0])) for frames in segments], int).reshape(-1, 3)

    def _create_unusable_error(self) -> InvalidInputError:
        size = self._format.size
        first = f" ({self._clips.get_name(0)} is the first)" if self._clips else ""
        return InvalidInputError(
            f"every image is flat or smaller than the {size}×{size} patch{first}; "
            "add larger images or lower the patch size."
        )

    def _read_segment(self, index: int) -> tuple[list[np.ndarray], Standardisation]:
        """Decode the frames of a segment. The first call also validates them, and records their checksums."""
        frames = list(self._clips[index])
        name = self._clips.get_name(index)
        color = self._format.color
        if index not in self._standardisations:
            standardisation = fit_clip_standardisation(frames, name, self._log, color)
            for frame_index, frame in zip(self._clips.segments[index], frames, strict=True):
                self.checksums[frame_index] = compute_image_checksum(frame, name, color)
                if np.shape(frame)[:2] != np.shape(frames[0])[:2]:
                    raise InvalidInputError(
                        f"The frames of a clip must have one size, but {name} has shape {np.shape(frames[0])} and "
                        f"{get_image_name(self._clips.images, frame_index)} has shape {np.shape(frame)}."
                    )
                if color and not self.has_color and has_color(np.asarray(frame)):
                    self.has_color = True
            if color and all(_is_uniform(np.asarray(frame), np.asarray(frames[0])[0, 0]) for frame in frames):
                standardisation = Standardisation(None, color=True)
            self._standardisations[index] = standardisation
        return [np.asarray(frame) for frame in frames], self._standardisations[index]

    def _standardise_segment(self, frames: list[np.ndarray], standardisation: Standardisation, out: np.ndarray) -> None:
        shape = (len(frames), *frames[0].shape[:2], *((3,) if self._format.color else ()))
        for frame, frame_out in zip(frames, out.reshape(shape), strict=True):
            standardisation.transform_image(frame, frame_out)

    def _validate_all(self, max_values: int) -> dict[int, Any]:
        """Return the shape and a checksum of each usable segment."""
        remaining_values = max_values
        lock = threading.Lock()

        def validate_segment(index: int) -> tuple[int, ...] | None:
            nonlocal remaining_values
            frames, standardisation = self._read_segment(index)
            height, width = frames[0].shape[:2]
            if min(height, width) < self._format.size or not standardisation.gain:
                return None
            values = np.empty(len(frames) * height * width * self._format.n_channels, np.float32)
            self._standardise_segment(frames, standardisation, values)
            with lock:
                remaining_values -= values.size
                if remaining_values >= 0:
                    self.decoded[index] = values
                else:
                    self.decoded.clear()
            return len(frames), height, width, deflate_crc32(values.data)

        results = self._mapper(validate_segment, range(len(self._clips)))
        usable = {index: result for index, result in enumerate(results) if result}
        skipped = sorted(set(range(len(self.checksums))).difference(*self._clips.segments))
        self.checksums[skipped] = compute_fingerprints(select_images_at(self._clips.images, skipped))
        return usable

    def load_segment(self, usable_index: int, out: np.ndarray) -> np.ndarray:
        """Write the standardised values of one usable segment to the flat array `out`. Return its upright shape."""
        index = int(self.indices[usable_index])
        if index in self.decoded:
            out[:] = self.decoded.pop(index)
            return self.shapes[usable_index]
        try:
            frames, standardisation = self._read_segment(index)
        except InputError:
            self._invalid_indices.add(index)
            raise
        size = frames[0].shape[:2]
        expected = tuple(self.shapes[usable_index, 1:])
        if size != expected and not (self.is_deferred and size[::-1] == expected):
            raise InvalidInputError(f"{self._clips.get_name(index)} changed during the run; start again.")
        self._standardise_segment(frames, standardisation, out)
        return np.array([len(frames), *size])

    def validate_segments(self, usable_indices: Iterable[int]) -> None:
        """Decode those of the given segments that have not been decoded yet, for their checksums."""

        def validate_segment(index: int) -> None:
            with suppress(InputError):  # An invalid file was not trained on, and must not discard a finished run.
                self._read_segment(index)

        pending = set(self.indices[list(usable_indices)].tolist()) - self._standardisations.keys()
        list(self._mapper(validate_segment, sorted(pending)))

    def check_contrast(self) -> None:
        """Raise InvalidInputError if every segment that has been decoded is constant."""
        if not any(standardisation.gain for standardisation in self._standardisations.values()):
            raise self._create_unusable_error()

    def check_color_and_motion(self) -> None:
        """Raise InvalidInputError if colour patches have only grey images, or numbered frames are unrelated."""
        check_continuity(self._clips)
        if self._format.color and not self.has_color:
            raise InvalidInputError(
                f"{format_parameter('color', True)} requires colour images, but every image is grey "
                f"({self._clips.get_name(0)} is the first). Pass RGB images, or omit {format_parameter('color')}."
            )

    def count_images(self) -> int:
        """Count the frames of the usable segments, except those that have been found to be constant."""
        constant = [index for index, standardisation in self._standardisations.items() if not standardisation.gain]
        return int(self.shapes[~np.isin(self.indices, constant), 0].sum())

    def _compute_digest_without(self, indices: Sequence[int]) -> int:
        return deflate_crc32(np.delete(self._fingerprints, indices).data)

    @property
    def digest(self) -> int:
        """A checksum of the set. After a deferred segment failed to load, it is negative and excludes that file."""
        if not self.is_deferred:
            return self._digest
        if not self._invalid_indices:
            return self._compute_digest_without([])
        first_frame = self._clips.segments[min(self._invalid_indices)][0]
        return ~self._compute_digest_without(next(group for group in self._group_by_file() if first_frame in group))

    def _group_by_file(self) -> Iterable[list[int]]:
        images = self._clips.images
        groups: dict[Any, list[int]] = {}
        for index in range(len(images)):
            groups.setdefault(images.frames[index].file if isinstance(images, ImageSet) else index, []).append(index)
        return groups.values()

    def matches_digest(self, digest: int) -> bool:
        """Return whether `digest` is of this set, or of this set before an invalid file was replaced or removed."""
        if digest >= 0 or not self.is_deferred:
            return digest == self.digest
        return any(~digest == self._compute_digest_without(group) for group in ([], *self._group_by_file()))

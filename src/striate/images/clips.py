"""Grouping the frames of videos, stacks and numbered files into segments of consecutive frames."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from striate.exceptions import InvalidInputError, format_parameter
from striate.images.datasets import ImageSet, as_images, get_image_name, is_path_input, select_images_at
from striate.io.axes import PLANE_AXES
from striate.io.frames import Frame
from striate.io.image_files import is_video_path

MAX_SEGMENT_VALUES = 4_000_000
_TIME_AXES = "TIQZ"
"""In order of preference. A stack of pages has no axis named T, and ImageJ calls the pages Z by default."""
_MAX_RELATIVE_GAP = 1.5
_NUMBERED_NAME = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.DOTALL)


@dataclass(frozen=True)
class Clips(Sequence[Sequence[Any]]):
    """Segments of consecutive frames. Each is a lazy sequence, and a still image is a segment of one frame."""

    images: Sequence[Any]
    """Every frame that was given."""
    segments: list[Sequence[int]]
    """The indices in `images` of the frames of each segment, in temporal order."""

    def __len__(self) -> int:
        return len(self.segments)

    def __getitem__(self, index: int) -> Sequence[Any]:  # type: ignore[override]
        return select_images_at(self.images, self.segments[index])

    def get_name(self, index: int) -> str:
        """Return the name of a segment's first frame, for a message."""
        return get_image_name(self.images, self.segments[index][0])


def get_image_size(images: Sequence[Any], index: int) -> tuple[int, ...]:
    """Return the height and width of an image. For a file they come from its header, before any rotation."""
    return images.frames[index].size if isinstance(images, ImageSet) else np.shape(images[index])[:2]


def _locate_frame(frame: Frame) -> tuple[Hashable, int]:
    """Return the key of the sequence that a frame belongs to, and the frame's number in it."""
    headers = frame.file.headers
    header = headers[frame.record_index]
    if len(headers) == 1 and header.plane_count == 1:
        if name := _NUMBERED_NAME.fullmatch(frame.path.stem):
            key = (frame.path.parent, name[1], name[3], frame.path.suffix, frame.size, frame.image_index)
            return key, int(name[2])
        return id(frame), 0
    if header.plane_count == 1 and frame.path.suffix.lower() in (".tif", ".tiff"):  # Pages written one by one.
        return (id(frame.file), frame.size, frame.image_index), frame.record_index
    lengths, axes = zip(
        (1, "Q"),
        *(pair for pair in zip(header.shape, header.axes, strict=True) if pair[1] not in PLANE_AXES),
        strict=True,
    )
    position = [int(index) for index in np.unravel_index(frame.plane_index, lengths)]
    candidates = (axis for letter in _TIME_AXES for axis in range(len(axes)) if axes[axis] == letter)
    time_axis = next((axis for axis in candidates if lengths[axis] > 1 or axes[axis] == "T"), 0)
    number = position.pop(time_axis)
    return (id(frame.file), frame.record_index, frame.image_index, *position), number


def _find_runs(images: ImageSet, indices: Iterable[int]) -> list[Sequence[int]]:
    """Group frames by sequence, order them by number, and cut each sequence where frames are missing."""
    sequences = defaultdict(list)
    for index in indices:
        key, number = _locate_frame(images.frames[index])
        sequences[key].append((number, index))
    runs: list[Sequence[int]] = []
    for members in sequences.values():
        numbers, ordered = np.transpose(sorted(members))
        gaps = np.diff(numbers)
        is_cut = (gaps == 0) | (gaps > _MAX_RELATIVE_GAP * gaps[gaps > 0].min(initial=numbers[-1]))
        if 2 * is_cut.sum() > len(gaps):  # The numbers identify photographs; they do not count frames.
            is_cut[:] = True
        runs += [run.tolist() for run in np.split(ordered, np.flatnonzero(is_cut) + 1)]
    return runs


def _is_clip(item: Any) -> bool:
    if isinstance(item, np.ndarray):
        return item.ndim == 4 or (item.ndim == 3 and item.shape[2] not in (1, 3, 4))
    return isinstance(item, ImageSet) or (isinstance(item, Sequence) and len(item) > 0 and np.ndim(item[0]) >= 2)


def _concatenate_clips(videos: Any, color: bool) -> tuple[Sequence[Any], list[Sequence[int]]]:
    """Return the frames of one array or of a sequence of clips, and the indices of each clip's frames."""
    if isinstance(videos, np.ndarray) and videos.dtype != object:
        is_stack = videos.ndim == 5 or (videos.ndim == 4 and videos.shape[3] not in (1, 3, 4))
        videos = videos if is_stack else [videos]
    items = as_images(list(videos))
    if any(is_path_input(item) for item in items):
        raise InvalidInputError("images mixes paths with clips; open each path with read_images, or pass only paths.")
    clips: list[Any] = [item if _is_clip(item) else [item] for item in items]
    ends = np.cumsum([len(clip) for clip in clips])
    runs: list[Sequence[int]] = [
        range(end - len(clip), end) for clip, end in zip(clips, ends, strict=True) if len(clip)
    ]
    if all(isinstance(clip, ImageSet) for clip in clips):
        return ImageSet([frame for clip in clips for frame in clip.frames], color), runs
    return [frame for clip in clips for frame in clip], runs


def find_runs(images: Any, color: bool, are_videos: bool) -> tuple[Sequence[Any], list[Sequence[int]]]:
    """Return all frames, and the indices of each run of consecutive ones.

    Without `are_videos`, only the frames of video files form runs, since they are slow to read in any other order.
    """
    if isinstance(images, Clips):
        return images.images, images.segments
    if are_videos and not isinstance(images, ImageSet):
        images = images if isinstance(images, Sequence | np.ndarray) or is_path_input(images) else list(images)
        if not is_path_input(images):
            return _concatenate_clips(images, color)
    images = as_images(images, color, videos=are_videos)
    if not isinstance(images, ImageSet):
        return images, [(index,) for index in range(len(images))]
    is_frame = np.array([are_videos or is_video_path(frame.path) for frame in images.frames], bool)
    stills = [(index,) for index in np.flatnonzero(~is_frame).tolist()]
    return images, [*stills, *_find_runs(images, np.flatnonzero(is_frame).tolist())]


def _create_short_clip_error(images: Sequence[Any], runs: list[Sequence[int]], n_frames: int) -> InvalidInputError:
    longest = max(runs, key=len, default=())
    requirement = f"A patch requires {n_frames} consecutive frames"
    if len(longest) > 1:
        return InvalidInputError(
            f"{requirement}, but the longest clip has {len(longest)} (it starts at "
            f"{get_image_name(images, longest[0])}). Add longer clips or reduce {format_parameter('n_frames')}."
        )
    forms = "arrays of shape (n_frames, H, W) or (n_frames, H, W, 3)"
    if isinstance(images, ImageSet):
        forms = "videos, stacks with a time axis, or evenly numbered frames of one size"
    return InvalidInputError(f"{requirement}, but every input is a still image. Pass {forms}.")


def find_clips(images: Any, color: bool = False, n_frames: int = 1) -> Clips:
    """Split videos into segments of bounded size with at least `n_frames` frames each. Shorter clips are skipped.

    With `n_frames=1`, `images` is anything that `as_images` accepts. Otherwise arrays are clips, not stacks of images.
    """
    if isinstance(images, Clips):
        return images
    frames, runs = find_runs(images, color, n_frames > 1)
    segments: list[Sequence[int]] = []
    for run in runs:
        if len(run) == n_frames:
            segments.append(run)
        elif len(run) > n_frames:
            frame_values = max(1, math.prod(get_image_size(frames, run[0])) * (3 if color else 1))
            count = math.ceil(len(run) / max(2 * n_frames, MAX_SEGMENT_VALUES // frame_values))
            segments += [run[len(run) * part // count : len(run) * (part + 1) // count] for part in range(count)]
    if not segments and n_frames > 1:
        raise _create_short_clip_error(frames, runs, n_frames)
    return Clips(frames, segments)

"""What NumPy and MATLAB files share: finding the images among named arrays, and giving them axes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from striate.exceptions import InvalidInputError, format_parameter
from striate.io.axes import PLANE_AXES, check_axes, infer_axes
from striate.io.conversion import apply_orientation, expand_palette, expand_transparent_color
from striate.io.formats.base import ImageFile, UnsupportedRecordError, check_grey_or_rgb, convert_bilevel
from striate.io.record import ImageRecord, RecordHeader

MIN_SIDE = 5
"""Beside other variables, a narrower array is a colour map or a table."""
DEFAULT_VARIABLE = "images"
_KYOTO_CONES = ("OL", "OM", "OS")


@dataclass(frozen=True)
class StoredArray:
    """The header of one array. The elements of a MATLAB cell or struct array share one name."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    location: Any = None
    """Whatever its format needs to find it."""


def choose_variable(path: Path, names: Sequence[str], variable: str | None, description: str) -> str | None:
    """Return the name that `variable` selects, or the only name, or None if there is none.

    Commas in `variable` separate alternatives, and a field of a struct matches without its prefix.
    """
    if variable is not None and names and path.suffix.lower() != ".npy":
        requested_names = {variable, *variable.split(",")}
        matches = [name for name in names if name in requested_names]
        matches = matches or [name for name in names if name.rpartition(".")[2] in requested_names]
        if not matches:
            raise InvalidInputError(
                f"{path} has no {description} named {variable!r}; choose from {', '.join(names)}, "
                "with commas between the names if the files differ."
            )
        names = matches
    if len(names) > 1:
        raise InvalidInputError(
            f"{path} has several variables that could be the {description} ({', '.join(names)}); "
            f"choose one with {format_parameter('variable')}."
        )
    return names[0] if names else None


class ArrayContainer(ABC):
    """The named arrays of one file. A subclass implements one file format."""

    is_memory_mapped: ClassVar[bool] = False

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def list_arrays(self) -> list[StoredArray]:
        """List every array, numeric or not, from the headers."""

    @abstractmethod
    def read_array(self, array: StoredArray, get_block: Callable[..., np.ndarray]) -> np.ndarray:
        """Read one numeric array. `get_block(key, decode)` caches a decoded block that several arrays share."""

    @abstractmethod
    def write_copy(self, path: Path, replacements: Sequence[tuple[StoredArray, np.ndarray]]) -> None:
        """Write the file to `path` with new values in some arrays. A new dtype is always float32."""


class ArrayFile(ImageFile):
    """One record for each array of the chosen variable."""

    holds_floats = True
    is_matlab: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def open_container(cls, path: Path) -> ArrayContainer:
        """Return the container for the format of `path`."""

    def _read_headers(self) -> list[RecordHeader]:
        self._container = self.open_container(self.absolute_path)
        arrays = self._container.list_arrays()
        min_side = MIN_SIDE if len(arrays) > 1 or self.is_matlab else 1
        candidates = [array for array in arrays if self._could_hold_images(array, min_side)]
        cones = [array for name in _KYOTO_CONES for array in candidates if array.name == name]
        self._is_kyoto = self.variable is None and [cone.name for cone in cones[:2]] == ["OL", "OM"]
        if self._is_kyoto:
            self._arrays = cones
        else:
            if self.axes and self.variable is None:
                candidates = [array for array in candidates if len(array.shape) == len(self.axes)] or candidates
            names = list(dict.fromkeys(array.name for array in candidates))
            name = choose_variable(self.path, names, self.variable, "images")
            self._arrays = [array for array in candidates if array.name == name]
        return [RecordHeader(array.shape, self._find_axes(array), array.dtype) for array in self._arrays]

    def _could_hold_images(self, array: StoredArray, min_side: int) -> bool:
        if array.dtype.kind not in "biuf" or len(array.shape) < 2 or 0 in array.shape:
            return False
        has_given_axes = self.axes and len(self.axes) == len(array.shape)
        axes = self.axes if has_given_axes else infer_axes(array.shape, self.is_matlab)
        sides = [array.shape[axes.index(axis)] for axis in "YX"] if axes else sorted(array.shape)[-2:]
        return min(sides) >= min_side

    def _find_axes(self, array: StoredArray) -> str:
        if self.axes:
            return check_axes(str(self.path), array.shape, self.axes)
        if axes := infer_axes(array.shape, self.is_matlab):
            return axes
        examples = "YXC for channels or ZYX for a volume" if len(array.shape) == 3 else "TZCYX"[-len(array.shape) :]
        raise InvalidInputError(
            f"{self.path} holds an array of shape {array.shape} whose axes are ambiguous; "
            f"name them with {format_parameter('axes')}, such as {examples}."
        )

    def _read_record(self, index: int) -> ImageRecord:
        array = self._arrays[index]
        if not self._container.is_memory_mapped:
            self._check_memory([self.headers[index]])
        pixels = self._container.read_array(array, self._get_block)
        return replace(ImageRecord.from_array(pixels, self.headers[index].axes), has_stored_axes=False)

    def list_images(self) -> list[tuple[int, int, int]]:
        """A file of the Kyoto set is one image for training: the mean of its long- and medium-wave cones."""
        return [image for image in super().list_images() if not (self._is_kyoto and image[0])]

    def _read_plane(self, record_index: int, plane_index: int) -> ImageRecord:
        plane = super()._read_plane(record_index, plane_index)
        if self._is_kyoto:
            medium_wave = super()._read_plane(1, plane_index).pixels
            return replace(plane, pixels=np.add(plane.pixels, medium_wave, dtype=np.float64) / 2)
        return plane

    def write_copy(self, path: Path, records: Sequence[ImageRecord]) -> None:
        replacements = [(array, record.pixels) for array, record in zip(self._arrays, records, strict=True)]
        self._container.write_copy(path, replacements)

    @classmethod
    def convert_records(cls, records: Sequence[ImageRecord]) -> list[ImageRecord]:
        """Return one record whose axes are those that a reader infers from its shape."""
        records = [apply_orientation(expand_transparent_color(expand_palette(record))) for record in records]
        records = [_convert_to_bool(convert_bilevel(record)) for record in records]
        for record in records:
            check_grey_or_rgb(record)
        record = records[0] if len(records) == 1 else _stack_records(records)
        stack_axes = "".join(axis for axis in record.axes if axis not in PLANE_AXES)
        for candidate in (record, record.transpose(PLANE_AXES + stack_axes if cls.is_matlab else PLANE_AXES)):
            shape = candidate.pixels.shape
            if cls.is_matlab and min(shape[candidate.axes.index(axis)] for axis in "YX") < MIN_SIDE:
                raise UnsupportedRecordError(f"an image of fewer than {MIN_SIDE} rows or columns")
            if _describe_axes(infer_axes(shape, cls.is_matlab), shape) == _describe_axes(candidate.axes, shape):
                return [candidate]
        if not record.has_stored_axes and len(records) == 1 and infer_axes(record.pixels.shape, cls.is_matlab) is None:
            return [record]  # Like the input, it is refused without `axes`, and so is never misread.
        raise UnsupportedRecordError(f"the axes {record.axes} of shape {record.pixels.shape}")


def _convert_to_bool(record: ImageRecord) -> ImageRecord:
    return replace(record, pixels=record.pixels.astype(bool), max_value=None) if record.max_value == 1 else record


def _describe_axes(axes: str | None, shape: tuple[int, ...]) -> list[str] | None:
    """List the axes that are longer than 1, with I for any kind of stack axis."""
    if axes is None:
        return None
    return [axis if axis in PLANE_AXES else "I" for axis, length in zip(axes, shape, strict=True) if length > 1]


def _stack_records(records: Sequence[ImageRecord]) -> ImageRecord:
    first = records[0]
    if any(record.header != first.header for record in records):
        raise UnsupportedRecordError(f"{len(records)} images of different shapes or types")
    return replace(first, pixels=np.stack([record.pixels for record in records]), axes=f"I{first.axes}")

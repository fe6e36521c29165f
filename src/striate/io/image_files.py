"""Choosing the format of an image file, to read it or to write it."""

import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np

from striate.exceptions import InvalidInputError
from striate.io.axes import normalize_axes
from striate.io.conversion import expand_palette, expand_transparent_color
from striate.io.files import write_atomically
from striate.io.formats.base import ImageFile, UnsupportedRecordError, translate_read_errors
from striate.io.record import ImageRecord

# Each class is imported on first use, with its codec. A signature identifies a misnamed file by its first bytes.
_FORMATS: dict[str, tuple[tuple[str, ...], bytes | None]] = {
    "png.PngFile": ((".png",), rb"\x89PNG\r\n\x1a\n"),
    "tiff.TiffFile": ((".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]"),
    "jpeg.JpegFile": ((".jpg", ".jpeg", ".jpe", ".jfif"), rb"\xff\xd8\xff"),
    "pnm.PnmFile": ((".pgm", ".ppm", ".pbm", ".pnm"), rb"P[1-6][\s#]"),
    "bmp.BmpFile": ((".bmp",), rb"BM"),
    "webp.WebpFile": ((".webp",), rb"(?s)RIFF....WEBP"),
    "van_hateren.VanHaterenFile": ((".iml", ".imc"), None),
    "numpy_files.NpyFile": ((".npy",), None),
    "numpy_files.NpzFile": ((".npz",), None),
    "mat.MatFile": ((".mat",), None),
}
_FORMATS_BY_SUFFIX = {suffix: name for name, (suffixes, _) in _FORMATS.items() for suffix in suffixes}
SUFFIXES = tuple(_FORMATS_BY_SUFFIX)
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ogv")


@cache
def _import_format(name: str) -> type[ImageFile]:
    module, _, class_name = name.partition(".")
    return getattr(import_module(f"striate.io.formats.{module}"), class_name)


def _get_format_name(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise InvalidInputError(f"{path} is not of a supported image type; use one of {' '.join(SUFFIXES)}.")
    return _FORMATS_BY_SUFFIX[path.suffix.lower()]


def get_format(path: Path) -> type[ImageFile]:
    """Return the format that the suffix of `path` names, in any letter case."""
    return _import_format(_get_format_name(path))


def _check_regular_file(path: Path) -> None:
    if not stat.S_ISREG(path.stat().st_mode):  # Opening a named pipe would block.
        raise ValueError("it is not a regular file")


def is_video_path(path: Path) -> bool:
    """Return whether the suffix of `path` names a video format, in any letter case."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def open_video_file(path: Path) -> ImageFile:
    """Index the frames of a video file."""
    with translate_read_errors(path):
        _check_regular_file(path)
    return _import_format("video.VideoFile")(path)


def open_image_file(path: Path, variable: str | None = None, axes: str | None = None) -> ImageFile:
    """Read the headers of an image file. The suffix says that it is an image, and the content says of which format."""
    name = _get_format_name(path)
    axes = normalize_axes(axes)
    with translate_read_errors(path):
        _check_regular_file(path)
        if _FORMATS[name][1] is not None:
            with path.open("rb", buffering=0) as file:
                head = file.read(16)
            matches = (name for name, (_, signature) in _FORMATS.items() if signature and re.match(signature, head))
            if not (name := next(matches, "")):
                raise ValueError("its content is of no supported format")
    return _import_format(name)(path, variable, axes)


@contextmanager
def _translate_unsupported(path: Path) -> Iterator[None]:
    try:
        yield
    except UnsupportedRecordError as error:
        remedy = ".npy" if get_format(path) is _import_format("tiff.TiffFile") else ".tif"
        raise InvalidInputError(f"{path} cannot hold {error}; write a {remedy} file instead.") from error


@dataclass(frozen=True)
class OutputPlan:
    """The records that `path` will hold, checked against its format before their pixels are processed."""

    path: Path
    records: list[ImageRecord]
    source: ImageFile | None = None
    """The file to copy with new pixel values, or None to write a new file in another format."""

    def write(self, records: Sequence[ImageRecord]) -> None:
        """Write records that differ from the planned ones only in pixel values. The write is atomic."""
        with _translate_unsupported(self.path), write_atomically(self.path) as temporary:
            if self.source is None:
                get_format(self.path).write_new(temporary, records)
            elif all(
                new is planned and new.pixels.dtype.name == header.dtype.name
                for new, planned, header in zip(records, self.records, self.source.headers, strict=True)
            ):
                shutil.copyfile(self.source.absolute_path, temporary)  # Encoding again would degrade a lossy file.
            else:
                self.source.write_copy(temporary, records)


def _convert_to_float(record: ImageRecord) -> ImageRecord:
    """Convert the samples to float32 in stored units. Wider floats keep their precision."""
    if record.pixels.dtype.kind == "f" and record.pixels.itemsize >= 4:
        return record
    record = expand_transparent_color(expand_palette(record))
    return replace(record, pixels=record.pixels.astype(np.float32), max_value=None)


def plan_output(path: Path, source: ImageFile, as_float: bool = False) -> OutputPlan:
    """Read the records of `source`, and raise if the format of `path` cannot hold them."""
    output_format = get_format(path)
    records = source.read_records()
    records = [_convert_to_float(record) for record in records] if as_float else records
    with _translate_unsupported(path):
        if type(source) is output_format or path.suffix.lower() == source.path.suffix.lower():
            source.check_copy(records)
            return OutputPlan(path, records, source)
        return OutputPlan(path, output_format.convert_records(records))


def write_records(path: Path, records: Sequence[ImageRecord]) -> None:
    """Write a new file atomically, or raise if its format cannot hold `records`."""
    with _translate_unsupported(path):
        plan = OutputPlan(path, get_format(path).convert_records(records))
    plan.write(plan.records)

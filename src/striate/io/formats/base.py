"""The interface of an image file format, and the checks that all formats share."""

import itertools
import math
import os
import threading
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from striate._validation import check_memory
from striate.exceptions import AccessDeniedError, InputError, InvalidInputError, MissingPathError
from striate.io.block_cache import block_cache
from striate.io.conversion import apply_orientation, expand_palette, expand_transparent_color
from striate.io.record import ImageMetadata, ImageRecord, RecordHeader

MAX_PIXELS = 250_000_000
_FINGERPRINT_CHUNK_BYTES = 4096
_owner_ids = itertools.count()


class UnsupportedRecordError(Exception):
    """A format cannot hold a record. The message is a noun phrase: what it cannot hold."""


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert whatever a codec raises into one line of refused input that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        error_type = MissingPathError if isinstance(error, FileNotFoundError) else AccessDeniedError
        raise error_type(f"{path} cannot be opened ({error.strerror}); make it readable or move it away.") from error
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InvalidInputError(
            f"{path} cannot be read as a {path.suffix} file ({cause}); "
            "it may be truncated or damaged: restore it or move it away."
        ) from error


def check_pixel_count(path: Path, height: int, width: int) -> None:
    """Raise if the header of `path` declares a plane of more than `MAX_PIXELS` pixels."""
    if height * width > MAX_PIXELS:
        raise InvalidInputError(
            f"{path} declares {height * width / 1e6:,.0f} megapixels and the limit is {MAX_PIXELS // 10**6}; "
            "crop it or split it into tiles."
        )


def _count_bytes(headers: Sequence[RecordHeader]) -> int:
    return sum(math.prod(header.shape) * header.dtype.itemsize for header in headers)


class ImageFile(ABC):
    """The records of one file. Construction reads the headers only, and no file handle stays open.

    `variable` and `axes` apply to the formats that store bare arrays. A subclass implements `_read_headers`,
    `_read_record`, `write_copy`, `convert_records` and `write_new`.
    """

    holds_floats: ClassVar[bool] = False
    trailer: ClassVar[bytes] = b""
    """Bytes that a complete file has near its end."""
    is_uncompressed: ClassVar[bool] = False
    """Whether a complete file is normally larger than its decoded pixels."""
    _owner_id: int | None

    def __init__(self, path: Path, variable: str | None = None, axes: str | None = None) -> None:
        self.path = path
        """As given, for messages."""
        self.absolute_path = path.absolute()
        self.variable = variable
        self.axes = axes
        self._reset_caches()
        with translate_read_errors(path):
            self._load_headers()

    @abstractmethod
    def _read_headers(self) -> list[RecordHeader]:
        """Read the header of each record, in file order."""

    @abstractmethod
    def _read_record(self, index: int) -> ImageRecord:
        """Decode one record. Its pixels may be read-only or memory-mapped."""

    @abstractmethod
    def write_copy(self, path: Path, records: Sequence[ImageRecord]) -> None:
        """Write this file to `path` with the pixel values of `records`, and nothing else changed."""

    @classmethod
    @abstractmethod
    def convert_records(cls, records: Sequence[ImageRecord]) -> list[ImageRecord]:
        """Adapt records from another format for `write_new`, or raise UnsupportedRecordError."""

    @classmethod
    @abstractmethod
    def write_new(cls, path: Path, records: Sequence[ImageRecord]) -> None:
        """Write records that `convert_records` returned."""

    def check_copy(self, records: Sequence[ImageRecord]) -> None:
        """Raise UnsupportedRecordError if `write_copy` cannot write `records`."""
        if not self.holds_floats and any(record.pixels.dtype.kind == "f" for record in records):
            raise UnsupportedRecordError("float32 samples")

    def _read_metadata(self, index: int) -> ImageMetadata:
        """Read the metadata of a record. Training never needs it."""
        return ImageMetadata()

    def read_records(self) -> list[ImageRecord]:
        """Decode every record, with its metadata."""
        with translate_read_errors(self.path):
            self._check_memory(self.headers)
            return [
                replace(self._read_record(index), metadata=self._read_metadata(index))
                for index in range(len(self.headers))
            ]

    def compute_fingerprint(self) -> int:
        """Return a CRC-32 of the file's size and of its first, middle and last bytes. Raise if it is truncated."""
        with translate_read_errors(self.path), self.absolute_path.open("rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            checksum = zlib.crc32(f"{size} {self.variable} {self.axes}".encode())
            for offset in (0, size // 2, max(0, size - _FINGERPRINT_CHUNK_BYTES)):
                file.seek(offset)
                chunk = file.read(_FINGERPRINT_CHUNK_BYTES)
                checksum = zlib.crc32(chunk, checksum)
        if self.trailer not in chunk or (self.is_uncompressed and size <= _count_bytes(self.headers)):
            self.read_plane(*self.list_images()[-1][:2])  # Only decoding tells a truncated file from an unusual one.
        return checksum

    def list_images(self) -> list[tuple[int, int, int]]:
        """List the record index, plane index and index within the plane of each grey or colour image."""
        return [
            (record_index, plane_index, image_index)
            for record_index, header in enumerate(self.headers)
            for plane_index in range(header.plane_count)
            for image_index in range(header.images_per_plane)
        ]

    def read_plane(self, record_index: int, plane_index: int) -> ImageRecord:
        """Decode one plane, with axes YX or YXS. The cost does not depend on the order of calls."""
        with translate_read_errors(self.path):
            with self._lock:
                if self._get_signature() != self._signature:
                    self._reset_caches(self._lock)
                    self._load_headers()
            return self._read_plane(record_index, plane_index)

    def _read_plane(self, record_index: int, plane_index: int) -> ImageRecord:
        header = self.headers[record_index]
        if header.plane_count * header.images_per_plane == 1:
            return self._read_record(record_index).select_plane(0)

        def decode_pixels() -> np.ndarray:
            record = self._read_record(record_index)
            self._templates[record_index] = replace(record, pixels=np.empty(0))
            return record.pixels

        pixels = self._get_block(("record", record_index), decode_pixels)
        return replace(self._templates[record_index], pixels=pixels).select_plane(plane_index)

    def _get_block(self, key: Hashable, decode: Callable[[], np.ndarray]) -> np.ndarray:
        """Return `decode()` through the block cache. Threads that need the same block wait for one decode."""
        with self._lock:
            if self._owner_id is None:
                self._owner_id = next(_owner_ids)
                weakref.finalize(self, block_cache.release_owner, self._owner_id)
            return block_cache.get_block(self._owner_id, key, decode)

    def _check_memory(self, headers: Sequence[RecordHeader]) -> None:
        check_memory(f"the pixels of {self.path}", _count_bytes(headers), "split the file")

    def _get_signature(self) -> tuple[int, int]:
        status = self.absolute_path.stat()
        return status.st_size, status.st_mtime_ns

    def _load_headers(self) -> None:
        signature = self._get_signature()
        self.headers = self._read_headers()
        for header in self.headers:
            if 0 in header.shape:
                raise ValueError(f"its header declares the shape {header.shape}")
            check_pixel_count(self.path, *(header.shape[header.axes.index(axis)] for axis in "YX"))
        self._signature = signature

    def _reset_caches(self, lock: Any = None) -> None:
        self._lock = lock or threading.RLock()
        self._owner_id = None
        self._templates: dict[int, ImageRecord] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process reads the headers again, and may have another working directory."""
        return type(self), (self.absolute_path, self.variable, self.axes)


def convert_to_single_plane(
    records: Sequence[ImageRecord],
    sample_counts: Mapping[str, tuple[int, ...]],
    *,
    holds_orientation: bool = True,
    holds_palette: bool = False,
    holds_cmyk: bool = False,
) -> ImageRecord:
    """Adapt records for a format that holds one plane. `sample_counts` lists the supported counts by dtype name."""
    plane_count = sum(record.header.plane_count for record in records)
    if plane_count > 1:
        raise UnsupportedRecordError(f"{plane_count} images")
    record = expand_transparent_color(records[0].select_plane(0))
    record = record if holds_palette and record.pixels.ndim == 2 else expand_palette(record)
    record = convert_bilevel(record if holds_orientation else apply_orientation(record))
    is_cmyk = holds_cmyk and record.photometric == "cmyk" and not record.extra_samples
    if not is_cmyk:
        check_grey_or_rgb(record)
    dtype_name = record.pixels.dtype.name
    if dtype_name not in sample_counts or not (is_cmyk or record.sample_count in sample_counts[dtype_name]):
        raise UnsupportedRecordError(f"{record.sample_count} channel(s) of {dtype_name}")
    return replace(record, pixels=np.ascontiguousarray(record.pixels, record.pixels.dtype.newbyteorder("=")))


def convert_bilevel(record: ImageRecord) -> ImageRecord:
    """Represent a bilevel image as uint8 with 0 for black and 1 for white."""
    if record.value_range != (0, 1) or record.photometric not in ("minisblack", "miniswhite"):
        return record
    pixels = record.pixels.astype(np.uint8) ^ np.uint8(record.photometric == "miniswhite")
    return replace(record, pixels=pixels, photometric="minisblack", max_value=1)


def check_grey_or_rgb(record: ImageRecord) -> None:
    """Raise UnsupportedRecordError if the samples would change their meaning in a format without tags for them."""
    if record.photometric in ("miniswhite", "cmyk"):
        raise UnsupportedRecordError({"miniswhite": "min-is-white values", "cmyk": "CMYK values"}[record.photometric])
    if "premultiplied" in record.extra_samples:
        raise UnsupportedRecordError("premultiplied alpha")
    if record.extra_samples not in ((), ("straight",)):
        raise UnsupportedRecordError(f"{record.sample_count} channels that are not grey or RGB with alpha")


def check_full_range(record: ImageRecord) -> ImageRecord:
    """Return `record` for a format that has only 8-bit samples. Bilevel values become 0 and 255."""
    if record.max_value == 1:
        return replace(record, pixels=record.pixels * np.uint8(255), max_value=None)
    if record.max_value is not None:
        raise UnsupportedRecordError(f"samples whose maximum value is {record.max_value}")
    return record

"""PBM, PGM and PPM, binary and plain. They are read with NumPy, because Pillow rescales the samples by maxval."""

import math
import mmap
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from striate.io.formats.base import ImageFile, convert_to_single_plane
from striate.io.record import ImageRecord, RecordHeader

_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d+)"
_HEADER = re.compile(rb"\s*+P(?:([14])" + _NUMBER * 2 + rb"|([2356])" + _NUMBER * 3 + rb")(?:#[^\r\n]*+)?\s")
_PLAIN_VALUES_PER_LINE = 11  # Lines must not exceed 70 characters.


@dataclass(frozen=True)
class _Raster:
    """One image of a file. A binary file may hold several in a row."""

    magic_number: int
    height: int
    width: int
    max_value: int
    offset: int = 0

    @property
    def is_plain(self) -> bool:
        return self.magic_number <= 3

    @property
    def is_bilevel(self) -> bool:
        return self.magic_number in (1, 4)

    @property
    def header(self) -> RecordHeader:
        shape = (self.height, self.width, *((3,) if self.magic_number in (3, 6) else ()))
        return RecordHeader(shape, "YXS"[: len(shape)], np.min_scalar_type(self.max_value))

    @property
    def byte_count(self) -> int:
        """The length of a binary raster."""
        if self.is_bilevel:
            return self.height * math.ceil(self.width / 8)
        return math.prod(self.header.shape) * self.header.dtype.itemsize

    def decode(self, data: bytes) -> np.ndarray:
        header = self.header
        if self.is_plain:
            text = re.sub(rb"#[^\r\n]*", b"", data)
            if self.is_bilevel:
                values = np.frombuffer(b"".join(text.split()), np.uint8) - ord("0")
            else:
                values = np.fromstring(text, np.uint32, sep=" ")
        elif self.is_bilevel:
            values = np.unpackbits(np.frombuffer(data, np.uint8).reshape(self.height, -1), axis=1, count=self.width)
        else:
            values = np.frombuffer(data, header.dtype.newbyteorder(">"))
        values = values.ravel()[: math.prod(header.shape)].reshape(header.shape)
        if values.max() > self.max_value:
            raise ValueError(f"it holds the value {values.max()}, above its maxval of {self.max_value}")
        return values.astype(header.dtype, copy=False)

    def encode(self, pixels: np.ndarray) -> bytes:
        if self.is_plain:
            values = pixels.ravel()
            starts = range(0, values.size, _PLAIN_VALUES_PER_LINE)
            lines = (" ".join(map(str, values[start : start + _PLAIN_VALUES_PER_LINE].tolist())) for start in starts)
            return "\n".join([*lines, ""]).encode()
        if self.is_bilevel:
            return np.packbits(pixels, axis=1).tobytes()
        return pixels.astype(self.header.dtype.newbyteorder(">")).tobytes()


class PnmFile(ImageFile):
    """One record for each image in the file."""

    is_uncompressed = True

    def _read_headers(self) -> list[RecordHeader]:
        self._rasters: list[_Raster] = []
        offset = 0
        with self.absolute_path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            while match := _HEADER.match(data, offset):
                magic_number, width, height, max_value = [*map(int, filter(None, match.groups())), 1][:4]
                if not 0 < max_value < 2**16:
                    raise ValueError(f"its maxval is {max_value}")
                raster = _Raster(magic_number, height, width, max_value, match.end())
                self._rasters.append(raster)
                offset = len(data) if raster.is_plain else min(raster.offset + raster.byte_count, len(data))
        if not self._rasters:
            raise ValueError("its header is incomplete")
        return [raster.header for raster in self._rasters]

    def _read_record(self, index: int) -> ImageRecord:
        raster = self._rasters[index]
        with self.absolute_path.open("rb") as file:
            file.seek(raster.offset)
            data = file.read(-1 if raster.is_plain else raster.byte_count)
        if not raster.is_plain and len(data) < raster.byte_count:
            raise EOFError(f"it holds {len(data)} of the {raster.byte_count} bytes of its pixels")
        record = ImageRecord.from_array(raster.decode(data))
        record = replace(record, max_value=None if raster.max_value in (255, 65535) else raster.max_value)
        return replace(record, photometric="miniswhite") if raster.is_bilevel else record

    def write_copy(self, path: Path, records: Sequence[ImageRecord]) -> None:
        data = self.absolute_path.read_bytes()
        offset = 0
        with path.open("wb") as file:
            for raster, record in zip(self._rasters, records, strict=True):
                file.write(data[offset : raster.offset])
                file.write(raster.encode(record.pixels))
                offset = len(data) if raster.is_plain else raster.offset + raster.byte_count
            file.write(data[offset:])

    @classmethod
    def convert_records(cls, records: Sequence[ImageRecord]) -> list[ImageRecord]:
        return [convert_to_single_plane(records, {"uint8": (1, 3), "uint16": (1, 3)}, holds_orientation=False)]

    @classmethod
    def write_new(cls, path: Path, records: Sequence[ImageRecord]) -> None:
        [record] = records
        height, width = record.pixels.shape[:2]
        max_value = record.max_value or np.iinfo(record.pixels.dtype).max
        raster = _Raster(5 if record.pixels.ndim == 2 else 6, height, width, max_value)
        header = f"P{raster.magic_number}\n{width} {height}\n{max_value}\n"
        path.write_bytes(header.encode() + raster.encode(record.pixels))

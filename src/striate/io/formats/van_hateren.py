"""van Hateren's `.iml` and `.imc` files: 1024×1536 big-endian uint16 values with no header."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from striate.io.formats.base import ImageFile, UnsupportedRecordError
from striate.io.record import ImageRecord, RecordHeader

_STORED_SHAPE = (1024, 1536)
_STORED_DTYPE = np.dtype(">u2")
_BORDER = 2


class VanHaterenFile(ImageFile):
    """One record, without the two border columns on each side. A copy keeps those columns."""

    def _read_headers(self) -> list[RecordHeader]:
        size = self.absolute_path.stat().st_size
        expected_size = math.prod(_STORED_SHAPE) * _STORED_DTYPE.itemsize
        if size != expected_size:
            raise ValueError(f"it has {size} bytes, not {expected_size}")
        return [RecordHeader((_STORED_SHAPE[0], _STORED_SHAPE[1] - 2 * _BORDER), "YX", _STORED_DTYPE)]

    def _read_stored_array(self) -> np.ndarray:
        return np.fromfile(self.absolute_path, _STORED_DTYPE).reshape(_STORED_SHAPE)

    def _read_record(self, index: int) -> ImageRecord:
        return ImageRecord(self._read_stored_array()[:, _BORDER:-_BORDER], "YX")

    def write_copy(self, path: Path, records: Sequence[ImageRecord]) -> None:
        stored = self._read_stored_array()
        stored[:, _BORDER:-_BORDER] = records[0].pixels
        path.write_bytes(stored.data)

    @classmethod
    def convert_records(cls, records: Sequence[ImageRecord]) -> list[ImageRecord]:
        raise UnsupportedRecordError("an image from a file of another format")

    @classmethod
    def write_new(cls, path: Path, records: Sequence[ImageRecord]) -> None:
        cls.convert_records(records)

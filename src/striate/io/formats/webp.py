"""WebP, still and animated. The pixels are written losslessly; every other chunk is copied byte for byte."""

import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import Image

from striate.io.exif import EXIF_PREFIX, build_exif, read_orientation
from striate.io.formats.base import ImageFile, UnsupportedRecordError, check_full_range, convert_to_single_plane
from striate.io.record import ImageMetadata, ImageRecord, RecordHeader

Chunk = tuple[bytes, bytes]
"""A chunk's type and body."""

_ALPHA_FLAG = 0x10
_NO_BLENDING = b"\x02"
_MAX_SIDE = 16_383


def _iterate_chunks(file: IO[bytes], max_body_bytes: int | None = None) -> Iterator[Chunk]:
    size = file.seek(0, os.SEEK_END)
    file.seek(4)
    end = 8 + int.from_bytes(file.read(4), "little")
    if end > size:
        raise EOFError(f"it holds {size} of its {end} bytes")
    offset = 12
    while offset + 8 <= end:
        file.seek(offset)
        kind, length = struct.unpack("<4sI", file.read(8))
        yield kind, file.read(min(length, max_body_bytes or end))
        offset += 8 + length + length % 2


def _pack_chunks(chunks: Sequence[Chunk]) -> bytes:
    return b"".join(kind + struct.pack("<I", len(body)) + body + bytes(len(body) % 2) for kind, body in chunks)


def _encode_pixels(pixels: np.ndarray, **options: Any) -> BytesIO:
    buffer = BytesIO()
    Image.fromarray(pixels).save(buffer, "WEBP", lossless=True, exact=True, **options)
    return buffer


def _encode_chunk(pixels: np.ndarray) -> Chunk:
    return next(chunk for chunk in _iterate_chunks(_encode_pixels(pixels)) if chunk[0] == b"VP8L")


def _parse_layout(kind: bytes, body: bytes) -> tuple[int, int, bool]:
    """Return the height, the width and the presence of alpha, from the first chunk."""
    if kind == b"VP8X":
        width, height = (int.from_bytes(body[start : start + 3], "little") + 1 for start in (4, 7))
        return height, width, bool(body[0] & _ALPHA_FLAG)
    if kind == b"VP8L":
        bits = int.from_bytes(body[1:5], "little")
        return (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1, bool(bits >> 28 & 1)
    width, height = struct.unpack_from("<HH", body, 6)
    return height & 0x3FFF, width & 0x3FFF, False


class WebpFile(ImageFile):
    """One RGB or RGBA record, with a T axis if animated."""

    def _read_chunks(self, max_body_bytes: int | None = None) -> list[Chunk]:
        with self.absolute_path.open("rb") as file:
            return list(_iterate_chunks(file, max_body_bytes))

    def _read_headers(self) -> list[RecordHeader]:
        chunks = self._read_chunks(max_body_bytes=10)
        height, width, has_alpha = _parse_layout(*chunks[0])
        header = RecordHeader((height, width, 3 + has_alpha), "YXS", np.dtype(np.uint8))
        if frame_count := sum(kind == b"ANMF" for kind, _ in chunks):
            header = replace(header, shape=(frame_count, *header.shape), axes="TYXS")
            self._check_memory([header])
        return [header]

    def _read_record(self, index: int) -> ImageRecord:
        header = self.headers[0]
        # Pillow would apply its own, lower size limit.
        pixels = imagecodecs.webp_decode(self.absolute_path.read_bytes(), hasalpha=header.shape[-1] == 4)
        metadata = self._read_metadata(0)
        record = ImageRecord.from_array(pixels.reshape(header.shape), header.axes)
        return replace(record, orientation=read_orientation(metadata.exif, metadata.xmp))

    def _read_metadata(self, index: int) -> ImageMetadata:
        bodies = dict(self._read_chunks())
        exif = bodies.get(b"EXIF", b"").removeprefix(EXIF_PREFIX)
        return ImageMetadata(exif or None, bodies.get(b"ICCP"), bodies.get(b"XMP "))

    def write_copy(self, path: Path, records: Sequence[ImageRecord]) -> None:
        """Each frame keeps its duration, and is stored whole because its changes are no longer local."""
        [record] = records
        height, width = record.pixels.shape[-3:-1]
        geometry = bytes(6) + (width - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")
        frames = iter(record.pixels)
        chunks = []
        for kind, body in self._read_chunks():
            if kind == b"ANMF":
                duration = body[12:15]
                chunks.append((kind, geometry + duration + _NO_BLENDING + _pack_chunks([_encode_chunk(next(frames))])))
            elif kind in (b"VP8 ", b"VP8L"):
                chunks.append(_encode_chunk(record.pixels))
            elif kind != b"ALPH":  # The lossless chunk includes alpha.
                chunks.append((kind, body))
        path.write_bytes(_pack_chunks([(b"RIFF", b"WEBP" + _pack_chunks(chunks))]))

    @classmethod
    def convert_records(cls, records: Sequence[ImageRecord]) -> list[ImageRecord]:
        record = check_full_range(convert_to_single_plane(records, {"uint8": (3, 4)}))
        if max(record.pixels.shape) > _MAX_SIDE:
            raise UnsupportedRecordError(f"more than {_MAX_SIDE} rows or columns")
        return [record]

    @classmethod
    def write_new(cls, path: Path, records: Sequence[ImageRecord]) -> None:
        [record] = records
        options = {"exif": build_exif(record), "icc_profile": record.metadata.icc_profile, "xmp": record.metadata.xmp}
        path.write_bytes(_encode_pixels(record.pixels, **{k: v for k, v in options.items() if v}).getvalue())

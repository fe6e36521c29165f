"""JPEG. Pillow codes the pixels; the metadata segments and anything after the image are copied byte for byte."""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from striate.io.exif import EXIF_PREFIX, build_exif, find_tag, get_byte_order, read_orientation
from striate.io.formats.base import ImageFile, UnsupportedRecordError, check_full_range, convert_to_single_plane
from striate.io.record import ImageMetadata, ImageRecord, RecordHeader

Segment = tuple[int, bytes]
"""A segment's marker and body."""

_APP0 = 0xE0
_APP1 = 0xE1
_APP2 = 0xE2
_APP14 = 0xEE
_START_OF_SCAN = 0xDA
_START_OF_FRAME = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE = {0xC2, 0xC6, 0xCA, 0xCE}
_METADATA = {*range(_APP0, _APP0 + 16), 0xFE}
_NEXT_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_ICC_PREFIX = b"ICC_PROFILE\0"
_MULTI_PICTURE_PREFIX = b"MPF\0"
_MULTI_PICTURE_ENTRIES_TAG = 0xB002
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_MAX_SIDE = 65_500
_MAX_SEGMENT_BYTES = 65_500
_QUALITY = 95


def _iterate_segments(file: IO[bytes]) -> Iterator[Segment]:
    """Yield the segments up to and including the first scan header."""
    file.seek(2)
    marker = 0
    previous = 0
    while marker != _START_OF_SCAN:
        byte = file.read(1)
        if not byte:
            raise EOFError("it ends inside its header")
        if previous == 0xFF and _NEXT_MARKER.match(b"\xff" + byte):  # Decoders skip stray bytes between segments.
            marker = byte[0]
            yield marker, file.read(max(int.from_bytes(file.read(2)) - 2, 0))
        previous = byte[0]


def _pack_segments(segments: Sequence[Segment]) -> bytes:
    return b"".join(struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments)


def _find_body(segments: Sequence[Segment], marker: int, prefix: bytes) -> bytes | None:
    return next((body[len(prefix) :] for kind, body in segments if kind == marker and body.startswith(prefix)), None)


def _find_image_end(data: bytes, scan_offset: int) -> int:
    """Return the offset after the end-of-image marker."""
    while match := _NEXT_MARKER.search(data, scan_offset):
        if match[0] == b"\xff\xd9":
            return match.end()
        scan_offset = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
    return len(data)


def _relocate_pictures(output: bytearray, old_index_offset: int, old_end: int, new_end: int, index: bytes) -> None:
    """Correct a multi-picture index, which locates depth maps, gain maps and previews relative to itself."""
    tag = find_tag(index, _MULTI_PICTURE_ENTRIES_TAG)
    if tag is None:
        return
    new_index_offset = output.index(index)
    byte_order = get_byte_order(index)
    (start,) = struct.unpack_from(f"{byte_order}I", index, tag[1])
    for entry in range(start, min(start + tag[0], len(index) - 15), 16):
        size, offset = struct.unpack_from(f"{byte_order}II", index, entry + 4)
        if offset:
            offset = (offset + (new_end - new_index_offset) - (old_end - old_index_offset)) % 2**32
        struct.pack_into(f"{byte_order}II", output, new_index_offset + entry + 4, size if offset else new_end, offset)


def _encode_record(record: ImageRecord, **options: Any) -> bytes:
    """Encode to memory, because Pillow ignores a short write to a file."""
    height, width = record.pixels.shape[:2]
    image = Image.frombytes(_MODES[record.sample_count], (width, height), np.ascontiguousarray(record.pixels).data)
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=_QUALITY, subsampling=0, **options)
    return buffer.getvalue()


class JpegFile(ImageFile):
    """One 8-bit grey, RGB or CMYK record."""

    trailer = b"\xff\xd9"

    def _read_segments(self) -> list[Segment]:
        with self.absolute_path.open("rb") as file:
            return list(_iterate_segments(file))

    def _read_headers(self) -> list[RecordHeader]:
        frame_headers = [body for marker, body in self._read_segments() if marker in _START_OF_FRAME]
        depth, height, width, sample_count = struct.unpack_from(">BHHB", frame_headers[0])
        if depth != 8 or sample_count not in _MODES or len(frame_headers) > 1:
            raise ValueError(f"{len(frame_headers)} frame(s) of {sample_count} {depth}-bit samples are not supported")
        shape = (height, width) if sample_count == 1 else (height, width, sample_count)
        return [RecordHeader(shape, "YXS"[: len(shape)], np.dtype(np.uint8))]

    def _read_record(self, index: int) -> ImageRecord:
        height, width, sample_count = (*self.headers[0].shape, 1)[:3]
        data = self.absolute_path.read_bytes()
        segments = list(_iterate_segments(BytesIO(data)))
        mode = _MODES[sample_count]
        # Image.open would apply Pillow's own, lower size limit, and warn of malformed EXIF. CMYK is stored inverted.
        image = Image.frombytes(mode, (width, height), data, "jpeg", "CMYK;I" if mode == "CMYK" else mode, "")
        orientation = read_orientation(
            _find_body(segments, _APP1, EXIF_PREFIX), _find_body(segments, _APP1, _XMP_PREFIX)
        )
        record = replace(ImageRecord.from_array(np.asarray(image)), orientation=orientation)
        return replace(record, photometric="cmyk", extra_samples=()) if mode == "CMYK" else record

    def _read_metadata(self, index: int) -> ImageMetadata:
        segments = self._read_segments()
        profile_parts = sorted(body for marker, body in segments if marker == _APP2 and body.startswith(_ICC_PREFIX))
        jfif = (_find_body(segments, _APP0, b"JFIF\0") or b"").ljust(7, b"\0")
        unit, x_density, y_density = struct.unpack_from(">BHH", jfif, 2)
        scale = {1: 1.0, 2: 2.54}.get(unit)
        return ImageMetadata(
            exif=_find_body(segments, _APP1, EXIF_PREFIX),
            icc_profile=b"".join(part[len(_ICC_PREFIX) + 2 :] for part in profile_parts) or None,
            xmp=_find_body(segments, _APP1, _XMP_PREFIX),
            dpi=(scale * x_density, scale * y_density) if scale and x_density and y_density else None,
        )

    def write_copy(self, path: Path, records: Sequence[ImageRecord]) -> None:
        [record] = records
        original = BytesIO(data := self.absolute_path.read_bytes())
        segments = list(_iterate_segments(original))
        encoded = BytesIO(_encode_record(record, progressive=any(marker in _PROGRESSIVE for marker, _ in segments)))
        coding_segments = [segment for segment in _iterate_segments(encoded) if segment[0] not in _METADATA]
        # The last byte of Adobe's segment names the colour transform, which is now YCbCr for RGB and none otherwise.
        transform = bytes([record.photometric == "rgb"])
        metadata_segments = [
            (marker, body[:11] + transform + body[12:] if marker == _APP14 and body.startswith(b"Adobe") else body)
            for marker, body in segments
            if marker in _METADATA
        ]
        output = bytearray(data[:2] + _pack_segments(metadata_segments + coding_segments) + encoded.read())
        old_end = _find_image_end(data, original.tell())
        if index := _find_body(segments, _APP2, _MULTI_PICTURE_PREFIX):
            _relocate_pictures(output, data.index(index), old_end, len(output), index)
        path.write_bytes(output + data[old_end:])

    @classmethod
    def convert_records(cls, records: Sequence[ImageRecord]) -> list[ImageRecord]:
        record = check_full_range(convert_to_single_plane(records, {"uint8": (1, 3)}, holds_cmyk=True))
        if max(record.pixels.shape) > _MAX_SIDE:
            raise UnsupportedRecordError(f"more than {_MAX_SIDE} rows or columns")
        if max(len(record.metadata.exif or b""), len(record.metadata.xmp or b"")) > _MAX_SEGMENT_BYTES:
            raise UnsupportedRecordError(f"more than {_MAX_SEGMENT_BYTES} bytes of EXIF or XMP")
        return [record]

    @classmethod
    def write_new(cls, path: Path, records: Sequence[ImageRecord]) -> None:
        [record] = records
        metadata = record.metadata
        exif = build_exif(record)
        options = {
            "exif": exif and EXIF_PREFIX + exif,
            "icc_profile": metadata.icc_profile,
            "xmp": metadata.xmp,
            "dpi": metadata.dpi if metadata.dpi and max(metadata.dpi) < 2**16 else None,
        }
        path.write_bytes(_encode_record(record, **{name: value for name, value in options.items() if value}))

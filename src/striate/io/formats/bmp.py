"""BMP. Pillow decodes it; a copy replaces the pixel array and keeps the header, the palette and the profile."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile

from striate.io.formats.base import ImageFile, check_full_range, convert_to_single_plane
from striate.io.record import ImageMetadata, ImageRecord, RecordHeader

_CORE_HEADER_BYTES = 12
_V5_HEADER_BYTES = 124
_RUN_LENGTH = (1, 2)
_BIT_FIELDS = 3
_DEFAULT_MASKS = {16: (0x7C00, 0x03E0, 0x001F), 32: (0xFF0000, 0x00FF00, 0x0000FF)}


class BmpFile(ImageFile):
    """One record. It is opened with Pillow's BMP class, because `Image.open` has a lower size limit."""

    is_uncompressed = True

    def _read_headers(self) -> list[RecordHeader]:
        with BmpImageFile(self.absolute_path) as image:
            sample_count = len(image.getbands())
            shape = (image.height, image.width, *((sample_count,) if sample_count > 1 else ()))
        return [RecordHeader(shape, "YXS"[: len(shape)], np.dtype(np.uint8))]

    def _read_record(self, index: int) -> ImageRecord:
        with BmpImageFile(BytesIO(self.absolute_path.read_bytes())) as image:
            record = ImageRecord.from_array(np.asarray(image))
            if image.mode == "1":
                return replace(record, pixels=record.pixels.astype(np.uint8), max_value=1)
            if image.mode == "P":
                return replace(
                    record, photometric="palette", palette=np.array(image.getpalette(), np.uint8).reshape(-1, 3)
                )
        return record

    def _read_metadata(self, index: int) -> ImageMetadata:
        with BmpImageFile(self.absolute_path) as image:
            dpi = image.info.get("dpi", (0, 0))
        return ImageMetadata(dpi=dpi if min(dpi) > 0 else None)

    def write_copy(self, path: Path, records: Sequence[ImageRecord]) -> None:
        """Run-length coded pixels are written uncompressed."""
        data = bytearray(self.absolute_path.read_bytes())
        with BmpImageFile(self.absolute_path) as image:
            start = image.tile[0].offset
        (header_bytes,) = struct.unpack_from("<I", data, 14)
        if header_bytes == _CORE_HEADER_BYTES:
            height, _, depth = struct.unpack_from("<HHH", data, 20)
            compression = stored_bytes = 0
        else:
            height, _, depth, compression, stored_bytes = struct.unpack_from("<iHHII", data, 22)
        pixels = np.ascontiguousarray(records[0].pixels[:: -1 if height > 0 else 1])
        row_count, width = pixels.shape[:2]
        rows = np.zeros((row_count, (width * depth + 31) // 32 * 4), np.uint8)
        if depth in _DEFAULT_MASKS:
            stored_rows = np.frombuffer(bytes(data[start : start + rows.size]).ljust(rows.size, b"\0"), np.uint8)
            words = stored_rows.reshape(rows.shape).view(f"<u{depth // 8}")[:, :width].copy()
            masks = struct.unpack_from("<III", data, 54) if compression == _BIT_FIELDS else ()
            packed = _replace_bit_fields(words, pixels, masks if any(masks) else _DEFAULT_MASKS[depth])
        elif depth == 24:
            packed = pixels[..., ::-1].reshape(row_count, -1)
        else:
            packed = np.frombuffer(imagecodecs.packints_encode(pixels, depth, runlen=width), np.uint8)
            packed = packed.reshape(row_count, -1)
        rows[:, : packed.shape[1]] = packed
        if compression in _RUN_LENGTH:
            growth = rows.size - stored_bytes
            data[start : start + stored_bytes] = rows.tobytes()
            struct.pack_into("<I", data, 2, len(data))
            struct.pack_into("<II", data, 30, 0, rows.size)
            profile_offset = int.from_bytes(data[126:130], "little") if header_bytes == _V5_HEADER_BYTES else 0
            if profile_offset + 14 > start:
                struct.pack_into("<I", data, 126, profile_offset + growth)
        else:
            data[start : start + rows.size] = rows.tobytes()
        path.write_bytes(data)

    @classmethod
    def convert_records(cls, records: Sequence[ImageRecord]) -> list[ImageRecord]:
        return [check_full_range(convert_to_single_plane(records, {"uint8": (1, 3)}, holds_orientation=False))]

    @classmethod
    def write_new(cls, path: Path, records: Sequence[ImageRecord]) -> None:
        [record] = records
        buffer = BytesIO()  # Pillow ignores a short write to a file.
        Image.fromarray(record.pixels).save(buffer, "BMP", dpi=record.metadata.dpi or (96, 96))
        path.write_bytes(buffer.getvalue())


def _replace_bit_fields(words: np.ndarray, pixels: np.ndarray, masks: Sequence[int]) -> np.ndarray:
    """Store 8-bit RGB in the masked bits of `words`, and return the rows as bytes. Alpha and unused bits stay."""
    for index, mask in enumerate(masks):
        shift = (mask & -mask).bit_length() - 1
        values = np.rint(pixels[..., index] * np.float32((mask >> shift) / 255)).astype(words.dtype)
        words &= ~words.dtype.type(mask)
        words |= values << shift
    return words.view(np.uint8)

"""The orientation in EXIF and XMP metadata. Malformed metadata never makes an image unreadable."""

import re
import struct
from contextlib import suppress

from striate.io.record import ImageRecord

ORIENTATION_TAG = 274
EXIF_PREFIX = b"Exif\0\0"
_IFD_ENTRY_BYTES = 12


def get_byte_order(tiff_structure: bytes) -> str:
    """Return the `struct` prefix for the byte order of a TIFF structure."""
    return "<" if tiff_structure[:2] == b"II" else ">"


def find_tag(tiff_structure: bytes, code: int) -> tuple[int, int] | None:
    """Return the count and the offset of the value field of tag `code` in the first IFD, or None."""
    byte_order = get_byte_order(tiff_structure)
    with suppress(struct.error):
        (ifd_offset,) = struct.unpack_from(f"{byte_order}I", tiff_structure, 4)
        (entry_count,) = struct.unpack_from(f"{byte_order}H", tiff_structure, ifd_offset)
        for index in range(entry_count):
            offset = ifd_offset + 2 + index * _IFD_ENTRY_BYTES
            entry_code, _, count, _ = struct.unpack_from(f"{byte_order}HHII", tiff_structure, offset)
            if entry_code == code:
                return count, offset + 8
    return None


def read_orientation(exif: bytes | None, xmp: bytes | None = None) -> int:
    """Return the orientation from EXIF, else from XMP, else 1."""
    if exif and (tag := find_tag(exif, ORIENTATION_TAG)):
        (orientation,) = struct.unpack_from(f"{get_byte_order(exif)}H", exif, tag[1])
        return orientation if 1 <= orientation <= 8 else 1
    match = re.search(rb'tiff:Orientation(?:="|>)([1-8])', xmp or b"")
    return int(match[1]) if match else 1


def build_exif(record: ImageRecord) -> bytes | None:
    """Return the record's EXIF, or one that holds only its orientation if it has none and is not upright."""
    if record.metadata.exif or record.orientation == 1:
        return record.metadata.exif
    return struct.pack("<2sHIHHHIII", b"II", 42, 8, 1, ORIENTATION_TAG, 3, 1, record.orientation, 0)

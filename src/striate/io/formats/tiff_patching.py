"""Replacing the pixels of a TIFF file in place, so that every tag, directory and vendor structure survives."""

from collections import deque
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF

from striate.io.formats.base import UnsupportedRecordError
from striate.io.formats.tiff_index import PageGroup, group_pages, iterate_segments, open_tiff
from striate.io.record import ImageRecord

_JPEG_QUALITY = 95
_REVERSED_BITS = 2


class _FreeSpace:
    """Hands out the extents of the replaced strips and tiles in file order, and then the end of the file."""

    def __init__(self, extents: Iterable[tuple[int, int]], file_size: int) -> None:
        self._end = file_size
        self.ranges: deque[list[int]] = deque()
        for offset, count in sorted(extents):
            if self.ranges and offset <= self.ranges[-1][1]:
                self.ranges[-1][1] = max(self.ranges[-1][1], offset + count)
            else:
                self.ranges.append([offset, offset + count])
        if self.ranges and self.ranges[-1][1] >= file_size:
            self._end = self.ranges.pop()[0]

    def allocate(self, count: int) -> int:
        while self.ranges and self.ranges[0][1] - self.ranges[0][0] < count:
            self.ranges.popleft()
        if self.ranges:
            self.ranges[0][0] += count
            return self.ranges[0][0] - count
        self._end += count
        return self._end - count

    @property
    def end(self) -> int:
        """The size that the file needs."""
        return self._end


def _encode_segments(page: Any, pixels: np.ndarray) -> list[bytes]:
    """Encode `pixels` as strips or tiles with the layout and the compression of `page`."""
    is_packed = pixels.dtype.kind == "u" and page.bitspersample != 8 * pixels.itemsize
    is_image_codec = page.compression in TIFF.IMAGE_COMPRESSIONS
    compresses_afterwards = is_packed and not is_image_codec  # tifffile does not compress packed integers.
    is_color = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.SEPARATED)
    options: dict[str, Any] = {"photometric": page.photometric if is_color else PHOTOMETRIC.MINISBLACK}
    if page.samplesperpixel > 1:
        options |= {"planarconfig": page.planarconfig, "extrasamples": page.extrasamples or None}
    if page.compression == COMPRESSION.JPEG:
        options["compressionargs"] = {"level": _JPEG_QUALITY}
        if page.photometric == PHOTOMETRIC.YCBCR:
            options |= {"photometric": PHOTOMETRIC.RGB, "subsampling": page.subsampling or (2, 2)}
        elif page.photometric == PHOTOMETRIC.RGB:
            options["subsampling"] = (1, 1)
            options["compressionargs"]["outcolorspace"] = "rgb"
    elif page.compression == COMPRESSION.LERC:
        options["compressionargs"] = {"compression": {1: "deflate", 2: "zstd"}.get(page.tags.valueof(50674, (0, 0))[1])}
    if not compresses_afterwards:
        options |= {"compression": page.compression, "predictor": page.predictor}
    buffer = BytesIO()
    tifffile.imwrite(
        buffer,
        pixels.reshape(page.shape),
        byteorder=page.parent.byteorder,
        bigtiff=True,
        bitspersample=page.bitspersample if is_packed else None,
        tile=page.tile,
        rowsperstrip=None if page.is_tiled else page.rowsperstrip,
        volumetric=page.imagedepth > 1,
        metadata=None,
        **options,
    )
    buffer.seek(0)
    with tifffile.TiffFile(buffer) as tiff:
        extents = list(iterate_segments(tiff.pages.first))
    data = buffer.getvalue()
    segments = [data[offset : offset + count] for offset, count in extents]
    if compresses_afterwards:
        segments = [bytes(TIFF.COMPRESSORS[page.compression](segment)) for segment in segments]
    if page.fillorder == _REVERSED_BITS:
        segments = [bytes(imagecodecs.bitorder_encode(segment)) for segment in segments]
    return segments


def _is_encodable(page: Any) -> bool:
    if page.dtype.kind == "b":  # Bilevel pages never change.
        return True
    is_packed = page.bitspersample != 8 * page.dtype.itemsize
    if page.compression == COMPRESSION.OJPEG or not isinstance(page.bitspersample, int):
        return False
    return page.compression in TIFF.COMPRESSORS and not (is_packed and (page.dtype.kind != "u" or page.predictor > 1))


def check_encodable(groups: Sequence[PageGroup]) -> None:
    """Raise UnsupportedRecordError if a page has a coding that can be read but not written."""
    for page in (page.keyframe for group in groups for page in group.pages):
        if not _is_encodable(page):
            compression = getattr(page.compression, "name", page.compression)
            raise UnsupportedRecordError(f"new {page.bitspersample}-bit samples with {compression} compression")


def replace_pixels(path: Path, records: Sequence[ImageRecord]) -> None:
    """Overwrite the pixels of the TIFF file at `path`, which is a copy of the file that `records` came from."""
    encoded_pages = []
    with open_tiff(path) as tiff, path.open("rb+") as file:
        for group, record in zip(group_pages(tiff, path), records, strict=True):
            stored_dtype = group.header.dtype.newbyteorder(tiff.byteorder)
            if group.data_offset is not None:
                file.seek(group.data_offset)
                file.write(np.ascontiguousarray(record.pixels, stored_dtype).data)
                continue
            for page, pixels in zip(group.pages, record.pixels.reshape(len(group.pages), -1), strict=True):
                if page.is_final and page.dataoffsets[0]:
                    file.seek(page.dataoffsets[0])
                    file.write(np.ascontiguousarray(pixels, stored_dtype).data)
                elif not np.array_equal(pixels, page.asarray().ravel(), equal_nan=True):
                    encoded_pages.append((page.aspage(), _encode_segments(page.keyframe, pixels)))
        tag_updates = _store_segments(file, encoded_pages, tiff.filehandle.size)
        _update_tags(file, tiff, tag_updates)


def _store_segments(
    file: Any, encoded_pages: Sequence[tuple[Any, list[bytes]]], file_size: int
) -> list[tuple[Any, list[int]]]:
    """Write the new strips or tiles over the old ones, and return the new values of their offset and count tags."""
    space = _FreeSpace((extent for page, _ in encoded_pages for extent in iterate_segments(page)), file_size)
    for start, end in space.ranges:
        file.seek(start)
        file.write(bytes(end - start))
    tag_updates = []
    for page, segments in encoded_pages:
        offsets = [space.allocate(len(segment)) for segment in segments]
        for offset, segment in zip(offsets, segments, strict=True):
            file.seek(offset)
            file.write(segment)
        prefix = "Tile" if "TileOffsets" in page.tags else "Strip"
        tag_updates.append((page.tags[f"{prefix}Offsets"], offsets))
        tag_updates.append((page.tags[f"{prefix}ByteCounts"], [len(segment) for segment in segments]))
    file.truncate(space.end)
    return tag_updates


def _update_tags(file: Any, tiff: tifffile.TiffFile, tag_updates: Sequence[tuple[Any, list[int]]]) -> None:
    """Point each tag's entry at new values. The old values may be narrower, or shared with another page."""
    offset_dtype = np.dtype(f"{tiff.byteorder}u{tiff.tiff.offsetsize}")
    tag_type = tifffile.DATATYPE.LONG8 if tiff.is_bigtiff else tifffile.DATATYPE.LONG
    for tag, values in tag_updates:
        end = file.seek(0, 2)
        end += end % 2
        if max(*values, end) > np.iinfo(offset_dtype).max:
            raise UnsupportedRecordError("more than 4 GB without being BigTIFF")
        if len(values) > 1:
            file.seek(end)
            file.write(np.array(values, offset_dtype).tobytes())
        file.seek(tag.offset + 2)
        file.write(np.array(tag_type, f"{tiff.byteorder}u2").tobytes())
        file.write(np.array([len(values), end if len(values) > 1 else values[0]], offset_dtype).tobytes())

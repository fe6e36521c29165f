"""TIFF, including ImageJ and OME hyperstacks, through tifffile."""

import math
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from striate.io.axes import PLANE_AXES
from striate.io.exif import EXIF_PREFIX
from striate.io.formats import tiff_patching, tiff_writing
from striate.io.formats.base import ImageFile, check_pixel_count
from striate.io.formats.tiff_index import PageGroup, group_pages, open_tiff
from striate.io.record import ImageMetadata, ImageRecord, RecordHeader

_XMP_TAG = 700
_UNITS_PER_INCH = {2: 1.0, 3: 2.54}


class TiffFile(ImageFile):
    """One record for each hyperstack, and for each run of consecutive pages with the same layout.

    The parsed pages of a multi-page file are kept, so reading one of them never walks the page list again.
    """

    holds_floats = True

    def _read_headers(self) -> list[RecordHeader]:
        self._groups: list[PageGroup] | None = None
        with self._open_groups() as groups:
            headers = [group.header for group in groups]
            for group in groups:
                check_pixel_count(self.path, group.pages[0].keyframe.imagelength, group.pages[0].keyframe.imagewidth)
            if len(headers) > 1 or headers[0].plane_count > 1:
                self._groups = groups
        return headers

    @contextmanager
    def _open_groups(self) -> Iterator[list[PageGroup]]:
        with self._lock:
            if self._groups is None:
                with open_tiff(self.absolute_path) as tiff:
                    yield [self._apply_axes(group) for group in group_pages(tiff, self.path)]
            else:
                handle = self._groups[0].pages[0].parent.filehandle
                handle.open()
                try:
                    yield self._groups
                finally:
                    handle.close()

    def _apply_axes(self, group: PageGroup) -> PageGroup:
        """Name the axes as the user did, if the file leaves one of them unnamed."""
        stored = group.header.axes
        axes = self.axes or ""
        if len(axes) != len(stored) or not {"I", "Q"} & set(stored) or axes.find("S") != stored.find("S"):
            return group
        return replace(group, header=replace(group.header, axes=axes), template=replace(group.template, axes=axes))

    def _map_pixels(self, group: PageGroup) -> np.ndarray:
        dtype = group.header.dtype.newbyteorder(group.pages[0].parent.byteorder)
        return np.memmap(self.absolute_path, dtype, "r", group.data_offset or 0, group.header.shape)

    def _read_record(self, index: int) -> ImageRecord:
        self._check_memory([self.headers[index]])
        with self._open_groups() as groups:
            group = groups[index]
            if group.data_offset is not None:
                pixels = np.array(self._map_pixels(group), group.header.dtype)
            elif len(group.pages) == 1:
                pixels = group.pages[0].asarray()
            else:
                pixels = np.empty((len(group.pages), *group.pages[0].shape), group.header.dtype)
                for page_pixels, page in zip(pixels, group.pages, strict=True):
                    page_pixels[...] = page.asarray()
        return replace(group.template, pixels=pixels.reshape(group.header.shape))

    def _read_plane(self, record_index: int, plane_index: int) -> ImageRecord:
        if self._groups is None:
            return super()._read_plane(record_index, plane_index)
        group = self._groups[record_index]
        header = group.header
        if group.data_offset is not None:
            return replace(group.template, pixels=self._map_pixels(group)).select_plane(plane_index)
        leading_count = _count_page_axes(header, len(group.pages))
        if leading_count is None:
            return super()._read_plane(record_index, plane_index)
        planes_per_page = header.plane_count // len(group.pages)
        page_index, plane_index = divmod(plane_index, planes_per_page)

        def decode_page() -> np.ndarray:
            self._check_memory([replace(header, shape=header.shape[leading_count:])])
            with self._open_groups():
                return group.pages[page_index].asarray().reshape(header.shape[leading_count:])

        is_shared = planes_per_page * header.images_per_plane > 1
        pixels = self._get_block((record_index, page_index), decode_page) if is_shared else decode_page()
        return replace(group.template, pixels=pixels, axes=header.axes[leading_count:]).select_plane(plane_index)

    def _read_metadata(self, index: int) -> ImageMetadata:
        with self._open_groups() as groups:
            page = groups[index].pages[0].keyframe
            scale = _UNITS_PER_INCH.get(page.resolutionunit) if "XResolution" in page.tags else None
            xmp = page.tags.valueof(_XMP_TAG)
            return ImageMetadata(
                exif=self._read_exif(page),
                icc_profile=page.iccprofile,
                xmp=xmp.encode() if isinstance(xmp, str) else xmp if isinstance(xmp, bytes) else None,
                dpi=(scale * page.resolution[0], scale * page.resolution[1])
                if scale and all(page.resolution)
                else None,
            )

    def _read_exif(self, page: Any) -> bytes | None:
        """Collect the descriptive tags and the EXIF and GPS directories of a page."""
        from PIL import Image

        if not any(code in page.tags for code in tiff_writing.EXIF_TAGS - {tiff_writing.DESCRIPTION_TAG}):
            return None
        # Malformed EXIF makes Pillow warn or raise, and must not make the pixels unreadable.
        with self.absolute_path.open("rb") as file, suppress(Exception), warnings.catch_warnings(action="ignore"):
            exif = Image.Exif()
            exif.bigtiff = page.parent.is_bigtiff
            exif.endian = page.parent.byteorder
            exif.load_from_fp(file, page.offset)
            omitted = set(exif) - tiff_writing.EXIF_TAGS
            if page.flags & {"shaped", "imagej", "ome"}:  # This description is about the layout of the file.
                omitted |= {tiff_writing.DESCRIPTION_TAG} & set(exif)
            for code in omitted:
                del exif[code]
            exif.bigtiff = False
            return exif.tobytes().removeprefix(EXIF_PREFIX)
        return None

    def _changes_dtype(self, records: Sequence[ImageRecord]) -> bool:
        pairs = zip(records, self.headers, strict=True)
        return any(record.pixels.dtype.name != header.dtype.name for record, header in pairs)

    def check_copy(self, records: Sequence[ImageRecord]) -> None:
        with self._open_groups() as groups:
            if self._changes_dtype(records):
                tiff_writing.check_float_copy(groups)
            else:
                tiff_patching.check_encodable(groups)

    def write_copy(self, path: Path, records: Sequence[ImageRecord]) -> None:
        if self._changes_dtype(records):
            with self._open_groups() as groups:
                tiff_writing.write_float_copy(path, groups, records)
        else:
            shutil.copyfile(self.absolute_path, path)
            tiff_patching.replace_pixels(path, records)

    @classmethod
    def convert_records(cls, records: Sequence[ImageRecord]) -> list[ImageRecord]:
        return [tiff_writing.convert_record(record) for record in records]

    @classmethod
    def write_new(cls, path: Path, records: Sequence[ImageRecord]) -> None:
        tiff_writing.write_records(path, records)


def _count_page_axes(header: RecordHeader, page_count: int) -> int | None:
    """Return the number of leading axes that index the pages, or None if a plane spans several pages."""
    for count in range(len(header.shape)):
        if math.prod(header.shape[:count]) == page_count:
            return count
        if header.axes[count] in PLANE_AXES:
            break
    return None

"""Writing a new TIFF file: from the records of another format, or as a float32 copy of a TIFF file."""

import math
import re
import struct
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, TIFF

from striate.io.conversion import expand_palette, expand_transparent_color
from striate.io.exif import ORIENTATION_TAG
from striate.io.files import CheckedWriter
from striate.io.formats.base import UnsupportedRecordError
from striate.io.formats.tiff_index import EXTRA_SAMPLES, GDAL_NODATA_TAG, PageGroup
from striate.io.record import ImageRecord

DESCRIPTION_TAG = 270
_TEXT_TAGS = {DESCRIPTION_TAG, 271, 272, 305, 306, 315, 33432}  # Also make, model, software, date, artist, copyright.
_DIRECTORY_TAGS = (34665, 34853)  # The EXIF and GPS directories.
_INTEROPERABILITY_TAG = 40965
EXIF_TAGS = {*_TEXT_TAGS, *_DIRECTORY_TAGS, ORIENTATION_TAG}
"""The tags of a page that belong to its EXIF metadata."""
_XMP_TAG = 700
_RESOLUTION_TAGS = {282, 283, 296}
# Minimum and maximum sample values, the colour map, JPEG tables, YCbCr parameters, and SGI and LERC coding.
_INTEGER_CODING_TAGS = {280, 281, 320, 340, 341, 347, 529, 530, 531, 532, 32996, 50674}
_FLOAT_COMPRESSIONS = {COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.ZSTD}
_MAX_CLASSIC_BYTES = 4e9


def convert_record(record: ImageRecord) -> ImageRecord:
    """Expand transparency that TIFF has no tag for, and order the axes as pages store them."""
    if record.palette is not None and record.palette.shape[1] == 4:
        record = expand_palette(record)
    record = expand_transparent_color(record)
    if "S" in record.axes and record.sample_count == 1:
        pixels = record.pixels.squeeze(record.axes.index("S"))
        record = replace(record, pixels=pixels, axes=record.axes.replace("S", ""))
    is_page_order = record.axes.endswith("SYX") or ("S" not in record.axes and record.axes.endswith("YXC"))
    return record if is_page_order else record.transpose()


def _get_sample_options(record: ImageRecord) -> dict[str, Any]:
    return {
        "photometric": "separated" if record.photometric == "cmyk" else record.photometric,
        "extrasamples": [EXTRA_SAMPLES.index(kind) for kind in record.extra_samples] or None,
    }


def _parse_exif(exif: bytes | None) -> tuple[dict[int, str], dict[int, dict[int, Any]]]:
    """Return the text tags of the first directory, and the EXIF and GPS directories."""
    from PIL import Image

    if exif:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # Pillow's response to malformed EXIF.
            parsed = Image.Exif()
            parsed.load(exif)
            directories = {code: dict(parsed.get_ifd(code)) for code in _DIRECTORY_TAGS if parsed.get_ifd(code)}
            for directory in directories.values():
                if _INTEROPERABILITY_TAG in directory:
                    directory[_INTEROPERABILITY_TAG] = parsed.get_ifd(_INTEROPERABILITY_TAG)
            return {code: parsed[code] for code in _TEXT_TAGS if isinstance(parsed.get(code), str)}, directories
    return {}, {}


def _build_placeholder_tags(directories: dict[int, Any], is_bigtiff: bool) -> list[Any]:
    """tifffile does not write directory pointers, so each is reserved under the next, unassigned code."""
    return [(code + 1, "Q" if is_bigtiff else "I", 1, 0, True) for code in directories]


def _append_directories(path: Path, directories_by_page: dict[int, dict[int, dict[int, Any]]]) -> None:
    """Append the EXIF and GPS directories, and turn the placeholder tags into pointers to them."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    with tifffile.TiffFile(path) as tiff, path.open("rb+") as file:
        file_header = file.read(16 if tiff.is_bigtiff else 8)
        for page_index, directories in directories_by_page.items():
            for code, entries in directories.items():
                tag = tiff.pages[page_index].aspage().tags[code + 1]
                directory = ImageFileDirectory_v2(file_header, group=code)
                directory.update(entries)
                offset = file.seek(file.seek(0, 2) % 2, 2)
                file.write(directory.tobytes(offset))
                file.seek(tag.offset)
                file.write(struct.pack(f"{tiff.byteorder}H", code))
                file.seek(tag.valueoffset)
                file.write(struct.pack(tiff.tiff.offsetformat, offset))


def _needs_bigtiff(records: Sequence[ImageRecord]) -> bool:
    return sum(record.pixels.nbytes for record in records) > _MAX_CLASSIC_BYTES


def write_records(path: Path, records: Sequence[ImageRecord]) -> None:
    """Write records that `convert_record` returned. The axes of stacks go into tifffile's JSON description."""
    is_bigtiff = _needs_bigtiff(records)
    has_stack = any(record.axes.strip("S") != "YX" for record in records)
    directories_by_page = {}
    page_index = 0
    with (
        CheckedWriter(path) as file,
        tifffile.TiffWriter(file, bigtiff=is_bigtiff, byteorder="<", kind="shaped" if has_stack else "generic") as tiff,
    ):
        for record in records:
            metadata = record.metadata
            text_tags, directories_by_page[page_index] = _parse_exif(metadata.exif)
            tags = _build_placeholder_tags(directories_by_page[page_index], is_bigtiff)
            tags += [(code, "s", 0, text.encode("latin-1", "replace"), True) for code, text in text_tags.items()]
            if record.orientation != 1:
                tags.append((ORIENTATION_TAG, "H", 1, record.orientation, False))
            if metadata.xmp:
                tags.append((_XMP_TAG, "B", len(metadata.xmp), metadata.xmp, True))
            if record.nodata is not None:
                tags.append((GDAL_NODATA_TAG, "s", 0, repr(record.nodata), False))
            options = _get_sample_options(record)
            pixels = record.pixels.astype(record.pixels.dtype.newbyteorder("<"), copy=False)
            if record.palette is not None:
                colors = record.palette.T.astype(np.uint16) * (257 if record.palette.itemsize == 1 else 1)
                options["colormap"] = np.pad(colors, ((0, 0), (0, 256**pixels.itemsize - colors.shape[1])))
            elif record.max_value and record.max_value.bit_count() == record.max_value.bit_length():
                options["bitspersample"] = record.max_value.bit_length()
            has_channels_last = record.axes.endswith("C") and pixels.shape[-1] > 1
            if "S" in record.axes or has_channels_last:
                options["planarconfig"] = "separate" if record.axes.endswith("SYX") else "contig"
            tiff.write(
                pixels,
                metadata={"axes": record.axes} if has_stack else None,
                iccprofile=metadata.icc_profile,
                resolution=metadata.dpi,
                resolutionunit="inch" if metadata.dpi else None,
                software=False,
                extratags=tags,
                **options,
            )
            page_index += record.header.plane_count // (pixels.shape[-1] if has_channels_last else 1)
    if any(directories_by_page.values()):
        _append_directories(path, directories_by_page)


def _lists_only_first_page(group: PageGroup) -> bool:
    return math.prod(group.header.shape) > len(group.pages) * group.pages[0].size


def check_float_copy(groups: Sequence[PageGroup]) -> None:
    """Raise UnsupportedRecordError if a float32 copy would lose part of the file."""
    tiff = groups[0].pages[0].parent
    if any(group.template.palette is not None for group in groups):
        raise UnsupportedRecordError("float32 samples with a palette")
    if any(group.pages[0].keyframe.subifds for group in groups):
        raise UnsupportedRecordError("float32 samples with pyramid levels")
    if len(groups) > 1 and any(_lists_only_first_page(group) for group in groups):
        raise UnsupportedRecordError("float32 samples in several stacks that list only their first page")
    if tiff.is_lsm or tiff.is_stk or tiff.is_ndpi or tiff.is_micromanager:
        raise UnsupportedRecordError("float32 samples with vendor metadata that refers to file offsets")


def _copy_tags(page: Any, is_converted: bool) -> list[Any]:
    """Return the tags of `page` that describe neither the coding of its pixels nor an offset."""
    omitted = TIFF.TAG_FILTERED | _RESOLUTION_TAGS | (_INTEGER_CODING_TAGS if is_converted else {347, 530})
    tags = []
    for tag in page.tags.values():
        if tag.code not in omitted and tag.dtype not in (tifffile.DATATYPE.IFD, tifffile.DATATYPE.IFD8):
            code, dtype, count, value, _ = tag.astuple()
            if code == DESCRIPTION_TAG and page.is_ome:
                value = re.sub(rb"""(<(?:\w+:)?Pixels\b[^>]*?\s(?:Pixel)?Type=["'])(?!double)\w+""", rb"\1float", value)
                value = re.sub(rb"""\sSignificantBits=["']\d+["']""", b"", value)
            if code == DESCRIPTION_TAG and page.is_shaped:  # The copy lists every page.
                value = value.replace(b'"truncated": true', b'"truncated": false')
            tags.append((code, dtype, 0 if dtype == tifffile.DATATYPE.ASCII else count, value, True))
    return tags


def write_float_copy(path: Path, groups: Sequence[PageGroup], records: Sequence[ImageRecord]) -> None:
    """Write every page again with its own tags. Pages that belong to no record keep their pixels."""
    source = groups[0].pages[0].parent
    is_bigtiff = source.is_bigtiff or _needs_bigtiff(records)
    replacements = {}
    for group, record in zip(groups, records, strict=True):
        # The pages of a contiguous ImageJ stack must stay contiguous, and the file may list only the first of them.
        stack = record.pixels.reshape(-1, *group.pages[0].shape)
        is_one_block = _lists_only_first_page(group) or (source.is_imagej and group.data_offset is not None)
        blocks = [stack] + [None] * (len(group.pages) - 1) if is_one_block else list(stack)
        for page, block in zip(group.pages, blocks, strict=True):
            replacements[page.index] = block, record, group
    directories_by_page = {}
    with (
        CheckedWriter(path) as file,
        tifffile.TiffWriter(file, bigtiff=is_bigtiff, byteorder=source.byteorder, kind="generic") as tiff,
    ):
        for index in range(len(source.pages)):
            page = source.pages[index].aspage()
            options: dict[str, Any] = {"photometric": 2 if page.photometric == 6 else page.photometric}
            if index not in replacements:
                pixels = page.asarray()
            else:
                pixels, record, group = replacements[index]
                if pixels is None:
                    continue
                if "PhotometricInterpretation" not in page.tags:
                    options["photometric"] = "minisblack"
                if page.index == group.pages[0].index:
                    directories_by_page[index] = _parse_exif(record.metadata.exif)[1]
            if page.samplesperpixel > 1:
                options |= {"planarconfig": page.planarconfig, "extrasamples": page.extrasamples or None}
            tiff.write(
                pixels,
                tile=page.tile,
                volumetric=page.imagedepth > 1,
                compression=page.compression if page.compression in _FLOAT_COMPRESSIONS else None,
                resolution=tuple(page.tags.valueof(code, (1, 1)) for code in (282, 283)),
                resolutionunit=page.resolutionunit,
                metadata=None,
                software=False,
                extratags=_copy_tags(page, index in replacements)
                + _build_placeholder_tags(directories_by_page.get(index, {}), is_bigtiff),
                **options,
            )
    if any(directories_by_page.values()):
        _append_directories(path, directories_by_page)

"""Grouping the pages of a TIFF file into records, and interpreting their tags."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from striate.exceptions import InvalidInputError
from striate.io.exif import ORIENTATION_TAG
from striate.io.record import COLOR_SAMPLE_COUNTS, ExtraSample, ImageRecord, Photometric, RecordHeader

_PHOTOMETRICS: dict[int, Photometric] = {
    PHOTOMETRIC.MINISWHITE: "miniswhite",
    PHOTOMETRIC.MINISBLACK: "minisblack",
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.PALETTE: "palette",
    PHOTOMETRIC.SEPARATED: "cmyk",
}
EXTRA_SAMPLES: tuple[ExtraSample, ...] = ("data", "premultiplied", "straight")
"""In the order of their values in the ExtraSamples tag."""
GDAL_NODATA_TAG = 42113
_COLORMAP_TAG = 320


@dataclass(frozen=True)
class PageGroup:
    """The pages of one record. Their arrays, stacked and reshaped, are its pixels."""

    pages: list[Any]
    header: RecordHeader
    template: ImageRecord
    """The record without its pixels."""
    data_offset: int | None = None
    """The offset of the pixels in the file, if they are uncompressed and contiguous."""


def open_tiff(path: Path, mode: Any = "r") -> tifffile.TiffFile:
    """Open a file without following its links: each file of a multi-file OME set holds only its own pages."""
    return tifffile.TiffFile(path, mode=mode, _multifile=False)


def group_pages(tiff: tifffile.TiffFile, name: Path) -> list[PageGroup]:
    """Return the records in page order. Only pages that are tagged as thumbnails, levels or masks are left out."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
        raise EOFError("its list of pages is incomplete")
    tiff.pages.cache = True
    groups: list[PageGroup] = []
    described_offsets = set()
    # tifffile's generic series reorder pages by shape, and take a smaller page for a pyramid level.
    has_description = bool(tiff.flags - {"uniform"})
    for series in tiff.series if has_description else ():
        if _is_described(series, tiff):
            described_offsets |= {page.offset for page in series if page is not None}
            if not groups or not series.keyframe.is_reduced:
                groups.append(_build_series_group(series, name))
    if tiff.is_imagej and (tiff.imagej_metadata or {}).get("images", 1) > len(tiff.pages) == 1 and not groups:
        raise EOFError("it holds fewer images than its description declares")
    all_pages = [tiff.pages[index] for index in range(len(tiff.pages))]
    pages = [page.aspage() for page in all_pages if page.offset not in described_offsets]
    full_pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
    for _, run in groupby(enumerate(full_pages if full_pages or groups else pages[:1]), _get_run_key):
        groups.append(_build_page_group([page for _, page in run], name))
    for group in groups:
        _check_extent(group, tiff.filehandle.size)
    return sorted(groups, key=lambda group: group.pages[0].treeindex)


def _is_described(series: Any, tiff: tifffile.TiffFile) -> bool:
    """Return whether the file's own metadata gives the axes of `series`, and all of its pages are in this file."""
    return (
        series.kind not in ("generic", "uniform")
        and series.axes.count("Y") == series.axes.count("X") == 1
        and all(page is not None and page.parent is tiff for page in series)
        and (series.is_truncated or series.size == len(series) * series.keyframe.size)
    )


def _get_run_key(numbered_page: tuple[int, Any]) -> tuple[Any, ...]:
    """Return a key that is equal for consecutive pages whose values have the same layout and meaning."""
    number, page = numbered_page
    tags = [page.tags.valueof(code) for code in (ORIENTATION_TAG, GDAL_NODATA_TAG)]
    colormap = np.asarray(page.tags.valueof(_COLORMAP_TAG, 0)).tobytes()
    layout = page.shape, page.axes, page.dtype, page.bitspersample, page.photometric, page.extrasamples
    return page.index - number, *layout, *tags, colormap


def _build_page_group(pages: list[Any], name: Path) -> PageGroup:
    first = pages[0]
    if len(pages) == 1:
        return _build_group(pages, first.shape, first.axes, name)
    return _build_group(pages, (len(pages), *first.shape), f"I{first.axes}", name)


def _build_series_group(series: Any, name: Path) -> PageGroup:
    page = series.keyframe
    axes = series.axes
    if "S" in page.axes and "S" not in axes and series.shape[-page.ndim :] == page.shape:
        sample_axis = page.axes.index("S") - page.ndim
        has_alpha = any(page.extrasamples)
        if has_alpha or (page.photometric not in (0, 1) and axes[sample_axis] not in "TZ"):
            axes = axes[: -page.ndim] + page.axes  # A description says C where the tags say colour or alpha.
    return _build_group(list(series), series.shape, axes, name, series.dataoffset)


def _build_group(
    pages: list[Any], shape: tuple[int, ...], axes: str, name: Path, data_offset: int | None = None
) -> PageGroup:
    page = pages[0].keyframe
    if page.dtype is None or page.dtype.kind not in "biuf":
        raise InvalidInputError(f"{name} holds samples that are not real numbers; save integers or floats.")
    sample_count = shape[axes.index("S")] if "S" in axes else 1
    template = _describe_page(page, axes, sample_count, name)
    return PageGroup(pages, RecordHeader(shape, axes, page.dtype, len(template.image_samples)), template, data_offset)


def _describe_page(page: Any, axes: str, sample_count: int, name: Path) -> ImageRecord:
    # An absent tag reads as min-is-white, but such files are written as min-is-black.
    code = page.photometric if "PhotometricInterpretation" in page.tags else PHOTOMETRIC.MINISBLACK
    if code == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
        code = PHOTOMETRIC.RGB
    if code not in _PHOTOMETRICS:
        raise InvalidInputError(f"{name} stores its colours as {getattr(code, 'name', code)}; save it as RGB.")
    photometric = _PHOTOMETRICS[code] if sample_count >= COLOR_SAMPLE_COUNTS[_PHOTOMETRICS[code]] else "minisblack"
    extra_count = sample_count - COLOR_SAMPLE_COUNTS[photometric]
    extra_samples = [EXTRA_SAMPLES[kind] if kind in (1, 2) else EXTRA_SAMPLES[0] for kind in page.extrasamples]
    if photometric == "rgb" and extra_count == 1 and not extra_samples:
        extra_samples = ["straight"]
    depth = page.bitspersample
    is_packed = page.dtype.kind == "u" and isinstance(depth, int) and depth < 8 * page.dtype.itemsize
    orientation = page.tags.valueof(ORIENTATION_TAG)
    record = ImageRecord(
        np.empty(0),
        axes,
        photometric,
        tuple((extra_samples + [EXTRA_SAMPLES[0]] * extra_count)[:extra_count]),
        max_value=2**depth - 1 if is_packed else None,
        orientation=int(orientation) if orientation in range(1, 9) else 1,
    )
    if photometric == "palette":
        record = replace(record, palette=_read_palette(page), palette_is_lookup_table=page.parent.is_imagej)
    with suppress(TypeError, ValueError, AttributeError):
        record = replace(record, nodata=float(page.tags.valueof(GDAL_NODATA_TAG).replace(",", ".")))
    return record


def _read_palette(page: Any) -> np.ndarray:
    """Return the colour map, as uint8 if it holds 8-bit colours. Writers scale those by 1, 256 or 257."""
    colors = np.asarray(page.colormap).T
    for scale in (1, 257, 256):
        if not (colors % scale).any() and int(colors.max()) < 256 * scale:
            return (colors // scale).astype(np.uint8)
    return colors


def iterate_segments(page: Any) -> Iterator[tuple[int, int]]:
    """Yield the offset and the byte count of each strip or tile that is stored."""
    for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True):
        if offset and count:
            yield offset, count


def _check_extent(group: PageGroup, file_size: int) -> None:
    """Raise if pixels lie beyond the end of the file. tifffile would fill them with zeros."""
    if group.data_offset is not None:
        end = group.data_offset + math.prod(group.header.shape) * group.header.dtype.itemsize
    else:
        end = 0
        for page in group.pages:
            if len(page.dataoffsets) < math.prod(page.keyframe.chunked) and not page.keyframe.is_contiguous:
                raise EOFError("a page lists too few strips or tiles")
            if page.is_final and page.dataoffsets[0]:
                end = max(end, page.dataoffsets[0] + page.nbytes)
            else:
                end = max([end, *(offset + count for offset, count in iterate_segments(page))])
    if end > file_size:
        raise EOFError(f"it holds {file_size} of the {end} bytes that its tags declare")

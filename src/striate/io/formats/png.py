"""PNG and animated PNG. imagecodecs codes the pixels; every other chunk is copied byte for byte."""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import IO

import imagecodecs
import numpy as np

from striate.io.conversion import expand_palette
from striate.io.exif import EXIF_PREFIX, build_exif, read_orientation
from striate.io.formats.base import ImageFile, convert_to_single_plane
from striate.io.record import ImageMetadata, ImageRecord, RecordHeader

Chunk = tuple[bytes, bytes]
"""A chunk's type and body."""

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY = 0
_PALETTE = 3
_SAMPLE_COUNTS = {_GREY: 1, 2: 3, _PALETTE: 1, 4: 2, 6: 4}
_COLOR_TYPES = {1: _GREY, 2: 4, 3: 2, 4: 6}
_PACKED_DEPTHS = {1: 1, 3: 2, 15: 4}
# The first row, first column, row step and column step of each interlacing pass.
_ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
_FRAME_CONTROL = struct.Struct(">IIIIIHHBB")
_DISPOSE_BACKGROUND = 1
_DISPOSE_PREVIOUS = 2
_XMP_KEYWORD = b"XML:com.adobe.xmp\0"
_INCHES_PER_METRE = 1 / 0.0254
_MAX_CHUNK_BYTES = 1 << 30
_MAX_PROFILE_BYTES = 1 << 27
_COMPRESSION_LEVEL = 3


@dataclass(frozen=True)
class _Layout:
    """The IHDR chunk."""

    width: int
    height: int
    depth: int
    color_type: int
    interlace: int = 0

    def pack(self) -> bytes:
        return struct.pack(">IIBBxxB", self.width, self.height, self.depth, self.color_type, self.interlace)


def _compute_checksum(kind: bytes, body: bytes) -> int:
    return imagecodecs.deflate_crc32(body, zlib.crc32(kind))  # Ten times as fast as zlib's.


def _pack_chunks(chunks: Sequence[Chunk]) -> bytes:
    parts = [_SIGNATURE]
    for kind, body in chunks:
        parts += [struct.pack(">I", len(body)), kind, body, struct.pack(">I", _compute_checksum(kind, body))]
    return b"".join(parts)


def _iterate_chunks(file: IO[bytes], only: tuple[bytes, ...] | None = None) -> Iterator[Chunk]:
    """Yield the chunks up to IEND. With `only`, chunks of other types are not read and have an empty body."""
    size = file.seek(0, os.SEEK_END)
    file.seek(len(_SIGNATURE))
    while file.tell() < size:
        length, kind = struct.unpack(">I4s", file.read(8))
        if file.tell() + length + 4 > size:
            raise EOFError("it ends inside a chunk")
        if only is not None and kind not in only:
            file.seek(length + 4, os.SEEK_CUR)
            yield kind, b""
        else:
            body = file.read(length)
            checksum = int.from_bytes(file.read(4))
            is_critical = kind[:1].isupper() or kind in (b"fdAT", b"fcTL")
            if is_critical and checksum != _compute_checksum(kind, body):
                raise ValueError(f"its {kind.decode('latin-1')} chunk has a wrong checksum")
            yield kind, body
        if kind == b"IEND":
            return


def _decode_pixels(layout: _Layout, parts: Sequence[bytes]) -> np.ndarray:
    """Decode stored values. libpng sees a palette image as grey and no other chunk, so it converts nothing."""
    layout = replace(layout, color_type=_GREY) if layout.color_type == _PALETTE else layout
    chunks = [(b"IHDR", layout.pack()), *((b"IDAT", part) for part in parts), (b"IEND", b"")]
    pixels = imagecodecs.png_decode(_pack_chunks(chunks))
    return pixels >> (8 - layout.depth) if layout.depth < 8 else pixels


def _encode_pixels(layout: _Layout, pixels: np.ndarray) -> list[bytes]:
    """Return the bodies of the IDAT chunks."""

    def encode_pass(values: np.ndarray) -> bytes:
        if layout.depth < 8:  # Packed rows are filtered exactly as 8-bit grey rows are.
            bits = np.unpackbits(values[..., None], axis=-1)[..., 8 - layout.depth :]
            values = np.packbits(bits.reshape(len(values), -1), axis=-1)
        encoded = imagecodecs.png_encode(np.ascontiguousarray(values), level=_COMPRESSION_LEVEL)
        return b"".join(body for kind, body in _iterate_chunks(BytesIO(encoded)) if kind == b"IDAT")

    if layout.interlace:
        passes = [pixels[row::row_step, column::column_step] for row, column, row_step, column_step in _ADAM7]
        rows = b"".join(zlib.decompress(encode_pass(values)) for values in passes if values.size)
        data = zlib.compress(rows, _COMPRESSION_LEVEL)
    else:
        data = encode_pass(pixels)
    return [data[start : start + _MAX_CHUNK_BYTES] for start in range(0, len(data), _MAX_CHUNK_BYTES)]


def _blend_over(canvas: np.ndarray, frame: ImageRecord) -> np.ndarray:
    """Composite an animation frame over the region of the canvas that it covers."""
    if frame.palette is not None:
        is_visible = expand_palette(frame).pixels[..., 3] > 0 if frame.palette.shape[1] == 4 else True
        return np.where(is_visible, frame.pixels, canvas)
    if not frame.extra_samples:
        mask = frame.compute_mask()
        return frame.pixels if mask is None else np.where(mask, frame.pixels, canvas)
    opaque = np.iinfo(canvas.dtype).max
    front = frame.pixels[..., -1:] / opaque
    back = canvas[..., -1:] / opaque * (1 - front)
    color = (frame.pixels[..., :-1] * front + canvas[..., :-1] * back) / np.maximum(front + back, 1e-12)
    blended = np.rint(np.concatenate([color, (front + back) * opaque], axis=-1))
    return np.where(front > 0, blended, canvas)


class PngFile(ImageFile):
    """One record, with a T axis if animated. A default image that is not part of the animation comes first."""

    trailer = b"IEND"

    def _read_headers(self) -> list[RecordHeader]:
        self._frame_count = 0
        has_still_image = True
        with self.absolute_path.open("rb") as file:
            chunks = _iterate_chunks(file, only=(b"IHDR", b"acTL"))
            self._layout = layout = _Layout(*struct.unpack(">IIBBxxB", next(chunks)[1]))
            for kind, body in chunks:
                if kind == b"IDAT":
                    break
                if kind == b"acTL":
                    self._frame_count = int.from_bytes(body[:4])
                if kind == b"fcTL":
                    has_still_image = False
        sample_count = _SAMPLE_COUNTS[layout.color_type]
        shape = (layout.height, layout.width, *((sample_count,) if sample_count > 1 else ()))
        still = RecordHeader(shape, "YXS"[: len(shape)], np.dtype(np.uint16 if layout.depth == 16 else np.uint8))
        if not self._frame_count:
            return [still]
        animation = replace(still, shape=(self._frame_count, *shape), axes=f"T{still.axes}")
        self._check_memory([animation])
        return [still, animation] if has_still_image else [animation]

    def _read_chunks(self, only: tuple[bytes, ...] | None = None) -> list[Chunk]:
        with self.absolute_path.open("rb") as file:
            return list(_iterate_chunks(file, only))

    def _build_record(self, pixels: np.ndarray, bodies: dict[bytes, bytes]) -> ImageRecord:
        layout = self._layout
        record = replace(
            ImageRecord.from_array(pixels),
            max_value=2**layout.depth - 1 if layout.depth < 8 else None,
            orientation=read_orientation(bodies.get(b"eXIf", b"").removeprefix(EXIF_PREFIX)),
        )
        transparency = bodies.get(b"tRNS", b"")
        if layout.color_type == _PALETTE:
            palette = np.frombuffer(bodies[b"PLTE"], np.uint8).reshape(-1, 3)
            if transparency:
                alpha = np.frombuffer(transparency.ljust(len(palette), b"\xff"), np.uint8)[: len(palette)]
                palette = np.column_stack([palette, alpha])
            return replace(record, photometric="palette", palette=palette)
        if not record.extra_samples and len(transparency) == 2 * record.sample_count:
            return replace(record, transparent_color=tuple(np.frombuffer(transparency, ">u2").tolist()))
        return record

    def _read_record(self, index: int) -> ImageRecord:
        chunks = self._read_chunks((b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"fcTL", b"fdAT"))
        bodies = dict(chunks)
        if self.headers[index].axes[0] != "T":
            parts = [body for kind, body in chunks if kind == b"IDAT"]
            return self._build_record(_decode_pixels(self._layout, parts), bodies)
        frames: list[tuple[bytes, list[bytes]]] = []
        for kind, body in chunks:
            if kind == b"fcTL":
                frames.append((body, []))
            elif frames and kind in (b"IDAT", b"fdAT"):
                frames[-1][1].append(body[4:] if kind == b"fdAT" else body)
        if len(frames) != self._frame_count:
            raise EOFError(f"it holds {len(frames)} of its {self._frame_count} frames")
        return self._composite_frames(self.headers[index], frames, bodies)

    def _composite_frames(
        self, header: RecordHeader, frames: Sequence[tuple[bytes, list[bytes]]], bodies: dict[bytes, bytes]
    ) -> ImageRecord:
        """Return the canvas as it is displayed after each frame. A stored frame may cover only part of it."""
        pixels = np.empty(header.shape, header.dtype)
        record = self._build_record(pixels[0], bodies)
        background = record.transparent_color or 0
        if record.palette is not None and record.palette.shape[1] == 4:
            background = int(record.palette[:, 3].argmin())
        canvas = np.full_like(pixels[0], background)
        for output, (control, parts) in zip(pixels, frames, strict=True):
            _, width, height, left, top, _, _, disposal, blends = _FRAME_CONTROL.unpack(control)
            region = np.s_[top : top + height, left : left + width]
            if canvas[region].shape[:2] != (height, width):
                raise ValueError("a frame extends beyond the canvas")
            frame = replace(record, pixels=_decode_pixels(replace(self._layout, width=width, height=height), parts))
            output[:] = canvas
            output[region] = _blend_over(canvas[region], frame) if blends else frame.pixels
            if disposal != _DISPOSE_PREVIOUS:
                canvas[region] = background if disposal == _DISPOSE_BACKGROUND else output[region]
        return replace(record, pixels=pixels, axes=header.axes)

    def _read_metadata(self, index: int) -> ImageMetadata:
        metadata = ImageMetadata()
        for kind, body in self._read_chunks((b"eXIf", b"iCCP", b"pHYs", b"iTXt")):
            with suppress(zlib.error, struct.error, IndexError):  # A damaged ancillary chunk is ignored.
                if kind == b"eXIf":
                    metadata = replace(metadata, exif=body.removeprefix(EXIF_PREFIX))
                elif kind == b"iCCP":
                    profile = zlib.decompressobj().decompress(body.partition(b"\0")[2][1:], _MAX_PROFILE_BYTES)
                    metadata = replace(metadata, icc_profile=profile)
                elif kind == b"pHYs" and body[8] == 1:
                    x, y = struct.unpack_from(">II", body)
                    metadata = replace(metadata, dpi=(x / _INCHES_PER_METRE, y / _INCHES_PER_METRE))
                elif kind == b"iTXt" and body.startswith(_XMP_KEYWORD + b"\0\0"):
                    metadata = replace(metadata, xmp=body[len(_XMP_KEYWORD) + 2 :].split(b"\0", 2)[2])
        return metadata

    def write_copy(self, path: Path, records: Sequence[ImageRecord]) -> None:
        """Each frame keeps its delay, and is stored whole because its changes are no longer local."""
        layout = self._layout
        planes = (record.select_plane(index).pixels for record in records for index in range(record.header.plane_count))
        chunks: list[Chunk] = []
        sequence_number = 0
        needs_data = True
        for kind, body in self._read_chunks():
            if kind == b"fcTL" and self._frame_count:
                delay = _FRAME_CONTROL.unpack(body)[5:7]
                control = _FRAME_CONTROL.pack(sequence_number, layout.width, layout.height, 0, 0, *delay, 0, 0)
                chunks.append((kind, control))
                sequence_number += 1
                needs_data = True
            elif kind not in (b"IDAT", b"fdAT"):
                chunks.append((kind, body))
            elif needs_data:
                for part in _encode_pixels(layout, next(planes)):
                    chunks.append((kind, sequence_number.to_bytes(4) + part if kind == b"fdAT" else part))
                    sequence_number += kind == b"fdAT"
                needs_data = False
        path.write_bytes(_pack_chunks(chunks if chunks[-1][0] == b"IEND" else [*chunks, (b"IEND", b"")]))

    @classmethod
    def convert_records(cls, records: Sequence[ImageRecord]) -> list[ImageRecord]:
        first = records[0]
        holds_palette = first.palette is not None and first.palette.itemsize == first.pixels.itemsize == 1
        sample_counts = {"uint8": (1, 2, 3, 4), "uint16": (1, 2, 3, 4)}
        record = convert_to_single_plane(records, sample_counts, holds_palette=holds_palette)
        if record.max_value in _PACKED_DEPTHS and record.sample_count > 1:  # Only one sample a pixel can be packed.
            record = replace(record, pixels=record.pixels * (255 // record.max_value), max_value=None)
        return [record]

    @classmethod
    def write_new(cls, path: Path, records: Sequence[ImageRecord]) -> None:
        [record] = records
        metadata = record.metadata
        height, width = record.pixels.shape[:2]
        depth = 16 if record.pixels.itemsize == 2 else _PACKED_DEPTHS.get(record.max_value or 0, 8)
        layout = _Layout(
            width, height, depth, _COLOR_TYPES[record.sample_count] if record.palette is None else _PALETTE
        )
        chunks = [(b"IHDR", layout.pack())]
        if metadata.icc_profile:
            chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc_profile)))
        if record.palette is not None:
            chunks.append((b"PLTE", record.palette[: 2**depth, :3].tobytes()))
            if record.palette.shape[1] == 4:
                chunks.append((b"tRNS", record.palette[: 2**depth, 3].tobytes()))
        if metadata.dpi:
            resolution = (min(round(dpi * _INCHES_PER_METRE), 2**31 - 1) for dpi in metadata.dpi)
            chunks.append((b"pHYs", struct.pack(">IIB", *resolution, 1)))
        if exif := build_exif(record):
            chunks.append((b"eXIf", exif))
        if metadata.xmp:
            chunks.append((b"iTXt", _XMP_KEYWORD + bytes(4) + metadata.xmp))
        chunks += [(b"IDAT", part) for part in _encode_pixels(layout, record.pixels)]
        path.write_bytes(_pack_chunks([*chunks, (b"IEND", b"")]))

"""Video files, read with PyAV one frame at a time."""

import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from striate._validation import import_extra
from striate.io.formats.base import ImageFile, UnsupportedRecordError
from striate.io.record import ImageRecord, RecordHeader

# The EXIF orientation for each counterclockwise rotation of the display matrix, in degrees.
_ORIENTATIONS = {90: 8, 180: 3, 270: 6}
_VP8_SHOW_FRAME = 0x10  # Without this bit, a packet holds a reference frame that is never displayed.
_thread_state = threading.local()


class _Decoder:
    """An open video that decodes forwards, and seeks only if that saves work."""

    def __init__(self, file: "VideoFile") -> None:
        self.timestamps = file.timestamps
        self.process_id = os.getpid()
        self._file = file
        self._frames: Iterator[Any] | None = None
        self._frame: Any = None
        self._index = -1

    def _decode_from(self, keyframe: int) -> Iterator[Any]:
        with self._file.open_container() as container:
            stream = container.streams.video[0]
            stream.cctx.thread_count = 1  # The callers read several segments in parallel.
            if keyframe:
                container.seek(int(self.timestamps[keyframe]), stream=stream)
            yield from container.decode(stream)

    def _restart_decoding(self, keyframe: int) -> None:
        self._frames = self._decode_from(keyframe)
        self._index = -1

    def decode_frame(self, index: int) -> Any:
        """Return the first frame at or after the timestamp of `index`."""
        keyframes = self._file.keyframes
        rank = int(np.searchsorted(keyframes, index, "right")) - 1
        if self._frames is None or not keyframes[rank] - 1 <= self._index <= index:
            self._restart_decoding(keyframes[rank])
        while self._index < index:
            is_first = self._index < 0
            self._frame = next(self._frames, None)  # type: ignore[arg-type]
            if self._frame is not None and not self._file.has_timestamps:
                self._index += 1
            elif self._frame is not None:
                self._index = int(np.searchsorted(self.timestamps, self._frame.pts))
            if is_first and rank and (self._frame is None or self._index > index):
                rank -= 1  # A container without an index may seek past the keyframe.
                self._restart_decoding(keyframes[rank])
            elif self._frame is None:
                raise ValueError(f"frame {index} of {len(self.timestamps)} is missing")
        return self._frame


class VideoFile(ImageFile):
    """The first video stream of a file, as one record with axes TYX or TYXS.

    Each thread keeps the last video that it read open, so consecutive frames cost one decode each.
    """

    def open_container(self) -> Any:
        """Open the file. A playlist under a video's suffix cannot make FFmpeg use the network."""
        av = import_extra("av", "video", f"the video {self.path}")
        return av.open(str(self.absolute_path), container_options={"protocol_whitelist": "file"})

    def _read_headers(self) -> list[RecordHeader]:
        with self.open_container() as container:
            if not container.streams.video:
                raise ValueError("it has no video stream")
            stream = container.streams.video[0]
            self._index_packets(container, stream)
            pixel_format = stream.cctx.format
            self._size = {"height": stream.cctx.height, "width": stream.cctx.width}
        is_deep = pixel_format.components[0].bits > 8
        is_grey = pixel_format.name.startswith("gray")
        self._pixel_format = (("rgb24", "rgb48le"), ("gray", "gray16le"))[is_grey][is_deep]
        shape = (len(self.timestamps), *self._size.values(), *(() if is_grey else (3,)))
        return [RecordHeader(shape, "TYXS"[: len(shape)], np.dtype(np.uint16 if is_deep else np.uint8))]

    def _index_packets(self, container: Any, stream: Any) -> None:
        """List the timestamps of the frames and the indices of the keyframes. A file without them cannot seek."""
        timestamps: list[Any] = []
        keyframe_timestamps = []
        is_vp8 = stream.cctx.name == "vp8"
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise ValueError(f"frame {len(timestamps)} is incomplete")
            if packet.size and not packet.is_discard and (not is_vp8 or memoryview(packet)[0] & _VP8_SHOW_FRAME):
                timestamps.append(packet.pts)
                keyframe_timestamps += [packet.pts] * packet.is_keyframe
        if not timestamps:
            raise ValueError("it has no frames")
        # AVI stores decoding times only, which differ from presentation times if frames are reordered.
        is_reordered = container.format.name == "avi" and stream.cctx.has_b_frames
        self.has_timestamps = None not in timestamps and len(set(timestamps)) == len(timestamps) and not is_reordered
        self.timestamps = np.sort(timestamps) if self.has_timestamps else np.arange(self._count_decoded_frames())
        indices = np.searchsorted(self.timestamps, keyframe_timestamps if self.has_timestamps else [])
        self.keyframes = np.union1d([0], indices)

    def _count_decoded_frames(self) -> int:
        with self.open_container() as container:
            return sum(1 for _ in container.decode(video=0))

    def _read_plane(self, record_index: int, plane_index: int) -> ImageRecord:
        decoder = getattr(_thread_state, "decoder", None)
        _thread_state.decoder = None  # A decoder that raised is not reused.
        if decoder is None or decoder.timestamps is not self.timestamps or decoder.process_id != os.getpid():
            decoder = _Decoder(self)
        frame = decoder.decode_frame(plane_index)
        if plane_index + 1 < len(self.timestamps):
            _thread_state.decoder = decoder
        pixels = frame.to_ndarray(format=self._pixel_format, threads=1, **self._size)
        orientation = _ORIENTATIONS.get(frame.rotation % 360, 1)
        return replace(ImageRecord.from_array(pixels), orientation=orientation)

    def _read_record(self, index: int) -> ImageRecord:
        planes = [self._read_plane(index, plane_index).pixels for plane_index in range(len(self.timestamps))]
        return ImageRecord.from_array(np.stack(planes), self.headers[index].axes)

    def write_copy(self, path: Path, records: Sequence[ImageRecord]) -> None:
        self.convert_records(records)

    @classmethod
    def convert_records(cls, records: Sequence[ImageRecord]) -> list[ImageRecord]:
        raise UnsupportedRecordError("new pixel values")

    @classmethod
    def write_new(cls, path: Path, records: Sequence[ImageRecord]) -> None:
        cls.convert_records(records)

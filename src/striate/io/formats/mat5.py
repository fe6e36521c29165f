"""The arrays of a version 5 MATLAB file, located by walking its element headers.

SciPy can only load a variable whole, and cannot write objects, strings or function handles back. Locating the data
elements checks sizes before any allocation, and lets a copy keep every other byte of every variable.
"""

import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from striate.io.formats.arrays import ArrayContainer, StoredArray

MAX_VARIABLE_BYTES = 2**32 - 2**20
_FILE_HEADER_BYTES = 128
_TAG_BYTES = 8
_MATRIX = 14
_COMPRESSED = 15
_STORAGE_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_CELL_CLASS = 1
_STRUCT_CLASS = 2
_SINGLE_CLASS = 7
_NUMERIC_CLASSES = {6: "f8", 7: "f4", 8: "i1", 9: "u1", 10: "i2", 11: "u2", 12: "i4", 13: "u4", 14: "i8", 15: "u8"}
_LOGICAL_FLAG = 0x0200
_COMPLEX_FLAG = 0x0800
_SUBSYSTEM_OFFSET = slice(116, 124)
_READ_BYTES = 1 << 16


@dataclass(frozen=True)
class _Variable:
    """A top-level element. If it is compressed, `start` and `end` delimit its tag and its zlib stream."""

    start: int
    end: int
    is_compressed: bool


@dataclass(frozen=True)
class _Location:
    """Where an array is, as offsets into the decompressed element of its variable."""

    variable: _Variable
    matrix_offsets: tuple[int, ...]
    """The tag of each enclosing matrix element, ending with the array's own."""
    tag_offset: int
    data_offset: int
    end_offset: int
    storage_dtype: np.dtype


class _ElementStream:
    """Forward reads through one variable. Skipped bytes are decompressed only if a later read needs it."""

    def __init__(self, file: IO[bytes], variable: _Variable, byte_order: str) -> None:
        self.variable = variable
        self.byte_order = byte_order
        self.offset = 0
        self._file = file
        self._decompressor = zlib.decompressobj()
        self._decompressed_count = 0
        file.seek(variable.start + _TAG_BYTES)

    def _decompress(self, count: int) -> bytes:
        parts = []
        while count:
            data = self._decompressor.unconsumed_tail or self._file.read(_READ_BYTES)
            parts.append(self._decompressor.decompress(data, count))
            if not parts[-1] and (not data or self._decompressor.eof):
                raise EOFError("a compressed variable ends early")
            count -= len(parts[-1])
            self._decompressed_count += len(parts[-1])
        return b"".join(parts)

    def read_bytes(self, count: int) -> bytes:
        if self.variable.is_compressed:
            while self._decompressed_count < self.offset:
                self._decompress(min(self.offset - self._decompressed_count, 16 * _READ_BYTES))
            data = self._decompress(count)
        else:
            self._file.seek(self.variable.start + self.offset)
            data = self._file.read(min(count, self.variable.end - self.variable.start))
        self.offset += count
        return data

    def read_tag(self) -> tuple[int, int, int]:
        """Return an element's type, its byte count and the offset after its padding. Stop at its data."""
        (word,) = struct.unpack(f"{self.byte_order}I", self.read_bytes(4))
        if word >> 16:  # The small format packs the type and the count into one word.
            return word & 0xFFFF, word >> 16, self.offset + 4
        (count,) = struct.unpack(f"{self.byte_order}I", self.read_bytes(4))
        return word, count, self.offset + count + -count % 8

    def read_element(self) -> bytes:
        _, count, end = self.read_tag()
        data = self.read_bytes(count)
        self.offset = end
        return data

    def read_integers(self) -> list[int]:
        return np.frombuffer(self.read_element(), f"{self.byte_order}u4").tolist()


def _walk_matrix(stream: _ElementStream, name: str | None, parents: tuple[int, ...]) -> Iterator[StoredArray]:
    """Yield the real numeric arrays in the matrix element at the stream's offset, and move past that element."""
    offsets = (*parents, stream.offset)
    element_type, byte_count, end = stream.read_tag()
    if element_type != _MATRIX:
        raise ValueError(f"it has an element of type {element_type} where an array belongs")
    flags = stream.read_integers()[0] if byte_count else 0
    array_class = flags & 0xFF
    if array_class in (_CELL_CLASS, _STRUCT_CLASS, *_NUMERIC_CLASSES) and not flags & _COMPLEX_FLAG:
        shape = tuple(stream.read_integers())
        stored_name = stream.read_element().decode("latin-1")
        name = stored_name if name is None else name
        if array_class in _NUMERIC_CLASSES:
            tag_offset = stream.offset
            storage_type, data_bytes, data_end = stream.read_tag()
            storage_dtype = np.dtype(stream.byte_order + _STORAGE_TYPES[storage_type])
            if data_bytes != math.prod(shape) * storage_dtype.itemsize:
                raise ValueError(f"{name} has {data_bytes} bytes for the shape {shape}")
            location = _Location(stream.variable, offsets, tag_offset, stream.offset, data_end, storage_dtype)
            dtype = np.dtype(bool if flags & _LOGICAL_FLAG else _NUMERIC_CLASSES[array_class])
            if name:  # The unnamed variable holds the data of objects.
                yield StoredArray(name, shape, dtype, location)
        else:
            child_names = (
                [name] if array_class == _CELL_CLASS else [f"{name}.{field}" for field in _read_fields(stream)]
            )
            for _ in range(math.prod(shape) if child_names else 0):
                for child_name in child_names:
                    yield from _walk_matrix(stream, child_name, offsets)
    stream.offset = end


def _read_fields(stream: _ElementStream) -> list[str]:
    [length] = stream.read_integers()
    names = stream.read_element().decode("latin-1")
    return [names[start : start + length].partition("\0")[0] for start in range(0, len(names), length or 1)]


class Mat5Container(ArrayContainer):
    """MATLAB stores whole-number doubles in narrow integer types; the class, not the storage, gives the dtype."""

    def list_arrays(self) -> list[StoredArray]:
        self._variables: list[_Variable] = []
        arrays: list[StoredArray] = []
        with self.path.open("rb") as file:
            self._byte_order = "<" if file.read(_FILE_HEADER_BYTES).endswith(b"IM") else ">"
            size = file.seek(0, os.SEEK_END)
            start = _FILE_HEADER_BYTES
            while start < size or not self._variables:
                file.seek(start)
                element_type, count = struct.unpack(f"{self._byte_order}II", file.read(_TAG_BYTES))
                variable = _Variable(start, start + _TAG_BYTES + count, element_type == _COMPRESSED)
                if variable.end > size:
                    raise EOFError("it ends inside a variable")
                arrays += _walk_matrix(_ElementStream(file, variable, self._byte_order), None, ())
                self._variables.append(variable)
                start = variable.end
        return arrays

    def _read_element(self, variable: _Variable) -> np.ndarray:
        """Return the bytes of a variable's matrix element."""
        stored = np.memmap(self.path, np.uint8, "r", variable.start, (variable.end - variable.start,))
        return np.frombuffer(zlib.decompress(stored[_TAG_BYTES:].data), np.uint8) if variable.is_compressed else stored

    def read_array(self, array: StoredArray, get_block: Callable[..., np.ndarray]) -> np.ndarray:
        location: _Location = array.location
        if len(location.matrix_offsets) > 1:
            element = get_block(location.variable, lambda: self._read_element(location.variable))
        else:
            element = self._read_element(location.variable)
        data = element[location.data_offset :][: math.prod(array.shape) * location.storage_dtype.itemsize]
        stored = data.view(location.storage_dtype).reshape(array.shape, order="F")
        if stored.dtype == array.dtype and (len(location.matrix_offsets) == 1 or not isinstance(stored, np.memmap)):
            return stored
        return np.array(stored, array.dtype)  # A map for each cell would exhaust the file descriptors.

    def _replace_arrays(self, variable: _Variable, replacements: list[tuple[StoredArray, np.ndarray]]) -> bytes:
        """Return the variable with new data elements, and with the byte counts of the enclosing elements updated."""
        element = bytearray(self._read_element(variable).data)
        word = struct.Struct(f"{self._byte_order}I")
        storage_types = {np.dtype(code).name: number for number, code in _STORAGE_TYPES.items()}
        data_elements = []
        for array, values in replacements:
            location: _Location = array.location
            if values.dtype.name != array.dtype.name:
                flags_offset = location.matrix_offsets[-1] + 2 * _TAG_BYTES
                (flags,) = word.unpack_from(element, flags_offset)
                word.pack_into(element, flags_offset, flags & ~(0xFF | _LOGICAL_FLAG) | _SINGLE_CLASS)
            dtype = np.dtype(np.uint8 if values.dtype.kind == "b" else values.dtype).newbyteorder(self._byte_order)  # type: ignore[arg-type]
            data = values.astype(dtype, copy=False).tobytes("F")
            data = word.pack(storage_types[dtype.name]) + word.pack(len(data)) + data + bytes(-len(data) % 8)
            growth = len(data) - (location.end_offset - location.tag_offset)
            for offset in location.matrix_offsets:
                word.pack_into(element, offset + 4, word.unpack_from(element, offset + 4)[0] + growth)
            data_elements.append((location, data))
        parts: list[bytes | bytearray] = []
        offset = 0
        for location, data in sorted(data_elements, key=lambda item: item[0].tag_offset):
            parts += [element[offset : location.tag_offset], data]
            offset = location.end_offset
        result = b"".join([*parts, element[offset:]])
        if variable.is_compressed:
            result = zlib.compress(result, 3)
            return word.pack(_COMPRESSED) + word.pack(len(result)) + result
        return result

    def write_copy(self, path: Path, replacements: Sequence[tuple[StoredArray, np.ndarray]]) -> None:
        with self.path.open("rb") as source, path.open("wb") as target:
            header = source.read(_FILE_HEADER_BYTES)
            target.write(header)
            (subsystem_start,) = struct.unpack(f"{self._byte_order}Q", header[_SUBSYSTEM_OFFSET])
            for variable in self._variables:
                if variable.start == subsystem_start:  # The file header points to the data of objects.
                    new_start = target.tell()
                    target.seek(_SUBSYSTEM_OFFSET.start)
                    target.write(struct.pack(f"{self._byte_order}Q", new_start))
                    target.seek(new_start)
                source.seek(variable.start)
                if changed := [item for item in replacements if item[0].location.variable == variable]:
                    target.write(self._replace_arrays(variable, changed))
                else:
                    target.write(source.read(variable.end - variable.start))

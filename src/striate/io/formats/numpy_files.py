"""`.npy` and `.npz` files. Nothing is ever unpickled."""

import shutil
import zipfile
from collections.abc import Callable, Sequence
from copy import copy
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from striate.io.archive import HEADER
from striate.io.files import CheckedWriter
from striate.io.formats.arrays import DEFAULT_VARIABLE, ArrayContainer, ArrayFile, StoredArray
from striate.io.record import ImageRecord


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, whether the order is Fortran's, and the dtype."""
    if npy_format.read_magic(file) == (1, 0):
        return npy_format.read_array_header_1_0(file)
    return npy_format.read_array_header_2_0(file)


def _write_array(file: IO[bytes], values: np.ndarray, array: StoredArray | None = None) -> None:
    """Write `values` with the byte order and memory order of `array`."""
    if array is not None:
        dtype = np.dtype(array.dtype.str[0] + values.dtype.str[1:])
        values = np.asarray(values, dtype, order="F" if array.location else "C")
    npy_format.write_array(file, values, allow_pickle=False)


class _NpyContainer(ArrayContainer):
    is_memory_mapped = True

    def list_arrays(self) -> list[StoredArray]:
        with self.path.open("rb") as file:
            shape, is_fortran, dtype = _read_header(file)
            self._offset = file.tell()
        if dtype.hasobject:
            raise ValueError("it holds Python objects, which are never unpickled")
        return [StoredArray(self.path.stem, shape, dtype, is_fortran)]

    def read_array(self, array: StoredArray, get_block: Callable[..., np.ndarray]) -> np.ndarray:
        return np.memmap(self.path, array.dtype, "r", self._offset, array.shape, "F" if array.location else "C")

    def write_copy(self, path: Path, replacements: Sequence[tuple[StoredArray, np.ndarray]]) -> None:
        [(array, values)] = replacements
        with CheckedWriter(path) as file:
            _write_array(file, values, array)


class _NpzContainer(ArrayContainer):
    def list_arrays(self) -> list[StoredArray]:
        arrays = []
        with zipfile.ZipFile(self.path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            for name in [] if f"{HEADER}.npy" in names else names:
                with archive.open(name) as member:
                    shape, is_fortran, dtype = _read_header(member)
                arrays.append(StoredArray(name.removesuffix(".npy"), shape, dtype, is_fortran))
        return arrays

    def read_array(self, array: StoredArray, get_block: Callable[..., np.ndarray]) -> np.ndarray:
        with zipfile.ZipFile(self.path) as archive, archive.open(f"{array.name}.npy") as member:
            return npy_format.read_array(member, allow_pickle=False)

    def write_copy(self, path: Path, replacements: Sequence[tuple[StoredArray, np.ndarray]]) -> None:
        """The other members are copied as bytes, in their order and with their compression."""
        by_member_name = {f"{array.name}.npy": (values, array) for array, values in replacements}
        with zipfile.ZipFile(self.path) as source, zipfile.ZipFile(path, "w") as target:
            target.comment = source.comment
            for info in source.infolist():
                with target.open(copy(info), "w", force_zip64=True) as output:
                    if info.filename in by_member_name:
                        _write_array(output, *by_member_name[info.filename])
                    else:
                        with source.open(info) as member:
                            shutil.copyfileobj(member, output)


class NpyFile(ArrayFile):
    """One bare array, memory-mapped."""

    is_uncompressed = True

    @classmethod
    def open_container(cls, path: Path) -> ArrayContainer:
        return _NpyContainer(path)

    @classmethod
    def write_new(cls, path: Path, records: Sequence[ImageRecord]) -> None:
        with CheckedWriter(path) as file:
            _write_array(file, records[0].pixels)


class NpzFile(ArrayFile):
    """A zip archive of bare arrays. Only the chosen member is decoded."""

    @classmethod
    def open_container(cls, path: Path) -> ArrayContainer:
        return _NpzContainer(path)

    @classmethod
    def write_new(cls, path: Path, records: Sequence[ImageRecord]) -> None:
        with path.open("wb") as file:
            np.savez(file, allow_pickle=False, **{DEFAULT_VARIABLE: records[0].pixels})

"""MATLAB files. Versions 5 and 7.3 are different formats, each in a module of its own."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy.io import loadmat, savemat
from scipy.io.matlab import matfile_version

from striate.io.formats.arrays import DEFAULT_VARIABLE, ArrayContainer, ArrayFile, StoredArray
from striate.io.formats.base import UnsupportedRecordError
from striate.io.formats.mat5 import MAX_VARIABLE_BYTES, Mat5Container
from striate.io.record import ImageRecord


class _Mat4Container(ArrayContainer):
    """Version 4 holds only uncompressed matrices, so it is no larger in memory than on disk."""

    def list_arrays(self) -> list[StoredArray]:
        return [StoredArray(name, value.shape, value.dtype) for name, value in self._load_variables().items()]

    def _load_variables(self) -> dict[str, np.ndarray]:
        return loadmat(self.path, appendmat=False, spmatrix=False)

    def read_array(self, array: StoredArray, get_block: Callable[..., np.ndarray]) -> np.ndarray:
        return self._load_variables()[array.name]

    def write_copy(self, path: Path, replacements: Sequence[tuple[StoredArray, np.ndarray]]) -> None:
        with path.open("wb") as file:
            savemat(file, self._load_variables() | {array.name: values for array, values in replacements}, format="4")


class MatFile(ArrayFile):
    """Arrays in MATLAB's axis order, with the dtype of their class. Fields of structs have dotted names."""

    is_matlab = True

    @classmethod
    def open_container(cls, path: Path) -> ArrayContainer:
        with path.open("rb") as file:
            major_version, _ = matfile_version(file)
        if major_version == 2:
            from striate.io.formats.mat73 import Mat73Container

            return Mat73Container(path)
        return Mat5Container(path) if major_version == 1 else _Mat4Container(path)

    def check_copy(self, records: Sequence[ImageRecord]) -> None:
        if isinstance(self._container, Mat5Container):
            _check_size(records)

    @classmethod
    def convert_records(cls, records: Sequence[ImageRecord]) -> list[ImageRecord]:
        _check_size(records)
        if records[0].pixels.dtype.name == "float16":
            raise UnsupportedRecordError("float16 samples")
        return super().convert_records(records)

    @classmethod
    def write_new(cls, path: Path, records: Sequence[ImageRecord]) -> None:
        with path.open("wb") as file:
            savemat(file, {DEFAULT_VARIABLE: records[0].pixels})


def _check_size(records: Sequence[ImageRecord]) -> None:
    if sum(record.pixels.nbytes for record in records) > MAX_VARIABLE_BYTES:
        raise UnsupportedRecordError(f"a variable of more than {MAX_VARIABLE_BYTES / 1e9:.1f} GB")

"""Recognition of the files that striate writes, so that they are never read back as images."""

import os
import zipfile
from pathlib import Path
from typing import IO

from striate.io.archive import HEADER

NPY_TRAILER = b"\nstriate output\n"
"""Appended to a `.npy` output. NumPy reads only the bytes that the header declares."""
PNG_SOFTWARE = "striate"
"""The value of the `Software` text chunk of a saved figure."""

DIRECTORY_MARKER = ".striate-output"
"""An empty directory inside an output directory that lies within its own input directory."""

_MAT_SIGNATURES = ({"maps", "stride"}, {"basis_images", "filter_images", "whitening"})
_PNG_HEAD_BYTES = 256


def mark_npy_output(file: IO[bytes]) -> None:
    """Mark a `.npy` file as an output of striate. Call this after writing the last array element."""
    file.write(NPY_TRAILER)


def is_output_directory(directory: Path) -> bool:
    """Return whether `directory` holds denoised copies of the images of a directory that contains it."""
    return os.path.isdir(directory / DIRECTORY_MARKER)  # noqa: PTH112 - Never raises, on any version.


def is_striate_output(path: Path) -> bool:
    """Return whether `path` is a model, a checkpoint, an export, response maps or a figure.

    The result is False for an unreadable file, so that its reader reports the cause.
    """
    suffix = path.suffix.lower()
    try:
        if suffix not in (".npy", ".npz", ".mat", ".png") or not path.is_file():
            return False
        with path.open("rb") as file:
            if suffix == ".png":
                return b"tEXtSoftware\0" + PNG_SOFTWARE.encode() in file.read(_PNG_HEAD_BYTES)
            if suffix == ".npy":
                return _holds_response_maps(path, file)
            if suffix == ".npz":
                with zipfile.ZipFile(file) as archive:
                    return f"{HEADER}.npy" in archive.namelist()
            from scipy.io import whosmat

            names = {name for name, _, _ in whosmat(file)}
            return any(signature <= names for signature in _MAT_SIGNATURES)
    except Exception:  # Each parser raises its own types, and whosmat raises for version 7.3.
        return False


def _holds_response_maps(path: Path, file: IO[bytes]) -> bool:
    if path.name == "maps.npy" and b"'descr': '<f4', 'fortran_order': False" in file.read(64):
        return True  # The default output of release 0.1.0, which wrote no trailer.
    file.seek(-len(NPY_TRAILER), os.SEEK_END)
    return file.read() == NPY_TRAILER

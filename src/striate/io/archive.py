"""Arrays and a JSON header in one `.npz` file that needs no pickle."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from striate.exceptions import AccessDeniedError, InvalidInputError, MissingPathError
from striate.io.files import PathLike, expand_path, write_atomically
from striate.version import __version__

FORMAT_VERSION = 1
HEADER = "striate_header"


def write_archive(path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write `header` and `arrays` to `path` atomically."""
    text = json.dumps({"format_version": FORMAT_VERSION, "package_version": __version__, **header})
    members: dict[str, Any] = {HEADER: np.array(text), **arrays}
    with write_atomically(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **members)


def read_archive(path: PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the arrays. Nothing in the file is executed."""
    path = expand_path(path)
    if not path.is_file():
        raise MissingPathError(f"{path} is not a file; pass the .npz file of a saved model.")
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as members:
            arrays = dict(members)
        header = json.loads(str(arrays.pop(HEADER)))
        version = int(header["format_version"])
    except PermissionError as error:
        raise AccessDeniedError(f"{path} cannot be opened ({error.strerror}); make it readable.") from error
    except Exception as error:  # zipfile, zlib, NumPy and json each raise their own types.
        raise InvalidInputError(
            f"{path} is damaged, pickled or not a striate model file; restore it or fit the model again."
        ) from error
    if version > FORMAT_VERSION:
        raise InvalidInputError(
            f"{path} has format version {version} and this striate reads up to {FORMAT_VERSION}; "
            "upgrade striate to open it."
        )
    return header, arrays

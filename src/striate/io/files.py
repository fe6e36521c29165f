"""Output checks and atomic writes: a failed write never damages an existing file."""

import io
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from striate.exceptions import (
    AccessDeniedError,
    FileAccessError,
    InvalidInputError,
    OutputExistsError,
    format_parameter,
)

PathLike = str | os.PathLike[str]


def expand_path(path: PathLike) -> Path:
    """Return `path` with a leading `~` or `~user` expanded. A name such as `~scan.tif` is left as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises for an unknown user.


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _collect_input_ids(inputs: Iterable[PathLike]) -> dict[tuple[int, int], Path]:
    """Map the device and inode of each input file, and of each image under an input directory, to its path."""
    from striate.io.directories import list_image_files

    files = []
    for path in map(expand_path, inputs):
        files += list_image_files(path).files if path.is_dir() else [path]
    return {_get_file_id(file): file for file in files if file.exists()}


def check_outputs(paths: Iterable[PathLike], overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Raise if a path exists without `overwrite`, is an input or cannot be written. Nothing is created.

    `inputs` are files and directories. A directory protects every image file under it, even with `overwrite`.
    """
    outputs = [expand_path(path) for path in paths]
    existing = {path for path in outputs if os.path.exists(path)}  # noqa: PTH110 - Never raises, on any version.
    input_ids = _collect_input_ids(inputs) if existing else {}
    writable_directories = set()
    for path in outputs:
        if path in existing:
            if path.is_dir():
                raise FileAccessError(f"{path} is a directory; the output must be a file path.")
            if not path.is_file():
                raise FileAccessError(f"{path} is not a regular file; choose another output.")
            if _get_file_id(path) in input_ids:
                raise InvalidInputError(f"{path} is one of the inputs; choose another output.")
            if not overwrite:
                raise OutputExistsError(
                    f"{path} exists; pass {format_parameter('overwrite', True)} to replace it, "
                    "or choose another output."
                )
        try:
            directory = next(parent for parent in path.resolve().parents if parent.exists())
            if directory not in writable_directories:
                tempfile.TemporaryFile(dir=directory).close()
                writable_directories.add(directory)
        except OSError as error:
            raise build_write_error(path, error) from error


def check_output(path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = ()) -> Path:
    """Apply `check_outputs` to one path, and return that path with `~` expanded."""
    check_outputs([path], overwrite, inputs)
    return expand_path(path)


@contextmanager
def write_atomically(path: PathLike, n_bytes: int = 0) -> Iterator[Path]:
    """Yield a hidden temporary path with the suffix of `path`, and rename it to `path` when the block succeeds.

    A replaced file keeps its permissions. If `n_bytes` exceeds the free disk space, the block does not run.
    """
    target = expand_path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if n_bytes and n_bytes > shutil.disk_usage(target.parent).free:
            raise OSError(f"it needs {n_bytes / 1e9:,.1f} GB")
        previous = target.stat() if target.exists() else None
        try:
            # The replacement of a private file must not be readable while it is being written.
            temporary.touch(0o600 if previous else 0o666, exist_ok=False)
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            if previous:
                _copy_permissions(previous, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        if isinstance(error, FileAccessError):
            raise
        raise build_write_error(path, error) from error


class CheckedWriter(io.BufferedWriter):
    """A new binary file that hides its descriptor, so that NumPy and tifffile write through `write`.

    Given a descriptor they call `ndarray.tofile`, which ignores a failure of its last buffered write.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "w"))

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


def _copy_permissions(status: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # Only root may change the owner, and only a member may set the group.
                os.chown(path, owner, group)
    with suppress(PermissionError):  # FAT and some network file systems have no modes.
        path.chmod(stat.S_IMODE(status.st_mode))


def build_write_error(path: PathLike, error: OSError) -> FileAccessError:
    """Convert an error of the operating system into refused input that names `path`."""
    cause = error.strerror or error
    error_type = AccessDeniedError if isinstance(error, PermissionError) else FileAccessError
    return error_type(f"{path} cannot be written ({cause}); choose a writable directory with free space.")

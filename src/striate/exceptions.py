"""The error types that striate raises, and the spelling of parameter names in their messages."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_flags: ContextVar[Mapping[str, str] | None] = ContextVar("flags", default=None)


class InputError(Exception):
    """Base class of refused input. The command line prints the message and exits with code 2."""


class InvalidInputError(InputError, ValueError):
    """An argument, or the content of a file, violates a documented constraint."""


class FileAccessError(InputError, OSError):
    """A path cannot be read or written."""


class MissingPathError(FileAccessError, FileNotFoundError):
    """An input path does not exist."""


class OutputExistsError(FileAccessError, FileExistsError):
    """An output path exists, or another run holds its lock."""


class AccessDeniedError(FileAccessError, PermissionError):
    """The user has no permission to read or write a path."""


class CheckpointMismatchError(InvalidInputError):
    """A checkpoint was written by a run with other settings or data, so this run cannot resume from it."""


class ClusterConnectionError(InputError, ConnectionError):
    """A Dask scheduler or its workers cannot be reached."""


class DeviceMemoryError(InputError, MemoryError):
    """The arrays of a computation do not fit in the memory of a PyTorch device."""


@contextmanager
def use_flag_names(flags: Mapping[str, str]) -> Iterator[None]:
    """Make `format_parameter` write command-line flags. `flags` maps parameter names to flags."""
    token = _flags.set(flags)
    try:
        yield
    finally:
        _flags.reset(token)


def format_parameter(name: str, value: object = ...) -> str:
    """Spell a parameter for an error message: `log=True` in Python, and `--log` on the command line."""
    flag = (_flags.get() or {}).get(name)
    if flag is None:
        return name if value is ... else f"{name}={value!r}"
    return flag if value is ... or value is True else f"{flag} {value}"

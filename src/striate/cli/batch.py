"""The resume policy of a command that writes one output file for each input file.

Outputs are written atomically, so one that exists is complete. To know that it also has the current settings, a run
stores a digest of them on its target: as an extended attribute, or else as a hidden file in the output directory.
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self

from striate.exceptions import OutputExistsError
from striate.io.files import build_write_error, write_atomically

_ATTRIBUTE = "user.striate.batch"
_STATE_FILE = ".striate-batch.json"


def _read_state(target: Path) -> dict[str, Any] | None:
    with suppress(AttributeError, OSError, ValueError):  # os.getxattr exists on Linux only.
        return json.loads(os.getxattr(target, _ATTRIBUTE))
    with suppress(OSError, ValueError):
        return json.loads((target / _STATE_FILE).read_bytes())
    return None


def _get_file_system_time(directory: Path) -> int:
    """Return the clock that stamps the outputs, which on a file server may differ from this machine's."""
    try:
        with TemporaryFile(dir=directory) as file:
            return os.fstat(file.fileno()).st_mtime_ns
    except OSError as error:
        raise build_write_error(directory, error) from error


@dataclass(frozen=True)
class BatchRun:
    """Decides which outputs are up to date. `target` is the output directory, or the only output file."""

    target: Path
    settings_digest: str
    resume: bool
    overwrite: bool
    start_time: int
    """When the run first started, in nanoseconds. Older outputs were not written by it."""

    @classmethod
    def from_flags(cls, target: Path, settings_digest: str, has_outputs: bool, resume: bool, overwrite: bool) -> Self:
        """Apply `--resume` and `--overwrite`. The caller must hold the lock of `target`."""
        state = _read_state(target) if resume and has_outputs else None
        if state and state["settings"] == settings_digest:
            return cls(target, settings_digest, True, overwrite or state["overwrite"], state["start_time"])
        if state and not overwrite:
            raise OutputExistsError(
                f"{target} was written with other inputs or settings; resume with the same ones, "
                "or pass --overwrite to start again."
            )
        start_time = _get_file_system_time(target if target.is_dir() else target.resolve().parent)
        return cls(target, settings_digest, resume, overwrite, start_time)

    def _has_written(self, output: Path) -> bool:
        return output.is_file() and output.stat().st_mtime_ns >= self.start_time

    def is_up_to_date(self, source: Path, output: Path) -> bool:
        """Return whether a resumed run keeps `output`: it is newer than `source`, and not due to be overwritten."""
        if not (self.resume and output.is_file() and source.exists()):
            return False
        is_newer = output.stat().st_mtime_ns >= source.stat().st_mtime_ns
        return is_newer and (self._has_written(output) or not self.overwrite)

    def may_replace(self, output: Path) -> bool:
        """Return whether the run may replace `output`. Without `--overwrite` it replaces only its own outputs."""
        return self.overwrite or (self.resume and self._has_written(output))

    def save_state(self) -> None:
        """Store the settings on the target, which must exist."""
        fields = {"settings": self.settings_digest, "overwrite": self.overwrite, "start_time": self.start_time}
        state = json.dumps(fields).encode()
        with suppress(AttributeError, OSError):
            os.setxattr(self.target, _ATTRIBUTE, state)
            return
        if self.target.is_dir():
            with write_atomically(self.target / _STATE_FILE) as temporary:
                temporary.write_bytes(state)

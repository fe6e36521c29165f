"""Checkpoints: model files that also hold the training state and identify the inputs of the run."""

import hashlib
import json
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from striate.exceptions import CheckpointMismatchError, InvalidInputError, format_parameter
from striate.io.archive import read_archive, write_archive
from striate.io.files import PathLike, check_output
from striate.io.serialization import get_fitted_attributes, serialize
from striate.training.sources import BatchSource
from striate.training.stage import State

MIN_SECONDS_BETWEEN_SAVES = 5.0
_MAX_SAVING_TIME_FRACTION = 0.02
_EXECUTION_PARAMETERS = ("n_jobs", "device")  # They do not affect the result, so a resumed run may change them.


def _compute_digest(value: Any) -> str:
    """Hash any value that `serialize` accepts."""
    arrays: dict[str, np.ndarray] = {}
    digest = hashlib.blake2b(json.dumps(serialize(value, "", arrays), sort_keys=True).encode(), digest_size=8)
    for name in sorted(arrays):
        digest.update(f"{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _describe_parameter(value: Any) -> Any:
    if hasattr(value, "get_params"):
        fitted = get_fitted_attributes(value)
        return f"fitted {type(value).__name__} {_compute_digest(fitted)}" if fitted else type(value).__name__
    if np.ndim(np.asarray(value, object)) >= 2 or isinstance(value, np.ndarray):
        return f"array {_compute_digest(np.asarray(value, np.float64))}"
    return serialize(value, "", {})


def get_settings(model: Any) -> dict[str, Any]:
    """Return the parameters that determine the result of `model.fit`, as JSON values.

    Arrays and fitted nested estimators are represented by a hash of their content.
    """
    parameters = model.get_params()
    return {
        name: _describe_parameter(parameters[name]) for name in parameters if not name.endswith(_EXECUTION_PARAMETERS)
    }


def describe_changed_setting(saved: dict[str, Any], current: dict[str, Any]) -> str | None:
    """Describe the first setting that differs, or return None. Settings that `saved` predates are ignored."""
    for name, value in current.items():
        if saved.get(name, value) != value:
            return f"{name.rpartition('__')[2]}={saved[name]!r}, not {value!r}"
    # Another class of model has other parameters.
    return next(
        (f"the parameter {name}, which this model does not have" for name in saved if name not in current), None
    )


def have_same_settings(first: Any, second: Any) -> bool:
    """Return whether two models have the same class and the same `get_settings`."""
    return type(first) is type(second) and get_settings(first) == get_settings(second)


@dataclass(frozen=True)
class SavedRun:
    """The training state in a checkpoint."""

    seed: int
    digest: int
    state: State
    history: dict[str, np.ndarray]


class Checkpoint:
    """The checkpoint file of a run with the given `settings`. The file need not exist.

    Attributes
    ----------
    saved_run : SavedRun or None
        The run to resume.
    """

    def __init__(self, path: PathLike, settings: dict[str, Any], resume: bool) -> None:
        self.path = check_output(path, overwrite=True)
        self.settings = settings
        self.saved_run = self._read_saved_run() if resume and self.path.exists() else None
        self._next_save_time = -math.inf

    def _create_mismatch_error(self, difference: str) -> CheckpointMismatchError:
        flag = format_parameter("overwrite", True)
        restart = flag if flag.startswith("-") else "resume=False"
        return CheckpointMismatchError(
            f"{self.path} was started with {difference}. Resume with the same inputs, or start again with {restart}."
        )

    def _read_saved_run(self) -> SavedRun:
        try:
            header, arrays = read_archive(self.path)
        except InvalidInputError as error:
            raise CheckpointMismatchError(str(error)) from error
        if "loop" not in header:
            raise InvalidInputError(f"{self.path} is a finished model, not a checkpoint. Choose another path.")

        def select_arrays(prefix: str) -> dict[str, np.ndarray]:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        loop = header["loop"]
        if difference := describe_changed_setting(loop["settings"], self.settings):
            raise self._create_mismatch_error(difference)
        run = SavedRun(loop["seed"], loop["digest"], select_arrays("loop/state/"), select_arrays("loop/history/"))
        if "stage" not in run.history or not all(np.isfinite(array).all() for array in run.state.values()):
            raise CheckpointMismatchError(
                f"{self.path} holds an incomplete or non-finite state. Delete it to start again."
            )
        return run

    def check_data(self, source: BatchSource) -> None:
        """Raise CheckpointMismatchError if there is a saved run and its data were not those of `source`."""
        if self.saved_run and not source.matches_digest(self.saved_run.digest):
            raise self._create_mismatch_error("other data")

    @property
    def is_due(self) -> bool:
        """Whether the minimum interval since the last save has elapsed."""
        return time.monotonic() >= self._next_save_time

    def save(self, model: Any, run: SavedRun) -> None:
        """Write the partially fitted `model` together with the state that continues its training."""
        start_time = time.monotonic()
        arrays = {f"loop/state/{name}": array for name, array in run.state.items()}
        arrays |= {f"loop/history/{name}": column for name, column in run.history.items()}
        loop = {"seed": run.seed, "digest": run.digest, "settings": self.settings}
        write_archive(self.path, {"model": serialize(model, "", arrays), "loop": loop}, arrays)
        end_time = time.monotonic()
        interval = max(MIN_SECONDS_BETWEEN_SAVES, (end_time - start_time) / _MAX_SAVING_TIME_FRACTION)
        self._next_save_time = end_time + interval

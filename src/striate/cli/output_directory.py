"""Output locks, and the resume and overwrite policy of the commands that train.

| flags | a checkpoint exists | only the outputs exist |
|---|---|---|
| none | refused | refused |
| `--overwrite` | starts again | starts again |
| `--resume` | continues; refused if the inputs differ | keeps the model; refused if the inputs differ |
| both | continues; starts again if the inputs differ | keeps the model; starts again if the inputs differ |
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from striate.cli.progress import print_status
from striate.exceptions import CheckpointMismatchError, OutputExistsError
from striate.io.files import build_write_error, check_output, check_outputs, expand_path

_MAX_LOCK_NAME_BYTES = 200


@contextmanager
def lock_output_directory(directory: Path, name: str = "striate") -> Iterator[None]:
    """Hold the lock `name` in `directory`, or raise OutputExistsError if another process holds it.

    The lock file is removed afterwards, and so is any directory that was created for it and is still empty.
    """
    directory = expand_path(directory)
    description = directory if name == "striate" else directory / name
    if len(os.fsencode(name)) > _MAX_LOCK_NAME_BYTES:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    lock_path = check_output(directory / f".{name}.lock", overwrite=True)
    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    lock = FileLock(lock_path)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise OutputExistsError(
            f"another run is writing to {description}; wait for it to finish, or choose another output."
        ) from None
    except OSError as error:
        raise build_write_error(description, error) from error
    try:
        yield
    finally:
        with suppress(OSError):  # Unlinking before the release cannot remove a lock that another process holds.
            lock_path.unlink()
        lock.release()
        with suppress(OSError):
            for path in created_directories:
                path.rmdir()


@contextmanager
def lock_output_file(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Lock one output file, apply `check_output` under the lock, and yield the path with `~` expanded."""
    target = expand_path(path).resolve()
    with lock_output_directory(target.parent, target.name):
        yield check_output(path, overwrite, inputs)


@contextmanager
def suggest_resume() -> Iterator[None]:
    """Add the remedy to a KeyboardInterrupt that leaves the block."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        interruption.add_note("run the same command with --resume to continue")
        raise


def _check_checkpoint(checkpoint: Path, resume: bool, overwrite: bool) -> None:
    """Raise FileExistsError if `checkpoint` exists and neither `resume` nor `overwrite` is set."""
    if checkpoint.exists() and not (resume or overwrite):
        raise OutputExistsError(
            f"{checkpoint} belongs to an unfinished run; pass --resume to continue it, or --overwrite to start again."
        )


@dataclass
class TrainingRun:
    """The policy of this module for the models of one command. `open_training_run` creates it."""

    resume: bool
    overwrite: bool
    had_finished: bool = True
    """False once `fit_model` has had to train. While it is true, only missing outputs need to be written."""
    checkpoints: list[Path] = field(default_factory=list)

    def fit_model(
        self, model_path: Path, checkpoint: Path, fit: Callable[[bool], Any], is_same_run: Callable[[Any], bool]
    ) -> Any:
        """Return the fitted model, saved at `model_path`: resumed, trained from the start, or already finished.

        `fit(resume)` trains with `checkpoint` and returns the model; it raises CheckpointMismatchError if the
        checkpoint has other inputs. `is_same_run(saved_model)` compares a finished model with this run's inputs.
        """
        from striate.persistence.storage import load, save

        self.checkpoints.append(checkpoint)
        can_resume = self.resume and checkpoint.exists()
        if self.resume and not can_resume and model_path.exists():
            try:
                saved_model = load(model_path)
            except ValueError:
                if not self.overwrite:
                    raise
            else:
                if is_same_run(saved_model):
                    print_status(f"The run of {model_path} had already finished; there is nothing to resume.")
                    return saved_model
            if not self.overwrite:
                raise OutputExistsError(
                    f"{model_path} exists and was fitted with other images or settings; "
                    "pass --overwrite to start again, or choose another output."
                )
        self.had_finished = False
        try:
            model = fit(can_resume)
        except CheckpointMismatchError:
            if not self.overwrite:
                raise
            print_status(f"{checkpoint} was started with other images or settings; starting again.")
            model = fit(False)
        save(model, model_path)
        return model


@contextmanager
def open_training_run(
    directory: Path,
    outputs: Sequence[Path],
    checkpoints: Sequence[Path],
    *,
    resume: bool,
    overwrite: bool,
    inputs: Iterable[Path] = (),
    lock_name: str = "striate",
) -> Iterator[TrainingRun]:
    """Lock `directory`, refuse what the flags do not allow, and delete the checkpoints when the block succeeds.

    `outputs` are the files that the command writes, the model first. `checkpoints` are those that may exist.
    """
    with lock_output_directory(directory, lock_name), suggest_resume():
        for checkpoint in checkpoints:
            _check_checkpoint(checkpoint, resume, overwrite)
        # Without a checkpoint or a model, existing outputs are not known to belong to this run.
        has_earlier_run = any(path.exists() for path in (*checkpoints, *outputs[:1]))
        check_outputs([*outputs, *checkpoints], overwrite or (resume and has_earlier_run), inputs)
        run = TrainingRun(resume, overwrite)
        yield run
        for checkpoint in run.checkpoints:
            checkpoint.unlink(missing_ok=True)

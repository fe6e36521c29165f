"""The training loop: the seed, the checkpoint, the resume policy and the executor of a run."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from striate._validation import check_count, resolve_seed
from striate.exceptions import FileAccessError, InvalidInputError
from striate.io.files import PathLike
from striate.runtime.devices import to_device, to_host, use_device
from striate.training import cluster
from striate.training.capture import CapturedStep, can_capture
from striate.training.checkpoint import Checkpoint, SavedRun
from striate.training.executor import Executor, check_finite_state, compute_step, read_metrics
from striate.training.schedule import Schedule
from striate.training.stage import Metrics, State, Step, TrainingStage

# The host waits for a device only to read the metrics of the steps since the last read, when either limit is reached.
_MAX_UNREAD_STEPS = 50
_MAX_UNREAD_SECONDS = 0.25


@dataclass(frozen=True)
class Progress:
    """The argument of a training callback, which is called once for each step.

    On a GPU the calls arrive in groups, a few times a second, so that the host does not wait at every step.

    Attributes
    ----------
    step : int
        The number of completed steps.
    n_steps : int
        The total number of steps.
    stage : str
        The name of the current stage.
    fraction : float
        The estimated fraction of the run's duration that has elapsed.
    objective : float
        The objective on the step's batch.
    """

    step: int
    n_steps: int
    stage: str
    fraction: float
    objective: float


Callback = Callable[[Progress], None]


@dataclass(frozen=True)
class TrainingResult:
    """The outcome of a run, or of its steps so far.

    Attributes
    ----------
    seed : int
        The seed that the run used.
    parameters : dict of ndarray
        The state, on the host.
    history : dict of ndarray
        "stage" and each metric, with one entry per step.
    source : BatchSource
        The training data.
    """

    seed: int
    parameters: dict[str, np.ndarray]
    history: dict[str, np.ndarray]
    source: Any


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """The training loop of every estimator, of `ImageModel` and of `Denoiser`.

    Parameters
    ----------
    n_steps : int
        The total number of steps.
    random_state : int, generator or None
        The source of the seed. A resumed run uses the seed in its checkpoint.
    n_jobs : int, optional
        The number of threads.
    device : str, optional
        The PyTorch device that holds the state. By default the state consists of NumPy arrays.
    client : dask.distributed.Client, optional
        A cluster whose workers compute the shards.
    callback : callable, optional
        Called with a `Progress` after each step.
    checkpoint : path, optional
        A file that is written periodically, on interruption and at the end.
    resume : bool
        Whether to continue from `checkpoint` if it exists. One with other settings or data is refused.
    """

    n_steps: int
    random_state: Any = None
    n_jobs: int | None = None
    device: Any = None
    client: Any = None
    callback: Callback | None = None
    checkpoint: PathLike | None = None
    resume: bool = True

    def run(
        self,
        *,
        settings: dict[str, Any],
        build_source: Callable[[int], Any],
        build_stages: Callable[[Any], Sequence[TrainingStage]],
        initialize_state: Callable[[Any, int], State],
        build_snapshot: Callable[[TrainingResult], Any],
    ) -> TrainingResult:
        """Train from the checkpoint or from the initial state.

        Parameters
        ----------
        settings : dict
            The result of `get_settings`. A checkpoint is resumed only with equal settings.
        build_source : callable
            Maps the seed to a `BatchSource`.
        build_stages : callable
            Maps the source to the stages.
        initialize_state : callable
            Maps the source and the seed to the initial state. It is not called for a resumed run.
        build_snapshot : callable
            Maps a partial result to a new fitted model, which is what `load` returns for the checkpoint.

        Returns
        -------
        TrainingResult

        Raises
        ------
        CheckpointMismatchError
            If the checkpoint to resume is damaged, or has other settings or data.
        FloatingPointError
            If a metric or a parameter becomes NaN or infinite.
        """
        n_steps = check_count("n_steps", self.n_steps)
        cluster.check_client(self.client, self.device)
        checkpoint = None if self.checkpoint is None else Checkpoint(self.checkpoint, settings, self.resume)
        seed = checkpoint.saved_run.seed if checkpoint and checkpoint.saved_run else resolve_seed(self.random_state)
        with use_device(self.device, self.n_jobs):
            source = build_source(seed)
            run = _Run(Schedule(build_stages(source), n_steps, seed), source, checkpoint, build_snapshot)
            saved = checkpoint.saved_run if checkpoint else None
            run.start(saved.state if saved else initialize_state(source, seed), saved, self.device)
            executor = None if self.client is None else cluster.DaskExecutor(self.client, source)
            try:
                self._take_remaining_steps(run, executor)
            except (KeyboardInterrupt, ConnectionError):
                run.save()
                raise
            except (InvalidInputError, FileAccessError) as error:
                if not run.save_without_invalid_data():
                    raise
                raise type(error)(f"{error} The run is saved in {self.checkpoint}; fix that file and resume.") from None
            run.save()
            return run.build_result()

    def _take_remaining_steps(self, run: "_Run", executor: Executor | None) -> None:
        schedule = run.schedule
        reads_every_step = self.device is None or (self.callback is not None and str(self.device) == "cpu")
        last_read_time = -math.inf
        while run.n_completed < schedule.n_steps:
            run.take_next_step(executor)
            is_read_due = (
                reads_every_step
                or run.n_completed == schedule.n_steps
                or len(run.unread_metrics) >= _MAX_UNREAD_STEPS
                or time.monotonic() - last_read_time >= _MAX_UNREAD_SECONDS
            )
            if not is_read_due:
                continue
            indices = run.record_metrics()
            check_finite_state(run.state, schedule[indices[-1]])
            if run.checkpoint and run.checkpoint.is_due:
                run.save()
            last_read_time = time.monotonic()
            if self.callback:
                for index in indices:
                    self.callback(run.get_progress(index))


class _Run:
    """The mutable state of one call of `Trainer.run`."""

    def __init__(
        self,
        schedule: Schedule,
        source: Any,
        checkpoint: Checkpoint | None,
        build_snapshot: Callable[[TrainingResult], Any],
    ) -> None:
        self.schedule = schedule
        self.source = source
        self.checkpoint = checkpoint
        self.build_snapshot = build_snapshot
        self.digest = source.digest if checkpoint else 0
        if checkpoint:
            checkpoint.check_data(source)

    def start(self, state: State, saved: SavedRun | None, device: Any) -> None:
        """Set the state before the first step of this call."""
        self.state = {name: to_device(to_host(array), device) for name, array in state.items()}
        self.history = {name: column.tolist() for name, column in saved.history.items()} if saved else {"stage": []}
        self.n_completed = self.n_saved = len(self.history["stage"])
        self.is_consistent = True
        self.unread_metrics: list[tuple[Step, Metrics]] = []
        self._captured_step: CapturedStep | None = None

    def take_next_step(self, executor: Executor | None) -> None:
        """Take the next step. Its metrics stay on the device until `record_metrics`."""
        step = self.schedule[self.n_completed]
        if can_capture(self.source, step):
            self._captured_step = self._captured_step or CapturedStep(self.state, self.source, step)
            state, metrics = self._captured_step.take_step(step)
        else:
            self._captured_step = None
            # KeyboardInterrupt can arrive between any two statements, and only complete steps may be saved.
            self.is_consistent = not step.stage.updates_in_place
            state, metrics = compute_step(self.state, self.source, step, executor)
        self.is_consistent = False
        self.state = state
        self.unread_metrics.append((step, metrics))
        self.n_completed += 1
        self.is_consistent = True

    def record_metrics(self) -> list[int]:
        """Move the unread metrics to the history, and return the indices of their steps."""
        steps = [step for step, _ in self.unread_metrics]
        records = read_metrics(self.unread_metrics)
        self.is_consistent = False
        for step, record in zip(steps, records, strict=True):
            for name, value in {**record, "stage": step.stage.name}.items():
                self.history.setdefault(name, []).append(value)
        self.unread_metrics = []
        self.is_consistent = True
        return [step.index for step in steps]

    def get_progress(self, index: int) -> Progress:
        """Return the progress after the recorded step `index`."""
        fraction = self.schedule.estimate_time_fraction(index + 1)
        stage, objective = (self.history[name][index] for name in ("stage", "objective"))
        return Progress(index + 1, self.schedule.n_steps, stage, fraction, objective)

    def build_result(self) -> TrainingResult:
        """Copy the completed steps to the host, after checking that the parameters are finite."""
        self.record_metrics()
        parameters = {name: to_host(array) for name, array in self.state.items()}
        check_finite_state(parameters, self.schedule[self.n_completed - 1])
        history = {name: np.array(column) for name, column in self.history.items()}
        return TrainingResult(self.schedule.seed, parameters, history, self.source)

    def save(self) -> None:
        """Write the checkpoint, if there is one and a complete step is not yet in it."""
        if self.checkpoint and self.is_consistent and self.n_completed > self.n_saved:
            result = self.build_result()
            saved = SavedRun(result.seed, self.digest, result.parameters, result.history)
            self.checkpoint.save(self.build_snapshot(result), saved)
            self.n_saved = self.n_completed

    def save_without_invalid_data(self) -> bool:
        """Write the checkpoint if the source has found one of its files invalid, and return whether it was written."""
        if not (self.checkpoint and self.n_completed and self.source.digest != self.digest):
            return False
        self.digest = self.source.digest
        self.n_saved = 0
        self.save()
        return True

"""The progress bar of a fit."""

from collections.abc import Iterator
from contextlib import contextmanager

from striate.runtime.progress import show_progress
from striate.training.trainer import Callback, Progress


@contextmanager
def show_training_progress(
    title: str, callback: Callback | None = None, log: bool = False
) -> Iterator[Callback | None]:
    """Yield `callback`, or without one a callback that updates the bar of `show_progress`, if there is a bar."""
    if callback is not None:
        yield callback
        return
    with show_progress(title, log) as update_progress:

        def report_step(progress: Progress) -> None:
            if update_progress:
                update_progress(progress.fraction, f"step {progress.step}/{progress.n_steps} ({progress.stage})")

        yield report_step if update_progress else None

"""A progress bar for a terminal or a notebook."""

import html
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

Update = Callable[[float, str], None]
"""Receives the fraction of the work that is done, and a description of the current part."""

_NOTEBOOK_REFRESH_SECONDS = 0.2
_display_lock = threading.Lock()


@contextmanager
def _draw_in_terminal(title: str, console: Any) -> Iterator[Update]:
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}", markup=False),
    )
    # Rich would send what the caller prints on standard output to the bar's standard error.
    with Progress(*columns, console=console, redirect_stdout=bool(sys.stdout and sys.stdout.isatty())) as bar:
        task = bar.add_task(title, total=1, status="starting")
        yield lambda fraction, status: bar.update(task, completed=fraction, status=status)


@contextmanager
def _draw_in_notebook(title: str) -> Iterator[Update]:
    """Rich requires ipywidgets in a notebook. An updated display works in every front end without it."""

    def render_bar(fraction: float, status: str) -> dict[str, str]:
        markup = f'{html.escape(title)} <progress value="{fraction:.3f}"></progress> {html.escape(status)}'
        return {"text/html": markup, "text/plain": f"{title}: {status}"}

    handle = import_module("IPython.display").display(render_bar(0, "starting"), raw=True, display_id=True)
    refresh_time = -math.inf

    def refresh_bar(fraction: float, status: str) -> None:
        nonlocal refresh_time
        if fraction >= 1 or time.monotonic() >= refresh_time + _NOTEBOOK_REFRESH_SECONDS:
            refresh_time = time.monotonic()
            handle.update(render_bar(fraction, status), raw=True)

    yield refresh_bar


def _create_logger(title: str) -> Update:
    logged_decile = 0

    def log_decile(fraction: float, status: str) -> None:
        nonlocal logged_decile
        if int(10 * fraction) > logged_decile:
            logged_decile = int(10 * fraction)
            print(f"{title}: {status}", file=sys.stderr, flush=True)

    return log_decile


def _add_time_estimate(draw: Update) -> Update:
    start: tuple[float, float] | None = None  # Timing starts at the first update, so that it excludes set-up.

    def update_progress(fraction: float, detail: str) -> None:
        nonlocal start
        start = start or (time.monotonic(), fraction)
        start_time, start_fraction = start
        status = f"{fraction:4.0%} {detail}"
        if fraction > start_fraction:
            seconds = int((time.monotonic() - start_time) * (1 - fraction) / (fraction - start_fraction))
            status += f", {seconds // 60}:{seconds % 60:02} left"
        draw(fraction, status)

    return update_progress


@contextmanager
def show_progress(title: str, log: bool = False) -> Iterator[Update | None]:
    """Yield `update(fraction, detail)`, which draws a bar if standard error is a terminal or this is a notebook.

    Otherwise, or while another bar is shown, yield None. With `log`, a line is then printed every 10% instead.
    """
    from rich.console import Console

    console = Console(stderr=True)
    if not (console.is_jupyter or console.is_terminal) or not _display_lock.acquire(blocking=False):
        yield _add_time_estimate(_create_logger(title)) if log else None
        return
    try:
        with _draw_in_notebook(title) if console.is_jupyter else _draw_in_terminal(title, console) as draw:
            yield _add_time_estimate(draw)
    finally:
        _display_lock.release()

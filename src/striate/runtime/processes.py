"""Parallel work that holds the GIL, such as drawing, in forked copies of a process that the command line owns.

A fork inherits closures and imported modules, so it starts in milliseconds. It is safe only while no other thread holds
a lock, which a library cannot know. The work is therefore serial until `allow_forking` is called.
"""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

_may_fork: ContextVar[bool] = ContextVar("may_fork", default=False)
_inherited_tasks: list[Callable[[], Any]] = []


def allow_forking() -> None:
    """Let `run_in_processes` fork from this thread. Only Linux's system libraries are known to survive a fork."""
    _may_fork.set(sys.platform == "linux")


def _initialize_worker(tasks: Sequence[Callable[[], Any]]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports Ctrl-C.
    _inherited_tasks[:] = tasks
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """End this worker if its parent is killed. It would otherwise keep the parent's file locks indefinitely."""
    from multiprocessing import parent_process

    parent = parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run_inherited_task(index: int) -> Any:
    return _inherited_tasks[index]()


def run_in_processes[Result](tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    """Return the result of each task, in order. Results must be picklable, and tasks must have no side effects."""
    from striate.runtime.threads import resolve_thread_count  # It imports NumPy, which `--help` must not load.

    process_count = min(resolve_thread_count(None), len(tasks)) if _may_fork.get() else 1
    if process_count > 1:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        earlier_children = set(multiprocessing.active_children())
        # A host may have no semaphores, or limit the number of processes.
        with suppress(OSError, NotImplementedError), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)  # The other threads are idle.
            context = multiprocessing.get_context("fork")
            with ProcessPoolExecutor(process_count, context, _initialize_worker, (tasks,)) as pool:
                return list(pool.map(_run_inherited_task, range(len(tasks))))
        # A pool that only partly started does not stop its workers.
        for worker in set(multiprocessing.active_children()) - earlier_children:
            worker.kill()
            worker.join()
    return [task() for task in tasks]

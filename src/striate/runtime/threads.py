"""The thread pool.

Kernels are serial and release the GIL, and BLAS is limited to one thread during a call. Work is split into blocks
that do not depend on the thread count, so the results do not depend on it either.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, lru_cache
from numbers import Integral
from typing import Any

import numpy as np

from striate._validation import check_count
from striate.runtime.blas import limit_blas
from striate.runtime.buffers import reuse_buffers

_thread_count: ContextVar[int | None] = ContextVar("thread_count", default=None)


@lru_cache(maxsize=1)
def _call_cached(count_cpus: Callable[[], int], *settings: object) -> int:
    return count_cpus()


def _count_cpus() -> int:
    """Return the number of CPUs that the affinity mask and the container's quota allow."""
    from joblib import cpu_count  # Imported late: a call with an explicit thread count does not need it.

    # joblib reads the quota from files, so it is asked again only after a change that the process can make itself.
    affinity = frozenset(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return _call_cached(cpu_count, affinity, os.environ.get("LOKY_MAX_CPU_COUNT"))


def _get_default_thread_count() -> int:
    # joblib sets this variable in its workers. It may list one count per nesting level.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(limit), _count_cpus()) if limit.isdecimal() and int(limit) > 0 else _count_cpus()


def resolve_thread_count(n_jobs: int | None) -> int:
    """Convert `n_jobs` to a thread count.

    None is the count of the enclosing `limit_threads` block; outside one, it is every usable CPU up to
    OMP_NUM_THREADS. -1 is every usable CPU, -2 all but one, and so on.
    """
    if n_jobs is None:
        return _thread_count.get() or _get_default_thread_count()
    if isinstance(n_jobs, Integral) and n_jobs < 0:
        return max(1, _count_cpus() + 1 + int(n_jobs))
    return check_count("n_jobs", n_jobs)


@cache
def _get_executor(worker_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(worker_count, thread_name_prefix="striate")


if hasattr(os, "register_at_fork"):  # A child process inherits the executors but not their threads.
    os.register_at_fork(after_in_child=_get_executor.cache_clear)


@contextmanager
def limit_threads(n_jobs: int | None = None) -> Iterator[int]:
    """Run the block's parallel work on `n_jobs` threads, with serial BLAS and reused buffers. Yield the count."""
    thread_count = resolve_thread_count(n_jobs)
    token = _thread_count.set(thread_count)
    try:
        with limit_blas(), reuse_buffers():
            yield thread_count
    finally:
        _thread_count.reset(token)


def _run_tasks(tasks: list[Callable[[], None]]) -> None:
    for task in tasks:
        task()


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to each item and return the results in order.

    The calling thread processes items too, and never waits for a worker that has not started. Calls may therefore
    nest: an inner call uses whichever threads are idle.
    """
    pending = deque(enumerate(items))
    results: list[Any] = [None] * len(pending)

    def process_items() -> None:
        try:
            while True:
                try:
                    index, item = pending.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            pending.clear()

    with limit_threads() as thread_count:
        context = copy_context()

        def run_worker() -> None:
            with limit_blas():
                context.copy().run(process_items)

        # A cancelled future stays in the executor's queue while the workers are busy. Emptying `tasks` keeps it
        # from holding a reference to the caller's arrays.
        tasks: list[Callable[[], None]] = [run_worker]
        worker_count = min(thread_count, len(results)) - 1
        futures = [_get_executor(thread_count - 1).submit(_run_tasks, tasks) for _ in range(worker_count)]
        try:
            process_items()
        finally:
            for future in futures:
                if not future.cancel():
                    future.result()
            tasks.clear()
    return results


def split_range(n: int, max_size: int) -> list[slice]:
    """Split `range(n)` into near-equal slices of at most `max_size` elements."""
    count = max(1, -(-n // max_size))
    return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]


def map_rows(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, max_size: int) -> np.ndarray:
    """Apply a row-wise `function` to blocks of at most `max_size` rows, in parallel, and concatenate the results."""
    results: list[np.ndarray] = []  # The first block to finish determines the shape and dtype.
    lock = threading.Lock()

    def process_block(block: slice) -> None:
        values = function(rows[block])
        with lock:
            if not results:
                results.append(np.empty((len(rows), *values.shape[1:]), values.dtype))
        results[0][block] = values

    parallel_map(process_block, split_range(len(rows), max_size))
    return results[0]

"""Limiting BLAS to one thread, so that its threads do not oversubscribe those of the thread pool."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

from striate.runtime.shared_context import SharedContext

_shared_limits: dict[str, SharedContext] = {}
_thread_state = threading.local()


def _set_thread_count(library: Any, thread_count: int) -> None:
    # threadpoolctl silently ignores every thread except the one that last set OpenBLAS's limit.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(thread_count)
    OpenBLASController.clear_controlling_thread(force=True)


@contextmanager
def _limit_library(library: Any) -> Iterator[None]:
    original_count = library.num_threads
    _set_thread_count(library, 1)
    try:
        yield
    finally:
        _set_thread_count(library, original_count)


@cache
def _find_libraries(scipy_loaded: bool) -> tuple[list[SharedContext], list[Any]]:
    """Return the limits of the libraries with a process-wide setting, and the libraries with one per thread.

    A scan takes milliseconds, so it is repeated only after SciPy has loaded its own BLAS.
    """
    shared_limits = []
    thread_local_libraries = []
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        if library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp":
            thread_local_libraries.append(library)
        else:
            limit = SharedContext(partial(_limit_library, library))
            shared_limits.append(_shared_limits.setdefault(library.filepath, limit))
    return shared_limits, thread_local_libraries


@contextmanager
def limit_blas() -> Iterator[None]:
    """Limit every loaded BLAS to one thread inside the block. Blocks may nest, and may overlap across threads."""
    libraries = _find_libraries("scipy.linalg" in sys.modules)
    enclosing_libraries = getattr(_thread_state, "libraries", None)
    if libraries is enclosing_libraries:  # Setting the limits again would dominate a small parallel call.
        yield
        return
    shared_limits, thread_local_libraries = libraries
    with ExitStack() as stack:
        stack.callback(setattr, _thread_state, "libraries", enclosing_libraries)
        _thread_state.libraries = libraries
        for limit in shared_limits:
            stack.enter_context(limit)
        for library in thread_local_libraries:
            stack.enter_context(_limit_library(library))
        yield

"""Reuse of large arrays within one library call.

A training step allocates the same temporaries as the step before it. The C allocator may return their memory to the
system in between, and each page must then be faulted in again. A pool keeps that memory until the call ends, without
changing the allocator that the rest of the process uses.
"""

import math
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

_MIN_POOLED_BYTES = 2**17  # glibc's initial mmap threshold. It reuses smaller blocks itself.
_MAX_POOLED_BYTES = 2**25
_MAX_IDLE_BYTES = 2**26
_HUGE_PAGE_BYTES = 2**21


def _create_buffer(n_bytes: int) -> np.ndarray:
    """Return new memory, which covers whole huge pages if it is large enough.

    NumPy requests huge pages for allocations of 4 MiB or more, and Linux supplies them only to aligned ranges.
    """
    if n_bytes < _HUGE_PAGE_BYTES:
        return np.empty(n_bytes, np.uint8)
    memory = np.empty(n_bytes + -n_bytes % _HUGE_PAGE_BYTES + _HUGE_PAGE_BYTES, np.uint8)
    start = -memory.ctypes.data % _HUGE_PAGE_BYTES
    return memory[start : start + n_bytes]


class BufferPool:
    """Lends memory to arrays. A buffer returns to the pool when its array and every view of it are unreachable."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[np.ndarray] = []
        # Finalizers can run inside any allocation, so they only append here and never take the lock.
        self._returned: deque[np.ndarray] = deque()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle as an empty pool."""
        return BufferPool, ()

    def _acquire_buffer(self, n_bytes: int) -> np.ndarray:
        """Return the most recently used buffer of a similar size, which is the most likely to be in cache."""
        with self._lock:
            while self._returned:
                self._idle.append(self._returned.popleft())
            for index in reversed(range(len(self._idle))):
                if n_bytes <= len(self._idle[index]) <= 1.5 * n_bytes:
                    return self._idle.pop(index)
            while sum(map(len, self._idle)) > _MAX_IDLE_BYTES:
                del self._idle[0]
        return _create_buffer(n_bytes)

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Return an uninitialized, C-contiguous array."""
        count = math.prod(shape)
        n_bytes = count * np.dtype(dtype).itemsize
        if not _MIN_POOLED_BYTES <= n_bytes <= _MAX_POOLED_BYTES:
            return np.empty(shape, dtype)
        buffer = self._acquire_buffer(n_bytes)
        # Behind a memoryview, `lease` rather than `buffer` becomes the base of every view taken from it.
        lease = np.frombuffer(buffer.data, dtype, count)
        weakref.finalize(lease, _return_buffer, weakref.ref(self), buffer).atexit = False
        return lease.reshape(shape)


def _return_buffer(pool_reference: weakref.ref[BufferPool], buffer: np.ndarray) -> None:
    """The reference is weak, so that a result that the caller keeps does not keep the whole pool alive."""
    if (pool := pool_reference()) is not None:
        pool._returned.append(buffer)


_active_pool: ContextVar[BufferPool | None] = ContextVar("active_pool", default=None)


@contextmanager
def reuse_buffers(pool: BufferPool | None = None) -> Iterator[None]:
    """Serve `allocate_array` from `pool`. By default use the enclosing block's pool, or one freed on exit."""
    token = _active_pool.set(pool or _active_pool.get() or BufferPool())
    try:
        yield
    finally:
        _active_pool.reset(token)


def allocate_array(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Equivalent to `np.empty`, but inside `reuse_buffers` or `limit_threads` it reuses memory."""
    pool = _active_pool.get()
    return np.empty(shape, dtype) if pool is None else pool.allocate(shape, dtype)

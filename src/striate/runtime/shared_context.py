"""Temporary changes to process-wide settings, for calls that overlap in several threads."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack


class SharedContext:
    """A reference-counted context manager. The first thread to enter applies it, and the last to exit reverts it."""

    def __init__(self, create_context: Callable[[], AbstractContextManager[object]]) -> None:
        self._create_context = create_context
        self._stack = ExitStack()
        self._user_count = 0
        self._reset_lock()
        if hasattr(os, "register_at_fork"):  # Another thread may hold the lock when the process forks.
            os.register_at_fork(after_in_child=self._reset_lock)

    def _reset_lock(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._user_count == 0:
                self._stack.enter_context(self._create_context())
            self._user_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._user_count -= 1
            if self._user_count == 0:
                self._stack.close()

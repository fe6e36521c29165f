"""Compilation of numba kernels: serial, without the GIL, and cached on disk where possible."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

# The flags that let loops vectorize, without those that assume the absence of NaN and infinity.
_FASTMATH_FLAGS = {"contract", "reassoc", "nsz", "arcp"}


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use. Keep its callees in the same file: numba's cache ignores edits to others."""
    return _compile_function(function, _FASTMATH_FLAGS)


def compile_strict_kernel(function: Callable[..., Any]) -> Any:
    """Like `compile_kernel`, but keep the order of every floating-point operation."""
    return _compile_function(function, set())


def _compile_function(function: Callable[..., Any], fastmath_flags: set[str]) -> Any:
    # A callee that is not inlined is optimised twice, and which copy runs depends on what came from the cache.
    kernel = numba.njit(function, nogil=True, fastmath=fastmath_flags, error_model="numpy", forceinline=True)
    with suppress(RuntimeError):  # No cache directory is writable, so each process compiles the kernel again.
        kernel.enable_caching()
    return kernel

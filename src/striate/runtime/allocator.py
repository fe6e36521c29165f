"""Memory tuning for a process that the command line owns. The library never calls this.

glibc returns freed blocks to the system, so the temporaries of each training step would be page-faulted in again.
"""

import atexit
import ctypes
import gc
import sys

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MAX_MMAP_THRESHOLD = 32 * 2**20


def raise_malloc_thresholds() -> None:
    """Set glibc's mmap and trim thresholds to the upper limits of its own dynamic adjustment."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_MMAP_THRESHOLD)


def skip_final_collection() -> None:
    """Skip the garbage collection at exit, which spends 0.15 s on the objects of imported modules."""

    def freeze_objects() -> None:
        if "torch" not in sys.modules:  # Triton, which it may load, prints a report of every uncollected object.
            gc.freeze()

    atexit.register(freeze_objects)

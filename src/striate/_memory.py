"""The memory available to this process: physical memory, reduced by container and batch-scheduler limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def _find_limit_files(root: Path) -> Iterator[Path]:
    """Yield the memory limit file of this process's cgroup and of every ancestor, for cgroup v1 and v2.

    SLURM and systemd set the limit on an ancestor. A container mounts its own cgroup as the top of the hierarchy.
    """
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:  # The system has no cgroups.
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mount, file_name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, file_name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for directory in (group, *group.parents):
            yield mount / directory / file_name


@cache
def get_memory_limit(root: Path = Path("/")) -> float:
    """Return the number of bytes that this process may use. `root` is the root of the file system."""
    if not hasattr(os, "sysconf"):  # Windows commits memory on allocation, so NumPy raises MemoryError itself.
        return math.inf
    limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for path in _find_limit_files(root):
        with suppress(OSError, ValueError):  # A level without a limit has no file, or contains "max".
            limit = min(limit, int(path.read_bytes()))
    return limit

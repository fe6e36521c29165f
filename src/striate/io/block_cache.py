"""A cache of decoded blocks: compressed stacks that can only be decoded whole.

Recent blocks stay in memory. A block that has to be decoded a second time is also written to an anonymous temporary
file and memory-mapped from then on, so reading all its planes costs at most two decodes in any order of access.
"""

import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import IO, Any

import numpy as np

MAX_MEMORY_BYTES = 256_000_000


class BlockCache:
    """Decoded arrays by owner and key. Its methods are thread-safe."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget every block. A forked process must not append to its parent's temporary file."""
        self._lock = threading.Lock()
        self._in_memory: OrderedDict[tuple[int, Hashable], np.ndarray] = OrderedDict()
        self._memory_bytes = 0
        # For each block that has been decoded: the arguments of np.memmap if it is on disk, else None.
        self._decoded: dict[int, dict[Hashable, dict[str, Any] | None]] = {}
        self._released_owners: list[int] = []
        self._file: IO[bytes] | None = None

    def release_owner(self, owner: int) -> None:
        """Schedule the removal of an owner's blocks. It takes no lock, so a finalizer may call it."""
        self._released_owners.append(owner)

    def get_block(self, owner: int, key: Hashable, decode: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the block, calling `decode` if it is not cached. The caller must not modify it."""
        with self._lock:
            self._remove_released_blocks()
            if (owner, key) in self._in_memory:
                self._in_memory.move_to_end((owner, key))
                return self._in_memory[owner, key]
            decoded = self._decoded.setdefault(owner, {})
            if (location := decoded.get(key)) and self._file:
                return np.memmap(self._file, mode="r", **location)
        block = decode()
        if isinstance(block, np.memmap):  # Cheap to map again, and each map holds a file descriptor.
            return block
        with self._lock:
            decoded[key] = self._write_to_disk(block) if key in decoded else None
            if (owner, key) not in self._in_memory:
                self._in_memory[owner, key] = block
                self._memory_bytes += block.nbytes
            while self._memory_bytes > MAX_MEMORY_BYTES and len(self._in_memory) > 1:
                self._memory_bytes -= self._in_memory.popitem(last=False)[1].nbytes
        return block

    def _write_to_disk(self, block: np.ndarray) -> dict[str, Any] | None:
        order = "F" if block.flags.f_contiguous else "C"
        with suppress(OSError):  # Without disk space the block is decoded again, which is only slower.
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            offset = self._file.seek(0, os.SEEK_END)
            (block.T if order == "F" else block).tofile(self._file)
            if self._file.seek(0, os.SEEK_END) == offset + block.nbytes:  # tofile may ignore a short write.
                return {"dtype": block.dtype, "shape": block.shape, "order": order, "offset": offset}
        return None

    def _remove_released_blocks(self) -> None:
        while self._released_owners:
            owner = self._released_owners.pop()
            for key in self._decoded.pop(owner, {}):
                if (block := self._in_memory.pop((owner, key), None)) is not None:
                    self._memory_bytes -= block.nbytes
            if self._file and not self._decoded:
                self._file.close()
                self._file = None


block_cache = BlockCache()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=block_cache.reset)

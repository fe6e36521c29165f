"""The executor that divides a step's shards among the workers of a Dask cluster.

Each worker builds its own copy of the batch source, once. A task carries the whole state and returns sums, so a
failed worker loses nothing: Dask runs its task again on another worker.
"""

import pickle
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from striate.exceptions import ClusterConnectionError, InvalidInputError, format_parameter
from striate.runtime.buffers import BufferPool, reuse_buffers
from striate.runtime.threads import limit_threads, split_range
from striate.training import BatchSource, State, Step, compute_shard_statistics, sum_statistics
from striate.training.connection import (
    check_scheduler_installation,
    check_worker_installations,
    find_unreachable_workers,
)

WORKER_WAIT_TIMEOUT_SECONDS = 15.0


def check_client(client: Any, device: Any) -> None:
    """Raise InvalidInputError if `client` is not a Dask client, or is combined with a device."""
    if client is not None and not hasattr(client, "nthreads"):
        raise InvalidInputError(f"client must be a dask.distributed.Client, got {client!r}.")
    if client is not None and device is not None:
        raise InvalidInputError(
            f"A cluster's workers compute on their CPUs. Use {format_parameter('device', device)} or a cluster, "
            "not both."
        )


@dataclass(frozen=True)
class _WorkerContext:
    """What a worker keeps between the steps of one fit. Dask frees it when the executor is released."""

    source: BatchSource
    buffer_pool: BufferPool = field(default_factory=BufferPool)


def _create_worker_context(pickled_source: bytes, expected_digest: int, thread_count: int) -> _WorkerContext:
    remedy = "Put the images at the same path on every machine, for example on a shared file system."
    try:
        with limit_threads(thread_count):
            source = pickle.loads(pickled_source)
    except (OSError, ValueError) as error:
        cause = str(error).partition(";")[0].partition(". ")[0].rstrip(".")
        raise InvalidInputError(f"A worker cannot read the images ({cause}). {remedy}") from None
    if source.digest != expected_digest:
        raise InvalidInputError(f"A worker reads other images than the client does. {remedy}")
    return _WorkerContext(source)


def _sum_shards(context: _WorkerContext, state: State, step: Step, shards: slice, thread_count: int) -> State:
    with reuse_buffers(context.buffer_pool), limit_threads(thread_count):
        shared = step.stage.prepare(state, step)
        return sum_statistics(compute_shard_statistics(shared, context.source, step, shards))


@contextmanager
def _translate_cluster_errors() -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except ClusterConnectionError:
        raise
    except (CancelledError, KilledWorker, OSError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise ClusterConnectionError(f"The Dask cluster failed ({cause}). Restart it, then resume the fit.") from error


class DaskExecutor:
    """Computes the statistics of one fit's steps on the workers of a Dask `client`."""

    def __init__(self, client: Any, source: BatchSource) -> None:
        self.client = client
        # Sent as bytes so that the scheduler, which may have no access to the images, does not rebuild the source.
        self._pickled_source = pickle.dumps(source)
        self._digest = source.digest
        self._contexts: dict[str, Any] = {}
        self._gather_directly = True
        with _translate_cluster_errors():
            check_scheduler_installation(client)

    def _wait_for_workers(self) -> dict[str, int]:
        """Return the thread count of each live worker. Workers may join and leave between steps."""
        deadline = time.monotonic() + WORKER_WAIT_TIMEOUT_SECONDS
        while self.client.status == "running":
            if thread_counts := self.client.nthreads():
                return dict(sorted(thread_counts.items()))
            if time.monotonic() > deadline:
                raise ClusterConnectionError(
                    f"The Dask cluster has had no worker for {WORKER_WAIT_TIMEOUT_SECONDS:g} seconds. "
                    "Start a worker, then resume the fit."
                )
            time.sleep(0.1)
        raise ClusterConnectionError("The Dask client has lost its scheduler. Restart it, then resume the fit.")

    def _check_new_workers(self, workers: list[str]) -> None:
        check_worker_installations(self.client, workers)
        # A direct transfer from an unreachable worker would wait for the connection timeout at every step.
        if self._gather_directly and (unreachable := find_unreachable_workers(self.client, workers)):
            self._gather_directly = False
            warnings.warn(
                f"The Dask worker at {unreachable[0]} is not reachable from this process, so results are routed "
                "through the scheduler. Open the workers' ports to this machine for faster steps.",
                RuntimeWarning,
                stacklevel=2,
            )

    def _submit_task(self, worker: str, function: Callable[..., Any], *arguments: Any) -> Any:
        import dask

        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self.client.submit(function, *arguments, workers=[worker], allow_other_workers=True, pure=False)

    def _update_contexts(self, thread_counts: dict[str, int]) -> None:
        """Release the contexts of workers that have left, and create one on each worker that has joined."""
        self._contexts = {worker: context for worker, context in self._contexts.items() if worker in thread_counts}
        if new_workers := [worker for worker in thread_counts if worker not in self._contexts]:
            self._check_new_workers(new_workers)
        for worker in new_workers:
            self._contexts[worker] = self._submit_task(
                worker, _create_worker_context, self._pickled_source, self._digest, thread_counts[worker]
            )

    def submit(self, state: State, step: Step, n_shards: int) -> Callable[[], list[State]]:
        """Start a step's tasks. The returned function waits for their sums, in the order of the shards."""
        with _translate_cluster_errors():
            thread_counts = self._wait_for_workers()
            self._update_contexts(thread_counts)
            shard_ranges = split_range(n_shards, -(-n_shards // len(thread_counts)))
            tasks = [
                self._submit_task(worker, _sum_shards, self._contexts[worker], state, step, shards, thread_count)
                for (worker, thread_count), shards in zip(thread_counts.items(), shard_ranges, strict=False)
            ]
        return lambda: self._gather_results(tasks)

    def _gather_results(self, tasks: list[Any]) -> list[State]:
        with _translate_cluster_errors():
            for task in tasks:
                while not task.done():  # Dask would wait indefinitely after the last worker has left.
                    try:
                        task.exception(timeout=1)
                    except TimeoutError:
                        self._wait_for_workers()
            return self.client.gather(tasks, direct=self._gather_directly)

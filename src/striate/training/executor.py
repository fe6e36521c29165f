"""One training step: statistics are computed per shard, summed in a fixed order, and passed to the update."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from striate.runtime.arrays import Array, get_namespace
from striate.runtime.buffers import allocate_array
from striate.runtime.devices import to_floats
from striate.runtime.threads import parallel_map, resolve_thread_count
from striate.training.sources import BatchSource
from striate.training.stage import Metrics, State, Step

_SHARDS_PER_THREAD = 4

# Overflow is reported as divergence, by `check_convergent`.
_ignore_float_errors = np.errstate(over="ignore", invalid="ignore", divide="ignore")


class Executor(Protocol):
    """Computes the statistics of a step's shards outside this process."""

    def submit(self, state: State, step: Step, n_shards: int) -> Callable[[], list[State]]:
        """Start the computation. The returned function waits for partial sums, in the order of the shards."""


def split_step(source: BatchSource, step: Step) -> list[slice]:
    """Return the shards of a step. A device computes the whole batch as one shard."""
    shards = source.split_batch(step.stage)
    return shards if source.device is None else [slice(0, shards[-1].stop)]


@_ignore_float_errors
def compute_shard_statistics(shared: Any, source: Any, step: Step, selection: slice = slice(None)) -> list[State]:
    """Return partial sums of the statistics of the shards in `selection`, computed on the thread pool.

    `shared` is the result of the stage's `prepare`. `source` must be a `RowSource` for a full-batch stage.
    """

    def compute_one_shard(indexed_rows: tuple[int, slice]) -> State:
        shard, rows = indexed_rows
        if step.stage.full_batch:
            batch = source.sample_rows(rows.stop, step.create_rng(0))[:, None]
        else:
            batch = source.draw_shard(step, shard, rows)
        return step.stage.compute_statistics(shared, batch, step, shard)

    source.prefetch(step)
    shards = list(enumerate(split_step(source, step)))[selection]
    if len(shards) == 1:
        return [compute_one_shard(shards[0])]
    # Groups of shards bound the memory. The sum runs from left to right for any group size.
    group_size = _SHARDS_PER_THREAD * resolve_thread_count(None)
    parts = parallel_map(compute_one_shard, shards[:group_size])
    for start in range(group_size, len(shards), group_size):
        parts = [sum_statistics(parts), *parallel_map(compute_one_shard, shards[start : start + group_size])]
    return parts


def sum_statistics(parts: list[State], factor: float = 1.0) -> State:
    """Return the sum of `parts` times `factor`. The order of addition is fixed, and so is the rounding."""
    first, *others = parts

    def sum_entry(name: str) -> Array:
        value = first[name]
        if not isinstance(value, np.ndarray) or value.dtype.kind != "f" or not value.ndim:
            return sum((part[name] for part in others), value) * factor
        total = allocate_array(value.shape, value.dtype)
        for part in others:
            value = np.add(value, part[name], out=total)
        return np.multiply(value, factor, out=total)

    return dict(zip(first, parallel_map(sum_entry, first) if others else map(sum_entry, first), strict=True))


def check_convergent(values: Iterable[float], description: str, step: Step) -> None:
    """Raise FloatingPointError unless all `values` are finite."""
    if not all(map(math.isfinite, values)):
        raise FloatingPointError(
            f"Training diverged at step {step.index + 1} (stage {step.stage.name!r}): {description} is not finite. "
            "Whiten the rows, or scale them to approximately unit variance."
        )


@_ignore_float_errors
def check_finite_state(state: State, step: Step) -> None:
    """Raise FloatingPointError if `state` contains NaN or infinity. A device is read once, not once per array."""
    check_convergent(to_floats([get_namespace(array).sum(array) for array in state.values()]), "a parameter", step)


@_ignore_float_errors
def compute_step(
    state: State, source: BatchSource, step: Step, executor: Executor | None = None
) -> tuple[State, Metrics]:
    """Return the state after `step`, and its unchecked metrics. Without `executor`, shards run on the thread pool."""
    stage = step.stage
    if step.is_first:
        state = stage.convert_state(state)
    shards = split_step(source, step)
    wait_for_parts = executor.submit(state, step, len(shards)) if executor and not stage.full_batch else None
    shared = stage.prepare(state, step)
    parts = wait_for_parts() if wait_for_parts else compute_shard_statistics(shared, source, step)
    means = sum_statistics(parts, 1 / shards[-1].stop)
    del parts  # The update may need the memory.
    return stage.update(state, shared, means, step)


def read_metrics(steps: list[tuple[Step, Metrics]]) -> list[dict[str, float]]:
    """Return the metrics of each step as floats, in one transfer. Raise FloatingPointError if one is not finite."""
    values = iter(to_floats([value for _, metrics in steps for value in metrics.values()]))
    records = [{name: next(values) for name in metrics} for _, metrics in steps]
    for (step, _), record in zip(steps, records, strict=True):
        check_convergent(record.values(), "the objective", step)
    return records


def take_step(
    state: State, source: BatchSource, step: Step, executor: Executor | None = None
) -> tuple[State, dict[str, float]]:
    """Return the result of `compute_step`, with its metrics checked and on the host."""
    state, metrics = compute_step(state, source, step, executor)
    return state, read_metrics([(step, metrics)])[0]

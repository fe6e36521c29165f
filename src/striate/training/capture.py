"""Training steps that a device repeats without the host, which on CUDA are replays of one graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from striate.runtime.arrays import Array
from striate.training.executor import compute_step
from striate.training.sources import BatchSource
from striate.training.stage import Metrics, State, Step


@dataclass(frozen=True)
class _TensorStep(Step):
    """Any step of a stage but its first and last. The values that differ between such steps are tensors."""

    learning_rate_tensor: Array

    @property
    def is_first(self) -> bool:
        return False

    @property
    def is_last(self) -> bool:
        return False

    @property
    def learning_rate(self) -> float:
        return self.learning_rate_tensor


def _clone_arrays(arrays: State) -> State:
    return {name: array.clone() for name, array in arrays.items()}


def can_capture(source: BatchSource, step: Step) -> bool:
    """Return whether `CapturedStep` can take `step`."""
    is_inner_step = not (step.is_first or step.is_last)
    return source.device is not None and source.is_capturable and step.stage.is_capturable and is_inner_step


class CapturedStep:
    """Takes consecutive steps of one stage, in place on its own copy of the state.

    `state` must be the result of an earlier step of the stage, so that it has its final entries and shapes.
    """

    def __init__(self, state: State, source: BatchSource, step: Step) -> None:
        import torch

        self.source = source
        self.state = _clone_arrays(state)
        index, position = torch.zeros(2, dtype=torch.int64, device=source.device)
        learning_rate = torch.zeros((), device=source.device)
        self._step = _TensorStep(
            step.seed, index, step.stage, position, step.stage_length, step.progress, learning_rate
        )
        self._metrics: Metrics = {}
        self._run: Callable[[], None] = self._update_state
        if index.is_cuda:
            source.prefetch(step)
            self._run = self._capture_graph(torch, index.device)

    def _update_state(self) -> None:
        state, self._metrics = compute_step(self.state, self.source, self._step)
        for name, array in self.state.items():
            array.copy_(state[name])

    def _capture_graph(self, torch: Any, device: Any) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(device):
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                compute_step(self.state, self.source, self._step)  # cuBLAS allocates a workspace for each stream.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self._update_state()
        return graph.replay

    def take_step(self, step: Step) -> tuple[State, Metrics]:
        """Queue `step` on the device, and return copies of its results, which later steps do not overwrite."""
        self._step = replace(self._step, progress=step.progress)
        inputs: Any = self._step
        inputs.index.fill_(step.index)
        inputs.position.fill_(step.position)
        inputs.learning_rate.fill_(step.learning_rate)
        self.source.prefetch(step)
        self._run()
        return _clone_arrays(self.state), _clone_arrays(self._metrics)

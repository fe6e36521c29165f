"""Training stages, and the steps that they consist of."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from striate.runtime.arrays import Array
from striate.runtime.threads import split_range

State = dict[str, Array]
"""Arrays by name: a model's parameters and whatever else its updates carry from step to step."""

Metrics = dict[str, Any]
"""The scalars that one step adds to the history. The key "objective" is required."""

Shifts = tuple[tuple[int, int], ...]
"""The (row, column) offset of each view of a patch."""

UNSHIFTED: Shifts = ((0, 0),)

_FINAL_RATE_FRACTION = 0.05


@dataclass(frozen=True, kw_only=True)
class TrainingStage(ABC):
    """Consecutive training steps that share one update rule.

    A step calls `prepare` once, `compute_statistics` on each shard of the batch, and `update` on the mean of
    the statistics. Shards may run on several threads or machines, so a stage is immutable, holds no fitted
    arrays, and does not modify its arguments.

    Parameters
    ----------
    name : str
        The label of the stage in progress messages and in `history_["stage"]`.
    batch_size : int
        Rows per step. Each shifted view counts as a row, here and in `shard_size`.
    share : float
        The number of steps, relative to the other stages.
    learning_rate : float
        The value of `Step.learning_rate` at the first step.
    decay : bool
        Whether the learning rate decreases linearly to zero over the stage.
    decay_fraction : float
        The final fraction of the stage over which it does so. The rate is constant before that.
    shifts : tuple of (int, int)
        The offsets of the views of each patch that a source of images supplies.
    shard_size : int
        The maximum number of rows in a shard.
    full_batch : bool
        Whether the batch is a single shard sampled from all the data, for a method that is not stochastic.
    relative_cost : float
        The duration of a step relative to the other stages, for the estimate of the remaining time.
    introduced_parameters : tuple of str
        The entries of the state that no earlier stage trains. `partial_fit` trains a provisional copy of them
        until this stage is reached.

    Examples
    --------
    >>> import striate.models
    >>> class MeanStage(striate.models.TrainingStage):
    ...     def compute_statistics(self, shared, batch, step, shard):
    ...         residual = batch[:, 0] - shared["mean"]
    ...         return {"residual": residual.sum(axis=0), "objective": (residual**2).sum()}
    ...     def update(self, state, shared, means, step):
    ...         mean = state["mean"] + step.learning_rate * means["residual"]
    ...         return {"mean": mean}, {"objective": means["objective"]}
    >>> MeanStage(name="mean", batch_size=1000).split_batch(1000)
    [slice(0, 500, None), slice(500, 1000, None)]
    """

    updates_in_place: ClassVar[bool] = False
    """Whether `update` modifies the arrays of the state. An interrupted `update` then saves no checkpoint."""
    is_capturable: ClassVar[bool] = False
    """Whether a step can be replayed as a CUDA graph. It must then read nothing from the device, must not call
    `Step.create_rng`, and must accept tensors as `Step.index`, `Step.position` and `Step.learning_rate`."""

    name: str
    batch_size: int
    share: float = 1.0
    learning_rate: float = 1.0
    decay: bool = True
    decay_fraction: float = 1.0
    shifts: Shifts = UNSHIFTED
    shard_size: int = 500
    full_batch: bool = False
    relative_cost: float = 1.0
    introduced_parameters: tuple[str, ...] = ()

    def convert_state(self, state: State) -> State:
        """Convert the previous stage's state to this stage's form, before the first step.

        Parameters
        ----------
        state : dict of arrays
            The state that the previous stage left, or the initial state.

        Returns
        -------
        dict of arrays
            By default, `state` itself.
        """
        return state

    def prepare(self, state: State, step: "Step") -> Any:
        """Compute what all the shards of a step share, such as a Gram matrix.

        Parameters
        ----------
        state : dict of arrays
            The current parameters.
        step : Step
            The step being taken.

        Returns
        -------
        object
            The `shared` argument of `compute_statistics` and `update`. By default, `state` itself.
        """
        return state

    @abstractmethod
    def compute_statistics(self, shared: Any, batch: Array, step: "Step", shard: int) -> State:
        """Run inference on one shard, and sum the results over its rows.

        Parameters
        ----------
        shared : object
            The result of `prepare`.
        batch : array of shape (n_rows, n_views, n_features)
            The rows of the shard.
        step : Step
            The step being taken.
        shard : int
            The index of the shard, for `step.create_rng`.

        Returns
        -------
        dict of arrays
            Sums over the rows.
        """

    @abstractmethod
    def update(self, state: State, shared: Any, means: State, step: "Step") -> tuple[State, Metrics]:
        """Compute the next state from the statistics of the whole batch.

        Parameters
        ----------
        state : dict of arrays
            The current parameters.
        shared : object
            The result of `prepare`.
        means : dict of arrays
            The results of `compute_statistics`, summed over the shards and divided by the number of rows.
        step : Step
            The step being taken.

        Returns
        -------
        state : dict of arrays
            The complete next state.
        metrics : dict of scalars
            The values to append to the history, including "objective".
        """

    def count_patches(self, n_views: int) -> int:
        """Count the patches in a batch.

        Parameters
        ----------
        n_views : int
            The number of views of each patch.

        Returns
        -------
        int
        """
        return -(-self.batch_size // n_views)

    def split_batch(self, n_patches: int, n_views: int = 1) -> list[slice]:
        """Split a batch into shards. The result does not depend on the number of threads.

        Parameters
        ----------
        n_patches : int
            The number of patches in the batch.
        n_views : int
            The number of views of each patch.

        Returns
        -------
        list of slice
            Consecutive ranges of patches.
        """
        return split_range(n_patches, n_patches if self.full_batch else -(-self.shard_size // n_views))


@dataclass(frozen=True)
class Step:
    """One training step. All its random numbers are a function of `seed` and `index`.

    Attributes
    ----------
    seed : int
        The seed of the run.
    index : int
        The number of steps that precede this one in the run.
    stage : TrainingStage
        The stage that the step belongs to.
    position : int
        The number of steps that precede this one in its stage.
    stage_length : int
        The number of steps in the stage.
    progress : float
        `index` as a fraction of the number of steps in the run.

    Examples
    --------
    >>> import striate.models
    >>> [stage] = striate.SparseCoding().build_stages(n_features=16)
    >>> striate.models.Step(0, 5, stage, position=5, stage_length=10, progress=0.5).learning_rate
    0.15
    """

    seed: int
    index: int
    stage: TrainingStage
    position: int
    stage_length: int
    progress: float

    @property
    def is_first(self) -> bool:
        """Whether this is the first step of its stage."""
        return self.position == 0

    @property
    def is_last(self) -> bool:
        """Whether no step of the stage is scheduled after this one."""
        return self.position + 1 >= self.stage_length

    @property
    def learning_rate(self) -> float:
        """The stage's learning rate after decay. Steps beyond the end of the schedule use 5% of the initial rate."""
        if not self.stage.decay:
            return self.stage.learning_rate
        if self.position >= self.stage_length:
            return self.stage.learning_rate * _FINAL_RATE_FRACTION
        return self.stage.learning_rate * min(1, (1 - self.position / self.stage_length) / self.stage.decay_fraction)

    def create_rng(self, stream: int, shard: int = 0) -> np.random.Generator:
        """Create a generator that is independent for each step, stream and shard.

        Parameters
        ----------
        stream : int
            Sources of batches use stream 0. Stages use 1 and above.
        shard : int
            The index of the shard.

        Returns
        -------
        numpy.random.Generator
        """
        return np.random.default_rng([self.seed, self.index + 1, stream, shard])

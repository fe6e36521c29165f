"""The allocation of a run's steps to its stages."""

from collections.abc import Sequence

import numpy as np

from striate.training.stage import Step, TrainingStage


class Schedule:
    """A sequence of `n_steps` steps, allocated to `stages` in proportion to their shares.

    An index beyond the end gives a further step of the last stage.
    """

    def __init__(self, stages: Sequence[TrainingStage], n_steps: int, seed: int) -> None:
        self.stages = stages
        self.n_steps = n_steps
        self.seed = seed
        shares = np.array([stage.share for stage in stages])
        ends = np.rint(np.cumsum(shares) / shares.sum() * n_steps).astype(int)
        if n_steps >= len(stages):  # Give every stage at least one step.
            minimum_ends = np.arange(1, len(stages) + 1)
            ends = np.maximum.accumulate(np.clip(ends - minimum_ends, 0, n_steps - len(stages))) + minimum_ends
        self.ends = ends
        self.lengths = np.diff(ends, prepend=0)
        self.starts = ends - self.lengths

    def __getitem__(self, index: int) -> Step:
        stage_index = int(np.searchsorted(self.ends, min(index, self.n_steps - 1), side="right"))
        position = index - int(self.starts[stage_index])
        stage_length = int(self.lengths[stage_index])
        return Step(self.seed, index, self.stages[stage_index], position, stage_length, index / self.n_steps)

    def estimate_time_fraction(self, n_completed: int) -> float:
        """Estimate the fraction of the run's duration that its first `n_completed` steps take."""
        costs = np.array([stage.relative_cost for stage in self.stages])
        completed = np.clip(n_completed - self.starts, 0, self.lengths)
        return float(costs @ completed / (costs @ self.lengths))

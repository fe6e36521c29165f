"""The names from lower layers that `striate.models` exports. lazy_loader can only export from submodules."""

from striate.io.fitted_state import ArraySpec
from striate.training import Metrics, RowSource, State, Step, TrainingStage

__all__ = ["ArraySpec", "Metrics", "RowSource", "State", "Step", "TrainingStage"]

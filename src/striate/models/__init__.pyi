# The names needed to add a model. Type checkers read this file, and lazy_loader reads it at run time.
from .authoring import ArraySpec as ArraySpec
from .authoring import Metrics as Metrics
from .authoring import RowSource as RowSource
from .authoring import State as State
from .authoring import Step as Step
from .authoring import TrainingStage as TrainingStage
from .base import BaseModel as BaseModel
from .base import RowFunction as RowFunction
from .mixins import DensityMixin as DensityMixin
from .mixins import PartialFitMixin as PartialFitMixin
from .mixins import SamplingMixin as SamplingMixin
from .registry import Preset as Preset

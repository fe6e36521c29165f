"""The number of stimuli that a model is asked for, which is smaller if each one takes milliseconds."""

from dataclasses import dataclass

import numpy as np

from striate.evaluation.protocols import HasTruncatedInference
from striate.evaluation.response_model import ResponseModel, sample_indices
from striate.models.image_model import ImageModel


@dataclass(frozen=True)
class StimulusBudget:
    """Sample sizes. They depend on the kind of model and never on elapsed time, so that a report is reproducible."""

    n_natural_patches: int = 5000
    n_patches_per_region: int = 1000
    max_code_positions: int = 4
    """Stimulus positions for the V1 score of the inferred code."""
    n_search_steps: int = 3
    """Gradient steps toward each optimal stimulus."""
    max_units: int | None = None
    """The most units to probe. Each needs stimuli of its own."""


_REDUCED_BUDGET = StimulusBudget(
    n_natural_patches=500, n_patches_per_region=200, max_code_positions=1, n_search_steps=1, max_units=16
)


def get_budget(model: ImageModel | ResponseModel) -> StimulusBudget:
    """Return the sample sizes for `model`."""
    is_costly = not isinstance(model, ResponseModel) and isinstance(model.estimator_, HasTruncatedInference)
    return _REDUCED_BUDGET if is_costly else StimulusBudget()


def choose_units(model: ImageModel) -> np.ndarray:
    """Return the indices of the units to probe: all of them, or a fixed random sample."""
    n_units = len(model.estimator_.get_feature_names_out())
    return sample_indices(n_units, get_budget(model).max_units or n_units)


def count_inference_steps(model: ImageModel | ResponseModel) -> int | None:
    """Return the number of inference steps that the model is measured with, or None if its inference converges."""
    if isinstance(model, ResponseModel) or not isinstance(model.estimator_, HasTruncatedInference):
        return None
    return model.estimator_.n_inference_steps

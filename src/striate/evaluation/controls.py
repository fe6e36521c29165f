"""Controls that show which of a model's properties were learned. The fitted model is never modified."""

import copy
from dataclasses import dataclass

import numpy as np

from striate.evaluation.protocols import get_pooling
from striate.evaluation.recorders import create_recorder, fold_weights
from striate.evaluation.response_model import ResponseModel
from striate.images.patch_format import PatchFormat
from striate.models.base import BaseModel
from striate.models.image_model import ImageModel
from striate.physiology.stimuli import compute_energy_responses
from striate.physiology.tuning import Tuning, measure_tuning, probe


@dataclass(frozen=True)
class ControlledTuning:
    """The tuning of a model's units and of both controls."""

    model: Tuning
    shuffled: Tuning | None
    """The same model with each unit's pooling weights shuffled. None if it has no pooling weights."""
    energy: Tuning
    """Fixed energy units behind the same preprocessing."""


def replace_estimator(model: ImageModel, estimator: BaseModel) -> ImageModel:
    """Return a new model with the preprocessing of `model` in front of another fitted estimator."""
    control = copy.copy(model)
    control.estimator_ = estimator
    return control


def shuffle_pooling(model: ImageModel, random_state: int = 0) -> ImageModel:
    """Return a new model in which each unit gives its weights to random bases, or `model` if it has no pooling."""
    pooling = get_pooling(model.estimator_)
    if pooling is None:
        return model
    shuffled = np.random.default_rng(random_state).permuted(pooling, axis=1)
    return replace_estimator(model, model.estimator_.copy_with_state(pooling=shuffled))


def draw_rotation(n_dimensions: int) -> np.ndarray:
    """Return a fixed random orthogonal matrix.

    Rotating the whitened rows by it is the same as giving the estimator random bases. Unlike independent random
    bases, these keep their inner products, which inference may rely on.
    """
    gaussian = np.random.default_rng(0).standard_normal((n_dimensions, n_dimensions))
    return np.linalg.qr(gaussian)[0].astype(np.float32)


def probe_with_controls(model: ImageModel | ResponseModel) -> ControlledTuning:
    """Show static grey gratings to the model's units, to its shuffled control and to fixed energy units."""
    tuning = measure_tuning(create_recorder(model))
    if isinstance(model, ResponseModel):
        return ControlledTuning(tuning, None, probe(compute_energy_responses, model.size, model.amplitude))
    shuffled_tuning = None
    if (shuffled := shuffle_pooling(model)) is not model:
        shuffled_tuning = measure_tuning(create_recorder(shuffled))
    grey = PatchFormat(model.patch_size)
    dewhitening = fold_weights(model.whitener_.dewhitening_.T, model.patch_format, grey).T

    def respond_with_energy(rows: np.ndarray) -> np.ndarray:
        return compute_energy_responses((rows @ dewhitening).reshape(-1, *grey.shape))

    return ControlledTuning(tuning, shuffled_tuning, measure_tuning(create_recorder(model, encode=respond_with_energy)))

"""The chromatic tuning of a colour model and the motion tuning of a space-time model, with their controls."""

from collections.abc import Mapping

import numpy as np

from striate.evaluation.controls import shuffle_pooling
from striate.evaluation.recorders import create_recorder
from striate.evaluation.response_model import ResponseModel, get_patch_format, limit_units
from striate.io.filter_axes import CANONICAL_AXES
from striate.models.image_model import ImageModel
from striate.physiology.color import ColorTuning, measure_color_tuning
from striate.physiology.filter_stack import reshape_to_clips
from striate.physiology.motion import MotionTuning, measure_motion_tuning

UNITS = "units"
SHUFFLED = "shuffled"
BASES = "basis images"
_MIN_STATIC_RATIO = 0.5


def _list_populations(model: ImageModel | ResponseModel) -> dict[str, ImageModel | ResponseModel]:
    """Return the units, their shuffled control, and a sample of the basis images as linear units, where they exist."""
    if isinstance(model, ResponseModel):
        return {UNITS: model}
    populations: dict[str, ImageModel | ResponseModel] = {}
    if model.estimator_.has_units:
        populations[UNITS] = model
        if (shuffled := shuffle_pooling(model)) is not model:
            populations[SHUFFLED] = shuffled
    bases = ResponseModel.from_filters(reshape_to_clips(model.basis_images_, model.patch_format), axes=CANONICAL_AXES)
    return populations | {BASES: limit_units(bases)[0]}


def study_color(model: ImageModel | ResponseModel) -> dict[str, ColorTuning]:
    """Probe each population of a colour model with static gratings. A grey model gives an empty dict."""
    populations = _list_populations(model) if get_patch_format(model).color else {}
    return {name: measure_color_tuning(create_recorder(subject, color=True)) for name, subject in populations.items()}


def study_motion(model: ImageModel | ResponseModel) -> dict[str, MotionTuning]:
    """Probe each population of a space-time model with grey gratings. A model of one frame gives an empty dict."""
    populations = _list_populations(model) if get_patch_format(model).n_frames > 1 else {}
    return {name: measure_motion_tuning(create_recorder(subject, moving=True)) for name, subject in populations.items()}


def find_grey_static_units(
    color: Mapping[str, ColorTuning], motion: Mapping[str, MotionTuning], population: str = UNITS
) -> np.ndarray | slice:
    """Select the units that static grey gratings can describe, or all units if there are none.

    A unit is left out if it responds over twice as much to its best chromatic or drifting grating.
    """
    masks = [color[population].classes == "colour"] if color else []
    masks += [motion[population].static_ratio < _MIN_STATIC_RATIO] if motion else []
    is_excluded = np.any(masks, axis=0)
    return ~is_excluded if is_excluded.any() and not is_excluded.all() else slice(None)

"""Denoising with a fitted image model as the prior: overlapping patches are restored and averaged."""

from collections.abc import Callable
from typing import Any

import numpy as np

from striate.exceptions import InvalidInputError, format_parameter
from striate.models.image_model import check_grey_model, check_image_model
from striate.models.registry import MODELS, get_model_class, get_model_name
from striate.runtime.threads import map_rows

_ENTRIES_PER_BAND = 2_000_000


def check_prior(model: Any) -> None:
    """Raise InvalidInputError unless `model` can restore noisy patches."""
    estimator = check_grey_model(check_image_model(model), "Denoising").estimator_
    if not hasattr(estimator, "build_restorer"):
        supported = ", ".join(name for name in MODELS if hasattr(get_model_class(name), "build_restorer"))
        raise InvalidInputError(
            f"The {get_model_name(estimator)} model cannot denoise; {format_parameter('model')} must be a Denoiser or "
            f"one of {supported}."
        )
    if model.log or (model.contrast_ and estimator.is_contrast_sensitive):
        raise InvalidInputError(
            f"{format_parameter('model')} must describe pixel values, but it was fitted to "
            f"{'their logarithms' if model.log else 'patches of normalised contrast'}."
        )


def get_patch_stride(model: Any) -> int:
    """Return the stride at which each pixel lies in about 16 patches."""
    return max(1, model.patch_size // 4)


def build_prior_predictor(model: Any, deviation: float) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from a plane, in units of its noise, to that noise. `deviation` is the clean plane's."""
    size = model.patch_size
    stride = get_patch_stride(model)
    axes = model.whitener_.components_
    deviations = deviation * np.sqrt(model.whitener_.explained_variance_)
    restore = model.estimator_.build_restorer(model.estimator_.get_state(np.float32), np.float32(deviations**-2))
    dropped_count = size**2 - 1 - len(axes)

    def predict_patch_noise(patches: np.ndarray) -> np.ndarray:
        rows = patches - patches.mean(axis=1, keepdims=True)
        retained = rows @ axes.T
        # The model does not describe the components that its whitener drops, so they share one Wiener gain.
        dropped = rows - retained @ axes
        share = dropped_count / np.maximum(np.sum(dropped**2, axis=1, keepdims=True), max(dropped_count, 1))
        return (retained - restore(np.asarray(retained / deviations, np.float32)) * deviations) @ axes + share * dropped

    def predict_plane_noise(plane: np.ndarray) -> np.ndarray:
        total = np.zeros(plane.size)
        count = np.zeros(plane.size)
        offsets = (np.arange(size)[:, None] * plane.shape[1] + np.arange(size)).ravel()
        tops, lefts = (np.arange(0, side - size + 1, stride) for side in plane.shape)
        for band in np.array_split(tops, -(-len(tops) * len(lefts) * size**2 // _ENTRIES_PER_BAND)):
            indices = (band[:, None] * plane.shape[1] + lefts).reshape(-1, 1) + offsets
            with np.errstate(over="ignore", invalid="ignore"):
                noise = map_rows(predict_patch_noise, plane.ravel()[indices], 256)
            total += np.bincount(indices.ravel(), noise.ravel(), plane.size)
            count += np.bincount(indices.ravel(), minlength=plane.size)
        return (total / np.maximum(count, 1)).reshape(plane.shape)

    return predict_plane_noise

"""The linear models that a model is measured against, and the representations that region separation compares."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from striate.evaluation.controls import replace_estimator
from striate.evaluation.protocols import HasPooling
from striate.evaluation.regions import Representation
from striate.evaluation.response_model import ResponseModel, compute_responses
from striate.models.ica import ICA
from striate.models.image_model import ImageModel
from striate.models.sparse_coding import SparseCoding

FitFunction = Callable[[str, ImageModel, Any], ImageModel]
"""Fits a named model to images and returns it. The command line supplies one that shows progress and saves."""


def fit_in_memory(name: str, model: ImageModel, images: Any) -> ImageModel:
    """Fit `model` without progress or files. This is the default `FitFunction`."""
    return model.fit(images)


def fit_baselines(model: ImageModel, images: Any, fit: FitFunction = fit_in_memory) -> dict[str, ImageModel]:
    """Fit ICA and sparse coding behind the whitener of `model`, for at most as many steps as it was trained."""
    source = model.estimator_
    baselines = {}
    for name, estimator in {"ica": ICA(), "sparse-coding": SparseCoding(len(source.bases_))}.items():
        n_steps = min(estimator.n_steps, len(source.history_["objective"]))
        estimator.set_params(n_steps=n_steps, random_state=source.seed_, n_jobs=source.n_jobs)
        settings: dict[str, Any] = {"log": model.log, "color": model.color, "n_frames": model.n_frames}
        baselines[name] = fit(name, ImageModel(estimator, model.patch_size, model.whitener_, **settings), images)
    return baselines


def remove_pooling(model: ImageModel) -> ImageModel | None:
    """Return a new model with W = I, the reduced model of Qi & Hu, or None if pooling is not a separate layer.

    It is one where the responses are not coefficients of the bases and `n_units` can be switched off.
    """
    estimator = model.estimator_
    if estimator.has_coefficients or not isinstance(estimator, HasPooling) or "n_units" not in estimator.get_params():
        return None
    return replace_estimator(model, model.estimator_.copy_with_state(pooling=None).set_params(n_units=None))


def build_representations(
    model: ImageModel | ResponseModel, baselines: Mapping[str, ImageModel]
) -> dict[str, Representation]:
    """Return the named representations of a patch. Signed codes fail by symmetry, so their magnitudes are included."""
    representations: dict[str, Representation] = {
        "pixels": lambda patches: patches - patches.mean(axis=(1, 2), keepdims=True)
    }
    if not isinstance(model, ResponseModel):
        whitening = model.whitener_.whitening_ @ model.whitener_.components_
        center = representations["pixels"]
        representations["squared whitened pixels"] = lambda patches: np.square(
            center(patches).reshape(len(patches), -1) @ whitening
        )
    if sparse_coding := baselines.get("sparse-coding"):
        representations["sparse codes"] = sparse_coding.transform
        representations["|sparse codes|"] = lambda patches: np.abs(sparse_coding.transform(patches))
    if not isinstance(model, ResponseModel) and (reduced := remove_pooling(model)):
        return representations | {"single layer": reduced.transform, "two layers": model.transform}
    latest: list[np.ndarray] = []

    def respond(patches: np.ndarray) -> np.ndarray:
        """Reuse the responses if the next representation is given the same array, since inference can be costly."""
        if not latest or latest[0] is not patches:
            latest[:] = patches, compute_responses(model, patches)
        return latest[1]

    representations["responses"] = respond
    if (model.rectify if isinstance(model, ResponseModel) else model.estimator_.rectify) == "half":
        representations["|responses|"] = lambda patches: np.abs(respond(patches))
    return representations

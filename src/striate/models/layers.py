"""The layers of an estimator whose responses `ImageModel` can compute."""

from typing import Any

import numpy as np

from striate._validation import check_choice
from striate.exceptions import InvalidInputError, format_parameter
from striate.models.base import BaseModel, RowFunction
from striate.runtime.arrays import get_namespace
from striate.runtime.devices import to_device

LAYERS = ("code", "linear", "energy")


def count_responses(estimator: BaseModel, layer: str) -> int:
    """Return the number of responses in `layer`. Raise InvalidInputError if the estimator has no such layer."""
    check_choice("layer", layer, LAYERS)
    if layer == "linear":
        return len(estimator.bases_)
    if layer == "energy" and not (hasattr(estimator, "pooling_") and estimator.pooling_.min() >= 0):
        actual = "signed pooling weights" if hasattr(estimator, "pooling_") else "no pooling weights"
        raise InvalidInputError(
            f"{format_parameter('layer', layer)} requires non-negative pooling weights, "
            f"but this {type(estimator).__name__} has {actual}. Use the 'code' or 'linear' layer."
        )
    return len(estimator.get_feature_names_out())


def build_layer_function(estimator: BaseModel, layer: str, device: Any) -> RowFunction:
    """Return the function from float32 rows on `device` to the responses of `layer`."""
    count_responses(estimator, layer)
    if layer == "code":
        return estimator.build_encoder(estimator.get_state(np.float32, device))
    filters = to_device(np.asarray(estimator.filters_, np.float32), device)
    if layer == "linear":
        return lambda rows: rows @ filters.T
    pooling = to_device(np.asarray(estimator.pooling_, np.float32), device)
    return lambda rows: get_namespace(rows).sqrt((rows @ filters.T) ** 2 @ pooling.T)

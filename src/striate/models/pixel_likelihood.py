"""The log-likelihood of patches in pixel space.

The whitener maps a patch p to x = Λ^(−1/2)Up, where the rows of U are orthonormal. The density of Up is that of x
times the Jacobian Π Λ^(−1/2).
"""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from striate.exceptions import InvalidInputError, format_parameter
from striate.images.whitening import Whitener
from striate.models.capabilities import check_capability


def compute_log_jacobian(whitener: Whitener) -> float:
    """Return the nats to add to a log density of whitened rows to get that of the rows before whitening."""
    return -0.5 * float(np.log(whitener.explained_variance_).sum())


def compute_pixel_log_likelihood(model: Any, patches: Any) -> np.ndarray:
    """Return log p for each of `patches` under a fitted `ImageModel`, in nats."""
    check_is_fitted(model, "estimator_")
    check_capability(model.estimator_, "score_samples", "compute a likelihood")
    if model.contrast_:
        raise InvalidInputError(
            "A model that normalises contrast has no likelihood in pixel space. "
            f"Fit it with {format_parameter('contrast', False)}."
        )
    return model.estimator_.score_samples(model.preprocess(patches)) + compute_log_jacobian(model.whitener_)

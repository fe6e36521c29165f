"""Functions of the observation model  x = Aᵀs + noise,  for a state with "bases" and "noise_variance"."""

from collections.abc import Callable

import numpy as np

from striate.models.base import RowFunction
from striate.training import State


def compute_dictionary_filters(bases: np.ndarray) -> np.ndarray:
    """Return the inverse transposed of complete bases. Overcomplete bases are their own receptive fields."""
    return bases if len(bases) > bases.shape[1] else np.linalg.pinv(bases).T


def draw_observations(state: State, coefficients: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw x for each row of `coefficients`."""
    clean = coefficients @ state["bases"]
    return clean + np.sqrt(state["noise_variance"]) * rng.standard_normal(clean.shape)


def build_posterior_restorer(
    build_coder: Callable[[State], RowFunction], state: State, added_variances: np.ndarray
) -> RowFunction:
    """Return the function from rows with added noise to the posterior mean of the rows without it.

    `added_variances` has one entry per feature, and is in addition to the model's own noise.
    """
    total_variances = state["noise_variance"] + added_variances
    scale = total_variances**-0.5  # Inference assumes white noise.
    compute_coefficients = build_coder(
        state | {"bases": state["bases"] * scale, "noise_variance": np.ones_like(state["noise_variance"])}
    )
    return lambda X: X - added_variances / total_variances * (X - compute_coefficients(X * scale) @ state["bases"])

"""Sample moments: initial values, tests against white noise, running means, and priors constrained to match them."""

import numpy as np
from scipy.special import chdtri, softmax

from striate.exceptions import InvalidInputError
from striate.images.whitening import NULL_VARIANCE_FRACTION, compute_principal_axes
from striate.runtime.arrays import Array
from striate.training import Step

INITIALIZATION_ROWS = 20_000
_MEAN_SIGNIFICANCE_LEVEL = 1e-4
_MIN_AVERAGING_RATE = 0.002
_MAX_TILT = 4.0
_MIN_TILTED_WEIGHT = 1e-30


def compute_second_moments(rows: np.ndarray) -> np.ndarray:
    """Return the mean outer product of the rows, in float64."""
    rows = rows.astype(np.float64)
    return rows.T @ rows / len(rows)


def check_nonzero_power(power: float) -> None:
    """Raise InvalidInputError unless `power`, a mean square of the training rows, is positive."""
    if not power > 0:
        raise InvalidInputError("X must contain rows that vary, got rows with no variance.")


def compute_nonnull_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and eigenvectors of the second moments, without the null directions."""
    variances, axes = compute_principal_axes(compute_second_moments(rows))
    check_nonzero_power(variances[0])
    is_kept = variances > NULL_VARIANCE_FRACTION * variances[0]
    return variances[is_kept], axes[is_kept]


def estimate_significant_mean(rows: np.ndarray) -> np.ndarray:
    """Return the mean of the rows, or zeros if sampling error explains it.

    For zero-mean rows with second moments M, n·μᵀM⁻¹μ is approximately χ² with rank(M) degrees of freedom.
    """
    mean = rows.mean(axis=0, dtype=np.float64)
    variances, axes = compute_nonnull_axes(rows)
    statistic = len(rows) * np.sum((axes @ mean) ** 2 / variances)
    return mean if statistic > chdtri(len(axes), _MEAN_SIGNIFICANCE_LEVEL) else np.zeros_like(mean)


def compute_whiteness_errors(rows: np.ndarray, variances: np.ndarray) -> tuple[float, float]:
    """Compare the eigenvalues `variances` of the rows' second moments with those of a sample of white rows.

    Returns the squared Frobenius norm and the spectral norm of their deviation from a multiple of the identity,
    each divided by the largest value that sampling error explains. The second detects a single correlated
    direction among many dimensions, which hardly changes the first.
    """
    squared_norms = np.sum(np.square(rows, dtype=np.float64), axis=1)
    expected_squared_error = np.mean(squared_norms**2) / len(rows)
    # The eigenvalues of the error follow a semicircle of radius 2σ, except for the outliers of single large rows.
    sigma = np.sqrt(expected_squared_error / len(variances))
    spectral_bound = 3 * sigma + squared_norms.max() / len(rows)
    deviations = variances - variances.mean()
    return np.sum(deviations**2) / (3 * expected_squared_error), np.abs(deviations).max() / spectral_bound


def update_running_mean(mean: Array, batch_mean: Array, step: Step) -> Array:
    """Return the mean over the batches of a stage up to `step`, for a quantity that the parameters do not affect."""
    return mean + max(1 / (step.position + 1), _MIN_AVERAGING_RATE) * (batch_mean - mean)


def compute_averaging_rate(step: Step) -> float:
    """Return the weight of a batch in online EM. It decays, so that the last steps average over many batches."""
    return 0.5 * (step.learning_rate / step.stage.learning_rate) ** 2 + _MIN_AVERAGING_RATE


def tilt_weights(weights: np.ndarray, powers: np.ndarray, mean_square: float) -> np.ndarray:
    """Return the weights of a mixture whose components have the mean squares `powers`, to give it `mean_square`.

    The result is proportional to `weights`·(1 + `powers`/`mean_square`)^η, so that mainly components of high
    contrast change. η is bounded, and the target is missed if the components have nearly the same power.
    """
    if not mean_square > 0:
        return weights
    ratios = powers / mean_square

    def compute_tilted_weights(exponent: float) -> np.ndarray:
        return np.maximum(softmax(np.log(weights) + exponent * np.log1p(ratios)), _MIN_TILTED_WEIGHT)

    exponents = np.linspace(-_MAX_TILT, _MAX_TILT, 65)
    return compute_tilted_weights(
        np.interp(0, [np.log(compute_tilted_weights(exponent) @ ratios) for exponent in exponents], exponents)
    )

"""The Gaussian scale mixture (Wainwright & Simoncelli 2000).

    x = √z·N(0, C),   with one scalar z from a fixed grid that has learned weights

The posterior of z, EM and the likelihood are all exact. A step moves C towards the batch mean of E[1/z]·xxᵀ, and
the weights towards the batch mean of the posterior. Rows of low contrast dominate that estimate of C, and their
spectrum differs from that of the rest. The fit is therefore constrained by the second moments of the rows: the model
has their total variance, and exceeds their variance in no direction by more than a fixed factor.
"""

from typing import Any, ClassVar

import numpy as np
from scipy.linalg import eigh
from scipy.special import logsumexp, softmax

from striate._validation import check_count
from striate.images.whitening import compute_principal_axes
from striate.io.fitted_state import ArraySpec
from striate.models.base import BaseModel, RowFunction
from striate.models.mixins import DensityMixin, PartialFitMixin
from striate.models.registry import Preset
from striate.models.stages.moments import (
    INITIALIZATION_ROWS,
    check_nonzero_power,
    compute_second_moments,
    tilt_weights,
    update_running_mean,
)
from striate.runtime.arrays import Array
from striate.training import Metrics, RowSource, State, Step, TrainingStage

_LOG_MULTIPLIER_RANGE = (-12.0, 6.0)
_MIN_LOG_POSTERIOR = -60  # Subnormal numbers would slow the matrix products.
_MIN_WEIGHT = 1e-8
_MAX_VARIANCE_RATIO = 1.2
_LIMITING_ITERATIONS = 30
_MIN_VARIANCE_FRACTION = 1e-6  # Of the largest, so that rank-deficient rows have a finite density.


def compute_scale_posterior(state: State, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return log p(x), shape (n_rows,), and p(z | x), shape (n_rows, n_scales)."""
    variances = state["variances"]
    z = state["multipliers"]
    log_determinants = np.log(2 * np.pi * variances).sum() + len(variances) * np.log(z)
    distances = np.square(X @ state["bases"].T) @ (1 / variances)
    log_joint = np.log(state["weights"]) - 0.5 * (log_determinants + distances[:, None] / z)
    log_likelihood = logsumexp(log_joint, axis=1)
    return log_likelihood, np.exp(np.maximum(log_joint - log_likelihood[:, None], _MIN_LOG_POSTERIOR))


def _decompose_covariance(covariance: np.ndarray) -> State:
    variances, axes = compute_principal_axes(covariance.astype(np.float64))
    check_nonzero_power(variances[0])
    return {"bases": axes, "variances": np.maximum(variances, _MIN_VARIANCE_FRACTION * variances[0])}


def _limit_variances(covariance: np.ndarray, second_moments: np.ndarray) -> np.ndarray:
    """Return `covariance` with its largest eigenvalues relative to `second_moments` reduced towards their mean."""
    ridge = _MIN_VARIANCE_FRACTION * np.trace(second_moments) * np.eye(len(covariance))
    ratios, vectors = eigh(covariance, second_moments + ridge)
    axes = (second_moments + ridge) @ vectors
    powers = np.sum(axes * (second_moments @ vectors), axis=0)
    for _ in range(_LIMITING_ITERATIONS):
        ratios = np.minimum(ratios, _MAX_VARIANCE_RATIO * np.average(ratios, weights=powers))
    return (axes * ratios) @ axes.T


class ScaleMixtureStage(TrainingStage):
    """Online EM."""

    def compute_statistics(self, shared: State, batch: Array, step: Step, shard: int) -> State:
        X = batch[:, 0]
        log_likelihood, posterior = compute_scale_posterior(shared, X)
        scaled = X * np.sqrt(posterior @ (1 / shared["multipliers"]))[:, None]
        return {
            "moments": scaled.T @ scaled,
            "second_moments": X.T @ X,
            "weights": posterior.sum(axis=0),
            "objective": -log_likelihood.sum(),
        }

    def update(self, state: State, shared: State, means: State, step: Step) -> tuple[State, Metrics]:
        rate = step.learning_rate**2  # The last steps average over many batches.
        axes = state["bases"]
        covariance = (1 - rate) * (axes.T * state["variances"]) @ axes + rate * means["moments"]
        weights = np.maximum((1 - rate) * state["weights"] + rate * means["weights"], _MIN_WEIGHT)
        moments = update_running_mean(
            state.get("second_moments", means["second_moments"]), means["second_moments"], step
        )
        check_nonzero_power(np.trace(moments))
        updated = _decompose_covariance(_limit_variances(covariance, moments.astype(np.float64)))
        powers = state["multipliers"] * updated["variances"].mean()
        updated["weights"] = tilt_weights(weights / weights.sum(), powers, np.trace(moments) / len(moments))
        updated = {name: array.astype(axes.dtype) for name, array in updated.items()}
        return state | updated | {"second_moments": moments}, {"objective": means["objective"]}


class ScaleMixture(PartialFitMixin, DensityMixin, BaseModel):
    """A zero-mean Gaussian with a different overall scale for each row: x = √z·N(0, C).

    `transform` returns x divided by the posterior mean of √z, and `coefficients` returns the projections of x on
    the eigenvectors of C. `score_samples` is the exact log-likelihood.

    Parameters
    ----------
    n_scales : int
        The number of values of z, on a geometric grid from e⁻¹² to e⁶.
    batch_size : int
        The number of rows in a training step.
    n_steps : int
        The total number of training steps.
    random_state : int or generator, optional
        The seed. The same seed gives the same model.
    n_jobs : int, optional
        The number of threads; by default, every usable CPU. The result does not depend on it.

    Attributes
    ----------
    bases_ : ndarray of shape (n_features, n_features)
        The eigenvectors of C, as rows.
    variances_ : ndarray of shape (n_features,)
        The eigenvalues of C.
    multipliers_ : ndarray of shape (n_scales,)
        The values of z.
    weights_ : ndarray of shape (n_scales,)
        Their prior probabilities.
    history_ : dict of ndarray
        "stage" and "objective", with one entry per step.

    References
    ----------
    Wainwright, M. J. and Simoncelli, E. P. (2000). Scale mixtures of Gaussians and the statistics of natural
    images. Advances in Neural Information Processing Systems 12, 855-861.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((2000, 16)) * rng.choice([0.1, 10.0], (2000, 1))
    >>> norms = np.linalg.norm(striate.ScaleMixture(n_steps=20, random_state=0).fit_transform(X), axis=1)
    >>> bool(norms.max() / norms.min() < 10)
    True
    """

    has_units = False
    has_normalised_coefficients = True
    code_form = "scale-normalised"
    array_specs: ClassVar = {
        "bases": ArraySpec(("n_features", "n_features")),
        "variances": ArraySpec(("n_features",), positive=True),
        "multipliers": ArraySpec(("n_scales",), positive=True),
        "weights": ArraySpec(("n_scales",), positive=True),
        "second_moments": ArraySpec(("n_features", "n_features"), optional=True),
    }
    presets: ClassVar = {"default": Preset(), "quick": Preset({"n_steps": 40}, patch_size=10), "paper": Preset()}

    def __init__(
        self,
        n_scales: int = 160,
        *,
        batch_size: int = 10_000,
        n_steps: int = 150,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_scales = n_scales
        self.batch_size = batch_size
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def check_parameters(self) -> None:
        check_count("n_scales", self.n_scales, minimum=2)
        check_count("batch_size", self.batch_size)

    def build_stages(self, n_features: int) -> list[TrainingStage]:
        return [ScaleMixtureStage(name="EM", batch_size=self.batch_size, shard_size=2500)]

    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        return _decompose_covariance(compute_second_moments(source.sample_rows(INITIALIZATION_ROWS, rng))) | {
            "multipliers": np.exp(np.linspace(*_LOG_MULTIPLIER_RANGE, self.n_scales)),
            "weights": np.full(self.n_scales, 1 / self.n_scales),
        }

    def build_encoder(self, state: State) -> RowFunction:
        def divide_by_scale(X: np.ndarray) -> np.ndarray:
            _, posterior = compute_scale_posterior(state, X)
            return X / (posterior @ np.sqrt(state["multipliers"]))[:, None]

        return divide_by_scale

    def build_coder(self, state: State) -> RowFunction:
        return lambda X: X @ state["bases"].T

    def build_normalised_coder(self, state: State) -> RowFunction:
        divide_by_scale = self.build_encoder(state)
        return lambda X: divide_by_scale(X) @ state["bases"].T

    def build_scorer(self, state: State) -> RowFunction:
        return lambda X: compute_scale_posterior(state, X)[0]

    def build_restorer(self, state: State, added_variances: np.ndarray) -> RowFunction:
        """Build the function with which `denoise` uses this model as a prior.

        Parameters
        ----------
        state : dict of ndarray
            The fitted parameters.
        added_variances : ndarray of shape (n_features,)
            The variance of the Gaussian noise that was added to each feature.

        Returns
        -------
        callable
            Maps a block of noisy rows to estimates of the clean rows.
        """
        scale = added_variances**-0.5
        # After scaling, the noise is white, and the eigenvectors of the scaled C diagonalise both covariances.
        variances, axes = compute_principal_axes(
            (state["bases"].T * state["variances"] * scale[:, None]) @ (state["bases"] * scale).astype(float)
        )
        total_variances = 1 + state["multipliers"][:, None] * np.maximum(variances, 0)
        log_priors = np.log(state["weights"]) - 0.5 * np.log(total_variances).sum(axis=1)
        precisions = 1 / total_variances

        def restore_rows(X: np.ndarray) -> np.ndarray:
            coefficients = X * scale @ axes.T
            posterior = softmax(log_priors - 0.5 * coefficients**2 @ precisions.T, axis=1)
            return coefficients * (1 - posterior @ precisions) @ axes / scale

        return restore_rows

    def draw_samples(self, state: State, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.choice(state["multipliers"], (n_rows, 1), p=state["weights"] / state["weights"].sum())
        return np.sqrt(z * state["variances"]) * rng.standard_normal((n_rows, len(state["bases"]))) @ state["bases"]

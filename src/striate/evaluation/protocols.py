"""What evaluation may ask of a model. Test with `isinstance`; no code here depends on a model's class or name."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from striate.solvers.posterior import Posterior


@runtime_checkable
class HasPooling(Protocol):
    """An estimator whose units weight its bases."""

    pooling_: np.ndarray
    """Shape (n_units, n_bases)."""


@runtime_checkable
class HasLikelihood(Protocol):
    """An estimator with a normalised density."""

    likelihood_is_bound: bool

    def score_samples(self, X: Any) -> np.ndarray:
        """Return log p(x), or a lower bound on it, for each row, in nats."""


@runtime_checkable
class HasPosterior(Protocol):
    """An estimator with a Gaussian posterior over its coefficients."""

    def posterior(self, X: Any) -> Posterior:
        """Return the posterior mean and variance, and the prior variance, of each coefficient."""


@runtime_checkable
class HasCouplings(Protocol):
    """An estimator with pairwise couplings between its bases."""

    couplings_: np.ndarray
    """Shape (n_bases, n_bases)."""


@runtime_checkable
class HasScaleDistribution(Protocol):
    """An estimator with a discrete distribution over one variance multiplier."""

    multipliers_: np.ndarray
    weights_: np.ndarray


@runtime_checkable
class HasShiftedViews(Protocol):
    """An estimator that can learn its pooling from shifted views of each patch."""

    max_shift: int


@runtime_checkable
class HasTruncatedInference(Protocol):
    """An estimator whose inference takes milliseconds for each row, unless `n_inference_steps` truncates it."""

    n_inference_steps: int | None


def get_pooling(estimator: object) -> np.ndarray | None:
    """Return the pooling weights, or None if the estimator has none."""
    return estimator.pooling_ if isinstance(estimator, HasPooling) else None


def get_energy_pooling(estimator: object) -> np.ndarray | None:
    """Return the pooling weights if they are all non-negative, so that they can sum energies. Otherwise None."""
    pooling = get_pooling(estimator)
    return pooling if pooling is not None and pooling.min() >= 0 else None


def get_max_shift(estimator: object) -> int:
    """Return the largest shift between the views that trained the pooling, in pixels. 0 means single patches."""
    return estimator.max_shift if isinstance(estimator, HasShiftedViews) and isinstance(estimator, HasPooling) else 0

"""How well a model codes natural patches: likelihood, sparsity and residual dependence."""

from dataclasses import dataclass

import numpy as np

from striate._records import Record
from striate.evaluation.protocols import HasLikelihood, HasPosterior
from striate.models.image_model import ImageModel
from striate.models.pixel_likelihood import compute_log_jacobian
from striate.runtime.threads import limit_threads
from striate.solvers.linalg import normalize_rows
from striate.solvers.posterior import Posterior
from striate.solvers.qp import create_qp_solver

N_CODED_PATCHES = 2000


@dataclass(frozen=True)
class Likelihood(Record):
    """The log-likelihood of each patch, relative to a Gaussian and in pixel space."""

    bits: np.ndarray
    """Bits per dimension, relative to the Gaussian that the whitener defines."""
    is_bound: bool
    image_indices: np.ndarray
    """The image that each patch comes from."""
    nats: np.ndarray
    """The log density in pixel space, over the whitener's subspace, for images of unit variance."""
    n_dimensions: int
    """The dimension of that subspace. Values in nats compare only between models with the same subspace."""

    def _compute_standard_error(self, values: np.ndarray) -> float:
        """Return the standard error over images, or NaN for one image. The patches of an image are correlated."""
        labels = np.unique(self.image_indices, return_inverse=True)[1]
        image_means = np.bincount(labels, values) / np.bincount(labels)
        return float(image_means.std(ddof=1) / np.sqrt(len(image_means))) if len(image_means) > 1 else np.nan

    @property
    def mean(self) -> float:
        """The mean of `bits` over patches."""
        return float(self.bits.mean())

    @property
    def error(self) -> float:
        """The standard error of `mean`, over images."""
        return self._compute_standard_error(self.bits)

    @property
    def mean_nats(self) -> float:
        """The mean of `nats` over patches."""
        return float(self.nats.mean())

    @property
    def error_nats(self) -> float:
        """The standard error of `mean_nats`, over images."""
        return self._compute_standard_error(self.nats)

    @property
    def kind(self) -> str:
        """Either "lower bound" or "exact"."""
        return "lower bound" if self.is_bound else "exact"


@dataclass(frozen=True)
class Coding(Record):
    """A model's code for a set of patches."""

    coefficients: np.ndarray
    normalised: np.ndarray
    """The coefficients divided by the scale that the model infers for each."""
    likelihood: Likelihood | None = None
    """None for a model that has no likelihood or normalises contrast."""
    posterior: Posterior | None = None

    def to_table(self) -> dict[str, np.ndarray]:
        """Return a row for each patch, with its sparsity index and any likelihood."""
        return {"sparsity": self.sparsity} | (self.likelihood.to_table() if self.likelihood else {})

    @property
    def is_normalised(self) -> bool:
        """Whether the model infers scales, so that `normalised` differs from `coefficients`."""
        return self.normalised is not self.coefficients

    @property
    def sparsity(self) -> np.ndarray:
        """The sparsity index of each patch's code."""
        return compute_sparsity_index(self.coefficients)

    @property
    def dependence(self) -> float:
        """The mean absolute correlation between the magnitudes of two coefficients."""
        return compute_dependence(self.coefficients)

    @property
    def dependence_left(self) -> float:
        """`dependence` of the normalised coefficients."""
        return compute_dependence(self.normalised)

    @property
    def chance_dependence(self) -> float:
        """The expected `dependence` of independent coefficients in this number of patches."""
        return float(np.sqrt(2 / (np.pi * len(self.coefficients))))


@dataclass(frozen=True)
class LassoComparison:
    """A code, and the lasso's code on the same bases at the same mean squared error."""

    error: float
    """The squared error as a fraction of the rows' energy."""
    code: np.ndarray
    lasso: np.ndarray


def compute_sparsity_index(codes: np.ndarray) -> np.ndarray:
    """Return (√m − ‖s‖₁/‖s‖₂)/(√m − 1) for each row s: 0 for equal magnitudes, 1 for at most one non-zero."""
    max_ratio = np.sqrt(codes.shape[1])
    norms = np.linalg.norm(codes, axis=1)
    ratio = np.divide(np.abs(codes).sum(axis=1), norms, out=np.ones_like(norms), where=norms > 0)
    return (max_ratio - ratio) / max(max_ratio - 1, 1e-12)


def compute_magnitude_correlations(codes: np.ndarray) -> np.ndarray:
    """Return the correlation between the magnitudes of each pair of columns, with zeros on the diagonal."""
    magnitudes = np.abs(codes)
    columns = normalize_rows((magnitudes - magnitudes.mean(axis=0)).T)
    correlations = columns @ columns.T
    np.fill_diagonal(correlations, 0)
    return correlations


def compute_dependence(codes: np.ndarray) -> float:
    """Return the mean absolute correlation between the magnitudes of two different columns."""
    n_pairs = codes.shape[1] * (codes.shape[1] - 1)
    return float(np.abs(compute_magnitude_correlations(codes)).sum() / max(n_pairs, 1))


def study_coding(model: ImageModel, patches: np.ndarray, image_indices: np.ndarray | None = None) -> Coding:
    """Code the first 2000 `patches`. Without `image_indices`, the likelihood has no standard error."""
    estimator = model.estimator_
    rows = model.preprocess(patches[:N_CODED_PATCHES])
    likelihood = None
    if isinstance(estimator, HasLikelihood) and not model.contrast_:
        gaussian = -0.5 * np.mean(rows**2, axis=1) - 0.5 * np.log(2 * np.pi)
        log_densities = estimator.score_samples(rows).astype(np.float64)
        bits = (log_densities / rows.shape[1] - gaussian) / np.log(2)
        indices = np.zeros(len(rows), int) if image_indices is None else image_indices[: len(rows)]
        nats = log_densities + compute_log_jacobian(model.whitener_)
        likelihood = Likelihood(bits, estimator.likelihood_is_bound, indices, nats, rows.shape[1])
    if isinstance(estimator, HasPosterior):
        posterior = estimator.posterior(rows)
        return Coding(posterior.mean, posterior.normalised, likelihood, posterior)
    coefficients = estimator.coefficients(rows)
    normalised = estimator.normalised_coefficients(rows) if estimator.has_normalised_coefficients else coefficients
    return Coding(coefficients, normalised, likelihood)


def compare_with_lasso(bases: np.ndarray, rows: np.ndarray, code: np.ndarray) -> LassoComparison:
    """Find by bisection the lasso penalty whose reconstruction error matches that of `code`."""
    energy = np.sum(rows**2)

    def compute_error(coefficients: np.ndarray) -> float:
        return float(np.sum((coefficients @ bases - rows) ** 2) / energy)

    target_error = compute_error(code)
    gram = bases @ bases.T
    linear_terms = -rows @ bases.T
    high = float(np.abs(linear_terms).max())
    low = 1e-5 * high
    with limit_threads():
        for _ in range(14):
            penalty = np.sqrt(low * high)
            lasso = create_qp_solver(gram, penalty, signed=True).solve(linear_terms, 1e-4)
            low, high = (penalty, high) if compute_error(lasso) < target_error else (low, penalty)
    return LassoComparison(target_error, code, lasso)

"""The Gaussian posterior of s, given  x = Aᵀs + noise  and  s ~ N(0, diag γ),  for each row's own γ.

With A, `(m, n)`, holding the bases as rows:

    C = σ²I + Aᵀdiag(γ)A     α = C⁻¹x     μ = γ∘Aα     Σᵢᵢ = γᵢ − γᵢ²·aᵢᵀC⁻¹aᵢ

Orthonormal bases make C diagonal in their own coordinates, and then nothing is factored.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from striate._records import Record
from striate._validation import check_count, check_finite, check_positive
from striate.exceptions import InvalidInputError
from striate.runtime.arrays import Array, create_identity, get_namespace, matmul, multiply
from striate.runtime.threads import limit_threads, map_rows, parallel_map, split_range
from striate.solvers.cholesky import invert_cholesky
from striate.solvers.linalg import ORTHOGONALITY_TOLERANCE, dot_rows

_MAX_BLOCK_ELEMENTS = 400_000


@dataclass(frozen=True)
class Posterior(Record):
    """The Gaussian posterior of each row's coefficients.

    Attributes
    ----------
    mean : ndarray of shape (n_rows, m)
        The posterior mean μ of each coefficient.
    variance : ndarray of shape (n_rows, m)
        The posterior variance Σᵢᵢ of each coefficient.
    prior_variance : ndarray of shape (n_rows, m)
        The prior variance γ of each coefficient.

    Examples
    --------
    >>> import striate
    >>> posterior = striate.sparse_bayesian_learning([[1.0]], [[2.0]], noise_variance=1.0)
    >>> posterior.prior_variance.round(2), posterior.mean.round(2), posterior.variance.round(2)
    (array([[3.]]), array([[1.5]]), array([[0.75]]))
    """

    mean: Array
    variance: Array
    prior_variance: Array

    @property
    def normalised(self) -> Array:
        """The posterior mean divided by the prior standard deviation, shape (n_rows, m)."""
        return self.mean / (self.prior_variance**0.5 + 1e-30)

    def to_table(self) -> dict[str, np.ndarray]:
        """Convert the record to columns with one entry for each row and coefficient.

        Returns
        -------
        dict of str to ndarray
            The indices "row" and "coefficient", and "mean", "variance" and "prior_variance".
        """
        row, coefficient = np.indices(self.mean.shape)
        return {
            name: np.array(array).ravel()
            for name, array in ({"row": row, "coefficient": coefficient} | vars(self)).items()
        }


@dataclass(frozen=True)
class Evidence:
    """The terms of the marginal likelihood, for each row."""

    cost: Array
    """−log p(x | γ)."""
    drive: Array
    """aᵢᵀC⁻¹x."""
    precision: Array
    """aᵢᵀC⁻¹aᵢ."""

    def compute_posterior(self, gamma: Array) -> Posterior:
        """Return the posterior under the prior variances `gamma` that this evidence was computed with."""
        variance = multiply(gamma, get_namespace(gamma).clip(1 - gamma * self.precision, 0, None))
        return Posterior(multiply(gamma, self.drive), variance, gamma)


def is_orthonormal(A: Array) -> bool:
    """Return whether the rows of A are a complete orthonormal basis. On a device, this waits for the result."""
    is_square = A.shape[0] == A.shape[1]
    return is_square and bool(abs(A @ A.T - create_identity(len(A), A)).max() < ORTHOGONALITY_TOLERANCE)


class LinearGaussian:
    """The linear Gaussian model with bases A, shape (m, n), and a noise variance.

    A caller that knows the result of `is_orthonormal(A)` may pass it as `orthonormal`.
    """

    def __init__(self, A: Array, noise_variance: float | Array, orthonormal: bool | None = None) -> None:
        self.A = A
        self.noise = noise_variance
        self.orthonormal = is_orthonormal(A) if orthonormal is None else orthonormal

    def _invert_covariance_factors(self, gamma: Array) -> Array:
        """Return L⁻¹ for each row's C = LLᵀ."""
        xp = get_namespace(gamma)
        C = (self.A.T * gamma[:, None, :]) @ self.A
        # Noise below the rounding error of C could not keep it positive definite.
        noise = xp.clip(8 * xp.finfo(C.dtype).eps * xp.einsum("nii->n", C), self.noise, None)
        diagonal = C.reshape(len(C), -1)[:, :: C.shape[1] + 1]
        diagonal += noise[:, None]
        return invert_cholesky(C)

    def _split_rows(self, X: Array) -> list[slice]:
        """Split the rows into blocks whose matrices fit in cache."""
        rows = _MAX_BLOCK_ELEMENTS // math.prod(self.A.shape) if get_namespace(X) is np else 1024
        return split_range(len(X), max(1, rows))

    def compute_evidence(self, X: Array, gamma: Array) -> Evidence:
        """Return the evidence for the rows of X, shape (n_rows, n), each with its own γ."""
        xp = get_namespace(X)
        constant = 0.5 * X.shape[1] * math.log(2 * math.pi)
        if self.orthonormal:
            projections = matmul(X, self.A.T, parallel=False)
            precision = 1 / (gamma + self.noise)
            drive = multiply(projections, precision)
            cost = 0.5 * (dot_rows(projections, drive) - xp.sum(xp.log(precision), axis=1))
            return Evidence(cost + constant, drive, precision)

        def evaluate_block(rows: slice) -> tuple[Array, Array, Array]:
            inverse_factors = self._invert_covariance_factors(gamma[rows])
            n_rows, n = inverse_factors.shape[:2]
            bases = (inverse_factors.reshape(-1, n) @ self.A.T).reshape(n_rows, n, -1)
            whitened = inverse_factors @ X[rows, :, None]
            log_determinant = xp.sum(xp.log(xp.linalg.diagonal(inverse_factors)), axis=1)
            cost = 0.5 * xp.sum(whitened * whitened, axis=(1, 2)) - log_determinant
            return cost + constant, (whitened.mT @ bases)[:, 0], xp.einsum("nij,nij->nj", bases, bases)

        parts = parallel_map(evaluate_block, self._split_rows(X))
        return Evidence(*(xp.concat(part) for part in zip(*parts, strict=True)))

    def compute_bases_gradient(self, X: Array, gamma: Array) -> Array:
        """Return the gradient of the summed cost with respect to A:  Σ diag(γ)A(C⁻¹ − ααᵀ)."""
        xp = get_namespace(X)
        gradient = xp.zeros_like(self.A)
        for rows in self._split_rows(X):
            inverse_factors = self._invert_covariance_factors(gamma[rows])
            inverse = inverse_factors.mT @ inverse_factors
            alpha = inverse @ X[rows, :, None]
            gradient += xp.einsum("nm,nmd->md", gamma[rows], self.A @ (inverse - alpha * alpha.mT))
        return gradient


def sparse_bayesian_learning(
    bases: Any, X: Any, noise_variance: float, n_iterations: int = 100, n_jobs: int | None = None
) -> Posterior:
    """Find, for each row, the prior variances of the coefficients that maximize its marginal likelihood.

    The model is x = Aᵀs + noise with s ~ N(0, diag γ). Most variances converge to zero, and their coefficients with
    them. This is `HSBL` with B = I and a flat prior on v.

    Parameters
    ----------
    bases : array-like of shape (m, n)
        The basis vectors A, one per row. They may be overcomplete.
    X : array-like of shape (n_rows, n)
        The signals, one per row.
    noise_variance : float
        The variance of the Gaussian noise on each element of a signal.
    n_iterations : int
        The number of fixed-point updates of γ.
    n_jobs : int, optional
        The number of threads. The default is every usable CPU.

    Returns
    -------
    Posterior
        The `mean`, `variance` and `prior_variance` of the coefficients, each of shape (n_rows, m).

    References
    ----------
    Tipping, M. E. (2001). Sparse Bayesian learning and the relevance vector machine. Journal of Machine Learning
    Research, 1, 211-244.

    Examples
    --------
    >>> import striate
    >>> bases = [[1.0, 0.0], [0.0, 1.0], [0.6, 0.8]]
    >>> posterior = striate.sparse_bayesian_learning(bases, [[3.0, 4.0]], noise_variance=1e-4)
    >>> abs(posterior.mean).round(2)
    array([[0., 0., 5.]])
    """
    A, X = (np.array(check_finite(name, rows), float, ndmin=2) for name, rows in (("bases", bases), ("X", X)))
    if A.ndim != 2 or X.ndim != 2 or A.shape[1] != X.shape[1] or not A.size or not X.size:
        raise InvalidInputError(
            f"bases and X must have non-empty shapes (m, n) and (n_rows, n), got {A.shape} and {X.shape}."
        )
    model = LinearGaussian(A, check_positive("noise_variance", noise_variance))
    n_iterations = check_count("n_iterations", n_iterations)

    def solve_block(rows: np.ndarray) -> np.ndarray:
        gamma = np.outer(dot_rows(rows, rows) / (np.sum(A * A) or 1), np.ones(len(A)))
        for _ in range(n_iterations):
            # Like EM's update this never lowers the likelihood, and it prunes geometrically, not as 1/t.
            evidence = model.compute_evidence(rows, gamma)
            gamma = gamma * np.abs(evidence.drive) / np.sqrt(evidence.precision + 1e-300)
        posterior = model.compute_evidence(rows, gamma).compute_posterior(gamma)
        return np.stack([posterior.mean, posterior.variance, gamma], axis=1)

    with limit_threads(n_jobs):
        return Posterior(*map_rows(solve_block, X, 32).swapaxes(0, 1))

"""Variational inference in the classes of `HSBLMixture`. Samples are columns here, so that sums run along fast axes.

    v ~ N(0, I)     z = b + Bᵀv     u = Fx ~ N(0, diag exp z)

With q(v) = N(m, Σ), z̄ = b + Bᵀm and sᵢ = BᵢᵀΣBᵢ, the lower bound on log p(x) has the closed form

    L = log|det F| − ½Σ(log 2π + z̄ᵢ + ρᵢ) − ½(‖m‖² + tr Σ − log det Σ − d)     ρᵢ = uᵢ²exp(sᵢ/2 − z̄ᵢ)

It is concave in m. The optimal Σ is (I + ½B diag(ρ)Bᵀ)⁻¹, and since ρ has the mean 1, all rows share Σ = (I + ½BBᵀ)⁻¹.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from striate.runtime.threads import split_range
from striate.solvers.cholesky import invert_cholesky
from striate.training import State

NEGLIGIBLE_LOG_RATIO = -8.0
"""A class whose log posterior probability is below this has no effect on a row's result."""

# For ρ = exp(z)·χ²₁, the statistic slope·(log(ρ + offset) − intercept) estimates a small z without bias.
_LOG_OFFSET = 0.3
_LOG_SLOPE = 1.9
_LOG_INTERCEPT = -0.12
_MAX_EXPONENT = 40.0
_MAX_LEVEL_CHANGE = 3.0
_MIN_ENERGY_FRACTION = 1e-8  # Of the mean square of the training rows.
_SCREENING_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class LognormalSources:
    """One class with D sources and d causes, and the products that all rows share."""

    F: np.ndarray
    """The filters, shape (D, D), with unit rows."""
    B: np.ndarray
    """The density components, shape (d, D)."""
    covariance: np.ndarray
    """Σ, shape (d, d)."""
    gains: np.ndarray
    """exp(s/2 − b), shape (D, 1)."""
    spreads: np.ndarray
    """s, shape (D, 1)."""
    log_constant: float
    """The log probability of the class, plus the terms of log p(x | v) that depend on neither x nor v."""
    divergence: float
    """½(tr Σ − log det Σ − d)."""
    min_energy: float
    """Added to every u², so that a flat patch has a finite optimum. That can only lower the density."""

    def compute_energies(self, U: np.ndarray) -> np.ndarray:
        """Return ρ at m = 0, for the sources U of shape (D, n)."""
        energies = np.square(U)
        energies += self.min_energy
        energies *= self.gains
        return energies

    def estimate_means(self, energies: np.ndarray) -> np.ndarray:
        """Return an estimate of the optimal m, shape (d, n), by linear regression on the log energies."""
        contrasts = energies.mean(axis=0)
        logs = energies + _LOG_OFFSET * contrasts
        np.log(logs, out=logs)
        regression = 0.5 * self.covariance @ self.B
        offsets = (1 - _LOG_SLOPE) * np.log(contrasts) - _LOG_SLOPE * _LOG_INTERCEPT
        return _LOG_SLOPE * regression @ logs + np.outer(regression.sum(axis=1), offsets)

    def compute_cause_gains(self, means: np.ndarray) -> np.ndarray:
        """Return exp(b − z̄)."""
        gains = -self.B.T @ means
        np.minimum(gains, _MAX_EXPONENT, out=gains)
        return np.exp(gains, out=gains)

    def compute_bound(self, energies: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Return L plus the log probability of the class, for each column."""
        costs = np.einsum("in,in->n", energies, self.compute_cause_gains(means))
        costs += np.einsum("jn,jn->n", means, means + self.B.sum(axis=1)[:, None])
        return self.log_constant - self.divergence - 0.5 * costs

    def refine_means(self, energies: np.ndarray, means: np.ndarray, n_iterations: int) -> np.ndarray:
        """Ascend L along Σ∇m, with the step size of Newton's method on that line."""
        for _ in range(n_iterations):
            ratios = self.compute_cause_gains(means)
            ratios *= energies
            gradient = 0.5 * (self.B @ ratios - self.B.sum(axis=1)[:, None]) - means
            direction = self.covariance @ gradient
            direction /= np.abs(direction).max(axis=0) + 1e-12
            changes = np.square(self.B.T @ direction)
            curvature = np.einsum("jn,jn->n", direction, direction) + 0.5 * np.einsum("in,in->n", ratios, changes)
            step_sizes = np.einsum("jn,jn->n", gradient, direction) / (curvature + 1e-12)
            # Where ρ is small the curvature grows along the line, and the Newton step would overshoot.
            max_step_sizes = _MAX_LEVEL_CHANGE / (np.sqrt(changes.max(axis=0)) + 1e-12)
            means = means + np.minimum(step_sizes, max_step_sizes) * direction
        return means

    def estimate_log_joint(self, energies: np.ndarray, means: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return an importance-sampled bound on log p(x, class), from standard normal `noise` of shape (n, S, d).

        The proposal has the mean m and each row's own optimal Σ.
        """
        n_rows, n_samples, d = noise.shape
        ratios = (energies * self.compute_cause_gains(means)).T.astype(np.float64)
        factors = invert_cholesky(np.eye(d) + 0.5 * (self.B * ratios[:, None]) @ self.B.T).astype(noise.dtype)
        v = means.T[:, None] + noise @ factors
        with np.errstate(over="ignore"):
            gains = np.exp(v.reshape(-1, d) @ -self.B).reshape(n_rows, n_samples, -1)
        costs = np.matvec(gains, (energies * np.exp(-0.5 * self.spreads)).T) + v @ self.B.sum(axis=1)
        log_weights = -0.5 * (costs + np.vecdot(v, v) - np.vecdot(noise, noise))
        log_determinants = np.log(np.linalg.diagonal(factors)).sum(axis=1)
        return self.log_constant + log_determinants + logsumexp(log_weights, axis=1) - math.log(n_samples)


@dataclass(frozen=True)
class Assignment:
    """The rows for which one class is a candidate. The last axis of each array indexes them."""

    indices: np.ndarray
    sources: np.ndarray
    energies: np.ndarray
    means: np.ndarray


def build_classes(state: State, weights: np.ndarray) -> list[LognormalSources]:
    """Return the classes of `state`, with the prior probabilities `weights`."""
    F = state["unmixing"]
    B = state["components"]
    bias = state["bias"]
    d = B.shape[1]
    covariances = np.linalg.inv(np.eye(d, dtype=B.dtype) + 0.5 * B @ B.mT)
    spreads = np.sum(B * (covariances @ B), axis=1)[:, :, None]
    gains = np.exp(0.5 * spreads - bias[:, :, None])
    constants = np.log(weights) + np.linalg.slogdet(F)[1] - 0.5 * np.sum(bias + math.log(2 * math.pi), axis=1)
    divergences = 0.5 * (np.linalg.trace(covariances) - np.linalg.slogdet(covariances)[1] - d)
    min_energy = _MIN_ENERGY_FRACTION * float(state["mean_square"])
    return [
        LognormalSources(
            F[k], B[k], covariances[k], gains[k], spreads[k], float(constants[k]), float(divergences[k]), min_energy
        )
        for k in range(len(F))
    ]


def infer_classes(
    classes: list[LognormalSources], X: np.ndarray, n_candidates: int, n_iterations: int
) -> tuple[np.ndarray, list[Assignment]]:
    """Return the bounds on log p(x, k) for the rows of X, shape (n_classes, n_rows), and the variational posteriors.

    A first estimate of each bound selects `n_candidates` classes for a row. The others get the bound −∞.
    """
    estimates = np.empty((len(classes), len(X)), X.dtype)
    for rows in split_range(len(X), _SCREENING_BLOCK_ROWS):
        columns = np.ascontiguousarray(X[rows].T)
        for index, model in enumerate(classes):
            energies = model.compute_energies(model.F @ columns)
            estimates[index, rows] = model.compute_bound(energies, model.estimate_means(energies))
    is_candidate = ~(estimates < np.sort(estimates, axis=0)[-min(n_candidates, len(classes))])
    bounds = np.full_like(estimates, -np.inf)
    assignments = []
    for index, model in enumerate(classes):
        indices = np.flatnonzero(is_candidate[index])
        sources = model.F @ X[indices].T
        energies = model.compute_energies(sources)
        means = model.refine_means(energies, model.estimate_means(energies), n_iterations)
        bounds[index, indices] = model.compute_bound(energies, means)
        assignments.append(Assignment(indices, sources, energies, means))
    return bounds, assignments

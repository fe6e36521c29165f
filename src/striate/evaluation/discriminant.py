"""Linear discriminant analysis (LDA) with Ledoit-Wolf shrinkage, for about a thousand features.

It classifies as scikit-learn's `LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto")` does. That solver
decomposes an n_features × n_features pencil, whereas one Cholesky solve for the class means is enough.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg


@dataclass(frozen=True)
class Discriminant:
    """The result of `fit_discriminant`."""

    classes: np.ndarray
    weights: np.ndarray
    """Shape (n_features, n_classes)."""
    intercepts: np.ndarray
    axes: np.ndarray
    """The first two discriminant axes, shape (n_features, 2). With two classes the second is zero."""

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the most probable class of each row."""
        return self.classes[np.argmax(features @ self.weights + self.intercepts, axis=1)]

    def project(self, features: np.ndarray) -> np.ndarray:
        """Return each row's position on the first two discriminant axes, in within-class standard deviations."""
        return features @ self.axes


def _estimate_covariance(rows: np.ndarray) -> np.ndarray:
    """Return the covariance of `rows`, with its correlations shrunk toward zero by the Ledoit-Wolf weight."""
    deviations = rows.std(axis=0)
    standardized = (rows - rows.mean(axis=0)) / np.where(deviations > 0, deviations, 1)
    n_rows, n_features = rows.shape
    covariance = standardized.T @ standardized / n_rows
    squared_norm = np.vdot(covariance, covariance)
    mean_variance = np.trace(covariance) / n_features
    sampling_error = (np.mean(np.square(standardized).sum(axis=1) ** 2) - squared_norm) / n_rows
    distance = squared_norm - n_features * mean_variance**2
    shrinkage = sampling_error / distance if sampling_error < distance else 1.0
    covariance *= np.outer((1 - shrinkage) * deviations, deviations)
    covariance[np.diag_indices(n_features)] += shrinkage * mean_variance * deviations**2
    return covariance


def fit_discriminant(features: np.ndarray, labels: np.ndarray) -> Discriminant:
    """Fit LDA to `features` of shape (n_rows, n_features). Each feature must vary within some class."""
    classes, counts = np.unique(labels, return_counts=True)
    priors = counts / len(labels)
    groups = [features[labels == label] for label in classes]
    within = sum(prior * _estimate_covariance(group) for prior, group in zip(priors, groups, strict=True))
    center = features.mean(axis=0)
    offsets = np.array([group.mean(axis=0) for group in groups]) - center
    weights = linalg.cho_solve(linalg.cho_factor(within, overwrite_a=True), offsets.T)
    intercepts = np.log(priors) - np.sum((center + offsets / 2) * weights.T, axis=1)
    # The axes lie in the span of `weights`, so their eigenproblem has only n_classes dimensions.
    roots = np.sqrt(priors)
    values, vectors = np.linalg.eigh(roots[:, None] * (offsets @ weights) * roots)
    n_axes = min(2, len(classes) - 1)
    axes = (weights * roots) @ vectors[:, : -n_axes - 1 : -1] / np.sqrt(np.maximum(values[: -n_axes - 1 : -1], 1e-300))
    return Discriminant(classes, weights, intercepts, np.pad(axes, ((0, 0), (0, 2 - n_axes))))

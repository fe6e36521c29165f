"""Detection of images that belong to none of the trained classes.

The novelty of an image is the product of two distances:

- Ridge regression maps the features of each class close to that class's one-hot vector. The first distance is from the
  image's output to the nearest one-hot vector. It is large for an image that resembles several classes.
- The second is from the image's features to the principal subspace of that nearest class, relative to the class's
  typical distance. It is large for an image that resembles none. It uses only colour and the finest scale, which
  depend least on the size of the image.

The threshold on the product is a quantile over training images, each held out with its group.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from striate.texture.cross_validation import find_testable_images
from striate.texture.features import COLOR_FEATURE_COUNT
from striate.texture.filter_bank import FilterBank
from striate.texture.training_set import TrainingSet

_RIDGE_PENALTY = 0.01  # Relative to the mean squared norm of the rows.
_SUBSPACE_RANK = 8
_MAX_SUBSPACE_ROWS = 256
_SUBSPACE_FOLD_COUNT = 10
_FALSE_ALARM_RATE = 0.04
_MIN_THRESHOLD = 0.35  # A few easy training images would otherwise set a threshold that new samples exceed.
_UNCALIBRATED_THRESHOLD = 0.75
_MAX_RELATIVE_RESIDUAL = 5.0  # A linear map can send an arbitrarily distant input onto a one-hot vector.
_MIN_RESIDUAL = 0.1
_SAMPLING_VARIANCE = 8  # Of one finest-scale feature, times the number of pixels.
_BLANK_SCORE = 2.0


def _compute_one_hot_distances(outputs: np.ndarray) -> np.ndarray:
    """Return the distance from each row to the nearest one-hot vector."""
    return np.sqrt(np.maximum((outputs**2).sum(axis=1) - 2 * outputs.max(axis=1) + 1, 0))


def fit_ridge(rows: np.ndarray, outputs: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Regress `outputs` on centred `rows`. Return the weights, the intercepts and the leave-one-group-out outputs."""
    intercepts = outputs.mean(axis=0)
    scatter = rows.T @ rows
    scatter[np.diag_indices_from(scatter)] += _RIDGE_PENALTY * scatter.trace() / len(rows)
    factor = cholesky(scatter, lower=True, overwrite_a=True)
    whitened = np.ascontiguousarray(solve_triangular(factor, rows.T, lower=True).T)
    projections = whitened.T @ (outputs - intercepts)
    residuals = outputs - intercepts - whitened @ projections
    held_out_outputs = np.empty_like(outputs)
    for group in np.unique(groups):
        # For penalised least squares with hat matrix H, the residuals of held-out rows g are (I − H_gg)⁻¹ r_g.
        members = np.flatnonzero(groups == group)
        complement = np.eye(len(members)) - whitened[members] @ whitened[members].T - 1 / len(rows)
        held_out_outputs[members] = outputs[members] - np.linalg.lstsq(complement, residuals[members])[0]
    return solve_triangular(factor, projections, lower=True, trans="T").T, intercepts, held_out_outputs


def _fit_subspace(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of `rows` and their leading principal axes, padded with zero rows to a fixed number."""
    rows = rows[:: math.ceil(len(rows) / _MAX_SUBSPACE_ROWS)]
    mean = rows.mean(axis=0)
    centered = rows - mean
    variances, loadings = np.linalg.eigh(centered @ centered.T)
    rank = min(_SUBSPACE_RANK, len(rows) // 2, int(np.sum(variances > 1e-4 * variances[-1] + 1e-6)))
    leading = slice(len(rows) - rank, None)
    axes = np.zeros((_SUBSPACE_RANK, len(mean)), np.float32)
    axes[:rank] = (loadings[:, leading] / np.sqrt(variances[leading])).T @ centered
    return mean, axes


def _compute_residuals(rows: np.ndarray, mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return the distance from each row to an affine subspace."""
    centered = rows - mean
    return np.linalg.norm(centered - centered @ axes.T @ axes, axis=1)


def _compute_held_out_residuals(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each row's distance to a subspace fitted without its group."""
    folds = np.unique(groups, return_inverse=True)[1] % _SUBSPACE_FOLD_COUNT
    residuals = np.empty(len(rows))
    for fold in np.unique(folds):
        residuals[folds == fold] = _compute_residuals(rows[folds == fold], *_fit_subspace(rows[folds != fold]))
    return residuals


def _find_blank_rows(features: np.ndarray, blank_features: np.ndarray) -> np.ndarray:
    return np.abs(features[:, : len(blank_features)] - blank_features).max(axis=1) < 1e-3


@dataclass(frozen=True)
class NoveltyDetector:
    """The values that decide novelty. A classifier stores them as a dictionary.

    Attributes
    ----------
    weights, intercepts : (n_classes, n_features) and (n_classes,) arrays
        The ridge regression.
    columns : (n_columns,) array
        The features that the subspaces use.
    class_means, class_axes : (n_classes, n_columns) and (n_classes, rank, n_columns) arrays
        The principal subspace of each class.
    typical_residuals : (n_classes,) array
        The median distance from a held-out image to its class's subspace.
    typical_pixel_counts : (n_classes,) array
        The median number of pixels of each class's images.
    threshold : float
        The greatest product of the two distances at which an image is known.
    blank_features : array or None
        The finest-scale features of a uniform image, or None if a class consists mostly of such images.
    """

    weights: np.ndarray
    intercepts: np.ndarray
    columns: np.ndarray
    class_means: np.ndarray
    class_axes: np.ndarray
    typical_residuals: np.ndarray
    typical_pixel_counts: np.ndarray
    threshold: float
    blank_features: np.ndarray | None

    @classmethod
    def from_training_set(cls, training_set: TrainingSet, groups: np.ndarray, bank: FilterBank, color: bool) -> Self:
        """Fit the regression and the subspaces, and calibrate the threshold. `groups` has one entry per image."""
        targets = training_set.targets
        class_count = targets.max() + 1
        row_groups = groups[training_set.sources]
        weights, intercepts, outputs = fit_ridge(training_set.coordinates, np.eye(class_count)[targets], row_groups)

        feature_count = training_set.rows.shape[1]
        columns = np.r_[: bank.feature_count, feature_count - color * COLOR_FEATURE_COUNT : feature_count]
        features = training_set.rows[:, columns] / training_set.column_weights[columns] + training_set.center[columns]
        blank_features = bank.compute_features(np.zeros((bank.support,) * 2, np.float32), 1)
        is_blank = _find_blank_rows(features, blank_features)
        is_image = ~training_set.is_view
        subspaces = []
        typical_residuals = np.zeros(class_count)
        residuals = np.zeros(len(targets))
        for target in range(class_count):
            members = np.flatnonzero(targets == target)
            subspaces.append(_fit_subspace(features[members]))
            if np.ptp(row_groups[members]):
                residuals[members] = _compute_held_out_residuals(features[members], row_groups[members])
                typical_residuals[target] = np.median(residuals[members[is_image[members]]])
            elif (
                len(members) > 1
            ):  # No group can be held out, so the variation among the views must represent the class's.
                residuals[members] = _compute_held_out_residuals(features[members], members)
                typical_residuals[target] = np.median(residuals[members])
        typical_residuals[np.bincount(targets) == 1] = typical_residuals.max()
        np.maximum(typical_residuals, _MIN_RESIDUAL, out=typical_residuals)

        products = _compute_one_hot_distances(outputs) * residuals / typical_residuals[targets]
        products = np.sort(products[is_image][find_testable_images(targets[is_image], groups)])
        threshold = _UNCALIBRATED_THRESHOLD
        if len(products):
            rank = min(len(products), math.ceil((len(products) + 1) * (1 - _FALSE_ALARM_RATE)))
            threshold = max(_MIN_THRESHOLD, float(products[rank - 1]))
        has_blank_class = (np.bincount(targets, is_blank) > np.bincount(targets) / 2).any()
        return cls(
            *training_set.convert_to_features(weights, intercepts),
            columns=columns,
            class_means=np.array([mean for mean, _ in subspaces]),
            class_axes=np.array([axes for _, axes in subspaces]),
            typical_residuals=typical_residuals,
            typical_pixel_counts=np.array(
                [np.median(training_set.pixel_counts[targets[is_image] == target]) for target in range(class_count)]
            ),
            threshold=threshold,
            blank_features=None if has_blank_class else blank_features,
        )

    def compute_scores(self, features: np.ndarray, pixel_counts: np.ndarray | int) -> np.ndarray:
        """Return the novelty of each row of features. An image is novel if its score exceeds 1."""
        outputs = features @ self.weights.T + self.intercepts
        nearest = outputs.argmax(axis=1)
        residuals = np.empty(len(features))
        for target in np.unique(nearest):
            rows = features[np.ix_(nearest == target, self.columns)]
            residuals[nearest == target] = _compute_residuals(rows, self.class_means[target], self.class_axes[target])
        factors = np.maximum(_compute_one_hot_distances(outputs) / self.threshold, 1 / _MAX_RELATIVE_RESIDUAL)
        # Sampling noise grows as an image shrinks, so one that is smaller than its class's images may lie further off.
        variances = self.typical_residuals[nearest] ** 2
        typical_counts = self.typical_pixel_counts[nearest]
        sampling_variances = np.minimum(variances, _SAMPLING_VARIANCE * len(self.columns) / typical_counts)
        variances += sampling_variances * np.clip(typical_counts / pixel_counts - 1, 0, None)
        scores = factors * residuals / np.sqrt(variances)
        if self.blank_features is None:
            return scores
        return np.maximum(scores, _BLANK_SCORE * _find_blank_rows(features, self.blank_features))

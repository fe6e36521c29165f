"""The features of the training images and of their views, in the coordinates that the linear models are fitted in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from striate.runtime.threads import parallel_map, split_range
from striate.texture.augmentation import View
from striate.texture.features import TextureFeatures, compute_features, count_features
from striate.texture.filter_bank import FilterBank
from striate.texture.planes import read_planes

_VIEW_WEIGHT = 0.1  # Relative to an image, so that classes that differ only in scale stay distinct.
_CONFLICT_RATIO = 0.55
_JITTER = 1e-9  # Relative to the mean squared norm. Duplicate rows make the Gram matrix singular.
_BLOCK_COLUMNS = 1024
_MIN_VIEW_SUPPORTS = 4  # The least side of a reduced view, in filter widths.


def compute_column_weights(extractor: TextureFeatures, bank: FilterBank) -> np.ndarray:
    """Return a weight for each feature. Coarse scales pool few patches, so they are noisy and count for less."""
    scale_weights = np.minimum(1, 2 ** (1.5 - np.arange(extractor.n_scales)))
    weights = np.ones(count_features(extractor, bank), np.float32)
    weights[: extractor.n_scales * bank.feature_count] = np.repeat(scale_weights, bank.feature_count)
    return weights


def fit_logistic_regression(
    rows: np.ndarray, targets: np.ndarray, C: float, sample_weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Fit to the rows centred and scaled to unit mean square norm, with equal weight for every class.

    Returns the `(n_classes, n_columns)` weights and `(n_classes,)` intercepts that apply to the unscaled rows.
    """
    from sklearn.linear_model import LogisticRegression  # It takes half a second, and prediction does not need it.

    center = rows.mean(axis=0)
    centered = rows - center
    scale = np.linalg.norm(centered) / np.sqrt(len(rows)) or 1.0
    centered /= scale
    regression = LogisticRegression(alpha=1 / C, class_weight="balanced", tol=1e-6, max_iter=5000)
    regression.fit(centered, targets, sample_weights)
    weights = regression.coef_ / scale
    intercepts = regression.intercept_ - weights @ center
    if len(weights) == 1:  # With two classes, scikit-learn returns the second one's log odds.
        return np.vstack([np.zeros_like(weights), weights]), np.hstack([0, intercepts])
    return weights, intercepts


def find_conflicting_views(rows: np.ndarray, targets: np.ndarray, image_count: int) -> np.ndarray:
    """Return true for each view that is much nearer to an image of another class than to any image of its own.

    If coarse gravel and fine gravel are two classes, a reduced view of the first is a sample of the second.
    """
    from sklearn.metrics.pairwise import euclidean_distances

    distances = euclidean_distances(rows[image_count:], rows[:image_count])
    is_own_class = targets[image_count:, None] == targets[:image_count]
    own_distances = distances.min(axis=1, where=is_own_class, initial=np.inf)
    other_distances = distances.min(axis=1, where=~is_own_class, initial=np.inf)
    return other_distances < _CONFLICT_RATIO * own_distances


def compute_coordinates(rows: np.ndarray) -> np.ndarray:
    """Express `rows` in an orthonormal basis of their span, which contains the solution of any L2-penalised fit.

    With fewer rows than columns, the result is the Cholesky factor of their Gram matrix. Otherwise it is `rows`.
    """
    if len(rows) >= rows.shape[1]:
        return rows.astype(np.float64)
    gram = np.zeros((len(rows), len(rows)))
    for columns in split_range(rows.shape[1], _BLOCK_COLUMNS):
        block = rows[:, columns].astype(np.float64)
        gram += block @ block.T
    gram[np.diag_indices_from(gram)] += _JITTER * (gram.diagonal().mean() or 1)
    return np.ascontiguousarray(cholesky(gram, lower=True, overwrite_a=True))


@dataclass(frozen=True)
class TrainingSet:
    """Feature rows: one for each image, followed by one for each view.

    Attributes
    ----------
    rows : (n_rows, n_features) float32 array
        `(features - center) * column_weights`.
    coordinates : (n_rows, min(n_rows, n_features)) array
        `compute_coordinates(rows)`.
    center, column_weights : (n_features,) arrays
    sources : (n_rows,) array
        The index of the image that each row comes from.
    targets : (n_rows,) array
        The class index of each row.
    pixel_counts : (n_images,) array
        The number of pixels of each image.
    """

    rows: np.ndarray
    coordinates: np.ndarray
    center: np.ndarray
    column_weights: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    pixel_counts: np.ndarray

    @property
    def image_count(self) -> int:
        """The number of rows that are images."""
        return len(self.pixel_counts)

    @property
    def is_view(self) -> np.ndarray:
        """True for the rows of views."""
        return np.arange(len(self.rows)) >= self.image_count

    @property
    def _is_wide(self) -> bool:
        return len(self.rows) < self.rows.shape[1]

    def convert_to_features(self, weights: np.ndarray, intercepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert a linear map of `coordinates` to the same map of the output of `TextureFeatures`."""
        if self._is_wide:
            row_weights = solve_triangular(self.coordinates, weights.T, lower=True, trans="T").T
            blocks = split_range(self.rows.shape[1], _BLOCK_COLUMNS)
            weights = np.hstack([row_weights @ self.rows[:, columns] for columns in blocks])
        weights = weights * self.column_weights
        return weights, intercepts - weights @ self.center

    def fit_classifier(self, C: float) -> tuple[np.ndarray, np.ndarray]:
        """Fit logistic regression to all rows, and return weights and intercepts for `TextureFeatures` output."""
        sample_weights = np.where(self.is_view, _VIEW_WEIGHT, 1.0)
        return self.convert_to_features(*fit_logistic_regression(self.coordinates, self.targets, C, sample_weights))

    def get_image_coordinates(self) -> np.ndarray:
        """Return the coordinates of the images alone. The Cholesky factor's later columns are zero in their rows."""
        return self.coordinates[: self.image_count, : self.image_count if self._is_wide else None]


def build_training_sets(
    extractor: TextureFeatures,
    banks: Sequence[FilterBank],
    images: Sequence[Any],
    targets: np.ndarray,
    views: Sequence[View],
) -> list[TrainingSet]:
    """Compute one training set for each filter bank, reading each image once. Only the first has rows for views."""
    sources = np.array([*range(len(images)), *(view.source for view in views)])
    row_counts = [len(sources)] + [len(images)] * (len(banks) - 1)
    matrices = [
        np.empty((row_count, count_features(extractor, bank)), np.float32)
        for row_count, bank in zip(row_counts, banks, strict=True)
    ]

    def fill_rows(index: int) -> int:
        planes = read_planes(images, index, extractor.model_, extractor.color)
        for matrix, features in zip(matrices, compute_features(planes, banks, extractor.n_scales), strict=True):
            matrix[index] = features
        for row in np.flatnonzero(sources == index)[1:]:
            view_planes = views[row - len(images)].render_planes(planes, _MIN_VIEW_SUPPORTS * banks[0].support)
            (matrices[0][row],) = compute_features(view_planes, banks[:1], extractor.n_scales)
        return planes[0].size

    def finish_set(index: int) -> TrainingSet:
        rows = matrices[index]
        row_sources = sources[: len(rows)]
        if len(rows) > len(images):
            finest = rows[:, : banks[index].feature_count]
            kept = np.flatnonzero(~find_conflicting_views(finest, targets[sources], len(images))) + len(images)
            rows[len(images) : len(images) + len(kept)] = rows[kept]
            row_sources = np.concatenate([sources[: len(images)], sources[kept]])
            rows = rows[: len(row_sources)]
        center = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
        column_weights = compute_column_weights(extractor, banks[index])
        rows -= center
        rows *= column_weights
        coordinates = compute_coordinates(rows)
        return TrainingSet(rows, coordinates, center, column_weights, row_sources, targets[row_sources], pixel_counts)

    pixel_counts = np.array(parallel_map(fill_rows, range(len(images))))
    return parallel_map(finish_set, range(len(banks)))

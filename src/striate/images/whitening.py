"""PCA whitening."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from striate._validation import check_count, check_memory, check_positive
from striate.exceptions import InvalidInputError
from striate.io.fitted_state import ArraySpec, check_fitted_arrays

FLOAT_DTYPES = [np.float64, np.float32]
NULL_VARIANCE_FRACTION = 1e-10
"""A direction with less than this fraction of the largest variance contains only float32 rounding error."""

_BLOCK_ROWS = 4096
_ARRAY_SPECS = {
    "components": ArraySpec(("n_components", "n_features")),
    "explained_variance": ArraySpec(("n_components",), positive=True),
    "mean": ArraySpec(("n_features",)),
}


def compute_principal_axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues in descending order, and the eigenvectors as rows with a positive largest entry."""
    values, vectors = np.linalg.eigh(covariance)
    axes = np.ascontiguousarray(vectors.T[::-1])
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
    return values[::-1].copy(), axes * signs[:, None]


class Whitener(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Projects rows on their principal components and scales each component to unit variance.

    Parameters
    ----------
    variance : float
        Keep the fewest components that explain this fraction of the variance.
    n_components : int, optional
        Keep this many components instead. Directions with no variance are always dropped.
    center : bool
        Whether to subtract the mean of each column first.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        The orthonormal principal axes. The largest entry of each is positive.
    explained_variance_ : ndarray of shape (n_components_,)
        The variance along each axis.
    mean_ : ndarray of shape (n_features,)
        The mean that is subtracted.
    n_components_ : int
        The number of components kept.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> X = np.random.default_rng(0).standard_normal((100, 2)) @ [[2.0, 1.0], [0.0, 1.0]]
    >>> np.allclose(np.cov(striate.Whitener().fit_transform(X).T, bias=True), np.eye(2))
    True
    """

    def __init__(self, variance: float = 0.99, n_components: int | None = None, center: bool = True) -> None:
        self.variance = variance
        self.n_components = n_components
        self.center = center

    def fit(self, X: Any, y: Any = None) -> Self:
        """Compute the principal components.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            There must be more rows than components.
        y : None
            Ignored.

        Returns
        -------
        self

        Examples
        --------
        >>> import striate
        >>> striate.Whitener().fit([[0, 0], [1, 1], [2, 2]]).n_components_
        1
        """
        if check_positive("variance", self.variance) > 1:
            raise InvalidInputError(f"variance must be a fraction in (0, 1], got {self.variance}.")
        X = validate_data(self, X, dtype=FLOAT_DTYPES)
        n_rows, n_features = X.shape
        max_components = n_features
        if self.n_components is not None:
            max_components = min(n_features, check_count("n_components", self.n_components))
        if n_rows <= max_components:
            raise InvalidInputError(
                f"X must have more than {max_components} rows, got {n_rows} samples, "
                f"too few for {max_components} dimensions."
            )
        check_memory(f"a covariance of {n_features} features", 32.0 * n_features**2, "use smaller patches")
        mean = X.mean(axis=0, dtype=np.float64) if self.center else np.zeros(n_features)
        scatter = np.zeros((n_features, n_features))
        for start in range(0, n_rows, _BLOCK_ROWS):
            rows = X[start : start + _BLOCK_ROWS] - mean
            scatter += rows.T @ rows
        variances, axes = compute_principal_axes(scatter / n_rows)
        rounding_variance = (4 * np.finfo(X.dtype).eps * np.abs(mean).max()) ** 2
        rank = int(np.sum(variances > max(NULL_VARIANCE_FRACTION * variances[0], rounding_variance)))
        if rank == 0:
            raise InvalidInputError("X must contain rows that vary, got rows that do not vary.")
        n_requested = self.n_components or np.searchsorted(np.cumsum(variances), self.variance * variances.sum()) + 1
        self.n_components_ = int(min(n_requested, rank))
        self.mean_ = mean
        self.components_ = axes[: self.n_components_]
        self.explained_variance_ = variances[: self.n_components_]
        return self

    def _check_fitted_state(self) -> None:
        """Raise InvalidInputError if the fitted attributes are non-finite or inconsistent. `load` calls this."""
        if hasattr(self, "n_components_") or hasattr(self, "components_"):
            n_features = getattr(self, "n_features_in_", None)
            check_fitted_arrays(self, _ARRAY_SPECS, n_components=self.n_components_, n_features=n_features)

    @property
    def whitening_(self) -> np.ndarray:
        """The matrix that maps centred rows to white rows, shape (n_features, n_components_)."""
        return self.components_.T / np.sqrt(self.explained_variance_)

    @property
    def dewhitening_(self) -> np.ndarray:
        """The matrix that maps white rows to centred rows, shape (n_components_, n_features)."""
        return self.components_ * np.sqrt(self.explained_variance_)[:, None]

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def transform(self, X: Any) -> np.ndarray:
        """Whiten rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            Rows in the original space.

        Returns
        -------
        ndarray of shape (n_rows, n_components_)

        Examples
        --------
        >>> import striate
        >>> striate.Whitener().fit([[0.0], [4.0]]).transform([[6.0]])
        array([[2.]])
        """
        check_is_fitted(self)
        X = validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)
        return (X - self.mean_.astype(X.dtype)) @ self.whitening_.astype(X.dtype)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Map white rows back to the original space. The dropped components are not recovered.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_components_)
            White rows.

        Returns
        -------
        ndarray of shape (n_rows, n_features)

        Examples
        --------
        >>> import striate
        >>> striate.Whitener().fit([[0.0], [4.0]]).inverse_transform([[2.0]])
        array([[6.]])
        """
        check_is_fitted(self)
        X = check_array(X, dtype=FLOAT_DTYPES)
        return X @ self.dewhitening_.astype(X.dtype) + self.mean_.astype(X.dtype)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

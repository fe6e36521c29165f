"""Scores of held-out data that contain no penalty, so that cross-validation can choose `sparsity`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from striate.exceptions import InvalidInputError
from striate.models.base import BaseModel, RowFunction
from striate.models.image_model import ImageModel
from striate.models.registry import MODELS, get_model_class, get_model_name
from striate.solvers.linalg import dot_rows
from striate.training import State

_FOLD_COUNT = 8

ErrorFunction = Callable[[State, np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Maps the state, the mask of hidden features, rows and their codes to each row's squared error and squared target."""


def _compute_feature_errors(
    state: State, is_hidden: np.ndarray, X: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compare the hidden features h of x with those of Bᵀs."""
    hidden = X[:, is_hidden]
    residuals = hidden - codes @ state["bases"][:, is_hidden]
    return dot_rows(residuals, residuals), dot_rows(hidden, hidden)


def _compute_product_errors(
    state: State, is_hidden: np.ndarray, X: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compare the hidden rows hxᵀ of xxᵀ with those of Bᵀdiag(u)B, without forming either."""
    B = state["bases"]
    hidden_bases = B[:, is_hidden]
    hidden = X[:, is_hidden]
    U = codes @ state["pooling"] if "pooling" in state else codes
    targets = dot_rows(hidden, hidden) * dot_rows(X, X)
    products = dot_rows(U, (hidden @ hidden_bases.T) * (X @ B.T))
    return targets - 2 * products + dot_rows(U, U @ ((hidden_bases @ hidden_bases.T) * (B @ B.T))), targets


_ERROR_FUNCTIONS: dict[str | None, ErrorFunction] = {
    "lasso": _compute_feature_errors,
    "spike-slab": _compute_feature_errors,
    "outer-product": _compute_product_errors,
}


def _build_error_function(estimator: BaseModel, is_hidden: np.ndarray, state: State) -> RowFunction:
    encode = estimator.build_coder(state | {"bases": state["bases"].compress(~is_hidden, axis=1)})
    compute_errors = _ERROR_FUNCTIONS[estimator.code_form]
    return lambda X: np.stack(compute_errors(state, is_hidden, X, encode(X[:, ~is_hidden])), axis=1)


def _has_held_out_score(model: Any) -> bool:
    return getattr(model, "has_likelihood", False) or getattr(model, "code_form", None) in _ERROR_FUNCTIONS


def score_held_out(model: Any, X: Any, y: Any = None) -> float:
    """Score a model on held-out data, without its sparsity penalty. Pass it as `scoring` to `GridSearchCV`.

    `score` cannot choose `sparsity` for a model without a density, because the penalty is part of that score. For
    such a model this function hides an eighth of the features of each row, infers the code from the others, and
    measures how well the code predicts what was hidden. A code that is too dense fits the visible features only, and
    one that is too sparse predicts zero.

    Parameters
    ----------
    model : BaseModel, ImageModel or Pipeline
        A fitted model, or a pipeline that ends in one.
    X : array-like or images
        Data that the model was not trained on: rows, or for an `ImageModel` whatever its `score` accepts.
    y : None
        Ignored.

    Returns
    -------
    float
        Higher is better. For a model with `score_samples`, the mean log-likelihood of its rows or a lower bound on
        it. For sparse coding and the spike-and-slab model, the fraction of the hidden features' energy that is
        predicted. For the outer-product model, that fraction for the hidden rows of xxᵀ.

    Raises
    ------
    InvalidInputError
        If the model has no such score. The message names the models that have one.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> from sklearn.model_selection import GridSearchCV
    >>> rng = np.random.default_rng(0)
    >>> codes = rng.standard_normal((2000, 24)) * (rng.random((2000, 24)) < 0.1)
    >>> X = codes @ rng.standard_normal((24, 16)) / 4 + 0.1 * rng.standard_normal((2000, 16))
    >>> estimator = striate.SparseCoding(n_bases=24, n_steps=60, random_state=0)
    >>> search = GridSearchCV(estimator, {"sparsity": [0.002, 0.2, 2.0]}, scoring=striate.score_held_out, cv=2)
    >>> search.fit(X).best_params_
    {'sparsity': 0.2}
    """
    if isinstance(model, Pipeline):
        return score_held_out(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    if isinstance(model, ImageModel):
        check_is_fitted(model, "estimator_")
        return score_held_out(model.estimator_, model.preprocess(model._convert_to_patches(X)))
    if not _has_held_out_score(model):
        supported = ", ".join(name for name in MODELS if _has_held_out_score(get_model_class(name)))
        raise InvalidInputError(f"The {get_model_name(model)} model has no held-out score; use one of {supported}.")
    if model.has_likelihood:
        return model.score(X)
    check_is_fitted(model, "bases_")
    rows = model._validate_rows(X, reset=False)
    rows = rows.reshape(-1, rows.shape[-1])
    n_folds = min(_FOLD_COUNT, rows.shape[1])
    if n_folds < 2:
        raise InvalidInputError("X must have at least 2 features, so that some can be hidden, got 1.")
    unnamed = model.copy_with_state(feature_names_in=None)
    totals = np.zeros(2)
    for fold in range(min(n_folds, len(rows))):
        is_hidden = np.arange(rows.shape[1]) % n_folds == fold
        errors = unnamed._map_rows(partial(_build_error_function, model, is_hidden), rows[fold::n_folds])
        totals += errors.sum(axis=0, dtype=np.float64)
    return float(1 - totals[0] / totals[1]) if totals[1] else 0.0

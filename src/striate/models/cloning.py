"""Cloning of estimators whose parameters may be fitted estimators that are used without refitting."""

import copy
from typing import Any

from sklearn.base import BaseEstimator

from striate.io.serialization import get_fitted_attributes


def clone_keeping_fitted(estimator: Any, *names: str) -> Any:
    """Implement `__sklearn_clone__`, except that the parameters in `names` are copied whole if they are fitted."""
    cloned = BaseEstimator.__sklearn_clone__(estimator)
    for name in names:
        value = getattr(estimator, name)
        if isinstance(value, BaseEstimator) and get_fitted_attributes(value):
            setattr(cloned, name, copy.deepcopy(value))
    return cloned

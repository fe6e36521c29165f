"""The check that an estimator has an optional method or attribute."""

from typing import Any

from striate.exceptions import InvalidInputError
from striate.models.registry import MODELS, get_model_class, get_model_name


def check_capability(estimator: Any, attribute: str, action: str) -> None:
    """Raise InvalidInputError, naming the models that can perform `action`, unless `estimator` sets `attribute`."""
    if not getattr(estimator, attribute, None):
        supported = ", ".join(name for name in MODELS if getattr(get_model_class(name), attribute, None))
        raise InvalidInputError(f"The {get_model_name(estimator)} model cannot {action}; use one of {supported}.")

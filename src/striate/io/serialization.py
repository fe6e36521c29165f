"""Conversion between an estimator and JSON with arrays. Model files and checkpoints both hold this form."""

from collections.abc import Callable
from typing import Any

import numpy as np


def get_fitted_attributes(estimator: Any) -> dict[str, Any]:
    """Return the attributes that fitting stored, which by scikit-learn's convention end in an underscore."""
    return {name: value for name, value in vars(estimator).items() if name.endswith("_") and name[0] != "_"}


def serialize(value: Any, key: str, arrays: dict[str, np.ndarray]) -> Any:
    """Return the JSON form of `value`. Its arrays are added to `arrays`, under names that start with `key`."""
    if hasattr(value, "get_params"):
        # A file must load on any machine, so it does not name a device.
        parameters = {name: None if name == "device" else item for name, item in value.get_params(deep=False).items()}
        return {
            "class": type(value).__name__,
            "parameters": serialize(parameters, key, arrays)["dict"],
            "fitted": serialize(get_fitted_attributes(value), key, arrays)["dict"],
        }
    if isinstance(value, np.ndarray):
        arrays[key] = value.astype(str) if value.dtype == object else value
        return {"array": key, "as_objects": True} if value.dtype == object else {"array": key}
    if isinstance(value, dict):
        prefix = f"{key}/" if key else ""
        return {"dict": {name: serialize(item, prefix + name, arrays) for name, item in value.items()}}
    if isinstance(value, list | tuple):
        items = [serialize(item, f"{key}/{index}", arrays) for index, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # The seed that was drawn from it is a fitted attribute.
    return value.item() if isinstance(value, np.generic) else value


def deserialize(form: Any, arrays: dict[str, np.ndarray], find_class: Callable[[str], type]) -> Any:
    """Invert `serialize`. Only the classes that `find_class` returns are instantiated."""

    def deserialize_values(forms: dict[str, Any]) -> dict[str, Any]:
        return {name: deserialize(item, arrays, find_class) for name, item in forms.items()}

    if isinstance(form, list):
        return [deserialize(item, arrays, find_class) for item in form]
    if not isinstance(form, dict):
        return form
    if "array" in form:
        return arrays[form["array"]].astype(object) if form.get("as_objects") else arrays[form["array"]]
    if "tuple" in form:
        return tuple(deserialize(form["tuple"], arrays, find_class))
    if "dict" in form:
        return deserialize_values(form["dict"])
    estimator = find_class(form["class"])(**deserialize_values(form["parameters"]))
    fitted = deserialize_values(form["fitted"])
    vars(estimator).update({name: value for name, value in fitted.items() if name.endswith("_")})
    return estimator

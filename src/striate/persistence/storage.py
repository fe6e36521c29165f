"""Saving and loading models. Only this module knows which classes a file may name."""

from importlib import import_module
from typing import Any

import numpy as np

from striate._validation import check_finite
from striate.exceptions import InvalidInputError
from striate.io.archive import read_archive, write_archive
from striate.io.files import PathLike
from striate.io.serialization import deserialize, get_fitted_attributes, serialize
from striate.models.registry import MODELS

_CLASS_PATHS = (
    "images.whitening.Whitener",
    "models.image_model.ImageModel",
    "denoising.denoiser.Denoiser",
    "texture.features.TextureFeatures",
    "texture.classifier.TextureClassifier",
    *(f"models.{class_path}" for class_path in MODELS.values()),
)
CLASS_MODULES = {path.rpartition(".")[2]: f"striate.{path.rpartition('.')[0]}" for path in _CLASS_PATHS}
"""The module of each class that a file may name."""


def _find_class(name: str) -> type:
    if name not in CLASS_MODULES:
        raise InvalidInputError(f"The class {name!r} is not a model of this version of striate.")
    return getattr(import_module(CLASS_MODULES[name]), name)


def _check_model(model: Any) -> None:
    """Raise InvalidInputError if `model`, or a model nested in it, has non-finite or inconsistent fitted arrays.

    A class states its constraints in `_check_fitted_state`. Without that method, its arrays only need to be finite.
    """
    fitted = get_fitted_attributes(model)
    for value in (*model.get_params(deep=False).values(), *fitted.values()):
        if hasattr(value, "get_params"):
            _check_model(value)
    if not hasattr(model, "_check_fitted_state"):
        arrays: dict[str, np.ndarray] = {}
        serialize({name: value for name, value in fitted.items() if not hasattr(value, "get_params")}, "", arrays)
        for name, array in arrays.items():
            if array.dtype.kind == "f":
                check_finite(f"{type(model).__name__}.{name}", array)
    elif fitted:
        model._check_fitted_state()


def save(model: Any, path: PathLike) -> None:
    """Write a model to an `.npz` file that holds only arrays and JSON.

    Parameters
    ----------
    model : estimator
        Any model of this package, fitted or not. One that `load` would refuse is not written.
    path : path
        The output file. A leading `~` is expanded, and missing directories are created. An existing file is
        replaced atomically.

    Examples
    --------
    >>> import striate
    >>> striate.save(striate.Whitener().fit([[0.0], [4.0]]), "whitener.npz")
    >>> striate.load("whitener.npz").mean_
    array([2.])
    """
    arrays: dict[str, np.ndarray] = {}
    form = serialize(model, "", arrays) if hasattr(model, "get_params") else {"class": type(model).__name__}
    try:
        _check_model(deserialize(form, arrays, _find_class))
    except InvalidInputError as error:
        raise InvalidInputError(f"This model cannot be saved to {path}. {error}") from None
    write_archive(path, {"model": form}, arrays)


def load(path: PathLike) -> Any:
    """Read a model that `save` wrote, or the partially trained model in a checkpoint. No code in the file is run.

    Parameters
    ----------
    path : path
        The `.npz` file. A leading `~` is expanded.

    Returns
    -------
    estimator
        The model, with `device=None`.

    Raises
    ------
    ValueError
        If the file is damaged, is from a newer format, or holds non-finite or inconsistent arrays.

    Examples
    --------
    >>> import striate
    >>> striate.save(striate.SparseCoding(n_bases=64), "model.npz")
    >>> striate.load("model.npz")
    SparseCoding(n_bases=64)
    """
    header, arrays = read_archive(path)
    try:
        model = deserialize(header["model"], arrays, _find_class)
        _check_model(model)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = str(error).rstrip(".") if isinstance(error, InvalidInputError) else repr(error)
        raise InvalidInputError(
            f"{path} is damaged or from a newer release ({cause}). Restore the file, upgrade striate, or fit the "
            "model again."
        ) from error
    return model

"""Every model by its command-line name. Importing this module loads no model and no NumPy."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from striate.exceptions import InvalidInputError, format_parameter

PRESETS = ("default", "quick", "paper")

MODELS = {
    "outer-product": "outer_product.OuterProduct",
    "sparse-coding": "sparse_coding.SparseCoding",
    "ica": "ica.ICA",
    "subspace-ica": "subspace_ica.SubspaceICA",
    "topographic-ica": "topographic_ica.TopographicICA",
    "hsbl": "hsbl.HSBL",
    "hsbl-mixture": "hsbl_mixture.HSBLMixture",
    "density-components": "density_components.DensityComponents",
    "scale-mixture": "scale_mixture.ScaleMixture",
    "covariance": "covariance.CovarianceModel",
    "spike-slab-mrf": "spike_slab.SpikeSlabMRF",
}
"""The class of each model, as "module.Class" under `striate.models`."""


@dataclass(frozen=True)
class Preset:
    """A configuration of an estimator for images, which `ImageModel.preset` builds.

    Parameters
    ----------
    settings : dict
        The estimator's arguments that differ from their defaults.
    patch_size : int
        The side of a patch, in pixels.
    n_components : int, optional
        The number of whitened dimensions. The default keeps 99% of the variance.
    contrast : {"auto", True, False}
        Whether to normalise the contrast of each patch.

    Examples
    --------
    >>> import striate
    >>> striate.ICA.presets["quick"]
    Preset(settings={'n_steps': 300}, patch_size=10, n_components=None, contrast='auto')
    """

    settings: dict[str, Any] = field(default_factory=dict)
    patch_size: int = 20
    n_components: int | None = None
    contrast: bool | str = "auto"


def get_model_class(name: str) -> Any:
    """Return the estimator class with this command-line name."""
    if name not in MODELS:
        raise InvalidInputError(f"{format_parameter('model')} must be one of {', '.join(MODELS)}, got {name!r}.")
    module_name, _, class_name = MODELS[name].partition(".")
    return getattr(import_module(f"striate.models.{module_name}"), class_name)


def get_model_name(estimator: Any) -> str:
    """Return the command-line name of an estimator, or its class name if it is not registered."""
    names = {class_path.partition(".")[2]: name for name, class_path in MODELS.items()}
    return names.get(type(estimator).__name__, type(estimator).__name__)

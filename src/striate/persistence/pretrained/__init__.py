"""The fitted models that ship with the package. `scripts/ship_pretrained.py` writes their files."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from striate.exceptions import MissingPathError
from striate.io.files import PathLike, expand_path

if TYPE_CHECKING:
    from striate.models.image_model import ImageModel

PRETRAINED_PATHS = {
    name: Path(__file__).with_name(f"{name}.npz") for name in ("outer-product", "hsbl", "sparse-coding")
}


def load_pretrained(name: str) -> "ImageModel":
    """Load a fitted model that is installed with striate. Nothing is downloaded.

    Each model describes grey patches, and was fitted to the previews of the Kyoto natural image set.

    Parameters
    ----------
    name : {"outer-product", "hsbl", "sparse-coding"}
        The model.

    Returns
    -------
    ImageModel
        A new object at each call.

    References
    ----------
    Doi, Inui, Lee, Wachtler & Sejnowski (2003). Neural Computation 15, 397-417.

    Examples
    --------
    >>> import striate
    >>> model = striate.load_pretrained("outer-product")
    >>> model.encode(striate.sample_images()[2], stride=20).shape
    (25, 25, 100)
    """
    # The command line calls `resolve_model_path` before it loads any numerical library.
    from striate._validation import check_choice
    from striate.persistence.storage import load

    check_choice("name", name, tuple(PRETRAINED_PATHS))
    return load(PRETRAINED_PATHS[name])


def resolve_model_path(source: PathLike) -> Path:
    """Return the file of a model argument: `source` if it is a file, or else the pretrained model of that name."""
    path = expand_path(source)
    if path.is_file():
        return path
    name = os.fspath(source)
    if name not in PRETRAINED_PATHS:
        raise MissingPathError(
            f"{path} is not a file; pass the .npz file of a saved model, or the name of a pretrained model: "
            f"{', '.join(PRETRAINED_PATHS)}."
        )
    if path.is_dir():
        warnings.warn(
            f"Using the pretrained model {name}. To use a model in the directory {name}, pass its .npz file.",
            stacklevel=2,
        )
    return PRETRAINED_PATHS[name]

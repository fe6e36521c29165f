"""Export of models and response maps for other programs."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from striate._validation import check_choice
from striate.exceptions import InvalidInputError, format_parameter
from striate.io.files import PathLike, write_atomically
from striate.io.outputs import mark_npy_output
from striate.models.image_model import ImageModel, check_image_model

_MAX_MAT_VARIABLE_BYTES = 2**31  # The limit of version 5 files.


def _write_mat(path: PathLike, variables: dict[str, Any]) -> None:
    from scipy.io import savemat

    with write_atomically(path) as temporary, temporary.open("wb") as file:
        savemat(file, variables)


def export_model(model: ImageModel, path: PathLike) -> None:
    """Write the arrays of a fitted image model to a MATLAB file.

    The variables are the estimator's fitted arrays (such as `bases` and `pooling`), `filters`, `whitening`,
    `dewhitening`, `patch_size`, `contrast`, `basis_images` and `filter_images`. Matrices keep their NumPy shapes.
    The two image stacks have MATLAB's layout, `patch_size × patch_size [× 3] [× n_frames] × n_bases`. `color` and
    `n_frames` say which of those axes exist.

    Parameters
    ----------
    model : ImageModel
        The fitted model.
    path : path
        The `.mat` file to write.

    Examples
    --------
    >>> import striate
    >>> from scipy.io import loadmat
    >>> estimator = striate.SparseCoding(n_bases=20, n_steps=5)
    >>> model = striate.ImageModel(estimator, patch_size=4).fit(striate.sample_images()[:1])
    >>> striate.export_model(model, "model.mat")
    >>> loadmat("model.mat")["basis_images"].shape
    (4, 4, 20)
    """
    check_image_model(model)
    check_choice(f"The suffix of {path}", Path(path).suffix.lower(), (".mat",))
    stacks = {"basis_images": model.basis_images_, "filter_images": model.filter_images_}
    axes = [*range(1 + (model.n_frames > 1), 1 + len(model.patch_shape)), *([1] if model.n_frames > 1 else []), 0]
    variables = model.estimator_.get_state(np.float64) | {
        **{name: stack.transpose(axes).astype(np.float64) for name, stack in stacks.items()},
        "filters": model.estimator_.filters_.astype(np.float64),
        "whitening": model.whitener_.whitening_,
        "dewhitening": model.whitener_.dewhitening_,
        "patch_size": float(model.patch_size),
        "color": bool(model.color),
        "n_frames": float(model.n_frames),
        "contrast": model.contrast_,
    }
    _write_mat(path, variables)


def export_maps(
    model: ImageModel, image: Any, path: PathLike, stride: int = 1, layer: str = "code", standardize: bool = True
) -> None:
    """Write the response maps of `ImageModel.encode` to a file.

    Parameters
    ----------
    model : ImageModel
        The fitted model.
    image : array-like of shape (height, width) or (height, width, n_channels)
        The image to encode, or a clip for a model of several frames.
    path : path
        A `.npy` file, which is written in bands and may be larger than memory, or a `.mat` file of up to 2 GiB
        with the variables `maps` and `stride`.
    stride : int
        The distance between adjacent patches, in pixels.
    layer : {"code", "linear", "energy"}
        The inferred code, the signed responses of the filters, or their pooled energy.
    standardize : bool
        Whether to scale the image to zero mean and unit variance first, like a training image.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> images = striate.sample_images()[:1]
    >>> model = striate.ImageModel(striate.SparseCoding(n_bases=20, n_steps=5), patch_size=4).fit(images)
    >>> striate.export_maps(model, images[0], "maps.npy", stride=8)
    >>> np.load("maps.npy").shape
    (64, 64, 20)
    """
    suffix = Path(path).suffix.lower()
    check_choice(f"The suffix of {path}", suffix, (".npy", ".mat"))
    shape = check_image_model(model).map_shape(image, stride, layer)
    n_bytes = 4 * math.prod(shape)
    if suffix == ".mat":
        if n_bytes >= _MAX_MAT_VARIABLE_BYTES:
            raise InvalidInputError(
                f"{path} cannot hold maps of shape {shape}: a .mat variable is limited to 2 GiB. "
                f"Write a .npy file, or use a larger {format_parameter('stride')}."
            )
        _write_mat(path, {"maps": model.encode(image, stride, layer, standardize), "stride": float(stride)})
        return
    with write_atomically(path, n_bytes=n_bytes) as temporary, temporary.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for band in model.encode_bands(image, stride, layer, standardize):
            file.write(np.ascontiguousarray(band, "<f4").data)
        mark_npy_output(file)

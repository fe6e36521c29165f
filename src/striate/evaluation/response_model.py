"""A wrapper that lets `study_model` and `compare_models` measure any function of patches or stack of filters."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from striate._validation import check_count, check_finite
from striate.exceptions import InvalidInputError, format_parameter
from striate.images.patch_format import PatchFormat
from striate.io.filter_axes import CANONICAL_AXES, arrange_filters
from striate.models.image_model import ImageModel, check_image_model
from striate.physiology.filter_stack import get_clip_format, normalize_filters, reshape_to_clips
from striate.physiology.measures import FilterMeasures, measure_filters
from striate.physiology.recorder import ResponseFunction, ResponseRecorder
from striate.solvers.linalg import normalize_rows

MAX_PROBED_UNITS = 256
"""Each unit needs stimuli of its own, so the protocol's cost is quadratic in the number of units."""


def sample_indices(n_available: int, n_requested: int) -> np.ndarray:
    """Return a fixed random sample of at most `n_requested` indices, in increasing order."""
    return np.sort(np.random.default_rng(0).permutation(n_available)[:n_requested])


@dataclass(frozen=True)
class ResponseModel:
    """A function of patches, with the settings that are needed to measure it.

    `study_model` and `compare_models` accept it in place of an `ImageModel`. Of more than 256 units they measure
    a fixed random sample of 256.

    Parameters
    ----------
    respond : callable
        Maps patches of shape (n, [n_frames,] size, size[, 3]) to responses of shape (n, n_units). A blank patch is
        all zeros.
    size : int
        Side of a patch, in pixels.
    rectify : {"half", "abs", None}, default="half"
        How to convert signed responses to rates. With None, a negative response is an error.
    amplitude : float, default=1
        Amplitude of a full-contrast grating, and standard deviation of a natural image, in the units of `respond`.
    name : str, default="function"
        The title of the report.
    filters : array-like of shape (n_filters, size, size), optional
        Linear filters to fit with Gabors and show beside the units, such as a network's first layer.
    color : bool, default=False
        Whether the patches have a last axis of RGB channels.
    n_frames : int, default=1
        Number of frames in a patch. With more than one, the patches have an axis of frames.
    filter_axes : str, optional
        The order of the axes of `filters`, such as "NYXC". By default it follows from their shape.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import compute_energy_responses
    >>> model = striate.ResponseModel(compute_energy_responses, size=12, name="energy model")
    >>> round(striate.study_model(model).units.tuning.phase_minimum, 1)
    1.0
    """

    respond: ResponseFunction
    size: int
    rectify: str | None = "half"
    amplitude: float = 1.0
    name: str = "function"
    filters: Any = field(default=None, repr=False)
    color: bool = False
    n_frames: int = 1
    filter_axes: str | None = field(default=None, repr=False)

    @classmethod
    def from_filters(
        cls, filters: Any, name: str = "filters", rectify: str | None = "half", *, axes: str | None = None
    ) -> Self:
        """Build the model whose units are the rectified responses of linear filters.

        Parameters
        ----------
        filters : array-like of shape (n_filters, size, size)
            Square filters. Each loses its background level and is scaled to unit length. Colour filters have shape
            (n_filters, 3, size, size), (n_filters, size, size, 3) or (size, size, 3, n_filters).
        name : str, default="filters"
            The title of the report.
        rectify : {"half", "abs"}, default="half"
            How to convert the signed responses to rates.
        axes : str, optional
            The order of the axes, from N (filters), T (frames), Y, X and C (colour), such as "NYXC" or "NTYX". It
            is needed for grey frames, and for 3×3 colour filters unless they are in PyTorch's order, "NCYX".

        Returns
        -------
        ResponseModel
            A model with one unit for each filter.

        Examples
        --------
        >>> import striate
        >>> from striate.physiology.stimuli import sample_gabors
        >>> striate.ResponseModel.from_filters(sample_gabors(6, 12)).size
        12
        """
        stored = arrange_filters(filters, axes)
        clips = normalize_filters(stored, CANONICAL_AXES).clips
        shape = get_clip_format(clips)
        return cls(
            LinearUnits(clips), shape.size, rectify, 1.0, name, stored, shape.color, shape.n_frames, CANONICAL_AXES
        )


@dataclass(frozen=True)
class LinearUnits:
    """The signed responses of `images`, one filter in each row, each scaled to unit length."""

    images: np.ndarray = field(repr=False)

    @cached_property
    def weights(self) -> np.ndarray:
        """Shape (n_units, n_values)."""
        return normalize_rows(self.images.reshape(len(self.images), -1)).astype(np.float32)

    def __call__(self, patches: np.ndarray) -> np.ndarray:
        return patches.reshape(len(patches), -1).astype(np.float32) @ self.weights.T


def limit_units(model: ResponseModel) -> tuple[ResponseModel, np.ndarray, int]:
    """Return the model restricted to at most `MAX_PROBED_UNITS` units, their indices, and the original count."""
    n_units = ResponseRecorder(
        model.respond, model.size, model.amplitude, model.rectify, model.color, model.n_frames
    ).n_units
    indices = sample_indices(n_units, MAX_PROBED_UNITS)
    if isinstance(model.respond, LinearUnits):
        return replace(model, respond=LinearUnits(model.respond.images[indices])), indices, n_units

    def respond(patches: np.ndarray) -> np.ndarray:
        return np.asarray(model.respond(patches))[:, indices]

    return (model if len(indices) == n_units else replace(model, respond=respond)), indices, n_units


def compute_responses(model: ImageModel | ResponseModel, patches: np.ndarray) -> np.ndarray:
    """Return the unrectified responses to patches in the units of `sample_patches`, shape (n, n_units)."""
    if not isinstance(model, ResponseModel):
        return model.transform(patches)
    blocks = np.array_split(patches, -(-patches.size // 1_000_000))
    responses = [model.respond(model.amplitude * block.astype(np.float64)) for block in blocks if len(block)]
    return check_finite("The result of respond", np.concatenate(responses)).reshape(len(patches), -1).astype(np.float64)


def get_patch_format(model: ImageModel | ResponseModel) -> PatchFormat:
    """Return the format of the patches that the model accepts."""
    if isinstance(model, ResponseModel):
        return PatchFormat(model.size, model.color, model.n_frames)
    return model.patch_format


def measure_model_filters(model: ImageModel | ResponseModel, pixels_per_degree: float) -> FilterMeasures | None:
    """Measure the basis images of an `ImageModel`, or the filters of a `ResponseModel` if it has any."""
    if not isinstance(model, ResponseModel):
        return measure_patches(model.basis_images_, model.patch_format, pixels_per_degree)
    return None if model.filters is None else measure_filters(model.filters, pixels_per_degree, axes=model.filter_axes)


def measure_patches(patches: np.ndarray, patch_format: PatchFormat, pixels_per_degree: float) -> FilterMeasures:
    """Run `measure_filters` on patches of a known format."""
    return measure_filters(reshape_to_clips(patches, patch_format), pixels_per_degree, axes=CANONICAL_AXES)


def as_measurable(model: Any, name: str, size: int | None, rectify: str | None) -> ImageModel | ResponseModel:
    """Wrap a function or a stack of filters in a `ResponseModel`, and validate anything else as an `ImageModel`."""
    if isinstance(model, ResponseModel):
        return model
    if isinstance(model, np.ndarray | list | tuple):
        return ResponseModel.from_filters(model, rectify=rectify)
    if not callable(model):
        return check_image_model(model, name)
    if size is None:
        raise InvalidInputError(
            f"{name} is a function, so {format_parameter('size')} must give the side of its patches in pixels."
        )
    return ResponseModel(model, check_count("size", size, 2), rectify, name=getattr(model, "__name__", "function"))

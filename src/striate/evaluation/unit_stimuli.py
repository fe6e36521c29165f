"""The stimuli that drive each unit most: an optimised patch, and the best of a set of natural patches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from striate._records import Record
from striate._validation import check_count
from striate.evaluation.budget import StimulusBudget
from striate.evaluation.protocols import get_pooling
from striate.evaluation.recorders import build_row_encoder, create_recorder
from striate.evaluation.response_model import (
    LinearUnits,
    ResponseModel,
    as_measurable,
    compute_responses,
    get_patch_format,
)
from striate.evaluation.units import Eigenfeatures, compute_eigenfeatures
from striate.exceptions import InvalidInputError
from striate.models.image_model import ImageModel
from striate.models.image_source import normalise_contrast
from striate.runtime.threads import limit_threads, split_range
from striate.solvers.linalg import normalize_rows

N_BEST_PATCHES = 6
N_FULL_STEPS = 6
_N_DIRECTIONS = 8
_N_RANDOM_STARTS = 1000
_DIFFERENCE_STEP = 0.03
_ANGLES = np.radians([2, 6, 15, 30, 60])
_MAX_BLOCK_VALUES = 500_000


@dataclass(frozen=True)
class OptimalStimuli(Record):
    """The result of `find_optimal_stimuli`.

    Attributes
    ----------
    stimuli : ndarray of shape (n_units, *patch_shape)
        In the units of `sample_patches`. It is zero for a unit that no tested stimulus drove.
    responses : ndarray of shape (n_units,)
        Each unit's rectified response to its stimulus.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import sample_gabors
    >>> striate.find_optimal_stimuli(sample_gabors(3, 8))
    OptimalStimuli(stimuli=array[3, 8, 8], responses=array[3])
    """

    stimuli: np.ndarray
    responses: np.ndarray


@dataclass(frozen=True)
class BestPatches(Record):
    """The result of `find_best_patches`. Each unit's patches are in order of decreasing response.

    Attributes
    ----------
    patches : ndarray of shape (n_units, n_best, *patch_shape)
        The patches.
    indices : ndarray of shape (n_units, n_best)
        Their indices among the given patches.
    responses : ndarray of shape (n_units, n_best)
        The rectified responses to them. A unit that few patches drive has zeros at the end.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import sample_gabors
    >>> gabors = sample_gabors(3, 8)
    >>> list(striate.find_best_patches(gabors, gabors, n_best=2).to_table())
    ['unit', 'rank', 'index', 'response']
    """

    patches: np.ndarray
    indices: np.ndarray
    responses: np.ndarray

    def to_table(self) -> dict[str, np.ndarray]:
        """Return a row for each unit and rank."""
        units, ranks = np.indices(self.indices.shape).reshape(2, -1)
        return {"unit": units, "rank": ranks, "index": self.indices.flatten(), "response": self.responses.flatten()}


def _get_rectification(model: ImageModel | ResponseModel) -> Callable[[np.ndarray], np.ndarray]:
    """The causes of an `ImageModel` keep their sign: a negative one means the opposite of the unit's weights."""
    is_magnitude = isinstance(model, ResponseModel) and model.rectify == "abs"
    return np.abs if is_magnitude else lambda responses: np.maximum(responses, 0)


def _check_has_units(model: ImageModel | ResponseModel) -> None:
    if not isinstance(model, ResponseModel) and not model.estimator_.has_units:
        raise InvalidInputError(
            f"{type(model.estimator_).__name__} has no units to stimulate. Use a model that has, such as OuterProduct, "
            "SparseCoding, ICA or HSBL."
        )


def select_best_patches(
    model: ImageModel | ResponseModel, patches: np.ndarray, responses: np.ndarray, n_best: int = N_BEST_PATCHES
) -> BestPatches:
    """Choose each unit's best patches, given the model's unrectified `responses` to all of them."""
    rates = _get_rectification(model)(responses).T
    indices = np.argsort(-rates, axis=1, kind="stable")[:, :n_best]
    return BestPatches(patches[indices], indices, np.take_along_axis(rates, indices, axis=1))


def find_best_patches(
    model: Any, patches: Any, n_best: int = N_BEST_PATCHES, *, rectify: str | None = "half"
) -> BestPatches:
    """Find the patches that drive each unit most.

    Parameters
    ----------
    model : ImageModel, ResponseModel, callable or array-like of filters
        The units. Those of an `ImageModel` are the positive parts of the columns of `transform`. A plain callable
        takes grey patches.
    patches : array-like of shape (n_patches, *patch_shape)
        The patches to choose from, such as the result of `sample_patches`.
    n_best : int, default=6
        The number of patches for each unit, at most `n_patches`.
    rectify : {"half", "abs", None}, default="half"
        How to convert the signed responses of a callable or of filters to rates.

    Returns
    -------
    BestPatches
        The patches, their indices and the responses to them.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import sample_gabors
    >>> patches = striate.sample_patches(striate.sample_images(), 8, 500, random_state=0)
    >>> striate.find_best_patches(sample_gabors(3, 8), patches, n_best=5).patches.shape
    (3, 5, 8, 8)
    """
    n_best = check_count("n_best", n_best)
    subject = as_measurable(model, "model", (0, *np.shape(patches))[-1], rectify)
    _check_has_units(subject)
    patches = get_patch_format(subject).check_patches("patches", patches)
    if n_best > len(patches):
        raise InvalidInputError(f"patches must contain at least n_best={n_best} patches, got {len(patches)}.")
    return select_best_patches(subject, patches, compute_responses(subject, patches), n_best)


class _SphereSearch:
    """Maximises each unit's rate over unit vectors, by central differences and a line search along great circles.

    `compute_rates` maps unit vectors of shape (n, n_dimensions) to the rates of all units, shape (n, n_units).
    """

    def __init__(self, compute_rates: Callable[[np.ndarray], np.ndarray], starts: np.ndarray) -> None:
        """Start each unit from the best of its `starts`, shape (n_units, n_starts, n_dimensions)."""
        self._compute_rates = compute_rates
        self.points = starts[:, 0].copy()
        self.rates = np.zeros(len(starts))
        self._keep_best(starts)

    def _evaluate_vectors(self, create_vectors: Callable[[slice], np.ndarray], n_vectors: int) -> np.ndarray:
        """Return each unit's rates for its own vectors, shape (n_units, n_vectors)."""
        n_units, n_dimensions = self.points.shape
        curves = []
        for units in split_range(n_units, max(1, _MAX_BLOCK_VALUES // (n_vectors * n_dimensions))):
            vectors = normalize_rows(create_vectors(units).reshape(-1, n_dimensions))
            rates = self._compute_rates(vectors).reshape(-1, n_vectors, n_units)
            curves.append(rates[np.arange(len(rates)), :, np.arange(units.start, units.stop)])
        return np.concatenate(curves)

    def _keep_best(self, vectors: np.ndarray) -> None:
        rates = self._evaluate_vectors(lambda units: vectors[units], vectors.shape[1])
        improved = np.flatnonzero(rates.max(axis=1) > self.rates)
        best = rates[improved].argmax(axis=1)
        self.points[improved] = normalize_rows(vectors[improved, best])
        self.rates[improved] = rates[improved, best]

    def take_step(self, directions: np.ndarray) -> None:
        """Ascend in the span of orthonormal `directions`, shape (n_units, n_directions, n_dimensions)."""
        points = self.points[:, None]

        def evaluate_offsets(step: float) -> np.ndarray:
            return self._evaluate_vectors(lambda units: points[units] + step * directions[units], directions.shape[1])

        # In a one-sided difference the curvature of every direction adds up, and hides the gradient.
        differences = evaluate_offsets(_DIFFERENCE_STEP) - evaluate_offsets(-_DIFFERENCE_STEP)
        gradients = np.einsum("uk,ukd->ud", differences, directions)
        gradients -= np.sum(gradients * self.points, axis=1, keepdims=True) * self.points
        tangents = normalize_rows(gradients)[:, None]
        self._keep_best(np.cos(_ANGLES)[:, None] * points + np.sin(_ANGLES)[:, None] * tangents)

    def search_all_dimensions(self) -> None:
        """Take `N_FULL_STEPS` steps along the whole gradient."""
        n_units, n_dimensions = self.points.shape
        for _ in range(N_FULL_STEPS):
            self.take_step(np.broadcast_to(np.eye(n_dimensions), (n_units, n_dimensions, n_dimensions)))


def _list_directions(model: ImageModel, units: Any, features: Eigenfeatures | None) -> np.ndarray:
    """Return the whitened directions that each unit depends on most, shape (n_units, n_directions, n_features)."""
    estimator = model.estimator_
    if (pooling := get_pooling(estimator)) is not None:
        # The last eigenvectors inhibit the unit or have no effect.
        images = (features or compute_eigenfeatures(model, pooling[units])).images[:, :-3]
        eigenvectors = model.preprocess(images.reshape(-1, *model.patch_shape)).reshape(*images.shape[:2], -1)
        # A cause of log variances responds to energy in many bases at once, which no single eigenvector has.
        signs = np.random.default_rng(0).choice([-1, 1], pooling.shape[1])
        mixtures = (signs * np.sqrt(np.maximum(pooling[units], 0))) @ estimator.bases_
        return np.hstack([eigenvectors, mixtures[:, None]])
    bases = normalize_rows(estimator.bases_)
    neighbors = np.argsort(-np.abs(bases @ bases.T), axis=1)[:, : _N_DIRECTIONS - 1]
    return np.hstack([estimator.filters_[:, None], bases[neighbors]])[units]


def optimize_model_stimuli(
    model: ImageModel,
    n_steps: int,
    full_search: bool = False,
    units: Any = slice(None),
    features: Eigenfeatures | None = None,
) -> OptimalStimuli:
    """Search the whitened patches of unit variance. `features` are those of `units`, if they are at hand."""
    encode = build_row_encoder(model.estimator_, units)
    rectify = _get_rectification(model)
    radius = model.whitener_.n_components_**0.5

    def compute_rates(vectors: np.ndarray) -> np.ndarray:
        rows = (radius * vectors).astype(np.float32)
        return rectify(encode(normalise_contrast(rows) if model.contrast_ else rows))

    directions = _list_directions(model, units, features)
    search = _SphereSearch(compute_rates, np.hstack([directions, -directions[:, :1]]))
    orthonormal = np.linalg.qr(directions.mT)[0].mT
    for _ in range(n_steps):
        search.take_step(orthonormal)
    if full_search:
        search.search_all_dimensions()
    return OptimalStimuli(model.draw_rows(radius * search.points * (search.rates > 0)[:, None]), search.rates)


def optimize_function_stimuli(model: ResponseModel) -> OptimalStimuli:
    """Search the patches whose root mean square is `model.amplitude`. A linear unit's optimum is its filter."""
    patch_format = get_patch_format(model)
    recorder = create_recorder(model, patch_format.color, moving=True)
    radius = patch_format.n_values**0.5

    def compute_rates(vectors: np.ndarray) -> np.ndarray:
        return recorder.record(radius * vectors.reshape(-1, *patch_format.shape))

    if isinstance(model.respond, LinearUnits):
        search = _SphereSearch(compute_rates, model.respond.weights[:, None])
    else:
        noise = normalize_rows(np.random.default_rng(0).standard_normal((_N_RANDOM_STARTS, patch_format.n_values)))
        blocks = split_range(len(noise), max(1, _MAX_BLOCK_VALUES // patch_format.n_values))
        rates = np.concatenate([compute_rates(noise[block]) for block in blocks])
        search = _SphereSearch(compute_rates, noise[rates.argmax(axis=0), None])
        search.search_all_dimensions()
    stimuli = radius * search.points * (search.rates > recorder.baseline)[:, None]
    return OptimalStimuli(stimuli.reshape(-1, *patch_format.shape), np.maximum(search.rates, recorder.baseline))


def find_optimal_stimuli(
    model: Any, *, full_search: bool = False, size: int | None = None, rectify: str | None = "half"
) -> OptimalStimuli:
    """Find for each unit the patch of a fixed contrast that drives it most, by gradient ascent.

    The gradient comes from finite differences, so the model need not be differentiable, and the result is a local
    optimum. For an `ImageModel` the whitened patch has unit variance, like an average training patch. For a function
    or a filter the patch itself has a root mean square of 1.

    Parameters
    ----------
    model : ImageModel, ResponseModel, callable or array-like of filters
        The units. Those of an `ImageModel` are the positive parts of the columns of `transform`.
    full_search : bool, default=False
        By default a unit of an `ImageModel` is optimised over its leading eigenvectors, or over its filter and the
        bases that overlap it most, with about 75 patches. True continues over all dimensions, with 12 more patches
        for each unit and dimension. A callable is always optimised over all dimensions.
    size : int, optional
        Side of the patches that a callable `model` accepts. Required for a callable.
    rectify : {"half", "abs", None}, default="half"
        How to convert the signed responses of a callable or of filters to rates.

    Returns
    -------
    OptimalStimuli
        The stimuli and the responses to them.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import compute_energy_responses
    >>> optimal = striate.find_optimal_stimuli(compute_energy_responses, size=8)
    >>> print(striate.fit_gabors(optimal.stimuli).good)
    [ True  True  True  True]
    """
    subject = as_measurable(model, "model", size, rectify)
    _check_has_units(subject)
    if isinstance(subject, ResponseModel):
        return optimize_function_stimuli(subject)
    with limit_threads(subject.estimator_.n_jobs):
        return optimize_model_stimuli(subject, StimulusBudget.n_search_steps, full_search)

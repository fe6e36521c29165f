"""Every measurement that the report on one model shows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from striate._records import Record
from striate._validation import check_positive
from striate.evaluation.baselines import build_representations
from striate.evaluation.budget import choose_units, get_budget
from striate.evaluation.coding import Coding, study_coding
from striate.evaluation.color_and_motion import SHUFFLED, UNITS, find_grey_static_units, study_color, study_motion
from striate.evaluation.image_selection import ImageSelection, draw_patches, select_images
from striate.evaluation.populations import PopulationScore, score_model
from striate.evaluation.regions import Separation, can_hold_quadrants, separate_regions
from striate.evaluation.response_model import (
    LinearUnits,
    ResponseModel,
    as_measurable,
    get_patch_format,
    limit_units,
    measure_model_filters,
    measure_patches,
)
from striate.evaluation.unit_stimuli import (
    N_FULL_STEPS,
    BestPatches,
    OptimalStimuli,
    optimize_function_stimuli,
    optimize_model_stimuli,
    select_best_patches,
)
from striate.evaluation.units import UnitStudy, study_units
from striate.exceptions import InvalidInputError, format_parameter
from striate.images.datasets import as_images
from striate.images.patch_format import PatchFormat
from striate.models.image_model import ImageModel
from striate.physiology.color import ColorTuning
from striate.physiology.measures import PIXELS_PER_DEGREE, Comparison, FilterMeasures
from striate.physiology.motion import MotionTuning
from striate.runtime.threads import limit_threads, parallel_map

_MAX_SEPARATED_SIZE = 32
"""For a function of larger patches regions are separated only on request: LDA on pixels costs size⁶."""
_MAX_SEARCHED_VALUES = 50_000_000
"""The optimal stimuli of a function are sought only if the patches that this takes have at most this many values."""
_N_SAMPLES = 60


@dataclass(frozen=True)
class Study(Record):
    """The result of `study_model`. A measurement that does not apply to the model is None.

    Attributes
    ----------
    model : ImageModel or ResponseModel
        The measured model.
    images : ImageSelection
        The `names` of the images that supplied the natural patches, and their overlap with the training images.
    bases : FilterMeasures or None
        The basis images of an `ImageModel`, or the filters of a `ResponseModel`.
    filters : FilterMeasures or None
        The filter images of an `ImageModel`.
    units : UnitStudy or None
        The `tuning` of the units, its `shuffled` and `energy` controls, and the `comparisons` with recorded cells.
    unit_indices : ndarray or None
        The indices of the measured units. They are a sample if a `ResponseModel` has over 256, or a covariance
        model over 16.
    n_units : int
        Number of units in the model.
    v1_scores : dict of str to PopulationScore
        For each population, the `V1Score` of the `model` and of its `shuffled` and `random` controls.
    coding : Coding or None
        Likelihood, sparsity and dependence, for a model that has a density or whose coefficients code the patch.
    separation : Separation or None
        Region separation, if an image was large enough.
    ica_bases : FilterMeasures or None
        The basis images of the ICA baseline, if one was given.
    color : dict of str to ColorTuning
        For a colour model, the chromatic tuning of its "units", their "shuffled" control and its "basis images".
    motion : dict of str to MotionTuning
        For a space-time model, the direction and speed tuning of the same populations.
    optimal_stimuli : OptimalStimuli or None
        Each measured unit's optimal stimulus. It is None also for a function with many units or large patches.
    best_patches : BestPatches or None
        The natural patches that drive each measured unit most.
    samples : dict of str to ndarray
        For a model with a density, some patches of the "model" and as many "natural" ones, without their means.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import sample_gabors
    >>> study = striate.study_model(sample_gabors(8, 10))
    >>> study.n_units, study.images.description
    (8, '8 built-in photographs')
    """

    model: ImageModel | ResponseModel
    images: ImageSelection
    bases: FilterMeasures | None
    filters: FilterMeasures | None
    units: UnitStudy | None
    unit_indices: np.ndarray | None
    n_units: int
    v1_scores: dict[str, PopulationScore]
    coding: Coding | None
    separation: Separation | None
    ica_bases: FilterMeasures | None
    color: dict[str, ColorTuning]
    motion: dict[str, MotionTuning]
    optimal_stimuli: OptimalStimuli | None
    best_patches: BestPatches | None
    samples: dict[str, np.ndarray]

    @property
    def has_coefficients(self) -> bool:
        """Whether `coding` holds a code of the patch, whose sparsity and dependence have a meaning."""
        return isinstance(self.model, ImageModel) and self.model.estimator_.has_coefficients

    @property
    def grey_static_units(self) -> UnitStudy | None:
        """`units` with its tuning and comparisons limited to the units that do not prefer colour or motion."""
        if self.units is None or not (self.color or self.motion):
            return self.units

        def select_values(comparisons: dict[str, Comparison], mask: Any) -> dict[str, Comparison]:
            return {name: replace(item, values=item.values[mask]) for name, item in comparisons.items()}

        mask = find_grey_static_units(self.color, self.motion)
        units = replace(
            self.units,
            tuning=self.units.tuning.select_units(mask),
            comparisons=select_values(self.units.comparisons, mask),
        )
        if units.shuffled is None:
            return units
        mask = find_grey_static_units(self.color, self.motion, SHUFFLED)
        comparisons = select_values(units.shuffled_comparisons, mask)
        return replace(units, shuffled=units.shuffled.select_units(mask), shuffled_comparisons=comparisons)

    def to_table(self) -> dict[str, np.ndarray]:
        """Return a row for each measured unit, or for each basis of a model that has no units."""
        if self.units is None or self.unit_indices is None:
            assert self.bases is not None
            return self.bases.to_table()
        columns = {"unit": self.unit_indices.copy()} | self.units.to_table()
        for prefix, tunings in (("color", self.color), ("motion", self.motion)):
            if tunings:
                columns |= {f"{prefix}_{name}": values for name, values in tunings[UNITS].to_table().items()}
        return columns


def _choose_photograph(
    subject: ImageModel | ResponseModel, selection: ImageSelection, images: Any, photograph: Any, has_regions: bool
) -> Any:
    """Return the image for region separation, or None to omit it."""
    patch_format = get_patch_format(subject)
    if patch_format != PatchFormat(patch_format.size):
        if photograph is not None or has_regions:
            raise InvalidInputError(
                f"Region separation requires a model of grey still patches, got {patch_format} patches. "
                f"Omit {format_parameter('photograph')} and the regions."
            )
        return None
    if photograph is not None:
        return photograph
    if has_regions:
        return (selection.images if images is None else as_images(images))[0]
    if isinstance(subject, ResponseModel) and subject.size > _MAX_SEPARATED_SIZE:
        return None
    return next((image for image in selection.images if can_hold_quadrants(image, patch_format.size)), None)


def _draw_samples(model: ImageModel | ResponseModel, patches: np.ndarray | None) -> dict[str, np.ndarray]:
    if isinstance(model, ResponseModel) or not hasattr(model.estimator_, "sample") or model.contrast_:
        return {}
    samples = {"model": model.sample(_N_SAMPLES, random_state=0)}
    if patches is not None:
        samples["natural"] = patches[:_N_SAMPLES] - model.patch_format.compute_means(patches[:_N_SAMPLES])
    return samples


def _study_units_and_stimuli(
    model: ImageModel | ResponseModel, patches: np.ndarray | None, pixels_per_degree: float
) -> tuple[UnitStudy, OptimalStimuli | None, BestPatches | None]:
    units = study_units(model, patches, pixels_per_degree)
    best_patches = optimal = None
    if patches is not None and units.natural_responses is not None:
        best_patches = select_best_patches(model, patches, units.natural_responses)
    n_searched_values = 2 * N_FULL_STEPS * len(units.tuning.peak) * get_patch_format(model).n_values ** 2
    if not isinstance(model, ResponseModel):
        n_steps = get_budget(model).n_search_steps
        optimal = optimize_model_stimuli(model, n_steps, units=choose_units(model), features=units.eigenfeatures)
    elif isinstance(model.respond, LinearUnits) or n_searched_values <= _MAX_SEARCHED_VALUES:
        optimal = optimize_function_stimuli(model)
    return units, optimal, best_patches


def study_model(
    model: Any,
    images: Any = None,
    *,
    baselines: Mapping[str, ImageModel] | None = None,
    photograph: Any = None,
    regions: Sequence[Sequence[int]] | None = None,
    pixels_per_degree: float = PIXELS_PER_DEGREE,
    size: int | None = None,
    rectify: str | None = "half",
) -> Study:
    """Measure a fitted model, a function of patches or a stack of filters. `model_page` draws the result.

    Parameters
    ----------
    model : ImageModel, ResponseModel, callable or array-like of shape (n_filters, size, size)
        What to measure. It is neither fitted nor modified. Colour filters have shape (n_filters, 3, size, size) or
        (n_filters, size, size, 3); `ResponseModel.from_filters` takes other orders.
    images : sequence of arrays or path, optional
        The source of natural patches; the built-in photographs by default. Up to 60 are used. The model's training
        images are left out, unless there are no others. A space-time model takes videos, and has no default.
    baselines : mapping of str to ImageModel, optional
        Fitted "ica" and "sparse-coding" models to show beside the model.
    photograph : array-like, optional
        The image for region separation. The default is the first selected image that is large enough, or the first
        of `images` if `regions` is given. Only a model of grey still patches has this measurement.
    regions : sequence of (x, y, width, height), optional
        The regions of `photograph`; its quarters by default.
    pixels_per_degree : float, default=12
        The scale assumed for comparisons in visual angle.
    size : int, optional
        Side of the patches that a callable `model` accepts. Required for a callable.
    rectify : {"half", "abs", None}, default="half"
        How to convert the signed responses of a callable or of filters to rates.

    Returns
    -------
    Study
        The measurements of the filters, the units, the V1 score and the code.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import compute_energy_responses
    >>> study = striate.study_model(compute_energy_responses, size=12)
    >>> study.units.kind, list(study.v1_scores)
    ('complex', ['units'])
    """
    scale = check_positive("pixels_per_degree", pixels_per_degree)
    subject = as_measurable(model, "model", size, rectify)
    patch_format = get_patch_format(subject)
    image_model = None if isinstance(subject, ResponseModel) else subject
    log = image_model is not None and image_model.log
    budget = get_budget(subject)
    ica = (baselines or {}).get("ica")
    with limit_threads(image_model.estimator_.n_jobs if image_model else None):
        selection = select_images(images, patch_format, [image_model] if image_model else [])
        photograph = _choose_photograph(subject, selection, images, photograph, regions is not None)
        sample = draw_patches(selection, patch_format, log, budget.n_natural_patches) if selection.names else None
        patches = sample.patches if sample else None
        probed = image_model or subject
        if isinstance(subject, ResponseModel):
            probed, unit_indices, n_units = limit_units(subject)
        else:
            n_units = len(subject.estimator_.get_feature_names_out())
            unit_indices = choose_units(subject)
        has_units = image_model is None or image_model.estimator_.has_units

        tasks: dict[str, Callable[[], Any]] = {}  # The longest come first, which balances the threads.
        if has_units:
            tasks["units"] = lambda: _study_units_and_stimuli(probed, patches, scale)
        if photograph is not None:
            representations = build_representations(probed, baselines or {})
            patch_size = patch_format.size
            tasks["separation"] = lambda: separate_regions(
                photograph, representations, patch_size, regions, budget.n_patches_per_region, log=log
            )
        tasks["v1_scores"] = lambda: score_model(probed, scale)
        tasks["color"] = lambda: study_color(probed)
        tasks["motion"] = lambda: study_motion(probed)
        tasks["bases"] = lambda: measure_model_filters(subject, scale)
        if image_model:
            tasks["filters"] = lambda: measure_patches(image_model.filter_images_, patch_format, scale)
            if sample and (image_model.estimator_.has_coefficients or image_model.estimator_.has_likelihood):
                tasks["coding"] = lambda: study_coding(image_model, sample.patches, sample.image_indices)
        # A user's function need not be thread-safe.
        mapper = parallel_map if image_model else map
        results = dict(zip(tasks, mapper(lambda task: task(), tasks.values()), strict=True))
        units, optimal_stimuli, best_patches = results.get("units", (None, None, None))
        return Study(
            model=subject,
            images=selection,
            bases=results["bases"],
            filters=results.get("filters"),
            units=units,
            unit_indices=unit_indices if has_units else None,
            n_units=n_units,
            v1_scores=results["v1_scores"],
            coding=results.get("coding"),
            separation=results.get("separation"),
            ica_bases=measure_model_filters(ica, scale) if ica else None,
            color=results["color"],
            motion=results["motion"],
            optimal_stimuli=optimal_stimuli,
            best_patches=best_patches,
            samples=_draw_samples(subject, patches),
        )

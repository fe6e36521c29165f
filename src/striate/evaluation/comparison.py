"""Measurement of several models on the same images."""

import time
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from striate._records import Record
from striate._validation import check_positive
from striate.evaluation.budget import get_budget
from striate.evaluation.coding import N_CODED_PATCHES, Coding, study_coding
from striate.evaluation.color_and_motion import study_color, study_motion
from striate.evaluation.controls import probe_with_controls
from striate.evaluation.image_selection import ImageSelection, PatchSample, draw_patches, select_images
from striate.evaluation.populations import PopulationScore, score_model
from striate.evaluation.response_model import (
    ResponseModel,
    as_measurable,
    compute_responses,
    get_patch_format,
    limit_units,
    measure_model_filters,
)
from striate.exceptions import InvalidInputError
from striate.images.patch_format import PatchFormat
from striate.models.image_model import ImageModel
from striate.physiology.color import ColorTuning
from striate.physiology.measures import PIXELS_PER_DEGREE, FilterMeasures
from striate.physiology.motion import MotionTuning
from striate.physiology.tuning import Tuning
from striate.runtime.threads import limit_threads

_SUBSPACE_TOLERANCE = 0.01
"""The sum of the squared sines of the principal angles."""


@dataclass(frozen=True)
class Entry(Record):
    """One model's measurements in the result of `compare_models`. One that does not apply is None.

    Attributes
    ----------
    model : ImageModel or ResponseModel
        The measured model.
    images : ImageSelection
        The `names` of the images, and their overlap with the training images. It is the same for every entry.
    coding : Coding
        Likelihood, sparsity and dependence.
    comparable : bool
        Whether the model has a likelihood, in the same whitened space as the first model that has one.
        Their values in bits per dimension can then be compared.
    bases : FilterMeasures or None
        The basis images of an `ImageModel`, or the filters of a `ResponseModel`.
    tuning, shuffled, energy : Tuning or None
        The tuning of the units, of the shuffled control, and of fixed energy units behind the same preprocessing.
    v1_scores : dict of str to PopulationScore
        For each population, the `V1Score` of the `model` and of its `shuffled` and `random` controls.
    microseconds : float
        Time to compute the responses to one patch.
    shares_subspace : bool
        Whether the model has a likelihood over the same pixel subspace as the first model that has one, whatever
        its whitener. Their values in nats per patch can then be compared.
    color : dict of str to ColorTuning
        For a colour model, the chromatic tuning of its "units", their "shuffled" control and its "basis images".
    motion : dict of str to MotionTuning
        For a space-time model, the direction and speed tuning of the same populations.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import sample_gabors
    >>> entry = striate.compare_models({"gabors": sample_gabors(8, 10)}, striate.sample_images())["gabors"]
    >>> entry.tuning.phase_minimum
    0.0
    """

    model: ImageModel | ResponseModel
    images: ImageSelection
    coding: Coding
    comparable: bool
    bases: FilterMeasures | None
    tuning: Tuning | None
    shuffled: Tuning | None
    energy: Tuning | None
    v1_scores: dict[str, PopulationScore]
    microseconds: float
    shares_subspace: bool
    color: dict[str, ColorTuning]
    motion: dict[str, MotionTuning]

    def to_table(self) -> dict[str, np.ndarray]:
        """Return one row of summary values. Every entry has the same columns, with NaN where one does not apply."""
        likelihood = self.coding.likelihood
        values = {
            "bits_per_dimension": likelihood and likelihood.mean,
            "nats_per_patch": likelihood and likelihood.mean_nats,
            "n_dimensions": likelihood and likelihood.n_dimensions,
            "sparsity_index": self.coding.sparsity.mean(),
            "dependence_left": self.coding.dependence_left,
            "gabor_fraction": self.bases and self.bases.gabors.good.mean(),
            "phase_minimum": self.tuning and self.tuning.phase_minimum,
            "v1_score": next((population.model.score for population in self.v1_scores.values()), None),
            "microseconds": self.microseconds,
        }
        columns = {name: np.array([value], float) for name, value in values.items()}
        return columns | {
            "comparable": np.array([self.comparable]),
            "shares_subspace": np.array([self.shares_subspace]),
        }


def share_subspace(first: ImageModel, second: ImageModel) -> bool:
    """Return whether two whiteners keep the same directions of the same patches, up to rounding."""
    bases = first.whitener_.components_, second.whitener_.components_
    if first.log != second.log or first.patch_format != second.patch_format or bases[0].shape != bases[1].shape:
        return False
    return bool(len(bases[0]) - np.square(bases[0] @ bases[1].T, dtype=float).sum() < _SUBSPACE_TOLERANCE)


def share_whitened_space(first: ImageModel, second: ImageModel) -> bool:
    """Return whether two models see the same rows, up to rounding, so that their densities can be compared."""
    matrices = first.whitener_.whitening_, second.whitener_.whitening_
    if not share_subspace(first, second):
        return False
    return bool(np.allclose(*matrices, rtol=1e-4, atol=1e-4))


def _time_responses(model: ImageModel | ResponseModel, patches: np.ndarray) -> float:
    """Return the microseconds per patch."""
    compute_responses(model, patches[:2])  # Compiled kernels load on first use.
    timed = patches[: get_budget(model).n_natural_patches // 5]
    start = time.perf_counter()
    compute_responses(model, timed)
    return 1e6 * (time.perf_counter() - start) / len(timed)


def compare_models(
    models: Mapping[str, Any],
    images: Any,
    physiology: bool = True,
    *,
    pixels_per_degree: float = PIXELS_PER_DEGREE,
    size: int | None = None,
    rectify: str | None = "half",
) -> dict[str, Entry]:
    """Measure several models on the same images. `comparison_page` draws the result.

    Parameters
    ----------
    models : mapping of str to ImageModel, ResponseModel, callable or array-like of shape (n_filters, size, size)
        The models, by the label that the page shows.
    images : sequence of arrays or path
        The source of natural patches. Up to 60 are used. An image that any of the models was trained on is left
        out, unless there are no others; `Entry.images` records which. If a model has several frames, these are videos.
    physiology : bool, default=True
        Whether to measure tuning curves, including those for colour and motion, and V1 scores.
    pixels_per_degree : float, default=12
        The scale assumed for comparisons in visual angle.
    size : int, optional
        Side of the patches that the callables in `models` accept. Required if there is a callable.
    rectify : {"half", "abs", None}, default="half"
        How to convert the signed responses of callables and filters to rates.

    Returns
    -------
    dict of str to Entry
        The measurements of each model, in the order of `models`.

    Examples
    --------
    >>> import striate
    >>> images = striate.sample_images()
    >>> ica = striate.ImageModel(striate.ICA(n_steps=20, random_state=0), patch_size=4).fit(images[:5])
    >>> entry = striate.compare_models({"ICA": ica}, images, physiology=False)["ICA"]
    >>> entry.images.description, entry.coding.likelihood.kind
    ('3 held-out built-in photographs', 'exact')
    """
    if not models:
        raise InvalidInputError("models must contain at least one model, got none.")
    scale = check_positive("pixels_per_degree", pixels_per_degree)
    subjects = {name: as_measurable(model, name, size, rectify) for name, model in models.items()}
    image_models = [subject for subject in subjects.values() if not isinstance(subject, ResponseModel)]
    formats = {name: get_patch_format(subject) for name, subject in subjects.items()}
    largest_format = PatchFormat(*(max(values) for values in zip(*map(astuple, formats.values()), strict=True)))
    selection = select_images(images, largest_format, image_models)
    if not selection.names:
        raise InvalidInputError("images must be videos to compare a space-time model, got None.")
    samples: dict[tuple[PatchFormat, bool], PatchSample] = {}
    reference = None
    entries = {}
    for name, subject in subjects.items():
        image_model = None if isinstance(subject, ResponseModel) else subject
        key = (formats[name], image_model is not None and image_model.log)
        with limit_threads(image_model.estimator_.n_jobs if image_model else None):
            if key not in samples:
                samples[key] = draw_patches(selection, *key, N_CODED_PATCHES)
            sample = samples[key]
            probed = subject
            comparable = shares_subspace = False
            if isinstance(subject, ResponseModel):
                probed = limit_units(subject)[0]
                responses = compute_responses(probed, sample.patches)
                coding = Coding(responses, responses)
            else:
                coding = study_coding(subject, sample.patches, sample.image_indices)
                if coding.likelihood:
                    reference = reference or subject
                    comparable = share_whitened_space(reference, subject)
                    shares_subspace = share_subspace(reference, subject)
            has_units = image_model is None or image_model.estimator_.has_units
            tunings = probe_with_controls(probed) if physiology and has_units else None
            entries[name] = Entry(
                model=subject,
                images=selection,
                coding=coding,
                comparable=comparable,
                bases=measure_model_filters(subject, scale),
                tuning=tunings.model if tunings else None,
                shuffled=tunings.shuffled if tunings else None,
                energy=tunings.energy if tunings else None,
                v1_scores=score_model(probed, scale) if physiology else {},
                microseconds=_time_responses(image_model or probed, sample.patches),
                shares_subspace=shares_subspace,
                color=study_color(probed) if physiology else {},
                motion=study_motion(probed) if physiology else {},
            )
    return entries

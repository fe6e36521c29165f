"""Reproduction of Qi & Hu (2014): the published recipe, its baselines and a test of each claim."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from striate.evaluation.baselines import FitFunction, build_representations, fit_baselines, fit_in_memory
from striate.evaluation.regions import Separation, can_hold_quadrants, find_texture_regions, separate_regions
from striate.evaluation.study import Study, study_model
from striate.evaluation.units import UnitStudy
from striate.exceptions import InvalidInputError
from striate.models.image_model import ImageModel
from striate.physiology.measures import FilterMeasures
from striate.physiology.recorded import load_filter_distributions, load_published_model
from striate.reproductions.protocol import Claim, Criterion, Reproduction, build_recipe, split_held_out

_MAX_PHOTOGRAPHS = 20
_LAYERS = ("two layers", "single layer")


@dataclass(frozen=True)
class QiHu(Reproduction):
    """The published recipe and striate's default recipe, trained on the same images."""

    paper_model: ImageModel
    paper: Study
    default: Study
    texture_separations: list[Separation]
    """For each held-out photograph, four regions of different texture, equalised in mean and contrast."""
    quarter_separations: list[Separation]
    """The same for its four quarters, as they are."""


def get_units(study: Study) -> UnitStudy:
    """Return the measurements of the units, which every outer-product model has."""
    assert study.units is not None
    return study.units


def get_bases(study: Study) -> FilterMeasures:
    """Return the measures of the basis images, which every `ImageModel` has."""
    assert study.bases is not None
    return study.bases


def collect_accuracy(separations: Sequence[Separation]) -> dict[str, np.ndarray]:
    """Return each representation's accuracy on every photograph."""
    return {name: np.array([result.accuracy[name] for result in separations]) for name in separations[0].accuracy}


def _separate_photographs(
    paper: ImageModel, default: ImageModel, baselines: Mapping[str, ImageModel], photographs: Sequence[Any]
) -> tuple[list[Separation], list[Separation]]:
    """Separate the texture regions of each photograph, and then its quarters, with every representation."""
    default_representations = build_representations(default, {})
    representations = build_representations(paper, baselines)
    representations |= {f"{name}, default": default_representations[name] for name in _LAYERS}
    size = paper.patch_size
    by_texture = []
    by_quarter = []
    for image in photographs:
        regions = find_texture_regions(image, size, paper.log)
        by_texture.append(separate_regions(image, representations, size, regions, log=paper.log, equalize=True))
        by_quarter.append(separate_regions(image, representations, size, log=paper.log))
    return by_texture, by_quarter


def _compute_leading_fraction(study: Study) -> float:
    """Return the median fraction of a unit's eigenvalue sum that lies in the leading tenth."""
    eigenfeatures = get_units(study).eigenfeatures
    assert eigenfeatures is not None
    values = eigenfeatures.values
    return float(np.median(values[:, : -(-values.shape[1] // 10)].sum(axis=1) / values.sum(axis=1)))


def _compute_orientation_distance(first: FilterMeasures, second: FilterMeasures) -> float:
    """Return the total variation between two histograms of orientation."""
    compute_fractions = load_filter_distributions()["orientation"].compute_fractions
    fractions = [compute_fractions(measures.comparisons["orientation"].values) for measures in (first, second)]
    return float(np.abs(fractions[0] - fractions[1]).sum() / 2)


def evaluate_claims(paper: Study, default: Study, accuracy: Mapping[str, np.ndarray]) -> list[Claim]:
    """Test the twelve claims of the paper on the published recipe, and measure the default recipe beside it."""
    published = load_published_model()
    macaque = {name: cells.median for name, cells in load_filter_distributions().items()}
    bandwidth = macaque["frequency_bandwidth"]
    linear_accuracy = float(max(accuracy["pixels"].mean(), accuracy["sparse codes"].mean()))
    energy = get_units(paper).energy
    energy_suppression = float(energy.suppression_index.mean())
    ica_bases = paper.ica_bases
    assert ica_bases is not None

    def test(statement: str, source: Any, measure: str, criterion: Criterion, compute: Callable[[Study], Any]) -> Claim:
        return Claim(statement, str(source), measure, criterion, float(compute(paper)), float(compute(default)))

    return [
        test(
            "The bases are Gabor-like edge detectors",
            "shown, not counted",
            "share with R² ≥ 0.7",
            Criterion.above(0.5),
            lambda study: get_bases(study).gabors.good.mean(),
        ),
        test(
            "Their frequency bandwidth is like simple cells'",
            f"mode {published['frequency_bandwidth_mode_octaves']}",
            "median, octaves",
            Criterion(f"within 0.3 of the macaque's {bandwidth:.2f}", bandwidth - 0.3, bandwidth + 0.3),
            lambda study: get_bases(study).comparisons["frequency_bandwidth"].median,
        ),
        test(
            "Their orientation bandwidth is narrower",
            "shown",
            "median, degrees",
            Criterion.below(macaque["orientation_bandwidth"], "the macaque's"),
            lambda study: get_bases(study).comparisons["orientation_bandwidth"].median,
        ),
        test(
            "Their aspect ratio is higher",
            f"mode {published['aspect_ratio_mode']}",
            "median",
            Criterion.above(macaque["aspect_ratio"], "the macaque's"),
            lambda study: get_bases(study).comparisons["aspect_ratio"].median,
        ),
        test(
            "Their orientations are distributed like ICA's",
            "shown",
            "total variation over four bins",
            Criterion.below(0.15),
            lambda study: _compute_orientation_distance(get_bases(study), ica_bases),
        ),
        test(
            "Units are tuned to orientation",
            published["orientation"]["response"][-1],
            "mean response 45° from the best",
            Criterion.below(0.3),
            lambda study: get_units(study).tuning.orientation[:, np.isclose(abs(energy.offsets), np.pi / 4)].mean(),
        ),
        test(
            "Units are invariant to phase",
            published["phase_minimum"],
            "phase minimum",
            Criterion("at least 0.60, the recorded cell's", low=0.6),
            lambda study: get_units(study).tuning.phase_minimum,
        ),
        test(
            "A second grating masks the response",
            published["masking"]["response"][-1],
            "orthogonal plaid over grating, equal contrast",
            Criterion.below(0.8, f"but a plain energy unit gives {energy.masking_ratio_rescaled.mean():.2f}"),
            lambda study: get_units(study).tuning.masking_ratio_rescaled.mean(),
        ),
        *(
            Claim(
                f"Responses of {subject} separate regions; pixels and sparse codes do not",
                "shown for one photograph",
                "mean held-out accuracy on regions of different texture",
                Criterion(f"0.1 above both ({linear_accuracy:.2f})", low=linear_accuracy + 0.1),
                float(accuracy[name].mean()),
                float(accuracy[f"{name}, default"].mean()),
            )
            for name, subject in zip(_LAYERS, ("two layers", "a single layer"), strict=True)
        ),
        test(
            "A unit has only a few large eigenvalues",
            "shown for one unit",
            "median share in the leading tenth",
            Criterion.above(0.5),
            _compute_leading_fraction,
        ),
        test(
            "Units lack surround suppression",
            "stated",
            "mean suppression index",
            Criterion(f"within 0.1 of a plain energy unit's {energy_suppression:.2f}", high=energy_suppression + 0.1),
            lambda study: get_units(study).tuning.suppression_index.mean(),
        ),
    ]


def reproduce_qi_hu(images: Any, quick: bool = False, fit: FitFunction = fit_in_memory, **settings: Any) -> QiHu:
    """Fit the models to five images in six, and measure them on the rest.

    `quick` shrinks every model, to try the procedure in seconds. `settings` are `seed`, `n_jobs` and `log`.
    """
    training, held_out = split_held_out(images)
    paper, default = (build_recipe("outer-product", preset, quick, **settings) for preset in ("paper", "default"))
    photographs = [image for image in held_out[:_MAX_PHOTOGRAPHS] if can_hold_quadrants(image, paper.patch_size)]
    if not photographs:
        side = 4 * paper.patch_size
        raise InvalidInputError(
            f"No held-out image is large enough for four regions; give images of at least {side}×{side} pixels."
        )
    paper = fit("paper", paper, training)
    default = fit("default", default, training)
    baselines = fit_baselines(paper, training, fit)
    # Regions are separated below, so the studies need only the ICA baseline.
    paper_study = study_model(paper, held_out, baselines={"ica": baselines["ica"]})
    default_study = study_model(default, held_out)
    by_texture, by_quarter = _separate_photographs(paper, default, baselines, photographs)
    claims = evaluate_claims(paper_study, default_study, collect_accuracy(by_texture))
    return QiHu(claims, len(training), paper, paper_study, default_study, by_texture, by_quarter)

"""Reproduction of Garrigues' slides: their setting, the overcomplete one, and their rule beside the corrected one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from striate.evaluation.baselines import FitFunction, fit_in_memory
from striate.evaluation.coding import N_CODED_PATCHES, LassoComparison, compare_with_lasso
from striate.evaluation.comparison import Entry, compare_models
from striate.evaluation.image_selection import draw_patches, select_images
from striate.models.base import BaseModel
from striate.models.density_components import DensityComponents
from striate.models.hsbl import HSBL
from striate.models.ica import ICA
from striate.models.image_model import ImageModel
from striate.models.scale_mixture import ScaleMixture
from striate.models.spike_slab import SpikeSlabMRF
from striate.physiology.grouping import measure_grouping
from striate.physiology.measures import FilterMeasures
from striate.reproductions.protocol import Claim, Criterion, Reproduction, build_recipe, split_held_out

SLIDES = "hsbl-slides"
CORRECTED = "hsbl-corrected"
DEFAULT = "hsbl"
OVERCOMPLETE = "hsbl-overcomplete"
MRF = "mrf"
ICA_LAPLACE = "ica-laplace"
_MAX_ICA_ITERATIONS = 500


@dataclass(frozen=True)
class Garrigues(Reproduction):
    """Every model behind one whitener, measured on held-out images."""

    models: dict[str, ImageModel]
    entries: dict[str, Entry]
    lassos: dict[str, LassoComparison]


def _build_estimators(slides: Any, n_dimensions: int) -> dict[str, BaseModel]:
    """Return the other estimators, with training lengths derived from that of the slides' estimator."""
    corrected = clone(slides).set_params(rule="corrected")
    n_steps = slides.n_steps
    n_units = min(slides.n_units, HSBL().n_units)
    estimators = {
        CORRECTED: corrected,
        DEFAULT: HSBL(n_units=n_units, n_steps=n_steps),
        OVERCOMPLETE: clone(corrected).set_params(n_bases=2 * n_dimensions, batch_size=150, n_steps=int(0.6 * n_steps)),
        MRF: SpikeSlabMRF(2 * n_dimensions, batch_size=250, n_steps=int(0.6 * n_steps)),
        "density-components": DensityComponents(n_units, n_steps=n_steps),
        "scale-mixture": ScaleMixture(),
        ICA_LAPLACE: ICA("laplace", n_steps=n_steps // 2, max_iter=_MAX_ICA_ITERATIONS),
        "ica-cauchy": ICA("cauchy", n_steps=n_steps // 2, max_iter=_MAX_ICA_ITERATIONS),
    }
    return {
        name: estimator.set_params(random_state=slides.seed_, n_jobs=slides.n_jobs)
        for name, estimator in estimators.items()
    }


def get_bases(entry: Entry) -> FilterMeasures:
    """Return the measures of the basis images, which every `ImageModel` has."""
    assert entry.bases is not None
    return entry.bases


def evaluate_claims(entries: Mapping[str, Entry], poolings: Mapping[str, Any]) -> list[Claim]:
    """Test the six claims of the slides. `poolings` holds the density components of each HSBL model."""
    ica = entries[ICA_LAPLACE].coding

    def test(statement: str, measure: str, criterion: Criterion, compute: Callable[[str], Any]) -> Claim:
        return Claim(statement, "shown", measure, criterion, float(compute(SLIDES)), float(compute(DEFAULT)))

    def compute_grouped_fraction(name: str) -> float:
        return measure_grouping(poolings[name], get_bases(entries[name]).gabors).compute_fraction()

    return [
        test(
            "ICA's bases resemble wavelets",
            "share with Gabor R² ≥ 0.7",
            Criterion.above(0.5),
            lambda name: get_bases(entries[name]).gabors.good.mean(),
        ),
        test(
            "Their coefficients are not independent",
            "correlation of magnitudes",
            Criterion.above(3 * ica.chance_dependence, "three times chance"),
            lambda name: entries[name].coding.dependence,
        ),
        test(
            "The density components model that dependence",
            "correlation left",
            Criterion.below(ica.dependence / 2, "half of ICA's"),
            lambda name: entries[name].coding.dependence_left,
        ),
        test(
            "They group bases by position, orientation or scale",
            "share of components above chance",
            Criterion.above(0.5),
            compute_grouped_fraction,
        ),
        test(
            "The learned prior gives sparser codes",
            "mean sparsity index",
            Criterion.above(float(ica.sparsity.mean()), "ICA's"),
            lambda name: entries[name].coding.sparsity.mean(),
        ),
        Claim(
            "The same holds with an overcomplete dictionary",
            "stated",
            "share of components above chance, twice overcomplete, corrected rule",
            Criterion.above(0.5),
            compute_grouped_fraction(OVERCOMPLETE),
            math.nan,
        ),
    ]


def reproduce_garrigues(
    images: Any, quick: bool = False, fit: FitFunction = fit_in_memory, **settings: Any
) -> Garrigues:
    """Fit the models to five images in six, and measure them on the rest.

    `quick` shrinks every model, to try the procedure in seconds. `settings` are `seed`, `n_jobs` and `log`.
    """
    training, held_out = split_held_out(images)
    slides = build_recipe("hsbl", "paper", quick, **settings)
    if quick:
        slides.set_params(patch_size=6, estimator__n_units=10, estimator__n_steps=200)
    select_images(held_out, slides.patch_size, [])  # Refuse unusable images before training.
    slides = fit(SLIDES, slides, training)
    models = {SLIDES: slides}
    for name, estimator in _build_estimators(slides.estimator_, slides.whitener_.n_components_).items():
        models[name] = fit(name, ImageModel(estimator, slides.patch_size, slides.whitener_, log=slides.log), training)
    entries = compare_models(models, held_out, physiology=False)
    rows = slides.preprocess(
        draw_patches(entries[SLIDES].images, slides.patch_size, slides.log, N_CODED_PATCHES).patches
    )
    codes = {
        "MRF, most probable code": (MRF, models[MRF].estimator_.transform(rows)),
        "MRF, posterior mean": (MRF, entries[MRF].coding.coefficients),
        "overcomplete HSBL, posterior mean": (OVERCOMPLETE, entries[OVERCOMPLETE].coding.coefficients),
    }
    lassos = {
        label: compare_with_lasso(models[name].estimator_.bases_, rows, code) for label, (name, code) in codes.items()
    }
    poolings = {name: models[name].estimator_.pooling_ for name in (SLIDES, DEFAULT, OVERCOMPLETE)}
    return Garrigues(evaluate_claims(entries, poolings), len(training), models, entries, lassos)

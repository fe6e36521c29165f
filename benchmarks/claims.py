"""Variants of the two sources' recipes, which show why some of their claims do not reproduce. All use seed 0."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import striate
from benchmarks.common import fit_cached, sample_held_out_patches
from striate.evaluation.baselines import build_representations
from striate.evaluation.coding import study_coding
from striate.evaluation.controls import replace_estimator, shuffle_pooling
from striate.images.patches import PatchSampler
from striate.models.image_source import ImageSource
from striate.physiology.grouping import measure_grouping
from striate.reproductions.protocol import split_held_out
from striate.solvers.linalg import normalize_rows
from striate.training import Schedule, take_step

PAPER_DIMENSIONS = 265
POOLING_STEP_COUNTS = (0, 100, 300, 1000)
N_PRIOR_STEPS = 1000
MIN_USED_FRACTION = 0.05
"""A component is used if its cause is non-zero in more than this fraction of the patches."""
SLIDES_VARIANTS: dict[str, dict[str, Any]] = {
    "unchanged": {},
    "corrected-rule": {"rule": "corrected"},
    "less-sparse": {"sparsity": 0.3},
    "less-noise": {"noise_variance": 0.001},
    "longer": {"n_steps": 3 * N_PRIOR_STEPS},
}
"""Changes to the settings of the slides."""


def print_shapes(label: str, filters: np.ndarray) -> None:
    """Print the measures of Qi & Hu's figure 2."""
    measures = striate.measure_filters(filters)
    medians = {name: comparison.median for name, comparison in measures.comparisons.items()}
    print(
        f"{label}: {measures.gabors.good.mean():.1%} Gabors, {medians['frequency_bandwidth']:.2f} octaves, "
        f"{medians['orientation_bandwidth']:.0f} degrees, aspect ratio {medians['aspect_ratio']:.2f}"
    )


def print_tuning(label: str, model: striate.ImageModel) -> None:
    """Print the measures of Qi & Hu's figure 4, for the inferred code and for the feed-forward drive W(Bx)²."""
    for readout, respond in {
        "code": model.transform,
        "drive": lambda patches: model.transform(patches, layer="energy") ** 2,
    }.items():
        tuning = striate.probe(respond, model.patch_size)
        at_11, at_45 = (tuning.orientation[:, np.isclose(abs(tuning.offsets), np.pi / n)].mean() for n in (16, 4))
        summary = f"phase minimum {tuning.phase_minimum:.2f}; {at_11:.2f} at 11°, {at_45:.2f} at 45°"
        print(f"{label}, {readout}: {summary}", flush=True)


def fit_published_recipe(directory: Path, n_dimensions: int | None = PAPER_DIMENSIONS) -> striate.ImageModel:
    """Return the fitted published recipe. With `n_dimensions=None` it keeps 99% of the variance."""
    unfitted = striate.ImageModel.preset("outer-product", "paper")
    unfitted.set_params(whitener=striate.Whitener(n_components=n_dimensions))
    return fit_cached(f"paper-{n_dimensions or 'auto'}", unfitted, directory)


def measure_published_recipe(label: str, model: striate.ImageModel) -> None:
    """Print the shapes of the bases under each mapping to pixels, and the tuning of the units."""
    unscaled = model.estimator_.bases_ @ model.whitener_.components_
    print_shapes(f"{label}, basis images", model.basis_images_)
    print_shapes(f"{label}, unscaled images", unscaled.reshape(model.basis_images_.shape))
    print_shapes(f"{label}, filter images", model.filter_images_)
    print_tuning(label, model)
    print_tuning(f"{label}, shuffled", shuffle_pooling(model))


def measure_pooling_training(model: striate.ImageModel, directory: Path) -> None:
    """Train the second layer again from random weights, and print the tuning at each of `POOLING_STEP_COUNTS`."""
    estimator = model.estimator_
    sampler = PatchSampler(split_held_out(directory)[0], model.patch_size)
    source = ImageSource(sampler, model.whitener_, model.contrast_)
    schedule = Schedule(estimator.build_stages(source.n_features)[-1:], POOLING_STEP_COUNTS[-1], seed=0)
    random_weights = np.random.default_rng(0).random(estimator.pooling_.shape, np.float32)
    state = estimator.get_state() | {"pooling": normalize_rows(random_weights)}
    for start, stop in pairwise((0, *POOLING_STEP_COUNTS)):
        for index in range(start, stop):
            state, _ = take_step(state, source, schedule[index])
        print_tuning(f"after {stop} steps", replace_estimator(model, estimator.copy_with_state(**state)))


def measure_distinct_textures(directory: Path) -> None:
    """Separate four built-in photographs of different surfaces, as the regions of one image."""
    model = fit_published_recipe(directory, None)
    unfitted = striate.ImageModel(striate.SparseCoding(random_state=0), model.patch_size, model.whitener_)
    baselines = {"sparse-coding": fit_cached("paper-sparse-coding", unfitted, directory)}
    images = striate.sample_images()
    tiles = [images[index][:300, :300] for index in (1, 3, 5, 6)]  # Brick, the cat, grass and gravel.
    mosaic = np.block([tiles[:2], tiles[2:]])
    representations = build_representations(model, baselines)
    separation = striate.separate_regions(mosaic, representations, model.patch_size, equalize=True)
    print(", ".join(f"{name} {accuracy:.2f}" for name, accuracy in separation.accuracy.items()), flush=True)


def fit_slides_recipe(directory: Path) -> striate.ImageModel:
    return fit_cached("slides", striate.ImageModel.preset("hsbl", "paper"), directory)


def measure_slides_variant(directory: Path, name: str) -> None:
    """Train the density components again on the bases of the slides' model, and print how they group the bases."""
    slides = fit_slides_recipe(directory)
    unfitted = striate.ImageModel.preset("hsbl", "paper").set_params(whitener=slides.whitener_)
    settings = {"dictionary": slides.estimator_.bases_, "n_steps": N_PRIOR_STEPS} | SLIDES_VARIANTS[name]
    unfitted.estimator.set_params(**settings)
    model = fit_cached(f"slides-{name}", unfitted, directory) if SLIDES_VARIANTS[name] else slides
    patches = sample_held_out_patches(model, directory, 500)
    causes = model.transform(patches)
    pooling = model.estimator_.pooling_
    grouping = measure_grouping(pooling, striate.fit_gabors(model.basis_images_))
    is_grouped = np.any([r2 > grouping.chance[key] for key, r2 in grouping.r2.items()], axis=0)
    is_used = np.mean(causes != 0, axis=0) > MIN_USED_FRACTION
    # The first component is the overall contrast, which would dominate the sum.
    contributions = (causes.var(axis=0) * np.square(pooling).sum(axis=1))[1:]
    coding = study_coding(model, patches)
    print(
        f"{name}: {is_grouped.sum()} components group bases; {is_used.sum()} are used, of which "
        f"{(is_grouped & is_used).sum()} group; they carry {contributions @ is_grouped[1:] / contributions.sum():.0%} "
        f"of the variance; dependence left {coding.dependence_left:.3f}; sparsity index {coding.sparsity.mean():.3f}",
        flush=True,
    )


def measure_principal_components(directory: Path) -> None:
    """Apply the grouping test to the principal components of the ICA coefficients' log magnitudes."""
    slides = fit_slides_recipe(directory)
    coefficients = slides.transform(sample_held_out_patches(slides, directory, 50_000), layer="linear")
    components = striate.Whitener(variance=1).fit(np.log(np.abs(coefficients) + 0.1)).components_
    gabors = striate.fit_gabors(slides.basis_images_)
    for count in (16, 32, len(components)):
        fraction = measure_grouping(components[:count], gabors).compute_fraction()
        print(f"the first {count} principal components: {fraction * count:.0f} group bases")


def main(data: Path) -> None:
    kyoto = data / "kyoto"
    for directory, n_dimensions in (
        (kyoto, None),
        (kyoto, PAPER_DIMENSIONS),
        (data / "bsds500/train", PAPER_DIMENSIONS),
    ):
        model = fit_published_recipe(directory, n_dimensions)
        measure_published_recipe(f"{directory.name}, {model.whitener_.n_components_} dimensions", model)
    measure_pooling_training(fit_published_recipe(kyoto, None), kyoto)
    measure_distinct_textures(kyoto)
    measure_principal_components(kyoto)
    for name in SLIDES_VARIANTS:
        measure_slides_variant(kyoto, name)

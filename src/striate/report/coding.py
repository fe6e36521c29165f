"""The sections that describe a model's code and its prior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from striate import figures
from striate.evaluation.coding import Coding, compute_magnitude_correlations
from striate.evaluation.image_selection import ImageSelection
from striate.images.patch_format import PatchFormat
from striate.physiology.filter_stack import reshape_to_clips
from striate.physiology.grouping import measure_grouping
from striate.physiology.measures import FilterMeasures
from striate.report.examples import choose_examples
from striate.report.layout import Layout
from striate.report.page import Section
from striate.report.references import GARRIGUES
from striate.report.table import Table
from striate.solvers.linalg import normalize_rows
from striate.solvers.posterior import Posterior

_MIN_ACTIVE_FRACTION = 0.25
_SAMPLE_COLUMNS = 12
_SAMPLE_ROWS = 5
_WHITE_QUANTILE = 0.995
CODING_NOTE = (
    "Likelihood in bits per dimension is relative to the Gaussian of the training patches. In nats per patch it is "
    "the log density in pixel space, with the whitener's Jacobian, for images scaled to unit variance. It covers only "
    "the dimensions that the whitener keeps, so it cannot be compared with a figure for other dimensions, another "
    "pixel scale or other images. A lower bound is "
    "importance-sampled, and the true value is higher. Its standard error is over images, because the patches of one "
    "image are not independent. The sparsity index runs from 0, for coefficients of equal magnitude, to 1, for at "
    "most one non-zero. Dependence is the mean absolute correlation between two coefficients' magnitudes; the "
    "dependence left is the same after dividing each by the scale that the model infers for it."
)


def build_coding_summary(coding: Coding, images: ImageSelection, has_coefficients: bool = True) -> Section:
    """Tabulate likelihood, sparsity and dependence."""
    rows: list[tuple[str, Any]] = []
    if likelihood := coding.likelihood:
        rows.append((f"likelihood, {likelihood.kind} (bits/dimension)", likelihood.mean))
        rows.append(("standard error over images (bits/dimension)", likelihood.error))
        rows.append((f"likelihood in pixel space, {likelihood.kind} (nats/patch)", likelihood.mean_nats))
        rows.append(("standard error over images (nats/patch)", likelihood.error_nats))
        rows.append(("dimensions of the likelihood", likelihood.n_dimensions))
    if has_coefficients:
        rows += [
            ("mean sparsity index", coding.sparsity.mean()),
            ("dependence between coefficients", coding.dependence),
            ("dependence left", coding.dependence_left),
            ("dependence by chance", coding.chance_dependence),
        ]
    caption = f"Measured on {len(coding.coefficients)} patches of {images.description}. {CODING_NOTE}"
    return Section("coding", "The code in numbers", caption, table=Table("coding", ["measure", "model"], rows, 3))


def _choose_dependent_pair(coefficients: np.ndarray) -> np.ndarray | None:
    """Return the two columns that best illustrate dependence, or None if the code is too sparse for a histogram."""
    candidates = np.flatnonzero(np.mean(coefficients != 0, axis=0) >= _MIN_ACTIVE_FRACTION)
    if len(candidates) < 2:
        return None
    # Overcomplete bases have near duplicates, whose linear correlation would dominate that of the magnitudes.
    columns = normalize_rows(coefficients[:, candidates].T)
    excess = compute_magnitude_correlations(coefficients[:, candidates]) - np.abs(columns @ columns.T)
    return candidates[list(np.unravel_index(excess.argmax(), excess.shape))]


def build_dependence_section(coding: Coding, sparsity_indices: Mapping[str, np.ndarray]) -> Section:
    """Build the codes' sparsity, and the conditional histogram of two coefficients before and after normalisation."""
    caption = "The sparsity of each patch's code; further right is sparser."
    panels = {}
    if (pair := _choose_dependent_pair(coding.coefficients)) is not None:
        panels["coefficients"] = coding.coefficients[:, pair]
        normalization_note = ""
        if coding.is_normalised:
            panels["normalised"] = coding.normalised[:, pair]
            normalization_note = "Second: the same pair divided by the scales that the model infers. "
        caption = (
            "First: the pair of coefficients that best illustrates dependence beyond linear correlation. Each column "
            "is the histogram of the second given the first; a bow-tie shape means that their magnitudes grow "
            f"together, and a horizontal band means independence. {normalization_note}Last: the sparsity of each "
            "patch's code; further right is sparser."
        )

    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(len(panels) + 1, 3, 0.62 if layout.is_narrow else 0.8)
        for ax, (title, values) in zip(axes, panels.items(), strict=False):
            figures.plot_dependence(ax, *values.T).set_title(title, fontsize="medium")
        figures.plot_sparsity(axes[-1], sparsity_indices)
        return figure

    return Section("dependence", "Dependence and sparsity" if panels else "Sparsity", caption, draw)


def build_component_section(bases: FilterMeasures, weights: np.ndarray, name: str = "components") -> Section:
    """Build the three views of signed pooling weights, for the most structured units and a random sample."""
    grouping = measure_grouping(weights, bases.gabors)
    merits = np.max([grouping.r2[key] / grouping.chance[key] for key in grouping.r2], axis=0)
    examples = choose_examples(merits, 3, "best")

    def draw(layout: Layout) -> Figure:
        figure, stacks = layout.create_stacks(len(examples), 6, 3.2, height_ratios=[1, 1, 1])
        for axes, (unit, title) in zip(stacks, examples, strict=True):
            figures.plot_component(axes, weights[unit], bases.gabors, bases.images.shape[1], axes is stacks[-1])
            axes[0].set_title(title, fontsize="medium")
        return figure

    fractions = ", ".join(f"{grouping.compute_fraction(key):.0%} by {key}" for key in grouping.r2)
    caption = (
        "Each column is one unit's weights: red raises the variance of a basis and blue lowers it. “Best” are the "
        "units whose weights follow position, orientation or scale most closely; “random” are a random sample of the "
        "others. Top: in the bases' arbitrary order. Middle: as needles at the position of each basis. Bottom: at its "
        f"peak in the Fourier plane. Of all the units, {grouping.compute_fraction():.0%} group their bases more "
        f"than one shuffled unit in a thousand does: {fractions}."
    )
    return Section(name, "Density components", caption, draw, references=(GARRIGUES,))


def build_sample_section(samples: Mapping[str, np.ndarray], patch_format: PatchFormat) -> Section:
    """Build the montage of the model's samples beside natural patches, all on one scale."""
    clips = {label: reshape_to_clips(patches, patch_format) for label, patches in samples.items()}
    scale = float(np.quantile(np.abs(clips.get("natural", clips["model"])), _WHITE_QUANTILE)) or None
    columns = max(1, round(_SAMPLE_COLUMNS / patch_format.n_frames))
    titles = {"model": "samples of the model", "natural": "natural patches"}

    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(len(clips), 2, (_SAMPLE_ROWS + 0.6) / (columns * patch_format.n_frames))
        figure.set_layout_engine("constrained", wspace=0.06)
        for ax, (label, stack) in zip(axes, clips.items(), strict=True):
            figures.plot_patches(ax, stack[: _SAMPLE_ROWS * columns], columns, scale=scale)
            ax.set_title(titles[label], fontsize="medium")
        return figure

    caption = (
        "Random patches without their means, all on one scale, so that their contrasts can be compared. A good model "
        "has the same mixture of flat and strong patches, and the same edges. Samples lack the directions that the "
        "whitener drops."
    )
    if patch_format.n_frames > 1:
        caption += " The frames of a patch run from left to right."
    return Section("samples", "Samples", caption, draw)


def build_posterior_section(posterior: Posterior) -> Section:
    """Build the posterior of the patch of median contrast."""
    by_contrast = np.argsort(posterior.prior_variance.sum(axis=1))

    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(2, 2, 0.5)
        figures.plot_posterior(axes, posterior, int(by_contrast[len(by_contrast) // 2]))
        return figure

    caption = (
        "The patch of median contrast. First: the causes v give each coefficient its own prior standard deviation "
        "(band), which contains its posterior mean (dots). Second: how much the patch reduces each variance."
    )
    return Section("posterior", "Posterior mean and variance", caption, draw)


def build_coupling_section(bases: FilterMeasures, couplings: np.ndarray) -> Section:
    """Build the figure of a random field's couplings."""

    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(4, 4, 0.85)
        figures.plot_couplings(axes, couplings, bases.gabors, bases.images.shape[1])
        return figure

    caption = (
        "Red couplings make two bases active together, and blue ones make them exclusive. First: the mean over all "
        "pairs of good Gabor fits, by their distance and the angle between them. The others: the three bases "
        "nearest the centre, each in black with its coupling to every other."
    )
    return Section("couplings", "Couplings", caption, draw)


def build_scale_section(multipliers: np.ndarray, weights: np.ndarray) -> Section:
    """Build the distribution of a scale mixture's latent variable."""

    def draw(layout: Layout) -> Figure:
        figure, [ax] = layout.create_axes(1, 1, 0.5 if layout.is_narrow else 0.22)
        figures.plot_scales(ax, multipliers, weights)
        return figure

    caption = "The probability of each overall variance. The wider this is, the further patches are from Gaussian."
    return Section("scales", "The distribution of scales", caption, draw)

"""The page that compares several models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from striate import figures
from striate.evaluation.color_and_motion import SHUFFLED, UNITS, find_grey_static_units
from striate.evaluation.comparison import Entry
from striate.evaluation.populations import PopulationScore
from striate.evaluation.protocols import HasLikelihood, get_max_shift
from striate.evaluation.response_model import ResponseModel, get_patch_format, sample_indices
from striate.figures.style import format_label
from striate.figures.units import CURVES
from striate.images.patch_format import PatchFormat
from striate.models.registry import get_model_name
from striate.physiology.filter_stack import select_peak_frames
from striate.physiology.recorded import load_unit_distributions
from striate.physiology.tuning import Tuning
from striate.report.coding import CODING_NOTE
from striate.report.color_and_motion import (
    add_stimulus_notes,
    build_color_section,
    build_color_summary,
    build_motion_section,
    build_motion_summary,
)
from striate.report.images import build_image_section, describe_images, describe_inference
from striate.report.layout import Layout
from striate.report.page import Page, Section
from striate.report.references import CURVE_RECORDINGS, UNIT_RECORDINGS, V1_SCORE_SOURCES, get_model_references
from striate.report.table import Table
from striate.report.v1_score import (
    CONTROL_NOTE,
    build_interval_section,
    build_property_section,
    build_property_table,
    build_score_summary,
)

_N_SHOWN_BASES = 50
_MIN_NOTABLE_INVARIANCE = 0.05


def _describe_comparability(entry: Entry) -> str:
    if entry.coding.likelihood is None:
        has_density = not isinstance(entry.model, ResponseModel) and isinstance(entry.model.estimator_, HasLikelihood)
        return "contrast normalised" if has_density else "none"
    return entry.coding.likelihood.kind if entry.comparable else "other whitener"


def _get_likelihood_cells(entry: Entry) -> list[Any]:
    likelihood = entry.coding.likelihood
    values = [likelihood.mean, likelihood.error] if likelihood and entry.comparable else [None, None]
    return [*values, _describe_comparability(entry)]


def _build_likelihood_summary(entries: Mapping[str, Entry]) -> list[Section]:
    """Tabulate the likelihoods in pixel space, if any model has one."""
    likelihoods = {name: entry.coding.likelihood for name, entry in entries.items() if entry.coding.likelihood}
    if not likelihoods:
        return []
    first_name, first = next(iter(likelihoods.items()))
    rows = []
    for name, likelihood in likelihoods.items():
        reason = "other dimensions" if likelihood.n_dimensions != first.n_dimensions else "another subspace or scale"
        verdict = "yes" if entries[name].shares_subspace else f"no: {reason}"
        rows.append(
            [name, likelihood.mean_nats, likelihood.error_nats, likelihood.kind, likelihood.n_dimensions, verdict]
        )
    columns = ["name", "nats/patch", "± error", "likelihood", "dimensions", f"comparable with {first_name}"]
    caption = (
        "The log density of a patch in pixel space, with the whitener's Jacobian, for images scaled to unit variance. "
        "It covers only the subspace that a model's whitener keeps. Figures for different subspaces cannot be "
        "compared: each further dimension of low variance raises the density. To compare two models, fit the second "
        "with the whitener of the first."
    )
    return [Section("likelihoods", "Likelihood in pixel space", caption, table=Table("likelihoods", columns, rows))]


def _describe_size(patch_format: PatchFormat) -> int | str:
    return patch_format.size if patch_format == PatchFormat(patch_format.size) else str(patch_format)


def _get_preprocessing_cells(entry: Entry) -> list[Any]:
    model = entry.model
    if isinstance(model, ResponseModel):
        return [model.name, _describe_size(get_patch_format(model)), None, None]
    max_shift = get_max_shift(model.estimator_)
    views = f"up to {max_shift} pixels" if max_shift else "no"
    return [
        get_model_name(model.estimator_),
        _describe_size(model.patch_format),
        "yes" if model.contrast_ else "no",
        views,
    ]


def build_comparison_summary(entries: Mapping[str, Entry]) -> Section:
    """Tabulate each model's preprocessing, likelihood, code and time."""
    columns = ["name", "model", "patch size", "contrast normalisation", "shifted views"]
    columns += ["bits/dim", "± error", "likelihood", "sparsity index", "dependence left", "Gabor share", "µs/patch"]
    rows = [
        [
            name,
            *_get_preprocessing_cells(entry),
            *_get_likelihood_cells(entry),
            entry.coding.sparsity.mean(),
            entry.coding.dependence_left,
            entry.bases.gabors.good.mean() if entry.bases else None,
            entry.microseconds,
        ]
        for name, entry in entries.items()
    ]
    first = next(iter(entries.values()))
    caption = (
        f"Measured on {len(first.coding.coefficients)} patches of {first.images.description}. {CODING_NOTE} Chance "
        f"dependence is {first.coding.chance_dependence:.3f}. Bits are shown only for models behind the same "
        "whitener, without contrast normalisation. Those models see the same patches, so their differences are more "
        "precise than the standard errors suggest. Time is that of computing responses on this machine."
    )
    references = [
        reference
        for entry in entries.values()
        if not isinstance(entry.model, ResponseModel)
        for reference in get_model_references(entry.model.estimator_)
    ]
    table = Table("comparison", columns, rows, digits=3)
    return Section("comparison", "The models in numbers", caption, table=table, references=references)


def _build_tuning_summary(entries: Mapping[str, Entry]) -> Section:
    columns = ["name", "phase minimum", "phase minimum, shuffled", "circular variance"]
    columns += ["suppression index", "suppression, energy unit", "masking", "masking, energy unit"]
    rows = [
        [
            name,
            entry.tuning.phase_minimum,
            entry.shuffled and entry.shuffled.phase_minimum,
            np.median(entry.tuning.circular_variance),
            *(np.median(tuning.suppression_index) for tuning in (entry.tuning, entry.energy)),
            *(tuning.masking_ratio_sum.mean() for tuning in (entry.tuning, entry.energy)),
        ]
        for name, entry in entries.items()
        if entry.tuning and entry.energy
    ]
    cells = load_unit_distributions()
    caption = (
        "“Energy unit” is a fixed quadrature pair behind each model's own preprocessing. Contrast normalisation alone "
        "gives it suppression and masking, so only a difference from its value is due to the model. Masking is the "
        "mean response to the sum of the best and the orthogonal grating, divided by that to the best. Phase "
        "invariance also depends on the shifted views in the table above. Macaque medians are "
        f"{cells['circular_variance'].median:.2f} for the circular variance of complex cells and "
        f"{cells['suppression_index'].median:.2f} for suppression."
    )
    table = Table("comparison-tuning", columns, rows)
    return Section("comparison-tuning", "Tuning in numbers", caption, table=table, references=UNIT_RECORDINGS)


def _build_tuning_section(entries: Mapping[str, Entry]) -> Section:
    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(len(CURVES) + 1, 4, 0.9)
        figures.plot_tuning_comparison(axes, {name: entry.tuning for name, entry in entries.items()})
        return figure

    caption = (
        "The mean over each model's units, from each unit's best grating and relative to its peak. Contrast "
        "normalisation lowers the masking and size curves by itself; the table “Tuning in numbers” gives that control. "
        "Crosses are single recorded cells, model-read from the plots of Qi & Hu."
    )
    return Section("tuning", "Tuning curves", caption, draw, references=CURVE_RECORDINGS)


def _build_score_section(entries: Mapping[str, Entry]) -> Section:
    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(len(entries), min(max(len(entries), 2), 3), 0.6)
        for ax, (name, entry) in zip(axes, entries.items(), strict=True):
            figures.plot_v1_scores(ax, entry.v1_scores)
            ax.set_ylim(8.7, -0.7)
            ax.set_title(format_label(name), fontsize="medium", parse_math=False)
        return figure

    caption = f"The similarity of each model's populations to macaque V1 on 15 grating properties. {CONTROL_NOTE}"
    return Section("v1-scores", "V1 scores and their controls", caption, draw, references=V1_SCORE_SOURCES)


def _build_bases_section(stacks: Mapping[str, np.ndarray]) -> Section:
    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(len(stacks), min(max(len(stacks), 2), 3), 0.58)
        figure.set_layout_engine("constrained", wspace=0.08)
        for ax, (name, images) in zip(axes, stacks.items(), strict=True):
            figures.plot_patches(ax, select_peak_frames(images[sample_indices(len(images), _N_SHOWN_BASES)]), 10)
            ax.set_title(format_label(name), fontsize="medium", parse_math=False)
        return figure

    caption = f"A random sample of up to {_N_SHOWN_BASES} basis images of each model, each on its own scale."
    if any(clips.shape[1] > 1 for clips in stacks.values()):
        caption += " A space-time basis is shown by its strongest frame."
    return Section("bases", "Bases", caption, draw)


def _build_sparsity_section(entries: Mapping[str, Entry]) -> Section:
    def draw(layout: Layout) -> Figure:
        figure, [ax] = layout.create_axes(1, 1, 0.6 if layout.is_narrow else 0.27)
        figures.plot_sparsity(ax, {name: entry.coding.sparsity for name, entry in entries.items()})
        return figure

    return Section("sparsity", "Sparsity", "The sparsity index of each patch's code; further right is sparser.", draw)


def _keep_grey_static_units(entry: Entry) -> Entry:
    """Limit the grey tuning to the units that do not prefer colour or motion."""

    def select(tuning: Tuning | None, population: str) -> Tuning | None:
        return tuning and tuning.select_units(find_grey_static_units(entry.color, entry.motion, population))

    return replace(entry, tuning=select(entry.tuning, UNITS), shuffled=select(entry.shuffled, SHUFFLED))


def _list_findings(entries: Mapping[str, Entry], scores: Mapping[str, PopulationScore]) -> list[str]:
    findings = []
    likelihoods = {name: entry.coding.likelihood for name, entry in entries.items() if entry.coding.likelihood}
    nats = {name: likelihood.mean_nats for name, likelihood in likelihoods.items() if entries[name].shares_subspace}
    if len(nats) > 1:
        best = max(nats, key=nats.__getitem__)
        findings.append(
            f"{best} has the highest likelihood estimate, {nats[best]:.1f} nats per patch over "
            f"{likelihoods[best].n_dimensions} dimensions."
        )
    if others := [name for name in likelihoods if name not in nats]:
        findings.append(
            f"The likelihood of {', '.join(others)} cannot be compared with that of {next(iter(nats))}: it is a "
            "density over other dimensions."
        )
    minima = {name: entry.tuning.phase_minimum for name, entry in entries.items() if entry.tuning}
    if max(minima.values(), default=0) >= _MIN_NOTABLE_INVARIANCE:
        best = max(minima, key=minima.__getitem__)
        findings.append(f"{best} is the most invariant to phase, with a phase minimum of {minima[best]:.2f}.")
    if scores:
        best = max(scores, key=lambda name: scores[name].model.score)
        control = scores[best].random
        against = f", against {control.score:.2f} with random bases" if control else ""
        findings.append(f"The highest V1 score is {scores[best].model.score:.2f}{against} ({best}).")
    if len({tuple(_get_preprocessing_cells(entry)[1:]) for entry in entries.values()}) > 1:
        findings.append(
            "The models differ in patch size, contrast normalisation or shifted views. Some of their differences come "
            "from that preprocessing, so read each result beside its controls."
        )
    return findings


def comparison_page(entries: Mapping[str, Entry]) -> Page:
    """Build the page that compares several models: the figures, then the tables.

    Parameters
    ----------
    entries : mapping of str to Entry
        The result of `compare_models`. The keys label the models on the page.

    Returns
    -------
    Page
        The comparison. `Page.save` writes it as one HTML file.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import compute_energy_responses, sample_gabors
    >>> models = {"simple": sample_gabors(8, 12), "complex": compute_energy_responses}
    >>> page = striate.comparison_page(striate.compare_models(models, striate.sample_images(), size=12))
    >>> page.lead[0].split(",")[0]
    'complex is the most invariant to phase'
    """
    entries = {name: _keep_grey_static_units(entry) for name, entry in entries.items()}
    images = next(iter(entries.values())).images
    stacks = {name: entry.bases.clips for name, entry in entries.items() if entry.bases}
    scores = {
        f"{name}: {population}": score
        for name, entry in entries.items()
        for population, score in entry.v1_scores.items()
    }
    has_tuning = any(entry.tuning for entry in entries.values())
    sections = [_build_bases_section(stacks)] if stacks else []
    # The first population is the units, or the basis images of a model without units.
    color = {name: next(iter(entry.color.values())) for name, entry in entries.items() if entry.color}
    motion = {name: next(iter(entry.motion.values())) for name, entry in entries.items() if entry.motion}
    sections += [build_color_section(color, has_controls=False)] if color else []
    sections += [build_motion_section(motion, has_controls=False)] if motion else []
    if has_tuning:
        sections.append(_build_tuning_section(entries))
    if scores:
        leading = {name: next(iter(entry.v1_scores.values())).model for name, entry in entries.items()}
        sections += [_build_score_section(entries), build_property_section(leading)]
    sections += [
        _build_sparsity_section(entries),
        build_comparison_summary(entries),
        *_build_likelihood_summary(entries),
    ]
    sections += [build_color_summary(color)] if color else []
    sections += [build_motion_summary(motion)] if motion else []
    if has_tuning:
        sections.append(_build_tuning_summary(entries))
    if scores:
        sections += [build_score_summary(scores), build_interval_section(scores)]
    sections.append(build_image_section(images))
    sections = add_stimulus_notes(sections, [get_patch_format(entry.model) for entry in entries.values()])
    subtitle = f"{len(entries)} model{'' if len(entries) == 1 else 's'}. {describe_images(images)}"
    subtitle += "".join(describe_inference(name, entry.model) for name, entry in entries.items())
    measurements = [build_property_table(scores)] if scores else []
    return Page("striate comparison", _list_findings(entries, scores), sections, measurements, subtitle)

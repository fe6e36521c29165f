"""The first screen of a report: one figure and three findings."""

import numpy as np
from matplotlib.figure import Figure

from striate import figures
from striate.evaluation.protocols import get_max_shift
from striate.evaluation.response_model import ResponseModel, get_patch_format, sample_indices
from striate.evaluation.study import Study
from striate.evaluation.units import UnitStudy
from striate.figures.style import add_figure_legend
from striate.physiology.filter_stack import reshape_to_clips
from striate.physiology.measures import FilterMeasures
from striate.report.color_and_motion import describe_color, describe_motion
from striate.report.explorer import create_best_stimuli
from striate.report.filters import MIN_FITTED_SIZE, SMALL_FILTER_NOTE
from striate.report.layout import Layout
from striate.report.page import Section
from striate.report.v1_score import describe_score

_MONTAGE_COLUMNS = 30
_MONTAGE_ROWS = 4
_MIN_SUMMARIZED_FRACTION = 0.1


def _describe_filters(bases: FilterMeasures, noun: str) -> str:
    finding = f"{bases.gabors.good.mean():.0%} of the {len(bases.images)} {noun} fit a Gabor with R² of 0.7 or more."
    bandwidth = bases.comparisons["frequency_bandwidth"]
    if bases.images.shape[1] < MIN_FITTED_SIZE:
        return f"{finding} {SMALL_FILTER_NOTE}"
    if len(bandwidth.values) - bandwidth.n_left_out < _MIN_SUMMARIZED_FRACTION * len(bandwidth.values):
        return finding
    return (
        f"{finding} Their median frequency bandwidth is {bandwidth.median:.2f} octaves; that of macaque simple cells "
        f"is {bandwidth.reference.median:.2f}."
    )


def _describe_phase(units: UnitStudy, max_shift: int) -> str:
    finding = (
        f"Across the phases of the best grating, the units' lowest mean response is {units.tuning.phase_minimum:.2f} "
        "of its peak; 1 would be full invariance."
    )
    if units.shuffled is not None:
        finding += f" With shuffled weights it is {units.shuffled.phase_minimum:.2f}."
    if max_shift:
        finding += " This invariance is learned from shifted views of each patch, which Qi & Hu did not use."
    return finding


def _describe_orientation(units: UnitStudy) -> str:
    variance = units.comparisons["circular_variance"]
    return (
        f"The median circular variance of orientation tuning is {variance.median:.2f}, where 0 is perfectly selective; "
        f"that of macaque {units.kind} cells is {variance.reference.median:.2f}."
    )


def list_findings(study: Study) -> list[str]:
    """Return three findings: the two most specific to the model, and the V1 score."""
    model = study.model
    # The first population is the units, or the basis images of a model without units.
    findings = [describe_motion(*item) for item in list(study.motion.items())[:1]]
    findings += [describe_color(*item) for item in list(study.color.items())[:1]]
    if study.bases:
        findings.append(_describe_filters(study.bases, "filters" if isinstance(model, ResponseModel) else "bases"))
    if study.coding and (likelihood := study.coding.likelihood):
        error = "" if np.isnan(likelihood.error) else f" ± {likelihood.error:.3f}"
        findings.append(
            f"On {study.images.description}, the model gains {'at least ' if likelihood.is_bound else ''}"
            f"{likelihood.mean:.3f}{error} bits per dimension over a Gaussian. In pixel space that is "
            f"{likelihood.mean_nats:.1f} nats per patch, over {likelihood.n_dimensions} dimensions."
        )
    if units := study.grey_static_units:
        phase = _describe_phase(units, 0 if isinstance(model, ResponseModel) else get_max_shift(model.estimator_))
        orientation = _describe_orientation(units)
        findings += [phase, orientation] if units.kind == "complex" else [orientation, phase]
    if study.coding and study.has_coefficients:
        after = f", and {study.coding.dependence_left:.2f} after the model's normalisation" * study.coding.is_normalised
        findings.append(
            f"The correlation between the magnitudes of two coefficients is {study.coding.dependence:.2f}{after}."
        )
    scores = " ".join(describe_score(name, population) for name, population in study.v1_scores.items())
    if study.color or study.motion:
        scores = f"{scores} These scores use {'static ' * bool(study.motion)}{'grey ' * bool(study.color)}gratings."
    return [*findings[:2], scores]


def build_overview_section(study: Study) -> Section:
    """Build the opening figure: a random sample of the filters, two tuning curves and the V1 score."""
    units = study.grey_static_units
    patch_format = get_patch_format(study.model)
    if study.bases:
        kind = "filters" if isinstance(study.model, ResponseModel) else "basis images"
        clips = study.bases.clips
    elif study.optimal_stimuli:
        kind = "units' optimal stimuli"
        clips = reshape_to_clips(study.optimal_stimuli.stimuli, patch_format)
    else:
        assert units is not None
        kind = "units' best gratings"
        clips = create_best_stimuli(units.tuning, patch_format.size)[:, None, :, :, None]
    n_frames = clips.shape[1]
    patches = clips[sample_indices(len(clips), max(1, _MONTAGE_COLUMNS // n_frames) * _MONTAGE_ROWS)]

    def draw(layout: Layout) -> Figure:
        row_frames = np.clip(np.ceil(len(patches) / 2) * n_frames, 10, layout.count_columns(_MONTAGE_COLUMNS))
        columns = max(1, int(row_frames) // n_frames)
        n_panels = 3 if units else 1
        panel_columns = 1 if layout.is_narrow else n_panels
        heights = [
            -(-len(patches) // columns) / (columns * n_frames),
            *[0.5 if layout.is_narrow else 0.22] * (n_panels // panel_columns),
        ]
        figure = layout.create_figure(sum(heights) + 0.04)
        grid = figure.add_gridspec(2, 1, height_ratios=[1.3 * heights[0], sum(heights[1:])])
        figures.plot_patches(figure.add_subplot(grid[0]), patches, min(columns, len(patches)))
        panels = grid[1].subgridspec(n_panels // panel_columns, panel_columns)
        axes = [figure.add_subplot(panels[index]) for index in range(n_panels)]
        if units:
            for ax, name in zip(axes, ("orientation", "phase"), strict=False):
                figures.plot_curve(ax, name, units.tuning, units.shuffled, recorded=units.kind == "complex")
            add_figure_legend(axes[:2])
        figures.plot_v1_scores(axes[-1], study.v1_scores)
        return figure

    caption = (
        f"Top: {'all' if len(patches) == len(clips) else 'a random sample of'} {len(patches)} {kind}"
        f"{', with frames from left to right' * (n_frames > 1)}. Below: "
        f"{'the mean tuning of the units, with one standard deviation, and ' if units else ''}"
        "the similarity to macaque V1 on 15 grating properties."
    )
    return Section("overview", "Overview", caption, draw)

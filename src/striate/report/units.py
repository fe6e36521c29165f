"""The sections that describe units."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from striate import figures
from striate.evaluation.units import N_ORIENTATION_BINS, Eigenfeatures, UnitStudy
from striate.figures.style import add_shared_legend
from striate.figures.units import CURVES, get_curve_axis
from striate.physiology.measures import FilterMeasures, get_measured_frequencies
from striate.physiology.recorded import load_recorded_curves
from striate.physiology.tuning import Tuning
from striate.report.examples import choose_examples
from striate.report.filters import DISTANCE_NOTE
from striate.report.layout import Layout
from striate.report.page import Section, format_cell
from striate.report.references import CURVE_RECORDINGS, QI_HU, UNIT_RECORDINGS
from striate.report.table import Table


def get_modulation_measure(tuning: Tuning) -> tuple[str, Callable[[Tuning], float]]:
    """Return the label and the median of F1/F0, or of F2/F0 if most units are even and so have no first harmonic."""
    is_even = tuning.even.sum() > np.sum(~tuning.silent) / 2

    def compute_median(result: Tuning) -> float:
        values = result.f2_f0[~result.silent] if is_even else result.f1_f0[~result.silent]
        return float(np.median(values)) if len(values) else np.nan

    return "F2/F0 (units are even in contrast)" if is_even else "F1/F0", compute_median


def _describe_diversity(units: UnitStudy) -> str:
    diversity = units.diversity
    if diversity is None:
        return ""
    return (
        f"On natural patches {diversity.n_silent} units never change their response, and the largest correlation "
        f"between two units is {format_cell(diversity.largest_correlation)}. Preferred orientations fill "
        f"{diversity.orientation_bins} of {N_ORIENTATION_BINS} bins. The central 90% of the preferred frequencies "
        f"span {format_cell(diversity.frequency_span, 1)} octaves; that and the peak frequency exclude "
        f"{diversity.n_at_frequency_limit} units whose best frequency is an end of the probed range, "
        f"{units.tuning.frequencies[0]:.3g} to {units.tuning.frequencies[-1]:.3g} cycles per pixel."
    )


def build_unit_summary(units: UnitStudy) -> Section:
    """Tabulate the tuning indices beside those of both controls and of recorded cells."""
    curves = load_recorded_curves() if units.kind == "complex" else {}

    def build_row(label: str, compute: Callable[[Tuning], Any], energy: bool = False, curve: str = "") -> list[Any]:
        shuffled = None if units.shuffled is None else compute(units.shuffled)
        row = [label, compute(units.tuning), shuffled, compute(units.energy) if energy else None]
        cell = curves.get(curve.removesuffix("_rescaled"))
        if cell is None:
            return [*row, None, None, None]
        mean = getattr(units.tuning, curve).mean(axis=0)
        distance = cell.compute_distance(get_curve_axis(units.tuning, curve), mean, 360 if curve == "phase" else 180)
        recorded = {"phase": cell.response.min(), "masking_rescaled": cell.response[-1]}.get(curve)
        return [*row, recorded, distance, f"{cell.species}: {cell.origin}"]

    rows = [
        build_row("phase minimum (1 is invariant)", lambda tuning: tuning.phase_minimum, curve="phase"),
        build_row("minimum / maximum across phase", lambda tuning: np.median(tuning.phase_ratio)),
        build_row(*get_modulation_measure(units.tuning)),
        build_row("mean orthogonal response", lambda tuning: tuning.orthogonal.mean(), curve="orientation"),
        build_row("half-width at half height (degrees)", lambda tuning: np.median(tuning.half_width)),
    ]
    for name, comparison in units.comparisons.items():
        cells = comparison.reference
        shuffled = units.shuffled_comparisons[name].median if units.shuffled else None
        energy = np.median(units.energy.suppression_index) if name == "suppression_index" else None
        origin = f"{cells.species}: {cells.origin}"
        rows.append([cells.axis_label, comparison.median, shuffled, energy, cells.median, comparison.distance, origin])
    rows += [
        build_row(
            "mean masking, equal contrast",
            lambda tuning: tuning.masking_ratio_rescaled.mean(),
            energy=True,
            curve="masking_rescaled",
        ),
        build_row("mean masking, plain sum", lambda tuning: tuning.masking_ratio_sum.mean(), energy=True),
        build_row("units silent to gratings", lambda tuning: tuning.n_silent),
        build_row("units at a limit of the frequency grid", lambda tuning: int(tuning.frequency_at_limit.sum())),
    ]
    caption = (
        f"{DISTANCE_NOTE} The phase minimum and the rows named “mean” describe the units' mean curve; their reference "
        "is one cell's curve, and their distance is the root-mean-square difference from it. “Shuffled” is this model "
        "with each unit's weights given to random bases. “Energy unit” is a fixed quadrature pair behind the same "
        "preprocessing: only suppression or masking beyond its value is the model's own. Masking is the response to "
        "an orthogonal plaid divided by that to the best grating. Silent units count as zero, except in the "
        f"harmonic ratio. {_describe_diversity(units)}"
    ).strip()
    table = Table(
        "unit-findings", ["measure", "model", "shuffled", "energy unit", "V1", "distance", "recordings"], rows
    )
    references = (*UNIT_RECORDINGS, *(CURVE_RECORDINGS if curves else ()))
    return Section("findings", "Units in numbers", caption, table=table, references=references)


def build_tuning_section(units: UnitStudy) -> Section:
    """Build Qi & Hu's figure 4, with the other tuning curves."""
    recorded = units.kind == "complex"

    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(len(CURVES) + 1, 4, 0.9)
        figures.plot_tuning(axes, units.tuning, units.shuffled, units.energy, recorded)
        return figure

    caption = (
        "From each unit's best grating one parameter is varied, and the curve is divided by its maximum after "
        "subtracting any spontaneous rate. Blue is the mean over units, with one standard deviation. A complex cell "
        "has a flat phase curve. A dip at ±90° in the masking curves, or a fall at large radii, is suppression only "
        "where it exceeds the energy unit's."
    )
    if recorded:
        caption += " Crosses are single recorded cells, model-read from the plots of Qi & Hu."
    if n_silent := units.tuning.n_silent:
        caption += f" Silent units ({n_silent} of {len(units.tuning.peak)}) count as zero, so no mean reaches 1."
    return Section("tuning", "Tuning curves", caption, draw, references=CURVE_RECORDINGS if recorded else ())


def build_distribution_section(units: UnitStudy) -> Section:
    """Build the histogram of each tuning index over that of recorded cells."""

    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(len(units.comparisons) + 1, 4 if layout.is_narrow else 6, 1)
        for ax, (name, comparison) in zip(axes, units.comparisons.items(), strict=False):
            shuffled = {"shuffled": units.shuffled_comparisons[name]} if units.shuffled else {}
            figures.plot_histogram(ax, {"model": comparison} | shuffled)
        add_shared_legend(axes, len(units.comparisons))
        return figure

    caption = (
        f"Each index over the units; grey is macaque {units.kind} cells, and cells of both kinds for suppression. "
        "Low circular variance, half-width and orthogonal response all mean sharp orientation tuning."
    )
    return Section("distributions", "Tuning against V1", caption, draw, references=UNIT_RECORDINGS)


def _rate_complexity(tuning: Tuning) -> np.ndarray:
    """Return how much each unit resembles a complex cell: phase invariance times orientation selectivity."""
    return tuning.phase_ratio * (1 - tuning.circular_variance)


def build_pooling_section(
    bases: FilterMeasures, pooling: np.ndarray, tuning: Tuning, indices: np.ndarray | None = None
) -> Section:
    """Build Qi & Hu's figure 3, for the most complex-like units and a random sample."""
    examples = choose_examples(_rate_complexity(tuning), 3, "best", indices)

    def draw(layout: Layout) -> Figure:
        figure, stacks = layout.create_stacks(len(examples), 6, 1.55, height_ratios=[4, 1])
        for axes, (unit, title) in zip(stacks, examples, strict=True):
            figures.plot_pooling_unit(axes, bases, pooling[unit], colorbar=axes is stacks[-1])
            axes[0].set_title(title, fontsize="medium")
        return figure

    caption = (
        "“Best” are the units most like a complex cell, by the product of phase invariance and orientation "
        "selectivity; “random” are a random sample of the others. Each needle is a basis image, darker for a larger "
        "weight. Parallel needles at different positions pool one orientation over space. Below are the strongest "
        "basis images, with their weights."
    )
    return Section("pooling", "What units pool", caption, draw, references=(QI_HU,))


def build_eigenvector_section(features: Eigenfeatures, tuning: Tuning, indices: np.ndarray | None = None) -> Section:
    """Build Qi & Hu's figure 6, for the most complex-like unit and a random one."""
    examples = choose_examples(_rate_complexity(tuning), 1, "best", indices)

    def draw(layout: Layout) -> Figure:
        figure, cells = layout.create_cells(len(examples), 1, 0.55 if layout.is_narrow else 0.17)
        for cell, (unit, title) in zip(cells, examples, strict=True):
            if layout.is_narrow:
                parts = cell.subgridspec(2, 1, height_ratios=[2, 1])
            else:
                parts = cell.subgridspec(1, 2, width_ratios=[1, 3])
            axes = figures.plot_eigenfeatures([figure.add_subplot(part) for part in parts], features, unit)
            axes[0].set_title(title, fontsize="medium")
        return figure

    caption = (
        "A unit acts through the matrix Σ wₖbₖbₖᵀ. Shown are its eigenvalues, and its first seven and last three "
        "eigenvectors as patches under their eigenvalues. Features with large positive eigenvalues excite the unit, "
        "those with negative ones inhibit it, and those near zero have no effect. “Best” is the unit most like a "
        f"complex cell. {features.inhibitory.sum()} of {len(features.values)} units have both "
        "signs, the weaker at least a quarter of the stronger."
    )
    return Section("eigenvectors", "Eigenvectors", caption, draw, references=(QI_HU,))


def build_unit_table(tuning: Tuning, indices: Any) -> Table:
    """Tabulate every unit. Angles are in degrees, and a value that was not measurable is empty."""
    columns = {
        "index": indices,
        "peak": tuning.peak,
        "baseline": tuning.baseline,
        "preferred_orientation_degrees": np.where(tuning.silent, np.nan, np.degrees(tuning.preferred_orientation)),
        "preferred_frequency_cycles_per_pixel": get_measured_frequencies(tuning),
        "frequency_at_limit": tuning.frequency_at_limit.astype(int),
        "preferred_phase_degrees": np.where(tuning.silent, np.nan, np.degrees(tuning.preferred_phase)),
        "circular_variance": tuning.circular_variance,
        "half_width_degrees": tuning.half_width,
        "half_width_ringach_degrees": tuning.half_width_ringach,
        "orthogonal": tuning.orthogonal,
        "phase_ratio": tuning.phase_ratio,
        "f1_f0": np.where(tuning.even | tuning.silent, np.nan, tuning.f1_f0),
        "f2_f0": np.where(tuning.silent, np.nan, tuning.f2_f0),
        "masking_ratio_sum": tuning.masking_ratio_sum,
        "masking_ratio_rescaled": tuning.masking_ratio_rescaled,
        "suppression_index": tuning.suppression_index,
    }
    return Table.from_columns("units", columns)

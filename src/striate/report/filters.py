"""The sections that describe filters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from striate import figures
from striate.figures.montage import count_columns, encode_animation
from striate.physiology.measures import FilterMeasures
from striate.report.layout import Layout
from striate.report.page import Section
from striate.report.references import FILTER_RECORDINGS
from striate.report.table import Table

MAX_SHOWN_FILTERS = 1000
_MAX_SHOWN_VALUES = 1_500_000
_FILMSTRIP_ROWS = 12
_FILMSTRIP_FRAMES = 36
MIN_FITTED_SIZE = 5
SMALL_FILTER_NOTE = "A Gabor has nine parameters, so a good fit to so few pixels is weak evidence."
DISTANCE_NOTE = (
    "Each value is a median. The distance is the Wasserstein distance from the model's own values to the cells' "
    "histogram: 0 is a match, and its unit is that of the measure, or octaves for frequency, nx and ny."
)


def _describe_scale(measures: FilterMeasures) -> str:
    return f"Degrees and minutes of arc assume {measures.pixels_per_degree:g} pixels per degree."


def choose_montage_columns(n_filters: int, pooling: np.ndarray | None) -> tuple[int, int, str]:
    """Return the columns of the montage, the size of a pool if pools are runs of filters, and a note for the caption.

    Fixed pools (weights of 0 or 1) give the filters an arrangement, which the rows of the montage must follow.
    """
    columns = count_columns(min(n_filters, MAX_SHOWN_FILTERS))
    if pooling is None or not np.isin(pooling, (0, 1)).all():
        return columns, 0, ""
    if len(pooling) == n_filters:
        note = " They are arranged as on the topographic map, where each row continues into the next."
        return int(np.ceil(np.sqrt(n_filters))), 0, note
    pool_size = int(pooling[0].sum())
    if np.array_equal(pooling.argmax(axis=0), np.arange(n_filters) // max(pool_size, 1)):
        return pool_size * max(1, round(columns / pool_size)), pool_size, " Vertical lines separate the pools."
    return columns, 0, ""


def describe_profiles(measures: FilterMeasures) -> str:
    """Return the sentences that say what the Gabors were fitted to, or "" for grey stills of a useful size."""
    _, n_frames, size, _, n_channels = measures.clips.shape
    parts = ["strongest frame"] * (n_frames > 1) + ["strongest colour component"] * (n_channels > 1)
    sentences = [f"Gabors and spectra describe each filter's {' and '.join(parts)}."] if parts else []
    return " ".join(sentences + [SMALL_FILTER_NOTE] * (size < MIN_FITTED_SIZE))


def build_first_layer_section(
    name: str, measures: FilterMeasures, kind: str, pooling: np.ndarray | None = None
) -> Section:
    """Build Qi & Hu's figure 1. `kind` says which images these are, such as "basis images"."""
    n_filters, n_frames, size = measures.clips.shape[:3]
    n_shown = min(n_filters, MAX_SHOWN_FILTERS)
    columns, pool_size, arrangement_note = choose_montage_columns(n_filters, pooling)
    animation = None
    if n_frames > 1:
        n_animated = min(n_shown, columns * max(1, _MAX_SHOWN_VALUES // (columns * measures.clips[0].size)))
        animation = encode_animation(measures.clips[:n_animated], columns)
        columns = max(1, _FILMSTRIP_FRAMES // n_frames)
        n_shown = min(n_filters, _FILMSTRIP_ROWS * columns)
        pool_size = 0

    def draw(layout: Layout) -> Figure:
        heights = [min(-(-n_shown // columns) / (columns * n_frames), 0.7), 0.5 if layout.is_narrow else 0.33]
        figure = layout.create_figure(sum(heights))
        grid = figure.add_gridspec(2, 2, height_ratios=heights)
        axes = [figure.add_subplot(grid[0, :]), figure.add_subplot(grid[1, 0])]
        figures.plot_first_layer([*axes, figure.add_subplot(grid[1, 1], polar=True)], measures, n_shown, columns)
        for column in range(pool_size, columns, pool_size) if pool_size else ():
            axes[0].axvline(column * (size + 1) - 1, color="#d55e00", linewidth=2)
        return figure

    def describe_count(count: int) -> str:
        return f"all {n_filters}" if count == n_filters else f"the first {count} of {n_filters}"

    montage_note = f"{describe_count(n_shown)} {kind}, each on its own scale with zero at mid-grey.{arrangement_note}"
    if animation:
        montage_note = (
            f"{describe_count(n_animated)} {kind} as an animation of {n_frames} frames, each on its own scale with "
            f"zero at mid-grey. Below it: {describe_count(n_shown)}, with their frames from left to right."
        )
    caption = (
        f"Top: {montage_note} Left: each Gabor "
        "fit as a needle along its stripes, at its position in the patch, up to twenty of them in black. Right: the "
        "same fits by orientation (angle) and frequency (logarithmic radius); a uniform cloud means uniform coverage. "
        f"The lower panels exclude {np.sum(~measures.gabors.good)} fits with R² under 0.7. "
        f"{describe_profiles(measures)}"
    ).strip()
    return Section(name, f"The {kind}", caption, draw, animation=animation)


def build_histogram_section(stacks: Mapping[str, FilterMeasures]) -> Section:
    """Build Qi & Hu's figure 2, with Ringach's two shape measures."""

    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(8, 4, 0.9)
        figures.plot_filter_histograms(axes, stacks)
        return figure

    counts = " and ".join(f"{stack.gabors.good.sum()} {label}" for label, stack in stacks.items())
    first = next(iter(stacks.values()))
    caption = (
        f"Lines are the {counts} with a Gabor R² of 0.7 or more; grey is macaque V1. Values beyond either end are "
        "drawn in the end bin. Bandwidths are full widths at half maximum of the amplitude spectrum, and length is "
        "that of the envelope. nx and ny are the envelope's sigmas across and along the stripes, in cycles. "
        f"{_describe_scale(first)} {describe_profiles(first)}"
    ).strip()
    return Section("histograms", "Shapes against V1", caption, draw, references=FILTER_RECORDINGS)


def build_filter_summary(stacks: Mapping[str, FilterMeasures]) -> Section:
    """Tabulate each measure of each stack beside the macaque's."""
    first = next(iter(stacks.values()))

    def build_fit_row(label: str, values: list[Any]) -> list[Any]:
        return [label, None, *(cell for value in values for cell in (value, None, None)), None]

    rows = [
        build_fit_row("share with Gabor R² ≥ 0.7", [stack.gabors.good.mean() for stack in stacks.values()]),
        build_fit_row("median Gabor R²", [np.median(stack.gabors.r2) for stack in stacks.values()]),
    ]
    for name in first.comparisons:
        cells = first.comparisons[name].reference
        comparisons = [stack.comparisons[name] for stack in stacks.values()]
        values = [value for item in comparisons for value in (item.median, item.distance, item.n_left_out)]
        rows.append([cells.axis_label, cells.median, *values, cells.origin])
    stack_columns = [column for label in stacks for column in (label, f"{label}: distance", f"{label}: excluded")]
    table = Table("filter-findings", ["measure", "macaque", *stack_columns, "recordings"], rows)
    caption = (
        f"{DISTANCE_NOTE} Excluded are filters with R² under 0.7, and those whose spectrum never falls to half its "
        f"peak. {_describe_scale(first)}"
    )
    return Section("filter-findings", "Filters in numbers", caption, table=table, references=FILTER_RECORDINGS)


def build_filter_table(name: str, measures: FilterMeasures) -> Table:
    """Tabulate every filter. Angles are in degrees, and each column's name ends with its unit."""
    gabors, spectra = measures.gabors, measures.spectra
    columns = {
        "index": np.arange(len(gabors.r2)),
        "x_pixels": gabors.x,
        "y_pixels": gabors.y,
        "orientation_degrees": np.degrees(gabors.orientation),
        "frequency_cycles_per_pixel": gabors.frequency,
        "phase_degrees": np.degrees(gabors.phase),
        "sigma_across_pixels": gabors.sigma_across,
        "sigma_along_pixels": gabors.sigma_along,
        "amplitude": gabors.amplitude,
        "baseline": gabors.baseline,
        "r2": gabors.r2,
        "length_pixels": gabors.length,
        "width_pixels": gabors.width,
        "aspect_ratio": gabors.aspect_ratio,
        "nx_cycles": gabors.nx,
        "ny_cycles": gabors.ny,
        "spectrum_frequency_cycles_per_pixel": spectra.frequency,
        "spectrum_orientation_degrees": np.degrees(spectra.orientation),
        "spectrum_frequency_bandwidth_octaves": spectra.frequency_bandwidth,
        "spectrum_orientation_bandwidth_degrees": spectra.orientation_bandwidth,
    }
    return Table.from_columns(name, columns)

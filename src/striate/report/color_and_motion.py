"""The sections on chromatic tuning and on motion."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from striate import figures
from striate.figures.color_and_motion import N_PANELS
from striate.figures.style import add_figure_legend
from striate.images.patch_format import PatchFormat
from striate.physiology.color import CLASS_NAMES, ColorTuning
from striate.physiology.motion import MotionTuning
from striate.report.layout import Layout
from striate.report.page import Section, format_cell
from striate.report.table import Table

_TUNING_SECTIONS = ("overview", "tuning", "distributions", "findings", "comparison-tuning")
_SCORE_SECTIONS = ("v1-properties", "v1-scores", "v1-score")
_POPULATION_NOTE = (
    "Basis images are probed as half-rectified linear units, at most 256 of them. Any “shuffled” control gives each "
    "unit's pooling weights to random bases."
)


def add_stimulus_notes(sections: list[Section], formats: Sequence[PatchFormat], count_note: str = "") -> list[Section]:
    """Say in each section of the grey protocol how it was applied to colour or space-time patches."""
    has_frames, has_color = any(item.n_frames > 1 for item in formats), any(item.color for item in formats)
    if not (has_frames or has_color):
        return sections
    qualities = " and ".join(["static"] * has_frames + ["grey"] * has_color)
    others = " or ".join(["drifting"] * has_frames + ["chromatic"] * has_color)
    notes = dict.fromkeys(_SCORE_SECTIONS, f"These gratings are {qualities}.") | dict.fromkeys(
        _TUNING_SECTIONS,
        f"These gratings are {qualities}, so the tuning leaves out units that respond over twice as much to a "
        f"{others} one, unless all do. {count_note}".strip(),
    )
    return [
        replace(item, caption=f"{item.caption} {notes[item.name]}") if item.name in notes else item for item in sections
    ]


def _compute_median(values: np.ndarray) -> float:
    return float(np.nanmedian(values)) if np.isfinite(values).any() else np.nan


def _build_figure_function(plot: Callable[..., Any], tunings: Mapping[str, Any]) -> Callable[[Layout], Figure]:
    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(N_PANELS, 4, 1)
        add_figure_legend(plot(axes, tunings))
        return figure

    return draw


def describe_color(label: str, tuning: ColorTuning) -> str:
    """Return the finding on one population."""
    luminance, mixed, color = (np.mean(tuning.classes == name) for name in CLASS_NAMES)
    return (
        f"Of {len(tuning.classes)} {label}, {color:.0%} respond at least twice as much to a chromatic grating as to "
        f"any grey one, {luminance:.0%} prefer grey by that margin, and {mixed:.0%} respond to both."
    ) + " The others are silent to these gratings." * bool(tuning.silent.any())


def describe_motion(label: str, tuning: MotionTuning) -> str:
    """Return the finding on one population."""
    finding = (
        f"Of {len(tuning.peak)} {label}, {tuning.selective.mean():.0%} are direction selective: they respond at most "
        "half as much to the opposite motion."
    )
    speed = _compute_median(tuning.preferred_speed[tuning.selective])
    return finding if np.isnan(speed) else f"{finding} Their median preferred speed is {speed:.2f} pixels per frame."


def build_color_section(tunings: Mapping[str, ColorTuning], has_controls: bool = True) -> Section:
    """Build the figure of chromatic tuning."""
    caption = (
        "The chromatic index is C / (C + G), where G is the response to the best grey grating and C that to the best "
        "grating with constant R + G + B, at the same RGB contrast. The hue and the chromatic curve are those of "
        "units with an index of 1/3 or more, and the grey curve that of units below 2/3; each curve is a mean over "
        "units. RGB is not calibrated in cone contrast, so there is no comparison with recorded cells."
    )
    if has_controls:
        caption += (
            f" {_POPULATION_NOTE} Whitening amplifies colour, which is weak in photographs, so a unit can be "
            "sensitive to it although its basis image is almost grey."
        )
    return Section("color", "Chromatic tuning", caption, _build_figure_function(figures.plot_color_tuning, tunings))


def build_motion_section(tunings: Mapping[str, MotionTuning], has_controls: bool = True) -> Section:
    """Build the figure of direction and speed tuning."""
    caption = (
        "From grey drifting gratings. The direction index is 1 − opposite / preferred, at each unit's best drifting "
        "grating; from 0.5 a unit counts as selective. The speed is that of the best grating, static or drifting; "
        "speeds over 3 are drawn in the last bin, and units whose best grating is at an end of the probed range are "
        "left out. Curves are means over the responsive units, and a negative drift rate is the opposite "
        f"direction. {_POPULATION_NOTE * has_controls}"
    ).strip()
    draw = _build_figure_function(figures.plot_motion_tuning, tunings)
    return Section("motion", "Direction and speed", caption, draw)


def build_color_summary(tunings: Mapping[str, ColorTuning]) -> Section:
    """Tabulate the classes of each population."""
    names = (*CLASS_NAMES, "silent")
    rows = [
        [label, len(tuning.classes), _compute_median(tuning.chromatic_index)]
        + [np.mean(tuning.classes == name) for name in names]
        for label, tuning in tunings.items()
    ]
    columns = ["population", "count", "median chromatic index", *(f"{name} share" for name in names)]
    caption = (
        "A luminance unit responds at least twice as much to its best grey grating as to its best chromatic one, a "
        "colour unit does the reverse, and the other responsive units are mixed."
    )
    return Section("color-findings", "Colour in numbers", caption, table=Table("color-findings", columns, rows))


def build_motion_summary(tunings: Mapping[str, MotionTuning]) -> Section:
    """Tabulate the direction selectivity and the speed of each population."""
    rows = [
        [label, len(tuning.peak), tuning.selective.mean()]
        + [_compute_median(values) for values in (tuning.direction_index, tuning.preferred_speed, tuning.static_ratio)]
        + [int(np.isnan(tuning.preferred_speed[~tuning.silent]).sum()), int(tuning.silent.sum())]
        for label, tuning in tunings.items()
    ]
    columns = ["population", "count", "selective share", "direction index", "speed (pixels/frame)", "static / best"]
    caption = (
        "The direction index, the speed and the response to the best static grating are medians over the responsive "
        "units. A unit has no speed if its best spatial or temporal frequency is at an end of the probed range."
    )
    table = Table("motion-findings", [*columns, "without a speed", "silent"], rows)
    return Section("motion-findings", "Motion in numbers", caption, table=table)


def build_tuning_table(name: str, tuning: ColorTuning | MotionTuning, indices: np.ndarray) -> Table:
    """Tabulate every unit. Angles are in degrees, and a column's name ends with its unit."""
    suffixes = {
        "preferred_speed": "_pixels_per_frame",
        "preferred_frequency": "_cycles_per_pixel",
        "preferred_temporal_frequency": "_cycles_per_frame",
    }
    columns = {"index": indices}
    for column, values in tuning.to_table().items():
        if column in ("preferred_hue", "preferred_elevation", "preferred_direction"):
            columns[f"{column}_degrees"] = np.degrees(values)
        else:
            columns[column + suffixes.get(column, "")] = values.astype(int) if values.dtype == bool else values
    return Table.from_columns(name, columns)


def summarize_color(tuning: ColorTuning, unit: int) -> str:
    """Return the explorer's sentence on one unit."""
    hue = np.degrees(tuning.preferred_hue[unit])
    hue_note = "" if np.isnan(hue) else f", preferred hue {hue:.0f}° (0 is red-green, 90 is blue-yellow)"
    return "" if tuning.silent[unit] else f"Chromatic index {tuning.chromatic_index[unit]:.2f}{hue_note}."


def summarize_motion(tuning: MotionTuning, unit: int) -> str:
    """Return the explorer's sentence on one unit."""
    if np.isnan(tuning.direction_index[unit]):
        return ""
    return (
        f"Direction index {tuning.direction_index[unit]:.2f}, toward {np.degrees(tuning.preferred_direction[unit]):.0f}"
        f"° (0 is right, 90 is down); speed {format_cell(tuning.preferred_speed[unit])} pixels/frame."
    )

"""Images and histograms of a stack of filters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm, ListedColormap, to_rgba

from striate._validation import check_count
from striate.figures.montage import as_clips, convert_to_bytes, count_columns, create_filmstrips
from striate.figures.style import (
    CELL_COLOR,
    MODEL_COLOR,
    add_colorbar,
    add_legend,
    convert_to_polar,
    create_axes,
    create_single_axes,
    get_series_style,
    label_axes,
    with_default_axes,
)
from striate.physiology.gabors import Gabors
from striate.physiology.measures import Comparison, FilterMeasures

_N_HIGHLIGHTED_NEEDLES = 20


def compute_needle_ends(gabors: Gabors) -> np.ndarray:
    """Return the (x, y) ends of a line along each Gabor's stripes, one sigma each way, shape (n, 2, 2)."""
    direction = np.stack([-np.sin(gabors.orientation), np.cos(gabors.orientation)], axis=1)
    half_lengths = direction * gabors.sigma_along[:, None]
    centers = np.stack([gabors.x, gabors.y], axis=1)
    return np.stack([centers - half_lengths, centers + half_lengths], axis=1)


def create_weight_scale(weights: np.ndarray) -> ScalarMappable:
    """Map positive weights to red and negative weights to blue, with an opacity proportional to the magnitude."""
    levels = np.linspace(-1, 1, 255)
    colors = colormaps["RdBu_r"](0.5 + 0.42 * np.sign(levels))
    colors[:, 3] = np.abs(levels)
    return ScalarMappable(CenteredNorm(halfrange=float(np.abs(weights).max()) or 1), ListedColormap(colors))


def add_weight_colorbar(ax: Axes, label: str = "weight / largest") -> None:
    """Add the colour bar of `create_weight_scale`, relative to the largest magnitude."""
    add_colorbar(ax, create_weight_scale(np.ones(1)), label)


@with_default_axes(create_single_axes)
def plot_patches(
    ax: Axes, patches: np.ndarray, columns: int | None = None, labels: Sequence[str] = (), scale: float | None = None
) -> Axes:
    """Draw a montage of patches, each on its own scale with zero at mid-grey.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. If it is None or omitted, a new figure is created.
    patches : ndarray of shape (n, [n_frames,] size, size[, 3])
        The patches, drawn row by row. The frames of a patch are drawn side by side.
    columns : int, optional
        Patches in a row. The default gives a montage about 1.6 times as wide as it is tall.
    labels : sequence of str, default=()
        Text above the patches of the first row.
    scale : float, optional
        The value that is drawn as white in every patch. The default is each patch's largest magnitude.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> from striate.physiology.stimuli import sample_gabors
    >>> ax = striate.figures.plot_patches(sample_gabors(6, 16), columns=3)
    >>> ax.images[0].get_array().shape
    (33, 50)
    >>> pyplot.close()
    """
    clips = as_clips(patches)
    columns = check_count("columns", columns or count_columns(len(clips), clips.shape[1]))
    montage = create_filmstrips(clips, columns, scale)
    if montage.shape[2] == 3:
        ax.imshow(convert_to_bytes(montage), interpolation="none")
    else:
        ax.imshow(montage[..., 0], cmap="gray", vmin=-1, vmax=1, interpolation="none")
    ax.set_axis_off()
    side = (montage.shape[1] + 1) / columns
    for index, label in enumerate(labels):
        ax.text((index + 0.5) * side - 1, -1, label, ha="center", va="bottom", fontsize="x-small", parse_math=False)
    return ax


@with_default_axes(create_single_axes)
def plot_needles(
    ax: Axes,
    gabors: Gabors,
    size: int,
    weights: np.ndarray | None = None,
    marked: int | None = None,
    colorbar: bool = True,
) -> Axes:
    """Draw each good Gabor fit as a line along its stripes, at its position in the patch.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. If it is None or omitted, a new figure is created.
    gabors : Gabors
        The result of `fit_gabors`.
    size : int
        Side of the patch, in pixels.
    weights : ndarray of shape (n_filters,), optional
        Colours the lines: red for positive, blue for negative and transparent for zero. Without weights, twenty
        lines are black and the rest are pale.
    marked : int, optional
        Index of a filter to draw as a thick black line.
    colorbar : bool, default=True
        Whether to add a colour bar for `weights`.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> from striate.physiology.stimuli import sample_gabors
    >>> ax = striate.figures.plot_needles(striate.fit_gabors(sample_gabors(6, 16)), size=16)
    >>> len(ax.collections[0].get_segments())
    6
    >>> pyplot.close()
    """
    shown = np.flatnonzero(gabors.good)
    if weights is None:
        colors = np.tile(to_rgba(MODEL_COLOR, min(0.6, 100 / max(len(shown), 1))), (len(shown), 1))
        colors[-_N_HIGHLIGHTED_NEEDLES:] = to_rgba("black")
    else:
        shown = shown[np.argsort(np.abs(weights[shown]))]
        shown = shown[weights[shown] != 0]
        colors = create_weight_scale(weights).to_rgba(weights)[shown]
        if colorbar:
            add_weight_colorbar(ax)
    ends = compute_needle_ends(gabors)
    ax.add_collection(LineCollection(list(ends[shown]), colors=colors))
    if marked is not None:
        ax.plot(*ends[marked].T, color="black", linewidth=2.5)
    ax.set(xlim=(-0.5, size - 0.5), ylim=(size - 0.5, -0.5), xticks=[], yticks=[], aspect="equal")
    ax.set_xlabel(f"{size} × {size} pixels", fontsize="small")
    return ax


@with_default_axes(lambda *args, **kwargs: convert_to_polar(create_single_axes()))
def plot_frequency_plane(ax: Any, gabors: Gabors) -> Axes:
    """Draw each good Gabor fit's orientation against its log frequency, on both sides of the origin.

    Parameters
    ----------
    ax : PolarAxes, optional
        Where to draw. If it is None or omitted, a new figure is created.
    gabors : Gabors
        The result of `fit_gabors`.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> from striate.physiology.stimuli import sample_gabors
    >>> ax = striate.figures.plot_frequency_plane(striate.fit_gabors(sample_gabors(6, 16)))
    >>> len(ax.collections[0].get_offsets())
    12
    >>> pyplot.close()
    """
    angles = gabors.orientation[gabors.good]
    octaves = np.log2(gabors.frequency[gabors.good])
    lowest = np.clip(np.round(np.percentile(octaves, 10)), -8, -4) if len(octaves) else -4
    radii = np.tile(np.maximum(octaves, lowest - 1), 2)  # Outliers of lower frequency are drawn at the origin.
    ax.scatter(np.append(angles, angles + np.pi), radii, s=4, color=MODEL_COLOR, alpha=0.5, linewidths=0)
    ticks = np.arange(-1.0, lowest - 1, -2)
    ax.set_yticks(ticks, [f"{2**tick:.2g}" for tick in ticks], fontsize="x-small")
    ax.set(ylim=(lowest - 1, np.log2(0.71)), theta_direction=-1)
    ax.tick_params(axis="x", labelsize="small")
    ax.set_xlabel("radius: frequency (cycles/pixel)", fontsize="small")
    return ax


def _create_first_layer_axes(*args: Any, **kwargs: Any) -> list[Axes]:
    axes = create_axes(3, panel_size=(4, 3.6))
    return [*axes[:2], convert_to_polar(axes[2])]


@with_default_axes(_create_first_layer_axes)
def plot_first_layer(
    axes: Sequence[Axes], measures: FilterMeasures, most: int = 1000, columns: int | None = None
) -> Sequence[Axes]:
    """Draw Qi & Hu's figure 1: the filters, their positions and their frequencies.

    Parameters
    ----------
    axes : sequence of Axes, optional
        Three axes, the last polar, for `plot_patches`, `plot_needles` and `plot_frequency_plane`.
        If it is None or omitted, a new figure is created.
    measures : FilterMeasures
        The result of `measure_filters`.
    most : int, default=1000
        Maximum number of filters in the montage.
    columns : int, optional
        Filters in a row of the montage.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> from striate.physiology.stimuli import sample_gabors
    >>> len(striate.figures.plot_first_layer(striate.measure_filters(sample_gabors(12, 16))))
    3
    >>> pyplot.close()
    """
    plot_patches(axes[0], measures.clips[:most], columns)
    plot_needles(axes[1], measures.gabors, measures.images.shape[1])
    plot_frequency_plane(axes[2], measures.gabors)
    return axes


@with_default_axes(create_single_axes)
def plot_histogram(ax: Axes, comparisons: Mapping[str, Comparison], legend: bool = False) -> Axes:
    """Draw the histogram of one measure for each model, over that of the recorded cells.

    Values beyond either end of the cells' range are counted in the end bin.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. If it is None or omitted, a new figure is created.
    comparisons : mapping of str to Comparison
        The same measure of each model, by label.
    legend : bool, default=False
        Whether to add a legend.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> from striate.physiology.stimuli import sample_gabors
    >>> length = striate.measure_filters(sample_gabors(12, 16)).comparisons["length"]
    >>> striate.figures.plot_histogram({"Gabors": length}, legend=True).get_xlabel()
    'length (minutes of arc)'
    >>> pyplot.close()
    """
    cells = next(iter(comparisons.values())).reference
    percentages = 100 * cells.counts / cells.counts.sum()
    ax.stairs(percentages, cells.edges, fill=True, color=CELL_COLOR, alpha=0.2, linewidth=0, label=cells.species)
    for index, (label, comparison) in enumerate(comparisons.items()):
        percentages = 100 * cells.compute_fractions(comparison.values)
        ax.stairs(percentages, cells.edges, linewidth=1.3, label=label, **get_series_style(index))
    if cells.logarithmic:
        ax.set_xscale("log", base=10 if cells.edges[-1] / cells.edges[0] > 500 else 4)
        ax.xaxis.set_major_formatter("{x:.4g}")
        ax.minorticks_off()
    else:
        ax.locator_params(axis="x", nbins=4)
    label_axes(ax, cells.axis_label, "% of units")
    if legend:
        add_legend(ax)
    return ax


@with_default_axes(lambda *args, **kwargs: create_axes(8))
def plot_filter_histograms(axes: Sequence[Axes], measures: Mapping[str, FilterMeasures]) -> Sequence[Axes]:
    """Draw Qi & Hu's figure 2: histograms of the filters' shapes over those of macaque simple cells.

    Parameters
    ----------
    axes : sequence of Axes, optional
        Six axes for the paper's measures. Two more add Ringach's nx and ny.
        If it is None or omitted, a new figure is created.
    measures : mapping of str to FilterMeasures
        The result of `measure_filters` for each stack, by label.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> from striate.physiology.stimuli import sample_gabors
    >>> axes = striate.figures.plot_filter_histograms({"Gabors": striate.measure_filters(sample_gabors(12, 16))})
    >>> axes[0].get_xlabel()
    'frequency bandwidth (octaves)'
    >>> pyplot.close()
    """
    names = next(iter(measures.values())).comparisons
    for index, (ax, name) in enumerate(zip(axes, names, strict=False)):
        plot_histogram(ax, {label: stack.comparisons[name] for label, stack in measures.items()}, legend=index == 1)
    return axes

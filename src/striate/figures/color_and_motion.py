"""Chromatic tuning, and direction and speed tuning."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from striate.figures.style import (
    CELL_COLOR,
    add_shared_legend,
    create_axes,
    get_series_style,
    label_axes,
    with_default_axes,
)
from striate.physiology.color import ColorTuning
from striate.physiology.motion import MIN_SELECTIVE_INDEX, MotionTuning

N_PANELS = 4
_INDEX_EDGES = np.linspace(0, 1, 13)
_HUE_EDGES = np.arange(-7.5, 180, 15)
_SPEED_EDGES = np.arange(0, 3.1, 0.25)


def _draw_histogram(ax: Axes, values: np.ndarray, edges: np.ndarray, style: dict[str, Any]) -> None:
    """Draw percentages of the finite `values`. Those beyond either end are counted in the end bin."""
    counts = np.histogram(np.clip(values[np.isfinite(values)], edges[0], edges[-1]), edges)[0]
    ax.stairs(100 * counts / (counts.sum() or 1), edges, linewidth=1.3, **style)


def _draw_mean_curve(ax: Axes, x: np.ndarray, curves: np.ndarray, style: dict[str, Any]) -> None:
    if len(curves):
        ax.plot(x, curves.mean(axis=0), **style)
    ax.set_ylim(-0.03, 1.08)


@with_default_axes(lambda *args, **kwargs: create_axes(N_PANELS + 1, 5, (2.8, 2.6)))
def plot_color_tuning(axes: Sequence[Axes], tunings: Mapping[str, ColorTuning]) -> Sequence[Axes]:
    """Draw the chromatic index, the preferred hue, and the frequency tuning for grey and for chromatic gratings.

    The hue and the chromatic curve are those of the "mixed" and "colour" units, and the grey curve is that of the
    "luminance" and "mixed" units.

    Parameters
    ----------
    axes : sequence of Axes, optional
        Four axes. A fifth takes the legend.
        If it is None or omitted, a new figure is created.
    tunings : mapping of str to ColorTuning
        Results of `probe_color` by label, such as `Study.color`.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> tuning = striate.probe_color(lambda patches: patches[:, 2, 2], size=5)
    >>> striate.figures.plot_color_tuning({"one pixel": tuning})[0].get_xlabel()
    'chromatic index'
    >>> pyplot.close()
    """
    for index, (label, tuning) in enumerate(tunings.items()):
        style = get_series_style(index) | {"label": label}
        is_chromatic = np.isin(tuning.classes, ("mixed", "colour"))
        is_achromatic = np.isin(tuning.classes, ("luminance", "mixed"))
        _draw_histogram(axes[0], tuning.chromatic_index, _INDEX_EDGES, style)
        _draw_histogram(axes[1], np.degrees(tuning.preferred_hue[is_chromatic]), _HUE_EDGES, style)
        _draw_mean_curve(axes[2], tuning.frequencies, tuning.luminance_frequency[is_achromatic], style)
        _draw_mean_curve(axes[3], tuning.frequencies, tuning.chromatic_frequency[is_chromatic], style)
    axes[0].set_xticks([0, 1 / 3, 2 / 3, 1], ["0\ngrey", "1/3", "2/3", "1\ncolour"])
    axes[1].set_xticks([0, 45, 90, 135], ["0\nR−G", "45", "90\nB−Y", "135"])
    label_axes(axes[0], "chromatic index", "% of units")
    label_axes(axes[1], "preferred hue (degrees)", "% of chromatic units")
    label_axes(axes[2], "grey frequency (cycles/pixel)", "response / peak")
    label_axes(axes[3], "colour frequency (cycles/pixel)", "response / peak")
    add_shared_legend(axes, N_PANELS)
    return axes


@with_default_axes(lambda *args, **kwargs: create_axes(N_PANELS + 1, 5, (2.8, 2.6)))
def plot_motion_tuning(axes: Sequence[Axes], tunings: Mapping[str, MotionTuning]) -> Sequence[Axes]:
    """Draw the direction index, the preferred speed, and the mean tuning for direction and temporal frequency.

    Silent units are left out.

    Parameters
    ----------
    axes : sequence of Axes, optional
        Four axes. A fifth takes the legend.
        If it is None or omitted, a new figure is created.
    tunings : mapping of str to MotionTuning
        Results of `probe_motion` by label, such as `Study.motion`.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> tuning = striate.probe_motion(lambda clips: clips[:, 0, 2, 2] + clips[:, 1, 2, 3], size=5, n_frames=2)
    >>> striate.figures.plot_motion_tuning({"two pixels": tuning})[0].get_xlabel()
    'direction index'
    >>> pyplot.close()
    """
    for index, (label, tuning) in enumerate(tunings.items()):
        style = get_series_style(index) | {"label": label}
        _draw_histogram(axes[0], tuning.direction_index, _INDEX_EDGES, style)
        _draw_histogram(axes[1], tuning.preferred_speed, _SPEED_EDGES, style)
        _draw_mean_curve(axes[2], np.degrees(tuning.offsets), tuning.direction[~tuning.silent], style)
        _draw_mean_curve(axes[3], tuning.temporal_frequencies, tuning.temporal_frequency[~tuning.silent], style)
    axes[0].axvline(MIN_SELECTIVE_INDEX, color=CELL_COLOR, linewidth=0.5, linestyle=":")
    axes[2].set_xticks(np.arange(-180, 181, 90))
    label_axes(axes[0], "direction index", "% of units")
    label_axes(axes[1], "preferred speed (pixels/frame)", "% of units")
    label_axes(axes[2], "direction from best (degrees)", "response / peak")
    label_axes(axes[3], "drift rate (cycles/frame)", "response / peak")
    add_shared_legend(axes, N_PANELS)
    return axes

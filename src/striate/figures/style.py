"""The colours, labels and axes that all figures share. The palette is safe for colour-blind readers."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.ticker import MaxNLocator

MODEL_COLOR = "#0072b2"
CONTROL_COLOR = "#d55e00"
ENERGY_COLOR = "#009e73"
CELL_COLOR = "#333333"
SERIES_COLORS = (MODEL_COLOR, CONTROL_COLOR, ENERGY_COLOR, "#cc79a7", "#e69f00", "#56b4e9", CELL_COLOR, "#999999")
_MAX_LABEL_LENGTH = 40


def get_series_color(index: int) -> str:
    """Return the colour of the series at `index`."""
    return SERIES_COLORS[index % len(SERIES_COLORS)]


def get_series_style(index: int) -> dict[str, Any]:
    """Return the line properties of the series at `index`. Dashes tell apart series of the same colour."""
    return {"color": get_series_color(index), "linestyle": ("-", "--", ":")[index // len(SERIES_COLORS) % 3]}


def format_label(label: object) -> str:
    """Return a user's label as drawable text: valid Unicode, shortened from the left if it is long."""
    text = str(label).encode("utf-8", "replace").decode()
    return text if len(text) <= _MAX_LABEL_LENGTH else "…" + text[1 - _MAX_LABEL_LENGTH :]


def label_axes(ax: Axes, x_label: str, y_label: str = "") -> None:
    """Label both axes and remove the top and right spines."""
    ax.set(xlabel=x_label, ylabel=y_label)
    if ax.get_yscale() == "linear":
        ax.locator_params(axis="y", nbins=3)
    ax.spines[["top", "right"]].set_visible(False)


def _create_legend(parent: Any, sources: Iterable[Axes], **options: Any) -> None:
    """Labels are never parsed as mathematics."""
    artists = {
        str(artist.get_label()): artist
        for source in sources
        for artist in (*source.lines, *source.patches, *source.collections)
        if artist.get_label() and not str(artist.get_label()).startswith(("_child", "_nolegend"))
    }
    labels = map(format_label, artists)
    legend = parent.legend(artists.values(), labels, frameon=False, fontsize="small", handlelength=1.4, **options)
    for text in legend.texts:
        text.set_parse_math(False)


def add_legend(ax: Axes, sources: Iterable[Axes] = (), location: Any = "best") -> None:
    """Add a legend of the labelled artists of `sources`, or of `ax`."""
    _create_legend(ax, list(sources) or [ax], loc=location)


def add_figure_legend(axes: Sequence[Axes]) -> None:
    """Replace the legends of `axes` by one below their figure, which must have a constrained layout."""
    for ax in axes:
        if legend := ax.get_legend():
            legend.remove()
    _create_legend(axes[0].figure, axes, loc="outside lower left", ncols=4)


def add_shared_legend(axes: Any, n_panels: int) -> None:
    """Put the legend of the first `n_panels` axes on the next axes if there is one, or else on the last panel."""
    for ax in axes[n_panels:]:
        ax.set_axis_off()
    if len(axes) > n_panels:
        add_legend(axes[n_panels], axes[:n_panels], "center")
    else:
        add_legend(axes[-1], axes)


def add_colorbar(ax: Axes, mappable: ScalarMappable, label: str) -> None:
    """Add a colour bar of the same height as `ax`, to its right."""
    colorbar = ax.figure.colorbar(mappable, cax=ax.inset_axes((1.04, 0, 0.05, 1)), ticks=MaxNLocator(4))
    colorbar.set_label(label, fontsize="small")
    colorbar.ax.tick_params(labelsize="small")


def create_axes(count: int, max_columns: int = 4, panel_size: tuple[float, float] = (3.4, 2.8)) -> list[Axes]:
    """Return `count` axes in rows, on a new pyplot figure."""
    from matplotlib import pyplot

    n_columns = min(count, max_columns)
    n_rows = -(-count // n_columns)
    figure = pyplot.figure(figsize=(n_columns * panel_size[0], n_rows * panel_size[1]), layout="constrained")
    return [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(count)]


def create_single_axes(*args: Any, **kwargs: Any) -> Axes:
    """Return one axes on a new pyplot figure, whatever the data."""
    return create_axes(1, panel_size=(4.8, 3.8))[0]


def convert_to_polar(ax: Axes) -> Axes:
    """Replace a subplot by a polar one in the same position."""
    figure = ax.figure
    cell: Any = ax.get_subplotspec()
    ax.remove()
    return figure.add_subplot(cell, polar=True)


def _is_axes_argument(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        value = list(value.flat[:1])
    first = value[0] if isinstance(value, list | tuple) and value else value
    return value is None or isinstance(first, Axes)


def with_default_axes(create: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Let a plot function's first argument, its axes, be None or omitted. `create(*data)` then supplies them."""

    def decorate(plot: Callable[..., Any]) -> Callable[..., Any]:
        axes_name = next(iter(inspect.signature(plot).parameters))

        @wraps(plot)
        def plot_with_axes(*args: Any, **kwargs: Any) -> Any:
            if args and _is_axes_argument(args[0]):
                axes, args = args[0], args[1:]
            else:
                axes = kwargs.pop(axes_name, None)
            if axes is None:
                inspect.signature(plot).bind(None, *args, **kwargs)
                axes = create(*args, **kwargs)
            return plot(list(axes.flat) if isinstance(axes, np.ndarray) else axes, *args, **kwargs)

        return plot_with_axes

    return decorate

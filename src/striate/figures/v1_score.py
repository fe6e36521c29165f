"""The V1 score of populations, and the histogram of each of its properties."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from striate.evaluation.populations import PopulationScore
from striate.figures.filters import plot_histogram
from striate.figures.style import (
    CONTROL_COLOR,
    MODEL_COLOR,
    add_shared_legend,
    create_axes,
    create_single_axes,
    format_label,
    label_axes,
    with_default_axes,
)
from striate.physiology.v1_score import V1Score, load_property_distributions

_BARS = (
    ("model", "", MODEL_COLOR),
    ("shuffled", "shuffled weights", CONTROL_COLOR),
    ("random", "random bases", "0.45"),
)


@with_default_axes(create_single_axes)
def plot_v1_scores(ax: Axes, scores: Mapping[str, V1Score | PopulationScore]) -> Axes:
    """Draw a labelled bar for the V1 score of each population, and one for each of its controls.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. If it is None or omitted, a new figure is created.
    scores : mapping of str to V1Score or PopulationScore
        Results of `score_v1` by label, or `Study.v1_scores`, which includes the controls.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> from striate.physiology.stimuli import compute_energy_responses
    >>> ax = striate.figures.plot_v1_scores({"energy": striate.score_v1(compute_energy_responses, 12)})
    >>> ax.texts[0].get_text()
    'energy'
    >>> pyplot.close()
    """
    position = 0.0
    for label, population in scores.items():
        if isinstance(population, V1Score):
            population = PopulationScore(population, None, None)
        ax.text(0.015, position, format_label(label), va="center", fontsize="small", parse_math=False)
        for field, control_label, color in _BARS:
            if (result := getattr(population, field)) is not None:
                position += 1
                ax.barh(position, result.score, height=0.9, color=color)
                ax.text(result.score + 0.015, position, f"{result.score:.2f}", va="center", fontsize="small")
                ax.text(0.015, position, control_label, va="center", fontsize="x-small", color="white")
        position += 1.3
    ax.set(xlim=(0, 1.08), ylim=(max(position - 0.6, 4), -0.7), xticks=np.linspace(0, 1, 6), yticks=[])
    label_axes(ax, "V1 score (1 = macaque)")
    return ax


@with_default_axes(lambda *args, **kwargs: create_axes(16, panel_size=(3, 2.3)))
def plot_v1_properties(axes: Sequence[Axes], scores: Mapping[str, V1Score]) -> Sequence[Axes]:
    """Draw each population's histogram of each property over the macaque's, with the scores as the title.

    Parameters
    ----------
    axes : sequence of Axes, optional
        One axes for each of the 15 properties. A sixteenth takes the legend.
        If it is None or omitted, a new figure is created.
    scores : mapping of str to V1Score
        Results of `score_v1`, by label.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> from striate.physiology.stimuli import compute_energy_responses
    >>> axes = striate.figures.plot_v1_properties({"energy": striate.score_v1(compute_energy_responses, 12)})
    >>> axes[0].get_xlabel()
    'circular variance'
    >>> pyplot.close()
    """
    names = load_property_distributions()
    for ax, name in zip(axes, names, strict=False):
        plot_histogram(ax, {label: result.comparisons[name] for label, result in scores.items()})
        if len(scores) <= 4:
            values = ", ".join(f"{result.properties[name]:.2f}" for result in scores.values())
            ax.set_title(f"score {values}", fontsize="small", y=1)
    add_shared_legend(axes, len(names))
    return axes

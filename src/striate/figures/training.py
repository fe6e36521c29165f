"""The learning curve."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from striate.figures.style import MODEL_COLOR, create_axes, label_axes, with_default_axes


def get_stage_names(history: Mapping[str, np.ndarray]) -> list[str]:
    """Return the stages of a history, in order."""
    return list(dict.fromkeys(history["stage"].tolist()))


@with_default_axes(lambda history: create_axes(len(get_stage_names(history))))
def plot_history(axes: Sequence[Axes], history: Mapping[str, np.ndarray]) -> Sequence[Axes]:
    """Draw the objective at each step, and its running mean. Stages minimise different objectives.

    Parameters
    ----------
    axes : sequence of Axes, optional
        One axes for each training stage.
        If it is None or omitted, a new figure is created.
    history : mapping of str to ndarray
        An estimator's `history_`, with the entries "stage" and "objective".

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> import numpy as np
    >>> model = striate.SparseCoding(8, n_steps=10, random_state=0).fit(np.random.default_rng(0).laplace(size=(99, 4)))
    >>> len(striate.figures.plot_history(model.history_)[0].lines[0].get_xdata())
    10
    >>> pyplot.close()
    """
    for ax, name in zip(axes, get_stage_names(history), strict=False):
        steps = np.flatnonzero(history["stage"] == name)
        objective = history["objective"][steps]
        window = np.ones(max(1, len(steps) // 40))
        ax.plot(steps + 1, objective, color=MODEL_COLOR, alpha=0.25, linewidth=0.6)
        smoothed = (np.convolve(series, window / len(window), "valid") for series in (steps + 1, objective))
        ax.plot(*smoothed, color=MODEL_COLOR, marker="o" if len(steps) < 20 else "")
        ax.set_title(name, fontsize="medium")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1, nbins=5)
        label_axes(ax, "step", "objective")
    return axes

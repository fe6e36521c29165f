"""Regions of a photograph, and the projections of their patches by linear discriminant analysis."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from striate.evaluation.regions import Separation
from striate.figures.style import create_axes, format_label, get_series_color, with_default_axes

_MAX_IMAGE_SIDE = 800


@with_default_axes(lambda separation: create_axes(len(separation.projections) + 1))
def plot_regions(axes: Sequence[Axes], separation: Separation) -> Sequence[Axes]:
    """Draw Qi & Hu's figure 5: the regions, and their held-out patches on two discriminant axes.

    Parameters
    ----------
    axes : sequence of Axes, optional
        One axes for the photograph, and one for each representation.
        If it is None or omitted, a new figure is created.
    separation : Separation
        The result of `separate_regions`.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> separation = striate.separate_regions(striate.sample_images()[0], {"magnitude": abs}, size=4, n=40)
    >>> len(striate.figures.plot_regions(separation)[0].patches)
    4
    >>> pyplot.close()
    """
    height, width = separation.image.shape
    step = -(-max(height, width) // _MAX_IMAGE_SIDE)
    axes[0].imshow(separation.image[::step, ::step], cmap="gray", extent=(0, width, height, 0))
    axes[0].set_axis_off()
    inset = max(height, width) / 150
    for index, region in enumerate(separation.regions):
        corner = region.x + inset, region.y + inset
        outline = Rectangle(corner, region.width - 2 * inset, region.height - 2 * inset, fill=False, linewidth=1.5)
        outline.set_edgecolor(get_series_color(index))
        axes[0].add_patch(outline)
    order = np.random.default_rng(0).permutation(len(separation.labels))  # No region should cover the others.
    colors = [get_series_color(label) for label in separation.labels[order]]
    for ax, (name, points) in zip(axes[1:], separation.projections.items(), strict=False):
        ax.scatter(points[order, 0], points[order, 1], c=colors, s=3, alpha=0.6, linewidths=0)
        low, high = np.percentile(points, [1, 99], axis=0)
        margin = 0.15 * (high - low) + 1e-9
        x_limits, y_limits = zip(low - margin, high + margin, strict=True)
        ax.set(xlim=x_limits, ylim=y_limits, xticks=[], yticks=[], xlabel="LDA 1", ylabel="LDA 2", box_aspect=0.85)
        ax.set_title(f"{format_label(name)}: {separation.accuracy[name]:.0%}", fontsize="small", parse_math=False)
    return axes

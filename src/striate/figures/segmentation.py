"""The map of a texture segmentation, drawn over its image."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from striate.exceptions import InvalidInputError
from striate.figures.style import SERIES_COLORS, create_single_axes, with_default_axes

_MAX_SIDE = 1600  # Larger images are subsampled, since a figure cannot show more pixels.
_OPACITY = 0.5
_LEGEND_ROWS = 20


@with_default_axes(create_single_axes)
def plot_segmentation(ax: Axes, image: np.ndarray, labels: np.ndarray, names: Sequence[str] | None = None) -> Axes:
    """Draw an image in grey with a translucent colour for each label, and a legend of the labels.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. If it is None or omitted, a new figure is created.
    image : (H, W) or (H, W, channels) array
        The image that was segmented.
    labels : (H, W) array
        The label of each pixel, as `TextureClassifier.segment` returns it.
    names : sequence of str, optional
        If given, `labels` holds indices into these names.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> ax = Figure().subplots()
    >>> ax = striate.figures.plot_segmentation(ax, np.eye(2), np.array([["oak", "oak"], ["oak", "ash"]]))
    >>> [text.get_text() for text in ax.get_legend().texts]
    ['ash', 'oak']
    """
    image = np.asarray(image)
    labels = np.asarray(labels)
    if labels.ndim != 2 or labels.shape != image.shape[:2]:
        raise InvalidInputError(f"labels must have the image's shape, {image.shape[:2]}, got {labels.shape}.")
    height, width = labels.shape
    step = math.ceil(max(height, width) / _MAX_SIDE)
    image = image[::step, ::step]
    labels = labels[::step, ::step]
    values, indices = np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)
    if len(values) <= len(SERIES_COLORS):
        colors = to_rgba_array(SERIES_COLORS[: len(values)])
    else:
        colors = colormaps["turbo"](np.linspace(0, 1, len(values)))
    grey = image if image.ndim == 2 else image[..., : 3 if image.shape[2] >= 3 else 1].mean(axis=2)
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    ax.imshow(grey, cmap="gray", extent=extent)
    ax.imshow(colors[indices], alpha=_OPACITY, interpolation="nearest", extent=extent)
    ax.set_axis_off()
    legend = ax.legend(
        [Patch(color=color) for color in colors],
        [str(value if names is None else names[value]) for value in values],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        ncols=math.ceil(len(values) / _LEGEND_ROWS),
    )
    for text in legend.texts:
        text.set_parse_math(False)
    return ax

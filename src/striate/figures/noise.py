"""The noise model of an image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from striate.exceptions import InvalidInputError
from striate.figures.style import add_legend, create_axes, get_series_style, label_axes, with_default_axes

if TYPE_CHECKING:
    from striate.denoising.noise_model import NoiseModel

_PLANE_NAMES = ("luminance", "red-blue", "green-magenta")
_BAND_NAMES = ("2, diagonal", "2", "4", "8", "16")
_MIN_PIXEL_FRACTION = 0.002


@with_default_axes(lambda noise: create_axes(2))
def plot_noise_model(axes: Sequence[Axes], noise: "NoiseModel") -> Sequence[Axes]:
    """Draw the deviation of the noise against intensity and against scale. White Gaussian noise gives flat lines.

    Parameters
    ----------
    axes : sequence of Axes, optional
        Two axes. If it is None or omitted, a new figure is created.
    noise : NoiseModel
        The result of `estimate_noise` for one channel. Intensities that hardly occur in the image are left out.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> import striate
    >>> from matplotlib import pyplot
    >>> noise = striate.estimate_noise(np.random.default_rng(0).normal(100, 10, (64, 64, 3)))
    >>> len(striate.figures.plot_noise_model(noise)[1].lines)
    3
    >>> pyplot.close()
    """
    if noise.deviation.ndim != 3:
        raise InvalidInputError(f"noise must describe one channel, got deviations of shape {noise.deviation.shape}.")
    populated = noise.pixel_fraction >= _MIN_PIXEL_FRACTION
    for plane, name in enumerate(_PLANE_NAMES[: noise.deviation.shape[2]]):
        style: dict[str, Any] = get_series_style(plane) | {"marker": "o", "markersize": 4, "label": name}
        axes[0].plot(noise.intensity[populated], noise.sigma_by_intensity[populated, plane], **style)
        axes[1].plot(np.arange(len(_BAND_NAMES)), noise.sigma_by_band[:, plane], **style)
    axes[1].set_xticks(range(len(_BAND_NAMES)), _BAND_NAMES)
    label_axes(axes[0], "intensity (stored units)", "deviation of a pixel (stored units)")
    label_axes(axes[1], "scale (pixels)", "deviation of a coefficient")
    for ax in axes[:2]:
        ax.set_ylim(0, 1.15 * ax.dataLim.y1 or 1)
    if noise.deviation.shape[2] > 1:
        add_legend(axes[1])
    return axes

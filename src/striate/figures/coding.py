"""The figures of Garrigues' slides, and other figures of a model's code and prior."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from striate.figures.filters import add_weight_colorbar, create_weight_scale, plot_needles
from striate.figures.style import (
    CELL_COLOR,
    MODEL_COLOR,
    add_colorbar,
    add_legend,
    create_axes,
    create_single_axes,
    get_series_style,
    label_axes,
    with_default_axes,
)
from striate.physiology.gabors import Gabors
from striate.solvers.posterior import Posterior


@with_default_axes(create_single_axes)
def plot_dependence(ax: Axes, first: np.ndarray, second: np.ndarray) -> Axes:
    """Draw the histogram of one coefficient conditioned on another. A bow-tie shape shows dependent magnitudes.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. If it is None or omitted, a new figure is created.
    first, second : ndarray of shape (n_patches,)
        The coefficients on the horizontal and the vertical axis. Each is divided by its standard deviation.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> first, second = rng.standard_normal((2, 5000)) * np.exp(rng.standard_normal(5000) / 2)
    >>> striate.figures.plot_dependence(first, second).images[0].get_array().shape
    (13, 13)
    >>> pyplot.close()
    """
    x, y = (values / (values.std() or 1) for values in (first, second))
    counts = np.histogram2d(x, y, bins=13, range=[[-3, 3], [-3, 3]])[0]
    counts /= np.maximum(counts.max(axis=1, keepdims=True), 1)
    image = ax.imshow(counts.T, origin="lower", extent=(-3, 3, -3, 3), cmap="gray", vmin=0, vmax=1)
    add_colorbar(ax, image, "count / column peak")
    ax.set(xlabel="first coefficient (SD)", ylabel="second coefficient (SD)")
    return ax


@with_default_axes(create_single_axes)
def plot_sparsity(ax: Axes, indices: Mapping[str, np.ndarray]) -> Axes:
    """Draw the distribution of the sparsity index over patches, for each code.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. If it is None or omitted, a new figure is created.
    indices : mapping of str to ndarray of shape (n_patches,)
        The sparsity index of each patch, such as `Study.coding.sparsity`, by label.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> import numpy as np
    >>> striate.figures.plot_sparsity({"model": np.random.default_rng(0).beta(4, 8, 500)}).get_xlabel()
    'sparsity index'
    >>> pyplot.close()
    """
    for index, (label, values) in enumerate(indices.items()):
        counts, edges = np.histogram(np.clip(values, 0, 1), 50, (0, 1))
        ax.stairs(100 * counts / len(values), edges, linewidth=1.3, label=label, **get_series_style(index))
    label_axes(ax, "sparsity index", "% of patches")
    add_legend(ax)
    return ax


@with_default_axes(lambda *args, **kwargs: create_axes(3))
def plot_component(
    axes: Sequence[Axes], weights: np.ndarray, gabors: Gabors, size: int, colorbar: bool = True
) -> Sequence[Axes]:
    """Draw one density component in three views: in index order, by position and in the Fourier plane.

    Parameters
    ----------
    axes : sequence of Axes, optional
        Three axes, one for each view.
        If it is None or omitted, a new figure is created.
    weights : ndarray of shape (n_bases,)
        The component's row of `pooling_`.
    gabors : Gabors
        The result of `fit_gabors` for the basis images.
    size : int
        Side of the patch, in pixels.
    colorbar : bool, default=True
        Whether to add a colour bar for the weights.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> import numpy as np
    >>> from striate.physiology.stimuli import sample_gabors
    >>> gabors = striate.fit_gabors(sample_gabors(16, 16))
    >>> axes = striate.figures.plot_component(np.cos(2 * gabors.orientation), gabors, size=16)
    >>> axes[0].images[0].get_array().shape
    (4, 4)
    >>> pyplot.close()
    """
    scale: Any = create_weight_scale(weights)
    side = int(np.ceil(np.sqrt(len(weights))))
    axes[0].imshow(np.pad(weights, (0, side**2 - len(weights))).reshape(side, side), cmap=scale.cmap, norm=scale.norm)
    axes[0].set_xlabel("index order", fontsize="small")
    plot_needles(axes[1], gabors, size, weights, colorbar=False)
    peaks = (gabors.frequency * np.exp(1j * gabors.orientation))[gabors.good]
    peaks = np.append(peaks, -peaks)
    axes[2].scatter(peaks.real, peaks.imag, c=np.tile(scale.to_rgba(weights)[gabors.good], (2, 1)), s=12, linewidths=0)
    axes[2].set(xlim=(-0.55, 0.55), ylim=(0.55, -0.55), aspect="equal")
    axes[2].set_xlabel("±0.55 cycles/pixel", fontsize="small")
    for ax in axes:
        ax.set(xticks=[], yticks=[])
    if colorbar:
        add_weight_colorbar(axes[2])
    return axes


@with_default_axes(lambda *args, **kwargs: create_axes(2, panel_size=(4.6, 2.8)))
def plot_posterior(axes: Sequence[Axes], posterior: Posterior, row: int) -> Sequence[Axes]:
    """Draw the posterior mean and variance of one patch's coefficients, each beside its prior.

    Parameters
    ----------
    axes : sequence of Axes, optional
        Two axes, for the means and for the variances.
        If it is None or omitted, a new figure is created.
    posterior : Posterior
        The result of `HSBL.posterior`.
    row : int
        Index of the patch.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> import numpy as np
    >>> X = np.random.default_rng(0).laplace(size=(200, 6))
    >>> posterior = striate.HSBL(n_units=2, n_steps=10, random_state=0).fit(X).posterior(X)
    >>> striate.figures.plot_posterior(posterior, row=0)[1].get_ylabel()
    'variance'
    >>> pyplot.close()
    """
    order = np.argsort(-posterior.prior_variance[row])
    ranks = np.arange(len(order))
    prior_variance = posterior.prior_variance[row, order]
    bound = 2 * np.sqrt(prior_variance)
    axes[0].fill_between(ranks, -bound, bound, color=MODEL_COLOR, alpha=0.2, linewidth=0, label="prior, ±2 SD")
    axes[0].plot(ranks, posterior.mean[row, order], ".", color=MODEL_COLOR, label="posterior mean")
    axes[1].plot(ranks, prior_variance, color=CELL_COLOR, label="prior")
    axes[1].plot(ranks, posterior.variance[row, order], ".", color=MODEL_COLOR, label="posterior")
    axes[1].set_yscale("log")
    for ax, label in zip(axes, ("value", "variance"), strict=False):
        label_axes(ax, "coefficient, ranked by prior variance", label)
        add_legend(ax)
    return axes


@with_default_axes(lambda *args, **kwargs: create_axes(4))
def plot_couplings(axes: Sequence[Axes], couplings: np.ndarray, gabors: Gabors, size: int) -> Sequence[Axes]:
    """Draw the mean coupling by distance and orientation difference, and the couplings of single bases.

    Parameters
    ----------
    axes : sequence of Axes, optional
        One axes for the mean. Each further axes shows the couplings of one basis, the most central first.
        If it is None or omitted, a new figure is created.
    couplings : ndarray of shape (n_bases, n_bases)
        `SpikeSlabMRF.couplings_`.
    gabors : Gabors
        The result of `fit_gabors` for the basis images.
    size : int
        Side of the patch, in pixels.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> import numpy as np
    >>> from striate.physiology.stimuli import sample_gabors
    >>> gabors = striate.fit_gabors(sample_gabors(16, 16))
    >>> couplings = np.cos(2 * np.subtract.outer(gabors.orientation, gabors.orientation))
    >>> striate.figures.plot_couplings(couplings, gabors, size=16)[0].get_xlabel()
    'distance (pixels)'
    >>> pyplot.close()
    """
    good = np.flatnonzero(gabors.good)
    i, j = (good[indices] for indices in np.triu_indices(len(good), 1))
    distance = np.hypot(gabors.x[i] - gabors.x[j], gabors.y[i] - gabors.y[j])
    angle = np.abs((np.degrees(gabors.orientation[i] - gabors.orientation[j]) + 90) % 180 - 90)
    bins = np.linspace(0, size, 9), np.linspace(0, 90, 7)
    sums, counts = (np.histogram2d(distance, angle, bins, weights=weights)[0] for weights in (couplings[i, j], None))
    mesh = axes[0].pcolormesh(*bins, (sums / np.maximum(counts, 1)).T, cmap="RdBu_r", norm=CenteredNorm())
    add_colorbar(axes[0], mesh, "mean coupling")
    axes[0].set(xlabel="distance (pixels)", ylabel="angle (degrees)")
    central = good[np.argsort(np.hypot(gabors.x[good] - size / 2, gabors.y[good] - size / 2))]
    for ax, basis in zip(axes[1:], [*central, *np.zeros(len(axes), int)], strict=False):
        plot_needles(ax, gabors, size, couplings[basis], marked=basis, colorbar=ax is axes[-1])
    return axes


@with_default_axes(create_single_axes)
def plot_scales(ax: Axes, multipliers: np.ndarray, weights: np.ndarray) -> Axes:
    """Draw a scale mixture's distribution of the variance multiplier z.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. If it is None or omitted, a new figure is created.
    multipliers, weights : ndarray of shape (n_scales,)
        `ScaleMixture.multipliers_` and `ScaleMixture.weights_`: z and its probability.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> import numpy as np
    >>> striate.figures.plot_scales(np.array([0.1, 1, 10]), np.array([0.3, 0.6, 0.1])).get_xscale()
    'log'
    >>> pyplot.close()
    """
    ax.fill_between(multipliers, weights, step="mid", color=MODEL_COLOR)
    ax.set_xscale("log")
    label_axes(ax, "variance multiplier z", "probability")
    return ax

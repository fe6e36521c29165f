"""Pooling weights, tuning curves and eigenvectors."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from striate._validation import check_choice
from striate.evaluation.units import Eigenfeatures
from striate.figures.filters import plot_needles, plot_patches
from striate.figures.montage import as_clips
from striate.figures.style import (
    CELL_COLOR,
    CONTROL_COLOR,
    ENERGY_COLOR,
    MODEL_COLOR,
    add_shared_legend,
    create_axes,
    create_single_axes,
    get_series_style,
    label_axes,
    with_default_axes,
)
from striate.physiology.filter_stack import select_peak_frames
from striate.physiology.measures import FilterMeasures
from striate.physiology.recorded import load_recorded_curves
from striate.physiology.tuning import Tuning

CURVES = {
    "orientation": ("offsets", "orientation from best (degrees)"),
    "phase": ("phases", "phase from best (degrees)"),
    "masking_rescaled": ("offsets", "mask, equal contrast (degrees)"),
    "masking_sum": ("offsets", "mask, plain sum (degrees)"),
    "size": ("radii", "window radius (pixels)"),
    "frequency": ("frequencies", "frequency (cycles/pixel)"),
    "contrast": ("contrasts", "amplitude (image SD)"),
}
"""Each curve of a `Tuning`, with the field that holds its x values and the label of those."""
_SUPPRESSION_CURVES = ("masking_rescaled", "masking_sum", "size", "contrast")
_OCTAVES_FROM_BEST = np.linspace(-2, 2, 41)


def get_curve_axis(tuning: Tuning, name: str) -> np.ndarray:
    """Return the x values of one curve, with angles in degrees."""
    field = CURVES[name][0]
    return np.degrees(getattr(tuning, field)) if field in ("offsets", "phases") else getattr(tuning, field)


def find_strongest(weights: np.ndarray, n: int = 5) -> np.ndarray:
    """Return the indices of the `n` largest magnitudes along the last axis, largest first."""
    return np.argsort(-np.abs(weights), axis=-1, kind="stable")[..., :n]


def _summarize_curves(tuning: Tuning, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return x and the mean and standard deviation over units. Frequency curves are aligned at their peaks first."""
    curves = getattr(tuning, name)
    if name != "frequency":
        return get_curve_axis(tuning, name), curves.mean(axis=0), curves.std(axis=0)
    aligned = np.array(
        [
            np.interp(_OCTAVES_FROM_BEST, np.log2(tuning.frequencies / best), curve, left=np.nan, right=np.nan)
            for best, curve in zip(tuning.preferred_frequency, curves, strict=True)
        ]
    )
    aligned[tuning.silent] = np.nan
    # Each offset is averaged over the responsive units that were probed there, and silent units count as zero.
    is_probed = np.isfinite(aligned).sum(axis=0) > 0.1 * np.sum(~tuning.silent)
    responsive_fraction = np.mean(~tuning.silent)
    mean, mean_square = (responsive_fraction * np.nanmean(aligned[:, is_probed] ** k, axis=0) for k in (1, 2))
    return _OCTAVES_FROM_BEST[is_probed], mean, np.sqrt(np.maximum(mean_square - mean**2, 0))


def _finish_curve_axes(ax: Axes, name: str, recorded: bool) -> None:
    cell = load_recorded_curves().get(name.removesuffix("_rescaled"))
    if recorded and cell is not None:
        marker = "x" if cell.species == "cat" else "+"
        ax.plot(cell.degrees, cell.response, marker, color=CELL_COLOR, label=f"{cell.species} cell")
    if CURVES[name][0] in ("offsets", "phases"):
        ax.set_xticks(np.arange(0, 361, 90) if name == "phase" else np.arange(-90, 91, 45))
    elif name != "frequency":
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:.2g}")
    ax.set_ylim(-0.03, 1.08)
    label_axes(ax, "frequency from best (octaves)" if name == "frequency" else CURVES[name][1], "response / peak")


@with_default_axes(lambda *args, **kwargs: create_axes(2))
def plot_pooling_unit(
    axes: Sequence[Axes], bases: FilterMeasures, weights: np.ndarray, colorbar: bool = True
) -> Sequence[Axes]:
    """Draw a column of Qi & Hu's figure 3: a unit's weights as needles, and its five strongest bases.

    Parameters
    ----------
    axes : sequence of Axes, optional
        Two axes, for the needles and for the bases.
        If it is None or omitted, a new figure is created.
    bases : FilterMeasures
        The result of `measure_filters` for the basis images.
    weights : ndarray of shape (n_bases,)
        The unit's row of `pooling_`.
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
    >>> axes = striate.figures.plot_pooling_unit(striate.measure_filters(sample_gabors(8, 16)), np.arange(8) / 10)
    >>> [text.get_text() for text in axes[1].texts]
    ['0.70', '0.60', '0.50', '0.40', '0.30']
    >>> pyplot.close()
    """
    plot_needles(axes[0], bases.gabors, bases.images.shape[1], weights, colorbar=colorbar)
    strongest = find_strongest(weights, min(5, max(1, int(np.count_nonzero(weights)))))
    plot_patches(
        axes[1], select_peak_frames(bases.clips[strongest]), 5, [f"{weight:.2f}" for weight in weights[strongest]]
    )
    return axes


@with_default_axes(create_single_axes)
def plot_curve(
    ax: Axes,
    name: str,
    tuning: Tuning,
    shuffled: Tuning | None = None,
    energy: Tuning | None = None,
    recorded: bool = True,
) -> Axes:
    """Draw the mean and standard deviation over units of one tuning curve, with controls and a recorded cell.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. If it is None or omitted, a new figure is created.
    name : {"orientation", "phase", "masking_rescaled", "masking_sum", "size", "frequency", "contrast"}
        The curve. Orientation, phase and frequency curves are aligned at each unit's best value.
    tuning : Tuning
        The result of `probe`.
    shuffled : Tuning, optional
        The control with shuffled pooling weights.
    energy : Tuning, optional
        The control of fixed energy units. It is drawn for masking, size and contrast.
    recorded : bool, default=True
        Whether to draw the recorded complex cell, for the curves that have one.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> from striate.physiology.stimuli import compute_energy_responses
    >>> ax = striate.figures.plot_curve("phase", striate.probe(compute_energy_responses, 12))
    >>> [line.get_label() for line in ax.lines]
    ['model', 'cat cell']
    >>> pyplot.close()
    """
    check_choice("name", name, CURVES)
    x, mean, deviation = _summarize_curves(tuning, name)
    ax.fill_between(x, mean - deviation, mean + deviation, color=MODEL_COLOR, alpha=0.15, linewidth=0)
    ax.plot(x, mean, color=MODEL_COLOR, label="model")
    if shuffled is not None:
        ax.plot(*_summarize_curves(shuffled, name)[:2], "--", color=CONTROL_COLOR, label="shuffled")
    if energy is not None and name in _SUPPRESSION_CURVES:
        ax.plot(*_summarize_curves(energy, name)[:2], ":", color=ENERGY_COLOR, label="energy unit")
    _finish_curve_axes(ax, name, recorded)
    return ax


@with_default_axes(lambda *args, **kwargs: create_axes(len(CURVES) + 1))
def plot_tuning(
    axes: Sequence[Axes],
    tuning: Tuning,
    shuffled: Tuning | None = None,
    energy: Tuning | None = None,
    recorded: bool = True,
) -> Sequence[Axes]:
    """Draw Qi & Hu's figure 4, and the other tuning curves, with `plot_curve`.

    Parameters
    ----------
    axes : sequence of Axes, optional
        Three axes for orientation, phase and masking. Four more add the other curves, and an eighth the legend.
        If it is None or omitted, a new figure is created.
    tuning : Tuning
        The result of `probe`.
    shuffled : Tuning, optional
        The control with shuffled pooling weights.
    energy : Tuning, optional
        The control of fixed energy units.
    recorded : bool, default=True
        Whether to draw the recorded complex cells.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> from striate.physiology.stimuli import compute_energy_responses
    >>> striate.figures.plot_tuning(striate.probe(compute_energy_responses, 12))[1].get_xlabel()
    'phase from best (degrees)'
    >>> pyplot.close()
    """
    for ax, name in zip(axes, CURVES, strict=False):
        plot_curve(ax, name, tuning, shuffled, energy, recorded)
    add_shared_legend(axes, len(CURVES))
    return axes


@with_default_axes(lambda *args, **kwargs: create_axes(len(CURVES) + 1))
def plot_tuning_comparison(
    axes: Sequence[Axes], tunings: Mapping[str, Tuning | None], recorded: bool = True
) -> Sequence[Axes]:
    """Overlay the mean tuning curves of several models.

    Parameters
    ----------
    axes : sequence of Axes, optional
        One axes for each of up to seven curves, in the order of `plot_tuning`. An eighth takes the legend.
        If it is None or omitted, a new figure is created.
    tunings : mapping of str to Tuning or None
        The result of `probe` for each model, by label. None skips a model and its colour.
    recorded : bool, default=True
        Whether to draw the recorded complex cells.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> from striate.physiology.stimuli import compute_energy_responses
    >>> energy = striate.probe(compute_energy_responses, 12)
    >>> root = striate.probe(lambda patches: compute_energy_responses(patches) ** 0.5, 12)
    >>> axes = striate.figures.plot_tuning_comparison({"energy": energy, "root energy": root}, recorded=False)
    >>> [line.get_label() for line in axes[0].lines]
    ['energy', 'root energy']
    >>> pyplot.close()
    """
    for ax, name in zip(axes, CURVES, strict=False):
        for index, (label, tuning) in enumerate(tunings.items()):
            if tuning is not None:
                ax.plot(*_summarize_curves(tuning, name)[:2], label=label, **get_series_style(index))
        _finish_curve_axes(ax, name, recorded)
    add_shared_legend(axes, len(CURVES))
    return axes


@with_default_axes(lambda *args, **kwargs: create_axes(2, panel_size=(5, 2.6)))
def plot_eigenfeatures(axes: Sequence[Axes], features: Eigenfeatures, unit: int) -> Sequence[Axes]:
    """Draw Qi & Hu's figure 6: one unit's eigenvalues, and its first seven and last three eigenvectors.

    Parameters
    ----------
    axes : sequence of Axes, optional
        Two axes, for the eigenvalues and for the eigenvectors.
        If it is None or omitted, a new figure is created.
    features : Eigenfeatures
        `study_model(model).units.eigenfeatures`, for a model with pooling weights.
    unit : int
        Index of the unit.

    Returns
    -------
    sequence of Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import striate
    >>> from matplotlib import pyplot
    >>> estimator = striate.SubspaceICA(n_steps=10, batch_size=200, random_state=0)
    >>> study = striate.study_model(striate.ImageModel(estimator, patch_size=4).fit(striate.sample_images()))
    >>> len(striate.figures.plot_eigenfeatures(study.units.eigenfeatures, unit=0)[1].texts)
    10
    >>> pyplot.close()
    """
    values = features.values[unit]
    axes[0].axhline(0, color=CELL_COLOR, linewidth=0.5)
    axes[0].plot(np.arange(1, len(values) + 1), values, ".-", color=MODEL_COLOR, markersize=3)
    label_axes(axes[0], "rank", "eigenvalue")
    labels = [f"{values[rank]:z.2f}" for rank in features.ranks]
    plot_patches(axes[1], select_peak_frames(as_clips(features.images[unit])), len(labels), labels)
    return axes

"""Comparison of a stack of filters, or of a population of units, with recorded cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from striate._records import Record
from striate._validation import check_positive
from striate.io.filter_axes import CANONICAL_AXES, arrange_filters
from striate.physiology.filter_stack import normalize_filters
from striate.physiology.gabors import Gabors, fit_gabors
from striate.physiology.recorded import Distribution, load_filter_distributions, load_unit_distributions
from striate.physiology.spectra import Spectra, measure_spectra
from striate.physiology.tuning import Tuning

PIXELS_PER_DEGREE = 12.0
"""The default scale for comparisons in visual angle: a pixel subtends five minutes of arc."""


@dataclass(frozen=True)
class Comparison(Record):
    """One measure of a model beside its distribution in macaque V1.

    Attributes
    ----------
    values : ndarray
        One value for each filter or unit, in the unit of `reference`. NaN marks an excluded one.
    reference : Distribution
        The recorded histogram: `label`, `unit`, `edges`, `counts`, `median`, `species` and `origin`.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import sample_gabors
    >>> comparison = striate.measure_filters(sample_gabors(10, 16)).comparisons["length"]
    >>> comparison.n_left_out, comparison.reference.unit
    (0, 'minutes of arc')
    """

    values: np.ndarray
    reference: Distribution

    @property
    def n_left_out(self) -> int:
        """Number of excluded filters or units."""
        return int(np.isnan(self.values).sum())

    @property
    def median(self) -> float:
        """Median of the included values, or NaN if there are none."""
        return float(np.nanmedian(self.values)) if self.n_left_out < len(self.values) else np.nan

    @property
    def distance(self) -> float:
        """Wasserstein distance from the values to the cells, in the measure's unit or, on a log axis, in octaves."""
        return self.reference.compute_distance(self.values)


@dataclass(frozen=True)
class FilterMeasures(Record):
    """The result of `measure_filters`.

    Attributes
    ----------
    images : ndarray of shape (n_filters, size, size)
        The spatial profiles that were measured. For a grey filter of one frame it is the filter of `clips`.
    gabors : Gabors
        The Gabor fits.
    spectra : Spectra
        The spectral peaks and bandwidths.
    comparisons : dict of str to Comparison
        Each measure beside macaque simple cells. Filters with a Gabor R² under 0.7 are excluded.
    pixels_per_degree : float
        The scale that the comparisons assume.
    clips : ndarray of shape (n_filters, n_frames, size, size, n_channels)
        The filters without their background level, each scaled to a largest magnitude of 1.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import sample_gabors
    >>> list(striate.measure_filters(sample_gabors(10, 16)).comparisons)[:3]
    ['frequency_bandwidth', 'orientation_bandwidth', 'length']
    """

    images: np.ndarray
    gabors: Gabors
    spectra: Spectra
    comparisons: dict[str, Comparison]
    pixels_per_degree: float
    clips: np.ndarray

    def to_table(self) -> dict[str, np.ndarray]:
        """Return a row for each filter: its Gabor fit, and its spectrum in the columns named "spectrum_..."."""
        spectra = {f"spectrum_{name}": values for name, values in self.spectra.to_table().items()}
        return self.gabors.to_table() | spectra


def measure_filters(
    filters: Any, pixels_per_degree: float = PIXELS_PER_DEGREE, *, axes: str | None = None
) -> FilterMeasures:
    """Fit Gabors to filters, measure their spectra, and compare each measure with macaque simple cells.

    Parameters
    ----------
    filters : array-like of shape (n_filters, size, size)
        Square filters of any scale and background level. Colour filters have shape (n_filters, 3, size, size) or
        (n_filters, size, size, 3); their strongest colour component is measured, in their strongest frame.
    pixels_per_degree : float, default=12
        The scale assumed for lengths in minutes of arc and frequencies in cycles per degree.
    axes : str, optional
        The order of the axes, from N (filters), T (frames), Y, X and C (colour), such as "NYXC" or "NTYX". It is
        needed for grey frames, and for 3×3 colour filters unless they are in PyTorch's order, "NCYX".

    Returns
    -------
    FilterMeasures
        The fits, the spectra and a `Comparison` for each measure.

    References
    ----------
    De Valois, Albrecht & Thorell (1982). Spatial frequency selectivity of cells in macaque visual cortex.
    Vision Research 22:545-559.

    Examples
    --------
    >>> import striate
    >>> import numpy as np
    >>> y, x = np.mgrid[-16:16, -16:16]
    >>> measures = striate.measure_filters([np.exp(-(x**2 + y**2) / 18) * np.sin(2 * np.pi * 0.2 * x)])
    >>> round(measures.comparisons["peak_frequency"].median, 1)
    2.4
    """
    scale = check_positive("pixels_per_degree", pixels_per_degree)
    clips = arrange_filters(filters, axes)
    gabors = fit_gabors(clips, axes=CANONICAL_AXES)
    spectra = measure_spectra(clips, axes=CANONICAL_AXES)
    values = {
        "frequency_bandwidth": spectra.frequency_bandwidth,
        "orientation_bandwidth": spectra.orientation_bandwidth,
        "length": gabors.length * 60 / scale,
        "aspect_ratio": gabors.aspect_ratio,
        "peak_frequency": spectra.frequency * scale,
        # The cells' angle is that of the stripes, anticlockwise from horizontal; rows run downward.
        "orientation": (90 - np.degrees(spectra.orientation) + 22.5) % 180 - 22.5,
        "nx": gabors.nx,
        "ny": gabors.ny,
    }
    comparisons = {
        name: Comparison(np.where(gabors.good, values[name], np.nan), reference)
        for name, reference in load_filter_distributions().items()
    }
    stack = normalize_filters(clips, CANONICAL_AXES)
    return FilterMeasures(stack.images, gabors, spectra, comparisons, scale, stack.clips)


def get_measured_frequencies(tuning: Tuning) -> np.ndarray:
    """Return the preferred frequencies, with NaN for silent units and for those at an end of the grid."""
    return np.where(tuning.silent | tuning.frequency_at_limit, np.nan, tuning.preferred_frequency)


def compare_tuning(
    tuning: Tuning, kind: str = "complex", pixels_per_degree: float = PIXELS_PER_DEGREE
) -> dict[str, Comparison]:
    """Compare each tuning index with macaque V1 cells.

    Silent units are included, except in the peak frequency. That measure also excludes units whose best
    frequency is at an end of the probed grid.

    Parameters
    ----------
    tuning : Tuning
        The result of `probe`.
    kind : {"complex", "simple"}, default="complex"
        The class of recorded cells.
    pixels_per_degree : float, default=12
        The scale assumed for frequencies in cycles per degree.

    Returns
    -------
    dict of str to Comparison
        The keys are "circular_variance", "half_width_ringach", "orthogonal", "peak_frequency" and
        "suppression_index".

    References
    ----------
    Ringach, Shapley & Hawken (2002). Orientation selectivity in macaque V1: diversity and laminar dependence.
    J Neurosci 22:5639-5651.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import compute_energy_responses
    >>> comparisons = striate.compare_tuning(striate.probe(compute_energy_responses, size=16))
    >>> round(comparisons["circular_variance"].reference.median, 2)
    0.66
    """
    frequencies = get_measured_frequencies(tuning) * check_positive("pixels_per_degree", pixels_per_degree)
    return {
        name: Comparison(frequencies if name == "peak_frequency" else getattr(tuning, name), reference)
        for name, reference in load_unit_distributions(kind).items()
    }

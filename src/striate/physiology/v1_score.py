"""The similarity of a population to macaque V1, on the 15 grating properties of Marques et al. (2021)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from striate._records import Record, collect_columns
from striate._validation import check_count, check_positive, resolve_seed
from striate.exceptions import InvalidInputError
from striate.physiology.measures import Comparison
from striate.physiology.recorded import Distribution, create_distribution
from striate.physiology.recorder import ResponseFunction, ResponseRecorder
from striate.physiology.v1_properties import measure_properties
from striate.physiology.v1_stimuli import GratingResponses, load_protocol, record_grating_sets

DEPARTURES = (
    "Only the 15 grating properties are scored, not the seven texture properties.",
    "Stimuli are centred on each unit's receptive field instead of discarding off-centre units. Units with nearby "
    "receptive fields share a stimulus position.",
    "Stimuli are cropped to the patch, and their phase is measured from its centre.",
    "A grating above the Nyquist frequency is shown as a blank.",
    "With several magnifications, the units of all of them are pooled into one population.",
)
"""How `score_v1` differs from the official protocol. Because of these, its result is not a Brain-Score."""

_RINGACH = "Ringach, Shapley & Hawken 2002"
_SCHILLER = "Schiller, Finlay & Volman 1976"
_CAVANAUGH = "Cavanaugh, Bair & Movshon 2002"
# Label, unit, source, and whether the bins are logarithmic.
_DESCRIPTIONS = {
    "Ringach2002-circular_variance": ("circular variance", "", _RINGACH, False),
    "Ringach2002-or_bandwidth": ("orientation half-width", "degrees", _RINGACH, False),
    "Ringach2002-orth_pref_ratio": ("orthogonal / preferred", "", _RINGACH, False),
    "Ringach2002-or_selective": ("orientation selective", "0 or 1", _RINGACH, False),
    "Ringach2002-cv_bandwidth_ratio": ("CV / half-width", "1/degree", _RINGACH, True),
    "Ringach2002-opr_cv_diff": ("orthogonal ratio − CV", "", _RINGACH, False),
    "Ringach2002-modulation_ratio": ("modulation ratio", "F1/F0", _RINGACH, False),
    "Ringach2002-max_dc": ("maximum rate", "spikes/s", _RINGACH, True),
    "DeValois1982-pref_or": ("preferred orientation", "degrees", "De Valois, Yund & Hepler 1982", False),
    "DeValois1982-peak_sf": ("peak frequency", "cycles/degree", "De Valois, Albrecht & Thorell 1982", True),
    "Schiller1976-sf_selective": ("frequency selective", "0 or 1", _SCHILLER, False),
    "Schiller1976-sf_bandwidth": ("lower / upper cutoff", "%", _SCHILLER, False),
    "Cavanaugh2002-surround_suppression_index": ("suppression index", "", _CAVANAUGH, False),
    "Cavanaugh2002-grating_summation_field": ("summation field", "degrees", _CAVANAUGH, True),
    "Cavanaugh2002-surround_diameter": ("surround diameter", "degrees", _CAVANAUGH, True),
}
_MAX_EMPTY_FRACTION = 0.1


@dataclass(frozen=True)
class V1Score(Record):
    """The result of `score_v1`. A score of 1 is as similar to macaque V1 as a resample of the recorded cells.

    Attributes
    ----------
    score : float
        Mean of `groups`.
    properties : dict of str to float
        Similarity on each of the 15 properties, divided by its ceiling and capped at 1.
    intervals : dict of str to (float, float)
        Central 95% of each property's 1,000 bootstrap draws, on the scale of `properties`.
    groups : dict of str to float
        Mean of `properties` within each of the six groups.
    comparisons : dict of str to Comparison
        The values of the responsive units, beside the recorded histogram, for each property.
    pixels_per_degree : tuple of float
        The magnifications at which the units were measured.
    n_units : int
        Size of the population, counting each unit once for each magnification.
    n_responsive : int
        Number of those units that respond to the orientation set.
    centering_error : float
        Median distance from a unit's receptive field to the centre of its stimuli, in degrees. The official
        protocol allows at most 0.15.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import compute_energy_responses
    >>> from striate.physiology.v1_score import score_v1
    >>> result = score_v1(compute_energy_responses, size=16)
    >>> len(result.properties), result.n_responsive
    (15, 4)
    """

    score: float
    properties: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    groups: dict[str, float]
    comparisons: dict[str, Comparison]
    pixels_per_degree: tuple[float, ...]
    n_units: int
    n_responsive: int
    centering_error: float

    def to_table(self) -> dict[str, np.ndarray]:
        """Convert the scores to columns, which `pandas.DataFrame` accepts.

        Returns
        -------
        dict of str to ndarray
            A row for each property, with the columns "property", "score", "interval_low" and "interval_high".
        """
        return collect_columns(
            [
                {"property": name, "score": self.properties[name], "interval_low": low, "interval_high": high}
                for name, (low, high) in self.intervals.items()
            ]
        )


@cache
def load_property_distributions() -> dict[str, Distribution]:
    """Load the recorded histogram of each property."""
    properties = load_protocol()["properties"]
    return {
        name: create_distribution(label, unit, properties[name]["bin_edges"], properties[name]["counts"], origin, log)
        for name, (label, unit, origin, log) in _DESCRIPTIONS.items()
    }


def draw_similarities(name: str, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the unceiled Kolmogorov-Smirnov similarity of bootstrap draws of `values` to the cells of a property.

    Each draw has as many units as there were cells, missing values (NaN) included. Draws that contain only missing
    values are dropped; if over a tenth are, the result is a single 0.
    """
    protocol = load_protocol()
    reference = load_property_distributions()[name]
    if not np.isfinite(values).any():
        return np.zeros(1)
    measured_fraction = np.isfinite(values).mean()
    # Resampling units and then binning them is a multinomial draw over the bins and "missing".
    probabilities = np.append(measured_fraction * reference.compute_fractions(values), 1 - measured_fraction)
    n_cells = protocol["properties"][name]["n_cells_drawn"]
    counts = rng.multinomial(n_cells, probabilities, protocol["bootstrap_draws"])[:, :-1]
    is_empty = ~counts.any(axis=1)
    if is_empty.mean() > _MAX_EMPTY_FRACTION:
        return np.zeros(1)
    cumulative = counts[~is_empty].cumsum(axis=1)
    cell_cdf = reference.counts.cumsum() / reference.counts.sum()
    distances = np.abs(cumulative / cumulative[:, -1:] - cell_cdf).max(axis=1)
    return np.maximum(1 - distances / max(1 - cell_cdf[0], cell_cdf[-2]), 0)


def _score_units(recordings: Mapping[float, GratingResponses], units: Any, seed: int) -> V1Score:
    """Pool `units` over the magnifications, which are the keys of `recordings`, and score them."""
    parts = list(recordings.values())
    baseline = np.concatenate([part.baseline[units] for part in parts])
    responses = {name: np.concatenate([part.by_set[name][units] for part in parts]) for name in parts[0].by_set}
    values = measure_properties(baseline, responses)
    rng = np.random.default_rng(seed)
    properties = {}
    intervals = {}
    by_group: dict[str, list[float]] = {}
    for name, entry in load_protocol()["properties"].items():
        draws = draw_similarities(name, values[name], rng) / entry["ceiling"]
        low, high = np.minimum(np.percentile(draws, [2.5, 97.5]), 1).tolist()
        properties[name] = min(float(draws.mean()), 1.0)
        intervals[name] = (min(low, properties[name]), max(high, properties[name]))
        by_group.setdefault(entry["group"], []).append(properties[name])
    groups = {group: float(np.mean(scores)) for group, scores in by_group.items()}
    return V1Score(
        score=float(np.mean(list(groups.values()))),
        properties=properties,
        intervals=intervals,
        groups=groups,
        comparisons={name: Comparison(values[name], cells) for name, cells in load_property_distributions().items()},
        pixels_per_degree=tuple(recordings),
        n_units=len(baseline),
        n_responsive=len(values["Ringach2002-max_dc"]),
        centering_error=float(np.median([part.centering_error[units] for part in parts])),
    )


def score_populations(
    recorder: ResponseRecorder,
    populations: Mapping[str, Any],
    pixels_per_degree: float | Sequence[float],
    max_positions: int,
    random_state: Any = 0,
) -> dict[str, V1Score]:
    """Score several populations from one recording. `populations` maps a name to an index into the units."""
    scales = [check_positive("pixels_per_degree", scale) for scale in np.ravel(pixels_per_degree).tolist()]
    if not scales:
        raise InvalidInputError(f"pixels_per_degree must contain at least one value, got {pixels_per_degree!r}.")
    max_positions = check_count("max_positions", max_positions)
    seed = resolve_seed(random_state)
    recordings = {scale: record_grating_sets(recorder, scale, max_positions) for scale in dict.fromkeys(scales)}
    return {name: _score_units(recordings, units, seed) for name, units in populations.items()}


def score_v1(
    respond: ResponseFunction,
    size: int,
    pixels_per_degree: float | Sequence[float] = 12,
    *,
    amplitude: float = 1,
    rectify: str | None = "half",
    max_positions: int = 64,
    random_state: Any = 0,
) -> V1Score:
    """Score a population of units against macaque V1 on the 15 grating properties of Marques et al. (2021).

    Responses are rectified and mapped to spike rates, so their scale and baseline do not matter. The protocol is
    adapted to functions of patches (`DEPARTURES` lists how), so the result is not a Brain-Score.

    Parameters
    ----------
    respond : callable
        Maps patches of shape (n, size, size) to responses of shape (n, n_units). A blank patch is all zeros.
    size : int
        Side of a patch, in pixels.
    pixels_per_degree : float or sequence of float, default=12
        The magnification. With several, the units measured at each are pooled into one population.
    amplitude : float, default=1
        Amplitude of a full-contrast grating. 1 is the standard deviation of an image in `sample_patches`.
    rectify : {"half", "abs", None}, default="half"
        How to convert signed responses to rates. With None, a negative response is an error.
    max_positions : int, default=64
        Most stimulus positions at each magnification. Positions are added until every receptive field is within
        0.15° of one, and each costs up to 5,568 patches.
    random_state : int, Generator or None, default=0
        Seed of the bootstrap.

    Returns
    -------
    V1Score
        The overall score, and each property's score, bootstrap interval and values.

    References
    ----------
    Marques, Schrimpf & DiCarlo (2021). Multi-scale hierarchical neural network models that bridge from single neurons
    in the primate primary visual cortex to object recognition behavior. bioRxiv 10.1101/2021.03.01.433495.

    Examples
    --------
    >>> from striate.physiology.stimuli import sample_gabors
    >>> from striate.physiology.v1_score import score_v1
    >>> filters = sample_gabors(20, 16).reshape(20, -1)
    >>> result = score_v1(lambda patches: patches.reshape(-1, 256) @ filters.T, size=16)
    >>> round(result.properties["Ringach2002-or_selective"], 1)
    1.0
    """
    recorder = ResponseRecorder(respond, size, amplitude, rectify)
    return score_populations(recorder, {"all": slice(None)}, pixels_per_degree, max_positions, random_state)["all"]

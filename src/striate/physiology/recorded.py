"""Histograms and curves of recorded V1 cells, and distances to them. `data/README.md` lists the sources."""

import json
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from striate._records import Record
from striate._validation import check_choice

_N_QUANTILES = 2000


@dataclass(frozen=True)
class Distribution(Record):
    """A histogram of one measure over macaque V1 cells."""

    label: str
    unit: str
    edges: np.ndarray
    counts: np.ndarray
    origin: str
    """The paper that the cells come from."""
    logarithmic: bool = False
    """Whether the bins have equal ratios. Distances are then in octaves."""
    species: str = "macaque"
    fine_counts: np.ndarray | None = None
    """Counts in narrower, equal bins over the same range, where the source allows them."""
    exact_median: float | None = None

    @property
    def axis_label(self) -> str:
        """The measure's name and unit."""
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def median(self) -> float:
        """The cells' median, interpolated within its bin unless the source gives it."""
        if self.exact_median is not None:
            return self.exact_median
        median = float(self._compute_quantiles(np.array(0.5)))
        return 2**median if self.logarithmic else median

    def to_table(self) -> dict[str, np.ndarray]:
        """Return a row for each bin."""
        return {"low": self.edges[:-1].copy(), "high": self.edges[1:].copy(), "count": self.counts.copy()}

    def compute_fractions(self, values: np.ndarray) -> np.ndarray:
        """Return the fraction of the finite `values` in each bin. Values out of range count in the end bins."""
        clipped = np.clip(values[np.isfinite(values)], self.edges[0], self.edges[-1])
        return np.histogram(clipped, self.edges)[0] / max(len(clipped), 1)

    def compute_distance(self, values: np.ndarray) -> float:
        """Return the Wasserstein distance from the finite `values` to the cells, or NaN if there are none.

        The values are neither binned nor clipped. The cells are spread uniformly within each bin.
        """
        values = values[np.isfinite(values)]
        if self.logarithmic:
            values = np.log2(values[values > 0])
        if not len(values):
            return np.nan
        # In one dimension the distance is the mean absolute difference between the quantile functions.
        repeated = np.repeat(np.sort(values), -(-_N_QUANTILES // len(values)))
        levels = (np.arange(len(repeated)) + 0.5) / len(repeated)
        return float(np.mean(np.abs(repeated - self._compute_quantiles(levels))))

    def _compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Invert the cumulative histogram. The result is in octaves if the bins are logarithmic."""
        edges = np.log2(self.edges) if self.logarithmic else self.edges
        counts = self.counts
        if self.fine_counts is not None:
            counts = self.fine_counts
            edges = np.linspace(edges[0], edges[-1], len(counts) + 1)
        return np.interp(levels * counts.sum(), np.append(0, np.cumsum(counts)), edges)


@dataclass(frozen=True)
class Curve(Record):
    """A tuning curve of one recorded complex cell, relative to its maximum, with its preferred stimulus at 0°."""

    degrees: np.ndarray
    response: np.ndarray
    species: str
    origin: str

    def compute_distance(self, degrees: np.ndarray, response: np.ndarray, period: float) -> float:
        """Return the root-mean-square difference from a model's periodic curve, at the recorded points."""
        return float(np.sqrt(np.mean((np.interp(self.degrees, degrees, response, period=period) - self.response) ** 2)))


def read_data_file(name: str) -> Any:
    """Parse one of the JSON files that ship in `data/`."""
    return json.loads((files("striate.physiology") / "data" / name).read_text(encoding="utf-8"))


def create_distribution(
    label: str, unit: str, edges: Any, counts: Any, origin: str, logarithmic: bool = False
) -> Distribution:
    """Build a `Distribution` from lists of bin edges and counts."""
    return Distribution(label, unit, np.array(edges, float), np.array(counts, float), origin, logarithmic)


def _load_peak_frequencies(kind: str) -> Distribution:
    entry = read_data_file("histograms.json")["devalois1982b"]["peak_spatial_frequency"]
    counts = np.add(entry["counts_by_group"][f"{kind}_foveal"], entry["counts_by_group"][f"{kind}_parafoveal"])
    origin = f"De Valois, Albrecht & Thorell 1982, {counts.sum()} {kind} cells"
    return create_distribution("peak frequency", "cycles/degree", entry["bin_edges"], counts, origin, logarithmic=True)


@cache
def load_filter_distributions() -> dict[str, Distribution]:
    """Load the distributions of the shapes of simple cells' receptive fields."""
    plotted = read_data_file("qi_hu_2014_figures.json")["simple_cells_percent"]
    histograms = read_data_file("histograms.json")
    orientations = histograms["devalois1982a"]["preferred_orientation"]
    shapes = histograms["ringach2002b"]["nx_ny_joint"]

    def load_plotted(key: str, label: str, unit: str) -> Distribution:
        entry = plotted[key]
        edges = entry["first_edge"] + entry["step"] * np.arange(len(entry["percent"]) + 1)
        origin = "De Valois, Albrecht & Thorell 1982, model-read from Qi & Hu's figure 2"
        return create_distribution(label, unit, edges, entry["percent"], origin)

    def load_marginal(name: str, label: str, summed_axis: int) -> Distribution:
        counts = np.sum(shapes["counts"], summed_axis)
        return create_distribution(label, "cycles", shapes[f"{name}_bin_edges"], counts, "Ringach 2002", True)

    return {
        "frequency_bandwidth": load_plotted("frequency_bandwidth_octaves", "frequency bandwidth", "octaves"),
        "orientation_bandwidth": load_plotted("orientation_bandwidth_deg", "orientation bandwidth", "degrees"),
        "length": load_plotted("length_arcmin", "length", "minutes of arc"),
        "aspect_ratio": load_plotted("aspect_ratio", "aspect ratio", ""),
        "peak_frequency": _load_peak_frequencies("simple"),
        "orientation": create_distribution(
            "stripe orientation",
            "degrees",
            orientations["bin_edges"],
            orientations["counts"],
            "De Valois, Yund & Hepler 1982",
        ),
        "nx": load_marginal("nx", "width nx", summed_axis=1),
        "ny": load_marginal("ny", "length ny", summed_axis=0),
    }


@cache
def load_unit_distributions(kind: str = "complex") -> dict[str, Distribution]:
    """Load the distributions of the tuning indices of "complex" cells (F1/F0 < 1) or "simple" cells."""
    check_choice("kind", kind, ("complex", "simple"))
    histograms = read_data_file("histograms.json")
    surround = histograms["cavanaugh2002a"]["surround_suppression_index"]

    def load_ringach(key: str, label: str, unit: str, n_bins: int) -> Distribution:
        entry = histograms["ringach2002a"][key]
        fine_counts = np.array(entry["counts_by_group"][kind], float)
        origin = f"Ringach, Shapley & Hawken 2002, {fine_counts.sum():.0f} {kind} cells"
        edges = np.linspace(entry["range"][0], entry["range"][1], n_bins + 1)
        coarse = create_distribution(label, unit, edges, fine_counts.reshape(n_bins, -1).sum(axis=1), origin)
        return replace(coarse, fine_counts=fine_counts, exact_median=entry["median_by_group"][kind])

    return {
        "circular_variance": load_ringach("circular_variance", "circular variance", "", 10),
        "half_width_ringach": load_ringach("half_width", "half-width at 1/√2", "degrees", 18),
        "orthogonal": load_ringach("orthogonal_ratio", "orthogonal response", "", 10),
        "peak_frequency": _load_peak_frequencies(kind),
        "suppression_index": create_distribution(
            "suppression index",
            "",
            surround["bin_edges"][:7],
            surround["counts"][:6],
            "Cavanaugh, Bair & Movshon 2002, 190 cells of both kinds",
        ),
    }


@cache
def load_recorded_curves() -> dict[str, Curve]:
    """Load the "orientation", "phase" and "masking" curves that Qi & Hu's figure 4 shows."""
    cells = read_data_file("qi_hu_2014_figures.json")["complex_cells"]
    # The plot starts at an arbitrary phase and repeats that point at 360°. Model curves start at their best phase.
    period = np.array(cells["phase"]["response"][:-1])
    cells["phase"]["response"] = np.roll(period, -period.argmax())
    cells["phase"]["deg"] = cells["phase"]["step_deg"] * np.arange(len(period))
    sources = {
        "orientation": ("macaque", "Jones, Wang & Sillito 2002"),
        "phase": ("cat", "Movshon, Thompson & Tolhurst 1978"),
        "masking": ("cat", "Bonds 1989"),
    }
    return {
        name: Curve(
            np.array(cells[name]["deg"], float),
            np.array(cells[name]["response"]),
            species,
            f"{paper}, model-read from Qi & Hu's figure 4",
        )
        for name, (species, paper) in sources.items()
    }


def load_published_model() -> dict[str, Any]:
    """Load the values that Qi & Hu's figures show for their own model, model-read from the plots."""
    return read_data_file("qi_hu_2014_figures.json")["published_model"]

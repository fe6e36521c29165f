"""The sections that present the V1 score."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from striate import figures
from striate.evaluation.populations import PopulationScore
from striate.physiology.v1_score import DEPARTURES, V1Score, load_property_distributions
from striate.report.layout import Layout
from striate.report.page import Section
from striate.report.references import V1_SCORE_SOURCES
from striate.report.table import Table

CONTROL_NOTE = (
    "“Shuffled weights” gives each unit's pooling weights to random bases. “Random bases” also replaces the bases by "
    "random ones. Only the lead over these controls is due to learning; the rest comes from the architecture and the "
    "preprocessing."
)


def describe_score(name: str, population: PopulationScore) -> str:
    """Return one sentence that gives a population's score and those of its controls."""
    controls = [f"{result.score:.2f} with {label}" for label, result in population.variants.items()][1:]
    against = f", against {' and '.join(controls)}" if controls else ""
    return f"The V1 score of the {name} is {population.model.score:.2f}{against}."


def build_property_section(scores: Mapping[str, V1Score]) -> Section:
    """Build the model-against-macaque histogram of each property."""

    def draw(layout: Layout) -> Figure:
        figure, axes = layout.create_axes(len(load_property_distributions()) + 1, 4, 0.68)
        figures.plot_v1_properties(axes, scores)
        return figure

    caption = (
        "The 15 grating properties of Marques et al. (2021). Grey is macaque V1, and each line is the responsive "
        "units of one population. A title gives the populations' scores in the order of the legend; 1 is as similar "
        "as a resample of the recorded cells. CV is circular variance. A unit that is even in contrast has F1/F0 = 0 "
        "by symmetry, even if it is sensitive to phase. The result is not a Brain-Score, because the protocol differs "
        f"from the official one. {' '.join(DEPARTURES)}"
    )
    return Section("v1-properties", "The properties of the V1 score", caption, draw, references=V1_SCORE_SOURCES)


def build_score_summary(scores: Mapping[str, PopulationScore]) -> Section:
    """Tabulate the score of each population and of its controls."""
    columns = ["population", "pixels/degree", "V1 score", "shuffled weights", "random bases"]
    columns += ["responsive units", "centring error (degrees)"]
    rows = [
        [
            name,
            ", ".join(f"{scale:g}" for scale in population.model.pixels_per_degree),
            population.model.score,
            population.shuffled and population.shuffled.score,
            population.random and population.random.score,
            f"{population.model.n_responsive} of {population.model.n_units}",
            population.model.centering_error,
        ]
        for name, population in scores.items()
    ]
    caption = (
        "The score is the mean over six groups of properties. The inferred code is the model's own response. Linear "
        "units are half-rectified first-layer filters, and energy units are the square root of their pooled squares. "
        f"{CONTROL_NOTE} A unit is counted once at each scale. The centring error is the median distance from a "
        "receptive field to the centre of its stimuli; the official protocol allows at most 0.15°."
    )
    table = Table("v1-score", columns, rows)
    return Section("v1-score", "The V1 score in numbers", caption, table=table, references=V1_SCORE_SOURCES)


def build_interval_section(scores: Mapping[str, PopulationScore]) -> Section:
    """Tabulate each property's score and bootstrap interval, for each population."""

    def format_interval(result: V1Score, name: str) -> str:
        return "{:.2f} ({:.2f}–{:.2f})".format(result.properties[name], *result.intervals[name])

    rows = [
        [cells.label, *(format_interval(population.model, name) for population in scores.values()), cells.origin]
        for name, cells in load_property_distributions().items()
    ]
    caption = (
        "Each property's score, with the central 95% of 1,000 bootstrap draws. A draw has as many units as there were "
        "recorded cells. The CSV file v1-properties also gives the controls."
    )
    table = Table("v1-intervals", ["property", *scores, "recordings"], rows)
    return Section("v1-intervals", "The V1 score by property", caption, table=table, references=V1_SCORE_SOURCES)


def build_property_table(scores: Mapping[str, PopulationScore]) -> Table:
    """Tabulate every property of every population and control."""
    rows = [
        [label, variant, name, score, *result.intervals[name]]
        for label, population in scores.items()
        for variant, result in population.variants.items()
        for name, score in result.properties.items()
    ]
    return Table("v1-properties", ["population", "variant", "property", "score", "interval_low", "interval_high"], rows)

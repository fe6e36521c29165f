"""Figure sizes and fonts for the page and for the columns of a journal."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MILLIMETERS_PER_INCH = 25.4
_TRUETYPE = 42
_CHARACTER_WIDTH = 0.5
"""Mean width of a character, relative to the font size."""


@dataclass(frozen=True)
class Layout:
    """The width of a figure, in inches, and the size of its text, in points."""

    width: float
    font_size: float
    is_narrow: bool = False
    """Whether rows hold half as many panels, which keeps the panels' size relative to the text."""

    def apply_style(self) -> AbstractContextManager[Any]:
        """Return the Matplotlib settings that must be active while a figure is drawn and while it is saved."""
        scale = self.font_size / 10
        return rc_context(
            {
                "font.size": self.font_size,
                "lines.linewidth": 1.4 * scale,
                "lines.markersize": 5 * scale,
                "axes.linewidth": 0.8 * scale,
                "axes.titley": 1.0,  # Automatic placement measures every tick label at every draw.
                "pdf.fonttype": _TRUETYPE,
                "savefig.bbox": "standard",
            }
        )

    def wrap_labels(self, figure: Figure) -> None:
        """Move the unit of each long x label to a second line, where the label would be wider than its panel."""
        for ax in figure.axes:
            label = ax.get_xlabel()
            panel_points = 72 * self.width * ax.get_position().width
            if len(label) * _CHARACTER_WIDTH * self.font_size > panel_points:
                ax.xaxis.label.set_text(label.replace(" (", "\n("))

    def count_columns(self, columns: int) -> int:
        """Return the number of panels in a row, given that of a full-width figure."""
        return max(1, columns // 2) if self.is_narrow else columns

    def create_figure(self, aspect: float) -> Figure:
        """Return an empty figure whose height is `aspect` times its width. It is not registered with pyplot."""
        return Figure(figsize=(self.width, aspect * self.width), layout="constrained")

    def create_cells(self, count: int, columns: int, aspect: float) -> tuple[Figure, list[Any]]:
        """Return a figure and `count` grid cells in rows. A cell's height is `aspect` times its width."""
        columns = self.count_columns(columns)
        rows = -(-count // columns)
        figure = self.create_figure(aspect * rows / columns)
        grid = figure.add_gridspec(rows, columns)
        return figure, [grid[index] for index in range(count)]

    def create_axes(self, count: int, columns: int, aspect: float) -> tuple[Figure, list[Axes]]:
        """Return a figure with one axes in each cell of `create_cells`."""
        figure, cells = self.create_cells(count, columns, aspect)
        return figure, [figure.add_subplot(cell) for cell in cells]

    def create_stacks(
        self, count: int, columns: int, aspect: float, height_ratios: Sequence[float]
    ) -> tuple[Figure, list[list[Axes]]]:
        """Return a figure with `count` vertical stacks of axes. One flat grid gives them all the same width."""
        columns = self.count_columns(columns)
        rows = -(-count // columns)
        depth = len(height_ratios)
        figure = self.create_figure(aspect * rows / columns)
        grid = figure.add_gridspec(rows * depth, columns, height_ratios=list(height_ratios) * rows)
        cells = (divmod(index, columns) for index in range(count))
        return figure, [
            [figure.add_subplot(grid[row * depth + k, column]) for k in range(depth)] for row, column in cells
        ]


PAGE_LAYOUT = Layout(11, 10)
COLUMN_LAYOUTS = {
    "single": Layout(89 / _MILLIMETERS_PER_INCH, 7, is_narrow=True),
    "double": Layout(183 / _MILLIMETERS_PER_INCH, 7),
}

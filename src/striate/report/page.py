"""A page as data, and its HTML, figure and CSV files."""

import base64
import html
import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from striate._records import Record, collect_columns
from striate._validation import check_choice
from striate.io.files import PathLike, expand_path, write_atomically
from striate.io.outputs import PNG_SOFTWARE
from striate.report.layout import COLUMN_LAYOUTS, PAGE_LAYOUT, Layout
from striate.report.references import merge_references
from striate.report.table import Table
from striate.runtime.processes import run_in_processes
from striate.version import __version__

FIGURE_FORMATS = ("pdf", "svg", "png")
_PAGE_DPI = 130
_PRINT_DPI = 300
_FRAME_HEIGHT = 800


@dataclass(frozen=True)
class Section(Record):
    """A heading over a figure, a table or the unit explorer, with a caption that explains how to read it."""

    name: str
    """The HTML anchor, and the stem of the figure's file."""
    title: str
    caption: str
    draw: Callable[[Layout], Figure] | None = None
    """Draws the section's figure at any width."""
    table: Table | None = None
    explorer: dict[str, Any] | None = None
    references: Sequence[str] = ()
    """The papers and data that the section uses."""
    animation: bytes | None = None
    """An animated PNG file, which the HTML page shows above the figure."""

    def to_table(self) -> dict[str, np.ndarray]:
        """Return the columns of the section's table, or none if it has no table."""
        return self.table.to_table() if self.table else {}

    def create_figure(self, layout: Layout = PAGE_LAYOUT) -> Figure:
        """Draw the figure in the style of `layout`."""
        assert self.draw is not None
        with layout.apply_style():
            figure = self.draw(layout)
        layout.wrap_labels(figure)
        return figure

    def render_figure(self, layout: Layout, suffix: str, dpi: int) -> bytes:
        """Return the contents of the figure's file."""
        buffer = io.BytesIO()
        metadata = {"Software": PNG_SOFTWARE} if suffix == "png" else None
        with layout.apply_style():
            self.create_figure(layout).savefig(buffer, format=suffix, dpi=dpi, metadata=metadata)
        return buffer.getvalue()

    def render_page_image(self) -> bytes:
        """Return the PNG file that the HTML page shows. Unlike `savefig`, this draws the figure only once."""
        with PAGE_LAYOUT.apply_style():
            figure = self.create_figure()
            figure.set_dpi(_PAGE_DPI)
            canvas = FigureCanvasAgg(figure)
            canvas.draw()
        buffer = io.BytesIO()
        Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").save(buffer, "png", compress_level=2)
        return buffer.getvalue()


@dataclass(frozen=True)
class Page(Record):
    """A report, as `model_page` and `comparison_page` build it. A notebook displays it.

    Attributes
    ----------
    title : str
        The heading.
    lead : sequence of str
        The main findings, one paragraph each.
    sections : sequence of Section
        The figures and tables, each with a `name`, a `title` and a `caption`. A first section named "overview"
        is shown above the findings.
    measurements : sequence of Table
        Long tables, which the page offers as CSV and does not show.
    subtitle : str
        What was measured, and on which images.

    Examples
    --------
    >>> import striate
    >>> from striate.physiology.stimuli import sample_gabors
    >>> page = striate.model_page(striate.study_model(sample_gabors(8, 10)))
    >>> len(page.lead), page.sections[0].name
    (3, 'overview')
    >>> page.save_tables("tables")
    """

    title: str
    lead: Sequence[str]
    sections: Sequence[Section]
    measurements: Sequence[Table] = field(default_factory=list)
    subtitle: str = ""

    @property
    def references(self) -> list[str]:
        """The papers and data that the sections use, in alphabetical order."""
        return merge_references(reference for section in self.sections for reference in section.references)

    def to_html(self) -> str:
        """Render the page.

        Returns
        -------
        str
            One HTML document that needs no other file and no network.
        """
        return self._render_html(is_embedded=False)

    def _render_html(self, is_embedded: bool) -> str:
        environment = jinja2.Environment(loader=jinja2.PackageLoader("striate.report"), autoescape=True)
        environment.filters |= {"cell": format_cell, "png": partial(encode_data_uri, "image/png"), "csv": _encode_table}
        renderers = {id(section): section.render_page_image for section in self.sections if section.draw}
        images = dict(zip(renderers, run_in_processes(list(renderers.values())), strict=True))
        environment.filters["figure"] = lambda section: images[id(section)]
        return environment.get_template("page.html").render(page=self, is_embedded=is_embedded, version=__version__)

    def _repr_html_(self) -> str:
        """Show the page in a notebook. The frame separates its styles, identifiers and scripts from the notebook's."""
        return (
            f'<iframe title="{html.escape(self.title)}" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: {_FRAME_HEIGHT}px; border: 1px solid #ddd; resize: vertical" '
            f'srcdoc="{html.escape(self._render_html(is_embedded=True))}"></iframe>'
        )

    def to_table(self) -> dict[str, np.ndarray]:
        """List the sections. Each of `table_files` converts to columns in the same way.

        Returns
        -------
        dict of str to ndarray
            The "name", "title" and "caption" of each section.
        """
        return collect_columns(
            [{"name": item.name, "title": item.title, "caption": item.caption} for item in self.sections]
        )

    def save(self, path: PathLike) -> None:
        """Write the HTML file.

        Parameters
        ----------
        path : str or path
            The file. An existing file is replaced only by a complete one.
        """
        document = self.to_html()
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(document, encoding="utf-8", errors="replace")

    def get_figure_sections(self, folder: PathLike, suffix: str = "pdf") -> dict[Path, Section]:
        """Map the path of each figure to its section, without drawing anything.

        Parameters
        ----------
        folder : str or path
            The output directory.
        suffix : {"pdf", "svg", "png"}, default="pdf"
            The file format.

        Returns
        -------
        dict of Path to Section
            The sections that have a figure, by the path that `save_figures` writes.
        """
        check_choice("suffix", suffix, FIGURE_FORMATS)
        return {expand_path(folder) / f"{section.name}.{suffix}": section for section in self.sections if section.draw}

    def figure_files(self, folder: PathLike, suffix: str = "pdf", width: str = "double") -> dict[Path, Figure]:
        """Draw each figure without saving it.

        Parameters
        ----------
        folder : str or path
            The output directory.
        suffix : {"pdf", "svg", "png"}, default="pdf"
            The file format.
        width : {"double", "single"}, default="double"
            Two journal columns (183 mm) or one (89 mm).

        Returns
        -------
        dict of Path to Figure
            New Matplotlib figures, by the path that `save_figures` writes.
        """
        check_choice("width", width, COLUMN_LAYOUTS)
        sections = self.get_figure_sections(folder, suffix)
        return {path: section.create_figure(COLUMN_LAYOUTS[width]) for path, section in sections.items()}

    def table_files(self, folder: PathLike) -> dict[Path, Table]:
        """List the tables without saving them.

        Parameters
        ----------
        folder : str or path
            The output directory.

        Returns
        -------
        dict of Path to Table
            The shown tables and the measurements, by the path that `save_tables` writes.
        """
        tables = [*(section.table for section in self.sections if section.table), *self.measurements]
        return {expand_path(folder) / f"{table.name}.csv": table for table in tables}

    def save_figures(self, folder: PathLike, suffix: str = "pdf", width: str = "double") -> None:
        """Write each figure at its printed size, with 7-point text. PDF files embed TrueType fonts.

        Parameters
        ----------
        folder : str or path
            The output directory, which is created if necessary.
        suffix : {"pdf", "svg", "png"}, default="pdf"
            The file format. PNG files have 300 dots per inch.
        width : {"double", "single"}, default="double"
            Two journal columns (183 mm) or one (89 mm).
        """
        check_choice("width", width, COLUMN_LAYOUTS)
        sections = self.get_figure_sections(folder, suffix)
        settings = COLUMN_LAYOUTS[width], suffix, _PRINT_DPI
        contents = run_in_processes([partial(section.render_figure, *settings) for section in sections.values()])
        for path, content in zip(sections, contents, strict=True):
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)

    def save_tables(self, folder: PathLike) -> None:
        """Write each table and each set of measurements as CSV.

        Parameters
        ----------
        folder : str or path
            The output directory, which is created if necessary.
        """
        for path, table in self.table_files(folder).items():
            table.save(path)


def format_cell(value: Any, digits: int = 2) -> str:
    """Format a table cell for the page: numbers to a readable precision, and a dash for None or NaN."""
    if value is None or (isinstance(value, float | np.floating) and math.isnan(value)):
        return "–"
    if isinstance(value, float | np.floating):
        magnitude = abs(float(value))
        return f"{value:.{3 if 0.0005 <= magnitude < 0.1 else digits if magnitude < 10 else 1}f}"
    return str(value)


def encode_data_uri(media_type: str, content: bytes) -> str:
    """Return a `data:` URI that contains `content`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _encode_table(table: Table) -> str:
    return encode_data_uri("text/csv", table.to_csv(digits=4).encode("utf-8-sig", "replace"))

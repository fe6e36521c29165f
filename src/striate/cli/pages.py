"""The output options that `report`, `compare`, `measure` and `reproduce` share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter


@Parameter(name="*")
@dataclass(frozen=True)
class Extras:
    """The files that may be written in addition to a page."""

    figures: Path | None = None
    """Also save each figure in this directory."""
    figure_format: Literal["pdf", "svg", "png"] = "pdf"
    """The format of the saved figures."""
    figure_width: Literal["double", "single"] = "double"
    """The width of the saved figures: two journal columns (183 mm) or one (89 mm)."""
    csv: Path | None = None
    """Also save each table, and every measurement, as CSV in this directory."""
    overwrite: bool = False
    """Replace existing outputs."""

    @contextmanager
    def lock_outputs(self, page_path: Path, inputs: Iterable[Path]) -> Iterator[None]:
        """Lock the page, and refuse the outputs that are known to be unwritable before the work starts."""
        from striate.cli.output_directory import lock_output_file
        from striate.io.files import check_output

        with lock_output_file(page_path, self.overwrite, inputs):
            for directory in filter(None, (self.figures, self.csv)):
                check_output(directory / page_path.name, overwrite=True)
            yield

    def write_outputs(self, page: Any, page_path: Path, inputs: Iterable[Path] = (), jobs: int | None = None) -> None:
        """Write the page, its figures and its tables, or nothing if any of them may not be replaced."""
        from striate.io.files import check_outputs
        from striate.runtime.threads import limit_threads

        figure_paths = page.get_figure_sections(self.figures, self.figure_format) if self.figures else {}
        table_paths = page.table_files(self.csv) if self.csv else {}
        check_outputs([*figure_paths, *table_paths], self.overwrite, inputs)
        with limit_threads(jobs):
            page.save(page_path)
            if self.figures:
                page.save_figures(self.figures, self.figure_format, self.figure_width)
        if self.csv:
            page.save_tables(self.csv)
        print(page_path)


def print_image_selection(selection: Any) -> None:
    """Print which images were measured, and any overlap with the training images."""
    from striate.cli.progress import print_diagnostic, print_status

    if not selection.names:
        print_diagnostic("warning", "No video was given, so the measurements on natural patches are omitted.")
        return
    print_status(f"Measured on {selection.description}.")
    if selection.overlap_note:
        print_diagnostic("warning", selection.overlap_note)

"""A table as data, and its CSV file."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from striate._records import Record
from striate.io.files import PathLike, write_atomically

_FORMULA_START = re.compile(r"\s*[=+\-@]")
# A lone sign, or a signed number with a suffix such as "deg", has no operator, call or reference to evaluate.
_SIGNED_LITERAL = re.compile(r"[+-](\.?\d[\w.°%]*(?:(?<=\d[eE])[+-]\d+)?(?: [\w°%]+)*)?")


def _format_csv_cell(value: Any, digits: int) -> Any:
    if isinstance(value, str):
        return "'" + value if _FORMULA_START.match(value) and not _SIGNED_LITERAL.fullmatch(value) else value
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else f"{value:.{digits}g}"
    return value


@dataclass(frozen=True)
class Table(Record):
    """Rows of text and numbers. `name` is the stem of the CSV file."""

    name: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    digits: int = 2
    """Decimals shown on the page, for numbers near 1."""

    @classmethod
    def from_columns(cls, name: str, columns: Mapping[str, Any]) -> Self:
        """Build a table from columns of equal length."""
        return cls(name, list(columns), list(zip(*columns.values(), strict=True)))

    def to_table(self) -> dict[str, np.ndarray]:
        """Return the columns. One that has numbers and empty cells is of floats, with NaN for those cells."""

        def convert(cells: list[Any]) -> np.ndarray:
            has_text = any(isinstance(cell, str) for cell in cells)
            return np.array(cells, object if has_text else float if any(cell is None for cell in cells) else None)

        return {name: convert([row[index] for row in self.rows]) for index, name in enumerate(self.columns)}

    def to_csv(self, digits: int = 7) -> str:
        """Return the table as CSV. NaN is an empty cell, and text that could be a formula gets a leading apostrophe."""
        text = io.StringIO()
        rows = ([_format_csv_cell(value, digits) for value in row] for row in (self.columns, *self.rows))
        csv.writer(text).writerows(rows)
        return text.getvalue()

    def save(self, path: PathLike) -> None:
        """Write the CSV file in UTF-8, with the byte-order mark from which Excel detects that encoding."""
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(self.to_csv().encode("utf-8-sig", "replace"))

"""The base class of the records that public functions return."""

from collections.abc import Mapping, Sized
from dataclasses import fields, is_dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

_MAX_REPR_LENGTH = 240
_MAX_VALUE_LENGTH = 48


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Real | str | np.generic)


def _summarize_value(value: Any) -> str:
    """Return a scalar or a short tuple as text, and only the type and the size of anything else."""
    if isinstance(value, float | np.floating):
        return f"{value:.4g}"
    if isinstance(value, np.ndarray):
        return f"array{list(value.shape)}"
    if value is None or _is_scalar(value) or (isinstance(value, tuple) and all(map(_is_scalar, value))):
        text = repr(value.item() if isinstance(value, np.generic) else value)
        if len(text) <= _MAX_VALUE_LENGTH:
            return text
    return type(value).__name__ + (f"[{len(value)}]" if isinstance(value, Sized) else "")


def collect_columns(rows: list[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Convert rows that have the same keys to a dict of columns."""
    return {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ())}


class Record:
    """Gives a dataclass a short repr and `to_table`.

    A subclass lists the columns of its table in `table_columns`, or overrides `to_table`.
    """

    table_columns: ClassVar[tuple[str, ...]] = ()
    """Names of fields and properties. By default the table has the one-dimensional fields, or else the scalars."""

    def __init_subclass__(cls) -> None:
        # `dataclass` generates a repr unless the class itself defines one.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def _get_fields(self) -> dict[str, Any]:
        assert is_dataclass(self)
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    def __repr__(self) -> str:
        text = ", ".join(f"{name}={_summarize_value(value)}" for name, value in self._get_fields().items())
        if len(text) > _MAX_REPR_LENGTH:
            text = text[:_MAX_REPR_LENGTH].rpartition("=")[0].rpartition(", ")[0] + ", ..."
        return f"{type(self).__name__}({text})"

    def to_table(self) -> dict[str, np.ndarray]:
        """Convert the record to columns of equal length, which `pandas.DataFrame` and `polars.DataFrame` accept.

        Returns
        -------
        dict of str to ndarray
            One-dimensional copies, in the units of the attributes. A scalar is repeated in every row.
        """
        if self.table_columns:
            values = {name: getattr(self, name) for name in self.table_columns}
        else:
            values = self._get_fields()
            vectors = {name: value for name, value in values.items() if getattr(value, "ndim", None) == 1}
            values = vectors or {name: value for name, value in values.items() if _is_scalar(value)}
        columns = np.broadcast_arrays(*map(np.atleast_1d, values.values()))
        return {name: column.copy() for name, column in zip(values, columns, strict=True)}

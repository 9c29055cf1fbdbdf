"""Passes many rows to one statement, as an array for each column."""

from collections.abc import Iterable, Sequence
from typing import Any


class Rows:
    """Declares `name type, ...` once, for both the SQL and its parameters.

    In an f-string it stands for a table of those columns under `alias`.
    """

    def __init__(self, alias: str, columns: str) -> None:
        declared = [column.split() for column in columns.split(",")]
        self.columns = ", ".join(name for name, _ in declared)
        self._parameters = [f"{alias}_{name}" for name, _ in declared]
        arrays = ", ".join(f"CAST(:{alias}_{name} AS {kind}[])" for name, kind in declared)
        self._sql = f"unnest({arrays}) AS {alias}({self.columns})"

    def __str__(self) -> str:
        return self._sql

    def from_excluded(self) -> str:
        """For ON CONFLICT DO UPDATE SET."""
        return ", ".join(f"{name} = excluded.{name}" for name in self.columns.split(", "))

    def bind(self, rows: Iterable[Sequence[object]]) -> dict[str, Any]:
        columns = list(zip(*rows, strict=True)) or [()] * len(self._parameters)
        return dict(zip(self._parameters, columns, strict=True))


def array_text(numbers: Iterable[float]) -> str:
    """An array for one cell of `Rows`, which the statement casts. `unnest` would flatten a list."""
    return f"{{{','.join(map(str, numbers))}}}"


def same(indexed_column: str, value: str) -> str:
    """An equality that the planner can meet only by looking each value up in the index.

    Given `=`, it may scan the whole index of a table that is small for now, and keep that plan.
    """
    return f"{indexed_column} BETWEEN {value} AND {value}"


def starts_with(indexed: str, start: str) -> str:
    """Unlike LIKE, it needs no escapes, and any plan can use the index."""
    return f"{indexed} >= {start} AND {indexed} < {start} || chr(1114111)"

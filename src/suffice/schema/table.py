"""The columns of the user's table, and the way between their rows and coded rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from suffice.errors import InputError, listed, unknown
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column
from suffice.schema.containers import ArrayContainer, Container, is_table, open_table


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    container: Container
    data_names: tuple[str, ...]
    """Every column of the data, the ignored ones too: a row given by position may have them."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def position(self, name: object) -> int:
        if str(name) not in self.names:
            raise unknown("column", name, self.names)
        return self.names.index(str(name))

    def cells(self, row: Any) -> list[Any]:
        """The values of a Series, dict, one-row table or sequence, in column order."""
        if isinstance(row, pd.Series):
            values = row.tolist()
            if isinstance(self.container, ArrayContainer) and self.names[0] not in row.index:
                return self._by_position(values)
            return self._by_name(row.index.tolist(), values)
        if hasattr(row, "_asdict"):  # A named tuple, as `itertuples` gives.
            row = row._asdict()
        if isinstance(row, Mapping):
            return self._by_name(list(row), list(row.values()))
        nested = isinstance(row, (list, tuple)) and row and pd.api.types.is_list_like(row[0])
        if isinstance(row, (list, tuple)) and not nested:
            return self._by_position(row)
        if isinstance(row, np.ndarray) and row.ndim == 1:
            return self._by_position(row.tolist())
        if not nested and not is_table(row) and np.ndim(row) != 2:
            return self._by_position(_sequence(row))
        table = self.select(row)
        if len(table) != 1:
            raise InputError(
                f"Expected one row, but got {len(table)}. Pass one, or use batch() for many."
            )
        return [table[name].tolist()[0] for name in self.names]

    def select(self, rows: Any) -> pd.DataFrame:
        """The model's columns of any table, in order."""
        if isinstance(rows, list) and rows and isinstance(rows[0], (Mapping, pd.Series)):
            rows = pd.DataFrame(rows)
        frame, container = open_table(rows, "table of rows")
        unnamed = isinstance(self.container, ArrayContainer) and self.names[0] not in frame
        if isinstance(container, ArrayContainer) or unnamed:
            taken = self._by_position(list(frame.columns))
            return frame[taken].set_axis(list(self.names), axis=1)
        return frame[self._by_name(list(frame.columns), list(frame.columns))]

    def encode_cells(self, cells: Sequence[Any]) -> Floats:
        if self._all_float64 and set(map(type, cells)) == {float}:
            return np.array(cells)
        return np.array([c.code(cell) for c, cell in zip(self.columns, cells, strict=True)])

    def encode(self, frame: pd.DataFrame) -> Floats:
        """A table from `select`, coded."""
        coded = np.empty((len(frame), len(self.columns)))
        for position, column in enumerate(self.columns):
            coded[:, position] = column.encode(frame[column.name])
        return coded

    def decode(self, rows: Floats) -> Any:
        """Coded rows in the container and dtypes of the user's data."""
        container = self.container
        if isinstance(container, ArrayContainer) and container.dtype.kind == "f":
            return rows.astype(container.dtype)
        return container.build({c.name: c.decode(rows[:, j]) for j, c in enumerate(self.columns)})

    def plain(self, row: Floats) -> dict[str, Any]:
        """A coded row as plain Python values by column name."""
        codes = row.tolist()
        if self._all_float64 and not math.isnan(sum(codes)):
            return dict(zip(self.names, codes, strict=True))
        return {c.name: c.value(code) for c, code in zip(self.columns, codes, strict=True)}

    def widened(self, values: Mapping[str, Iterable[Any]]) -> Schema:
        """A schema whose columns also hold these values. Existing codes keep their meaning."""
        columns = tuple(column.widened(values.get(column.name, ())) for column in self.columns)
        return replace(self, columns=columns)

    @cached_property
    def _all_float64(self) -> bool:
        """Then a value is its own code, which spares a quick question much of its time."""
        return all(c.kind == "number" and c.storage == np.float64 for c in self.columns)

    def _by_name(self, labels: list[Any], values: list[Any]) -> list[Any]:
        cells = dict(zip(map(str, labels), values, strict=True))
        if len(cells) < len(labels):
            raise InputError("The row has duplicate columns. Rename or drop the copies.")
        try:
            return [cells[name] for name in self.names]
        except KeyError:
            absent = [name for name in self.names if name not in cells]
            raise InputError(
                f"The row lacks the columns {listed(absent)}. Give a value for each of the "
                "model's columns, None where it is missing."
            ) from None

    def _by_position(self, values: Sequence[Any]) -> list[Any]:
        if len(values) == len(self.data_names) and self.data_names != self.names:
            return self._by_name(list(self.data_names), list(values))
        if len(values) != len(self.columns):
            raise InputError(
                f"The row has {len(values)} values, but the model takes {len(self.columns)}. "
                f"Give one for each of {listed(self.names)}."
            )
        return list(values)


def _sequence(row: Any) -> list[Any]:
    if np.ndim(row) != 1:
        raise InputError(
            f"{row!r} is not a row. Pass a Series, a dict, a one-row table or a sequence of "
            "values, such as data.iloc[0]."
        )
    return list(row.tolist() if hasattr(row, "tolist") else row)

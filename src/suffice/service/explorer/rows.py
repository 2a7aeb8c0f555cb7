"""The rows as the page has them: each value is a text, and the empty one is missing."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from suffice.context.context import Context
from suffice.errors import InputError, unknown
from suffice.results.numbers import shortest
from suffice.results.text import level, named, printable, titled
from suffice.runtime.arrays import Bools
from suffice.runtime.scalars import plain
from suffice.schema.column import Column
from suffice.schema.containers import open_table

_MOST_FOUND, _MOST_SUGGESTED, _MOST_COMPARED = 8, 2000, 2000


class Rows:
    """The data, with the columns that the model does not read, such as an ID."""

    def __init__(self, context: Context) -> None:
        schema, data = context.whole_data()
        self.table = open_table(schema.decode(data))[0].assign(**context.others)
        self._context = context
        self._columns = {c.name: c for c in context.schema.columns if not c.unread}
        self._levels = {name: _levels(column) for name, column in self._columns.items()}
        unread = (self.table[n] for n in self.table if n not in {*self._columns, *schema.formulas})
        self._ids = next((x for x in unread if x.dtype.kind != "f" and x.is_unique), None)

    def name(self, at: int | None) -> str:
        if at is None:
            return "A new row"
        return f"Row {at}" if self._ids is None else f"{self._ids.name} {self._ids.iloc[at]}"

    def row(self, at: int | None, typed: Mapping[str, str]) -> dict[str, Any]:
        """A row of the data or else a typical one, with what was typed over it."""
        context = self._context
        if at is None:
            row = context.row_at(self._typical()) | {
                c.name: None for c, _ in context.unread.values()
            }
        elif 0 <= at < len(self.table):
            row = context.row_at(at)
        else:
            raise InputError(f"The data has no row {at}. Search for another.")
        for name in typed.keys() - self._columns.keys():
            raise unknown("column", name, self._columns)
        return row | {name: self._read(self._columns[name], text) for name, text in typed.items()}

    def texts(self, row: Mapping[str, Any]) -> dict[str, str]:
        return {n: _written(self._columns[n], x) for n, x in row.items() if n in self._columns}

    def fields(self) -> list[dict[str, Any]]:
        """What the page needs for a form, feature by feature."""
        context, fields = self._context, []
        for name, positions in zip(context.features.names, context.features.columns, strict=True):
            columns = (context.schema.columns[position] for position in positions)
            inputs = [self._input(column) for column in columns if not column.unread]
            field = {"name": name, "title": self._title(name), "inputs": inputs}
            fields += [field | {"oneHot": name in context.setting.one_hot}] * bool(inputs)
        return fields

    def search(self, text: str) -> tuple[int, list[tuple[int, str]]]:
        """How many rows have every word, and the first few in outline. An exact ID leads."""
        context, words = self._context, text.casefold().split()
        table = self.table.copy(deep=False)
        if not context.regressor:
            decisions = np.array(list(map(context.decision, context.classes.labels)), dtype=object)
            table.insert(0, "decision", decisions[context.predictions], allow_duplicates=True)
        hits = [np.column_stack([_has(x, word) for _, x in table.items()]) for word in words]
        found = np.ones(len(table), bool) & np.all([hit.any(axis=1) for hit in hits], axis=0)
        ids = table.index.to_series() if self._ids is None else self._ids
        exact = _has(ids, text.casefold().strip(), whole=True)
        outlines = []
        for at in np.r_[np.flatnonzero(exact), np.flatnonzero(found & ~exact)][:_MOST_FOUND]:
            matching = [j for hit in hits for j in np.flatnonzero(hit[at])[:1].tolist()]
            places = dict.fromkeys([0, *matching, *range(table.shape[1])])
            shown = [j for j in places if table.columns[j] != ids.name][:4]
            cells = (
                f"{self._title(table.columns[j])}: {level(plain(table.iat[at, j]))}" for j in shown
            )
            outlines.append((int(at), " · ".join(cells)))
        return int((found | exact).sum()), outlines

    def _read(self, column: Column, text: str) -> Any:
        if not text:
            return None
        if text in (levels := self._levels[column.name]):
            return levels[text]
        if column.dated:
            return column.level(text)
        if column.kind == "category":
            raise unknown(f"value of {named(column.name)}:", text, levels)
        if math.isnan(number := _number(text)):
            raise InputError(f"{named(column.name)} is a number, but got {text!r}. Type one.")
        # Stored as the data is, so that a float32 which was written out reads back as itself.
        return column.value(column.code(number)) if column.holds(number) else number

    def _typical(self) -> int:
        """A real row, since a mix of typical values might break a constraint."""
        some = self._context.occurring[:_MOST_COMPARED]
        ranks = pd.DataFrame(self._context.data[some]).rank(pct=True).fillna(0).to_numpy()
        return int(some[np.abs(ranks - 0.5).sum(axis=1).argmin()])

    def _title(self, name: str) -> str:
        return printable(titled(name, "feature", self._context.titles))

    def _input(self, column: Column) -> dict[str, Any]:
        levels = list(self._levels[column.name])[:_MOST_SUGGESTED]
        kind = "date" if column.dated and column.step == "day" else column.kind
        return {
            "name": column.name,
            "title": self._title(column.name),
            "kind": kind,
            "levels": levels,
        }


def _levels(column: Column) -> dict[str, Any]:
    levels = (False, True) if column.kind == "boolean" else () if column.dated else column.levels
    return {level(x): x for x in levels}


def _written(column: Column, value: Any) -> str:
    value = plain(value)
    return "" if value is None else level(shortest(value, column.dtype))


def _number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return math.nan


def _has(values: "pd.Series[Any]", word: str, whole: bool = False) -> Bools:
    """A number must equal the word, and any other value contain it."""
    if values.dtype.kind in "iuf":
        return np.asarray((values == _number(word.replace(",", ""))).fillna(False), dtype=bool)
    codes, levels = pd.factorize(values)
    texts = (str(each).casefold() for each in levels.tolist())
    return np.array([*(word == x if whole else word in x for x in texts), False])[codes]

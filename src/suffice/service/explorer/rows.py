"""The rows as the page has them: each value is a text, and the empty one is missing."""

import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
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

_MOST_WORDS, _MOST_FOUND, _MOST_SUGGESTED, _MOST_COMPARED = 6, 8, 2000, 2000


class Rows:
    """The data, with the columns that the model does not read, such as an ID."""

    def __init__(self, context: Context) -> None:
        schema, data = context.whole_data()
        # Nothing vouches for the other columns, whose cells may even be lists.
        others = {n: x if x.dtype.kind in "iuf" else x.map(str) for n, x in context.others.items()}
        self.table = open_table(schema.decode(data))[0].join(pd.DataFrame(others))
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
        if at is not None and not 0 <= at < len(self.table):
            raise InputError(f"The data has no row {at}. Search for another.")
        row = self._typical if at is None else self._context.row_at(at)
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
        columns, words = self._searched, text.casefold().split(maxsplit=_MOST_WORDS - 1)
        hits = [np.column_stack([column.has(word) for column in columns]) for word in words]
        found = np.ones(len(self.table), bool) & np.all([x.any(axis=1) for x in hits], axis=0)
        exact, outlines = columns[0].has(text.casefold().strip(), operator.eq), []
        for at in np.r_[np.flatnonzero(exact), np.flatnonzero(found & ~exact)][:_MOST_FOUND]:
            matching = [int(hit[at].argmax()) for hit in hits]
            shown = [
                columns[j].values for j in dict.fromkeys([0, 1, *matching, *range(len(columns))])
            ]
            cells = (f"{self._title(x.name)}: {level(plain(x.iloc[at]))}" for x in shown[1:5])
            outlines.append((int(at), " · ".join(cells)))
        return int((found | exact).sum()), outlines

    @cached_property
    def _searched(self) -> list["_Searched"]:
        """The ID or else the position, the decision, and then the other columns."""
        context, ids = (
            self._context,
            self.table.index.to_series() if self._ids is None else self._ids,
        )
        decisions = pd.Series(map(context.decision, context.classes.labels), name="prediction")
        leading = [ids] if context.regressor else [ids, decisions.iloc[context.predictions]]
        return list(map(_Searched, leading + [x for n, x in self.table.items() if n != ids.name]))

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

    @cached_property
    def _typical(self) -> dict[str, Any]:
        """A real row without its ID, since a mix of typical values might break a constraint."""
        context, some = self._context, self._context.occurring[:_MOST_COMPARED]
        ranks = pd.DataFrame(context.data[some]).rank(pct=True).fillna(0).to_numpy()
        row = context.row_at(int(some[np.abs(ranks - 0.5).sum(axis=1).argmin()]))
        return {name: value if name in self._columns else None for name, value in row.items()}

    def _title(self, name: Any) -> str:
        return printable(titled(name, "feature", self._context.titles))

    def _input(self, column: Column) -> dict[str, Any]:
        name, levels = column.name, list(self._levels[column.name])[:_MOST_SUGGESTED]
        kind = "date" if column.dated and column.step == "day" else column.kind
        return {"name": name, "title": self._title(name), "kind": kind, "levels": levels}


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


class _Searched:
    """A number must equal a word that is sought, and any other value contain it."""

    def __init__(self, values: "pd.Series[Any]") -> None:
        self.values, self._is_number = values, values.dtype.kind in "iuf"
        if not self._is_number:
            self._codes, levels = pd.factorize(values, use_na_sentinel=False)
            self._texts = [str(each).casefold() for each in levels.tolist()]

    def has(self, word: str, test: Callable[[str, str], bool] = operator.contains) -> Bools:
        if self._is_number:
            return (self.values == _number(word.replace(",", ""))).to_numpy(bool, na_value=False)
        return np.array([test(text, word) for text in self._texts])[self._codes]

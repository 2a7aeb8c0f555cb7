"""Tells which of a model's categories a cell names."""

import datetime
import math
import numbers
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from suffice.errors import InputError, listed, warn
from suffice.files.dates import DateOrder
from suffice.files.sheets import Cell
from suffice.files.spelling import MARKS, folded, number, spells_missing, tidied
from suffice.runtime.scalars import is_missing
from suffice.schema import dates


class Levels:
    """The known categories of one column."""

    def __init__(self, column: str, known: Iterable[Any]) -> None:
        self.column = column
        self.known = [level for level in known if not is_missing(level)]
        self.dated = bool(self.known) and all(isinstance(x, datetime.date) for x in self.known)
        self.order = DateOrder(column)
        """For dates. It should observe the whole column before any cell is read."""
        self._exact = {} if self.dated else {str(level): level for level in self.known}
        self._numbers = {level for level in self.known if isinstance(level, numbers.Real)}
        self._alike: dict[str, list[Any]] = defaultdict(list)
        for text, level in self._exact.items():
            self._alike[folded(text)].append(level)
        self._warned = False

    def read(self, cell: Cell, place: str) -> Any:
        """The category that a cell names, known or new; NaN if it is missing."""
        if self.dated:
            return math.nan if spells_missing(cell) else self._date(cell, place)
        for text in (str(cell), tidied(cell)):
            if text in self._exact:
                return self._exact[text]
        candidates = self._alike.get(folded(cell), [])
        if not candidates and spells_missing(cell):
            return math.nan
        values = [value for mark in MARKS if (value := number(cell, mark)) is not None]
        candidates = candidates or self._equal_to(values)
        if len(candidates) > 1:
            raise InputError(
                f"{place}, column {self.column!r}: {cell!r} could be any of the categories "
                f"{listed(candidates)}. Spell it as the model does."
            )
        if candidates:
            return candidates[0]
        if not self._warned:
            self._warned = True
            warn(
                f"{place}, column {self.column!r}: {cell!r} is read as a new category, since it "
                f"is none of {listed(self.known)}. If it is a slip, correct it and any others."
            )
        if values and self._numbers:
            return int(values[0]) if values[0].is_integer() else values[0]
        return tidied(cell)

    def _date(self, cell: Cell, place: str) -> Any:
        moment = self.order.read(cell, place)
        with suppress(OverflowError, ValueError):
            return dates.like(moment, self.known[0])
        raise InputError(
            f"{place}, column {self.column!r}: {cell!r} has a time or a time zone, unlike "
            f"{str(self.known[0])!r}. Write it in that way."
        )

    def _equal_to(self, values: list[float]) -> list[Any]:
        """Spreadsheets turn the codes "007" and "7.0" into 7."""
        if not values:
            return []
        return [level for text, level in self._exact.items() if self._value(text, level) in values]

    def _value(self, text: str, level: Any) -> float | None:
        return float(level) if level in self._numbers else number(text, ".")

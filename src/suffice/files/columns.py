"""Turns the cells of a column into numbers, booleans, dates or categories.

What one cell leaves ambiguous, such as its decimal mark or the order of day and month, is inferred
from the whole column. What is ambiguous even then is refused.
"""

from __future__ import annotations

import datetime
import math
import numbers
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from suffice.errors import InputError, listed, option, unknown, warn
from suffice.files.sheets import Sheet
from suffice.files.spelling import (
    BOOLEANS,
    MARKS,
    Cell,
    Mark,
    folded,
    is_date,
    is_number,
    number,
    share_a_unit,
    spells_missing,
    tidied,
)
from suffice.runtime.arrays import Floats
from suffice.runtime.scalars import is_missing
from suffice.schema import dates

_STRAY_SHARE = 0.1
_MANY_VALUES = 12
_LONGEST_CODE = 2
_CODE = re.compile(r"\s*(0\d+|\d{16,})\s*")

_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}.*)")
_FULL_YEAR = re.compile(r"[^:]*\d{4}")
_MONTHS = 12


class RawColumn:
    """A column as it stands in a file. Each distinct cell is read once."""

    def __init__(self, name: str, cells: Sequence[Cell], place: Callable[[int], str]) -> None:
        self.name = name
        self._place = place
        self._codes, distinct = pd.factorize(np.array(cells, dtype=object))
        self._cells: list[Cell] = distinct.tolist()
        self._first_rows: list[int] = np.unique(self._codes, return_index=True)[1].tolist()
        self._counts: list[int] = np.bincount(self._codes).tolist()
        self._present = [i for i, cell in enumerate(self._cells) if not spells_missing(cell)]

    @property
    def empty(self) -> bool:
        return not self._present

    def distinct(self) -> list[tuple[int, Cell]]:
        """Each distinct cell, after the first row that holds it."""
        return list(zip(self._first_rows, self._cells, strict=True))

    def holds_booleans(self) -> bool:
        return not self.empty and all(folded(self._cells[i]) in BOOLEANS for i in self._present)

    def holds_dates(self) -> bool:
        return not self.empty and all(is_date(self._cells[i]) for i in self._present)

    def holds_codes(self) -> bool:
        """Whether digits would be lost if these were read as numbers."""
        return any(_CODE.fullmatch(cell) for cell in self._cells if isinstance(cell, str))

    def holds_numbers(self, *, strict: bool) -> bool:
        """If `strict`, a column that is all but numeric is refused rather than taken for text."""
        texts = [i for i in self._present if not is_number(self._cells[i])]
        if not texts or not strict:
            return not texts
        n_texts = sum(self._counts[i] for i in texts)
        n_numbers = sum(self._counts[i] for i in self._present) - n_texts
        stray = n_texts <= _STRAY_SHARE * n_numbers or (n_texts == 1 and n_numbers > 3)
        if stray or (len(texts) > _MANY_VALUES and share_a_unit(self._cells[i] for i in texts)):
            raise self._not_a_number(texts[0])
        if len(self._present) - len(texts) > _MANY_VALUES:
            warn(
                f"{self._at(texts[0])} is not a number, so the whole column is read as "
                "categories. If it should hold numbers, correct or empty such cells."
            )
        return False

    def as_numbers(self, mark: Mark) -> pd.Series[Any]:
        values = np.full(len(self._cells), np.nan)
        for index in self._present:
            value = parse_cell(self._cells[index], mark)
            if not isinstance(value, float):
                raise self._not_a_number(index)
            values[index] = value
        return numeric_series(values[self._codes])

    def as_booleans(self) -> pd.Series[Any]:
        return self._for_each_row([parse_cell(cell, ".") for cell in self._cells])

    def as_dates(self) -> pd.Series[Any]:
        order = _DateOrder(self.name, self._cells)
        return self._for_each_row(
            [
                pd.NaT if spells_missing(cell) else order.read(cell, self._place(row))
                for row, cell in self.distinct()
            ]
        )

    def as_written(self) -> pd.Series[Any]:
        return self._for_each_row(
            [math.nan if spells_missing(c, among_words=True) else str(c) for c in self._cells]
        )

    def as_levels(self, levels: Levels) -> pd.Series[Any]:
        for cell in self._cells if levels.dated else ():
            levels.order.observe(cell)
        return self._for_each_row(
            [levels.read(cell, self._place(row)) for row, cell in self.distinct()]
        )

    def as_text(self, spell: Callable[[Cell], str] = tidied) -> pd.Series[Any]:
        """Every cell that is not empty is a category of its own."""
        return self._for_each_row([spell(cell) or math.nan for cell in self._cells])

    def as_words(self) -> pd.Series[Any]:
        """Categories, each under its commonest spelling. Short codes keep their letter case."""
        words = [
            None if spells_missing(cell, among_words=True) else tidied(cell) for cell in self._cells
        ]
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for word, count in zip(words, self._counts, strict=True):
            if word is not None and len(word) > _LONGEST_CODE:
                spellings[folded(word)][word] += count
        mixed = [found for found in spellings.values() if len(found) > 1]
        usual = {word: found.most_common(1)[0][0] for found in mixed for word in found}
        if mixed:
            warn(
                f"In column {self.name!r}, {listed(mixed[0])} are read as one category. To keep "
                "such spellings apart, pass " + option("categorical", self.name) + "."
            )
        return self._for_each_row(
            [math.nan if word is None else usual.get(word, word) for word in words]
        )

    def _for_each_row(self, values: list[Any]) -> pd.Series[Any]:
        return pd.Series(values).take(self._codes).reset_index(drop=True)

    def _at(self, index: int) -> str:
        place = self._place(self._first_rows[index])
        return f"{place}, column {self.name!r}: {self._cells[index]!r}"

    def _not_a_number(self, index: int) -> InputError:
        return InputError(
            f"{self._at(index)} is not a plain number. Correct the cell or leave it empty; if "
            "the column holds categories, pass " + option("categorical", self.name) + "."
        )


def numeric_series(values: Floats) -> pd.Series[Any]:
    """Of integers, if all the values are."""
    whole = np.array_equal(values, np.floor(values)) and np.all(np.abs(values) < 2**53)
    return pd.Series(values.astype(np.int64) if whole else values, copy=False)


def parse_cell(cell: Cell, mark: Mark) -> float | bool | None:
    """A number, NaN for a missing value, or a boolean. None for any other text."""
    if (value := number(cell, mark)) is not None:
        return value
    return math.nan if spells_missing(cell) else BOOLEANS.get(folded(cell))


class Levels:
    """Matches the cells of one column with the categories that the model knows."""

    def __init__(self, column: str, known: Iterable[Any]) -> None:
        self.column = column
        self.known = [level for level in known if not is_missing(level)]
        self.dated = bool(self.known) and all(isinstance(x, datetime.date) for x in self.known)
        self.order = _DateOrder(column)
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


class DecimalMarks:
    """Infers the decimal mark of each column: whether 1,234 is about one or about a thousand."""

    def __init__(self, sheet: Sheet, stated: str | None) -> None:
        if stated is not None and stated not in MARKS:
            raise unknown("decimal mark", stated, MARKS)
        self._sheet = sheet
        self._stated = stated
        self._unambiguous: dict[str, dict[Mark, tuple[int, str]]] = defaultdict(dict)
        self._ambiguous: dict[str, dict[Mark, tuple[int, str]]] = defaultdict(dict)

    def observe(self, column: str, cells: Iterable[tuple[int, Cell]]) -> None:
        """Take note of cells, each with its line."""
        unambiguous, ambiguous = self._unambiguous[column], self._ambiguous[column]
        for line, cell in cells:
            if isinstance(cell, float) or not (
                "," in cell or ("." in cell and "." not in unambiguous)
            ):
                continue
            fitting = [mark for mark in MARKS if number(cell, mark) is not None]
            if len(fitting) == 1:
                unambiguous.setdefault(fitting[0], (line, cell))
            elif fitting:
                ambiguous.setdefault("," if "," in cell else ".", (line, cell))

    def proved_by(self, cells: Iterable[tuple[int, Cell]]) -> Mark | None:
        """The stated mark, or else the first under which alone one of the cells is a number."""
        if self._stated is not None:
            return "," if self._stated == "," else "."
        marked = (cell for _, cell in cells if "." in str(cell) or "," in str(cell))
        fitting = ([mark for mark in MARKS if number(cell, mark) is not None] for cell in marked)
        return next((marks[0] for marks in fitting if len(marks) == 1), None)

    def of(self, column: str) -> Mark:
        """The mark that the column itself proves or, failing that, the other columns."""
        if self._stated is not None:
            return "," if self._stated == "," else "."
        unambiguous, ambiguous = self._unambiguous[column], self._ambiguous[column]
        if len(unambiguous) > 1:
            (_, first), (line, cell) = sorted(unambiguous.values())
            raise InputError(
                f"{self._sheet.place(line)}, column {column!r}: {cell!r} has another decimal mark "
                f"than {first!r} above it. Write the whole column in one way."
            )
        marks = set(unambiguous) or {mark for found in self._unambiguous.values() for mark in found}
        if len(marks) == 1:
            return marks.pop()
        # Files that use the decimal comma are nearly always separated by semicolons.
        if not ambiguous or ("," not in ambiguous and not marks and self._sheet.separator != ";"):
            return "."
        line, cell = min(ambiguous.values())
        raise InputError(
            f"{self._sheet.place(line)}, column {column!r}: {cell!r} could be "
            f"{number(cell, '.'):g} or {number(cell, ','):g}. Name the decimal mark with "
            + option("decimal", ".")
            + " or "
            + option("decimal", ",")
            + "."
        )


class _DateOrder:
    """Infers from the cells of a column whether 01/02/2024 is in January or in February."""

    def __init__(self, column: str, cells: Iterable[Cell] = ()) -> None:
        self._column = column
        self._day_first: set[bool] = set()
        for cell in cells:
            self.observe(cell)

    def observe(self, cell: Cell) -> None:
        self._day_first |= _day_comes_first(_YEAR_LAST.fullmatch(tidied(cell)))

    def read(self, cell: Cell, place: str) -> pd.Timestamp:
        text, where = tidied(cell), f"{place}, column {self._column!r}: {cell!r}"
        remedy = "Write dates with the year first, as in 2024-02-01."
        if match := _YEAR_LAST.fullmatch(text):
            first, second, orders = (
                int(match[1]),
                int(match[3]),
                _day_comes_first(match) or self._day_first,
            )
            if len(orders) != 1 and first != second:
                raise InputError(f"{where} could have the day or the month first. {remedy}")
            month, day = (second, first) if True in orders else (first, second)
            text = f"{match[4][:4]}-{month:02}-{day:02}{match[4][4:]}"
        if is_date(text) and _FULL_YEAR.match(text):
            with suppress(ValueError, OverflowError):
                return pd.Timestamp(text)
        raise InputError(f"{where} is not a date with a year of four digits. {remedy}")


def _day_comes_first(match: re.Match[str] | None) -> set[bool]:
    """Whether the day comes first, if this date shows it. Between points it always does."""
    if match is None:
        return set()
    if match[2] == "." or int(match[1]) > _MONTHS:
        return {True}
    return {False} if int(match[3]) > _MONTHS else set()

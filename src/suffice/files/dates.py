"""Reads dates, and works out from a column whether 01/02/2024 is in January or in February."""

import re
from collections.abc import Iterable
from contextlib import suppress

import pandas as pd

from suffice.errors import InputError
from suffice.files.sheets import Cell
from suffice.files.spelling import is_date, tidied

_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}.*)")
_FULL_YEAR = re.compile(r"[^:]*\d{4}")
_MONTHS = 12


class DateOrder:
    """Gathers what the cells of one column show of the order of day and month."""

    def __init__(self, column: str, cells: Iterable[Cell] = ()) -> None:
        self._column = column
        self._day_first: set[bool] = set()
        for cell in cells:
            self.observe(cell)

    def observe(self, cell: Cell) -> None:
        self._day_first |= _shown(_YEAR_LAST.fullmatch(tidied(cell)))

    def read(self, cell: Cell, place: str) -> pd.Timestamp:
        text, where = tidied(cell), f"{place}, column {self._column!r}: {cell!r}"
        remedy = "Write dates with the year first, as in 2024-02-01."
        if match := _YEAR_LAST.fullmatch(text):
            first, second, orders = int(match[1]), int(match[3]), _shown(match) or self._day_first
            if len(orders) != 1 and first != second:
                raise InputError(f"{where} could have the day or the month first. {remedy}")
            month, day = (second, first) if True in orders else (first, second)
            text = f"{match[4][:4]}-{month:02}-{day:02}{match[4][4:]}"
        if is_date(text) and _FULL_YEAR.match(text):
            with suppress(ValueError, OverflowError):
                return pd.Timestamp(text)
        raise InputError(f"{where} is not a date with a year of four digits. {remedy}")


def _shown(match: re.Match[str] | None) -> set[bool]:
    """Whether the day comes first, if this date shows it. Between points it always does."""
    if match is None:
        return set()
    if match[2] == "." or int(match[1]) > _MONTHS:
        return {True}
    return {False} if int(match[3]) > _MONTHS else set()

"""Writes lines of CSV in which users' text stays text."""

import csv
import io
import unicodedata
from collections.abc import Iterable
from typing import Any

from suffice.results.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_line(cells: Iterable[Any]) -> str:
    """One record, always on one line, in which a spreadsheet finds no formula."""
    line = io.StringIO()
    writer = csv.writer(line, lineterminator="", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_inert(cell) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue()


def _inert(cell: str) -> str:
    text = printable(cell)
    runs = unicodedata.normalize("NFKC", cell).lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if runs else text

"""Writes lines of CSV in which users' text stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from suffice.results.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@")
_SIGNED = re.compile(r"[-+][0-9]+(\.[0-9]+)?")


def csv_line(cells: Iterable[Any]) -> str:
    """One record, always on one line, in which a spreadsheet finds no formula."""
    line = io.StringIO()
    writer = csv.writer(line, lineterminator="", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_inert(cell) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue()


def _inert(cell: str) -> str:
    text = printable(cell)
    runs = unicodedata.normalize("NFKC", cell).lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if runs and not _SIGNED.fullmatch(cell) else text

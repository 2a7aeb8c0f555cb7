"""Finds the columns that tell rows apart without describing them: names, numbers and dates."""

from __future__ import annotations

import datetime
import re
from typing import Any

import pandas as pd

from suffice.files.spelling import is_date, name_key

_FEW_ROWS = 20
_KEY = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|no|nr))\.?$|[a-z](Id|ID|No)$|(?i:^id[\W_])")
_ROW_NUMBERS = frozenset(["row", "rownumber", "rownum", "rowid", "rownames"])


def uselessness(present: pd.Series[Any]) -> str | None:
    """Why a model should not learn from a column, given without its missing values."""
    if all(map(_is_date, present.unique())):
        return "dates, which new rows will not share"
    if present.dtype.kind in "iuf":
        return "row numbers or identifiers" if _numbers_rows(present) else None
    if present.is_unique and len(present) > _FEW_ROWS:
        return "text that differs in every row, like a name"
    return None


def _is_date(value: Any) -> bool:
    return isinstance(value, datetime.date) or is_date(str(value))


def _numbers_rows(values: pd.Series[Any]) -> bool:
    """Distinct whole numbers that count up, in any order, or that are named as a key."""
    if not (values.is_unique and values.abs().max() < 2**64 and (values % 1 == 0).all()):
        return False
    name = str(values.name)
    if _KEY.search(name) or name_key(name) in _ROW_NUMBERS:
        return True
    span = int(values.max()) - int(values.min()) + 1
    # Rows may have been dropped since they were numbered.
    dense = span <= len(values) * (2 if values.is_monotonic_increasing else 1.1)
    return dense and len(values) > _FEW_ROWS

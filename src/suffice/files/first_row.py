"""Tells a header from a first row of data, by comparing each cell with those below it."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from suffice.files.sheets import Record
from suffice.files.spelling import is_number, number, spells_missing, tidied

_NUMERIC_SHARE = 0.9


def is_header(row: Record, below: Sequence[Record]) -> bool | None:
    """None if the row could be either."""
    texts = [text for text in map(tidied, row.cells) if text]
    if all(is_number(text) or spells_missing(text) for text in texts):
        return texts == [str(n) for n in range(len(texts))]  # As pandas names columns.
    kinds = _kinds(row, below)
    known, numbers = kinds["known"], kinds["number"]
    if kinds["text above numbers"]:
        return True if kinds["text above numbers"] >= known else None
    if not known:
        return True if not numbers or _count_up(texts) else None
    if not numbers and kinds["new"] > known:
        return True
    return False if known + numbers > max(2 * kinds["new"], len(texts) / 2) else None


def is_like_data(row: Record, below: Sequence[Record]) -> bool:
    """Whether a row with gaps belongs to the rows below it, rather than being a title."""
    kinds = _kinds(row, below)
    return bool(kinds["known"] or kinds["number"]) and not kinds["text above numbers"]


def _count_up(texts: list[str]) -> bool:
    """Whether the numbers among names are positions or years, as in "0, 1, 2, target"."""
    values = [value for text in texts if (value := number(text, ".")) is not None]
    steps = {after - before for before, after in pairwise(values)}
    return steps == {1} or values == [0]


def _kinds(row: Record, below: Sequence[Record]) -> Counter[str]:
    """How many cells are numbers, known or new categories, or text above numbers."""
    # Files that were joined end to end repeat their header.
    others = [record.cells for record in below if record.cells != row.cells]
    kinds: Counter[str] = Counter()
    for position, text in enumerate(map(tidied, row.cells)):
        cells = (tidied(cells[position]) for cells in others if position < len(cells))
        column = [cell for cell in cells if not spells_missing(cell)]
        if spells_missing(text) or not column:
            continue
        numeric = sum(map(is_number, column)) >= _NUMERIC_SHARE * len(column)
        if numeric and is_number(text):
            kinds["number"] += 1
        elif text in column:
            kinds["known"] += 1
        elif numeric:
            kinds["text above numbers"] += 1
        elif 2 * len(set(column)) <= len(column):
            kinds["new"] += 1
    return kinds

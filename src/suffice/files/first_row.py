"""Tells a header from a first row of data, by comparing each cell with those below it."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from suffice.files.sheets import Record
from suffice.files.spelling import folded, is_number, number, spells_missing, tidied

_NUMERIC_SHARE = 0.9


def is_header(row: Record, below: Sequence[Record], categories: Collection[str]) -> bool | None:
    """None if the row could be either. `categories` are the model's, folded."""
    texts = [text for text in map(tidied, row.cells) if text]
    if all(is_number(text) or spells_missing(text) for text in texts):
        return texts == [str(n) for n in range(len(texts))]  # As pandas names columns.
    kinds = _kinds(row, below, categories)
    known, numbers = kinds["known"], kinds["number"]
    if kinds["text above numbers"]:
        return True if kinds["text above numbers"] >= known else None
    if not known:
        return True if not numbers or _count_up(texts) else None
    if not numbers and kinds["new"] > known:
        return True
    return False if known + numbers > max(2 * kinds["new"], len(texts) / 2) else None


def is_like_data(row: Record, below: Sequence[Record], categories: Collection[str]) -> bool:
    """Whether a row with gaps belongs to the rows below it, rather than being a title."""
    kinds = _kinds(row, below, categories)
    return bool(kinds["known"] or kinds["number"]) and not kinds["text above numbers"]


def names_columns(row: Record, below: Sequence[Record]) -> bool:
    """Whether a row has text above numbers, and nothing that could be data."""
    kinds = _kinds(row, below, ())
    return bool(kinds["text above numbers"]) and not (kinds["known"] or kinds["number"])


def _count_up(texts: list[str]) -> bool:
    """Whether the numbers among names are positions or years, as in "0, 1, 2, target"."""
    values = [value for text in texts if (value := number(text, ".")) is not None]
    steps = {after - before for before, after in pairwise(values)}
    return steps == {1} or values == [0]


def _kinds(row: Record, below: Sequence[Record], categories: Collection[str]) -> Counter[str]:
    """How many cells are numbers, known or new categories, or text above numbers."""
    # Files that were joined end to end repeat their header.
    others = [record.cells for record in below if record.cells != row.cells]
    kinds: Counter[str] = Counter()
    for position, text in enumerate(map(tidied, row.cells)):
        cells = (tidied(cells[position]) for cells in others if position < len(cells))
        column = [cell for cell in cells if not spells_missing(cell)]
        numeric = bool(column) and sum(map(is_number, column)) >= _NUMERIC_SHARE * len(column)
        if spells_missing(text):
            continue
        if is_number(text) and (numeric or (categories and not column)):
            kinds["number"] += 1
        elif text in column or (not numeric and folded(text) in categories):
            kinds["known"] += 1
        elif numeric:
            kinds["text above numbers"] += 1
        elif column and 2 * len(set(column)) <= len(column):
            kinds["new"] += 1
    return kinds

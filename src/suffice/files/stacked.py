"""Reads a header of several rows, which is how pandas writes columns that are a MultiIndex."""

from collections.abc import Sequence
from itertools import product

from suffice.files.first_row import names_columns
from suffice.files.sheets import Record
from suffice.files.spelling import is_number, name_key, tidied

Label = tuple[str, ...]
"""A column's name at each level. The column is called `str(label)`, as in an `Explainer`."""

_MOST_LEVELS = 5


def stacked_header(
    sample: Sequence[Record], start: int, wanted: Sequence[str]
) -> tuple[list[Label], int] | None:
    """The labels and the last line of such a header, if there is one near the first full row, `start`."""
    tops = range(max(0, start - _MOST_LEVELS + 1), start + 1)
    for top, end in product(tops, range(start + _MOST_LEVELS, 1, -1)):
        rows, below = sample[top:end], sample[end:]
        if (
            not 1 < len(rows) <= _MOST_LEVELS
            or not below
            or rows[-1].line - rows[0].line >= len(rows)
        ):
            continue
        index = _index_names(rows, below)
        labels = _labels(rows, index)
        if wanted:
            fits = {name_key(str(label)) for label in labels} >= set(map(name_key, wanted))
            fits = fits and _ends_header(rows[-1], labels, wanted)
        else:
            named = [label for label in labels if any(label)]
            fits = len(set(named)) == len(named) and _are_levels(rows, start - top, below, index)
        if fits:
            return labels, (below[0] if index else rows[-1]).line
    return None


def _ends_header(last: Record, labels: list[Label], wanted: Sequence[str]) -> bool:
    """A row of data that is empty in the wanted columns would change none of their names."""
    keys = set(map(name_key, wanted))
    return any(name_key(str(labels[position])) in keys for position in last.filled)


def _index_names(rows: Sequence[Record], below: Sequence[Record]) -> list[str]:
    """These stand in a row of their own, under the header, with nothing to their right."""
    first, filled = below[0], below[0].filled
    names = [tidied(cell) for cell in first.cells[: len(filled)]]
    alone = all(names) and len(filled) <= max(rows[-1].filled) and first.line == rows[-1].line + 1
    # Above them is nothing but the names of the levels, in the last of their columns.
    above = all(min(row.filled) >= len(filled) - 1 for row in rows)
    recurs = any(record.cells[: len(names)] == first.cells[: len(names)] for record in below[1:])
    return names if alone and above and not recurs and not any(map(is_number, names)) else []


def _labels(rows: Sequence[Record], index: list[str]) -> list[Label]:
    """A workbook merges the cells of a name that spans several columns, so only one holds it."""
    labels: list[Label] = []
    for position in range(max(len(row.cells) for row in rows)):
        parts = [tidied(row.cells[position]) if position < len(row.cells) else "" for row in rows]
        merged = next((level for level, part in enumerate(parts) if part), 0)
        if position < len(index):
            parts = [index[position]] + [""] * (len(rows) - 1)
        elif merged:  # In the first column, this is the name of a level, above an unnamed index.
            parts = [*labels[-1][:merged], *parts[merged:]] if labels else [""] * len(rows)
        labels.append(tuple(parts))
    return labels


def _are_levels(rows: Sequence[Record], at: int, below: Sequence[Record], index: list[str]) -> bool:
    """With no names to go by, only pandas' own marks tell levels from a title and from data."""
    if any(max(row.filled) == 0 for row in rows):  # A title, or the names of the index.
        return False
    corner = 0 not in rows[0].filled and all(0 in record.filled for record in below)
    set_off = bool(index) or below[0].line == rows[-1].line + 2
    if at >= len(rows):  # No row of the header is full.
        named = {0}.union(*(row.filled for row in rows))
        return corner and set_off and all(record.filled <= named for record in below)
    texts = [text for text in map(tidied, rows[at].cells) if text]
    repeats = len(set(texts)) < len(texts)
    if at and not (repeats or (corner and set_off)):
        return False
    counted = corner and is_number(below[0].cells[0])
    return all(
        (corner and 0 not in row.filled)
        or ((repeats or corner) and bool(index))
        or (repeats and (names_columns(row, below) or (counted and not is_number(row.cells[0]))))
        for row in rows[at + 1 :]
    )

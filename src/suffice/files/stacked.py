"""Reads a header of several rows, which is how pandas writes columns that are a MultiIndex."""

from collections.abc import Sequence
from itertools import product

from suffice.files.first_row import is_like_data, names_columns
from suffice.files.sheets import Record
from suffice.files.spelling import is_number, name_key, tidied

Label = tuple[str, ...]
"""A column's name at each level. The column is called `str(label)`, as in an `Explainer`."""

_MOST_LEVELS = 5


def stacked_header(
    sample: Sequence[Record], start: int, wanted: Sequence[str]
) -> tuple[list[Label], int] | None:
    """The labels and the last line of such a header, if one is near `start`, the first full row."""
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
        if not (wanted or _are_levels(rows, start - top, below, index)):
            continue
        labels = _labels(rows, index)
        named = [label for label in labels if any(label)]
        if _has_all(wanted, labels, rows[-1]) if wanted else len(set(named)) == len(named):
            return labels, (below[0] if index else rows[-1]).line
    return None


def _has_all(wanted: Sequence[str], labels: list[Label], last: Record) -> bool:
    """The last row must count: one of data that is empty in these columns changes no name."""
    keys, found = set(map(name_key, wanted)), [name_key(str(label)) for label in labels]
    return keys <= set(found) and any(found[position] in keys for position in last.filled)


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
    """With no names to go by, only pandas' own marks tell levels from a title and from data.

    ,pay,pay     `corner`: the first cell is empty, above an index in every row.
    ,mean,max    `repeats`: a name of the upper level spans several columns.
    id,,         `set_off`: the index has a row for its name, or an empty line.
    0,1.5,2      `counted`: the index is made of numbers.
    """
    if any(max(row.filled) == 0 for row in rows):  # A title, or the names of the index.
        return False
    corner = 0 not in rows[0].filled and all(0 in record.filled for record in below)
    corner &= bool(index) or len({record.cells[0] for record in below}) == len(below)
    set_off = corner and (bool(index) or below[0].line == rows[-1].line + 2)
    if is_like_data(rows[0], below, ()) or not any(is_number(c) for r in below for c in r.cells):
        return False
    if at >= len(rows):  # No row of the header is full.
        named = {0}.union(*(row.filled for row in rows))
        return set_off and all(record.filled <= named for record in below)
    texts = [text for text in map(tidied, rows[at].cells) if text]
    repeats = len(set(texts)) < len(texts) and names_columns(rows[at], below)
    if at and not (repeats or set_off):
        return False
    counted = corner and is_number(below[0].cells[0])
    return all(
        (corner and 0 not in row.filled)
        or ((repeats or set_off) and names_columns(row, below))
        or (repeats and (bool(index) or (counted and not is_number(row.cells[0]))))
        for row in rows[at + 1 :]
    )

"""Finds the table inside a file: its sheet, its header and the names of its columns."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from suffice.errors import InputError, listed
from suffice.readers.files.paths import quoted
from suffice.readers.files.sheets import SAMPLED_ROWS, Record, Sheet, open_sheets
from suffice.readers.files.spelling import folded, is_number, name_key, tidied

UNNAMED = "Unnamed: "
"""How pandas names a column without a header, so a model may know one by such a name."""

_TOTAL = re.compile(r"\s*(grand |sub)?(totals?|sum|summe|gesamt)\s*:?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    sheet: Sheet
    names: list[str]
    first_line: int

    def body(self, categories: Collection[str]) -> Iterator[Record]:
        """The rows of data. A last row named "Total" is refused, unless that is a category."""
        totals: list[int] = []
        record = None
        for record in self.sheet.records():
            if record.line >= self.first_line:
                first = next(str(cell) for cell in record.cells if str(cell).strip())
                if len(totals) < 2 and _TOTAL.fullmatch(first) and folded(first) not in categories:
                    totals.append(record.line)
                yield self._padded(record)
        if record is not None and totals == [record.line]:
            raise InputError(
                f"{self.sheet.place(record.line)}: this looks like a row of totals. Delete it."
            )

    def misshapen(self, record: Record) -> InputError | None:
        """The error for a row of `body` whose cells do not line up with the header."""
        if len(record.cells) == len(self.names):
            return None
        return InputError(
            f"{self.sheet.place(record.line)}: expected {len(self.names)} cells, as in the header, "
            f"but found {len(record.cells)}. Complete or delete the row, and put quotes around "
            "any cell that holds the separator."
        )

    def _padded(self, record: Record) -> Record:
        """Empty cells at the end mean nothing, but a short line of text may have been cut off."""
        width, count = len(self.names), len(record.cells)
        if count > width and max(record.filled) < width:
            return Record(record.line, record.cells[:width])
        if count < width and self.sheet.separator is None:
            return Record(record.line, [*record.cells, *[""] * (width - count)])
        return record


def find_layout(path: Path, head: bytes, wanted: Sequence[str]) -> Layout:
    """The table that has the `wanted` columns or, if none are named, the only table."""
    tables = []
    for sheet in open_sheets(path, head):
        with closing(sheet.records()) as records:
            sample = list(islice(records, SAMPLED_ROWS))
        if sample:
            tables.append((_promise(sample, wanted), sheet, sample))
    if not tables:
        raise InputError(f"{quoted(path)} has no rows. Save the table to it again.")
    best, sheet, sample = max(tables, key=lambda table: table[0])
    rivals = [other.title for promise, other, _ in tables if promise == best]
    if len(rivals) > 1:
        raise InputError(
            f"{quoted(path)} has a table on each of the sheets {listed(rivals)}. "
            "Save the one you mean to a file of its own."
        )
    names, first_line = _header(sample, wanted)
    return Layout(sheet, matched_names(path, names, wanted), first_line)


def matched_names(path: Path, found: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The names in a file, respelled as the `wanted` ones, all of which must be there."""
    repeated = [name for name, count in Counter(found).items() if count > 1]
    if repeated:
        raise InputError(
            f"{quoted(path)} has duplicate columns: {listed(repeated)}. Rename or drop the copies."
        )
    exact = set(found) & set(wanted)
    alike = defaultdict(list)
    for name in found:
        if name not in exact:
            alike[name_key(name)].append(name)
    renamed, absent = {}, []
    for name in wanted:
        candidates = [name] if name in exact else alike.pop(name_key(name), [])
        if len(candidates) > 1:
            raise InputError(
                f"In {quoted(path)}, each of the columns {listed(candidates)} could be the "
                f"model's {name!r}. Give that name to the right one."
            )
        if candidates:
            renamed[candidates[0]] = name
        else:
            absent.append(name)
    if absent:
        raise InputError(
            f"{quoted(path)} lacks the model's columns {listed(absent)}. It has {listed(found)}. "
            "Add or rename them."
        )
    return [renamed.get(name, name) for name in found]


def _promise(sample: list[Record], wanted: Sequence[str]) -> tuple[int, int]:
    """How much a sheet looks like the data, rather than notes on it."""
    width = len(_used_positions(sample))
    return max(_matches(sample, wanted)), min(width, 3) if len(sample) > 1 else 0


def _matches(sample: list[Record], wanted: Sequence[str]) -> list[int]:
    """For each row, how many of the wanted names it holds; it stops at one with all of them."""
    keys, counts = set(map(name_key, wanted)), []
    for record in sample:
        counts.append(len(keys.intersection(map(name_key, record.cells))))
        if counts[-1] == len(keys):
            break
    return counts


def _used_positions(sample: list[Record]) -> set[int]:
    """The columns that hold data, judged from rows too far down to be titles."""
    return set().union(*(record.filled for record in sample[len(sample) // 2 :]))


def _header(sample: list[Record], wanted: Sequence[str]) -> tuple[list[str], int]:
    """The names of the columns, and the first line on which data may stand."""
    matches = _matches(sample, wanted)
    index = matches.index(max(matches)) if max(matches) else _first_full_row(sample)
    header, below = sample[index], sample[index + 1 :]
    texts = [tidied(cell) for cell in header.cells]
    if not max(matches) and _is_data(texts):
        return [f"x{position}" for position in range(len(texts))], header.line
    widest = max((max(record.filled) + 1 for record in below), default=0)
    if widest == len(texts) + 1 and all(len(record.cells) == widest for record in below):
        texts.insert(0, "")  # R writes no header above the names of the rows.
    names = [text or f"{UNNAMED}{position}" for position, text in enumerate(texts)]
    return names, header.line + 1


def _first_full_row(sample: list[Record]) -> int:
    """Titles and notes leave most columns blank; a header leaves at most that of an index."""
    used = _used_positions(sample)
    indexed = used - {min(used)} if len(used) > 1 else used
    for index, record in enumerate(sample):
        filled = record.filled
        if filled >= indexed:
            return index
        following = sample[index + 1].cells if index + 1 < len(sample) else []
        mostly_named = len(filled) > len(used) / 2 and not any(map(is_number, record.cells))
        if mostly_named and any(map(is_number, following)):
            return index
    return 0


def _is_data(texts: list[str]) -> bool:
    """Whether a first row holds only numbers, other than the 0, 1, 2 that pandas writes."""
    filled = [text for text in texts if text]
    return all(map(is_number, filled)) and filled != [str(n) for n in range(len(filled))]

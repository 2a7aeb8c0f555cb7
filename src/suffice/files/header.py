"""Finds the table inside a file: its sheet, its header and the names of its columns.

A header is the row with the model's column names or, failing that, one whose cells are unlike
those below them. Titles and notes above it are skipped.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, pairwise, product
from pathlib import Path
from typing import Any

from suffice.errors import InputError, listed, option
from suffice.files import paths
from suffice.files.paths import quoted
from suffice.files.sheets import SAMPLED_ROWS, Record, Sheet, UnevaluatedFormula, open_sheets
from suffice.files.spelling import folded, is_number, name_key, number, spells_missing, tidied
from suffice.schema.containers import check_distinct

_NUMERIC_SHARE = 0.9

Label = tuple[str, ...]
"""A column's name at each level. The column is called `str(label)`, as in an `Explainer`."""

_MOST_LEVELS = 5

UNNAMED = "Unnamed: "
"""How pandas names a column without a header, so a model may know one by such a name."""

TOTALS = r"(grand |sub)?(totals?|sum|summe|gesamt)\b"
_TOTAL = re.compile(rf"\s*{TOTALS}\s*:?\s*", re.IGNORECASE)
_DASHES = re.compile(r"[\s:+|]*+[-=_\u2013\u2014\u2500][-=_\u2013\u2014\u2500\s:+|]*+")


@dataclass(frozen=True)
class ReadingOptions:
    """Each is found from the content if it is None."""

    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        # In pandas, header=0 means that there is one, though 0 == False.
        if not isinstance(self.header, bool | None):
            raise InputError(f"header is {self.header!r}. Give True, False or None.")
        try:
            if self.encoding is not None:
                "".encode(self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"Unknown encoding {self.encoding!r}. Give Python's name for it, such as "
                "'utf-8', 'cp1250' or 'shift_jis'."
            ) from None


@dataclass(frozen=True)
class TableRegion:
    sheet: Sheet
    names: list[str]
    first_line: int
    needed: Sequence[int]
    """The positions of the columns that will be used."""
    dash_is_category: bool
    categories: Collection[str]
    """All that the model knows, folded."""
    labels: Mapping[str, Label]
    """By name, if the header has several rows."""
    sample: Sequence[Record]
    """The first rows of data."""

    def body(self, rules: list[int] | None = None) -> Iterator[Record]:
        """The rows of data. Ruled lines, of only dashes, are skipped and noted in `rules`.

        A last row named "Total" is refused, unless that is a category.
        """
        totals: list[int] = []
        last = None
        for record in self.sheet.records():
            if record.line < self.first_line:
                continue
            if not _is_ruled_line(record, self.dash_is_category):
                last = record.line
                first = next(str(cell) for cell in record.cells if str(cell).strip())
                is_total = _TOTAL.fullmatch(first) and folded(first) not in self.categories
                if len(totals) < 2 and is_total:
                    totals.append(record.line)
                yield self._padded(record)
            elif rules is not None:
                rules.append(record.line)
        if totals == [last]:
            raise InputError(
                f"{self.sheet.place(totals[0])}: this looks like a row of totals. Delete it."
            )

    def fault(self, record: Record) -> InputError | None:
        """The error for a row of `body` that does not line up, or has a formula for a value."""
        if len(record.cells) != len(self.names):
            return InputError(
                f"{self.sheet.place(record.line)}: expected {len(self.names)} cells, as in the "
                f"header, but found {len(record.cells)}. Complete or delete the row, and put "
                "quotes around any cell that holds the separator."
            )
        for position in self.needed if self.sheet.separator is None else ():
            if isinstance(record.cells[position], UnevaluatedFormula):
                return InputError(
                    f"{self.sheet.place(record.line)}, column {self.names[position]!r}: the "
                    f"formula {record.cells[position]!r} was saved without its value. Open the "
                    "workbook in a spreadsheet program, recalculate it and save it again."
                )
        return None

    def _padded(self, record: Record) -> Record:
        """Empty cells at the end mean nothing, but a short line of text may have been cut off."""
        width, count = len(self.names), len(record.cells)
        if count > width and max(record.filled) < width:
            return Record(record.line, record.cells[:width])
        if count < width and self.sheet.separator is None:
            return Record(record.line, [*record.cells, *[""] * (width - count)])
        return record


def find_table(
    path: Path,
    head: bytes,
    wanted: Sequence[str],
    levels: Mapping[Any, Iterable[Any]],
    options: ReadingOptions,
) -> TableRegion:
    """The table that has the `wanted` columns or, if none are named, the only table.

    `levels` are the categories that the model knows, by a column's name or position.
    """
    tables = []
    for sheet in open_sheets(path, head, options.encoding):
        with closing(sheet.records()) as records:
            sample = list(islice(records, SAMPLED_ROWS))
        paths.check_extent(path, len(sample), max((len(r.cells) for r in sample), default=0))
        if not all(_is_ruled_line(record, dash_is_category=False) for record in sample):
            tables.append((_likeness(sample, wanted), sheet, sample))
    if not tables:
        raise InputError(f"{quoted(path)} has no rows. Save the table to it again.")
    best, sheet, sample = max(tables, key=lambda table: table[0])
    rivals = [other.title for likeness, other, _ in tables if likeness == best]
    if len(rivals) > 1:
        raise InputError(
            f"{quoted(path)} has a table on each of the sheets {listed(rivals)}. "
            "Save the one you mean to a file of its own."
        )
    dash_is_category = _dash_is_category(sample)
    sample = [record for record in sample if not _is_ruled_line(record, dash_is_category)]
    known = {key: {folded(str(level)) for level in each} for key, each in levels.items()}
    labels, stack = {}, None
    if options.header is not False and not (
        wanted and max(_matches(sample, wanted)) == len(wanted)
    ):
        stack = _stacked_header(sample, _first_full_row(sample), wanted)
    if stack is None:
        found, first_line = _header(sheet, sample, wanted, known, options.header)
    else:
        found = [str(x) if any(x) else f"{UNNAMED}{at}" for at, x in enumerate(stack[0])]
        labels, first_line = dict(zip(found, stack[0], strict=True)), stack[1] + 1
    names = matched_names(path, found, wanted)
    used = set(wanted or names)
    needed = [position for position, name in enumerate(names) if name in used]
    categories = set().union(*known.values())
    below = [record for record in sample if record.line >= first_line]
    return TableRegion(
        sheet, names, first_line, needed, dash_is_category, categories, labels, below
    )


def matched_names(path: Path, found: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The names in a file, respelled as the `wanted` ones, all of which must be there."""
    keys = set(map(name_key, wanted))
    check_distinct((name for name in found if not keys or name_key(name) in keys), quoted(path))
    found = _numbered(found, wanted)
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


def _numbered(found: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """A second column "a" becomes "a.1", as in pandas, unless that name is taken."""
    taken, copies, names = {*found, *wanted}, Counter[str](), []
    for name in found:
        while copies[name] and f"{name}.{copies[name]}" in taken:
            copies[name] += 1
        names.append(f"{name}.{copies[name]}" if copies[name] else name)
        copies[name] += 1
    return names


def _is_ruled_line(record: Record, dash_is_category: bool) -> bool:
    """Whether a row is only dashes. A lone short dash is a missing value."""
    marks = []
    for cell in filter(None, map(str.strip, map(str, record.cells))):
        if not _DASHES.fullmatch(cell):
            return False
        marks.append(cell)
    return max(map(len, marks)) > 2 or (len(marks) > 1 and not dash_is_category)


def _dash_is_category(sample: list[Record]) -> bool:
    """In a table of words, such as "+" and "-", a row may well have a dash in every cell."""
    rows = (record for record in sample if not _is_ruled_line(record, dash_is_category=False))
    cells = [cell for record in rows for cell in record.cells]
    has_numbers = any(map(is_number, map(tidied, cells)))
    return not has_numbers and any(map(_DASHES.fullmatch, map(tidied, cells)))


def _likeness(sample: list[Record], wanted: Sequence[str]) -> tuple[int, int]:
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


def _header(
    sheet: Sheet,
    sample: list[Record],
    wanted: Sequence[str],
    known: Mapping[Any, set[str]],
    stated: bool | None,
) -> tuple[list[str], int]:
    """The names of the columns, and the first line on which data may stand."""
    matches = _matches(sample, wanted if stated is not False else ())
    index = matches.index(max(matches)) if max(matches) else _first_full_row(sample)
    header, below = sample[index], sample[index + 1 :]
    texts = [tidied(cell) for cell in header.cells]
    widest = max((max(record.filled) + 1 for record in below), default=0)
    row_names = widest == len(texts) + 1 and all(len(record.cells) == widest for record in below)
    if sheet.separator is None:
        texts += [""] * (widest - len(texts))
    elif row_names and stated is not False and not all(map(is_number, texts)):
        texts.insert(0, "")  # R writes no header above the names of the rows.
        stated = True
    numbered = [f"x{position}" for position in range(len(texts))]
    fits_numbered = set(wanted) <= set(numbered)
    categories = set().union(*known.values())
    if stated is None:
        stated = True if max(matches) else _is_header(header, below, categories)
        if stated is not True and not fits_numbered and not _shows_order(texts, wanted, known):
            raise InputError(
                f"{quoted(sheet.path)} has no header with the model's columns {listed(wanted)}. "
                "Add one or, if it has just these columns in this order, pass "
                + option("header", False)
                + "."
            )
    if stated is None:
        raise InputError(
            f"{sheet.place(header.line)}: {listed(texts)} could be a header or a row of data. "
            "Pass " + option("header", True) + " or " + option("header", False) + "."
        )
    if stated:
        names = [text or f"{UNNAMED}{position}" for position, text in enumerate(texts)]
        return names, header.line + 1
    while index and _is_like_data(sample[index - 1], sample[index:], categories):
        if sheet.separator is not None and len(sample[index - 1].cells) != len(texts):
            break
        index -= 1
    if not fits_numbered and len(texts) != len(wanted):
        raise InputError(
            f"{quoted(sheet.path)} has {len(texts)} columns and no header, but the model has "
            f"{len(wanted)}: {listed(wanted)}. Add a header, or keep just these, in this order."
        )
    return numbered if fits_numbered else list(wanted), sample[index].line


def _shows_order(texts: list[str], wanted: Sequence[str], known: Mapping[Any, set[str]]) -> bool:
    """Whether each cell is a category of the model's column in its place, and of no other."""
    columns = [known.get(name, known.get(position, ())) for position, name in enumerate(wanted)]
    return len(texts) == len(columns) and all(
        [at for at, levels in enumerate(columns) if folded(text) in levels] == [position]
        for position, text in enumerate(texts)
    )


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


def _is_header(row: Record, below: Sequence[Record], categories: Collection[str]) -> bool | None:
    """Tells a header from a row of data, by comparing each cell with those below it.

    None if the row could be either. `categories` are the model's, folded.
    """
    texts = [text for text in map(tidied, row.cells) if text]
    if all(is_number(text) or spells_missing(text) for text in texts):
        return texts == [str(n) for n in range(len(texts))]  # As pandas names columns.
    kinds = _kinds(row, below, categories)
    known, numbers = kinds["known"], kinds["number"]
    if kinds["text above numbers"]:
        return True if kinds["text above numbers"] >= known else None
    if not known:
        return True if not numbers or _are_consecutive(texts) else None
    if not numbers and kinds["new"] > known:
        return True
    return False if known + numbers > max(2 * kinds["new"], len(texts) / 2) else None


def _is_like_data(row: Record, below: Sequence[Record], categories: Collection[str]) -> bool:
    """Whether a row with gaps belongs to the rows below it, rather than being a title."""
    kinds = _kinds(row, below, categories)
    return bool(kinds["known"] or kinds["number"]) and not kinds["text above numbers"]


def _names_columns(row: Record, below: Sequence[Record]) -> bool:
    """Whether a row has text above numbers, and nothing that could be data."""
    kinds = _kinds(row, below, ())
    return bool(kinds["text above numbers"]) and not (kinds["known"] or kinds["number"])


def _are_consecutive(texts: list[str]) -> bool:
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


def _stacked_header(
    sample: Sequence[Record], start: int, wanted: Sequence[str]
) -> tuple[list[Label], int] | None:
    """A header of several rows, as pandas writes a MultiIndex: its labels and its last line.

    It is looked for around `start`, the first full row.
    """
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
        if not (wanted or _is_multiindex(rows, start - top, below, index)):
            continue
        labels = _labels(rows, index)
        named = [label for label in labels if any(label)]
        if _has_all(wanted, labels, rows[-1]) if wanted else len(set(named)) == len(named):
            return labels, (below[0] if index else rows[-1]).line
    return None


def _has_all(wanted: Sequence[str], labels: list[Label], last: Record) -> bool:
    """Whether all `wanted` names are there, and the `last` row adds a part to one of them."""
    keys, found = set(map(name_key, wanted)), [name_key(str(label)) for label in labels]
    return keys <= set(found) and any(found[position] in keys for position in last.filled)


def _index_names(rows: Sequence[Record], below: Sequence[Record]) -> list[str]:
    """The index's names stand in a row of their own under the header, with nothing else."""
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


def _is_multiindex(
    rows: Sequence[Record], first_full: int, below: Sequence[Record], index: list[str]
) -> bool:
    """Whether `rows` are the levels of one header, and not a title or data above or below it.

    `first_full` is the position among them of the first row that fills its columns, and `index`
    has the names of the index. With no column names to look for, only pandas' layout tells:

        ,pay,pay     `empty_corner`: the first cell is empty, above an index in every row.
        ,mean,max    `spanning_name`: a name of the upper level is repeated over its columns.
        id,,         `index_row`: a row for the index's name, or an empty line, ends the header.
        0,1.5,2      `numeric_index`: the index is made of numbers.
    """
    if any(max(row.filled) == 0 for row in rows):  # A title, or the names of the index.
        return False
    if not any(is_number(cell) for record in below for cell in record.cells):
        return False
    empty_corner = (
        0 not in rows[0].filled
        and all(0 in record.filled for record in below)
        and (bool(index) or len({record.cells[0] for record in below}) == len(below))
    )
    index_row = empty_corner and (bool(index) or below[0].line == rows[-1].line + 2)
    if first_full >= len(rows):  # No row is full, but together they may name every column.
        named = {0}.union(*(row.filled for row in rows))
        names_all = index_row and all(record.filled <= named for record in below)
        return names_all and not _is_like_data(rows[0], below, ())
    texts = [text for text in map(tidied, rows[first_full].cells) if text]
    spanning_name = len(set(texts)) < len(texts) and _names_columns(rows[first_full], below)
    if first_full and not (spanning_name or index_row):  # The rows above it are a title.
        return False
    numeric_index = empty_corner and is_number(below[0].cells[0])

    def is_level(row: Record) -> bool:
        if empty_corner and 0 not in row.filled:  # A row of data would have an index value.
            return True
        if (spanning_name or index_row) and _names_columns(row, below):
            return True
        return spanning_name and (bool(index) or (numeric_index and not is_number(row.cells[0])))

    return all(map(is_level, rows[first_full + 1 :])) and not _is_like_data(rows[0], below, ())

"""Reads the rows under a header into columns. pandas splits the text, and parses plain numbers.

Any other column stays as it was written, for `columns` to interpret.
"""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from suffice.files import paths
from suffice.files.columns import DecimalMarks, RawColumn
from suffice.files.header import TOTALS, TableRegion
from suffice.files.sheets import SPACES, Record
from suffice.files.spelling import USUAL_GAPS, Cell, Mark, is_date, number, spells_missing
from suffice.readers.nesting import release_of
from suffice.runtime.arrays import Floats

# From 3.1 on, pandas always reads a number to the last bit.
_EXACTLY = {"float_precision": "round_trip"} if release_of(pd.__version__) < (3, 1) else {}
_LONE_RETURN = re.compile(rb"\r(?!\n)").search
_PERHAPS_NO_DATA = re.compile(rb"(?i)[^a-z0-9]*+(?:\Z|%s)" % TOTALS.encode()).match


class Body(NamedTuple):
    numbers: dict[str, Floats]
    raw: dict[str, RawColumn]
    """Every other column."""
    lines: Sequence[int]
    """Of each row."""


class _Csv(NamedTuple):
    """UTF-8 in which every record is a row of data, with a cell for each column."""

    source: Path | bytes
    """The rows alone, or the whole file, which pandas 3.1 reads on several cores."""
    separator: str
    padded: bool
    lines: Sequence[int]


def read_body(region: TableRegion, inferred: Collection[str], marks: DecimalMarks) -> Body:
    """Of the `inferred` columns, those of plain numbers are parsed, and `marks` observes them."""
    sheet, numbers = region.sheet, dict[str, Floats]()
    content = None if sheet.content is None else sheet.content()
    if content is None or b"\0" in content:  # pandas would end a cell at that character.
        records = _checked(region)
        lines: Sequence[int] = [record.line for record in records]
        transposed = zip(*(record.cells for record in records), strict=True)
        cells: dict[str, Sequence[Cell]] = dict(zip(region.names, transposed, strict=False))
    elif lines := (rows := _as_written(region, content) or _rewritten(region)).lines:
        numbers, cells = _columns(region, rows, inferred, marks)
    else:
        cells = {}
    raw = {n: RawColumn(n, each, lambda row: sheet.place(lines[row])) for n, each in cells.items()}
    return Body(numbers, raw, lines)


def _checked(region: TableRegion) -> list[Record]:
    paths.check_extent(region.sheet.path, region.sheet.count_lines(), len(region.names))
    records = list(region.body())
    for error in filter(None, map(region.fault, records)):
        raise error
    return records


def _as_written(region: TableRegion, content: bytes) -> _Csv | None:
    """The file's own lines, if each is a row. pandas would fill up one that was cut short."""
    sheet, above, bare = region.sheet, region.first_line - 1, content
    separator = sheet.separator
    if separator is None or separator == SPACES or (b"\r" in content and _LONE_RETURN(content)):
        return None
    if b'"' in content:  # A quoted cell may hold separators, so each that is on one line is masked.
        inside = b"[^\r\n%s]" % re.escape(separator.encode())
        bare = re.sub(rb'"(?<!%s")(?:[^"\n]++|"")*+"(?!%s)' % (inside, inside), b"_", content)
    octets, expected = np.frombuffer(bare, np.uint8), len(region.names) - 1
    starts = np.append(0, np.flatnonzero(octets[:-1] == ord("\n")) + 1)[above:]
    paths.check_extent(sheet.path, len(starts), len(region.names))
    rows = islice(io.BytesIO(content), above, None)
    if not len(starts) or b'"' in bare or any(map(_PERHAPS_NO_DATA, rows)):
        return None
    # Narrow sums are several times as fast. If one wraps round, the total shows it.
    cuts = (octets == ord(separator)).view(np.uint8)
    counts = np.add.reduceat(cuts, starts, dtype=np.min_scalar_type(expected))
    if np.any(counts != expected) or np.count_nonzero(cuts[starts[0] :]) != counts.sum():
        return None
    as_is = sheet.is_utf8 and bare is content  # pandas can miscount quoted lines that it skips.
    source = sheet.path.absolute() if as_is else content.split(b"\n", above)[-1]
    return _Csv(source, separator, sheet.padded, range(above + 1, above + 1 + len(starts)))


def _rewritten(region: TableRegion) -> _Csv:
    """Without the blank and ruled lines between the rows, or the empty cells after them."""
    records, text = _checked(region), io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(record.cells for record in records)
    return _Csv(text.getvalue().encode(), ",", False, [record.line for record in records])


def _columns(
    region: TableRegion, rows: _Csv, inferred: Collection[str], marks: DecimalMarks
) -> tuple[dict[str, Floats], dict[str, Sequence[Cell]]]:
    """Those of plain numbers, and the others. The first rows tell which to expect."""
    first = [record for record in region.sample if len(record.cells) >= len(region.names)]
    shown = {
        name: [(record.line, record.cells[at]) for record in first]
        for at, name in enumerate(region.names)
        if name in inferred
    }
    proved = {name: marks.proved_by(cells) for name, cells in shown.items()}
    mark: Mark = "," if "," in proved.values() else "."
    expected = {name for name, cells in shown.items() if _begins_with_numbers(cells, mark)}
    frame = _parsed(rows, region.names, expected, mark)
    # Under the other mark, 1.234 is another number.
    kinds = {name: "if" if proved[name] == mark else "i" for name in expected}
    plain = {name for name in expected if frame[name].dtype.kind in kinds[name]}
    if plain != expected:
        frame = _parsed(rows, region.names, plain, mark)
    for name in plain:
        marks.observe(name, shown[name])
    return (
        {name: frame[name].to_numpy(np.float64) for name in plain},
        {name: frame[name].tolist() for name in region.names if name not in plain},
    )


def _begins_with_numbers(cells: list[tuple[int, Cell]], mark: Mark) -> bool:
    """A model may take 20240105 as a date."""
    cell = next((cell for _, cell in cells if not spells_missing(cell)), "")
    return number(cell, mark) is not None and not is_date(cell)


def _parsed(rows: _Csv, names: list[str], numeric: Collection[str], mark: Mark) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame: pd.DataFrame = pd.read_csv(  # type: ignore[call-overload]
            io.BytesIO(rows.source) if isinstance(rows.source, bytes) else rows.source,
            skiprows=0 if isinstance(rows.source, bytes) else rows.lines[0] - 1,
            compression=None,
            sep=rows.separator,
            names=names,
            dtype={name: object for name in names if name not in numeric},
            na_values=dict.fromkeys(numeric, USUAL_GAPS),
            keep_default_na=False,
            skipinitialspace=rows.padded,
            skip_blank_lines=False,
            decimal=mark,
            **_EXACTLY,
        )
    return frame

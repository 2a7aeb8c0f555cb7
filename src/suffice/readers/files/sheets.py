"""The raw rows of a delimited text file or a workbook."""

from __future__ import annotations

import csv
import datetime
import gzip
import io
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO, TypeAlias

from suffice.errors import InputError, summary
from suffice.readers.files.paths import quoted
from suffice.runtime.extras import require

Cell: TypeAlias = str | float
"""Text, or a fraction that a workbook stores as a number."""

SAMPLED_ROWS = 100

_ENCODINGS = ("utf-8-sig", "utf-16", "cp1252")
# On a tie the comma loses: it also occurs in titles and in numbers.
_SEPARATORS = "\t;,|"
_FORMATS = "Save it as CSV (UTF-8), TSV, Parquet or xlsx."


class Record(NamedTuple):
    line: int
    """Counted from 1, as an editor or a spreadsheet shows it."""
    cells: list[Cell]

    @property
    def filled(self) -> set[int]:
        return {position for position, cell in enumerate(self.cells) if str(cell).strip()}


@dataclass(frozen=True)
class Sheet:
    path: Path
    records: Callable[[], Generator[Record, None, None]]
    """Reads the rows that are not blank, afresh at each call."""
    separator: str | None = None
    title: str | None = None

    def place(self, line: int) -> str:
        """Where a row is, for a message."""
        if self.title is None:
            return f"{quoted(self.path)}, line {line}"
        return f"{quoted(self.path)}, sheet {self.title!r}, row {line}"


def open_sheets(path: Path, head: bytes) -> list[Sheet]:
    if head.startswith(b"PK\x03\x04"):
        return _workbook_sheets(path)
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{quoted(path)} is an old or password-protected Excel file. {_FORMATS}")
    return [_text_sheet(path, zipped=head.startswith(b"\x1f\x8b"))]


def _text_sheet(path: Path, zipped: bool) -> Sheet:
    def open_as(encoding: str) -> TextIO:
        return io.TextIOWrapper(
            gzip.open(path) if zipped else path.open("rb"), encoding, newline=""
        )

    try:
        encoding = next((name for name in _ENCODINGS if _decodes(open_as(name))), None)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{quoted(path)} is cut short or damaged ({summary(error)}). Copy it again."
        ) from error
    with open_as(encoding or "latin-1") as text:
        lines = list(islice(filter(str.strip, text), SAMPLED_ROWS))
    if encoding is None or (lines and "\0" in lines[0]):
        raise InputError(
            f"{quoted(path)} is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order "
            f"mark. {_FORMATS}"
        )
    separator = max(_SEPARATORS, key=partial(_regular_rows, lines))
    if not _regular_rows(lines, separator):
        separator = ","
    return Sheet(path, lambda: _text_records(path, open_as(encoding), separator), separator)


def _decodes(text: TextIO) -> bool:
    with text:
        try:
            while text.read(1 << 16):
                pass
        except UnicodeError:
            return False
    return True


def _regular_rows(lines: list[str], separator: str) -> int:
    """How many rows a separator cuts into the same number of cells, two or more."""
    try:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        return 0
    return max((rows for width, rows in widths.items() if width > 1), default=0)


def _text_records(path: Path, text: TextIO, separator: str) -> Generator[Record, None, None]:
    with text:
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield Record(line, list(cells))
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{quoted(path)}, line {line}: a quoted cell does not end where it should "
                f"({error}). Close the quote, and double any quote inside the cell."
            ) from error


def _workbook_sheets(path: Path) -> list[Sheet]:
    with path.open("rb") as stream:
        visible = [
            sheet.title
            for sheet in _workbook(path, stream).worksheets
            if sheet.sheet_state == "visible"
        ]
    return [Sheet(path, partial(_workbook_records, path, title), title=title) for title in visible]


def _workbook(path: Path, stream: io.BufferedReader) -> Any:
    openpyxl = require("openpyxl", "spreadsheets", "Reading an xlsx file")
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern styles and extensions.
            return openpyxl.load_workbook(stream, read_only=True, data_only=True)
    except Exception as error:
        raise _damaged_workbook(path, error) from error


def _workbook_records(path: Path, title: str) -> Generator[Record, None, None]:
    with path.open("rb") as stream:
        sheet = _workbook(path, stream)[title]
        sheet.reset_dimensions()  # Some programs record a smaller extent than they write.
        try:
            for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
                record = Record(line, [_workbook_cell(value) for value in values])
                if record.filled:
                    yield record
        except Exception as error:
            raise _damaged_workbook(path, error) from error


def _workbook_cell(value: Any) -> Cell:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else value
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _damaged_workbook(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{quoted(path)} is not an xlsx workbook, or is damaged ({summary(error)}). {_FORMATS}"
    )

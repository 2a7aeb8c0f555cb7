"""Reads the sheets of an xlsx workbook."""

import datetime
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, iterparse

from suffice.errors import InputError, SufficeError, summary
from suffice.files import paths
from suffice.files.paths import quoted
from suffice.files.sheets import SAVE_AS_TABLE, Cell, Record, Sheet, UnevaluatedFormula
from suffice.runtime import internals
from suffice.runtime.extras import require

_LAST_ROW, _LAST_COLUMN = 1_048_576, 16_384
_MAX_SPARSITY, _ALWAYS_READ_CELLS = 100, 1_000_000
_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_NEVER_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')


def workbook_sheets(path: Path) -> list[Sheet]:
    sheets = []
    with _reading(path), zipfile.ZipFile(path) as archive:
        paths.check_unpacked(path, sum(member.file_size for member in archive.infolist()))
        books = [name for name in archive.namelist() if name.endswith("workbook.xml")]
        uncalculated = any(_NEVER_CALCULATED.search(archive.read(name)) for name in books)
    with _workbook(path) as book:
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                with internals.sheet_xml(sheet) as source:
                    n_rows, formulas = _survey(source, uncalculated)
                records = partial(_records, path, sheet.title, formulas)
                sheets.append(Sheet(path, records, n_rows, title=sheet.title))
    return sheets


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except SufficeError:
        raise
    except Exception as error:
        raise InputError(
            f"{quoted(path)} is not an xlsx workbook, or is damaged ({summary(error)}). "
            f"{SAVE_AS_TABLE}"
        ) from error


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    openpyxl = require("openpyxl", "spreadsheets", "Reading an xlsx file")
    with _reading(path), path.open("rb") as stream:
        with warnings.catch_warnings(action="ignore"):  # They concern styles and extensions.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        yield book


def _survey(
    source: IO[bytes], uncalculated: bool
) -> tuple[int, dict[int, dict[int, UnevaluatedFormula]]]:
    """The number of rows with a value, and by line and position the formulas that lack theirs.

    openpyxl reads such a formula as an empty cell, drops rows and cells that are out of order,
    and fills any gap however wide.
    """
    from openpyxl.utils import column_index_from_string

    formulas: dict[int, dict[int, UnevaluatedFormula]] = defaultdict(dict)
    line = n_rows = width = held = spanned = 0
    for _, row in iterparse(source):
        if row.tag != f"{_XML}row":
            continue
        line = _following(line, int(float(row.get("r", line + 1))), _LAST_ROW, "row")
        column = last_filled = 0
        for cell in row:
            letters = cell.get("r", "").rstrip("0123456789")
            stated = column_index_from_string(letters) if letters else column + 1
            column = _following(column, stated, _LAST_COLUMN, "column")
            last_filled = column if len(cell) else last_filled
            if _lacks_value(cell, uncalculated):
                formulas[line][column - 1] = UnevaluatedFormula(f"={cell.findtext(f'{_XML}f')}")
        n_rows, width = n_rows + bool(last_filled), max(width, last_filled)
        held, spanned = held + len(row), spanned + column
        row.clear()
    spanned = max(spanned, n_rows * width)
    if spanned > max(_ALWAYS_READ_CELLS, _MAX_SPARSITY * held):
        raise ValueError(f"a sheet spans {spanned:,} cells but holds {held:,}")
    return n_rows, formulas


def _following(previous: int, number: int, last: int, what: str) -> int:
    if not previous < number <= last:
        raise ValueError(f"{what} {number:,} follows {what} {previous:,}, of at most {last:,}")
    return number


def _lacks_value(cell: Element, uncalculated: bool) -> bool:
    if cell.find(f"{_XML}f") is None:
        return False
    value = cell.findtext(f"{_XML}v")
    if not value:
        return cell.get("t") != "inlineStr" and (cell.get("t") != "str" or value is None)
    return uncalculated and value == "0"  # What XlsxWriter saves in place of a result.


def _records(
    path: Path, title: str, formulas: dict[int, dict[int, UnevaluatedFormula]]
) -> Generator[Record, None, None]:
    with _workbook(path) as book:
        sheet = book[title]
        sheet.reset_dimensions()  # Some programs record a smaller extent than they write.
        for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
            cells = [_cell(value) for value in values]
            for position, formula in formulas.get(line, {}).items():
                cells[position] = formula
            if filled := Record(line, cells).filled:
                yield Record(line, cells[: max(filled) + 1])


def _cell(value: Any) -> Cell:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else value
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)

"""Opens a delimited text file, gzipped or not, or an xlsx workbook, as sheets of raw rows.

The encoding and the separator of a text file are detected. No cell is interpreted here.
"""

import codecs
import csv
import datetime
import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, TextIO
from xml.etree.ElementTree import Element, iterparse

import charset_normalizer

from suffice.errors import InputError, SufficeError, option, summary
from suffice.files import paths
from suffice.files.paths import quoted
from suffice.files.spelling import Cell, is_number
from suffice.runtime import internals
from suffice.runtime.extras import require

SAMPLED_ROWS = 100
_SAVE_AS_TABLE = "Save it as CSV (UTF-8), TSV, Parquet or xlsx."

_OTHER_BINARY_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"BZh91AY": "compressed with bzip2",
    b"ARROW1\0": "a Feather file",
    b"SQLite format 3\0": "an SQLite database",
}

# On a tie the comma loses: it also occurs in titles and in numbers.
_SEPARATORS = "\t;,|"
SPACES = " "
_BLOCK = 1 << 20
_LONGEST_LINE = 1 << 24
_OTHER_TEXT_FORMATS = {
    "ARFF": re.compile(r"(?:%.*+\s++)*+@(?:relation|attribute)\s", re.IGNORECASE),
    "JSON": re.compile(r'(?:\[\s*)?\{\s*"|\[\s*\['),
    "XML or HTML": re.compile(r"<(?:\?xml|!doctype|html|table)\b", re.IGNORECASE),
    "LIBSVM": re.compile(r"[-+\d.]+(?: \d+:[-+\d.e]+){2}"),
}

_LAST_ROW, _LAST_COLUMN = 1_048_576, 16_384
_MAX_SPARSITY, _ALWAYS_READ_CELLS = 100, 1_000_000
_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_NEVER_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')


class UnevaluatedFormula(str):
    """A formula that was saved without its value."""

    __slots__ = ()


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
    count_lines: Callable[[], int]
    """About as many as its rows, and known without parsing them."""
    separator: str | None = None
    title: str | None = None
    content: Callable[[], bytes] | None = None
    """Reads a text file whole, as UTF-8."""
    padded: bool = False
    """Whether spaces after a separator are layout."""
    is_utf8: bool = False
    """Whether the file holds its `content` as it is."""

    def place(self, line: int) -> str:
        """Where a row is, for a message."""
        if self.title is None:
            return f"{quoted(self.path)}, line {line}"
        return f"{quoted(self.path)}, sheet {self.title!r}, row {line}"


def open_sheets(path: Path, head: bytes, encoding: str | None) -> list[Sheet]:
    """The visible sheets of a workbook, or a text file as one sheet. `head` tells the format."""
    if head.startswith(b"PK\x03\x04"):
        return _workbook_sheets(path)
    for magic, what in _OTHER_BINARY_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"{quoted(path)} is {what}. {_SAVE_AS_TABLE}")
    return [_text_sheet(path, head.startswith(b"\x1f\x8b"), encoding)]


def _text_sheet(path: Path, zipped: bool, encoding: str | None) -> Sheet:
    binary: Callable[[], Any] = partial(gzip.open if zipped else open, path, "rb")
    size = 0 if zipped else path.stat().st_size
    try:
        with binary() as stream:
            while zipped and (block := stream.read(_BLOCK)):
                size += len(block)
                paths.check_unpacked(path, size)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{quoted(path)} is cut short or damaged ({summary(error)}). Copy it again."
        ) from error
    is_stated = encoding is not None
    if encoding is None:
        if size > paths.MAX_TABLE_BYTES:
            raise InputError(
                f"{quoted(path)} holds {size:,} bytes, over the limit of "
                f"{paths.MAX_TABLE_BYTES:,} for finding an encoding. Pass "
                + option("encoding", "utf-8")
                + ", or whichever it is."
            )
        with binary() as stream:
            encoding = _encoding(path, stream)
    utf8 = codecs.lookup(encoding).name in ("utf-8", "ascii")

    def opened(newline: str | None = "") -> TextIO:
        return io.TextIOWrapper(binary(), encoding, newline=newline)

    def content() -> bytes:
        with binary() as stream:
            stored: bytes = stream.read()
        return (stored if utf8 else stored.decode(encoding).encode()).removeprefix(codecs.BOM_UTF8)

    count_lines = cache(partial(_count_lines, path, partial(opened, None), encoding))
    if is_stated:
        count_lines()  # It refuses a file in another encoding.
    with opened() as text:
        lines = list(islice(filter(str.strip, _lines(path, text)), SAMPLED_ROWS))
    if lines and "\0" in lines[0]:
        raise _not_text(path)
    with opened() as text:
        opening = text.read(_BLOCK).lstrip("\ufeff").lstrip()
    for name, pattern in _OTHER_TEXT_FORMATS.items():
        if pattern.match(opening):
            raise InputError(f"{quoted(path)} is in the {name} format. {_SAVE_AS_TABLE}")
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE))
    separator = _separator(lines)
    padded = _is_padded(lines, separator)
    records = partial(_text_records, path, opened, separator, padded)
    return Sheet(path, records, count_lines, separator, None, content, padded, utf8 and not zipped)


def _encoding(path: Path, stream: IO[bytes]) -> str:
    with suppress(UnicodeError):  # The usual encoding is confirmed without holding the file.
        deque(codecs.iterdecode(iter(partial(stream.read, _BLOCK), b""), "utf_8"), maxlen=0)
        return "utf_8"
    stream.seek(0)
    # A table is not prose: judged by a sample of its letters, short UTF-8 passes for Windows-1252.
    match = charset_normalizer.from_bytes(
        stream.read(),
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        steps=1,
        chunk_size=0,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise _not_text(path)
    return match.encoding


def _not_text(path: Path) -> InputError:
    return InputError(
        f"{quoted(path)} is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark. "
        f"{_SAVE_AS_TABLE} If it is text, name its encoding, as in "
        + option("encoding", "cp1250")
        + "."
    )


def _count_lines(path: Path, opened: Callable[[], TextIO], encoding: str) -> int:
    try:
        with opened() as text:
            return sum(block.count("\n") for block in iter(partial(text.read, _BLOCK), ""))
    except UnicodeError as error:
        raise InputError(
            f"{quoted(path)} is not text in {encoding} ({summary(error)}). Name the encoding "
            "that it was saved in."
        ) from error


def _lines(path: Path, text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, _LONGEST_LINE + 1), ""), start=1):
        if len(line) > _LONGEST_LINE:
            raise InputError(
                f"{quoted(path)}, line {number} is over the limit of {_LONGEST_LINE:,} "
                "characters. Leave out its longest cells."
            )
        yield line.removeprefix("\ufeff") if number == 1 else line


def _reader(lines: Iterable[str], separator: str, padded: bool = True, strict: bool = False) -> Any:
    if separator == SPACES:  # NumPy writes "# " before a header.
        lines = (line.strip().removeprefix("# ").replace("\t", " ") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def _separator(lines: list[str]) -> str:
    """The one that cuts the most lines into the same number of cells."""
    cuts = {separator: _split_lines(lines, separator) for separator in [*_SEPARATORS, SPACES]}
    best = max(_SEPARATORS, key=lambda separator: _regular_rows(cuts[separator]))
    best = best if _regular_rows(cuts[best]) else ","
    return SPACES if _spaces_separate(cuts[SPACES], cuts[best]) else best


def _is_padded(lines: list[str], separator: str) -> bool:
    """Whether spaces after a separator are layout. Otherwise they belong to their cell."""
    spaced = sum(line.count(f"{separator} ") for line in lines)
    return (
        separator == SPACES
        or 2 * spaced > sum(line.count(separator) for line in lines)
        or any(re.search(f'(?:^|{re.escape(separator)}) +"', line) for line in lines)
    )


def _split_lines(lines: list[str], separator: str) -> list[list[str]]:
    try:
        return list(_reader(lines, separator))
    except csv.Error:
        return []


def _regular_rows(rows: list[list[str]]) -> int:
    """How many rows have the same number of cells, two or more."""
    widths = Counter(map(len, rows))
    return max((count for width, count in widths.items() if width > 1), default=0)


def _spaces_separate(spaced: list[list[str]], other: list[list[str]]) -> bool:
    """Spaces also stand between words, so they must yield more numeric cells than the rival."""
    if 2 * _regular_rows(spaced) <= len(spaced) and _regular_rows(other):
        return False
    if _regular_rows(spaced) < _regular_rows(other):
        return False
    widths = {len(row) for row in spaced}
    if widths == {1, 2}:  # One column, of amounts such as "12 kg".
        return False
    freed = _count_numbers(spaced) - _count_numbers(other)
    words_in_step = len(widths) == 1 and min(widths) > 2 and not _regular_rows(other)
    return 2 * freed >= len(spaced) > 0 or words_in_step


def _count_numbers(rows: list[list[str]]) -> int:
    return sum(map(is_number, (cell for row in rows for cell in row)))


def _text_records(
    path: Path, opened: Callable[[], TextIO], separator: str, padded: bool
) -> Generator[Record, None, None]:
    with opened() as text:
        reader = _reader(_lines(path, text), separator, padded, strict=True)
        line = 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield Record(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{quoted(path)}, line {line}: a quoted cell does not end where it should "
                f"({error}). Close the quote, and double any quote inside the cell."
            ) from error


def _workbook_sheets(path: Path) -> list[Sheet]:
    sheets = []
    with _workbook_errors(path), zipfile.ZipFile(path) as archive:
        paths.check_unpacked(path, sum(member.file_size for member in archive.infolist()))
        books = [name for name in archive.namelist() if name.endswith("workbook.xml")]
        uncalculated = any(_NEVER_CALCULATED.search(archive.read(name)) for name in books)
    with _workbook(path) as book:
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                with internals.sheet_xml(sheet) as source:
                    n_rows, formulas = _survey(source, uncalculated)
                records = partial(_workbook_records, path, sheet.title, formulas)
                sheets.append(Sheet(path, records, partial(int, n_rows), title=sheet.title))
    return sheets


@contextmanager
def _workbook_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except SufficeError:
        raise
    except Exception as error:
        raise InputError(
            f"{quoted(path)} is not an xlsx workbook, or is damaged ({summary(error)}). "
            f"{_SAVE_AS_TABLE}"
        ) from error


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    openpyxl = require("openpyxl", "spreadsheets", "Reading an xlsx file")
    with _workbook_errors(path), path.open("rb") as stream:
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
        line = _next_number(line, int(float(row.get("r", line + 1))), _LAST_ROW, "row")
        column = last_filled = 0
        for cell in row:
            letters = cell.get("r", "").rstrip("0123456789")
            stated = column_index_from_string(letters) if letters else column + 1
            column = _next_number(column, stated, _LAST_COLUMN, "column")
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


def _next_number(previous: int, number: int, last: int, what: str) -> int:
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


def _workbook_records(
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

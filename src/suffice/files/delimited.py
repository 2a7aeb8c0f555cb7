"""Reads a delimited text file, gzipped or not, as a sheet."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer

from suffice.errors import InputError, option, summary
from suffice.files import paths
from suffice.files.paths import quoted
from suffice.files.sheets import SAMPLED_ROWS, SAVE_AS_TABLE, Record, Sheet
from suffice.files.spelling import is_number

# On a tie the comma loses: it also occurs in titles and in numbers.
_SEPARATORS = "\t;,|"
_SPACES = " "
_BLOCK = 1 << 20
_LONGEST_LINE = 1 << 24
_OTHER_FORMATS = {
    "ARFF": re.compile(r"(?:%.*+\s++)*+@(?:relation|attribute)\s", re.IGNORECASE),
    "JSON": re.compile(r'(?:\[\s*)?\{\s*"|\[\s*\['),
    "XML or HTML": re.compile(r"<(?:\?xml|!doctype|html|table)\b", re.IGNORECASE),
    "LIBSVM": re.compile(r"[-+\d.]+(?: \d+:[-+\d.e]+){2}"),
}


def text_sheet(path: Path, zipped: bool, encoding: str | None) -> Sheet:
    binary: Callable[[], Any] = partial(gzip.open if zipped else open, path, "rb")
    size = 0
    try:
        with binary() as stream:
            while block := stream.read(_BLOCK):
                size += len(block)
                paths.check_unpacked(path, size)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{quoted(path)} is cut short or damaged ({summary(error)}). Copy it again."
        ) from error
    if encoding is None:
        if size > paths.MAX_TABLE_BYTES:
            raise InputError(
                f"{quoted(path)} holds {size:,} bytes, over the limit of "
                f"{paths.MAX_TABLE_BYTES:,} for finding an encoding. Pass "
                + option("encoding", "utf-8")
                + ", or whichever it is."
            )
        with binary() as stream:
            encoding = _encoding(path, stream.read())

    def opened() -> TextIO:
        return io.TextIOWrapper(binary(), encoding, newline="")

    n_lines = _count_lines(path, opened, encoding)
    with opened() as text:
        lines = list(islice(filter(str.strip, _lines(path, text)), SAMPLED_ROWS))
    if lines and "\0" in lines[0]:
        raise _not_text(path)
    with opened() as text:
        opening = text.read(_BLOCK).lstrip("\ufeff").lstrip()
    for name, pattern in _OTHER_FORMATS.items():
        if pattern.match(opening):
            raise InputError(f"{quoted(path)} is in the {name} format. {SAVE_AS_TABLE}")
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE))
    separator = _separator(lines)
    records = partial(_records, path, opened, separator, _is_padded(lines, separator))
    return Sheet(path, records, n_lines, separator)


def _encoding(path: Path, content: bytes) -> str:
    # A table is not prose: judged by a sample of its letters, short UTF-8 passes for Windows-1252.
    match = charset_normalizer.from_bytes(
        content,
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
        f"{SAVE_AS_TABLE} If it is text, name its encoding, as in "
        + option("encoding", "cp1250")
        + "."
    )


def _count_lines(path: Path, opened: Callable[[], TextIO], encoding: str) -> int:
    feeds = returns = 0
    try:
        with opened() as text:
            while block := text.read(_BLOCK):
                feeds, returns = feeds + block.count("\n"), returns + block.count("\r")
    except UnicodeError as error:
        raise InputError(
            f"{quoted(path)} is not text in {encoding} ({summary(error)}). Name the encoding "
            "that it was saved in."
        ) from error
    return max(feeds, returns)


def _lines(path: Path, text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, _LONGEST_LINE + 1), ""), start=1):
        if len(line) > _LONGEST_LINE:
            raise InputError(
                f"{quoted(path)}, line {number} is over the limit of {_LONGEST_LINE:,} "
                "characters. Leave out its longest cells."
            )
        yield line.removeprefix("\ufeff") if number == 1 else line


def _reader(lines: Iterable[str], separator: str, padded: bool = True, strict: bool = False) -> Any:
    if separator == _SPACES:  # NumPy writes "# " before a header.
        lines = (line.strip().removeprefix("# ").replace("\t", " ") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def _separator(lines: list[str]) -> str:
    """The one that cuts the most lines into the same number of cells."""
    cuts = {separator: _cut(lines, separator) for separator in [*_SEPARATORS, _SPACES]}
    best = max(_SEPARATORS, key=lambda separator: _regular_rows(cuts[separator]))
    best = best if _regular_rows(cuts[best]) else ","
    return _SPACES if _spaces_separate(cuts[_SPACES], cuts[best]) else best


def _is_padded(lines: list[str], separator: str) -> bool:
    """Whether spaces after a separator are layout. Otherwise they belong to their cell."""
    spaced = sum(line.count(f"{separator} ") for line in lines)
    return (
        separator == _SPACES
        or 2 * spaced > sum(line.count(separator) for line in lines)
        or any(re.search(f'(?:^|{re.escape(separator)}) +"', line) for line in lines)
    )


def _cut(lines: list[str], separator: str) -> list[list[str]]:
    try:
        return list(_reader(lines, separator))
    except csv.Error:
        return []


def _regular_rows(rows: list[list[str]]) -> int:
    """How many rows have the same number of cells, two or more."""
    widths = Counter(map(len, rows))
    return max((count for width, count in widths.items() if width > 1), default=0)


def _spaces_separate(spaced: list[list[str]], other: list[list[str]]) -> bool:
    """Spaces also stand between words, so they must set more numbers free than their rival."""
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


def _records(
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

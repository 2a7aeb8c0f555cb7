"""The ways in which people and programs spell names, missing values and numbers."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal, TypeAlias

Cell: TypeAlias = str | float
"""Text, or a fraction that a workbook stores as a number."""
Mark: TypeAlias = Literal[".", ","]
MARKS: tuple[Mark, Mark] = (".", ",")
BOOLEANS = {"true": True, "false": False}

_MISSING = frozenset(["", "?", "n/a", "#n/a", "<na>", "nan", "null", "\\n"])
# Among words, each of these is as likely to be a category as a gap.
_PERHAPS_MISSING = frozenset(
    ["na", "n.a.", "none", "nil", "missing", "-nan", ".", "-", "--", "\u2013", "\u2014"]
)
_ALL_MISSING = _MISSING | _PERHAPS_MISSING
USUAL_GAPS = ["", "?", "-", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "NULL", "null"]
"""How a missing number is mostly spelled."""
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_NUMBER = r"""
    (?: (?: \d+ | [1-9]\d{{0,2}} (?P<gap>[{gaps}]) (?:\d{{2,3}}(?P=gap))* \d{{3}} ) (?:[{mark}]\d*)?
      | [{mark}]\d+
    ) (?:e[+-]?\d+)?
    | inf | infinity
"""
_GAPS = " \u00a0\u202f\u2009'\u2019"
_UNSIGNED = {
    mark: re.compile(_NUMBER.format(mark=mark, gaps=_GAPS + other), re.VERBOSE | re.IGNORECASE)
    for mark, other in zip(MARKS, reversed(MARKS), strict=True)
}
_AS_PYTHON = {
    mark: str.maketrans(mark, ".", _GAPS + other)
    for mark, other in zip(MARKS, reversed(MARKS), strict=True)
}
_WITH_UNIT = re.compile(r"([$€£¥]?)\s?-?\d[\d.,]*\s?([^\d\s.,]{0,8})")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""(  \d{{4}} ([-/.]) [01]?\d \2 [0-3]?\d
          | [0-3]?\d ([-/]) [0-3]?\d \3 (\d\d){{1,2}}
          | [0-3]?\d \. [01]?\d \. (\d\d){{1,2}}
          | [0-3]?\d \.? [-/\ ]? {_MONTH} [-/\ ,]* (\d\d){{1,2}}
          | {_MONTH} \ [0-3]?\d ,? \ \d{{4}}
          | (19|20)\d\d [01]\d [0-3]\d
         ) ([T\ ,]+ \d\d?:\d\d .*)?""",
    re.VERBOSE | re.IGNORECASE,
)


def tidied(cell: Cell) -> str:
    """Without the differences that nobody sees: outer spaces, and how accents are stored."""
    return unicodedata.normalize("NFC", str(cell)).strip().strip("\0\u200b\ufeff")


def folded(cell: Cell) -> str:
    """What stays the same whatever the letter case and the spacing."""
    return " ".join(unicodedata.normalize("NFKC", tidied(cell)).casefold().split())


def name_key(name: Cell) -> str:
    """What "Credit Amount", "credit_amount" and "('credit', 'amount')" have in common."""
    text = folded(name)
    is_label = text.startswith("(") and text.endswith(")") and "," in text
    return re.sub(r"""[\s_(),'"-]+""" if is_label else r"[\s_-]+", "", text)


def spells_missing(cell: Cell, *, among_words: bool = False) -> bool:
    text = str(cell).strip()
    return text == "NA" or text.lower() in (_MISSING if among_words else _ALL_MISSING)


def number(cell: Cell, mark: Mark) -> float | None:
    """The value of a cell under a decimal mark, or None if it is not a number."""
    if isinstance(cell, float):
        return cell
    if mark == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    sign, text = _signed(cell.strip().replace("\u2212", "-"))
    if not _UNSIGNED[mark].fullmatch(text):
        return None
    return sign * float(text.translate(_AS_PYTHON[mark]))


def is_number(cell: Cell) -> bool:
    if isinstance(cell, float) or _PLAIN.fullmatch(cell):
        return True
    return any(number(cell, mark) is not None for mark in MARKS)


def is_date(cell: Cell) -> bool:
    return bool(_DATE.fullmatch(str(cell).strip()))


def share_a_unit(cells: Iterable[Cell]) -> bool:
    """Whether the cells are amounts with one currency or unit beside them, like "12 kg"."""
    units = set()
    for cell in cells:
        match = _WITH_UNIT.fullmatch(str(cell).strip())
        if match is None or is_date(cell):
            return False
        units.add(match.groups())
    return len(units) == 1


def _signed(text: str) -> tuple[int, str]:
    """Accountants write minus five as (5) or 5-."""
    if text.startswith("(") and text.endswith(")"):
        return -1, text[1:-1]
    if text.startswith(("-", "+")):
        return -1 if text[0] == "-" else 1, text[1:]
    return (-1, text[:-1]) if text.endswith("-") else (1, text)

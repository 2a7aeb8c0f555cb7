"""Values and users' text, made fit to print."""

import datetime
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from suffice.errors import Message
from suffice.results.numbers import digits_apart, number
from suffice.results.question import Titles

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf|nan", re.IGNORECASE)
_MISREADABLE = re.compile(
    r"^$|^[\s'\"`]|\s$|[,{}<>=]|\s(and|or)\s|\(now |^all but |^(missing|true|false|none)$",
    re.IGNORECASE,
)
"""Text that would pass for a part of the sentence around it, or for a value of another type."""
_COMPARISON = re.compile(r"[<>]|!?=|in \{|is (not )?missing")
"""What follows the column in the name of a tree's test."""
_MIDNIGHT = re.compile(r" 00:00:00([-+][\d:]+)?$")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Controls, line separators, the marks that reorder text, and surrogates, which no file holds."""


def printable(value: object) -> str:
    """Text that cannot steer a terminal: control characters are spelled out."""
    if isinstance(value, Message) and not _CONTROL.search(value):
        return value
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(value))


def shown(value: object) -> str:
    """A cell, in full. A number is taken for an amount."""
    is_amount = isinstance(value, int | float) and not isinstance(value, bool)
    return number(value) if is_amount else level(value)  # type: ignore[arg-type]


def brief(*values: Any, cuts: Iterable[float] = ()) -> list[str]:
    """Scores in a few digits, which still tell them from each other and from the cuts."""
    marks = [*cuts, *(x for x in values if isinstance(x, float))]
    return [number(x, digits_apart(x, marks)) if isinstance(x, float) else shown(x) for x in values]


def level(value: object) -> str:
    """A category or a label. A number, such as a postcode, is a name here."""
    if isinstance(value, datetime.timedelta):
        return str(pd.Timedelta(value)).removesuffix(" 00:00:00")
    if isinstance(value, datetime.datetime):
        return _MIDNIGHT.sub("", str(value))
    return verbatim(value)


def verbatim(value: object) -> str:
    """A value as Python writes it. Text is quoted where it could be misread."""
    if value is None:
        return "missing"
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, str) and (_MISREADABLE.search(value) or _NUMBER.fullmatch(value)):
        quote = next((mark for mark in "'\"" if mark not in value), None)
        return f"{quote}{printable(value)}{quote}" if quote else repr(str.__str__(value))
    return printable(value)


def named(name: object, titles: Titles | None = None) -> str:
    """A column or a feature, by its title if it has one.

    It reads as neither a number nor a part of a comparison.
    """
    title = titles and _title(str(name), titles.features, titles.ambiguous)
    text = printable(title or name)
    if _NUMBER.fullmatch(text):
        return f"`{text}`" if title else f"column {text}"
    if title and "`" in title:  # It must not close the quoting around it.
        return f"`{text.replace('`', chr(39))}`"
    return f"`{text}`" if _MISREADABLE.search(str(title or name)) else text


def labelled(label: object, titles: Titles | None) -> str:
    """A class, by its title if it has one."""
    if titles and titles.classes.get(label) in titles.ambiguous:
        return f"{level(titles.classes[label])} (class {level(label)})"
    return level((titles and _title(label, titles.classes)) or label)


def _title(key: object, titles: Mapping[Any, str], ambiguous: Sequence[str] = ()) -> str | None:
    """One that is ambiguous, or shared as a reason code may be, is followed by the real name."""
    title = titles.get(key)
    is_shared = title is not None and list(titles.values()).count(title) > 1
    return f"{title} ({key})" if is_shared or title in ambiguous else title


def unit_names(names: Iterable[str], unit: str, titles: Titles | None = None) -> list[str]:
    """Features by `named`. The name of a tree's test is a comparison already."""
    return [(_test if unit == "split" else named)(name, titles) for name in names]


def titled(name: str, unit: str, titles: Titles | None) -> str:
    """A feature or a test as a label that stands alone, and so needs no quotes."""
    if unit == "split":
        return _test(name, titles)
    return (titles and _title(name, titles.features, titles.ambiguous)) or name


def _test(name: str, titles: Titles | None) -> str:
    for column in titles.features if titles else ():
        start, own = f"{named(column)} ", f"{named(column, titles)} "
        if name.startswith(start) and _COMPARISON.match(name, len(start)):
            return own + printable(name.removeprefix(start))
    return printable(name)


def percent(share: float) -> str:
    """With as many digits as it takes not to read as 0% or 100% when it is neither."""
    digits = 1
    while 0 < share < 1 and round(share * 100, digits) in (0, 100) and digits < 14:
        digits += 1
    return f"{share * 100:.{digits}f}".rstrip("0").removesuffix(".") + "%"


def few(words: Sequence[str], most: int = 6, word: str = "and") -> str:
    """The words joined, with all but the first few only counted."""
    rest = f"{len(words) - most + 1:,} more"
    return joined(words if len(words) <= most else [*words[: most - 1], rest], word)


def joined(words: Iterable[str], conjunction: str = "and") -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

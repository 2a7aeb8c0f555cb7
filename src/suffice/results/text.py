"""Numbers and users' text, made fit to print."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

from suffice.results.question import Titles

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf|nan", re.IGNORECASE)
_MISREADABLE = re.compile(
    r"^$|^[\s'\"`]|\s$|[,{}<>=]|\s(and|or)\s|\(now |^all but |^(missing|true|false|none)$",
    re.IGNORECASE,
)
"""Text that would pass for a part of the sentence around it, or for a value of another type."""
_COMPARISON = re.compile(r"[<>]|!?=|in \{|is (not )?missing")
"""What follows the column in the name of a tree's test."""


def printable(value: object) -> str:
    """Text that cannot steer a terminal: control characters are spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def shown(value: object) -> str:
    """A cell or a label, in full. Text is quoted where it could be misread."""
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
    title = titles and _title(str(name), titles.features)
    text = printable(title or name)
    if _NUMBER.fullmatch(text):
        return f"`{text}`" if title else f"column {text}"
    return f"`{text}`" if _MISREADABLE.search(str(title or name)) else text


def labelled(label: object, titles: Titles | None) -> str:
    """A class, by its title if it has one."""
    return shown((titles and _title(label, titles.classes)) or label)


def _title(key: object, titles: Mapping[Any, str]) -> str | None:
    """Those that share a title, as they may share a reason code, are told apart by name."""
    title = titles.get(key)
    is_shared = title is not None and list(titles.values()).count(title) > 1
    return f"{title} ({key})" if is_shared else title


def unit_names(names: Iterable[str], unit: str, titles: Titles | None = None) -> list[str]:
    """Features by `named`. The name of a tree's test is a comparison already."""
    return [(_test if unit == "split" else named)(name, titles) for name in names]


def titled(name: str, unit: str, titles: Titles | None) -> str:
    """A feature or a test as a label that stands alone, and so needs no quotes."""
    if unit == "split":
        return _test(name, titles)
    return (titles and _title(name, titles.features)) or name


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


def few(words: Sequence[str], most: int = 6) -> str:
    """The words joined, with all but the first few only counted."""
    return joined(
        words if len(words) <= most else [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    )


def joined(words: Iterable[str], conjunction: str = "and") -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rounded_towards(bound: float, inside: float) -> float:
    """A short number between a bound and a value inside it, so that the range only narrows."""
    if math.isinf(bound) or bound.is_integer():
        return bound
    rounding = ROUND_FLOOR if inside <= bound else ROUND_CEILING
    for digits in range(6, 17):
        short = float(Context(digits, rounding).plus(Decimal(repr(bound))))
        if min(bound, inside) <= short <= max(bound, inside):
            return short
    return bound

"""Numbers and users' text, made fit to print."""

from __future__ import annotations

import math
from collections.abc import Iterable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal


def printable(value: object) -> str:
    """Text that cannot steer a terminal: control characters are spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def shown(value: object) -> str:
    """A cell or a label, in full."""
    if value is None:
        return "missing"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return printable(value)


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

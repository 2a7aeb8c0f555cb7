"""Numbers as people write them, and the shortest bounds that are true at a column's precision."""

import math
from collections.abc import Iterable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any, NamedTuple

import numpy as np

EXACT = Context(prec=1000)
"""Enough digits for the difference of any two floats."""
_DIGITS = 6
"""The significant digits to which a bound is rounded."""
_POSITIONAL = range(-9, 18)
"""The powers of ten that are written without an exponent."""
_YEARS = range(1900, 2100)
"""These get no comma, unless they are a rounded amount."""
_NEAR_ZERO, _MOST_PLACES = 1e-6, 30
_NARROW_FLOATS: dict[str, Any] = {"float32": np.float32, "float16": np.float16}
_LIMITS = {
    "int8": (-128.0, 127.0),
    "int16": (-32_768.0, 32_767.0),
    "uint8": (0.0, 255.0),
    "uint16": (0.0, 65_535.0),
    "uint32": (0.0, math.inf),
    "uint64": (0.0, math.inf),
    "float16": (-65_504.0, 65_504.0),
}


def number(value: float | Decimal, digits: int | None = None) -> str:
    """An amount, in full or to some significant digits. Its whole part is never rounded."""
    exact = decimal(value)
    if not exact.is_finite():
        return str(float(exact))
    if digits is not None:
        whole = exact.adjusted() + 1 if exact.adjusted() in _POSITIONAL else 0
        exact = Context(max(digits, whole)).plus(exact)
    exact = EXACT.plus(exact).normalize(EXACT)
    if exact.adjusted() not in _POSITIONAL:
        return f"{exact:e}"
    is_year = digits is None and exact == int(exact) and int(exact) in _YEARS
    return f"{exact:f}" if is_year else f"{exact:,f}"


def digits_apart(value: float, marks: Iterable[float], least: int = _DIGITS) -> int:
    """As many significant digits as tell a number from each of the marks that it is not."""
    rest, tried = set(marks) - {value}, range(least, 17)
    return next((d for d in tried if all(number(value, d) != number(x, d) for x in rest)), 17)


def decimal(value: float | Decimal) -> Decimal:
    """A float is taken as it prints."""
    return Decimal(value) if isinstance(value, int | Decimal) else Decimal(repr(float(value)))


def shortest(value: Any, dtype: object) -> Any:
    """For a float32, the number of fewest digits that rounds to it. Other values stay."""
    narrow = _NARROW_FLOATS.get(str(dtype).lower())
    if narrow is None or not isinstance(value, float):
        return value
    with np.errstate(over="ignore"):
        return float(str(narrow(value))) if float(narrow(value)) == value else value


def rounded_towards(bound: float, inside: float, least: int = _DIGITS) -> float:
    """A short number between a bound and a value inside it, so that the range only narrows."""
    if math.isinf(bound) or bound.is_integer():
        return bound
    rounding = ROUND_FLOOR if inside <= bound else ROUND_CEILING
    for digits in range(least, 17):
        short = float(Context(digits, rounding).plus(decimal(bound)))
        if min(bound, inside) <= short <= max(bound, inside):
            return short
    return bound


class Bound(NamedTuple):
    """One end of a range, as it is printed.

    Rounding in a model leaves its thresholds just beside round numbers: 2.1500002 for 2.15, or
    LightGBM's 1e-35 for 0. `> 2.15` then admits a sliver too much, in which no short number lies.
    """

    number: float
    strict: bool = False
    digits: int | None = None
    """If there is such a sliver, the bound holds for numbers of this many significant digits."""
    places: int | None = None
    """For a sliver beside zero, it holds for numbers of this many decimal places."""


def printed_bound(end: float, inside: float, outwards: float, dtype: str | None) -> Bound:
    """The shortest bound for one end of a closed range that keeps `inside`, a value in the range.

    `outwards` is the infinity on that side.
    """
    if math.isinf(end) or end == dtype_limits(dtype)[outwards > 0]:
        return Bound(outwards)
    if end.is_integer():
        return Bound(end)
    narrow = _NARROW_FLOATS.get(dtype or "", np.float64)
    with np.errstate(over="ignore"):
        beyond = float(np.nextafter(narrow(end), narrow(outwards)))
    options = [Bound(shortest(end, dtype)), Bound(rounded_towards(end, inside))]
    if float(narrow(end)) == end and math.isfinite(beyond):
        options.insert(1, Bound(shortest(beyond, dtype), strict=True))
    if abs(end) < _NEAR_ZERO * min(1.0, abs(inside) or 1.0):
        options.append(_at_zero(end, outwards))
    elif (outer := _just_outside(shortest(end, dtype), outwards)) is not None:
        options.append(outer)
    return min(options, key=_length)


def _length(bound: Bound) -> tuple[int, int]:
    return len(decimal(bound.number).normalize().as_tuple().digits), len(number(bound.number))


def _at_zero(end: float, outwards: float) -> Bound:
    if end * outwards > 0:
        return Bound(0.0)
    return Bound(0.0, strict=True, places=min(_MOST_PLACES, -decimal(end).adjusted() - 1))


def _just_outside(end: float, outwards: float) -> Bound | None:
    """A strict bound at the round number beyond the end, if only rounding can part the two."""
    exact = decimal(end)
    context = Context(max(_DIGITS, exact.adjusted() + 1))
    outer = context.next_plus(exact) if outwards > 0 else context.next_minus(exact)
    # The most digits at which no number lies between the two.
    digits = exact.adjusted() + 1 - math.ceil(EXACT.subtract(exact, outer).copy_abs().log10())
    # By chance, only one end in a hundred lies so near a number that has two digits fewer.
    is_round = digits >= max(_DIGITS, len(outer.normalize().as_tuple().digits) + 2)
    return Bound(float(outer), strict=True, digits=digits) if is_round else None


def dtype_limits(dtype: str | None) -> tuple[float, float]:
    """The least and the greatest value of a dtype; infinite where it is too far out to matter."""
    return _LIMITS.get(dtype or "", (-math.inf, math.inf))

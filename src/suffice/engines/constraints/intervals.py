"""Interval arithmetic on formulas, forwards and backwards, and McCormick envelopes of products.

Rounding to nearest is monotone, so the same operations on the ends of intervals bound a formula
as it is computed in floating point. Only the backward pass, which narrows the operands given the
result (HC4; Benhamou et al., 1999), needs outward rounding. The exact LP of `relaxation` and the
MILP for networks both take their intervals and envelopes from here.
"""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from suffice.schema.column import Column
from suffice.schema.formulas import Arithmetic, Constant, Formula, Sign, ValueOf
from suffice.schema.steps import Stepped
from suffice.schema.valueset import ValueSet

TINY = math.ulp(0.0)
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class EmptyBoxError(Exception):
    """Propagation has shown that the box is infeasible."""


class Interval(NamedTuple):
    """The numbers from `low` to `high`, none by default, and perhaps NaN."""

    low: float = math.inf
    high: float = -math.inf
    nan: bool = False
    whole: bool = False
    """Whether all its numbers are whole."""

    @classmethod
    def point(cls, value: float) -> "Interval":
        return cls(value, value, False, value.is_integer())

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def has_numbers(self) -> bool:
        return self.low <= self.high

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high

    @property
    def finite(self) -> bool:
        return -math.inf < self.low <= self.high < math.inf

    def cut(self, low: float, high: float) -> "Interval":
        """The intersection with `[low, high]`."""
        low, high = max(self.low, low), min(self.high, high)
        if self.whole:
            low, high = _whole(low, high)
        return Interval(low, high, False, self.whole)

    def widened(self, precision: type[np.floating[Any]] = np.float64) -> "Interval":
        """Outward rounding: it contains every real number that rounds into this interval."""
        if precision is np.float64:
            return Interval(below(self.low), above(self.high))
        with np.errstate(over="ignore"):
            ends = np.array(self[:2]).astype(precision)
            low, high = np.nextafter(ends, np.array([-np.inf, np.inf], precision)).tolist()
        return Interval(low, high)


_ANYTHING = Interval(-math.inf, math.inf, nan=True)


class Bounds:
    """A box under propagation. Narrowing it to nothing raises `EmptyBoxError`."""

    def __init__(self, columns: Sequence[Column], box: Iterable[ValueSet]) -> None:
        self.columns, self.box = columns, list(box)
        self.changed: set[int] = set()

    def of(self, formula: Formula) -> Interval:
        """The forward pass: an enclosure of the formula over the box."""
        match formula:
            case Constant(value):
                return Interval.point(value)
            case ValueOf(column):
                spans, missing = self.box[column]
                ends = (spans[0][0], spans[-1][1]) if spans else (math.inf, -math.inf)
                return Interval(*ends, missing, self.columns[column].whole)
        left, right = self.of(formula.left), self.of(formula.right)
        if formula.sign == "/":
            return rounded(formula, _divided(left, right, _zero_is_positive(formula.right, right)))
        return rounded(formula, combined(left, formula.sign, right))

    def finite_of(self, formula: Formula) -> Interval:
        """An enclosure of the finite results alone, which a division by zero does not widen."""
        if not isinstance(formula, Arithmetic):
            return self.of(formula)
        left = self.finite_of(formula.left)
        if formula.sign == "/":  # A divisor may be infinite.
            return rounded(formula, _hull(_by_either_sign(left, self.of(formula.right))))
        return rounded(formula, combined(left, formula.sign, self.finite_of(formula.right)))

    def confine(self, formula: Formula, low: float, high: float) -> None:
        """The backward pass: narrows the box, given that the formula is in `[low, high]`."""
        current = self.of(formula)
        wanted = current.cut(low, high)
        if not wanted.has_numbers:
            raise EmptyBoxError
        if wanted == current:
            return
        if isinstance(formula, ValueOf):
            self.keep(formula.column, ValueSet.between(wanted.low, wanted.high))
        elif isinstance(formula, Arithmetic):
            for side, parts in self._operands(formula, wanted.widened(formula.precision)):
                own = self.of(side)
                self.confine(side, *_hull(own.cut(part.low, part.high) for part in parts)[:2])

    def keep(self, column: int, values: ValueSet) -> None:
        """Intersects a column with these values, and rounds the ends inwards to its type."""
        before, source = self.box[column], self.columns[column]
        spans = []
        for start, end in before.spans:
            for low, high in values.spans:
                if low <= end and start <= high:
                    spans.append(_representable(source, max(low, start), min(high, end)))
        after = ValueSet(tuple(s for s in spans if s[0] <= s[1]), before.missing and values.missing)
        if after.empty:
            raise EmptyBoxError
        if after != before:
            self.box[column] = after
            self.changed.add(column)

    def _operands(
        self, formula: Arithmetic, result: Interval
    ) -> Iterator[tuple[Formula, list[Interval]]]:
        """Where each operand must lie for such a result. The second sees the first narrowed."""
        left, sign, right = formula.left, formula.sign, formula.right
        if sign == "*":
            yield left, _quotients(result, self.of(right))
            yield right, _quotients(result, self.of(left))
        elif sign == "/":
            yield left, [combined(result, "*", self.of(right)).widened()]
            yield right, _quotients(self.of(left), result)
        elif sign == "+":
            yield left, [combined(result, "-", self.of(right)).widened()]
            yield right, [combined(result, "-", self.of(left)).widened()]
        else:
            yield left, [combined(result, "+", self.of(right)).widened()]
            yield right, [combined(self.of(left), "-", result).widened()]


def below(value: float) -> float:
    return math.nextafter(value, -math.inf)


def above(value: float) -> float:
    return math.nextafter(value, math.inf)


def _hull(parts: Iterable[Interval]) -> Interval:
    low, high, nan = math.inf, -math.inf, False
    for part in parts:
        nan |= part.nan
        if part.has_numbers:
            low, high = min(low, part.low), max(high, part.high)
    return Interval(low, high, nan)


def rounded(formula: Arithmetic, results: Interval) -> Interval:
    if formula.precision is np.float64:
        return results
    return results._replace(low=formula.rounded(results.low), high=formula.rounded(results.high))


def combined(x: Interval, sign: Sign, y: Interval) -> Interval:
    """One operation of interval arithmetic. A divisor must not contain zero."""
    if not (x.has_numbers and y.has_numbers):
        return Interval(nan=x.nan or y.nan)
    apply = _OPERATIONS[sign]
    ends = [apply(x.low, y.low), apply(x.low, y.high), apply(x.high, y.low), apply(x.high, y.high)]
    if not (x.finite and y.finite):
        zero_times_infinity = (x.has_zero and not y.finite) or (y.has_zero and not x.finite)
        if any(map(math.isnan, ends)) or (sign == "*" and zero_times_infinity):
            return _ANYTHING
    return Interval(min(ends), max(ends), x.nan or y.nan, x.whole and y.whole and sign != "/")


def envelope(x: Interval, y: Interval) -> Iterator[tuple[int, float, float]]:
    """McCormick's four inequalities: for each `(sign, a, b)`, `sign * (x - a) * (y - b) >= 0`.

    They are linear in `x`, `y` and their product, and tight where a factor is at one of its ends.
    """
    for x_sign, a in ((1, x.low), (-1, x.high)):
        for y_sign, b in ((1, y.low), (-1, y.high)):
            yield x_sign * y_sign, a, b


def _by_either_sign(x: Interval, y: Interval) -> list[Interval]:
    """The quotients by the negative numbers of `y`, and by the positive ones."""
    return [combined(x, "/", side) for side in (y.cut(-math.inf, -TINY), y.cut(TINY, math.inf))]


def _divided(x: Interval, y: Interval, positive_zero: bool) -> Interval:
    parts = _by_either_sign(x, y)
    parts.append(Interval(nan=y.nan or (x.has_zero and y.has_zero)))
    if y.has_zero and x.has_numbers:
        for reached, infinity in ((x.low < 0, -math.inf), (x.high > 0, math.inf)):
            if reached:
                parts.append(Interval(infinity, infinity))
                parts += [] if positive_zero else [Interval(-infinity, -infinity)]
    return _hull(parts)


def _zero_is_positive(formula: Formula, values: Interval) -> bool:
    """Whether a zero result is surely +0.0. A product may be -0.0, and so may the user's value."""
    while isinstance(formula, Arithmetic) and formula.sign in "+-":
        formula = formula.left
    given = values.low == values.high and math.copysign(1.0, values.low) < 0
    return isinstance(formula, ValueOf) and not given


def _quotients(x: Interval, y: Interval) -> list[Interval]:
    """Extended division: intervals that contain every real `q` for which `q * y` can be `x`."""
    if not y.has_zero:
        return [combined(x, "/", y).widened()]
    if x.has_zero:
        return [_ANYTHING]
    parts = []
    for end in (y.low, y.high):
        if end:
            nearest = combined(x, "/", Interval(end, end)).widened()
            positive = (x.low > 0) == (end > 0)
            parts.append(
                nearest._replace(high=math.inf) if positive else nearest._replace(low=-math.inf)
            )
    return parts or [_ANYTHING]


def _whole(low: float, high: float) -> tuple[float, float]:
    return (
        float(math.ceil(low)) if math.isfinite(low) else low,
        float(math.floor(high)) if math.isfinite(high) else high,
    )


def _representable(column: Column, low: float, high: float) -> tuple[float, float]:
    """A quicker `Column.tightened` for one interval. It turns -0.0 into 0.0."""
    if column.whole:
        return _whole(max(low, column.extent[0]), min(high, column.extent[1]))
    if column.is_narrow or isinstance(column, Stepped):
        return float(column.ceil(low)), float(column.floor(high)) + 0.0
    return low + 0.0, high + 0.0

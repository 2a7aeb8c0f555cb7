"""An LP relaxation of the relations in a box, solved in exact rational arithmetic.

It refutes cycles such as `a < b <= a`, on which interval propagation converges too slowly. Each
operation has a variable for its exact result and one for that result rounded, so what is proved
holds in floating point. Products and ratios get McCormick envelopes.

HiGHS cannot serve here: a proof must tell neighbouring floats apart in boxes that reach 1e38. The
programs are tiny, and take a few pivots.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np

from suffice.engines.constraints.intervals import TINY, Bounds, Interval, envelope
from suffice.engines.constraints.relations import Definition, Relations, ordered
from suffice.runtime.arrays import Floats
from suffice.schema.formulas import Constant, Formula, LinearTest, ValueOf
from suffice.schema.valueset import Box

_Linear: TypeAlias = dict[int, Fraction]
"""A weight for each variable, and for `_CONSTANT`."""
_CONSTANT = -1
_ONE = {_CONSTANT: Fraction(1)}
_ERRORS = {
    np.float64: (2.0**-53, TINY),
    np.float32: (2.0**-24, 2.0**-149),
    np.float16: (2.0**-11, 2.0**-24),
}
"""The relative and the absolute error of rounding to each."""


class Relaxed(NamedTuple):
    cost: float
    starts: dict[int, float]
    """For each column of the LP, the row's value clipped to the box."""
    values: dict[int, float]
    """The optimum. `cost` is that of moving there from `starts`."""


def relax(relations: Relations, box: Box, row: Floats, slopes: Floats) -> Relaxed | None:
    """Minimises the L1 distance from `row` in a narrowed box. None proves the box infeasible."""
    program = _Program(Bounds(relations.columns, box), row, slopes)
    for relation in relations.all:
        if isinstance(relation, LinearTest):
            program.compare(relation)
        elif isinstance(relation, Definition):
            program.define(relation)
    return program.solved()


class _Program:
    def __init__(self, bounds: Bounds, row: Floats, slopes: Floats) -> None:
        self._bounds, self._row, self._slopes = bounds, row, slopes
        self._rows: list[_Linear] = []
        self._costs: _Linear = {}
        self._columns: dict[int, _Linear] = {}
        self._size = 0

    def solved(self) -> Relaxed | None:
        if (solution := _minimise(self._costs, self._rows, self._size)) is None:
            return None
        cost, point = solution[0], solution[1] | {_CONSTANT: Fraction(1)}
        columns = self._columns.items()
        return Relaxed(
            float(cost),
            {c: float(value[_CONSTANT]) for c, value in columns},
            {c: float(sum(w * point.get(v, 0) for v, w in value.items())) for c, value in columns},
        )

    def compare(self, test: LinearTest) -> None:
        for each, strict in ordered(test):
            left, right = self._bounds.of(each.left), self._bounds.of(each.right)
            if left.nan or right.nan or left.high < right.low + (0 if strict else TINY):
                continue
            less = self._value(each.left, left.cut(-math.inf, right.high))
            more = self._value(each.right, right.cut(left.low, math.inf))
            if less is not None and more is not None:
                gap = (1 if left.whole and right.whole else TINY) if strict else 0
                self._require((1, more), (-1, less), (-gap, _ONE))

    def define(self, definition: Definition) -> None:
        if not definition.exceptions(self._bounds).empty:
            return
        results = definition.results(self._bounds)
        result = self._value(definition.derived.formula, results)
        stored = self._value(ValueOf(definition.position))
        if result is not None and stored is not None:
            column = definition.derived.column
            errors = _ERRORS[column.storage.type] if column.is_narrow else (0.0, 0.0)
            self._round(result, stored, results, *errors)

    def _value(self, formula: Formula, values: Interval | None = None) -> _Linear | None:
        """A linear expression for the formula, which lies in `values`. None if it is unbounded."""
        values = self._bounds.of(formula) if values is None else values
        if values.nan or not values.widened().finite or not values.has_numbers:
            return None
        if isinstance(formula, Constant):
            return {_CONSTANT: Fraction(formula.value)}
        if isinstance(formula, ValueOf):
            return self._column(formula.column)
        left, right = self._value(formula.left), self._value(formula.right)
        x, y = self._bounds.of(formula.left), self._bounds.of(formula.right)
        if left is None or right is None or (formula.sign == "/" and y.has_zero):
            return None
        relative, least = _ERRORS[formula.precision]
        unrounded = values.whole and values.magnitude * relative < 1
        if not (reals := values if unrounded else values.widened(formula.precision)).finite:
            return None
        exact = self._variable(reals)
        if formula.sign == "*":
            self._multiply((left, x), (right, y), exact)
        elif formula.sign == "/":
            self._multiply((exact, reals), (right, y), left)
        else:
            sign = 1 if formula.sign == "+" else -1
            for side in (1, -1):
                self._require((side, left), (side * sign, right), (-side, exact))
        if unrounded:
            return exact
        rounded = self._variable(values)
        self._round(exact, rounded, values, relative, least)
        return rounded

    def _column(self, column: int) -> _Linear | None:
        values = self._bounds.of(ValueOf(column))
        if column not in self._columns and values.finite and not values.nan:
            own, slope = float(self._row[column]), float(self._slopes[column])
            self._columns[column] = self._variable(values, *(() if own != own else (own, slope)))
        return self._columns.get(column)

    def _variable(self, values: Interval, own: float = 0.0, slope: float = 0.0) -> _Linear:
        """`own` clipped to `values`, plus a move up, minus a move down; each costs `slope`."""
        start = Fraction(min(max(own, values.low), values.high))
        value = {_CONSTANT: start}
        for sign, end in ((-1, values.low), (1, values.high)):
            if room := abs(Fraction(end) - start):
                value[self._size], self._costs[self._size] = Fraction(sign), Fraction(slope)
                self._rows.append({_CONSTANT: room, self._size: Fraction(-1)})
                self._size += 1
        return value

    def _multiply(
        self, one: tuple[_Linear, Interval], other: tuple[_Linear, Interval], result: _Linear
    ) -> None:
        (x, xs), (y, ys) = one, other
        for sign, a, b in envelope(xs, ys):
            corner = sign * Fraction(a) * Fraction(b)
            self._require((sign, result), (-sign * b, x), (-sign * a, y), (corner, _ONE))

    def _round(
        self, exact: _Linear, rounded: _Linear, values: Interval, relative: float, least: float
    ) -> None:
        size = [(relative * values.magnitude, _ONE)]
        if values.low >= 0 or values.high <= 0:
            size = [(relative if values.low >= 0 else -relative, rounded)]
        for side in (1, -1):
            self._require((side, exact), (-side, rounded), *size, (2 * least, _ONE))

    def _require(self, *terms: tuple[float | Fraction, _Linear]) -> None:
        """Adds the constraint that the sum of these multiples is at least zero."""
        row: _Linear = {}
        for times, value in terms:
            _add(row, value, Fraction(times))
        self._rows.append(row)


def _add(total: _Linear, other: _Linear, times: Fraction | int = 1) -> _Linear:
    """Adds a multiple of `other` to `total`, in place."""
    for variable, weight in other.items():
        total[variable] = total.get(variable, 0) + times * weight
    return total


def _minimise(
    costs: _Linear, rows: Iterable[_Linear], size: int
) -> tuple[Fraction, _Linear] | None:
    """The dual simplex method with Bland's rule: the optimum and its point, or None if infeasible.

    Each row and each of the `size` variables must be at least zero. No cost may be negative.
    """
    costs, basic = dict(costs), dict(enumerate(rows, size))
    while short := [variable for variable, row in basic.items() if row.get(_CONSTANT, 0) < 0]:
        row = basic.pop(leaving := min(short))
        ratios = [(costs.get(v, 0) / weight, v) for v, weight in row.items() if weight > 0]
        if not ratios:
            return None
        entering = min(ratios)[1]
        scale = 1 / row.pop(entering)
        solved = _add({leaving: scale}, row, -scale)
        for other in (costs, *basic.values()):
            if weight := other.pop(entering, 0):
                _add(other, solved, weight)
        basic[entering] = solved
    point = {v: row.get(_CONSTANT, Fraction()) for v, row in basic.items() if v < size}
    return costs.get(_CONSTANT, Fraction()), point

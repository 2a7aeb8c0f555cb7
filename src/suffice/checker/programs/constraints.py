"""Constraints and derived columns inside a program, as a relaxation that is tightened on demand.

Linear parts are written as they are, and products and ratios by McCormick's inequalities on cells.
If a solution cannot occur, interval arithmetic forbids its cells, or else they are subdivided.
Rounding is monotone, so the intervals hold to the last bit.

An `excuse` is an expression that switches a constraint off where it is 1 or more.
"""

import itertools
import math
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from suffice.checker.programs.program import (
    ONE,
    Cells,
    Choice,
    HalfLine,
    Linear,
    MixedProgram,
    Quantity,
    borders,
    cut_spans,
    evaluated,
    minus,
    summed,
)
from suffice.runtime.arrays import Floats
from suffice.schema.derivation import Derived
from suffice.schema.domain import Domain
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.formulas import (
    Arithmetic,
    Constant,
    Formula,
    Junction,
    LinearTest,
    Membership,
    Predicate,
    ValueOf,
    operations,
)
from suffice.schema.valueset import ValueSet

Assumed: TypeAlias = Mapping[Formula, ValueSet]
"""The values that some columns, or parts of formulas, are taken to have."""

_REACH = 32
"""Numbers up to this many times the data's largest are modelled exactly; others are clipped."""
_ROUNDING, _FLOAT32_ROUNDING = 2.0**-44, 2.0**-22
_ANYTHING = ValueSet.between(-math.inf, math.inf, missing=True)
_NUMBERS = ValueSet.between(-math.inf, math.inf)
_FINITE = ValueSet.between(-sys.float_info.max, sys.float_info.max)
_HELD = ValueSet.between(-FLOAT32_MAX, FLOAT32_MAX)
_ZERO, _MISSING = ValueSet.point(0.0), ValueSet.point(math.nan)
_NO_FRACTION = ValueSet.joining([(-math.inf, -1.0), (0.0, 0.0), (1.0, math.inf)], True)
"""Holds every integer. Its gaps around 0 keep a ratio with an integer divisor bounded."""
_TINY = math.ulp(0.0)
_SIGNS = (
    ValueSet.between(-math.inf, -_TINY),
    ValueSet.point(0.0),
    ValueSet.between(_TINY, math.inf),
)


class Partition:
    """Where the values of columns, and of parts of formulas, are cut into cells."""

    def __init__(self, domain: Domain, rows: Floats) -> None:
        """`rows`, with their derived columns, show how large the numbers get."""
        self._rows = rows
        self.refined: dict[Formula, list[float]] = defaultdict(list)
        self.related = related_columns(domain)
        self._tests = [t for c in domain.constraints for t in _memberships(c.predicate)]

    def reach(self, formula: Formula) -> float:
        values = np.abs(formula(self._rows))
        return _REACH * math.ceil(float(values[np.isfinite(values)].max(initial=1.0)))

    def cuts(self, formula: Formula) -> Floats:
        cuts = list(self.refined[formula])
        if formula.columns <= self.related:
            reach = self.reach(formula)
            sets = [test.values for test in self._tests if ValueOf(test.column) == formula]
            for values in (*sets, _ZERO, _FINITE, ValueSet.between(-reach, reach)):
                cuts += borders(values)
        return np.unique(cuts)


class Relaxation:
    """The constraints on one row. Each row that can occur satisfies them, as may some others."""

    def __init__(
        self,
        program: MixedProgram,
        region: Domain,
        partition: Partition,
        columns: Mapping[int, Cells],
        quantities: dict[Cells, Quantity],
    ) -> None:
        """Rows that share a column share its cells, and through `quantities` its number."""
        self._program, self._region, self._partition = program, region, partition
        self._quantities, self._intervals = quantities, Intervals(region)
        self.cells: dict[Formula, Cells] = {ValueOf(at): cells for at, cells in columns.items()}
        derivation = region.schema.derivation
        derived = derivation.derived if derivation else ()
        narrow = any(each.column.storage == np.float32 for each in derived)
        self._rounding = _FLOAT32_ROUNDING if narrow else _ROUNDING
        parts = [*(each.formula for each in derived), *(c.predicate for c in region.constraints)]
        self._rounding += max(map(_narrow_rounding, parts), default=0.0)
        for position, each in enumerate(derived, start=len(region.box)):
            self._define(ValueOf(position), each.formula)
        for constraint in region.constraints:
            self._impose(constraint.predicate, {})

    def number(self, formula: Formula) -> Quantity:
        """The value of a column, or of a part of a formula, which then gets cells of its own."""
        reach = self._partition.reach(formula)
        if formula not in self.cells:
            values = self._intervals.of(formula)
            spans = cut_spans(values, self._partition.cuts(formula))
            ends = np.array(spans + [(math.nan, math.nan)] * values.missing)
            self.cells[formula] = Cells(ends, Choice(self._program, len(ends)))
            self._define(formula, formula)
        cells = self.cells[formula]
        if cells not in self._quantities:
            columns = self._region.schema.extended_columns
            whole = isinstance(formula, ValueOf) and columns[formula.column].whole
            self._quantities[cells] = Quantity.of(self._program, cells, reach, whole=whole)
        return self._quantities[cells]

    def forbid(self, impossible: Assumed) -> None:
        inside = [self.cells[formula].within(values) for formula, values in impossible.items()]
        self._program.require(summed(*inside), high=len(inside) - 1.0)

    def impossible(self, solution: Floats) -> Assumed | None:
        """If no row in the solution's cells can occur, maximal ranges of which that is true too."""
        related = {f: c for f, c in self.cells.items() if f.columns <= self._partition.related}
        assumed = {formula: _span(*cells.chosen(solution)) for formula, cells in related.items()}
        if not Intervals(self._region, assumed).is_empty:
            return None
        for formula in related:
            if Intervals(self._region, {**assumed, formula: _ANYTHING}).is_empty:
                del assumed[formula]
        for formula in assumed:
            assumed[formula] = self._widest(assumed, formula)
        return assumed

    def refine(self, solution: Floats) -> bool:
        """Subdivide each chosen cell at the solution's value. Returns whether any was."""
        refined = False
        for formula, cells in self.cells.items():
            low, high = cells.chosen(solution).tolist()
            if cells in self._quantities and low < high:
                reach = self._partition.reach(formula)
                at = evaluated(self._quantities[cells].value, solution)
                near = [max(low, -reach), min(high, reach)]
                # At an end of its cell, a cut nearby gains more than one in the middle.
                at = float(np.clip(at, *np.interp([0.01, 0.99], [0, 1], near)))
                if near[0] < near[1]:
                    self._partition.refined[formula].append(at)
                    refined = True
        return refined

    def _widest(self, assumed: Assumed, formula: Formula) -> ValueSet:
        values, ends = assumed[formula], self.cells[formula].ends

        def is_possible(wider: ValueSet) -> bool:
            return not Intervals(self._region, {**assumed, formula: values | wider}).is_empty

        if values.spans:
            ((low, high),) = values.spans
            lower = [_span(end, high) for end in np.unique(ends[ends[:, 0] <= low, 0])[::-1]]
            higher = [_span(low, end) for end in np.unique(ends[ends[:, 1] >= high, 1])]
            for widening in (lower, higher):
                values |= widening[bisect_left(widening, True, key=is_possible) - 1]
        return values if is_possible(_MISSING) else values | _MISSING

    def _of(self, formula: Formula) -> Quantity:
        if not formula.columns:
            return Quantity.constant(_constant(formula))
        if not isinstance(formula, Arithmetic) or not _is_linear(formula):
            return self.number(formula)
        left, right = formula.left, formula.right
        if formula.sign == "+":
            return self._of(left) + self._of(right)
        if formula.sign == "-":
            return self._of(left) - self._of(right)
        if formula.sign == "/":
            return self._of(left) * (1 / _constant(right))
        varying, factor = (left, right) if left.columns else (right, left)
        return self._of(varying) * _constant(factor)

    def _define(self, result: Formula, formula: Formula) -> None:
        if not isinstance(formula, Arithmetic) or _is_linear(formula):
            difference = self.number(result) - self._of(formula)
            self._at_most_zero(difference, {})
            self._at_most_zero(difference * -1.0, {})
        elif formula.sign == "*":
            self._multiply(formula.left, formula.right, self.number(result), {})
        else:
            self.number(formula.right)
            undefined = self.cells[formula.right].within(~_FINITE | _ZERO)
            numerator = self._of(formula.left)
            # Where the numerator is infinite, the data may have any number in the ratio's place.
            odd = [self.cells[ValueOf(c)].within(~_FINITE) for c in formula.left.columns]
            if formula.left.affine is None:
                odd += [numerator.above, numerator.below]
            self._multiply(result, formula.right, numerator, summed(undefined, *odd))

    def _multiply(self, one: Formula, other: Formula, product: Quantity, excuse: Linear) -> None:
        """McCormick's inequalities: `(x - a) * (y - b)` has a known sign past the cuts a and b."""
        x, y = self.number(one), self.number(other)
        every = list(self.cells[other].half_lines(2 * self._partition.reach(other)))
        # The model's own cuts of the second factor would multiply the rows, to little gain.
        marks = [-math.inf, 0.0, math.inf, *self._partition.refined[other]]
        few = {
            (line.side, line.end): line
            for side in (1.0, -1.0)
            for line in _nearest([line for line in every if line.side == side], marks)
        }
        for a in self.cells[one].half_lines(2 * self._partition.reach(one)):
            for b in few.values():
                expanded = product - x * b.end - y * a.end + Quantity.constant(a.end * b.end)
                self._at_most_zero(
                    expanded * -(a.side * b.side), summed(excuse, a.outside, b.outside)
                )

    def _impose(self, predicate: Predicate, excuse: Linear) -> None:
        """Require the predicate, unless `excuse` is 1."""
        if isinstance(predicate, Membership):
            met = self.cells[ValueOf(predicate.column)].within(predicate.values)
            self._program.require(summed(met, excuse), low=1.0)
        elif isinstance(predicate, LinearTest):
            self._compare(predicate, excuse)
        else:
            excuses = self._any_of(len(predicate.parts), excuse) if predicate.either else None
            for index, part in enumerate(predicate.parts):
                self._impose(part, excuse if excuses is None else excuses[index])

    def _any_of(self, count: int, excuse: Linear) -> list[Linear]:
        chosen = [{self._program.variable(whole=True): 1.0} for _ in range(count)]
        self._program.require(summed(*chosen, excuse), low=1.0)
        return [minus({ONE: 1.0}, one) for one in chosen]

    def _compare(self, test: LinearTest, excuse: Linear) -> None:
        for column in () if test.if_missing else test.columns:
            self._program.require(
                minus(self.cells[ValueOf(column)].within(_MISSING), excuse), high=0.0
            )
        difference = self._of(test.left) - self._of(test.right)
        strict = test.relation in ("<", ">", "!=") and difference.whole
        sides = {"<": [1.0], ">": [-1.0]}.get(test.relation[0], [1.0, -1.0])
        excuses = self._any_of(2, excuse) if test.relation == "!=" else [excuse] * len(sides)
        # A missing value times 0 is missing too.
        gaps = [self.cells[ValueOf(column)].within(~_FINITE) for column in test.columns]
        for side, unless in zip(sides, excuses, strict=True):
            self._at_most_zero(
                difference * side + Quantity.constant(float(strict)), summed(unless, *gaps)
            )

    def _at_most_zero(self, quantity: Quantity, excuse: Linear) -> None:
        lenient = minus(quantity.value, {ONE: self._rounding * quantity.size})
        self._program.require_unless(lenient, summed(excuse, quantity.below))


class Intervals:
    """For each column of an extended row, a superset of the values that it has in a region."""

    def __init__(self, region: Domain, assumed: Assumed | None = None) -> None:
        self._assumed = assumed or {}
        self._whole = [column.whole for column in region.schema.extended_columns]
        self._predicates = Junction(tuple(c.predicate for c in region.constraints))
        self.box = [self._narrowed(at, values) for at, values in enumerate(region.box)]
        derivation = region.schema.derivation
        for derived in derivation.derived if derivation else ():
            self.box.append(self._narrowed(len(self.box), self._of_derived(derived)))

    @property
    def is_empty(self) -> bool:
        """If so, it is proved that no such row can occur."""
        parts = (self.of(formula) for formula in self._assumed)
        return any(v.empty for v in (*self.box, *parts)) or not self._can_hold(self._predicates)

    def of(self, formula: Formula, *, present: bool = False) -> ValueSet:
        """The values of a formula; with `present`, where none of its columns is missing."""
        if isinstance(formula, Constant):
            return ValueSet.point(formula.value)
        if isinstance(formula, ValueOf):
            values = self.box[formula.column] & (_NUMBERS if present else _ANYTHING)
            return values & _NO_FRACTION if self._whole[formula.column] else values
        left, right = (self.of(part, present=present) for part in (formula.left, formula.right))
        return _applied(formula, left, right) & self._assumed.get(formula, _ANYTHING)

    def _narrowed(self, column: int, values: ValueSet) -> ValueSet:
        for predicate in self._predicates.parts:
            for test in _conjuncts(predicate):
                if isinstance(test, Membership) and test.column == column:
                    values &= test.values
        return values & self._assumed.get(ValueOf(column), _ANYTHING)

    def _of_derived(self, derived: Derived) -> ValueSet:
        results = self.of(derived.formula, present=True)
        with np.errstate(over="ignore"):
            rounded = np.array(results.spans).astype(derived.column.storage).reshape(-1, 2)
        undefined = results.has(math.inf), results.has(-math.inf), results.missing
        stand_ins = [v for v, met in zip(derived.stand_ins, undefined, strict=True) if met]
        missing = any(self.box[column].missing for column in derived.formula.columns)
        values = ValueSet.joining(map(tuple, rounded.tolist()), False) & _HELD
        others = [*(v for v in stand_ins if v is not None), *[math.nan] * missing]
        return derived.column.tightened(values | ValueSet.of(others))

    def _can_hold(self, predicate: Predicate) -> bool:
        if isinstance(predicate, Membership):
            return not (self.box[predicate.column] & predicate.values).empty
        if isinstance(predicate, Junction):
            return (any if predicate.either else all)(map(self._can_hold, predicate.parts))
        return _can_compare(predicate, self.of(predicate.left), self.of(predicate.right))


def related_columns(domain: Domain) -> frozenset[int]:
    """The columns that are in a constraint, are derived, or are the sources of derived ones."""
    derivation = domain.schema.derivation
    formulas = [each.formula for each in derivation.derived] if derivation else []
    parts: list[Formula | Predicate] = [*formulas, *(c.predicate for c in domain.constraints)]
    derived = range(len(domain.box), len(domain.box) + len(formulas))
    return frozenset(derived).union(*(part.columns for part in parts))


def _conjuncts(predicate: Predicate) -> list[Predicate]:
    if isinstance(predicate, Junction) and not predicate.either:
        return [test for part in predicate.parts for test in _conjuncts(part)]
    return [predicate]


def _memberships(predicate: Predicate) -> Iterator[Membership]:
    if isinstance(predicate, Membership):
        yield predicate
    for part in predicate.parts if isinstance(predicate, Junction) else ():
        yield from _memberships(part)


def _can_compare(test: LinearTest, left: ValueSet, right: ValueSet) -> bool:
    if test.if_missing and (left.missing or right.missing):
        return True
    if not left.spans or not right.spans:
        return False
    less, more = left.spans[0][0] < right.spans[-1][1], left.spans[-1][1] > right.spans[0][0]
    equal = bool((left & right).spans)
    ways = {"<": less, ">": more, "!=": less or more, "==": equal}
    return {**ways, "<=": less or equal, ">=": more or equal}[test.relation]


def _applied(formula: Arithmetic, left: ValueSet, right: ValueSet) -> ValueSet:
    results = ValueSet((), left.missing or right.missing)
    operation = Arithmetic(ValueOf(0), formula.sign, ValueOf(1), formula.precision)
    negative_zero = isinstance(formula.right, Arithmetic) and formula.right.sign in "*/"
    for one, other in itertools.product(_by_sign(left), _by_sign(right)):
        corners = np.array(list(itertools.product(one, other)))
        for zero in (0.0, -0.0)[: 1 + negative_zero]:
            values = operation(np.where(corners == 0, [0.0, zero], corners))
            if np.isnan(values).all():
                results |= ValueSet.point(math.nan)
            elif np.isnan(values).any():
                return _ANYTHING
            else:
                results |= ValueSet.between(float(values.min()), float(values.max()))
    return results


def _by_sign(values: ValueSet) -> list[tuple[float, float]]:
    """Within these spans every operation is monotone in each operand."""
    parts = [(values & sign).spans for sign in _SIGNS]
    return [(spans[0][0], spans[-1][1]) for spans in parts if spans]


def _narrow_rounding(part: Formula | Predicate) -> float:
    """The relative error that its operations in less than float64 may add."""
    steps = (each.precision for each in operations(part) if each.precision is not np.float64)
    return sum(float(np.finfo(precision).eps) for precision in steps)


def _nearest(lines: list[HalfLine], marks: list[float]) -> list[HalfLine]:
    """The half-lines that end next to each mark, on either side."""
    places = np.searchsorted([line.end for line in lines], marks)
    wanted = {*(places - 1).tolist(), *places.tolist(), *(places + 1).tolist()}
    return [line for place, line in enumerate(lines) if place in wanted]


def _is_linear(formula: Arithmetic) -> bool:
    """Whether the operation is linear in its two operands."""
    if formula.sign == "/":
        return not formula.right.columns and _constant(formula.right) != 0
    return formula.sign != "*" or not formula.left.columns or not formula.right.columns


def _constant(formula: Formula) -> float:
    return float(formula(np.empty((1, 0)))[0])


def _span(low: float, high: float) -> ValueSet:
    return _MISSING if math.isnan(low) else ValueSet.between(float(low), float(high))

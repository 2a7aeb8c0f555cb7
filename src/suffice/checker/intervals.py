"""Interval arithmetic on formulas. Rounding is monotone, so these bounds hold to the last bit."""

import itertools
import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from suffice.schema.derivation import Derived
from suffice.schema.domain import Domain
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.formulas import (
    Arithmetic,
    Formula,
    Junction,
    LinearTest,
    Literally,
    Membership,
    Predicate,
    ValueOf,
)
from suffice.schema.valueset import ValueSet

Assumed: TypeAlias = Mapping[Formula, ValueSet]
"""The values that some columns, or parts of formulas, are taken to have."""

ANYTHING = ValueSet.between(-math.inf, math.inf, missing=True)
_NUMBERS = ValueSet.between(-math.inf, math.inf)
_HELD = ValueSet.between(-FLOAT32_MAX, FLOAT32_MAX)
_NO_FRACTION = ValueSet.joining([(-math.inf, -1.0), (0.0, 0.0), (1.0, math.inf)], True)
"""A ratio is bounded if its divisor cannot come near 0 without being 0."""
_TINY = math.ulp(0.0)
_SIGNS = (
    ValueSet.between(-math.inf, -_TINY),
    ValueSet.point(0.0),
    ValueSet.between(_TINY, math.inf),
)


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
        """With `present`, in the rows where none of its columns is missing."""
        if isinstance(formula, Literally):
            return ValueSet.point(formula.value)
        if isinstance(formula, ValueOf):
            values = self.box[formula.column] & (_NUMBERS if present else ANYTHING)
            return values & _NO_FRACTION if self._whole[formula.column] else values
        left, right = (self.of(part, present=present) for part in (formula.left, formula.right))
        return _applied(formula, left, right) & self._assumed.get(formula, ANYTHING)

    def _narrowed(self, column: int, values: ValueSet) -> ValueSet:
        for predicate in self._predicates.parts:
            for test in _conjuncts(predicate):
                if isinstance(test, Membership) and test.column == column:
                    values &= test.values
        return values & self._assumed.get(ValueOf(column), ANYTHING)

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


def _conjuncts(predicate: Predicate) -> list[Predicate]:
    if isinstance(predicate, Junction) and not predicate.either:
        return [test for part in predicate.parts for test in _conjuncts(part)]
    return [predicate]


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
                return ANYTHING
            else:
                results |= ValueSet.between(float(values.min()), float(values.max()))
    return results


def _by_sign(values: ValueSet) -> list[tuple[float, float]]:
    """Within these spans every operation is monotone in each operand."""
    parts = [(values & sign).spans for sign in _SIGNS]
    return [(spans[0][0], spans[-1][1]) for spans in parts if spans]

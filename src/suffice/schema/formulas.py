"""Arithmetic on coded columns, and the conditions that rows must meet.

Both are worked out as `DataFrame.eval` does: in the order written, with each result rounded to
the dtype of its operands. A column is known by its position in an *extended* row: the schema's own
columns, and then the derived ones.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from suffice.runtime.arrays import Bools, Floats
from suffice.schema.valueset import ValueSet

Sign: TypeAlias = Literal["+", "-", "*", "/"]
Relation: TypeAlias = Literal["<", "<=", "==", "!=", ">=", ">"]

_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_OPPOSITE: dict[Relation, Relation] = {
    "<": ">=",
    "<=": ">",
    "==": "!=",
    "!=": "==",
    ">=": "<",
    ">": "<=",
}


class Affine(NamedTuple):
    """A constant, plus a weight for each column."""

    weights: Mapping[int, float]
    constant: float

    def plus(self, other: Affine, times: float = 1.0) -> Affine:
        weights = dict(self.weights)
        for column, weight in other.weights.items():
            weights[column] = weights.get(column, 0.0) + times * weight
        return Affine(weights, self.constant + times * other.constant)

    def scaled(self, factor: float) -> Affine:
        return Affine({}, 0.0).plus(self, factor)


@dataclass(frozen=True)
class Constant:
    value: float
    columns = frozenset[int]()

    def __call__(self, rows: Floats) -> Floats:
        return np.full(len(rows), self.value)

    @property
    def affine(self) -> Affine:
        return Affine({}, self.value)


@dataclass(frozen=True)
class ValueOf:
    column: int

    def __call__(self, rows: Floats) -> Floats:
        return rows[:, self.column]

    @property
    def columns(self) -> frozenset[int]:
        return frozenset([self.column])

    @property
    def affine(self) -> Affine:
        return Affine({self.column: 1.0}, 0.0)


@dataclass(frozen=True)
class Arithmetic:
    left: Formula
    sign: Sign
    right: Formula
    precision: type[np.floating[Any]] = np.float64
    """Rounding a float64 result to it gives just what arithmetic in that type does."""

    def __call__(self, rows: Floats) -> Floats:
        with np.errstate(all="ignore"):
            result = _FUNCTIONS[self.sign](self.left(rows), self.right(rows))
            return np.asarray(result.astype(self.precision, copy=False), dtype=np.float64)

    def rounded(self, result: float) -> float:
        if self.precision is np.float64:
            return result
        with np.errstate(over="ignore"):
            return float(self.precision(result))

    @property
    def columns(self) -> frozenset[int]:
        return self.left.columns | self.right.columns

    @property
    def affine(self) -> Affine | None:
        """The formula as an affine function, ignoring rounding; None if it is not linear."""
        left, right = self.left.affine, self.right.affine
        if left is None or right is None:
            return None
        if self.sign in "+-":
            return left.plus(right, 1.0 if self.sign == "+" else -1.0)
        if self.sign == "/":
            return None if right.weights or not right.constant else left.scaled(1 / right.constant)
        if not right.weights:
            return left.scaled(right.constant)
        return None if left.weights else right.scaled(left.constant)


Formula: TypeAlias = Constant | ValueOf | Arithmetic


def operations(part: Formula | Predicate) -> Iterator[Arithmetic]:
    """All the arithmetic in it."""
    if isinstance(part, Arithmetic):
        yield part
    sides = (part.left, part.right) if isinstance(part, Arithmetic | LinearTest) else ()
    for each in part.parts if isinstance(part, Junction) else sides:
        yield from operations(each)


@dataclass(frozen=True)
class Membership:
    """A test of one column: of a category, or of a number against constants."""

    column: int
    values: ValueSet

    def __call__(self, rows: Floats) -> Bools:
        return self.values.has_each(rows[:, self.column])

    def __invert__(self) -> Membership:
        return replace(self, values=~self.values)

    @property
    def columns(self) -> frozenset[int]:
        return frozenset([self.column])


@dataclass(frozen=True)
class LinearTest:
    left: Formula
    relation: Relation
    right: Formula
    if_missing: bool
    """Whether it holds where a side is NaN."""

    def __call__(self, rows: Floats) -> Bools:
        left, right = self.left(rows), self.right(rows)
        missing = np.isnan(left) | np.isnan(right)
        return np.where(missing, self.if_missing, _FUNCTIONS[self.relation](left, right))

    def __invert__(self) -> LinearTest:
        return replace(self, relation=_OPPOSITE[self.relation], if_missing=not self.if_missing)

    @property
    def columns(self) -> frozenset[int]:
        return self.left.columns | self.right.columns

    @property
    def difference(self) -> Affine:
        """The left side minus the right, ignoring rounding."""
        difference = Arithmetic(self.left, "-", self.right).affine
        assert difference is not None
        return difference


@dataclass(frozen=True)
class Junction:
    """All of its parts or, if `either`, any of them."""

    parts: tuple[Predicate, ...]
    either: bool = False

    def __call__(self, rows: Floats) -> Bools:
        held = np.reshape([part(rows) for part in self.parts], (len(self.parts), len(rows)))
        return np.asarray(held.any(axis=0) if self.either else held.all(axis=0))

    def __invert__(self) -> Junction:
        return Junction(tuple(~part for part in self.parts), not self.either)

    @property
    def columns(self) -> frozenset[int]:
        return frozenset[int]().union(*(part.columns for part in self.parts))


Predicate: TypeAlias = Membership | LinearTest | Junction
"""In negation normal form."""


class Constraint(NamedTuple):
    text: str
    """As the user wrote it."""
    predicate: Predicate

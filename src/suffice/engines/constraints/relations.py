"""Constraint propagation over the relations between columns: constraints, formulas and groups.

An *extended* row or box has the schema's own columns and then the derived ones. To *narrow* a box
is to drop values that no feasible row has, one relation at a time, until a fixed point (AC-3).
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from suffice.engines.constraints.intervals import Bounds, EmptyBoxError, Interval, above, below
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.column import Column
from suffice.schema.derivation import Derived
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain, rows_inside
from suffice.schema.floats import FLOAT32_MAX, same
from suffice.schema.formulas import Junction, LinearTest, Membership, Predicate
from suffice.schema.table import Schema
from suffice.schema.valueset import Box, ValueSet

_ROUNDS = 6
"""Propagation may converge slowly. After this many rounds, the linear relaxation takes over."""
_MOST_LISTED = 32
"""More values of a group's column than this are covered by one range."""
_EVERYTHING = ~ValueSet()


@dataclass(frozen=True, eq=False)
class Definition:
    """A derived column equals its formula."""

    position: int
    derived: Derived

    @cached_property
    def columns(self) -> frozenset[int]:
        return self.derived.formula.columns | {self.position}

    def __call__(self, rows: Floats) -> Bools:
        values, occurs = self.derived(rows)
        return np.asarray(occurs & same(values, rows[:, self.position]))

    def exceptions(self, bounds: Bounds) -> ValueSet:
        """The stand-ins for an infinite or NaN result that the column may still take."""
        result, (plus, minus, nan) = bounds.of(self.derived.formula), self.derived.stand_ins
        gaps = [bounds.box[column] for column in self.columns - {self.position}]
        cases = (
            (result.high == math.inf, plus),
            (result.low == -math.inf, minus),
            (result.nan and all(values.spans for values in gaps), nan),
            (any(values.missing for values in gaps), math.nan),
        )
        own = bounds.box[self.position]
        return ValueSet.of(v for met, v in cases if met and v is not None and own.has(v))

    def results(self, bounds: Bounds) -> Interval:
        """The finite results of the formula that round to values which the column may take."""
        spans, column = bounds.box[self.position].spans, self.derived.column
        if not spans:
            return Interval()
        low, high = max(spans[0][0], -FLOAT32_MAX), min(spans[-1][1], FLOAT32_MAX)
        if column.is_narrow:
            low, high = float(column.floor(below(low))), float(column.ceil(above(high)))
        return bounds.finite_of(self.derived.formula).cut(low, high)


@dataclass(frozen=True, eq=False)
class Group:
    """A table constraint: some columns take one of these combinations."""

    positions: tuple[int, ...]
    combinations: Floats

    @property
    def columns(self) -> frozenset[int]:
        return frozenset(self.positions)

    def __call__(self, rows: Floats) -> Bools:
        equal = same(rows[:, None, self.positions], self.combinations)
        return np.asarray(np.any(equal.all(axis=2), axis=1))

    def inside(self, box: Sequence[ValueSet]) -> Floats:
        return rows_inside(self.combinations, [box[column] for column in self.positions])

    def halving(self, box: Box) -> tuple[int, ValueSet]:
        """The column with the most values left, and the lower half of those."""
        distinct = [np.unique(values) for values in self.inside(box).T]
        widest = int(np.argmax([len(values) for values in distinct]))
        top = float(distinct[widest][(len(distinct[widest]) - 1) // 2])
        return self.positions[widest], ValueSet.between(-math.inf, top)


Relation: TypeAlias = Predicate | Definition | Group


class Narrowed(NamedTuple):
    box: Box | None
    """None if it is infeasible."""
    culprit: Relation | None = None
    """Without a box, the relation that failed. With one, set if no fixed point was reached."""


class Relations:
    def __init__(self, columns: Sequence[Column], relations: Iterable[Relation]) -> None:
        """Definitions come in the order of their columns."""
        self.columns = columns
        self.all = [part for relation in relations for part in _conjuncts(relation)]
        self.definitions = {r.position: r for r in self.all if isinstance(r, Definition)}
        self._users: dict[int, list[int]] = {}
        for index, relation in enumerate(self.all):
            for column in relation.columns:
                self._users.setdefault(column, []).append(index)
        self.linked = sorted(self._users)
        """The columns that are in some relation."""

    @classmethod
    def of(cls, domain: Domain) -> Relations:
        schema = domain.schema
        derived = () if schema.derivation is None else schema.derivation.derived
        relations: list[Relation] = [
            *groups_of(domain),
            *(constraint.predicate for constraint in domain.constraints),
            *(Definition(at, each) for at, each in enumerate(derived, len(schema.columns))),
        ]
        return cls(schema.extended_columns, relations)

    def extended(self, box: Box) -> Box:
        """A box of the schema's own columns, with any value for the derived ones."""
        return (*box, *[_EVERYTHING] * (len(self.columns) - len(box)))

    def extended_distance(self, distance: Distance) -> Distance:
        """The same for extended rows. A derived column's change costs nothing."""
        d, more = distance, np.zeros(len(self.columns) - len(distance.row))
        row, slope, fee, gap = (np.append(each, more) for each in (d.row, d.slope, d.fee, d.gap))
        owner = np.append(d.owner, np.full(len(more), -1))
        return Distance(self.completed(row), slope, fee, gap, owner, d.size)

    def narrowed(self, box: Box, kept: Iterable[tuple[int, ValueSet]] | None = None) -> Narrowed:
        """A part of the box that has all its feasible rows.

        `kept` restricts some columns of a box that is narrowed already. Only that is propagated.
        """
        bounds, relation = Bounds(self.columns, box), None
        try:
            for column, values in kept or ():
                bounds.keep(column, values)
            waiting = dict.fromkeys(range(len(self.all)) if kept is None else self._using(bounds))
            for _ in range(_ROUNDS * len(self.all)):
                if not waiting:
                    break
                del waiting[index := next(iter(waiting))]
                _narrow(relation := self.all[index], bounds)
                waiting.update(dict.fromkeys(self._using(bounds)))
                if isinstance(relation, Group):  # It leaves nothing more for itself to narrow.
                    waiting.pop(index, None)
        except EmptyBoxError:
            return Narrowed(None, relation)
        return Narrowed(tuple(bounds.box), relation if waiting else None)

    def completed(self, row: Floats) -> Floats:
        """An extended row with its derived values recomputed."""
        rows = row[None].copy()
        for position, definition in self.definitions.items():
            rows[:, position] = definition.derived(rows)[0]
        return np.asarray(rows[0])

    def broken(self, row: Floats, box: Box) -> list[Relation]:
        """The relations that a row violates, and definitions whose values are not in the box."""
        strays = [d for at, d in self.definitions.items() if not box[at].has(row[at])]
        return [r for r in self.all if any(r is stray for stray in strays) or not r(row[None])[0]]

    def sources(self, columns: Iterable[int]) -> set[int]:
        """These columns, and all that they are derived from."""
        found = set(columns)
        for position, definition in reversed(self.definitions.items()):
            if position in found:
                found |= definition.columns
        return found

    def component(self, columns: Iterable[int]) -> set[int]:
        """These columns, and all that are connected to them through relations."""
        found, waiting = set[int](), set(columns)
        while waiting:
            found |= waiting
            users = {index for column in waiting for index in self._users.get(column, ())}
            waiting = {column for index in users for column in self.all[index].columns} - found
        return found

    def replacing(self, relation: Relation, other: Relation) -> Relations:
        return Relations(self.columns, (other if r is relation else r for r in self.all))

    def _using(self, bounds: Bounds) -> list[int]:
        """The relations of the columns that changed since this was last asked."""
        users = [index for column in bounds.changed for index in self._users.get(column, ())]
        bounds.changed.clear()
        return users


def tied_columns(domain: Domain) -> set[int]:
    """The columns that share a relation with another."""
    return {column for r in Relations.of(domain).all if len(r.columns) > 1 for column in r.columns}


def inputs_of(schema: Schema) -> Ints:
    """Where the model's columns are in an extended row."""
    derivation = schema.derivation
    return np.arange(len(schema.columns)) if derivation is None else np.array(derivation.inputs)


def groups_of(domain: Domain) -> list[Group]:
    return [Group(domain.features.columns[f], rows) for f, rows in domain.combinations.items()]


def ordered(test: LinearTest) -> list[tuple[LinearTest, bool]]:
    """The test as inequalities `left <= right`, each with whether it is strict. None for `!=`."""
    flipped = LinearTest(test.right, "<=", test.left, test.if_missing)
    sides = {"<": [test], ">": [flipped], "=": [test, flipped], "!": []}[test.relation[0]]
    return [(each, len(test.relation) == 1) for each in sides]


def _conjuncts(relation: Relation) -> list[Relation]:
    if isinstance(relation, Junction) and not relation.either:
        return [each for part in relation.parts for each in _conjuncts(part)]
    return [relation]


def _narrow(relation: Relation, bounds: Bounds) -> None:
    match relation:
        case LinearTest():
            _compare(relation, bounds)
        case Membership(column, values):
            bounds.keep(column, values)
        case Junction(parts, either=False):
            for part in parts:
                _narrow(part, bounds)
        case Junction(parts):
            _narrow_by_any(parts, bounds)
        case Definition():
            _define(relation, bounds)
        case Group():
            for column, cells in zip(
                relation.positions, relation.inside(bounds.box).T, strict=True
            ):
                bounds.keep(column, _covering(cells))


def _compare(test: LinearTest, bounds: Bounds) -> None:
    left, right = bounds.of(test.left), bounds.of(test.right)
    if test.if_missing and (left.nan or right.nan):
        return
    if test.relation == "!=":
        for side, own, other in ((test.left, left, right), (test.right, right, left)):
            if other.low == other.high == own.low:
                bounds.confine(side, above(own.low), own.high if own.low < own.high else -math.inf)
            elif other.low == other.high == own.high:
                bounds.confine(side, own.low, below(own.high))
    for each, strict in ordered(test):
        high, low = bounds.of(each.right).high, bounds.of(each.left).low
        bounds.confine(each.left, -math.inf, below(high) if strict else high)
        bounds.confine(each.right, above(low) if strict else low, math.inf)


def _narrow_by_any(parts: Iterable[Predicate], bounds: Bounds) -> None:
    """Constructive disjunction: narrows by each part alone, and keeps the union."""
    options = []
    for part in parts:
        option = Bounds(bounds.columns, bounds.box)
        try:
            _narrow(part, option)
        except EmptyBoxError:
            continue
        options.append(option)
    if not options:
        raise EmptyBoxError
    for column in set.intersection(*(option.changed for option in options)):
        sets = [option.box[column] for option in options]
        spans = (span for values in sets for span in values.spans)
        bounds.keep(column, ValueSet.joining(spans, any(values.missing for values in sets)))


def _define(definition: Definition, bounds: Bounds) -> None:
    formula, column = definition.derived.formula, definition.derived.column
    values, results = definition.exceptions(bounds), definition.results(bounds)
    if values.empty:
        bounds.confine(formula, results.low, results.high)
        results = definition.results(bounds)
    if results.has_numbers:
        with np.errstate(over="ignore"):
            low, high = (float(column.storage.type(end)) for end in results[:2])
        values |= ValueSet.between(max(low, -FLOAT32_MAX), min(high, FLOAT32_MAX))
    bounds.keep(definition.position, values)


def _covering(values: Floats) -> ValueSet:
    distinct = np.unique(values)
    if len(distinct) <= _MOST_LISTED:
        return ValueSet.of(distinct)
    finite = np.isfinite(distinct)
    return ValueSet.of(distinct[~finite]) | ValueSet.between(*distinct[finite][[0, -1]].tolist())

"""One tree seen as a function of its distinct tests, each free of the others."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Trees
from suffice.oracles.conflicts import Conflicts
from suffice.questions.exact.conditions import as_conditions
from suffice.results.condition import Condition
from suffice.results.text import printable, rounded_towards, shown
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.domain import Domain
from suffice.schema.features import Features, Units
from suffice.schema.floats import float32_cut
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

_NAME_TOLERANCE = 1e-7


class Split(NamedTuple):
    """One of a tree's distinct tests."""

    column: int
    stated: float
    """The threshold as the model stores it; infinite for the test of a set."""
    passing: ValueSet
    """The coded values for which it holds, and which go left."""


@dataclass(frozen=True)
class _TestUnits(Units):
    untested: frozenset[str]
    """The features that the tree never asks about. Naming one is no mistake."""

    def _lookup(self, name: object) -> Sequence[int]:
        return () if str(name) in self.untested else super()._lookup(name)


@dataclass(frozen=True, eq=False)
class SplitView:
    source: Trees
    schema: Schema
    tests: tuple[Split, ...]
    units: Units
    test_of_node: Ints
    can_be_missing: Bools

    @classmethod
    def of(
        cls, source: Trees, schema: Schema, features: Features, can_be_missing: Bools
    ) -> SplitView:
        """The side that a missing value takes tells two tests apart only where one can occur."""
        splits = source.splits
        asked: dict[Split, list[int]] = {}
        for node in np.flatnonzero(splits.column != LEAF).tolist():
            column, passing = int(splits.column[node]), splits.left_values(node)
            stated = float(splits.stated[node]) if splits.set_index[node] == NO_SET else math.inf
            passing = passing._replace(missing=passing.missing and bool(can_be_missing[column]))
            asked.setdefault(Split(column, stated, passing), []).append(node)
        tests = tuple(sorted(asked))
        test_of_node = np.full(len(splits.column), LEAF)
        for position, test in enumerate(tests):
            test_of_node[asked[test]] = position
        names = _distinct([_name(schema, test) for test in tests], features.names)
        owners = tuple(features.names[features.of_column[test.column]] for test in tests)
        units = _TestUnits(names, owners, frozenset(features.names).difference(owners))
        return cls(source, schema, tests, units, test_of_node, can_be_missing)

    @cached_property
    def trees(self) -> Trees:
        """The same tree over a column for each test: 1 where it holds, 0 where it fails.

        A tree without tests gets one unused column.
        """
        splits, size = self.source.splits, len(self.test_of_node)
        as_tests = replace(
            splits,
            column=self.test_of_node,
            left=splits.right,
            right=splits.left,
            threshold=np.full(size, 0.5),
            stated=np.full(size, 0.5),
            missing_left=np.zeros(size, dtype=np.bool_),
            set_index=np.full(size, NO_SET),
            sets=(),
        )
        return Trees(as_tests, self.source.vote, max(1, len(self.tests)))

    @cached_property
    def conflicts(self) -> Conflicts:
        return Conflicts.of_tests(self.source, self.test_of_node, self.trees, len(self.tests))

    def code(self, rows: Floats) -> Floats:
        """Coded rows as rows of `trees`."""
        holds = np.zeros((len(rows), self.trees.n_columns), order="F")
        for position, test in enumerate(self.tests):
            holds[:, position] = test.passing.has_each(rows[:, test.column])
        return np.ascontiguousarray(holds)

    def condition(self, position: int, row: Floats) -> Condition:
        """The values that answer a test as the row does."""
        test = self.tests[position]
        value = float(row[test.column])
        side = test.passing if test.passing.has(value) else ~test.passing
        side = side._replace(missing=side.missing and bool(self.can_be_missing[test.column]))
        return _condition(self.units.names[position], self.schema, test.column, side, value)


def _name(schema: Schema, test: Split) -> str:
    column, passing = schema.columns[test.column], test.passing
    name = printable(column.name)
    if passing == ValueSet.between(-math.inf, math.inf):
        return f"{name} is not missing"
    if column.kind != "category" and test.stated < math.inf and passing.spans:
        text = f"{name} {_comparison(test.stated, passing.spans[0][1])}"
    else:
        present = _condition(name, schema, test.column, passing._replace(missing=False), math.nan)
        if not present.values and not present.ranges:
            return f"{name} is missing" if passing.missing else f"{name} in {{}}"
        others = [level for level in column.levels if level not in present.values]
        lone = len(others) == 1 and len(present.values) > 1
        text = f"{name} != {shown(others[0])}" if lone else str(present)
    return f"{text} or missing" if passing.missing else text


def _comparison(stated: float, cut: float) -> str:
    """A threshold in the digits that matter: a model that rounds to float32 needs no more."""
    strict = cut < stated == float(np.float32(stated))
    if strict and cut == math.nextafter(stated, -math.inf):
        return f"< {shown(stated)}"
    if strict:
        return f"< {shown(float(str(np.float32(stated))))}"
    if cut == float32_cut(stated):
        return f"<= {shown(float(str(np.float32(cut))))}"
    return f"<= {shown(rounded_towards(cut, cut - _NAME_TOLERANCE * min(1.0, abs(cut))))}"


def _distinct(names: Sequence[str], taken: Iterable[str]) -> tuple[str, ...]:
    """Tests that read alike are numbered."""
    used, distinct = set(taken), []
    for name in names:
        label, number = name, 1
        while label in used:
            number += 1
            label = f"{name} ({number})"
        used.add(label)
        distinct.append(label)
    return tuple(distinct)


def _condition(name: str, schema: Schema, position: int, values: ValueSet, own: float) -> Condition:
    """Values of one column, whatever its domain and its group."""
    column = schema.columns[position]
    feature = Features((name,), (name,), ((0,),))
    alone = Domain(replace(schema, columns=(column,)), feature, (column.tightened(values),), {})
    return as_conditions(alone, alone, np.array([own]), [0])[0]

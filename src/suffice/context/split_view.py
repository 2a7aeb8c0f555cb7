"""One tree as a Boolean function of its distinct tests, which are treated as independent."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from suffice.context.conditions import as_conditions
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Trees
from suffice.results.condition import Condition
from suffice.results.numbers import rounded_towards
from suffice.results.text import named, printable, verbatim
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.column import Column
from suffice.schema.domain import Domain
from suffice.schema.features import Features, Units
from suffice.schema.floats import float32_cut
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

_TOLERANCE = 1e-7
_LONGEST_LIST = 600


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
    quoted: Mapping[str, str]
    """The name of each test, by its other spellings."""

    def canonical(self, name: str) -> str:
        return name if name in self._indices else self.quoted.get(name, name)

    def _lookup(self, name: object) -> Sequence[int]:
        return () if str(name) in self.untested else super()._lookup(self.canonical(str(name)))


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
        spelled = [_names(schema, test) for test in tests]
        names, bare = (_distinct([both[k] for both in spelled], features.names) for k in (0, 1))
        owners = tuple(features.names[features.of_column[test.column]] for test in tests)
        untested = frozenset(features.names).difference(owners)
        spellings = (*bare, *map(_escaped, (*bare, *names)))
        units = _TestUnits(names, owners, untested, dict(zip(spellings, names * 3, strict=True)))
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

    def code(self, rows: Floats) -> Floats:
        """Coded rows as rows of `trees`."""
        holds = np.zeros((len(rows), self.trees.n_columns), order="F")
        for position, test in enumerate(self.tests):
            holds[:, position] = test.passing.has_each(rows[:, test.column])
        return np.ascontiguousarray(holds)

    def condition(self, position: int, row: Floats) -> Condition:
        """The values that answer a test as the row does."""
        test = self.tests[position]
        value, gaps = float(row[test.column]), bool(self.can_be_missing[test.column])
        side = test.passing if test.passing.has(value) else ~test.passing
        side = side._replace(missing=side.missing and gaps)
        return _condition(self.units.names[position], self.schema, test.column, side, value, gaps)


def _names(schema: Schema, test: Split) -> list[str]:
    column, passing = schema.columns[test.column], test.passing
    present = Condition("", (), None)
    if column.kind == "category" or test.stated == math.inf or not passing.spans:
        present = _condition("", schema, test.column, passing._replace(missing=False), math.nan)
    return [_split_name(column, test.stated, passing, present, how) for how in (_QUOTED, _BARE)]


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


def _condition(
    name: str, schema: Schema, position: int, values: ValueSet, own: float, gaps: bool = False
) -> Condition:
    """Values of one column, whatever its domain and its group."""
    column = schema.columns[position]
    feature = Features((name,), (name,), ((0,),))
    alone = Domain(replace(schema, columns=(column,)), feature, (column.tightened(values),), {})
    levels = replace(alone, box=(ValueSet.between(*column.extent, gaps),))
    return as_conditions(alone, levels if column.levels else alone, np.array([own]), [0])[0]


class _Spelling(NamedTuple):
    column: Callable[[Any], str]
    level: Callable[[Any], str]


_QUOTED = _Spelling(named, verbatim)
_BARE = _Spelling(
    printable, lambda level: (printable if isinstance(level, str) else verbatim)(level)
)
"""Without the quotes that keep a name from being misread. Such a name is understood too."""


def _escaped(name: str) -> str:
    """With unusual spaces and marks spelled out, as in saved reasons. It is understood too."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def _split_name(
    column: Column, stated: float, passing: ValueSet, present: Condition, spelling: _Spelling
) -> str:
    """Saved reasons and users' options hold these names, so they must never change.

    `present` has the values that pass, the missing one aside.
    """
    name = spelling.column(column.name)
    if passing == ValueSet.between(-math.inf, math.inf):
        return f"{name} is not missing"
    if column.kind != "category" and stated < math.inf and passing.spans:
        text = f"{name} {_comparison(stated, passing.spans[0][1])}"
    elif present.values:
        text = f"{name} {_membership(column, present.values, spelling)}"
    elif present.runs:
        text = replace(present, columns=(column.name,)).text()
    elif present.ranges:
        text = " or ".join(_range(name, low, high) for low, high in present.ranges)
    else:
        return f"{name} is missing" if passing.missing else f"{name} in {{}}"
    return f"{text} or missing" if passing.missing else text


def _comparison(stated: float, cut: float) -> str:
    """A threshold in the digits that matter: a model that rounds to float32 needs no more."""
    strict = cut < stated == float(np.float32(stated))
    if strict and cut == math.nextafter(stated, -math.inf):
        return f"< {verbatim(stated)}"
    if strict:
        return f"< {verbatim(float(str(np.float32(stated))))}"
    if cut == float32_cut(stated):
        return f"<= {verbatim(float(str(np.float32(cut))))}"
    return f"<= {verbatim(rounded_towards(cut, cut - _TOLERANCE * min(1.0, abs(cut))))}"


def _membership(column: Column, values: tuple[Any, ...], spelling: _Spelling) -> str:
    texts = list(map(spelling.level, values))
    if len(texts) == 1:
        return f"= {texts[0]}"
    if len(column.levels) == len(values) + 1:
        return f"!= {spelling.level(*set(column.levels).difference(values))}"
    if sum(map(len, texts)) > _LONGEST_LIST and len(texts) > 5:
        texts = [*texts[:5], f"and {len(texts) - 5:,} more"]
    return f"in {{{', '.join(texts)}}}"


def _range(name: str, low: float, high: float) -> str:
    if low == high:
        return f"{name} = {verbatim(low)}"
    upper = rounded_towards(high, low)
    if low == -math.inf:
        return f"{name} is any number" if upper == math.inf else f"{name} <= {verbatim(upper)}"
    below = math.nextafter(low, -math.inf)
    strict = len(repr(below)) < len(repr(low)) - 3
    lower, equal = verbatim(below if strict else rounded_towards(low, upper)), "" if strict else "="
    if upper == math.inf:
        return f"{name} >{equal} {lower}"
    return f"{lower} <{equal} {name} <= {verbatim(upper)}"

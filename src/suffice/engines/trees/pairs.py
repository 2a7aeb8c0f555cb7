"""Two rows that can both occur, agree on some columns, and get different classes.

The pair is one long row: the first, and then a copy of each column on which the second may
differ. The relations of those columns are copied too, so the pair is found as any row is.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TypeVar, cast

import numpy as np

from suffice.engines.base import BoxOracle, BoxSearch
from suffice.engines.constraints.intervals import Bounds
from suffice.engines.constraints.oracle import ConstrainedSearch, Inputs
from suffice.engines.constraints.relations import Definition, Group, Relation, Relations
from suffice.engines.constraints.solving import parts
from suffice.engines.trees.constrained import ConstrainedTrees, input_positions
from suffice.engines.trees.every_row import Splitter, pinned, spliced
from suffice.models.outcome import ANY_CLASS, Outcome, other_than
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.floats import FLOAT32_MAX, same
from suffice.schema.formulas import Arithmetic, Formula, Junction, LinearTest, Membership, ValueOf
from suffice.schema.valueset import Box
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_DIFFERENT = Outcome(1)

Part = TypeVar("Part", bound=Relation | Formula)


def differing_pair(
    oracle: BoxOracle,
    trees: Trees,
    domain: Domain,
    free: list[int],
    near: Floats,
    deadline: Deadline,
) -> tuple[Floats, Floats] | None:
    """Rows that differ only in the `free` columns. `oracle` takes the model's own columns."""
    single, positions = Relations.of(domain), input_positions(domain)
    width = len(single.columns)
    moving = [c for c in range(width) if not single.sources([c]).isdisjoint(free)]
    copies = {column: at for at, column in enumerate(moving, width)}
    copied = [renumbered(r, copies) for r in single.all if not r.columns.isdisjoint(copies)]
    columns = [*single.columns, *(single.columns[column] for column in moving)]
    varying = [at for at, position in enumerate(positions) if position in copies]
    pairs = _Pairs(oracle, trees, Splitter(trees.splits, domain.schema.of_model.columns), varying)
    inputs = Inputs(
        [*positions, *(copies[positions[at]] for at in varying)],
        pairs.differ,
        [*trees.grid.tops, *(trees.grid.tops[at] for at in varying)],
    )
    box, start = single.extended(domain.box), domain.schema.extended(near[None])[0]
    found = ConstrainedSearch(pairs, inputs, Relations(columns, [*single.all, *copied])).find(
        (*box, *(box[column] for column in moving)),
        _DIFFERENT,
        np.append(start, start[moving]),
        deadline,
    )
    if found is None:
        return None
    second = found[[copies.get(column, column) for column in range(len(near))]]
    return found[: len(near)], second


class _Pairs(BoxSearch):
    """Its rows are pairs over the model's own columns, and its class is whether theirs differ."""

    def __init__(
        self, oracle: BoxOracle, trees: Trees, splitter: Splitter, varying: list[int]
    ) -> None:
        self._oracle, self._trees, self._splitter, self._varying = oracle, trees, splitter, varying

    def differ(self, pairs: Floats) -> Ints:
        first = pairs[:, : self._trees.n_columns]
        second = first.copy()
        second[:, self._varying] = pairs[:, self._trees.n_columns :]
        return np.asarray(self._trees.predict(first) != self._trees.predict(second), np.int64)

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        width = self._trees.n_columns
        seconds = dict(zip(self._varying, box[width:], strict=True))
        for start in self._splitter.reaching(box[:width], self._varying, deadline):
            waiting = [start]
            while waiting:
                deadline.check()
                first = waiting.pop()
                second = tuple(seconds.get(column, values) for column, values in enumerate(first))
                if (rows := self._of_two_classes(first, second, near[:width], deadline)) is None:
                    continue
                pair = np.append(rows[0], rows[1][self._varying])
                if self.differ(pair[None])[0]:
                    return pair
                waiting += self._splitter.parted(first, spliced(*rows, self._varying), rows[1])
        return None

    def _of_two_classes(
        self, first: Box, second: Box, near: Floats, deadline: Deadline
    ) -> tuple[Floats, Floats] | None:
        """A row of each box, whether or not they agree where they should."""
        if (row := self._oracle.find(first, ANY_CLASS, near, deadline)) is None:
            return None
        others = other_than(int(self._trees.predict(row[None])[0]))
        if (other := self._oracle.find(second, others, row, deadline)) is not None:
            return row, other
        if (row := self._oracle.find(first, others, row, deadline)) is None:
            return None
        other = self._oracle.find(second, ANY_CLASS, row, deadline)
        return None if other is None else (row, other)


def renumbered(part: Part, to: Mapping[int, int]) -> Part:
    new: Relation | Formula = part
    match new:
        case ValueOf(column) | Membership(column):
            new = replace(new, column=to.get(column, column))
        case Arithmetic(left, _, right) | LinearTest(left, _, right):
            new = replace(new, left=renumbered(left, to), right=renumbered(right, to))
        case Junction(parts):
            new = replace(new, parts=tuple(renumbered(each, to) for each in parts))
        case Definition(position, derived):
            new = Definition(
                to[position], replace(derived, formula=renumbered(derived.formula, to))
            )
        case Group(positions):
            new = replace(new, positions=tuple(to[column] for column in positions))
    return cast(Part, new)


# JOINED
# Global questions of trees, among the rows that can occur. The data's rows settle most.


_ROWS = 2048
_REDRAWS = 8
_ROBUST_ROWS = 8


class ConstrainedGlobalTrees:
    def __init__(
        self, trees: Trees, oracle: ConstrainedTrees, domain: Domain, data: Floats, seed: int
    ) -> None:
        self._trees, self._oracle, self._domain, self._near = trees, oracle, domain, data[0]
        self._relations, self._rng = Relations.of(domain), np.random.default_rng(seed)
        rows = self._rng.choice(data, _ROWS)
        inside = [domain.has_each(feature, rows) for feature in range(len(domain.features))]
        self._rows = rows[np.all(inside, axis=0) & domain.can_occur(rows)]

    def changing(self, free: Subset, deadline: Deadline) -> Subset | None:
        """The features on which two rows of different classes differ, if only `free` ones do."""
        for part in (*(frozenset([feature]) for feature in sorted(free)), free):
            deadline.check()
            if self._flips(part).any():
                return part
        features = self._domain.features
        columns, relaxed = features.columns_of(free), self._oracle.oracle
        pair = differing_pair(relaxed, self._trees, self._domain, columns, self._near, deadline)
        return None if pair is None else frozenset(features.of_column[~same(*pair)].tolist())

    def always_changes(self, free: Subset, deadline: Deadline) -> bool:
        """Whether these features can change the prediction of every row.

        A box is settled by two settings of them that suit all its rows, and give two classes.
        Where each row needs settings of its own, nothing is proved.
        """
        domain, proved = self._domain, True
        columns, fixed = map(domain.features.columns_of, (free, domain.features.all - free))
        flips = np.sum([self._flips(free) for _ in range(_REDRAWS)], axis=0)
        for row in self._rows[np.argsort(flips, kind="stable")[:_ROBUST_ROWS]]:
            if self._other_class(pinned(domain.box, row, fixed), row, deadline) is None:
                return False
        waiting = [domain.box]
        while waiting:
            box = waiting.pop()
            if (one := self._oracle.find(box, ANY_CLASS, self._near, deadline)) is None:
                continue
            if (other := self._other_class(pinned(box, one, fixed), one, deadline)) is None:
                return False
            for setting in (one, other):
                stray = self._other_class(pinned(box, setting, columns), setting, deadline)
                if stray is not None:
                    halves = self._parted(box, setting, stray)
                    waiting, proved = waiting + halves, proved and bool(halves)
                    break
            else:
                proved &= all(self._suits(box, row, columns) for row in (one, other))
        if not proved:
            raise UndecidedError
        return True

    def _suits(self, box: Box, setting: Floats, columns: list[int]) -> bool:
        """Whether it is proved that each row of the box still occurs with these values."""
        relations = self._relations
        tied = [r for r in relations.all if not relations.sources(r.columns).isdisjoint(columns)]
        rest = [r for r in relations.all if r not in tied or isinstance(r, Definition)]
        # One that rests on these columns alone holds, as it does in the row that they come from.
        fixed = set(range(len(box))).difference(columns)
        tied = [r for r in tied if not relations.sources(r.columns).isdisjoint(fixed)]
        part = relations.narrowed(relations.extended(box)).box
        assert part is not None
        start = relations.extended(pinned(part[: len(box)], setting, columns))
        bounds = Bounds(relations.columns, start)
        for definition in relations.definitions.values():
            if definition in tied and not _is_defined(definition, bounds):
                return False
        tests = [r for r in tied if not isinstance(r, (Definition, Group))]
        return all(
            Relations(relations.columns, [*rest, ~r]).narrowed(start).box is None for r in tests
        )

    def _parted(self, box: Box, one: Floats, other: Floats) -> list[Box]:
        """Nothing if they part ways at a derived column, which no box can cut."""
        schema, splits = self._domain.schema, self._trees.splits
        rows = schema.model_rows(np.array([one, other]))
        node = Splitter(splits, schema.of_model.columns).parting(*rows)
        column = input_positions(self._domain)[splits.column[node]]
        if column >= len(box):
            return []
        return parts(Relations(schema.columns, ()), box, column, splits.left_values(node))

    def _flips(self, free: Subset) -> Bools:
        """For each of some rows, whether these values of another row change its class."""
        columns, mixed = self._domain.features.columns_of(free), self._rows.copy()
        mixed[:, columns] = self._rng.permutation(self._rows[:, columns])
        return np.asarray(self._domain.can_occur(mixed) & (self._predict(mixed) != self._labels))

    def _other_class(self, box: Box, row: Floats, deadline: Deadline) -> Floats | None:
        return self._oracle.find(box, other_than(int(self._predict(row[None])[0])), row, deadline)

    def _predict(self, rows: Floats) -> Ints:
        return self._trees.predict(self._domain.schema.model_rows(rows))

    @cached_property
    def _labels(self) -> Ints:
        return self._predict(self._rows)


def _is_defined(definition: Definition, bounds: Bounds) -> bool:
    """Whether its formula is a number of ordinary size all over the box."""
    result = bounds.of(definition.derived.formula)
    return not result.nan and max(-result.low, result.high) <= FLOAT32_MAX

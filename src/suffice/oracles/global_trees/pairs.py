"""Two rows that can both occur, agree on some columns, and get different classes.

The pair is one long row: the first, and then a copy of each column on which the second may
differ. The relations of those columns are copied too, so the pair is found as any row is.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from suffice.models.outcome import ANY_CLASS, Outcome, other_than
from suffice.models.trees import Trees
from suffice.oracles.base import BoxOracle, BoxSearch
from suffice.oracles.constrained.relations import Definition, Group, Relation, Relations
from suffice.oracles.constrained.search import ConstrainedSearch, Inputs
from suffice.oracles.constrained.trees import input_positions
from suffice.oracles.global_trees.splitting import Splitter, spliced
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.formulas import Arithmetic, Formula, Junction, LinearTest, Membership, ValueOf
from suffice.schema.valueset import Box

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

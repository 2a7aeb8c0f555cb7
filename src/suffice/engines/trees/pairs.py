"""Two rows that can both occur, agree on some features, and get different classes from trees.

Take a row of each of two classes from a box. If the first still has its class with the free values
of the second, the two disagree at some test of a shared column: split the box there, and go on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from suffice.engines.base import BoxOracle, BoxSearch
from suffice.engines.constraints.oracle import ConstrainedSearch, Inputs
from suffice.engines.constraints.pairs import doubled, halves
from suffice.engines.constraints.relations import Relations, inputs_of
from suffice.models.outcome import ANY_CLASS, Outcome, other_than
from suffice.models.splits import LEAF, Splits
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.column import Column
from suffice.schema.domain import Domain
from suffice.schema.valueset import Box, ValueSet
from suffice.search import Subset

DIFFERENT = Outcome(1)


def differing_pair(
    oracle: BoxOracle, trees: Trees, domain: Domain, free: Subset, near: Floats, deadline: Deadline
) -> Floats | None:
    """Rows that differ only in the `free` features. `oracle` takes the model's own columns."""
    pairs, tops = doubled(domain, free), trees.grid.tops
    long, splitter = pairs.domain, Splitter(trees.splits, domain.schema.of_model.columns)
    relaxed = PairSearch(oracle, trees, splitter, pairs.varying)
    all_tops = [*tops, *(tops[at] for at in pairs.varying)]
    inputs = Inputs(inputs_of(long.schema).tolist(), relaxed.differ, all_tops)
    search = ConstrainedSearch(relaxed, inputs, Relations.of(long))
    found = search.find(long.box, DIFFERENT, pairs.twice(near), deadline)
    return None if found is None else pairs.parted(found)


@dataclass(frozen=True, eq=False)
class Splitter:
    """Cuts boxes at the tests of some trees."""

    splits: Splits
    columns: Sequence[Column]

    def reaching(self, whole: Box, columns: list[int], deadline: Deadline) -> Iterator[Box]:
        """The rows that reach a test of these columns; nowhere else can they matter."""
        splits = self.splits
        leads_there = np.isin(splits.column, columns)
        inner = np.flatnonzero(splits.column != LEAF)
        while True:
            below = leads_there[splits.left[inner]] | leads_there[splits.right[inner]]
            if not (below & ~leads_there[inner]).any():
                break
            leads_there[inner] |= below
        waiting = [(int(root), whole) for root in splits.roots]
        while waiting:
            deadline.check()
            node, box = waiting.pop()
            if splits.column[node] in columns:
                yield box
            elif leads_there[node]:
                sides = zip((splits.left, splits.right), self._sides(box, node), strict=True)
                waiting += [(int(child[node]), part) for child, part in sides if part is not None]

    def parting(self, one: Floats, other: Floats) -> int:
        """A node at which two rows of different classes part ways."""
        splits = self.splits
        level = splits.roots.tolist()
        while True:
            level, following = [node for node in level if splits.column[node] != LEAF], []
            assert level, "rows of different classes part ways in some tree"
            for node in level:
                values, column = splits.left_values(node), splits.column[node]
                if values.has(one[column]) != values.has(other[column]):
                    return int(node)
                following.append((splits.left if values.has(one[column]) else splits.right)[node])
            level = following

    def parted(self, box: Box, one: Floats, other: Floats) -> list[Box]:
        """The box cut by a test at which two of its rows, of different classes, part ways."""
        return [part for part in self._sides(box, self.parting(one, other)) if part is not None]

    def _sides(self, box: Box, node: int) -> list[Box | None]:
        column, left = int(self.splits.column[node]), self.splits.left_values(node)
        sides = [self.columns[column].tightened(box[column] & side) for side in (left, ~left)]
        return [None if side.empty else (*box[:column], side, *box[column + 1 :]) for side in sides]


class PairSearch(BoxSearch):
    """Its rows are pairs over the model's own columns, and its class is whether theirs differ."""

    def __init__(
        self, oracle: BoxOracle, trees: Trees, splitter: Splitter, varying: list[int]
    ) -> None:
        self._oracle, self._trees, self._splitter, self._varying = oracle, trees, splitter, varying

    def differ(self, pairs: Floats) -> Ints:
        first, second = halves(pairs, self._varying)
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
        if first == second or (row := self._oracle.find(first, others, row, deadline)) is None:
            return None
        other = self._oracle.find(second, ANY_CLASS, row, deadline)
        return None if other is None else (row, other)


def spliced(row: Floats, source: Floats, columns: list[int]) -> Floats:
    crossed = row.copy()
    crossed[columns] = source[columns]
    return crossed


def pinned(box: Box, row: Floats, columns: Sequence[int]) -> Box:
    fixed = list(box)
    for column in columns:
        fixed[column] = ValueSet.point(float(row[column]))
    return tuple(fixed)

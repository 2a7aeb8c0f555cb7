"""Cuts boxes at the tests of some trees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from suffice.models.splits import LEAF, Splits
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.column import Column
from suffice.schema.valueset import Box, ValueSet


@dataclass(frozen=True, eq=False)
class Splitter:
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


def spliced(row: Floats, source: Floats, columns: list[int]) -> Floats:
    crossed = row.copy()
    crossed[columns] = source[columns]
    return crossed


def pinned(box: Box, row: Floats, columns: Sequence[int]) -> Box:
    fixed = list(box)
    for column in columns:
        fixed[column] = ValueSet.point(float(row[column]))
    return tuple(fixed)

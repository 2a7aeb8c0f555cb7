"""Proves what holds for every row by splitting boxes until each is settled."""

from collections.abc import Iterator, Sequence

import numpy as np

from suffice.models.outcome import ANY_CLASS, other_than
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.oracles.base import BoxOracle
from suffice.oracles.global_trees.local_search import LocalSearch
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.valueset import Box, ValueSet
from suffice.search import Subset

_ROUNDS_PER_BOX = 4


class GlobalTrees:
    def __init__(
        self, trees: Trees, oracle: BoxOracle, domain: Domain, data: Floats, seed: int
    ) -> None:
        self._trees, self._oracle, self._domain = trees, oracle, domain
        self._local = LocalSearch(trees, domain, data, seed)

    def matters(self, feature: int, deadline: Deadline) -> bool:
        """Whether changing this feature alone changes some prediction."""
        local, columns = self._local, list(self._domain.features.columns[feature])
        if not np.isin(self._trees.splits.column, columns).any():
            return False
        if local.flips(local.rows, columns):
            return True
        boxes = []
        for box in self._boxes_that_test(columns, deadline):
            boxes.append(box)
            if local.flips(local.draw(box), columns):
                return True
        for box in boxes * _ROUNDS_PER_BOX if self._trees.n_trees > 1 else ():
            deadline.check()
            if local.flips(local.near_boundary(local.draw(box), deadline), columns):
                return True
        return self._flips_somewhere(boxes, columns, deadline)

    def always_changes(self, free: Subset, deadline: Deadline) -> bool:
        """Whether these features can change the prediction of every row."""
        columns = self._domain.features.columns_of(free)
        fixed = sorted(set(range(self._trees.n_columns)) - set(columns))
        for likely in self._local.robust_rows(free, deadline):
            if (
                self._other_class(_pinned(self._domain.box, likely, fixed), likely, deadline)
                is None
            ):
                return False
        waiting: list[tuple[Box, list[Floats]]] = [(self._domain.box, [])]
        while waiting:
            box, inherited = waiting.pop()
            row = self._any_row(box, deadline)
            if row is None:
                continue
            pair = [_spliced(row, completion, columns) for completion in inherited]
            if len(set(map(self._class_of, pair))) < 2:
                other = self._other_class(_pinned(box, row, fixed), row, deadline)
                if other is None:
                    return False
                pair = [
                    self._local.more_robust(start, free, box, deadline) for start in (row, other)
                ]
            # The box is settled if these two completions keep their classes all over it.
            for completion in pair:
                stray = self._other_class(_pinned(box, completion, columns), completion, deadline)
                if stray is not None:
                    waiting += [(part, pair) for part in self._parted(box, completion, stray)]
                    break
        return True

    def _flips_somewhere(self, waiting: list[Box], columns: list[int], deadline: Deadline) -> bool:
        while waiting:
            box = waiting.pop()
            row = self._any_row(box, deadline)
            other = None if row is None else self._other_class(box, row, deadline)
            if row is None or other is None:
                continue
            crossed = _spliced(row, other, columns)
            if self._class_of(crossed) != self._class_of(row):
                return True
            waiting += self._parted(box, crossed, other)
        return False

    def _boxes_that_test(self, columns: list[int], deadline: Deadline) -> Iterator[Box]:
        """The rows that reach a test of these columns; nowhere else can they matter."""
        splits = self._trees.splits
        leads_there = np.isin(splits.column, columns)
        inner = np.flatnonzero(splits.column != LEAF)
        while True:
            below = leads_there[splits.left[inner]] | leads_there[splits.right[inner]]
            if not (below & ~leads_there[inner]).any():
                break
            leads_there[inner] |= below
        waiting = [(int(root), self._domain.box) for root in splits.roots]
        while waiting:
            deadline.check()
            node, box = waiting.pop()
            if splits.column[node] in columns:
                yield box
            elif leads_there[node]:
                sides = zip((splits.left, splits.right), self._split(box, node), strict=True)
                waiting += [(int(child[node]), part) for child, part in sides if part is not None]

    def _parted(self, box: Box, one: Floats, other: Floats) -> list[Box]:
        """The box cut by a test at which two of its rows, of different classes, part ways."""
        splits = self._trees.splits
        level = splits.roots.tolist()
        while True:
            level, following = [node for node in level if splits.column[node] != LEAF], []
            assert level, "rows of different classes part ways in some tree"
            for node in level:
                values, column = splits.left_values(node), splits.column[node]
                if values.has(one[column]) != values.has(other[column]):
                    return [part for part in self._split(box, node) if part is not None]
                following.append((splits.left if values.has(one[column]) else splits.right)[node])
            level = following

    def _split(self, box: Box, node: int) -> list[Box | None]:
        column, left = int(self._trees.splits.column[node]), self._trees.splits.left_values(node)
        source = self._domain.schema.columns[column]
        sides = [source.tightened(box[column] & side) for side in (left, ~left)]
        return [None if side.empty else (*box[:column], side, *box[column + 1 :]) for side in sides]

    def _any_row(self, box: Box, deadline: Deadline) -> Floats | None:
        deadline.check()
        return self._oracle.find(box, ANY_CLASS, self._local.rows[0], deadline)

    def _other_class(self, box: Box, row: Floats, deadline: Deadline) -> Floats | None:
        return self._oracle.find(box, other_than(self._class_of(row)), row, deadline)

    def _class_of(self, row: Floats) -> int:
        return int(self._trees.predict(row[None])[0])


def _spliced(row: Floats, source: Floats, columns: list[int]) -> Floats:
    spliced = row.copy()
    spliced[columns] = source[columns]
    return spliced


def _pinned(box: Box, row: Floats, columns: Sequence[int]) -> Box:
    pinned = list(box)
    for column in columns:
        pinned[column] = ValueSet.point(float(row[column]))
    return tuple(pinned)

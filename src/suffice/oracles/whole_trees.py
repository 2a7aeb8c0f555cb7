"""Questions about every row at once, for trees: boxes are split until each is settled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.oracles.base import BoxOracle
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.valueset import Box, ValueSet
from suffice.search import Subset

_TRIALS = 512
_COMPLETIONS = 24
_ROUNDS_PER_BOX = 4


class WholeTrees:
    """Random trials find most examples quickly; only the splitting proves that there is none."""

    def __init__(
        self, trees: Trees, oracle: BoxOracle, domain: Domain, data: Floats, seed: int
    ) -> None:
        self._trees, self._oracle, self._domain, self._data = trees, oracle, domain, data
        self._rng = np.random.default_rng(seed)
        self._classes = range(trees.n_classes)
        self._rows = self._draw(domain.box)

    def matters(self, feature: int, deadline: Deadline) -> bool:
        """Whether changing this feature alone changes some prediction."""
        columns = list(self._domain.features.columns[feature])
        if not np.isin(self._trees.splits.column, columns).any():
            return False
        if self._flips_in_trials(self._rows, columns):
            return True
        boxes = []
        for box in self._boxes_that_test(columns, deadline):
            boxes.append(box)
            if self._flips_in_trials(self._draw(box), columns):
                return True
        for box in boxes * _ROUNDS_PER_BOX if self._trees.n_trees > 1 else ():
            deadline.check()
            if self._flips_in_trials(self._near_boundary(self._draw(box)), columns):
                return True
        return self._flips_somewhere(boxes, columns, deadline)

    def always_changes(self, free: Subset, deadline: Deadline) -> bool:
        """Whether these features can change the prediction of every row."""
        columns = self._domain.features.columns_of(free)
        fixed = sorted(set(range(self._trees.n_columns)) - set(columns))
        for row in self._stubborn_rows(columns):
            if self._rival(_pinned(self._domain.box, row, fixed), row, deadline) is None:
                return False
        waiting = [self._domain.box]
        while waiting:
            box = waiting.pop()
            row = self._any_row(box, deadline)
            if row is None:
                continue
            other = self._rival(_pinned(box, row, fixed), row, deadline)
            if other is None:
                return False
            # The box is settled if these two completions keep their classes all over it.
            for completion in (row, other):
                stray = self._rival(_pinned(box, completion, columns), completion, deadline)
                if stray is not None:
                    waiting += self._parted(box, completion, stray)
                    break
        return True

    def _flips_somewhere(self, waiting: list[Box], columns: list[int], deadline: Deadline) -> bool:
        while waiting:
            box = waiting.pop()
            row = self._any_row(box, deadline)
            other = None if row is None else self._rival(box, row, deadline)
            if row is None or other is None:
                continue
            crossed = row.copy()
            crossed[columns] = other[columns]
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
        return self._oracle.find(box, self._classes, self._data[0], deadline)

    def _rival(self, box: Box, row: Floats, deadline: Deadline) -> Floats | None:
        own = self._class_of(row)
        return self._oracle.find(box, [c for c in self._classes if c != own], row, deadline)

    def _class_of(self, row: Floats) -> int:
        return int(self._trees.predict(row[None])[0])

    def _flips_in_trials(self, rows: Floats, columns: list[int]) -> bool:
        return bool(len(rows)) and any(
            (self._trees.predict(rows) != self._redrawn(rows, columns)).any() for _ in range(3)
        )

    def _stubborn_rows(self, columns: list[int]) -> Floats:
        """A few rows whose class no random completion changed."""
        rows, labels = self._rows, self._trees.predict(self._rows)
        for _ in range(_COMPLETIONS):
            same = self._redrawn(rows, columns) == labels
            rows, labels = rows[same], labels[same]
        return rows[:_COMPLETIONS]

    def _redrawn(self, rows: Floats, columns: list[int]) -> Ints:
        mixed = rows.copy()
        mixed[:, columns] = self._rng.choice(self._rows[:, columns], len(rows))
        return self._trees.predict(mixed)

    def _near_boundary(self, rows: Floats) -> Floats:
        """Pairs of rows of different classes, crossed until they almost meet."""
        labels = self._trees.predict(rows)
        common = labels == np.bincount(labels, minlength=1).argmax()
        if common.all():
            return rows
        ones, others = (self._rng.choice(rows[side], len(rows)) for side in (common, ~common))
        owner = self._domain.features.of_column
        for _ in range(len(owner).bit_length() + 2):
            from_one = (self._rng.random((len(rows), len(owner))) < 0.5)[:, owner]
            child = np.where(from_one, ones, others)
            stays = (self._trees.predict(child) == labels[common][0])[:, None]
            ones, others = np.where(stays, child, ones), np.where(stays, others, child)
        return np.vstack([ones, others])

    def _draw(self, box: Box) -> Floats:
        """Rows of the box: rows of the data, moved into it and partly redrawn among its cells."""
        rows = self._rng.choice(self._data, _TRIALS)
        part, shaken = self._domain.within(box), np.linspace(-0.5, 1, _TRIALS)
        for feature, columns in enumerate(part.features.columns):
            if feature in part.combinations:
                options, moved = part.combinations[feature], np.ones(_TRIALS, dtype=np.bool_)
            else:
                options = self._cell_values(columns[0], box[columns[0]])[:, None]
                moved = ~box[columns[0]].has_each(rows[:, columns[0]])
                moved |= self._rng.random(_TRIALS) < shaken
            if not len(options):
                return rows[:0]
            rows[np.ix_(moved, columns)] = self._rng.choice(options, moved.sum())
        return rows

    def _cell_values(self, column: int, values: ValueSet) -> Floats:
        """A value of the set from each cell that has one."""
        tops = self._domain.schema.columns[column].floor(self._trees.grid.tops[column][:-1])
        candidates = np.concatenate([tops, np.ravel(values.spans), [np.nan]])
        return candidates[values.has_each(candidates)]


def _pinned(box: Box, row: Floats, columns: Sequence[int]) -> Box:
    pinned = list(box)
    for column in columns:
        pinned[column] = ValueSet.point(float(row[column]))
    return tuple(pinned)

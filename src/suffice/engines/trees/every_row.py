"""Proves what holds for every row by splitting boxes until each is settled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from suffice.engines.base import BoxOracle
from suffice.models.outcome import ANY_CLASS, other_than
from suffice.models.splits import LEAF, Splits
from suffice.models.trees import Trees
from suffice.models.vote import CUT
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.column import Column
from suffice.schema.domain import Domain
from suffice.schema.valueset import Box, ValueSet
from suffice.search import Subset

# JOINED
# Random and greedy search on trees. It finds examples quickly, and proves no absence.


_ROWS = 512
_COMPLETIONS = 24
_CONTEXTS = 12
_OPTIONS = 24
_REDRAWS = 3
_ROBUST_STEPS = 2


class LocalSearch:
    def __init__(self, trees: Trees, domain: Domain, data: Floats, seed: int) -> None:
        self._trees, self._domain, self._data = trees, domain, data
        self._rng = np.random.default_rng(seed)
        self.rows = self.draw(domain.box)

    def draw(self, box: Box, count: int = _ROWS) -> Floats:
        """Rows of the box: rows of the data, moved into it and partly redrawn among its cells."""
        rows = self._rng.choice(self._data, count)
        part, shaken = self._domain.within(box), np.linspace(-0.5, 1, count)
        for feature, columns in enumerate(part.features.columns):
            options = self._options(part, feature)
            if not len(options):
                return rows[:0]
            moved = ~box[columns[0]].has_each(rows[:, columns[0]])
            moved |= (self._rng.random(count) < shaken) | (len(columns) > 1)
            rows[np.flatnonzero(moved)[:, None], np.array(columns)] = self._rng.choice(
                options, moved.sum()
            )
        return rows

    def flips(self, rows: Floats, columns: list[int]) -> bool:
        """Whether redrawing these columns changed the class of one of the rows."""
        labels = self._trees.predict(rows)
        return any((labels != self._redrawn(rows, columns)).any() for _ in range(_REDRAWS))

    def robust_rows(self, free: Subset, deadline: Deadline) -> Iterator[Floats]:
        """A few rows whose class no redrawing of the `free` features is likely to change."""
        columns = self._domain.features.columns_of(free)
        rows, labels = self.rows, self._trees.predict(self.rows)
        flips = np.zeros(len(rows), dtype=np.int64)
        for _ in range(_COMPLETIONS):
            deadline.check()
            flips += self._redrawn(rows, columns) != labels
        order = np.argsort(flips, kind="stable")
        _, best_of_each_class = np.unique(labels[order], return_index=True)
        fixed = self._domain.features.all - free
        for row in rows[order[np.sort(best_of_each_class)]]:
            yield row
            for _ in range(_ROBUST_STEPS):
                yield (row := self.more_robust(row, fixed, self._domain.box, deadline))

    def near_boundary(self, rows: Floats, deadline: Deadline) -> Floats:
        """Pairs of rows of different classes, crossed until they almost meet."""
        labels = self._trees.predict(rows)
        common = labels == np.bincount(labels, minlength=1).argmax()
        if common.all():
            return rows
        ones, others = (self._rng.choice(rows[side], len(rows)) for side in (common, ~common))
        owner = self._domain.features.of_column
        for _ in range(len(owner).bit_length() + 2):
            deadline.check()
            from_one = (self._rng.random((len(rows), len(owner))) < 0.5)[:, owner]
            child = np.where(from_one, ones, others)
            stays = (self._trees.predict(child) == labels[common][0])[:, None]
            ones, others = np.where(stays, child, ones), np.where(stays, others, child)
        return np.vstack([ones, others])

    def more_robust(self, row: Floats, features: Subset, box: Box, deadline: Deadline) -> Floats:
        """A row of the same class whose `features` hold that class over more of the box."""
        trees, own = self._trees, self._trees.predict(row[None])[0]
        columns = self._domain.features.columns_of(features)
        contexts = np.vstack([row, self.draw(box, _CONTEXTS)])
        contexts[:, columns] = row[columns]
        for feature in sorted(features):
            deadline.check()
            columns = list(self._domain.features.columns[feature])
            drawn = self._rng.permutation(self._options(self._domain, feature))[:_OPTIONS]
            options = np.vstack([row[columns], drawn])
            trials = np.tile(contexts, (len(options), 1, 1))
            trials[:, :, columns] = options[:, None]
            margins = self._margins(trials.reshape(-1, len(row)), own).reshape(len(options), -1)
            keeps = trees.predict(trials[:, 0]) == own
            contexts = trials[np.where(keeps, margins.sum(axis=1), -np.inf).argmax()]
        return np.asarray(contexts[0])

    def _margins(self, rows: Floats, label: int) -> Floats:
        """A number for each row, which rises with how firmly it is of this class."""
        scores, vote = self._trees.scores(rows), self._trees.vote
        if vote.rule != CUT:
            return np.asarray(2 * scores[:, label] - scores.sum(axis=1))
        # A cut that nothing reaches is brought near, or it would swallow the scores.
        reach = 2 * self._trees.score_bound
        ends = np.concatenate([[-np.inf], np.clip(vote.cuts, -reach, reach), [np.inf]])
        band = label if vote.above else len(vote.cuts) - label
        return np.asarray(np.minimum(scores[:, 0] - ends[band], ends[band + 1] - scores[:, 0]))

    def _redrawn(self, rows: Floats, columns: list[int]) -> Ints:
        mixed = rows.copy()
        mixed[:, columns] = self._rng.choice(self.rows[:, columns], len(rows))
        return self._trees.predict(mixed)

    def _options(self, domain: Domain, feature: int) -> Floats:
        if feature in domain.combinations:
            return domain.combinations[feature]
        (column,) = domain.features.columns[feature]
        return self._cell_values(column, domain.box[column])[:, None]

    def _cell_values(self, column: int, values: ValueSet) -> Floats:
        """A value of the set from each cell that has one."""
        tops = self._domain.schema.columns[column].floor(self._trees.grid.tops[column][:-1])
        candidates = np.concatenate([tops, np.ravel(values.spans), [np.nan]])
        return candidates[values.has_each(candidates)]


# JOINED
# Cuts boxes at the tests of some trees.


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


# JOINED
# Proves what holds for every row by splitting boxes until each is settled.


_ROUNDS_PER_BOX = 4


class GlobalTrees:
    def __init__(
        self, trees: Trees, oracle: BoxOracle, domain: Domain, data: Floats, seed: int
    ) -> None:
        self._trees, self._oracle, self._domain = trees, oracle, domain
        self._local = LocalSearch(trees, domain, data, seed)
        self._splitter = Splitter(trees.splits, domain.schema.columns)

    def matters(self, feature: int, deadline: Deadline) -> bool:
        """Whether changing this feature alone changes some prediction."""
        local, columns = self._local, list(self._domain.features.columns[feature])
        if not np.isin(self._trees.splits.column, columns).any():
            return False
        if local.flips(local.rows, columns):
            return True
        boxes = []
        for box in self._splitter.reaching(self._domain.box, columns, deadline):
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
            if self._other_class(pinned(self._domain.box, likely, fixed), likely, deadline) is None:
                return False
        waiting: list[tuple[Box, list[Floats]]] = [(self._domain.box, [])]
        while waiting:
            box, inherited = waiting.pop()
            row = self._any_row(box, deadline)
            if row is None:
                continue
            pair = [spliced(row, completion, columns) for completion in inherited]
            if len(set(map(self._class_of, pair))) < 2:
                other = self._other_class(pinned(box, row, fixed), row, deadline)
                if other is None:
                    return False
                pair = [
                    self._local.more_robust(start, free, box, deadline) for start in (row, other)
                ]
            # The box is settled if these two completions keep their classes all over it.
            for completion in pair:
                stray = self._other_class(pinned(box, completion, columns), completion, deadline)
                if stray is not None:
                    waiting += [
                        (part, pair) for part in self._splitter.parted(box, completion, stray)
                    ]
                    break
        return True

    def _flips_somewhere(self, waiting: list[Box], columns: list[int], deadline: Deadline) -> bool:
        while waiting:
            box = waiting.pop()
            row = self._any_row(box, deadline)
            other = None if row is None else self._other_class(box, row, deadline)
            if row is None or other is None:
                continue
            crossed = spliced(row, other, columns)
            if self._class_of(crossed) != self._class_of(row):
                return True
            waiting += self._splitter.parted(box, crossed, other)
        return False

    def _any_row(self, box: Box, deadline: Deadline) -> Floats | None:
        deadline.check()
        return self._oracle.find(box, ANY_CLASS, self._local.rows[0], deadline)

    def _other_class(self, box: Box, row: Floats, deadline: Deadline) -> Floats | None:
        return self._oracle.find(box, other_than(self._class_of(row)), row, deadline)

    def _class_of(self, row: Floats) -> int:
        return int(self._trees.predict(row[None])[0])

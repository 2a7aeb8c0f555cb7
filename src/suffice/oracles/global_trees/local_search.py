"""Random and greedy search on trees. It finds examples quickly, and proves no absence."""

from collections.abc import Iterator

import numpy as np

from suffice.models.trees import Trees
from suffice.models.vote import CUT
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.valueset import Box, ValueSet
from suffice.search import Subset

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

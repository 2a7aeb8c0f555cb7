"""Proves what holds for every row by splitting boxes until each is settled."""

import numpy as np

from suffice.models.outcome import ANY_CLASS, other_than
from suffice.models.trees import Trees
from suffice.oracles.base import BoxOracle
from suffice.oracles.global_trees.local_search import LocalSearch
from suffice.oracles.global_trees.splitting import Splitter, pinned, spliced
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.valueset import Box
from suffice.search import Subset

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

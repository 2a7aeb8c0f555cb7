"""Whether a tree model can give certain classes inside a box, and where."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from suffice.models.outcome import Outcome
from suffice.models.trees import Trees
from suffice.oracles.base import BoxOracle, Case, RowOracle
from suffice.oracles.ensemble.cells import CellValues, Spans
from suffice.oracles.ensemble.deletion import FREED, WAITING, Deletion, delete, new_deletion
from suffice.oracles.ensemble.ranking import weigh_columns
from suffice.oracles.ensemble.retreat import retreat
from suffice.oracles.ensemble.search import (
    FOUND,
    SEARCHING,
    WORK_PER_CALL,
    Model,
    Search,
    advance,
    model_of,
    new_search,
    restart,
)
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.schema.table import Schema
from suffice.schema.valueset import Box
from suffice.search import Subset
from suffice.search.oracle import Shrunk

_FIRST_RATION, _UNRATIONED = 8_000_000, 2**60
_RIVALS_WEIGHED = 3


class EnsembleOracle(BoxOracle):
    def __init__(self, trees: Trees, schema: Schema, data: Floats) -> None:
        self._model, self._n_classes = model_of(trees), trees.n_classes
        self._values = CellValues(trees.grid, schema, data)
        self._last_domain: tuple[Box, Spans, Bools] | None = None

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        spans, cells = self._values.inside(box)
        if not np.logical_or.reduceat(cells, self._model.layout.first_cell[:-1]).all():
            return None
        rivals = outcome.classes(self._n_classes)
        search = new_search(self._model, rivals, cells, self._values.cells(near))
        nearest = search.point.copy()
        at_once = search.wanted[search.state["opponent"]]
        if not (at_once or _run(self._model, search, nearest, deadline)):
            return None
        return self._values.row(search.point, spans, near)

    def at(self, case: Case) -> RowOracle:
        if len(case.domain.features) < len(case.row):
            return super().at(case)
        last, box = self._last_domain, case.domain.box
        if last is None or last[0] is not box:  # Most rows share one domain.
            last = self._last_domain = (box, *self._values.inside(box))
        return _Decision(self, case, self._model, self._values, *last[1:])


class _Decision(RowOracle):
    """The view from one row whose features are single columns. It keeps one search going."""

    def __init__(
        self,
        oracle: BoxOracle,
        case: Case,
        model: Model,
        values: CellValues,
        spans: Spans,
        domain: Bools,
    ) -> None:
        super().__init__(oracle, case)
        self._model, self._values, self._spans, self._domain = model, values, spans, domain
        self._home = values.cells(case.row)
        self._own = np.zeros_like(domain)
        self._own[model.layout.first_cell[:-1] + self._home] = True
        self._search = new_search(
            model, case.outcome.classes(oracle._n_classes), self._own, self._home
        )

    def search(self, free: Subset, deadline: Deadline) -> Floats | None:
        self._restart(self._marked(free))
        if not _run(self._model, self._search, self._home, deadline):
            return None
        return self._values.row(self._search.point, self._spans, self.case.row)

    def removal_order(self) -> Sequence[int]:
        return self._removal_order

    def shrink(self, kept: Subset, order: Sequence[int] | None, deadline: Deadline) -> Shrunk:
        first_test = self._model.layout.first_test
        free = ~self._marked(kept) | (first_test[:-1] == first_test[1:])
        verdict = np.where(free, FREED, WAITING)
        queue = self._ranked(free) if order is None else np.array(order, dtype=np.int64)
        # A hard column waits for the others, which spares them and often makes it easy.
        ration = _FIRST_RATION
        while len(queue := queue[verdict[queue] == WAITING]) and not deadline.expired:
            ration = _UNRATIONED if len(queue) == 1 else min(ration, _UNRATIONED)
            self._delete(new_deletion(self._home, self._domain, verdict, queue, ration), deadline)
            ration *= 4
        return Shrunk(_members(verdict != FREED), _members(verdict == WAITING))

    def _delete(self, deletion: Deletion, deadline: Deadline) -> None:
        search, state = self._search, deletion.state
        self._restart(deletion.verdict == FREED)
        with Progress("Dropping features", len(deletion.order)) as progress:
            while (position := int(state["position"])) < len(deletion.order):
                if deadline.expired:
                    return
                delete(self._model, search, deletion, int(search.state["work"]) + WORK_PER_CALL)
                found = deletion.witnesses[: state["found"]]
                rows = self._values.rows(found, self._spans, self.case.row)
                self.known.update(zip(map(_members, found != self._home), rows, strict=True))
                progress.advance(int(state["position"]) - position)

    @cached_property
    def _removal_order(self) -> list[int]:
        return [int(column) for column in self._ranked(self._marked(()))]

    def _ranked(self, free: Bools) -> Ints:
        """The columns, the least helpful to the strongest rivals first."""
        model, search = self._model, self._search
        restart(model, search, self._domain)
        total, harm, chance = np.zeros((3, len(free)))
        for rival in search.rivals[:_RIVALS_WEIGHED].tolist():
            weigh_columns(model, search, rival, self._home, free, chance, harm)
            total += harm
        return total.argsort(kind="stable")

    def _restart(self, free: Bools) -> None:
        cells = self._own | (self._domain & free[self._model.layout.cell_column])
        restart(self._model, self._search, cells)

    def _marked(self, members: Collection[int]) -> Bools:
        marked = np.zeros(len(self._home), dtype=np.bool_)
        marked[np.fromiter(members, np.int64, len(members))] = True
        return marked


def _run(model: Model, search: Search, home: Int32s, deadline: Deadline) -> bool:
    """Whether there is a row of a wanted class. If so, `search.point` is one close to `home`."""
    outcome = SEARCHING
    while outcome == SEARCHING:
        deadline.check()
        outcome = advance(model, search, int(search.state["work"]) + WORK_PER_CALL)
    if outcome == FOUND:
        retreat(model.nodes, model.vote, search.wanted, search.point, home)
    return outcome == FOUND


def _members(marked: Bools) -> Subset:
    return frozenset(marked.nonzero()[0].tolist())

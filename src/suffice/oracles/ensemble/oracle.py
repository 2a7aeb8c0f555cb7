"""Whether a tree model can meet an outcome inside a box, and where."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from suffice.models.outcome import Outcome
from suffice.models.trees import Trees
from suffice.oracles.base import BoxOracle, Case, Closest, RowOracle
from suffice.oracles.ensemble.budget import Costs, cheapest_cells, costs_of, new_budget
from suffice.oracles.ensemble.cells import CellValues, Spans
from suffice.oracles.ensemble.closest import NearestProblem, nearest_point
from suffice.oracles.ensemble.deletion import FREED, WAITING, Deletion, delete, new_deletion
from suffice.oracles.ensemble.keeping import Keeping, new_keeping
from suffice.oracles.ensemble.least import every_kept, least_kept
from suffice.oracles.ensemble.minimising import minimise
from suffice.oracles.ensemble.proving import certificate_of
from suffice.oracles.ensemble.ranking import weigh_columns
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
from suffice.oracles.ensemble.widening import BARRED, PROVED, UNTRIED, new_widening, widen
from suffice.results.proof import Certificate
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.runtime.progress import Progress
from suffice.schema.distance import Distance
from suffice.schema.table import Schema
from suffice.schema.valueset import Box
from suffice.search import Subset
from suffice.search.hitting.scaling import Total
from suffice.search.oracle import Least, Shrunk

FIRST_BUDGET, _UNLIMITED = 8_000_000, 2**60
_BUDGET_GROWTH = 4
_RIVALS_WEIGHED = 3


class EnsembleOracle(BoxOracle):
    def __init__(self, trees: Trees, schema: Schema, data: Floats) -> None:
        self.model, self.grid = model_of(trees), trees.grid
        # The two are kept beside their values, so that nothing else can take their identities.
        self.values, *_ = trees.shared(_recent_values).get(
            (id(schema), id(data)), lambda: (CellValues(trees.grid, schema, data), schema, data)
        )
        self._last_domain: tuple[Box, Spans, Bools] | None = None

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        spans, cells = self.values.inside(box)
        if not np.logical_or.reduceat(cells, self.model.layout.first_cell[:-1]).all():
            return None
        search = new_search(self.model, outcome, cells, self.grid.cells(near[None])[0])
        nearest = search.point.copy()
        at_once = search.wanted[search.state["opponent"]]
        if not (at_once or _run(self.model, search, nearest, deadline)):
            return None
        return self.values.row(search.point, spans, near)

    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        row, starts = distance.row, self.grid.first_cell[:-1]
        spans, cells, values, costs = self._priced(box, distance)
        cheapest = cheapest_cells(costs, self.model.layout)
        least = distance.of(values[cheapest]) if cells[cheapest].all() else math.inf
        if least >= below:
            return Closest(None, below)
        problem = NearestProblem(self.model, outcome, costs, (cheapest - starts).astype(np.int32))
        point, lower = nearest_point(problem, least, below, deadline)
        if point is None:
            return Closest(None, min(lower, below))
        found = values[starts + point]
        if (filled := np.isnan(row) & ~np.isnan(found)).any():  # All values are equally near.
            found[filled] = self.values.row(point, spans, row)[filled]
        return Closest(found, min(lower, distance.of(found)))

    def certificate(
        self,
        box: Box,
        outcome: Outcome,
        distance: Distance,
        limit: float,
        priced: bool,
        deadline: Deadline,
    ) -> Certificate | None:
        """That no row of the box meets the outcome; with `priced`, none nearer than `limit`."""
        _, cells, _, costs = self._priced(box, distance)
        cheapest = cheapest_cells(costs, self.model.layout)
        if not cells[cheapest].all():
            return None
        start = (cheapest - self.grid.first_cell[:-1]).astype(np.int32)
        search = new_search(self.model, outcome, cells, start)
        if search.wanted[search.state["opponent"]]:
            return None
        budget = new_budget(costs, search.intervals)
        budget.state["limit"] = limit
        return certificate_of(self.model, search, budget, priced, deadline)

    def _priced(self, box: Box, distance: Distance) -> tuple[Spans, Bools, Floats, Costs]:
        """The box as spans and as cells, each cell's nearest value, and what that costs."""
        row, starts = distance.row, self.grid.first_cell[:-1]
        spans, cells = self.values.inside(box)
        values = self.values.nearest(spans, row)
        # A column may keep its value even if its type cannot hold that.
        kept = np.array([each.has(value) for each, value in zip(box, row.tolist(), strict=True)])
        own = np.where(kept, starts + self.grid.cells(row[None])[0], -1)
        values[own[kept]], cells[own[kept]] = row[kept], True
        return spans, cells, values, costs_of(distance, self.model.layout, cells, values, own)

    def at(self, case: Case) -> RowOracle:
        if len(case.domain.features) < len(case.row):
            return super().at(case)
        last, box = self._last_domain, case.domain.box
        if last is None or last[0] is not box:  # Most rows share one domain.
            last = self._last_domain = (box, *self.values.inside(box))
        return _EnsembleRow(self, case, *last[1:])


class _EnsembleRow(RowOracle):
    """The view from one row whose features are single columns. It keeps one search going."""

    recalled, lists_least = 64, True

    def __init__(self, oracle: EnsembleOracle, case: Case, spans: Spans, domain: Bools) -> None:
        super().__init__(oracle, case)
        self._model, self._values = oracle.model, oracle.values
        self._spans, self._domain = spans, domain
        self._origin = oracle.grid.cells(case.row[None])[0]
        self._own = np.zeros_like(domain)
        self._own[oracle.grid.first_cell[:-1] + self._origin] = True
        self._search = new_search(self._model, case.outcome, self._own, self._origin)

    def search(self, free: Subset, deadline: Deadline) -> Floats | None:
        self._restart(self._marked(free))
        if not _run(self._model, self._search, self._origin, deadline):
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
        budget = FIRST_BUDGET
        while len(queue := queue[verdict[queue] == WAITING]) and not deadline.expired:
            budget = _UNLIMITED if len(queue) == 1 else min(budget, _UNLIMITED)
            self._delete(new_deletion(self._origin, self._domain, verdict, queue, budget), deadline)
            budget *= _BUDGET_GROWTH
        return Shrunk(_members(verdict != FREED), _members(verdict == WAITING))

    def cheaper(
        self,
        kind: str,
        costs: Floats,
        allowed: Subset,
        best: Shrunk,
        shrunk: Callable[[Subset], Shrunk],
        deadline: Deadline,
    ) -> Least | None:
        if kind != "sufficient":
            return self._cheaper_change(costs, allowed, best, shrunk, deadline)
        start = partial(self._keeping, allowed)
        return least_kept(self._model, start, costs, best, shrunk, self._suffices, deadline)

    def within_cost(
        self, costs: Floats, allowed: Subset, total: Total, deadline: Deadline
    ) -> Iterator[Subset] | None:
        start = partial(self._keeping, allowed)
        return every_kept(self._model, start, costs, total, self._suffices, deadline)

    def widened(self, kept: Subset, deadline: Deadline) -> Box:
        model, search, domain = self._model, self._search, self.case.domain
        marked, columns = self._marked(kept), domain.schema.columns
        settled = self._own | (self._domain & ~marked[model.layout.cell_column])
        status = np.where(settled, PROVED, np.where(self._domain, UNTRIED, BARRED)).astype(np.uint8)
        ordered = np.array([column.numeric for column in columns])
        weights = self._values.weights * (self._domain | self._own)
        widening = new_widening(self._origin, ordered, np.flatnonzero(marked), status, weights)
        self._restart(~marked)
        search.state["work"] = 0
        while not deadline.expired:
            if widen(model, search, widening, int(search.state["work"]) + WORK_PER_CALL):
                break
        box, first = list(domain.box), model.layout.first_cell
        for at in kept:
            values = self._values.values_of(at, status[first[at] : first[at + 1]] == PROVED)
            box[at] = columns[at].tightened(box[at] & values)
        return tuple(box)

    def _keeping(self, allowed: Subset, costs: Ints) -> tuple[Search, Keeping]:
        model, first_test = self._model, self._model.layout.first_test
        useful = self._marked(allowed) & (first_test[:-1] < first_test[1:])
        search = new_search(model, self.case.outcome, self._own, self._origin)
        return search, new_keeping(model, search, self._origin, self._domain, costs, useful)

    def _suffices(self, kept: Subset, deadline: Deadline) -> bool:
        return self.counterexample(self.units - kept, deadline) is None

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
                self.known.update(zip(map(_members, found != self._origin), rows, strict=True))
                progress.advance(int(state["position"]) - position)

    @cached_property
    def _removal_order(self) -> list[int]:
        return list(self._ranked(self._marked(())).tolist())

    def _ranked(self, free: Bools) -> Ints:
        """The columns, the least helpful to the strongest rivals first."""
        model, search = self._model, self._search
        restart(model, search, self._domain)
        total, impact = np.zeros((2, len(free)))
        for rival in search.rivals[:_RIVALS_WEIGHED].tolist():
            weigh_columns(model, search, rival, self._origin, free, impact)
            total += impact
        return total.argsort(kind="stable")

    def _restart(self, free: Bools) -> None:
        cells = self._own | (self._domain & free[self._model.layout.cell_column])
        restart(self._model, self._search, cells)

    def _marked(self, members: Collection[int]) -> Bools:
        marked = np.zeros(len(self._origin), dtype=np.bool_)
        marked[np.fromiter(members, np.int64, len(members))] = True
        return marked


def _recent_values(trees: Trees) -> Recent[tuple[CellValues, Schema, Floats]]:
    return Recent(1)


def _run(model: Model, search: Search, origin: Int32s, deadline: Deadline) -> bool:
    """Whether there is a row of a wanted class. If so, `search.point` is one close to `origin`."""
    status = SEARCHING
    while status == SEARCHING:
        deadline.check()
        status = advance(model, search, int(search.state["work"]) + WORK_PER_CALL)
    if status == FOUND:
        minimise(model.nodes, model.vote, search.wanted, search.point, origin)
    return status == FOUND


def _members(marked: Bools) -> Subset:
    return frozenset(marked.nonzero()[0].tolist())

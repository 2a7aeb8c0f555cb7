"""The oracle of a tree ensemble: it turns boxes into cells, runs a search, and returns rows.

The kernels of this package see only the cells that the thresholds cut each column into. A row for
the user needs values, which `CellValues` picks: ones that the column's type can hold, and if
possible ones that occur in the data.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from suffice.engines.base import Bound, BoxOracle, Case, Closest, ColumnTypes, RowOracle
from suffice.engines.trees.annealing import PATIENCE, Annealer
from suffice.engines.trees.bounds import SumSearch
from suffice.engines.trees.budget import Costs, cheapest_cells, costs_of, new_budget
from suffice.engines.trees.certificate import certificate_of
from suffice.engines.trees.closest import NearestProblem, nearest_point
from suffice.engines.trees.deletion import (
    FREED,
    WAITING,
    Deletion,
    delete,
    minimise,
    new_deletion,
    weigh_columns,
)
from suffice.engines.trees.minimum import (
    MinimumSearch,
    minimum_reason,
    new_minimum_search,
    reasons_within,
)
from suffice.engines.trees.search import (
    FOUND,
    SEARCHING,
    WORK_PER_CALL,
    Model,
    Search,
    advance,
    metered,
    model_of,
    new_search,
    restart,
)
from suffice.engines.trees.widening import BARRED, PROVED, UNTRIED, new_widening, widen
from suffice.models.grid import MISSING, Grid, first_at_least, run_starts
from suffice.models.outcome import Outcome
from suffice.models.trees import Trees
from suffice.results.proof import Certificate
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import by_reference, inlined, kernel
from suffice.runtime.memo import Recent
from suffice.runtime.progress import Progress
from suffice.schema.distance import Distance
from suffice.schema.table import Schema
from suffice.schema.valueset import Box, ValueSet
from suffice.search import Subset
from suffice.search.oracle import Least, Lister, Shrunk, Sufficient

_ROWS_WEIGHED, _EMPTY_WEIGHT = 5000, 0.1

FIRST_BUDGET, _UNLIMITED = 256_000_000, 2**60
"""About a second. A trial that is put off starts again, and the columns after it are no easier."""
_BUDGET_GROWTH = 8
_RIVALS_WEIGHED = 3


class EnsembleOracle(BoxOracle):
    def __init__(self, trees: Trees, schema: Schema, data: Floats) -> None:
        self.trees, self.model, self.grid = trees, model_of(trees), trees.grid
        # The entry holds `schema` and `data`, so that their ids cannot be reused.
        self.values, *_ = trees.shared(_recent_values).get(
            (id(schema), id(data)), lambda: (CellValues(trees.grid, schema, data), schema, data)
        )
        self._last_domain: tuple[Box, Spans, Bools] | None = None

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        spans, cells = self.values.inside(box)
        if self._is_empty(cells):
            return None
        search = new_search(self.model, outcome, cells, self.grid.cells(near[None])[0])
        nearest = search.point.copy()
        at_once = search.wanted[search.state["opponent"]]
        if not (at_once or _run(self.model, search, nearest, deadline)):
            return None
        return self.values.row(search.point, spans, near)

    def bound(self, box: Box, weights: Floats, near: Floats, deadline: Deadline) -> Bound:
        """Tight up to rounding, unless time runs out; exact for one score or its negative."""
        spans, cells = self.values.inside(box)
        if self._is_empty(cells):
            return Bound(-math.inf, None)
        search = SumSearch(self.model, self.trees, weights)
        upper, point = search.maximum(cells, self.grid.cells(near[None])[0], deadline)
        return Bound(upper, self.values.row(point, spans, near))

    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        row, starts = distance.row, self.grid.first_cell[:-1]
        spans, cells, values, costs = self._with_costs(box, distance)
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
        budgeted: bool,
        deadline: Deadline,
    ) -> Certificate | None:
        """A proof that no row of the box meets the outcome; if `budgeted`, none within `limit`."""
        _, cells, _, costs = self._with_costs(box, distance)
        cheapest = cheapest_cells(costs, self.model.layout)
        if not cells[cheapest].all():
            return None
        start = (cheapest - self.grid.first_cell[:-1]).astype(np.int32)
        search = new_search(self.model, outcome, cells, start)
        if search.wanted[search.state["opponent"]]:
            return None
        budget = new_budget(costs, search.intervals)
        budget.state["limit"] = limit
        return certificate_of(self.model, search, budget, budgeted, deadline)

    def _with_costs(self, box: Box, distance: Distance) -> tuple[Spans, Bools, Floats, Costs]:
        """The box as spans and as cells, each cell's nearest value, and what that costs."""
        row, starts = distance.row, self.grid.first_cell[:-1]
        spans, cells = self.values.inside(box)
        values = self.values.nearest(spans, row)
        # A column may keep its value even if its type cannot hold that.
        kept = np.array([each.has(value) for each, value in zip(box, row.tolist(), strict=True)])
        own = np.where(kept, starts + self.grid.cells(row[None])[0], -1)
        values[own[kept]], cells[own[kept]] = row[kept], True
        return spans, cells, values, costs_of(distance, self.model.layout, cells, values, own)

    def _is_empty(self, cells: Bools) -> bool:
        return not np.logical_or.reduceat(cells, self.model.layout.first_cell[:-1]).all()

    def at(self, case: Case) -> RowOracle:
        if len(case.domain.features) < len(case.row):
            return super().at(case)
        last, box = self._last_domain, case.domain.box
        if last is None or last[0] is not box:  # Most rows share one domain.
            last = self._last_domain = (box, *self.values.inside(box))
        return _EnsembleRow(self, case, *last[1:])


class _EnsembleRow(RowOracle):
    """The view from one row whose features are single columns. Its calls warm-start one search."""

    recalled = 64

    def __init__(self, oracle: EnsembleOracle, case: Case, spans: Spans, domain: Bools) -> None:
        super().__init__(oracle, case)
        self._trees, self._model, self._values = oracle.trees, oracle.model, oracle.values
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
        # A hard column is put off with a growing budget: it is often easy once the others are done.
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
        start = partial(self._minimum_search, allowed)
        return minimum_reason(
            self._model, start, costs, best, shrunk, Sufficient(self), allowed, deadline
        )

    def within_cost(self, costs: Floats, allowed: Subset) -> Lister:
        start = partial(self._minimum_search, allowed)
        return partial(reasons_within, self._model, start, costs, Sufficient(self))

    def widened(self, kept: Subset, deadline: Deadline) -> Box:
        model, domain = self._model, self.case.domain
        marked, columns = self._marked(kept), domain.schema.columns
        settled = self._own | (self._domain & ~marked[model.layout.cell_column])
        status = np.where(settled, PROVED, np.where(self._domain, UNTRIED, BARRED)).astype(np.uint8)
        ordered = np.array([column.numeric for column in columns])
        weights = self._values.weights * (self._domain | self._own)
        widening = new_widening(self._origin, ordered, np.flatnonzero(marked), status, weights)
        widen(self._trees, self.case.outcome, widening, deadline)
        box, first = list(domain.box), model.layout.first_cell
        for at in kept:
            values = self._values.values_of(at, status[first[at] : first[at + 1]] == PROVED)
            box[at] = columns[at].tightened(box[at] & values)
        return tuple(box)

    def _minimum_search(self, allowed: Subset, costs: Ints) -> tuple[Search, MinimumSearch]:
        model, first_test = self._model, self._model.layout.first_test
        useful = self._marked(allowed) & (first_test[:-1] < first_test[1:])
        search = new_search(model, self.case.outcome, self._own, self._origin)
        return search, new_minimum_search(model, search, self._origin, self._domain, costs, useful)

    def _delete(self, deletion: Deletion, deadline: Deadline) -> None:
        search, state = self._search, deletion.state
        self._restart(deletion.verdict == FREED)
        model, annealer = self._model, Annealer(self._model, search)
        with Progress("Dropping features", len(deletion.order)) as progress:
            while (position := int(state["position"])) < len(deletion.order):
                if deadline.expired:
                    return
                with metered(search, deadline, min(WORK_PER_CALL, PATIENCE)) as until:
                    delete(model, search, deletion, until)
                if state["position"] != position or state["block"] != 1:
                    annealer = Annealer(model, search)
                else:
                    annealer.assist(deadline)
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
        total, direct, impact = np.zeros((3, len(free)))
        for rival in search.rivals[:_RIVALS_WEIGHED].tolist():
            weigh_columns(model, search, rival, self._origin, free, direct, impact)
            total += impact
        return total.argsort(kind="stable")

    def _restart(self, free: Bools) -> None:
        cells = self._own | (self._domain & free[self._model.layout.cell_column])
        restart(self._model, self._search, cells)

    def _marked(self, members: Collection[int]) -> Bools:
        marked = np.zeros(len(self._origin), dtype=np.bool_)
        marked[np.fromiter(members, np.int64, len(members))] = True
        return marked


def _run(model: Model, search: Search, origin: Int32s, deadline: Deadline) -> bool:
    """Whether there is a row of a wanted class. If so, `search.point` is one close to `origin`."""
    status, annealer = SEARCHING, Annealer(model, search)
    while status == SEARCHING:
        deadline.check()
        annealer.assist(deadline)
        with metered(search, deadline, WORK_PER_CALL) as until:
            status = advance(model, search, until)
    if status == FOUND:
        minimise(model.nodes, model.vote, search.wanted, search.point, origin)
    return status == FOUND


def _members(marked: Bools) -> Subset:
    return frozenset(marked.nonzero()[0].tolist())


def _recent_values(trees: Trees) -> Recent[tuple[CellValues, Schema, Floats]]:
    return Recent(1)


@by_reference
class Spans(NamedTuple):
    """Intervals, column after column, with ends that the column can hold. Some may be empty."""

    first: Ints
    low: Floats
    high: Floats


class CellValues:
    """Knows which values each cell holds, and which of them occur in the data."""

    def __init__(self, grid: Grid, schema: Schema, data: Floats) -> None:
        columns = schema.columns
        self._types = ColumnTypes(schema)
        self._extents = np.array([c.extent if c.whole else (-np.inf, np.inf) for c in columns]).T
        self._grid, self._data, self._tops = grid, data, grid.all_tops
        with np.errstate(over="ignore"):
            bottoms = np.nextafter(np.roll(self._tops, 1), np.inf)
        self.cells = self._spans(
            grid.sizes, np.where(np.isnan(bottoms), -np.inf, bottoms), self._tops
        )
        seen = [np.unique(values[np.isfinite(values)]) for values in data.T]
        self._seen = Spans(run_starts(list(map(len, seen))), *[np.concatenate(seen)] * 2)

    @cached_property
    def weights(self) -> Floats:
        """For each cell, about how many rows of the data it holds, smoothed to be positive."""
        sample = self._data[:: len(self._data) // _ROWS_WEIGHED + 1]
        cells = self._grid.cells(sample) + self._grid.first_cell[:-1]
        return np.asarray(np.bincount(cells.ravel(), minlength=len(self._tops)) + _EMPTY_WEIGHT)

    def values_of(self, column: int, cells: Bools) -> ValueSet:
        """The values that some of a column's cells hold."""
        first = self._grid.first_cell[column]
        ends = np.flatnonzero(np.diff(cells[MISSING + 1 :], prepend=False, append=False)) + first
        below, tops = self._tops[ends[::2]].tolist(), self._tops[ends[1::2]].tolist()
        lows = (-math.inf if math.isnan(top) else math.nextafter(top, math.inf) for top in below)
        return ValueSet(tuple(zip(lows, tops, strict=True)), bool(cells[MISSING]))

    def inside(self, box: Box) -> tuple[Spans, Bools]:
        """The box as spans, and which cells hold a value of it."""
        ends = np.array([end for values in box for span in values.spans for end in span], float)
        spans = self._spans(np.array([len(values.spans) for values in box]), ends[::2], ends[1::2])
        missing = np.array([values.missing for values in box], dtype=np.bool_)
        return spans, _open_cells(self.cells, self._tops, spans, missing)

    def rows(self, points: Int32s, spans: Spans, near: Floats) -> Floats:
        """Values of `spans` in these cells: those of `near`, else the nearest seen, else any."""
        held = self._types.floor(np.array(near, dtype=np.float64))
        return _values_in(self.cells, self._seen, spans, points, held)

    def row(self, point: Int32s, spans: Spans, near: Floats) -> Floats:
        return self.rows(point[None], spans, near).ravel()

    def nearest(self, spans: Spans, row: Floats) -> Floats:
        """For each cell, its value in `spans` that is nearest to the row's; NaN if it has none."""
        return _nearest_values(self.cells, self._tops, spans, np.where(np.isnan(row), 0.0, row))

    def _spans(self, counts: Ints | Int32s, lows: Floats, highs: Floats) -> Spans:
        owner = np.repeat(np.arange(len(counts)), counts)
        lows = np.maximum(lows, self._extents[0][owner])
        highs = np.minimum(highs, self._extents[1][owner])
        lows, highs = self._types.ceil(lows, owner), self._types.floor(highs, owner)
        return Spans(run_starts(counts), lows, highs)


@kernel
def _open_cells(cells: Spans, tops: Floats, box: Spans, missing: Bools) -> Bools:
    is_open = np.zeros(len(tops), dtype=np.bool_)
    for column in range(len(missing)):
        first, end = cells.first[column], cells.first[column + 1]
        is_open[first + MISSING] = missing[column]
        for span in range(box.first[column], box.first[column + 1]):
            low, high = box.low[span], box.high[span]
            for cell in range(first_at_least(tops, first + 1, end, low), end):
                is_open[cell] |= max(low, cells.low[cell]) <= min(high, cells.high[cell])
                if tops[cell] >= high:
                    break
    return is_open


@kernel
def _nearest_values(cells: Spans, tops: Floats, box: Spans, row: Floats) -> Floats:
    values = np.full(len(tops), np.nan)
    for column in range(len(row)):
        first, end, own = cells.first[column], cells.first[column + 1], row[column]
        for span in range(box.first[column], box.first[column + 1]):
            for cell in range(first_at_least(tops, first + 1, end, box.low[span]), end):
                low = max(box.low[span], cells.low[cell])
                high = min(box.high[span], cells.high[cell])
                value = min(max(own, low), high)
                if low <= high and not abs(values[cell] - own) <= abs(value - own):
                    values[cell] = value
                if tops[cell] >= box.high[span]:
                    break
    return values


@kernel
def _values_in(cells: Spans, seen: Spans, box: Spans, points: Int32s, near: Floats) -> Floats:
    rows = np.empty(points.shape)
    for column in range(len(near)):
        last, value = MISSING, np.nan
        for position in range(len(points)):
            cell = points[position, column]
            if cell != last and cell != MISSING:
                last, value = cell, _value_in(cells, seen, box, column, cell, near[column])
            rows[position, column] = np.nan if cell == MISSING else value
    return rows


@inlined
def _value_in(cells: Spans, seen: Spans, box: Spans, column: int, cell: int, near: float) -> float:
    cell, start, end = cells.first[column] + cell, seen.first[column], seen.first[column + 1]
    wanted = near
    if np.isnan(near):
        wanted = seen.low[(start + end) // 2] if start < end else 0.0
    best, chosen = (3, 0.0), np.nan
    for span in range(box.first[column], box.first[column + 1]):
        low, high = max(box.low[span], cells.low[cell]), min(box.high[span], cells.high[cell])
        if low <= wanted <= high:
            return wanted
        if low > high:
            continue
        rank, value = 2, low if wanted < low else high
        position = first_at_least(seen.low, start, end, value)
        if value < wanted and (position == end or seen.low[position] > value):
            position -= 1
        if start <= position < end and low <= seen.low[position] <= high:
            rank, value = 1, seen.low[position]
        if (rank, abs(value - wanted)) < best:
            best, chosen = (rank, abs(value - wanted)), value
    return chosen

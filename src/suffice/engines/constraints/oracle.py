"""The nearest row that can occur: best-first branch and bound over the boxes of `search`."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from suffice.engines.base import DISTANCE_ROUNDING, BoxOracle, BoxSearch, Closest, distance_on
from suffice.engines.constraints.intervals import above
from suffice.engines.constraints.relations import Group, Relation, Relations, groups_of
from suffice.engines.constraints.relaxation import relax
from suffice.engines.constraints.solving import MISSING, is_point, nearest_point, parts, solve
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.valueset import Box, ValueSet
from suffice.search.oracle import UndecidedError

# JOINED
# Groups, constraints and derived columns, added lazily to an oracle that knows only boxes.
#
# What holds of a box holds of those of its rows that can occur. A counterexample that cannot occur
# is repaired within its cells, where the trees give the same class. Failing that, the box is split
# at a threshold and the halves are narrowed; there are finitely many cells, so the search ends.


class Inputs(NamedTuple):
    """The model, as the relations see it."""

    positions: Sequence[int]
    """Where its columns are in an extended row."""
    predict: Callable[[Floats], Ints] | None = None
    tops: Sequence[Floats] = ()
    """For each of its columns, `Grid.tops`. Groups alone need neither these nor `predict`."""


class ConstrainedSearch(BoxSearch):
    def __init__(self, oracle: BoxSearch, inputs: Inputs, relations: Relations) -> None:
        self.oracle, self._relations = oracle, relations
        self._inputs, self._predict = list(inputs.positions), inputs.predict
        self._tops = dict(zip(inputs.positions, inputs.tops, strict=False))

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        size, relations = len(box), self._relations
        zeros = np.zeros(len(relations.columns))
        near = relations.completed(np.append(near, zeros[size:]))
        moves = Distance(near, zeros, zeros, zeros, zeros.astype(np.int64))
        waiting: list[tuple[Box, Floats | None]] = [(root, None) for root in self._root(box)]
        undecided = False
        while waiting:
            deadline.check()
            box, found = waiting.pop()
            if found is None or not self._has(box, found):
                found = self.oracle.find(self._of(box), outcome, near[self._inputs], deadline)
            if found is None:
                continue
            row = self._row(box, found, moves)
            if not (broken := relations.broken(row, box)):
                return self._confirmed(relations.completed(row), outcome)[:size]
            if (halves := self._group_halves(box, broken)) is None:
                cell, culprit = relations.narrowed(box, self._cell(found))
                repaired = Closest(None, math.inf)
                if cell is not None:
                    stay = replace(moves, row=np.where(self._may_stay(cell, near), near, row))
                    repaired = solve(relations, cell, stay, math.inf, deadline, first=True)
                if repaired.row is not None:
                    return self._confirmed(repaired.row, outcome)[:size]
                halves = self._halves(box, [culprit] if culprit else [], broken)
                undecided |= halves is None and repaired.lower_bound < math.inf
            waiting += [(half, found) for half in halves or ()]
        if undecided:
            deadline.check()
            raise UndecidedError
        return None

    def _root(self, box: Box) -> list[Box]:
        if any(values.empty for values in box):
            return []
        return self._possible([self._relations.extended(box)], None)

    def _possible(
        self, boxes: Iterable[Box], kept: Sequence[tuple[int, ValueSet]] | None
    ) -> list[Box]:
        """Those that are left after narrowing. Where that only creeps, the relaxation decides."""
        zeros = np.zeros(len(self._relations.columns))
        narrowed = (self._relations.narrowed(box, kept) for box in boxes)
        return [
            box
            for box, creeping in narrowed
            if box is not None and (not creeping or relax(self._relations, box, zeros, zeros))
        ]

    def _row(self, box: Box, found: Floats, distance: Distance) -> Floats:
        row = nearest_point(box, distance) if len(found) < len(box) else np.empty(len(box))
        row[self._inputs] = found
        return row

    def _confirmed(self, row: Floats, outcome: Outcome) -> Floats:
        if self._predict and not outcome.met(self._predict(row[None, self._inputs])[0]):
            raise AssertionError("rows of the same cells have the same class")
        return row

    def _of(self, box: Box) -> Box:
        return tuple(box[column] for column in self._inputs)

    def _has(self, box: Box, found: Floats) -> bool:
        return all(map(ValueSet.has, self._of(box), found.tolist()))

    def _may_stay(self, box: Box, row: Floats) -> list[bool]:
        return list(map(ValueSet.has, box, row.tolist()))

    def _cell(self, found: Floats) -> Iterator[tuple[int, ValueSet]]:
        for column, value in zip(self._inputs, found.tolist(), strict=True):
            if column not in self._linked_tops or math.isnan(value):
                yield column, ValueSet.point(value)
            else:
                tops = self._linked_tops[column]
                at = bisect_left(tops, value)
                yield column, ValueSet.between(above(tops[at - 1]) if at else -math.inf, tops[at])

    def _group_halves(self, box: Box, broken: list[Relation]) -> list[Box] | None:
        for relation in broken:
            if isinstance(relation, Group):
                return parts(self._relations, box, *relation.halving(box))
        return None

    def _halves(self, box: Box, *suspects: list[Relation]) -> list[Box] | None:
        """The split that leaves the fewest cells; None if the suspects' columns have one each."""
        relations = self._relations
        choices = [relations.sources(c for r in each for c in r.columns) for each in suspects]
        for columns in (*choices, relations.component(choices[-1])):
            cells = {c: self._n_cells(box, c) for c in self._linked_tops}
            splits = []
            for column in sorted(c for c in columns if cells.get(c, 0) > 1):
                values = self._lower_cells(box, column)
                sides = [self._possible([box], [(column, side)]) for side in (~values, values)]
                halves = [half for side in sides for half in side]
                left = sum(
                    math.prod(self._n_cells(half, c) / n for c, n in cells.items())
                    for half in halves
                )
                splits.append((round(left, 9), -cells[column], column, halves))
            if splits:
                return min(splits)[-1]
        return None

    def _n_cells(self, box: Box, column: int) -> int:
        first, last = self._end_cells(box, column)
        return last - first + 1 + box[column].missing

    def _lower_cells(self, box: Box, column: int) -> ValueSet:
        if box[column].missing:
            return MISSING
        middle = sum(self._end_cells(box, column)) // 2
        return ValueSet.between(-math.inf, self._linked_tops[column][middle])

    def _end_cells(self, box: Box, column: int) -> tuple[int, int]:
        tops, spans = self._linked_tops[column], box[column].spans
        return (
            (bisect_left(tops, spans[0][0]), bisect_left(tops, spans[-1][1])) if spans else (1, 0)
        )

    @cached_property
    def _linked_tops(self) -> dict[int, list[float]]:
        return {c: self._tops[c].tolist() for c in self._relations.linked if c in self._tops}


# JOINED
# The nearest row that can occur: best-first branch and bound over the boxes of `search`.


_MAX_QUEUED = 10_000
"""Beyond this many boxes, the search for the nearest row goes depth first."""


class _Node(NamedTuple):
    bound: float
    order: int
    box: Box
    found: Floats | None
    """The answer for a box around this one, which stands if it lies in this one too."""


class _Visited(NamedTuple):
    node: _Node
    """With what was learnt of it."""
    row: Floats | None = None
    """One that is nearer than any so far."""
    halves: list[Box] | None = None
    """What is left to search; None if the node's bound is all that will be known."""


def respecting_groups(oracle: BoxOracle, domain: Domain) -> BoxOracle:
    """For an oracle of any form that takes the schema's own columns."""
    relations = Relations(domain.schema.columns, groups_of(domain))
    return (
        ConstrainedOracle(oracle, Inputs(range(len(domain.box))), relations)
        if relations.all
        else oracle
    )


class ConstrainedOracle(ConstrainedSearch, BoxOracle):
    oracle: BoxOracle

    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        size, order = len(box), count()
        distance = _extended(distance, self._relations)
        best, proved = None, math.inf
        queue, stack = list[_Node](), [_Node(0.0, 0, root, None) for root in self._root(box)]
        while (queue or stack) and not deadline.expired:
            node = stack.pop() if stack else heapq.heappop(queue)
            node, row, halves = self._visit(node, outcome, distance, below, deadline)
            if row is not None:
                best, below = row, distance.of(row)
            if halves is None:
                proved = min(proved, node.bound)
            for half in halves or ():
                child = node._replace(order=-next(order), box=half)
                if len(queue) < _MAX_QUEUED:
                    heapq.heappush(queue, child)
                else:
                    stack.append(child)
        bounds = [node.bound for node in (*queue, *stack)]
        return Closest(None if best is None else best[:size], min(below, proved, *bounds))

    def _visit(
        self, node: _Node, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> _Visited:
        relations, (bound, _, _, found) = self._relations, node
        if _closed(bound, below):
            return _Visited(node)
        if (box := self._within_reach(node.box, distance, below)) is None:
            return _Visited(node, halves=[])
        if found is None or not self._has(box, found):
            found, least = self._relaxed_closest(box, outcome, distance, below, deadline)[:2]
            bound = max(bound, least)
        if found is None:
            return _Visited(node._replace(bound=bound))
        row, best = self._row(box, found, distance), None
        relaxed, broken = distance.of(row), relations.broken(row, box)
        halves = self._group_halves(box, broken)
        cell, culprit = relations.narrowed(box, self._cell(found) if broken else ())
        repaired = Closest(None, math.inf) if broken else Closest(row, relaxed)
        if broken and cell is not None and self._tops:
            repaired = solve(relations, cell, distance, below, deadline)
        if repaired.row is not None and distance.of(repaired.row) < below:
            best = self._confirmed(relations.completed(repaired.row), outcome)
            below = distance.of(best)
        if broken and halves is None and not _closed(bound, below):
            halves = self._halves(box, [culprit] if culprit else [], broken)
            halves = self._by_change(box, broken, distance) if halves is None else halves
            if halves is None:  # What the repair adds, it adds to every row of the box.
                gap = relaxed - bound if bound < relaxed * (1 - DISTANCE_ROUNDING) else 0.0
                bound = max(bound, repaired.lower_bound - gap)
        return _Visited(node._replace(bound=bound, found=found), best, halves)

    def _relaxed_closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        """The columns that the model does not take are as near as the box allows."""
        point = nearest_point(box, distance)
        if distance.of(point) >= below:
            return Closest(None, below)
        point[self._inputs] = distance.row[self._inputs]
        spent, moved = distance.of(point), np.setdiff1d(distance.owner[distance.changed(point)], -1)
        owner = np.where(np.isin(distance.owner, moved), -1, distance.owner)
        size = None if distance.size is None else distance.size - len(moved)
        rest = distance_on(replace(distance, owner=owner, size=size), self._inputs)
        found = self.oracle.closest(self._of(box), outcome, rest, below - spent, deadline)
        exhausted = found.lower_bound >= below - spent
        return Closest(found.row, below if exhausted else found.lower_bound + spent)

    def _within_reach(self, box: Box, distance: Distance, below: float) -> Box | None:
        """Without the numbers that lie too far, so that the relations narrow others too."""
        terms = distance.terms(nearest_point(box, distance))
        spare, kept = below * (1 + DISTANCE_ROUNDING) - terms.sum(), []
        for column in self._relations.linked if math.isfinite(spare) else ():
            own, slope = float(distance.row[column]), float(distance.slope[column])
            if slope > 0 and math.isfinite(own):
                reach = float(spare + terms[column]) / slope
                kept.append((column, ValueSet.between(own - reach, own + reach, missing=True)))
        return self._relations.narrowed(box, kept).box

    def _by_change(self, box: Box, broken: list[Relation], distance: Distance) -> list[Box] | None:
        """Under a cap, a repair may need changes that the other columns have used up."""
        tied = self._relations.component(c for relation in broken for c in relation.columns)
        for column in sorted(tied) if distance.size is not None else ():
            own, values = float(distance.row[column]), box[column]
            if distance.owner[column] >= 0 and values.has(own) and not is_point(values):
                return parts(self._relations, box, column, ValueSet.point(own))
        return None


def _closed(bound: float, below: float) -> bool:
    return bound >= below * (1 - DISTANCE_ROUNDING / 2)


def _extended(distance: Distance, relations: Relations) -> Distance:
    """Derived columns change for nothing."""
    more = (0, len(relations.columns) - len(distance.row))
    slope, fee, gap = (np.pad(each, more) for each in (distance.slope, distance.fee, distance.gap))
    owner = np.pad(distance.owner, more, constant_values=-1)
    row = relations.completed(np.pad(distance.row, more))
    return Distance(row, slope, fee, gap, owner, distance.size)

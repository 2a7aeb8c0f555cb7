"""The nearest row that can occur: best-first branch and bound over the boxes of `search`."""

import heapq
import math
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from suffice.models.outcome import Outcome
from suffice.oracles.base import DISTANCE_ROUNDING, BoxOracle, Closest, distance_on
from suffice.oracles.constrained.relations import Relation, Relations, groups_of
from suffice.oracles.constrained.search import ConstrainedSearch, Inputs
from suffice.oracles.constrained.solving import is_point, nearest_point, parts, solve
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.valueset import Box, ValueSet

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

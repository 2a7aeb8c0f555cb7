"""Finds the nearest row of a box that satisfies the relations: branch and bound, with no model.

A node is narrowed by interval propagation and bounded by the linear relaxation. Feasible rows come
from a diving heuristic, which fixes one column after another and propagates each choice.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from suffice.engines.base import Closest
from suffice.engines.constraints.intervals import above, below
from suffice.engines.constraints.nearest import NearestSearch, nearest_point, nearest_value
from suffice.engines.constraints.relations import Group, Relation, Relations
from suffice.engines.constraints.relaxation import relax
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.floats import rank, unrank
from suffice.schema.formulas import Junction
from suffice.schema.valueset import Box, ValueSet

MISSING = ValueSet(missing=True)
_INWARDS = (0.0, 1e-15, 1e-12, 1e-8)
"""Relative steps that a dive tries from a bound, which outward rounding may leave infeasible."""


def solve(
    relations: Relations,
    box: Box,
    distance: Distance,
    limit: float,
    deadline: Deadline,
    *,
    dive_first: bool = False,
) -> Closest:
    """As `BoxOracle.closest`, in a narrowed box. `dive_first` saves the LP if any row will do."""
    search = _Search(distance, limit, dive_first)
    search.push((relations, box), 0.0)
    return search.run(deadline)


def parts(relations: Relations, box: Box, column: int, values: ValueSet) -> list[Box]:
    """Branches on a column: the box without these values, and with only these, where feasible."""
    sides = (relations.narrowed(box, [(column, side)]).box for side in (~values, values))
    return [side for side in sides if side is not None]


def is_point(values: ValueSet) -> bool:
    spans = values.spans
    return not spans or (not values.missing and spans[0][0] == spans[-1][1])


class _Search(NearestSearch[tuple[Relations, Box]]):
    """A node has relations of its own, since branching on a disjunction picks one of its parts."""

    max_nodes = 400
    max_queued = 0

    def __init__(self, distance: Distance, below: float, dive_first: bool) -> None:
        super().__init__(distance, below)
        self._dive_first = dive_first

    def visit(self, node: tuple[Relations, Box], bound: float, deadline: Deadline) -> None:
        (relations, box), distance = node, self.distance
        point = relations.completed(nearest_point(box, distance))
        bound = max(bound, distance.of(point))
        if bound >= self.cutoff:
            return
        if not relations.broken(point, box):
            self.offer(point)
        elif self._dive_first:
            self._offer_dive(relations, box, point)
        if self.prunes(bound):
            self.leaf(bound)
            return
        if (relaxed := relax(relations, box, distance.row, distance.slope)) is None:
            return
        point[list(relaxed.starts)] = list(relaxed.starts.values())
        bound = max(bound, replace(distance, size=None).of(point) + relaxed.cost)
        point[list(relaxed.values)] = list(relaxed.values.values())
        if bound < self.cutoff:
            self._offer_dive(relations, box, point)
        if self.prunes(bound):
            self.leaf(bound)
        else:
            for child in _branches(relations, box, point, distance):
                self.push(child, bound)

    def _offer_dive(self, relations: Relations, box: Box, point: Floats) -> None:
        if (row := _dive(relations, box, point, self.distance.row)) is not None:
            self.offer(row)


def _dive(relations: Relations, box: Box, wanted: Floats, own: Floats) -> Floats | None:
    """A feasible row near `wanted`. Columns that are to keep their `own` values are fixed first."""
    row, whole = wanted.copy(), box
    sources = [column for column in relations.linked if column not in relations.definitions]
    for column in sorted(sources, key=lambda column: row[column] != own[column]):
        for value in _candidates(relations, column, box[column], float(row[column])):
            part = relations.narrowed(box, [(column, ValueSet.point(value))]).box
            if part is not None:
                box, row[column] = part, own[column] if value == own[column] else value + 0.0
                break
        else:
            return None
    row = relations.completed(row)
    return None if relations.broken(row, whole) else row


def _candidates(
    relations: Relations, column: int, values: ValueSet, wanted: float
) -> Iterator[float]:
    source = relations.columns[column]
    yield (value := nearest_value(values, float(np.rint(wanted)) if source.whole else wanted))
    if values.spans and math.isfinite(value):
        low, high = values.spans[0][0], values.spans[-1][1]
        for step in _INWARDS[: 1 if source.whole else None]:
            yield float(source.ceil(above(value + step * abs(value))))
            yield float(source.floor(below(value - step * abs(value))))
        if math.isfinite(low + high):
            yield nearest_value(values, float(source.floor((low + high) / 2)))


def _branches(
    relations: Relations, box: Box, point: Floats, distance: Distance
) -> list[tuple[Relations, Box]]:
    """The children of a node whose relaxation has its optimum at `point`."""
    broken = relations.broken(relations.completed(point), box)
    for relation in broken:
        if isinstance(relation, Junction):
            options = [relations.replacing(relation, part) for part in relation.parts]
            nodes = [(option, option.narrowed(box).box) for option in options]
            return [(option, part) for option, part in nodes if part is not None]
    split = next(_splits(relations, box, point, distance, broken), None)
    return [] if split is None else [(relations, part) for part in parts(relations, box, *split)]


def _splits(
    relations: Relations, box: Box, point: Floats, distance: Distance, broken: list[Relation]
) -> Iterator[tuple[int, ValueSet]]:
    """Candidate splits, best first: what the LP does not model (groups, missing values, fixed
    costs, integrality, signs of divisors), then bisection of the widest range.
    """
    unfixed = [
        c for c in relations.linked if c not in relations.definitions and not is_point(box[c])
    ]
    involved = relations.sources(column for relation in broken for column in relation.columns)
    suspects = [column for column in unfixed if column in involved]
    for relation in broken:
        if isinstance(relation, Group) and len(relation.inside(box)) > 1:
            yield relation.halving(box)
    yield from ((column, MISSING) for column in suspects if box[column].missing)
    for column in unfixed:
        own, value, source = distance.row[column], point[column], relations.columns[column]
        priced = distance.size is not None or distance.fee[column] > 0
        if priced and value != own and box[column].has(own):
            yield column, ValueSet.point(float(own))
        if value == value and not (box[column].has(value) and source.floor(value) == value):
            yield column, ValueSet.between(-math.inf, float(value))
    for column in suspects:  # A ratio is linear only where its divisor has one sign.
        spans = box[column].spans
        if spans[0][0] < 0 <= spans[-1][1] or spans[0][0] == 0:
            yield column, ValueSet.between(-math.inf, 0.0 if spans[0][0] == 0 else below(0.0))
    tied = relations.component(involved)
    rest = [column for column in unfixed if column in tied] or unfixed
    yield from ((column, MISSING) for column in rest if box[column].missing)
    ends = {column: (box[column].spans[0][0], box[column].spans[-1][1]) for column in rest}
    for column, (low, high) in sorted(ends.items(), key=lambda item: item[1][0] - item[1][1]):
        yield column, ValueSet.between(-math.inf, _middle(low, high))


def _middle(low: float, high: float) -> float:
    """A point in `[low, high)`. A range over many orders of magnitude is halved geometrically."""
    if low < 0 < high:
        return 0.0
    start = math.copysign(max(min(abs(low), abs(high)), 1.0), low + high)
    far = high if high > 0 else low
    if abs(far) > 16 * abs(start):
        return float(unrank(rank(start) // 2 + rank(far) // 2)[0])
    return min(low / 2 + high / 2, below(high))

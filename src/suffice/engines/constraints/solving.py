"""Finds a row of a box that meets the relations, or the nearest: branch and bound, with no model.

A node is narrowed by intervals and bounded by the linear relaxation. Its rows come from a dive,
which fixes one column after another.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from suffice.engines.base import DISTANCE_ROUNDING, Closest
from suffice.engines.constraints.intervals import above, below
from suffice.engines.constraints.relations import Group, Relation, Relations
from suffice.engines.constraints.relaxation import Relaxed, relax
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.floats import rank, unrank
from suffice.schema.formulas import Junction
from suffice.schema.valueset import Box, ValueSet

_MAX_NODES = 400
_INWARDS = (0.0, 1e-15, 1e-12, 1e-8)
"""The relative steps by which a dive leaves an end that rounding has made a little too wide."""
_GAP = DISTANCE_ROUNDING / 2
MISSING = ValueSet(missing=True)


def nearest_point(box: Box, distance: Distance) -> Floats:
    """The nearest row of the box, whatever the relations."""
    point = np.array(list(map(_nearest, box, distance.row.tolist())))
    gaps = np.array([values.missing for values in box]) & (distance.gap < distance.terms(point))
    return np.where(gaps, np.nan, point)


def solve(
    relations: Relations,
    box: Box,
    distance: Distance,
    limit: float,
    deadline: Deadline,
    *,
    first: bool = False,
) -> Closest:
    """As `BoxOracle.closest`, in a box that was narrowed. With `first`, any row will do."""
    best, proved = None, math.inf
    waiting = [(0.0, relations, box)]
    for _ in range(_MAX_NODES):
        if not waiting or (first and best is not None) or deadline.expired:
            break
        bound, relations, box = waiting.pop()
        point = relations.completed(nearest_point(box, distance))
        bound = max(bound, distance.of(point))
        row, relaxed = None, None
        if bound < limit and not relations.broken(point, box):
            row = point
        elif bound < limit:
            row = _dive(relations, box, point, distance.row) if first else None
            if row is None:
                if (relaxed := relax(relations, box, distance.row, distance.slope)) is None:
                    continue
                bound = max(bound, _bound(relaxed, point, distance))
                point = point.copy()
                point[list(relaxed.values)] = list(relaxed.values.values())
                row = _dive(relations, box, point, distance.row) if bound < limit else None
        if row is not None and distance.of(row) < limit:
            best, limit = row, distance.of(row)
        if relaxed is None or bound >= limit * (1 - _GAP) or (first and best is not None):
            proved = min(proved, bound)
        else:
            waiting += [(bound, *node) for node in _branches(relations, box, point, distance)]
    return Closest(best, min(limit, proved, *(node[0] for node in waiting)))


def parts(relations: Relations, box: Box, column: int, values: ValueSet) -> list[Box]:
    """The box without these values, and with only these; each narrowed, if it is not empty."""
    sides = (relations.narrowed(box, [(column, side)]).box for side in (~values, values))
    return [side for side in sides if side is not None]


def is_point(values: ValueSet) -> bool:
    spans = values.spans
    return not spans or (not values.missing and spans[0][0] == spans[-1][1])


def _nearest(values: ValueSet, own: float) -> float:
    if values.has(own):
        return own
    own = 0.0 if math.isnan(own) else own
    ends = (min(max(own, low), high) for low, high in values.spans)
    return min(ends, key=lambda end: abs(end - own), default=math.nan)


def _bound(relaxed: Relaxed, point: Floats, distance: Distance) -> float:
    start = point.copy()
    start[list(relaxed.starts)] = list(relaxed.starts.values())
    return replace(distance, size=None).of(start) + relaxed.cost


def _dive(relations: Relations, box: Box, wanted: Floats, own: Floats) -> Floats | None:
    """A row near `wanted`. The columns that can keep their own values do so first."""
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
    yield (value := _nearest(values, float(np.rint(wanted)) if source.whole else wanted))
    if values.spans and math.isfinite(value):
        low, high = values.spans[0][0], values.spans[-1][1]
        for step in _INWARDS[: 1 if source.whole else None]:
            yield float(source.ceil(above(value + step * abs(value))))
            yield float(source.floor(below(value - step * abs(value))))
        if math.isfinite(low + high):
            yield _nearest(values, float(source.floor((low + high) / 2)))


def _branches(
    relations: Relations, box: Box, point: Floats, distance: Distance
) -> list[tuple[Relations, Box]]:
    """Nodes that share the rows of one whose relaxation has its optimum at `point`."""
    broken = relations.broken(relations.completed(point), box)
    for relation in broken:
        if isinstance(relation, Junction):
            options = [relations.replacing(relation, part) for part in relation.parts]
            nodes = [(option, option.narrowed(box).box) for option in options]
            return [(option, part) for option, part in nodes if part is not None]
    cut = next(_cuts(relations, box, point, distance, broken), None)
    return [] if cut is None else [(relations, part) for part in parts(relations, box, *cut)]


def _cuts(
    relations: Relations, box: Box, point: Floats, distance: Distance, broken: list[Relation]
) -> Iterator[tuple[int, ValueSet]]:
    """Ways to split, those that the relaxation is blind to first. A single row has none."""
    loose = [c for c in relations.linked if c not in relations.definitions and not is_point(box[c])]
    involved = relations.sources(column for relation in broken for column in relation.columns)
    suspects = [column for column in loose if column in involved]
    for relation in broken:
        if isinstance(relation, Group) and len(relation.inside(box)) > 1:
            yield relation.halving(box)
    yield from ((column, MISSING) for column in suspects if box[column].missing)
    for column in loose:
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
    rest = [column for column in loose if column in tied] or loose
    yield from ((column, MISSING) for column in rest if box[column].missing)
    ends = {column: (box[column].spans[0][0], box[column].spans[-1][1]) for column in rest}
    for column, (low, high) in sorted(ends.items(), key=lambda item: item[1][0] - item[1][1]):
        yield column, ValueSet.between(-math.inf, _middle(low, high))


def _middle(low: float, high: float) -> float:
    """From `low` to just under `high`. A range over many magnitudes loses half of those."""
    if low < 0 < high:
        return 0.0
    start = math.copysign(max(min(abs(low), abs(high)), 1.0), low + high)
    far = high if high > 0 else low
    if abs(far) > 16 * abs(start):
        return float(unrank(rank(start) // 2 + rank(far) // 2)[0])
    return min(low / 2 + high / 2, below(high))

"""Constraints and derived columns for a model that is not constant in the cells of a tied column.

`oracle` repairs a row inside its cell, where the class stays the same. Along a slope it does not.
So here the tied columns are fixed at values that can occur, and the engine is asked again for the
others. A box is split at the values themselves, until the gap is small.
"""

import math
from dataclasses import replace

import numpy as np

from suffice.engines.base import BoxOracle, Closest
from suffice.engines.constraints.nearest import zero_distance
from suffice.engines.constraints.oracle import Cells, ConstrainedOracle, LazySearch
from suffice.engines.constraints.relations import Relation
from suffice.engines.constraints.solving import MISSING, is_point, parts, solve
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.valueset import Box, ValueSet
from suffice.search.oracle import UndecidedError

_FINEST = 1e-9
"""A range is not split once it is this small a share of the whole."""
_LEAST_SHARE = 0.1
"""Of a range, on either side of a split."""


class SlopedOracle(ConstrainedOracle):
    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        found = self._run(_AnyRow, box, outcome, zero_distance(near), math.inf, deadline)
        if found.row is None and found.lower_bound < math.inf:
            deadline.check()
            raise UndecidedError
        return found.row

    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        return self._run(_Bisection, box, outcome, distance, below, deadline)

    def _run(
        self,
        kind: type["_Bisection"],
        box: Box,
        outcome: Outcome,
        distance: Distance,
        below: float,
        deadline: Deadline,
    ) -> Closest:
        if not (roots := self._cells.roots(box)):
            return Closest(None, below)
        distance = self.relations.extended_distance(distance)
        found = kind(self.oracle, self._cells, outcome, distance, below, roots[0]).run(deadline)
        return found if found.row is None else found._replace(row=found.row[: len(box)])


class _Bisection(LazySearch):
    gap = 5e-4

    def __init__(
        self,
        oracle: BoxOracle,
        cells: Cells,
        outcome: Outcome,
        distance: Distance,
        below: float,
        root: Box,
    ) -> None:
        super().__init__(oracle, cells, outcome, distance, below)
        self._widths = np.array(list(map(_width, root)))
        self.push((root, None), 0.0)

    def visit(self, node: tuple[Box, Floats | None], bound: float, deadline: Deadline) -> None:
        relations, cells = self._relations, self._cells
        box, found = self._within_cutoff(node[0]), node[1]
        if box is None:
            return
        if found is None or not cells.contains(box, found):
            found, least = self._relaxed_closest(box, deadline)[:2]
            bound = max(bound, least)
        halves = None
        if found is not None:
            row = cells.lift(box, found, self.distance)
            if broken := relations.broken(row, box):
                halves = cells.split_group(box, broken)
                if halves is None:
                    halves = self._split(box, broken, row, self._repair(box, row, deadline))
            else:
                self.offer(relations.completed(row))
        if halves is None:
            self.leaf(bound)
        for half in halves or ():
            self.push((half, found), bound)

    def _repair(self, box: Box, row: Floats, deadline: Deadline) -> Floats:
        """Offers the best row whose tied columns are those nearest to `row` that can occur."""
        relations, wide = self._relations, self._widths > 0
        slope = np.divide(1.0, self._widths, out=np.zeros(len(row)), where=wide)
        near = replace(zero_distance(row), slope=slope, gap=np.ones(len(row)))
        feasible = solve(relations, box, near, math.inf, deadline, dive_first=True).row
        if feasible is None:
            return row
        feasible, fixed = relations.completed(feasible), list(box)
        for column in relations.linked:
            fixed[column] = ValueSet.point(float(feasible[column]))
        if (found := self._relaxed_closest(tuple(fixed), deadline).row) is not None:
            self.offer(self._cells.lift(tuple(fixed), found, self.distance))
        return feasible

    def _split(
        self, box: Box, broken: list[Relation], row: Floats, feasible: Floats
    ) -> list[Box] | None:
        """In the widest column of the broken relations, between the row and its repair."""
        relations = self._relations
        if (halves := self._split_on_change(box, broken)) is not None:
            return halves
        columns = relations.sources(column for relation in broken for column in relation.columns)
        shares = {
            column: 2.0 if box[column].missing else _width(box[column]) / self._widths[column]
            for column in sorted(columns)
            if not is_point(box[column])
            and (column not in relations.definitions or not box[column].has(row[column]))
        }
        column = max(shares, key=shares.__getitem__, default=None)
        if column is None or shares[column] < _FINEST:
            return None
        if box[column].missing:
            return parts(relations, box, column, MISSING)
        (low, high), inset = _ends(box[column]), _LEAST_SHARE * _width(box[column])
        between = (row[column] + feasible[column]) / 2
        middle = between if low + inset <= between <= high - inset else low / 2 + high / 2
        lower = ValueSet.between(-math.inf, min(middle, math.nextafter(high, low)))
        return parts(relations, box, column, lower)


class _AnyRow(_Bisection):
    """Under a distance of zero, so that the first row ends the search."""

    def _relaxed_closest(self, box: Box, deadline: Deadline) -> Closest:
        near = self.distance.row[self._cells.inputs]
        try:
            row = self._oracle.find(self._cells.project(box), self._outcome, near, deadline)
        except UndecidedError:
            return Closest(None, 0.0)
        return Closest(row, math.inf if row is None else 0.0)


def _ends(values: ValueSet) -> tuple[float, float]:
    return max(values.spans[0][0], -FLOAT32_MAX), min(values.spans[-1][1], FLOAT32_MAX)


def _width(values: ValueSet) -> float:
    low, high = _ends(values) if values.spans else (0.0, 0.0)
    return high - low

"""Groups, constraints and derived columns, added lazily to an oracle that knows only boxes.

What holds of a box holds of those of its rows that can occur. A counterexample that cannot occur
is repaired within its cells, where the trees give the same class. Failing that, the box is split
at a threshold and the halves are narrowed; there are finitely many cells, so the search ends.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from suffice.models.outcome import Outcome
from suffice.oracles.base import BoxSearch, Closest
from suffice.oracles.constrained.intervals import above
from suffice.oracles.constrained.relations import Group, Relation, Relations
from suffice.oracles.constrained.relaxation import relax
from suffice.oracles.constrained.solving import MISSING, nearest_point, parts, solve
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.valueset import Box, ValueSet
from suffice.search.oracle import UndecidedError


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

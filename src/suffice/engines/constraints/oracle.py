"""Adds constraints, derived columns and groups lazily to an engine that knows only boxes.

The engine solves a relaxation: what holds of a box holds of those of its rows that can occur. If
its row violates a relation, we look for a feasible row in the same *cell*, a box in which the
model's class is constant. Failing that, we branch at a cell boundary and propagate the relations
through both halves. Trees have finitely many cells, and groups finitely many combinations, so the
search ends.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from suffice.engines.base import (
    DISTANCE_ROUNDING,
    Bound,
    BoxOracle,
    BoxSearch,
    Case,
    Closest,
    RowOracle,
)
from suffice.engines.constraints.intervals import above
from suffice.engines.constraints.nearest import NearestSearch, nearest_point, zero_distance
from suffice.engines.constraints.relations import Group, Relation, Relations, groups_of, inputs_of
from suffice.engines.constraints.relaxation import relax
from suffice.engines.constraints.solving import MISSING, is_point, parts, solve
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.valueset import Box, ValueSet
from suffice.search.oracle import UndecidedError


class Inputs(NamedTuple):
    """What the wrapper knows of the model. For groups alone, `positions` is enough."""

    positions: Sequence[int]
    """Where its columns are in an extended row."""
    predict: Callable[[Floats], Ints] | None = None
    tops: Sequence[Floats] = ()
    """For each of its columns, the upper ends of the cells (`Grid.tops`)."""


class ConstrainedSearch(BoxSearch):
    def __init__(self, oracle: BoxSearch, inputs: Inputs, relations: Relations) -> None:
        self.oracle, self.relations = oracle, relations
        self._cells = Cells(inputs, relations)

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        """Depth first. A node keeps its parent's relaxed row if that lies in its box."""
        size, relations, cells = len(box), self.relations, self._cells
        target = relations.extended_distance(zero_distance(near))
        near, undecided = target.row, False
        stack: list[tuple[Box, Floats | None]] = [(root, None) for root in cells.roots(box)]
        while stack:
            deadline.check()
            box, found = stack.pop()
            if found is None or not cells.contains(box, found):
                found = self.oracle.find(cells.project(box), outcome, near[cells.inputs], deadline)
            if found is None:
                continue
            row = cells.lift(box, found, target)
            if not (broken := relations.broken(row, box)):
                return cells.checked(relations.completed(row), outcome)[:size]
            if (halves := cells.split_group(box, broken)) is None:
                cell, culprit = relations.narrowed(box, cells.around(found))
                repaired = Closest(None, math.inf)
                if cell is not None:
                    may_stay = list(map(ValueSet.has, cell, near.tolist()))
                    repaired = self._feasible(cell, np.where(may_stay, near, row), deadline)
                if repaired.row is not None:
                    return cells.checked(repaired.row, outcome)[:size]
                halves = cells.split(box, culprit, broken)
                undecided |= halves is None and repaired.lower_bound < math.inf
            stack += [(half, found) for half in halves or ()]
        if undecided:
            deadline.check()
            raise UndecidedError
        return None

    def _feasible(self, box: Box, near: Floats, deadline: Deadline) -> Closest:
        """Any row of a narrowed box that satisfies the relations, with values of `near` if easy."""
        return solve(self.relations, box, zero_distance(near), math.inf, deadline, dive_first=True)


class ConstrainedOracle(ConstrainedSearch, BoxOracle):
    oracle: BoxOracle

    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        distance = self.relations.extended_distance(distance)
        search = LazySearch(self.oracle, self._cells, outcome, distance, below)
        for root in self._cells.roots(box):
            search.push((root, None), 0.0)
        found = search.run(deadline)
        return found if found.row is None else found._replace(row=found.row[: len(box)])

    def bound(self, box: Box, weights: Floats, near: Floats, deadline: Deadline) -> Bound:
        """The engine's bound on the narrowed box. Its row is repaired, in its cell if possible."""
        relations, cells = self.relations, self._cells
        if not (roots := cells.roots(box)):
            return Bound(-math.inf, None)
        (root,), target = roots, relations.extended_distance(zero_distance(near))
        relaxed = self.oracle.bound(
            cells.project(root), weights, target.row[cells.inputs], deadline
        )
        if relaxed.row is None:
            return relaxed
        start = cells.lift(root, relaxed.row, target)
        for part in filter(None, (relations.narrowed(root, cells.around(relaxed.row)).box, root)):
            if (row := self._feasible(part, start, deadline).row) is not None:
                return Bound(relaxed.upper, row[: len(box)])
        return Bound(relaxed.upper, None)

    def at(self, case: Case) -> RowOracle:
        return super().at(case) if case.domain.is_product else _ConstrainedRow(self, case)


class _ConstrainedRow(RowOracle):
    def __init__(self, oracle: ConstrainedOracle, case: Case) -> None:
        super().__init__(oracle, case)
        self._relaxed = oracle.oracle

    def removal_order(self) -> Sequence[int]:
        return self._removal_order

    @cached_property
    def _removal_order(self) -> list[int]:
        """That of the model's own columns. A feature waits for the last of those that it feeds."""
        case, domain = self.case, self.case.domain
        relations, positions = Relations.of(domain), inputs_of(domain.schema).tolist()
        whole = relations.narrowed(relations.extended(domain.box)).box
        assert whole is not None, "the row itself can occur"
        row, inputs = domain.schema.model_rows(case.row[None])[0], domain.schema.of_model
        box = tuple(whole[at] | ValueSet.point(v) for at, v in zip(positions, row, strict=True))
        product = Domain(inputs, Features.of(inputs, {}), box, {})
        relaxed = self._relaxed.at(Case(row, case.prediction, case.outcome, product))
        ranks = dict.fromkeys(sorted(self.units), -1)
        for rank, column in enumerate(relaxed.removal_order()):
            for source in relations.sources([positions[column]]) - set(relations.definitions):
                ranks[int(domain.features.of_column[source])] = rank
        return sorted(ranks, key=ranks.__getitem__)


def respecting_groups(oracle: BoxOracle, domain: Domain) -> BoxOracle:
    """For an oracle of any form that takes the schema's own columns."""
    if not (groups := groups_of(domain)):
        return oracle
    relations = Relations(domain.schema.columns, groups)
    return ConstrainedOracle(oracle, Inputs(range(len(domain.box))), relations)


class Cells:
    """Maps extended boxes and rows to the model's columns and back, and branches between cells.

    `found` is always a row that the engine gave, over the model's columns.
    """

    def __init__(self, inputs: Inputs, relations: Relations) -> None:
        self.relations, self.inputs = relations, list(inputs.positions)
        self.tops = dict(zip(inputs.positions, inputs.tops, strict=False))
        self._predict = inputs.predict

    def roots(self, box: Box) -> list[Box]:
        """The box extended and narrowed; nothing if it is infeasible."""
        if any(values.empty for values in box):
            return []
        return self._propagated(self.relations.extended(box), None)

    def project(self, box: Box) -> Box:
        return tuple(box[column] for column in self.inputs)

    def contains(self, box: Box, found: Floats) -> bool:
        return all(map(ValueSet.has, self.project(box), found.tolist()))

    def lift(self, box: Box, found: Floats, distance: Distance) -> Floats:
        """As an extended row, whose other columns are as near as the box allows."""
        row = nearest_point(box, distance) if len(found) < len(box) else np.empty(len(box))
        row[self.inputs] = found
        return row

    def checked(self, row: Floats, outcome: Outcome) -> Floats:
        if self._predict and not outcome.met(self._predict(row[None, self.inputs])[0]):
            raise AssertionError("rows of the same cell have the same class")
        return row

    def around(self, found: Floats) -> Iterator[tuple[int, ValueSet]]:
        """Its cell, by column. Columns that are in no relation need not move, and are fixed."""
        for column, value in zip(self.inputs, found.tolist(), strict=True):
            if column not in self._linked_tops or math.isnan(value):
                yield column, ValueSet.point(value)
            else:
                tops = self._linked_tops[column]
                at = bisect_left(tops, value)
                yield column, ValueSet.between(above(tops[at - 1]) if at else -math.inf, tops[at])

    def split_group(self, box: Box, broken: list[Relation]) -> list[Box] | None:
        for relation in broken:
            if isinstance(relation, Group):
                return parts(self.relations, box, *relation.halving(box))
        return None

    def split(self, box: Box, culprit: Relation | None, broken: list[Relation]) -> list[Box] | None:
        """Strong branching: the split that leaves the fewest cells after propagation.

        It tries the culprit's columns, then those of the broken relations, then all that are
        connected to those. None if each of them is down to one cell.
        """
        relations = self.relations
        first = relations.sources(culprit.columns if culprit else ())
        second = relations.sources(c for relation in broken for c in relation.columns)
        cells = {c: self._count(box, c) for c in self._linked_tops}
        for columns in (first, second, relations.component(second)):
            splits = []
            for column in sorted(c for c in columns if cells.get(c, 0) > 1):
                values = self._lower_half(box, column)
                sides = [self._propagated(box, [(column, side)]) for side in (~values, values)]
                halves = [half for side in sides for half in side]
                left = sum(
                    math.prod(self._count(half, c) / n for c, n in cells.items()) for half in halves
                )
                splits.append((round(left, 9), -cells[column], column, halves))
            if splits:
                return min(splits)[-1]
        return None

    def _propagated(self, box: Box, kept: Sequence[tuple[int, ValueSet]] | None) -> list[Box]:
        """The narrowed box, or nothing. Where propagation does not converge, the LP decides."""
        narrowed, unfinished = self.relations.narrowed(box, kept)
        zeros = np.zeros(len(box))
        if narrowed is None or (unfinished and not relax(self.relations, narrowed, zeros, zeros)):
            return []
        return [narrowed]

    def _count(self, box: Box, column: int) -> int:
        first, last = self._first_and_last(box, column)
        return last - first + 1 + box[column].missing

    def _lower_half(self, box: Box, column: int) -> ValueSet:
        if box[column].missing:
            return MISSING
        middle = sum(self._first_and_last(box, column)) // 2
        return ValueSet.between(-math.inf, self._linked_tops[column][middle])

    def _first_and_last(self, box: Box, column: int) -> tuple[int, int]:
        tops, spans = self._linked_tops[column], box[column].spans
        if not spans:
            return 1, 0
        return bisect_left(tops, spans[0][0]), bisect_left(tops, spans[-1][1])

    @cached_property
    def _linked_tops(self) -> dict[int, list[float]]:
        return {c: self.tops[c].tolist() for c in self.relations.linked if c in self.tops}


class LazySearch(NearestSearch[tuple[Box, Floats | None]]):
    """A node is a box and its parent's relaxed optimum, which is its own too if it lies inside."""

    max_queued = 10_000

    def __init__(
        self, oracle: BoxOracle, cells: Cells, outcome: Outcome, distance: Distance, below: float
    ) -> None:
        super().__init__(distance, below)
        self._oracle, self._outcome = oracle, outcome
        self._cells, self._relations = cells, cells.relations

    def visit(self, node: tuple[Box, Floats | None], bound: float, deadline: Deadline) -> None:
        relations, cells, distance = self._relations, self._cells, self.distance
        box, found = self._within_cutoff(node[0]), node[1]
        if box is None:
            return
        if found is None or not cells.contains(box, found):
            found, least = self._relaxed_closest(box, deadline)[:2]
            bound = max(bound, least)
        if found is None:
            self.leaf(bound)
            return
        row = cells.lift(box, found, distance)
        relaxed, broken = distance.of(row), relations.broken(row, box)
        halves = cells.split_group(box, broken)
        cell, culprit = relations.narrowed(box, cells.around(found) if broken else ())
        repaired = Closest(None, math.inf) if broken else Closest(row, relaxed)
        if broken and cell is not None and cells.tops:
            repaired = solve(relations, cell, distance, self.cutoff, deadline)
        if repaired.row is not None and distance.of(repaired.row) < self.cutoff:
            self.offer(cells.checked(relations.completed(repaired.row), self._outcome))
        if broken and halves is None and not self.prunes(bound):
            halves = cells.split(box, culprit, broken)
            halves = self._split_on_change(box, broken) if halves is None else halves
            if halves is None:
                # The violated columns are down to one cell and independent of the others, so every
                # row of the box pays the repair's extra cost on top of the relaxation's bound.
                gap = relaxed - bound if bound < relaxed * (1 - DISTANCE_ROUNDING) else 0.0
                bound = max(bound, repaired.lower_bound - gap)
        if halves is None:
            self.leaf(bound)
        for half in halves or ():
            self.push((half, found), bound)

    def _relaxed_closest(self, box: Box, deadline: Deadline) -> Closest:
        """The engine's answer, plus the least cost of the columns that the model does not take."""
        distance, below, inputs = self.distance, self.cutoff, self._cells.inputs
        point = nearest_point(box, distance)
        if distance.of(point) >= below:
            return Closest(None, below)
        point[inputs] = distance.row[inputs]
        spent, moved = distance.of(point), np.setdiff1d(distance.owner[distance.changed(point)], -1)
        owner = np.where(np.isin(distance.owner, moved), -1, distance.owner)
        size = None if distance.size is None else distance.size - len(moved)
        rest = replace(distance, owner=owner, size=size).on(inputs)
        projected = self._cells.project(box)
        found = self._oracle.closest(projected, self._outcome, rest, below - spent, deadline)
        exhausted = found.lower_bound >= below - spent
        return Closest(found.row, below if exhausted else found.lower_bound + spent)

    def _within_cutoff(self, box: Box) -> Box | None:
        """Bound tightening: drops the values that the cutoff rules out, and propagates that."""
        distance = self.distance
        terms = distance.terms(nearest_point(box, distance))
        spare, kept = self.cutoff * (1 + DISTANCE_ROUNDING) - terms.sum(), []
        for column in self._relations.linked if math.isfinite(spare) else ():
            own, slope = float(distance.row[column]), float(distance.slope[column])
            if slope > 0 and math.isfinite(own):
                reach = float(spare + terms[column]) / slope
                kept.append((column, ValueSet.between(own - reach, own + reach, missing=True)))
        return self._relations.narrowed(box, kept).box

    def _split_on_change(self, box: Box, broken: list[Relation]) -> list[Box] | None:
        """Branches on whether a column changes, since a cap on changes couples all the columns."""
        distance = self.distance
        tied = self._relations.component(c for relation in broken for c in relation.columns)
        for column in sorted(tied) if distance.size is not None else ():
            own, values = float(distance.row[column]), box[column]
            if distance.owner[column] >= 0 and values.has(own) and not is_point(values):
                return parts(self._relations, box, column, ValueSet.point(own))
        return None

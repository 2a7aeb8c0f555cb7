"""Runs the search for one goal, and does for it what kernels cannot.

It asks the model about a row that is too close to call. And it splits a column's values, which
takes the column's type and the terms' own curves: the search then explores each part in turn.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from suffice.engines.composite.formula import DOUBTFUL
from suffice.engines.composite.goals import Goal
from suffice.engines.composite.relaxation import NEAREST, Problem
from suffice.engines.composite.scene import Scene
from suffice.engines.composite.search import NO_COLUMN, STUCK, advance, keep_cells, new_search
from suffice.engines.trees.budget import new_budget
from suffice.engines.trees.region import new_intervals, new_region, undo
from suffice.engines.trees.search import FOUND, NONE, WORK_PER_CALL
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.valueset import ValueSet
from suffice.search.oracle import UndecidedError

_MOST_DOUBTS = 16
"""How many of a continuum of rows that are too close to call the model is asked about."""
_PRESENT = ValueSet.between(-math.inf, math.inf)


class _Split(NamedTuple):
    """A region in which a column is being split."""

    scene: Scene
    floor: int
    trail_length: int
    column: int
    parts: list[ValueSet]
    """Those still to explore, the next last."""


class Hunt:
    def __init__(
        self, scene: Scene, goal: Goal, outcome: Outcome, purpose: int, gap: float = 0.0
    ) -> None:
        """Each row that it gives is better than the last by the share `gap`."""
        members = scene.space.pool.members
        self._whole = self._scene = scene
        self._outcome, self._gap = outcome, gap
        self.problem = Problem(
            members=members,
            formula=goal.formula,
            ranges=goal.ranges(scene.sizes, scene.errors),
            points=scene.points,
            region=new_region(members.layout, scene.cells),
            budget=new_budget(scene.costs, new_intervals(members.layout)),
            counted=np.zeros(len(scene.near)),
            start=scene.origin.copy(),
            purpose=purpose,
        )
        self.search = new_search(self.problem, gap)
        self._splits: list[_Split] = []
        self._doubts = 0
        self.ended = False
        self.undecided = False
        """Whether it has given up some rows that are too close to call."""

    @property
    def limit(self) -> float:
        """Only nearer rows are sought."""
        return float(self.problem.budget.state["limit"])

    @limit.setter
    def limit(self, limit: float) -> None:
        self.problem.budget.state["limit"] = limit

    def restart(self, cells: Bools, moves: Bools) -> None:
        """Search among other cells of the box. Multipliers and the promising row carry over."""
        layout, region, state = self.problem.members.layout, self.problem.region, self.search.state
        if region.state["trail_length"]:
            undo(layout, region, 0)
        region.stale[layout.cell_column[region.open != cells]] = True
        region.open[:], self.problem.points.moves[:] = cells, moves
        state["depth"] = state["floor"] = state["done"] = 0
        self._splits, self._doubts, self.ended, self.undecided = [], 0, False, False
        self._show(self._whole)

    def first_row(self, deadline: Deadline) -> Floats | None:
        """None proves that there is none. Raises `TimeLimitError` or `UndecidedError`."""
        while not self.ended:
            deadline.check()
            if (row := self.advance(deadline)) is not None:
                return row
        if self.undecided:
            raise UndecidedError
        return None

    def advance(self, deadline: Deadline) -> Floats | None:
        """Search for a short while, or until there is a row."""
        before = int(self.search.state["work"])
        until = before + max(1, int(min(WORK_PER_CALL, deadline.work_left)))
        status = advance(self.problem, self.search, until)
        deadline.spend(int(self.search.state["work"]) - before)
        if status == FOUND:
            return self._row()
        if status == STUCK:
            return self._resolve()
        if status == NONE:
            self._take_next_part()
        return None

    def _row(self) -> Floats:
        candidate = self.search.candidate
        return self._scene.row(candidate.cells, candidate.ends)

    def _resolve(self) -> Floats | None:
        """Gives the region's doubtful row if the model accepts it. Else it splits or leaves it."""
        space, column = self._scene.space, int(self.search.state["column"])
        if self.search.candidate.state["verdict"] != DOUBTFUL:
            self._split(column)
        elif self._outcome.met(space.form.predict((row := self._row())[None])[0]):
            self._pass_candidate()
            return row
        elif column == NO_COLUMN:
            # The region's other rows have the same sums, but a third class may tip a tie.
            if space.form.cuts is None and not self.problem.formula.mix.any(axis=0).all():
                self._give_up()
            self.search.state["done"] = True
        else:
            self._doubts += bool(
                space.pool.sloped[column] and not space.schema.columns[column].whole
            )
            if self._doubts > _MOST_DOUBTS:
                self._give_up()
            else:
                self._split(column)
        return None

    def _pass_candidate(self) -> None:
        self.limit = self.search.candidate.state["distance"] * (1 - self._gap)

    def _give_up(self) -> None:
        """Leave the region or, in a search for the nearest, the rows that are as far as its own."""
        self._pass_candidate()
        self.undecided, self.search.state["done"] = True, self.problem.purpose != NEAREST

    def _split(self, column: int) -> None:
        state, trail_length = self.search.state, int(self.problem.region.state["trail_length"])
        parts = sorted(self._parts(column), key=lambda part: part.has(float(state["value"])))
        self._splits.append(_Split(self._scene, int(state["floor"]), trail_length, column, parts))
        state["floor"] = state["depth"]
        self._take_next_part()

    def _parts(self, column: int) -> list[ValueSet]:
        """Of the column's values in the region: the missing one, the row's own, or a half."""
        scene, space = self._scene, self._scene.space
        source, own = space.schema.columns[column], float(scene.near[column])
        cells = self.problem.region.open[slice(*space.pool.grid.first_cell[column : column + 2])]
        values = scene.box[column] & space.values.values_of(column, cells)
        if values.missing:
            return [ValueSet(missing=True), values & _PRESENT]
        if self.problem.purpose == NEAREST and values.has(own):
            sides = (source.tightened(side) for side in around(values, own))
            return [ValueSet.point(own), *(side for side in sides if not side.empty)]
        middle = np.flatnonzero(cells)[(cells.sum() - 1) // 2]
        low, _, high = scene.points.value[space.pool.grid.first_cell[column] + middle].tolist()
        if cells.sum() == 1:
            high = min(low / 2 + high / 2, math.nextafter(high, low))
        lower = ValueSet.between(-math.inf, high)
        return [values & lower, values & ~lower]

    def _take_next_part(self) -> None:
        state = self.search.state
        if not self._splits:
            self.ended = True
        elif (split := self._splits[-1]).parts:
            self._show(split.scene.narrowed(split.column, split.parts.pop()))
            layout, region = self.problem.members.layout, self.problem.region
            keep_cells(layout, region, split.trail_length, self._scene.cells)
            state["done"] = not np.logical_or.reduceat(region.open, layout.first_cell[:-1]).all()
        else:
            self._show(self._splits.pop().scene)
            state["floor"], state["done"] = split.floor, True

    def _show(self, scene: Scene) -> None:
        if scene is not self._scene:
            self._scene, problem = scene, self.problem
            points = scene.points._replace(moves=problem.points.moves, sizes=problem.points.sizes)
            budget = problem.budget._replace(costs=scene.costs)
            self.problem = problem._replace(points=points, budget=budget)


def around(values: ValueSet, own: float) -> tuple[ValueSet, ValueSet]:
    """The values below one, with the missing value if there is one, and those above."""
    below = values & ~ValueSet.between(own, math.inf)
    return below, values & ValueSet.between(math.nextafter(own, math.inf), math.inf)

"""The oracle of a composite: each query is a hunt for each of the outcome's goals."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from suffice.engines.base import Bound, BoxOracle, Case, Closest, RowOracle
from suffice.engines.composite.hunt import Hunt, around
from suffice.engines.composite.relaxation import FINDING, GREATEST, NEAREST
from suffice.engines.composite.scene import Scene, Space
from suffice.engines.composite.search import weigh_columns
from suffice.engines.networks.closest import PROVED_GAP
from suffice.engines.trees.budget import cheapest_cells
from suffice.errors import TimeLimitError
from suffice.models.outcome import ANY_CLASS, Outcome
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.valueset import Box
from suffice.search import Subset
from suffice.search.oracle import Shrunk, UndecidedError, delete_in_turn

_GAP = 1e-9
"""A row counts as better by this share; sums of costs err by far less."""
_SLOPED_DISTANCE_GAP, _SLOPED_SCORE_GAP = PROVED_GAP / 10, 1e-7
"""The same where a number can always move a little less, or more."""
_IMPROVING_SHARE = 0.85
"""Of the time for the nearest row. The rest is for a lower bound, if that was not enough."""
_LOWER_LIMITS = (1 / 16, 1 / 4, 1 / 2, 0.7, 0.85)
_GOALS_WEIGHED = 4
_FEW_COLUMNS, _GLANCE = 6, 1_000_000


class CompositeOracle(BoxOracle):
    def __init__(self, space: Space) -> None:
        self.form, self.space = space.form, space

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        scene = Scene(self.space, box, near, None)
        return None if scene.is_empty else _first_row(self.hunts(scene, outcome), deadline)

    def hunts(self, scene: Scene, outcome: Outcome) -> list[Hunt]:
        return [Hunt(scene, goal, outcome, FINDING) for goal in self.space.goals.of(outcome)]

    def bound(self, box: Box, weights: Floats, near: Floats, deadline: Deadline) -> Bound:
        """Tight up to rounding, unless time runs out. Then it is the bound of the first region."""
        scene, best = Scene(self.space, box, near, None), None
        if scene.is_empty:
            return Bound(-math.inf, None)
        gap = _SLOPED_SCORE_GAP if self.form.sloped.any() else _GAP
        hunt = Hunt(scene, self.space.goals.greatest(weights), ANY_CLASS, GREATEST, gap)
        while not hunt.ended and (best is None or not deadline.expired):
            if (row := hunt.advance(deadline)) is not None:
                best = row
        reached = float(hunt.problem.ranges.needed[0])
        return Bound(reached if hunt.ended else max(reached, hunt.search.state["upper"]), best)

    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        if (halves := self._on_either_side(box, distance.row)) is not None:
            first = self.closest(halves[0], outcome, distance, below, deadline.share(0.5))
            below = below if first.row is None else distance.of(first.row)
            second = self.closest(halves[1], outcome, distance, below, deadline)
            row = first.row if second.row is None else second.row
            return with_proof(Closest(row, min(first.lower_bound, second.lower_bound)), distance)
        scene = Scene(self.space, box, distance.row, distance)
        if scene.is_empty:
            return Closest(None, below)
        limit, improving = min(below * (1 - _GAP), scene.farthest), deadline.share(_IMPROVING_SHARE)
        row, upper, ended = self._nearest(scene, outcome, limit, improving)
        if ended:
            return self._proving(row, below if upper == limit else upper, distance)
        cheapest = cheapest_cells(scene.costs, self.space.pool.members.layout)
        lower = min(math.fsum(scene.costs.distance[cheapest]), upper)
        for trial in (share * upper for share in _LOWER_LIMITS if share * upper > lower):
            nearer, reached, ended = self._nearest(scene, outcome, trial, deadline)
            row, lower = row if nearer is None else nearer, reached if ended else lower
            if not ended or reached < trial:
                break
        return self._proving(row, lower, distance)

    def _nearest(
        self, scene: Scene, outcome: Outcome, limit: float, deadline: Deadline
    ) -> tuple[Floats | None, float, bool]:
        """The nearest row found within a limit, the new limit, and whether no row is left."""
        gap, best = _SLOPED_DISTANCE_GAP if self.form.sloped.any() else _GAP, None
        hunts = [Hunt(scene, goal, outcome, NEAREST, gap) for goal in self.space.goals.of(outcome)]
        while (hunts := [hunt for hunt in hunts if not hunt.ended]) and not deadline.expired:
            for hunt in hunts:
                hunt.limit = limit
                if (row := hunt.advance(deadline)) is not None:
                    best = row
                limit = hunt.limit
        return best, limit, not hunts

    def _proving(self, row: Floats | None, lower: float, distance: Distance) -> Closest:
        found = Closest(row, lower if row is None else min(lower, distance.of(row)))
        return with_proof(found, distance) if self.form.sloped.any() else found

    def _on_either_side(self, box: Box, row: Floats) -> list[Box] | None:
        """Halves of a box that has values on both sides of the row's own, but not that one.

        Distance turns there, and the search lets it turn only at a point of the box.
        """
        for column in np.flatnonzero(self.form.sloped).tolist():
            values, own = box[column], float(row[column])
            if (
                values.spans
                and values.spans[0][0] < own < values.spans[-1][1]
                and not values.has(own)
            ):
                return [(*box[:column], side, *box[column + 1 :]) for side in around(values, own)]
        return None

    def at(self, case: Case) -> RowOracle:
        if len(case.domain.features) < len(case.row):
            return super().at(case)
        return _CompositeRow(self, case)


def with_proof(found: Closest, distance: Distance) -> Closest:
    """Over real numbers, a row counts as nearest once the lower bound is close to its distance."""
    close = found.row is not None and found.lower_bound >= (1 - PROVED_GAP) * distance.of(found.row)
    return found._replace(proved=close)


def _first_row(hunts: list[Hunt], deadline: Deadline) -> Floats | None:
    """The hunt that has a row moves to the front, since it is the likeliest to have the next."""
    undecided = False
    for at, hunt in enumerate(hunts):
        try:
            if (row := hunt.first_row(deadline)) is not None:
                hunts.insert(0, hunts.pop(at))
                return row
        except UndecidedError:
            undecided = True
    if undecided:
        raise UndecidedError
    return None


class _CompositeRow(RowOracle):
    """The view from one row whose features are single columns. Its calls warm-start the hunts."""

    recalled = 64

    def __init__(self, oracle: CompositeOracle, case: Case) -> None:
        super().__init__(oracle, case)
        self._form, self._pool = oracle.form, oracle.space.pool
        self._scene = Scene(oracle.space, case.domain.box, case.row, None)
        self._hunts = oracle.hunts(self._scene, case.outcome)
        self._own = np.zeros_like(self._scene.cells)
        self._own[self._scene.costs.own] = True

    def search(self, free: Subset, deadline: Deadline) -> Floats | None:
        return self._row_among(self._cells(free), free, deadline)

    def removal_order(self) -> Sequence[int]:
        return self._removal_order

    def shrink(self, kept: Subset, order: Sequence[int] | None, deadline: Deadline) -> Shrunk:
        first_cell, tested = self._pool.grid.first_cell, self._form.tested

        def without(members: Subset, unit: int, deadline: Deadline) -> Subset | None:
            free = self.units - members | {unit}
            cells = self._cells(free)
            # A counterexample must change this column, since there is none while it is kept.
            cells[self._scene.costs.own[unit]] = self._form.sloped[unit]
            varies = tested[unit] and cells[first_cell[unit] : first_cell[unit + 1]].any()
            if not varies or (row := self._row_among(cells, free, deadline)) is None:
                return members - {unit}
            self.known[self.case.changed(row)] = row
            return None

        order = [unit for unit in self._removal_order if unit in kept] if order is None else order
        freed = self._freed_at_once(kept, order, deadline)
        return delete_in_turn(kept.difference(order[:freed]), order[freed:], without, deadline)

    def _freed_at_once(self, kept: Subset, order: Sequence[int], deadline: Deadline) -> int:
        """Bisects for how many of the first columns a glance shows to be free together."""
        freed, most = 0, len(order)
        while most - freed > _FEW_COLUMNS:
            tried, is_free = (freed + most) // 2, False
            with suppress(TimeLimitError, UndecidedError):
                free = self.units - kept.difference(order[:tried])
                is_free = self.change(free, deadline.capped(_GLANCE)) is None
            freed, most = (tried, most) if is_free else (freed, tried)
        return freed

    @cached_property
    def _removal_order(self) -> list[int]:
        total = np.zeros(len(self.units))
        for hunt in self._hunts[:_GOALS_WEIGHED]:
            impact, direct = np.zeros((2, len(total)))
            hunt.restart(self._scene.cells, self._form.sloped)
            hunt.problem.start[:] = self._scene.origin
            weigh_columns(hunt.problem, hunt.search, self._marked(()), direct, impact)
            total += impact
        return list(total.argsort(kind="stable").tolist())

    def _row_among(self, cells: Bools, free: Subset, deadline: Deadline) -> Floats | None:
        moves = self._marked(free) & self._form.sloped
        for hunt in self._hunts:
            hunt.restart(cells, moves)
        return _first_row(self._hunts, deadline)

    def _cells(self, free: Subset) -> Bools:
        return self._own | (self._scene.cells & self._marked(free).repeat(self._pool.grid.sizes))

    def _marked(self, members: Collection[int]) -> Bools:
        marked = np.zeros(len(self.units), dtype=np.bool_)
        marked[np.fromiter(members, np.int64, len(members))] = True
        return marked

"""Complete verification: finds a row of given classes in a region, or proves that there is none.

Each wanted class is a *rival*, which must beat all the unwanted ones. For each rival we try the
closed form of a linear model, then branch and bound, then the MILP. A margin within the rounding
error of the model's own arithmetic proves nothing, so there the model itself is asked.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from suffice.engines.base import Bound
from suffice.engines.networks.bounds import (
    Node,
    Scratch,
    bound_by_intervals,
    bound_unstable,
    tuned_bound,
)
from suffice.engines.networks.branching import Branching, Status, share_slack
from suffice.engines.networks.local_search import ascend, undo_moves
from suffice.engines.networks.problem import PRODUCTS_PER_CALL, FlatNetwork, Problem
from suffice.engines.networks.program import MarginProgram, unrolled
from suffice.engines.networks.region import InputRegion, Point, Regions
from suffice.models.layers import FirstLayer
from suffice.models.network import OVERFLOW, UNSURE, Network
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Clock, Deadline
from suffice.runtime.memo import Recent
from suffice.schema.table import Schema
from suffice.search.oracle import UndecidedError

BRANCHING_BUDGET = 500
"""Branch and bound gives way to the MILP after this many nodes, times the square of the number of
unstable units. The MILP is far slower unless they are few."""
_PRODUCTS_PER_WORK = 400
"""A search of trees counts far more work in as long, since a network's proofs take far longer."""
_STEPS = 20
"""Of a local search, and of the tuning of a score's bound."""
_CLEARLY = 1.25
_BATCH_ROWS = 9
_MOST_TIES = 1_000
"""How many points within the tolerance the model itself is asked about."""
_CURVE_CALLS_KEPT = 8
_MOST_REGIONS = 1_000


class RegionSearch:
    def __init__(self, network: Network, schema: Schema, data: Floats) -> None:
        curves = {j: _CachedCurve(curve) for j, curve in network.first.curves.items()}
        network = replace(network, first=replace(network.first, curves=curves))
        self.network, self.flat = network, FlatNetwork(network)
        self.regions = Regions(network, schema, data[0])

    @cached_property
    def unrolled(self) -> Network:
        return unrolled(self.network)

    def find(
        self, region: InputRegion, classes: Sequence[int], near: Floats, deadline: Deadline
    ) -> Floats | None:
        if _is_empty(region, len(near)):
            return None
        rivals, others = self.network.contest(classes)
        if not others:
            first = np.searchsorted(region.column, np.arange(len(near)))
            return np.asarray(region.low[first])
        ranked, waiting, doubtful = self.likeliest_first(rivals, near), [region], False
        for _ in range(_MOST_REGIONS):
            query = RegionQuery(self, part := waiting.pop(), classes, near, deadline)
            try:
                if (row := query.find(self._within_reach(part, ranked, others))) is not None:
                    return row
            except _BetweenValuesError as between:
                waiting += between.halves
            except UndecidedError:
                doubtful = True
            if not waiting:
                break
        if doubtful or waiting:
            raise UndecidedError
        return None

    def bounds(
        self, region: InputRegion, lines: Floats, near: Floats, deadline: Deadline
    ) -> list[Bound]:
        """As `BoxOracle.bounds`, by bound propagation at the root. A linear model's is tight."""
        if _is_empty(region, len(near)):
            return [Bound(-np.inf, None)] * len(lines)
        try:
            return list(map(RegionQuery(self, region, (), near, deadline).bound, lines))
        except UndecidedError:
            return [Bound(np.inf, None)] * len(lines)

    def likeliest_first(self, classes: Sequence[int], near: Floats) -> Sequence[int]:
        if len(classes) < 2:
            return classes
        scores = np.nan_to_num(self.network.scores(near[None])[0][0])
        return sorted(classes, key=lambda rival: -scores[rival])

    def _within_reach(
        self, region: InputRegion, rivals: Sequence[int], others: Sequence[int]
    ) -> Sequence[int]:
        """The rivals that the closed form of a linear model does not rule out."""
        if self.network.layers or not rivals:
            return rivals
        terms = [MarginTerms.of(self.network.first, region, rivals, other).high for other in others]
        best = np.sum(terms, axis=1).min(axis=0)
        return [rival for rival, margin in zip(rivals, best, strict=True) if not margin < 0]


def _is_empty(region: InputRegion, width: int) -> bool:
    return bool(np.count_nonzero(np.bincount(region.column)) < width)


class _CachedCurve:
    """A curve runs a step of the pipeline, which is slow, and most columns stay as they were."""

    def __init__(self, curve: Callable[[Floats], Floats]) -> None:
        self._curve, self._recent = curve, Recent[Floats](_CURVE_CALLS_KEPT)

    def __call__(self, values: Floats) -> Floats:
        distinct, where = np.unique(values, return_inverse=True)
        return self._recent.get(distinct.tobytes(), lambda: self._curve(distinct))[where]


class LinearBound(NamedTuple):
    """A linear function of the columns that bounds a rival's margin on a region."""

    upper: float
    """Its maximum there."""
    offset: Floats
    slope: Floats
    """Up to a constant for each column, a value adds `offset[piece] + slope[piece] * position`."""
    gap: Floats
    """For each unit of the first layer, the relaxation's gap that is due to a unit of its width."""


class _BetweenValuesError(Exception):
    """The point found lies between two values that a column can hold, so we branch there."""

    def __init__(self, halves: list[InputRegion]) -> None:
        self.halves = halves


class RegionQuery:
    """Whether some rival can win in one region. All share the bounds on the hidden units."""

    def __init__(
        self,
        search: RegionSearch,
        region: InputRegion,
        classes: Sequence[int],
        near: Floats,
        deadline: Deadline,
    ) -> None:
        self._search, self.region, self._classes, self._near = search, region, classes, near
        self._deadline, self._others = deadline, search.network.contest(classes)[1]
        count = max(1, len(self._others)) if classes else 1
        self._problem = search.flat.problem(region, np.zeros((count, search.network.n_classes)))
        self.work, self._node = Scratch.of(self._problem), Node.root(self._problem)
        self._node_seconds = 0.0
        """About how long a node takes, which cannot be interrupted; 0 in a small network."""
        self._most_steps = 1 + 2 * PRODUCTS_PER_CALL // (1 + len(self._problem.incoming.weight))

    def problem(self, rival: int) -> Problem:
        """Its leads are over each of the others. If there are none, it need only equal itself."""
        leads = np.zeros(self._problem.leads.shape)
        leads[:, rival] = 1.0
        leads[np.arange(len(leads)), self._others or rival] -= 1.0
        return self._problem._replace(leads=leads)

    @cached_property
    def root(self) -> Node:
        """The whole region, with bounds on the hidden units. It fills in the problem's noise.

        Once time is up, intervals alone give the bounds.
        """
        problem, work, starts = self._problem, self.work, self._problem.first_unit
        node = Node.root(problem)
        for k, layer in enumerate((*self._search.network.layers, None)):
            units, place = slice(starts[k], starts[k + 1]), int(starts[k])
            if not problem.noise[units].max() < OVERFLOW:
                raise UndecidedError
            if layer is None:
                break
            bound_by_intervals(problem, node, work, k)
            while k and place < units.stop and not self._deadline.expired:
                begun, until = Clock.now(), int(work.products[0]) + PRODUCTS_PER_CALL
                place = bound_unstable(problem, node, work, k, place, until)
                if work.products[0] > PRODUCTS_PER_CALL:
                    self._node_seconds += Clock.now() - begun
            sizes = np.abs(layer.activated(np.array([node.lower[units], node.upper[units]])))
            noise = sizes.max(axis=0) @ layer.weight_error + layer.bias_error
            problem.noise[units.stop : starts[k + 2]] = noise
        node.dual[: starts[-1]] = node.upper > -node.lower
        return node

    def linear_bound(self, rival: int, steps: int = 0) -> LinearBound:
        """With so many steps of tuning, unless fewer take it below 0."""
        problem, node, work = self.problem(rival), self.root, self.work
        upper, hidden = self._tuned(problem, 0.0, steps), slice(problem.first_unit[-2])
        above = np.maximum(node.upper[hidden], 0.0) * (problem.floor[hidden] == 0)
        below, slack = np.maximum(-node.lower[hidden], 0.0), np.zeros(len(problem.bias))
        np.divide(above * below, above + below, out=slack[hidden], where=above > 0)
        slack *= np.maximum(work.after[: len(slack)], 0.0)
        share_slack(problem, node, work, slack)
        return LinearBound(upper, *self._by_piece(), slack[: problem.first_unit[1]])

    def tangent(self, rival: int, point: Point) -> LinearBound:
        """The margin at a point, as `upper`, and the linear function that it equals there."""
        margin = self._ascend(self.problem(rival), point, 0, np.inf)[0]
        return LinearBound(margin, *self._by_piece(), np.zeros(self._problem.first_unit[1]))

    def attack(
        self, rival: int, start: Point, steps: int = _STEPS, enough: float = 0.0
    ) -> tuple[float, Point]:
        """The best margin that gradient steps reach, and where. They stop above `enough`."""
        margin, _, point = self._ascend(self.problem(rival), start, steps, enough)
        return margin, point

    def bound(self, weights: Floats) -> Bound:
        """On a weighted sum of the scores, for a query without classes."""
        problem = self._problem._replace(leads=np.array([weights], dtype=np.float64))
        upper, point = self._tuned(problem, np.inf, 0), self.work.corner
        if not (self._deadline.expired and self._search.network.is_convolutional):
            reached, tolerance, point = self._ascend(problem, point, _STEPS, np.inf)
            point = self._nearer(problem, point, reached - tolerance)
            upper = self._tuned(problem, reached, _STEPS)
        return Bound(upper, self._search.regions.row_at(self.region, point, self._near))

    def find(self, rivals: Sequence[int]) -> Floats | None:
        """A row of a wanted class that differs little from `near`, or None if no rival can win.

        The rivals take turns, so that an easy counterexample does not wait for a hard proof.
        """
        turns, doubtful = deque(map(self._decide, rivals)), False
        while turns:
            try:
                next(turns[0])
                turns.rotate(-1)
            except StopIteration as end:
                if end.value is not None:
                    return np.asarray(end.value)
                turns.popleft()
            except UndecidedError:
                turns.popleft()
                doubtful = True
        if doubtful:
            raise UndecidedError
        return None

    def witness(self, point: Point) -> Floats | None:
        """The row at a point, if it is of a wanted class."""
        network, classes = self._search.network, self._classes
        row = self._search.regions.row_at(self.region, point, self._near)
        label = network.sure_classes(row[None])[0]
        wanted = wins_tie(network, row, classes) if label == UNSURE else label in classes
        return row if wanted else None

    def _decide(self, rival: int) -> Generator[None, None, Floats | None]:
        """`find` for one rival. It pauses after each short stretch of work."""
        problem, root, deadline = self.problem(rival), self.root, self._deadline
        network, region, work = self._search.network, self.region, self.work
        if not network.layers and len(self._others) == 1:
            corner = best_corner(network.first, region, rival, self._others[0])
            if (row := self._row_near(problem, corner, 0)[0]) is not None:
                return row
        search, ties, cutoff = Branching(problem, root, work, deadline), 0, 0.0
        unstable = np.count_nonzero((root.lower < problem.floor) & (root.upper > problem.floor))
        while search.nodes < BRANCHING_BUDGET * (1 + unstable) ** 2:
            if deadline.expired or self._node_seconds > deadline.overtime.remaining:
                raise deadline.error()
            allowed = min(PRODUCTS_PER_CALL, deadline.work_left * _PRODUCTS_PER_WORK)
            spent, status = int(work.products[0]), search.advance(cutoff, int(allowed))
            deadline.spend(1 + (int(work.products[0]) - spent) // _PRODUCTS_PER_WORK)
            if status == Status.EXHAUSTED and cutoff:
                raise UndecidedError
            if status == Status.EXHAUSTED:
                return None
            if status == Status.TOO_DEEP:
                break
            if status != Status.LINEAR:
                start = search.point if status != Status.PAUSED else _corner(problem, search.nodes)
                at_node, steps = work.tolerance[0], _STEPS * (status != Status.POINT)
                row, doubt = self._row_near(problem, start, steps)
                if row is not None:
                    return row
                # A tie spoils any proof, unless all such points can be tried. What is left is to
                # look for a clear win.
                if doubt is not None and (ties := ties + 1) > _MOST_TIES * region.finite:
                    cutoff = max(cutoff, _CLEARLY * max(doubt, at_node), math.ulp(0.0))
            yield
        return self._solve(problem)

    def _solve(self, problem: Problem) -> Floats | None:
        program = MarginProgram(self._search.unrolled, self.region, problem, self.root)
        if (point := program.solve(self._deadline)) is None:
            return None
        if (row := self._row_near(problem, point, 0)[0]) is None:
            raise UndecidedError
        return row

    def _row_near(
        self, problem: Problem, start: Point, steps: int
    ) -> tuple[Floats | None, float | None]:
        """A wanted row within some gradient steps; or for a tie, how high a bound on it can be."""
        margin, tolerance, point = self._ascend(problem, start, steps, 0.0)
        if steps and margin < -tolerance:
            return None, None
        if margin < 0 and not self.region.finite:  # The model would hardly ever side with it.
            return None, tolerance
        wins, regions = margin > tolerance, self._search.regions
        for each in [self._nearer(problem, point, tolerance), point] if wins else [point]:
            if (row := self.witness(each)) is not None:
                return row, None
        rounded = regions.row_at(self.region, point, self._near)
        if wins and (halves := regions.halves(self.region, point, rounded)):
            raise _BetweenValuesError(halves)
        return None, max(margin, 0.0) + tolerance

    def _tuned(self, problem: Problem, target: float, steps: int) -> float:
        self._node.flat[:] = self.root.flat
        return tuned_bound(problem, self._node, self.work, target, min(steps, self._most_steps))

    def _ascend(
        self, problem: Problem, start: Point, steps: int, enough: float
    ) -> tuple[float, float, Point]:
        """The margin reached, its tolerance, and the point. `start` may lie outside the region."""
        segment = np.where(start.segment < 0, problem.first_segment[:-1], start.segment)
        position = start.position.clip(problem.start[segment], problem.stop[segment])
        point, steps = Point(segment, position), min(steps, self._most_steps)
        best = point.copy()
        return *ascend(problem, self._node, self.work, point, best, steps, enough), best

    def _nearer(self, problem: Problem, point: Point, least: float) -> Point:
        """With moves from `near` undone, cheapest first, while the margin is `least`."""
        origin, after = self._search.regions.holding(self.region, self._near), self.work.after
        point = self._ascend(problem, point, 0, np.inf)[2]
        here, there = (
            after[problem.taken_input[at]] + after[problem.position_input[at]] * position
            for at, position in (point, origin)
        )
        moved = (origin.segment != point.segment) | (origin.position != point.position)
        columns = np.flatnonzero(moved & (origin.segment >= 0))
        order = columns[np.argsort((here - there)[columns], kind="stable")]
        undo_moves(problem, self._node, self.work, point, origin, order, least)
        return point

    def _by_piece(self) -> tuple[Floats, Floats]:
        flat, after = self._search.flat, self.work.after
        return after[flat.taken_input], after[flat.position_input]


def _corner(problem: Problem, seed: int) -> Point:
    """A random one. Depth-first search stays long in one place, so attacks also start afresh."""
    rng, first = np.random.default_rng(seed), problem.first_segment
    segment, low = rng.integers(first[:-1], first[1:]), rng.random(len(first) - 1) < 0.5
    return Point(segment, np.where(low, problem.start[segment], problem.stop[segment]))


def wins_tie(network: Network, row: Floats, classes: Sequence[int]) -> bool:
    """Asks the model. Libraries sum in another order for a batch, so both ways must agree."""
    predict = network.black_box.predict
    labels = np.append(predict(row[None]), predict(np.tile(row, (_BATCH_ROWS, 1))))
    won = np.isin(labels, classes)
    if won.any() and not won.all():
        raise UndecidedError
    return bool(won.all())


class MarginTerms(NamedTuple):
    """The closed form of a linear model: the most that each column adds to each rival's margin.

    The arrays have a line for each column, and a last one for the bias. Whatever the rounding, no
    row of the region has a margin above the sum of `high`, and some row reaches the sum of `low`.
    """

    low: Floats
    high: Floats

    @classmethod
    def of(
        cls, first: FirstLayer, region: InputRegion, rivals: Sequence[int], other: int
    ) -> MarginTerms:
        margin, error = _at_ends(first, region, rivals, other)
        starts = np.flatnonzero(np.diff(region.column, prepend=-1))
        bias = first.bias[list(rivals)] - first.bias[other]
        bias_error = first.bias_error[list(rivals)] + first.bias_error[other]
        low, high = (np.maximum.reduceat((margin + e).max(axis=0), starts) for e in (-error, error))
        return cls(np.vstack([low, bias - bias_error]), np.vstack([high, bias + bias_error]))


def best_corner(first: FirstLayer, region: InputRegion, rival: int, other: int) -> Point:
    """The point at which `MarginTerms.low` is reached."""
    margin, error = _at_ends(first, region, [rival], other)
    sure = (margin - error)[..., 0]
    order = np.lexsort((-sure.max(axis=0), region.column))
    segment = order[np.diff(region.column, prepend=-1) > 0]
    return Point(segment, np.where(sure[0] >= sure[1], region.start, region.stop)[segment])


def _at_ends(
    first: FirstLayer, region: InputRegion, rivals: Sequence[int], other: int
) -> tuple[Floats, Floats]:
    """The margins and their errors, by end, segment and rival."""
    ends, piece = np.array([region.start, region.stop])[..., None], region.piece
    scores = first.offset[piece] + first.slope[piece] * ends
    errors = first.offset_error[piece] + first.slope_error[piece] * np.abs(ends)
    return (
        scores[..., list(rivals)] - scores[..., [other]],
        errors[..., list(rivals)] + errors[..., [other]],
    )

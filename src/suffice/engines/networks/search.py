"""Finds a row of given classes in a region, one rival class at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from suffice.engines.networks.branching import Branching, Status
from suffice.engines.networks.local_search import minimise
from suffice.engines.networks.program import MarginProgram
from suffice.engines.networks.region import InputRegion, MarginNetwork, Point, Regions, Varying
from suffice.errors import TimeLimitError
from suffice.models.layers import FirstLayer
from suffice.models.network import UNSURE, Network
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.schema.table import Schema
from suffice.search import Subset
from suffice.search.oracle import UndecidedError
from suffice.search.program import Program

# JOINED
# The closed form for a linear model, where each column adds to a class's margin on its own.


_SOLVER_SLACK = 1e-7


class MarginTerms(NamedTuple):
    """The most that each column of a region adds to each rival's margin: a row for each column.

    The bias is the last row. Whatever the rounding, no row of the region has a margin above the sum
    of `high`, and some row has a margin of at least the sum of `low`.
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
    option = order[np.diff(region.column, prepend=-1) > 0]
    return Point(option, np.where(sure[0] >= sure[1], region.start, region.stop)[option])


def _at_ends(
    first: FirstLayer, region: InputRegion, rivals: Sequence[int], other: int
) -> tuple[Floats, Floats]:
    """The margins and their errors, by end, option and rival."""
    ends, piece = np.array([region.start, region.stop])[..., None], region.piece
    scores = first.offset[piece] + first.slope[piece] * ends
    errors = first.offset_error[piece] + first.slope_error[piece] * np.abs(ends)
    return (
        scores[..., list(rivals)] - scores[..., [other]],
        errors[..., list(rivals)] + errors[..., [other]],
    )


def cheapest_cover(
    gains: Floats, needs: Floats, costs: Floats, allowed: Subset, deadline: Deadline
) -> Subset | None:
    """The cheapest allowed rows of `gains` that add up to `needs` in every column.

    The choice may fall short by a hair, so it is to be checked; but no cheaper one is enough.
    """
    units, wanted = np.array(sorted(allowed), dtype=np.int64), needs > 0
    if not wanted.any():
        return frozenset()
    shares = np.minimum(gains[units][:, wanted] / needs[wanted], 1.0)
    if shares.shape[1] == 1 and len(set(costs[units].tolist())) <= 1:
        order = np.argsort(-shares[:, 0], kind="stable")
        count = int(np.searchsorted(np.cumsum(shares[order, 0]), 1 - _SOLVER_SLACK)) + 1
        return frozenset(units[order[:count]].tolist()) if count <= len(units) else None
    program = Program(costs, allowed)
    for column in shares.T:
        program.require(units.tolist(), np.maximum(column, _SOLVER_SLACK / 10), 1 - _SOLVER_SLACK)
    solution = program.solve(deadline)
    return solution.members if solution.optimal else None


# JOINED
# Settles whether one class can beat some others in a region, rounding included.


BRANCHING_BUDGET = 500
"""Branching gives way to the solver after this many nodes, times the square of the number of
units of unknown sign. The solver is far slower unless they are few."""
_BATCH_ROWS = 9
_MOST_TIES = 1_000
"""How many points within the tolerance the model itself is asked about."""


class Request(NamedTuple):
    """The arguments of `BoxOracle.find`, but for the box, and with the outcome as classes."""

    classes: Sequence[int]
    near: Floats
    deadline: Deadline


class BetweenValuesError(Exception):
    """A point was found between two values that a column can hold; each half has one of them."""

    def __init__(self, halves: list[InputRegion]) -> None:
        self.halves = halves


class MarginQuery:
    def __init__(
        self, regions: Regions, part: Varying, margins: MarginNetwork, request: Request
    ) -> None:
        self._regions, self._part, self._margins, self._request = regions, part, margins, request
        self._network, self._problem = regions.network, margins.problem(part)

    def answer(self) -> Floats | None:
        """A row of a wanted class, or None if the rival cannot win in the region."""
        part, margins, first = self._part, self._margins, self._network.first
        if not self._network.layers and len(margins.others) == 1:
            corner = best_corner(first, part.region, margins.rival, margins.others[0])
            if (row := self._row_at(part.inward(corner))) is not None:
                return row
        deadline = self._request.deadline
        search, tolerance, ties = Branching(self._problem, deadline), self._problem.tolerance, 0
        open_units = np.count_nonzero((search.lower < 0) & (search.upper > 0))
        status = Status.PAUSED
        while status != Status.TOO_DEEP and search.nodes < BRANCHING_BUDGET * (1 + open_units) ** 2:
            if deadline.expired or search.node_seconds > deadline.overtime.remaining:
                raise deadline.error()
            # A point within the tolerance spoils any proof, unless all such points can be tried.
            spoilt = ties > (_MOST_TIES if part.finite else 0)
            hopeless = tolerance if spoilt else -tolerance
            status = search.advance(hopeless, enough=tolerance if ties else -tolerance)
            if status == Status.EXHAUSTED:
                if spoilt:
                    raise UndecidedError
                return None
            if status == Status.FOUND:
                if (row := self._row_at(search.point)) is not None:
                    return row
                ties += 1
        return self._solve(MarginProgram(self._problem, search.lower, search.upper))

    def _solve(self, program: MarginProgram) -> Floats | None:
        point = program.solve(self._request.deadline)
        if point is None:
            return None
        if (row := self._row_at(point)) is None:
            raise UndecidedError
        return row

    def _row_at(self, point: Point) -> Floats | None:
        """The row at a point, or one nearer to `near`, if it is of a wanted class."""
        regions, part, (classes, near, _) = self._regions, self._part, self._request
        nearer, origin = point.copy(), part.inward(regions.holding(part.region, near))
        minimise(self._problem, nearer, origin, self._problem.tolerance)
        for candidate in map(part.outward, (nearer, point)):
            row = regions.row_at(part.region, candidate, near)
            label = self._network.sure_classes(row[None])[0]
            if label in classes:
                return row
        if halves := regions.halves(part.region, candidate, row):
            raise BetweenValuesError(halves)
        tied = label == UNSURE and part.finite
        return row if tied and wins_tie(self._network, row, classes) else None


def wins_tie(network: Network, row: Floats, classes: Sequence[int]) -> bool:
    """Libraries add in another order for a batch than for one row, so both are tried."""
    predict = network.black_box.predict
    labels = np.append(predict(row[None]), predict(np.tile(row, (_BATCH_ROWS, 1))))
    won = np.isin(labels, classes)
    if won.any() and not won.all():
        raise UndecidedError
    return bool(won.all())


# JOINED
# Finds a row of given classes in a region, one rival class at a time.


_NETWORKS_KEPT = 64
_CURVE_CALLS_KEPT = 8
_MOST_REGIONS = 1_000


class _RememberedCurve:
    """A curve runs a step of the pipeline, which is slow, and most columns stay as they were."""

    def __init__(self, curve: Callable[[Floats], Floats]) -> None:
        self._curve, self._recent = curve, Recent[Floats](_CURVE_CALLS_KEPT)

    def __call__(self, values: Floats) -> Floats:
        distinct, where = np.unique(values, return_inverse=True)
        return self._recent.get(distinct.tobytes(), lambda: self._curve(distinct))[where]


class RegionSearch:
    def __init__(self, network: Network, schema: Schema, data: Floats) -> None:
        curves = {j: _RememberedCurve(curve) for j, curve in network.first.curves.items()}
        self.network = network = replace(network, first=replace(network.first, curves=curves))
        self.regions = Regions(network, schema, data[0])
        self._networks: dict[tuple[int, tuple[int, ...]], MarginNetwork] = {}

    def find(
        self, region: InputRegion, classes: Sequence[int], near: Floats, deadline: Deadline
    ) -> Floats | None:
        if np.count_nonzero(np.bincount(region.column)) < len(near):
            return None
        rivals, others = self.network.contest(classes)
        if not others:
            first = np.searchsorted(region.column, np.arange(len(near)))
            return np.asarray(region.low[first])
        request, waiting, doubtful = Request(classes, near, deadline), [region], False
        for _ in range(_MOST_REGIONS):
            try:
                if (row := self._find_in(waiting.pop(), rivals, others, request)) is not None:
                    return row
            except BetweenValuesError as between:
                waiting += between.halves
            except UndecidedError:
                doubtful = True
            if not waiting:
                break
        if doubtful or waiting:
            raise UndecidedError
        return None

    def bounds_rule_out(
        self, region: InputRegion, classes: Sequence[int], deadline: Deadline
    ) -> bool:
        """Whether it takes no search to see that no row of the region is in one of `classes`."""
        rivals, others = self.network.contest(classes)
        networks = (self.margin_network(rival, others) for rival in rivals)
        try:
            part = Varying(self.network, region)
            return all(Branching(n.problem(part), deadline).hopeless_at_root() for n in networks)
        except (TimeLimitError, UndecidedError):
            return False

    def margin_network(self, rival: int, others: tuple[int, ...]) -> MarginNetwork:
        margins = self._networks.get((rival, others))
        if margins is None:
            if len(self._networks) >= _NETWORKS_KEPT:
                self._networks.clear()
            margins = self._networks[rival, others] = MarginNetwork(self.network, rival, others)
        return margins

    def likeliest_first(self, classes: Sequence[int], near: Floats) -> Sequence[int]:
        if len(classes) < 2:
            return classes
        scores = np.nan_to_num(self.network.scores(near[None])[0][0])
        return sorted(classes, key=lambda rival: -scores[rival])

    def _find_in(
        self, region: InputRegion, rivals: Sequence[int], others: tuple[int, ...], request: Request
    ) -> Floats | None:
        rivals = self.likeliest_first(rivals, request.near)
        if rivals and not self.network.layers:
            rivals = self._within_reach(region, rivals, others)
        if not rivals:
            return None
        part, doubtful = Varying(self.network, region), False
        for rival in rivals:
            query = MarginQuery(self.regions, part, self.margin_network(rival, others), request)
            try:
                if (row := query.answer()) is not None:
                    return row
            except UndecidedError:
                doubtful = True
        if doubtful:
            raise UndecidedError
        return None

    def _within_reach(
        self, region: InputRegion, rivals: Sequence[int], others: Sequence[int]
    ) -> list[int]:
        """The rivals that the closed form of a linear model does not rule out."""
        terms = [MarginTerms.of(self.network.first, region, rivals, other).high for other in others]
        best = np.sum(terms, axis=1).min(axis=0)
        return [rival for rival, margin in zip(rivals, best, strict=True) if not margin < 0]

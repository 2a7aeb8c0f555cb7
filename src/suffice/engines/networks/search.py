"""Complete verification: finds a row of given classes in a region, or proves that there is none.

Each wanted class is a *rival*, which must beat all the unwanted ones. For each rival we try the
closed form of a linear model, then branch and bound, then the MILP. A margin within the rounding
error of the model's own arithmetic proves nothing, so there the model itself is asked.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from suffice.engines.base import Bound
from suffice.engines.networks.branching import Branching, Status
from suffice.engines.networks.local_search import margin_at, undo_moves
from suffice.engines.networks.program import MarginProgram
from suffice.engines.networks.region import (
    InputRegion,
    MarginNetwork,
    Point,
    ReducedRegion,
    Regions,
)
from suffice.errors import TimeLimitError
from suffice.models.layers import FirstLayer
from suffice.models.network import UNSURE, Network
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.schema.table import Schema
from suffice.search.oracle import UndecidedError

BRANCHING_BUDGET = 500
"""Branch and bound gives way to the MILP after this many nodes, times the square of the number of
unstable units. The MILP is far slower unless they are few."""
_WORK_PER_ADVANCE = 30_000
"""Far less than as long a search of trees counts, since a network's proofs take far longer."""
_BATCH_ROWS = 9
_MOST_TIES = 1_000
"""How many points within the tolerance the model itself is asked about."""
_NETWORKS_KEPT = 64
_CURVE_CALLS_KEPT = 8
_MOST_REGIONS = 1_000


class RegionSearch:
    def __init__(self, network: Network, schema: Schema, data: Floats) -> None:
        curves = {j: _CachedCurve(curve) for j, curve in network.first.curves.items()}
        self.network = network = replace(network, first=replace(network.first, curves=curves))
        self.regions = Regions(network, schema, data[0])
        self._networks: dict[tuple[int, tuple[int, ...]], MarginNetwork] = {}

    def find(
        self, region: InputRegion, classes: Sequence[int], near: Floats, deadline: Deadline
    ) -> Floats | None:
        if _is_empty(region, len(near)):
            return None
        rivals, others = self.network.contest(classes)
        if not others:
            first = np.searchsorted(region.column, np.arange(len(near)))
            return np.asarray(region.low[first])
        request, waiting, doubtful = _Request(classes, near, deadline), [region], False
        for _ in range(_MOST_REGIONS):
            try:
                if (row := self._find_in(waiting.pop(), rivals, others, request)) is not None:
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

    def bound(
        self, region: InputRegion, weights: Floats, near: Floats, deadline: Deadline
    ) -> Bound:
        """As `BoxOracle.bound`, by bound propagation at the root. A linear model's is tight."""
        if _is_empty(region, len(near)):
            return Bound(-np.inf, None)
        try:
            part = ReducedRegion(self.network, region)
            problem = MarginNetwork(self.network, weights[:, None]).problem(part)
            search = Branching(problem, deadline)
        except (TimeLimitError, UndecidedError):
            return Bound(np.inf, None)
        upper, point = search.root_bound() + problem.tolerance, search.point
        reached = margin_at(problem, point, np.empty(len(problem.bias)))
        origin = part.reduce(self.regions.holding(region, near))
        undo_moves(problem, point, origin, reached - problem.tolerance)
        return Bound(upper, self.regions.row_at(region, part.expand(point), near))

    def bounds_rule_out(
        self, region: InputRegion, classes: Sequence[int], deadline: Deadline
    ) -> bool:
        """Whether bounds alone, with no branching, show that no row is in one of `classes`."""
        rivals, others = self.network.contest(classes)
        networks = (self.margin_network(rival, others) for rival in rivals)
        try:
            part = ReducedRegion(self.network, region)
            return all(Branching(n.problem(part), deadline).pruned_at_root() for n in networks)
        except (TimeLimitError, UndecidedError):
            return False

    def margin_network(self, rival: int, others: tuple[int, ...]) -> MarginNetwork:
        """Its outputs are the rival's leads over each of the others."""
        margins = self._networks.get((rival, others))
        if margins is None:
            if len(self._networks) >= _NETWORKS_KEPT:
                self._networks.clear()
            classes = np.eye(self.network.n_classes)
            leads = classes[:, [rival]] - classes[:, list(others)]
            margins = self._networks[rival, others] = MarginNetwork(self.network, leads)
        return margins

    def likeliest_first(self, classes: Sequence[int], near: Floats) -> Sequence[int]:
        if len(classes) < 2:
            return classes
        scores = np.nan_to_num(self.network.scores(near[None])[0][0])
        return sorted(classes, key=lambda rival: -scores[rival])

    def _find_in(
        self, region: InputRegion, rivals: Sequence[int], others: tuple[int, ...], request: _Request
    ) -> Floats | None:
        rivals = self.likeliest_first(rivals, request.near)
        if rivals and not self.network.layers:
            rivals = self._within_reach(region, rivals, others)
        if not rivals:
            return None
        part, doubtful = ReducedRegion(self.network, region), False
        for rival in rivals:
            query = _MarginQuery(self, part, rival, others, request)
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


def _is_empty(region: InputRegion, width: int) -> bool:
    return bool(np.count_nonzero(np.bincount(region.column)) < width)


class _CachedCurve:
    """A curve runs a step of the pipeline, which is slow, and most columns stay as they were."""

    def __init__(self, curve: Callable[[Floats], Floats]) -> None:
        self._curve, self._recent = curve, Recent[Floats](_CURVE_CALLS_KEPT)

    def __call__(self, values: Floats) -> Floats:
        distinct, where = np.unique(values, return_inverse=True)
        return self._recent.get(distinct.tobytes(), lambda: self._curve(distinct))[where]


class _Request(NamedTuple):
    """The arguments of `BoxOracle.find`, but for the box, and with the outcome as classes."""

    classes: Sequence[int]
    near: Floats
    deadline: Deadline


class _BetweenValuesError(Exception):
    """The point found lies between two values that a column can hold, so we branch there."""

    def __init__(self, halves: list[InputRegion]) -> None:
        self.halves = halves


class _MarginQuery:
    """Whether one rival can beat the others in a region."""

    def __init__(
        self,
        search: RegionSearch,
        part: ReducedRegion,
        rival: int,
        others: tuple[int, ...],
        request: _Request,
    ) -> None:
        self._regions, self._network = search.regions, search.network
        self._part, self._rival, self._others, self._request = part, rival, others, request
        self._problem = search.margin_network(rival, others).problem(part)

    def answer(self) -> Floats | None:
        """A row of a wanted class, or None if the rival cannot win in the region."""
        part, first = self._part, self._network.first
        if not self._network.layers and len(self._others) == 1:
            corner = best_corner(first, part.region, self._rival, self._others[0])
            if (row := self._row_at(part.reduce(corner))) is not None:
                return row
        deadline = self._request.deadline
        search, tolerance, ties = Branching(self._problem, deadline), self._problem.tolerance, 0
        unstable = np.count_nonzero((search.lower < 0) & (search.upper > 0))
        status = Status.PAUSED
        while status != Status.TOO_DEEP and search.nodes < BRANCHING_BUDGET * (1 + unstable) ** 2:
            if deadline.expired or search.node_seconds > deadline.overtime.remaining:
                raise deadline.error()
            # A point within the tolerance spoils any proof, unless all such points can be tried.
            spoilt = ties > (_MOST_TIES if part.finite else 0)
            cutoff = tolerance if spoilt else -tolerance
            status = search.advance(cutoff, target=tolerance if ties else -tolerance)
            deadline.spend(_WORK_PER_ADVANCE * (status == Status.PAUSED))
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
        nearer, origin = point.copy(), part.reduce(regions.holding(part.region, near))
        undo_moves(self._problem, nearer, origin, self._problem.tolerance)
        for candidate in map(part.expand, (nearer, point)):
            row = regions.row_at(part.region, candidate, near)
            label = self._network.sure_classes(row[None])[0]
            if label in classes:
                return row
        if halves := regions.halves(part.region, candidate, row):
            raise _BetweenValuesError(halves)
        tied = label == UNSURE and part.finite
        return row if tied and wins_tie(self._network, row, classes) else None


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

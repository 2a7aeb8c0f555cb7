"""Settles whether one class can beat some others in a region, rounding included."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from suffice.models.network import UNSURE, Network
from suffice.oracles.network.branching import Branching, Status
from suffice.oracles.network.linear import best_corner
from suffice.oracles.network.local_search import minimise
from suffice.oracles.network.problem import MarginNetwork, Varying
from suffice.oracles.network.program import MarginProgram
from suffice.oracles.network.region import InputRegion, Point, Regions
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.search.oracle import UndecidedError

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

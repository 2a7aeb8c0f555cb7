"""The oracle for ReLU networks and linear models, and its quicker views of one decision."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from suffice.engines.base import Bound, BoxOracle, Case, Closest, RowOracle
from suffice.engines.constraints.nearest import zero_distance
from suffice.engines.constraints.oracle import ConstrainedOracle, Inputs
from suffice.engines.constraints.relations import Relations, inputs_of
from suffice.engines.networks.closest import ClosestSearch
from suffice.engines.networks.deletion import NetworkRow
from suffice.engines.networks.search import MarginTerms, RegionSearch, best_corner
from suffice.errors import TimeLimitError
from suffice.models.network import Network
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.table import Schema
from suffice.schema.valueset import Box
from suffice.search import Subset
from suffice.search.costs import cost_of
from suffice.search.oracle import Shrunk, UndecidedError
from suffice.search.program import Program

_SUM_ERROR = 1e-12
_SOLVER_SLACK = 1e-7
_LEAST_SHARE = 0.5
"""Of the time limit, for a linear model's minimum reason; the rest is for the general search."""


class NetworkOracle(BoxOracle):
    def __init__(self, network: Network, schema: Schema, data: Floats) -> None:
        self._search = RegionSearch(network, schema, data)

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        classes = outcome.classes(self._search.network.n_classes)
        return self._search.find(self._search.regions.of_box(box), classes, near, deadline)

    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        classes = outcome.classes(self._search.network.n_classes)
        return ClosestSearch(self._search, None, box, classes, distance, below).run(deadline)

    def bound(self, box: Box, weights: Floats, near: Floats, deadline: Deadline) -> Bound:
        return self.bounds(box, np.array([weights]), near, deadline)[0]

    def bounds(self, box: Box, lines: Floats, near: Floats, deadline: Deadline) -> list[Bound]:
        return self._search.bounds(self._search.regions.of_box(box), lines, near, deadline)

    def within(self, domain: Domain) -> BoxOracle:
        """The oracle for the rows that can occur, over the schema of `domain`."""
        return _ConstrainedNetworkOracle(self, self._search, domain)

    def at(self, case: Case) -> RowOracle:
        network = self._search.network
        if case.domain.combinations:
            return super().at(case)
        rivals, others = network.contest(case.outcome.classes(network.n_classes))
        separable = len(rivals) > 0 and len(others) == 1 and not network.layers
        return (_LinearRow if separable else NetworkRow)(self, self._search, case)


class _ConstrainedNetworkOracle(ConstrainedOracle):
    """A network has no cells to branch between, so the relations go into its MILP instead."""

    def __init__(self, oracle: BoxOracle, search: RegionSearch, domain: Domain) -> None:
        super().__init__(oracle, Inputs(inputs_of(domain.schema).tolist()), Relations.of(domain))
        self._search, self._domain = search, domain

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        found = self.closest(box, outcome, zero_distance(near), math.inf, deadline)
        if found.row is None and not found.proved:
            deadline.check()
            raise UndecidedError
        return found.row

    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        classes = outcome.classes(self._search.network.n_classes)
        search = ClosestSearch(self._search, self._domain, box, classes, distance, below)
        return search.run(deadline)


class _LinearRow(NetworkRow):
    """A linear model whose rivals have one class to beat (Marques-Silva et al., 2020).

    Freeing a column adds a fixed gain to each rival's best margin, so reasons have a closed form.
    Only a margin within the rounding error needs a search.
    """

    def __init__(self, oracle: BoxOracle, search: RegionSearch, case: Case) -> None:
        super().__init__(oracle, search, case)
        first, (other,) = search.network.first, self._others
        freed = MarginTerms.of(first, self._whole, self._rivals, other)
        own = MarginTerms.of(first, self._own, self._rivals, other)
        self._margin = MarginTerms(own.low.sum(axis=0), own.high.sum(axis=0))
        self._gain = MarginTerms(*np.zeros((2, len(self.units), len(self._rivals))))
        for gain, most, now in zip(self._gain, freed, own, strict=True):
            np.add.at(gain, self._feature, (most - now)[:-1])
        self._corners: dict[int, Floats] = {}

    def proved_example(self, free: Subset) -> Floats | None:
        """The free columns at the corner that is best for a rival, if that beats all rounding."""
        case = self.case
        margins = self._margin.low + self._gain.low[list(free)].sum(axis=0)
        if not margins.max() > 0:
            return None
        rival = self._rivals[int(margins.argmax())]
        if rival not in self._corners:
            corner = best_corner(self._search.network.first, self._whole, rival, self._others[0])
            self._corners[rival] = self._search.regions.row_at(self._whole, corner, case.row)
        row = np.where(self._mask(free), self._corners[rival], case.row)
        sure = self._search.network.sure_classes(row[None])[0] in self._wanted
        return row if sure else None

    def removal_order(self) -> Sequence[int]:
        """With two classes, this order leaves the fewest features."""
        room = np.maximum(-self._margin.high, np.finfo(np.float32).tiny)
        return list(np.argsort((self._gain.high / room).max(axis=1), kind="stable").tolist())

    def shrink(self, kept: Subset, order: Sequence[int] | None, deadline: Deadline) -> Shrunk:
        members, doubtful, free = set(kept), set(), list(self.units - kept)
        low, high = (
            margin + gain[free].sum(axis=0)
            for margin, gain in zip(self._margin, self._gain, strict=True)
        )
        for unit in self.removal_order() if order is None else order:
            if unit not in members or (low + self._gain.low[unit]).max() > 0:
                continue
            try:
                safe = (high + self._gain.high[unit]).max() < 0
                if safe or self.change(self.units - members | {unit}, deadline) is None:
                    members.remove(unit)
                    low, high = low + self._gain.low[unit], high + self._gain.high[unit]
            except (TimeLimitError, UndecidedError):
                doubtful.add(unit)
        return Shrunk(frozenset(members), frozenset(doubtful))

    def least(self, kind: str, costs: Floats, allowed: Subset, deadline: Deadline) -> Subset | None:
        """Solves the knapsack with rounding in its favour, and then verifies that set."""
        margin, gain, deadline = self._margin, self._gain, deadline.share(_LEAST_SHARE)
        with suppress(TimeLimitError, UndecidedError):
            if kind == "sufficient":
                needs = margin.low + gain.low.sum(axis=0)
                needs -= _SUM_ERROR * (np.abs(margin.low) + gain.low.sum(axis=0))
                kept = _cheapest_cover(gain.low, needs, costs, allowed, deadline)
                if kept is not None and self.change(self.units - kept, deadline) is None:
                    return kept
            elif (free := self._cheapest_change(costs, allowed, deadline)) is not None:
                return free if self.change(free, deadline) is not None else None
        return None

    def _cheapest_change(self, costs: Floats, allowed: Subset, deadline: Deadline) -> Subset | None:
        margin, gain = self._margin.high, self._gain.high
        within_reach = np.flatnonzero(margin + gain[list(allowed)].sum(axis=0) >= 0)
        covers = [
            _cheapest_cover(gain[:, [rival]], -margin[[rival]], costs, allowed, deadline)
            for rival in within_reach
        ]
        found = [cover for cover in covers if cover is not None]
        if len(found) < len(covers):
            return None
        return min(found, key=lambda cover: cost_of(cover, costs), default=None)


def _cheapest_cover(
    gains: Floats, needs: Floats, costs: Floats, allowed: Subset, deadline: Deadline
) -> Subset | None:
    """A covering knapsack: the cheapest allowed lines of `gains` that add up to all `needs`.

    The choice may fall short by the solver's tolerance, so check it. No cheaper one is enough.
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

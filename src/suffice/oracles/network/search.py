"""Finds a row of given classes in a region, one rival class at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from suffice.errors import TimeLimitError
from suffice.models.network import Network
from suffice.oracles.network.branching import Branching
from suffice.oracles.network.linear import MarginTerms
from suffice.oracles.network.problem import MarginNetwork, Varying
from suffice.oracles.network.query import BetweenValuesError, MarginQuery, Request
from suffice.oracles.network.region import InputRegion, Regions
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.schema.table import Schema
from suffice.search.oracle import UndecidedError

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

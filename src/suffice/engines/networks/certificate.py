"""Writes the branch and bound on a network as a certificate, which the checker replays."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from suffice.engines.networks.branching import AGAIN, COLUMN, LEAF, Branching, Status
from suffice.engines.networks.search import RegionQuery, RegionSearch
from suffice.errors import TimeLimitError
from suffice.models.network import Network
from suffice.models.outcome import Outcome
from suffice.results.proof import BOUND, Certificate
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.search.oracle import UndecidedError

_MOST_STEPS = 50_000
_BITS = 60
"""A leaf's bound keeps its sign when all its multipliers are scaled, so they are made integers."""


class NetworkProver:
    """For the checker: a row of the outcome, a proof to replay that there is none, or else None."""

    def __init__(self) -> None:
        self._searches: Recent[RegionSearch] = Recent(1)

    def __call__(
        self,
        network: Network,
        region: Domain,
        outcome: Outcome,
        within: tuple[Distance, float] | None,
        near: Floats,
        deadline: Deadline,
    ) -> Certificate | Floats | None:
        classes, schema = outcome.classes(network.n_classes), region.schema
        rivals, others = network.contest(classes)
        if within is not None or not (rivals and others):
            return None
        search = self._searches.get(
            (network, schema.columns), lambda: RegionSearch(network, schema, near[None])
        )
        with suppress(TimeLimitError, UndecidedError):
            asked = search.regions.of_box(region.box), classes, near, deadline
            if (row := search.find(*asked)) is not None:
                return row
            query, steps = RegionQuery(search, *asked), list[_Step]()
            for rival in rivals:
                if (tree := _tree(query, rival, others, deadline)) is None:
                    return None
                steps += tree
            nodes, of_rivals, cuts, branches, multipliers = zip(*steps, strict=True)
            return Certificate(
                np.array(nodes, dtype=np.int64),
                np.column_stack([of_rivals, of_rivals]),
                np.column_stack([cuts, np.zeros(len(cuts))]),
                np.array(list(map(len, branches))),
                *map(np.concatenate, (branches, multipliers)),
            )
        return None


class _Step(NamedTuple):
    node: int
    rival: int
    cut: float = 0.0
    branches: Ints = np.empty(0, dtype=np.int64)
    multipliers: Ints = branches


def _tree(
    query: RegionQuery, rival: int, others: tuple[int, ...], deadline: Deadline
) -> list[_Step] | None:
    """The search once more, step by step. None if it needs more than splits at a value."""
    problem, work, steps = query.problem(rival), query.work, list[_Step]()
    search, units = Branching(problem, query.root, work, deadline), int(problem.first_unit[-2])
    named, node, status = np.append(range(units), np.add(units, others)), search.node, Status.PAUSED
    while status != Status.EXHAUSTED:
        deadline.check()
        status = search.advance(0.0, 0)
        if status in (Status.POINT, Status.TOO_DEEP) or len(steps) > _MOST_STEPS:
            return None
        if search.split == LEAF:
            dual = np.append(work.before[:units], node.dual[len(problem.bias) :])
            whole = np.ldexp(dual, _BITS - math.frexp(np.abs(dual).max())[1]).astype(np.int64)
            steps.append(_Step(BOUND, rival, 0.0, named[whole != 0], whole[whole != 0]))
        elif search.split == COLUMN:
            starts = np.array([node.start, search.other_half[: len(node.start)]])
            segment = np.ptp(starts, axis=0).argmax()
            column, (own, other) = query.region.column[segment], starts[:, segment]
            if np.count_nonzero(query.region.column == column) > 1:
                return None
            cut = math.nextafter(max(own, other), -math.inf)
            steps.append(_Step(2 * (units + column) + (own > other), rival, cut))
        elif search.split != AGAIN:
            steps.append(_Step(2 * search.split + (node.sign[search.split] > 0), rival))
    return steps

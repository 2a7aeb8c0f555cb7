"""Writes the branch and bound on a network as a certificate, which the checker replays."""

import math
from contextlib import suppress

import numpy as np

from suffice.engines.networks.search import RegionQuery, RegionSearch, Step
from suffice.errors import TimeLimitError
from suffice.models.network import Network
from suffice.models.outcome import Outcome
from suffice.results.proof import BOUND, Certificate
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.search.oracle import UndecidedError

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
            query = RegionQuery(search, search.regions.of_box(region.box), classes, near, deadline)
            steps = []
            for rival in rivals:
                if (tree := query.proof(rival)) is None:
                    return query.decide(rival)
                steps += [(rival, step) for step in tree]
            return _certificate(steps, others)
        return None


def _certificate(steps: list[tuple[int, Step]], others: tuple[int, ...]) -> Certificate:
    nodes, branches, multipliers = [], [], []
    for _, (unit, active, dual) in steps:
        nodes.append(BOUND if unit < 0 else 2 * unit + active)
        dual = dual if unit < 0 else np.zeros(len(others))
        whole = np.ldexp(dual, _BITS - math.frexp(np.abs(dual).max())[1]).astype(np.int64)
        units = len(dual) - len(others)
        branches.append(np.append(np.arange(units), np.add(units, others))[whole != 0])
        multipliers.append(whole[whole != 0])
    classes = np.array([(rival, rival) for rival, _ in steps], dtype=np.int64)
    counts = np.array(list(map(len, branches)))
    return Certificate(
        np.array(nodes),
        classes,
        np.zeros(classes.shape),
        counts,
        *map(np.concatenate, (branches, multipliers)),
    )

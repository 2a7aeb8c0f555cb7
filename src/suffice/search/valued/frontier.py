"""The best set of each size."""

import itertools
import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from suffice.errors import TimeLimitError
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.valued.cuts import cuts_at
from suffice.search.valued.greedy import Trajectory, growing, in_time, shrinking
from suffice.search.valued.objective import NOISE, Objective

_GROWING_SHARE, _SHRINKING_SHARE = 0.4, 0.7


class Best(NamedTuple):
    members: Subset
    value: float
    bound: float = math.inf
    """No set of this size does better."""


def frontier(objective: Objective, units: Subset, deadline: Deadline) -> list[Best]:
    """By size. Where time runs out, the sizes that neither greedy search reached are absent."""
    best: dict[int, Best] = {}

    def offer(members: Subset) -> None:
        value, known = objective(members), best.get(len(members))
        if known is None or value > known.value + NOISE:
            best[len(members)] = Best(members, value)

    offer(frozenset())
    offer(units)
    costs = np.ones(max(units, default=0) + 1)
    for path in in_time(growing(objective, units, costs, deadline.share(_GROWING_SHARE))):
        offer(path.members)
    dropped: list[int] = []
    for path in in_time(
        shrinking(objective, Trajectory(units), costs, deadline.share(_SHRINKING_SHARE))
    ):
        offer(path.members)
        dropped.append(path.moves[-1].unit)
    if objective.sampled:
        return [best[size] for size in sorted(best)]

    order = [*sorted(units - set(dropped)), *reversed(dropped)]
    bounds = np.full(len(units) + 1, objective.bound(frozenset(), units))
    with suppress(TimeLimitError):
        for size in sorted(best):
            if math.comb(len(units), size) <= objective.affordable:
                for members in itertools.combinations(order, size):
                    deadline.check()
                    offer(frozenset(members))
                bounds[size] = best[size].value
            if bounds[size] > best[size].value + NOISE:
                for cut in cuts_at(objective, best[size].members, order, deadline):
                    greatest = np.cumsum([cut.base, *np.sort(cut.gains)[::-1]])
                    bounds = np.minimum(bounds, greatest)
    return [
        found._replace(bound=max(found.value, float(bounds[size])))
        for size, found in sorted(best.items())
    ]

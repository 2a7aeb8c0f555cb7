"""The nearest row of some classes, approached from above and from below.

One search looks for ever nearer rows, and has proved the last one nearest when it ends. Until then
it bounds nothing. So if it takes long, a second search takes turns with it under rising limits,
each of which becomes a lower bound.
"""

import math
from functools import cached_property
from typing import NamedTuple

from suffice.models.outcome import Outcome
from suffice.oracles.ensemble.budget import Budget, Costs, new_budget
from suffice.oracles.ensemble.improving import NEARER, improve
from suffice.oracles.ensemble.search import WORK_PER_CALL, Model, Search, new_search, restart
from suffice.runtime.arrays import Int32s
from suffice.runtime.deadline import Deadline

_WORK_FROM_ABOVE = 3
"""For each unit of work from below."""
_FIRST_LIMIT, _LAST_LIMIT = 2.0**-8, 0.9
"""Between these shares of the limit from above, the one from below rises."""


class NearestProblem(NamedTuple):
    model: Model
    outcome: Outcome
    costs: Costs
    cheapest: Int32s
    """The cheapest cell within each column. Together they keep to the size."""


def nearest_point(
    problem: NearestProblem, least: float, below: float, deadline: Deadline
) -> tuple[Int32s | None, float]:
    """The cells of the nearest row found, and a lower bound: infinite once none is nearer.

    `least` is the distance of the cheapest cells.
    """
    above, under, point = _LimitedSearch(problem), _LimitedSearch(problem), None
    if above.search.wanted[above.search.state["opponent"]]:
        return problem.cheapest, math.inf
    distance = problem.costs.distance
    beyond_all = 2 * len(problem.cheapest) * float(distance[distance < math.inf].max()) + 1
    lower, upper = least, min(NEARER * below, beyond_all)
    while lower < upper and not deadline.expired:
        search, limit = above, upper
        lagging = _WORK_FROM_ABOVE * under.work + WORK_PER_CALL < above.work
        if lagging and lower < _LAST_LIMIT * upper:
            search, limit = under, min(max(2 * lower, _FIRST_LIMIT * upper), (lower + upper) / 2)
        search.advance(limit)
        state = search.budget.state
        if state["found"]:
            point, upper = search.budget.nearest.copy(), float(state["limit"])
        if search.ended:
            lower = max(lower, float(state["limit"]))
    return point, lower if lower < upper else math.inf


class _LimitedSearch:
    """It takes no memory until it is advanced."""

    def __init__(self, problem: NearestProblem) -> None:
        self._problem = problem
        self.work, self.ended = 0, True

    def advance(self, limit: float) -> None:
        """Search for a while. Only a search that has ended can raise its limit: it starts over."""
        model, search, state = self._problem.model, self.search, self.budget.state
        if self.ended:
            restart(model, search, self._problem.costs.distance < math.inf)
        state["limit"] = limit if self.ended else min(limit, state["limit"])
        self.ended = improve(model, search, self.budget, self.work + WORK_PER_CALL)
        self.work = int(search.state["work"])

    @cached_property
    def budget(self) -> Budget:
        return new_budget(self._problem.costs, self.search.intervals)

    @cached_property
    def search(self) -> Search:
        model, outcome, costs, cheapest = self._problem
        return new_search(model, outcome, costs.distance < math.inf, cheapest)

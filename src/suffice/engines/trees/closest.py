"""The nearest row of some classes, approached from above and from below.

One search looks for ever nearer rows, and has proved the last one nearest when it ends. Until then
it bounds nothing. So if it takes long, a second search takes turns with it under rising limits,
each of which becomes a lower bound.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from suffice.engines.trees.budget import (
    DISTANCE,
    SIZE,
    Budget,
    Costs,
    bound_within,
    chosen_spending,
    close_costly_cells,
    new_budget,
    share_room,
    spending,
)
from suffice.engines.trees.lagrangian import (
    Dual,
    chosen_margin,
    keep_choice,
    restore_choice,
    weigh_moves,
)
from suffice.engines.trees.layout import NO_TEST, SplitLayout, signed
from suffice.engines.trees.region import (
    LEFT,
    Intervals,
    Restricted,
    choose,
    list_intervals,
    refresh_sides,
    restrict_trees,
)
from suffice.engines.trees.search import (
    FOUND,
    NONE,
    SEARCHING,
    WORK_PER_CALL,
    WORK_PER_REGION,
    Model,
    Search,
    fix_by_reduced_cost,
    judge,
    new_search,
    next_region,
    pick_split,
    restart,
)
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats, Int32s
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import borrowing, inlined, kernel

# JOINED
# Local search for a near row, by Glover's strategic oscillation about the edge of the budget.
#
# Inside the budget it buys margin at the best rate, and outside it gives up what it misses least.


_FIRST_PATIENCE, _LATER_PATIENCE = 20, 4
"""How many moves in a row may fail to give a nearer candidate."""
_FORKS_PASSED = 2_000_000
"""Huge models get fewer moves."""
_LEAST_SHARE = 1e-6


@kernel
def oscillate(
    layout: SplitLayout,
    restricted: Restricted,
    intervals: Intervals,
    dual: Dual,
    budget: Budget,
    point: Int32s,
    first: bool,
) -> tuple[bool, int]:
    """Whether `point` has become a candidate, as in `bound_within`, and the passes made."""
    patience = _FIRST_PATIENCE if first else _LATER_PATIENCE
    most = _LATER_PATIENCE + _FORKS_PASSED // (restricted.size.forks + 1)
    limit, found, moves, last_found, position = budget.state.limit, False, 0, 0, -1
    while True:
        lacking = restricted.size.need - chosen_margin(restricted, intervals, dual)
        distance, spare = chosen_spending(layout, intervals, budget, point)
        if lacking <= 0 and distance < limit and spare >= 0:
            limit, found, last_found = distance, True, moves
            keep_choice(intervals, dual)
        if moves == min(last_found + patience, most):
            break
        weigh_moves(restricted, intervals, dual)
        share, outside = budget.share[SIZE if spare < 0 else DISTANCE], distance >= limit
        position, to = _best_move(intervals, dual, share, lacking, outside or spare < 0, position)
        if position < 0:
            break
        choose(intervals, position, to)
        moves += 1
    if found:
        restore_choice(intervals, dual)
        chosen_spending(layout, intervals, budget, point)
    return found, 2 * moves + 1


@inlined
def _best_move(
    intervals: Intervals, dual: Dual, share: Floats, lacking: float, saving: bool, tabu: int
) -> tuple[int, int]:
    """The position of a column, any but `tabu`, and its new interval; -1 if there is no move."""
    highest, best_position, best = -np.inf, -1, -1
    for position in range(intervals.size.columns):
        if position == tabu:
            continue
        chosen = intervals.chosen[position]
        for interval in range(intervals.first[position], intervals.first[position + 1]):
            gain, extra = (
                dual.credit[interval] - dual.credit[chosen],
                share[interval] - share[chosen],
            )
            merit = -np.inf
            if saving and extra < 0:
                # The greatest saving that keeps the margin, or else the least loss for each share.
                merit = -extra if gain >= lacking else (max(-gain, 0.0) + 1) / extra
            elif not saving and gain > 0:
                merit = min(gain, lacking) / max(extra, _LEAST_SHARE)
            if merit > highest:
                highest, best_position, best = merit, signed(position), signed(interval)
    return best_position, best


# JOINED
# The search within a budget, whose limit on the distance falls with each row that it finds.


NEARER = 1 - 1e-9
"""A row counts as nearer below this share of a distance; sums of costs err by far less."""


@borrowing
def improve(model: Model, search: Search, budget: Budget, until: int) -> bool:
    """Search on until no row is left within the budget, or `until` work is done. True if none."""
    budget.state.found = False
    while search.state.turn < len(search.rivals):
        if search.state.work >= until:
            return False
        status, test, side = _visit(model, search, budget)
        if status == FOUND:
            budget.state.found = True
            budget.state.limit = NEARER * spending(model.layout, budget, search.point)[0]
            for column in range(len(search.point)):
                budget.nearest[column] = search.point[column]
        else:
            next_region(model.layout, search, status, test, side)
    return True


@inlined
def _visit(model: Model, search: Search, budget: Budget) -> tuple[int, int, int]:
    """As in `search`, but of the rows within the budget."""
    layout, scaled, state, point = model.layout, model.scaled, search.state, search.point
    region, restricted, intervals = search.region, search.restricted, search.intervals
    dual, scratch, first = search.dual, search.scratch, state.depth == 0
    state.work += len(region.open) + WORK_PER_REGION
    if not close_costly_cells(layout, region, budget):
        return NONE, NO_TEST, LEFT
    refresh_sides(layout, region)
    rival = search.rivals[state.turn]
    hopeful = restrict_trees(layout, scaled, region, restricted, rival, state.opponent)
    state.work += 2 * restricted.size.visited
    if not hopeful:
        return NONE, NO_TEST, LEFT
    list_intervals(layout, region, restricted, intervals, point)
    share_room(layout, region, intervals, budget)
    n_slots = restricted.size.roots + 2 * restricted.size.forks
    for slot in range(n_slots):
        dual.actual[slot] = restricted.margin[slot]
    found, passes = oscillate(layout, restricted, intervals, dual, budget, point, first)
    slack, more = 0.0, 0
    if not found:
        found, slack, more = bound_within(
            layout, restricted, intervals, dual, budget, point, scaled.ceiling, first
        )
    state.work += (passes + more) * (n_slots + len(point))
    if found:
        status, test = judge(model, search, rival)
        return status, test, LEFT
    if slack < 0 or not fix_by_reduced_cost(
        layout, region, restricted, intervals, dual, scratch, slack
    ):
        return NONE, NO_TEST, LEFT
    refresh_sides(layout, region)
    test, side = pick_split(region, restricted, intervals, dual, scratch)
    return SEARCHING, test, side


# JOINED
# The nearest row of some classes, approached from above and from below.
#
# One search looks for ever nearer rows, and has proved the last one nearest when it ends. Until then
# it bounds nothing. So if it takes long, a second search takes turns with it under rising limits,
# each of which becomes a lower bound.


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

"""The nearest row of a wanted class, by budgeted search.

A budgeted search is the branch and bound of `search` with a limit on the distance. Each row that it
finds lowers the limit, so the last is proved nearest when the search ends. Until then it gives no
lower bound. So if it takes long, a second search takes turns with it, under rising limits: each
limit that it refutes is a lower bound. And `annealing` looks for nearer rows, since a proof under a
tight limit is far shorter than one under a loose limit.
"""

import math
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from suffice.engines.trees.annealing import Annealer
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
    BOTH,
    LEFT,
    RIGHT,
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
    WORK_PER_CALL,
    WORK_PER_REGION,
    Model,
    Search,
    conclude,
    metered,
    new_search,
    next_region,
    restart,
    split_score,
)
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats, Int32s
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import borrowing, inlined, kernel

_FIRST_PATIENCE, _LATER_PATIENCE = 20, 4
"""How many consecutive moves of the local search may fail to give a nearer candidate."""
_FORKS_PASSED = 2_000_000
"""Huge models get fewer moves."""
_MOST_FORKS = 2_000
"""In a larger region below the root, the local search seldom repays its cost."""
_LEAST_SHARE = 1e-6

_NEARER = 1 - 1e-9
"""A row counts as nearer below this fraction of a distance; sums of costs err by far less."""

_WORK_FROM_ABOVE = 3
"""The work that goes to the upper bound, for each unit that goes to the lower."""
_FIRST_LIMIT, _LAST_LIMIT = 2.0**-8, 0.9
"""The range of the second search's limit, as fractions of the upper bound."""
_LOOSE, _SHARE_FROM_ABOVE = 0.25, 0.8
"""Above this fraction, the second search waits until the first has had this share of the time."""
_STALE = 0.8


class NearestProblem(NamedTuple):
    model: Model
    outcome: Outcome
    costs: Costs
    cheapest: Int32s
    """The cheapest cell within each column. Together they respect the limit on features."""


def nearest_point(
    problem: NearestProblem, least: float, below: float, deadline: Deadline
) -> tuple[Int32s | None, float]:
    """The cells of the nearest row found, and a lower bound: infinite once none is nearer.

    `least` is the distance of the cheapest cells, and only rows nearer than `below` count.
    """
    above, under, point = _BudgetedSearch(problem), _BudgetedSearch(problem), None
    if above.search.wanted[above.search.state["opponent"]]:
        return problem.cheapest, math.inf
    distance = problem.costs.distance
    beyond_all = 2 * len(problem.cheapest) * float(distance[distance < math.inf].max()) + 1
    lower, upper = least, min(_NEARER * below, beyond_all)
    proving = cache(partial(deadline.share, _SHARE_FROM_ABOVE))
    while lower < upper and not deadline.expired:
        search, limit = above, upper
        lagging = _WORK_FROM_ABOVE * under.work + WORK_PER_CALL < above.work
        if lagging and lower < (_LAST_LIMIT if proving().expired else _LOOSE) * upper:
            search, limit = under, min(max(2 * lower, _FIRST_LIMIT * upper), (lower + upper) / 2)
        search.advance(limit, deadline)
        if search is above:
            above.anneal(deadline)
        state = search.budget.state
        if state["found"]:
            point, upper = search.budget.nearest.copy(), float(state["limit"])
        if search.ended:
            lower = max(lower, float(state["limit"]))
    return point, lower if lower < upper else math.inf


class _BudgetedSearch:
    """A search with its budget. Their buffers are allocated when it is first advanced."""

    def __init__(self, problem: NearestProblem) -> None:
        self._problem, self._first_limit = problem, math.inf
        self._annealer: Annealer | None = None
        self.work, self.ended = 0, True

    def advance(self, limit: float, deadline: Deadline) -> None:
        """Search for a while. Only a search that has ended can raise its limit: it starts over.

        So does one whose limit has fallen far, since its first branches were chosen for another.
        """
        model, search, budget = self._problem.model, self.search, self.budget
        limit = budget.state["limit"] = limit if self.ended else min(limit, budget.state["limit"])
        if self.ended or limit < _STALE * self._first_limit:
            turn, self._first_limit = 0 if self.ended else search.state["turn"], limit
            restart(model, search, self._problem.costs.distance < math.inf)
            search.state["turn"] = turn
        self._annealer = self._annealer or Annealer(model, search, budget)
        with metered(search, deadline, WORK_PER_CALL) as until:
            self.ended = _advance_within(model, search, budget, until)
        self.work = int(search.state["work"])

    def anneal(self, deadline: Deadline) -> None:
        if self.ended or self._annealer is None or (point := self._annealer.find(deadline)) is None:
            return
        budget = self.budget
        distance, spare = spending(self._problem.model.layout, budget, point)
        if distance < budget.state["limit"] and spare >= 0:
            budget.state["found"], budget.state["limit"] = True, _NEARER * distance
            budget.nearest[:] = point

    @cached_property
    def budget(self) -> Budget:
        return new_budget(self._problem.costs, self.search.intervals)

    @cached_property
    def search(self) -> Search:
        model, outcome, costs, cheapest = self._problem
        return new_search(model, outcome, costs.distance < math.inf, cheapest)


@borrowing
def _advance_within(model: Model, search: Search, budget: Budget, until: int) -> bool:
    """Resume until the work reaches `until`. True if no row is left within the budget."""
    budget.state.found = False
    while search.state.turn < len(search.rivals):
        if search.state.work >= until:
            return False
        status, test, side = _visit(model, search, budget)
        if status == FOUND:
            budget.state.found = True
            budget.state.limit = _NEARER * spending(model.layout, budget, search.point)[0]
            for column in range(len(search.point)):
                budget.nearest[column] = search.point[column]
        else:
            next_region(model.layout, search, status, test, side)
    return True


@inlined
def _visit(model: Model, search: Search, budget: Budget) -> tuple[int, int, int]:
    """As `search._visit`, for the rows within the budget."""
    layout, scaled, state, point = model.layout, model.scaled, search.state, search.point
    region, restricted, intervals = search.region, search.restricted, search.intervals
    dual, first = search.dual, state.depth == 0
    state.work += len(region.open) + WORK_PER_REGION
    if not close_costly_cells(layout, region, budget):
        return NONE, NO_TEST, LEFT
    refresh_sides(layout, region)
    rival = search.rivals[state.turn]
    feasible = restrict_trees(layout, scaled, region, restricted, rival, state.opponent)
    state.work += 2 * restricted.size.visited
    if not feasible:
        return NONE, NO_TEST, LEFT
    list_intervals(layout, region, restricted, intervals, point)
    share_room(layout, region, intervals, budget)
    n_slots = restricted.size.roots + 2 * restricted.size.forks
    for slot in range(n_slots):
        dual.actual[slot] = restricted.margin[slot]
    found, passes, slack, more = False, 0, 0.0, 0
    if first or restricted.size.forks < _MOST_FORKS:
        found, passes = _oscillate(layout, restricted, intervals, dual, budget, point, first)
    if not found:
        found, slack, more = bound_within(
            layout, restricted, intervals, dual, budget, point, scaled.ceiling, first
        )
    state.work += (passes + more) * (n_slots + len(point))
    status, test, side = conclude(model, search, found, slack)
    if not found and test != NO_TEST:
        test, side = central_split(search, layout.test_column[test])
    return status, test, side


@kernel
def central_split(search: Search, column: int) -> tuple[int, int]:
    """After `pick_split`, a test of its column that also divides the column's score evenly.

    Under a budget, the test of the highest score lies close to the row, and cuts off little.
    """
    intervals, scratch, position = search.intervals, search.scratch, 0
    while intervals.column[position] != column:
        position += 1
    first, end = intervals.first[position], intervals.first[position + 1]
    visits = total = passed = most = 0.0
    for interval in range(first, end):
        visits += search.dual.visits[interval]
    for interval in range(first + 1, end):
        total += split_score(scratch, intervals.test[interval], visits)
    best = NO_TEST
    for interval in range(first + 1, end):
        test = signed(intervals.test[interval])
        score = split_score(scratch, test, visits)
        above, passed = (passed + score / 2) / total, passed + score
        if score * above * (1 - above) > most and search.region.sides[test] == BOTH:
            best, most = test, score * above * (1 - above)
    return best, LEFT if 2 * scratch.leftward[best] > visits else RIGHT


@kernel
def _oscillate(
    layout: SplitLayout,
    restricted: Restricted,
    intervals: Intervals,
    dual: Dual,
    budget: Budget,
    point: Int32s,
    first: bool,
) -> tuple[bool, int]:
    """Local search across the boundary of the budget (Glover's strategic oscillation).

    Inside the budget it makes the move that gains most margin for its cost; outside, the one that
    saves most for the margin lost. Returns whether `point` is now a candidate, and the passes made.
    """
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
        position, to = best_move(intervals, dual, share, lacking, outside or spare < 0, position)
        if position < 0:
            break
        choose(intervals, position, to)
        moves += 1
    if found:
        restore_choice(intervals, dual)
        chosen_spending(layout, intervals, budget, point)
    return found, 2 * moves + 1


@inlined
def best_move(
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

"""The search within a budget, whose limit on the distance falls with each row that it finds."""

from suffice.oracles.ensemble.branching import fix_by_reduced_cost, pick_split
from suffice.oracles.ensemble.budget import Budget, close_costly_cells, share_room, spending
from suffice.oracles.ensemble.intervals import list_intervals
from suffice.oracles.ensemble.layout import NO_TEST
from suffice.oracles.ensemble.oscillation import oscillate
from suffice.oracles.ensemble.pricing import bound_within
from suffice.oracles.ensemble.region import LEFT, refresh_sides
from suffice.oracles.ensemble.restricted import restrict_trees
from suffice.oracles.ensemble.search import (
    FOUND,
    NONE,
    SEARCHING,
    WORK_PER_REGION,
    Model,
    Search,
    judge,
    next_region,
)
from suffice.runtime.jit import borrowing, inlined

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

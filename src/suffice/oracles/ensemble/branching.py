"""What follows from a bound that fails to close a region: reduced-cost fixing, and a split."""

from suffice.oracles.ensemble.intervals import Intervals
from suffice.oracles.ensemble.lagrangian import Dual
from suffice.oracles.ensemble.layout import NO_TEST, SplitLayout, signed
from suffice.oracles.ensemble.region import (
    BOTH,
    LEFT,
    RIGHT,
    Subgrid,
    close_cell,
    declare_dead,
    keep_side,
)
from suffice.oracles.ensemble.restricted import Restricted
from suffice.oracles.ensemble.scratch import Scratch
from suffice.runtime.jit import inlined, kernel

_LEAST_WAVERING = 0.05


@kernel
def fix_by_reduced_cost(
    layout: SplitLayout,
    region: Subgrid,
    restricted: Restricted,
    intervals: Intervals,
    dual: Dual,
    scratch: Scratch,
    slack: float,
) -> bool:
    """Remove what would lower the last bound by more than `slack`. False if all goes."""
    _close_intervals(layout, region, intervals, dual, slack)
    spare, forced, n_roots = scratch.spare, scratch.forced, restricted.size.roots
    for root in range(n_roots):
        spare[root], forced[root] = slack, True
    for fork in range(restricted.size.forks):
        left, slot = n_roots + 2 * fork, restricted.slot[fork]
        for child in (left, left + 1):
            loss = dual.net[slot] - (dual.net[child] - dual.multiplier[child])
            spare[child], forced[child] = spare[slot] - loss, False
        if spare[slot] < 0 or min(spare[left], spare[left + 1]) >= 0:
            continue
        side = LEFT if spare[left] >= 0 else RIGHT
        if not forced[slot]:
            declare_dead(region, layout.children[2 * restricted.node[fork] + 1 - side])
        elif keep_side(layout, region, signed(restricted.test[fork]), side):
            forced[left + side] = True
        else:
            return False
    return True


@inlined
def _close_intervals(
    layout: SplitLayout, region: Subgrid, intervals: Intervals, dual: Dual, slack: float
) -> None:
    for position in range(intervals.size.columns):
        column, first = intervals.column[position], intervals.first[position]
        least = dual.credit[intervals.chosen[position]] - slack
        floor = layout.first_cell[column]
        for interval in range(intervals.first[position + 1] - 1, first - 1, -1):
            if dual.credit[interval] < least:
                for cell in range(floor, intervals.top[interval] + 1):
                    close_cell(region, column, cell)
            floor = intervals.top[interval] + 1


@kernel
def pick_split(
    region: Subgrid, restricted: Restricted, intervals: Intervals, dual: Dual, scratch: Scratch
) -> tuple[int, int]:
    """The test to split on and the side to try first; `NO_TEST` if none is open any longer.

    A test scores by its multipliers and by how evenly its column wavered between its sides. The
    column with the highest total is split at its best test.
    """
    stake, leftward = scratch.stake, scratch.leftward
    for fork in range(restricted.size.forks):
        stake[restricted.test[fork]] = leftward[restricted.test[fork]] = 0.0
    for fork in range(restricted.size.forks):
        left, test = restricted.size.roots + 2 * fork, restricted.test[fork]
        stake[test] += dual.multiplier[left] + dual.multiplier[left + 1] + 1
    split, side, most = NO_TEST, LEFT, 0.0
    for column in range(intervals.size.columns):
        first, end = intervals.first[column], intervals.first[column + 1]
        visits = dual.visits[first]
        for interval in range(end - 1, first, -1):
            visits += dual.visits[interval]
            below = visits - dual.visits[first]
            leftward[intervals.test[interval]] += intervals.sign[interval] * below
        total, best, best_score = 0.0, NO_TEST, 0.0
        for interval in range(first + 1, end):
            test = signed(intervals.test[interval])
            share = leftward[test] / visits
            score = stake[test] * (share * (1 - share) + _LEAST_WAVERING)
            total += score
            if score > best_score and region.sides[test] == BOTH:
                best, best_score = test, score
        if best != NO_TEST and total > most:
            split, most = best, total
            side = LEFT if 2 * leftward[best] > visits else RIGHT
    return split, side

"""What follows from prices that fail to close a region: parts to rule out, and where to split."""

from __future__ import annotations

from suffice.oracles.ensemble.layout import NO_TEST, Layout, signed
from suffice.oracles.ensemble.options import Options
from suffice.oracles.ensemble.prices import Market, clear_pulls
from suffice.oracles.ensemble.region import (
    BOTH,
    LEFT,
    RIGHT,
    Region,
    close_cell,
    declare_dead,
    restrict,
)
from suffice.oracles.ensemble.residual import Residual
from suffice.runtime.jit import inlined, kernel

_LEAST_WAVERING = 0.05


@kernel
def rule_out(
    layout: Layout,
    region: Region,
    residual: Residual,
    options: Options,
    market: Market,
    slack: float,
) -> bool:
    """Remove what would lower the last trade's bound by more than `slack`. False if all goes."""
    _close_options(layout, region, options, market, slack)
    # What each slot has left of the slack, and whether every counterexample passes through it.
    spare, forced, n_roots = market.flow, market.drift, residual.size.roots
    for root in range(n_roots):
        spare[root], forced[root] = slack, 1.0
    for fork in range(residual.size.forks):
        left, slot = n_roots + 2 * fork, residual.slot[fork]
        for child in (left, left + 1):
            loss = market.net[slot] - (market.net[child] - market.price[child])
            spare[child], forced[child] = spare[slot] - loss, 0.0
        if spare[slot] < 0 or min(spare[left], spare[left + 1]) >= 0:
            continue
        side = LEFT if spare[left] >= 0 else RIGHT
        if not forced[slot]:
            declare_dead(region, layout.children[2 * residual.node[fork] + 1 - side])
        elif restrict(layout, region, signed(residual.test[fork]), side):
            forced[left + side] = 1.0
        else:
            return False
    return True


@inlined
def _close_options(
    layout: Layout, region: Region, options: Options, market: Market, slack: float
) -> None:
    for position in range(options.size.columns):
        column, first = options.column[position], options.first[position]
        least = market.worth[options.chosen[position]] - slack
        floor = layout.first_cell[column]
        for option in range(options.first[position + 1] - 1, first - 1, -1):
            if market.worth[option] < least:
                for cell in range(floor, options.top[option] + 1):
                    close_cell(region, column, cell)
            floor = options.top[option] + 1


@kernel
def pick_split(
    region: Region, residual: Residual, options: Options, market: Market
) -> tuple[int, int]:
    """The test to split on and the side to try first; `NO_TEST` if none is open any longer.

    A test scores by its prices and by how evenly its column wavered between its sides. The
    column with the highest total is split at its best test.
    """
    stake, leftward = market.pull, region.counts
    clear_pulls(residual, market)
    for fork in range(residual.size.forks):
        left, test = residual.size.roots + 2 * fork, residual.test[fork]
        stake[test] += market.price[left] + market.price[left + 1] + 1
        leftward[test] = 0.0
    split, side, most = NO_TEST, LEFT, 0.0
    for column in range(options.size.columns):
        first, end = options.first[column], options.first[column + 1]
        visits = market.visits[first]
        for option in range(end - 1, first, -1):
            visits += market.visits[option]
            leftward[options.test[option]] += options.sign[option] * (visits - market.visits[first])
        total, best, best_score = 0.0, NO_TEST, 0.0
        for option in range(first + 1, end):
            test = signed(options.test[option])
            share = leftward[test] / visits
            score = stake[test] * (share * (1 - share) + _LEAST_WAVERING)
            total += score
            if score > best_score and region.sides[test] == BOTH:
                best, best_score = test, score
        if best != NO_TEST and total > most:
            split, most = best, total
            side = LEFT if 2 * leftward[best] > visits else RIGHT
    return split, side

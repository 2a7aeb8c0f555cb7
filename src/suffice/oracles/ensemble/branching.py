"""What follows from prices that fail to close a region: parts to rule out, and where to split."""

from __future__ import annotations

import numpy as np

from suffice.oracles.ensemble.layout import Layout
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
from suffice.oracles.ensemble.residual import Options, Residual
from suffice.runtime.arrays import Floats
from suffice.runtime.jit import kernel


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
    for position in range(options.size.columns):
        column, end = options.column[position], options.first[position + 1]
        least = market.worth[options.chosen[position]] - slack
        for option in range(options.first[position], end):
            if -np.inf < market.worth[option] < least:
                floor = (
                    options.top[option + 1] + 1 if option + 1 < end else layout.first_cell[column]
                )
                for cell in range(floor, options.top[option] + 1):
                    if region.open[cell]:
                        close_cell(region, column, cell)

    # What each slot has left of the slack, and whether every counterexample passes through it.
    spare, forced, n_roots = market.flow, market.drift, residual.size.roots
    for root in range(n_roots):
        spare[root], forced[root] = slack, 1.0
    for fork in range(residual.size.forks):
        left, slot = n_roots + 2 * fork, residual.slot[fork]
        for side in range(2):
            loss = market.net[slot] - (market.net[left + side] - market.price[left + side])
            spare[left + side], forced[left + side] = spare[slot] - loss, 0.0
        if spare[slot] < 0 or min(spare[left], spare[left + 1]) >= 0:
            continue
        side = LEFT if spare[left] >= 0 else RIGHT
        if forced[slot]:
            forced[left + side] = 1.0
            if not restrict(layout, region, np.int64(residual.test[fork]), side):
                return False
        else:
            child = layout.children[2 * residual.node[fork] + 1 - side]
            if not region.dead[child]:
                declare_dead(region, child)
    return True


@kernel
def pick_split(
    region: Region, residual: Residual, options: Options, market: Market, tune: Floats
) -> tuple[int, int]:
    """A dear test of the column that wavered most, and the side that it favoured."""
    stake, share = market.pull, region.counts
    clear_pulls(residual, market)
    flow = market.flow
    for root in range(residual.size.roots):
        flow[root] = 1.0
    for fork in range(residual.size.forks):
        left, test = residual.size.roots + 2 * fork, residual.test[fork]
        flow[left] = flow[left + 1] = flow[residual.slot[fork]] * tune[8]
        stake[test] += (market.price[left] + market.price[left + 1] + 1) * flow[residual.slot[fork]]
        share[test] = 0.0
    split, side, most = np.int64(residual.test[0]), LEFT, -1.0
    for column in range(options.size.columns):
        first, end = options.first[column], options.first[column + 1]
        visits = 0.0
        for option in range(end - 1, first - 1, -1):
            visits += market.visits[option]
            share[options.test[option]] += options.sign[option] * visits
        total, best, best_score = 0.0, 0, -1.0
        for option in range(first + 1, end):
            test = options.test[option]
            wavering = share[test] * (visits - share[test]) / (visits * visits) + tune[9]
            total += stake[test] * wavering
            score = stake[test] ** tune[10] * wavering
            if score > best_score and region.sides[test] == BOTH:
                best, best_score = test, score
        if best_score >= 0 and total > most:
            split, most = best, total
            side = LEFT if 2 * share[best] > visits else RIGHT
    return split, side

"""Estimates how much freeing each column would help a rival, so that the harmless go first.

Suppose that each column is free with some chance, and that a tree takes the better branch at a
free column. The rival's expected lead is then smooth in those chances, and its slope is a
column's harm. A few rounds move the chances towards the most columns that the lead can afford,
so that the slopes are those at the edge of a small reason.
"""

from __future__ import annotations

import numpy as np

from suffice.oracles.ensemble.layout import Layout, unsigned
from suffice.oracles.ensemble.options import Options, list_options
from suffice.oracles.ensemble.prices import Market
from suffice.oracles.ensemble.region import refresh_sides
from suffice.oracles.ensemble.residual import Residual, gather
from suffice.oracles.ensemble.search import Model, Search
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.jit import borrowing, kernel

_ROUNDS = 6
_PACE = 0.6
_FORKS_PASSED = 500_000
"""Huge models get fewer rounds, or the order would cost more than the search."""


@borrowing
def weigh_columns(
    model: Model,
    search: Search,
    rival: int,
    home: Int32s,
    free: Bools,
    chance: Floats,
    harm: Floats,
) -> None:
    """Set each column's `harm`, where 1 is about what can be afforded. `chance` is scratch."""
    layout, region, residual = model.layout, search.region, search.residual
    options, market = search.options, search.market
    refresh_sides(layout, region)
    gather(layout, model.margin, region, residual, rival, search.state.opponent)
    list_options(layout, region, residual, options, home)
    affordable = 1.0
    for column in range(len(free)):
        chance[column] = 1.0 if free[column] else 0.5
    for _ in range(max(1, min(_ROUNDS, _FORKS_PASSED // (residual.size.forks + 1)))):
        budget = residual.size.need - _slopes(layout, residual, options, market, chance, harm)
        for column in range(len(free)):
            harm[column] *= not free[column]
            budget += chance[column] * harm[column]
        affordable = _affordable(harm, budget)
        for column in range(len(free)):
            chance[column] += _PACE * (_chance(harm[column], affordable) - chance[column])
    for column in range(len(free)):
        harm[column] /= affordable


@kernel
def _chance(harm: float, affordable: float) -> float:
    return 1 / (1 + (harm / affordable) ** 3)


@kernel
def _affordable(harm: Floats, budget: float) -> float:
    """The level of harm below which the columns together use up the budget, by bisection."""
    high = 1.0
    for value in harm:
        high = max(high, value)
    low = high / 256
    for _ in range(7):
        middle, spent = np.sqrt(low * high), 0.0
        for value in harm:
            spent += value * (value < middle)
        low, high = (middle, high) if spent <= budget else (low, middle)
    return high


@kernel
def _slopes(
    layout: Layout,
    residual: Residual,
    options: Options,
    market: Market,
    chance: Floats,
    harm: Floats,
) -> float:
    """Set `harm` to the slopes of the expected lead, and return that lead."""
    value, flow, n_roots = market.actual, market.flow, residual.size.roots
    for slot in range(n_roots + 2 * residual.size.forks):
        value[slot], flow[slot] = residual.lead[slot], 1.0
    for column in range(len(harm)):
        harm[column] = 0.0
    for back in range(residual.size.forks):
        fork = unsigned(residual.size.forks - 1 - back)
        test, left = residual.test[fork], n_roots + 2 * fork
        right = options.left[test] == 0
        own, other = value[left + right], value[left + (not right)]
        value[residual.slot[fork]] = own + chance[layout.test_column[test]] * max(other - own, 0.0)
    for fork in range(residual.size.forks):
        test, left = residual.test[fork], n_roots + 2 * fork
        right, column = options.left[test] == 0, layout.test_column[test]
        gain, arriving = value[left + (not right)] - value[left + right], flow[residual.slot[fork]]
        leaving = arriving * chance[column] * (gain > 0)
        flow[left + right], flow[left + (not right)] = arriving - leaving, leaving
        harm[column] += arriving * max(gain, 0.0)
    lead = 0.0
    for root in range(n_roots):
        lead += value[root]
    return lead

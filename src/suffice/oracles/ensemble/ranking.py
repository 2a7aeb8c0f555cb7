"""Estimates how much freeing each column would help a rival, so that the weakest go first.

Suppose that each column is free with some chance, and that a tree takes the better branch at a
free column. The rival's expected margin is then smooth in those chances, and its slope is a
column's impact. A few rounds move the chances towards the most columns that the margin can afford,
so that the slopes are those at the edge of a small reason.
"""

import numpy as np

from suffice.oracles.ensemble.intervals import list_intervals
from suffice.oracles.ensemble.layout import SplitLayout, unsigned
from suffice.oracles.ensemble.region import refresh_sides
from suffice.oracles.ensemble.restricted import restrict_trees
from suffice.oracles.ensemble.search import Model, Search
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.jit import borrowing, kernel

_ROUNDS = 6
_RATE = 0.6
_BISECTIONS = 7
_FORKS_PASSED = 500_000
"""Huge models get fewer rounds, or the order would cost more than the search."""


@borrowing
def weigh_columns(
    model: Model, search: Search, rival: int, origin: Int32s, free: Bools, impact: Floats
) -> None:
    """Set each column's `impact`, where 1 is about what can be afforded."""
    layout, region, restricted = model.layout, search.region, search.restricted
    refresh_sides(layout, region)
    restrict_trees(layout, model.scaled, region, restricted, rival, search.state.opponent)
    list_intervals(layout, region, restricted, search.intervals, origin)
    chance, affordable = search.scratch.chance, 1.0
    for column in range(len(free)):
        chance[column] = 1.0 if free[column] else 0.5
    for _ in range(max(1, min(_ROUNDS, _FORKS_PASSED // (restricted.size.forks + 1)))):
        allowance = restricted.size.need - _slopes(layout, search, chance, impact)
        for column in range(len(free)):
            impact[column] *= not free[column]
            allowance += chance[column] * impact[column]
        affordable = _affordable(impact, allowance)
        for column in range(len(free)):
            chance[column] += _RATE * (_chance(impact[column], affordable) - chance[column])
    for column in range(len(free)):
        impact[column] /= affordable


@kernel
def _chance(impact: float, affordable: float) -> float:
    return 1 / (1 + (impact / affordable) ** 3)


@kernel
def _affordable(impact: Floats, allowance: float) -> float:
    """The level of impact below which the columns together use up the allowance, by bisection."""
    high = 1.0
    for value in impact:
        high = max(high, value)
    low = high / 256
    for _ in range(_BISECTIONS):
        middle, spent = np.sqrt(low * high), 0.0
        for value in impact:
            spent += value * (value < middle)
        low, high = (middle, high) if spent <= allowance else (low, middle)
    return high


@kernel
def _slopes(layout: SplitLayout, search: Search, chance: Floats, impact: Floats) -> float:
    """Set `impact` to the slopes of the expected margin, and return that margin."""
    restricted, intervals = search.restricted, search.intervals
    value, flow, n_roots = search.scratch.expected, search.dual.flow, restricted.size.roots
    for slot in range(n_roots + 2 * restricted.size.forks):
        value[slot], flow[slot] = restricted.margin[slot], 1.0
    for column in range(len(impact)):
        impact[column] = 0.0
    for back in range(restricted.size.forks):
        fork = unsigned(restricted.size.forks - 1 - back)
        test, left = restricted.test[fork], n_roots + 2 * fork
        right = intervals.left[test] == 0
        own, other = value[left + right], value[left + (not right)]
        gain = max(other - own, 0.0)
        value[restricted.slot[fork]] = own + chance[layout.test_column[test]] * gain
    for fork in range(restricted.size.forks):
        test, left = restricted.test[fork], n_roots + 2 * fork
        right, column = intervals.left[test] == 0, layout.test_column[test]
        gain = value[left + (not right)] - value[left + right]
        arriving = flow[restricted.slot[fork]]
        leaving = arriving * chance[column] * (gain > 0)
        flow[left + right], flow[left + (not right)] = arriving - leaving, leaving
        impact[column] += arriving * max(gain, 0.0)
    margin = 0.0
    for root in range(n_roots):
        margin += value[root]
    return margin

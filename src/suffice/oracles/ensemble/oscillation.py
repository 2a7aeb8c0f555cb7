"""Local search for a near row, by Glover's strategic oscillation about the edge of the budget.

Inside the budget it buys margin at the best rate, and outside it gives up what it misses least.
"""

import numpy as np

from suffice.oracles.ensemble.budget import DISTANCE, SIZE, Budget, chosen_spending
from suffice.oracles.ensemble.intervals import Intervals, choose
from suffice.oracles.ensemble.lagrangian import Dual
from suffice.oracles.ensemble.layout import SplitLayout, signed
from suffice.oracles.ensemble.local_search import (
    chosen_margin,
    keep_choice,
    restore_choice,
    weigh_moves,
)
from suffice.oracles.ensemble.restricted import Restricted
from suffice.runtime.arrays import Floats, Int32s
from suffice.runtime.jit import inlined, kernel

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

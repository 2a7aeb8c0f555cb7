"""The Lagrangian bound within a budget: each resource has one more multiplier.

An interval is charged for its share of the room, and the bound gains what all the room is worth.
No row within the budget is charged more than that. Charges are rounded down to whole numbers, so
the bound stays exact.
"""

import numpy as np

from suffice.oracles.ensemble.budget import Budget, chosen_spending
from suffice.oracles.ensemble.intervals import Intervals
from suffice.oracles.ensemble.lagrangian import (
    Dual,
    follow_subgradient,
    load_multipliers,
    save_multipliers,
    solve_subproblems,
    update_multipliers,
)
from suffice.oracles.ensemble.layout import SplitLayout
from suffice.oracles.ensemble.restricted import Restricted
from suffice.runtime.arrays import Int32s
from suffice.runtime.jit import inlined, kernel

_FIRST_ROUNDS, _LATER_ROUNDS = 30, 20
_MOMENTUM = 0.4
_FIRST_RATE, _SLOWING = 2.0, 0.85
_OVERSHOOT = 0.3
_WEIGHT = 5.0
"""A resource's multiplier bears on all trees, so its subgradient counts this many times."""
_HIGHEST = 2.0**36
"""Above any margin, and low enough for exact sums of charges."""


@kernel
def bound_within(
    layout: SplitLayout,
    restricted: Restricted,
    intervals: Intervals,
    dual: Dual,
    budget: Budget,
    point: Int32s,
    ceiling: float,
    first: bool,
) -> tuple[bool, float, int]:
    """Whether `point` has become a candidate, the bound less the margin needed, and the passes.

    A candidate is within the budget and has the margin needed.
    """
    need, rights = restricted.size.need, load_multipliers(restricted, intervals, dual)
    for resource in range(len(budget.saved)):
        budget.multiplier[resource] = min(budget.saved[resource] * budget.room[resource], _HIGHEST)
        budget.direction[resource] = 0.0
    rounds = _FIRST_ROUNDS if first else _LATER_ROUNDS
    rate, lowest, slack, found, passes = _FIRST_RATE, np.inf, 0.0, False, 0
    for turn in range(1, rounds + 1):
        worth = _charge_intervals(intervals, budget)
        total, margin = solve_subproblems(restricted, intervals, dual, float(turn))
        slack, passes = total + rights + worth - need, passes + 2
        distance, spare = chosen_spending(layout, intervals, budget, point)
        found = margin >= need and distance < budget.state.limit and spare >= 0
        if slack < 0 or found or turn == rounds:
            break
        if slack >= lowest:
            rate *= _SLOWING
        lowest = min(lowest, slack)
        length = follow_subgradient(restricted, intervals, dual, _MOMENTUM)
        length += _follow_overspending(intervals, budget)
        step = rate * (slack + _OVERSHOOT) / max(length, 1.0)
        rights = update_multipliers(restricted, dual, step, ceiling)
        for resource in range(len(budget.saved)):
            before = budget.multiplier[resource]
            moved = before + step * _WEIGHT * budget.direction[resource]
            budget.multiplier[resource] = min(max(moved, before / 2), _HIGHEST)
    save_multipliers(restricted, dual)
    for resource in range(len(budget.saved)):
        budget.saved[resource] = budget.multiplier[resource] / budget.room[resource]
    return found, slack, passes


@inlined
def _charge_intervals(intervals: Intervals, budget: Budget) -> float:
    """Put the charges in `barred`. Returns what all the room is worth, rounded up."""
    for interval in range(intervals.first[intervals.size.columns]):
        charge = 0.0
        for resource in range(len(budget.multiplier)):
            charge += budget.multiplier[resource] * budget.share[resource, interval]
        if intervals.barred[interval] > -np.inf:
            intervals.barred[interval] = -np.floor(charge)
    worth = 0.0
    for multiplier in budget.multiplier:
        worth += multiplier
    return float(np.ceil(worth))


@inlined
def _follow_overspending(intervals: Intervals, budget: Budget) -> float:
    """Turn each resource's direction towards its subgradient. Returns their squared length."""
    length = 0.0
    for resource in range(len(budget.multiplier)):
        excess = -1.0
        for position in range(intervals.size.columns):
            excess += budget.share[resource, intervals.chosen[position]]
        direction = _MOMENTUM * budget.direction[resource] + _WEIGHT * excess
        direction *= (direction > 0) | (budget.multiplier[resource] > 1)
        budget.direction[resource] = direction
        length += direction * direction
    return length

"""The least margin that an adversary keeps, whichever columns are kept within a budget.

It is the Lagrangian dual again, on the `hybrids`. Each tree picks its lowest leaf, but is charged
for the columns that it takes to be kept or free; a fractional knapsack picks the columns to keep,
and earns those charges back. If the margin is then still enough, no reason fits the budget.
"""

from typing import NamedTuple

import numpy as np

from suffice.oracles.ensemble.hybrids import FREE, KEPT, UNDECIDED, Hybrids
from suffice.oracles.ensemble.layout import Bytes, Indices, Record, record, unsigned
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.jit import by_reference, inlined, kernel

_ROUNDS = 5
_MOMENTUM = 0.5
_FIRST_RATE, _SLOWING = 1.0, 0.7
_MEMORY = 0.93
_PRICES = record(room=np.float64, last=np.float64, following=np.float64)


@by_reference
class Interdiction(NamedTuple):
    costs: Ints
    """For each column, as are the next six."""
    status: Bytes
    worth: Floats
    """What it earns if it is kept, less what it earns if it is free."""
    rate: Floats
    """Its worth for each unit of cost."""
    taken: Floats
    """The share of it that the knapsack keeps."""
    chance: Floats
    """A running mean of that."""
    order: Indices
    """The columns, by falling rate."""
    net: Floats
    """For each slot, as is the next: the least margin under it, with the charges on the way."""
    flow: Floats
    usage: Floats
    """For each pair and side, as is the next: whether the tree's path takes such a branch."""
    direction: Floats
    prices: Record
    """The `room` in the budget, and the rates of the `last` column kept and the `following` one."""


def new_interdiction(hybrids: Hybrids, costs: Ints, status: Bytes) -> Interdiction:
    n_columns, n_slots, n_pairs = len(costs), len(hybrids.margin), len(hybrids.pair_column)
    return Interdiction(
        costs=costs,
        status=status,
        worth=np.zeros(n_columns),
        rate=np.zeros(n_columns),
        taken=np.zeros(n_columns),
        chance=np.full(n_columns, 0.5),
        order=np.arange(n_columns, dtype=np.uint32),
        net=np.empty(n_slots),
        flow=np.empty(n_slots),
        usage=np.empty(2 * n_pairs),
        direction=np.empty(2 * n_pairs),
        prices=_PRICES.copy(),
    )


@kernel
def shortfall(hybrids: Hybrids, problem: Interdiction, charges: Floats, enough: float) -> float:
    """By how much the bound stays below `enough`, after some rounds of improving the `charges`."""
    for position in range(hybrids.size.pairs):
        first = 2 * hybrids.pairs[position]
        problem.direction[first] = problem.direction[first + 1] = 0.0
    rate, lowest, lacking = _FIRST_RATE, np.inf, 0.0
    for turn in range(_ROUNDS):
        lacking = (
            enough
            - _lowest_leaves(hybrids, problem, charges)
            + _knapsack(hybrids, problem, charges)
        )
        if lacking <= 0 or turn == _ROUNDS - 1:
            break
        if lacking >= lowest:
            rate *= _SLOWING
        lowest = min(lowest, lacking)
        length = _follow_subgradient(hybrids, problem, charges)
        step = rate * (lacking + 1) / max(length, 1.0)
        for position in range(hybrids.size.pairs):
            for at in (2 * hybrids.pairs[position], 2 * hybrids.pairs[position] + 1):
                charges[at] = max(charges[at] + step * problem.direction[at], 0.0)
    return lacking


@inlined
def _lowest_leaves(hybrids: Hybrids, problem: Interdiction, charges: Floats) -> float:
    net, n_roots, n_forks = problem.net, hybrids.size.roots, hybrids.size.forks
    for slot in range(n_roots + 2 * n_forks):
        net[slot] = hybrids.margin[slot]
    for back in range(n_forks):
        fork = unsigned(n_forks - 1 - back)
        kept, first = n_roots + 2 * fork, 2 * hybrids.pair[fork]
        net[kept] += charges[first + KEPT]
        net[kept + 1] += charges[first + FREE]
        net[hybrids.slot[fork]] = min(net[kept], net[kept + 1])
    total = 0.0
    for root in range(n_roots):
        total += net[root]
    return total


@kernel
def _knapsack(hybrids: Hybrids, problem: Interdiction, charges: Floats) -> float:
    """Keep the columns that earn most within the room. Returns what all columns earn."""
    worth, rate, order, prices, earned = (
        problem.worth,
        problem.rate,
        problem.order,
        problem.prices,
        0.0,
    )
    for column in range(len(worth)):
        worth[column] = 0.0
    for position in range(hybrids.size.pairs):
        pair = hybrids.pairs[position]
        worth[hybrids.pair_column[pair]] += charges[2 * pair + KEPT] - charges[2 * pair + FREE]
        earned += charges[2 * pair + FREE]
    for column in range(len(worth)):
        rate[column] = worth[column] / problem.costs[column] if worth[column] > 0 else 0.0
    for position in range(1, len(order)):  # The order changes little from round to round.
        column, before = order[position], position
        while before and rate[order[before - 1]] < rate[column]:
            order[before] = order[before - 1]
            before -= 1
        order[before] = column
    room, prices.last, prices.following = prices.room, 0.0, 0.0
    for column in order:
        taken = min(1.0, room / problem.costs[column]) if rate[column] > 0 else 0.0
        room = max(room - problem.costs[column], 0.0) if rate[column] > 0 else room
        earned += taken * worth[column]
        if taken > 0 and room == 0:
            prices.last = rate[column]
        if taken < 1:
            prices.following = max(prices.following, rate[column])
        problem.taken[column] = taken
        if problem.status[column] == UNDECIDED:
            problem.chance[column] += (1 - _MEMORY) * (taken - problem.chance[column])
    return earned


@inlined
def _follow_subgradient(hybrids: Hybrids, problem: Interdiction, charges: Floats) -> float:
    """Turn the direction towards the last subgradient. Returns its squared length."""
    net, flow, usage, n_roots = problem.net, problem.flow, problem.usage, hybrids.size.roots
    for position in range(hybrids.size.pairs):
        usage[2 * hybrids.pairs[position]] = usage[2 * hybrids.pairs[position] + 1] = 0.0
    for root in range(n_roots):
        flow[root] = 1.0
    for fork in range(hybrids.size.forks):
        kept, first, arriving = n_roots + 2 * fork, 2 * hybrids.pair[fork], flow[hybrids.slot[fork]]
        flow[kept] = arriving * (net[kept] < net[kept + 1])
        flow[kept + 1] = arriving - flow[kept]
        usage[first + KEPT] += flow[kept]
        usage[first + FREE] += flow[kept + 1]
    length = 0.0
    for position in range(hybrids.size.pairs):
        pair = hybrids.pairs[position]
        taken = problem.taken[hybrids.pair_column[pair]]
        for at, share in ((2 * pair + KEPT, taken), (2 * pair + FREE, 1 - taken)):
            direction = _MOMENTUM * problem.direction[at] + usage[at] - share
            direction *= (direction > 0) | (charges[at] > 0)
            problem.direction[at] = direction
            length += direction * direction
    return length

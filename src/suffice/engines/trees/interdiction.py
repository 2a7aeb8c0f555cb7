"""The bound for a minimum reason: can any set of columns within a budget stop an adversary?

It is an interdiction problem. We choose columns to keep at the explained row's values, and the
adversary sets the others to raise a rival's margin. Fix one row for the adversary. Each choice of
ours then gives a *hybrid* of the two rows, and the least margin over all hybrids is a lower bound
on what the adversary achieves. If that is enough for the rival to win, no reason fits the budget.

The least margin is in turn bounded by Lagrangian relaxation. Each tree picks its lowest leaf, but
is charged a multiplier for each column that it takes to be kept or free. A fractional knapsack
picks the columns to keep, and earns those charges back.
"""

from typing import NamedTuple

import numpy as np

from suffice.engines.trees.lagrangian import Dual, best_interval, clear_gains
from suffice.engines.trees.layout import (
    Bytes,
    Indices,
    Record,
    SplitLayout,
    indices,
    record,
    signed,
    unsigned,
)
from suffice.engines.trees.region import Intervals, Restricted, choose
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import by_reference, inlined, kernel

KEPT, FREE, UNDECIDED = 0, 1, 2
_UNREACHED = -1
_SIZE = record(roots=np.uint32, forks=np.uint32, pairs=np.uint32)

_ROUNDS = 5
_MOMENTUM = 0.5
_FIRST_RATE, _SLOWING = 1.0, 0.7
_MEMORY = 0.93
_PRICES = record(room=np.float64, last=np.float64, following=np.float64)


@by_reference
class Hybrids(NamedTuple):
    """The trees, contracted to the forks at which the two rows part on an undecided column.

    Slots are as in `Restricted`. A fork's `KEPT` branch comes first, and then its `FREE` one. A
    *pair* is a tree with a column that it tests, and has a multiplier for each of the two sides.
    """

    own_left: Floats
    """For each test: 1 if the row goes left, else 0."""
    pair_of: Indices
    """For each node of the model, its pair."""
    pair_column: Indices
    """For each pair, as is the next."""
    listed: Bools
    """Whether it is among `pairs`; all false between calls."""
    pairs: Indices
    """Those that have a fork, and a spare entry: each is written before it is known to be new."""
    slot: Indices
    """For each fork, as is the next."""
    pair: Indices
    margin: Floats
    """For each slot that holds a leaf."""
    place: Int32s
    """For each slot of the restricted trees, the slot here that it lies in."""
    size: Record


def _pairs_of(layout: SplitLayout) -> tuple[Indices, Indices]:
    """For each node its pair, and for each pair its column."""
    n_columns, n_nodes = len(layout.first_cell) - 1, len(layout.test)
    trees = np.searchsorted(layout.roots, np.arange(n_nodes), side="right")
    keys, pair_of = np.unique(trees * n_columns + layout.test_column[layout.test], False, True)
    return pair_of.astype(np.uint32), (keys % n_columns).astype(np.uint32)


def new_hybrids(layout: SplitLayout, own_left: Bools) -> Hybrids:
    (pair_of, pair_column), n_nodes = _pairs_of(layout), len(layout.test)
    return Hybrids(
        own_left=own_left.astype(np.float64),
        pair_of=pair_of,
        pair_column=pair_column,
        listed=np.zeros(len(pair_column), dtype=np.bool_),
        pairs=indices(len(pair_column) + 1),
        slot=indices(n_nodes // 2 + 1),
        pair=indices(n_nodes // 2 + 1),
        margin=np.empty(n_nodes),
        place=np.empty(n_nodes, dtype=np.int32),
        size=_SIZE.copy(),
    )


@kernel
def list_hybrids(
    restricted: Restricted, intervals: Intervals, hybrids: Hybrids, status: Bytes
) -> None:
    """Fill `hybrids` for the adversary's row, which is that of the chosen intervals."""
    place, n_roots, n_forks, n_pairs = hybrids.place, restricted.size.roots, 0, 0
    for root in range(n_roots):
        place[root], hybrids.margin[root] = root, restricted.margin[root]
    for fork in range(restricted.size.forks):
        left, here = n_roots + 2 * fork, place[restricted.slot[fork]]
        place[left] = place[left + 1] = _UNREACHED
        if here == _UNREACHED:
            continue
        test, pair = restricted.test[fork], hybrids.pair_of[restricted.node[fork]]
        own, other = left + (hybrids.own_left[test] == 0), left + (intervals.left[test] == 0)
        side = FREE if own == other else signed(status[hybrids.pair_column[pair]])
        if side == UNDECIDED and hybrids.listed[pair]:
            side = _side_above(hybrids, n_roots, here, pair)
        if side == UNDECIDED:
            hybrids.slot[n_forks], hybrids.pair[n_forks] = here, pair
            place[own], place[other] = n_roots + 2 * n_forks + KEPT, n_roots + 2 * n_forks + FREE
            hybrids.margin[place[own]] = restricted.margin[own]
            hybrids.margin[place[other]] = restricted.margin[other]
            hybrids.pairs[n_pairs] = pair
            n_forks, n_pairs = n_forks + 1, n_pairs + (not hybrids.listed[pair])
            hybrids.listed[pair] = True
        else:
            taken = own if side == KEPT else other
            place[taken], hybrids.margin[here] = here, restricted.margin[taken]
    for position in range(n_pairs):
        hybrids.listed[hybrids.pairs[position]] = False
    hybrids.size.roots, hybrids.size.forks, hybrids.size.pairs = n_roots, n_forks, n_pairs


@inlined
def _side_above(hybrids: Hybrids, n_roots: int, slot: int, pair: int) -> int:
    """The branch that the path to a slot took at a fork on the same column, if it passed one."""
    branch = signed(slot) - n_roots
    while branch >= 0 and hybrids.pair[branch >> 1] != pair:
        branch = signed(hybrids.slot[branch >> 1]) - n_roots
    return UNDECIDED if branch < 0 else branch & 1


@kernel
def best_response(
    layout: SplitLayout,
    restricted: Restricted,
    intervals: Intervals,
    dual: Dual,
    hybrids: Hybrids,
    chance: Floats,
) -> None:
    """Move the adversary to the intervals of most expected gain.

    `chance` is the probability that each column is kept.
    """
    value, flow, n_roots = dual.actual, dual.flow, restricted.size.roots
    for slot in range(n_roots + 2 * restricted.size.forks):
        value[slot], flow[slot] = restricted.margin[slot], 1.0
    for back in range(restricted.size.forks):
        fork = unsigned(restricted.size.forks - 1 - back)
        left, share = (
            n_roots + 2 * fork,
            _leftward(layout, intervals, hybrids, chance, restricted.test[fork]),
        )
        value[restricted.slot[fork]] = share * value[left] + (1 - share) * value[left + 1]
    clear_gains(restricted, dual)
    for fork in range(restricted.size.forks):
        left, test = n_roots + 2 * fork, restricted.test[fork]
        arriving = flow[restricted.slot[fork]]
        flow[left] = arriving * _leftward(layout, intervals, hybrids, chance, test)
        flow[left + 1] = arriving - flow[left]
        dual.gain_left[test] += arriving * (value[left] - value[left + 1])
    for position in range(intervals.size.columns):
        choose(intervals, position, best_interval(intervals, dual, position))


@inlined
def _leftward(
    layout: SplitLayout, intervals: Intervals, hybrids: Hybrids, chance: Floats, test: int
) -> float:
    """The probability that a hybrid goes left at a test."""
    kept = chance[layout.test_column[test]]
    return float(kept * hybrids.own_left[test] + (1 - kept) * intervals.left[test])


@by_reference
class Interdiction(NamedTuple):
    costs: Ints
    """For each column, as are the next six."""
    status: Bytes
    worth: Floats
    """Its value in the knapsack: what it earns if kept, less what it earns if free."""
    rate: Floats
    """Its worth for each unit of cost."""
    taken: Floats
    """The fraction of it that the knapsack keeps."""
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
    """The `room` in the budget, and the rates of the `last` column kept and the `following` one.

    Those two rates are the knapsack's dual prices, from which reduced costs follow.
    """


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
    """By how much the bound is below `enough`, after subgradient steps on the `charges`."""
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
    """The trees' subproblems: the sum of their least margins, charges included."""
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
    """The columns' subproblem: keep those that earn most within the room. Gives all earnings."""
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
    """Add the projected subgradient to the direction. Returns the direction's squared norm."""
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

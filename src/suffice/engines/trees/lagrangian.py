"""Bounds on the greatest margin in a region: the Lagrangian dual above, local search below.

The relaxation drops the constraint that all trees see the same row. Each tree picks its own leaf,
but is charged a multiplier for every branch on the way; each column picks one interval, and is
credited those of the branches that it agrees with. A real row is credited at least what its trees
are charged, so the best total bounds its margin, whatever the multipliers. Subgradient steps raise
them where trees and columns disagree. This is the dual of the linear program of Misic,
"Optimization of Tree Ensembles" (2020). Multipliers are whole numbers, so the bound is exact.

The intervals that the columns pick are a row, whose margin is the primal bound.
"""

from typing import NamedTuple

import numpy as np

from suffice.engines.trees.layout import Indices, ScaledVote, SplitLayout, indices, unsigned
from suffice.engines.trees.region import Intervals, Restricted, choose
from suffice.runtime.arrays import Floats
from suffice.runtime.jit import by_reference, inlined, kernel

_MOST_PASSES = 24
_GOOD_SHARE = 0.3

_FIRST_ROUNDS, _LATER_ROUNDS = 10, 6
_MOMENTUM = 0.4
_FIRST_RATE, _SLOWING = 2.0, 0.7
_OVERSHOOT = 0.3


@by_reference
class Dual(NamedTuple):
    saved: Floats
    """For warm starts: the last multiplier of each branch, numbered as `SplitLayout.children`."""
    multiplier: Floats
    """For each slot, as are the next four: the multiplier of the branch into it."""
    direction: Floats
    """The search direction of that multiplier: its subgradients, with momentum."""
    net: Floats
    """The greatest margin under it, less the multipliers on the way down."""
    actual: Floats
    """The margin of the leaf under it that the chosen intervals reach."""
    flow: Floats
    """1 if the path that its tree picks passes through it, else 0."""
    gain_left: Floats
    """For each test, the multipliers of its left branches less those of its right ones."""
    credit: Floats
    """For each interval, what it is credited."""
    visits: Floats
    """For each interval, how often it was chosen, with later iterations weighing more."""
    kept: Indices
    """For each column, its interval in the incumbent: the best row so far."""
    move: Indices
    """For each column, the interval that local search would move it to."""


def new_dual(layout: SplitLayout, intervals: Intervals) -> Dual:
    n_nodes = len(layout.test)
    return Dual(
        saved=np.zeros(2 * n_nodes),
        multiplier=np.empty(n_nodes),
        direction=np.empty(n_nodes),
        net=np.empty(n_nodes),
        actual=np.empty(n_nodes),
        flow=np.empty(n_nodes),
        gain_left=np.zeros(len(intervals.left)),
        credit=np.empty(len(intervals.test)),
        visits=np.empty(len(intervals.test)),
        kept=indices(len(intervals.column)),
        move=indices(len(intervals.column)),
    )


@kernel
def bound_node(
    scaled: ScaledVote, restricted: Restricted, intervals: Intervals, dual: Dual, first: bool
) -> tuple[float, float, int]:
    """The incumbent's margin, the slack, and the passes made over the trees.

    The slack is the dual bound less the margin needed, so a negative one prunes the region. The
    root of a search, `first`, gets more effort, since it is most often the only region.
    """
    need, margin, passes = restricted.size.need, -np.inf, 0
    for slot in range(restricted.size.roots + 2 * restricted.size.forks):
        dual.actual[slot] = restricted.margin[slot]
    if first:
        margin, passes = local_search(restricted, intervals, dual)
        if margin >= need:
            return margin, 0.0, passes
    rights = load_multipliers(restricted, intervals, dual)
    rounds = _FIRST_ROUNDS if first else _LATER_ROUNDS
    rate, lowest, slack = _FIRST_RATE, np.inf, 0.0
    for turn in range(1, rounds + 1):
        total, reached = solve_subproblems(restricted, intervals, dual, float(turn))
        slack, passes = total + rights - need, passes + 2
        if reached > margin:
            margin = reached
            keep_choice(intervals, dual)
        if slack < 0 or margin >= need or turn == rounds:
            break
        if slack >= lowest:
            rate *= _SLOWING
        lowest = min(lowest, slack)
        # Polyak's step, aimed a little below the margin needed so as to get past it.
        length = follow_subgradient(restricted, intervals, dual, _MOMENTUM)
        step = rate * (slack + _OVERSHOOT) / max(length, 1.0)
        rights = update_multipliers(restricted, dual, step, scaled.ceiling)
    save_multipliers(restricted, dual)
    return margin, slack, passes


@inlined
def best_interval(intervals: Intervals, dual: Dual, column: int) -> int:
    """Credit the intervals of a column from `gain_left`. A tie goes to the one already chosen."""
    credited, most, best = 0.0, -np.inf, intervals.first[column]
    for interval in range(intervals.first[column], intervals.first[column + 1]):
        credited += intervals.sign[interval] * dual.gain_left[intervals.test[interval]]
        credit = credited + intervals.barred[interval]
        dual.credit[interval] = credit
        best = unsigned(interval) if credit > most else best
        most = max(most, credit)
    chosen = intervals.chosen[column]
    return unsigned(chosen if dual.credit[chosen] == most else best)


@inlined
def clear_gains(restricted: Restricted, dual: Dual) -> None:
    for fork in range(restricted.size.forks):
        dual.gain_left[restricted.test[fork]] = 0.0


@kernel
def load_multipliers(restricted: Restricted, intervals: Intervals, dual: Dual) -> float:
    """Start from the saved multipliers. Returns the sum of those of right branches."""
    n_roots, rights = restricted.size.roots, 0.0
    clear_gains(restricted, dual)
    for fork in range(restricted.size.forks):
        left, branch = n_roots + 2 * fork, 2 * restricted.node[fork]
        for side in range(2):
            dual.multiplier[left + side] = dual.saved[branch + side]
            dual.direction[left + side] = 0.0
        dual.gain_left[restricted.test[fork]] += dual.saved[branch] - dual.saved[branch + 1]
        rights += dual.saved[branch + 1]
    for slot in range(n_roots + 2 * restricted.size.forks):
        dual.net[slot] = restricted.margin[slot]
    for interval in range(intervals.first[intervals.size.columns]):
        dual.visits[interval] = 0.0
    return rights


@kernel
def save_multipliers(restricted: Restricted, dual: Dual) -> None:
    for fork in range(restricted.size.forks):
        for side in range(2):
            multiplier = dual.multiplier[restricted.size.roots + 2 * fork + side]
            dual.saved[2 * restricted.node[fork] + side] = multiplier


@kernel
def solve_subproblems(
    restricted: Restricted, intervals: Intervals, dual: Dual, weight: float
) -> tuple[float, float]:
    """Let each column and each tree pick its best, at the present multipliers.

    Returns the dual value, less the multipliers of right branches, and the margin of the row
    picked.
    """
    total = 0.0
    for column in range(intervals.size.columns):
        best = best_interval(intervals, dual, column)
        choose(intervals, column, best)
        total += dual.credit[best]
        dual.visits[best] += weight
    net, multiplier, actual = dual.net, dual.multiplier, dual.actual
    n_roots, n_forks = restricted.size.roots, restricted.size.forks
    for back in range(n_forks):
        fork = unsigned(n_forks - 1 - back)
        left, slot = n_roots + 2 * fork, restricted.slot[fork]
        net[slot] = max(net[left] - multiplier[left], net[left + 1] - multiplier[left + 1])
        actual[slot] = actual[left + (intervals.left[restricted.test[fork]] == 0)]
    margin = 0.0
    for root in range(n_roots):
        total += net[root]
        margin += actual[root]
    return total, margin


@kernel
def follow_subgradient(
    restricted: Restricted, intervals: Intervals, dual: Dual, momentum: float
) -> float:
    """Add the projected subgradient to the direction. Returns the direction's squared norm."""
    net, multiplier, flow, direction = dual.net, dual.multiplier, dual.flow, dual.direction
    n_roots, length = restricted.size.roots, 0.0
    for root in range(n_roots):
        flow[root] = 1.0
    for fork in range(restricted.size.forks):
        left, agreed = n_roots + 2 * fork, intervals.left[restricted.test[fork]]
        dual.gain_left[restricted.test[fork]] = 0.0
        gap = net[left] - multiplier[left] - (net[left + 1] - multiplier[left + 1])
        arriving = flow[restricted.slot[fork]]
        leftward = arriving * (gap + agreed > 0.5)  # In a tie, the tree follows the column.
        flow[left], flow[left + 1] = leftward, arriving - leftward
        first = momentum * direction[left] + leftward - agreed
        second = momentum * direction[left + 1] + (arriving - leftward) - (1 - agreed)
        first *= (first > 0) | (multiplier[left] > 0)
        second *= (second > 0) | (multiplier[left + 1] > 0)
        direction[left], direction[left + 1] = first, second
        length += first * first + second * second
    return length


@kernel
def update_multipliers(restricted: Restricted, dual: Dual, step: float, ceiling: float) -> float:
    """Take a step in the direction. Returns the sum of the multipliers of right branches."""
    multiplier, direction = dual.multiplier, dual.direction
    n_roots, rights = restricted.size.roots, 0.0
    for slot in range(n_roots, n_roots + 2 * restricted.size.forks):
        moved = multiplier[slot] + np.rint(step * direction[slot])
        multiplier[slot] = min(max(moved, 0.0), ceiling)
    for fork in range(restricted.size.forks):
        left = n_roots + 2 * fork
        dual.gain_left[restricted.test[fork]] += multiplier[left] - multiplier[left + 1]
        rights += multiplier[left + 1]
    return rights


@inlined
def keep_choice(intervals: Intervals, dual: Dual) -> None:
    for column in range(intervals.size.columns):
        dual.kept[column] = intervals.chosen[column]


@kernel
def restore_choice(intervals: Intervals, dual: Dual) -> None:
    for column in range(intervals.size.columns):
        choose(intervals, column, dual.kept[column])


@kernel
def local_search(restricted: Restricted, intervals: Intervals, dual: Dual) -> tuple[float, int]:
    """Coordinate ascent on the chosen intervals. Returns their margin and the passes made."""
    margin, passes = chosen_margin(restricted, intervals, dual), 1
    keep_choice(intervals, dual)
    while margin < restricted.size.need and passes < _MOST_PASSES:
        gain = weigh_moves(restricted, intervals, dual)
        if not gain > 0:
            break
        # Moves interact, so if the good ones fail together, the best one is tried alone.
        moved = move_columns(intervals, dual, _GOOD_SHARE * gain)
        reached = chosen_margin(restricted, intervals, dual)
        passes += 1
        if reached <= margin and moved > 1:
            restore_choice(intervals, dual)
            move_columns(intervals, dual, gain)
            reached = chosen_margin(restricted, intervals, dual)
            passes += 1
        if reached <= margin:
            restore_choice(intervals, dual)
            break
        margin = reached
        keep_choice(intervals, dual)
    return margin, passes


@kernel
def chosen_margin(restricted: Restricted, intervals: Intervals, dual: Dual) -> float:
    """The margin of the row of the chosen intervals."""
    actual, n_roots, n_forks = dual.actual, restricted.size.roots, restricted.size.forks
    for back in range(n_forks):
        fork = unsigned(n_forks - 1 - back)
        right = intervals.left[restricted.test[fork]] == 0
        actual[restricted.slot[fork]] = actual[n_roots + 2 * fork + right]
    margin = 0.0
    for root in range(n_roots):
        margin += actual[root]
    return margin


@kernel
def weigh_moves(restricted: Restricted, intervals: Intervals, dual: Dual) -> float:
    """Find each column's best move, as if no path tested it twice. Returns the greatest gain."""
    flow, actual, n_roots = dual.flow, dual.actual, restricted.size.roots
    clear_gains(restricted, dual)
    for root in range(n_roots):
        flow[root] = 1.0
    for fork in range(restricted.size.forks):
        left, test = n_roots + 2 * fork, restricted.test[fork]
        arriving = flow[restricted.slot[fork]]
        flow[left] = arriving * intervals.left[test]
        flow[left + 1] = arriving - flow[left]
        dual.gain_left[test] += arriving * (actual[left] - actual[left + 1])
    gain = 0.0
    for column in range(intervals.size.columns):
        best = dual.move[column] = best_interval(intervals, dual, column)
        gain = max(gain, dual.credit[best] - dual.credit[intervals.chosen[column]])
    return gain


@kernel
def move_columns(intervals: Intervals, dual: Dual, least_gain: float) -> int:
    moved = 0
    for column in range(intervals.size.columns):
        best = dual.move[column]
        if dual.credit[best] - dual.credit[intervals.chosen[column]] >= least_gain:
            choose(intervals, column, best)
            moved += 1
    return moved

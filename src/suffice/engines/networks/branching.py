"""Depth-first branch and bound for a point of high margin (Bunel et al., 2020).

A node is bounded by `bounds`. It is split at a ReLU or at a column's values, whichever accounts
for more of the relaxation's gap.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from suffice.engines.networks.bounds import (
    Node,
    Scratch,
    best_end,
    bound_by_intervals,
    bound_unstable,
    copy,
    fill,
    forward,
    is_unstable,
    tuned_bound,
)
from suffice.engines.networks.problem import Problem, add_column, add_row
from suffice.engines.networks.program import solve_leaf
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import borrowing, by_reference, inlined

LEAF, COLUMN, AGAIN = -1, -2, -3
_LOWER_LINE_WEIGHT = 0.1
"""The lower line of a ReLU can be tuned to touch it, so its gap counts for less in branching."""
_WIDE = 256
"""Among more columns than this none matters enough to be split, while any ReLU can be."""
_STEPS, _WIDE_STEPS, _LINEAR_STEPS = 3, 10, 50
"""Of tuning at a node; and at one with no ReLU left to split, before the solver is called."""
_FIRST_DEPTH, _DEPTH = 8, 256
_NEVER = 2**62
_SOLVED = 2**30
"""As `Node.stale`: its bounds are fresh, and its linear program has been solved."""


class Status(IntEnum):
    EXHAUSTED = 0
    """No point has a margin of `cutoff` or more, but for those already reported."""
    PROMISING = 1
    """`point` is worth a local search."""
    POINT = 2
    """`point` is the best of a node whose bound is as tight as can be, yet does not rule it out."""
    PAUSED = 3
    TOO_DEEP = 4
    LINEAR = 5
    """A wide node has no ReLU left to split. It stays on the stack."""


@by_reference
class _Frontier(NamedTuple):
    stack: Floats
    slack: Floats
    record: Floats
    """One number: the best margin at a corner so far."""
    split: Ints
    """One number: the unit at which the last node was split, or one of the constants above."""


class Branching:
    """A search that can be paused and resumed."""

    def __init__(self, problem: Problem, root: Node, work: Scratch, deadline: Deadline) -> None:
        self.node, self.nodes = Node.root(problem), 0
        """The last node visited, or the first of its halves; and how many were visited."""
        self.point = work.corner
        self._problem, self._work, self._deadline, self._depth = problem, work, deadline, 1
        stack, slack = np.empty((_FIRST_DEPTH, len(root.flat))), np.zeros(len(problem.bias))
        stack[0] = root.flat
        self._state = _Frontier(stack, slack, np.array([-np.inf]), np.array([LEAF]))

    @property
    def split(self) -> int:
        return int(self._state.split[0])

    @property
    def other_half(self) -> Floats:
        """After a split, the `flat` of the half that comes second."""
        return np.asarray(self._state.stack[self._depth - 2])

    def advance(self, cutoff: float, products: int) -> Status:
        """Visit at least one node, and prune those that are bounded below `cutoff`."""
        stack = self._state.stack
        if self._depth == len(stack):
            if self._depth == _DEPTH:
                return Status.TOO_DEEP
            self._state = self._state._replace(stack=np.concatenate([stack, stack]))
        parts = self._problem, self.node, self._work, self._state
        status, self._depth, nodes = _advance(*parts, self._depth, products, cutoff)
        self.nodes, self.point = self.nodes + nodes, self._work.corner
        return self._settle(cutoff) if status == Status.LINEAR else Status(status)

    def _settle(self, cutoff: float) -> Status:
        """Finds the best duals of the last node, and stacks it again."""
        parts, status = (self._problem, self.node, self._work), Status.LINEAR
        if not tuned_bound(*parts, cutoff, _LINEAR_STEPS) < cutoff:
            self.point, reached = solve_leaf(*parts, self._deadline)
            if not (bound := tuned_bound(*parts, cutoff, _STEPS)) < cutoff:
                tight = bound - reached <= 2 * self._work.tolerance[0]
                status = Status.POINT if tight else Status.PROMISING
        self.node.stale[0], self._state.split[0] = _SOLVED, AGAIN
        self._state.stack[self._depth] = self.node.flat
        self._depth += 1
        return status


@borrowing
def _advance(
    problem: Problem,
    node: Node,
    work: Scratch,
    state: _Frontier,
    depth: int,
    products: int,
    cutoff: float,
) -> tuple[Status, int, int]:
    """With the status come the depth of the stack and the number of nodes visited."""
    visited, until, wide = 0, work.products[0] + products, len(problem.columns) > _WIDE
    while 0 < depth < len(state.stack) and work.products[0] <= until:
        depth, visited, state.split[0] = depth - 1, visited + 1, LEAF
        copy(state.stack[depth], node.flat)
        work.products[0] += len(node.flat)
        if not _refresh(problem, node, work):
            fill(work.before, 0.0)
            continue
        if tuned_bound(problem, node, work, cutoff, _WIDE_STEPS if wide else _STEPS) < cutoff:
            continue
        unit = _loosest_unit(problem, node, work, state.slack)
        if wide and unit == LEAF and node.stale[0] != _SOLVED:
            return Status.LINEAR, depth, visited
        reached = forward(problem, node, work, work.corner, False)
        active = unit != LEAF and work.values[unit] > 0
        column = LEAF
        if unit == LEAF or not wide:
            slack = 0.0 if unit == LEAF else state.slack[unit]
            column, score = _loosest_column(problem, node, work, state.slack)
            if column == LEAF:
                return Status.POINT, depth, visited
            unit = unit if slack > score else COLUMN
        # The half that holds the corner goes on top.
        copy(node.flat, state.stack[depth + 1])
        for on_top in range(2):
            copy(state.stack[depth + 1], node.flat)
            if unit == COLUMN:
                _keep_half(problem, node, work, column, on_top == 1)
            else:
                _keep_sign(problem, node, unit, active == (on_top == 1))
            copy(node.flat, state.stack[depth + on_top])
        depth, state.split[0] = depth + 2, unit
        if reached > min(state.record[0], cutoff):
            state.record[0] = max(state.record[0], reached)
            return Status.PROMISING, depth, visited
    return Status.PAUSED if depth else Status.EXHAUSTED, depth, visited


@inlined
def _refresh(problem: Problem, node: Node, work: Scratch) -> bool:
    """Bound the layers after the last split again. False if the node turns out to be empty."""
    for layer in range(int(node.stale[0]), len(problem.first_unit) - 2):
        if not bound_by_intervals(problem, node, work, layer):
            return False
        if layer:
            bound_unstable(problem, node, work, layer, problem.first_unit[layer], _NEVER)
    return True


@borrowing
def _loosest_unit(problem: Problem, node: Node, work: Scratch, slack: Floats) -> int:
    """Fill `slack` with the gap that each ReLU's relaxation adds, and return the widest's unit."""
    worst, most = LEAF, 0.0
    for unit in range(problem.first_unit[-2]):
        slack[unit] = 0.0
        if is_unstable(problem, node, unit):
            lower, upper, after = node.lower[unit], node.upper[unit], work.after[unit]
            slack[unit] = max(after, -_LOWER_LINE_WEIGHT * after) * upper * -lower / (upper - lower)
            if slack[unit] > most:
                worst, most = unit, slack[unit]
    return worst


@borrowing
def _loosest_column(
    problem: Problem, node: Node, work: Scratch, slack: Floats
) -> tuple[int, float]:
    """The column that accounts for most of the slack, and its score. It overwrites `slack`."""
    share_slack(problem, node, work, slack)
    radius, worst, worst_score, worst_spread = work.ranges[1], LEAF, -1.0, 0.0
    for column in problem.columns:
        choices = 0
        for segment in range(problem.first_segment[column], problem.first_segment[column + 1]):
            start, stop = node.start[segment], node.stop[segment]
            choices += 2 if start < stop else 1 if start == stop else 0
        if choices < 2:
            continue
        fill(radius, 0.0)
        add_column(problem, problem.outgoing, column, node.start, node.stop, work.ranges)
        score = spread = 0.0
        for unit in range(len(radius)):
            score, spread = score + 2 * radius[unit] * slack[unit], spread + radius[unit]
        if score > worst_score or (score == worst_score and spread > worst_spread):
            worst, worst_score, worst_spread = column, score, spread
    return worst, worst_score


@borrowing
def share_slack(problem: Problem, node: Node, work: Scratch, slack: Floats) -> None:
    """Pass each unit's slack back to its inputs, by how far each can move it.

    That leaves, for each unit of the first layer, the slack that is due to a unit of its width.
    """
    first_unit, totals, shares = problem.first_unit, work.gradient, work.direction
    fill(totals, 0.0)
    fill(shares, 0.0)
    for unit in range(first_unit[max(0, len(first_unit) - 3)]):
        add_row(problem.outgoing, unit, _output_range(problem, node, unit), totals, True)
    for unit in range(max(first_unit[-2], first_unit[1]) - 1, -1, -1):
        own = slack[unit] + shares[unit] * _output_range(problem, node, unit)
        if unit < first_unit[1]:
            width = node.upper[unit] - node.lower[unit]
            slack[unit] = own / width if own > 0 else 0.0
        elif totals[unit] > 0:
            add_row(problem.incoming, unit, own / totals[unit], shares, True)


@inlined
def _output_range(problem: Problem, node: Node, unit: int) -> float:
    floor = problem.floor[unit]
    return float(max(node.upper[unit], floor) - max(node.lower[unit], floor))


@inlined
def _keep_sign(problem: Problem, node: Node, unit: int, active: bool) -> None:
    node.sign[unit], node.dual[unit] = 1.0 if active else -1.0, 0.0
    (node.lower if active else node.upper)[unit] = 0.0
    node.stale[0] = 1
    while problem.first_unit[int(node.stale[0])] <= unit:
        node.stale[0] += 1


@borrowing
def _keep_half(problem: Problem, node: Node, work: Scratch, column: int, better: bool) -> None:
    """Keep the half of a column that holds the corner, or else the other half."""
    first, last = problem.first_segment[column], problem.first_segment[column + 1]
    chosen, node.stale[0] = work.corner.segment[column], 0
    least, left = np.inf, 0
    for segment in range(first, last):
        if node.start[segment] <= node.stop[segment]:
            least, left = min(least, best_end(problem, node, work, segment)[1]), left + 1
    if left == 1:
        middle = node.start[chosen] / 2 + node.stop[chosen] / 2
        below = np.floor(middle) if problem.whole[chosen] else middle
        below = min(below, np.nextafter(node.stop[chosen], -np.inf))
        if better == (work.corner.position[column] <= below):
            node.stop[chosen] = below
        else:
            node.start[chosen] = below + 1 if problem.whole[chosen] else np.nextafter(below, np.inf)
        return
    middle = max(least, (least + best_end(problem, node, work, chosen)[1]) / 2)
    for segment in range(first, last):
        if better != (segment == chosen or best_end(problem, node, work, segment)[1] > middle):
            node.start[segment], node.stop[segment] = 1.0, 0.0

"""Depth-first branch and bound for a point of high margin (Bunel et al., 2020).

A node is bounded by `bounds`. It is split at a ReLU or at a column's values, whichever accounts
for more of the relaxation's gap.
"""

from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from suffice.engines.networks.bounds import (
    Node,
    Scratch,
    bound_deeper_units,
    bound_first_layer,
    bound_units,
    column_range,
    copy,
    is_unstable,
    tuned_bound,
)
from suffice.engines.networks.local_search import PRODUCTS_PER_CALL, ascend, margin_at
from suffice.engines.networks.region import Point, Problem
from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Clock, Deadline
from suffice.runtime.jit import borrowing, inlined

_NONE = -1
_LOWER_LINE_WEIGHT = 0.1
"""The lower line of a ReLU can be tuned to touch it, so its gap counts for less in branching."""
_DEPTH = 200


class Status(IntEnum):
    EXHAUSTED = 0
    """No point has a margin of `cutoff` or more, but for those already reported."""
    FOUND = 1
    PAUSED = 2
    TOO_DEEP = 3
    PROMISING = 4
    """A corner beats all before it, and is worth a local search."""


class _Frontier(NamedTuple):
    stack: Floats
    flat: Floats
    """The array that the current node's fields are views of."""
    slack: Floats
    record: Floats
    """The best margin at a corner so far."""
    found: Point


class Branching:
    """A search that can be paused and resumed."""

    def __init__(self, problem: Problem, deadline: Deadline) -> None:
        segments, units = len(problem.start), len(problem.bias)
        columns, first_output = len(problem.first_segment) - 1, problem.first_unit[-2]
        flat = np.empty(2 * segments + 4 * units)
        node = Node(*flat[: 2 * segments].reshape(2, -1), *flat[2 * segments :].reshape(4, -1))
        node.start[:], node.stop[:] = problem.start, problem.stop
        node.lower[:], node.upper[:], node.sign[:] = -np.inf, np.inf, 0.0
        node.dual[:first_output], node.dual[first_output:] = 0.5, 1 / (units - first_output)
        work = Scratch(
            after=np.zeros(units),
            before=np.zeros(units),
            lines=np.empty(2 * segments),
            corner=Point(np.zeros(columns, dtype=np.int64), np.zeros(columns)),
            values=np.empty(units),
            gradient=np.empty(units),
            best_dual=np.empty(units),
            ranges=np.empty((4, problem.first_unit[1])),
        )
        self.node_seconds = _bound_root(problem, node, work, deadline)
        """About how long a node takes, which cannot be interrupted; 0 in a small network."""
        self.lower, self.upper = node.lower[:first_output].copy(), node.upper[:first_output].copy()
        """Bounds on the hidden units over the whole region."""
        self.point = work.corner.copy()
        """What was last found."""
        self.nodes = 0
        self._problem, self._node, self._work, self._deadline = problem, node, work, deadline
        stack, record = np.empty((_DEPTH, len(flat))), np.array([-np.inf])
        self._state = _Frontier(stack, flat, np.empty(units), record, self.point)
        stack[0], self._depth = flat, 1
        passes = 10 + 2 * max(0, int(first_output - problem.first_unit[1]))
        products = passes * (problem.lines.size + problem.incoming.size + 1000)
        self._budget = 1 + PRODUCTS_PER_CALL // products

    def pruned_at_root(self) -> bool:
        """Whether the root's bound shows that the margin is negative. Call it before `advance`."""
        target = -self._problem.tolerance
        return tuned_bound(self._problem, self._node, self._work, target) < target

    def root_bound(self) -> float:
        """A bound on the exact margin, with a local maximum in `point`. Not after `advance`."""
        problem, node, work, point = self._problem, self._node, self._work, self.point
        tuned_bound(problem, node, work, np.inf)
        point.segment[:], point.position[:] = work.corner
        with suppress(TimeLimitError):
            ascend(problem, point, work.values, np.inf, self._deadline)
        return float(tuned_bound(problem, node, work, margin_at(problem, point, work.values)))

    def advance(self, cutoff: float, target: float) -> Status:
        """Look for a margin above `target`, pruning the nodes bounded below `cutoff`.

        A node that is a single point and is not pruned counts as found too.
        """
        parts = self._problem, self._node, self._work, self._state
        until = self.nodes + self._budget
        while True:
            budget = until - self.nodes
            status, self._depth, nodes = _advance(*parts, self._depth, budget, cutoff, target)
            self.nodes += nodes
            if status != Status.PROMISING:
                return Status(status)
            if ascend(self._problem, self.point, self._work.values, target, self._deadline):
                return Status.FOUND


def _bound_root(problem: Problem, node: Node, work: Scratch, deadline: Deadline) -> float:
    """`bound_units` in calls that a deadline can part. Returns the time of all but the first."""
    bound_first_layer(problem, node, work.ranges)
    size = 1 + PRODUCTS_PER_CALL // (problem.lines.size + problem.incoming.size)
    first, last = int(problem.first_unit[1]), int(problem.first_unit[-2])
    bound_deeper_units(problem, node, work, first, first + size)
    seconds = 0.0
    for start in range(first + size, last, size):
        deadline.check()
        begun = Clock.now()
        bound_deeper_units(problem, node, work, start, start + size)
        seconds += Clock.now() - begun
    return seconds


@borrowing
def _advance(
    problem: Problem,
    node: Node,
    work: Scratch,
    state: _Frontier,
    depth: int,
    budget: int,
    cutoff: float,
    target: float,
) -> tuple[Status, int, int]:
    """With the status come the depth of the stack and the number of nodes visited."""
    point = state.found
    for visited in range(budget):
        if depth == 0:
            return Status.EXHAUSTED, depth, visited
        if depth == len(state.stack):
            return Status.TOO_DEEP, depth, visited
        depth -= 1
        copy(state.stack[depth], state.flat)
        if not bound_units(problem, node, work):
            continue
        if tuned_bound(problem, node, work, cutoff) < cutoff:
            continue
        for column in range(len(point.segment)):
            point.segment[column] = work.corner.segment[column]
            point.position[column] = work.corner.position[column]
        reached = margin_at(problem, point, work.values)
        if _push_halves(problem, node, work, state, depth):
            depth += 2
        elif reached >= cutoff:
            return Status.FOUND, depth, visited + 1
        if reached > state.record[0]:
            state.record[0] = reached
            return Status.PROMISING, depth, visited + 1
        if reached > target:
            return Status.FOUND, depth, visited + 1
    return Status.PAUSED, depth, budget


@borrowing
def _push_halves(problem: Problem, node: Node, work: Scratch, state: _Frontier, depth: int) -> bool:
    """Stack the two halves of the node, the corner's on top. False if it is a single point.

    `work.values` holds the units at the corner.
    """
    unit = _loosest_unit(problem, node, work, state.slack)
    slack = 0.0 if unit == _NONE else state.slack[unit]
    column, score = _loosest_column(problem, node, work, state.slack)
    if column == _NONE:
        return False
    copy(state.flat, state.stack[depth + 1])
    for on_top in range(2):
        copy(state.stack[depth + 1], state.flat)
        if slack > score:
            _keep_sign(node, unit, (work.values[unit] > 0) == (on_top == 1))
        else:
            _keep_half(problem, node, work, column, on_top == 1)
        copy(state.flat, state.stack[depth + on_top])
    return True


@borrowing
def _loosest_unit(problem: Problem, node: Node, work: Scratch, slack: Floats) -> int:
    """Fill `slack` with the gap that each ReLU's relaxation adds, and return the widest's unit."""
    worst, most = _NONE, 0.0
    for unit in range(problem.first_unit[-2]):
        slack[unit] = 0.0
        if is_unstable(node, unit):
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
    _propagate_slack(problem, node, slack)
    least, most = work.ranges[0], work.ranges[1]
    worst, worst_score, worst_spread = _NONE, -1.0, 0.0
    for column in range(len(problem.first_segment) - 1):
        if not _can_split(problem, node, column):
            continue
        column_range(problem, node, column, least, most)
        score = spread = 0.0
        for unit in range(len(least)):
            spread += most[unit] - least[unit]
            if slack[unit] > 0:
                width = max(node.upper[unit] - node.lower[unit], most[unit] - least[unit])
                score += slack[unit] * (most[unit] - least[unit]) / width if width > 0 else 0.0
        if score > worst_score or (score == worst_score and spread > worst_spread):
            worst, worst_score, worst_spread = column, score, spread
    return worst, worst_score


@inlined
def _propagate_slack(problem: Problem, node: Node, slack: Floats) -> None:
    """Share each deeper unit's slack among its inputs, by how far each can move it."""
    first_unit = problem.first_unit
    for layer in range(len(first_unit) - 3, 0, -1):
        first, last = first_unit[layer - 1], first_unit[layer]
        for unit in range(last, first_unit[layer + 1]):
            if slack[unit] == 0:
                continue
            total = 0.0
            for source in range(first, last):
                total += abs(problem.incoming[unit, source - first]) * _output_range(node, source)
            for source in range(first, last if total > 0 else first):
                moved = abs(problem.incoming[unit, source - first]) * _output_range(node, source)
                slack[source] += slack[unit] * moved / total


@inlined
def _output_range(node: Node, unit: int) -> float:
    return float(max(node.upper[unit], 0.0) - max(node.lower[unit], 0.0))


@inlined
def _can_split(problem: Problem, node: Node, column: int) -> bool:
    choices = 0
    for segment in range(problem.first_segment[column], problem.first_segment[column + 1]):
        start, stop = node.start[segment], node.stop[segment]
        choices += 2 if start < stop else 1 if start == stop else 0
    return choices > 1


@inlined
def _keep_sign(node: Node, unit: int, on: bool) -> None:
    node.sign[unit], node.dual[unit] = 1.0 if on else -1.0, 0.0
    if on:
        node.lower[unit] = 0.0
    else:
        node.upper[unit] = 0.0


@borrowing
def _keep_half(problem: Problem, node: Node, work: Scratch, column: int, better: bool) -> None:
    """Keep the half of a column that holds the corner, or else the other half."""
    first, last = problem.first_segment[column], problem.first_segment[column + 1]
    chosen = work.corner.segment[column]
    least, left = np.inf, 0
    for segment in range(first, last):
        if node.start[segment] <= node.stop[segment]:
            least, left = min(least, _best_term(node, work, segment)), left + 1
    if left == 1:
        middle = node.start[chosen] / 2 + node.stop[chosen] / 2
        below = np.floor(middle) if problem.whole[chosen] else middle
        below = min(below, np.nextafter(node.stop[chosen], -np.inf))
        if better == (work.corner.position[column] <= below):
            node.stop[chosen] = below
        else:
            node.start[chosen] = below + 1 if problem.whole[chosen] else np.nextafter(below, np.inf)
        return
    middle = max(least, (least + _best_term(node, work, chosen)) / 2)
    for segment in range(first, last):
        if better != (segment == chosen or _best_term(node, work, segment) > middle):
            node.start[segment], node.stop[segment] = 1.0, 0.0


@inlined
def _best_term(node: Node, work: Scratch, segment: int) -> float:
    slope = work.lines[2 * segment + 1]
    return float(
        work.lines[2 * segment] + max(slope * node.start[segment], slope * node.stop[segment])
    )

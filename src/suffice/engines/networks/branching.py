"""Depth-first branch and bound for a point whose margin is high enough."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from suffice.engines.networks.bounds import (
    Node,
    Pass,
    bound_deeper_units,
    bound_first_layer,
    bound_units,
    column_range,
    copy,
    is_open,
    tuned_bound,
)
from suffice.engines.networks.local_search import PRODUCTS_PER_CALL, ascend, margin_at
from suffice.engines.networks.region import Point, Problem
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Clock, Deadline
from suffice.runtime.jit import borrowing, inlined

# JOINED
# Chooses where to cut a node in two: at a column's values, or at a unit's sign.


NONE = -1
_BELOW = 0.1
"""A line below a ReLU can be tuned to touch it, so it counts for less than one above."""


@borrowing
def loosest_unit(problem: Problem, node: Node, work: Pass, slack: Floats) -> int:
    """Fill `slack` with what each unit's relaxation may add to the bound, and name the worst."""
    worst, most = NONE, 0.0
    for unit in range(problem.first_unit[-2]):
        slack[unit] = 0.0
        if is_open(node, unit):
            lower, upper, after = node.lower[unit], node.upper[unit], work.after[unit]
            slack[unit] = max(after, -_BELOW * after) * upper * -lower / (upper - lower)
            if slack[unit] > most:
                worst, most = unit, slack[unit]
    return worst


@borrowing
def loosest_column(problem: Problem, node: Node, work: Pass, slack: Floats) -> tuple[int, float]:
    """The column to blame for most of the slack, and how much. It uses `slack` up."""
    _pass_blame_back(problem, node, slack)
    least, most = work.ranges[0], work.ranges[1]
    worst, worst_blame, worst_spread = NONE, -1.0, 0.0
    for column in range(len(problem.first_option) - 1):
        if not _can_split(problem, node, column):
            continue
        column_range(problem, node, column, least, most)
        blame = spread = 0.0
        for unit in range(len(least)):
            spread += most[unit] - least[unit]
            if slack[unit] > 0:
                width = max(node.upper[unit] - node.lower[unit], most[unit] - least[unit])
                blame += slack[unit] * (most[unit] - least[unit]) / width if width > 0 else 0.0
        if blame > worst_blame or (blame == worst_blame and spread > worst_spread):
            worst, worst_blame, worst_spread = column, blame, spread
    return worst, worst_blame


@inlined
def _pass_blame_back(problem: Problem, node: Node, slack: Floats) -> None:
    """Share each deeper unit's slack among its inputs, by how far each can move it."""
    first_unit = problem.first_unit
    for layer in range(len(first_unit) - 3, 0, -1):
        first, last = first_unit[layer - 1], first_unit[layer]
        for unit in range(last, first_unit[layer + 1]):
            if slack[unit] == 0:
                continue
            total = 0.0
            for source in range(first, last):
                total += abs(problem.incoming[unit, source - first]) * _swing(node, source)
            for source in range(first, last if total > 0 else first):
                moved = abs(problem.incoming[unit, source - first]) * _swing(node, source)
                slack[source] += slack[unit] * moved / total


@inlined
def _swing(node: Node, unit: int) -> float:
    return float(max(node.upper[unit], 0.0) - max(node.lower[unit], 0.0))


@inlined
def _can_split(problem: Problem, node: Node, column: int) -> bool:
    choices = 0
    for option in range(problem.first_option[column], problem.first_option[column + 1]):
        start, stop = node.start[option], node.stop[option]
        choices += 2 if start < stop else 1 if start == stop else 0
    return choices > 1


@inlined
def keep_sign(node: Node, unit: int, on: bool) -> None:
    node.sign[unit], node.dual[unit] = 1.0 if on else -1.0, 0.0
    if on:
        node.lower[unit] = 0.0
    else:
        node.upper[unit] = 0.0


@borrowing
def keep_half(problem: Problem, node: Node, work: Pass, column: int, better: bool) -> None:
    """Keep the half of a column that holds the corner, or else the other half."""
    first, last = problem.first_option[column], problem.first_option[column + 1]
    chosen = work.corner.option[column]
    least, left = np.inf, 0
    for option in range(first, last):
        if node.start[option] <= node.stop[option]:
            least, left = min(least, _promise(node, work, option)), left + 1
    if left == 1:
        middle = node.start[chosen] / 2 + node.stop[chosen] / 2
        below = np.floor(middle) if problem.whole[chosen] else middle
        below = min(below, np.nextafter(node.stop[chosen], -np.inf))
        if better == (work.corner.position[column] <= below):
            node.stop[chosen] = below
        else:
            node.start[chosen] = below + 1 if problem.whole[chosen] else np.nextafter(below, np.inf)
        return
    middle = max(least, (least + _promise(node, work, chosen)) / 2)
    for option in range(first, last):
        if better != (option == chosen or _promise(node, work, option) > middle):
            node.start[option], node.stop[option] = 1.0, 0.0


@inlined
def _promise(node: Node, work: Pass, option: int) -> float:
    slope = work.lines[2 * option + 1]
    return float(
        work.lines[2 * option] + max(slope * node.start[option], slope * node.stop[option])
    )


# JOINED
# Depth-first branch and bound for a point whose margin is high enough.


_DEPTH = 200


class Status(IntEnum):
    EXHAUSTED = 0
    """No point has a margin of `hopeless` or more, but for those already reported."""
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
        options, units = len(problem.start), len(problem.bias)
        columns, first_goal = len(problem.first_option) - 1, problem.first_unit[-2]
        flat = np.empty(2 * options + 4 * units)
        node = Node(*flat[: 2 * options].reshape(2, -1), *flat[2 * options :].reshape(4, -1))
        node.start[:], node.stop[:] = problem.start, problem.stop
        node.lower[:], node.upper[:], node.sign[:] = -np.inf, np.inf, 0.0
        node.dual[:first_goal], node.dual[first_goal:] = 0.5, 1 / (units - first_goal)
        work = Pass(
            after=np.zeros(units),
            before=np.zeros(units),
            lines=np.empty(2 * options),
            corner=Point(np.zeros(columns, dtype=np.int64), np.zeros(columns)),
            values=np.empty(units),
            gradient=np.empty(units),
            best_dual=np.empty(units),
            ranges=np.empty((4, problem.first_unit[1])),
        )
        self.node_seconds = _bound_root(problem, node, work, deadline)
        """About how long a node takes, which cannot be interrupted; 0 in a small network."""
        self.lower, self.upper = node.lower[:first_goal].copy(), node.upper[:first_goal].copy()
        """Bounds on the hidden units over the whole region."""
        self.point = work.corner.copy()
        """What was last found."""
        self.nodes = 0
        self._problem, self._node, self._work, self._deadline = problem, node, work, deadline
        stack, record = np.empty((_DEPTH, len(flat))), np.array([-np.inf])
        self._state = _Frontier(stack, flat, np.empty(units), record, self.point)
        stack[0], self._depth = flat, 1
        passes = 10 + 2 * max(0, int(first_goal - problem.first_unit[1]))
        products = passes * (problem.lines.size + problem.incoming.size + 1000)
        self._budget = 1 + PRODUCTS_PER_CALL // products

    def hopeless_at_root(self) -> bool:
        """To be asked before any `advance`."""
        target = -self._problem.tolerance
        return tuned_bound(self._problem, self._node, self._work, target) < target

    def advance(self, hopeless: float, enough: float) -> Status:
        """Look for a margin above `enough`, skipping the nodes bounded below `hopeless`.

        A node that is a single point and is not skipped counts as found too.
        """
        parts = self._problem, self._node, self._work, self._state
        until = self.nodes + self._budget
        while True:
            budget = until - self.nodes
            status, self._depth, nodes = _advance(*parts, self._depth, budget, hopeless, enough)
            self.nodes += nodes
            if status != Status.PROMISING:
                return Status(status)
            if ascend(self._problem, self.point, self._work.values, enough, self._deadline):
                return Status.FOUND


def _bound_root(problem: Problem, node: Node, work: Pass, deadline: Deadline) -> float:
    """`bound_units` in short calls. It gives the seconds that those after the first took."""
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
    work: Pass,
    state: _Frontier,
    depth: int,
    budget: int,
    hopeless: float,
    enough: float,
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
        if tuned_bound(problem, node, work, hopeless) < hopeless:
            continue
        for column in range(len(point.option)):
            point.option[column] = work.corner.option[column]
            point.position[column] = work.corner.position[column]
        reached = margin_at(problem, point, work.values)
        if _push_halves(problem, node, work, state, depth):
            depth += 2
        elif reached >= hopeless:
            return Status.FOUND, depth, visited + 1
        if reached > state.record[0]:
            state.record[0] = reached
            return Status.PROMISING, depth, visited + 1
        if reached > enough:
            return Status.FOUND, depth, visited + 1
    return Status.PAUSED, depth, budget


@borrowing
def _push_halves(problem: Problem, node: Node, work: Pass, state: _Frontier, depth: int) -> bool:
    """Stack the two halves of the node, the corner's on top. False if it is a single point.

    `work.values` holds the units at the corner.
    """
    unit = loosest_unit(problem, node, work, state.slack)
    slack = 0.0 if unit == NONE else state.slack[unit]
    column, blame = loosest_column(problem, node, work, state.slack)
    if column == NONE:
        return False
    copy(state.flat, state.stack[depth + 1])
    for on_top in range(2):
        copy(state.stack[depth + 1], state.flat)
        if slack > blame:
            keep_sign(node, unit, (work.values[unit] > 0) == (on_top == 1))
        else:
            keep_half(problem, node, work, column, on_top == 1)
        copy(state.flat, state.stack[depth + on_top])
    return True

"""Depth-first branch and bound for a point whose margin is high enough."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from suffice.oracles.network.bounds import (
    Node,
    Pass,
    bound_deeper_units,
    bound_first_layer,
    bound_units,
    copy,
    tuned_bound,
)
from suffice.oracles.network.local_search import PRODUCTS_PER_CALL, ascend, margin_at
from suffice.oracles.network.problem import Problem
from suffice.oracles.network.region import Point
from suffice.oracles.network.splitting import (
    NONE,
    keep_half,
    keep_sign,
    loosest_column,
    loosest_unit,
)
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Clock, Deadline
from suffice.runtime.jit import borrowing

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

"""Chooses where to cut a node in two: at a column's values, or at a unit's sign."""

import numpy as np

from suffice.oracles.network.bounds import Node, Pass, column_range, is_open
from suffice.oracles.network.problem import Problem
from suffice.runtime.arrays import Floats
from suffice.runtime.jit import borrowing, inlined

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

"""Local search by gradients: to raise the margin, or to undo needless changes."""

import numpy as np

from suffice.engines.networks.bounds import Node, Scratch, bound_margin, copy, forward
from suffice.engines.networks.problem import Problem
from suffice.engines.networks.region import Point
from suffice.runtime.arrays import Ints
from suffice.runtime.jit import borrowing, inlined

_IRRATIONALS = 0.7548776662, 0.5698402910
"""Their multiples fill the unit square evenly, so they stand in for random numbers."""
_MOST_REFUSALS = 32


@borrowing
def ascend(
    problem: Problem,
    node: Node,
    work: Scratch,
    point: Point,
    best: Point,
    steps: int,
    enough: float,
) -> tuple[float, float]:
    """Frank-Wolfe steps from `point`, until the margin is above `enough` whatever the rounding.

    Returns the margin at `best`, and its tolerance. `node` is overwritten: with its bounds set to
    the units' values, a backward pass gives the gradient, and the corner that it points to.
    """
    units, corner, most, tolerance = len(problem.bias), work.corner, -np.inf, 0.0
    for step in range(steps + 1):
        margin = forward(problem, node, work, point, False)
        copy(work.values[:units], node.lower)
        copy(work.values[:units], node.upper)
        least = units
        for lead in range(units, len(node.dual)):
            node.dual[lead], least = 0.0, lead if work.values[lead] == margin else least
        node.dual[least] = 1.0
        rise = bound_margin(problem, node, work) - margin - work.tolerance[0]
        if margin > most:
            most, tolerance = margin, work.tolerance[0]
            for column in problem.columns:
                _set(best, column, point.segment[column], point.position[column])
        if most - tolerance > enough or step == steps or not rise > work.tolerance[0] / 1000:
            break
        share = 2 / (step + 2)
        for column in problem.columns:
            chance = step * _IRRATIONALS[0] + column * _IRRATIONALS[1]
            chance -= np.floor(chance)
            segment, here = corner.segment[column], point.position[column]
            if segment == point.segment[column]:
                there = here + share * (corner.position[column] - here)
                there = np.floor(there + chance) if problem.whole[segment] else there
                there = min(problem.stop[segment], max(problem.start[segment], there))
                point.position[column] = there
            elif chance < share:
                _set(point, column, segment, corner.position[column])
    return most, tolerance


@borrowing
def undo_moves(
    problem: Problem,
    node: Node,
    work: Scratch,
    point: Point,
    origin: Point,
    order: Ints,
    least: float,
) -> None:
    """Move columns back to `origin`, in order, but for those that take the margin below `least`.

    They go in batches, which double on success and halve on failure. `origin` is overwritten.
    """
    done, size, refusals = 0, 1, 0
    while done < len(order) and refusals < _MOST_REFUSALS:
        batch = order[done : done + size]
        _swap(point, origin, batch)
        if forward(problem, node, work, point, False) >= least:
            done, size = done + size, 2 * size
            continue
        _swap(point, origin, batch)
        if size == 1:
            done, refusals = done + 1, refusals + 1
        size = max(1, len(batch) // 2)


@inlined
def _set(point: Point, column: int, segment: int, position: float) -> None:
    point.segment[column], point.position[column] = segment, position


@borrowing
def _swap(point: Point, other: Point, columns: Ints) -> None:
    for column in columns:
        segment, position = point.segment[column], point.position[column]
        _set(point, column, other.segment[column], other.position[column])
        _set(other, column, segment, position)

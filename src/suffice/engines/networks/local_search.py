"""Local search: moves a point one column at a time, uphill or back towards the row."""

from collections.abc import Iterable

import numpy as np

from suffice.engines.networks.region import Point, Problem
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import borrowing, inlined, kernel
from suffice.runtime.threads import blocks

_SWEEPS = 6
_MOVES_PER_OPTION = 3
PRODUCTS_PER_CALL = 50_000_000


@inlined
def _add_line(lines: Floats, option: int, position: float, sign: float, values: Floats) -> None:
    for unit in range(lines.shape[1]):
        values[unit] += sign * (lines[2 * option, unit] + lines[2 * option + 1, unit] * position)


@borrowing
def place(problem: Problem, point: Point, values: Floats) -> None:
    """Set the first layer's values to those at the point."""
    for unit in range(problem.first_unit[1]):
        values[unit] = problem.bias[unit]
    for column in range(len(point.option)):
        _add_line(problem.lines, point.option[column], point.position[column], 1.0, values)


@borrowing
def _margin(first_unit: Ints, outgoing: Floats, bias: Floats, values: Floats) -> float:
    """Carry the first layer's values through the others, and give the least goal."""
    for layer in range(1, len(first_unit) - 1):
        sums = values[first_unit[layer] : first_unit[layer + 1]]
        for unit in range(len(sums)):
            sums[unit] = bias[first_unit[layer] + unit]
        for source in range(first_unit[layer - 1], first_unit[layer]):
            value = values[source]
            if value > 0:
                for unit in range(len(sums)):
                    sums[unit] += value * outgoing[source, unit]
    least = np.inf
    for goal in range(first_unit[-2], first_unit[-1]):
        least = min(least, values[goal])
    return least


@borrowing
def margin_at(problem: Problem, point: Point, values: Floats) -> float:
    place(problem, point, values)
    return _margin(problem.first_unit, problem.outgoing, problem.bias, values)


@borrowing
def _try_move(
    problem: Problem,
    point: Point,
    column: int,
    option: int,
    position: float,
    values: Floats,
    bar: float,
) -> float:
    """The margin after a move, which is undone unless that is above `bar`."""
    _add_line(problem.lines, point.option[column], point.position[column], -1.0, values)
    _add_line(problem.lines, option, position, 1.0, values)
    reached = _margin(problem.first_unit, problem.outgoing, problem.bias, values)
    if reached > bar:
        point.option[column], point.position[column] = option, position
    else:
        _add_line(problem.lines, option, position, -1.0, values)
        _add_line(problem.lines, point.option[column], point.position[column], 1.0, values)
    return reached


def _column_blocks(problem: Problem) -> Iterable[slice]:
    """Runs of columns so short that a kernel may try the moves of one in a single call."""
    columns = len(problem.first_option) - 1
    products = _MOVES_PER_OPTION * len(problem.start) * problem.outgoing.size
    return blocks(columns, 1 + PRODUCTS_PER_CALL * columns // max(1, products))


def ascend(problem: Problem, point: Point, values: Floats, bar: float, deadline: Deadline) -> bool:
    """Coordinate ascent, in ever finer steps. Whether it takes the margin above `bar`."""
    best, stride = margin_at(problem, point, values), 1.0
    for _ in range(_SWEEPS):
        before = best
        for block in _column_blocks(problem):
            best = _sweep(problem, point, values, block.start, block.stop, stride, best, bar)
            if best > bar:
                return True
            deadline.check()
        if best == before or stride < 1:
            stride /= 3
    return best > bar


@borrowing
def _sweep(
    problem: Problem,
    point: Point,
    values: Floats,
    first: int,
    end: int,
    stride: float,
    best: float,
    bar: float,
) -> float:
    """Make the moves of these columns that raise the margin from `best`, and return it."""
    for column in range(first, end):
        for option in range(problem.first_option[column], problem.first_option[column + 1]):
            start, stop = problem.start[option], problem.stop[option]
            for direction in range(-1, 2 if start < stop else 0, 2):
                if best > bar:
                    return best
                here = point.position[column]
                there = min(stop, max(start, here + direction * stride * (stop - start)))
                there = np.rint(there) if problem.whole[option] else there
                if option != point.option[column] or there != here:
                    best = max(best, _try_move(problem, point, column, option, there, values, best))
    return best


@kernel
def minimise(problem: Problem, point: Point, origin: Point, bar: float) -> None:
    """Give columns their values at `origin` while the margin stays above `bar`, cheapest first."""
    values = np.empty(len(problem.bias))
    place(problem, point, values)
    losses = np.full(len(point.option), np.inf)
    for trial in range(2 * len(losses)):
        ranking = trial < len(losses)
        column = trial if ranking else int(np.argmin(losses))
        option, position = origin.option[column], origin.position[column]
        if not ranking and losses[column] == np.inf:
            break
        losses[column] = np.inf
        if option >= 0 and (option != point.option[column] or position != point.position[column]):
            keep = np.inf if ranking else bar
            reached = _try_move(problem, point, column, option, position, values, keep)
            if ranking:
                losses[column] = -reached


def impacts(problem: Problem, point: Point, deadline: Deadline) -> Floats:
    """For each column, the highest margin that a few moves of it alone reach from the point."""
    values, highest = np.empty(len(problem.bias)), np.full(len(point.option), -np.inf)
    place(problem, point, values)
    for block in _column_blocks(problem):
        if block.start:
            deadline.check()
        _probe(problem, point, values, block.start, highest[block])
    return highest


@borrowing
def _probe(problem: Problem, point: Point, values: Floats, first: int, highest: Floats) -> None:
    for column in range(first, first + len(highest)):
        for option in range(problem.first_option[column], problem.first_option[column + 1]):
            start, stop = problem.start[option], problem.stop[option]
            for step in range(3 if start < stop else 1):
                position = start + step * (stop - start) / 2
                reached = _try_move(problem, point, column, option, position, values, np.inf)
                highest[column - first] = max(highest[column - first], reached)

"""Local search, one column at a time: to raise the margin, or to undo needless changes."""

from collections.abc import Iterable

import numpy as np

from suffice.engines.networks.region import Point, Problem
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import borrowing, inlined, kernel
from suffice.runtime.threads import blocks

_SWEEPS = 6
_MOVES_PER_SEGMENT = 3
PRODUCTS_PER_CALL = 50_000_000


@inlined
def _add_line(lines: Floats, segment: int, position: float, sign: float, values: Floats) -> None:
    for unit in range(lines.shape[1]):
        values[unit] += sign * (lines[2 * segment, unit] + lines[2 * segment + 1, unit] * position)


@borrowing
def place(problem: Problem, point: Point, values: Floats) -> None:
    """Set the first layer's values to those at the point."""
    for unit in range(problem.first_unit[1]):
        values[unit] = problem.bias[unit]
    for column in range(len(point.segment)):
        _add_line(problem.lines, point.segment[column], point.position[column], 1.0, values)


@borrowing
def _margin(first_unit: Ints, outgoing: Floats, bias: Floats, values: Floats) -> float:
    """The forward pass from the first layer's values. Returns the least output."""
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
    for output in range(first_unit[-2], first_unit[-1]):
        least = min(least, values[output])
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
    segment: int,
    position: float,
    values: Floats,
    threshold: float,
) -> float:
    """The margin after a move, which is undone unless that is above `threshold`."""
    _add_line(problem.lines, point.segment[column], point.position[column], -1.0, values)
    _add_line(problem.lines, segment, position, 1.0, values)
    reached = _margin(problem.first_unit, problem.outgoing, problem.bias, values)
    if reached > threshold:
        point.segment[column], point.position[column] = segment, position
    else:
        _add_line(problem.lines, segment, position, -1.0, values)
        _add_line(problem.lines, point.segment[column], point.position[column], 1.0, values)
    return reached


def _column_blocks(problem: Problem) -> Iterable[slice]:
    """Blocks of columns small enough that the deadline is checked often between kernel calls."""
    columns = len(problem.first_segment) - 1
    products = _MOVES_PER_SEGMENT * len(problem.start) * problem.outgoing.size
    return blocks(columns, 1 + PRODUCTS_PER_CALL * columns // max(1, products))


def ascend(
    problem: Problem, point: Point, values: Floats, threshold: float, deadline: Deadline
) -> bool:
    """Coordinate ascent, in ever finer steps. Whether it takes the margin above `threshold`."""
    best, stride = margin_at(problem, point, values), 1.0
    for _ in range(_SWEEPS):
        before = best
        for block in _column_blocks(problem):
            best = _sweep(problem, point, values, block.start, block.stop, stride, best, threshold)
            if best > threshold:
                return True
            deadline.check()
        if best == before or stride < 1:
            stride /= 3
    return best > threshold


@borrowing
def _sweep(
    problem: Problem,
    point: Point,
    values: Floats,
    first: int,
    end: int,
    stride: float,
    best: float,
    threshold: float,
) -> float:
    """Make the moves of these columns that raise the margin from `best`, and return it."""
    for column in range(first, end):
        for segment in range(problem.first_segment[column], problem.first_segment[column + 1]):
            start, stop = problem.start[segment], problem.stop[segment]
            for direction in range(-1, 2 if start < stop else 0, 2):
                if best > threshold:
                    return best
                here = point.position[column]
                there = min(stop, max(start, here + direction * stride * (stop - start)))
                there = np.rint(there) if problem.whole[segment] else there
                if segment != point.segment[column] or there != here:
                    best = max(
                        best, _try_move(problem, point, column, segment, there, values, best)
                    )
    return best


@kernel
def undo_moves(problem: Problem, point: Point, origin: Point, threshold: float) -> None:
    """Move columns back to `origin`, least loss first, while the margin exceeds `threshold`."""
    values = np.empty(len(problem.bias))
    place(problem, point, values)
    losses = np.full(len(point.segment), np.inf)
    for trial in range(2 * len(losses)):
        ranking = trial < len(losses)
        column = trial if ranking else int(np.argmin(losses))
        segment, position = origin.segment[column], origin.position[column]
        if not ranking and losses[column] == np.inf:
            break
        losses[column] = np.inf
        if segment >= 0 and (
            segment != point.segment[column] or position != point.position[column]
        ):
            keep = np.inf if ranking else threshold
            reached = _try_move(problem, point, column, segment, position, values, keep)
            if ranking:
                losses[column] = -reached


def impacts(problem: Problem, point: Point, deadline: Deadline) -> Floats:
    """For each column, the highest margin that a few moves of it alone reach from the point."""
    values, highest = np.empty(len(problem.bias)), np.full(len(point.segment), -np.inf)
    place(problem, point, values)
    for block in _column_blocks(problem):
        if block.start:
            deadline.check()
        _probe(problem, point, values, block.start, highest[block])
    return highest


@borrowing
def _probe(problem: Problem, point: Point, values: Floats, first: int, highest: Floats) -> None:
    for column in range(first, first + len(highest)):
        for segment in range(problem.first_segment[column], problem.first_segment[column + 1]):
            start, stop = problem.start[segment], problem.stop[segment]
            for step in range(3 if start < stop else 1):
                position = start + step * (stop - start) / 2
                reached = _try_move(problem, point, column, segment, position, values, np.inf)
                highest[column - first] = max(highest[column - first], reached)

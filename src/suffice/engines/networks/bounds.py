"""Bound propagation: upper bounds on the margin at a node, by linear relaxation of the ReLUs.

A linear function of the units is propagated back to the columns, each unstable ReLU being replaced
by a line above or below it (CROWN: Zhang et al., 2018). The slopes of the lower lines, and Lagrange
multipliers for the units that were branched on, are then tuned (beta-CROWN: Wang et al., 2021).
Any slopes and multipliers give a sound bound, so the tuning may stop anywhere.
"""

from typing import NamedTuple

import numpy as np

from suffice.engines.networks.local_search import place
from suffice.engines.networks.region import Point, Problem
from suffice.runtime.arrays import Floats
from suffice.runtime.jit import borrowing, inlined

_TUNING_STEPS = 3
_OVERSHOOT = 1.5


class Node(NamedTuple):
    """A subproblem. The fields are views of one array, so that a node is copied in one go."""

    start: Floats
    stop: Floats
    """The positions left to each segment; none, if `start > stop`."""
    lower: Floats
    upper: Floats
    """Pre-activation bounds on each unit."""
    sign: Floats
    """1 or -1 where branching has fixed a ReLU as active or inactive."""
    dual: Floats
    """For an unstable unit, the slope of its lower line (alpha); for one that was branched on, its
    multiplier (beta); for an output, its weight in the convex combination that bounds the least."""


class Scratch(NamedTuple):
    """Working arrays, which hold the results of the last backward pass."""

    after: Floats
    before: Floats
    """The coefficient of each unit, after its ReLU and before it."""
    lines: Floats
    """The coefficients as an offset and a slope for each segment."""
    corner: Point
    """The point that maximises the linear bound."""
    values: Floats
    """The units at the point that was last evaluated."""
    gradient: Floats
    best_dual: Floats
    ranges: Floats
    """Over the first layer: the least and most that one column adds, and that all do."""


@inlined
def copy(source: Floats, target: Floats) -> None:
    for position in range(len(source)):
        target[position] = source[position]


@inlined
def is_unstable(node: Node, unit: int) -> bool:
    """Whether its ReLU may be either active or inactive."""
    return bool(node.lower[unit] < 0 < node.upper[unit])


@borrowing
def column_range(problem: Problem, node: Node, column: int, least: Floats, most: Floats) -> None:
    """The least and the most that a column adds to each unit of the first layer."""
    lines = problem.lines
    for unit in range(len(least)):
        least[unit], most[unit] = np.inf, -np.inf
    for segment in range(problem.first_segment[column], problem.first_segment[column + 1]):
        start, stop = node.start[segment], node.stop[segment]
        if start <= stop:
            for unit in range(len(least)):
                one = lines[2 * segment, unit] + lines[2 * segment + 1, unit] * start
                other = lines[2 * segment, unit] + lines[2 * segment + 1, unit] * stop
                least[unit] = min(least[unit], min(one, other))
                most[unit] = max(most[unit], max(one, other))


@borrowing
def bound_units(problem: Problem, node: Node, work: Scratch) -> bool:
    """Tighten the bounds on the hidden units; False if they contradict a branching decision."""
    bound_first_layer(problem, node, work.ranges)
    for unit in range(problem.first_unit[1]):
        if node.sign[unit] != 0 and node.lower[unit] > node.upper[unit] + problem.error[unit]:
            return False
    bound_deeper_units(problem, node, work, problem.first_unit[1], problem.first_unit[-2])
    return True


@borrowing
def bound_first_layer(problem: Problem, node: Node, ranges: Floats) -> None:
    least, most, lower, upper = ranges[0], ranges[1], ranges[2], ranges[3]
    for unit in range(len(lower)):
        lower[unit] = upper[unit] = problem.bias[unit]
    for column in range(len(problem.first_segment) - 1):
        column_range(problem, node, column, least, most)
        for unit in range(len(lower)):
            lower[unit] += least[unit]
            upper[unit] += most[unit]
    for unit in range(len(lower)):
        node.lower[unit] = max(node.lower[unit], lower[unit])
        node.upper[unit] = min(node.upper[unit], upper[unit])


@borrowing
def bound_deeper_units(problem: Problem, node: Node, work: Scratch, start: int, stop: int) -> None:
    """Those from `start` up to `stop`; the ones before them are bounded already."""
    for layer in range(1, len(problem.first_unit) - 2):
        first, last = problem.first_unit[layer], problem.first_unit[layer + 1]
        for unit in range(first, last):
            work.before[unit] = 0.0
        for unit in range(max(first, start), min(last, stop)):
            for side in (1.0, -1.0):
                if is_unstable(node, unit):
                    work.before[unit] = side
                    bound = _back(problem, node, work, layer)
                    if side > 0:
                        node.upper[unit] = min(node.upper[unit], bound)
                    else:
                        node.lower[unit] = max(node.lower[unit], -bound)
            work.before[unit] = 0.0


@borrowing
def _bound_margin(problem: Problem, node: Node, work: Scratch) -> float:
    for output in range(problem.first_unit[-2], problem.first_unit[-1]):
        work.before[output] = node.dual[output]
    return _back(problem, node, work, len(problem.first_unit) - 2)


@borrowing
def _back(problem: Problem, node: Node, work: Scratch, layer: int) -> float:
    """An upper bound on the units of a layer, weighted by `work.before`."""
    first_unit, before, bound = problem.first_unit, work.before, 0.0
    tuned = layer == len(first_unit) - 2  # The duals are tuned for the outputs alone.
    for upper_layer in range(layer, -1, -1):
        weights = problem.incoming if upper_layer else problem.lines_by_unit
        first, last = first_unit[upper_layer], first_unit[upper_layer + 1]
        sums = work.after[first_unit[upper_layer - 1] : first] if upper_layer else work.lines
        for source in range(len(sums)):
            sums[source] = 0.0
        for unit in range(first, last):
            coefficient = before[unit]
            if coefficient != 0:
                bound += coefficient * problem.bias[unit]
                for source in range(len(sums)):
                    sums[source] += coefficient * weights[unit, source]
        if upper_layer:
            for unit in range(first_unit[upper_layer - 1], first):
                bound += _relax(node, work, unit, problem.error[unit], tuned)
    return bound + _best_corner(problem, node, work)


@inlined
def _relax(node: Node, work: Scratch, unit: int, error: float, tuned: bool) -> float:
    """Propagate a coefficient back through a ReLU, and return the constant term of its line."""
    lower, upper, after = node.lower[unit], node.upper[unit], work.after[unit]
    constant = 0.0
    if upper <= 0 or lower >= 0:
        before = 0.0 if upper <= 0 else after
        if tuned and node.sign[unit] != 0:
            before += node.sign[unit] * node.dual[unit]
            constant = error * node.dual[unit]  # Or a large multiplier would magnify rounding.
    elif after > 0:
        before = after * upper / (upper - lower)
        constant = -before * lower
    elif tuned:
        before = after * node.dual[unit]
    else:
        before = after if upper > -lower else 0.0
    work.before[unit] = before
    return constant


@inlined
def _best_corner(problem: Problem, node: Node, work: Scratch) -> float:
    total = 0.0
    for column in range(len(problem.first_segment) - 1):
        best = -np.inf
        for segment in range(problem.first_segment[column], problem.first_segment[column + 1]):
            if node.start[segment] <= node.stop[segment]:
                slope = work.lines[2 * segment + 1]
                position = node.stop[segment] if slope > 0 else node.start[segment]
                value = work.lines[2 * segment] + slope * position
                if value > best:
                    best = value
                    work.corner.segment[column], work.corner.position[column] = segment, position
        total += best
    return total


@borrowing
def tuned_bound(problem: Problem, node: Node, work: Scratch, target: float) -> float:
    """The best bound on the margin in a few subgradient steps. `work` holds that bound's pass."""
    bound = best = _bound_margin(problem, node, work)
    copy(node.dual, work.best_dual)
    for _ in range(_TUNING_STEPS):
        if best < target:
            return best
        norm = _gradient(problem, node, work)
        if not norm > 0:
            break
        # Polyak's step size: far enough to pass the target, if the bound were linear.
        _descend(problem, node, work, _OVERSHOOT * (bound - target) / norm)
        bound = _bound_margin(problem, node, work)
        if bound < best:
            best = bound
            copy(node.dual, work.best_dual)
    if bound != best:
        copy(work.best_dual, node.dual)
        _bound_margin(problem, node, work)
    return best


@borrowing
def _gradient(problem: Problem, node: Node, work: Scratch) -> float:
    """Put the bound's projected subgradient in `work.gradient`, and return its squared norm."""
    _relaxed_values(problem, node, work)
    first_output, last = problem.first_unit[-2], problem.first_unit[-1]
    gradient, mean, norm = work.gradient, 0.0, 0.0
    for output in range(first_output, last):
        mean += node.dual[output] * gradient[output]
    for unit in range(last):
        most = np.inf
        if unit >= first_output:
            gradient[unit] -= mean
        elif node.sign[unit] != 0:
            gradient[unit] = node.sign[unit] * gradient[unit] + problem.error[unit]
        elif is_unstable(node, unit) and work.after[unit] < 0:
            gradient[unit], most = -gradient[unit], 1.0
        else:
            gradient[unit] = 0.0
        if (node.dual[unit] <= 0) if gradient[unit] > 0 else (node.dual[unit] >= most):
            gradient[unit] = 0.0
        norm += gradient[unit] ** 2
    return norm


@borrowing
def _descend(problem: Problem, node: Node, work: Scratch, rate: float) -> None:
    first_output, last, shares = problem.first_unit[-2], problem.first_unit[-1], 0.0
    for unit in range(last):
        step = rate * work.gradient[unit]
        if step != 0 and unit < first_output and is_unstable(node, unit):
            node.dual[unit] = min(1.0, max(0.0, node.dual[unit] + step / work.after[unit]))
        else:
            node.dual[unit] = max(0.0, node.dual[unit] - step)
        shares += node.dual[unit] if unit >= first_output else 0.0
    for output in range(first_output, last):
        node.dual[output] = node.dual[output] / shares if shares > 0 else 1 / (last - first_output)


@inlined
def _relaxed_values(problem: Problem, node: Node, work: Scratch) -> None:
    """The units at the corner, with each ReLU replaced by the line that the last pass used."""
    first_unit, values = problem.first_unit, work.gradient
    place(problem, work.corner, values)
    for layer in range(1, len(first_unit) - 1):
        sums = values[first_unit[layer] : first_unit[layer + 1]]
        for unit in range(len(sums)):
            sums[unit] = problem.bias[first_unit[layer] + unit]
        for source in range(first_unit[layer - 1], first_unit[layer]):
            lower, upper, value = node.lower[source], node.upper[source], values[source]
            if upper <= 0:
                continue
            if lower < 0 and work.after[source] > 0:
                value = upper * (value - lower) / (upper - lower)
            elif lower < 0:
                value *= node.dual[source]
            for unit in range(len(sums)):
                sums[unit] += value * problem.outgoing[source, unit]

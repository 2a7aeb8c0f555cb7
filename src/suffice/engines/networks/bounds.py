"""Bound propagation: upper bounds on the margin at a node, by linear relaxation of the ReLUs.

A linear function of the units is propagated back to the columns, each unstable ReLU being replaced
by a line above or below it (CROWN: Zhang et al., 2018). The slopes of the lower lines, and Lagrange
multipliers for the units that were branched on, are then tuned (beta-CROWN: Wang et al., 2021).
Any slopes and multipliers give a sound bound, so the tuning may stop anywhere.

Rounding is a noise term in each unit, which a bound weighs by that unit's coefficient. So all
bounds hold for the values that the model's own library computes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from suffice.engines.networks.problem import Problem, add_column, add_row
from suffice.engines.networks.region import Point
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.jit import borrowing, by_reference, inlined

_BATCH = 8
"""So many units are bounded in one backward pass, which has a SIMD lane for each side of each."""
_OVERSHOOT = 1.5
_PASS_OVERHEAD = 1000


@by_reference
class Node(NamedTuple):
    """A subproblem. The other fields are views of `flat`, so that a node is copied in one go."""

    flat: Floats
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
    multiplier (beta). After the units, each lead's share in a mean, which bounds the least lead."""
    stale: Floats
    """One number: the first layer whose bounds do not yet reflect the last split."""

    @classmethod
    def root(cls, problem: Problem) -> Node:
        segments, units, leads = len(problem.start), len(problem.bias), len(problem.leads)
        flat = np.zeros(2 * segments + 4 * units + leads + 1)
        ends, rest = flat[: 2 * segments].reshape(2, -1), flat[2 * segments :]
        by_unit = rest[: 3 * units].reshape(3, -1)
        node = cls._make([flat, *ends, *by_unit, rest[3 * units : -1], rest[-1:]])
        node.start[:], node.stop[:] = problem.start, problem.stop
        node.lower[:], node.upper[:], node.stale[0] = -np.inf, np.inf, len(problem.first_unit)
        node.dual[units:] = 1 / leads
        return node


@by_reference
class Scratch(NamedTuple):
    """Working arrays, which hold the results of the last pass."""

    after: Floats
    before: Floats
    """The coefficient of each unit, after its ReLU and before it. `after` has the inputs' too."""
    values: Floats
    """The units, and then the leads, at the point that was last evaluated."""
    gradient: Floats
    direction: Floats
    best_dual: Floats
    tolerance: Floats
    """One number: how much of the bound is due to rounding."""
    products: Ints
    """One number: about how many multiplications all passes have taken."""
    corner: Point
    """The point that maximises the linear bound."""
    ranges: Floats
    """For `add_column`."""
    lanes: Floats
    live: Bools
    touched: Bools
    batch: Ints
    """For `_bound_batch`: the coefficients, which of them matter and which may not be 0, and the
    units bounded."""

    @classmethod
    def of(cls, problem: Problem) -> Scratch:
        size, first = len(problem.outgoing.start) - 1, problem.first_segment[:-1]
        live, varies = np.zeros(size, dtype=np.bool_), problem.start < problem.stop
        varies |= np.repeat(counts := np.diff(problem.first_segment), counts) > 1
        live[problem.position_input[varies]] = live[problem.taken_input[varies]] = True
        by_unit = np.zeros((5, len(problem.bias) + len(problem.leads)))
        return cls(
            after=np.zeros(size),
            before=by_unit[0],
            values=by_unit[1],
            gradient=by_unit[2],
            direction=by_unit[3],
            best_dual=by_unit[4],
            tolerance=np.zeros(1),
            products=np.zeros(1, dtype=np.int64),
            corner=Point(first.copy(), problem.start[first]),
            ranges=np.empty((6, problem.first_unit[1])),
            lanes=np.zeros((size + 2, 2 * _BATCH)),
            live=live,
            touched=np.zeros(size, dtype=np.bool_),
            batch=np.empty(_BATCH, dtype=np.int64),
        )


@borrowing
def copy(source: Floats, target: Floats) -> None:
    for position in range(len(source)):
        target[position] = source[position]


@borrowing
def fill(target: Floats, value: float) -> None:
    for position in range(len(target)):
        target[position] = value


@borrowing
def is_unstable(problem: Problem, node: Node, unit: int) -> bool:
    """Whether its ReLU may be either active or inactive."""
    return bool(node.lower[unit] < problem.floor[unit] < node.upper[unit])


@borrowing
def bound_by_intervals(problem: Problem, node: Node, work: Scratch, layer: int) -> bool:
    """Tighten a layer's bounds by those before. False if they contradict a branching decision."""
    first, last = problem.first_unit[layer], problem.first_unit[layer + 1]
    centre, radius = (work.values, work.gradient) if layer else (work.ranges[0], work.ranges[1])
    for unit in range(first, last):
        centre[unit], radius[unit] = problem.bias[unit], problem.noise[unit]
    if layer:
        for source in range(problem.first_unit[layer - 1], first):
            low = max(node.lower[source], problem.floor[source]) / 2
            high = max(node.upper[source], problem.floor[source]) / 2
            add_row(problem.outgoing, source, low + high, centre, False)
            add_row(problem.outgoing, source, high - low, radius, True)
    else:
        for column in problem.columns:
            add_column(problem, problem.outgoing, column, node.start, node.stop, work.ranges)
    for unit in range(first, last):
        node.lower[unit] = max(node.lower[unit], centre[unit] - radius[unit])
        node.upper[unit] = min(node.upper[unit], centre[unit] + radius[unit])
        if node.sign[unit] != 0 and node.lower[unit] > node.upper[unit]:
            return False
    return True


@borrowing
def bound_unstable(
    problem: Problem, node: Node, work: Scratch, layer: int, start: int, until: int
) -> int:
    """Tighten a layer's unstable units by backward passes, from place `start` in `by_locality`.

    Returns the place at which `work.products` passed `until`, or else the end of the layer.
    """
    count, end = 0, problem.first_unit[layer + 1]
    for unit in range(problem.first_unit[layer]):
        work.live[unit] = node.upper[unit] > problem.floor[unit]
    for place in range(start, end):
        work.batch[count] = problem.by_locality[place]
        count += is_unstable(problem, node, work.batch[count])
        if count == _BATCH or (count and place == end - 1):
            _bound_batch(problem, node, work, layer, count)
            count = 0
            if work.products[0] > until:
                return place + 1
    return int(end)


@borrowing
def _bound_batch(problem: Problem, node: Node, work: Scratch, layer: int, count: int) -> None:
    """`backward` for several units at once. It visits their receptive fields alone."""
    lanes, touched, rows = work.lanes, work.touched, problem.incoming
    bounds, width = lanes[-1], lanes.shape[1]
    for at in range(count):
        unit = work.batch[at]
        lanes[unit, 2 * at], lanes[unit, 2 * at + 1], touched[unit] = 1.0, -1.0, True
    for unit in range(problem.first_unit[layer + 1] - 1, -1, -1):
        if not touched[unit]:
            continue
        own, lower, upper = lanes[unit], node.lower[unit], node.upper[unit]
        if unit < problem.first_unit[layer] and is_unstable(problem, node, unit):
            chord, below = upper / (upper - lower), 1.0 if upper > -lower else 0.0
            for lane in range(width):
                bounds[lane] -= max(own[lane], 0.0) * chord * lower
                own[lane] *= chord if own[lane] > 0 else below
        bias, noise = problem.bias[unit], problem.noise[unit]
        for lane in range(width):
            bounds[lane] += own[lane] * bias + abs(own[lane]) * noise
        first, last = rows.start[unit], rows.start[unit + 1]
        sources, weights = rows.target[first:last], rows.weight[first:last]
        for at in range(len(sources)):
            source, weight = sources[at], weights[at]
            if work.live[source]:
                touched[source] = True
                for lane in range(width):
                    lanes[source, lane] += weight * own[lane]
        work.products[0] += width * (last - first)
        touched[unit] = False
        fill(own, 0.0)
    _add_corners(problem, node, work)
    work.products[0] += _BATCH * len(touched)  # With small receptive fields, the scan costs most.
    for at in range(count):
        unit = work.batch[at]
        node.upper[unit] = min(node.upper[unit], bounds[2 * at])
        node.lower[unit] = max(node.lower[unit], -bounds[2 * at + 1])
    fill(bounds, 0.0)


@inlined
def _add_corners(problem: Problem, node: Node, work: Scratch) -> None:
    """Add to each lane's bound the most that the inputs give it, and clear their coefficients."""
    lanes, touched = work.lanes, work.touched
    bounds, best = lanes[-1], lanes[-2]
    for column in problem.columns:
        first, last = problem.first_segment[column], problem.first_segment[column + 1]
        reached = touched[problem.position_input[first]] or touched[problem.taken_input[first]]
        if last - first == 1 and not reached:
            continue
        fill(best, -np.inf)
        for segment in range(first, last):
            start, stop = node.start[segment], node.stop[segment]
            taken, slope = (
                lanes[problem.taken_input[segment]],
                lanes[problem.position_input[segment]],
            )
            for lane in range(len(best) if start <= stop else 0):
                most = taken[lane] + max(slope[lane] * start, slope[lane] * stop)
                best[lane] = max(best[lane], most)
        for lane in range(len(best)):
            bounds[lane] += best[lane]
    for source in range(len(problem.bias), len(touched)):
        if touched[source]:
            touched[source] = False
            fill(lanes[source], 0.0)


@borrowing
def backward(problem: Problem, node: Node, work: Scratch, layer: int, tuned: bool) -> float:
    """Bound a layer's units, weighted by `work.before`, by a linear function of the inputs.

    Returns its constant term. Unless `tuned`, each lower line is the one of least area.
    """
    constant = tolerance = 0.0
    fill(work.after, 0.0)
    for unit in range(problem.first_unit[layer + 1] - 1, -1, -1):
        lower, upper, before = node.lower[unit], node.upper[unit], work.after[unit]
        if unit >= problem.first_unit[layer]:
            before = work.before[unit]
        elif not is_unstable(problem, node, unit):
            before = before if upper > problem.floor[unit] else 0.0
            before += node.sign[unit] * node.dual[unit]
        elif before > 0:
            before *= upper / (upper - lower)
            constant -= before * lower
        else:
            before *= node.dual[unit] if tuned else 1.0 if upper > -lower else 0.0
        work.before[unit] = before
        constant += before * problem.bias[unit]
        tolerance += abs(before) * problem.noise[unit]
        add_row(problem.incoming, unit, before, work.after, False)
    work.tolerance[0] = tolerance
    work.products[0] += 2 * (len(problem.incoming.weight) + _PASS_OVERHEAD)
    return constant + tolerance


@borrowing
def bound_margin(problem: Problem, node: Node, work: Scratch) -> float:
    """One pass with the node's duals as they are."""
    units, scores = len(problem.bias), work.before[problem.first_unit[-2] : problem.first_unit[-1]]
    fill(scores, 0.0)
    for lead in range(len(problem.leads)):
        for score in range(len(scores)):
            scores[score] += node.dual[units + lead] * problem.leads[lead, score]
    bound = backward(problem, node, work, len(problem.first_unit) - 2, True)
    for column in problem.columns:
        best = -np.inf
        for segment in range(problem.first_segment[column], problem.first_segment[column + 1]):
            if node.start[segment] <= node.stop[segment]:
                position, value = best_end(problem, node, work, segment)
                if value > best:
                    best = value
                    work.corner.segment[column], work.corner.position[column] = segment, position
        bound += best
    return bound


@borrowing
def best_end(problem: Problem, node: Node, work: Scratch, segment: int) -> tuple[float, float]:
    """The position in a segment that adds most to the linear bound, and what it adds."""
    slope = work.after[problem.position_input[segment]]
    position = node.stop[segment] if slope > 0 else node.start[segment]
    return position, work.after[problem.taken_input[segment]] + slope * position


@borrowing
def forward(problem: Problem, node: Node, work: Scratch, point: Point, relaxed: bool) -> float:
    """The margin at a point. If `relaxed`, each ReLU is the line that the last pass used."""
    values, units, first_score = work.values, len(problem.bias), problem.first_unit[-2]
    copy(problem.bias, values)
    for column in problem.columns:
        segment, position = point.segment[column], point.position[column]
        add_row(problem.outgoing, problem.taken_input[segment], 1.0, values, False)
        add_row(problem.outgoing, problem.position_input[segment], position, values, False)
    for unit in range(first_score):
        lower, upper, value = node.lower[unit], node.upper[unit], values[unit]
        if not relaxed:
            value = max(value, problem.floor[unit])
        elif not is_unstable(problem, node, unit):
            value = value if upper > problem.floor[unit] else 0.0
        elif work.after[unit] > 0:
            value = upper * (value - lower) / (upper - lower)
        else:
            value *= node.dual[unit]
        add_row(problem.outgoing, unit, value, values, False)
    least = np.inf
    for lead in range(len(problem.leads)):
        total = 0.0
        for score in range(units - first_score):
            total += problem.leads[lead, score] * values[first_score + score]
        values[units + lead], least = total, min(least, total)
    return least


@borrowing
def tuned_bound(problem: Problem, node: Node, work: Scratch, target: float, steps: int) -> float:
    """The best bound on the margin in some subgradient steps. `work` holds that bound's pass."""
    best, is_best = np.inf, False
    fill(work.direction, 0.0)
    for step in range(steps + 1):
        bound = bound_margin(problem, node, work)
        if is_best := step == 0 or bound < best:
            best = bound
            copy(node.dual, work.best_dual)
        if best < target or step == steps:
            break
        forward(problem, node, work, work.corner, True)
        norm = _turn(problem, node, work)
        if not norm > 0:
            break
        # Polyak's step size: far enough to pass the target, if the bound were linear.
        _descend(problem, node, work, _OVERSHOOT * (bound - target) / norm)
    if not is_best:
        copy(work.best_dual[: len(node.dual)], node.dual)
        bound_margin(problem, node, work)
    return best


@inlined
def _turn(problem: Problem, node: Node, work: Scratch) -> float:
    """Set `work.direction` to the bound's projected subgradient, and return its squared norm.

    What would undo the last step is taken out, which stops zigzags (Camerini et al., 1975).
    """
    units, values, direction = len(problem.bias), work.values, work.direction
    mean = along = last_norm = norm = 0.0
    for lead in range(units, len(node.dual)):
        mean += node.dual[lead] * values[lead]
    for unit in range(len(node.dual)):
        slope, most = 0.0, np.inf
        if unit >= units:
            slope = values[unit] - mean
        elif node.sign[unit] != 0:
            slope = node.sign[unit] * values[unit] + problem.noise[unit]
        elif is_unstable(problem, node, unit) and work.after[unit] < 0:
            slope, most = -values[unit], 1.0
        if (node.dual[unit] <= 0) if slope > 0 else (node.dual[unit] >= most):
            slope = 0.0
        if slope == 0:
            direction[unit] = 0.0
        work.gradient[unit] = slope
        along, last_norm = along + slope * direction[unit], last_norm + direction[unit] ** 2
    kept = -along / last_norm if along < 0 else 0.0
    for unit in range(len(node.dual)):
        direction[unit] = work.gradient[unit] + kept * direction[unit]
        norm += direction[unit] ** 2
    return norm


@inlined
def _descend(problem: Problem, node: Node, work: Scratch, rate: float) -> None:
    units, shares = len(problem.bias), 0.0
    for unit in range(len(node.dual)):
        step = rate * work.direction[unit]
        if step != 0 and unit < units and node.sign[unit] == 0:
            node.dual[unit] = min(1.0, max(0.0, node.dual[unit] + step / work.after[unit]))
        else:
            node.dual[unit] = max(0.0, node.dual[unit] - step)
        shares += node.dual[unit] if unit >= units else 0.0
    for lead in range(units, len(node.dual)):
        node.dual[lead] = node.dual[lead] / shares if shares > 0 else 1 / len(problem.leads)

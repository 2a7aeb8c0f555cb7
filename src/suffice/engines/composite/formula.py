"""A goal's formula as kernels read it, and the two ways in which they relax it.

`propagate` carries intervals up from the sums, and the levels that the goal needs back down.
`linearise` then puts a line over each step, on its interval, and so one weighted sum of the sums
over the whole. Both speak of the library's own numbers, so each step is widened by its error.
"""

import math
from typing import NamedTuple

import numpy as np

from suffice.models.composite import EXP, EXPIT, LOG, NORMAL, POWER, TABLE
from suffice.models.grid import first_at_least
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.jit import by_reference, inlined, kernel

SUM, WEIGHTED, TIMES = TABLE + 1, TABLE + 2, TABLE + 3
"""The kinds of step, besides the shapes of curves."""
MISSED, DOUBTFUL, MET = 0, 1, 2

_HALVINGS, _ROUGH_HALVINGS = 56, 8
_CHORDS = 8
_INSET = 0.02
"""A line touches its curve at least this share of the interval from its ends."""
_LAST_BITS = 2.0**-48


@by_reference
class Formula(NamedTuple):
    """The sums are its first steps, and each other step follows its parts."""

    kind: Ints
    constant: Floats
    """What a sum or a weighted step starts from, or the exponent of a power."""
    error: Floats
    least: Floats
    first_part: Ints
    part: Ints
    weight: Floats
    """For each part."""
    first_knot: Ints
    knots: Floats
    heights: Floats
    mix: Floats
    """For each sum, its weights on the channels."""
    tops: Ints
    """The steps that must each reach a level."""


@by_reference
class Ranges(NamedTuple):
    """What is known of a formula's steps."""

    needed: Floats
    """For each top, as is the next: no wanted row has less."""
    enough: Floats
    """A row that has more at every top is wanted."""
    errors: Floats
    """For each sum, how far the library's can be from it."""
    low: Floats
    high: Floats
    """For each step, as are the rest: its interval among the wanted rows of a region."""
    row_low: Floats
    row_high: Floats
    """Its interval at the row last judged."""
    factor: Floats
    """Its multiplier in the last line."""


def new_ranges(formula: Formula, needed: Floats, enough: Floats, errors: Floats) -> Ranges:
    return Ranges(needed.copy(), enough.copy(), errors, *np.zeros((5, len(formula.kind))))


@kernel
def judge(formula: Formula, ranges: Ranges, channels: Floats) -> int:
    """Whether a row with these channels meets the goal."""
    span_sums(formula, ranges, channels, channels, ranges.row_low, ranges.row_high)
    return verdict(formula, ranges)


@kernel
def verdict(formula: Formula, ranges: Ranges) -> int:
    """Whether the row meets the goal, from its sums."""
    _forward(formula, ranges.row_low, ranges.row_high)
    found = MET
    for at, top in enumerate(formula.tops):
        if ranges.row_high[top] < ranges.needed[at]:
            return MISSED
        if not ranges.row_low[top] > ranges.enough[at]:
            found = DOUBTFUL
    return found


@kernel
def span_sums(
    formula: Formula, ranges: Ranges, least: Floats, most: Floats, low: Floats, high: Floats
) -> None:
    """Set the intervals of the sums from those of the channels."""
    for step in range(len(formula.mix)):
        low[step] = formula.constant[step] - ranges.errors[step]
        high[step] = formula.constant[step] + ranges.errors[step]
        for channel in range(formula.mix.shape[1]):
            weight = formula.mix[step, channel]
            low[step] += min(weight * least[channel], weight * most[channel])
            high[step] += max(weight * least[channel], weight * most[channel])


@kernel
def propagate(formula: Formula, ranges: Ranges) -> bool:
    """Narrow every interval to what a wanted row can have. False if that leaves one empty."""
    low, high = ranges.low, ranges.high
    _forward(formula, low, high)
    for at, top in enumerate(formula.tops):
        low[top] = max(low[top], ranges.needed[at])
    for step in range(len(low) - 1, -1, -1):
        kind = formula.kind[step]
        if low[step] > high[step]:
            return False
        if kind == WEIGHTED:
            _narrow_terms(formula, step, low, high)
        elif kind == TIMES:
            _narrow_factors(formula, step, low, high)
        elif kind != SUM:
            _narrow_inner(formula, step, low, high)
    return True


@kernel
def _forward(formula: Formula, low: Floats, high: Floats) -> None:
    for step in range(len(formula.mix), len(low)):
        kind, inner = formula.kind[step], formula.part[formula.first_part[step]]
        if kind == WEIGHTED:
            below = _total(formula, step, low, high, -1.0, -1)
            above = _total(formula, step, low, high, 1.0, -1)
        else:
            if kind == TIMES:
                other = formula.part[formula.first_part[step] + 1]
                below, above = _products(low[inner], high[inner], low[other], high[other])
            else:
                first, second = (
                    _curve(formula, step, low[inner]),
                    _curve(formula, step, high[inner]),
                )
                below, above = min(first, second), max(first, second)
            below, above = _erring(formula, step, below, -1.0), _erring(formula, step, above, 1.0)
        low[step] = -np.inf if np.isnan(below) else below
        high[step] = np.inf if np.isnan(above) else above


@kernel
def _erring(formula: Formula, step: int, value: float, side: float) -> float:
    """The value, moved by the step's error: up if `side` is 1, and down if it is -1."""
    if np.isinf(value):
        return value
    return float(value + side * formula.error[step] * max(abs(value), formula.least[step]))


@kernel
def _total(formula: Formula, step: int, low: Floats, high: Floats, side: float, but: int) -> float:
    """One end of a weighted step, without the term `but`."""
    total = _erring(formula, step, formula.constant[step], side)
    for at in range(formula.first_part[step], formula.first_part[step + 1]):
        weight, part = formula.weight[at], formula.part[at]
        if at != but:
            term = weight * (high[part] if weight * side > 0 else low[part])
            total += _erring(formula, step, term, side)
    return total


@kernel
def _products(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """The ends of a product of the intervals from `a` to `b` and from `c` to `d`."""
    corners = a * c, a * d, b * c, b * d
    if np.isnan(abs(corners[0]) + abs(corners[1]) + abs(corners[2]) + abs(corners[3])):
        return -np.inf, np.inf
    return min(corners), max(corners)


@kernel
def _curve(formula: Formula, step: int, inner: float) -> float:
    kind = formula.kind[step]
    if kind == EXP:
        return float(np.exp(inner))
    if kind == LOG:
        return float(np.log(max(inner, 0.0)))
    if kind == EXPIT:
        return float(1 / (1 + np.exp(-inner)))
    if kind == NORMAL:
        return math.erfc(-inner / math.sqrt(2.0)) / 2
    if kind == POWER:
        return float(np.power(max(inner, 0.0), formula.constant[step]))
    knots, heights = formula.knots, formula.heights
    first, end = formula.first_knot[step], formula.first_knot[step + 1]
    at = first_at_least(knots, first, end, inner)
    if at in (first, end):
        return float(heights[min(at, end - 1)])
    share = (inner - knots[at - 1]) / (knots[at] - knots[at - 1])
    return float(heights[at - 1] + share * (heights[at] - heights[at - 1]))


@inlined
def _direction(formula: Formula, step: int) -> float:
    """For a step of one part: 1 if it rises with that part, and -1 if it falls."""
    kind, weight = formula.kind[step], formula.weight[formula.first_part[step]]
    return -1.0 if weight < 0 or (kind == POWER and formula.constant[step] < 0) else 1.0


@inlined
def _narrow(low: Floats, high: Floats, step: int, end: float, side: float) -> None:
    """The step is at least `end` if `side` is 1, and else at most. NaN tells nothing."""
    if side > 0 and end > low[step]:
        low[step] = end
    elif side < 0 and end < high[step]:
        high[step] = end


@kernel
def _narrow_terms(formula: Formula, step: int, low: Floats, high: Floats) -> None:
    for at in range(formula.first_part[step], formula.first_part[step + 1]):
        weight = formula.weight[at]
        for side in (1.0, -1.0):
            left = (low[step] if side > 0 else high[step]) - _total(
                formula, step, low, high, side, at
            )
            left -= side * 2 * formula.error[step] * abs(left)
            _narrow(low, high, formula.part[at], left / weight, side * weight)


@kernel
def _narrow_factors(formula: Formula, step: int, low: Floats, high: Floats) -> None:
    first = formula.first_part[step]
    for at in range(2):
        own, other = formula.part[first + at], formula.part[first + 1 - at]
        if low[other] > 0 or high[other] < 0:
            below, above = _products(low[step], high[step], 1 / low[other], 1 / high[other])
            _narrow(low, high, own, below - 2 * formula.error[step] * abs(below), 1.0)
            _narrow(low, high, own, above + 2 * formula.error[step] * abs(above), -1.0)


@kernel
def _narrow_inner(formula: Formula, step: int, low: Floats, high: Floats) -> None:
    """Bisects for where a curve enters its interval, from each end that lies outside."""
    inner = formula.part[formula.first_part[step]]
    for side in (1.0, -1.0):
        level, inwards = side * (low[step] if side > 0 else high[step]), side
        inwards *= _direction(formula, step)
        outside, inside = (low[inner], high[inner]) if inwards > 0 else (high[inner], low[inner])
        if side * _erring(formula, step, _curve(formula, step, outside), side) < level:
            for _ in range(_HALVINGS if np.isfinite(inside - outside) else 0):
                middle = outside / 2 + inside / 2
                if side * _erring(formula, step, _curve(formula, step, middle), side) < level:
                    outside = middle
                else:
                    inside = middle
            _narrow(low, high, inner, outside, inwards)


@kernel
def linearise(formula: Formula, ranges: Ranges) -> float:
    """Set `factor` so that a wanted row's channels, mixed and weighted by it, reach the result.

    The line is that of the top at which the row last judged falls shortest, and is tightest near
    that row.
    """
    low, high, factor = ranges.low, ranges.high, ranges.factor
    step, side = _start(formula, ranges)
    for each in range(len(factor)):
        factor[each] = 0.0
    factor[step], level = side, side * (low[step] if side > 0 else high[step])
    for each in range(step, -1, -1):
        kind = formula.kind[each]
        if factor[each] == 0:
            continue
        if kind == SUM:
            level -= factor[each] * formula.constant[each] + abs(factor[each]) * ranges.errors[each]
        elif kind == WEIGHTED:
            level -= _line_over_terms(formula, ranges, each)
        else:
            level -= _line_over(formula, ranges, each)
    return -np.inf if np.isnan(level) else float(level)


@kernel
def lacking(formula: Formula, ranges: Ranges) -> float:
    """How far the row last judged falls short, on the scale of that line."""
    step, side = _start(formula, ranges)
    end = ranges.low[step] if side > 0 else ranges.high[step]
    return float(side * (end - _at_row(ranges, step)))


@kernel
def level_of_sum(formula: Formula, ranges: Ranges, sizes: Floats) -> tuple[float, float]:
    """For a chain of steps on one sum: a sign, and what a wanted row's sum reaches with it.

    That leaves out its constant, and is infinite if no channels of these sizes are wanted.
    """
    span_sums(formula, ranges, -2 * sizes, 2 * sizes, ranges.low, ranges.high)
    reached = propagate(formula, ranges)
    level = linearise(formula, ranges)
    return ranges.factor[0], level if reached else np.inf


@kernel
def directions(formula: Formula, ranges: Ranges, least: Floats, most: Floats) -> Bools:
    """For each step: whether the first top may rise with it, and whether it may fall.

    The channels lie in these intervals. The formula must have no errors, so that signs show.
    """
    low, high = ranges.low, ranges.high
    span_sums(formula, ranges, least, most, low, high)
    _forward(formula, low, high)
    signs = np.zeros((len(low), 2), dtype=np.bool_)
    signs[formula.tops[0], 0] = True
    for step in range(len(low) - 1, -1, -1):
        first, end = formula.first_part[step], formula.first_part[step + 1]
        for at in range(first, end):
            slope = formula.weight[at] if end - first > 1 else _direction(formula, step)
            rises, falls = slope > 0, slope < 0
            if formula.kind[step] == TIMES:
                other = formula.part[2 * first + 1 - at]
                rises, falls = high[other] > 0, low[other] < 0
            for way in range(2):
                signs[formula.part[at], way] |= rises & signs[step, way]
                signs[formula.part[at], way] |= falls & signs[step, 1 - way]
    return signs


@kernel
def move_to_boundary(formula: Formula, ranges: Ranges) -> float:
    """Move the sums of the row last judged until it about meets the goal. Gives the line's rise.

    They move together, towards the ends of their intervals that the last line favours.
    """
    short, long, done, rise = 0.0, 1.0, 0.0, 0.0
    for _ in range(_ROUGH_HALVINGS):
        share = (short + long) / 2
        for step in range(len(formula.mix)):
            end = ranges.high[step] if ranges.factor[step] > 0 else ranges.low[step]
            move = (end - _at_row(ranges, step)) * (share - done) / (1 - done)
            ranges.row_low[step] += move
            ranges.row_high[step] += move
            rise += ranges.factor[step] * move
        done = share
        short, long = (share, long) if verdict(formula, ranges) == MISSED else (short, share)
    return rise


@kernel
def _start(formula: Formula, ranges: Ranges) -> tuple[int, float]:
    """The step to put a line over, and whether it must be high (1) or low (-1).

    Steps of one part need no line, since `propagate` has carried the level through them.
    """
    step, side, shortest = formula.tops[0], 1.0, np.inf
    for at, top in enumerate(formula.tops):
        if ranges.row_high[top] - ranges.needed[at] < shortest:
            step, shortest = top, ranges.row_high[top] - ranges.needed[at]
    while formula.first_part[step + 1] - formula.first_part[step] == 1:
        side *= _direction(formula, step)
        step = formula.part[formula.first_part[step]]
    return step, side


@inlined
def _at_row(ranges: Ranges, step: int) -> float:
    return float(ranges.row_low[step] / 2 + ranges.row_high[step] / 2)


@inlined
def _size(ranges: Ranges, step: int) -> float:
    return float(max(abs(ranges.low[step]), abs(ranges.high[step])))


@kernel
def _near_row(ranges: Ranges, step: int) -> float:
    """The row's value of a step, moved into the step's interval."""
    low, high, own = ranges.low[step], ranges.high[step], _at_row(ranges, step)
    inset = _INSET * (high - low)
    return float(min(own, high - inset) if own > low + inset else low + inset)


@inlined
def _line_over_terms(formula: Formula, ranges: Ranges, step: int) -> float:
    """Hands a step's multiplier on to its parts, and gives the line's intercept. So do the next."""
    factor, sizes = ranges.factor[step], abs(formula.constant[step])
    for at in range(formula.first_part[step], formula.first_part[step + 1]):
        ranges.factor[formula.part[at]] += factor * formula.weight[at]
        sizes += abs(formula.weight[at]) * _size(ranges, formula.part[at])
    return float(factor * formula.constant[step] + abs(factor) * formula.error[step] * sizes)


@inlined
def _line_over(formula: Formula, ranges: Ranges, step: int) -> float:
    factor, first = ranges.factor[step], formula.first_part[step]
    inner, other = formula.part[first], formula.part[formula.first_part[step + 1] - 1]
    if formula.kind[step] == TIMES:
        slope, other_slope, intercept = _plane_over_product(ranges, factor, inner, other)
    else:
        (slope, intercept), other_slope = _line_over_curve(formula, ranges, step), 0.0
    intercept += (
        2 * abs(factor) * formula.error[step] * max(_size(ranges, step), formula.least[step])
    )
    intercept += _LAST_BITS * abs(slope) * _size(ranges, inner)
    intercept += _LAST_BITS * abs(other_slope) * _size(ranges, other)
    if not np.isfinite(intercept):
        return float(max(factor * ranges.low[step], factor * ranges.high[step]))
    ranges.factor[inner] += slope
    ranges.factor[other] += other_slope
    return float(intercept)


@kernel
def _plane_over_product(
    ranges: Ranges, factor: float, first: int, second: int
) -> tuple[float, float, float]:
    """Of McCormick's two planes over `factor * first * second`, the lower at the row."""
    low, high = ranges.low, ranges.high
    best, lowest = (0.0, 0.0, np.inf), np.inf
    for upper in (False, True):
        u = high[first] if upper else low[first]
        v = high[second] if upper == (factor < 0) else low[second]
        height = factor * (v * _near_row(ranges, first) + u * _near_row(ranges, second) - u * v)
        if height < lowest:
            best, lowest = (factor * v, factor * u, -factor * u * v), height
    return best


@kernel
def _line_over_curve(formula: Formula, ranges: Ranges, step: int) -> tuple[float, float]:
    """The slope and intercept of the line over a multiple of a curve that is lowest at the row.

    It starts as the chord. The point that lies furthest above then replaces the end on its side.
    """
    inner, factor = formula.part[formula.first_part[step]], ranges.factor[step]
    low, high, own = ranges.low[inner], ranges.high[inner], _near_row(ranges, inner)
    left, right, best, lowest = low, high, (0.0, np.inf), np.inf
    for _ in range(_CHORDS):
        rise = _curve(formula, step, right) - _curve(formula, step, left)
        slope = rise / (right - left) if left < right else 0.0
        if not np.isfinite(slope + high - low):
            break
        peak, intercept = _peak(formula, step, slope, np.sign(factor), low, high)
        height = abs(factor) * intercept + factor * slope * own
        if height < lowest:
            best, lowest = (factor * slope, abs(factor) * intercept), height
        if not left < peak < right:
            break
        left, right = (peak, right) if peak < own else (left, peak)
    return best


@kernel
def _peak(
    formula: Formula, step: int, slope: float, side: float, low: float, high: float
) -> tuple[float, float]:
    """Where `side * (curve(t) - slope * t)` is greatest from `low` to `high`, and its value there.

    That is at an end, at a kink, or where the curve has that slope.
    """
    kind, exponent, turn = formula.kind[step], formula.constant[step], 0.0
    if kind == EXP:
        turn = np.log(slope)
    elif kind == LOG:
        turn = 1 / slope
    elif kind == POWER:
        turn = np.power(slope / exponent, 1 / (exponent - 1))
    elif kind == EXPIT:
        turn = 2 * np.log(1 + np.sqrt(1 - 4 * slope)) - np.log(4 * slope)
    elif kind == NORMAL:
        turn = np.sqrt(-2 * np.log(slope * np.sqrt(2 * np.pi)))
    peak, most = low, -np.inf
    for inner in (low, high, turn, -turn, 0.0):
        if low <= inner <= high:
            height = side * (_curve(formula, step, inner) - slope * inner)
            peak, most = (inner, height) if height > most else (peak, most)
    for at in range(formula.first_knot[step], formula.first_knot[step + 1]):
        height = side * (formula.heights[at] - slope * formula.knots[at])
        if low <= formula.knots[at] <= high and height > most:
            peak, most = formula.knots[at], height
    return peak, most

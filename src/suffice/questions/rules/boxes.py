"""Wide boxes with few wrong rows, by Lagrangian relaxation and coordinate ascent.

Each axis is cut into bins, and a box keeps some bins of each. For a multiplier m, the search
maximises hits - m * misses, less a penalty for each condition. Given the other axes, the best
interval or set of levels on one axis follows from its histogram. Raising m in small steps peels the
box patiently, as PRIM does (Friedman and Fisher, 1999), and traces coverage against precision.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import borrowing, kernel

HIT, MISS, COVERED = 0, 1, 2
"""What a row is to the search. A covered row is right, but an earlier rule has it."""
_STEPS = 40
_GROWTH = 1.25
_MOST_MOVES = 32
_TOLERANCE = 1e-6
_STARTS = [(0.3, 1.0), (0.1, 1.0), (0.15, 4.0)]
"""For each run, its caution against conditions that chance could explain, and first multiplier."""
_MOST_FEARED = 20.0
"""Past this multiplier the penalty stops growing, so that the last misses can still be cut off."""
_LEAST_WORTH = 0.005
"""A condition must be worth this share of the hits."""
_COVERED_WORTH = 0.15
"""Covered rows widen no set of rules, but help to confirm one more."""
_OPTIMISM = 0.2
_LIKELY, _SAFE = 2.0, 7.0
"""In standard errors above the precision: where the shortlist begins, and where peeling ends."""


class BinnedRows(NamedTuple):
    """The last bin of an axis stands apart: missing numbers, or levels too rare to be listed."""

    by_row: NDArray[np.uint8]
    in_order: Int32s
    """By axis, the rows sorted by their bins."""
    starts: Ints
    """By axis and bin, where its rows begin in that order."""
    n_bins: Ints
    ordered: Bools
    owners: Ints
    """The feature of each axis."""

    @classmethod
    def of(cls, by_axis: NDArray[np.uint8], n_bins: Ints, ordered: Bools, owners: Ints) -> Self:
        in_order = np.argsort(by_axis, axis=1, kind="stable").astype(np.int32)
        sizes = [np.bincount(bins, minlength=n_bins.max()) for bins in by_axis]
        starts = np.pad(np.cumsum(sizes, axis=1), [(0, 0), (1, 0)])
        return cls(np.ascontiguousarray(by_axis.T), in_order, starts, n_bins, ordered, owners)


class Trace(NamedTuple):
    boxes: Bools
    """By step, axis and bin: whether it is kept."""
    counts: Ints
    """By step: the hits, misses and covered rows inside."""
    costs: Floats
    """By step: how complex the box is. A plain condition counts 1."""


class _Box(NamedTuple):
    kept: Bools
    costs: Floats
    """By axis, how complex its condition is; 0 if it has none."""
    histograms: Int32s
    """By axis, bin and label: the rows that meet the conditions of all other axes."""
    failures: Int32s
    """By row, how many conditions it fails."""
    failed: Int32s
    """By row, the sum of those axes, which names the axis if there is only one."""


class Problem(NamedTuple):
    labels: NDArray[np.uint8]
    own: Ints
    """By axis, the bin that every box keeps."""
    allowed: Bools
    size: int
    """The most features that a box may test."""
    precision: float
    weight: float
    """How many real rows one row stands for: less than 1 if some are made up."""


def traces(rows: BinnedRows, problem: Problem) -> Iterator[Trace]:
    """Runs from several starts, since coordinate ascent finds only a local optimum."""
    whole = _histograms(rows, problem.labels)
    yield (first := _run(rows, problem, whole, *_STARTS[0]))
    for start in _STARTS[1:]:
        yield _run(rows, problem, whole, *start)
    # Once the features are used up, no single move can exchange one.
    features = np.unique(rows.owners[~first.boxes[-1].all(axis=1)])
    for feature in features if len(features) == problem.size else ():
        others = problem._replace(allowed=problem.allowed & (rows.owners != feature))
        yield _run(rows, others, whole, *_STARTS[-1])


@kernel
def recount(by_row: NDArray[np.uint8], labels: NDArray[np.uint8], boxes: Bools) -> Ints:
    """By box, the hits, misses and covered rows among these."""
    counts, inside = np.zeros((len(boxes), 3), np.int64), np.empty(len(by_row), np.int64)
    for box in range(len(boxes)):
        n_inside = len(by_row)
        for row in range(n_inside):
            inside[row] = row
        for axis in range(boxes.shape[1]):
            if not boxes[box, axis].all():
                before, n_inside = n_inside, 0
                for place in range(before):
                    row = inside[n_inside] = inside[place]
                    n_inside += boxes[box, axis, by_row[row, axis]]
        for place in range(n_inside):
            counts[box, labels[inside[place]]] += 1
    return counts


def shortlist(
    counts: Floats, real: Ints, costs: Floats, precision: float, most: int
) -> tuple[Ints, Bools]:
    """Boxes from the surest to pass a test to the widest that may, and which may.

    `real` counts the real rows, and `counts` all rows, scaled to as many.
    """
    # A box is fitted to its rows, so it does worse on others by about this much.
    flattery = _OPTIMISM * (costs + 1)
    inside = counts.sum(axis=1) + flattery
    # It must pass on real rows and on made-up ones, so the better kind may not hide the other.
    wrong = np.maximum(
        *((c[:, MISS] + flattery) / (c.sum(axis=1) + flattery) for c in (counts, real))
    )
    order = np.lexsort((wrong, -counts[:, HIT]))
    front = order[np.diff(np.minimum.accumulate(wrong[order]), prepend=np.inf) < 0]
    # In standard errors, on the scale on which those do not depend on the share.
    lead = 2 * np.sqrt(inside) * (np.arcsin(np.sqrt(1 - precision)) - np.arcsin(np.sqrt(wrong)))
    likely, count = lead[front] >= _LIKELY, min(most, len(front))
    first, last = len(front) - count, len(front) - 1
    if likely.any():
        last = max(int(lead[front].argmax()), count - 1)
        first = min(int(likely.argmax()), last - count + 1)
    skipped = first + (last - first - count + 1) * np.linspace(0, 1, count) ** 3
    picks = front[np.arange(count) + skipped.astype(np.int64)]
    picks = picks[np.argsort(-lead[picks], kind="stable")]
    return picks, lead[picks] >= _LIKELY


def _run(
    rows: BinnedRows, problem: Problem, whole: Int32s, caution: float, multiplier: float
) -> Trace:
    n_rows, shape = len(rows.by_row), (len(rows.n_bins), int(rows.n_bins.max()))
    box = _Box(
        np.ones(shape, dtype=np.bool_),
        np.zeros(shape[0]),
        whole.copy(),
        np.zeros(n_rows, dtype=np.int32),
        np.zeros(n_rows, dtype=np.int32),
    )
    boxes, counts = np.empty((_STEPS, *shape), np.bool_), np.zeros((_STEPS, 3), np.int64)
    trace = Trace(boxes, counts, np.zeros(_STEPS))
    steps = _peel(rows, problem, caution, multiplier, box, trace)
    return Trace(boxes[:steps], counts[:steps], trace.costs[:steps])


@kernel
def _histograms(rows: BinnedRows, labels: NDArray[np.uint8]) -> Int32s:
    histograms = np.zeros((len(rows.n_bins), rows.n_bins.max(), 3), np.int32)
    for row, label in enumerate(labels):
        for axis in range(len(rows.n_bins)):
            histograms[axis, rows.by_row[row, axis], label] += 1
    return histograms


@kernel
def _peel(
    rows: BinnedRows, problem: Problem, caution: float, multiplier: float, box: _Box, trace: Trace
) -> int:
    """Fills `trace`, beginning with the box of all rows, and gives its length."""
    kept, used = np.ones(box.kept.shape[1], np.bool_), np.zeros(len(box.kept), np.int64)
    gains = np.zeros(len(kept))
    for step in range(_STEPS):
        _record(box, trace, step)
        hits, misses = trace.counts[step, HIT], trace.counts[step, MISS]
        inside, wrong = hits + misses + trace.counts[step, COVERED], 1 - problem.precision
        error = np.sqrt(problem.precision * wrong * inside / problem.weight)
        if misses <= max(0.0, wrong * inside - _SAFE * error):
            return step + 1
        # A rare class would be peeled away at once by a multiplier above its odds.
        multiplier *= _GROWTH if step else min(1.0, (hits + 1) / (misses + 1))
        # Chance alone moves the misses by about their square root.
        noise = min(multiplier, _MOST_FEARED) * np.sqrt(misses + 1)
        penalty = caution * noise + _LEAST_WORTH * hits
        for _ in range(_MOST_MOVES):
            if not _move(rows, problem, box, multiplier, penalty, used, gains, kept):
                break
    return _STEPS


@borrowing
def _move(
    rows: BinnedRows,
    problem: Problem,
    box: _Box,
    multiplier: float,
    penalty: float,
    used: Ints,
    gains: Floats,
    kept: Bools,
) -> bool:
    """Change the condition that gains most, if any does. `used` counts them by feature."""
    room = problem.size
    for conditions in used:
        room -= conditions > 0
    best, most = -1, _TOLERANCE
    for axis, own in enumerate(problem.own):
        if problem.allowed[axis] and (room > 0 or used[rows.owners[axis]] > 0):
            gain, _ = _best_bins(rows, box, axis, own, multiplier, penalty, gains, kept)
            if gain > most:
                best, most = axis, gain
    if best < 0:
        return False
    _, cost = _best_bins(rows, box, best, problem.own[best], multiplier, penalty, gains, kept)
    used[rows.owners[best]] += int(cost > 0) - int(box.costs[best] > 0)
    box.costs[best] = cost
    _keep(rows, problem.labels, box, best, kept)
    return True


@borrowing
def _record(box: _Box, trace: Trace, step: int) -> None:
    for place in range(box.kept.shape[1]):
        for label in range(3):
            trace.counts[step, label] += box.histograms[0, place, label] * box.kept[0, place]
    for axis, cost in enumerate(box.costs):
        trace.costs[step] += cost
        for place in range(box.kept.shape[1]):
            trace.boxes[step, axis, place] = box.kept[axis, place]


@borrowing
def _keep(rows: BinnedRows, labels: NDArray[np.uint8], box: _Box, axis: int, kept: Bools) -> None:
    """Replace the condition on an axis. Only the rows that it treats otherwise are recounted."""
    for place in range(rows.n_bins[axis]):
        if kept[place] == box.kept[axis, place]:
            continue
        box.kept[axis, place], sign = kept[place], 1 if kept[place] else -1
        for row in rows.in_order[axis, rows.starts[axis, place] : rows.starts[axis, place + 1]]:
            label, elsewhere = labels[row], box.failures[row] - kept[place]
            if elsewhere == 0:
                for other in range(len(rows.n_bins)):
                    box.histograms[other, rows.by_row[row, other], label] += sign
                box.histograms[axis, place, label] -= sign
            elif elsewhere == 1:
                other = box.failed[row] - axis * kept[place]
                box.histograms[other, rows.by_row[row, other], label] += sign
            box.failures[row] -= sign
            box.failed[row] -= sign * axis


@borrowing
def _best_bins(
    rows: BinnedRows,
    box: _Box,
    axis: int,
    own: int,
    multiplier: float,
    penalty: float,
    gains: Floats,
    kept: Bools,
) -> tuple[float, float]:
    """Puts the best condition on an axis in `kept`, and gives what it gains and what it costs."""
    count, histogram = rows.n_bins[axis], box.histograms[axis]
    present, free = -penalty * box.costs[axis], 0.0
    for place in range(count):
        right = histogram[place, HIT] + _COVERED_WORTH * histogram[place, COVERED]
        gains[place] = right - multiplier * histogram[place, MISS]
        present += gains[place] * box.kept[axis, place]
        free += gains[place]
    if rows.ordered[axis]:
        cost = _best_interval(gains[:count], own, penalty, kept)
    else:
        cost = _best_levels(gains[:count], own, penalty, kept)
    value = -penalty * cost
    for place in range(count):
        value += gains[place] * kept[place]
    if value > free + _TOLERANCE:
        return value - present, cost
    for place in range(count):
        kept[place] = True
    return free - present, 0.0


@borrowing
def _best_interval(gains: Floats, own: int, penalty: float, kept: Bools) -> float:
    """A condition costs a half, and each bound another."""
    missing = len(gains) - 1
    low, high, most = 0, -1, -penalty / 2 if own == missing else -np.inf
    # If the row's own value is missing, the numbers need not lie around any one bin.
    for side in range(1 + (own == missing)):
        centre = side * (missing - 1) if own == missing else own
        start, below = _best_end(gains, centre, 0, penalty / 2)
        stop, above = _best_end(gains, centre, missing - 1, penalty / 2)
        if below + gains[centre] + above > most:
            low, high, most = start, stop, below + gains[centre] + above
    for place in range(missing):
        kept[place] = low <= place <= high
    kept[missing] = own == missing or gains[missing] > 0
    return (1 + int(low > 0) + int(high < missing - 1)) / 2


@borrowing
def _best_end(gains: Floats, centre: int, edge: int, penalty: float) -> tuple[int, float]:
    """How far to extend an interval from `centre` towards `edge`, and what that gains."""
    end, most, total, place = centre, -penalty, 0.0, centre
    while place != edge:
        place += 1 if edge > centre else -1
        total += gains[place]
        if total - penalty > most:
            end, most = place, total - penalty
    return (edge, total) if total >= most else (end, most)


@borrowing
def _best_levels(gains: Floats, own: int, penalty: float, kept: Bools) -> float:
    """A condition lists the levels inside or those outside, at a quarter for each."""
    rare, price = len(gains) - 1, penalty / 4
    by_inside = by_outside = 0.0
    for place in range(rare):
        gain = gains[place]
        by_inside += gain - price if place == own else max(gain - price, 0.0)
        by_outside += gain if place == own else max(gain, -price)
    lists_inside, listed = by_inside >= by_outside, 0
    for place in range(rare):
        kept[place] = place == own or gains[place] > (price if lists_inside else -price)
        listed += kept[place] == lists_inside
    kept[rare] = False
    return (3 + listed) / 4

"""Replays a certificate that a sum of trees gives no row of a box a wanted class.

It uses no solver, and nothing of the search that wrote the certificate. That is a branch and bound:
it splits the box at tests of the trees, and gives Lagrange multipliers for each final part. Each
tree then picks its best leaf, less the multipliers of the branches on the path. Each column picks
its best value, plus the multipliers of the branches that the value takes. A real row gets back at
least what it pays, so the total is an upper bound on its margin, whatever the multipliers are.
Sums are in fixed point, and always rounded against the certificate.
"""

import math
from typing import NamedTuple

import numpy as np

from suffice.checker.failures import RefutedError
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.trees import Trees
from suffice.models.vote import ARGMAX, CUT
from suffice.results.proof import BOUND, SETTLED, Certificate
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.schema.column import Column
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.valueset import ValueSet

_BITS = 32
"""Scores are scaled to integers of at most this many bits."""
_MOST_MULTIPLIER, _MOST_CHARGE = 2**32, 2.0**40
_SOFTMAX_TIE = 2**14
"""Scaled scores that are closer than this may round to the same probability."""


class _Values(NamedTuple):
    """For each column in turn, one value of each cell: a range that no test divides."""

    first: Ints
    """Where each column's values start, and one more to end the last."""
    points: Floats
    cost: Floats
    """The distance of each value from the explained row. It is the nearest of its cell."""
    changed: Bools
    runs: Ints
    """Where each of the model's `Spans` starts and stops among these values."""


class _Spans(NamedTuple):
    """Test after test, the closed ranges that go left. NaN stands for the missing value."""

    ends: Floats
    column: Ints


class _Model(NamedTuple):
    roots: Ints
    column: Ints
    left: Ints
    right: Ints
    test: Ints
    """For each inner node, the index of its test. Nodes with equal tests share it."""
    first_span: Ints
    """Where each test starts among the `Spans`, and one more to end the last."""


class Replay:
    """Replays certificates about one model. A part of a box is a mask of its open `Values`."""

    def __init__(self, trees: Trees) -> None:
        self._trees, splits = trees, trees.splits
        inner = np.flatnonzero(splits.column != LEAF)
        threshold = np.where(splits.set_index == NO_SET, splits.threshold, 0.0)
        keys = np.array(
            [k[inner] for k in (threshold, splits.missing_left, splits.set_index, splits.column)]
        )
        order = np.lexsort(keys)
        is_new = np.append(True, (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0))[
            : len(order)
        ]
        test = np.zeros(len(splits.column), dtype=np.int64)
        test[inner[order]] = np.cumsum(is_new) - 1
        self._spans, first_span = _spans_of(splits, inner[order[is_new]])
        parts = splits.roots, splits.column, splits.left, splits.right, test, first_span
        self._model = _Model(*(np.ascontiguousarray(part, dtype=np.int64) for part in parts))
        self._scale = math.ldexp(1.0, _BITS - math.ceil(math.log2(trees.score_bound)))
        self._margins: dict[tuple[int, int], Ints] = {}
        self._grains = _grains_of(trees, self._scale)

    def check(
        self,
        proof: Certificate,
        region: Domain,
        wanted: Bools,
        within: tuple[Distance, float] | None,
        deadline: Deadline,
    ) -> None:
        """Raises unless no row of the region's box, `within` a distance, has a wanted class."""
        self._check_well_formed(proof, len(wanted))
        values = self._values(region, None if within is None else within[0])
        limit = math.inf if within is None else within[1]
        size = len(region.box) if within is None or within[0].size is None else within[0].size
        ends, excluded = np.cumsum(proof.counts), np.zeros(len(wanted), dtype=np.bool_)
        waiting: list[Bools] = []
        for step, node in enumerate(proof.nodes.tolist()):
            deadline.check()
            if not waiting:  # A new search tree starts. It rules out what all of its parts do.
                waiting, ruled_out = (
                    [np.ones(len(values.cost), dtype=np.bool_)],
                    np.ones_like(wanted),
                )
            is_open = waiting.pop()
            room = _close_costly(values, is_open, limit, size)
            if node >= 0:
                waiting += self._halves(values, is_open, node)
            elif min(room) >= 0 and node == SETTLED:
                ruled_out &= np.arange(len(wanted)) != self._class_of(values, is_open)
            elif min(room) >= 0:
                rival, opponent = proof.classes[step].tolist()
                used = slice(ends[step] - proof.counts[step], ends[step])
                charges, worth = _charges(values, is_open, proof.prices[step], room)
                bound, grain = _bound(
                    self._model,
                    self._leaf_margins(rival, opponent),
                    self._grains,
                    values,
                    is_open,
                    charges,
                    proof.branches[used],
                    proof.multipliers[used],
                )
                if worth + bound >= self._needed(rival, opponent, grain):
                    raise RefutedError(f"Step {step:,} of its proof does not hold.")
                ruled_out &= self._beaten(rival, opponent, len(wanted))
            if not waiting:
                excluded |= ruled_out
        if waiting or (wanted & ~excluded).any():
            raise RefutedError("Its proof ends before it has covered every case.")

    def _check_well_formed(self, proof: Certificate, n_classes: int) -> None:
        column, splitting = self._model.column, proof.nodes[~np.isin(proof.nodes, (BOUND, SETTLED))]
        nodes = np.append(splitting, proof.branches // 2)
        sound = (
            ((nodes >= 0) & (nodes < len(column))).all()
            and (column[nodes] != LEAF).all()
            and ((proof.classes >= 0) & (proof.classes < n_classes)).all()
            and ((proof.multipliers >= 0) & (proof.multipliers <= _MOST_MULTIPLIER)).all()
            and ((proof.prices >= 0) & (proof.prices < math.inf)).all()
            and (proof.counts <= 2 * len(column)).all()
        )
        if not sound:
            raise RefutedError("Its proof names a node, class or multiplier that cannot be.")

    def _values(self, region: Domain, distance: Distance | None) -> _Values:
        spans, width = self._spans, len(region.box)
        asked = np.split(spans.ends, np.searchsorted(spans.column, range(1, width)))
        own = np.zeros(width) if distance is None else np.nan_to_num(distance.row)
        each = map(_distinguished, asked, region.schema.columns, region.box, own)
        points, runs = zip(*each, strict=True)
        sizes, values = np.array(list(map(len, points))), np.concatenate(points)
        cost, changed = np.zeros(len(values)), np.zeros(len(values), dtype=np.bool_)
        if (d := distance) is not None:
            at = np.repeat(np.arange(width), sizes)
            by_value = Distance(d.row[at], d.slope[at], d.fee[at], d.gap[at], at)
            cost, changed = by_value.terms(values), by_value.changed(values)
        first = np.append(0, np.cumsum(sizes))
        placed = np.concatenate(runs) + first[spans.column, None]
        return _Values(first, values, cost, changed, placed)

    def _halves(self, values: _Values, is_open: Bools, node: int) -> list[Bools]:
        """The right one, and then the left one, which is to be taken first."""
        column, test = self._model.column[node], self._model.test[node]
        right, left = is_open.copy(), is_open.copy()
        left[values.first[column] : values.first[column + 1]] = False
        for start, stop in values.runs[slice(*self._model.first_span[test : test + 2])].tolist():
            right[start:stop], left[start:stop] = False, is_open[start:stop]
        return [right, left]

    def _class_of(self, values: _Values, is_open: Bools) -> int:
        """The class of a part in which all rows reach the same leaves."""
        model, level, before = self._model, self._model.roots, np.append(0, np.cumsum(is_open))
        while len(level := level[model.column[level] != LEAF]):
            sides = np.array([_sides(model, values, before, node) for node in level.tolist()])
            if sides.all(axis=1).any():
                raise RefutedError("Its proof takes rows to be alike that are not.")
            level = np.where(sides[:, 0], model.left[level], model.right[level])
        opened = np.flatnonzero(is_open)
        row = values.points[opened[np.searchsorted(opened, values.first[:-1])]]
        return int(self._trees.predict(row[None])[0])

    def _weights(self, rival: int, opponent: int) -> Floats:
        """The weight of each score in the rival's margin over its opponent."""
        vote = self._trees.vote
        if rival == opponent:
            raise RefutedError("Its proof sets a class against itself.")
        if vote.rule == CUT:
            return np.array([1.0 if (rival > opponent) == bool(vote.above) else -1.0])
        each = np.arange(len(vote.base))
        return np.asarray((each == rival) * 1.0 - (each == opponent))

    def _leaf_margins(self, rival: int, opponent: int) -> Ints:
        if (rival, opponent) not in self._margins:
            splits, vote = self._trees.splits, self._trees.vote
            first = np.repeat(vote.first_score, np.diff(splits.roots, append=len(splits.column)))
            weights = self._weights(rival, opponent)[
                first[:, None] + np.arange(vote.values.shape[1])
            ]
            values = np.where((splits.column == LEAF)[:, None], vote.values, 0.0) * weights
            self._margins[rival, opponent] = (
                np.ceil(values * self._scale).sum(axis=1).astype(np.int64)
            )
        return self._margins[rival, opponent]

    def _needed(self, rival: int, opponent: int, grain: int) -> float:
        """Below this sum of leaves of such a grain the rival loses, however the library rounds."""
        vote, weights, scale = self._trees.vote, self._weights(rival, opponent), self._scale
        start = np.ceil(weights * vote.base * scale).sum()
        if grain and rival > opponent:  # Nothing is rounded, and the first class takes a tie.
            return float(grain - start)
        start += math.ceil(self._trees.rounding_error * scale)
        if vote.rule != CUT:
            return float(-start - _SOFTMAX_TIE)
        band = rival if vote.above else len(vote.cuts) - rival
        cut = vote.cuts[band - 1] if weights[0] > 0 else -vote.cuts[band]
        return float(np.floor(np.clip(cut, -(2.0**50) / scale, 2.0**50 / scale) * scale) - start)

    def _beaten(self, rival: int, opponent: int, n_classes: int) -> Bools:
        """A score that falls short of a band falls short of those beyond it too."""
        classes = np.arange(n_classes)
        if self._trees.vote.rule != CUT:
            return np.asarray(classes == rival)
        return np.asarray(classes >= rival if rival > opponent else classes <= rival)


def _grains_of(trees: Trees, scale: float) -> Ints:
    """For each leaf of a forest, a power of two that divides its scaled votes and the base, or 0.

    Votes often tie, and those of leaves that have a grain are added without rounding.
    """
    vote = trees.vote
    if vote.rule != ARGMAX or vote.float32 or len(vote.stages.ends):
        return np.zeros(len(vote.values), dtype=np.int64)
    votes = np.where((trees.splits.column == LEAF)[:, None], vote.values, 0.0) * scale
    base = vote.base * scale
    bits = np.bitwise_or.reduce(votes.astype(np.int64), axis=1, initial=2**_BITS)
    bits |= np.bitwise_or.reduce(base.astype(np.int64))
    return np.where((votes % 1).any(axis=1) | (base % 1).any(), 0, bits & -bits)


def _spans_of(splits: Splits, asking: Ints) -> tuple[_Spans, Ints]:
    """`asking` holds one node for each test, in the order of the columns."""
    tests, indices = np.arange(len(asking)), splits.set_index[asking]
    plain, gaps = tests[indices == NO_SET], tests[splits.missing_left[asking]]
    listed = [
        (t, *span) for t in tests[indices != NO_SET] for span in splits.sets[indices[t]].spans
    ]
    lines = np.vstack(
        [
            np.column_stack([plain, np.full(len(plain), -np.inf), splits.threshold[asking[plain]]]),
            np.column_stack([gaps, np.full((len(gaps), 2), np.nan)]),
            np.reshape(listed, (-1, 3)),
        ]
    )
    lines = lines[np.argsort(lines[:, 0], kind="stable")]
    test = lines[:, 0].astype(np.int64)
    return _Spans(lines[:, 1:], splits.column[asking[test]]), test.searchsorted(
        range(len(tests) + 1)
    )


def _distinguished(
    asked: Floats, column: Column, values: ValueSet, own: float
) -> tuple[Floats, Ints]:
    """The value nearest to `own` in each cell, and the run of those values in each span."""
    starts, ends = asked.T
    nearest, n_gaps = [np.empty(0)], int(values.missing)
    with np.errstate(over="ignore"):
        cuts = np.union1d(np.nextafter(starts[starts > -np.inf], -np.inf), ends[~np.isnan(ends)])
        for low, high in values.spans:
            inside = cuts[(low <= cuts) & (cuts < high)]
            lows = np.append(low, column.ceil(np.nextafter(inside, np.inf)))
            highs = np.append(column.floor(inside), high)
            nearest.append(np.clip(own, lows, highs)[lows <= highs])
    points = np.concatenate(nearest)
    runs = n_gaps + np.column_stack(
        [points.searchsorted(starts), points.searchsorted(ends, "right")]
    )
    runs[np.isnan(ends)] = 0, n_gaps
    return np.append(np.full(n_gaps, np.nan), points), runs


def _close_costly(values: _Values, is_open: Bools, limit: float, size: int) -> tuple[float, int]:
    """Close the values that no row within the limits on distance and size can have.

    Returns the distance and the changes that the cheapest row leaves unspent. One of the two is
    negative if there is no row at all.
    """
    starts, sizes = values.first[:-1], np.diff(values.first)
    least = np.minimum.reduceat(np.where(is_open, values.cost, np.inf), starts)
    if least.max() == math.inf:
        return -1.0, 0
    can_stay = np.logical_or.reduceat(is_open & ~values.changed, starts)
    room, spare = limit - math.fsum(least), size - int((~can_stay).sum())
    is_open &= values.cost - np.repeat(least, sizes) <= room
    if spare == 0:
        is_open &= ~(values.changed & np.repeat(can_stay, sizes))
    return room, spare


def _charges(
    values: _Values, is_open: Bools, prices: Floats, room: tuple[float, int]
) -> tuple[Ints, int]:
    """The Lagrangian penalty of each value for the limits, and the most that a row can pay."""
    if not prices.any():
        return np.zeros(len(is_open), dtype=np.int64), 0
    starts, sizes = values.first[:-1], np.diff(values.first)
    least = np.minimum.reduceat(np.where(is_open, values.cost, np.inf), starts)
    can_stay = np.logical_or.reduceat(is_open & ~values.changed, starts)
    extra = np.where(is_open, values.cost - np.repeat(least, sizes), 0.0)
    charges = prices[0] * extra + prices[1] * (values.changed & np.repeat(can_stay, sizes))
    worth = (prices[0] * room[0] if prices[0] else 0.0) + prices[1] * room[1]
    if not worth < _MOST_CHARGE:
        raise RefutedError("Its proof has a price that is too high.")
    return np.floor(charges.clip(max=_MOST_CHARGE)).astype(np.int64), math.ceil(worth) + 1


@kernel
def _bound(
    model: _Model,
    margins: Ints,
    grains: Ints,
    values: _Values,
    is_open: Bools,
    charges: Ints,
    branches: Ints,
    multipliers: Ints,
) -> tuple[int, int]:
    """The Lagrangian upper bound on the margin, and the least grain of a leaf that can be reached.

    Branch `2 * node` leads left, the next right.
    """
    toll, rises = np.zeros(2 * len(margins), np.int64), np.zeros(len(charges) + 1, np.int64)
    for branch, multiplier in zip(branches, multipliers):  # noqa: B905 (Numba has no `strict`)
        toll[branch] += multiplier
        column, test, is_right = model.column[branch // 2], model.test[branch // 2], branch % 2
        # The values that go right are all those of the column, less those that go left.
        rises[values.first[column]] += multiplier * is_right
        rises[values.first[column + 1]] -= multiplier * is_right
        for span in range(model.first_span[test], model.first_span[test + 1]):
            rises[values.runs[span, 0]] += multiplier * (1 - 2 * is_right)
            rises[values.runs[span, 1]] -= multiplier * (1 - 2 * is_right)
    credit, before = np.cumsum(rises), np.zeros(len(rises), np.int64)
    for at in range(len(charges)):
        credit[at] -= charges[at]
        before[at + 1] = before[at] + is_open[at]
    total, grain = 0, 2**_BITS
    for column in range(len(values.first) - 1):
        most = -(2**62)
        for at in range(values.first[column], values.first[column + 1]):
            most = max(most, credit[at]) if is_open[at] else most
        total += most
    waiting, paid = np.empty(len(margins), np.int64), np.empty(len(margins), np.int64)
    for root in model.roots:
        waiting[0], paid[0], depth, most = root, 0, 1, -(2**62)
        while depth:
            depth -= 1
            node, so_far = waiting[depth], paid[depth]
            if model.column[node] == LEAF:
                most, grain = max(most, margins[node] - so_far), min(grain, grains[node])
                continue
            left, right = _sides(model, values, before, node)
            if left:
                waiting[depth], paid[depth] = model.left[node], so_far + toll[2 * node]
                depth += 1
            if right:
                waiting[depth], paid[depth] = model.right[node], so_far + toll[2 * node + 1]
                depth += 1
        total += most
    return total, grain


@kernel
def _sides(model: _Model, values: _Values, before: Ints, node: int) -> tuple[bool, bool]:
    """Whether some open value goes left, and right. `before` counts those before each value."""
    column, test, n_left = model.column[node], model.test[node], 0
    for span in range(model.first_span[test], model.first_span[test + 1]):
        n_left += before[values.runs[span, 1]] - before[values.runs[span, 0]]
    return n_left > 0, n_left < before[values.first[column + 1]] - before[values.first[column]]

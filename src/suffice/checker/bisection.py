"""Rules a class out of a region of a ReLU network, by linear bounds on ever smaller boxes.

A box in which `crown` leaves the class a chance is halved at the feature that is most to blame.
Where units are many and features few, this takes seconds in which a program makes no headway.
A limit on distance enters each bound by a Lagrange multiplier, its *price*.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise, product
from typing import NamedTuple, cast

import numpy as np

from suffice.checker.crown import Crown, Inputs, Relaxed, times
from suffice.checker.instance import Instance, Radius, WantedRow
from suffice.checker.programs.segments import Segments, segments_of
from suffice.checker.programs.solving import extended_region
from suffice.models.network import OVERFLOW, Network
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.features import Features

_TIME_SHARE = 0.7
_FEW_UNSTABLE = 12
"""With no more ReLUs that can be either on or off, a program is quick."""
_BOXES_PER_PAIR = 500
"""A program takes over after this many boxes, times the square of the number of unstable units."""
_MOST_FEATURES = 64
"""With more that vary, halving one of them gains next to nothing."""
_MOST_COMBINATIONS = 4096
_MOST_CELLS, _CELLS_PER_BATCH = 2_000_000, 40_000
_LOWER_LINE_BLAME = 0.1
_PRICE_STEPS = 12
_FREE = 1e-9
"""Of a radius: a cost that is not counted, which also allows for rounding."""


def settle(instance: Instance, wanted: WantedRow, radius: Radius | None = None) -> bool | Floats:
    """True if it is proved that there is no such row. Else a row that may be one, or False.

    Most constraints are left out, so the caller must confirm a row.
    """
    if wanted.or_absent:
        return False
    extended, region = instance.extended(wanted.region.schema), extended_region(wanted.region)
    region = _with_groups(region, wanted.region, extended.reference)
    if 0 in region.sizes:
        return False
    network, uncut = cast(Network, extended.form), np.empty(0)
    features = range(len(region.features))
    if len(features) > _MOST_FEATURES and len(features) * len(network.first.bias) > _MOST_CELLS:
        return False
    parts = [segments_of(extended, region, f, uncut, radius is not None) for f in features]
    rivals, others = network.contest(wanted.outcome.classes(network.n_classes))
    if not others or not all(np.abs(part.added).max() < OVERFLOW for part in parts):
        return False
    columns = region.features.columns
    costs = radius and np.concatenate([*map(partial(_costs, radius), parts, columns)])
    search = Bisection(network, parts, costs, instance.deadline)
    deadline = instance.deadline.share(_TIME_SHARE)
    if search.n_unstable <= _FEW_UNSTABLE or search.crown.overflows:
        return False
    for rival in rivals:
        found = search.run(rival, others, deadline)
        if found is False:
            return False
        if found is not True:
            row = found[np.argsort(np.concatenate(columns))]
            return row[: len(wanted.region.box)]
    return True


def _with_groups(region: Domain, asked: Domain, row: Floats) -> Domain:
    """Columns of few values that a constraint ties, as dummies are tied, become one feature.

    So do those of one value, which in an image may be nearly all.
    """
    values = {region.features.columns[f]: rows for f, rows in region.combinations.items()}
    alone = {at: f for f, (at, *others) in enumerate(region.features.columns) if not others}
    for constraint in asked.constraints:
        tied = tuple(sorted(constraint.predicate.columns))
        sizes = [region.sizes[alone[at]] if at in alone else math.inf for at in tied]
        if len(tied) > 1 and 0 < math.prod(map(float, sizes)) <= _MOST_COMBINATIONS:
            points = [*product(*(region.values(alone.pop(at))[:, 0] for at in tied))]
            rows = np.tile(row, (len(points), 1))
            rows[:, tied] = points
            values[tied] = rows[constraint.predicate(rows)][:, tied]
    fixed = tuple(at for at, f in alone.items() if region.sizes[f] == 1 and at < len(asked.box))
    if len(fixed) > 1:
        values[fixed] = np.hstack([region.values(alone.pop(at)) for at in fixed])
    columns = (*values, *((at,) for at in alone))
    names = tuple(map(str, columns))
    combinations = dict(enumerate(values.values()))
    return Domain(region.schema, Features(names, names, columns), region.box, combinations)


class _Boxes(NamedTuple):
    """(boxes, segments). The positions left along each segment; none, if `low` exceeds `high`."""

    low: Floats
    high: Floats

    def taking(self, which: Bools | slice) -> "_Boxes":
        return _Boxes(self.low[which], self.high[which])


class Bisection:
    """Position t along segment s adds `start[s] + t * slope[s]` to the first layer."""

    def __init__(
        self, network: Network, parts: Sequence[Segments], costs: Floats | None, deadline: Deadline
    ) -> None:
        """`costs` are those of each segment's ends, if a row's must add up to at most 1."""
        self._network, self._parts, self._costs = network, parts, costs
        added, counts = np.concatenate([p.added for p in parts]), [len(p.ends) for p in parts]
        self._first = np.cumsum([0, *counts[:-1]])
        self._owner = np.repeat(np.arange(len(parts)), counts)
        steps = np.concatenate([_whole_steps(part) for part in parts])
        self._whole, moves = steps > 0, (added[:, 0] != added[:, 1]).any(axis=1)
        self._length = np.where(self._whole, steps, 1.0)
        self._start, self._slope = added[:, 0], np.diff(added, axis=1)[:, 0] / self._length[:, None]
        self._root = _Boxes(np.zeros((1, len(added))), (self._length * moves)[None])
        self._alone = np.repeat(np.equal(counts, 1), counts)
        self._choices = [slice(*ends) for ends in pairwise([*self._first, len(added)])]
        self._choices = [each for each in self._choices if each.stop - each.start > 1]
        self._reach = np.array([np.ptp(part.added, axis=(0, 1)) for part in parts]).T

        size = np.sum([np.abs(part.added).max(axis=(0, 1)) for part in parts], axis=0)
        error = np.sum([part.error for part in parts], axis=0)
        self.crown = Crown(network, self._inputs(self._root), size, error, deadline)
        self.n_unstable = sum(int(np.count_nonzero(units.lift)) for units in self.crown.root)

    def run(self, rival: int, others: Sequence[int], deadline: Deadline) -> bool | Floats:
        """As `settle`, for a row in which `rival` beats the others, feature by feature."""
        each = np.eye(self._network.n_classes)
        leads = each[rival] - each[list(others)]
        varied = np.count_nonzero(self._reach.any(axis=0))
        left = _BOXES_PER_PAIR * self.n_unstable**2 if varied <= _MOST_FEATURES else 0
        widths = [layer.weights.shape[0] for layer in self._network.layers]
        size = 1 + _CELLS_PER_BATCH // (max(*widths, len(self._owner)) * max(len(leads), 1))
        size = 1 + size // math.isqrt(max(widths[1:], default=1))
        size = size if self._costs is None else 1 + size // 8
        waiting = [self._root]
        while waiting:
            if left < 0 or deadline.expired:
                return False
            if not len((boxes := self._affordable(_batch(waiting, size))).low):
                continue
            hidden = self.crown.hidden(self._inputs(boxes))
            constant, noise, weights, _ = self.crown.substituted(hidden, leads)
            bounds = constant + noise + self._best(boxes, weights)[0]
            left -= len(bounds)
            if not (is_open := np.asarray(~(bounds < 0).any(axis=1))).any():
                continue
            boxes, hidden = boxes.taking(is_open), [units.taking(is_open) for units in hidden]
            tightest = leads[bounds[is_open].argmin(axis=1), None]
            *_, weights, outputs = self.crown.substituted(hidden, tightest)
            _, gains, positions = self._best(boxes, weights)
            picked = self._first_best(gains[:, 0])
            wins = (self._scores(picked, positions[:, 0]) @ leads.T + noise[is_open]).min(axis=1)
            if self._costs is not None:
                along = np.take_along_axis(positions[:, 0] / self._length, picked, axis=1)
                start, stop = self._costs.T[:, picked]
                wins[(start + (stop - start) * along).sum(axis=1) > 1] = -np.inf
            if wins.max() >= 0:
                return self._values(picked[wins.argmax()], positions[wins.argmax(), 0])
            waiting.append(self._halves(boxes, self._blame(hidden, outputs)))
        return True

    def _inputs(self, boxes: _Boxes) -> Inputs:
        def most(weights: Floats) -> Floats:
            return self._best(boxes, weights)[0]

        if self._costs is None:
            return Inputs(*self._first_layer(boxes), most)
        each = np.eye(len(self._reach))
        high, minus_low = np.hsplit(most(np.vstack([each, -each])), 2)
        return Inputs(-minus_low, high, most)

    def _first_layer(self, boxes: _Boxes) -> tuple[Floats, Floats]:
        middle, radius = (boxes.high + boxes.low) / 2, (boxes.high - boxes.low) / 2
        alone, steepness = self._alone, np.abs(self._slope)
        centre = alone @ self._start + (middle * alone) @ self._slope
        spread = (radius * alone) @ steepness
        low, high = centre - spread, centre + spread
        for own in self._choices:
            centre = self._start[own] + middle[:, own, None] * self._slope[own]
            spread = radius[:, own, None] * steepness[own]
            spread[radius[:, own] < 0] = -np.inf
            low += (centre - spread).min(axis=1)
            high += (centre + spread).max(axis=1)
        return low, high

    def _blame(self, hidden: Sequence[Relaxed], outputs: Sequence[Floats]) -> Floats:
        """How much the range of each unit of the first layer loosens the bound on one sum."""
        blame = np.zeros((len(hidden[0].low), self._network.n_classes))
        for layer, units, after in zip(
            self._network.layers[::-1], hidden[::-1], outputs, strict=True
        ):
            gap = np.maximum(after, -_LOWER_LINE_BLAME * after)[:, 0] * units.lift
            width = np.maximum(units.high - units.low, np.finfo(np.float64).tiny)
            blame = times(blame, abs(layer.weights.T)) * units.above + gap / width
        return blame

    def _best(self, boxes: _Boxes, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """The most that the features add to weighted sums; what each segment adds, and where.

        Any price on their cost gives a bound.
        """
        ends = np.array(boxes)[:, :, None]
        slopes, starts = times(weights, self._slope.T), times(weights, self._start.T)
        values = np.where(ends[0] <= ends[1], starts + slopes * ends, -np.inf)

        def by_feature(gains: Floats) -> Floats:
            return np.maximum.reduceat(gains, self._first, axis=-1)

        gains = np.maximum(*values)
        bound = by_feature(gains).sum(axis=-1, keepdims=True)
        if self._costs is not None:
            extra, room = self._spending(boxes)
            extra, room = extra[:, :, None], room[:, None]
            free = by_feature(np.maximum(*np.where(extra > 0, -np.inf, values)))[..., self._owner]
            # At the highest price, nothing that costs more is worth it.
            price = ((values - free) / np.where(extra > 0, extra, 1.0)).max(axis=(0, 3))[..., None]
            step = price / 2
            for _ in range(_PRICE_STEPS if weights.shape[-2] < len(self._reach) else 0):
                net = values - (price - step) * extra
                taken = net == by_feature(np.maximum(*net))[..., self._owner]
                spent = by_feature(np.maximum(*(taken * extra))).sum(axis=-1, keepdims=True)
                price, step = price - step * (spent <= room), step / 2
            values = values - price * extra
            gains = np.maximum(*values)
            bound = np.minimum(bound, by_feature(gains).sum(axis=-1, keepdims=True) + price * room)
        return bound[..., 0], gains, np.where(values[1] > values[0], ends[1], ends[0])

    def _spending(self, boxes: _Boxes) -> tuple[Floats, Floats]:
        """What each end costs beyond the cheapest of its feature, and what those leave to spend."""
        assert self._costs is not None
        live, (start, stop) = boxes.low <= boxes.high, self._costs.T
        costs = start + (stop - start) * np.array(boxes) / self._length
        least = np.minimum.reduceat(np.where(live, costs.min(axis=0), np.inf), self._first, axis=1)
        extra = costs - least[:, self._owner]
        return np.where(live & (extra > _FREE), extra, 0.0), 1 + _FREE - least.sum(1, keepdims=True)

    def _affordable(self, boxes: _Boxes) -> _Boxes:
        """Without the positions, and the boxes, that cost too much."""
        if self._costs is None:
            return boxes
        extra, room = self._spending(boxes)
        (low, high), over = boxes, np.maximum(extra - np.maximum(room, 0), 0)
        rate = np.abs(np.diff(self._costs)[:, 0]) / self._length
        cut = np.maximum(over / np.maximum(rate, 1e-100) - _FREE * self._length, 0)
        cut = np.where(self._whole, np.ceil(cut), cut)
        gone = over.min(axis=0) > 0
        narrowed = _Boxes(np.where(gone, 1.0, low + cut[0]), np.where(gone, 0.0, high - cut[1]))
        return narrowed.taking(room[:, 0] >= 0)

    def _first_best(self, gains: Floats) -> Ints:
        """(boxes, features). The segment that adds the most."""
        picked = np.tile(self._first, (len(gains), 1))
        for own in self._choices:
            picked[:, self._owner[own.start]] += gains[:, own].argmax(axis=1)
        return picked

    def _scores(self, picked: Ints, positions: Floats) -> Floats:
        taken = np.zeros(positions.shape)
        np.put_along_axis(taken, picked, 1.0, axis=1)
        scores = self._network.first.bias + taken @ self._start + (taken * positions) @ self._slope
        for layer in self._network.layers:
            scores = layer.activated(scores) @ layer.weights + layer.bias
        return np.asarray(scores)

    def _values(self, picked: Ints, positions: Floats) -> Floats:
        places = zip(picked - self._first, (positions / self._length)[picked], strict=True)
        return np.concatenate([p.value(*at) for p, at in zip(self._parts, places, strict=True)])

    def _halves(self, boxes: _Boxes, blame: Floats) -> _Boxes:
        """A feature's segments are shared out; if only one is left, that is cut in two."""
        low, high = boxes
        live = low <= high
        counts = np.add.reduceat(live, self._first, axis=1, dtype=np.int64)
        lengths = np.add.reduceat(live * (high - low) / self._length, self._first, axis=1)
        share = (lengths + counts - 1) / np.bincount(self._owner)
        feature = (share * (blame @ self._reach + np.finfo(np.float32).tiny)).argmax(axis=1)
        own = live & (self._owner == feature[:, None])
        count = own.sum(axis=1, keepdims=True)
        early = own.cumsum(axis=1) <= count // 2
        middle = np.where(self._whole, np.floor((low + high) / 2), (low + high) / 2)
        first_high = np.where(count > 1, np.where(early, high, low - 1), middle)
        second_low = np.where(count > 1, np.where(early, high + 1, low), middle + self._whole)
        return _Boxes(
            np.vstack([low, np.where(own, second_low, low)]),
            np.vstack([np.where(own, first_high, high), high]),
        )


def _costs(radius: Radius, part: Segments, columns: Sequence[int]) -> Floats:
    """For the ends of each segment, the share of the radius. Derived columns cost nothing."""
    distance = radius.distance
    if columns[0] >= len(distance.row):
        return np.zeros((len(part.ends), 2))
    costs = np.minimum(distance.on(list(columns)).terms(part.ends).sum(axis=2) / radius.limit, 1e6)
    is_linear = np.array([curve is None for curve in part.curves]) & (costs < 1e6).all(axis=1)
    is_linear &= (part.added[:, 0] != part.added[:, 1]).any(axis=1)
    return np.asarray(np.where(is_linear[:, None], costs, costs.min(axis=1, keepdims=True)))


def _whole_steps(part: Segments) -> Floats:
    """For each segment, its length if it holds only whole numbers, and else 0."""
    ends, is_straight = part.ends[..., 0], np.array([curve is None for curve in part.curves])
    is_whole = (np.abs(ends) < 2**51).all(axis=1) & is_straight & part.column.whole
    return np.asarray(np.ptp(np.where(is_whole[:, None], ends, 0.0), axis=1))


def _batch(waiting: list[_Boxes], size: int) -> _Boxes:
    """Takes the latest boxes, so that few are ever waiting."""
    boxes = waiting.pop()
    while waiting and len(boxes.low) < size:
        boxes = _Boxes(*map(np.vstack, zip(waiting.pop(), boxes, strict=True)))
    if len(boxes.low) > size:
        waiting.append(boxes.taking(slice(-size)))
    return boxes.taking(slice(-size, None))

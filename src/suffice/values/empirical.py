"""Exact values of any model on the rows of the data, grouped by the features that are kept."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from suffice.distributions.empirical import FittedEmpirical
from suffice.runtime.arrays import Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.schema.floats import same
from suffice.search import Subset
from suffice.values.function import ExpectedLoss, LocalDecision, bits_of

_MAX_KEY = 2**62
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Keys(NamedTuple):
    """A partition: rows are in one group if their keys, which lie below `bound`, are equal."""

    keys: Ints
    bound: int

    def numbered(self) -> Keys:
        return Keys(*_numbered(self.keys, self.bound))

    def refined(self, codes: Int32s, size: int) -> Keys:
        keys, bound = self if self.bound * size < _MAX_KEY else self.numbered()
        return Keys(_appended(keys, codes, size), bound * size)


class WeightedRows(NamedTuple):
    """Rows in order of their class, each standing for `weights` rows of the data."""

    codes: dict[int, Int32s]
    """By feature."""
    sizes: Sequence[int]
    labels: Int32s
    weights: Int32s

    @classmethod
    def of(cls, fitted: FittedEmpirical, labels: Ints) -> WeightedRows:
        order = np.argsort(labels.astype(np.int16), kind="stable")
        codes = {
            feature: fitted.codes(columns).take(order)
            for feature, columns in enumerate(fitted.features.columns)
        }
        sizes = [int(column.max()) + 1 for column in codes.values()]
        return cls(codes, sizes, labels[order].astype(np.int32), np.ones(len(labels), np.int32))

    def keys(self, features: Sequence[int], within: Keys | None = None) -> Keys:
        keys = within or Keys(np.zeros(len(self.labels), dtype=np.int64), 1)
        for feature in features:
            keys = keys.refined(self.codes[feature], self.sizes[feature])
        return keys

    def merged(self, features: Sequence[int]) -> WeightedRows:
        """On these features alone, with the rows that then look alike counted as one."""
        alike = self.keys(features).refined(self.labels, int(self.labels[-1]) + 1)
        first, weights = _representatives(*alike.numbered(), self.weights)
        codes = {feature: self.codes[feature].take(first) for feature in features}
        return WeightedRows(codes, self.sizes, self.labels.take(first), weights)

    def loss(self, keys: Keys) -> float:
        return _disagreement(*keys.numbered(), self.labels, self.weights)


class GlobalEmpiricalLoss(ExpectedLoss):
    binned = True

    def __init__(self, rows: WeightedRows) -> None:
        self._all = self._recent = rows
        self.affordable = 32 if len(rows.labels) > 5000 else 512

    def __call__(self, kept: Subset) -> float:
        rows = self._covering(kept)
        return rows.loss(rows.keys(sorted(kept)))

    def toggled(self, kept: Subset, candidates: Sequence[int], deadline: Deadline) -> Floats:
        rows = self._covering(kept | set(candidates))
        if kept.issuperset(candidates):
            # Merging pays for itself only once a few features have gone.
            if len(rows.codes) > len(kept) + 1:
                rows = self._recent = rows.merged(sorted(kept))
            partitions = _each_left_out(rows, rows.keys(sorted(kept - set(candidates))), candidates)
        elif kept.isdisjoint(candidates):
            common = rows.keys(sorted(kept)).numbered()
            partitions = (rows.keys([feature], common) for feature in candidates)
        else:
            return super().toggled(kept, candidates, deadline)
        losses = []
        for keys in partitions:
            deadline.check()
            losses.append(rows.loss(keys))
        return np.array(losses)

    def lone_share(self, kept: Subset) -> float:
        rows = self._covering(kept)
        sizes = np.bincount(rows.keys(sorted(kept)).numbered().keys, rows.weights)
        return float((sizes == 1).sum() / sizes.sum())

    def _covering(self, features: Subset) -> WeightedRows:
        return self._recent if features <= self._recent.codes.keys() else self._all


def _each_left_out(rows: WeightedRows, common: Keys, features: Sequence[int]) -> Iterator[Keys]:
    """`common` refined by all the features but one, for each in turn, in n log n refinements."""
    if len(features) == 1:
        yield common
        return
    first, second = features[: len(features) // 2], features[len(features) // 2 :]
    yield from _each_left_out(rows, rows.keys(second, common), first)
    yield from _each_left_out(rows, rows.keys(first, common), second)


class LocalEmpiricalLoss(ExpectedLoss):
    """Counts among the rows that match the explained one. Sets of rows are bits of an integer."""

    bounded = binned = True
    affordable = 4096

    def __init__(self, fitted: FittedEmpirical, labels: Ints, decision: LocalDecision) -> None:
        alike = same(fitted.binned_data, fitted.binned(decision.row[None]))
        # A row that the data lack is one more row, which matches itself on every feature.
        lacking = not same(fitted.data[alike.all(axis=1)], decision.row).all(axis=1).any()
        itself = int(lacking) << len(labels)
        self._rows = (1 << len(labels)) - 1 | itself
        self._matching = [
            bits_of(alike[:, c].all(axis=1)) | itself for c in fitted.features.columns
        ]
        self._changed = bits_of(decision.outcome.met(labels))

    def __call__(self, kept: Subset) -> float:
        rows = self._matches(kept, self._rows)
        return (rows & self._changed).bit_count() / rows.bit_count()

    def extremes(self, kept: Subset, optional: Subset) -> tuple[float, float]:
        most = self._matches(kept, self._rows)
        fewest = self._matches(optional, most)
        changed = [(rows & self._changed).bit_count() for rows in (fewest, most)]
        steady = [fewest.bit_count() - changed[0], most.bit_count() - changed[1]]
        return changed[0] / (changed[0] + steady[1]), changed[1] / (changed[1] + steady[0])

    def lone_share(self, kept: Subset) -> float:
        return float(self._matches(kept, self._rows).bit_count() == 1)

    def _matches(self, features: Subset, rows: int) -> int:
        for feature in features:
            rows &= self._matching[feature]
        return rows


@kernel
def _appended(keys: Ints, codes: Int32s, size: int) -> Ints:
    longer = np.empty(len(keys), dtype=np.int64)
    for row in range(len(keys)):
        longer[row] = keys[row] * size + codes[row]
    return longer


@kernel
def _numbered(keys: Ints, bound: int) -> tuple[Ints, int]:
    """The keys numbered from 0 in order of appearance, by an open-addressed table; their count."""
    bits = 1
    while 1 << bits < min(bound, 4 * len(keys)):
        bits += 1
    direct, last_slot, shift = bound <= 1 << bits, np.uint64((1 << bits) - 1), np.uint64(64 - bits)
    # A slot holds the first row with its key. A free one holds more than any row, so that a new
    # key finds its own row there, and only a collision takes a branch.
    table = np.full(1 << bits, len(keys), dtype=np.uint32)
    numbers, count = np.empty(len(keys), np.int64), 0
    for row in range(len(keys)):
        key, own = keys[row], np.uint32(row)
        slot = np.uint64(key) if direct else (np.uint64(key) * _GOLDEN) >> shift
        while keys[min(table[slot], own)] != key:
            slot = (slot + np.uint64(1)) & last_slot
        first = table[slot] = min(table[slot], own)
        numbers[row] = count
        numbers[row] = numbers[first]
        count += first == own
    return numbers, count


@kernel
def _representatives(groups: Ints, count: int, weights: Int32s) -> tuple[Ints, Int32s]:
    """A row of each group, and the group's weight."""
    rows, totals = np.empty(count, np.int64), np.zeros(count, np.int32)
    for row in range(len(groups)):
        rows[groups[row]] = row
        totals[groups[row]] += weights[row]
    return rows, totals


@kernel
def _disagreement(groups: Ints, count: int, labels: Int32s, weights: Int32s) -> float:
    """The chance that a row and a row of its group differ in class. `labels` is sorted."""
    size, pairs = np.zeros(count, np.int32), np.zeros(count, np.int64)
    start = 0
    while start < len(groups):
        end = np.searchsorted(labels, labels[start], side="right")
        members, amounts = groups[start:end].view(np.uint64), weights[start:end]
        # The rows of a group that came before this class are those it disagrees with.
        if start:
            for row in range(len(members)):
                pairs[members[row]] += np.int64(amounts[row]) * size[members[row]]
        for row in range(len(members)):
            size[members[row]] += amounts[row]
        start = end
    disagreeing, rows = 0.0, 0
    for group in range(count):
        disagreeing += pairs[group] / size[group]
        rows += size[group]
    return 2 * disagreeing / rows

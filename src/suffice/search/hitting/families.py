"""All the minimal reasons of a question, whether or not they can be listed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from suffice.errors import TimeLimitError, option
from suffice.runtime.arrays import Ints, Words
from suffice.runtime.bitsets import BitsetMatrix, words_for
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.costs import in_order
from suffice.search.hitting import mmcs
from suffice.search.hitting.maxsat import Variables, WeightedFormula
from suffice.search.hitting.zdd import ZDD, dissection_order

MAX_LISTED_BYTES = 256 << 20
MAX_ENTRIES = 1 << 23
"""The size of the compiler's memo at which a ZDD is given up; it then takes some 400 MB."""
PREFERRING_ENTRIES = 1 << 21
"""The same for a list of preferred sets, which MaxSAT can give too."""
LISTING_ENTRIES = 1 << 17
"""The same for a plain list, which MMCS gives nearly as fast."""
COUNTED_BY_LISTING = 1_000_000
_FALLBACK_SETS = 10_000
_LISTING_ZDD_SHARE, _COUNTING_ZDD_SHARE, _MAXSAT_SHARE = 0.5, 0.8, 0.9
"""Of the time that is left. The rest is for the method that takes over."""


class Listing(NamedTuple):
    sets: BitsetMatrix
    stopped: Literal["limit", "time", "memory"] | None
    """Why there are more sets than these, or may be."""
    total: int | None
    proved: bool = True
    """Whether the sets are the heaviest of all, and not just of those that were found."""


class SetFamily(ABC):
    """A family of subsets of `range(size)`. What it cannot establish raises `TimeLimitError`."""

    size: int

    @abstractmethod
    def listed(self, limit: int | None, deadline: Deadline) -> Listing:
        """Up to `limit` of the sets. It never raises for time."""

    @abstractmethod
    def count(self, deadline: Deadline) -> int: ...

    @abstractmethod
    def unit_counts(self, deadline: Deadline) -> list[int]:
        """For each unit, how many of the sets hold it."""

    @abstractmethod
    def preferred(self, weights: Sequence[int]) -> SetFamily:
        """The sets of greatest total weight."""

    @abstractmethod
    def extreme(self, weights: Sequence[int], deadline: Deadline) -> Subset | None:
        """One of the heaviest sets, if that is cheap to tell. There is at least one set."""

    @abstractmethod
    def relabelled(self, labels: Ints, size: int) -> SetFamily:
        """The same sets, with `labels[unit]` for each unit."""

    @abstractmethod
    def encode(self, formula: WeightedFormula, scale: int) -> Variables:
        """Variables that spell one of the sets in an optimum. All else is worth under `scale`."""


@dataclass(eq=False)
class ListedSets(SetFamily):
    size: int
    sets: BitsetMatrix

    def listed(self, limit: int | None, deadline: Deadline) -> Listing:
        kept = self.sets.shortest_first().take(slice(limit))
        return Listing(kept, "limit" if len(kept) < len(self.sets) else None, len(self.sets))

    def count(self, deadline: Deadline) -> int:
        return len(self.sets)

    def unit_counts(self, deadline: Deadline) -> list[int]:
        return self.sets.unit_counts(self.size)

    def preferred(self, weights: Sequence[int]) -> ListedSets:
        totals = self.sets.totals(weights)
        return replace(self, sets=self.sets.take(totals == totals.max())) if len(totals) else self

    def extreme(self, weights: Sequence[int], deadline: Deadline) -> Subset | None:
        return self.preferred(weights).sets.members(0)

    def relabelled(self, labels: Ints, size: int) -> ListedSets:
        labels = labels[self.sets.support]
        return ListedSets(size, self.sets.relabelled(labels, np.sort(labels)))

    def encode(self, formula: WeightedFormula, scale: int) -> Variables:
        return formula.one_of(list(self.sets))


@dataclass(eq=False)
class _Family:
    """The sets to hit, with the one ZDD that all preferences among their hitting sets share."""

    sets: Sequence[Subset]
    compiled: ZDD | None = None
    outgrew: int = 0

    @cached_property
    def order(self) -> list[int]:
        return dissection_order(self.sets)

    @cached_property
    def support(self) -> Ints:
        return np.array(sorted(self.order), dtype=np.int64)

    def zdd(self, max_entries: int, deadline: Deadline) -> ZDD | None:
        # The other routes need something to hit, and this one then has nothing to do.
        if self.compiled is None and (self.outgrew < max_entries or not self.order):
            try:
                family = ZDD.of(self.sets, self.order)
                self.compiled = family.hitting_sets(max_entries, deadline)
            except TimeLimitError:
                return None
            self.outgrew = max_entries
        return self.compiled

    def __reduce__(self) -> tuple[object, ...]:
        return _Family, (self.sets,)


@dataclass(eq=False)
class HittingSets(SetFamily):
    """The minimal hitting sets of a family or, with `weights`, the heaviest of them."""

    size: int
    family: _Family
    weights: Sequence[int] | None = None
    _heaviest: ZDD | None = None

    @classmethod
    def of(cls, size: int, sets: Sequence[Subset]) -> HittingSets:
        """None of `sets` holds another."""
        return cls(size, _Family(sets))

    def zdd(self, deadline: Deadline, max_entries: int | None = None) -> ZDD | None:
        """None if it is too large, or not ready by the deadline."""
        whole = self.family.zdd(MAX_ENTRIES if max_entries is None else max_entries, deadline)
        if whole is None or self.weights is None:
            return whole
        self._heaviest = self._heaviest or whole.heaviest(self.weights)
        return self._heaviest

    def listed(self, limit: int | None, deadline: Deadline) -> Listing:
        family = self.family
        room = MAX_LISTED_BYTES // (8 * words_for(len(family.support)))
        most = room if limit is None else min(limit, room)
        entries = LISTING_ENTRIES if self.weights is None else PREFERRING_ENTRIES
        zdd = self.zdd(deadline.share(_LISTING_ZDD_SHARE), entries)
        if zdd is not None:
            batches, total = zdd.batches(family.support, most + 1), zdd.count
        elif self.weights is None:
            batches, total = mmcs.hitting_sets(family.sets, family.support), None
        else:
            batches, total = self._optima(deadline.share(_MAXSAT_SHARE)), None
        sets, finished = _gathered(batches, family.support, most, total, deadline)
        if finished:
            return Listing(sets.shortest_first(), None, len(sets))
        if len(sets) > most:
            cause: Literal["limit", "memory"] = "limit" if most == limit else "memory"
            return Listing(sets.take(slice(most)).shortest_first(), cause, total)
        if self.weights is not None and not len(sets):
            return self._best_found(self.weights, limit, deadline)
        return Listing(sets.shortest_first(), "time", total)

    def count(self, deadline: Deadline) -> int:
        counted = self._countable(deadline)
        return counted.count if isinstance(counted, ZDD) else len(counted)

    def unit_counts(self, deadline: Deadline) -> list[int]:
        return self._countable(deadline).unit_counts(self.size)

    def preferred(self, weights: Sequence[int]) -> HittingSets:
        ranking = weights if self.weights is None else in_order(self.weights, weights)
        return HittingSets(self.size, self.family, ranking)

    def extreme(self, weights: Sequence[int], deadline: Deadline) -> Subset | None:
        zdd = self.zdd(deadline)
        if zdd is None:
            return None
        support = self.family.support
        return BitsetMatrix(support, next(zdd.heaviest(weights).batches(support, 1))).members(0)

    def relabelled(self, labels: Ints, size: int) -> SetFamily:
        sets = [frozenset(labels[list(members)].tolist()) for members in self.family.sets]
        whole = HittingSets.of(size, sets)
        if self.weights is None:
            return whole
        moved = dict(zip(labels.tolist(), self.weights, strict=True))
        return whole.preferred([moved.get(unit, 0) for unit in range(size)])

    def encode(self, formula: WeightedFormula, scale: int) -> Variables:
        chosen = formula.minimal_hitting_set(self.family.sets)
        if self.weights is not None:
            formula.gains |= {v: self.weights[unit] * scale for unit, v in chosen.items()}
        return chosen

    def __reduce__(self) -> tuple[object, ...]:
        return HittingSets, (self.size, self.family, self.weights)

    def _optima(self, deadline: Deadline) -> Iterator[Words]:
        formula = WeightedFormula()
        for (members,) in formula.optima([self.encode(formula, 1)], deadline):
            yield BitsetMatrix.of([members]).over(self.family.support)

    def _best_found(self, weights: Sequence[int], limit: int | None, deadline: Deadline) -> Listing:
        found = HittingSets(self.size, self.family).listed(_FALLBACK_SETS, deadline)
        best = ListedSets(self.size, found.sets).preferred(weights).listed(limit, deadline)
        return best if found.stopped is None else Listing(best.sets, "time", None, proved=False)

    def _countable(self, deadline: Deadline) -> ZDD | BitsetMatrix:
        if (zdd := self.zdd(deadline.share(_COUNTING_ZDD_SHARE))) is not None:
            return zdd
        listing = self.listed(COUNTED_BY_LISTING, deadline)
        if listing.stopped == "time":
            raise deadline.error()
        if listing.stopped is not None:
            raise TimeLimitError(
                f"There are over {len(listing.sets):,} reasons, and the diagram that would count "
                "them is too large. Use "
                + option("unit", "feature")
                + ", exclude features, or prune the tree."
            )
        return listing.sets


def _gathered(
    batches: Iterable[Words], support: Ints, most: int, total: int | None, deadline: Deadline
) -> tuple[BitsetMatrix, bool]:
    """The sets until there are over `most` or time is up, and whether they are all there are."""
    parts, found, finished = [np.empty((0, words_for(len(support))), dtype=np.uint64)], 0, False
    with Progress("Listing reasons", total and min(total, most)) as bar, suppress(TimeLimitError):
        for batch in batches:
            parts.append(batch)
            found += len(batch)
            bar.advance(len(batch))
            if found > most or (found != total and deadline.expired):
                break
        else:
            finished = True
    return BitsetMatrix(support, np.concatenate(parts)), finished

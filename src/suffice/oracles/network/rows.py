"""One decision of a network or a linear model, as the searches see it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from suffice.errors import TimeLimitError
from suffice.oracles.base import BoxOracle, Case, RowOracle
from suffice.oracles.network.climbing import harms
from suffice.oracles.network.finder import Finder
from suffice.oracles.network.linear import Leads, best_corner, cheapest_cover
from suffice.oracles.network.problem import Varying
from suffice.oracles.network.region import Region
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.oracle import Shrunk, UndecidedError
from suffice.search.program import cost_of

_SUM_ERROR = 1e-12
_SEARCH_SHARE = 0.99
"""Of the time limit; the rest is for the last kernel call and for wording the answer."""


class NetworkRow(RowOracle):
    """For a domain without groups, in which the units are the columns."""

    def __init__(self, oracle: BoxOracle, finder: Finder, case: Case) -> None:
        super().__init__(oracle, case)
        self._finder = finder
        self._rivals = case.outcome.classes(finder.network.n_classes)
        self._whole = finder.regions.of_box(case.domain.box)
        self._own = finder.regions.of_row(case.row)
        both = Region._make(map(np.concatenate, zip(self._whole, self._own, strict=True)))
        order = np.argsort(both.column, kind="stable")
        self._options, self._is_own = both.taking(order), order >= len(self._whole.column)

    def search(self, free: Subset, deadline: Deadline) -> Floats | None:
        return self._finder.find(self._region(free), self._rivals, self.case.row, deadline)

    def removal_order(self) -> Sequence[int]:
        return self._order

    def shrink(self, kept: Subset, order: Sequence[int] | None, deadline: Deadline) -> Shrunk:
        """First drops, by bisection, the longest run of `order` that bounds alone allow."""
        if deadline.expired:  # Even the order takes long in a large network.
            return Shrunk(kept, kept)
        order = [unit for unit in (self._order if order is None else order) if unit in kept]
        free, dropped, blocked = self.units - kept, 0, len(order) + 1
        while blocked - dropped > 1 and not deadline.expired:
            middle = (dropped + blocked) // 2
            region = self._region(free.union(order[:middle]))
            if self._finder.bounds_rule_out(region, self._rivals, deadline):
                dropped = middle
            else:
                blocked = middle
        rest = order[dropped:]
        return super().shrink(kept.difference(order[:dropped]), rest, deadline.share(_SEARCH_SHARE))

    def _region(self, free: Subset) -> Region:
        is_free = np.zeros(len(self.units), dtype=np.bool_)
        is_free[list(free)] = True
        return self._options.taking(is_free[self._options.column] != self._is_own)

    @cached_property
    def _order(self) -> list[int]:
        """By how near each column alone brings the likeliest rival. Small reasons come of this,
        and all but the last few proofs are easy."""
        finder, case = self._finder, self.case
        rival = finder.likeliest_first(self._rivals, case.row)[0]
        part = Varying(finder.network, self._whole)
        problem = finder.contest(rival, (case.prediction,)).problem(part)
        point = part.inward(finder.regions.holding(self._whole, case.row))
        harm = harms(problem, point, np.empty(len(problem.bias)))
        order: list[int] = part.columns[np.argsort(harm, kind="stable")].tolist()
        return sorted(self.units.difference(order)) + order


class LinearRow(NetworkRow):
    """For a linear model when every other class is a rival: freeing a column adds a fixed amount
    to each rival's best lead. Only what falls inside the rounding band needs a search.
    """

    def __init__(self, oracle: BoxOracle, finder: Finder, case: Case) -> None:
        super().__init__(oracle, finder, case)
        first = finder.network.first
        freed = Leads.of(first, self._whole, self._rivals, case.prediction)
        own = Leads.of(first, self._own, self._rivals, case.prediction)
        self._lead = Leads(own.low.sum(axis=0), own.high.sum(axis=0))
        self._gain = Leads((freed.low - own.low)[:-1], (freed.high - own.high)[:-1])
        self._corners: dict[int, Floats] = {}

    def proved_example(self, free: Subset) -> Floats | None:
        """The free columns at the corner that is best for a rival, if that beats all rounding."""
        case, columns = self.case, list(free)
        leads = self._lead.low + self._gain.low[columns].sum(axis=0)
        if not leads.max() > 0:
            return None
        rival = self._rivals[int(leads.argmax())]
        if rival not in self._corners:
            corner = best_corner(self._finder.network.first, self._whole, rival, case.prediction)
            self._corners[rival] = self._finder.regions.row_at(self._whole, corner, case.row)
        row = case.row.copy()
        row[columns] = self._corners[rival][columns]
        sure = self._finder.network.sure_classes(row[None])[0] in self._rivals
        return row if sure else None

    def removal_order(self) -> Sequence[int]:
        """With two classes, this order leaves the fewest features."""
        room = np.maximum(-self._lead.high, np.finfo(np.float32).tiny)
        return list(np.argsort((self._gain.high / room).max(axis=1), kind="stable").tolist())

    def shrink(self, kept: Subset, order: Sequence[int] | None, deadline: Deadline) -> Shrunk:
        members, doubtful, free = set(kept), set(), list(self.units - kept)
        low, high = (
            lead + gain[free].sum(axis=0) for lead, gain in zip(self._lead, self._gain, strict=True)
        )
        for unit in self.removal_order() if order is None else order:
            if unit not in members or (low + self._gain.low[unit]).max() > 0:
                continue
            try:
                safe = (high + self._gain.high[unit]).max() < 0
                if safe or self.change(self.units - members | {unit}, deadline) is None:
                    members.remove(unit)
                    low, high = low + self._gain.low[unit], high + self._gain.high[unit]
            except (TimeLimitError, UndecidedError):
                doubtful.add(unit)
        return Shrunk(frozenset(members), frozenset(doubtful))

    def least(self, kind: str, costs: Floats, allowed: Subset, deadline: Deadline) -> Subset | None:
        """The cheapest set that rounding might allow, if it then passes the real test."""
        lead, gain, deadline = self._lead, self._gain, deadline.share(0.5)
        with suppress(TimeLimitError, UndecidedError):
            if kind == "sufficient":
                needs = lead.low + gain.low.sum(axis=0)
                needs -= _SUM_ERROR * (np.abs(lead.low) + gain.low.sum(axis=0))
                kept = cheapest_cover(gain.low, needs, costs, allowed, deadline)
                if kept is not None and self.change(self.units - kept, deadline) is None:
                    return kept
            elif (free := self._cheapest_change(costs, allowed, deadline)) is not None:
                return free if self.change(free, deadline) is not None else None
        return None

    def _cheapest_change(self, costs: Floats, allowed: Subset, deadline: Deadline) -> Subset | None:
        lead, gain = self._lead.high, self._gain.high
        within_reach = np.flatnonzero(lead + gain[list(allowed)].sum(axis=0) >= 0)
        covers = [
            cheapest_cover(gain[:, [rival]], -lead[[rival]], costs, allowed, deadline)
            for rival in within_reach
        ]
        found = [cover for cover in covers if cover is not None]
        if len(found) < len(covers):
            return None
        return min(found, key=lambda cover: cost_of(cover, costs), default=None)

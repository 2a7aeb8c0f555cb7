"""The best set of each size, and the best of at most some size.

Greedy growth, greedy removal and exchanges give the sets. Enumeration and linear cuts give upper
bounds on the value of each size.
"""

import itertools
import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from suffice.errors import TimeLimitError
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.valued.cuts import cheapest_by_cuts, cuts_at
from suffice.search.valued.greedy import Trajectory, exchanging, growing, in_time, shrinking
from suffice.search.valued.objective import NOISE, Goal, Objective
from suffice.search.valued.subsets import highest

TIE = 100 * NOISE
"""A set is proved the best once no other can exceed its value by this much."""
_GROWING_SHARE, _SHRINKING_SHARE, _EXCHANGING_SHARE = 0.4, 0.7, 0.7
_EXCHANGED_SIZES = 4
_STALLED_GAIN, _STALLED_UNITS = 0.1, 64


class Best(NamedTuple):
    members: Subset
    value: float
    bound: float = math.inf
    """None of the sets among which it was chosen does better."""


class Frontier:
    """Sets of at most `most` of the `units`. Each step improves on them until its time is up."""

    def __init__(self, objective: Objective, units: Subset, most: int) -> None:
        self._objective, self._units, self._most = objective, units, min(most, len(units))
        self._costs = np.ones(max(units, default=0) + 1)
        self._best: dict[int, Best] = {}
        self._bounds = np.full(self._most + 1, math.inf)
        self._dropped: list[int] = []
        self.grown: list[int] = []
        """The units in the order in which they were added."""
        self.cut_short = False
        """Whether time stopped any step of `best`."""
        self._offer([frozenset(), units])

    def by_size(self, deadline: Deadline) -> list[Best]:
        """Where time runs out even for one order of the units, some sizes are absent."""
        self._grow(deadline.share(_GROWING_SHARE))
        self._shrink(deadline.share(_SHRINKING_SHARE))
        with suppress(TimeLimitError):
            self._fill(deadline)
        exchanges = deadline.share(_EXCHANGING_SHARE)
        for size in range(1, _EXCHANGED_SIZES + 1):
            self._exchange(size, exchanges)
        if not self._objective.sampled:
            self._bound(deadline)
        return [
            found._replace(bound=max(found.value, float(self._bounds[size])))
            for size, found in sorted(self._best.items())
        ]

    def best(self, deadline: Deadline, thorough: bool, prove: bool, start: Subset) -> Best:
        """Of all sizes, and no worse than `start`. Unless `thorough`, it shrinks only where growing
        got nowhere."""
        self._offer([start])
        self._grow(deadline.share(_SHRINKING_SHARE), enough=1.0)
        self._exchange(self._most, deadline.share(_GROWING_SHARE))
        if self._most < len(self._units) and (thorough or self._has_stalled()):
            grown = self._best.get(self._most)
            self._shrink(deadline.share(_GROWING_SHARE))
            if self._best.get(self._most) != grown:
                self._exchange(self._most, deadline.share(_EXCHANGING_SHARE))
        if self._objective.sampled:
            return self._greatest()
        self._bound(deadline)
        bound = float(self._bounds[-1] if self._objective.monotone else self._bounds.max())
        if prove and bound > self._greatest().value + TIE and self._proved(deadline):
            bound = 0.0
        self.cut_short |= deadline.expired
        found = self._greatest()
        return found._replace(bound=max(found.value, bound))

    def _offer(self, sets: Iterable[Subset]) -> None:
        for members in sets:
            if len(members) <= self._most:
                value, known = self._objective(members), self._best.get(len(members))
                if known is None or value > known.value + NOISE:
                    self._best[len(members)] = Best(members, value)

    def _greatest(self) -> Best:
        return max((self._best[size] for size in sorted(self._best)), key=lambda best: best.value)

    def _order(self) -> list[int]:
        """The units, the most useful first."""
        return [*sorted(self._units - set(self._dropped)), *reversed(self._dropped)]

    def _grow(self, deadline: Deadline, enough: float = math.inf) -> None:
        paths = in_time(growing(self._objective, self._units, self._costs, deadline))
        for path in itertools.islice(paths, self._most):
            self._offer([path.members])
            self.grown.append(path.moves[-1].unit)
            if path.moves[-1].value >= enough:
                break
        self.cut_short |= deadline.expired

    def _shrink(self, deadline: Deadline) -> None:
        everything = Trajectory(self._units)
        for path in in_time(shrinking(self._objective, everything, self._costs, deadline)):
            self._offer([path.members])
            self._dropped.append(path.moves[-1].unit)
        self.cut_short |= deadline.expired

    def _fill(self, deadline: Deadline) -> None:
        """The sizes that neither greedy search reached, from one ranking of the units between."""
        if not (absent := [size for size in range(self._most) if size not in self._best]):
            return
        left = self._units.difference(self._dropped)
        between = sorted(left.difference(self.grown))
        with suppress(TimeLimitError):
            without = self._objective.toggled(left, between, deadline.share(_GROWING_SHARE))
            between = [between[at] for at in np.argsort(without, kind="stable")]
        # Round sizes first, so that what there is time for is spread over the curve.
        for size in sorted(absent, key=lambda size: -(size & -size)):
            deadline.check()
            self._offer([frozenset([*self.grown, *between][:size])])

    def _exchange(self, size: int, deadline: Deadline) -> None:
        if size in self._best:
            members = self._best[size].members
            # The unit that was added last is already the best beside the others.
            settled = self.grown[size - 1 : size] if members == set(self.grown[:size]) else []
            with suppress(TimeLimitError):
                self._offer(exchanging(self._objective, members, settled, self._units, deadline))
            self.cut_short |= deadline.expired

    def _has_stalled(self) -> bool:
        """Whether growth gained little, as where units matter only jointly (a parity)."""
        none, whole = self._best[0].value, self._objective(self._units)
        stalled = self._greatest().value - none < _STALLED_GAIN * (whole - none)
        return stalled and len(self._units) <= _STALLED_UNITS

    def _bound(self, deadline: Deadline) -> None:
        """Tighten the upper bound of each size, as far as that is cheap."""
        objective, order, best = self._objective, self._order(), self._best
        self._bounds[:] = min(1.0, objective.bound(frozenset(), self._units))
        with suppress(TimeLimitError):
            for size in sorted(best):
                if math.comb(len(order), size) <= objective.affordable:
                    for members in itertools.combinations(order, size):
                        deadline.check()
                        self._offer([frozenset(members)])
                    self._bounds[size] = best[size].value
                if self._bounds[size] > best[size].value + NOISE:
                    for cut in cuts_at(objective, best[size].members, order, deadline):
                        greatest = np.cumsum([cut.base, *np.sort(cut.gains)[::-1]])
                        self._bounds = np.minimum(self._bounds, greatest[: self._most + 1])

    def _proved(self, deadline: Deadline) -> bool:
        """Improves on the greatest value, and says whether no set is left that could."""
        objective, order, most = self._objective, self._order(), self._most
        if not objective.monotone:
            members, complete = highest(objective, order, self._greatest().members, most, deadline)
            self._offer([members])
            return complete
        while True:
            goal = Goal(objective, self._greatest().value + TIE, self._costs, self._units)
            # Any set that is one unit too large keeps the search to those that are not.
            too_large = frozenset(order[: most + 1])
            better, size = cheapest_by_cuts(goal, too_large, order, deadline, trust_shape=True)
            if better is None or better == too_large:
                return size > most + 0.5
            self._offer([better])
            self._exchange(len(better), deadline)

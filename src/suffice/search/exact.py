"""One exact reason of either kind: shrunk, grown, or of least cost."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.oracle import Shrunk, UndecidedError
from suffice.search.program import Program
from suffice.search.sides import Side

_OBSTACLES_PACKED = 32


class Found(NamedTuple):
    members: Subset
    undecided: Subset
    lower_bound: float
    added: tuple[int, ...] = ()
    """What a growing search took, in order, before it shrank."""


@dataclass(frozen=True, eq=False)
class ExactSearch:
    """Each method returns None if it proves that the allowed units hold no reason.

    Once a reason is in hand, running out of time only weakens the bound or leaves units undecided.
    """

    side: Side
    costs: Floats
    allowed: Subset
    deadline: Deadline

    def shrink(self) -> Found | None:
        holds, start = self.side.test(self.allowed, self.deadline)
        return self._found(self.shrunk(start)) if holds else None

    def grow(self) -> Found | None:
        holds, fallback = self.side.test(self.allowed, self.deadline)
        if not holds:
            return None
        need = {unit: rank for rank, unit in enumerate(self.side.oracle.removal_order())}
        added: list[int] = []
        deadline = self.deadline.share(0.5)
        try:
            while not (outcome := self.side.test(frozenset(added), deadline))[0]:
                deadline.check()
                choices = outcome[1] & self.allowed
                added.append(min(choices, key=lambda unit: (self.costs[unit], -need[unit])))
        except (TimeLimitError, UndecidedError):
            return self._found(self.shrunk(fallback))
        return self._found(self.shrunk(outcome[1]))._replace(added=tuple(added))

    def minimum(self) -> Found | None:
        least = self.side.oracle.least(self.side.kind, self.costs, self.allowed, self.deadline)
        if least is not None:
            # Units that cost nothing may still be spare.
            return Found(*self.shrunk(least), self.cost(least))
        best = self.shrink()
        return None if best is None else _HittingSets(self, best).close_the_gap()

    def cost(self, members: Iterable[int]) -> float:
        return math.fsum(map(self._cost_list.__getitem__, members))

    @cached_property
    def _cost_list(self) -> list[float]:
        return list(self.costs.tolist())

    def shrunk(self, members: Subset) -> Shrunk:
        order = None
        if (self.costs != self.costs[:1]).any():
            order = [unit for unit in self.side.oracle.removal_order() if unit in members]
            order.sort(key=lambda unit: -self.costs[unit])
        return self.side.shrink(members, order, self.deadline)

    def _found(self, shrunk: Shrunk) -> Found:
        """With the bound that comes free: disjoint obstacles each need a unit of their own."""
        costs = self._cost_list
        shares, used = [], set[int]()
        enough = _OBSTACLES_PACKED + len(shrunk.members)
        for obstacle in islice(self.side.known_obstacles(), enough):
            if used.isdisjoint(obstacle) and (choices := obstacle & self.allowed):
                used |= choices
                shares.append(min(map(costs.__getitem__, choices)))
        if not shares and shrunk.members - shrunk.undecided:
            shares = [min(costs[unit] for unit in self.allowed)]
        return Found(shrunk.members, shrunk.undecided, math.fsum(shares))


class _HittingSets:
    """Implicit hitting sets: a reason meets every obstacle, so the cheapest set that meets the
    known ones bounds the cost from below, and is a minimum if it turns out to be a reason.
    """

    def __init__(self, search: ExactSearch, best: Found) -> None:
        self.search, self.best = search, best
        self.obstacles: list[Subset] = []
        self.program = Program(search.costs)
        self.program.forbid(search.side.oracle.units - search.allowed)

    def close_the_gap(self) -> Found:
        search = self.search
        for obstacle in search.side.known_obstacles():
            self._learn(obstacle)
        with suppress(TimeLimitError, UndecidedError), Progress("Proving the minimum") as progress:
            while self.best.lower_bound < self._best_cost:
                search.deadline.check()
                solution = self.program.solve(search.deadline)
                bound = min(max(self.best.lower_bound, solution.bound), self._best_cost)
                self.best = self.best._replace(lower_bound=bound)
                if solution.members is None or not solution.optimal:
                    break
                self._explore(solution.members)
                progress.advance()
        return self.best

    @property
    def _best_cost(self) -> float:
        return self.search.cost(self.best.members)

    def _explore(self, members: Subset) -> None:
        """Test hitting sets that cost less than the best reason, while they are easy to find."""
        search, opposite = self.search, self.search.side.opposite
        # Only a solve raises the bound, so one is due each time the obstacles have doubled.
        due = 2 * len(self.obstacles) + 8
        while search.cost(members) < self._best_cost and len(self.obstacles) < due:
            search.deadline.check()
            holds, part = search.side.test(members, search.deadline)
            if holds:
                self.best = Found(*search.shrunk(part), self.best.lower_bound)
                return
            self._learn(opposite.shrink(part, None, search.deadline).members)
            members = self._repaired(members)

    def _learn(self, obstacle: Subset) -> None:
        self.obstacles.append(obstacle & self.search.allowed)
        self.program.require(obstacle)

    def _repaired(self, members: Subset) -> Subset:
        """The set with the unit of the newest obstacle that lets it shed the most."""
        # A member is spare once the new unit meets every obstacle that it alone was meeting.
        stand_ins = dict.fromkeys(members, self.obstacles[-1])
        for obstacle in self.obstacles:
            if len(met := obstacle & members) == 1:
                stand_ins[min(met)] &= obstacle
        cost = self.search.cost

        def gain(unit: int) -> float:
            return cost(spare for spare in members if unit in stand_ins[spare]) - cost([unit])

        added = max(sorted(self.obstacles[-1]), key=gain)
        members |= {added}
        for spare in sorted(unit for unit, others in stand_ins.items() if added in others):
            if all(not obstacle.isdisjoint(members - {spare}) for obstacle in self.obstacles):
                members -= {spare}
        return members

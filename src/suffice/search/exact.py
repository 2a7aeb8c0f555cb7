"""One exact reason of either kind: subset-minimal by shrinking or growing, or of least cost.

A minimum is proved by the oracle's own search if it has one, and else by implicit hitting sets.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.costs import Total, cost_of
from suffice.search.oracle import Shrunk, Side, UndecidedError
from suffice.search.program import Program

_DUAL_SETS_PACKED = 32
_GROWING_SHARE = 0.5


class ExactResult(NamedTuple):
    members: Subset
    undecided: Subset
    lower_bound: Total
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

    def shrink(self) -> ExactResult | None:
        holds, start = self.side.test(self.allowed, self.deadline)
        return self._found(self.shrunk(start)) if holds else None

    def grow(self) -> ExactResult | None:
        holds, fallback = self.side.test(self.allowed, self.deadline)
        if not holds:
            return None
        need = {unit: rank for rank, unit in enumerate(self.side.oracle.removal_order())}
        added: list[int] = []
        deadline = self.deadline.share(_GROWING_SHARE)
        try:
            while not (tested := self.side.test(frozenset(added), deadline))[0]:
                deadline.check()
                choices = tested[1] & self.allowed
                added.append(min(choices, key=lambda unit: (self.costs[unit], -need[unit])))
        except (TimeLimitError, UndecidedError):
            return self._found(self.shrunk(fallback))
        return self._found(self.shrunk(tested[1]))._replace(added=tuple(added))

    def minimum(self) -> ExactResult | None:
        least = self.side.oracle.least(self.side.kind, self.costs, self.allowed, self.deadline)
        if least is not None:
            # Units that cost nothing may still be spare.
            return ExactResult(*self.shrunk(least), cost_of(least, self.costs))
        best = self.shrink()
        if best is None:
            return None
        if best.lower_bound >= cost_of(best.members, self.costs):
            return best
        oracle, start = self.side.oracle, Shrunk(best.members, best.undecided)
        own = oracle.cheaper(
            self.side.kind, self.costs, self.allowed, start, self.shrunk, self.deadline
        )
        if own is not None:
            packed = self._found(own.best).lower_bound  # The search has met more dual sets.
            return ExactResult(*own.best, max(own.lower_bound, best.lower_bound, packed))
        proof = ByOracle(self, start)
        bound = proof.lower_bound(best.lower_bound)
        return ExactResult(proof.best, proof.undecided, bound)

    def shrunk(self, members: Subset) -> Shrunk:
        order = None
        if (self.costs != self.costs[:1]).any():
            order = [unit for unit in self.side.oracle.removal_order() if unit in members]
            order.sort(key=lambda unit: -self.costs[unit])
        return self.side.shrink(members, order, self.deadline)

    def _found(self, shrunk: Shrunk) -> ExactResult:
        """With a lower bound by packing: disjoint dual sets each need a unit of their own."""
        shares, used = [], set[int]()
        enough = _DUAL_SETS_PACKED + len(shrunk.members)
        for dual_set in islice(self.side.known_dual_sets(), enough):
            if used.isdisjoint(dual_set) and (choices := dual_set & self.allowed):
                used |= choices
                shares.append(min(choices, key=self.costs.item))
        if not shares and shrunk.members - shrunk.undecided:
            shares = [min(self.allowed, key=self.costs.item)]
        return ExactResult(shrunk.members, shrunk.undecided, cost_of(shares, self.costs))


class ImplicitHittingSets(ABC):
    """Proves a minimum by implicit hitting sets (Moreno-Centeno and Karp, 2013).

    Every reason intersects every *dual set*. So the cheapest hitting set of the known ones bounds
    the cost from below: either it is a reason, and a minimum, or its failure shows a new dual set.
    """

    spare_tests = 0
    """How many dual sets may be found between two solves, beyond doubling their number."""

    def __init__(self, costs: Floats, allowed: Subset, best: Subset, deadline: Deadline) -> None:
        self.allowed, self.best, self.deadline = allowed, best, deadline
        self.dual_sets: list[Subset] = []
        self.program = Program(costs, allowed)
        self._costs = costs

    @abstractmethod
    def examine(self, members: Subset) -> bool:
        """Improves `best` or tightens the program. False if a solve should come next."""

    @abstractmethod
    def repaired(self, members: Subset) -> Subset | None:
        """A set near this one that meets every dual set, if one is easy to find."""

    def lower_bound(self, bound: Total = 0, start: Subset | None = None) -> Total:
        """Raises `bound` until it meets the cost of `best`, or time runs out."""
        members, next_solve, optimal = start, 0, True
        with suppress(TimeLimitError, UndecidedError), Progress("Proving the minimum") as progress:
            while True:
                repairable = members is not None and self.examine(members)
                if bound >= (limit := self.cost(self.best)) or not optimal:
                    break
                self.deadline.check()
                progress.advance()
                # Only a solve raises the bound, but it costs far more than a repair.
                if members is not None and repairable and len(self.dual_sets) < next_solve:
                    members = self.repaired(members)
                    if members is not None and self.cost(members) < limit:
                        continue
                next_solve = 2 * len(self.dual_sets) + self.spare_tests
                members, proved, optimal = self.program.solve(self.deadline)
                bound = max(bound, proved)
                if members is None or bound >= limit:
                    break
        return min(bound, self.cost(self.best))

    def learn(self, dual_set: Subset) -> None:
        self.dual_sets.append(dual_set & self.allowed)
        self.program.require(dual_set)

    def cost(self, members: Iterable[int]) -> Total:
        return cost_of(members, self._costs)


class ByOracle(ImplicitHittingSets):
    """The dual sets are the minimal sets of the opposite kind."""

    spare_tests = 8

    def __init__(self, search: ExactSearch, best: Shrunk) -> None:
        super().__init__(search.costs, search.allowed, best.members, search.deadline)
        self._search, self.undecided = search, best.undecided
        for dual_set in search.side.known_dual_sets():
            self.learn(dual_set)

    def examine(self, members: Subset) -> bool:
        self.deadline.check()
        side = self._search.side
        holds, part = side.test(members, self.deadline)
        if not holds:
            self.learn(side.opposite.shrink(part, None, self.deadline).members)
        elif self.cost(part) < self.cost(self.best):
            self.best, self.undecided = self._search.shrunk(part)
        return not holds

    def repaired(self, members: Subset) -> Subset:
        """The set with one unit of the newest dual set added: the one that lets most others go."""
        # A member is spare once the new unit meets every dual set that it alone was meeting.
        stand_ins = dict.fromkeys(members, self.dual_sets[-1])
        for dual_set in self.dual_sets:
            if len(met := dual_set & members) == 1:
                stand_ins[min(met)] &= dual_set
        cost = self.cost

        def gain(unit: int) -> Total:
            return cost(spare for spare in members if unit in stand_ins[spare]) - cost([unit])

        added = max(sorted(self.dual_sets[-1]), key=gain)
        members |= {added}
        for spare in sorted(unit for unit, others in stand_ins.items() if added in others):
            if all(not dual_set.isdisjoint(members - {spare}) for dual_set in self.dual_sets):
                members -= {spare}
        return members

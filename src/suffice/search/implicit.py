"""Proves a minimum by implicit hitting sets (Moreno-Centeno and Karp, 2013).

Every reason meets every dual set. So the cheapest set that meets the known ones bounds the cost
from below: either it is a reason, and a minimum, or its failure shows a new dual set.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress

from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.hitting.scaling import Total, cost_of
from suffice.search.oracle import UndecidedError
from suffice.search.program import Program


class ImplicitHittingSets(ABC):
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

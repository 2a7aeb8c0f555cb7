"""All the subset-minimal sets that reach a value."""

from suffice.runtime.deadline import Deadline
from suffice.search import Subset, marco
from suffice.search.oracle import ChangeOracle, UndecidedError
from suffice.search.sides import Sufficient
from suffice.search.valued import subsets
from suffice.search.valued.finding import NotFoundError, first_reason
from suffice.search.valued.objective import Goal


def minimal_sets(goal: Goal, limit: int | None, deadline: Deadline) -> tuple[list[Subset], bool]:
    """Up to `limit` sets, each proved minimal, and whether those are all."""
    if goal.holds(frozenset(), deadline):
        return [frozenset()], True
    verdict = goal.holds(goal.allowed, deadline)
    if not goal.objective.monotone:
        if not verdict:
            first_reason(goal, False, deadline)  # Raises, with the best value, if there is none.
        return subsets.minimal_sets(goal, limit, deadline)
    if not verdict:
        raise NotFoundError(goal.objective(goal.allowed), proved=verdict is False)
    return marco.minimal_sets(Sufficient(_Shortfall(goal)), goal.allowed, limit, deadline)


class _Shortfall(ChangeOracle):
    """A monotone goal as an exact question, whose "change" is that the value falls short."""

    def __init__(self, goal: Goal) -> None:
        super().__init__(len(goal.costs))
        self._goal = goal

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        deadline.check()
        verdict = self._goal.holds(self._goal.allowed - free, deadline)
        if verdict is None:
            raise UndecidedError
        return None if verdict else free & self._goal.allowed

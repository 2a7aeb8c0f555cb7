"""Branch and bound over subsets, smallest first. It assumes nothing of the value function."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.costs import Total, cost_of
from suffice.search.valued.objective import NOISE, Goal, Objective


class Cheapest(NamedTuple):
    members: Subset | None
    """The cheapest reason found below the limit, if any."""
    bound: Total
    """No reason costs less."""


def cheapest(
    goal: Goal,
    units: Sequence[int],
    costs: Floats,
    limit: Total,
    deadline: Deadline,
    budget: float = math.inf,
) -> Cheapest:
    """The cheapest reason among `units` that costs less than `limit`, in `budget` evaluations."""
    best, looks = None, 0
    doubt: Total = math.inf

    def promising(inside: Subset, optional: Subset) -> bool:
        nonlocal looks
        looks += goal.objective.bounded or not optional
        if looks > budget or deadline.expired:
            raise deadline.error()
        return cost_of(inside, costs) < limit and _may_reach(goal, inside, optional)

    by_cost = sorted(units, key=lambda unit: costs[unit])
    with Progress("Ruling out smaller sets") as progress:
        for size in range(len(units) + 1):
            floor = cost_of(by_cost[:size], costs)
            sets = _sets_of_size(units, size, promising)
            try:
                while floor < limit and (members := next(sets, None)) is not None:
                    verdict = goal.holds(members, deadline)
                    progress.advance()
                    if verdict:
                        best, limit = members, cost_of(members, costs)
                    elif verdict is None:
                        doubt = min(doubt, cost_of(members, costs))
            except TimeLimitError:
                return Cheapest(best, min(limit, doubt, floor))
    return Cheapest(best, min(limit, doubt))


def minimal_sets(goal: Goal, limit: int | None, deadline: Deadline) -> tuple[list[Subset], bool]:
    """Up to `limit` reasons whose subsets were all ruled out, and whether those are all."""
    found: list[Subset] = []
    doubtful: list[Subset] = []

    def promising(inside: Subset, optional: Subset) -> bool:
        deadline.check()
        spoilt = any(map(inside.issuperset, found)) or any(map(inside.issuperset, doubtful))
        return not spoilt and _may_reach(goal, inside, optional)

    units = sorted(goal.allowed)
    with Progress("Listing reasons") as progress, suppress(TimeLimitError):
        for size in range(len(units) + 1):
            for members in _sets_of_size(units, size, promising):
                verdict = goal.holds(members, deadline)
                if verdict is None:
                    doubtful.append(members)
                elif verdict and len(found) == limit:
                    return found, False
                elif verdict:
                    found.append(members)
                    progress.advance()
        return found, not doubtful
    return found, False


def highest(
    objective: Objective, units: Sequence[int], best: Subset, most: int, deadline: Deadline
) -> tuple[Subset, bool]:
    """Improves on `best` with sets of at most `most` units, and says whether it tried them all."""
    known = objective(best)

    def promising(inside: Subset, optional: Subset) -> bool:
        deadline.check()
        return known < 1 and (not optional or objective.bound(inside, optional) > known + NOISE)

    with Progress("Ruling out better sets") as progress, suppress(TimeLimitError):
        for size in range(most + 1):
            for members in _sets_of_size(units, size, promising):
                progress.advance()
                if objective(members) > known:
                    best, known = members, objective(members)
        return best, True
    return best, False


def _may_reach(goal: Goal, inside: Subset, optional: Subset) -> bool:
    return not optional or goal.objective.bound(inside, optional) >= goal.aim


def _sets_of_size(
    units: Sequence[int], size: int, promising: Callable[[Subset, Subset], bool]
) -> Iterator[Subset]:
    """`promising(inside, optional)` may cut off all sets that add only `optional` to `inside`."""
    waiting: list[tuple[Subset, int]] = [(frozenset(), 0)]
    while waiting:
        inside, position = waiting.pop()
        if len(inside) == size:
            if promising(inside, frozenset()):
                yield inside
        elif len(inside) + len(units) - position >= size and promising(
            inside, frozenset(units[position:])
        ):
            waiting += [(inside, position + 1), (inside | {units[position]}, position + 1)]

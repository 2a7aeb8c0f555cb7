"""The sufficient set of least cost, approached from above and, if time runs short, from below."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from suffice.errors import TimeLimitError
from suffice.oracles.ensemble.keeping import HARD, Keeping, find_kept
from suffice.oracles.ensemble.search import FOUND, NONE, SEARCHING, WORK_PER_CALL, Model, Search
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.oracle import Least, Shrunk
from suffice.search.program import cost_grain, cost_of

_SHARE_FROM_ABOVE = 0.85
_LAST_BITS = 2.0**-50
"""Totals that differ by a smaller share count as equal."""


def least_kept(
    model: Model,
    start: Callable[[], tuple[Search, Keeping]],
    best: Shrunk,
    shrunk: Callable[[Subset], Shrunk],
    suffices: Callable[[Subset, Deadline], bool],
    deadline: Deadline,
) -> Least:
    """`start` makes a new search, `best` is a reason, and `shrunk` makes a reason minimal."""
    search, keeping = start()
    costs, lower = keeping.problem.costs, 0.0
    grain = cost_grain(costs)

    def none_below(limit: float, until: Deadline) -> bool:
        """Whether it is proved that no set costs less than both `limit` and the best."""
        nonlocal best
        status, parked = SEARCHING, list[Subset]()
        with suppress(TimeLimitError):
            while status != NONE:
                until.check()
                least = min(limit, cost_of(best.members, costs))
                keeping.state["limit"] = least - max(grain, least * _LAST_BITS)
                status = find_kept(
                    model, search, keeping, int(search.state["work"]) + WORK_PER_CALL
                )
                kept = frozenset(np.flatnonzero(keeping.fixed).tolist())
                if status == FOUND:
                    best = min(best, shrunk(kept), key=lambda each: cost_of(each.members, costs))
                elif status == HARD:
                    parked.append(kept)
                progress.advance()
            # A cheaper reason that was found meanwhile makes most of these moot.
            for kept in sorted(parked, key=lambda members: cost_of(members, costs)):
                if cost_of(kept, costs) < cost_of(best.members, costs) and suffices(kept, until):
                    best = shrunk(kept)
            return True
        return False

    with Progress("Proving the minimum") as progress:
        if none_below(math.inf, deadline.share(_SHARE_FROM_ABOVE)):
            lower = math.inf
        while lower < (upper := cost_of(best.members, costs)) and not deadline.expired:
            search, keeping = start()
            limit = lower + max(grain, (upper - lower) / 3)
            limit = math.ceil(limit / grain) * grain if grain > limit * _LAST_BITS else limit
            lower = limit if none_below(limit, deadline) else lower
    return Least(best, min(lower, cost_of(best.members, costs)))


def every_kept(
    model: Model,
    search: Search,
    keeping: Keeping,
    total: float,
    suffices: Callable[[Subset, Deadline], bool],
    deadline: Deadline,
) -> Iterator[Subset]:
    """Each sufficient set that costs at most `total`, from a new search."""
    keeping.state["limit"], status = total * (1 + _LAST_BITS), SEARCHING
    while status != NONE:
        deadline.check()
        status = find_kept(model, search, keeping, int(search.state["work"]) + WORK_PER_CALL)
        kept = frozenset(np.flatnonzero(keeping.fixed).tolist())
        if status == FOUND or (status == HARD and suffices(kept, deadline)):
            yield kept

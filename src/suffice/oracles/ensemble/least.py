"""The sufficient set of least cost, approached from above and, if time runs short, from below."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from suffice.errors import TimeLimitError
from suffice.oracles.ensemble.keeping import HARD, Keeping, find_kept
from suffice.oracles.ensemble.search import FOUND, NONE, SEARCHING, WORK_PER_CALL, Model, Search
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.hitting.scaling import Total, cost_of, whole_costs
from suffice.search.oracle import Least, Shrunk

_SHARE_FROM_ABOVE = 0.85
_MOST_STEPS, _FEWEST_STEPS = 1 << 61, 1 << 10

Start: TypeAlias = Callable[[Ints], tuple[Search, Keeping]]
"""Makes a new search, in which the columns have these costs."""


def least_kept(
    model: Model,
    start: Start,
    costs: Floats,
    best: Shrunk,
    shrunk: Callable[[Subset], Shrunk],
    suffices: Callable[[Subset, Deadline], bool],
    deadline: Deadline,
) -> Least | None:
    """`best` is a reason, and `shrunk` makes a reason minimal."""
    if (stepped := _in_steps(costs, cost_of(best.members, costs))) is None:
        return None
    steps, step, grain = stepped
    lower: Total = 0

    def none_below(limit: Total, until: Deadline) -> bool:
        """Whether it is proved that no set costs less than both `limit` and the best."""
        nonlocal best
        (search, keeping), status, parked = start(steps), SEARCHING, list[Subset]()
        with suppress(TimeLimitError):
            while status != NONE:
                until.check()
                least = min(limit, cost_of(best.members, costs))
                keeping.state["limit"] = (least - grain) // step
                status = find_kept(
                    model, search, keeping, int(search.state["work"]) + WORK_PER_CALL
                )
                kept = frozenset(np.flatnonzero(keeping.fixed).tolist())
                if status == FOUND and cost_of(kept, costs) < least:
                    best = shrunk(kept)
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
            limit = lower + math.ceil((upper - lower) / grain / 3) * grain
            lower = limit if none_below(limit, deadline) else lower
    return Least(best, min(lower, cost_of(best.members, costs)))


def every_kept(
    model: Model,
    start: Start,
    costs: Floats,
    total: Total,
    suffices: Callable[[Subset, Deadline], bool],
    deadline: Deadline,
) -> Iterator[Subset] | None:
    """Each sufficient set that costs at most `total`."""
    if (stepped := _in_steps(costs, total)) is None:
        return None
    steps, step, _ = stepped
    search, keeping = start(steps)
    keeping.state["limit"] = total // step

    def found() -> Iterator[Subset]:
        status = SEARCHING
        while status != NONE:
            deadline.check()
            status = find_kept(model, search, keeping, int(search.state["work"]) + WORK_PER_CALL)
            kept = frozenset(np.flatnonzero(keeping.fixed).tolist())
            fits = status in (FOUND, HARD) and cost_of(kept, costs) <= total
            if fits and (status == FOUND or suffices(kept, deadline)):
                yield kept

    return found()


def _in_steps(costs: Floats, most: Total) -> tuple[Ints, Fraction, Fraction] | None:
    """The costs in steps that the kernel can add up to `most`, the step, and their common divisor.

    Costs with too many digits are rounded down, which lets more sets through and loses none.
    None if that would blur the least of them.
    """
    whole, grain = whole_costs(costs)
    coarseness = int(most // grain) // _MOST_STEPS + 1
    if coarseness > 1 and any(0 < cost < coarseness * _FEWEST_STEPS for cost in whole):
        return None
    step = grain * coarseness
    steps = [min(cost // coarseness, int(most // step) + 1) for cost in whole]
    return np.array(steps, dtype=np.int64), step, grain

"""The sufficient set of least cost, approached from above and, if time runs short, from below."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np

from suffice.engines.trees.interdiction import (
    FREE,
    KEPT,
    UNDECIDED,
    Hybrids,
    Interdiction,
    list_hybrids,
    new_hybrids,
    new_interdiction,
    respond,
    shortfall,
)
from suffice.engines.trees.layout import Record, SplitLayout, record, signed, sure_margin
from suffice.engines.trees.region import list_intervals, refresh_sides, restrict_trees, undo
from suffice.engines.trees.search import (
    FOUND,
    NONE,
    SEARCHING,
    WORK_PER_CALL,
    WORK_PER_REGION,
    Model,
    Search,
    advance,
)
from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import borrowing, by_reference, inlined, kernel
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.costs import Total, cost_of, whole_costs
from suffice.search.oracle import Least, Shrunk

# JOINED
# Branch and bound over the columns to keep, for a sufficient set within a limit on its cost.
#
# At each node an adversary's row for each rival is improved, and `interdiction` bounds what it can
# still achieve. That prunes the node, or settles some columns. A leaf is put to the box search.


HARD = 3
"""Beside the statuses of `search`: a leaf that would take long to decide."""
_LEAF_WORK = 200_000
_FIRST_RESPONSES = 8
_TRUST = 0.5
"""In the knapsack's choice. An adversary that answered only that would be easy to get round."""
_LEAST_WAVERING = 0.25
_PRUNED, _LEAF, _AGAIN = -1, -2, -3
_STATE = record(limit=np.int64, own=np.int64, length=np.int64, done=np.bool_)


@by_reference
class Keeping(NamedTuple):
    hybrids: Hybrids
    problem: Interdiction
    origin: Int32s
    """The row's cell within each column."""
    domain: Bools
    """The cells that a free column ranges over."""
    fixed: Bools
    """For each column, as are the next two: whether the search's region has only its own cell."""
    chance: Floats
    """That it is kept, as the adversary sees it."""
    merit: Floats
    """How well it would serve to branch on."""
    adversaries: Int32s
    """For each rival, a cell within each column."""
    charges: Floats
    """For each rival, pair and side."""
    trail: Ints
    """The columns decided, in order. A branch with a side still to come is stored as `~column`."""
    state: Record
    """A set may cost `limit` at most. `own` is the row's class; `length` is that of the trail.

    `done` tells that the present node has been dealt with.
    """


def new_keeping(
    model: Model, search: Search, origin: Int32s, domain: Bools, costs: Ints, allowed: Bools
) -> Keeping:
    """`search` is new, and among the row's own cells alone."""
    refresh_sides(model.layout, search.region)
    hybrids, n_rivals = new_hybrids(model.layout, search.region.sides == 1), len(search.rivals)
    status = np.where(allowed, np.where(costs > 0, UNDECIDED, KEPT), FREE).astype(np.uint8)
    keeping = Keeping(
        hybrids=hybrids,
        problem=new_interdiction(hybrids, costs, status),
        origin=origin,
        domain=domain,
        fixed=np.ones(len(origin), dtype=np.bool_),
        chance=np.empty(len(origin)),
        merit=np.zeros(len(origin)),
        adversaries=np.tile(origin, (n_rivals, 1)),
        charges=np.zeros((n_rivals, 2 * len(hybrids.pair_column))),
        trail=np.empty(len(origin), dtype=np.int64),
        state=_STATE.copy(),
    )
    keeping.state["own"] = search.state["opponent"]
    return keeping


@borrowing
def find_kept(model: Model, search: Search, keeping: Keeping, until: int) -> int:
    """Search on until `until` work is done. The limit may be lowered between calls.

    The `fixed` columns are sufficient on `FOUND`, and on `HARD` they are left to the caller.
    """
    state = keeping.state
    while search.state.work < until:
        if state.done and not _backtrack(keeping):
            return NONE
        column = _visit(model, search, keeping)
        state.done = column in (_PRUNED, _LEAF)
        if column >= 0:
            _decide(keeping, column, KEPT if keeping.problem.chance[column] > 0.5 else FREE)
            keeping.trail[state.length - 1] = ~column
        elif column == _LEAF:
            search.state.turn = search.state.depth = 0
            status = advance(model, search, search.state.work + _LEAF_WORK)
            undo(model.layout, search.region, 0)
            if status != FOUND:
                return FOUND if status == NONE else HARD
    return SEARCHING


@kernel
def _decide(keeping: Keeping, column: int, side: int) -> None:
    keeping.problem.status[column], keeping.trail[keeping.state.length] = side, column
    keeping.state.length += 1


@inlined
def _backtrack(keeping: Keeping) -> bool:
    """Take the other side of the last branch that has one left. False if none has."""
    status, state = keeping.problem.status, keeping.state
    while state.length:
        column = keeping.trail[state.length - 1]
        if column < 0:
            keeping.trail[state.length - 1] = ~column
            status[~column] = KEPT + FREE - status[~column]
            return True
        status[column] = UNDECIDED
        state.length -= 1
    return False


@kernel
def _visit(model: Model, search: Search, keeping: Keeping) -> int:
    """The column to branch on, or what else is to become of the node."""
    problem = keeping.problem
    search.state.work += WORK_PER_REGION + len(problem.status)
    for turn in range(len(search.rivals)):
        if not _make_room(keeping):
            return _PRUNED
        if not _fix_kept(model.layout, search, keeping):
            return _LEAF
        lacking = _bound(model, search, keeping, turn)
        if lacking <= 0:
            return _PRUNED
        _fix_by_reduced_cost(keeping, lacking)
    best, most = _AGAIN, -1.0
    for column, merit in enumerate(keeping.merit):
        if problem.status[column] == UNDECIDED and merit > most:
            best, most = column, merit
        keeping.merit[column] = 0.0
    return best


@kernel
def _make_room(keeping: Keeping) -> bool:
    """Work out what the limit leaves, and free the columns that cost more. False if none is."""
    problem, room = keeping.problem, keeping.state.limit
    for column, cost in enumerate(problem.costs):
        if problem.status[column] == KEPT and room >= 0:
            room -= cost
    problem.prices.room = room
    for column, cost in enumerate(problem.costs):
        if problem.status[column] == UNDECIDED and cost > room:
            _decide(keeping, column, signed(FREE))
    return bool(room >= 0)


@kernel
def _fix_kept(layout: SplitLayout, search: Search, keeping: Keeping) -> bool:
    """Make the region that of the node. Whether any column is undecided."""
    region, any_undecided = search.region, False
    for column, status in enumerate(keeping.problem.status):
        any_undecided |= status == UNDECIDED
        if keeping.fixed[column] != (status == KEPT):
            keeping.fixed[column], region.stale[column] = status == KEPT, True
            origin = layout.first_cell[column] + keeping.origin[column]
            for cell in range(layout.first_cell[column], layout.first_cell[column + 1]):
                region.open[cell] = cell == origin or (status != KEPT and keeping.domain[cell])
    refresh_sides(layout, region)
    return any_undecided


@inlined
def _bound(model: Model, search: Search, keeping: Keeping, turn: int) -> float:
    """By how much a rival falls short of beating every set that the node allows."""
    layout, restricted, intervals = model.layout, search.restricted, search.intervals
    hybrids, problem, state, rival = (
        keeping.hybrids,
        keeping.problem,
        keeping.state,
        search.rivals[turn],
    )
    hopeful = restrict_trees(layout, model.scaled, search.region, restricted, rival, state.own)
    search.state.work += 2 * restricted.size.visited
    if not hopeful:
        return np.inf
    adversary, lacking = keeping.adversaries[turn], np.inf
    list_intervals(layout, search.region, restricted, intervals, adversary)
    enough = sure_margin(model.scaled, rival, state.own, restricted.size.roots)
    for _ in range(1 if state.length else _FIRST_RESPONSES):
        _expect(keeping)
        respond(layout, restricted, intervals, search.dual, hybrids, keeping.chance)
        list_hybrids(restricted, intervals, hybrids, problem.status)
        lacking = shortfall(hybrids, problem, keeping.charges[turn], enough)
        search.state.work += 5 * restricted.size.forks + 30 * hybrids.size.forks
        if lacking <= 0:
            return lacking
    for position in range(intervals.size.columns):
        column = intervals.column[position]
        adversary[column] = intervals.cell[intervals.chosen[position]] - layout.first_cell[column]
    for column, chance in enumerate(problem.chance):
        wavering = chance * (1 - chance) + _LEAST_WAVERING
        merit = max(problem.worth[column], 0.0) * wavering / lacking
        keeping.merit[column] = max(keeping.merit[column], merit)
    return lacking


@inlined
def _expect(keeping: Keeping) -> None:
    """Set each column's `chance` between the knapsack's choice and an even share of the room."""
    problem, total = keeping.problem, 0.0
    for column, cost in enumerate(problem.costs):
        total += cost * (problem.status[column] == UNDECIDED)
    even = min(problem.prices.room / total, 0.5)
    for column, status in enumerate(problem.status):
        chance = even + _TRUST * (problem.chance[column] - even)
        keeping.chance[column] = chance * (status == UNDECIDED)


@inlined
def _fix_by_reduced_cost(keeping: Keeping, lacking: float) -> None:
    """Settle each column for which the other side would raise the last bound by `lacking`."""
    problem, prices = keeping.problem, keeping.problem.prices
    for column, cost in enumerate(problem.costs):
        if problem.status[column] == UNDECIDED:
            worth, taken = problem.worth[column], problem.taken[column]
            if taken == 1 and worth - prices.following * cost >= lacking:
                _decide(keeping, column, signed(KEPT))
            elif taken == 0 and prices.last * cost - worth >= lacking:
                _decide(keeping, column, signed(FREE))


# JOINED
# The sufficient set of least cost, approached from above and, if time runs short, from below.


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

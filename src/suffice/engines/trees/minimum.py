"""The minimum sufficient reason, by branch and bound over the columns to keep.

At each node the adversary's row for each rival is improved, and `interdiction` bounds what it
achieves against every set of columns within the limit on cost. That prunes the node, or fixes some
columns by reduced cost. At a leaf all columns are decided, and the search for a counterexample
tells whether the kept ones suffice.

Most of the time goes to beating the best reason so far. If that does not end in a proof, the rest
goes to refuting rising limits, each of which is then a lower bound. The bound is weak where a
reason needs much of a large model's few features. Hitting sets are strong there, so they get turns.
"""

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
    best_response,
    list_hybrids,
    new_hybrids,
    new_interdiction,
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
    metered,
)
from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import borrowing, by_reference, inlined, kernel
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.costs import Total, cost_of, whole_costs
from suffice.search.exact import ByOracle, ExactSearch
from suffice.search.oracle import Least, Shrunk, Side

_HARD = 3
"""A status beside those of `search`: a leaf that would take long to decide."""
_LEAF_WORK = 200_000
_FIRST_RESPONSES = 8
_TRUST = 0.5
"""The weight of the knapsack's choice in what the adversary expects.

An adversary that answered only that choice would be easy to evade.
"""
_LEAST_FRACTIONALITY = 0.25
_PRUNED, _LEAF, _AGAIN = -1, -2, -3
_STATE = record(limit=np.int64, own=np.int64, length=np.int64, done=np.bool_)

_SHARE_FROM_ABOVE = 0.85
_FIRST_TURN, _LEAST_SHARE, _GROWTH = 16_000_000, 0.1, 5
_MOST_STEPS, _FEWEST_STEPS = 1 << 61, 1 << 10


@by_reference
class MinimumSearch(NamedTuple):
    hybrids: Hybrids
    problem: Interdiction
    origin: Int32s
    """The row's cell within each column."""
    domain: Bools
    """The cells that a free column ranges over."""
    fixed: Bools
    """For each column, as are the next two: whether the search's region has only its own cell."""
    chance: Floats
    """The probability that it is kept, as the adversary expects."""
    merit: Floats
    """Its branching score."""
    adversaries: Int32s
    """For each rival, a cell within each column."""
    charges: Floats
    """The Lagrange multipliers, for each rival, pair and side."""
    trail: Ints
    """The columns decided, in order. One whose other branch is still open is stored as `~column`.
    """
    state: Record
    """A set may cost `limit` at most. `own` is the row's class; `length` is that of the trail.

    `done` tells that the present node has been dealt with.
    """


_Start: TypeAlias = Callable[[Ints], tuple[Search, MinimumSearch]]
"""Makes a new search, in which the columns have these costs."""


def minimum_reason(
    model: Model,
    start: _Start,
    costs: Floats,
    best: Shrunk,
    shrunk: Callable[[Subset], Shrunk],
    side: Side,
    allowed: Subset,
    deadline: Deadline,
) -> Least | None:
    """Improve on the reason `best`. `shrunk` makes a reason minimal.

    None if the costs cannot be scaled to integers.
    """
    if (stepped := _in_steps(costs, cost_of(best.members, costs))) is None:
        return None
    steps, step, grain = stepped
    lower: Total = 0
    hitting_sets = _HittingSets(ExactSearch(side, costs, allowed, deadline))

    def none_below(limit: Total, until: Deadline) -> bool:
        """Whether it is proved that no set costs less than both `limit` and the best."""
        nonlocal best, lower
        (search, minimum), status, parked = start(steps), SEARCHING, list[Subset]()
        with suppress(TimeLimitError):
            while status != NONE:
                until.check()
                best, lower = hitting_sets.turn(best, lower, until)
                if lower >= (least := min(limit, cost_of(best.members, costs))):
                    return True
                minimum.state["limit"] = (least - grain) // step
                with metered(search, deadline, WORK_PER_CALL) as pause:
                    status = _next_reason(model, search, minimum, pause)
                kept = frozenset(np.flatnonzero(minimum.fixed).tolist())
                if status == FOUND and cost_of(kept, costs) < least:
                    best = shrunk(kept)
                elif status == _HARD:
                    parked.append(kept)
                progress.advance()
            # A cheaper reason that was found meanwhile makes most of these moot.
            for kept in sorted(parked, key=lambda members: cost_of(members, costs)):
                if (
                    cost_of(kept, costs) < cost_of(best.members, costs)
                    and side.test(kept, until)[0]
                ):
                    best = shrunk(kept)
            return True
        return False

    with Progress("Proving the minimum") as progress:
        if none_below(math.inf, deadline.share(_SHARE_FROM_ABOVE)):
            lower = math.inf
        while lower < (upper := cost_of(best.members, costs)) and not deadline.expired:
            limit = lower + math.ceil((upper - lower) / grain / 3) * grain
            lower = max(limit if none_below(limit, deadline) else 0, lower)
    return Least(best, min(lower, cost_of(best.members, costs)))


class _HittingSets:
    """Implicit hitting sets, in turns that grow up to half of all the work.

    Where a turn's work goes to solving for hitting sets and not to testing them, they seldom end in
    a proof. So a turn grows from the work that the last one spent on tests.
    """

    def __init__(self, search: ExactSearch) -> None:
        self._search = search
        self._proof: ByOracle | None = None
        self._began, self._due, self._tested = search.deadline.work, float(_FIRST_TURN), 0

    def turn(self, best: Shrunk, lower: Total, deadline: Deadline) -> tuple[Shrunk, Total]:
        """Improves on a reason and on a lower bound, if a turn is due."""
        if (spent := deadline.work - self._began) < self._due:
            return best, lower
        work = min(max(_GROWTH * self._tested, _LEAST_SHARE * spent), spent)
        self._due = 2 * spent + work
        proof = self._proof = self._proof or ByOracle(self._search, best)
        proof.best, proof.undecided = best
        proof.deadline, proof.program.work, before = deadline.capped(work), 0, deadline.work
        lower = proof.lower_bound(lower)
        self._tested = deadline.work - before - proof.program.work
        return Shrunk(proof.best, proof.undecided), lower


def reasons_within(
    model: Model,
    start: _Start,
    costs: Floats,
    side: Side,
    total: Total,
    deadline: Deadline,
) -> Iterator[Subset] | None:
    """Each sufficient set that costs at most `total`. None as for `minimum_reason`."""
    if (stepped := _in_steps(costs, total)) is None:
        return None
    steps, step, _ = stepped
    search, minimum = start(steps)
    minimum.state["limit"] = total // step

    def found() -> Iterator[Subset]:
        status = SEARCHING
        while status != NONE:
            deadline.check()
            status = _next_reason(model, search, minimum, int(search.state["work"]) + WORK_PER_CALL)
            kept = frozenset(np.flatnonzero(minimum.fixed).tolist())
            fits = status in (FOUND, _HARD) and cost_of(kept, costs) <= total
            if fits and (status == FOUND or side.test(kept, deadline)[0]):
                yield kept

    return found()


def _in_steps(costs: Floats, most: Total) -> tuple[Ints, Fraction, Fraction] | None:
    """The costs as integers whose sums up to `most` fit int64, their step, and their gcd.

    Costs with too many digits are rounded down, which admits more sets and loses none. None if that
    would leave the least cost too few digits.
    """
    whole, grain = whole_costs(costs)
    coarseness = int(most // grain) // _MOST_STEPS + 1
    if coarseness > 1 and any(0 < cost < coarseness * _FEWEST_STEPS for cost in whole):
        return None
    step = grain * coarseness
    steps = [min(cost // coarseness, int(most // step) + 1) for cost in whole]
    return np.array(steps, dtype=np.int64), step, grain


def new_minimum_search(
    model: Model, search: Search, origin: Int32s, domain: Bools, costs: Ints, allowed: Bools
) -> MinimumSearch:
    """`search` must be new, with only the row's own cells open."""
    refresh_sides(model.layout, search.region)
    hybrids, n_rivals = new_hybrids(model.layout, search.region.sides == 1), len(search.rivals)
    status = np.where(allowed, np.where(costs > 0, UNDECIDED, KEPT), FREE).astype(np.uint8)
    minimum = MinimumSearch(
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
    minimum.state["own"] = search.state["opponent"]
    return minimum


@borrowing
def _next_reason(model: Model, search: Search, minimum: MinimumSearch, until: int) -> int:
    """Resume until a leaf is not refuted, or the work reaches `until`.

    The `fixed` columns are sufficient on `FOUND`; on `_HARD` the caller must test them. The limit
    may be lowered between calls.
    """
    state = minimum.state
    while search.state.work < until:
        if state.done and not _backtrack(minimum):
            return NONE
        column = _visit(model, search, minimum)
        state.done = column in (_PRUNED, _LEAF)
        if column >= 0:
            _decide(minimum, column, KEPT if minimum.problem.chance[column] > 0.5 else FREE)
            minimum.trail[state.length - 1] = ~column
        elif column == _LEAF:
            search.state.turn = search.state.depth = 0
            status = advance(model, search, search.state.work + _LEAF_WORK)
            undo(model.layout, search.region, 0)
            if status != FOUND:
                return FOUND if status == NONE else _HARD
    return SEARCHING


@kernel
def _visit(model: Model, search: Search, minimum: MinimumSearch) -> int:
    """Bound the present node. Gives the column to branch on, `_PRUNED`, `_LEAF` or `_AGAIN`."""
    problem = minimum.problem
    search.state.work += WORK_PER_REGION + len(problem.status)
    for turn in range(len(search.rivals)):
        if not _make_room(minimum):
            return _PRUNED
        if not _fix_kept(model.layout, search, minimum):
            return _LEAF
        lacking = _bound(model, search, minimum, turn)
        if lacking <= 0:
            return _PRUNED
        _fix_by_reduced_cost(minimum, lacking)
    best, most = _AGAIN, -1.0
    for column, merit in enumerate(minimum.merit):
        if problem.status[column] == UNDECIDED and merit > most:
            best, most = column, merit
        minimum.merit[column] = 0.0
    return best


@kernel
def _decide(minimum: MinimumSearch, column: int, side: int) -> None:
    minimum.problem.status[column], minimum.trail[minimum.state.length] = side, column
    minimum.state.length += 1


@inlined
def _backtrack(minimum: MinimumSearch) -> bool:
    """Take the other side of the last branch that has one left. False if none has."""
    status, state = minimum.problem.status, minimum.state
    while state.length:
        column = minimum.trail[state.length - 1]
        if column < 0:
            minimum.trail[state.length - 1] = ~column
            status[~column] = KEPT + FREE - status[~column]
            return True
        status[column] = UNDECIDED
        state.length -= 1
    return False


@kernel
def _make_room(minimum: MinimumSearch) -> bool:
    """Compute the budget left, and free the columns that cost more. False if it is overspent."""
    problem, room = minimum.problem, minimum.state.limit
    for column, cost in enumerate(problem.costs):
        if problem.status[column] == KEPT and room >= 0:
            room -= cost
    problem.prices.room = room
    for column, cost in enumerate(problem.costs):
        if problem.status[column] == UNDECIDED and cost > room:
            _decide(minimum, column, signed(FREE))
    return bool(room >= 0)


@kernel
def _fix_kept(layout: SplitLayout, search: Search, minimum: MinimumSearch) -> bool:
    """Fix the kept columns in the search's region. Returns whether any column is undecided."""
    region, any_undecided = search.region, False
    for column, status in enumerate(minimum.problem.status):
        any_undecided |= status == UNDECIDED
        if minimum.fixed[column] != (status == KEPT):
            minimum.fixed[column], region.stale[column] = status == KEPT, True
            origin = layout.first_cell[column] + minimum.origin[column]
            for cell in range(layout.first_cell[column], layout.first_cell[column + 1]):
                region.open[cell] = cell == origin or (status != KEPT and minimum.domain[cell])
    refresh_sides(layout, region)
    return any_undecided


@inlined
def _bound(model: Model, search: Search, minimum: MinimumSearch, turn: int) -> float:
    """By how much a rival falls short of beating every set that the node allows."""
    layout, restricted, intervals = model.layout, search.restricted, search.intervals
    hybrids, problem, state, rival = (
        minimum.hybrids,
        minimum.problem,
        minimum.state,
        search.rivals[turn],
    )
    feasible = restrict_trees(layout, model.scaled, search.region, restricted, rival, state.own)
    search.state.work += 2 * restricted.size.visited
    if not feasible:
        return np.inf
    adversary, lacking = minimum.adversaries[turn], np.inf
    list_intervals(layout, search.region, restricted, intervals, adversary)
    enough = sure_margin(model.scaled, rival, state.own, restricted.size.roots)
    for _ in range(1 if state.length else _FIRST_RESPONSES):
        _expect(minimum)
        best_response(layout, restricted, intervals, search.dual, hybrids, minimum.chance)
        list_hybrids(restricted, intervals, hybrids, problem.status)
        lacking = shortfall(hybrids, problem, minimum.charges[turn], enough)
        search.state.work += 5 * restricted.size.forks + 30 * hybrids.size.forks
        if lacking <= 0:
            return lacking
    for position in range(intervals.size.columns):
        column = intervals.column[position]
        adversary[column] = intervals.cell[intervals.chosen[position]] - layout.first_cell[column]
    for column, chance in enumerate(problem.chance):
        fractionality = chance * (1 - chance) + _LEAST_FRACTIONALITY
        merit = max(problem.worth[column], 0.0) * fractionality / lacking
        minimum.merit[column] = max(minimum.merit[column], merit)
    return lacking


@inlined
def _expect(minimum: MinimumSearch) -> None:
    """Set each column's `chance` between the knapsack's choice and an even share of the budget."""
    problem, total = minimum.problem, 0.0
    for column, cost in enumerate(problem.costs):
        total += cost * (problem.status[column] == UNDECIDED)
    even = min(problem.prices.room / total, 0.5)
    for column, status in enumerate(problem.status):
        chance = even + _TRUST * (problem.chance[column] - even)
        minimum.chance[column] = chance * (status == UNDECIDED)


@inlined
def _fix_by_reduced_cost(minimum: MinimumSearch, lacking: float) -> None:
    """Decide each column whose other side would raise the last bound by `lacking`."""
    problem, prices = minimum.problem, minimum.problem.prices
    for column, cost in enumerate(problem.costs):
        if problem.status[column] == UNDECIDED:
            worth, taken = problem.worth[column], problem.taken[column]
            if taken == 1 and worth - prices.following * cost >= lacking:
                _decide(minimum, column, signed(KEPT))
            elif taken == 0 and prices.last * cost - worth >= lacking:
                _decide(minimum, column, signed(FREE))

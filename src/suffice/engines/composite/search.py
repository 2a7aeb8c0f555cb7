"""Is there a row that meets a goal among some cells? Depth-first branch and bound decides it.

The kernels split regions on the trees' tests. They stop for `hunt` when they have a row, when a row
is too close to call, and when a column's own values must be split. They can resume after any stop.
"""

from typing import NamedTuple

import numpy as np

from suffice.engines.composite.candidates import (
    Candidate,
    ascend,
    cells_of_chosen,
    consider,
    judge_chosen,
    margin_of_chosen,
    new_candidate,
    oscillate,
    prepare,
    undo_spare_changes,
)
from suffice.engines.composite.formula import (
    DOUBTFUL,
    MET,
    MISSED,
    linearise,
    move_to_boundary,
    propagate,
    span_sums,
)
from suffice.engines.composite.relaxation import (
    FINDING,
    HIGHEST_PRICE,
    NEAREST,
    Problem,
    Relaxation,
    is_affordable,
    new_relaxation,
    of_chosen,
    restrict,
    solve,
    span_channels,
    span_term,
    take_step,
    weigh,
)
from suffice.engines.trees.budget import DISTANCE, SIZE, close_costly_cells, would_count
from suffice.engines.trees.deletion import rank_columns
from suffice.engines.trees.lagrangian import (
    keep_choice,
    load_multipliers,
    restore_choice,
    save_multipliers,
)
from suffice.engines.trees.layout import NO_TEST, Record, SplitLayout, record, signed
from suffice.engines.trees.region import (
    LEFT,
    Subgrid,
    close_cell,
    keep_side,
    refresh_sides,
    undo,
)
from suffice.engines.trees.search import (
    FOUND,
    NONE,
    SEARCHING,
    WORK_PER_REGION,
    fix_by_reduced_cost,
    pick_split,
)
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.jit import borrowing, by_reference, inlined, kernel

STUCK = 3
"""No test helps in the present region. Its `column`, if it has one, must be split by value."""
NO_COLUMN = -1

_LINE_ROUNDS, _SUM_ROUNDS = (10, 30), (7, 15)
"""Subgradient steps, without and with a limit on distance. With one, later regions get half."""
_LINE_RATE, _SUM_RATE = 1.6, 0.8
_SLOWING = 0.7, 0.85
_PRICE_HALVINGS = 40
_FIRM = 1e6
"""The weight of a choice at the best price, beside those on the way to it."""
_TIE_BREAK = 1e-3
_LEAST_SLOP = 2.0**12
"""Less than this is not worth a split while there are tests left."""
_STATE = record(
    depth=np.int64,
    floor=np.int64,
    work=np.int64,
    visits=np.int64,
    done=np.bool_,
    column=np.int64,
    value=np.float64,
    upper=np.float64,
)


@by_reference
class Search(NamedTuple):
    joint: Relaxation
    """Of the goal's line."""
    part: Relaxation
    """Of one sum after another."""
    candidate: Candidate
    prices: Floats
    """For warm starts: for each sum and then for the line, the last price of a unit of resource."""
    least: Floats
    most: Floats
    """For each channel."""
    pending: Ints
    """The stack of branches still to explore: a trail length, a test and its side."""
    state: Record
    """It backtracks no further than `floor`, and at once if the present region is `done`.
    `value` is the most promising of `column`, and `upper` what the root showed of the first top."""


def new_search(problem: Problem, gap: float) -> Search:
    members, n_channels = problem.members, len(problem.points.sizes)
    n_limited = len(problem.budget.saved) * (problem.purpose == NEAREST)
    least, most = np.empty((2, n_channels))
    return Search(
        joint=new_relaxation(members, n_channels, n_limited),
        part=new_relaxation(members, n_channels, n_limited),
        candidate=new_candidate(problem, gap),
        prices=np.zeros((len(problem.formula.mix) + 1, n_limited)),
        least=least,
        most=most,
        pending=np.empty((len(members.layout.test_column), 3), dtype=np.int64),
        state=_STATE.copy(),
    )


@borrowing
def keep_cells(layout: SplitLayout, region: Subgrid, trail_length: int, cells: Bools) -> None:
    """Backtrack to a trail length, and then close all but these cells."""
    undo(layout, region, trail_length)
    for cell in range(len(cells)):
        if not cells[cell]:
            close_cell(region, layout.cell_column[cell], cell)


@borrowing
def advance(problem: Problem, search: Search, until: int) -> int:
    """Resume until the work reaches `until`. After `FOUND` or `STUCK`, it is in the same region."""
    layout, region = problem.members.layout, problem.region
    state, pending = search.state, search.pending
    while state.work < until:
        if state.done:
            if state.depth == state.floor:
                return NONE
            state.depth, state.done = state.depth - 1, False
            undo(layout, region, pending[state.depth, 0])
            keep_side(layout, region, pending[state.depth, 1], pending[state.depth, 2])
        search.candidate.state.verdict, search.candidate.state.passes = MISSED, 0
        status, test, side = _visit(problem, search)
        size = search.joint.restricted.size
        passes = search.candidate.state.passes * (2 * size.forks + size.roots)
        state.work += 4 * size.visited + passes + len(region.open) + WORK_PER_REGION
        state.visits += 1
        if status in (FOUND, STUCK):
            return status
        state.done = status == NONE
        if test != NO_TEST:
            pending[state.depth, 0] = region.state.trail_length
            pending[state.depth, 1], pending[state.depth, 2] = test, 1 - side
            state.depth += 1
            keep_side(layout, region, test, side)
    return SEARCHING


@inlined
def _visit(problem: Problem, search: Search) -> tuple[int, int, int]:
    """Bound the present region. Gives its status and, if it stays open, a branch to try first."""
    joint, candidate, slack = search.joint, search.candidate, 0.0
    if not _enter(problem, search):
        return NONE, NO_TEST, LEFT
    if not consider(problem, joint, candidate) or problem.purpose != FINDING:
        _draw_line(problem, joint)
        if problem.purpose == NEAREST:
            oscillate(problem, joint, candidate, search.state.depth == 0)
        else:
            ascend(problem, joint, candidate)
    if candidate.state.verdict != MET:
        cells_of_chosen(problem, joint, problem.start)
        if len(problem.formula.mix) > 1:
            if not _bound_sums(problem, search):
                return NONE, NO_TEST, LEFT
            # A line parts the region from the goal best if it touches the goal's boundary.
            move_to_boundary(problem.formula, problem.ranges)
            _draw_line(problem, joint)
        slack = _lower(problem, search, joint, len(problem.formula.mix))
    if candidate.state.verdict != MET:
        return (NONE, NO_TEST, LEFT) if slack < 0 else _branch(problem, search, slack)
    if problem.purpose == FINDING:
        undo_spare_changes(problem, joint, candidate)
    for column in range(len(problem.start)):
        problem.start[column] = candidate.cells[column]
    return FOUND, NO_TEST, LEFT


@kernel
def _enter(problem: Problem, search: Search) -> bool:
    """Restrict the trees to the region, and give each step an interval. False if it is empty."""
    layout, formula, ranges = problem.members.layout, problem.formula, problem.ranges
    joint, budget = search.joint, problem.budget
    if problem.purpose == NEAREST:
        if not close_costly_cells(layout, problem.region, budget):
            return False
        for column in range(len(problem.counted)):
            counts = would_count(budget, column)
            problem.counted[column] = counts * budget.costs.part[column] / budget.room[SIZE]
    refresh_sides(layout, problem.region)
    for channel in range(len(joint.weights)):
        joint.weights[channel] = 0.0
        for step in range(len(formula.mix)):
            joint.weights[channel] += abs(formula.mix[step, channel])
    restrict(problem, joint)
    prepare(joint, search.candidate)
    if not span_channels(problem, joint, search.least, search.most):
        return False
    span_sums(formula, ranges, search.least, search.most, ranges.low, ranges.high)
    return _narrowed(problem, search)


@inlined
def _narrowed(problem: Problem, search: Search) -> bool:
    is_open = propagate(problem.formula, problem.ranges)
    if search.state.visits == 0:
        search.state.upper = problem.ranges.high[problem.formula.tops[0]]
    return is_open


@kernel
def _draw_line(problem: Problem, joint: Relaxation) -> None:
    formula, level = problem.formula, linearise(problem.formula, problem.ranges)
    for channel in range(len(joint.weights)):
        joint.weights[channel] = 0.0
        for step in range(len(formula.mix)):
            joint.weights[channel] += problem.ranges.factor[step] * formula.mix[step, channel]
    weigh(problem, joint, level)


@kernel
def _bound_sums(problem: Problem, search: Search) -> bool:
    """Bound each sum alone, on the side that the line favours. False if the region is empty."""
    formula, ranges, part = problem.formula, problem.ranges, search.part
    for step in range(len(formula.mix)):
        side, error = np.sign(ranges.factor[step]), ranges.errors[step]
        if side == 0 or ranges.high[step] - ranges.low[step] <= 4 * error:
            continue
        for channel in range(len(part.weights)):
            part.weights[channel] = side * formula.mix[step, channel]
        restrict(problem, part)
        shift = side * formula.constant[step] + error
        weigh(problem, part, side * (ranges.low[step] if side > 0 else ranges.high[step]) - shift)
        slack = _lower(problem, search, part, step)
        end = side * ((part.state.lowest + 1) / part.state.scale + shift)
        if side > 0:
            ranges.high[step] = min(ranges.high[step], end)
        else:
            ranges.low[step] = max(ranges.low[step], end)
        if slack < 0 or not _narrowed(problem, search):
            return False
    return True


@kernel
def _lower(problem: Problem, search: Search, relaxation: Relaxation, step: int) -> float:
    """Lower the bound on a sum or, if `step` is past the sums, on the line.

    Gives the slack: by how much the last bound exceeds the margin needed.
    """
    restricted, options, state = relaxation.restricted, relaxation.intervals, relaxation.state
    room, budgeted = problem.budget.room, int(problem.purpose == NEAREST)
    state.is_line, state.lowest = step == len(problem.formula.mix), np.inf
    state.rights = load_multipliers(restricted, options, relaxation.dual)
    for resource in range(len(relaxation.price)):
        price = search.prices[step, resource] * room[resource]
        relaxation.price[resource], relaxation.direction[resource] = min(price, HIGHEST_PRICE), 0.0
    keep_choice(options, relaxation.dual)
    state.best = margin_of_chosen(relaxation) if is_affordable(relaxation) else -np.inf
    rounds = (_LINE_ROUNDS if state.is_line else _SUM_ROUNDS)[budgeted]
    rounds //= 2 if budgeted and search.state.depth else 1
    rate = _LINE_RATE if state.is_line else _SUM_RATE
    for turn in range(1, rounds + 1):
        lowest = state.lowest
        is_open = _round(problem, search, relaxation, float(turn))
        if not is_open or turn == rounds:
            break
        rate *= _SLOWING[budgeted] if state.bound >= lowest else 1.0
        take_step(problem, relaxation, rate * (state.bound - max(restricted.size.need, state.best)))
    if is_open and budgeted and restricted.size.forks == 0:
        _bisect_price(problem, search, relaxation)
    save_multipliers(restricted, relaxation.dual)
    for resource in range(len(relaxation.price)):
        search.prices[step, resource] = relaxation.price[resource] / room[resource]
    return float(state.bound - restricted.size.need)


@kernel
def _round(problem: Problem, search: Search, relaxation: Relaxation, weight: float) -> bool:
    """Solve the relaxation at the present multipliers. False if there is no point in going on."""
    state, need = relaxation.state, relaxation.restricted.size.need
    state.bound, margin = solve(relaxation, weight)
    state.lowest = min(state.lowest, state.bound)
    search.candidate.state.passes += 3 if state.is_line else 1
    if is_affordable(relaxation):
        if margin > state.best:
            state.best = margin
            keep_choice(relaxation.intervals, relaxation.dual)
        if state.is_line and margin >= need and consider(problem, relaxation, search.candidate):
            return False
    return bool(state.bound >= need and state.bound > state.best)


@kernel
def _bisect_price(problem: Problem, search: Search, relaxation: Relaxation) -> None:
    """With no tree left to relax, the best price of distance can be had as closely as reals need.

    It ends on the choices to either side of that price, which differ in the column to split.
    """
    cheap, dear = 0.0, HIGHEST_PRICE
    for left in range(_PRICE_HALVINGS + 1, -1, -1):
        price = relaxation.price[DISTANCE] = (cheap + dear) / 2 if left > 1 else (cheap, dear)[left]
        if not _round(problem, search, relaxation, 0.0 if left > 1 else _FIRM):
            return
        if left > 1 and of_chosen(relaxation.intervals, relaxation.share[DISTANCE]) > 1:
            cheap = price
        elif left > 1:
            dear = price


@kernel
def _branch(problem: Problem, search: Search, slack: float) -> tuple[int, int, int]:
    layout, region, joint = problem.members.layout, problem.region, search.joint
    restricted, options, dual = joint.restricted, joint.intervals, joint.dual
    if restricted.size.forks == 0 or 2 * of_chosen(options, joint.slop) > slack + _LEAST_SLOP:
        _pick_column(problem, search)
        if search.state.column != NO_COLUMN:
            return STUCK, NO_TEST, LEFT
    if restricted.size.forks == 0:
        return (STUCK if search.candidate.state.verdict == DOUBTFUL else NONE), NO_TEST, LEFT
    _share_credits(joint)
    if not fix_by_reduced_cost(layout, region, restricted, options, dual, joint.scratch, slack):
        return NONE, NO_TEST, LEFT
    restore_choice(options, dual)
    cells_of_chosen(problem, joint, problem.start)
    refresh_sides(layout, region)
    joint.scratch.stake[NO_TEST] = joint.scratch.leftward[NO_TEST] = 0.0
    test, side = pick_split(region, restricted, options, dual, joint.scratch)
    return SEARCHING, test, side


@inlined
def _share_credits(joint: Relaxation) -> None:
    """Give each option the best credit of its interval, which stands while any of them does."""
    options, credit = joint.intervals, joint.dual.credit
    count = signed(options.first[options.size.columns])
    for option in range(1, count):
        if options.test[option] == NO_TEST and options.top[option] == options.top[option - 1]:
            credit[option] = max(credit[option], credit[option - 1])
    for option in range(count - 1, 0, -1):
        if options.test[option] == NO_TEST and options.top[option] == options.top[option - 1]:
            credit[option - 1] = credit[option]


@kernel
def _pick_column(problem: Problem, search: Search) -> None:
    """Of the columns whose terms still vary, the one whose relaxation is furthest from a row.

    That is by its slop, and by how its gain varied with the prices or, if there are none, by how
    much more each channel could have had alone.
    """
    joint, state, most = search.joint, search.state, 0.0
    options, visits = joint.intervals, joint.dual.visits
    state.column = NO_COLUMN
    for position in range(options.size.columns):
        chosen, width, alone = options.chosen[position], 0.0, 0.0
        for k in range(joint.terms.shape[1] * joint.state.with_terms):
            low, high = span_term(joint, position, k)
            channel = problem.members.first_term + k
            weight = joint.weights[channel] * joint.state.scale
            alone += max(weight * low, weight * high) - weight * joint.terms[chosen, k]
            width += (high - low) * (abs(weight) + _TIE_BREAK)
        varied = total = 0.0
        for option in range(options.first[position], options.first[position + 1]):
            varied += visits[option] * abs(joint.gain[option] - joint.gain[chosen])
            total += visits[option]
        merit = varied / total if problem.purpose == NEAREST else alone
        merit = joint.slop[chosen] + (merit + _TIE_BREAK * width) * (
            joint.restricted.size.forks == 0
        )
        if width > 0 and merit > most:
            state.column, most = options.column[position], merit
            state.value = problem.points.value[options.cell[chosen], joint.end[chosen]]


@borrowing
def weigh_columns(
    problem: Problem, search: Search, free: Bools, direct: Floats, impact: Floats
) -> None:
    """How much freeing each column helps the goal, from the row of the preferred cells.

    `rank_columns` estimates it on the goal's line. `direct` starts as zeros.
    """
    joint, candidate, options = search.joint, search.candidate, search.joint.intervals
    if not _enter(problem, search):
        return
    judge_chosen(problem, joint, candidate)
    _draw_line(problem, joint)
    rise = move_to_boundary(problem.formula, problem.ranges) * joint.state.scale
    joint.restricted.size.need = margin_of_chosen(joint) - of_chosen(options, joint.gain) + rise
    for position in range(options.size.columns):
        for option in range(options.first[position], options.first[position + 1]):
            gain = options.barred[option] - joint.gain[options.chosen[position]]
            direct[options.column[position]] = max(direct[options.column[position]], gain)
    rank_columns(problem.members.layout, joint, free, direct, impact)  # type: ignore[arg-type]

"""The rows that a search tries: how one is judged, and the local searches that propose them."""

from typing import NamedTuple

import numpy as np

from suffice.engines.composite.formula import MET, MISSED, judge, lacking
from suffice.engines.composite.members import NEAR
from suffice.engines.composite.relaxation import (
    FINDING,
    GREATEST,
    NEAREST,
    Problem,
    Relaxation,
    beyond_nearest,
    of_chosen,
)
from suffice.engines.trees.budget import DISTANCE, SIZE, cheapest_cell, spending, would_count
from suffice.engines.trees.closest import best_move
from suffice.engines.trees.lagrangian import (
    chosen_margin,
    keep_choice,
    move_columns,
    restore_choice,
    weigh_moves,
)
from suffice.engines.trees.layout import Indices, Record, indices, record, signed, unsigned
from suffice.engines.trees.region import choose
from suffice.runtime.arrays import Floats, Int32s
from suffice.runtime.jit import by_reference, inlined, kernel

_MOST_ASCENTS = 24
_GOOD_SHARE = 0.3
_FIRST_PATIENCE, _LATER_PATIENCE = 20, 4
"""How many consecutive moves may fail to give a nearer row."""
_FORKS_PASSED = 2_000_000
"""Huge models get fewer moves."""
_STATE = record(verdict=np.int64, distance=np.float64, gap=np.float64, passes=np.int64)


@by_reference
class Candidate(NamedTuple):
    """The best row that a visit to a region has come upon, and the room to judge others."""

    cells: Int32s
    """For each column, as is the next: a cell within it."""
    ends: Int32s
    """Which point of that cell."""
    trial: Int32s
    channels: Floats
    reached: Indices
    """For each slot, the node under it at which the chosen options arrive."""
    state: Record
    """The row's `verdict` and `distance`. The next must be better by the share `gap`."""


def new_candidate(problem: Problem, gap: float) -> Candidate:
    cells, ends, trial = np.empty((3, len(problem.start)), dtype=np.int32)
    channels, state = np.empty(len(problem.points.sizes)), _STATE.copy()
    state["gap"] = gap
    return Candidate(cells, ends, trial, channels, indices(len(problem.region.dead)), state)


@kernel
def prepare(joint: Relaxation, candidate: Candidate) -> None:
    """For a relaxation of all the goal's channels that has just been restricted."""
    restricted = joint.restricted
    for leaf in range(restricted.size.leaves):
        candidate.reached[restricted.leaf_slot[leaf]] = restricted.leaf_node[leaf]


@kernel
def judge_chosen(problem: Problem, joint: Relaxation, candidate: Candidate) -> int:
    """Whether the chosen options meet the goal itself, and not just its line."""
    members, restricted, options = problem.members, joint.restricted, joint.intervals
    reached, channels, n_roots = candidate.reached, candidate.channels, restricted.size.roots
    candidate.state.passes += 1
    for back in range(restricted.size.forks):
        fork = unsigned(restricted.size.forks - 1 - back)
        right = options.left[restricted.test[fork]] == 0
        reached[restricted.slot[fork]] = reached[n_roots + 2 * fork + right]
    for channel in range(len(channels)):
        channels[channel] = 0.0
    for root in range(n_roots):
        node = reached[root]
        if problem.region.dead[node]:
            return MISSED
        for k in range(members.values.shape[1]):
            channels[min(members.channel[node] + k, len(channels) - 1)] += members.values[node, k]
    for position in range(options.size.columns):
        for k in range(joint.terms.shape[1]):
            channels[members.first_term + k] += joint.terms[options.chosen[position], k]
    return judge(problem.formula, problem.ranges, channels)


@kernel
def consider(problem: Problem, joint: Relaxation, candidate: Candidate) -> bool:
    """Judge the chosen options, and keep them if they are better. True if they meet the goal.

    A search for the best row then asks for more than they have.
    """
    verdict, state, ranges = (
        judge_chosen(problem, joint, candidate),
        candidate.state,
        problem.ranges,
    )
    if problem.purpose == GREATEST and verdict != MISSED:
        verdict, height = MET, ranges.row_high[problem.formula.tops[0]]
        ranges.needed[0] = np.nextafter(height + state.gap * abs(height), np.inf)
    if verdict == MISSED or verdict < state.verdict:
        return False
    distance = _place(problem, joint, candidate.trial)
    if problem.purpose == NEAREST:
        if distance >= problem.budget.state.limit:
            return False
        if verdict == MET:
            problem.budget.state.limit = distance * (1 - state.gap)
    state.verdict, state.distance = verdict, distance
    for column in range(len(candidate.cells)):
        candidate.cells[column], candidate.ends[column] = candidate.trial[column], NEAR
    options = joint.intervals
    for position in range(options.size.columns):
        candidate.ends[options.column[position]] = joint.end[options.chosen[position]]
    return verdict == MET


@kernel
def _place(problem: Problem, joint: Relaxation, cells: Int32s) -> float:
    """The cheapest cells that have the chosen options, and their distance if it counts."""
    layout, budget, options = problem.members.layout, problem.budget, joint.intervals
    for column in range(len(cells)):
        first, end = signed(layout.first_cell[column]), signed(layout.first_cell[column + 1])
        cells[column] = cheapest_cell(problem.region, budget.costs, column, first, end) - first
    cells_of_chosen(problem, joint, cells)
    if problem.purpose != NEAREST:
        return 0.0
    distance, spare = spending(layout, budget, cells)
    for position in range(options.size.columns):
        column, option = signed(options.column[position]), options.chosen[position]
        if joint.end[option] != NEAR:
            cell, end = signed(options.cell[option]), signed(joint.end[option])
            distance += beyond_nearest(problem, column, cell, end)
            if would_count(budget, column):
                budget.changed[budget.costs.owner[column]] = True
                spare -= 1
    return distance if spare >= 0 else np.inf


@kernel
def cells_of_chosen(problem: Problem, joint: Relaxation, cells: Int32s) -> None:
    options = joint.intervals
    for position in range(options.size.columns):
        column = options.column[position]
        cell = options.cell[options.chosen[position]]
        cells[column] = cell - problem.members.layout.first_cell[column]


@inlined
def margin_of_chosen(relaxation: Relaxation) -> float:
    options = relaxation.intervals
    margin = chosen_margin(relaxation.restricted, options, relaxation.dual)
    return margin + of_chosen(options, relaxation.gain)


@kernel
def ascend(problem: Problem, joint: Relaxation, candidate: Candidate) -> None:
    """Coordinate ascent on the line, as `trees.lagrangian.local_search`. It judges the summit."""
    restricted, options, dual = joint.restricted, joint.intervals, joint.dual
    margin = margin_of_chosen(joint)
    for _ in range(_MOST_ASCENTS):
        promising = problem.purpose == FINDING and margin >= restricted.size.need
        if promising and consider(problem, joint, candidate):
            return
        keep_choice(options, dual)
        gain = weigh_moves(restricted, options, dual)
        candidate.state.passes += 2
        if not gain > 0:
            break
        moved, reached = move_columns(options, dual, _GOOD_SHARE * gain), margin_of_chosen(joint)
        if reached <= margin and moved > 1:
            restore_choice(options, dual)
            move_columns(options, dual, gain)
            reached = margin_of_chosen(joint)
        if reached <= margin:
            restore_choice(options, dual)
            break
        margin = reached
    consider(problem, joint, candidate)


@kernel
def oscillate(problem: Problem, joint: Relaxation, candidate: Candidate, first: bool) -> None:
    """Local search across the boundary of the budget, as in `trees.closest`."""
    restricted, options, budget = joint.restricted, joint.intervals, problem.budget
    patience = _FIRST_PATIENCE if first else _LATER_PATIENCE
    most = _LATER_PATIENCE + _FORKS_PASSED // (restricted.size.forks + 1)
    spent, moves, last_found, position = budget.state.limit - budget.room[DISTANCE], 0, 0, -1
    while True:
        if consider(problem, joint, candidate):
            last_found = moves
        if moves == min(last_found + patience, most):
            return
        margin = margin_of_chosen(joint)
        short = lacking(problem.formula, problem.ranges) * joint.state.scale
        short = max(short, restricted.size.need - margin)
        weigh_moves(restricted, options, joint.dual)
        candidate.state.passes += 2
        too_many = of_chosen(options, joint.share[SIZE]) > 1
        distance = spent + of_chosen(options, joint.share[DISTANCE]) * budget.room[DISTANCE]
        share, saving = joint.share[SIZE if too_many else DISTANCE], distance >= budget.state.limit
        position, to = best_move(options, joint.dual, share, short, saving or too_many, position)
        if position < 0:
            return
        choose(options, position, to)
        moves += 1


@kernel
def undo_spare_changes(problem: Problem, joint: Relaxation, candidate: Candidate) -> None:
    """Each column in turn goes back to its own value, if the chosen options still meet the goal."""
    options, own = joint.intervals, problem.budget.costs.own
    for position in range(options.size.columns):
        chosen = signed(options.chosen[position])
        for option in range(options.first[position], options.first[position + 1]):
            is_own = options.cell[option] == own[options.column[position]]
            if is_own and option != chosen and options.barred[option] > -np.inf:
                choose(options, position, option)
                if judge_chosen(problem, joint, candidate) != MET:
                    choose(options, position, chosen)
                break
    consider(problem, joint, candidate)

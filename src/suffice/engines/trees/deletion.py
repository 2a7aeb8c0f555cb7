"""A minimal sufficient reason by deletion: free one column after another while no row differs.

Each trial is one call of the branch and bound, warm-started from the last. After a streak of freed
columns, several are tried at once. `weigh_columns` chooses the order, and `minimise` does the
converse job for a counterexample.
"""

from typing import NamedTuple

import numpy as np

from suffice.engines.trees.layout import Record, SplitLayout, record, signed, unsigned
from suffice.engines.trees.region import (
    Subgrid,
    list_intervals,
    refresh_sides,
    restrict_trees,
    undo,
)
from suffice.engines.trees.search import FOUND, NONE, SEARCHING, Model, Search, advance
from suffice.models.splits import LEAF
from suffice.models.trees import Nodes, goes_left
from suffice.models.vote import Vote, settle
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import borrowing, by_reference, inlined, kernel

WAITING, FREED, NEEDED = 0, 1, 2
_WITNESSES_PER_CALL = 64
_GLANCE = 8
_STREAK_PER_COLUMN = 3
_THRIFT, _LEAST_BUDGET = 4, 1_000_000
"""After a column is put off, the next gets less work: it matters more, so it is seldom easier."""
_STATE = record(
    position=np.int64,
    block=np.int64,
    budget=np.int64,
    limit=np.int64,
    streak=np.int64,
    found=np.int64,
)

_ROUNDS = 6
_RATE = 0.6
_BISECTIONS = 7
_FORKS_PASSED = 500_000
"""Huge models get fewer rounds, or choosing the order would cost more than the search."""


@by_reference
class Deletion(NamedTuple):
    origin: Int32s
    """The row's cell within each column."""
    domain: Bools
    """The cells that a free column ranges over."""
    verdict: Ints
    """For each column."""
    order: Ints
    """The columns to try."""
    witnesses: Int32s
    """The cells of the counterexamples that the last call found."""
    state: Record
    """The `block` of columns from `position` is on trial until the work reaches `limit`.

    A column whose trial takes more work than `budget` is left `WAITING`, for a later pass.
    """


def new_deletion(
    origin: Int32s, domain: Bools, verdict: Ints, order: Ints, budget: int
) -> Deletion:
    witnesses = np.empty((_WITNESSES_PER_CALL, len(origin)), dtype=np.int32)
    state = _STATE.copy()
    state["budget"] = budget
    return Deletion(origin, domain, verdict, order, witnesses, state)


@borrowing
def delete(model: Model, search: Search, deletion: Deletion, until: int) -> None:
    """Go on until all columns are tried, `until` work is done or `witnesses` is full."""
    layout, region, state = model.layout, search.region, deletion.state
    state.found = 0
    while state.position < len(deletion.order) and state.found < len(deletion.witnesses):
        status = NONE
        if state.block or _begin_trial(layout, search, deletion):
            status = advance(model, search, min(until, state.limit))
        if status == SEARCHING and search.state.work < state.limit:
            return
        undo(layout, region, signed(0))
        _open_block(layout, region, deletion, True, status == NONE)
        _end_trial(search, deletion, status)


@inlined
def _begin_trial(layout: SplitLayout, search: Search, deletion: Deletion) -> bool:
    """Free the next column or, after a streak of freed ones, several. False if they cannot vary."""
    state = deletion.state
    untried = len(deletion.order) - state.position
    state.block = max(1, min(state.streak // _STREAK_PER_COLUMN, untried))
    # A block of columns gets little work for each rival; if that is not enough, fewer are tried.
    glance = len(search.rivals) * _GLANCE * search.restricted.size.visited
    state.limit = search.state.work + (state.budget if state.block == 1 else glance + 1)
    search.state.turn = search.state.depth = 0
    # A counterexample must change a lone column, since there is none while it is kept.
    return _open_block(layout, search.region, deletion, state.block > 1, True)


@inlined
def _end_trial(search: Search, deletion: Deletion, status: int) -> None:
    state = deletion.state
    if status == NONE:
        for position in range(state.position, state.position + state.block):
            deletion.verdict[deletion.order[position]] = FREED
    elif status == FOUND and state.block == 1:
        deletion.verdict[deletion.order[state.position]] = NEEDED
        for column in range(len(search.point)):
            deletion.witnesses[state.found, column] = search.point[column]
        state.found += 1
    elif state.block == 1:
        state.budget = max(state.budget // _THRIFT, min(state.budget, _LEAST_BUDGET))
    if status == NONE or state.block == 1:
        state.position += state.block
    state.streak = state.streak + state.block if status == NONE else state.block
    state.block = 0


@kernel
def _open_block(
    layout: SplitLayout, region: Subgrid, deletion: Deletion, own: bool, others: bool
) -> bool:
    """Open the row's own cells, the domain's others, or both. False if that opens none."""
    any_open, start = False, deletion.state.position
    for position in range(start, start + deletion.state.block):
        column = deletion.order[position]
        origin = layout.first_cell[column] + deletion.origin[column]
        for cell in range(layout.first_cell[column], layout.first_cell[column + 1]):
            region.open[cell] = own if cell == origin else others and deletion.domain[cell]
            any_open |= region.open[cell]
        region.stale[column] = True
    return any_open


@borrowing
def weigh_columns(
    model: Model,
    search: Search,
    rival: int,
    origin: Int32s,
    free: Bools,
    direct: Floats,
    impact: Floats,
) -> None:
    """`rank_columns` for one rival, in the search's region and around the row at `origin`."""
    layout, region, restricted = model.layout, search.region, search.restricted
    refresh_sides(layout, region)
    restrict_trees(layout, model.scaled, region, restricted, rival, search.state.opponent)
    list_intervals(layout, region, restricted, search.intervals, origin)
    rank_columns(layout, search, free, direct, impact)


@kernel
def rank_columns(
    layout: SplitLayout, search: Search, free: Bools, direct: Floats, impact: Floats
) -> None:
    """Estimate how much freeing each column helps a rival, so that the weakest are freed first.

    Suppose that each column is free with some probability, and that a tree takes the better branch
    at a free column. The rival's expected margin is then smooth in those probabilities, and its
    partial derivative is a column's `impact`. A few rounds move the probabilities towards freeing
    as many columns as the margin allows, so that the derivatives are those near a small reason. An
    impact of 1 is about the most that a freed column can have. `direct` is what each adds to the
    margin outside the trees.
    """
    restricted = search.restricted
    chance, affordable = search.scratch.chance, 1.0
    for column in range(len(free)):
        chance[column] = 1.0 if free[column] else 0.5
    for _ in range(max(1, min(_ROUNDS, _FORKS_PASSED // (restricted.size.forks + 1)))):
        allowance = restricted.size.need - _slopes(layout, search, chance, impact)
        for column in range(len(free)):
            impact[column] *= not free[column]
            allowance += chance[column] * impact[column]
            impact[column] += direct[column] * (not free[column])
        affordable = _affordable(impact, allowance)
        for column in range(len(free)):
            chance[column] += _RATE * (_chance(impact[column], affordable) - chance[column])
    for column in range(len(free)):
        impact[column] /= affordable


@kernel
def _chance(impact: float, affordable: float) -> float:
    return 1 / (1 + (impact / affordable) ** 3)


@kernel
def _affordable(impact: Floats, allowance: float) -> float:
    """The level of impact below which the columns together use up the allowance, by bisection."""
    high = 1.0
    for value in impact:
        high = max(high, value)
    low = high / 256
    for _ in range(_BISECTIONS):
        middle, spent = np.sqrt(low * high), 0.0
        for value in impact:
            spent += value * (value < middle)
        low, high = (middle, high) if spent <= allowance else (low, middle)
    return high


@kernel
def _slopes(layout: SplitLayout, search: Search, chance: Floats, impact: Floats) -> float:
    """Set `impact` to the gradient of the expected margin, and return that margin."""
    restricted, intervals = search.restricted, search.intervals
    value, flow, n_roots = search.scratch.expected, search.dual.flow, restricted.size.roots
    for slot in range(n_roots + 2 * restricted.size.forks):
        value[slot], flow[slot] = restricted.margin[slot], 1.0
    for column in range(len(impact)):
        impact[column] = 0.0
    for back in range(restricted.size.forks):
        fork = unsigned(restricted.size.forks - 1 - back)
        test, left = restricted.test[fork], n_roots + 2 * fork
        right = intervals.left[test] == 0
        own, other = value[left + right], value[left + (not right)]
        gain = max(other - own, 0.0)
        value[restricted.slot[fork]] = own + chance[layout.test_column[test]] * gain
    for fork in range(restricted.size.forks):
        test, left = restricted.test[fork], n_roots + 2 * fork
        right, column = intervals.left[test] == 0, layout.test_column[test]
        gain = value[left + (not right)] - value[left + right]
        arriving = flow[restricted.slot[fork]]
        leaving = arriving * chance[column] * (gain > 0)
        flow[left + right], flow[left + (not right)] = arriving - leaving, leaving
        impact[column] += arriving * max(gain, 0.0)
    margin = 0.0
    for root in range(n_roots):
        margin += value[root]
    return margin


@kernel
def minimise(nodes: Nodes, vote: Vote, wanted: Bools, point: Int32s, origin: Int32s) -> None:
    """Undo the changes that a counterexample can do without.

    Each column of `point` in turn goes back to its cell in `origin`, if the class stays wanted.
    """
    n_trees, scores = len(nodes.roots), np.empty(len(vote.base))
    leaves, forks = np.empty(n_trees, dtype=np.int32), np.empty(n_trees, dtype=np.int64)
    new_leaves, new_forks = np.empty_like(leaves), np.empty_like(forks)
    for tree in range(n_trees):
        leaves[tree], forks[tree] = _walk(nodes, nodes.roots[tree], point, origin)
    for column in range(len(point)):
        before, point[column] = point[column], origin[column]
        if before == origin[column]:
            continue
        moved = False
        for tree in range(n_trees):
            new_leaves[tree], new_forks[tree] = leaves[tree], forks[tree]
            if forks[tree] >> (column & 63) & 1:
                new_leaves[tree], new_forks[tree] = _walk(nodes, nodes.roots[tree], point, origin)
                moved |= new_leaves[tree] != leaves[tree]
        if moved and not wanted[settle(vote, new_leaves, scores)]:
            point[column] = before
        else:
            leaves, new_leaves, forks, new_forks = new_leaves, leaves, new_forks, forks


@inlined
def _walk(nodes: Nodes, node: int, point: Int32s, origin: Int32s) -> tuple[int, int]:
    """The leaf reached, and a bit for each column (modulo 64) at which `origin` leaves the path."""
    forks = 0
    while nodes.column[node] != LEAF:
        column = nodes.column[node]
        left = goes_left(nodes, node, point[column])
        forks |= np.int64(left != goes_left(nodes, node, origin[column])) << (column & 63)
        node = nodes.left[node] if left else nodes.right[node]
    return node, forks

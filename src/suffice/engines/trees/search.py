"""Is there a row of a wanted class among some cells? Depth-first branch and bound decides it.

Each wanted class in turn is the *rival*, whose margin over an unwanted *opponent* is maximised. A
region is pruned if its Lagrangian bound is below the margin needed. Otherwise reduced-cost fixing
shrinks it, and it is split on one test.

Margins are rounded up, so a row that reaches the margin is only a candidate: `judge` classifies it
in the library's own arithmetic. The search can stop after any region and resume, which is how
deadlines take effect. All the other algorithms for ensembles are built on it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from suffice.engines.trees.lagrangian import Dual, bound_node, new_dual
from suffice.engines.trees.layout import (
    NO_TEST,
    Record,
    ScaledVote,
    SplitLayout,
    layout_of,
    record,
    rivals_among,
    scaled_vote,
    signed,
)
from suffice.engines.trees.region import (
    BOTH,
    LEFT,
    RIGHT,
    Intervals,
    Restricted,
    Scratch,
    Subgrid,
    close_cell,
    declare_dead,
    keep_side,
    list_intervals,
    new_intervals,
    new_region,
    new_restricted,
    new_scratch,
    refresh_sides,
    restrict_trees,
    undo,
)
from suffice.models.outcome import Outcome
from suffice.models.trees import Nodes, Trees, leaf_reached
from suffice.models.vote import SOFTMAX, Vote, rounded, settle
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import borrowing, by_reference, inlined, kernel

_LEAST_FRACTIONALITY = 0.05

_DEAD, _MIXED = -1, -2

SEARCHING, FOUND, NONE = 0, 1, 2
WORK_PER_CALL = 2_000_000
"""Work is counted in tree nodes visited, which take a few nanoseconds each."""
WORK_PER_REGION = 100
_STATE = record(turn=np.int64, opponent=np.int64, depth=np.int64, work=np.int64)


@by_reference
class Model(NamedTuple):
    nodes: Nodes
    vote: Vote
    layout: SplitLayout
    scaled: ScaledVote
    n_classes: int


@by_reference
class Search(NamedTuple):
    """The state of one search."""

    region: Subgrid
    restricted: Restricted
    intervals: Intervals
    dual: Dual
    scratch: Scratch
    wanted: Bools
    """For each class."""
    rivals: Ints
    """The classes wanted, or as many as it takes to find a row of any."""
    point: Int32s
    """A cell within each column: the most promising row so far, and in the end the one found."""
    pending: Ints
    """The stack of branches still to explore: a trail length, a test and its side."""
    leaves: Int32s
    scores: Floats
    """Those of the point that was last classified."""
    state: Record


def model_of(trees: Trees) -> Model:
    layout = trees.shared(layout_of)
    return Model(trees.nodes, trees.vote, layout, scaled_vote(trees), trees.n_classes)


def new_search(model: Model, outcome: Outcome, cells: Bools, near: Int32s) -> Search:
    """A search among `cells`. Its first opponent is the class of the row nearest to `near`."""
    layout, intervals = model.layout, new_intervals(model.layout)
    wanted = outcome.met(np.arange(model.n_classes))
    rivals = rivals_among(model.scaled, model.vote.cuts, wanted)
    search = Search(
        region=new_region(layout, cells),
        restricted=new_restricted(layout),
        intervals=intervals,
        dual=new_dual(layout, intervals),
        scratch=new_scratch(layout),
        wanted=wanted,
        rivals=rivals,
        point=near.copy(),
        pending=np.empty((len(layout.test_column), 3), dtype=np.int64),
        leaves=np.empty(len(model.nodes.roots), dtype=np.int32),
        scores=np.empty(len(model.vote.base)),
        state=_STATE.copy(),
    )
    search.state["opponent"] = classify_open(
        model, cells, search.point, search.leaves, search.scores
    )
    if len(search.scores) > 1:
        rivals[:] = rivals[np.argsort(-search.scores[rivals], kind="stable")]
    return search


def restart(model: Model, search: Search, cells: Bools) -> None:
    """Search among other cells. Multipliers and the most promising row carry over."""
    region = search.region
    if region.state["trail_length"]:
        undo(model.layout, region, 0)
    region.stale[model.layout.cell_column[region.open != cells]] = True
    region.open[:] = cells
    search.state["turn"] = search.state["depth"] = 0


def root_cells(search: Search) -> Bools:
    """Those that were open before the search began to branch."""
    cells, trail = search.region.open.copy(), search.region.trail
    closed = trail[: search.region.state["trail_length"]]
    cells[closed[closed < len(cells)]] = True
    return cells


@contextmanager
def metered(search: Search, deadline: Deadline, work: int) -> Iterator[int]:
    """Gives the `until` of a kernel call that may do so much work, and charges for what it does."""
    before = int(search.state["work"])
    yield before + work
    deadline.spend(int(search.state["work"]) - before)


@borrowing
def advance(model: Model, search: Search, until: int) -> int:
    """Resume until there is an answer, which empties the trail, or the work reaches `until`."""
    state = search.state
    while state.turn < len(search.rivals):
        if state.work >= until:
            return SEARCHING
        status, test, side = _visit(model, search)
        if status == FOUND:
            undo(model.layout, search.region, signed(0))
            return FOUND
        next_region(model.layout, search, status, test, side)
    return NONE


@inlined
def next_region(layout: SplitLayout, search: Search, status: int, test: int, side: int) -> None:
    """Branch on a region that stays open. From any other, backtrack or go to the next rival."""
    region, state, pending = search.region, search.state, search.pending
    if status == SEARCHING:
        if test != NO_TEST:
            pending[state.depth, 0] = region.state.trail_length
            pending[state.depth, 1], pending[state.depth, 2] = test, 1 - side
            state.depth += 1
            keep_side(layout, region, test, side)
    elif state.depth:
        state.depth -= 1
        undo(layout, region, pending[state.depth, 0])
        keep_side(layout, region, pending[state.depth, 1], pending[state.depth, 2])
    else:
        undo(layout, region, signed(0))
        state.turn += 1


@inlined
def _visit(model: Model, search: Search) -> tuple[int, int, int]:
    """Bound the present region. Gives its status and, if it stays open, a branch to try first.

    With no test to branch on, the region has shrunk or the opponent has changed: visit it again.
    """
    layout, scaled, state = model.layout, model.scaled, search.state
    region, restricted, intervals = search.region, search.restricted, search.intervals
    dual = search.dual
    refresh_sides(layout, region)
    rival = search.rivals[state.turn]
    feasible = restrict_trees(layout, scaled, region, restricted, rival, state.opponent)
    state.work += 2 * restricted.size.visited + len(search.point) + WORK_PER_REGION
    if not feasible:
        return NONE, NO_TEST, LEFT
    list_intervals(layout, region, restricted, intervals, search.point)
    margin, slack, passes = bound_node(scaled, restricted, intervals, dual, state.depth == 0)
    state.work += passes * (2 * restricted.size.forks + restricted.size.roots)
    for position in range(intervals.size.columns):
        column = intervals.column[position]
        search.point[column] = intervals.cell[dual.kept[position]] - layout.first_cell[column]
    return conclude(model, search, margin >= restricted.size.need, slack)


@inlined
def conclude(model: Model, search: Search, found: bool, slack: float) -> tuple[int, int, int]:
    """End a visit: prune the region, judge the candidate that was `found` in it, or split it."""
    layout, region, restricted = model.layout, search.region, search.restricted
    intervals, dual, scratch = search.intervals, search.dual, search.scratch
    if slack < 0:
        return NONE, NO_TEST, LEFT
    if found:
        status, test = judge(model, search, search.rivals[search.state.turn])
        return status, test, LEFT
    if not fix_by_reduced_cost(layout, region, restricted, intervals, dual, scratch, slack):
        return NONE, NO_TEST, LEFT
    refresh_sides(layout, region)
    test, side = pick_split(region, restricted, intervals, dual, scratch)
    return SEARCHING, test, side


@kernel
def fix_by_reduced_cost(
    layout: SplitLayout,
    region: Subgrid,
    restricted: Restricted,
    intervals: Intervals,
    dual: Dual,
    scratch: Scratch,
    slack: float,
) -> bool:
    """Remove the intervals and branches whose reduced cost exceeds `slack`.

    False if that leaves the region empty.
    """
    _close_intervals(layout, region, intervals, dual, slack)
    spare, forced, n_roots = scratch.spare, scratch.forced, restricted.size.roots
    for root in range(n_roots):
        spare[root], forced[root] = slack, True
    for fork in range(restricted.size.forks):
        left, slot = n_roots + 2 * fork, restricted.slot[fork]
        for child in (left, left + 1):
            loss = dual.net[slot] - (dual.net[child] - dual.multiplier[child])
            spare[child], forced[child] = spare[slot] - loss, False
        if spare[slot] < 0 or min(spare[left], spare[left + 1]) >= 0:
            continue
        side = LEFT if spare[left] >= 0 else RIGHT
        if not forced[slot]:
            declare_dead(region, layout.children[2 * restricted.node[fork] + 1 - side])
        elif keep_side(layout, region, signed(restricted.test[fork]), side):
            forced[left + side] = True
        else:
            return False
    return True


@inlined
def _close_intervals(
    layout: SplitLayout, region: Subgrid, intervals: Intervals, dual: Dual, slack: float
) -> None:
    for position in range(intervals.size.columns):
        column, first = intervals.column[position], intervals.first[position]
        least = dual.credit[intervals.chosen[position]] - slack
        floor = layout.first_cell[column]
        for interval in range(intervals.first[position + 1] - 1, first - 1, -1):
            if dual.credit[interval] < least:
                for cell in range(floor, intervals.top[interval] + 1):
                    close_cell(region, column, cell)
            floor = intervals.top[interval] + 1


@kernel
def pick_split(
    region: Subgrid, restricted: Restricted, intervals: Intervals, dual: Dual, scratch: Scratch
) -> tuple[int, int]:
    """The test to branch on and the side to try first; `NO_TEST` if every test is decided.

    A test scores by its multipliers and by how fractional it is: how evenly the subgradient
    iterations divided between its sides. The column with the highest total is split at its best
    test.
    """
    stake, leftward = scratch.stake, scratch.leftward
    for fork in range(restricted.size.forks):
        stake[restricted.test[fork]] = leftward[restricted.test[fork]] = 0.0
    for fork in range(restricted.size.forks):
        left, test = restricted.size.roots + 2 * fork, restricted.test[fork]
        stake[test] += dual.multiplier[left] + dual.multiplier[left + 1] + 1
    split, side, most = NO_TEST, LEFT, 0.0
    for column in range(intervals.size.columns):
        first, end = intervals.first[column], intervals.first[column + 1]
        visits = dual.visits[first]
        for interval in range(end - 1, first, -1):
            visits += dual.visits[interval]
            below = visits - dual.visits[first]
            leftward[intervals.test[interval]] += intervals.sign[interval] * below
        total, best, best_score = 0.0, NO_TEST, 0.0
        for interval in range(first + 1, end):
            test = signed(intervals.test[interval])
            score = split_score(scratch, test, visits)
            total += score
            if score > best_score and region.sides[test] == BOTH:
                best, best_score = test, score
        if best != NO_TEST and total > most:
            split, most = best, total
            side = LEFT if 2 * leftward[best] > visits else RIGHT
    return split, side


@inlined
def split_score(scratch: Scratch, test: int, visits: float) -> float:
    share = scratch.leftward[test] / visits
    return float(scratch.stake[test] * (share * (1 - share) + _LEAST_FRACTIONALITY))


@inlined
def judge(model: Model, search: Search, rival: int) -> tuple[int, int]:
    """Classify a candidate exactly. Gives the region's status, and a test if it stays open."""
    vote, layout, region, opponent = model.vote, model.layout, search.region, search.state.opponent
    restricted = search.restricted
    winner = classify_open(model, region.open, search.point, search.leaves, search.scores)
    if search.wanted[winner]:
        return FOUND, NO_TEST
    # The rival lost by rounding, or to a third class, which is then the one to bound it against.
    search.state.opponent = winner
    if winner != opponent:
        return SEARCHING, signed(restricted.test[0]) if restricted.size.forks else NO_TEST
    test = _varying_test(vote, region, restricted, search.scratch.example)
    if test == NO_TEST and _softmax_may_tip(vote, search.leaves, rival, opponent):
        test = any_open_test(layout, region)
    return (NONE if test == NO_TEST else SEARCHING), test


@kernel
def classify_open(
    model: Model, is_open: Bools, point: Int32s, leaves: Int32s, scores: Floats
) -> int:
    """Move the point to the nearest open cells, and classify it."""
    first_cell = model.layout.first_cell
    for column in range(len(point)):
        first, size = first_cell[column], first_cell[column + 1] - first_cell[column]
        cell, distance = signed(point[column]), 0
        while not (0 <= cell < size and is_open[first + cell]):
            distance = -distance if distance > 0 else 1 - distance
            cell = point[column] + distance
        point[column] = cell
    return classify(model, point, leaves, scores)


@kernel
def classify(model: Model, point: Int32s, leaves: Int32s, scores: Floats) -> int:
    """The class of a point, in the library's arithmetic. `leaves` and `scores` are scratch."""
    nodes = model.nodes
    for tree in range(len(leaves)):
        leaves[tree] = leaf_reached(nodes, nodes.roots[tree], point)
    return settle(model.vote, leaves, scores)


@kernel
def _varying_test(vote: Vote, region: Subgrid, restricted: Restricted, example: Int32s) -> int:
    """To resolve a tie within rounding: the test of the highest fork whose leaves differ.

    `NO_TEST` if both scores are constant in the region.
    """
    values = vote.stages.values if len(vote.stages.ends) else vote.values
    for position in range(restricted.size.leaves):
        leaf = signed(restricted.leaf_node[position])
        example[restricted.leaf_slot[position]] = _DEAD if region.dead[leaf] else leaf
    test = NO_TEST
    for fork in range(restricted.size.forks - 1, -1, -1):
        left = restricted.size.roots + 2 * fork
        first, second = int(example[left]), int(example[left + 1])
        mixed = min(first, second) == _MIXED
        if min(first, second) >= 0:
            for k in range(values.shape[1]):
                mixed |= values[first, k] != values[second, k]
        example[restricted.slot[fork]] = _MIXED if mixed else max(first, second)
        if mixed:
            test = signed(restricted.test[fork])
    return test


@kernel
def _softmax_may_tip(vote: Vote, leaves: Int32s, rival: int, opponent: int) -> bool:
    """Whether two scores are so close that the other scores decide if they round alike."""
    if vote.rule != SOFTMAX:
        return False
    gap = abs(_score(vote, leaves, rival) - _score(vote, leaves, opponent))
    return gap < 2.0**-20 * vote.divisor and (gap > 0 or len(vote.stages.ends) > 0)


@kernel
def any_open_test(layout: SplitLayout, region: Subgrid) -> int:
    """A test that the region leaves undecided, on a path that it can reach; or `NO_TEST`."""
    for root in layout.roots:
        node = signed(root)
        while layout.test[node] != NO_TEST:
            sides = region.sides[layout.test[node]]
            if sides == BOTH:
                return signed(layout.test[node])
            node = signed(layout.children[2 * node + sides - 1])
    return NO_TEST


@kernel
def _score(vote: Vote, leaves: Int32s, score: int) -> float:
    total = vote.base[score]
    for tree in range(len(leaves)):
        if 0 <= score - vote.first_score[tree] < vote.values.shape[1]:
            value = vote.values[leaves[tree], score - vote.first_score[tree]]
            total = rounded(total + value, vote.float32)
    return float(total)

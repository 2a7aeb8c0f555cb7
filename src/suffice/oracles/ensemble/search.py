"""Depth-first branch and bound for a row of some classes; it can stop and resume at any region."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from suffice.models.trees import Nodes, Trees, leaf_reached
from suffice.models.vote import SOFTMAX, Vote, rounded, settle
from suffice.oracles.ensemble.branching import pick_split, rule_out
from suffice.oracles.ensemble.climbing import climb, keep_choice, restore_choice
from suffice.oracles.ensemble.layout import NO_TEST, Layout, Record, layout_of, record
from suffice.oracles.ensemble.margin import Margin, margin_of
from suffice.oracles.ensemble.prices import (
    Market,
    close_market,
    new_market,
    open_market,
    reprice,
    steer,
    trade,
)
from suffice.oracles.ensemble.region import (
    BOTH,
    LEFT,
    Region,
    new_region,
    refresh_sides,
    restrict,
    undo,
)
from suffice.oracles.ensemble.residual import (
    Options,
    Residual,
    gather,
    list_options,
    new_options,
    new_residual,
)
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import inlined, kernel

SEARCHING, FOUND, NONE = 0, 1, 2
WORK_PER_CALL = 4_000_000
"""In nodes passed, which take a few nanoseconds each."""
TUNE = np.array([30, 12, 0.7, 1.5, 0.7, 0.3, 1, 1, 1.0, 0.01, 0.5, 3, 0, 0, 0, 0, 0, 0, 0, 0.0])


class Model(NamedTuple):
    nodes: Nodes
    vote: Vote
    layout: Layout
    margin: Margin


class Search(NamedTuple):
    region: Region
    residual: Residual
    options: Options
    market: Market
    wanted: Bools
    """For each class."""
    point: Int32s
    """A cell within each column: the most promising row so far, and in the end the one found."""
    pending: Ints
    """The halves still to visit: a trail length, a test and its side."""
    leaves: Int32s
    scores: Floats
    state: Record
    tune: Floats


def model_of(trees: Trees) -> Model:
    return Model(trees.nodes, trees.vote, layout_of(trees), margin_of(trees))


def new_search(model: Model, wanted: Bools, point: Int32s) -> Search:
    layout, options = model.layout, new_options(model.layout)
    return Search(
        region=new_region(layout),
        residual=new_residual(layout),
        options=options,
        market=new_market(layout, options),
        wanted=wanted,
        point=point.copy(),
        pending=np.empty((len(layout.test_column), 3), dtype=np.int64),
        leaves=np.empty(len(model.nodes.roots), dtype=np.int32),
        scores=np.empty(len(model.vote.base)),
        state=record(
            rival=np.int64,
            opponent=np.int64,
            depth=np.int64,
            work=np.int64,
            regions=np.int64,
            rounds=np.int64,
        ),
        tune=TUNE,
    )


@inlined
def begin(state: Record) -> None:
    """Ask afresh about the present region, whose trail must be empty."""
    state.rival, state.depth = -1, 0


@kernel
def advance(model: Model, search: Search, until: int) -> int:
    """Search on until there is an answer, which empties the trail, or `until` work is done."""
    layout, region, state, pending = model.layout, search.region, search.state, search.pending
    outcome, test, side = NONE if state.rival < 0 else SEARCHING, 0, 0
    if state.rival < 0:
        state.opponent = _classify_point(model, search)
        if search.wanted[state.opponent]:
            return FOUND
    while True:
        if outcome == FOUND or (outcome == NONE and state.depth == 0):
            undo(layout, region, np.int64(0))
            state.rival += 1
            while state.rival < len(search.wanted) and not search.wanted[state.rival]:
                state.rival += 1
            if outcome == FOUND or state.rival == len(search.wanted):
                return outcome
        elif outcome == NONE:
            state.depth -= 1
            undo(layout, region, pending[state.depth, 0])
            restrict(layout, region, pending[state.depth, 1], pending[state.depth, 2])
        elif test != NO_TEST:
            pending[state.depth, 0] = region.state.trail_length
            pending[state.depth, 1], pending[state.depth, 2] = test, 1 - side
            state.depth += 1
            restrict(layout, region, test, side)
        if state.work >= until:
            return SEARCHING
        outcome, test, side = _visit(model, search)


@inlined
def _visit(model: Model, search: Search) -> tuple[int, int, int]:
    """The outcome for the present region and, if it is still open, a test and side to try."""
    layout, region, residual, state = model.layout, search.region, search.residual, search.state
    options, market, opponent = search.options, search.market, state.opponent
    refresh_sides(layout, region)
    hopeful = gather(
        layout, model.margin, model.nodes.roots, region, residual, state.rival, opponent
    )
    state.work += residual.size.visited + len(search.point) + 100
    state.regions += 1
    if not hopeful:
        return NONE, NO_TEST, LEFT
    list_options(layout, region, residual, options, search.point)
    lead, slack = _bound(residual, options, market, model.margin.spread, state, search.tune)
    for position in range(options.size.columns):
        column = options.column[position]
        search.point[column] = options.cell[market.kept[position]] - layout.first_cell[column]
    if slack < 0:
        return NONE, NO_TEST, LEFT
    if lead >= residual.size.need:
        state.opponent = _classify_point(model, search)
        if search.wanted[state.opponent]:
            return FOUND, NO_TEST, LEFT
        # The rival lost by rounding, or to a third class: then that is the one to bound against.
        if residual.size.forks:
            return SEARCHING, np.int64(residual.test[0]), LEFT
        if state.opponent != opponent:
            return SEARCHING, NO_TEST, LEFT
        test = _test_that_may_tip(model, search)
        return (NONE if test == NO_TEST else SEARCHING), test, LEFT
    if search.tune[6] and not rule_out(layout, region, residual, options, market, slack):
        return NONE, NO_TEST, LEFT
    refresh_sides(layout, region)
    test, side = pick_split(region, residual, options, market, search.tune)
    return SEARCHING, (test if region.sides[test] == BOTH else NO_TEST), side


@kernel
def _bound(
    residual: Residual, options: Options, market: Market, spread: float, state: Record, tune: Floats
) -> tuple[float, float]:
    """The best lead found, and by how much the bound exceeds the lead needed."""
    need, cost = residual.size.need, 2 * residual.size.forks + residual.size.roots
    for slot in range(cost):
        market.actual[slot] = residual.lead[slot]
    lead = -np.inf
    if state.depth == 0 and tune[7] or tune[12]:
        lead, passes = climb(residual, options, market)
        state.work += passes * cost
        if lead >= need:
            return lead, 0.0
    rights = open_market(residual, options, market)
    rounds = int(tune[0] if state.depth == 0 else tune[1])
    pace, lowest, slack, improved = tune[3], np.inf, 0.0, False
    for turn in range(rounds):
        total, reached = trade(residual, options, market, turn + 1.0)
        state.work += cost
        state.rounds += 1
        slack = total + rights - need
        if reached > lead:
            lead, improved = reached, True
            keep_choice(options, market)
        if slack < 0 or lead >= need or turn == rounds - 1:
            break
        if slack >= lowest:
            pace *= tune[4]
        lowest = min(lowest, slack)
        length = steer(residual, options, market, tune[2])
        step = pace * (slack + tune[5] * spread) / max(length, 1.0)
        rights = reprice(residual, market, step, 2.0**32)
    close_market(residual, market)
    return lead, slack


@kernel
def _classify_point(model: Model, search: Search) -> int:
    """Move the point into the region, and classify it as the library does."""
    first_cell, is_open, point = model.layout.first_cell, search.region.open, search.point
    for column in range(len(point)):
        first, size = first_cell[column], first_cell[column + 1] - first_cell[column]
        cell, distance = np.int64(point[column]), 0
        while not (0 <= cell < size and is_open[first + cell]):
            distance = -distance if distance > 0 else 1 - distance
            cell = point[column] + distance
        point[column] = cell
    nodes = model.nodes
    for tree in range(len(search.leaves)):
        search.leaves[tree] = leaf_reached(nodes, nodes.roots[tree], point)
    search.state.work += 8 * len(search.leaves)
    return settle(model.vote, search.leaves, search.scores)


@inlined
def _test_that_may_tip(model: Model, search: Search) -> int:
    """With both scores fixed and the rival beaten, an open test that could still matter.

    There is one only under a softmax, whose rounding of two close scores depends on the others.
    """
    vote, layout, sides = model.vote, model.layout, search.region.sides
    if vote.rule != SOFTMAX:
        return NO_TEST
    gap = _score(vote, search.leaves, search.state.rival) - _score(
        vote, search.leaves, search.state.opponent
    )
    if not 0 < abs(gap) < 2.0**-20 * vote.divisor:
        return NO_TEST
    for root in model.nodes.roots:
        node = np.int64(root)
        while layout.test[node] != NO_TEST:
            if sides[layout.test[node]] == BOTH:
                return np.int64(layout.test[node])
            node = layout.children[2 * node + sides[layout.test[node]] - 1]
    return NO_TEST


@kernel
def _score(vote: Vote, leaves: Int32s, score: int) -> float:
    total = vote.base[score]
    for tree in range(len(leaves)):
        if 0 <= score - vote.first_score[tree] < vote.values.shape[1]:
            value = vote.values[leaves[tree], score - vote.first_score[tree]]
            total = rounded(total + value, vote.float32)
    return float(total)

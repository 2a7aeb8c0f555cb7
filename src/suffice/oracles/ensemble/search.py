"""Depth-first branch and bound for a row of some classes; it can stop and resume at any region."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from suffice.models.trees import Nodes, Trees, leaf_reached
from suffice.models.vote import Vote, settle
from suffice.oracles.ensemble.bounding import squeeze
from suffice.oracles.ensemble.branching import pick_split, rule_out
from suffice.oracles.ensemble.layout import (
    NO_TEST,
    Indices,
    Layout,
    Record,
    layout_of,
    record,
    signed,
)
from suffice.oracles.ensemble.margin import Margin, margin_of
from suffice.oracles.ensemble.options import Options, list_options, new_options
from suffice.oracles.ensemble.prices import Market, new_market
from suffice.oracles.ensemble.region import (
    LEFT,
    Region,
    new_region,
    refresh_sides,
    restrict,
    undo,
)
from suffice.oracles.ensemble.residual import Residual, gather, new_residual
from suffice.oracles.ensemble.ties import any_open_test, softmax_may_tip, varying_test
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import borrowing, inlined, kernel

SEARCHING, FOUND, NONE = 0, 1, 2
WORK_PER_CALL = 2_000_000
"""Work counts the nodes passed, which take some nanoseconds each."""

_STATE = record(turn=np.int64, opponent=np.int64, depth=np.int64, work=np.int64)


class Model(NamedTuple):
    nodes: Nodes
    vote: Vote
    layout: Layout
    margin: Margin


class Search(NamedTuple):
    """The rivals take turns to be bounded against an opponent, a class that is not wanted."""

    region: Region
    residual: Residual
    options: Options
    market: Market
    wanted: Bools
    """For each class."""
    rivals: Ints
    """The classes wanted."""
    point: Int32s
    """A cell within each column: the most promising row so far, and in the end the one found."""
    pending: Ints
    """The halves still to visit: a trail length, a test and its side."""
    leaves: Int32s
    scores: Floats
    state: Record


def model_of(trees: Trees) -> Model:
    return Model(trees.nodes, trees.vote, layout_of(trees), margin_of(trees))


def new_search(model: Model, classes: Sequence[int], cells: Bools, near: Int32s) -> Search:
    """A search among `cells`. Its first opponent is the class of the row nearest to `near`."""
    layout, options = model.layout, new_options(model.layout)
    rivals = np.array(classes, dtype=np.int64)
    wanted = np.zeros(max(2, len(model.vote.base)), dtype=np.bool_)
    wanted[rivals] = True
    search = Search(
        region=new_region(layout, cells),
        residual=new_residual(layout),
        options=options,
        market=new_market(layout, options),
        wanted=wanted,
        rivals=rivals,
        point=near.copy(),
        pending=np.empty((len(layout.test_column), 3), dtype=np.int64),
        leaves=np.empty(len(model.nodes.roots), dtype=np.int32),
        scores=np.empty(len(model.vote.base)),
        state=_STATE.copy(),
    )
    search.state["opponent"] = _classify(
        model.nodes,
        model.vote,
        layout.first_cell,
        cells,
        search.point,
        search.leaves,
        search.scores,
    )
    if len(search.scores) > 1:
        rivals[:] = rivals[np.argsort(-search.scores[rivals], kind="stable")]
    return search


def restart(model: Model, search: Search, cells: Bools) -> None:
    """Search among other cells. Prices and the most promising row carry over."""
    region = search.region
    if region.state["trail_length"]:
        undo(model.layout, region, 0)
    region.stale[model.layout.cell_column[region.open != cells]] = True
    region.open[:] = cells
    search.state["turn"] = search.state["depth"] = 0


@borrowing
def advance(model: Model, search: Search, until: int) -> int:
    """Search on until there is an answer, which empties the trail, or `until` work is done."""
    layout, region, state, pending = model.layout, search.region, search.state, search.pending
    while state.turn < len(search.rivals):
        if state.work >= until:
            return SEARCHING
        outcome, test, side = _visit(model, search)
        if outcome == SEARCHING:
            if test != NO_TEST:
                pending[state.depth, 0] = region.state.trail_length
                pending[state.depth, 1], pending[state.depth, 2] = test, 1 - side
                state.depth += 1
                restrict(layout, region, test, side)
        elif outcome == NONE and state.depth:
            state.depth -= 1
            undo(layout, region, pending[state.depth, 0])
            restrict(layout, region, pending[state.depth, 1], pending[state.depth, 2])
        else:
            undo(layout, region, signed(0))
            if outcome == FOUND:
                return FOUND
            state.turn += 1
    return NONE


@inlined
def _visit(model: Model, search: Search) -> tuple[int, int, int]:
    """The outcome for the present region and, if it stays open, a test and side to try first.

    With no test, the region has shrunk or the opponent has changed, and it is visited again.
    """
    layout, margin, state = model.layout, model.margin, search.state
    region, residual, options, market = (
        search.region,
        search.residual,
        search.options,
        search.market,
    )
    refresh_sides(layout, region)
    rival = search.rivals[state.turn]
    hopeful = gather(layout, margin, region, residual, rival, state.opponent)
    state.work += 2 * residual.size.visited + len(search.point) + 100
    if not hopeful:
        return NONE, NO_TEST, LEFT
    list_options(layout, region, residual, options, search.point)
    lead, slack, passes = squeeze(margin, residual, options, market, state.depth == 0)
    state.work += passes * (2 * residual.size.forks + residual.size.roots)
    for position in range(options.size.columns):
        column = options.column[position]
        search.point[column] = options.cell[market.kept[position]] - layout.first_cell[column]
    if slack < 0:
        return NONE, NO_TEST, LEFT
    if lead >= residual.size.need:
        outcome, test = _judge(model, search, rival)
        return outcome, test, LEFT
    if not rule_out(layout, region, residual, options, market, slack):
        return NONE, NO_TEST, LEFT
    refresh_sides(layout, region)
    test, side = pick_split(region, residual, options, market)
    return SEARCHING, test, side


@inlined
def _judge(model: Model, search: Search, rival: int) -> tuple[int, int]:
    """The outcome for a region whose point has the lead needed, and a test if it stays open."""
    vote, layout, region, opponent = model.vote, model.layout, search.region, search.state.opponent
    residual = search.residual
    winner = _classify(
        model.nodes,
        vote,
        layout.first_cell,
        region.open,
        search.point,
        search.leaves,
        search.scores,
    )
    if search.wanted[winner]:
        return FOUND, NO_TEST
    # The rival lost by rounding, or to a third class, which is then the one to bound it against.
    search.state.opponent = winner
    if winner != opponent:
        return SEARCHING, signed(residual.test[0]) if residual.size.forks else NO_TEST
    test = varying_test(vote, region, residual, search.market.flow)
    if test == NO_TEST and softmax_may_tip(vote, search.leaves, rival, opponent):
        test = any_open_test(layout, region)
    return (NONE if test == NO_TEST else SEARCHING), test


@kernel
def _classify(
    nodes: Nodes,
    vote: Vote,
    first_cell: Indices,
    is_open: Bools,
    point: Int32s,
    leaves: Int32s,
    scores: Floats,
) -> int:
    """Move the point to the nearest open cells, and classify it as the library does."""
    for column in range(len(point)):
        first, size = first_cell[column], first_cell[column + 1] - first_cell[column]
        cell, distance = signed(point[column]), 0
        while not (0 <= cell < size and is_open[first + cell]):
            distance = -distance if distance > 0 else 1 - distance
            cell = point[column] + distance
        point[column] = cell
    for tree in range(len(leaves)):
        leaves[tree] = leaf_reached(nodes, nodes.roots[tree], point)
    return settle(vote, leaves, scores)

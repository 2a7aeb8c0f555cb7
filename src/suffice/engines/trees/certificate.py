"""The branch and bound, logged step by step as a certificate that the checker can replay.

It does without reduced-cost fixing, and leaves room for any rounding, so that the replay has only
splits and Lagrangian bounds to check. A region that comes within rounding of a tie is split until
every tree has one leaf left, where the replay can add them as the library does. But where a
forest's votes add up exactly, the replay knows that the later class loses a tie.
"""

from typing import NamedTuple

import numpy as np

from suffice.engines.trees.budget import Budget, bound_within, close_costly_cells, share_room
from suffice.engines.trees.closest import central_split
from suffice.engines.trees.lagrangian import bound_node
from suffice.engines.trees.layout import NO_TEST, Record, needed_margin, record
from suffice.engines.trees.region import LEFT, list_intervals, refresh_sides, restrict_trees
from suffice.engines.trees.search import (
    FOUND,
    NONE,
    SEARCHING,
    Model,
    Search,
    any_open_test,
    classify_open,
    next_region,
    pick_split,
)
from suffice.models.vote import ARGMAX
from suffice.results.proof import BOUND, MAX_BYTES, SETTLED, Certificate
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import borrowing, by_reference, kernel

_STEPS_PER_CALL, _MULTIPLIERS_PER_CALL = 256, 100_000
_ROOM, _SOFTMAX_ROOM = 8, 2**14
"""Safety margins, in units: for the replay's own rounding, and for that of a softmax."""
_MOST_TIES = 64
_MOST_TRIES, _PROMISING = 6, 0.6
"""Splits make a proof long, so a bound is retried while each try cuts its slack to this share."""
_STATE = record(steps=np.int64, used=np.int64, budgeted=np.bool_, ties=np.int64)


@by_reference
class _Log(NamedTuple):
    nodes: Ints
    classes: Ints
    prices: Floats
    counts: Ints
    branches: Ints
    multipliers: Ints
    state: Record


def certificate_of(
    model: Model, search: Search, budget: Budget, budgeted: bool, deadline: Deadline
) -> Certificate | None:
    """Run a new search that has no row to find; if `budgeted`, none within the budget.

    None if it finds one after all, or runs out of time or space.
    """
    room = _MULTIPLIERS_PER_CALL + len(model.layout.test)
    steps, state = np.empty((2, _STEPS_PER_CALL), dtype=np.int64), _STATE.copy()
    pairs = np.empty((_STEPS_PER_CALL, 2), dtype=np.int64), np.empty((_STEPS_PER_CALL, 2))
    log = _Log(
        steps[0], *pairs, steps[1], np.empty(room, np.int64), np.empty(room, np.int64), state
    )
    parts, status, size, state["budgeted"] = [], SEARCHING, 0, budgeted
    while status == SEARCHING and size < MAX_BYTES / 2 and not deadline.expired:
        state["steps"] = state["used"] = 0
        status = _prove(model, search, budget, log)
        lengths = [int(state["steps"])] * 4 + [int(state["used"])] * 2
        parts.append([part[:length].copy() for part, length in zip(log, lengths, strict=False)])
        size += sum(part.nbytes for part in parts[-1])
    return Certificate(*map(np.concatenate, zip(*parts, strict=True))) if status == NONE else None


@borrowing
def _prove(model: Model, search: Search, budget: Budget, log: _Log) -> int:
    """Go on until the log is full. `FOUND` stands for a row that could not be ruled out."""
    state = search.state
    while state.turn < len(search.rivals):
        if log.state.steps == len(log.nodes) or log.state.used >= _MULTIPLIERS_PER_CALL:
            return SEARCHING
        step = log.state.steps
        log.nodes[step], log.counts[step], log.state.steps = BOUND, 0, step + 1
        log.classes[step, 0], log.classes[step, 1] = search.rivals[state.turn], state.opponent
        log.prices[step, 0] = log.prices[step, 1] = 0.0
        status, test = _visit(model, search, budget, log), NO_TEST
        if status == SEARCHING:
            restricted = search.restricted
            test, _ = pick_split(
                search.region, restricted, search.intervals, search.dual, search.scratch
            )
            if log.state.budgeted and test != NO_TEST:
                test, _ = central_split(search, model.layout.test_column[test])
            for fork in range(restricted.size.forks):
                if restricted.test[fork] == test:
                    log.nodes[step] = restricted.node[fork]
        if status == FOUND or (status == SEARCHING and test == NO_TEST):
            return FOUND
        next_region(model.layout, search, status, test, LEFT)
    return NONE


@kernel
def _visit(model: Model, search: Search, budget: Budget, log: _Log) -> int:
    layout, scaled, state, region = model.layout, model.scaled, search.state, search.region
    restricted, intervals, dual = search.restricted, search.intervals, search.dual
    if log.state.budgeted and not close_costly_cells(layout, region, budget):
        return NONE
    refresh_sides(layout, region)
    rival, best = search.rivals[state.turn], 0.0
    restrict_trees(layout, scaled, region, restricted, rival, state.opponent)
    vote, despite_rounding = model.vote, needed_margin(scaled, rival, state.opponent, 0.0)
    counts_votes = vote.rule == ARGMAX and not vote.float32 and len(vote.stages.ends) == 0
    if not (counts_votes and rival > state.opponent and restricted.size.need > despite_rounding):
        restricted.size.need = despite_rounding - _SOFTMAX_ROOM * (scaled.above < 0)
    restricted.size.need -= _ROOM
    for root in range(restricted.size.roots):
        best += restricted.margin[root]
    if best < restricted.size.need:
        return NONE
    if not restricted.size.forks:
        winner = classify_open(model, region.open, search.point, search.leaves, search.scores)
        log.nodes[log.state.steps - 1], log.state.ties = SETTLED, log.state.ties + 1
        is_settled = any_open_test(layout, region) == NO_TEST and not search.wanted[winner]
        return NONE if is_settled and log.state.ties <= _MOST_TIES else FOUND
    list_intervals(layout, region, restricted, intervals, search.point)
    if log.state.budgeted:
        share_room(layout, region, intervals, budget)
        for slot in range(restricted.size.roots + 2 * restricted.size.forks):
            dual.actual[slot] = restricted.margin[slot]
    slack = before = np.inf
    for _ in range(_MOST_TRIES):
        if log.state.budgeted:
            found, slack, _ = bound_within(
                layout, restricted, intervals, dual, budget, search.point, scaled.ceiling, False
            )
        else:
            margin, slack, _ = bound_node(scaled, restricted, intervals, dual, False)
            found = margin >= restricted.size.need
        if found or slack < 0 or slack > _PROMISING * before:
            break
        before = slack
    if slack >= 0:
        return SEARCHING
    _write_bound(search, budget, log)
    return NONE


@kernel
def _write_bound(search: Search, budget: Budget, log: _Log) -> None:
    """Log the nonzero multipliers that prune the present region."""
    restricted, step = search.restricted, log.state.steps - 1
    for resource in range(len(budget.saved) * log.state.budgeted):
        log.prices[step, resource] = budget.saved[resource]
    for branch in range(2 * restricted.size.forks):
        multiplier = search.dual.multiplier[restricted.size.roots + branch]
        if multiplier > 0:
            log.branches[log.state.used] = 2 * restricted.node[branch // 2] + branch % 2
            log.multipliers[log.state.used] = multiplier
            log.state.used += 1
            log.counts[step] += 1

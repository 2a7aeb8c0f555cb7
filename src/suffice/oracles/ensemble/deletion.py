"""The deletion loop: frees one column after another for as long as the decision stands."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from suffice.oracles.ensemble.layout import Layout, Record, record, signed
from suffice.oracles.ensemble.region import Region, undo
from suffice.oracles.ensemble.search import FOUND, NONE, SEARCHING, Model, Search, advance
from suffice.runtime.arrays import Bools, Int32s, Ints
from suffice.runtime.jit import borrowing, inlined, kernel

WAITING, FREED, NEEDED = 0, 1, 2
_WITNESSES_PER_CALL = 64
_GLANCE = 8
_STATE = record(position=np.int64, block=np.int64, limit=np.int64, streak=np.int64, found=np.int64)


class Deletion(NamedTuple):
    home: Int32s
    """The row's cell within each column."""
    domain: Bools
    """The cells that a free column ranges over."""
    verdict: Ints
    """For each column."""
    order: Ints
    """The columns to try."""
    ration: int
    """A column that takes more work than this is left waiting."""
    witnesses: Int32s
    """The cells of the counterexamples found by the last call."""
    state: Record
    """The `block` of columns from `position` is on trial until the work reaches `limit`."""


def new_deletion(home: Int32s, domain: Bools, verdict: Ints, order: Ints, ration: int) -> Deletion:
    witnesses = np.empty((_WITNESSES_PER_CALL, len(home)), dtype=np.int32)
    return Deletion(home, domain, verdict, order, ration, witnesses, _STATE.copy())


@borrowing
def delete(model: Model, search: Search, deletion: Deletion, until: int) -> None:
    """Go on until all columns are tried, `until` work is done or `witnesses` is full."""
    layout, region, state = model.layout, search.region, deletion.state
    state.found = 0
    while state.position < len(deletion.order) and state.found < len(deletion.witnesses):
        outcome = NONE
        if state.block or _begin_trial(layout, search, deletion):
            outcome = advance(model, search, min(until, state.limit))
        if outcome == SEARCHING and search.state.work < state.limit:
            return
        undo(layout, region, signed(0))
        _open_block(layout, region, deletion, True, outcome == NONE)
        _end_trial(search, deletion, outcome)


@inlined
def _begin_trial(layout: Layout, search: Search, deletion: Deletion) -> bool:
    """Free the next column or, after a streak of freed ones, several. False if they cannot vary."""
    state = deletion.state
    state.block = max(1, min(state.streak // 3, len(deletion.order) - state.position))
    # Several columns get only a glance for each rival; if that is not enough, fewer are tried.
    glance = len(search.rivals) * _GLANCE * search.residual.size.visited
    state.limit = search.state.work + (deletion.ration if state.block == 1 else glance + 1)
    search.state.turn = search.state.depth = 0
    # A counterexample must change a lone column, since there is none while it is kept.
    return _open_block(layout, search.region, deletion, state.block > 1, True)


@inlined
def _end_trial(search: Search, deletion: Deletion, outcome: int) -> None:
    state = deletion.state
    if outcome == NONE:
        for position in range(state.position, state.position + state.block):
            deletion.verdict[deletion.order[position]] = FREED
    elif outcome == FOUND and state.block == 1:
        deletion.verdict[deletion.order[state.position]] = NEEDED
        for column in range(len(search.point)):
            deletion.witnesses[state.found, column] = search.point[column]
        state.found += 1
    if outcome == NONE or state.block == 1:
        state.position += state.block
    state.streak = state.streak + state.block if outcome == NONE else state.block
    state.block = 0


@kernel
def _open_block(
    layout: Layout, region: Region, deletion: Deletion, own: bool, others: bool
) -> bool:
    """Open the row's own cells, the domain's others, or both. False if that opens none."""
    any_open, start = False, deletion.state.position
    for position in range(start, start + deletion.state.block):
        column = deletion.order[position]
        home = layout.first_cell[column] + deletion.home[column]
        for cell in range(layout.first_cell[column], layout.first_cell[column + 1]):
            region.open[cell] = own if cell == home else others and deletion.domain[cell]
            any_open |= region.open[cell]
        region.stale[column] = True
    return any_open

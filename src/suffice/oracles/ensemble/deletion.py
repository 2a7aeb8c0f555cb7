"""The deletion loop: frees one column after another for as long as the decision stands."""

from typing import NamedTuple

import numpy as np

from suffice.oracles.ensemble.layout import Record, SplitLayout, record, signed
from suffice.oracles.ensemble.region import Subgrid, undo
from suffice.oracles.ensemble.search import FOUND, NONE, SEARCHING, Model, Search, advance
from suffice.runtime.arrays import Bools, Int32s, Ints
from suffice.runtime.jit import borrowing, by_reference, inlined, kernel

WAITING, FREED, NEEDED = 0, 1, 2
_WITNESSES_PER_CALL = 64
_GLANCE = 8
_STREAK_PER_COLUMN = 3
_STATE = record(position=np.int64, block=np.int64, limit=np.int64, streak=np.int64, found=np.int64)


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
    budget: int
    """A column that takes more work than this is left waiting."""
    witnesses: Int32s
    """The cells of the counterexamples found by the last call."""
    state: Record
    """The `block` of columns from `position` is on trial until the work reaches `limit`."""


def new_deletion(
    origin: Int32s, domain: Bools, verdict: Ints, order: Ints, budget: int
) -> Deletion:
    witnesses = np.empty((_WITNESSES_PER_CALL, len(origin)), dtype=np.int32)
    return Deletion(origin, domain, verdict, order, budget, witnesses, _STATE.copy())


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
    # Several columns get only a glance for each rival; if that is not enough, fewer are tried.
    glance = len(search.rivals) * _GLANCE * search.restricted.size.visited
    state.limit = search.state.work + (deletion.budget if state.block == 1 else glance + 1)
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

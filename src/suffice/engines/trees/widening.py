"""Widens the kept values of a sufficient reason to ranges, guided by counterexamples.

In a joint trial, all kept columns start at their whole domains. Each counterexample is cut off in
the column where that loses the least of the data, until the search proves that none is left. If the
proof takes long, the best row so far is cut off too. Then each column has a trial of its own, to
regain what it lost needlessly, with work in proportion to what it may gain.

On a large model the joint trial may never end, and until it does nothing is proved. There the same
is done in a window around the row, which grows. What a small window gains may block wider ranges in
other columns, so while work is left, that is done again from a larger one.
"""

from typing import NamedTuple

import numpy as np

from suffice.engines.trees.layout import Bytes, Record, SplitLayout, record, signed
from suffice.engines.trees.projection import Projection
from suffice.engines.trees.region import undo
from suffice.engines.trees.search import (
    FOUND,
    NONE,
    SEARCHING,
    WORK_PER_CALL,
    Model,
    Search,
    advance,
    classify,
    metered,
    model_of,
    new_search,
)
from suffice.models.grid import MISSING
from suffice.models.outcome import Outcome
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import borrowing, by_reference, inlined, kernel

BARRED, UNTRIED, TRIED, PROVED = 0, 1, 2, 3
"""A cell is known to admit a counterexample, left out for now, on trial, or proved safe."""
_ALL = -1
_FIRST_PATIENCE, _LEAST_EFFORT = 300_000, 50_000
_EFFORT = 0.1
"""The most work for one column's trial, as a share of that of the joint trial."""
_RETREAT = 0.25
"""The share of the data that is given up for a proof that takes long."""
_WORK_PER_NODE, _WORK_PER_CELL = 75, 5000
"""About what the joint trial takes on the whole domain. Nodes count for each column to widen."""
_SHARE_OF_WHOLE, _SHARE_OF_WINDOWS = 0.9, 0.04
"""Of the work. Windows gain most of what they can early, so a large model gets little."""
_WINDOWS = [*2.0 ** np.arange(-8, 0, 2), np.inf]
"""The shares of the data by which the windows reach from the row, to each side in each column."""
_WINDOWS_SKIPPED = 2
_UNORDERED = 1 / 64
"""How far away a category or a missing value counts as being."""
_STATE = record(position=np.int64, started=np.int64, joint=np.int64, patience=np.int64)


@by_reference
class Widening(NamedTuple):
    origin: Int32s
    """The row's cell within each column."""
    ordered: Bools
    """For each column, whether its values must stay one range."""
    members: Ints
    """The columns to widen."""
    status: Bytes
    """For each cell, as is the next."""
    weight: Floats
    """Its share of the data."""
    state: Record
    """The member at `position`, or `_ALL`, has been on trial since the work was at `started`.

    `started` is -1 between trials. `joint` is the work that the joint trial took, and `patience`
    the work that its next search may take.
    """


def new_widening(
    origin: Int32s, ordered: Bools, members: Ints, status: Bytes, weight: Floats
) -> Widening:
    state = _STATE.copy()
    state["position"], state["started"], state["patience"] = _ALL, -1, _FIRST_PATIENCE
    return Widening(origin, ordered, members, status, weight, state)


def widen(trees: Trees, outcome: Outcome, widening: Widening, deadline: Deadline) -> None:
    """Mark as `PROVED` as many of the `UNTRIED` cells as keep the prediction together."""
    model, status = model_of(trees), widening.status
    passes = len(model.layout.test) * len(widening.members)
    if _WORK_PER_NODE * passes + _WORK_PER_CELL * len(status) <= deadline.work_left:
        if _run(model, outcome, widening, deadline.share(_SHARE_OF_WHOLE), deadline):
            return
        status[status == TRIED] = UNTRIED
    else:
        deadline.spend(int((1 - _SHARE_OF_WINDOWS) * deadline.work_left))
    start = status.copy()
    for first in range(0, len(_WINDOWS), _WINDOWS_SKIPPED):
        trial = widening._replace(status=start.copy())
        _grow(trees, outcome, trial, _WINDOWS[first:], deadline)
        if _coverage(model.layout, trial) >= _coverage(model.layout, widening):
            status[:] = trial.status
        if deadline.expired:
            return


def _grow(
    trees: Trees, outcome: Outcome, widening: Widening, windows: list[float], deadline: Deadline
) -> None:
    status, (distance, sides) = widening.status, _outwards(model_of(trees).layout, widening)
    for reach in windows:
        if deadline.expired or not (status == UNTRIED).any():
            return
        if not (window := (status == UNTRIED) & (distance <= reach)).any():
            continue
        proved = _in_window(trees, outcome, widening, window, deadline)
        status[window] = np.where(proved[window], PROVED, BARRED)
        for side in sides:  # A range has no gaps.
            status[side[np.logical_or.accumulate(window[side] & ~proved[side])]] = BARRED


def _run(
    model: Model, outcome: Outcome, widening: Widening, joint: Deadline, deadline: Deadline
) -> bool:
    """Whether the joint trial ends, by a deadline of its own."""
    search = new_search(model, outcome, widening.status == PROVED, widening.origin)
    while not (joint if widening.state["position"] == _ALL else deadline).expired:
        with metered(search, deadline, WORK_PER_CALL) as until:
            if _widen(model, search, widening, until):
                break
    return bool(widening.state["position"] != _ALL)


def _in_window(
    trees: Trees, outcome: Outcome, widening: Widening, window: Bools, deadline: Deadline
) -> Bools:
    """The cells that are proved when only those of the window are tried."""
    status = np.where(window | (widening.status == PROVED), widening.status, BARRED)
    small = Projection(trees, status != BARRED, deadline)
    inner = new_widening(
        small.point(widening.origin),
        widening.ordered,
        widening.members,
        small.gathered(np.maximum, status).astype(np.uint8),
        small.gathered(np.add, widening.weight),
    )
    _run(small.model, outcome, inner, deadline, deadline)
    return np.asarray(inner.status[small.merged] == PROVED)


def _coverage(layout: SplitLayout, widening: Widening) -> float:
    """The logarithm of the data in the proved box, up to a constant, were columns independent."""
    held = np.add.reduceat(widening.weight * (widening.status == PROVED), layout.first_cell[:-1])
    return float(np.log(held[widening.members]).sum())


def _outwards(layout: SplitLayout, widening: Widening) -> tuple[Floats, list[Ints]]:
    """For each cell, the share of data between it and the row; and the runs that lead away."""
    distance, sides = np.full(len(widening.weight), _UNORDERED), []
    for column in widening.members.tolist():
        cells = np.arange(*layout.first_cell[column : column + 2].tolist())
        if widening.ordered[column] and (origin := widening.origin[column]) != MISSING:
            for side in (cells[origin + 1 :], cells[origin - 1 : MISSING : -1]):
                shares = widening.weight[side] / widening.weight[cells].sum()
                distance[side] = shares.cumsum() - shares
                sides.append(side)
    return distance, sides


@borrowing
def _widen(model: Model, search: Search, widening: Widening, until: int) -> bool:
    """Resume until the work, counted from 0, reaches `until`. True once all trials are done."""
    layout, state = model.layout, widening.state
    while state.position < len(widening.members):
        status = SEARCHING
        if state.started < 0:
            _retag(layout, widening, UNTRIED, TRIED)
            state.started = search.state.work
            status = SEARCHING if _open(layout, search, widening) else NONE
        limit = state.started + signed(_effort(layout, widening))
        if status == SEARCHING:
            status = advance(model, search, min(until, limit))
        if status == SEARCHING and search.state.work < limit:
            return False
        undo(layout, search.region, 0)
        if status == FOUND or (status == SEARCHING and state.position == _ALL):
            _cut_off(model, search, widening, status == FOUND)
            state.patience *= 1 if status == FOUND else 2
            state.started = search.state.work if state.position == _ALL else state.started
            status = FOUND if _open(layout, search, widening) else NONE
        if status != FOUND:
            _retag(layout, widening, TRIED, PROVED if status == NONE else UNTRIED)
            state.joint = search.state.work if state.position == _ALL else state.joint
            state.position, state.started = state.position + 1, -1
    return True


@kernel
def _effort(layout: SplitLayout, widening: Widening) -> float:
    """The work that the present trial may take."""
    state, tried, total = widening.state, 0.0, 0.0
    if state.position == _ALL:
        return float(state.patience)
    column = widening.members[state.position]
    for cell in range(layout.first_cell[column], layout.first_cell[column + 1]):
        tried += widening.weight[cell] * (widening.status[cell] == TRIED)
        total += widening.weight[cell] * (widening.status[cell] >= TRIED)
    return float(_LEAST_EFFORT + _EFFORT * state.joint * tried / total)


@kernel
def _retag(layout: SplitLayout, widening: Widening, old: int, new: int) -> None:
    """Change the status of cells from `old` to `new`, in the members on trial."""
    for position, column in enumerate(widening.members):
        if widening.state.position in (_ALL, position):
            for cell in range(layout.first_cell[column], layout.first_cell[column + 1]):
                if widening.status[cell] == old:
                    widening.status[cell] = new


@kernel
def _open(layout: SplitLayout, search: Search, widening: Widening) -> bool:
    """Start a search among the cells that are tried. False if there are none."""
    region, any_tried = search.region, False
    for position, column in enumerate(widening.members):
        # A counterexample must leave what is proved, so a lone column need not cover that again.
        highest = TRIED if widening.state.position == position else PROVED
        for cell in range(layout.first_cell[column], layout.first_cell[column + 1]):
            is_open = TRIED <= widening.status[cell] <= highest
            any_tried |= widening.status[cell] == TRIED
            region.stale[column] |= region.open[cell] != is_open
            region.open[cell] = is_open
    search.state.turn = search.state.depth = 0
    return any_tried


@kernel
def _cut_off(model: Model, search: Search, widening: Widening, is_real: bool) -> None:
    """Drop cells, where that loses least data, until the point is no longer a counterexample.

    If it never was one (`is_real` is false), drop them until a fixed share of the data is lost.
    """
    layout, point, status = model.layout, search.point, widening.status
    for column in widening.members:  # A change that it can do without needs no cut.
        cell = point[column]
        if (
            is_real
            and status[layout.first_cell[column] + cell] == TRIED
            and widening.state.position == _ALL
        ):
            point[column] = widening.origin[column]
            point[column] = point[column] if _is_wanted(model, search) else cell
    lost, going, victim, losses = 0.0, True, -1, search.scratch.chance
    while going:
        moved, victim, least, n_outside = victim, -1, np.inf, 0
        for column in widening.members:
            if status[layout.first_cell[column] + point[column]] == TRIED:
                if moved in (-1, column):
                    losses[column] = _loss(layout, widening, column, point[column])
                loss, n_outside = losses[column], n_outside + 1
                victim, least = (column, loss) if loss < least else (victim, least)
        if victim < 0:
            return
        start, stop = _beyond(layout, widening, victim, point[victim])
        for cell in range(start, stop):
            if status[cell] == TRIED or status[cell] == UNTRIED:
                status[cell] = BARRED if is_real and n_outside == 1 else UNTRIED
        point[victim], lost = _inwards(layout, widening, victim, point[victim]), lost + least
        going = _is_wanted(model, search) if is_real else lost < _RETREAT


@kernel
def _is_wanted(model: Model, search: Search) -> bool:
    search.state.work += 8 * len(search.leaves)
    return bool(search.wanted[classify(model, search.point, search.leaves, search.scores)])


@inlined
def _loss(layout: SplitLayout, widening: Widening, column: int, cell: int) -> float:
    """The share of a column's weight that goes if this cell does."""
    start, stop = _beyond(layout, widening, column, cell)
    lost = total = 0.0
    for each in range(layout.first_cell[column], layout.first_cell[column + 1]):
        weight = widening.weight[each] * (widening.status[each] >= TRIED)
        lost, total = lost + weight * (start <= each < stop), total + weight
    return lost / total


@kernel
def _beyond(layout: SplitLayout, widening: Widening, column: int, cell: int) -> tuple[int, int]:
    """The run of cells that must go with this one, numbered over all columns."""
    first, end = signed(layout.first_cell[column]), signed(layout.first_cell[column + 1])
    start, stop, origin = first + cell, first + cell + 1, widening.origin[column]
    if cell == MISSING or not widening.ordered[column]:
        return start, stop
    if origin != MISSING:
        return (start, end) if cell > origin else (first + MISSING + 1, stop)
    # A missing value has no neighbours, so the numbers keep one gap, between two ranges.
    for each in range(first + MISSING + 1, end):
        if widening.status[each] < TRIED and widening.weight[each] > 0:
            start, stop = min(start, each), max(stop, each + 1)
    return start, stop


@inlined
def _inwards(layout: SplitLayout, widening: Widening, column: int, cell: int) -> int:
    """The next cell towards the row's own that is still open."""
    origin = signed(widening.origin[column])
    if min(cell, origin) == MISSING or not widening.ordered[column]:
        return origin
    inner = signed(cell)
    while widening.status[layout.first_cell[column] + inner] < TRIED:
        inner += 1 if inner < origin else -1
    return inner

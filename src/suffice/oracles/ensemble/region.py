"""The part of the grid that a search is looking at, and the trail that leads back out."""

from typing import NamedTuple

import numpy as np

from suffice.oracles.ensemble.layout import (
    Bytes,
    Indices,
    Record,
    SplitLayout,
    indices,
    record,
    signed,
)
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.jit import by_reference, inlined, kernel

LEFT, RIGHT = 0, 1
BOTH = 3
_STATE = record(trail_length=np.int64)


@by_reference
class Subgrid(NamedTuple):
    open: Bools
    """For each cell."""
    dead: Bools
    """For each node: whether it is proved that no counterexample passes through it."""
    sides: Bytes
    """For each test, a bit for `LEFT` and one for `RIGHT` if an open cell goes that way."""
    stale: Bools
    """The columns whose cells have changed since their `sides` were worked out."""
    trail: Indices
    """The cells closed and, numbered after them, the nodes declared dead."""
    counts: Floats
    """For each test, how many open cells go left."""
    state: Record


def new_region(layout: SplitLayout, cells: Bools) -> Subgrid:
    n_cells, n_nodes, n_tests = len(layout.cell_column), len(layout.test), len(layout.test_column)
    return Subgrid(
        open=cells.copy(),
        dead=np.zeros(n_nodes, dtype=np.bool_),
        sides=np.zeros(n_tests, dtype=np.uint8),
        stale=np.ones(len(layout.first_cell) - 1, dtype=np.bool_),
        trail=indices(n_cells + n_nodes),
        counts=np.empty(n_tests),
        state=_STATE.copy(),
    )


@inlined
def close_cell(region: Subgrid, column: int, cell: int) -> None:
    if region.open[cell]:
        region.open[cell] = False
        region.stale[column] = True
        region.trail[region.state.trail_length] = cell
        region.state.trail_length += 1


@inlined
def declare_dead(region: Subgrid, node: int) -> None:
    if not region.dead[node]:
        region.dead[node] = True
        region.trail[region.state.trail_length] = len(region.open) + node
        region.state.trail_length += 1


@kernel
def undo(layout: SplitLayout, region: Subgrid, trail_length: int) -> None:
    for position in range(trail_length, region.state.trail_length):
        entry = region.trail[position]
        if entry < len(region.open):
            region.open[entry] = True
            region.stale[layout.cell_column[entry]] = True
        else:
            region.dead[entry - len(region.open)] = False
    region.state.trail_length = trail_length


@kernel
def keep_side(layout: SplitLayout, region: Subgrid, test: int, side: int) -> bool:
    """Close the cells that do not take this side of a test. False if that leaves none."""
    column = layout.test_column[test]
    step, end = signed(layout.first_step[column]), layout.first_step[column + 1]
    left, any_open = 0.0, False
    for cell in range(layout.first_cell[column + 1] - 1, layout.first_cell[column] - 1, -1):
        while step < end and layout.step_cell[step] == cell:
            if layout.step_test[step] == test:
                left += layout.step_sign[step]
            step += 1
        if (left > 0) == (side == LEFT):
            any_open |= region.open[cell]
        else:
            close_cell(region, column, cell)
    return any_open


@kernel
def refresh_sides(layout: SplitLayout, region: Subgrid) -> None:
    counts = region.counts
    for column in range(len(region.stale)):
        if not region.stale[column]:
            continue
        region.stale[column] = False
        tests = range(layout.first_test[column], layout.first_test[column + 1])
        for test in tests:
            counts[test] = 0
        cell, n_open = signed(layout.first_cell[column]), 0
        for step in range(layout.first_step[column + 1] - 1, layout.first_step[column] - 1, -1):
            while cell <= layout.step_cell[step]:
                n_open += region.open[cell]
                cell += 1
            counts[layout.step_test[step]] += layout.step_sign[step] * n_open
        for above in range(cell, layout.first_cell[column + 1]):
            n_open += region.open[above]
        for test in tests:
            region.sides[test] = (counts[test] > 0) + 2 * (counts[test] < n_open)

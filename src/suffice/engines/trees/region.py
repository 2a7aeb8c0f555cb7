"""A node of the branch and bound, called a *region*, and the subproblem that it leaves.

- `Subgrid` is the region: the cells that are still open in each column. Changes go on a trail, as
  in a SAT solver, and backtracking undoes them.
- `Restricted` is the ensemble with every split that the region decides contracted away. The splits
  that remain are its *forks*.
- `Intervals` are the values of the subproblem's variables: the runs of cells between the thresholds
  of those forks.

All buffers are allocated once, here. The kernels allocate nothing.
"""

from typing import NamedTuple

import numpy as np

from suffice.engines.trees.layout import (
    NO_TEST,
    Bytes,
    Indices,
    Record,
    ScaledVote,
    SplitLayout,
    indices,
    leaf_margin,
    needed_margin,
    record,
    scores_of,
    signed,
    unsigned,
)
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.jit import by_reference, inlined, kernel

LEFT, RIGHT = 0, 1
BOTH = 3
_STATE = record(trail_length=np.int64)

DEAD = -(2.0**40)
"""The margin of a pruned tree node: finite, but lower than all other trees can make up for."""

_RESTRICTED_SIZE = record(
    roots=np.uint32, forks=np.uint32, leaves=np.uint32, visited=np.int64, need=np.float64
)

_INTERVALS_SIZE = record(columns=np.uint32)


@by_reference
class Subgrid(NamedTuple):
    open: Bools
    """For each cell."""
    dead: Bools
    """For each tree node: whether it is pruned, since no counterexample passes through it."""
    sides: Bytes
    """For each test, a bit for `LEFT` and one for `RIGHT` if an open cell goes that way."""
    stale: Bools
    """The columns whose cells have changed since their `sides` were computed."""
    trail: Indices
    """The cells closed and the nodes pruned, in order. Nodes are numbered after all cells."""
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
    """Backtrack until the trail has this length."""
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
    """Recompute `sides` for the tests of the stale columns."""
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


@by_reference
class Restricted(NamedTuple):
    """The trees that are left in a region, in breadth-first order, so parents come first.

    A *slot* is the position of a fork or a leaf. The roots take the first slots, and the children
    of fork `f` take `roots + 2 f` and the next.
    """

    slot: Indices
    """For each fork, as are the next two."""
    test: Indices
    node: Indices
    margin: Floats
    """For each slot, the greatest margin of a leaf under it."""
    leaf_node: Indices
    """For each leaf, as is the next. Both also serve as the queue of the traversal."""
    leaf_slot: Indices
    size: Record
    """The counts, and `need`: the margin that a row must reach for the rival to win."""


def new_restricted(layout: SplitLayout) -> Restricted:
    n_nodes = len(layout.test)
    return Restricted(
        slot=indices(n_nodes // 2 + 1),
        test=indices(n_nodes // 2 + 1),
        node=indices(n_nodes // 2 + 1),
        margin=np.empty(n_nodes),
        leaf_node=indices(n_nodes + 2),
        leaf_slot=indices(n_nodes + 2),
        size=_RESTRICTED_SIZE.copy(),
    )


@kernel
def contract(layout: SplitLayout, region: Subgrid, restricted: Restricted, n_roots: int) -> None:
    """Fill in the forks and leaves, without margins, under the roots that head the queue."""
    nodes, slots = restricted.leaf_node, restricted.leaf_slot
    # Branch-free, since branches here mispredict: write every case, and advance the right counters.
    head, tail, n_forks, n_leaves = unsigned(0), unsigned(n_roots), unsigned(0), unsigned(0)
    while head < tail:
        node, slot = nodes[head], slots[head]
        head = unsigned(head + 1)
        test = layout.test[node]
        sides = region.sides[test] * (not region.dead[node])
        forks = sides == BOTH
        restricted.slot[n_forks], restricted.node[n_forks] = slot, node
        restricted.test[n_forks] = test
        nodes[n_leaves], slots[n_leaves] = node, slot
        child_slot = n_roots + 2 * n_forks
        nodes[tail] = layout.children[2 * node + (sides == 2)]
        slots[tail] = child_slot if forks else slot
        nodes[tail + 1], slots[tail + 1] = layout.children[2 * node + 1], child_slot + 1
        tail = unsigned(tail + (sides != 0) + forks)
        n_forks = unsigned(n_forks + forks)
        n_leaves = unsigned(n_leaves + (sides == 0))
    size = restricted.size
    size.roots, size.forks, size.leaves, size.visited = n_roots, n_forks, n_leaves, tail


@kernel
def restrict_trees(
    layout: SplitLayout,
    scaled: ScaledVote,
    region: Subgrid,
    restricted: Restricted,
    rival: int,
    opponent: int,
) -> bool:
    """Fill `restricted` for a pair of classes. False if the best leaves sum to too little."""
    added, subtracted = scores_of(scaled, rival, opponent)
    nodes, slots, margin = restricted.leaf_node, restricted.leaf_slot, restricted.margin
    n_roots, width = 0, scaled.values.shape[1]
    for root in layout.roots:
        first = scaled.first_score[root]
        if first <= added < first + width or first <= subtracted < first + width:
            nodes[n_roots], slots[n_roots] = root, n_roots
            n_roots += 1
    contract(layout, region, restricted, signed(n_roots))
    n_forks, n_leaves = restricted.size.forks, restricted.size.leaves

    grain = 2.0**40 if n_roots else 0.0
    for position in range(n_leaves):
        node = nodes[position]
        if region.dead[node]:
            margin[slots[position]] = DEAD
        else:
            margin[slots[position]] = leaf_margin(scaled, node, added, subtracted)
            grain = min(grain, scaled.grain[node])
    for fork in range(n_forks - 1, -1, -1):
        left = unsigned(n_roots + 2 * fork)
        margin[restricted.slot[unsigned(fork)]] = max(margin[left], margin[left + 1])
    best = 0.0
    for root in range(n_roots):
        best += margin[root]

    size = restricted.size
    size.need = needed_margin(scaled, rival, opponent, grain) - (0 if n_roots else 1)
    return bool(best >= size.need)


@by_reference
class Intervals(NamedTuple):
    """For each column, the runs of cells that no fork tells apart, from the highest down.

    Each interval begins at a step of some test, so moving down into it adds `sign` to that test's
    `left`. One interval of each column is `chosen`, and together those are a candidate row.
    """

    column: Indices
    """For each column that has a fork, as are the next two."""
    first: Indices
    chosen: Indices
    test: Indices
    """For each interval, as are the next four."""
    sign: Floats
    top: Indices
    cell: Indices
    """An open cell of the run, if it has one."""
    barred: Floats
    """A penalty for choosing it: minus infinity if it has no open cell, else zero."""
    left: Floats
    """For each test: 1 if the chosen interval goes left, else 0."""
    asked: Indices
    """For each test and then each column, whether a fork uses it; all 0 between calls."""
    size: Record


def new_intervals(layout: SplitLayout) -> Intervals:
    n_columns, n_tests = len(layout.first_cell) - 1, len(layout.test_column)
    n_intervals = len(layout.step_cell) + n_columns + 1
    return Intervals(
        column=indices(n_columns),
        first=indices(n_columns + 1),
        chosen=indices(n_columns),
        test=indices(n_intervals),
        sign=np.empty(n_intervals),
        top=indices(n_intervals),
        cell=indices(n_intervals),
        barred=np.empty(n_intervals),
        left=np.zeros(n_tests),
        asked=np.zeros(n_tests + n_columns, dtype=np.uint32),
        size=_INTERVALS_SIZE.copy(),
    )


@inlined
def choose(intervals: Intervals, position: int, interval: int) -> None:
    """Choose another interval for the column at this position, and update `left` to match."""
    before = intervals.chosen[position]
    direction = 1.0 if interval > before else -1.0
    for passed in range(min(before, interval) + 1, max(before, interval) + 1):
        intervals.left[intervals.test[passed]] += direction * intervals.sign[passed]
    intervals.chosen[position] = interval


@kernel
def list_intervals(
    layout: SplitLayout,
    region: Subgrid,
    restricted: Restricted,
    intervals: Intervals,
    point: Int32s,
) -> None:
    """List the intervals, and choose those nearest to `point`, a cell within each column."""
    asked, n_tests = intervals.asked, len(intervals.left)
    for fork in range(restricted.size.forks):
        test = restricted.test[fork]
        asked[test] = asked[n_tests + layout.test_column[test]] = 1
        intervals.left[test] = 0
    intervals.first[0] = position = 0
    for column in range(len(point)):
        if asked[n_tests + column]:
            asked[n_tests + column] = 0
            first, wanted = intervals.first[position], layout.first_cell[column] + point[column]
            end = _list_runs(layout, region, intervals, column, first)
            intervals.column[position], intervals.first[position + 1] = column, end
            intervals.chosen[position] = first
            nearest = _pick_cells(region, intervals, position, layout.first_cell[column], wanted)
            choose(intervals, position, nearest)
            position += 1
    intervals.size.columns = position
    for fork in range(restricted.size.forks):
        asked[restricted.test[fork]] = 0


@inlined
def _list_runs(
    layout: SplitLayout, region: Subgrid, intervals: Intervals, column: int, first: int
) -> int:
    """List a column's intervals from `first` on, and return where they end."""
    lowest = signed(layout.first_cell[column])
    while not region.open[lowest]:
        lowest += 1
    intervals.test[first], intervals.sign[first] = NO_TEST, 0.0
    intervals.top[first] = layout.first_cell[column + 1] - 1
    end = unsigned(first + 1)
    for step in range(layout.first_step[column], layout.first_step[column + 1]):
        test, top = layout.step_test[step], layout.step_cell[step]
        if top < lowest:
            break
        intervals.test[end], intervals.top[end] = test, top
        intervals.sign[end] = layout.step_sign[step]
        end = unsigned(end + intervals.asked[test])
    return signed(end)


@inlined
def _pick_cells(
    region: Subgrid, intervals: Intervals, position: int, bottom: int, wanted: int
) -> int:
    """Give each interval of a column an open cell, and return the one nearest to `wanted`."""
    first, floor = signed(intervals.first[position]), signed(bottom)
    nearest, distance = first, len(region.open)
    for interval in range(intervals.first[position + 1] - 1, first - 1, -1):
        cell = top = signed(intervals.top[interval])
        if floor <= wanted <= top and region.open[wanted]:
            cell = wanted
        while cell >= floor and not region.open[cell]:
            cell -= 1
        intervals.cell[interval] = max(cell, 0)
        intervals.barred[interval] = 0.0 if cell >= floor else -np.inf
        if cell >= floor and abs(cell - wanted) < distance:
            nearest, distance = interval, abs(cell - wanted)
        floor = top + 1
    return nearest


@by_reference
class Scratch(NamedTuple):
    """Work arrays for reduced-cost fixing, branching and the ranking of columns."""

    spare: Floats
    """For each slot, as are the next three: the slack, less the reduced costs on its path."""
    forced: Bools
    """Whether every counterexample passes through it."""
    example: Int32s
    """A leaf that all live leaves under it equal."""
    expected: Floats
    """The expected margin under it, if each column is free with its `chance`."""
    stake: Floats
    """For each test, as is the next: the multipliers of its branches."""
    leftward: Floats
    """The weighted count of the recent iterations in which its column went left."""
    chance: Floats
    """For each column, the chance that it is free."""


def new_scratch(layout: SplitLayout) -> Scratch:
    n_nodes, n_tests = len(layout.test), len(layout.test_column)
    return Scratch(
        spare=np.empty(n_nodes),
        forced=np.empty(n_nodes, dtype=np.bool_),
        example=np.empty(n_nodes, dtype=np.int32),
        expected=np.empty(n_nodes),
        stake=np.empty(n_tests),
        leftward=np.empty(n_tests),
        chance=np.empty(len(layout.first_cell) - 1),
    )

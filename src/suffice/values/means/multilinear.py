"""Kernels for the mean score of a sum of trees under independent features.

Let each player be kept with some probability. The mean score is then the *multilinear extension* of
the game. Its gradient at a corner gives the gains beside a set, and its mean gradient along the
diagonal is the Shapley value (Owen, 1972). One pass down a tree and one back up give the gradient,
as in reverse-mode differentiation.

The trees are the `terms`, whose two *branches* are numbered as in `TERM.parent`. Each *lane* is a
row with its own probabilities, and one instruction serves several lanes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.models.grid import MISSING
from suffice.models.splits import NO_SET
from suffice.models.trees import Nodes, goes_left
from suffice.runtime.arrays import Floats, Int32s, Ints
from suffice.runtime.jit import borrowing, by_reference, inlined, kernel
from suffice.values.means.terms import ROOT

NEVER = 1e-30
"""A probability that stands for 0, so that a branch which only the row takes can be divided by."""
_LEAST_CHANCE = 1e-100
LANES = 40
"""The most at once. As a constant, it shows LLVM that the lines of a table do not overlap."""
_VECTOR = 8
"""Lanes that fill no whole vector would be done one by one, so they are filled up with copies."""
_OWN, _REACH, _WORTH, _SPLIT, _BRANCH = (np.uint64(line * LANES) for line in range(5))
"""The lines of a branch: 1 if its player's own value takes it, the chance of getting to it, the
mean of the terms from there on, and one of two factors that the way down leaves for the way up."""


@kernel
def branch_chances(
    nodes: Nodes,
    records: NDArray[np.void],
    first_value: Ints,
    chances: Floats,
    offsets: Ints,
    cells: Int32s,
) -> tuple[Floats, Floats]:
    """For each branch, the chance that its player stays on the path to it, and that all do.

    Both end with a 1 for `ROOT`. The values of feature `f` are numbered from `first_value[f]`, and
    value `v` has the cell `cells[offsets[c] + v]` in column `c`. Each split partitions those that
    get to it, in place.
    """
    order = np.empty(len(chances), np.uint32)
    for value in range(len(order)):
        order[value] = value
    runs = np.empty((2 * len(records), 2), np.int64)
    found, reach = np.empty(len(runs) + 1), np.empty(len(runs) + 1)
    found[ROOT] = reach[ROOT] = 1.0
    for t in range(len(records)):
        term = records[t]
        start, stop = first_value[term.player], first_value[term.player + 1]
        if term.earlier != ROOT:
            start, stop = runs[term.earlier, 0], runs[term.earlier, 1]
        offset, middle, light, heavy = offsets[nodes.column[term.node]], start, 0.0, 0.0
        for at in range(start, stop):
            value = order[at]
            is_light = goes_left(nodes, term.node, cells[offset + value]) == term.light_left
            order[at], order[middle] = order[middle], value
            middle += is_light
            light += chances[value] * is_light
            heavy += chances[value] * (not is_light)
        runs[2 * t, 0], runs[2 * t, 1], found[2 * t] = middle, stop, heavy
        runs[2 * t + 1, 0], runs[2 * t + 1, 1], found[2 * t + 1] = start, middle, light
        others = reach[term.parent] / max(found[term.earlier], NEVER)
        reach[2 * t], reach[2 * t + 1] = others * heavy, others * light
    return found, reach


@by_reference
class Summed(NamedTuple):
    nodes: Nodes
    records: NDArray[np.void]
    ends: Ints
    """The first term of each tree, and where the last tree ends."""
    chances: Floats
    worths: Floats


@by_reference
class Lanes(NamedTuple):
    table: Floats
    """The lines of each branch of one tree. Its first branch stands for `ROOT`."""
    above: Floats
    """`table` again: under one name, LLVM would not vectorise the loops over lanes."""
    cells: Int32s
    """A line for each column, and a spare."""
    kept: Floats
    totals: Floats
    """A line for each player."""


def new_lanes(ends: Ints, n_columns: int, n_players: int) -> Lanes:
    table = np.empty((2 * np.diff(ends).max(initial=0) + 2) * int(_BRANCH))
    table = table[-table.ctypes.data % 64 // table.itemsize :]  # At the start of a cache line.
    table[:_BRANCH] = 1.0
    cells = np.empty((n_columns + 1, LANES), np.int32)
    return Lanes(table, table, cells, *np.empty((2, n_players, LANES)))


@borrowing
def add_gradients(
    trees: Summed,
    which: Ints,
    cells: Int32s,
    kept: Floats,
    points: Floats,
    weights: Floats,
    lanes: Lanes,
    found: Floats,
) -> None:
    """To each row's line of `found`, adds the gradient of some trees at each of the `points`, times
    its weight. A player is kept with the point's probability, plus its own in `kept`.

    A row's points are added in one order, so its result is the same in any batch.
    """
    count = len(cells) * len(points)
    for first in range(0, count, LANES):
        used = min(LANES, count - first)
        width = used if used == 1 else (used + _VECTOR - 1) // _VECTOR * _VECTOR
        for lane in range(width):
            row, point = divmod(first + min(lane, used - 1), len(points))
            for column in range(cells.shape[1]):
                lanes.cells[column, lane] = cells[row, column]
            for player in range(kept.shape[1]):
                lanes.kept[player, lane] = kept[row, player] + points[point]
                lanes.totals[player, lane] = 0.0
        for tree in which:
            _add_tree(trees, trees.ends[tree], trees.ends[tree + 1], lanes, np.uint64(width))
        for lane in range(used):
            row, point = divmod(first + lane, len(points))
            for player in range(kept.shape[1]):
                found[row, player] += weights[point] * lanes.totals[player, lane]


@inlined
def _add_tree(trees: Summed, first: int, end: int, lanes: Lanes, width: np.uint64) -> None:
    nodes, records, chances, worths = trees.nodes, trees.records, trees.chances, trees.worths
    table, above, cells = lanes.table, lanes.above, lanes.cells
    kept, totals = lanes.kept, lanes.totals
    for t in range(first, end):
        term = records[np.uint64(t)]
        heavy, light, parent, earlier = _places(term, t, first)
        before, if_heavy, if_light = chances[term.earlier], chances[2 * t], chances[2 * t + 1]
        column, least, most = _test(nodes, np.uint64(term.node), cells, width)
        player, light_left = np.uint64(term.player), term.light_left
        for lane in range(width):
            k, cell = kept[player, lane], cells[column, lane]
            arrives = above[earlier + _OWN + lane]
            turns = arrives * (((least <= cell) & (cell <= most)) == light_left)
            scale = 1 / _mixed(before, arrives, k)
            others = above[parent + _REACH + lane] * scale
            table[heavy + _OWN + lane], table[light + _OWN + lane] = arrives - turns, turns
            table[heavy + _REACH + lane] = others * _mixed(if_heavy, arrives - turns, k)
            table[light + _REACH + lane] = others * _mixed(if_light, turns, k)
            table[heavy + _WORTH + lane] = table[light + _WORTH + lane] = 0.0
            table[heavy + _SPLIT + lane], table[light + _SPLIT + lane] = scale, others
    for t in range(end - 1, first - 1, -1):
        term = records[np.uint64(t)]
        heavy, light, parent, _ = _places(term, t, first)
        before, if_heavy, if_light = chances[term.earlier], chances[2 * t], chances[2 * t + 1]
        player, worth = np.uint64(term.player), worths[np.uint64(t)]
        for lane in range(width):
            k, scale = kept[player, lane], table[heavy + _SPLIT + lane]
            stays, turns = table[heavy + _OWN + lane], table[light + _OWN + lane]
            ahead, aside = table[heavy + _WORTH + lane], table[light + _WORTH + lane] + worth
            mean = _mixed(if_heavy, stays, k) * ahead + _mixed(if_light, turns, k) * aside
            slope = (stays - if_heavy) * ahead + (turns - if_light) * aside
            slope -= (stays + turns - before) * (mean * scale)
            totals[player, lane] += table[light + _SPLIT + lane] * slope
            above[parent + _WORTH + lane] = mean * scale


@inlined
def _places(term: np.record, t: int, first: int) -> tuple[np.uint64, ...]:
    """In the table: a term's two branches, its `parent` and its `earlier`."""
    heavy = np.uint32(2 * (t - first) + 1) * _BRANCH  # With 64 bits, the way up is not vectorised.
    parent = np.uint64(max(term.parent - 2 * first + 1, 0)) * _BRANCH
    return heavy, heavy + _BRANCH, parent, np.uint64(max(term.earlier - 2 * first + 1, 0)) * _BRANCH


@inlined
def _mixed(redrawn: float, own: float, kept: float) -> float:
    return redrawn + kept * (own - redrawn) + _LEAST_CHANCE


@inlined
def _test(
    nodes: Nodes, node: np.uint64, cells: Int32s, width: np.uint64
) -> tuple[np.uint64, np.int32, np.int32]:
    """A line of `cells`, and the range in it that goes left. A set test fills the spare line."""
    column, table = np.uint64(nodes.column[node]), nodes.table[node]
    if table == NO_SET:
        return column, np.int32(MISSING + (not nodes.missing_left[node])), nodes.cut[node]
    for lane in range(width):
        cells[-1, lane] = nodes.sides[table + cells[column, lane]]
    return np.uint64(len(cells) - 1), np.int32(1), np.int32(1)

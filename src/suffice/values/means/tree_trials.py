"""The scores of a sum of trees on one sample of background rows, spliced with each of many rows."""

import numpy as np
from numpy.typing import NDArray

from suffice.models.grid import MISSING
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.models.vote import Vote
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.jit import borrowing, inlined

_MOST_NODES = 2**16
"""In one tree. Small node numbers let one instruction move many trials."""


def fits(trees: Trees) -> bool:
    return trees.shared(_largest_tree) <= _MOST_NODES


def scores(trees: Trees, rows: Floats, kept: Bools, sample: Int32s) -> Floats:
    """(rows, scores, trials), up to rounding. `kept` marks each row's columns, and `sample` has
    the cells of the background, a line for each column."""
    size, n_trials = trees.shared(_largest_tree), sample.shape[1]
    sums = np.empty((len(rows), len(trees.vote.base), n_trials))
    sums[:] = trees.vote.base[:, None]
    scratch = (
        np.empty((size, n_trials), np.bool_),
        np.full(size, -1, np.int32),
        np.empty(size + 1, np.int32),
        np.empty(n_trials, np.uint16),
    )
    _add_trees(trees.nodes, trees.vote, trees.grid.cells(rows), kept, sample, sums, *scratch)
    return sums


def _largest_tree(trees: Trees) -> int:
    return int(np.diff(trees.splits.roots, append=len(trees.splits.column)).max())


@borrowing
def _add_trees(
    nodes: Nodes,
    vote: Vote,
    rows: Int32s,
    kept: Bools,
    sample: Int32s,
    totals: Floats,
    sides: Bools,
    known_for: Int32s,
    waiting: Int32s,
    at: NDArray[np.uint16],
) -> None:
    """All the trials go down a tree together. A kept column sends them one way, so its nodes are
    skipped, and each other node moves on those that are `at` it.

    The `sides` of the trials at a node serve all the rows, once they are `known_for` this tree.
    """
    column, values = nodes.column, vote.values
    for tree, root in enumerate(nodes.roots):
        for row in range(len(rows)):
            cells, held = rows[row], kept[row]
            top = _past_kept(nodes, root, cells, held)
            at.fill(top - root)
            waiting[0], depth = top, int(column[top] != LEAF)
            while depth:
                depth -= 1
                node = waiting[depth]
                lefts = sides[node - root]
                if known_for[node - root] != tree:
                    known_for[node - root] = tree
                    _mark_sides(nodes, node, sample[column[node]], lefts)
                left = _past_kept(nodes, nodes.left[node], cells, held)
                right = _past_kept(nodes, nodes.right[node], cells, held)
                _move(at, lefts, node - root, left - root, right - root)
                waiting[depth] = left
                depth += column[left] != LEAF
                waiting[depth] = right
                depth += column[right] != LEAF
            for k in range(values.shape[1]):
                sums, leaves = totals[row, vote.first_score[tree] + k], values[root:, k]
                for trial in range(len(at)):
                    sums[trial] += leaves[at[trial]]


@inlined
def _past_kept(nodes: Nodes, node: int, cells: Int32s, kept: Bools) -> int:
    while nodes.column[node] != LEAF and kept[nodes.column[node]]:
        left = goes_left(nodes, node, cells[nodes.column[node]])
        node = nodes.left[node] if left else nodes.right[node]
    return node


@inlined
def _move(at: NDArray[np.uint16], lefts: Bools, node: int, left: int, right: int) -> None:
    here, if_left, if_right = np.uint16(node), np.uint16(left), np.uint16(right)
    for trial in range(len(at)):
        child = if_left if lefts[trial] else if_right
        now = at[trial]
        # Arithmetic, as a plain choice would become a masked store, which is not vectorised.
        at[trial] = now ^ ((now ^ child) & np.uint16(-np.int16(now == here)))


@inlined
def _mark_sides(nodes: Nodes, node: int, cells: Int32s, lefts: Bools) -> None:
    if nodes.table[node] != NO_SET:
        sides = nodes.sides[nodes.table[node] :]
        for trial in range(len(cells)):
            lefts[trial] = sides[np.uint32(cells[trial])]
    else:
        least, cut = MISSING if nodes.missing_left[node] else MISSING + 1, nodes.cut[node]
        for trial in range(len(cells)):
            lefts[trial] = (least <= cells[trial]) & (cells[trial] <= cut)

"""Minimises a counterexample, by undoing the changes that it can do without."""

import numpy as np

from suffice.models.splits import LEAF
from suffice.models.trees import Nodes, goes_left
from suffice.models.vote import Vote, settle
from suffice.runtime.arrays import Bools, Int32s
from suffice.runtime.jit import inlined, kernel


@kernel
def minimise(nodes: Nodes, vote: Vote, wanted: Bools, point: Int32s, origin: Int32s) -> None:
    """Move each column of `point` in turn to its cell in `origin`, if the class stays wanted."""
    n_trees, scores = len(nodes.roots), np.empty(len(vote.base))
    leaves, strays = np.empty(n_trees, dtype=np.int32), np.empty(n_trees, dtype=np.int64)
    new_leaves, new_strays = np.empty_like(leaves), np.empty_like(strays)
    for tree in range(n_trees):
        leaves[tree], strays[tree] = _walk(nodes, nodes.roots[tree], point, origin)
    for column in range(len(point)):
        before, point[column] = point[column], origin[column]
        if before == origin[column]:
            continue
        moved = False
        for tree in range(n_trees):
            new_leaves[tree], new_strays[tree] = leaves[tree], strays[tree]
            if strays[tree] >> (column & 63) & 1:
                new_leaves[tree], new_strays[tree] = _walk(nodes, nodes.roots[tree], point, origin)
                moved |= new_leaves[tree] != leaves[tree]
        if moved and not wanted[settle(vote, new_leaves, scores)]:
            point[column] = before
        else:
            leaves, new_leaves, strays, new_strays = new_leaves, leaves, new_strays, strays


@inlined
def _walk(nodes: Nodes, node: int, point: Int32s, origin: Int32s) -> tuple[int, int]:
    """The leaf reached, and a bit for each column (modulo 64) where `origin` would turn off."""
    strays = 0
    while nodes.column[node] != LEAF:
        column = nodes.column[node]
        left = goes_left(nodes, node, point[column])
        strays |= np.int64(left != goes_left(nodes, node, origin[column])) << (column & 63)
        node = nodes.left[node] if left else nodes.right[node]
    return node, strays

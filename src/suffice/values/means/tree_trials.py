"""The scores of a sum of trees on one sample of background rows, spliced with each of many rows.

All the trials go down a tree together. A kept column sends them one way, so its nodes are skipped.
At any other node, those that go right leave their group for a new one. Groups have the narrowest
numbers that the trees allow, so that one instruction moves many trials.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from suffice.models.grid import MISSING
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.models.vote import Vote
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.jit import borrowing, inlined

Narrow: TypeAlias = NDArray[np.unsignedinteger[Any]]


def trial_scores(trees: Trees, rows: Floats, kept: Bools, sample: Narrow) -> Floats:
    """(rows, scores, trials), up to rounding. `kept` marks each row's columns, and `sample` has
    the cells of the background, a line for each column."""
    n_nodes, n_trials = trees.shared(_largest_tree), sample.shape[1]
    scores = np.empty((len(rows), len(trees.vote.base), n_trials))
    scores[:] = trees.vote.base[:, None]
    narrow = np.min_scalar_type(n_nodes // 2)
    scratch = (
        np.empty(n_trials, narrow),
        np.empty((n_nodes, n_trials), narrow),
        np.full(n_nodes, -1, np.int32),
        np.empty(n_nodes, np.int32),
        np.empty(n_nodes),
    )
    _add_trees(trees.nodes, trees.vote, trees.grid.cells(rows), kept, sample, scores, *scratch)
    return scores


def _largest_tree(trees: Trees) -> int:
    return int(np.diff(trees.splits.roots, append=len(trees.splits.column)).max())


@borrowing
def _add_trees(
    nodes: Nodes,
    vote: Vote,
    rows: Int32s,
    kept: Bools,
    sample: Narrow,
    scores: Floats,
    groups: Narrow,
    rights: Narrow,
    known_for: Int32s,
    at: Int32s,
    leaf_values: Floats,
) -> None:
    """Each group is `at` a node. The `rights` of a node, all ones for a trial that goes right,
    serve every row once they are `known_for` this tree."""
    column, values, narrow = nodes.column, vote.values, groups.dtype.type
    for tree, root in enumerate(nodes.roots):
        for row in range(len(rows)):
            cells, held = rows[row], kept[row]
            groups.fill(0)
            at[0], group, n_groups = root, 0, 1
            while group < n_groups:
                node = at[group]
                if column[node] == LEAF:
                    group += 1
                elif held[column[node]]:
                    left = goes_left(nodes, node, cells[column[node]])
                    at[group] = nodes.left[node] if left else nodes.right[node]
                else:
                    leaving = rights[node - root]
                    if known_for[node - root] != tree:
                        known_for[node - root] = tree
                        _mark_rights(nodes, node, sample[column[node]], leaving)
                    old, flip = narrow(group), narrow(group ^ n_groups)
                    for trial in range(len(groups)):
                        groups[trial] ^= leaving[trial] & (
                            flip if groups[trial] == old else narrow(0)
                        )
                    at[group], at[n_groups] = nodes.left[node], nodes.right[node]
                    n_groups += 1
            for k in range(values.shape[1]):
                for group in range(n_groups):
                    leaf_values[group] = values[at[group], k]
                sums = scores[row, vote.first_score[tree] + k]
                for trial in range(len(groups)):
                    sums[trial] += leaf_values[groups[trial]]


@inlined
def _mark_rights(nodes: Nodes, node: int, cells: Narrow, rights: Narrow) -> None:
    if nodes.table[node] != NO_SET:
        sides = nodes.sides[nodes.table[node] :]
        for trial in range(len(cells)):
            rights[trial] = np.int32(sides[np.uint32(cells[trial])]) - 1
    else:
        narrow = cells.dtype.type
        least = narrow(MISSING if nodes.missing_left[node] else MISSING + 1)
        span = narrow(nodes.cut[node] - least)
        for trial in range(len(cells)):  # Unsigned, one comparison tests both ends.
            rights[trial] = -np.int8(narrow(cells[trial] - least) > span)

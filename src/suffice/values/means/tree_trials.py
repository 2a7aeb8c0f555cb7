"""The scores of a sum of trees on one sample of background rows, spliced with each of many rows.

Only a tree that tests a kept column changes the sample's own scores. All the trials go down it
together. A kept column sends them one way, so its nodes are skipped. At any other node, those that
go right leave their group for a new one. Groups have the narrowest numbers that the trees allow, so
that one instruction moves many trials.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from suffice.models.grid import MISSING
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.models.vote import Vote, tally
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import borrowing, by_reference, inlined

Narrow: TypeAlias = NDArray[np.unsignedinteger[Any]]


@by_reference
class _Sample(NamedTuple):
    cells: Narrow
    """A line for each column."""
    leaves: NDArray[np.uint32]
    """A line for each tree."""


@by_reference
class _Scratch(NamedTuple):
    groups: Narrow
    at: Int32s
    """Each trial's group, and each group's node."""
    rights: Narrow
    known_for: Int32s
    """For each node, all ones for a trial that goes right; and the tree of which that is so."""
    leaf_values: Floats
    unspliced: Floats
    """What one tree gives to each group, and to each trial with nothing kept."""


class TreeTrials:
    def __init__(self, trees: Trees, sample: Floats) -> None:
        narrow = np.promote_types(np.min_scalar_type(trees.grid.sizes.max()), np.uint16)
        cells = np.ascontiguousarray(trees.grid.cells(sample, narrow).T)
        self._trees, self._sample = trees, _Sample(cells, trees.leaves(sample))
        self._unspliced = tally(trees.vote, self._sample.leaves)[0]
        self._ends = np.append(trees.splits.roots, len(trees.splits.column))
        self._most_nodes = int(np.diff(self._ends).max())
        # Rounding enters four times: in the library's sums for the sample and for spliced rows,
        # and where we subtract a tree's old leaf and add the difference.
        self._error = np.full(1, 4 * trees.rounding_error)

    def scores(self, rows: Floats, kept: Bools) -> tuple[Floats, Floats]:
        """(rows, scores, trials), and how far rounding can move the difference of two. `kept`
        marks each row's columns."""
        trees, n_nodes = self._trees, self._most_nodes
        scores = np.repeat(self._unspliced[None], len(rows), axis=0)
        narrow, n_trials = np.min_scalar_type(n_nodes // 2), scores.shape[2]
        scratch = _Scratch(
            groups=np.empty(n_trials, narrow),
            at=np.empty(n_nodes, np.int32),
            rights=np.empty((n_nodes, n_trials), narrow),
            known_for=np.full(n_nodes, -1, np.int32),
            leaf_values=np.empty(n_nodes),
            unspliced=np.empty((trees.vote.values.shape[1], n_trials)),
        )
        spliced = trees.grid.cells(rows), kept, self._sample
        _add_changes(trees.nodes, trees.vote, self._ends, *spliced, scratch, scores)
        return scores, self._error


@borrowing
def _add_changes(
    nodes: Nodes,
    vote: Vote,
    ends: Ints,
    rows: Int32s,
    kept: Bools,
    sample: _Sample,
    scratch: _Scratch,
    scores: Floats,
) -> None:
    values, groups, leaf_values = vote.values, scratch.groups, scratch.leaf_values
    for tree in range(len(ends) - 1):
        is_first = True
        for row in range(len(rows)):
            if not _tests_any(nodes.column[ends[tree] : ends[tree + 1]], kept[row]):
                continue
            n_groups = _descend(nodes, tree, rows[row], kept[row], sample.cells, scratch)
            for k in range(values.shape[1]):
                sums, unspliced = scores[row, vote.first_score[tree] + k], scratch.unspliced[k]
                for trial in range(len(groups) if is_first else 0):
                    unspliced[trial] = values[sample.leaves[tree, trial], k]
                for group in range(n_groups):
                    leaf_values[group] = values[scratch.at[group], k]
                for trial in range(len(groups)):
                    sums[trial] += leaf_values[groups[trial]] - unspliced[trial]
            is_first = False


@inlined
def _tests_any(columns: Int32s, held: Bools) -> bool:
    at = 0
    while at < len(columns) and not (columns[at] != LEAF) & held[columns[at]]:
        at += 1
    return at < len(columns)


@inlined
def _descend(
    nodes: Nodes, tree: int, cells: Int32s, held: Bools, sample: Narrow, scratch: _Scratch
) -> int:
    """Takes each group to a leaf, and gives their number."""
    column, root, groups, at = nodes.column, nodes.roots[tree], scratch.groups, scratch.at
    narrow = groups.dtype.type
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
            leaving = scratch.rights[node - root]
            if scratch.known_for[node - root] != tree:
                scratch.known_for[node - root] = tree
                _mark_rights(nodes, node, sample[column[node]], leaving)
            old, flip = narrow(group), narrow(group ^ n_groups)
            for trial in range(len(groups)):
                groups[trial] ^= leaving[trial] & (flip if groups[trial] == old else narrow(0))
            at[group], at[n_groups] = nodes.left[node], nodes.right[node]
            n_groups += 1
    return n_groups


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

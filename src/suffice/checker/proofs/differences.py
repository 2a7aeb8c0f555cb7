"""What a sum of trees gains when some columns move from one value to another, as an ensemble."""

from dataclasses import replace

import numpy as np

from suffice.models.splits import LEAF, Splits
from suffice.models.trees import Trees
from suffice.models.vote import CUT, Vote
from suffice.runtime.arrays import Floats


def gain_beyond(trees: Trees, worth: Floats, move: dict[int, Floats], cut: float) -> Trees | None:
    """Class 1 means that the leaves' `worth` gains more than `cut`. None if the sum cannot change.

    `move` has two values for each column. The ensemble is for rows that have the first ones.
    """
    splits, parting = trees.splits, np.zeros(len(worth), dtype=np.bool_)
    for node in np.flatnonzero(np.isin(splits.column, list(move))).tolist():
        before, after = splits.left_values(node).has_each(move[splits.column[node]])
        parting[node] = before != after
    above, below, levels = parting.copy(), parting.copy(), splits.inner_levels()
    for level in reversed(levels):
        above[level] |= above[splits.left[level]] | above[splits.right[level]]
    for level in levels:
        below[splits.left[level]] |= below[level]
        below[splits.right[level]] |= below[level]
    if not parting.any():
        return None
    # A path that meets no parting node ends in the same leaf both times, and counts for nothing.
    column, roots = np.where(above | below, splits.column, LEAF), splits.roots[above[splits.roots]]
    left, right = (np.where(column == LEAF, LEAF, side) for side in (splits.left, splits.right))
    first, kept = replace(splits, roots=roots, column=column, left=left, right=right).reachable()
    left, right = np.where(parting[kept], [first.right, first.left], [first.left, first.right])
    both = Splits.concatenate([first, replace(first, left=left, right=right)])
    values = np.outer([-1, 1], (worth * below)[kept]).reshape(-1, 1)
    vote = Vote(values, np.zeros(len(both.roots), np.int64), np.zeros(1), CUT, cuts=np.array([cut]))
    return Trees(both, vote, trees.n_columns)

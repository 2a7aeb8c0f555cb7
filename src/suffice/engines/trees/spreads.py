"""Rules out, for many rows at once, that a few free columns can change their class."""

import numpy as np
from numpy.typing import NDArray

from suffice.models.splits import LEAF
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.models.vote import CUT, Vote
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import kernel

_DOUBT = 2.0**-18
"""Of the divisor: scores that are closer may have the same rounded probability."""


def may_change(trees: Trees, rows: Floats, free: Bools) -> Bools:
    """False where the class stands even if each tree takes its least favourable leaf."""
    vote, forks = trees.vote, trees.shared(_Forks).of(free)
    low, high = _spreads(trees.nodes, vote, forks, free, trees.grid.cells(rows), trees.leaves(rows))
    low, high = low - trees.rounding_error, high + trees.rounding_error
    if vote.rule == CUT:
        return np.asarray(np.searchsorted(vote.cuts, low[0]) != np.searchsorted(vote.cuts, high[0]))
    return np.asarray((high >= low.max(axis=0) - _DOUBT * vote.divisor).sum(axis=0) > 1)


class _Forks:
    def __init__(self, trees: Trees) -> None:
        self._splits, self._last = trees.splits, (b"", np.empty(0, dtype=np.int64))

    def of(self, free: Bools) -> Ints:
        """For each node, the highest one on the way to it that tests a free column; else itself."""
        if (last := self._last)[0] != free.tobytes():
            splits, forks = self._splits, np.arange(len(self._splits.column))
            for level in splits.inner_levels():
                asked = level[(forks[level] != level) | free[splits.column[level]]]
                forks[splits.left[asked]] = forks[splits.right[asked]] = forks[asked]
            last = self._last = free.tobytes(), forks
        return last[1]


@kernel
def _spreads(
    nodes: Nodes, vote: Vote, forks: Ints, free: Bools, cells: Int32s, leaves: NDArray[np.uint32]
) -> tuple[Floats, Floats]:
    """The least and the greatest of each score, with a column for each row."""
    low, high = np.empty((len(vote.base), len(cells))), np.empty((len(vote.base), len(cells)))
    for score, base in enumerate(vote.base):
        low[score] = high[score] = base
    waiting = np.empty(len(nodes.column), dtype=np.int64)
    for tree in range(len(leaves)):
        for k in range(vote.values.shape[1]):
            for row in range(len(cells)):
                least, most, depth = np.inf, -np.inf, 1
                waiting[0] = forks[leaves[tree, row]]
                while depth:
                    node = waiting[depth - 1]
                    column = nodes.column[node]
                    if column == LEAF:
                        value, depth = vote.values[node, k], depth - 1
                        least, most = min(least, value), max(most, value)
                    elif free[column]:
                        waiting[depth - 1], waiting[depth] = nodes.left[node], nodes.right[node]
                        depth += 1
                    else:
                        left = goes_left(nodes, node, cells[row, column])
                        waiting[depth - 1] = nodes.left[node] if left else nodes.right[node]
                low[vote.first_score[tree] + k, row] += least
                high[vote.first_score[tree] + k, row] += most
    return low, high

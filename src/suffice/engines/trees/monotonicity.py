"""Where a sum of trees falls as one column rises.

It falls somewhere exactly if it does between two neighbouring cells. Only the nodes that part those
cells add to the difference, so that is a small ensemble of its own, for the box oracle to search.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.trees import Trees
from suffice.models.vote import CUT, Vote
from suffice.runtime.arrays import Bools, Floats, Ints

_LAST_BITS = 2
"""A fall counts if it exceeds the rounding of the leaves in which the two rows differ."""
_GROWTH = 16.0


class Differences:
    def __init__(self, trees: Trees, column: int, weights: Floats) -> None:
        """`weights` make one sum of the trees' scores."""
        self._trees, self._column, splits, vote = trees, column, trees.splits, trees.vote
        first = np.repeat(vote.first_score, np.diff(splits.roots, append=len(splits.column)))
        own = weights[first[:, None] + np.arange(vote.values.shape[1])]
        terms = np.where((splits.column == LEAF)[:, None], vote.values * own, 0.0)
        eps = float(np.finfo(np.float32 if vote.float32 else np.float64).eps)
        self._values, self._errors = terms.sum(axis=1), _LAST_BITS * eps * abs(terms).sum(axis=1)
        self._levels = splits.inner_levels()
        self._asking = np.flatnonzero(splits.column == column)
        self._least, self._most = self._extremes()

    def doubtful(self, values: Floats) -> Iterator[tuple[float, float, Iterator[Trees]]]:
        """Neighbours among rising `values`, with ensembles whose class 1 means a fall there.

        The first takes any fall, and later ones only greater falls, which the model's own rounding
        cannot hide. They are for rows that have the lower value. Pairs at which no tree can fall
        are passed over.
        """
        splits, asking = self._trees.splits, self._asking
        for (low, before), (high, after) in pairwise(
            (v, self._goes_left(v)) for v in values.tolist()
        ):
            parting, left = asking[before != after], before[before != after]
            children = np.array([splits.right[parting], splits.left[parting]])
            lower, higher = np.where(left, children[::-1], children)
            if (self._most[lower] > self._least[higher]).any():
                yield low, high, self._differences(parting)

    def _goes_left(self, value: float) -> Bools:
        nodes, asking = self._trees.nodes, self._asking
        (cell,) = self._trees.grid.column_cells(self._column, np.array([value]))
        left, tables = cell <= nodes.cut[asking], nodes.table[asking]
        left[tables != NO_SET] = nodes.sides[tables[tables != NO_SET] + cell]
        return np.asarray(left)

    def _extremes(self) -> tuple[Floats, Floats]:
        """Of the leaves under each node."""
        splits, least, most = self._trees.splits, self._values.copy(), self._values.copy()
        for level in reversed(self._levels):
            left, right = splits.left[level], splits.right[level]
            least[level] = np.minimum(least[left], least[right])
            most[level] = np.maximum(most[left], most[right])
        return least, most

    def _differences(self, parting: Ints) -> Iterator[Trees]:
        """The trees around these nodes, less a copy that takes the other way at them."""
        splits, marked = self._trees.splits, np.zeros(len(self._values), dtype=np.bool_)
        marked[parting] = True
        above, below = marked.copy(), marked.copy()
        for level in reversed(self._levels):
            above[level] |= above[splits.left[level]] | above[splits.right[level]]
        for level in self._levels:
            for child in (splits.left[level], splits.right[level]):
                below[child] |= below[level]
        inner = (above | below) & (splits.column != LEAF)
        lower, kept = replace(
            splits,
            roots=splits.roots[above[splits.roots]],
            column=np.where(inner, splits.column, LEAF),
            left=np.where(inner, splits.left, LEAF),
            right=np.where(inner, splits.right, LEAF),
        ).reachable()
        left, right = np.where(marked[kept], [lower.right, lower.left], [lower.left, lower.right])
        both = Splits.concatenate([lower, replace(lower, left=left, right=right)])
        sums, errors = ((part * below)[kept] for part in (self._values, self._errors))
        values = np.append(sums - errors, -sums - errors)[:, None]
        vote = Vote(values, np.zeros(len(both.roots), dtype=np.int64), np.zeros(1), CUT)
        cut = 0.0
        while cut < 2 * self._trees.score_bound:
            yield Trees(both, vote._replace(cuts=np.array([cut])), self._trees.n_columns)
            cut = max(cut * _GROWTH, self._trees.rounding_error / _GROWTH**2)

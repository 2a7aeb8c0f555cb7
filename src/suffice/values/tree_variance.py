"""The variance of a sum of trees under independent features: a sum over pairs of leaves.

What some features explain is the covariance of the scores of a row and of a copy that keeps them.
"""

from collections.abc import Callable

import numpy as np

from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks, map_threads
from suffice.search import Subset
from suffice.search.valued.objective import NOISE
from suffice.values.layout import ROOT, TreeLayout
from suffice.values.loss import flags
from suffice.values.shares import ExactShare
from suffice.values.tree import PAIRS_PER_CALL, overlap, pair_mass

_BLOCKS = 8
_MAX_TERMS, _MAX_ENTRIES = 2e9, 1e7
"""What tables may cost to fill, and to hold."""
_SAMPLED_LEAVES = 256


class TreeSumShare(ExactShare):
    def __init__(
        self, trees: Trees, layout: TreeLayout, n_threads: int, deadline: Deadline
    ) -> None:
        values, count = _centred_values(trees, layout), len(layout.leaves)
        n_threads = n_threads if count**2 > PAIRS_PER_CALL else 1
        tables = _by_tables(layout, values, n_threads, deadline)
        self._covariance = tables or _by_descent(layout, values, n_threads)
        self.affordable = 4096 if tables else 64
        self._size = len(layout.leaf_region)
        self._variance = self._covariance(np.ones(self._size, dtype=np.bool_))
        by_tree = float((values**2 @ layout.leaf_mass).sum())
        super().__init__(self._variance > NOISE * by_tree + (NOISE * trees.score_bound) ** 2)

    def spread(self, kept: Subset) -> float:
        return self._variance - self._covariance(flags(kept, self._size))


def _centred_values(trees: Trees, layout: TreeLayout) -> Floats:
    """For each score, what each leaf adds to it beyond the mean of its tree."""
    values = trees.vote.values[layout.node[layout.leaves]].T
    values = values[1:] if len(values) == 2 else values  # Two probabilities vary alike.
    tree = np.cumsum(layout.via == ROOT)[layout.leaves] - 1
    return np.array([each - np.bincount(tree, each * layout.leaf_mass)[tree] for each in values])


def _by_descent(layout: TreeLayout, values: Floats, n_threads: int) -> Callable[[Bools], float]:
    """Goes through the pairs anew for each set."""
    count, reached = len(layout.leaves), np.flatnonzero(layout.leaf_mass).astype(np.int32)
    pieces = []
    for own in values:
        for block in blocks(count, max(64, min(count // _BLOCKS, 4 * PAIRS_PER_CALL // count))):
            # A pair across blocks is met once, and stands for both of its orders.
            weights = layout.leaf_mass * own * (1 + (np.arange(count) >= block.stop))
            leaves = layout.leaves[block], reached[reached >= block.start], own[block]
            pieces.append((layout._replace(leaf_mass=weights), leaves))
    return lambda kept: sum(
        map_threads(lambda piece: pair_mass(piece[0], kept, *piece[1]), pieces, n_threads)
    )


def _by_tables(
    layout: TreeLayout, values: Floats, n_threads: int, deadline: Deadline
) -> Callable[[Bools], float] | None:
    """Goes through the pairs once, unless paths are too long for that.

    A leaf's part in the covariance depends only on which features of its own path are kept. So
    it has a table with an entry for each subset of those.
    """
    masses = np.add.reduceat(layout.high - layout.low, layout.first_span[:-1])
    reached = layout.leaf_mass > 0
    regions = layout.leaf_region.T[reached]
    tests = masses[regions] < 1
    sizes, few = 2.0 ** tests.sum(axis=1), tests[:: len(tests) // _SAMPLED_LEAVES + 1] * 1.0
    terms = np.mean(2 ** (few @ few.T)) * len(tests) ** 2 / 2
    if terms > _MAX_TERMS or sizes.sum() > _MAX_ENTRIES:
        return None
    paths = np.argsort(~tests, axis=1, kind="stable")[:, : tests.sum(axis=1).max()].copy()
    bits = np.take_along_axis(tests, paths, axis=1) << np.arange(paths.shape[1])
    starts = np.append(0, np.cumsum(sizes)).astype(np.int64)
    tables, weights = np.zeros(starts[-1]), (values * layout.leaf_mass).T[reached]

    def fill(block: slice) -> None:
        if block.start:
            deadline.check()
        for leaf in range(block.start, block.stop):
            path, table = paths[leaf, bits[leaf] > 0], tables[starts[leaf] : starts[leaf + 1]]
            _fill(layout, masses, regions, weights[: leaf + 1] @ weights[leaf], path, table)

    map_threads(fill, blocks(len(regions), 64), n_threads)
    return lambda kept: float(tables[starts[:-1] + np.einsum("ij,ij->i", kept[paths], bits)].sum())


@kernel
def _fill(
    layout: TreeLayout, masses: Floats, regions: Int32s, weights: Floats, path: Ints, table: Floats
) -> None:
    """The table of the last of the leaves that have `weights`, from its pairs with them all.

    Keeping a feature multiplies a pair's weight by 1 + excess. Multiplied out, that is a term for
    each subset of the features that both leaves test (Hoeffding's decomposition).
    """
    leaf, hulls = len(weights) - 1, layout.hull
    terms, subsets = np.empty(len(table)), np.zeros(len(table), dtype=np.uint32)
    for other in range(leaf + 1):
        terms[0], count = weights[other] * (1 if other == leaf else 2), 1
        for place in range(len(path)):
            own, its = regions[leaf, path[place]], np.uint32(regions[other, path[place]])
            if masses[its] < 1:
                both = min(hulls[own, 1], hulls[its, 1]) - max(hulls[own, 0], hulls[its, 0])
                if hulls[own, 2] + hulls[its, 2] > 0:
                    both = overlap(layout, own, its)
                excess = max(both, 0.0) / (masses[own] * masses[its]) - 1
                for term in range(count):
                    terms[count + term] = terms[term] * excess
                    subsets[count + term] = subsets[term] | 1 << place
                    table[subsets[count + term]] += terms[count + term]
                count *= 2
    for place in range(len(path)):
        for subset in range(len(table)):
            if subset >> place & 1:
                table[subset] += table[subset ^ 1 << place]

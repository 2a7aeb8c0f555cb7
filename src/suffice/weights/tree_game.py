"""The weights of one row of one tree, worked out exactly from its paths."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.special import beta

from suffice.models.splits import LEAF
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks
from suffice.schema.features import Features
from suffice.values.paths import Paths, row_sides
from suffice.weights.sampled import Index, anchor_gains, proximity

_NODES_PER_CALL = 20_000_000
_OPEN, _ROW, _BACKGROUND = 0, 1, -1


@dataclass(frozen=True, eq=False)
class TreeGame:
    paths: Paths
    row: Floats
    label: int

    @cached_property
    def _sides(self) -> Bools:
        tree = self.paths.tree
        return row_sides(tree.nodes, tree.grid.cells(self.row[None])[0])

    @cached_property
    def _followed(self) -> Floats:
        return self.paths.followed(self._sides)

    def _slopes(self, kept: Floats | Bools | float) -> tuple[float, Floats]:
        """The chance of the row's class and its slopes, if each unit is kept with this chance."""
        chances = np.full(self.paths.n_units, kept, dtype=np.float64)
        return self.paths.slopes(self.label, self._followed, self.paths.mass, chances)

    def shapley(self) -> Floats:
        # The slope is a polynomial of lower degree than the longest path, so quadrature is exact.
        longest = int(np.diff(self.paths.edges[self.label][1], prepend=0).max())
        values = np.zeros(self.paths.n_units)
        for t, share in _quadrature(longest // 2 + 1):
            values += share * self._slopes(t)[1]
        return values

    def banzhaf(self) -> Floats:
        return self._slopes(0.5)[1]

    def anchors(self, deadline: Deadline) -> Floats:
        return anchor_gains(self._slopes, self._on_path(), deadline)

    def lime_on_tests(self) -> Floats:
        """What the surrogate tends to with ever more samples.

        Proximity is a product over the tests, so weighting by it leaves them independent, and
        each coefficient is then a slope of the chance of the row's class.
        """
        paths, followed = self.paths, self._followed
        first = (paths.earlier < 0) & (followed == 1)
        first[paths.tree.splits.roots[0]] = False
        agrees = np.zeros(paths.n_units)
        agrees[paths.unit[first]] = paths.mass[first]
        tilted = agrees / (agrees + (1 - agrees) * proximity(1.0, paths.n_units))
        slopes = paths.slopes(self.label, followed, paths.followed(~self._sides), tilted)[1]
        return np.where((agrees > 0) & (agrees < 1), slopes, 0.0)

    def _on_path(self) -> Bools:
        splits = self.paths.tree.splits
        tested, node = np.zeros(self.paths.n_units, dtype=np.bool_), splits.roots[0]
        while splits.column[node] != LEAF:
            node = splits.left[node] if self._sides[node] else splits.right[node]
            tested[self.paths.unit[node]] = True
        return tested


@cache
def _quadrature(size: int) -> list[tuple[float, float]]:
    """The points and shares of Gauss and Legendre, from 0 to 1."""
    points, shares = np.polynomial.legendre.leggauss(size)
    return list(zip((points + 1) / 2, shares / 2, strict=True))


def against_background(
    index: Index,
    tree: Trees,
    features: Features,
    row: Floats,
    background: Floats,
    deadline: Deadline,
) -> Floats:
    """Exact Shapley or Banzhaf values when the rest of a row comes from a background.

    Against one background row, a leaf is reached by the coalitions that hold the features on which
    its path follows the row, and none of those on which it follows the background.
    """
    sizes = np.arange(len(np.unique(tree.splits.column)) + 1)
    held, barred = sizes[:, None], sizes[None, :]
    shares = beta(held + 1, barred + 1) if index == "shap" else 0.5 ** (held + barred)
    wanted = tree.leaf_classes == tree.predict(row[None])[0]
    own, values = tree.grid.cells(row[None])[0], np.zeros(len(features))
    for block in blocks(len(background), _NODES_PER_CALL // len(wanted) + 1):
        deadline.check()
        for other in tree.grid.cells(background[block]):
            _add_gains(tree.nodes, features.of_column, wanted, own, other, shares, values)
    return values / len(background)


@kernel
def _add_gains(
    nodes: Nodes,
    owner: Ints,
    wanted: Bools,
    own: Int32s,
    other: Int32s,
    shares: Floats,
    values: Floats,
) -> None:
    """Walks depth first. Where the two rows part, it follows the row and then the background."""
    follows = np.zeros(len(values), dtype=np.int64)
    forks = np.empty(len(values), dtype=np.int64)
    depth, node = 0, nodes.roots[0]
    while True:
        while nodes.column[node] != LEAF:
            column = nodes.column[node]
            ours, theirs = (
                goes_left(nodes, node, own[column]),
                goes_left(nodes, node, other[column]),
            )
            if ours != theirs and follows[owner[column]] == _OPEN:
                follows[owner[column]], forks[depth] = _ROW, node
                depth += 1
            left = ours if follows[owner[column]] == _ROW else theirs
            node = nodes.left[node] if left else nodes.right[node]
        if wanted[node]:
            _credit(nodes.column, owner, forks, depth, follows, shares, values)
        while depth and follows[owner[nodes.column[forks[depth - 1]]]] == _BACKGROUND:
            depth -= 1
            follows[owner[nodes.column[forks[depth]]]] = _OPEN
        if not depth:
            return
        node = forks[depth - 1]
        follows[owner[nodes.column[node]]] = _BACKGROUND


@kernel
def _credit(
    column: Int32s,
    owner: Ints,
    forks: Ints,
    depth: int,
    follows: Ints,
    shares: Floats,
    values: Floats,
) -> None:
    held = 0
    for fork in range(depth):
        held += follows[owner[column[forks[fork]]]] == _ROW
    for fork in range(depth):
        feature = owner[column[forks[fork]]]
        if follows[feature] == _ROW:
            values[feature] += shares[held - 1, depth - held]
        else:
            values[feature] -= shares[held, depth - held - 1]

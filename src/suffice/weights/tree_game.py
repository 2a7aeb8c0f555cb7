"""The weights of one row of one tree, worked out exactly from its paths."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from suffice.models.splits import LEAF
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.values.means.trees import gauss_legendre
from suffice.values.paths import Paths, row_sides
from suffice.weights.sampled import anchor_gains, proximity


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
        for t, share in zip(*gauss_legendre(longest // 2 + 1), strict=True):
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

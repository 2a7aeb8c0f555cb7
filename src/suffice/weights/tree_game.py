"""The weights of one row of one tree, at either unit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from suffice.models.splits import LEAF
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.values.paths import Paths
from suffice.weights.anchors import anchor_gains
from suffice.weights.lime import proximity


@dataclass(frozen=True, eq=False)
class TreeGame:
    paths: Paths
    row: Floats
    label: int

    @cached_property
    def _sides(self) -> Bools:
        return self.paths.sides(self.row)

    @cached_property
    def _followed(self) -> Floats:
        return self.paths.followed(self._sides)

    def shapley(self) -> Floats:
        return self.paths.shapley(self.label, self._followed)

    def banzhaf(self) -> Floats:
        return self.paths.banzhaf(self.label, self._followed)

    def anchors(self, deadline: Deadline) -> Floats:
        def gains(kept: Bools) -> tuple[float, Floats]:
            return self.paths.slopes(
                self.label, self._followed, self.paths.mass, kept.astype(float)
            )

        return anchor_gains(gains, self._on_path(), deadline)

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

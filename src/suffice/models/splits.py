"""The shape of one or more trees, as readers describe it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.valueset import ValueSet

LEAF = -1
NO_SET = -1


@dataclass(frozen=True, eq=False)
class Splits:
    """Arrays over the nodes of all trees, tree after tree. Every node hangs from a root.

    A present value goes left if it is at most `threshold`, compared in float64, or, at a node
    with a `set_index`, if it is in that set. A missing value follows `missing_left`.
    """

    roots: Ints
    column: Ints
    """`LEAF` at a leaf."""
    left: Ints
    right: Ints
    threshold: Floats
    missing_left: Bools
    stated: Floats
    """The threshold as the model stores it; it names a test and tells tests apart."""
    set_index: Ints
    sets: Sequence[ValueSet] = ()

    @classmethod
    def concatenate(cls, trees: Sequence[Splits]) -> Splits:
        first_node = np.cumsum([0] + [len(tree.column) for tree in trees])
        first_set = np.cumsum([0] + [len(tree.sets) for tree in trees])

        def joined(field: str) -> np.ndarray:
            return np.concatenate([getattr(tree, field) for tree in trees])

        def shifted(field: str, offsets: Ints) -> Ints:
            indices = joined(field)
            shifts = np.repeat(offsets[:-1], [len(getattr(tree, field)) for tree in trees])
            return np.where(indices < 0, -1, indices + shifts)

        return cls(
            roots=shifted("roots", first_node),
            column=joined("column"),
            left=shifted("left", first_node),
            right=shifted("right", first_node),
            threshold=joined("threshold"),
            missing_left=joined("missing_left"),
            stated=joined("stated"),
            set_index=shifted("set_index", first_set),
            sets=[values for tree in trees for values in tree.sets],
        )

    def reachable(self) -> tuple[Splits, Ints]:
        """Without the nodes that hang from no root, and the old numbers of those kept."""
        reached, level = np.zeros(len(self.column), dtype=np.bool_), self.roots
        while len(level):
            reached[level] = True
            inner = level[self.column[level] != LEAF]
            level = np.append(self.left[inner], self.right[inner])
            level = level[~reached[level]]
        kept, numbers = np.flatnonzero(reached), np.append(np.cumsum(reached) - 1, LEAF)
        return Splits(
            roots=numbers[self.roots],
            column=self.column[kept],
            left=numbers[self.left[kept]],
            right=numbers[self.right[kept]],
            threshold=self.threshold[kept],
            missing_left=self.missing_left[kept],
            stated=self.stated[kept],
            set_index=self.set_index[kept],
            sets=self.sets,
        ), kept

    def inner_levels(self) -> list[Ints]:
        """The inner nodes of each depth, from the roots down."""
        levels, level = [], self.roots
        while len(level := level[self.column[level] != LEAF]):
            levels.append(level)
            level = np.append(self.left[level], self.right[level])
        return levels

    def left_values(self, node: int) -> ValueSet:
        """The values that go left at an inner node."""
        missing = bool(self.missing_left[node])
        if self.set_index[node] == NO_SET:
            return ValueSet.between(-np.inf, float(self.threshold[node]), missing)
        return ValueSet(self.sets[self.set_index[node]].spans, missing)

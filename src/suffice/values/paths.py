"""Exact weights for one tree whose units are drawn independently.

The chance of reaching a leaf is a product with a factor for each unit on its path. If each unit
follows one fitted with probability `t` and another otherwise, the chance of the row's class is
multilinear in `t`, and all these weights are its slopes: at one half for Banzhaf, and averaged
from 0 to 1 for Shapley (Owen, "Multilinear Extensions of Games", 1972).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import cast

import numpy as np

from suffice.distributions.product import FittedProduct, Points
from suffice.models.splits import LEAF
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import kernel
from suffice.values.support import in_cells, merged

_NO_EDGE = -1


@dataclass(frozen=True, eq=False)
class Paths:
    """An edge is known by the node it leads to, and stands for all up to it that test its unit."""

    tree: Trees
    n_units: int
    parent: Ints
    unit: Ints
    earlier: Ints
    """The last edge before this one that tests the same unit."""
    mass: Floats
    edges: dict[int, tuple[Ints, Ints]]
    """By class, the last edge of each unit on the way to each leaf, and where each leaf's end."""

    @classmethod
    def of(
        cls,
        tree: Trees,
        unit_of_node: Ints,
        chances: Sequence[Floats],
        left: Callable[[int], Bools],
    ) -> Paths:
        """Each unit has outcomes with `chances`, and `left` tells which go left at a node."""
        splits, size = tree.splits, len(unit_of_node)
        parent, earlier, mass = np.zeros(size, np.int64), np.full(size, _NO_EDGE), np.ones(size)
        leaves: dict[int, list[list[int]]] = {}
        outcomes: dict[int, Bools] = {}
        waiting: list[tuple[int, dict[int, int]]] = [(int(splits.roots[0]), {})]
        while waiting:
            node, last = waiting.pop()
            if splits.column[node] == LEAF:
                leaves.setdefault(int(tree.leaf_classes[node]), []).append(list(last.values()))
                continue
            unit, passing = int(unit_of_node[node]), left(node)
            before = last.get(unit, _NO_EDGE)
            for child, side in (
                (int(splits.left[node]), passing),
                (int(splits.right[node]), ~passing),
            ):
                outcomes[child] = side & outcomes.get(before, True)
                parent[child], earlier[child] = node, before
                mass[child] = chances[unit][outcomes[child]].sum()
                waiting.append((child, {**last, unit: child}))
        edges = {
            label: (
                np.array([e for path in paths for e in path], np.int64),
                np.cumsum([len(p) for p in paths]),
            )
            for label, paths in leaves.items()
        }
        return cls(tree, len(chances), parent, unit_of_node[parent], earlier, mass, edges)

    def sides(self, row: Floats) -> Bools:
        """Whether the row would go left at each node."""
        return _sides(self.tree.nodes, self.tree.grid.cells(row[None])[0])

    def followed(self, sides: Bools) -> Floats:
        """1 for each edge that is open to a row which takes these sides, else 0."""
        is_left = self.tree.splits.left[self.parent] == np.arange(len(sides))
        own = sides[self.parent] == is_left
        followed, earlier = own.copy(), self.earlier.copy()
        while (later := np.flatnonzero(earlier != _NO_EDGE)).size:
            followed[later] &= own[earlier[later]]
            earlier[later] = self.earlier[earlier[later]]
        return np.where(followed, 1.0, 0.0)

    def slopes(self, label: int, near: Floats, far: Floats, t: Floats) -> tuple[float, Floats]:
        """The chance of a class, and its slope in each `t`.

        An edge has the chance `near` with the probability `t` of its unit, and else `far`.
        """
        return _slopes(*self.edges[label], self.unit, near, far, t)

    def shapley(self, label: int, followed: Floats) -> Floats:
        # The slope is a polynomial of lower degree than the longest path, so quadrature is exact.
        longest = int(np.diff(self.edges[label][1], prepend=0).max())
        values = np.zeros(self.n_units)
        for t, share in _quadrature(longest // 2 + 1):
            values += share * self.slopes(label, followed, self.mass, np.full(self.n_units, t))[1]
        return values

    def banzhaf(self, label: int, followed: Floats) -> Floats:
        return self.slopes(label, followed, self.mass, np.full(self.n_units, 0.5))[1]


@cache
def _quadrature(size: int) -> list[tuple[float, float]]:
    """The points and shares of Gauss and Legendre, from 0 to 1."""
    points, shares = np.polynomial.legendre.leggauss(size)
    return list(zip((points + 1) / 2, shares / 2, strict=True))


@kernel
def _sides(nodes: Nodes, cells: Int32s) -> Bools:
    sides = np.zeros(len(nodes.column), dtype=np.bool_)
    for node in range(len(sides)):
        if nodes.column[node] != LEAF:
            sides[node] = goes_left(nodes, node, cells[nodes.column[node]])
    return sides


@kernel
def _slopes(
    edges: Ints, ends: Ints, unit: Ints, near: Floats, far: Floats, t: Floats
) -> tuple[float, Floats]:
    slopes, before = np.zeros(len(t)), np.empty(len(t))
    total, start = 0.0, 0
    for end in ends:
        product = 1.0
        for place in range(start, end):
            edge = edges[place]
            before[place - start] = product
            product *= far[edge] + t[unit[edge]] * (near[edge] - far[edge])
        total += product
        after = 1.0
        for place in range(end - 1, start - 1, -1):
            edge = edges[place]
            slopes[unit[edge]] += before[place - start] * (near[edge] - far[edge]) * after
            after *= far[edge] + t[unit[edge]] * (near[edge] - far[edge])
        start = end
    return total, slopes


_HOLDS = np.array([True, False])


def feature_paths(tree: Trees, fitted: FittedProduct) -> Paths:
    features, column = fitted.features, tree.splits.column
    unit_of_node = np.where(column == LEAF, 0, features.of_column[column])
    on_cells = cast(FittedProduct, in_cells(fitted, tree.grid))
    cells, chances = zip(
        *(merged(cast(Points, factor)) for factor in on_cells.factors), strict=True
    )

    def left(node: int) -> Bools:
        feature = unit_of_node[node]
        drawn = cells[feature][:, features.columns[feature].index(column[node])].astype(np.int64)
        return np.asarray(tree.grid.touched(column[node], tree.splits.left_values(node))[drawn])

    return Paths.of(tree, unit_of_node, chances, left)


def split_paths(tree: Trees, test_of_node: Ints, frequencies: Floats) -> Paths:
    chances = [np.array([frequency, 1 - frequency]) for frequency in frequencies]
    return Paths.of(tree, np.maximum(test_of_node, 0), chances, lambda node: _HOLDS)

"""Exact weights for one tree whose units are drawn independently.

The chance of reaching a leaf is a product with a factor for each unit on its path. If each unit
follows one distribution with probability `t` and another otherwise, the chance of the row's class
is multilinear in `t`, and all these weights are its slopes: at one half for Banzhaf, and averaged
from 0 to 1 for Shapley (Owen, "Multilinear Extensions of Games", 1972).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.jit import kernel
from suffice.values.regions import PathRegions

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
    def of(cls, tree: Trees, regions: PathRegions) -> Paths:
        unit_of_node = np.array(regions.unit_of_node)
        splits, size = tree.splits, len(unit_of_node)
        parent, earlier, mass = np.zeros(size, np.int64), np.full(size, _NO_EDGE), np.ones(size)
        leaves: dict[int, list[list[int]]] = {}
        region: dict[int, int] = {}
        waiting: list[tuple[int, dict[int, int]]] = [(int(splits.roots[0]), {})]
        while waiting:
            node, last = waiting.pop()
            if splits.column[node] == LEAF:
                leaves.setdefault(int(tree.leaf_classes[node]), []).append(list(last.values()))
                continue
            unit = regions.unit_of_node[node]
            before = last.get(unit, _NO_EDGE)
            right, left = regions.split(region.get(before, regions.whole[unit]), node)
            for child, part in (int(splits.left[node]), left), (int(splits.right[node]), right):
                parent[child], earlier[child] = node, before
                region[child], mass[child] = part, regions.masses[part]
                waiting.append((child, {**last, unit: child}))
        edges = {
            label: (
                np.array([e for path in paths for e in path], np.int64),
                np.cumsum([len(p) for p in paths]),
            )
            for label, paths in leaves.items()
        }
        return cls(tree, len(regions.whole), parent, unit_of_node[parent], earlier, mass, edges)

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

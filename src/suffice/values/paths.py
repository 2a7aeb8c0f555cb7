"""The probabilities of the paths of a tree, if its units (features or tests) are independent.

A unit's values are placed side by side on [0, 1], each as wide as it is likely. What a path allows
of a unit is then a *region*: a few spans, whose total length is its probability. The probability of
a leaf is the product of those of its regions.

If each unit follows one distribution with probability `t` and another otherwise, the probability of
a class is multilinear in `t`. Attribution weights are its partial derivatives: at one half for
Banzhaf, and averaged from 0 to 1 for Shapley (Owen, "Multilinear Extensions of Games", 1972).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from suffice.distributions.product import FittedProduct
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import kernel
from suffice.values.function import bits_of

_RARE = 1e-8

_NO_EDGE = -1


class PathRegions:
    """Numbers the regions as they are met. Each is a bitset of its unit's values."""

    def __init__(
        self, unit_of_node: Ints, chances: Sequence[Floats], going_left: Callable[[int], int]
    ) -> None:
        """Each unit has values with `chances`, and `going_left` marks those of a node's unit."""
        self.unit_of_node: list[int] = unit_of_node.tolist()
        self.spans: list[list[tuple[float, float]]] = []
        self.masses: list[float] = []
        self._going_left = going_left
        self._edges = [[0.0, *np.cumsum(each[:-1]).tolist(), 1.0] for each in chances]
        self._bits: list[int] = []
        self._numbers: dict[tuple[int, int], int] = {}
        self.whole = tuple(
            self._number(unit, (1 << len(each)) - 1) for unit, each in enumerate(chances)
        )

    @classmethod
    def of_features(cls, nodes: Nodes, fitted: FittedProduct) -> PathRegions:
        """`fitted` draws cells."""
        cells: dict[int, Int32s] = {}
        chances = []
        for feature, columns in enumerate(fitted.features.columns):
            values, weights = fitted.marginal(feature)
            if weights.min() < _RARE:  # Only near 0 is there room for so narrow a span.
                order = np.argsort(weights, kind="stable")
                values, weights = values[order], weights[order]
            cells.update(zip(columns, values.astype(np.int32).T.copy(), strict=True))
            chances.append(weights)
        tests: dict[tuple[int, int, bool], int] = {}

        def going_left(node: int) -> int:
            column, table = int(nodes.column[node]), int(nodes.table[node])
            cut = int(nodes.cut[node]) if table == NO_SET else ~table
            test = column, cut, nodes.missing_left[node]
            if test not in tests:
                tests[test] = bits_of(_cell_sides(nodes, int(node), cells[column]))
            return tests[test]

        feature_of_node = np.where(nodes.column == LEAF, 0, fitted.features.of_column[nodes.column])
        return cls(feature_of_node, chances, going_left)

    @classmethod
    def of_tests(cls, test_of_node: Ints, frequencies: Floats) -> PathRegions:
        """The first value of a test is that it holds, which leads left."""
        chances = [np.array([frequency, 1 - frequency]) for frequency in frequencies]
        return cls(np.maximum(test_of_node, 0), chances, lambda node: 1)

    def split(self, region: int, node: int) -> tuple[int, int]:
        """The parts of a region that go right and left at a node."""
        unit, bits, left = self.unit_of_node[node], self._bits[region], self._going_left(node)
        return self._number(unit, bits & ~left), self._number(unit, bits & left)

    def share(self, part: int, whole: int) -> float:
        return self.masses[part] / self.masses[whole] if self.masses[whole] else 0.0

    def _number(self, unit: int, bits: int) -> int:
        number = self._numbers.setdefault((unit, bits), len(self._bits))
        if number == len(self._bits):
            ends, turns = [], bits ^ bits << 1
            while turns:
                ends.append(self._edges[unit][(turns & -turns).bit_length() - 1])
                turns &= turns - 1
            self._bits.append(bits)
            self.spans.append(list(zip(ends[::2], ends[1::2], strict=True)) or [(0.0, 0.0)])
            self.masses.append(sum(high - low for low, high in self.spans[-1]))
        return number


@kernel
def row_sides(nodes: Nodes, cells: Int32s) -> Bools:
    """Whether the row with these cells would go left at each node."""
    left = np.zeros(len(nodes.column), dtype=np.bool_)
    for node in range(len(left)):
        if nodes.column[node] != LEAF:
            left[node] = goes_left(nodes, node, cells[nodes.column[node]])
    return left


@kernel
def _cell_sides(nodes: Nodes, node: int, cells: Int32s) -> Bools:
    left = np.empty(len(cells), dtype=np.bool_)
    for position in range(len(cells)):
        left[position] = goes_left(nodes, node, cells[position])
    return left


@dataclass(frozen=True, eq=False)
class Paths:
    """A tree's edges, each numbered by the node that it leads to.

    An edge stands for itself and for all the edges above it that test the same unit.
    """

    tree: Trees
    n_units: int
    parent: Ints
    unit: Ints
    earlier: Ints
    """The last edge before this one that tests the same unit."""
    mass: Floats
    edges: dict[int, tuple[Ints, Ints]]
    """By class: for one leaf after another, the last edge of each unit; and where each leaf ends.
    """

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

"""What the paths of a tree allow of each unit, and how likely that is, if units are independent.

A unit's values are placed side by side on [0, 1], each as wide as it is likely. What a path
allows of a unit is then a *region*: a few spans, whose total length is its probability.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from suffice.distributions.product import FittedProduct
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Nodes, goes_left
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import kernel
from suffice.values.loss import bits_of

_RARE = 1e-8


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

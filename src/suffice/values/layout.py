"""A tree laid out for exact values under independence.

A feature's values are placed side by side on [0, 1], each as wide as it is likely. What a path
allows of a feature is then a *region*: a few spans, whose total length is its probability.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from suffice.distributions.product import FittedProduct, Points
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Nodes, goes_left
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.jit import kernel
from suffice.values.support import merged

ROOT = -1
_RARE = 1e-8


class Layout(NamedTuple):
    """The nodes in preorder: a left child follows its parent, a right child the left's `end`."""

    node: Int32s
    """Its number in the model."""
    end: Int32s
    """The position after its last descendant."""
    depth: Int32s
    via: Int32s
    """The feature that its parent tests, or `ROOT`."""
    before: Int32s
    after: Int32s
    """The region of that feature above and below the parent's test."""
    share: Floats
    """The probability of `after`, given `before`."""
    leaves: Int32s
    """The position of each leaf."""
    leaf_mass: Floats
    leaf_region: Int32s
    """(features, leaves)"""
    first_span: Int32s
    """Region r has the spans from `first_span[r]` up to `first_span[r + 1]`."""
    low: Floats
    high: Floats
    hull: Floats
    """For each region: where it starts, where it ends, and how many gaps it has."""


def lay_out(nodes: Nodes, fitted: FittedProduct) -> Layout:
    """`fitted` draws cells."""
    regions = _Regions(nodes, fitted)
    column, left, right = nodes.column.tolist(), nodes.left.tolist(), nodes.right.tolist()
    feature_of = fitted.features.of_column.tolist()
    rows: list[tuple[int, int, int, int, int]] = []
    paths, masses = [], []
    whole = regions.whole
    waiting = [(root, 0, ROOT, whole[0], whole[0], whole, 1.0) for root in nodes.roots[::-1]]
    while waiting:
        node, depth, via, before, after, path, mass = waiting.pop()
        rows.append((node, depth, via, before, after))
        if column[node] == LEAF:
            paths.append(path)
            masses.append(mass)
            continue
        feature = feature_of[column[node]]
        above = path[feature]
        for child, below in zip(
            (right[node], left[node]), regions.split(above, feature, node), strict=True
        ):
            narrowed = (*path[:feature], below, *path[feature + 1 :])
            reaching = mass * regions.share(below, above)
            waiting.append((child, depth + 1, feature, above, below, narrowed, reaching))
    numbers, depths, vias, befores, afters = np.array(rows, dtype=np.int32).T.copy()
    spans = np.array([span for region in regions.spans for span in region])
    return Layout(
        node=numbers,
        end=_ends(depths),
        depth=depths,
        via=vias,
        before=befores,
        after=afters,
        share=np.array([regions.share(after, before) for *_, before, after in rows]),
        leaves=np.flatnonzero(nodes.column[numbers] == LEAF).astype(np.int32),
        leaf_mass=np.array(masses),
        leaf_region=np.array(paths, dtype=np.int32).T.copy(),
        first_span=np.cumsum([0, *map(len, regions.spans)], dtype=np.int32),
        low=spans[:, 0].copy(),
        high=spans[:, 1].copy(),
        hull=np.array([(each[0][0], each[-1][1], len(each) - 1.0) for each in regions.spans]),
    )


class _Regions:
    """Numbers the regions. While they are built, each is a bitset of the feature's values."""

    def __init__(self, nodes: Nodes, fitted: FittedProduct) -> None:
        self._nodes, self._columns = nodes, fitted.features.columns
        self._cells: list[Int32s] = []
        self._edges: list[list[float]] = []
        for factor in fitted.factors:
            assert isinstance(factor, Points)
            cells, weights = merged(factor)
            if weights.min() < _RARE:  # Only near 0 is there room for so narrow a span.
                order = np.argsort(weights, kind="stable")
                cells, weights = cells[order], weights[order]
            self._cells.append(cells.astype(np.int32).T.copy())
            self._edges.append([0.0, *np.cumsum(weights[:-1]).tolist(), 1.0])
        self.spans: list[list[tuple[float, float]]] = []
        self._bits: list[int] = []
        self._masses: list[float] = []
        self._numbers: dict[tuple[int, int], int] = {}
        self._tests: dict[tuple[int, int, bool], int] = {}
        self.whole = tuple(
            self._number(feature, (1 << len(edges) - 1) - 1)
            for feature, edges in enumerate(self._edges)
        )

    def split(self, region: int, feature: int, node: int) -> tuple[int, int]:
        """The parts of a region that go right and left at a node."""
        bits, left = self._bits[region], self._going_left(feature, node)
        return self._number(feature, bits & ~left), self._number(feature, bits & left)

    def share(self, part: int, whole: int) -> float:
        return self._masses[part] / self._masses[whole] if self._masses[whole] else 0.0

    def _going_left(self, feature: int, node: int) -> int:
        nodes = self._nodes
        column, table = int(nodes.column[node]), int(nodes.table[node])
        test = (
            column,
            int(nodes.cut[node]) if table == NO_SET else ~table,
            nodes.missing_left[node],
        )
        if test not in self._tests:
            cells = self._cells[feature][self._columns[feature].index(column)]
            packed = np.packbits(_sides(nodes, node, cells), bitorder="little")
            self._tests[test] = int.from_bytes(packed.tobytes(), "little")
        return self._tests[test]

    def _number(self, feature: int, bits: int) -> int:
        number = self._numbers.setdefault((feature, bits), len(self._bits))
        if number == len(self._bits):
            ends, turns = [], bits ^ bits << 1
            while turns:
                ends.append(self._edges[feature][(turns & -turns).bit_length() - 1])
                turns &= turns - 1
            self._bits.append(bits)
            self.spans.append(list(zip(ends[::2], ends[1::2], strict=True)) or [(0.0, 0.0)])
            self._masses.append(sum(high - low for low, high in self.spans[-1]))
        return number


@kernel
def _sides(nodes: Nodes, node: int, cells: Int32s) -> Bools:
    left = np.empty(len(cells), dtype=np.bool_)
    for position in range(len(cells)):
        left[position] = goes_left(nodes, node, cells[position])
    return left


@kernel
def _ends(depth: Int32s) -> Int32s:
    end = np.empty(len(depth), dtype=np.int32)
    for position in range(len(depth) - 1, -1, -1):
        inner = position + 1 < len(depth) and depth[position + 1] > depth[position]
        end[position] = end[end[position + 1]] if inner else position + 1
    return end

"""A tree laid out for exact values under independence."""

from typing import NamedTuple

import numpy as np

from suffice.models.splits import LEAF
from suffice.models.trees import Nodes
from suffice.runtime.arrays import Floats, Int32s
from suffice.runtime.jit import kernel
from suffice.values.regions import PathRegions

ROOT = -1


class TreeLayout(NamedTuple):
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


def lay_out(nodes: Nodes, regions: PathRegions) -> TreeLayout:
    column, left, right = nodes.column.tolist(), nodes.left.tolist(), nodes.right.tolist()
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
        feature = regions.unit_of_node[node]
        above = path[feature]
        for child, below in zip((right[node], left[node]), regions.split(above, node), strict=True):
            narrowed = (*path[:feature], below, *path[feature + 1 :])
            reaching = mass * regions.share(below, above)
            waiting.append((child, depth + 1, feature, above, below, narrowed, reaching))
    numbers, depths, vias, befores, afters = np.array(rows, dtype=np.int32).T.copy()
    spans = np.array([span for region in regions.spans for span in region])
    return TreeLayout(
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


@kernel
def _ends(depth: Int32s) -> Int32s:
    end = np.empty(len(depth), dtype=np.int32)
    for position in range(len(depth) - 1, -1, -1):
        inner = position + 1 < len(depth) and depth[position + 1] > depth[position]
        end[position] = end[end[position + 1]] if inner else position + 1
    return end

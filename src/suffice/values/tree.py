"""Exact values of one tree, or of an orthogonal DNF, under independent features.

For one row, a single pass over the nodes gives the probability of each class. For the whole model,
the loss is a sum over pairs of leaves: one that a row reaches, and one that its redrawn copy does.
A DNF is stored as a tree for each term, called a chain. Regions are as in `paths`.
"""

from typing import NamedTuple

import numpy as np

from suffice.models.splits import LEAF
from suffice.models.trees import Nodes, Trees
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks, map_threads
from suffice.search import Subset
from suffice.values.function import ExpectedLoss, LocalDecision, flags
from suffice.values.paths import PathRegions, row_sides

ROOT = -1

PAIRS_PER_CALL = 4_000_000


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


def _leaf_labels(trees: Trees, layout: TreeLayout) -> Ints:
    leaves = layout.node[layout.leaves]
    if trees.n_trees == 1:
        return np.asarray(trees.leaf_classes[leaves])
    # A DNF's chains: 1 where a term holds.
    return np.asarray(trees.vote.values[leaves, 0], dtype=np.int64)


class LocalTreeLoss(ExpectedLoss):
    """One pass over the nodes: a kept feature follows the row, any other goes both ways."""

    bounded = True

    def __init__(self, trees: Trees, layout: TreeLayout, decision: LocalDecision) -> None:
        self._layout = layout
        self.affordable = 4096 if len(layout.node) < 2000 else 1024
        cells = trees.grid.cells(decision.row[None])[0]
        self._row_left = row_sides(trees.nodes, cells)[layout.node]
        labels = _leaf_labels(trees, layout)
        # Chains can only add up the rows of class 1, so a change from it is what is left.
        self._complement = trees.n_trees > 1 and decision.label == 1
        self._counted = np.zeros(len(layout.node))
        self._counted[layout.leaves] = labels if self._complement else decision.outcome.met(labels)

    def __call__(self, kept: Subset) -> float:
        return self.extremes(kept, frozenset())[0]

    def extremes(self, kept: Subset, optional: Subset) -> tuple[float, float]:
        layout, size = self._layout, len(self._layout.leaf_region)
        least, most = _reach(
            layout, self._counted, self._row_left, flags(kept, size), flags(optional, size)
        )
        return (1 - most, 1 - least) if self._complement else (least, most)


class GlobalTreeLoss(ExpectedLoss):
    """The chance that a row and its redrawn copy end in leaves of different classes."""

    def __init__(self, trees: Trees, layout: TreeLayout, n_threads: int) -> None:
        self._layout = layout
        labels = np.where(layout.leaf_mass > 0, _leaf_labels(trees, layout), -1)
        self._chains = trees.n_trees > 1
        self._ones_mass = float(layout.leaf_mass[labels == 1].sum())
        self._pieces: list[tuple[Int32s, Int32s]] = []
        for label in [1] if self._chains else np.unique(labels[labels >= 0])[:-1]:
            firsts = layout.leaves[labels == label]
            others = np.flatnonzero(labels == label if self._chains else labels > label)
            for block in blocks(len(firsts), max(64, PAIRS_PER_CALL // max(1, len(others)))):
                self._pieces.append((firsts[block], others.astype(np.int32)))
        pairs = sum(len(firsts) * len(others) for firsts, others in self._pieces)
        self._n_threads = n_threads if pairs > PAIRS_PER_CALL else 1
        self.affordable = 64 if pairs > 100_000 else 512

    def __call__(self, kept: Subset) -> float:
        marked = flags(kept, len(self._layout.leaf_region))
        masses = map_threads(
            lambda piece: pair_mass(self._layout, marked, *piece, np.ones(len(piece[0]))),
            self._pieces,
            self._n_threads,
        )
        return 2 * (self._ones_mass - sum(masses) if self._chains else sum(masses))


@kernel
def _reach(
    layout: TreeLayout, counted: Floats, row_left: Bools, kept: Bools, optional: Bools
) -> tuple[float, float]:
    """Bounds on the chance of a counted leaf, if each node may keep an optional feature or not."""
    least, most = counted.copy(), counted.copy()
    all_least = all_most = 0.0
    for position in range(len(counted) - 1, -1, -1):
        left = position + 1
        if layout.end[position] > left:
            right, feature = layout.end[left], layout.via[left]
            followed = left if row_left[position] else right
            low, high = least[followed], most[followed]
            if not kept[feature]:
                mixed_low = layout.share[left] * least[left] + layout.share[right] * least[right]
                mixed_high = layout.share[left] * most[left] + layout.share[right] * most[right]
                low = min(low, mixed_low) if optional[feature] else mixed_low
                high = max(high, mixed_high) if optional[feature] else mixed_high
            least[position], most[position] = low, high
        if layout.via[position] == ROOT:
            all_least += least[position]
            all_most += most[position]
    return all_least, all_most


@kernel
def pair_mass(
    layout: TreeLayout, kept: Bools, firsts: Int32s, others: Int32s, factors: Floats
) -> float:
    """The chance that a row ends at one of `firsts` and its copy in one of the leaves `others`.

    Each of `firsts` counts as many times as its entry in `factors`.

    One descent serves all of `firsts`. It carries a list of the other leaves that the copy can
    still reach, with their weights. Only a test of a kept feature changes the list, and shortens
    it; any other test just scales it. Level d + 1 of the stacks belongs to the node at depth d.
    """
    levels = layout.depth.max() + 2
    leaf, weight = np.empty(len(others) * levels, np.int32), np.empty(len(others) * levels)
    start, stop = np.zeros(levels, np.int64), np.zeros(levels, np.int64)
    total, scale = np.zeros(levels), np.ones(levels)
    stop[0] = _merge_alike(layout, kept, others, leaf, weight)
    for entry in range(stop[0]):
        total[0] += weight[entry]

    mass, position, wanted = 0.0, 0, 0
    while wanted < len(firsts):
        if firsts[wanted] >= layout.end[position]:
            position = layout.end[position]
            continue
        above, feature = layout.depth[position], layout.via[position]
        level = above + 1
        if feature == ROOT or not kept[feature]:
            start[level], stop[level], total[level] = start[above], stop[above], total[above]
            scale[level] = scale[above] * layout.share[position]
        else:
            start[level], scale[level] = stop[above], scale[above]
            stop[level], total[level] = _narrow(
                layout, position, leaf, weight, start[above], stop[above]
            )
        if position == firsts[wanted] or start[level] == stop[level]:
            mass += scale[level] * total[level] * factors[wanted]
            position = layout.end[position]
            while wanted < len(firsts) and firsts[wanted] < position:
                wanted += 1
        else:
            position += 1
    return mass


@kernel
def _merge_alike(
    layout: TreeLayout, kept: Bools, others: Int32s, leaf: Int32s, weight: Floats
) -> int:
    """Starts the list. Neighbours that agree on every kept feature share an entry."""
    differs = np.zeros(len(others), dtype=np.bool_)
    for feature in range(len(kept)):
        regions = layout.leaf_region[feature]
        for entry in range(1, len(others) if kept[feature] else 0):
            differs[entry] |= regions[others[entry]] != regions[others[entry - 1]]
    count = 0
    for entry, other in enumerate(others):
        if entry == 0 or differs[entry]:
            leaf[count], weight[count] = other, 0.0
            count += 1
        weight[count - 1] += layout.leaf_mass[other]
    return count


@kernel
def _narrow(
    layout: TreeLayout, position: int, leaf: Int32s, weight: Floats, start: int, stop: int
) -> tuple[np.uint64, float]:
    """Appends what is left of a list below a test of a kept feature; gives its end and sum.

    Unsigned indices spare Numba's test for negative ones.
    """
    regions, hulls = layout.leaf_region[layout.via[position]], layout.hull
    before, after = layout.before[position], layout.after[position]
    outer_low, outer_high, outer_gaps = hulls[before, 0], hulls[before, 1], hulls[before, 2]
    inner_low, inner_high, inner_gaps = hulls[after, 0], hulls[after, 1], hulls[after, 2]
    end, total = np.uint64(stop), 0.0
    for entry in range(np.uint64(start), np.uint64(stop)):
        other = leaf[entry]
        region = np.uint32(regions[np.uint32(other)])
        low, high = hulls[region, 0], hulls[region, 1]
        inner = min(high, inner_high) - max(low, inner_low)
        outer = min(high, outer_high) - max(low, outer_low)
        if outer_gaps + inner_gaps + hulls[region, 2] > 0:
            inner, outer = overlap(layout, after, region), overlap(layout, before, region)
        share = weight[entry] * max(inner, 0.0) / outer
        leaf[end], weight[end] = other, share
        total += share
        end += np.uint64(inner > 0)
    return end, total


@kernel
def overlap(layout: TreeLayout, one: int, other: np.uint32) -> float:
    a, b, length = layout.first_span[one], layout.first_span[other], 0.0
    while a < layout.first_span[one + 1] and b < layout.first_span[other + 1]:
        low, high = max(layout.low[a], layout.low[b]), min(layout.high[a], layout.high[b])
        length += max(0.0, high - low)
        if layout.high[a] < layout.high[b]:
            a += 1
        else:
            b += 1
    return length

"""Exact Shapley values of the mean of a sum of trees, by one walk down each tree.

The walk carries the reference values that can reach a node, as a stretch of a list that each split
partitions in place. So it needs no tables, and tests of sets, gaps and groups are no special case.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import beta

from suffice.checker.grid import Support
from suffice.checker.shapley.games import Values
from suffice.models.splits import LEAF
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.runtime.arrays import Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.schema.features import Features

_FREE, _KEPT, _REDRAWN = 0, 1, 2


def against_rows(
    trees: Trees, weights: Floats, features: Features, row: Floats, rows: Floats, deadline: Deadline
) -> Values:
    """Of `trees.scores @ weights`, where all that is not kept comes from one of `rows`."""
    cells = np.ascontiguousarray(trees.grid.cells(np.vstack([rows, row])).T)
    sizes = np.arange(1, len(trees.splits.inner_levels()) + 2)
    shares, totals = beta(sizes[:, None], sizes) / len(rows), np.zeros(len(features) + 1)
    order, values = np.arange(len(rows)), _leaf_values(trees, weights)
    for root in trees.splits.roots.tolist():
        deadline.check()
        _spliced(trees.nodes, root, values, features.of_column, cells, order, shares, totals)
    return Values(totals[:-1], float(totals[-1] + trees.vote.base @ weights))


def against_supports(
    trees: Trees, weights: Floats, features: Features, given: Sequence[Support], deadline: Deadline
) -> Values:
    """As `against_rows`, where the features are independent."""
    sizes = np.array([len(support.values) for support in given])
    cells = np.zeros((trees.n_columns, sizes.max()), dtype=np.int32)
    masses = np.zeros((len(given), sizes.max()))
    for feature, (points, probabilities) in enumerate(given):
        masses[feature, : len(points)] = probabilities
        for column, held in zip(features.columns[feature], points.T, strict=True):
            cells[column, : len(points)] = trees.grid.column_cells(column, held)
    depth = len(trees.splits.inner_levels())
    nodes, shares = np.polynomial.legendre.leggauss(min(depth, len(given)) // 2 + 1)
    rule, totals = np.array([nodes + 1, shares]) / 2, np.zeros(len(features) + 1)
    orders, values = np.tile(np.arange(sizes.max()), (len(given), 1)), _leaf_values(trees, weights)
    for root in trees.splits.roots.tolist():
        deadline.check()
        held = features.of_column, cells, orders, sizes, masses
        _independent(trees.nodes, root, depth, values, *held, rule, totals)
    return Values(totals[:-1], float(totals[-1] + trees.vote.base @ weights))


def _leaf_values(trees: Trees, weights: Floats) -> Floats:
    vote, roots = trees.vote, trees.splits.roots
    first = np.repeat(vote.first_score, np.diff(roots, append=len(vote.values)))
    return np.asarray(
        (vote.values * weights[first[:, None] + np.arange(vote.values.shape[1])]).sum(1)
    )


@kernel
def _partition(nodes: Nodes, node: int, left: bool, cells: Int32s, order: Ints) -> int:
    """Puts first the points that go the given way, and counts them."""
    count = 0
    for at in range(len(order)):
        point = order[at]
        order[at], order[count] = order[count], point
        count += goes_left(nodes, node, cells[point]) == left
    return count


@kernel
def _spliced(
    nodes: Nodes,
    root: int,
    values: Floats,
    owner: Ints,
    cells: Int32s,
    order: Ints,
    shares: Floats,
    totals: Floats,
) -> None:
    """Where a reference row parts from the explained one, the last of `cells`, the feature is
    either kept or redrawn. A leaf is reached if k such features are kept and r are not, so it gives
    each of the k the share B(k, r + 1) of its value, and takes B(k + 1, r) from each of the r."""
    role, path, length = np.zeros(len(totals), np.int64), np.zeros(len(shares), np.int64), 0
    waiting: list[Any] = [(root, 0, len(order), 0, 0, _FREE)]
    while waiting:
        node, start, stop, before, feature, given = waiting.pop()
        for at in range(before, length):
            role[path[at]] = _FREE
        length = before
        if start == stop:
            continue
        if given != _FREE:
            role[feature], path[length], length = given, feature, length + 1
        column = nodes.column[node]
        if column == LEAF:
            value, kept = values[node] * (stop - start), 0
            for at in range(length):
                kept += role[path[at]] == _KEPT
            for at in range(length):
                if role[path[at]] == _KEPT:
                    totals[path[at]] += value * shares[kept - 1, length - kept]
                else:
                    totals[path[at]] -= value * shares[kept, length - kept - 1]
            totals[-1] += 0.0 if kept else value / len(order)
            continue
        feature, left = owner[column], goes_left(nodes, node, cells[column, -1])
        own = np.int64(nodes.left[node] if left else nodes.right[node])
        other = np.int64(nodes.right[node] if left else nodes.left[node])
        middle = stop
        if role[feature] != _KEPT:
            middle = start + _partition(nodes, node, left, cells[column], order[start:stop])
        waiting.append((own, start, middle, length, feature, _FREE))
        if role[feature] == _FREE:
            waiting.append((own, middle, stop, length, feature, _KEPT))
            waiting.append((other, middle, stop, length, feature, _REDRAWN))
        else:
            waiting.append((other, middle, stop, length, feature, _FREE))


@kernel
def _independent(
    nodes: Nodes,
    root: int,
    depth: int,
    values: Floats,
    owner: Ints,
    cells: Int32s,
    orders: Ints,
    sizes: Ints,
    masses: Floats,
    rule: Floats,
    totals: Floats,
) -> None:
    """If each feature is kept with probability t, a leaf is reached with a product of factors
    `t * meets + (1 - t) * mass`. A Shapley value is the integral of its derivative by one of them
    (Owen), which Gauss's `rule` gives exactly. Point 0 of each feature is the explained row's."""
    # By level: the feature of that step, its stretch of points, whether the row's is among them,
    # their mass, and the earlier step on the same feature.
    features, starts, stops, meets, earlier = np.zeros((5, depth + 1), np.int64)
    mass, latest, level = np.zeros(depth + 1), np.zeros(len(sizes), np.int64), 0
    waiting: list[Any] = [(root, 0, 0, 0, 0, 0)]
    while waiting:
        node, at, feature, start, stop, met = waiting.pop()
        for undone in range(level, max(at - 1, 0), -1):
            latest[features[undone]] = earlier[undone]
        level = at
        if at:
            features[at], starts[at], stops[at], meets[at] = feature, start, stop, met
            earlier[at], latest[feature], mass[at] = latest[feature], at, 0.0
            for point in orders[feature, start:stop]:
                mass[at] += masses[feature, point]
            if not met and not mass[at]:
                continue
        column = nodes.column[node]
        if column == LEAF:
            steps = [step for step in range(1, at + 1) if latest[features[step]] == step]
            for k in range(rule.shape[1]):
                t, product = rule[0, k], rule[1, k] * values[node]
                for step in steps:
                    product *= t * meets[step] + (1 - t) * mass[step]
                for step in steps:
                    factor = t * meets[step] + (1 - t) * mass[step]
                    totals[features[step]] += product / factor * (meets[step] - mass[step])
            product = values[node]
            for step in steps:
                product *= mass[step]
            totals[-1] += product
            continue
        feature, left = owner[column], goes_left(nodes, node, cells[column, 0])
        last = latest[feature]
        start, stop, met = (
            (starts[last], stops[last], meets[last]) if last else (0, sizes[feature], 1)
        )
        middle = start + _partition(nodes, node, left, cells[column], orders[feature, start:stop])
        own = np.int64(nodes.left[node] if left else nodes.right[node])
        other = np.int64(nodes.right[node] if left else nodes.left[node])
        waiting.append((own, at + 1, feature, start, middle, met))
        waiting.append((other, at + 1, feature, middle, stop, 0))

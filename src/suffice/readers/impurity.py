"""Mean decrease in impurity, node by node."""

from typing import Any

import numpy as np

from suffice.models.splits import LEAF, Splits
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.readers.interface import is_a
from suffice.runtime.arrays import Floats, Int32s, Ints
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks

_WALKS_PER_CALL = 500_000


def impurity_decreases(model: Any, trees: Trees, data: Floats, labels: Ints) -> Floats:
    """For each node, its share of the decrease.

    A scikit-learn tree or forest remembers the impurities of its training. For any other model
    they are the Gini impurities of its own predictions, `labels`, on the data.
    """
    splits = trees.splits
    remembered = _remembered(model, splits)
    impurity = _gini(trees, data, labels) if remembered is None else remembered
    children = impurity[splits.left] + impurity[splits.right]
    decreases = np.where(splits.column == LEAF, 0.0, np.maximum(impurity - children, 0.0))
    if remembered is not None:  # In a forest, every tree has the same say.
        decreases = np.concatenate(list(map(_shares, np.split(decreases, splits.roots[1:]))))
    return _shares(decreases)


def _shares(amounts: Floats) -> Floats:
    return amounts / (amounts.sum() or 1.0)


def _remembered(model: Any, splits: Splits) -> Floats | None:
    while is_a(model, "Pipeline"):
        model = model.steps[-1][1]
    if is_a(model, "CVBooster"):  # It seems to have every attribute.
        return None
    is_forest = hasattr(model, "bootstrap") and hasattr(model, "feature_importances_")
    members = model.estimators_ if is_forest else [model]
    if not all(hasattr(member, "tree_") for member in members):
        return None
    fitted = [member.tree_ for member in members]
    is_leaf = np.concatenate([tree.children_left < 0 for tree in fitted])
    if not np.array_equal(is_leaf, splits.column == LEAF):
        return None
    return np.concatenate([tree.impurity * tree.weighted_n_node_samples for tree in fitted])


def _gini(trees: Trees, data: Floats, labels: Ints) -> Floats:
    """Each node's impurity, times the number of its rows."""
    counts = np.zeros((len(trees.splits.column), labels.max() + 1))
    for block in blocks(len(data), _WALKS_PER_CALL // trees.n_trees + 1):
        _count(trees.nodes, trees.grid.cells(data[block]), labels[block], counts)
    rows = counts.sum(axis=1)
    return np.asarray(rows - (counts**2).sum(axis=1) / np.maximum(rows, 1))


@kernel
def _count(nodes: Nodes, cells: Int32s, labels: Ints, counts: Floats) -> None:
    for root in nodes.roots:
        for row in range(len(cells)):
            node = root
            counts[node, labels[row]] += 1
            while nodes.column[node] != LEAF:
                left = goes_left(nodes, node, cells[row, nodes.column[node]])
                node = nodes.left[node] if left else nodes.right[node]
                counts[node, labels[row]] += 1

"""Exact probabilities for one tree under independence, as sums over its leaves."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from suffice.checker.finder import Members
from suffice.checker.support import Support
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks
from suffice.schema.features import Features

_PAIRS_PER_CALL = 5_000_000


class Leaves:
    """Each leaf as a set of values of each feature."""

    def __init__(self, tree: Trees, features: Features, supports: Sequence[Support]) -> None:
        paths = _paths(tree, features, supports)
        self.labels = tree.leaf_classes[list(paths)]
        shape = (len(paths), len(features))
        self._mass, self._has_row = np.empty(shape), np.empty(shape, dtype=np.bool_)
        self._kind, self._overlaps = np.empty(shape, dtype=np.int64), []
        for feature, (_, probabilities) in enumerate(supports):
            everything = np.ones(len(probabilities), dtype=np.bool_)
            masks = [path.get(feature, everything).tobytes() for path in paths.values()]
            kinds = {mask: kind for kind, mask in enumerate(dict.fromkeys(masks))}
            sets = np.array([np.frombuffer(mask, dtype=np.bool_) for mask in kinds])
            kind = self._kind[:, feature] = [kinds[mask] for mask in masks]
            self._mass[:, feature] = (sets @ probabilities)[kind]
            self._has_row[:, feature] = sets[kind, 0]
            self._overlaps.append((sets * probabilities) @ sets.T)

    def chance(self, leaves: Bools, kept: Members) -> float:
        """That one of `leaves` is reached when the explained row keeps these features."""
        is_kept = np.isin(np.arange(len(self._overlaps)), list(kept))
        return float(np.where(is_kept, self._has_row, self._mass)[leaves].prod(axis=1).sum())

    def agreement(self, kept: Members) -> float:
        """That two rows which share these features, and only these, have the same class."""
        shared = sorted(kept)
        alone = np.delete(self._mass, shared, axis=1).prod(axis=1)
        tables = [self._overlaps[feature] for feature in shared]
        widths = np.array([len(table) for table in tables], dtype=np.int64)
        flat = np.concatenate([np.empty(0), *map(np.ravel, tables)])
        total = 0.0
        for label in np.unique(self.labels):
            weights = alone[self.labels == label]
            kinds = np.ascontiguousarray(self._kind[self.labels == label][:, shared])
            starts = np.cumsum(widths**2) - widths**2 + kinds * widths
            for block in blocks(len(kinds), _PAIRS_PER_CALL // len(kinds) + 1):
                total += _pair_sum(starts[block], weights[block], kinds, weights, flat)
        return total


@kernel
def _pair_sum(
    starts: Ints, weights: Floats, kinds: Ints, others: Floats, overlaps: Floats
) -> float:
    total = 0.0
    for one in range(len(starts)):
        part = 0.0
        for other in range(len(kinds)):
            both = others[other]
            for feature in range(kinds.shape[1]):
                both *= overlaps[starts[one, feature] + kinds[other, feature]]
                if both == 0:
                    break
            part += both
        total += weights[one] * part
    return total


def _paths(
    tree: Trees, features: Features, supports: Sequence[Support]
) -> dict[int, dict[int, Bools]]:
    """For each leaf, which values of each feature on its path lead to it."""
    splits, paths = tree.splits, {}
    waiting: list[tuple[int, dict[int, Bools]]] = [(int(splits.roots[0]), {})]
    while waiting:
        node, path = waiting.pop()
        column = int(splits.column[node])
        if column == LEAF:
            paths[node] = path
            continue
        feature = int(features.of_column[column])
        values = supports[feature].values[:, features.columns[feature].index(column)]
        left = splits.left_values(node).has_each(values)
        for child, side in ((splits.left[node], left), (splits.right[node], ~left)):
            waiting.append((int(child), {**path, feature: side & path.get(feature, True)}))
    return paths

"""Exact probabilities under independence, as sums over leaves that exclude one another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from suffice.checker.instance import Instance, Members
from suffice.models.outcome import Outcome
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks
from suffice.schema.features import Features

_PAIRS_PER_CALL = 5_000_000
_CANCELLATION = 1e-14


class Support(NamedTuple):
    """A feature's values. The explained row's comes first, even if it is never drawn."""

    values: Floats
    probabilities: Floats


def leaves_of(instance: Instance, features: Features, supports: Sequence[Support]) -> Leaves | None:
    """None unless the leaves exclude one another."""
    trees = cast(Trees, instance.form)
    exclusive = trees.n_trees == 1 or instance.orthogonal
    return Leaves(trees, features, supports, instance.deadline) if exclusive else None


class Leaves:
    """Each leaf as a set of values of each feature.

    Several trees must be the terms of an orthogonal DNF. Only their leaves of class 1 are kept.
    """

    def __init__(
        self, trees: Trees, features: Features, supports: Sequence[Support], deadline: Deadline
    ) -> None:
        paths = leaf_paths(trees, features, supports, deadline)
        self._deadline, self._terms = deadline, trees.n_trees > 1
        if self._terms:
            paths = {leaf: path for leaf, path in paths.items() if trees.vote.values[leaf, 0]}
        self._labels = np.ones(len(paths), int) if self._terms else trees.leaf_classes[list(paths)]
        shape = (len(paths), len(features))
        self._mass, self._has_row = np.empty(shape), np.empty(shape, dtype=np.bool_)
        self._kind, self._overlaps = np.empty(shape, dtype=np.int64), []
        for feature, (_, probabilities) in enumerate(supports):
            deadline.check()
            everything = np.ones(len(probabilities), dtype=np.bool_)
            masks = [path.get(feature, everything).tobytes() for path in paths.values()]
            kinds = {mask: kind for kind, mask in enumerate(dict.fromkeys(masks))}
            sets = np.array([np.frombuffer(mask, dtype=np.bool_) for mask in kinds])
            kind = self._kind[:, feature] = [kinds[mask] for mask in masks]
            self._mass[:, feature] = (sets @ probabilities)[kind]
            self._has_row[:, feature] = sets[kind, 0]
            self._overlaps.append((sets * probabilities) @ sets.T)

    def chance(self, outcome: Outcome, kept: Members) -> float:
        """That the explained row meets the outcome when it keeps these features."""
        is_kept = np.isin(np.arange(len(self._overlaps)), list(kept))
        reached = np.where(is_kept, self._has_row, self._mass).prod(axis=1)
        if self._terms and outcome.met(0):
            return _remainder(1.0, float(reached.sum()))
        return float(reached[outcome.met(self._labels)].sum())

    def disagreement(self, kept: Members) -> float:
        """That two rows which share these features, and only these, have different classes."""
        shared = sorted(kept)
        alone = np.delete(self._mass, shared, axis=1).prod(axis=1)
        tables = [self._overlaps[feature] for feature in shared]
        widths = np.array([len(table) for table in tables], dtype=np.int64)
        flat = np.concatenate([np.empty(0), *map(np.ravel, tables)])
        kinds = np.ascontiguousarray(self._kind[:, shared])
        starts = np.cumsum(widths**2) - widths**2 + kinds * widths

        def pairs(firsts: Bools, seconds: Bools) -> float:
            own, weights, others = starts[firsts], alone[firsts], (kinds[seconds], alone[seconds])
            total = 0.0
            for block in blocks(len(own), _PAIRS_PER_CALL // (len(others[0]) + 1) + 1):
                self._deadline.check()
                total += _pair_sum(own[block], weights[block], *others, flat)
            return total

        labels = self._labels
        if self._terms:
            ones = float(self._mass.prod(axis=1).sum())
            return 2 * _remainder(ones, pairs(labels == 1, labels == 1))
        return 2 * sum(pairs(labels == label, labels > label) for label in np.unique(labels))


def _remainder(whole: float, part: float) -> float:
    return whole - part if whole - part > whole * _CANCELLATION else 0.0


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


def leaf_paths(
    trees: Trees, features: Features, supports: Sequence[Support], deadline: Deadline
) -> dict[int, dict[int, Bools]]:
    """For each leaf, which values of each feature on its path lead to it."""
    splits, paths = trees.splits, {}
    waiting: list[tuple[int, dict[int, Bools]]] = [(root, {}) for root in splits.roots.tolist()]
    while waiting:
        deadline.check()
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

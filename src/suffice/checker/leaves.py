"""Exact probabilities and variances for trees with independent features, as sums over leaves.

A leaf allows a set of values of each feature. The probability of reaching it is therefore a product
over the features, and so is that of two rows which share some features reaching a pair of leaves.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, lru_cache
from typing import cast

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from suffice.checker.failures import UncheckedError
from suffice.checker.grid import Support
from suffice.checker.instance import Instance, Members
from suffice.distributions.base import FittedDistribution
from suffice.models.outcome import Outcome
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks
from suffice.schema.features import Features

_PAIRS_PER_CALL = 5_000_000
_CANCELLATION = 1e-14
_MOST_LIFTS = 100_000_000
_MOST_LEAVES = 20_000
_PROBES, _FLOAT32_NOISE = 2000, 1e-4
"""The rows on which a sum is compared with the model, and the share of variance that may differ."""


def leaves_of(instance: Instance, features: Features, supports: Sequence[Support]) -> Leaves | None:
    """None unless the leaves exclude one another."""
    trees = cast(Trees, instance.form)
    exclusive = trees.n_trees == 1 or instance.orthogonal
    return Leaves(trees, features, supports, instance.deadline) if exclusive else None


def residual_variance(
    instance: Instance,
    fitted: FittedDistribution,
    supports: Sequence[Support],
    scores: Callable[[Floats], Floats],
    active: Members,
) -> Callable[[Members], float] | None:
    """The variance of the scores that is left when some features are kept.

    None if the trees are too large, or the model's own scores are not their sums.
    """
    trees = cast(Trees, instance.form)
    rows = fitted.draw(_PROBES, np.random.default_rng(0))
    own, sums = (x - x.mean(axis=0) for x in (scores(rows), trees.scores(rows)))
    misfit = own - sums @ np.linalg.lstsq(sums, own, rcond=None)[0]
    if (misfit**2).sum() > _FLOAT32_NOISE * (own**2).sum():
        return None
    if (trees.splits.column == LEAF).sum() > _MOST_LEAVES:
        return None
    explained = cache(_LeafPairs(trees, fitted.features, supports, instance.deadline).explained)
    return lambda kept: explained(active) - explained(kept)


class Leaves:
    """Leaves that exclude one another, so that their probabilities add up.

    Several trees must be the terms of an orthogonal DNF. Only their leaves of class 1 are kept.
    """

    def __init__(
        self, trees: Trees, features: Features, supports: Sequence[Support], deadline: Deadline
    ) -> None:
        self._deadline, self._terms = deadline, trees.n_trees > 1
        # In rising order, the values that a leaf allows make few runs.
        orders = [np.lexsort(support.values.T) for support in supports]
        supports = [Support(v[at], p[at]) for (v, p), at in zip(supports, orders, strict=True)]
        self._probabilities = [support.probabilities for support in supports]
        everything = {f: np.ones(len(p), np.bool_) for f, p in enumerate(self._probabilities)}
        kinds: list[dict[bytes, int]] = [{_edges(mask): 0} for mask in everything.values()]
        masses = [[float(p.sum())] for p in self._probabilities]
        leaves, lines = [], []
        for leaf, path in _leaf_paths(trees, features, supports, deadline):
            if self._terms and not trees.vote.values[leaf, 0]:
                continue
            leaves.append(leaf)
            lines.append(np.zeros(len(features), dtype=np.int64))
            for feature, mask in path.items():
                kind = kinds[feature].setdefault(_edges(mask), len(kinds[feature]))
                lines[-1][feature] = kind
                if kind == len(masses[feature]):
                    masses[feature].append(float(self._probabilities[feature][mask].sum()))
        self._labels = np.ones(len(leaves), int) if self._terms else trees.leaf_classes[leaves]
        self._kind = np.array(lines, dtype=np.int64).reshape(len(leaves), len(features))
        """For each leaf and feature, the index of the set of values that the leaf allows."""
        self._steps = [_steps(each, len(everything[f])) for f, each in enumerate(kinds)]
        self._mass, self._has_row = np.empty(self._kind.shape), np.empty(self._kind.shape, np.bool_)
        for feature, of_leaf in enumerate(self._kind.T):
            stop = int(orders[feature].argmin()) + 1
            self._mass[:, feature] = np.array(masses[feature])[of_leaf]
            self._has_row[:, feature] = self._steps[feature][:, :stop].sum(axis=1)[of_leaf]
        self._overlaps = lru_cache(len(features))(self._overlaps_of)

    def probability(self, outcome: Outcome, kept: Members) -> float:
        """That the explained row meets the outcome, if all other features are redrawn."""
        is_kept = np.isin(np.arange(len(self._steps)), list(kept))
        reached = np.where(is_kept, self._has_row, self._mass).prod(axis=1)
        if self._terms and outcome.met(0):
            return _remainder(1.0, float(reached.sum()))
        return float(reached[outcome.met(self._labels)].sum())

    def disagreement(self, kept: Members) -> float:
        """That two rows which share these features, and only these, have different classes."""
        shared, labels, total = sorted(kept), self._labels, 0.0
        alone = np.delete(self._mass, shared, axis=1).prod(axis=1)
        kinds = np.ascontiguousarray(self._kind[:, shared])
        width = len(labels) + sum(sum(steps.shape) for steps in self._steps)
        for block in blocks(len(labels), _PAIRS_PER_CALL // width + 1):
            self._deadline.check()
            starts, tables = np.empty_like(kinds[block]), [np.empty(0)]
            for at, feature in enumerate(shared):
                table, lines = self._overlaps(feature, block.start, block.stop)
                starts[:, at] = sum(map(len, tables)) + lines * table.shape[1]
                tables.append(table.ravel())
            flat = np.concatenate(tables)
            for label in np.unique(labels[block]):
                own, others = labels[block] == label, labels >= label + (not self._terms)
                total += _pair_sum(
                    starts[own], alone[block][own], kinds[others], alone[others], flat
                )
        return 2 * (
            _remainder(float(self._mass.prod(axis=1).sum()), total) if self._terms else total
        )

    def _overlaps_of(self, feature: int, start: int, stop: int) -> tuple[Floats, Ints]:
        """The probabilities of intersections of sets, and the row of that table for each leaf."""
        own, lines = np.unique(self._kind[start:stop, feature], return_inverse=True)
        steps = self._steps[feature]
        masses = steps[own].toarray().cumsum(axis=1)[:, :-1] * self._probabilities[feature]
        before = np.pad(masses.cumsum(axis=1), ((0, 0), (1, 0)))
        return np.ascontiguousarray(-(steps @ before.T).T), lines


class _LeafPairs:
    """The variance that some features explain in a sum of trees, as a sum over pairs of leaves.

    Two rows that share some features reach two leaves with the product of the leaves' probabilities
    times a *lift* for each shared feature: P(both allow its value) / (P(one does) P(the other)).
    """

    def __init__(
        self, trees: Trees, features: Features, supports: Sequence[Support], deadline: Deadline
    ) -> None:
        every = _leaf_paths(trees, features, supports, deadline)
        paths = {leaf: path for leaf, path in every if all(map(np.any, path.values()))}
        self._deadline, mass, lifts = deadline, np.ones(len(paths)), list[Floats]()
        self._kinds = np.empty((len(features), len(paths)), dtype=np.int32)
        """For each feature and leaf, the index of the set of allowed values; 0 is all of them."""
        for feature, (_, probabilities) in enumerate(supports):
            deadline.check()
            everything = np.ones(len(probabilities), dtype=np.bool_)
            masks = [path.get(feature, everything).tobytes() for path in paths.values()]
            kinds = {
                m: kind for kind, m in enumerate(dict.fromkeys([everything.tobytes(), *masks]))
            }
            if sum(table.size for table in lifts) + len(kinds) ** 2 > _MOST_LIFTS:
                raise UncheckedError("The trees have too many distinct leaves to pair them all.")
            sets = np.array([np.frombuffer(mask, dtype=np.bool_) for mask in kinds])
            masses = sets @ probabilities
            self._kinds[feature] = [kinds[mask] for mask in masks]
            mass *= masses[self._kinds[feature]]
            lifts.append((sets * probabilities) @ sets.T / np.outer(masses, masses))
        self._widths = np.array([len(table) for table in lifts])
        self._lifts = np.concatenate([table.ravel() for table in lifts])
        values = pd.DataFrame(trees.vote.values[list(paths)])
        tree = trees.splits.roots.searchsorted(list(paths), side="right")
        means = values.mul(mass, axis=0).groupby(tree).transform("sum")
        self._weights = np.ascontiguousarray((values - means).to_numpy().T * mass)

    def explained(self, kept: Members) -> float:
        """The variance of the score's mean given these features, summed over the scores."""
        shared, count = np.array(sorted(kept), dtype=np.int64), self._kinds.shape[1]
        total = 0.0
        for block in blocks(count, _PAIRS_PER_CALL // count + 1):
            self._deadline.check()
            tables = self._kinds, self._widths, self._lifts
            total += _lifted(block.start, block.stop, shared, self._weights, *tables)
        return total


def _leaf_paths(
    trees: Trees, features: Features, supports: Sequence[Support], deadline: Deadline
) -> Iterator[tuple[int, dict[int, Bools]]]:
    """Each leaf, and which values of each feature on its path lead to it."""
    splits = trees.splits
    waiting: list[tuple[int, dict[int, Bools]]] = [(root, {}) for root in splits.roots.tolist()]
    while waiting:
        deadline.check()
        node, path = waiting.pop()
        column = int(splits.column[node])
        if column == LEAF:
            yield node, path
            continue
        feature = int(features.of_column[column])
        values = supports[feature].values[:, features.columns[feature].index(column)]
        left = splits.left_values(node).has_each(values)
        for child, side in ((splits.left[node], left), (splits.right[node], ~left)):
            waiting.append((int(child), {**path, feature: side & path.get(feature, True)}))


def _edges(mask: Bools) -> bytes:
    """Where each run of values starts, and then stops."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).astype(np.int64).tobytes()


def _steps(sets: Collection[bytes], n_values: int) -> csr_array:
    """A row for each set, with 1 where a run starts and -1 where it stops."""
    edges = [np.frombuffer(each, dtype=np.int64) for each in sets]
    at, first = np.concatenate(edges), np.cumsum([0, *map(len, edges)])
    return csr_array((np.resize([1.0, -1.0], len(at)), at, first), (len(sets), n_values + 1))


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


@kernel
def _lifted(
    start: int,
    stop: int,
    shared: Ints,
    weights: Floats,
    kinds: Int32s,
    widths: Ints,
    lifts: Floats,
) -> float:
    """The sum over the pairs whose later leaf is one of these, in both orders."""
    offsets, lift, total = np.cumsum(widths**2) - widths**2, np.empty(stop), 0.0
    for one in range(start, stop):
        lift[:one] = 2.0
        lift[one] = 1.0
        for feature in shared:
            others = kinds[feature]
            if others[one]:
                row = lifts[offsets[feature] + others[one] * widths[feature] :]
                for other in range(one + 1):
                    lift[other] *= row[np.uint32(others[other])]
        for score in range(len(weights)):
            total += weights[score, one] * np.dot(lift[: one + 1], weights[score][: one + 1])
    return total

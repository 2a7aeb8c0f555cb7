"""The variance that some independent features explain in a sum of trees, pair of leaves by pair."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from suffice.checker.failures import UncheckedError
from suffice.checker.instance import Members
from suffice.checker.leaves import Support, leaf_paths
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks
from suffice.schema.features import Features

_PAIRS_PER_CALL = 5_000_000
_MOST_LIFTS = 100_000_000


class LeafPairs:
    """Two rows that share some features reach two leaves with the product of the leaves' chances,
    times a *lift* for each shared feature: P(both allow its value) / (P(one does) P(the other))."""

    def __init__(
        self, trees: Trees, features: Features, supports: Sequence[Support], deadline: Deadline
    ) -> None:
        every = leaf_paths(trees, features, supports, deadline)
        paths = {leaf: path for leaf, path in every if all(map(np.any, path.values()))}
        self._deadline, mass, lifts = deadline, np.ones(len(paths)), list[Floats]()
        self._kinds = np.empty((len(features), len(paths)), dtype=np.int32)
        """Numbers what each leaf allows of each feature; 0 is everything."""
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
            chances = sets @ probabilities
            self._kinds[feature] = [kinds[mask] for mask in masks]
            mass *= chances[self._kinds[feature]]
            lifts.append((sets * probabilities) @ sets.T / np.outer(chances, chances))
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

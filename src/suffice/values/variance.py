"""Explained variance: how much of a score's variation is fixed once some features are known.

What is *unexplained* is the mean divergence, squared or Kullback-Leibler, of the score from its
conditional mean given those features. Divided by that given no feature, it is a loss from 0 to 1;
for the variance, one minus the closed Sobol index. It is exact on the rows of the data, on a small
domain, and for sums of trees or of linear terms. Otherwise it is sampled.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np
from scipy.special import kl_div, ndtri

from suffice.distributions.base import FittedDistribution
from suffice.errors import UnsupportedError
from suffice.models.trees import Trees
from suffice.results.estimate import Estimate
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks, map_threads
from suffice.search import Subset
from suffice.search.valued.objective import NOISE, Shape
from suffice.values.batches import Holdout, SampleBatch
from suffice.values.empirical import GlobalEmpiricalLoss, WeightedRows
from suffice.values.function import ExpectedLoss, ValueFunction, flags
from suffice.values.sequential import SampledLoss
from suffice.values.tree import PAIRS_PER_CALL, ROOT, TreeLayout, overlap, pair_mass

Divergence: TypeAlias = Callable[[Floats, Floats], Floats]

DIVERGENCES: Mapping[str, Divergence] = {
    "variance": lambda scores, means: (scores - means) ** 2,
    "kl": kl_div,
}

_BLOCKS = 8
_MAX_TERMS, _MAX_ENTRIES = 2e9, 1e7
"""The most terms that filling the tables may take, and the most entries that they may hold."""
_SAMPLED_LEAVES = 256

_CELLS_PER_CALL = 500_000
_FEWEST_TRIALS = 100
_NOTHING: Subset = frozenset()


def _constant_score(where: str = "every row that the distribution draws") -> UnsupportedError:
    return UnsupportedError(
        f"The model's score is the same for {where}, so there is nothing for features to account "
        "for. Check the model, or pass data on which its score varies."
    )


class _ExactVariance(ExpectedLoss):
    """Subclasses must be ready for `unexplained` before they call this constructor."""

    def __init__(self, varies: bool) -> None:
        self._whole = self.unexplained(frozenset()) if varies else 0.0
        if self._whole <= 0:
            raise _constant_score()

    @abstractmethod
    def unexplained(self, kept: Subset) -> float: ...

    def __call__(self, kept: Subset) -> float:
        share = self.unexplained(kept) / self._whole
        return 0.0 if share < NOISE else 1.0 if share > 1 - NOISE else share


class EmpiricalVariance(_ExactVariance):
    """Each row's score against the mean of the rows that match it."""

    binned = True

    def __init__(self, rows: WeightedRows, scores: Floats, divergence: Divergence) -> None:
        self._rows, self._scores, self._divergence = rows, scores.T.copy(), divergence
        self._flips = GlobalEmpiricalLoss(rows)
        self.affordable = self._flips.affordable
        super().__init__(bool(np.ptp(scores, axis=0).any()))

    def unexplained(self, kept: Subset) -> float:
        groups = self._rows.keys(sorted(kept)).numbered().keys
        sizes = np.bincount(groups)
        means = np.array([np.bincount(groups, column) / sizes for column in self._scores])
        return float(self._divergence(self._scores, means[:, groups]).mean())

    def lone_share(self, kept: Subset) -> float:
        return self._flips.lone_share(kept)


class TableVariance(_ExactVariance):
    """From the score at every combination of independent features' values, the last fastest."""

    def __init__(
        self, scores: Floats, marginals: Mapping[int, Floats], divergence: Divergence
    ) -> None:
        self._scores = scores.reshape(*map(len, marginals.values()), -1)
        self._marginals, self._divergence = marginals, divergence
        self.affordable = max(16, min(1024, 4_000_000 // scores.size))
        super().__init__(bool(np.ptp(scores, axis=0).any()))

    def unexplained(self, kept: Subset) -> float:
        means = self._scores
        for axis, (feature, chances) in enumerate(self._marginals.items()):
            if feature not in kept:
                means = np.expand_dims(np.tensordot(chances, means, (0, axis)), axis)
        spreads = self._divergence(self._scores, means)
        for chances in self._marginals.values():
            spreads = chances @ spreads.reshape(len(chances), -1)
        return float(spreads.sum())


class AdditiveVariance(_ExactVariance):
    """For a sum of terms in independent features, whose variances add up."""

    affordable = 4096

    def __init__(self, terms: Sequence[tuple[Floats, Floats]]) -> None:
        """For each feature: the score at each of its values, the rest held still; their chances."""
        self._variances = [
            float(np.cov(scores - scores[0], aweights=chances, ddof=0)) for scores, chances in terms
        ]
        super().__init__(any(self._variances))

    def unexplained(self, kept: Subset) -> float:
        return sum(each for feature, each in enumerate(self._variances) if feature not in kept)


class TreeSumVariance(_ExactVariance):
    """For a sum of trees under independent features, as a sum over pairs of leaves.

    The variance that some features explain is the covariance of the scores of a row and of a copy
    that keeps only them.
    """

    def __init__(
        self, trees: Trees, layout: TreeLayout, n_threads: int, deadline: Deadline
    ) -> None:
        values, count = _centred_values(trees, layout), len(layout.leaves)
        n_threads = n_threads if count**2 > PAIRS_PER_CALL else 1
        tables = _by_tables(layout, values, n_threads, deadline)
        self._covariance = tables or _by_descent(layout, values, n_threads)
        self.affordable = 4096 if tables else 64
        self._size = len(layout.leaf_region)
        self._variance = self._covariance(np.ones(self._size, dtype=np.bool_))
        by_tree = float((values**2 @ layout.leaf_mass).sum())
        super().__init__(self._variance > NOISE * by_tree + (NOISE * trees.score_bound) ** 2)

    def unexplained(self, kept: Subset) -> float:
        return self._variance - self._covariance(flags(kept, self._size))


def _centred_values(trees: Trees, layout: TreeLayout) -> Floats:
    """For each score, what each leaf adds to it beyond the mean of its tree."""
    values = trees.vote.values[layout.node[layout.leaves]].T
    values = values[1:] if len(values) == 2 else values  # Two probabilities vary alike.
    tree = np.cumsum(layout.via == ROOT)[layout.leaves] - 1
    return np.array([each - np.bincount(tree, each * layout.leaf_mass)[tree] for each in values])


def _by_descent(layout: TreeLayout, values: Floats, n_threads: int) -> Callable[[Bools], float]:
    """Goes through the pairs anew for each set."""
    count, reached = len(layout.leaves), np.flatnonzero(layout.leaf_mass).astype(np.int32)
    pieces = []
    for own in values:
        for block in blocks(count, max(64, min(count // _BLOCKS, 4 * PAIRS_PER_CALL // count))):
            # A pair across blocks is met once, and stands for both of its orders.
            weights = layout.leaf_mass * own * (1 + (np.arange(count) >= block.stop))
            leaves = layout.leaves[block], reached[reached >= block.start], own[block]
            pieces.append((layout._replace(leaf_mass=weights), leaves))
    return lambda kept: sum(
        map_threads(lambda piece: pair_mass(piece[0], kept, *piece[1]), pieces, n_threads)
    )


def _by_tables(
    layout: TreeLayout, values: Floats, n_threads: int, deadline: Deadline
) -> Callable[[Bools], float] | None:
    """Goes through the pairs once, unless paths are too long for that.

    A leaf's part in the covariance depends only on which features of its own path are kept. So
    it has a table with an entry for each subset of those.
    """
    masses = np.add.reduceat(layout.high - layout.low, layout.first_span[:-1])
    reached = layout.leaf_mass > 0
    regions = layout.leaf_region.T[reached]
    tests = masses[regions] < 1
    sizes, few = 2.0 ** tests.sum(axis=1), tests[:: len(tests) // _SAMPLED_LEAVES + 1] * 1.0
    terms = np.mean(2 ** (few @ few.T)) * len(tests) ** 2 / 2
    if terms > _MAX_TERMS or sizes.sum() > _MAX_ENTRIES:
        return None
    paths = np.argsort(~tests, axis=1, kind="stable")[:, : tests.sum(axis=1).max()].copy()
    bits = np.take_along_axis(tests, paths, axis=1) << np.arange(paths.shape[1])
    starts = np.append(0, np.cumsum(sizes)).astype(np.int64)
    tables, weights = np.zeros(starts[-1]), (values * layout.leaf_mass).T[reached]

    def fill(block: slice) -> None:
        if block.start:
            deadline.check()
        for leaf in range(block.start, block.stop):
            path, table = paths[leaf, bits[leaf] > 0], tables[starts[leaf] : starts[leaf + 1]]
            _fill(layout, masses, regions, weights[: leaf + 1] @ weights[leaf], path, table)

    map_threads(fill, blocks(len(regions), 64), n_threads)
    return lambda kept: float(tables[starts[:-1] + np.einsum("ij,ij->i", kept[paths], bits)].sum())


@kernel
def _fill(
    layout: TreeLayout, masses: Floats, regions: Int32s, weights: Floats, path: Ints, table: Floats
) -> None:
    """The table of the last of the leaves that have `weights`, from its pairs with them all.

    Keeping a feature multiplies a pair's weight by 1 + excess. Multiplied out, that is a term for
    each subset of the features that both leaves test (Hoeffding's decomposition).
    """
    leaf, hulls = len(weights) - 1, layout.hull
    terms, subsets = np.empty(len(table)), np.zeros(len(table), dtype=np.uint32)
    for other in range(leaf + 1):
        terms[0], count = weights[other] * (1 if other == leaf else 2), 1
        for place in range(len(path)):
            own, its = regions[leaf, path[place]], np.uint32(regions[other, path[place]])
            if masses[its] < 1:
                both = min(hulls[own, 1], hulls[its, 1]) - max(hulls[own, 0], hulls[its, 0])
                if hulls[own, 2] + hulls[its, 2] > 0:
                    both = overlap(layout, own, its)
                excess = max(both, 0.0) / (masses[own] * masses[its]) - 1
                for term in range(count):
                    terms[count + term] = terms[term] * excess
                    subsets[count + term] = subsets[term] | 1 << place
                    table[subsets[count + term]] += terms[count + term]
                count *= 2
    for place in range(len(path)):
        for subset in range(len(table)):
            if subset >> place & 1:
                table[subset] += table[subset ^ 1 << place]


class ScoreBatch(SampleBatch):
    """A trial draws a row and redraws it twice: once around the kept features, and once whole.

    The loss is the ratio of the two mean squared changes of the score (Jansen's estimator). Every
    redraw starts from one seed, so that sets are compared on common random numbers.
    """

    def __init__(
        self,
        score: Callable[[Floats], Floats],
        fitted: FittedDistribution,
        rng: np.random.Generator,
        size: int,
    ) -> None:
        self.size, self._score, self._fitted = size, score, fitted
        self._rows, self._seed = fitted.draw(size, rng), int(rng.integers(2**62))
        self._scores = score(self._rows)

    @cached_property
    def whole(self) -> Floats:
        """The squared changes when no feature is kept."""
        return np.asarray(self.squares([_NOTHING], slice(0, self.size))[0])

    def squares(self, sets: Sequence[Subset], part: slice) -> Floats:
        """For each kept set, the squared change of the score in each of these trials."""
        rows, seed = self._rows[part], [self._seed, part.start]
        redrawn = [self._fitted.redraw(rows, kept, np.random.default_rng(seed)) for kept in sets]
        scores = self._score(np.concatenate(redrawn)).reshape(len(sets), len(rows), -1)
        return np.asarray(((scores - self._scores[part]) ** 2).sum(axis=2))

    def changed(self, kept: Subset) -> Floats:
        """How much the score changes in each trial, such that it is 1 on average with none kept."""
        return np.asarray(self.squares([kept], slice(0, self.size))[0] / self.whole.mean())

    def extra_changes(
        self, kept: Subset, candidates: Sequence[int], part: slice, deadline: Deadline
    ) -> Floats:
        sets = [kept, *(kept ^ {feature} for feature in candidates)]
        sums = np.empty(len(sets))
        for block in blocks(len(sets), max(1, _CELLS_PER_CALL // self._rows[part].size)):
            deadline.check()
            sums[block] = self.squares(sets[block], part).sum(axis=1)
        return np.asarray((sums[1:] - sums[0]) / self.whole.mean())


class SampledVariance(ValueFunction):
    """Its intervals are asymptotic, since an unbounded score allows no other kind."""

    first_look = 4096

    def __init__(
        self, search: ScoreBatch, holdout: Holdout, units: Subset, contrastive: bool, shape: Shape
    ) -> None:
        """`search` is the sample that steers a search."""
        if not search.whole.any():
            raise _constant_score(f"all of {search.size:,} rows that were drawn")
        loss = SampledLoss(lambda: search, max(units, default=0) + 1, frugal=False)
        super().__init__(loss, holdout, units, contrastive, shape)
        self._unit = float(search.whole.mean())  # Keeps fourth powers of the score within range.
        self.worth = 1 / float(np.mean((search.whole / self._unit) ** 2))

    def needs_trials(self, kept: Subset) -> bool:
        return bool(kept) and kept != self.units

    def tally(self, batch: SampleBatch, kept: Subset) -> Any:
        """The sums of the products of each two among 1 and a trial's two squared changes."""
        if not self.needs_trials(kept):
            return 0
        trials = cast(ScoreBatch, batch)
        own = trials.squares([kept], slice(0, batch.size))[0]
        terms = np.array([np.ones(batch.size), own / self._unit, trials.whole / self._unit])
        return terms @ terms.T

    def toggled_tallies(
        self, batch: SampleBatch, kept: Subset, candidates: Sequence[int], deadline: Deadline
    ) -> Sequence[Any]:
        tallies = []
        for feature in candidates:
            deadline.check()
            tallies.append(self.tally(batch, kept ^ {feature}))
        return tallies

    def observed(self, members: Subset, changes: Any, trials: int, error: float) -> Estimate:
        kept = self.kept(members)
        if not self.needs_trials(kept):
            return Estimate.exact(self.of_loss(0.0 if kept else 1.0))
        share, reach = _ratio(changes, error)
        value = self.of_loss(share)
        return Estimate(value, max(0.0, value - reach), min(1.0, value + reach), sampled=True)


def _ratio(products: Floats, error: float) -> tuple[float, float]:
    """The ratio of two sums, and how far it may be off, by the delta method.

    A sample that has missed the rare large changes understates its own error. So the interval is
    widened as Wilson's is for a count, with the typical size of a change in place of 1.
    """
    (trials, own, whole), (_, own_squared, crossed), (_, _, whole_squared) = products.tolist()
    if not whole:
        return 0.0, math.inf
    ratio, z = own / whole, -float(ndtri(error / 2))
    variance = max(0.0, own_squared - 2 * ratio * crossed + ratio**2 * whole_squared)
    typical = max(whole_squared / whole, own_squared / own if own else 0.0)
    unseen = z * typical / 2
    reach = z * (unseen + math.sqrt(variance + unseen**2)) / whole
    return ratio, reach if trials >= _FEWEST_TRIALS else math.inf

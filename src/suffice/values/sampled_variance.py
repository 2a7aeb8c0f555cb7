"""The share of a score's variance that some features leave unexplained, from a sample.

A trial draws a row and redraws it twice: once around the kept features, and once whole. The share
is the ratio of the two mean squared changes of the score (Jansen's estimator).
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.special import ndtri

from suffice.distributions.base import FittedDistribution
from suffice.results.estimate import Estimate
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.search import Subset
from suffice.search.valued.objective import Shape
from suffice.values.batches import Holdout, SampleBatch
from suffice.values.function import ValueFunction
from suffice.values.racing import SampledLoss
from suffice.values.shares import constant_score

_CELLS_PER_CALL = 500_000
_FEWEST_TRIALS = 100
_NOTHING: Subset = frozenset()


class ScoreBatch(SampleBatch):
    """Every redraw starts from one seed, so that sets share their luck."""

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
    """Its intervals are asymptotic: an unbounded score allows no other kind."""

    first_look = 4096

    def __init__(
        self, search: ScoreBatch, holdout: Holdout, units: Subset, contrastive: bool, shape: Shape
    ) -> None:
        """`search` is the sample that steers a search."""
        if not search.whole.any():
            raise constant_score(f"all of {search.size:,} rows that were drawn")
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

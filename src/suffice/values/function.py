"""The value of a set of features, which follows from the expected loss of keeping them.

`ValueFunction` is the objective that `search.valued` works on, with a cache of the sets seen. If it
is sampled, it also gives confidence intervals, from trials that no search has seen.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from suffice.models.outcome import Outcome
from suffice.results.estimate import Estimate
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.valued.objective import Goal, Objective, Shape
from suffice.values.batches import Holdout, SampleBatch


class LocalDecision(NamedTuple):
    """The decision that a local question is about."""

    row: Floats
    label: int
    outcome: Outcome


class ExpectedLoss(ABC):
    """The probability that the decision changes when all but the `kept` features are redrawn.

    For a score, it is the share of its variance (or KL divergence) that they leave unexplained.
    Where no redraw can change the outcome the result is exactly 0, not a rounding error away from
    it.
    """

    sampled = False
    bounded = False
    """Whether `extremes` says anything."""
    binned = False
    """Whether features are kept only up to a bin, so that keeping all of them can leave a loss."""
    affordable = 256
    """About how many sets can be evaluated in a moment."""

    @abstractmethod
    def __call__(self, kept: Subset) -> float: ...

    def toggled(self, kept: Subset, candidates: Sequence[int], deadline: Deadline) -> Floats:
        """For each candidate, the loss with it taken out of `kept`, or put in."""
        losses = np.empty(len(candidates))
        for position, feature in enumerate(candidates):
            deadline.check()
            losses[position] = self(kept ^ {feature})
        return losses

    def contenders(
        self, kept: Subset, candidates: Sequence[int], costs: Floats, sign: int, deadline: Deadline
    ) -> Sequence[int]:
        """The candidates whose toggling may do most to raise `sign` times the loss."""
        return candidates

    def extremes(self, kept: Subset, optional: Subset) -> tuple[float, float]:
        """Bounds on the loss when any of `optional` are kept as well."""
        return 0.0, 1.0

    def lone_share(self, kept: Subset) -> float:
        """The share of the rows that can only be redrawn as themselves, for lack of a match."""
        return 0.0


def flags(features: Subset, size: int) -> Bools:
    marked = np.zeros(size, dtype=np.bool_)
    marked[list(features)] = True
    return marked


def bits_of(marked: Bools | np.bool_) -> int:
    return int.from_bytes(np.packbits(marked, bitorder="little").tobytes(), "little")


_REMEMBERED_UNITS = 2_000_000


class ValueFunction(Objective):
    """Sufficient: 1 minus the loss with the set kept. Contrastive: the loss with it redrawn."""

    worth = 1.0
    """The effective sample size of one trial, in Bernoulli trials."""
    first_look = 1024
    """The fewest trials on which a value is quoted."""
    most_trials: int | None = None
    """Where changes are so rare that a test must use the time: the trials that fit in it."""

    def __init__(
        self, loss: ExpectedLoss, holdout: Holdout, units: Subset, contrastive: bool, shape: Shape
    ) -> None:
        """`units` are the features that can matter."""
        self.loss, self.holdout, self.units = loss, holdout, units
        self.contrastive, self.shape = contrastive, shape
        self.sampled, self.affordable, self.bounded = loss.sampled, loss.affordable, loss.bounded
        self._irreducible = loss(units) if loss.binned else 0.0
        self._known: dict[Subset, float] = {}

    def kept(self, members: Subset) -> Subset:
        return self.units - members if self.contrastive else self.units & members

    def of_loss(self, loss: float) -> float:
        value = min(1.0, max(0.0, loss - self._irreducible if self.contrastive else 1 - loss))
        # A loss too small to show beside 1 is still no certainty.
        return min(value, math.nextafter(1.0, 0.0)) if loss > 0 and not self.contrastive else value

    def __call__(self, members: Subset) -> float:
        kept = self.kept(members)
        if kept not in self._known:
            self._remember(kept, self._irreducible if kept == self.units else self.loss(kept))
        return self._known[kept]

    def toggled(self, members: Subset, candidates: Sequence[int], deadline: Deadline) -> Floats:
        kept = self.kept(members)
        values = np.array([self._known.get(kept ^ {unit}, math.nan) for unit in candidates])
        unknown = np.flatnonzero(np.isnan(values)).tolist()
        if unknown:
            losses = self.loss.toggled(kept, [candidates[at] for at in unknown], deadline)
            for position, loss in zip(unknown, losses.tolist(), strict=True):
                values[position] = self._remember(kept ^ {candidates[position]}, loss)
        return values

    def contenders(
        self, members: Subset, candidates: Sequence[int], costs: Floats, deadline: Deadline
    ) -> Sequence[int]:
        sign = 1 if self.contrastive else -1
        return self.loss.contenders(self.kept(members), candidates, costs, sign, deadline)

    def bound(self, inside: Subset, optional: Subset) -> float:
        if self.monotone and not self.sampled:
            return self(inside | optional)
        if not self.bounded:
            return math.inf
        least, most = self.loss.extremes(self.kept(inside) - optional, optional)
        return self.of_loss(most if self.contrastive else least)

    def estimates(
        self, sets: Sequence[Subset], trials: int, error: float, deadline: Deadline
    ) -> list[Estimate]:
        """The value of each set; if sampled, on the holdout, and on fewer trials if time runs out.

        The chance that any of the intervals is wrong is at most `error`.
        """
        if not self.sampled:
            return [Estimate.exact(self(members)) for members in sets]
        kept = [self.kept(members) for members in sets]
        tallies, done = [0] * len(sets), 0
        needed = trials if any(map(self.needs_trials, kept)) else 0
        with Progress("Sampling", trials) as progress:
            for batch in self.holdout.batches(needed, len(sets), deadline):
                for position, features in enumerate(kept):
                    tallies[position] += self.tally(batch, features)
                done += batch.size
                progress.advance(batch.size)
        return [
            self.observed(members, tally, done, error / len(sets))
            for members, tally in zip(sets, tallies, strict=True)
        ]

    def needs_trials(self, kept: Subset) -> bool:
        return kept != self.units

    def tally(self, batch: SampleBatch, kept: Subset) -> Any:
        """What `observed` needs of some trials. It adds up over batches; here it counts changes."""
        return int(batch.changed(kept).sum()) if self.needs_trials(kept) else 0

    def toggled_tallies(
        self, batch: SampleBatch, kept: Subset, candidates: Sequence[int], deadline: Deadline
    ) -> Sequence[Any]:
        if len(candidates) == 1 and self.holdout.frugal:  # `kept` need not be predicted too.
            return [self.tally(batch, kept ^ {candidates[0]})]
        extra = batch.extra_changes(kept, candidates, slice(0, batch.size), deadline)
        return [int(changes) for changes in batch.changed(kept).sum() + extra]

    def observed(self, members: Subset, changes: Any, trials: int, error: float) -> Estimate:
        """The value of a set under which the decision changed in so many of the trials."""
        if not self.needs_trials(self.kept(members)):
            return Estimate.exact(self.of_loss(0.0))
        return interval(changes if self.contrastive else trials - changes, trials, error)

    def _remember(self, kept: Subset, loss: float) -> float:
        if len(self._known) * len(self.units) > _REMEMBERED_UNITS:
            self._known.clear()
        value = self._known[kept] = self.of_loss(loss)
        return value


class Scale(NamedTuple):
    baseline: Estimate
    ceiling: Estimate
    """The values of no feature, and of all."""
    threshold: Estimate
    """The value to reach; an interval, if it is relative to an end that was sampled."""


class ValueGoal(Goal):
    provable = True
    """Whether any set could be shown to reach the threshold."""

    def __init__(
        self, value: ValueFunction, scale: Scale, aim: float, costs: Floats, allowed: Subset
    ) -> None:
        super().__init__(value, aim, costs, allowed)
        self.value, self.scale = value, scale

    def estimate(self, members: Subset) -> Estimate:
        """The value of a set that holds. Only rounding can have left it below the threshold."""
        return Estimate.exact(max(self.value(members), self.scale.threshold.high))

    def upper(self, members: Subset) -> float:
        """The greatest value that the set may have."""
        return self.value(members)


def interval(successes: int, trials: int, error: float) -> Estimate:
    """The Clopper-Pearson interval, which misses with a probability of at most `error`."""
    failures = trials - successes
    low = betaincinv(successes, failures + 1, error / 2) if successes else 0.0
    high = 1 - betaincinv(failures, successes + 1, error / 2) if failures else 1.0
    return Estimate(successes / trials, float(low), float(high), sampled=True)

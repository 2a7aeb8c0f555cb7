"""Sampled values: one sample steers the search, and sequential tests on a holdout make the claims.

`SampledLoss` is the loss on the search's sample, where successive halving spends few trials on poor
candidates. `SampledGoal` tests a set on fresh trials, looking at doubling sample sizes.

The k-th set to be tested gets a fixed share of the error budget, split over its looks. The shares
sum to less than the budget, so by the union bound all the intervals of one question hold together
at its confidence, however many sets were tried. Time may cut a last look short; it is still one
look, and the clock sets its size, not the outcomes.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from suffice.errors import TimeLimitError
from suffice.results.estimate import Estimate
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.valued.objective import merit
from suffice.values.batches import SampleBatch
from suffice.values.function import ExpectedLoss, Scale, ValueFunction, ValueGoal, flags, interval

_FRUGAL_FIRST_LOOK = 128
_LAST_LOOK = 131_072
_RAREST_LOOK = 1 << 20
_RARE_EVENTS = 200  # How often the last look should see the rarer outcome.
_EVENTS_IN_TIME = 1000  # The same, where the time limit is what caps a test.
_EARLY_TESTS = 4  # Half of the budget goes to this many tests.

_FINALISTS = 2
_STARTERS = 64
_LEAST_TRIALS = 64
_FRUGAL_ROUND, _FRUGAL_LEAST_TRIALS = 384, 16


class BatchLoss(ExpectedLoss):
    """The mean loss on one batch. It is exact if the trials are all the pairs that there are."""

    def __init__(self, draw: Callable[[], SampleBatch], affordable: int, weight: float = 1) -> None:
        """`weight` is the share of all trials that those of the batch stand for."""
        self._draw, self.affordable, self._weight = draw, affordable, weight

    @cached_property
    def _batch(self) -> SampleBatch:
        return self._draw()

    def __call__(self, kept: Subset) -> float:
        return self._weight * float(self._batch.changed(kept).mean())

    def toggled(self, kept: Subset, candidates: Sequence[int], deadline: Deadline) -> Floats:
        batch = self._batch
        extra = batch.extra_changes(kept, candidates, slice(0, batch.size), deadline)
        return np.asarray(self._weight * ((batch.changed(kept).sum() + extra) / batch.size))


class SampledLoss(BatchLoss):
    """Races by successive halving, remembering how each candidate did in earlier steps."""

    sampled = True

    def __init__(
        self, draw: Callable[[], SampleBatch], n_features: int, frugal: bool, weight: float = 1
    ) -> None:
        """A `frugal` race has short rounds, and leans the more on earlier steps."""
        super().__init__(draw, affordable=32, weight=weight)
        self._frugal = frugal
        self._extra, self._tried = np.zeros(n_features), np.zeros(n_features)
        self._kept = np.zeros(n_features, dtype=np.bool_)
        self._next_trial = 0

    def contenders(
        self, kept: Subset, candidates: Sequence[int], costs: Floats, sign: int, deadline: Deadline
    ) -> Sequence[int]:
        self._fade(kept, len(candidates))
        rounds, size = math.log2(len(candidates)), self._batch.size
        if not self._frugal and len(candidates) * size <= rounds * self._batch.round_size:
            return candidates  # A race would save nothing.
        alive, adding = np.array(candidates), (candidates[0] in kept) == (sign > 0)

        def best(count: int, optimism: float) -> Ints:
            gains = (sign * self._extra[alive] + optimism) / self._tried[alive]
            return alive[np.argsort(-merit(gains, costs[alive], adding), kind="stable")[:count]]

        if len(alive) > _STARTERS and self._tried[alive].all():
            alive = best(_STARTERS, optimism=1.0)
        while len(alive) > _FINALISTS:
            part = self._next_part(min(len(alive), _STARTERS))
            self._extra[alive] += self._batch.extra_changes(kept, alive.tolist(), part, deadline)
            self._tried[alive] += part.stop - part.start
            alive = best((len(alive) + 1) // 2, optimism=0.0)
        return sorted(alive.tolist())

    def _fade(self, kept: Subset, n_candidates: int) -> None:
        """Old results lose weight as the set moves on, and all of it if their feature moved."""
        now = flags(kept, len(self._kept))
        weight = np.where(now == self._kept, max(0.5, 1 - 4 / n_candidates), 0.0)
        self._extra, self._tried, self._kept = self._extra * weight, self._tried * weight, now

    def _next_part(self, n_racing: int) -> slice:
        spent, least = min(self._batch.round_size, self._batch.size), _LEAST_TRIALS
        if self._frugal:
            spent, least = _FRUGAL_ROUND, _FRUGAL_LEAST_TRIALS
        size = min(max(spent // n_racing, least), self._batch.size)
        start = self._next_trial if self._next_trial + size <= self._batch.size else 0
        self._next_trial = start + size
        return slice(start, start + size)


class SampledGoal(ValueGoal):
    """A set holds if its interval lies above the threshold's, and fails if it lies below."""

    def __init__(
        self, value: ValueFunction, scale: Scale, costs: Floats, allowed: Subset, error: float
    ) -> None:
        threshold = self._threshold = scale.threshold
        self._error = error
        self._tests = 0
        self._known: dict[Subset, tuple[bool | None, Estimate]] = {}
        first = _FRUGAL_FIRST_LOOK if value.holdout.frugal else value.first_look
        self._looks = looks = _looks(threshold.value, first, value.most_trials)
        # The search aims high enough for the last look to tell its set from the threshold.
        last = math.ceil(looks[-1] * value.worth)
        typical = self._error_of(2) * self._share_of(looks[-1])
        aim = interval(math.ceil(threshold.high * last), last, typical).high
        self._below = interval(math.floor(threshold.low * last), last, typical).low
        self.provable = interval(last, last, typical).low >= threshold.high
        super().__init__(value, scale, aim if self.provable else math.inf, costs, allowed)

    @property
    def failing_below(self) -> float:
        return self._below - 2 * (self._threshold.low - self._below)

    def shortfall(self, members: Subset) -> float:
        return self.aim - self.estimate(members).value

    def grant(self, members: Subset, verdict: bool, estimate: Estimate) -> None:
        """Records a verdict that follows from the question itself."""
        self._known[members] = verdict, estimate

    def estimate(self, members: Subset) -> Estimate:
        """The interval on which the verdict on `members` rests."""
        return self._known[members][1]

    def upper(self, members: Subset) -> float:
        return self._known[members][1].high if members in self._known else 1.0

    def holds(self, members: Subset, deadline: Deadline) -> bool | None:
        if members not in self._known:
            kept = self.value.kept(members)
            self._test([members], lambda batch, _: [self.value.tally(batch, kept)], deadline)
        return self._known[members][0]

    def holds_without(
        self, members: Subset, candidates: Sequence[int], deadline: Deadline
    ) -> list[bool | None]:
        kept = self.value.kept(members)
        untested = [unit for unit in candidates if members - {unit} not in self._known]

        def count(batch: SampleBatch, racing: Sequence[int]) -> Sequence[Any]:
            units = [untested[position] for position in racing]
            return self.value.toggled_tallies(batch, kept, units, deadline)

        with suppress(TimeLimitError):
            self._test([members - {unit} for unit in untested], count, deadline)
        return [self._known.get(members - {unit}, (None,))[0] for unit in candidates]

    def _test(
        self,
        sets: Sequence[Subset],
        count: Callable[[SampleBatch, Sequence[int]], Sequence[Any]],
        deadline: Deadline,
    ) -> None:
        """`count` gives the tallies of the sets still open. There is always a first look."""
        errors = [self._error_of(self._tests + position) for position in range(len(sets))]
        self._tests += len(sets)
        racing, tallies, done = list(range(len(sets))), [0] * len(sets), 0
        with Progress("Confirming", self._looks[-1]) as progress:
            for look in self._looks:
                if not racing or (done and deadline.expired):
                    return
                # Predicting the candidates of a batch heeds the deadline by itself.
                for batch in self.value.holdout.batches(look - done, 1, deadline):
                    whole = min(self.value.holdout.batch, look - done)
                    for at, tally in zip(racing, count(batch, racing), strict=True):
                        tallies[at] += tally
                    done += batch.size
                    progress.advance(batch.size)
                    if batch.size < whole:
                        break  # The time that is left is for other sets.
                racing = [
                    at for at in racing if self._open(sets[at], tallies[at], done, errors[at])
                ]
                settled = (self._known[s][0] for at, s in enumerate(sets) if at not in racing)
                if self.value.holdout.frugal and any(settled):
                    for at in racing:  # The search moves on to the set that holds.
                        self._forget_if_open(sets[at])
                    return
                if done < look:
                    return
                is_shared = self.value.most_trials is None and done >= _LAST_LOOK // 8
                if is_shared and done * len(sets) > 2 * self._looks[-1]:
                    return  # Many sets at once share the effort that two would get.

    def _open(self, members: Subset, tally: Any, trials: int, error: float) -> bool:
        """Records the verdict so far, and says whether more trials might settle it."""
        found = self.value.observed(members, tally, trials, error * self._share_of(trials))
        verdict = None
        if found.low >= self._threshold.high or found.high < self._threshold.low:
            verdict = found.low >= self._threshold.high
        self._known[members] = verdict, found
        if trials < self.value.first_look and self.value.holdout.frugal:
            # So few trials can rule a set out, but are too rough to quote for one that holds.
            return verdict is not False and found.sampled
        spread = (found.high - found.low) / 8  # About one standard error.
        hopeless = self._below < found.value - spread and found.value + spread < self.aim
        return verdict is None and found.sampled and not (hopeless and self.provable)

    def _forget_if_open(self, members: Subset) -> None:
        """If it is asked for again, it gets a new test, with a new share of the error."""
        if self._known[members][0] is None:
            del self._known[members]

    def _error_of(self, test: int) -> float:
        share = _EARLY_TESTS / ((test + _EARLY_TESTS) * (test + _EARLY_TESTS + 1))
        return self._error * share

    def _share_of(self, look: int) -> float:
        """Of a test's error, most goes to the late looks, where close calls are decided."""
        return math.sqrt(look) / sum(map(math.sqrt, self._looks))


def _looks(threshold: float, first: int, most: int | None) -> list[int]:
    """The sample sizes at which to look. A threshold near 0 or 1 needs larger ones."""
    rarity = min(threshold, 1 - threshold)
    events = _RARE_EVENTS if most is None else _EVENTS_IN_TIME
    last = min(max(_LAST_LOOK, events / rarity), _RAREST_LOOK) if rarity > 0 else _LAST_LOOK
    looks = [first << step for step in range(math.ceil(math.log2(last / first)) + 1)]
    return looks if most is None else [look for look in looks if look <= max(most, _LAST_LOOK)]

"""The loss on one batch of trials, and a race that spends few of them on poor candidates."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.valued.objective import merit
from suffice.values.batches import SampleBatch
from suffice.values.loss import ExpectedLoss, flags

_FINALISTS = 2
_STARTERS = 64
_LEAST_TRIALS = 64
_FRUGAL_ROUND, _FRUGAL_LEAST_TRIALS = 384, 16


class BatchLoss(ExpectedLoss):
    """Exact if the trials are all the pairs of a row and a background row that there are."""

    def __init__(self, draw: Callable[[], SampleBatch], affordable: int) -> None:
        self._draw, self.affordable = draw, affordable

    @cached_property
    def _batch(self) -> SampleBatch:
        return self._draw()

    def __call__(self, kept: Subset) -> float:
        return float(self._batch.changed(kept).mean())

    def toggled(self, kept: Subset, candidates: Sequence[int], deadline: Deadline) -> Floats:
        batch = self._batch
        extra = batch.extra_changes(kept, candidates, slice(0, batch.size), deadline)
        return np.asarray((batch.changed(kept).sum() + extra) / batch.size)


class SampledLoss(BatchLoss):
    """Races by successive halving, remembering how each candidate did in earlier steps."""

    sampled = True

    def __init__(self, draw: Callable[[], SampleBatch], n_features: int, frugal: bool) -> None:
        """A `frugal` race has short rounds, and leans the more on earlier steps."""
        super().__init__(draw, affordable=32)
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

"""Samples that no search has seen, and the intervals that they support."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from scipy.special import betaincinv

from suffice.results.estimate import Estimate
from suffice.runtime.deadline import Deadline
from suffice.runtime.pace import Pace
from suffice.values.batches import SampleBatch


class Holdout(NamedTuple):
    draw: Callable[[int], SampleBatch]
    batch: int
    """How many to draw at a time."""
    pace: Pace
    """Of trying one set."""
    drawing: int
    """What a draw costs, in sets tried."""

    def batches(self, count: int, n_sets: int, deadline: Deadline) -> Iterator[SampleBatch]:
        """Until there are `count` trials or time is up; the first batch comes in any case."""
        cost = n_sets + self.drawing
        while count:
            size = min(self.batch, count)
            fitting = self.pace.fitting(size * cost, deadline.overtime) // cost
            size = size if fitting == size else max(1, fitting // 2)
            yield self.draw(size)
            count = 0 if deadline.expired else count - size


def interval(successes: int, trials: int, error: float) -> Estimate:
    """An interval that misses the true probability with a chance of at most `error`."""
    failures = trials - successes
    low = betaincinv(successes, failures + 1, error / 2) if successes else 0.0
    high = 1 - betaincinv(failures, successes + 1, error / 2) if failures else 1.0
    return Estimate(successes / trials, float(low), float(high), sampled=True)

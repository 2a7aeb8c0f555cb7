"""The value of a set of features, as an interval: a point if exact, else narrowed on demand."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from suffice.checker.chances import Experiment
from suffice.checker.failures import UncheckedError
from suffice.checker.instance import Members
from suffice.checker.losses import ScoreExperiment, ratio_bounds
from suffice.results.question import Kind

RISK = 1e-6
"""The chance that a sampled interval misses the truth."""
_FIRST_TRIALS = 4_000
_MOST_TRIALS = 16_000_000
_WIDEST_SHARE = 0.01
_SEED = 0x5EED
"""Apart from the streams of the searches, which start from `random_state`."""


class Interval(NamedTuple):
    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def __str__(self) -> str:
        if self.width:
            return f"{self.low:.4f} to {self.high:.4f}"
        return repr(self.low) if 0 < 1 - self.low < 1e-5 else f"{self.low:.6g}"


class Measure:
    def __init__(self, experiment: Experiment[Any], kind: Kind) -> None:
        experiment.instance.deadline.check()
        self.experiment, self.kind = experiment, kind
        self.units: Members = experiment.fitted.features.all
        self.active = experiment.active()
        self._exact = experiment.exact_chance()
        self.exact = self._exact is not None
        self.origin = 1.0 if kind == "sufficient" else 0.0
        """The value where nothing changes."""
        self._chances: dict[Members, Interval] = {}
        self._counts: dict[Members, tuple[Any, int]] = {}

    def value(self, members: Members) -> Interval:
        low, high = self.gain(members)
        return Interval(self.origin + low, self.origin + high)

    def gain(self, members: Members) -> Interval:
        """The value less `origin`, which keeps its digits however rare a change is."""
        low, high = self._chance(self._kept(members))
        if self.kind == "sufficient":
            return Interval(-high, -low)
        return Interval(max(0.0, low - self.unavoidable), max(0.0, high - self.unavoidable))

    @property
    def unavoidable(self) -> float:
        """The chance of a change with every feature kept, as happens within bins."""
        return self._chance(self.active).low

    def narrow(self, members: Members) -> bool:
        """Sample more, if that can still narrow the value."""
        kept = self._kept(members)
        if not self._chance(kept).width or self._counts[kept][1] >= _MOST_TRIALS:
            return False
        self._chances[kept] = self._sampled(kept)
        return True

    def _kept(self, members: Members) -> Members:
        return self.active & members if self.kind == "sufficient" else self.active - members

    def _chance(self, kept: Members) -> Interval:
        if kept not in self._chances:
            self.experiment.instance.deadline.check()
            if self._exact is not None:
                chance = float(self._exact(kept))
                self._chances[kept] = Interval(chance, chance)
            elif kept == self.active:
                self._chances[kept] = Interval(0.0, 0.0)
            else:
                self._chances[kept] = self._sampled(kept)
        return self._chances[kept]

    def _sampled(self, kept: Members) -> Interval:
        """After doubling the trials. For a chance, the interval is Clopper and Pearson's."""
        changes, trials = self._counts.get(kept, (0, 0))
        more = trials or _FIRST_TRIALS
        rng = np.random.default_rng([_SEED, trials, len(kept), *sorted(kept)])
        if isinstance(self.experiment, ScoreExperiment):
            if not kept:
                return Interval(1.0, 1.0)
            self._counts[kept] = changes + self.experiment.moments(kept, more, rng), trials + more
            found = Interval(*ratio_bounds(self._counts[kept][0], RISK))
            if trials + more >= _MOST_TRIALS and found.width > _WIDEST_SHARE:
                raise UncheckedError("The score's variance rests on rows too rare to be sampled.")
            return found
        changes, trials = changes + self.experiment.count_changes(kept, more, rng), trials + more
        self._counts[kept] = changes, trials
        low = betaincinv(changes, trials - changes + 1, RISK / 2) if changes else 0.0
        high = betaincinv(changes + 1, trials - changes, 1 - RISK / 2) if changes < trials else 1.0
        return Interval(float(low), float(high))

"""A probabilistic question: does the value of a set reach the threshold?"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.instance import Members
from suffice.checker.probabilities.experiments import Experiment
from suffice.checker.probabilities.losses import ScoreExperiment, ratio_bounds
from suffice.checker.programs.bounds import Inequality, cheaper_reason
from suffice.checker.programs.program import WholeCosts
from suffice.results.question import Kind

# JOINED
# The value of a set of features, as an interval: a point if exact, else narrowed on demand.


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


# JOINED
# A probabilistic question: does the value of a set reach the threshold?


ROUNDING = 1e-9
"""Exact chances that are summed in another order agree to within this share of themselves."""
EPSILON = sys.float_info.epsilon
_WIDEST_TIE = 1e-12
_NOTHING: Members = frozenset()


@dataclass(frozen=True, eq=False)
class ProbableQuestion:
    measure: Measure
    delta: float
    relative: bool
    order: Sequence[int]
    """Every feature, the most useful first. A good order only makes a bound quicker to prove."""

    @property
    def monotone(self) -> bool:
        return self.measure.experiment.monotone

    def refutation(self, members: Members) -> RefutedError | None:
        while self._surplus(members).low < -self._tie(members):
            if self._is_short(members):
                value = self.measure.value(members)
                return RefutedError(
                    f"Its value is {value}, short of the threshold {self.threshold()}."
                )
            terms = self._terms(members)
            widest = max(terms, key=lambda part: abs(terms[part]) * self.measure.value(part).width)
            if not self.measure.narrow(widest):
                raise UncheckedError("A value is too close to the threshold to settle by sampling.")
        return None

    def is_ruled_out(self, members: Members) -> bool:
        return self.refutation(members) is not None

    def threshold(self) -> Interval:
        if not self.relative:
            return Interval(self.delta, self.delta)
        ends = zip(
            self.measure.value(_NOTHING), self.measure.value(self.measure.units), strict=True
        )
        return Interval(*(none + self.delta * (whole - none) for none, whole in ends))

    def cheaper(self, costs: WholeCosts, allowed: Members, limit: int) -> Members | None:
        """A reason that costs less than `limit`."""
        allowed &= self.measure.active
        deadline = self.measure.experiment.instance.deadline
        if self.monotone and limit > 2 * min(costs[list(allowed)], default=limit):
            violated_cuts = partial(self._violated_cuts, allowed)
            return cheaper_reason(costs, allowed, limit, violated_cuts, deadline)
        for members in _within(costs, sorted(allowed), limit):
            deadline.check()
            if self.refutation(members) is None:
                return members
        return None

    def _terms(self, members: Members) -> dict[Members, float]:
        """The values in the surplus. One that occurs twice cancels, sampling error and all."""
        terms = defaultdict(float, {members & self.measure.active: 1.0})
        if self.relative:
            terms[_NOTHING] -= 1 - self.delta
            terms[self.measure.active] -= self.delta
        return {part: factor for part, factor in terms.items() if factor}

    def _surplus(self, members: Members) -> Interval:
        """By how much the value exceeds the threshold."""
        low = high = 0.0 if self.relative else self.measure.origin - self.delta
        for part, factor in self._terms(members).items():
            ends = [factor * end for end in self.measure.gain(part)]
            low, high = low + min(ends), high + max(ends)
        return Interval(low, high)

    def _tie(self, members: Members) -> float:
        """A value that falls short of the threshold by no more than this differs by rounding."""
        measure, terms = self.measure, self._terms(members).items()
        size = sum(abs(factor * measure.gain(part).low) for part, factor in terms)
        # A float holds a delta near 1 only so well.
        written = EPSILON * self.delta * (self.delta < 1 and not self.relative)
        return min(_WIDEST_TIE, ROUNDING * (size + measure.unavoidable) + written)

    def _is_short(self, members: Members) -> bool:
        return self._surplus(members).high < -self._tie(members)

    def _violated_cuts(self, allowed: Members, members: Members) -> list[Inequality]:
        if self.refutation(members) is None:
            return []
        grown = members
        for unit in reversed(self.order):
            if unit in allowed - grown and self._is_short(grown | {unit}):
                grown |= {unit}
        cuts = [Inequality.one_of(allowed - grown)]
        if self.measure.exact and self.measure.experiment.independent:
            bound = self._chain_bound if self.measure.kind == "sufficient" else self._gain_bound
            cuts += [bound(start, allowed) for start in dict.fromkeys([_NOTHING, members])]
        return cuts

    def _chain_bound(self, start: Members, allowed: Members) -> Inequality:
        """A supermodular value gains no more from a feature than it does along any one chain."""
        chain = sorted((u for u in self.order if u in allowed), key=lambda unit: unit not in start)
        values = [self._surplus(frozenset(chain[:size])).low for size in range(len(chain) + 1)]
        return Inequality(
            dict(zip(chain, np.diff(values).tolist(), strict=True)),
            -values[0] * (1 - ROUNDING) - 2 * _WIDEST_TIE,
        )

    def _gain_bound(self, start: Members, allowed: Members) -> Inequality:
        """A submodular value gains no more from some features than from each of them alone."""
        base = self._surplus(start).low
        gains = {unit: self._surplus(start | {unit}).low - base for unit in allowed - start}
        return Inequality(gains, -base * (1 - ROUNDING) - 2 * _WIDEST_TIE)


def _within(costs: WholeCosts, units: Sequence[int], limit: int) -> Iterator[Members]:
    """Every set of these units that costs less than `limit`."""
    waiting = [(_NOTHING, 0, 0)]
    while waiting:
        members, start, spent = waiting.pop()
        if spent < limit:
            yield members
            later = enumerate(units[start:], start + 1)
            waiting += [(members | {unit}, after, spent + costs[unit]) for after, unit in later]

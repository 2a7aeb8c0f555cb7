"""A probabilistic question: does the value of a set of features reach the threshold?

A value is an interval. It is a point where the experiment is exact, and otherwise a confidence
interval, which more samples narrow until the comparison is decided.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.instance import Members, WholeCosts
from suffice.checker.probabilities.experiments import Experiment
from suffice.checker.probabilities.losses import ScoreExperiment, ratio_bounds
from suffice.checker.programs.bounds import Inequality, cheaper_reason
from suffice.results.question import Kind

ROUNDING = 1e-9
"""Exact values that are summed in another order agree to within this share of themselves."""
EPSILON = sys.float_info.epsilon
_RISK = 1e-6
"""The probability that a sampled interval misses the truth."""
_FIRST_TRIALS = 4_000
_MOST_TRIALS = 16_000_000
_WIDEST_SHARE = 0.01
_WIDEST_TIE = 1e-12
_SEED = 0x5EED
"""Its samples are independent of those of the searches, which start from `random_state`."""
_NOTHING: Members = frozenset()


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
    """The value of each set: the probability that it keeps the decision, or that it changes it."""

    def __init__(self, experiment: Experiment[Any], kind: Kind) -> None:
        experiment.instance.deadline.check()
        self.experiment, self.kind = experiment, kind
        self.units: Members = experiment.fitted.features.all
        self.active = experiment.active()
        self._exact = experiment.exact_probability()
        self.exact = self._exact is not None
        self.origin = 1.0 if kind == "sufficient" else 0.0
        """The value where nothing changes."""
        self._probabilities: dict[Members, Interval] = {}
        self._counts: dict[Members, tuple[Any, int]] = {}

    def value(self, members: Members) -> Interval:
        low, high = self.gain(members)
        return Interval(self.origin + low, self.origin + high)

    def gain(self, members: Members) -> Interval:
        """The value less `origin`, which keeps its digits however rare a change is."""
        low, high = self._probability(self._kept(members))
        if self.kind == "sufficient":
            return Interval(-high, -low)
        return Interval(max(0.0, low - self.unavoidable), max(0.0, high - self.unavoidable))

    @property
    def unavoidable(self) -> float:
        """The probability of a change with every feature kept, as happens within bins."""
        return self._probability(self.active).low

    def narrow(self, members: Members) -> bool:
        """Sample more, if that can still narrow the value."""
        kept = self._kept(members)
        if not self._probability(kept).width or self._counts[kept][1] >= _MOST_TRIALS:
            return False
        self._probabilities[kept] = self._sampled(kept)
        return True

    def _kept(self, members: Members) -> Members:
        return self.active & members if self.kind == "sufficient" else self.active - members

    def _probability(self, kept: Members) -> Interval:
        if kept not in self._probabilities:
            self.experiment.instance.deadline.check()
            if self._exact is not None:
                exact = float(self._exact(kept))
                self._probabilities[kept] = Interval(exact, exact)
            elif kept == self.active:
                self._probabilities[kept] = Interval(0.0, 0.0)
            else:
                self._probabilities[kept] = self._sampled(kept)
        return self._probabilities[kept]

    def _sampled(self, kept: Members) -> Interval:
        """Double the trials. For a probability, the interval is Clopper and Pearson's."""
        changes, trials = self._counts.get(kept, (0, 0))
        more = trials or _FIRST_TRIALS
        rng = np.random.default_rng([_SEED, trials, len(kept), *sorted(kept)])
        if isinstance(self.experiment, ScoreExperiment):
            if not kept:
                return Interval(1.0, 1.0)
            self._counts[kept] = changes + self.experiment.moments(kept, more, rng), trials + more
            found = Interval(*ratio_bounds(self._counts[kept][0], _RISK))
            if trials + more >= _MOST_TRIALS and found.width > _WIDEST_SHARE:
                raise UncheckedError("The score's variance rests on rows too rare to be sampled.")
            return found
        changes, trials = changes + self.experiment.count_changes(kept, more, rng), trials + more
        self._counts[kept] = changes, trials
        low = betaincinv(changes, trials - changes + 1, _RISK / 2) if changes else 0.0
        high = betaincinv(changes + 1, trials - changes, 1 - _RISK / 2) if changes < trials else 1.0
        return Interval(float(low), float(high))


@dataclass(frozen=True, eq=False)
class ProbabilisticQuestion:
    """Decides which sets are reasons: those whose value reaches the threshold."""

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
        """The coefficient of each set's value in the surplus. Equal sets cancel, as do errors."""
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
        # A delta near 1 is itself rounded.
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
        """A cut for a supermodular value, which the marginal gains along any chain bound above."""
        chain = sorted((u for u in self.order if u in allowed), key=lambda unit: unit not in start)
        values = [self._surplus(frozenset(chain[:size])).low for size in range(len(chain) + 1)]
        return Inequality(
            dict(zip(chain, np.diff(values).tolist(), strict=True)),
            -values[0] * (1 - ROUNDING) - 2 * _WIDEST_TIE,
        )

    def _gain_bound(self, start: Members, allowed: Members) -> Inequality:
        """A cut for a submodular value: a set gains no more than its features do one by one."""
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

"""The claims of a probabilistic reason: that it reaches its threshold, and the values it quotes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from suffice.checker.chances import Experiment
from suffice.checker.claims import Check
from suffice.checker.finder import Members
from suffice.checker.measure import Measure
from suffice.checker.outcomes import RefutedError
from suffice.checker.probable import ROUNDING, ProbableQuestion
from suffice.distributions.marginal import MarginalLaw
from suffice.results.estimate import Estimate
from suffice.results.reason import Reason
from suffice.results.wording.probable import distribution_of
from suffice.runtime.arrays import Floats

_NARROW_ENOUGH = 0.01
"""The width to which fresh samples are taken before a quoted value is held against them."""
_FURTHEST_OFF = 0.19
"""Six standard errors of the smallest sample that a search takes, on the arcsine scale."""
_ANY_CHANGE = 2e-12
"""The threshold of a relative contrastive question whose scale is empty."""


@dataclass(frozen=True, eq=False)
class ProbableClaims:
    reason: Reason
    delta: float
    experiment: Experiment
    data: Floats

    def checks(self) -> Iterator[Check]:
        yield Check(self.reason.kind, self._holds)
        yield Check("threshold", self._threshold)
        features = self.experiment.law.features
        quoted = {"estimate": self.reason.features, "baseline": (), "ceiling": features.names}
        for name, members in quoted.items():
            estimate = getattr(self.reason, name)
            if estimate is not None:
                yield Check(name, partial(self._value, estimate, features.indices(members)))
        if self.reason.marginal is not None:
            yield Check("marginal", partial(self._marginal, self.reason.marginal))

    @cached_property
    def question(self) -> ProbableQuestion:
        reason, names = self.reason, self.experiment.law.features.names
        removed = [step.feature for step in reversed(reason.steps) if step.action == "remove"]
        rank = {
            name: place for place, name in enumerate(dict.fromkeys([*reason.features, *removed]))
        }
        order = sorted(range(len(names)), key=lambda unit: rank.get(names[unit], len(rank)))
        measure = Measure(self.experiment, reason.kind)
        relative = reason.question.relative
        if relative and reason.kind == "contrastive" and not measure.value(measure.units).high:
            return ProbableQuestion(measure, _ANY_CHANGE, False, order)
        return ProbableQuestion(measure, self.delta, relative, order)

    @property
    def _members(self) -> Members:
        return self.experiment.law.features.indices(self.reason.features)

    def _holds(self) -> str:
        flaw = self.question.flaw(self._members)
        if flaw is not None:
            raise RefutedError(*flaw)
        value, setting = self.question.measure.value(self._members), self.reason.setting
        return f"Its value is {value}, which reaches the threshold. {distribution_of(setting)}"

    def _threshold(self) -> str:
        reason, low, high = self.reason, self.delta, self.delta
        if reason.question.relative:
            if reason.baseline is None or reason.ceiling is None:
                raise RefutedError("It is relative, but the reason has no baseline and ceiling.")
            low = (1 - self.delta) * reason.baseline.low + self.delta * reason.ceiling.low
            high = (1 - self.delta) * reason.baseline.high + self.delta * reason.ceiling.high
        if reason.threshold is None or not low - ROUNDING <= reason.threshold <= high + ROUNDING:
            raise RefutedError(f"It does not follow from delta = {self.delta:g}.")
        if reason.estimate is None or reason.estimate.low < reason.threshold - ROUNDING:
            raise RefutedError("The quoted value does not reach it.")
        return f"It follows from delta = {self.delta:g}."

    def _value(self, estimate: Estimate, members: Members) -> str:
        return _compared(estimate, self.question.measure, members)

    def _marginal(self, estimate: Estimate) -> str:
        spliced = MarginalLaw(self.experiment.law.features, self.data, self.data)
        measure = Measure(replace(self.experiment, law=spliced), self.reason.kind)
        return _compared(estimate, measure, self._members)


def _compared(estimate: Estimate, measure: Measure, members: Members) -> str:
    low, high = estimate.low - ROUNDING, estimate.high + ROUNDING
    if not low <= estimate.value <= high or not (estimate.sampled or estimate.low == estimate.high):
        raise RefutedError("Its value and its interval do not fit together.")
    while measure.value(members).width > _NARROW_ENOUGH:
        measure.narrow(members)
    fresh = measure.value(members)
    found = f"Fresh samples give {fresh}" if fresh.width else f"Recomputed, it is {fresh}"
    angles = np.arcsin(np.sqrt(np.clip([estimate.value, *fresh], 0, 1)))
    if fresh.high < low or high < fresh.low or abs(angles[1:] - angles[0]).min() > _FURTHEST_OFF:
        raise RefutedError(f"{found}, not {estimate.value:.6g}.")
    return f"{found}."

"""The claims of a probabilistic reason: that it reaches its threshold, and the values it quotes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from suffice.checker.claims.base import Check
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.instance import Members
from suffice.checker.probabilities.experiments import Experiment, experiment_on
from suffice.checker.probabilities.question import (
    EPSILON,
    ROUNDING,
    Interval,
    Measure,
    ProbableQuestion,
)
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.distributions.marginal import FittedMarginal
from suffice.errors import listed
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.wording import distribution_of
from suffice.results.estimate import Estimate
from suffice.results.text import counted

_NARROW_ENOUGH = 0.01
"""The width to which fresh samples are taken before a quoted value is held against them."""
_FURTHEST_OFF = 0.19
"""Six standard errors of the smallest sample that a search takes, on the arcsine scale."""
_ABOUT = 0.034
"""The same of the sample behind a value that is printed without its interval, if time sufficed."""
_ANY_CHANGE = 1e-12
"""The threshold of a relative contrastive question whose scale is empty."""


class ProbableClaims:
    def __init__(self, reason: Reason, delta: float, experiment: Experiment[Any]) -> None:
        self.reason, self.delta, self.experiment = reason, delta, experiment
        self.members: Members = experiment.fitted.features.indices(reason.features)

    def checks(self) -> Iterator[Check]:
        yield Check(self.reason.kind, self._holds)
        yield Check("threshold", self._threshold)
        if self.reason.estimate is not None:
            yield Check("estimate", partial(self.estimate, self.reason.estimate))
        yield from self.quoted_ends()
        if self.reason.slack is not None:
            yield Check("slack", partial(self._slack, self.reason.slack))

    def quoted_ends(self) -> Iterator[Check]:
        features = self.experiment.fitted.features
        for name, members in (("baseline", frozenset[int]()), ("ceiling", features.all)):
            if (quoted := getattr(self.reason, name)) is not None:
                yield Check(name, partial(self._end, quoted, members))
        if self.reason.marginal is not None:
            yield Check("marginal", partial(self._marginal, self.reason.marginal))

    @cached_property
    def question(self) -> ProbableQuestion:
        reason, names = self.reason, self.experiment.fitted.features.names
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

    def _holds(self) -> str:
        if (refutation := self.question.refutation(self.members)) is not None:
            raise refutation
        value, setting = self.question.measure.value(self.members), self.reason.setting
        return f"Its value is {value}, which reaches the threshold. {distribution_of(setting)}"

    def _threshold(self) -> str:
        reason, low, high = self.reason, self.delta, self.delta
        if reason.question.relative:
            if reason.baseline is None or reason.ceiling is None:
                raise RefutedError("It is relative, but the reason has no baseline and ceiling.")
            low = (1 - self.delta) * reason.baseline.low + self.delta * reason.ceiling.low
            high = (1 - self.delta) * reason.baseline.high + self.delta * reason.ceiling.high
            if reason.kind == "contrastive" and not high:
                high = _ANY_CHANGE
        if reason.threshold is None or not _meet(reason.threshold, reason.threshold, low, high):
            raise RefutedError(f"It does not follow from delta = {self.delta:g}.")
        if reason.estimate is None or not _at_most(reason.threshold, reason.estimate.low):
            raise RefutedError("The quoted value does not reach it.")
        return f"It follows from delta = {self.delta:g}."

    def estimate(self, estimate: Estimate) -> str:
        """Its interval is printed, so the checker's must come to lie inside it."""
        measure, members = self.question.measure, self.members
        while True:
            found = _compared(estimate, measure, members)
            fresh = measure.value(members)
            if _at_most(estimate.low, fresh.low) and _at_most(fresh.high, estimate.high):
                return found
            if not measure.narrow(members):
                raise UncheckedError(f"{found} That reaches beyond the quoted interval.")

    def _slack(self, slack: float) -> str:
        if self.reason.threshold is None or not 0 <= slack <= 1:
            raise RefutedError("It is no distance from a threshold to a probability.")
        most = self.reason.threshold + slack
        question = replace(self.question, delta=most + ROUNDING, relative=False)
        for unit in sorted(self.members):
            if not question.is_ruled_out(self.members - {unit}):
                name = self.experiment.fitted.features.names[unit]
                value = question.measure.value(self.members - {unit})
                raise RefutedError(f"Without {name!r} it is {value}, above {most:.6g}.")
        return f"Without any one feature, it is at most {most:.6g}."

    def _end(self, estimate: Estimate, members: Members) -> str:
        return _about(estimate, self.question.measure, members)

    def _marginal(self, estimate: Estimate) -> str:
        if self.reason.question.loss != "flip":
            raise RefutedError("An answer under this loss has no marginal value.")
        instance = self.experiment.instance
        spliced = FittedMarginal(self.experiment.fitted.features, instance.data, instance.data)
        measure = Measure(experiment_on(instance, spliced), self.reason.kind)
        return _about(estimate, measure, self.members)


def _about(estimate: Estimate, measure: Measure, members: Members) -> str:
    found = _compared(estimate, measure, members)
    if _distance(estimate.value, measure.value(members)) > _ABOUT:
        raise UncheckedError(f"{found} The quoted {estimate.value:.6g} is too rough to confirm.")
    return found


def _compared(estimate: Estimate, measure: Measure, members: Members) -> str:
    """What the checker finds, unless that contradicts the quoted value."""
    value, low, high = estimate.value, estimate.low, estimate.high
    if not 0 <= low <= value <= high <= 1 + ROUNDING or estimate.sampled != (low < high):
        raise RefutedError("Its value, its interval and its label do not fit together.")
    while measure.value(members).width > _NARROW_ENOUGH:
        measure.narrow(members)
    fresh = measure.value(members)
    found = f"Fresh samples give {fresh}" if fresh.width else f"Recomputed, it is {fresh}"
    if not _meet(*fresh, low, high) or _distance(value, fresh) > _FURTHEST_OFF:
        raise RefutedError(f"{found}, not {value:.6g}.")
    change = min(map(abs, measure.gain(members)))
    if low == high == measure.origin and change > ROUNDING * measure.unavoidable:
        raise RefutedError(f"The decision changes with a chance of {change:.3g}, not 0.")
    if fresh.width and not estimate.sampled:
        raise UncheckedError(f"It is called exact, but can only be sampled. {found}.")
    return f"{found}."


def _distance(value: float, interval: Interval) -> float:
    """On the arcsine scale, where a sample's error is the same at every probability."""
    angle, low, high = np.arcsin(np.sqrt(np.clip([value, *interval], 0, 1))).tolist()
    return float(max(low - angle, angle - high, 0.0))


def _at_most(one: float, other: float) -> bool:
    """To within rounding, which is the finer the nearer a probability is to 0 or to 1."""
    return one <= other + ROUNDING * min(abs(other), abs(1 - other)) + 64 * EPSILON


def _meet(low: float, high: float, other_low: float, other_high: float) -> bool:
    return _at_most(low, other_high) and _at_most(other_low, high)


# JOINED
# The claims of a reason with `size`. Its own value stands in for a threshold.


def short_checks(claims: ProbableClaims, query: Query[Context]) -> Iterator[Check]:
    yield Check(claims.reason.kind, partial(_value, claims))
    yield from claims.quoted_ends()
    if claims.reason.optimal or claims.reason.upper_bound is not None:
        name = "optimal" if claims.reason.optimal else "upper_bound"
        yield Check(name, partial(_bound, claims, query))


def _value(claims: ProbableClaims) -> str:
    """Short of 1, the reason also says that its features do not settle the decision."""
    reason, measure = claims.reason, claims.question.measure
    assert reason.estimate is not None
    found = claims.estimate(reason.estimate)
    if reason.kind == "sufficient" and reason.question.loss == "flip" and reason.estimate.value < 1:
        while not measure.gain(claims.members).high < 0:
            if not measure.value(claims.members).width:
                raise RefutedError("Its features settle the decision, though it says otherwise.")
            if not measure.narrow(claims.members):
                raise UncheckedError("No sample shows that the other features can matter.")
    return f"{found} {distribution_of(reason.setting)}"


def _bound(claims: ProbableClaims, query: Query[Context]) -> str:
    reason, units, size = claims.reason, query.units, query.question.size or 0
    bound = claims.delta if reason.upper_bound is None else reason.upper_bound
    assert reason.estimate is not None
    if reason.estimate.sampled or not bound >= claims.delta:
        raise RefutedError("It must be the bound of an exact value, and at least that value.")
    if reason.optimal and bound != claims.delta:
        raise RefutedError("It is called the best, but falls short of its own bound.")
    if bound + ROUNDING <= 1:
        question = replace(claims.question, delta=bound + ROUNDING)
        better = question.cheaper(np.ones(len(units), dtype=np.int64), query.allowed, size + 1)
        if better is not None:
            names = listed(units.named(better), 30) or "no feature at all"
            raise RefutedError(f"With {names}, it is {question.measure.value(better)}.")
    return f"No set of at most {counted(size, 'feature')} exceeds {bound:.6g}."

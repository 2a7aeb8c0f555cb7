"""The claims of a probabilistic reason: that it reaches its threshold, and the values it quotes.

A reason that was asked for by `size` has no threshold, and its own value stands in for one.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from suffice.checker.claims.verdict import Obligation
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.instance import Members
from suffice.checker.probabilities.experiments import experiment_on
from suffice.checker.probabilities.losses import experiment_for
from suffice.checker.probabilities.question import (
    EPSILON,
    ROUNDING,
    Interval,
    Measure,
    ProbabilisticQuestion,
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
"""Fresh samples narrow an interval to this width before a quoted value is compared with it."""
_FURTHEST_OFF = 0.19
"""Six standard errors of the smallest sample that a search takes, on the arcsine scale."""
_ABOUT = 0.034
"""Six standard errors of the full sample behind a value that is printed without its interval."""
_ANY_CHANGE = 1e-12
"""The threshold of a relative contrastive question where even all features change nothing."""


class ProbabilisticClaims:
    def __init__(self, reason: Reason, query: Query[Context]) -> None:
        self.reason, self.query, self.experiment = reason, query, experiment_for(query)
        self.delta = query.question.delta or float(reason.estimate or 0.0)
        self.members: Members = self.experiment.fitted.features.indices(reason.features)

    def obligations(self) -> Iterator[Obligation]:
        return self._with_delta() if self.query.question.delta else self._with_size()

    def _with_delta(self) -> Iterator[Obligation]:
        yield Obligation(self.reason.kind, self._holds)
        yield Obligation("threshold", self._threshold)
        if self.reason.estimate is not None:
            yield Obligation(
                "estimate", partial(self._estimate, self.reason.estimate, self.members)
            )
        yield from self._reference_values()
        if self.reason.slack is not None:
            yield Obligation("slack", partial(self._slack, self.reason.slack))

    def _with_size(self) -> Iterator[Obligation]:
        yield Obligation(self.reason.kind, self._value)
        yield from self._reference_values()
        if self.reason.optimal or self.reason.upper_bound is not None:
            yield Obligation("optimal" if self.reason.optimal else "upper_bound", self._bound)

    def _reference_values(self) -> Iterator[Obligation]:
        features = self.experiment.fitted.features
        for name, members in (("baseline", frozenset[int]()), ("ceiling", features.all)):
            if (quoted := getattr(self.reason, name)) is not None:
                yield Obligation(name, partial(self._reference_value, quoted, members))
        if self.reason.marginal is not None:
            yield Obligation("marginal", partial(self._marginal, self.reason.marginal))

    @cached_property
    def question(self) -> ProbabilisticQuestion:
        reason, names = self.reason, self.experiment.fitted.features.names
        removed = [step.feature for step in reversed(reason.steps) if step.action == "remove"]
        rank = {
            name: place for place, name in enumerate(dict.fromkeys([*reason.features, *removed]))
        }
        order = sorted(range(len(names)), key=lambda unit: rank.get(names[unit], len(rank)))
        measure = Measure(self.experiment, reason.kind)
        relative = reason.question.relative
        if relative and reason.kind == "contrastive" and not measure.value(measure.units).high:
            return ProbabilisticQuestion(measure, _ANY_CHANGE, False, order)
        return ProbabilisticQuestion(measure, self.delta, relative, order)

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
        if reason.threshold is None or not _overlap(reason.threshold, reason.threshold, low, high):
            raise RefutedError(f"It does not follow from delta = {self.delta:g}.")
        if reason.estimate is None or not _at_most(reason.threshold, reason.estimate.low):
            raise RefutedError("The quoted value does not reach it.")
        return f"It follows from delta = {self.delta:g}."

    def _estimate(self, estimate: Estimate, members: Members) -> str:
        """The quoted interval is printed, so the checker's own must narrow to lie inside it."""
        measure = self.question.measure
        while True:
            found = _compared(estimate, measure, members, 1 if self._is_notice else _NARROW_ENOUGH)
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

    def _reference_value(self, estimate: Estimate, members: Members) -> str:
        if self._is_notice:
            return self._estimate(estimate, members)
        return _about(estimate, self.question.measure, members)

    @property
    def _is_notice(self) -> bool:
        """Notices come by the thousand, and claim no more of a value than its wide interval."""
        return self.reason.contributions is not None and self.query.question.method != "minimum"

    def _marginal(self, estimate: Estimate) -> str:
        if self.reason.question.loss != "flip":
            raise RefutedError("An answer under this loss has no marginal value.")
        instance = self.experiment.instance
        spliced = FittedMarginal(self.experiment.fitted.features, instance.data, instance.data)
        measure = Measure(experiment_on(instance, spliced), self.reason.kind)
        return _about(estimate, measure, self.members)

    def _value(self) -> str:
        """A value below 1 also claims that the features do not settle the decision."""
        reason, measure = self.reason, self.question.measure
        assert reason.estimate is not None
        found = self._estimate(reason.estimate, self.members)
        if (
            reason.kind == "sufficient"
            and reason.question.loss == "flip"
            and reason.estimate.value < 1
        ):
            while not measure.gain(self.members).high < 0:
                if not measure.value(self.members).width:
                    raise RefutedError(
                        "Its features settle the decision, though it says otherwise."
                    )
                if not measure.narrow(self.members):
                    raise UncheckedError("No sample shows that the other features can matter.")
        return f"{found} {distribution_of(reason.setting)}"

    def _bound(self) -> str:
        reason, query = self.reason, self.query
        units, size = query.units, query.question.size or 0
        bound = self.delta if reason.upper_bound is None else reason.upper_bound
        assert reason.estimate is not None
        if reason.estimate.sampled or not bound >= self.delta:
            raise RefutedError("It must be the bound of an exact value, and at least that value.")
        if reason.optimal and bound != self.delta:
            raise RefutedError("It is called the best, but falls short of its own bound.")
        if bound + ROUNDING <= 1:
            question = replace(self.question, delta=bound + ROUNDING)
            better = question.cheaper(np.ones(len(units), dtype=np.int64), query.allowed, size + 1)
            if better is not None:
                names = listed(units.named(better), 30) or "no feature at all"
                raise RefutedError(f"With {names}, it is {question.measure.value(better)}.")
        return f"No set of at most {counted(size, 'feature')} exceeds {bound:.6g}."


def _about(estimate: Estimate, measure: Measure, members: Members) -> str:
    """For a value that is printed without its interval, and so must be close to the truth."""
    found = _compared(estimate, measure, members, _NARROW_ENOUGH)
    if _distance(estimate.value, measure.value(members)) > _ABOUT:
        raise UncheckedError(f"{found} The quoted {estimate.value:.6g} is too rough to confirm.")
    return found


def _compared(estimate: Estimate, measure: Measure, members: Members, width: float) -> str:
    """Compute the value again and say what it is. Raises if that contradicts the quoted one."""
    value, low, high = estimate.value, estimate.low, estimate.high
    if not 0 <= low <= value <= high <= 1 + ROUNDING or estimate.sampled != (low < high):
        raise RefutedError("Its value, its interval and its label do not fit together.")
    while measure.value(members).width > width:
        measure.narrow(members)
    fresh = measure.value(members)
    found = f"Fresh samples give {fresh}" if fresh.width else f"Recomputed, it is {fresh}"
    if not _overlap(*fresh, low, high) or _distance(value, fresh) > _FURTHEST_OFF:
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


def _overlap(low: float, high: float, other_low: float, other_high: float) -> bool:
    return _at_most(low, other_high) and _at_most(other_low, high)

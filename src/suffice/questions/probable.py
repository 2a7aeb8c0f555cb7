"""Questions at a `delta`: the sets of features whose value reaches it."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

from suffice.context.query import Query
from suffice.engines.values import Valuer
from suffice.engines.workspace import Workspace
from suffice.errors import (
    Message,
    NoReasonError,
    SufficeError,
    TimeLimitError,
    UnsupportedError,
    option,
)
from suffice.questions.listed import Listed
from suffice.results.estimate import Estimate
from suffice.results.reason import Reason, Step
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.program import cost_of
from suffice.search.valued import listing
from suffice.search.valued.finding import NotFoundError, ValuedResult, find
from suffice.search.valued.greedy import Trajectory
from suffice.search.valued.objective import NOISE, Goal, less_noise
from suffice.values.sequential import SampledGoal

_NOTHING: Subset = frozenset()
_PRECISE_TRIALS, _ROUGH_TRIALS = 65_536, 8192
# Shares of the chance of error, for the ends of the scale and the marginal; tests get the rest.
_ENDS_SHARE, _MARGINAL_SHARE = 0.2, 0.1


def estimate(query: Query[Workspace], members: Subset) -> Estimate:
    valuer, error = Valuer.of(query), 1 - query.question.confidence
    valuer.warnings(members)
    return valuer.estimates([members], _PRECISE_TRIALS, error, query.deadline)[0]


def find_reason(query: Query[Workspace]) -> Reason:
    inquiry = _Inquiry(query)
    try:
        found = find(inquiry.goal, query.question.method, query.deadline)
    except NotFoundError as failure:
        raise inquiry.error(failure) from None
    return inquiry.reason(found, query.deadline, inquiry.steps(found.path))


def minimal_sets(query: Query[Workspace], limit: int | None) -> Listed:
    inquiry = _Inquiry(query)
    goal = inquiry.goal
    try:
        sets, complete = listing.minimal_sets(goal, limit, query.deadline)
    except NotFoundError as failure:
        raise inquiry.error(failure) from None
    costs = [cost_of(members, goal.costs) for members in sets]
    bound = min(costs if complete else [0.0])

    def reason(members: Subset) -> Reason:
        least = cost_of(members, goal.costs) <= bound
        found = ValuedResult(Trajectory(members), "minimum" if least else "subset", bound)
        return inquiry.reason(found, query.deadline.renewed())

    return Listed(sets, complete, reason)


class _Inquiry:
    """One question: its scale, its threshold, and the wording of how it ended."""

    def __init__(self, query: Query[Workspace]) -> None:
        self._query, self._question, self._features = query, query.question, query.context.features
        self._costs, self._allowed = query.costs, query.allowed
        self._valuer = Valuer.of(query)
        self._value = value = self._valuer.value
        self._error = 1 - self._question.confidence
        # A relative threshold moves most with the end of the scale that it is near.
        precise = self._question.relative and (self._delta > 0.75) == value.contrastive
        self._baseline, self._ceiling = (
            self._valuer.estimates(
                [members],
                _PRECISE_TRIALS if precise else _ROUGH_TRIALS,
                self._error * _ENDS_SHARE,  # One end or the other is known exactly.
                query.deadline.share(0.2),
            )[0]
            for members in (_NOTHING, value.units)
        )

    @property
    def _delta(self) -> float:
        assert self._question.delta is not None
        return self._question.delta

    @cached_property
    def _threshold(self) -> Estimate:
        """The value to reach; an interval, if it is relative to an end that was sampled."""
        delta, low, high = self._delta, self._baseline, self._ceiling
        if not self._question.relative:
            return Estimate.exact(delta)
        if self._value.contrastive and not high.value and high.sampled:
            raise UnsupportedError(
                "Redrawing every feature changed the decision in none of the samples, so there is "
                "no scale for a relative delta. Leave delta out to ask the exact question."
            )
        if self._value.contrastive and not high.value:
            return Estimate.exact(NOISE)  # A contrastive reason must change something.
        ends = (low.value, high.value), (low.low, high.low), (low.high, high.high)
        value, least, most = (end - (1 - delta) * (end - start) for start, end in ends)
        return Estimate(value, least, most, sampled=low.sampled or high.sampled)

    @cached_property
    def goal(self) -> Goal:
        value, threshold = self._value, self._threshold
        allowed = self._allowed & value.units
        if not value.sampled:
            aim, gap = less_noise(threshold.value), threshold.value - self._baseline.value
            if threshold.value == 1 and not value.contrastive:
                aim = 1.0
            elif self._question.relative and gap > 0:
                aim = max(aim, threshold.value - gap / 1000)  # Even if the whole scale is tiny.
            return Goal(value, aim, self._costs, allowed)
        error = self._error * (1 - _ENDS_SHARE - _MARGINAL_SHARE)
        goal = SampledGoal(value, threshold, self._costs, allowed, self._valuer.fresh, error)
        if self._question.relative and self._ceiling.low > self._baseline.low:
            # Wherever the ends of the scale lie, the threshold is between them.
            goal.grant(value.units, True, self._ceiling)
            if self._baseline.high < self._ceiling.low:
                goal.grant(_NOTHING, False, self._baseline)
        return goal

    def reason(
        self, found: ValuedResult, deadline: Deadline, steps: tuple[Step, ...] = ()
    ) -> Reason:
        members, goal, threshold = found.path.members, self.goal, self._threshold.high
        if isinstance(goal, SampledGoal):
            value = goal.estimate(members)
            if value.low < threshold:  # All the features: they reach any share of their own value.
                threshold = self._delta * value.low
        else:
            value = Estimate.exact(max(self._value(members), threshold))  # They differ by noise.
        return self._query.answer(
            members,
            minimality=found.minimality,
            lower_bound=found.lower_bound if self._question.cost else int(found.lower_bound),
            estimate=value,
            threshold=threshold,
            baseline=self._baseline,
            ceiling=self._ceiling,
            marginal=self._marginal(members, value, deadline.overtime),
            steps=steps,
            ratio_bound=found.ratio_bound,
            undecided=self._features.named(found.undecided),
            notes=(*self._notes(found), *self._valuer.warnings(members)),
        )

    def _marginal(self, members: Subset, value: Estimate, deadline: Deadline) -> Estimate | None:
        if self._query.row is not None:
            return None
        if self._query.context.distribution.describe() == {"name": "marginal"}:
            return value
        if deadline.expired:
            return None
        with deadline.enclosing():
            query = replace(self._query, deadline=deadline)
            valuer = Valuer.on_real_rows(query, most=2 * _ROUGH_TRIALS)
        error = self._error * _MARGINAL_SHARE
        return valuer.estimates([members], _ROUGH_TRIALS, error, deadline)[0]

    def steps(self, path: Trajectory) -> tuple[Step, ...]:
        """A shrink begins by removing the features that cannot matter."""
        names = self._features.names
        steps = [Step("add" if m.added else "remove", names[m.unit], m.value) for m in path.moves]
        shrunk = not path.moves[0].added if path.moves else self._question.method != "grow"
        if not shrunk or not path.members:
            return tuple(steps)
        start = self._value(self.goal.allowed)
        idle = [
            Step("remove", names[unit], start) for unit in sorted(self._allowed - self.goal.allowed)
        ]
        return (*idle, *steps)

    def _notes(self, found: ValuedResult) -> list[str]:
        notes, goal = [], self.goal
        if isinstance(goal, SampledGoal) and not goal.provable and found.undecided:
            notes.append(
                "No sample can show a probability this near to 1, so every feature that can "
                "matter is kept. Lower delta, or leave it out to ask the exact question."
            )
        if found.cut_short:
            notes.append("The time limit cut the search short; a smaller reason may exist.")
        return notes

    def error(self, failure: NotFoundError) -> SufficeError:
        question, goal, best = self._question, self.goal, failure.best_value
        scope = "of the features that are not excluded" if question.exclude else "of features"
        wanted = f"{self._threshold.value:.6g}"
        wanted = (
            Message("delta=", "--delta ") + wanted
            if not question.relative
            else f"a value of {wanted}"
        )
        if question.relative and self._threshold.value == NOISE:
            wanted = "any chance of a change"
        remedy = "Lower delta"
        if not question.relative:
            remedy += ", or pass " + option("relative", True)
            remedy += " to read it as a share of what all features reach"
        remedy += ", or exclude fewer features." if question.exclude else "."
        if not best and not question.exclude:
            remedy = "Ask without delta, which looks beyond what the distribution draws."
        if failure.proved:
            about = "about " if self._value.sampled else ""
            return NoReasonError(
                f"No set {scope} reaches "
                + wanted
                + f": the best within reach is {about}{best:.6g}. "
                + remedy,
                best_value=best,
            )
        if isinstance(goal, SampledGoal) and (not goal.provable or math.isclose(best, 1)):
            return UnsupportedError(
                "Values are sampled here, and no sample can show that a set reaches "
                + wanted
                + ". Lower delta, or leave it out to ask the exact question."
            )
        if self._query.deadline.expired:
            return TimeLimitError(
                f"No set {scope} was shown to reach "
                + wanted
                + f" within the time limit; the best found has {best:.6g}. Raise "
                + option("time_limit")
                + ", or lower delta."
            )
        cause = "others could not all be ruled out"
        if self._value.monotone:
            cause = "sampling cannot tell the two apart"
        return UnsupportedError(
            f"No set {scope} was shown to reach "
            + wanted
            + f": the best found has {best:.6g}, and {cause}. "
            + remedy
        )

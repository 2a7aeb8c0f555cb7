"""Probabilistic reasons: the sets whose value reaches a `delta`, and the best of a `size`."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from suffice.context.query import Query
from suffice.engines.workspace import Workspace
from suffice.errors import (
    Message,
    NoReasonError,
    SufficeError,
    TimeLimitError,
    UnsupportedError,
    advised,
    option,
)
from suffice.questions.reasons.answer import Reason, Step
from suffice.questions.reasons.evidence import ProbableEvidence, reason_of
from suffice.questions.reasons.exact import Listed
from suffice.results.estimate import Estimate
from suffice.results.notes import note
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.costs import cost_of, rounded_down
from suffice.search.valued import finding
from suffice.search.valued.finding import NotFoundError, ValuedResult, find, refined
from suffice.search.valued.frontier import TIE, Best, Frontier
from suffice.search.valued.greedy import Trajectory, by_strength, in_time, shrinking
from suffice.search.valued.objective import NOISE, Goal, less_noise
from suffice.values.engines import value_function, warn_of_lone_rows
from suffice.values.function import Scale, ValueFunction, ValueGoal
from suffice.values.mix import class_mix
from suffice.values.sequential import SampledGoal

PRECISE_TRIALS, _ROUGH_TRIALS = 65_536, 8192
_FRUGAL_PRECISE_TRIALS, _FRUGAL_QUOTED_TRIALS = 32_768, 4096
_NOTHING: Subset = frozenset()
# Shares of the chance of error, for the ends of the scale and the marginal; tests get the rest.
_ENDS_SHARE, _MARGINAL_SHARE = 0.2, 0.1
_END_TIME_SHARE = 0.2
_HIGH_DELTA = 0.75
_STEPS_OF_A_SCALE = 1000  # Rounding may excuse no more than one of them.
_SEARCH_SHARE, _TRIMMING_SHARE = 0.7, 0.4


def estimate(query: Query[Workspace], members: Subset) -> Estimate:
    value, error = value_function(query), 1 - query.question.confidence
    warn_of_lone_rows(query, value, members)
    return value.estimates([members], PRECISE_TRIALS, error, query.deadline)[0]


def find_reason(query: Query[Workspace]) -> Reason:
    goal = _goal(query)
    try:
        found = find(goal, query.question.method, query.deadline, _rankings(query, goal))
    except NotFoundError as failure:
        raise _error(query, goal, failure) from None
    return _reason(query, goal, found, query.deadline, _steps(query, goal, found.path))


def _rankings(query: Query[Workspace], goal: ValueGoal) -> list[list[int]]:
    """The features by the importances that a user would compare a sampled global reason with."""
    context, owner = query.context, query.context.features.of_column
    if query.row is not None or not goal.value.sampled or query.question.method == "grow":
        return []
    weights = []
    with suppress(Exception):  # A property of the user's model.
        weights.append(np.bincount(owner, context.model.feature_importances_))
    with suppress(UnsupportedError):
        column, gains = context.engine.split_gains()
        weights.append(np.bincount(owner[column], gains, len(query.units)))
    return [np.argsort(-each, kind="stable").tolist() for each in weights]


def minimal_sets(query: Query[Workspace], limit: int | None) -> Listed:
    goal = _goal(query)
    try:
        sets, complete = finding.minimal_sets(goal, limit, query.deadline)
    except NotFoundError as failure:
        raise _error(query, goal, failure) from None
    costs = [cost_of(members, goal.costs) for members in sets]
    bound = min(costs if complete else [0])

    def reason(members: Subset) -> Reason:
        least = cost_of(members, goal.costs) <= bound
        found = ValuedResult(Trajectory(members), "minimum" if least else "subset", bound)
        return _reason(query, goal, found, query.deadline.renewed())

    return sets, complete, reason


def _scale(query: Query[Workspace], value: ValueFunction) -> Scale:
    delta, relative = query.question.delta, query.question.relative
    assert delta is not None
    # Only one end is sampled: the ceiling if contrastive, and else the baseline.
    near_the_sampled_end = (delta > _HIGH_DELTA) == value.contrastive
    trials = PRECISE_TRIALS if relative and near_the_sampled_end else _ROUGH_TRIALS
    if value.holdout.frugal:  # Unless delta is relative, the ends are only quoted.
        trials = min(trials, _FRUGAL_PRECISE_TRIALS if relative else _FRUGAL_QUOTED_TRIALS)
    error = (1 - query.question.confidence) * _ENDS_SHARE
    low, high = (
        value.estimates([members], trials, error, query.deadline.share(_END_TIME_SHARE))[0]
        for members in (_NOTHING, value.units)
    )
    if not relative:
        return Scale(low, high, Estimate.exact(delta))
    if value.contrastive and not high.value and high.sampled:
        finding = "Setting every feature at random changed the decision in none of the samples"
        cause = f"{finding}, so there is no scale for a relative delta."
        advice = "Leave delta out to ask the exact question."
        raise UnsupportedError(advised(cause, advice, f"{finding}."))
    if value.contrastive and not high.value:
        return Scale(low, high, Estimate.exact(NOISE))  # A reason must change something.
    ends = (low.value, high.value), (low.low, high.low), (low.high, high.high)
    middle, least, most = (end - (1 - delta) * (end - start) for start, end in ends)
    return Scale(low, high, Estimate(middle, least, most, sampled=low.sampled or high.sampled))


def _goal(query: Query[Workspace]) -> ValueGoal:
    question, costs, allowed = query.question, query.costs, query.allowed
    value = value_function(query)
    baseline, ceiling, threshold = scale = _scale(query, value)
    if not value.sampled:
        aim, gap = less_noise(threshold.value), threshold.value - baseline.value
        if threshold.value == 1 and not value.contrastive:
            aim = 1.0
        elif question.relative and gap > 0:
            # Even if the whole scale is tiny.
            aim = max(aim, threshold.value - gap / _STEPS_OF_A_SCALE)
        return ValueGoal(value, scale, aim, costs, allowed & value.units)
    error = (1 - question.confidence) * (1 - _ENDS_SHARE - _MARGINAL_SHARE)
    goal = SampledGoal(value, scale, costs, allowed & value.units, error)
    if question.relative and ceiling.low > baseline.low:
        # Wherever the ends of the scale lie, the threshold is between them.
        goal.grant(value.units, True, ceiling)
        if baseline.high < ceiling.low:
            goal.grant(_NOTHING, False, baseline)
    return goal


def _reason(
    query: Query[Workspace],
    goal: ValueGoal,
    found: ValuedResult,
    deadline: Deadline,
    steps: tuple[Step, ...] = (),
) -> Reason:
    members, threshold = found.path.members, goal.scale.threshold.high
    value = goal.estimate(members)
    if value.low < threshold:  # All the features: they reach any share of their own value.
        assert query.question.delta is not None
        threshold = query.question.delta * value.low
    slack = _slack(goal, found, threshold, deadline) if goal.value.sampled else None
    return reason_of(
        query,
        members,
        minimality=found.minimality,
        lower_bound=(rounded_down if query.question.cost else int)(found.lower_bound),
        estimate=value,
        threshold=threshold,
        baseline=goal.scale.baseline,
        ceiling=goal.scale.ceiling,
        marginal=_marginal_value(replace(query, deadline=deadline.overtime), members, value),
        slack=slack,
        steps=steps,
        ratio_bound=found.ratio_bound,
        undecided=query.context.features.named(found.undecided),
        notes=(
            *_notes(goal, found),
            *warn_of_lone_rows(query, goal.value, members),
            *_on_class_mix(query),
        ),
        _evidence=ProbableEvidence(query, members, found.undecided, {}),
    )


def _slack(
    goal: ValueGoal, found: ValuedResult, threshold: float, deadline: Deadline
) -> float | None:
    """How far the value can lie above `threshold` without one feature; None if up to 1."""
    members, doubtful = found.path.members, sorted(found.undecided)
    if goal.provable and not deadline.expired:
        goal.holds_without(members, doubtful, deadline)  # Those that no test has seen yet.
    needed = [goal.scale.threshold.high] * (len(doubtful) < len(members))
    highest = max([threshold, *needed, *(goal.upper(members - {unit}) for unit in doubtful)])
    return highest - threshold if highest < 1 else None


def _marginal_value(query: Query[Workspace], members: Subset, value: Estimate) -> Estimate | None:
    """For a global question, the value of its answer under the marginal distribution."""
    if query.row is not None or query.question.loss != "flip":
        return None
    if query.context.distribution.describe() == {"name": "marginal"}:
        return value
    if query.deadline.expired:
        return None
    with query.deadline.enclosing():
        marginal = value_function(query, query.context.marginal_model, most=2 * _ROUGH_TRIALS)
    error = (1 - query.question.confidence) * _MARGINAL_SHARE
    return marginal.estimates([members], _ROUGH_TRIALS, error, query.deadline)[0]


def _steps(query: Query[Workspace], goal: ValueGoal, path: Trajectory) -> tuple[Step, ...]:
    """A shrink begins by removing the features that cannot matter."""
    names = query.context.features.names
    steps = [
        Step(
            "add" if m.added else "remove", names[m.unit], None if math.isnan(m.value) else m.value
        )
        for m in path.moves
    ]
    shrunk = not path.moves[0].added if path.moves else query.question.method != "grow"
    if not shrunk or not path.members:
        return tuple(steps)
    start = goal.value(goal.allowed)
    idle = [Step("remove", names[unit], start) for unit in sorted(query.allowed - goal.allowed)]
    return (*idle, *steps)


def _notes(goal: ValueGoal, found: ValuedResult) -> list[str]:
    notes: list[str] = []
    if not goal.provable and found.undecided:
        notes.append(note("beyond_sampling"))
    if found.cut_short:
        notes.append(note("smaller_may_exist"))
    return notes


def _on_class_mix(query: Query[Workspace]) -> list[str]:
    """It takes thousands of predictions, which one row of a black box is not worth."""
    if query.question.loss != "flip" or query.centre is not None:
        return []
    if query.row is not None and query.context.form.opaque:
        return []
    mix = class_mix(query.context.redrawn_model, query.deadline)
    if mix is None or (label := mix.distorted) is None:
        return []
    return [note("class_mix", share=f"{mix.data[label]:.1%}", drawn=f"{mix.drawn[label]:.1%}")]


def _error(query: Query[Workspace], goal: ValueGoal, failure: NotFoundError) -> SufficeError:
    question, threshold, best = query.question, goal.scale.threshold.value, failure.best_value
    scope = "of the features that are not excluded" if question.is_restricted else "of features"
    wanted = "a share of " if question.relative else Message("delta=", "--delta ")
    wanted += f"{threshold:.6g}"
    if question.relative and threshold == NOISE:
        wanted = "any chance of a change"
    remedy = "Lower delta"
    if not question.relative:
        remedy += ", or pass " + option("relative", True)
        remedy += " to read it as a share of what all features reach"
    remedy += ", or exclude fewer features." if question.is_restricted else "."
    if not best and not question.is_restricted:
        remedy = "Ask without delta, which looks beyond what the distribution draws."

    def said(lead: str, rest: str, advice: str) -> Message:
        return advised(lead + wanted + rest, advice, f"{lead}the share asked for{rest}")

    if failure.proved:
        rest = f": the best within reach is {'about ' * goal.value.sampled}{best:.6g}."
        return NoReasonError(said(f"No set {scope} reaches ", rest, remedy), best_value=best)
    if goal.value.sampled and (not goal.provable or math.isclose(best, 1)):
        lead = "Shares are estimated from samples here, and no sample can show that a set reaches "
        advice = "Lower delta, or leave it out to ask the exact question."
        return UnsupportedError(said(lead, ".", advice))
    if query.deadline.expired:
        return TimeLimitError(
            f"No set {scope} was shown to reach "
            + wanted
            + f" within the time limit; the best found has {best:.6g}. Raise "
            + option("time_limit")
            + ", or lower delta."
        )
    cause = "others could not all be ruled out"
    if goal.value.monotone:
        cause = "sampling cannot tell the two apart"
    rest = f": the best found has {best:.6g}, and {cause}."
    return UnsupportedError(said(f"No set {scope} was shown to reach ", rest, remedy))


class _Effort(NamedTuple):
    search_trials: int
    holdout_trials: int
    least_gain: float
    """What the last features must add on the holdout, in widths of its interval."""


# Questions on a row come by the thousand. Where sets are tried on the same spliced rows, they
# share their luck, so that a smaller gain can be trusted.
_SPLICED_ROW, _ROW = _Effort(1024, 4096, 0.2), _Effort(4096, 8192, 0.5)
_THOROUGH = _Effort(16_384, 32_768, 0.5)


def best_of_size(query: Query[Workspace], start: Subset = _NOTHING) -> Reason:
    """The set of at most `size` features that has the greatest value. `start` is a good one."""
    question, deadline = query.question, query.deadline
    assert question.size is not None
    prove = question.method == "minimum"
    thorough = prove or query.row is None
    effort = (
        _THOROUGH if thorough else _SPLICED_ROW if query.context.fitted.interventional else _ROW
    )
    value = value_function(query, trials=effort.search_trials)
    frontier = Frontier(value, query.allowed & value.units, question.size)
    start &= value.units
    best = frontier.best(deadline.share(_SEARCH_SHARE), thorough or not value.sampled, prove, start)
    members, proved = _trimmed(query, value, best, deadline.share(_TRIMMING_SHARE))
    order = frontier.grown[: len(members)]
    if set(order) != members:
        order = by_strength(value, members, len(members), deadline)

    # The holdout chooses among these sets, so their intervals must hold together.
    starts = [frozenset(order[:size]) for size in range(len(order) + 1)]
    error, trials = 1 - question.confidence, effort.holdout_trials
    values = value.estimates(starts, trials, error * (1 - _ENDS_SHARE - _MARGINAL_SHARE), deadline)
    top = max(values, key=float)
    enough = top.value - effort.least_gain * (top.high - top.low)
    size = next(at for at, start in enumerate(values) if start.value >= enough)
    size = size if value.sampled else len(order)
    members, estimate, names = starts[size], values[size], query.units.names

    notes = [note("better_may_exist")] * (frontier.cut_short and not proved.get("optimal"))
    return reason_of(
        query,
        members,
        estimate=estimate,
        baseline=values[0],
        ceiling=value.estimates([value.units], trials, error * _ENDS_SHARE, deadline)[0],
        marginal=_marginal_value(replace(query, deadline=deadline.overtime), members, estimate),
        steps=tuple(Step("add", names[order[at]], values[at + 1].value) for at in range(size)),
        notes=(*notes, *warn_of_lone_rows(query, value, members)),
        _evidence=ProbableEvidence(query, members, frozenset(), {}),
        **proved,
    )


def _trimmed(
    query: Query[Workspace], value: ValueFunction, best: Best, deadline: Deadline
) -> tuple[Subset, dict[str, Any]]:
    """The set without the features that add nothing, and the fields for what is proved of it."""
    path, costs = Trajectory(best.members), np.ones(len(query.units))
    aim = 1.0 if best.value == 1 and not value.contrastive else less_noise(best.value)
    if value.sampled:
        *_, path = path, *in_time(shrinking(value, path, costs, deadline, aim))
        return path.members, {"minimality": "unproven", "lower_bound": 0}
    goal = Goal(value, aim, costs, query.allowed & value.units)
    found = refined(goal, path, query.question.method, deadline)
    reached = value(found.path.members)
    optimal = best.bound <= reached + TIE
    return found.path.members, {
        "minimality": found.minimality,
        "lower_bound": int(found.lower_bound),
        "undecided": query.units.named(found.undecided),
        "optimal": optimal,
        "upper_bound": reached if optimal else best.bound,
    }

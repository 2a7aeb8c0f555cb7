"""Questions with a `size`: the set of at most so many features that has the greatest value."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from suffice.context.query import Query
from suffice.engines.values import value_function, warn_of_lone_rows
from suffice.engines.workspace import Workspace
from suffice.evidence.probable import ProbableEvidence
from suffice.questions.probable import ENDS_SHARE, MARGINAL_SHARE, marginal_value
from suffice.results.reason import Reason, Step
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.valued.finding import refined
from suffice.search.valued.frontier import TIE, Best, Frontier
from suffice.search.valued.greedy import Trajectory, by_strength, in_time, shrinking
from suffice.search.valued.objective import Goal, less_noise
from suffice.values.function import ValueFunction

_SEARCH_SHARE, _TRIMMING_SHARE = 0.7, 0.4
_CUT_SHORT = "The time limit cut the search short; a better set of this size may exist."


class _Effort(NamedTuple):
    search_trials: int
    holdout_trials: int
    least_gain: float
    """What the last features must add on the holdout, in widths of its interval."""


# Questions on a row come by the thousand. Where sets are tried on the same spliced rows, they
# share their luck, so that a smaller gain can be trusted.
_SPLICED_ROW, _ROW = _Effort(1024, 4096, 0.2), _Effort(4096, 8192, 0.5)
_THOROUGH = _Effort(16_384, 32_768, 0.5)


def find_reason(query: Query[Workspace]) -> Reason:
    question, deadline = query.question, query.deadline
    assert question.size is not None
    prove = question.method == "minimum"
    thorough = prove or query.row is None
    effort = (
        _THOROUGH if thorough else _SPLICED_ROW if query.context.fitted.interventional else _ROW
    )
    value = value_function(query, trials=effort.search_trials)
    frontier = Frontier(value, query.allowed & value.units, question.size)
    best = frontier.best(deadline.share(_SEARCH_SHARE), thorough or not value.sampled, prove)
    members, proved = _trimmed(query, value, best, deadline.share(_TRIMMING_SHARE))
    order = frontier.grown[: len(members)]
    if set(order) != members:
        order = by_strength(value, members, len(members), deadline)

    # The holdout chooses among these sets, so their intervals must hold together.
    starts = [frozenset(order[:size]) for size in range(len(order) + 1)]
    error, trials = 1 - question.confidence, effort.holdout_trials
    values = value.estimates(starts, trials, error * (1 - ENDS_SHARE - MARGINAL_SHARE), deadline)
    top = max(values, key=float)
    enough = top.value - effort.least_gain * (top.high - top.low)
    size = next(at for at, start in enumerate(values) if start.value >= enough)
    size = size if value.sampled else len(order)
    members, estimate, names = starts[size], values[size], query.units.names

    notes = [_CUT_SHORT] * (frontier.cut_short and not proved.get("optimal"))
    return query.answer(
        members,
        estimate=estimate,
        baseline=values[0],
        ceiling=value.estimates([value.units], trials, error * ENDS_SHARE, deadline)[0],
        marginal=marginal_value(replace(query, deadline=deadline.overtime), members, estimate),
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

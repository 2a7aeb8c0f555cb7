"""Lists, counts and prefers among the minimal reasons of a question."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from suffice.questions.exact import answers as exact
from suffice.questions.exact import single_tree
from suffice.questions.opening import whole_number
from suffice.questions.preference import preference_of
from suffice.questions.query import Query
from suffice.questions.spaces import find_space, space_of
from suffice.results.reason import Reason
from suffice.results.reason_set import ReasonSet, Stop
from suffice.runtime.arrays import Floats
from suffice.search import Subset
from suffice.search.program import cost_of


def list_reasons(query: Query, prefer: Any, limit: int | None) -> ReasonSet:
    limit = None if limit is None else whole_number("limit", limit, least=1)
    units = single_tree.units_of(query)
    preference = preference_of(query, units, prefer)
    # The preferred reasons are known only once all have been seen, so the limit comes after.
    space, complete, reason = find_space(query, limit if preference is None else None)
    if preference is not None:
        space = space.preferred(preference.weights)
    stopped: Stop | None
    sets, stopped, total, proved = space.listed(limit, query.deadline)
    if not complete:
        stopped = "time" if query.deadline.expired else "undecided"
        stopped = "limit" if preference is None and len(sets) == limit else stopped
        total, proved = None, preference is None
    if preference is not None and preference.least and proved:
        costs = None if query.question.cost is None else query.costs(units)
        reason = partial(_as_minimum, reason, costs)
    prediction = query.prediction
    return ReasonSet(
        question=query.question,
        prediction=None if prediction is None else query.subject.classes.labels[prediction],
        stopped=stopped,
        total=total,
        preference=None if preference is None else preference.phrase,
        proved=proved,
        _names=units.names,
        _sets=sets,
        _reason=reason,
        _whole=space if stopped and complete and proved else None,
        _time_limit=query.deadline.seconds,
    )


def count(query: Query) -> int:
    return space_of(query).count(query.deadline)


def relevance(query: Query) -> dict[str, str]:
    """Whether each unit is in all the minimal sufficient reasons, in some, or in none."""
    units = single_tree.units_of(query)
    if not single_tree.is_single_tree(query):
        return exact.relevance(query)
    verdicts = dict.fromkeys(units.names, "irrelevant")
    for conflict in single_tree.change_oracle(query).sets:
        for name in units.named(conflict):
            verdicts[name] = "necessary" if len(conflict) == 1 else "relevant"
    return verdicts


def _as_minimum(
    reason: Callable[[Subset], Reason], costs: Floats | None, members: Subset
) -> Reason:
    least = len(members) if costs is None else cost_of(members, costs)
    return replace(reason(members), minimality="minimum", lower_bound=least)

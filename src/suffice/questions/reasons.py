"""Finds a reason, or lists, counts and prefers among them, by an exact or a probable search."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from suffice.context.query import Query
from suffice.engines.families import listed_family, tree_family, whole_family
from suffice.engines.workspace import Workspace
from suffice.questions import exact, probable, short
from suffice.results.option_checks import whole_number
from suffice.results.reason import Reason
from suffice.results.reason_set import ReasonSet, Stop
from suffice.search import Subset
from suffice.search.hitting.families import SetFamily
from suffice.search.hitting.scaling import as_written, cost_of, rounded_down
from suffice.weights.preference import Preference, preference_of


def find_reason(query: Query[Workspace]) -> Reason:
    if query.question.size is not None:
        return short.find_reason(query)
    return exact.find_reason(query) if query.question.is_exact else probable.find_reason(query)


def list_reasons(query: Query[Workspace], prefer: Any, limit: int | None) -> ReasonSet:
    limit = None if limit is None else whole_number("limit", limit, least=1)
    preference = preference_of(query, prefer)
    family, complete, wanted, reason = _find_family(query, preference, limit)
    if preference is not None:
        family = family.preferred(preference.weights)
    stopped: Stop | None
    sets, stopped, total, proved = family.listed(limit, query.deadline)
    if not complete:
        stopped = "time" if query.deadline.expired else "undecided"
        stopped = "limit" if wanted and len(sets) == limit else stopped
        total, proved = None, wanted
    if preference is not None and preference.least and proved:
        reason = partial(_as_minimum, query, reason)
    return ReasonSet(
        question=query.question,
        prediction=query.label,
        score=query.score,
        bands=query.context.bands,
        stopped=stopped,
        total=total,
        preference=None if preference is None else preference.phrase,
        proved=proved,
        _setting=query.setting,
        _domain=None if len(sets) or query.question.unit == "split" else query.domain_conditions,
        _names=query.units.names,
        _sets=sets,
        _reason=reason,
        _whole=family if stopped and complete and proved else None,
        _time_limit=query.deadline.seconds,
    )


def count(query: Query[Workspace]) -> int:
    return whole_family(query).count(query.deadline)


def _find_family(
    query: Query[Workspace], preference: Preference | None, limit: int | None
) -> tuple[SetFamily, bool, bool, Callable[[Subset], Reason]]:
    """Reasons, whether none is missing, whether each is wanted even so, and how to build one."""
    is_exact, wanted = query.question.is_exact, preference is None
    if is_exact and (family := tree_family(query)) is not None:
        return family, True, wanted, partial(_tree_reason, query)
    if is_exact and preference and preference.least and (least := exact.least_sets(query, limit)):
        (sets, complete, reason), wanted = least
    else:
        # The preferred reasons are known only once all have been seen, so the limit comes after.
        search = exact if is_exact else probable
        sets, complete, reason = search.minimal_sets(query, limit if wanted else None)
    return listed_family(query, sets), complete, wanted, reason


def _tree_reason(query: Query[Workspace], members: Subset) -> Reason:
    # A minimal set with members shows that the empty set is no reason.
    cheapest = as_written(min([1.0, *(query.question.cost or {}).values()]))
    return exact.answer(query, members, minimality="subset", lower_bound=cheapest * bool(members))


def _as_minimum(
    query: Query[Workspace], reason: Callable[[Subset], Reason], members: Subset
) -> Reason:
    priced = query.question.cost is not None
    least = rounded_down(cost_of(members, query.costs)) if priced else len(members)
    return replace(reason(members), minimality="minimum", lower_bound=least)

"""Finds a reason, or lists, counts and prefers among them, by an exact or a probable search."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypeAlias

import pandas as pd

from suffice.context.query import Query
from suffice.engines.oracles import listed_family, too_close_to_call, tree_family
from suffice.engines.workspace import Workspace
from suffice.questions.reasons import exact, notice, probable
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.reason_set import ReasonSet, Stop
from suffice.results.estimate import Estimate
from suffice.results.formats.codec import TEXT, WHOLE, object_of, optional, sequence
from suffice.results.formats.values import NUMBER
from suffice.results.option_checks import names_of, whole_number
from suffice.search import Subset
from suffice.search.costs import as_written, cost_of, rounded_down
from suffice.search.hitting.families import SetFamily
from suffice.search.valued.frontier import Frontier
from suffice.values.engines import value_function, warn_of_lone_rows
from suffice.weights.preference import Preference, preference_of

_CURVE_TRIALS = 16_384
_CURVE_SEARCH_SHARE = 0.8  # Of the time limit; the rest is for the estimates.
_VALUES = {"value": NUMBER, "low": NUMBER, "high": NUMBER, "bound": optional(NUMBER)}
_POINT = object_of("Point", size=WHOLE, features=sequence(TEXT), **_VALUES)
Curve: TypeAlias = Annotated[pd.DataFrame, sequence(_POINT)]
"""As JSON, it has a point for each line."""


def find_reason(query: Query[Workspace]) -> Reason:
    if notice.is_notice(query.question):
        return notice.find_notice(query)
    if query.question.size is not None:
        return probable.best_of_size(query)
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
        _domain=None if len(sets) else query.domain_conditions,
        _names=query.units.names,
        _sets=sets,
        _reason=reason,
        _whole=family if stopped and complete and proved else None,
        _time_limit=query.deadline.seconds,
    )


def count(query: Query[Workspace]) -> int:
    if (family := tree_family(query)) is not None:
        return family.count(query.deadline)
    found = list_reasons(query, None, None)
    if found.stopped == "time":
        known = f"There are at least {len(found):,}; the error's so_far lists them."
        raise query.deadline.error(known if len(found) > 1 else "", found)
    if found.total is None:
        raise too_close_to_call()
    return found.total


def value(query: Query[Workspace], features: Any) -> Estimate:
    members = query.context.features.indices(names_of(features, "features"))
    return probable.estimate(query, members)


def curve(query: Query[Workspace]) -> Curve:
    """For each size, the best set found, its value and, where one is proved, a bound."""
    function, features = value_function(query), query.context.features
    units = function.units
    found = Frontier(function, units, len(units)).by_size(query.deadline.share(_CURVE_SEARCH_SHARE))
    error = 1 - query.question.confidence
    values = function.estimates(
        [best.members for best in found], _CURVE_TRIALS, error, query.deadline
    )
    for best in found:
        if warn_of_lone_rows(query, function, best.members):
            break
    measured = {len(best.members): (best, each) for best, each in zip(found, values, strict=True)}

    # Features that cannot matter pad any set to a larger size, and leave its value as it is.
    idle = sorted(set(range(len(features))) - units)
    rows = []
    for size in range(len(features) + 1):
        sizes = range(max(0, size - len(idle)), min(size, len(units)) + 1)
        options = [measured[core] for core in sizes if core in measured]
        if options:
            best, worth = max(reversed(options), key=lambda option: option[0].value)
            bounds = [measured[core][0].bound if core in measured else math.inf for core in sizes]
            bound = bounds[-1] if function.monotone else max(bounds)
            members = features.named([*best.members, *idle[: size - len(best.members)]])
            known = bound if math.isfinite(bound) else math.nan
            rows.append((size, members, worth.value, worth.low, worth.high, known))
    table = pd.DataFrame(rows, columns=["size", "features", "value", "low", "high", "bound"])
    question, titles = query.question, query.context.titles
    measure = question.kind if question.loss == "flip" else question.loss
    table.attrs.update(measure=measure, titles=dict(titles.features) if titles else {})
    return table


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

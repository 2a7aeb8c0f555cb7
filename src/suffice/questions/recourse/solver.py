"""Recourse: the plan of least distance, its alternatives, and remedies if there is none."""

import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from suffice.context.query import Query
from suffice.engines.base import DISTANCE_ROUNDING, Closest
from suffice.engines.workspace import Workspace
from suffice.errors import NoReasonError, SufficeError, UnsupportedError, advised, option
from suffice.questions.recourse.answer import NoRecourse, Plan, PlanSet, Restriction
from suffice.questions.recourse.search import Terms, advice, any_row, closest_row, with_margin
from suffice.questions.recourse.spec import RecourseQuestion
from suffice.questions.recourse.terms import (
    Recourse,
    lifted,
    own_restrictions,
    standing_restrictions,
)
from suffice.results.option_checks import at_least_one
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Clock, Deadline
from suffice.search import Subset

_SEARCH_SHARE = 0.9
"""Of the time limit; the rest is for the ranges that work."""
_SHARE_OF_ONE = 0.3
"""Of the time that is left, for each search among several."""
_FEW, _SHORT_ENOUGH, _SHARE_OF_SIZE = (4, 6, 8), 0.7, 0.7
_SHORTER_SHARE, _SHORTER_WORK, _SHORTER_SECONDS = 0.1, 60_000_000, 5.0
"""The search for a shorter plan gets this share of the first search's work, or this much.

Where work is not counted, it gets as long as the first search took, or this long.
"""
_MOST_REMEDIES = 3
_REMEDY_SECONDS = 10.0
_REMEDY_SHARE = 0.25
"""Of the time that is left, for each search with some restrictions lifted."""


def find_plan(query: Query[Workspace]) -> Plan:
    terms, start = _terms(query), Clock.now()
    found = _search(terms, query.deadline.share(_SEARCH_SHARE))
    if found.row is None:
        raise _failure(terms, found)
    work, seconds = query.deadline.work, Clock.now() - start
    plan = _plan(terms, found)
    effort = Deadline(min(max(seconds, _SHORTER_SECONDS), _SEARCH_SHARE * query.deadline.remaining))
    effort = effort.capped(max(_SHORTER_SHARE * work, _SHORTER_WORK))
    return replace(plan, shorter=_shorter(terms, len(plan.features), effort))


def _shorter(terms: Terms, length: int, deadline: Deadline) -> Plan | None:
    """The nearest plan of the first size, well below `length`, for which one is found."""
    for size in (size for size in _FEW if size <= _SHORT_ENOUGH * length):
        if not deadline.expired:
            limited = terms.of_size(size)
            found = _search(limited, deadline.share(_SHARE_OF_SIZE), sampling=False)
            if found.row is not None:
                return _plan(limited, found)
    return None


def list_plans(query: Query[Workspace], k: int) -> PlanSet:
    """Lawler's method: any other plan leaves one of a plan's features alone.

    A part is searched only for rows nearer than the last that could still be listed. If it has
    none, that distance bounds it and its own parts, which wait until the list gets so far.
    """
    k, order = at_least_one(k, "k"), itertools.count()
    searching = query.deadline.share(_SEARCH_SHARE)
    waiting: list[tuple[float, int, Subset, Closest | None]] = [(0.0, -1, frozenset(), None)]
    chosen, plans, bounds, settled = list[Subset](), list[Plan](), dict[Subset, float](), True

    def is_new(found: Closest | None) -> bool:
        members = None if found is None or found.row is None else _changed(terms, found.row)
        return members is not None and not any(members <= x or x <= members for x in chosen)

    while waiting and len(plans) < k:
        least, _, fixed, found = heapq.heappop(waiting)
        excluded = (*query.question.exclude, *query.units.named(fixed))
        terms = _terms(replace(query, question=replace(query.question, exclude=excluded)))
        if found is None:
            in_hand = sorted({distance for distance, *_, solved in waiting if is_new(solved)})
            below = min(in_hand[k - len(plans) - 1 :], default=math.inf)
            found = Closest(None, max([least, *(x for s, x in bounds.items() if s <= fixed)]))
            if found.lower_bound < below and not (fixed and searching.expired):
                found = _search(terms, searching.share(_SHARE_OF_ONE if k > 1 else 1.0), below)
            bounds[fixed] = min(found.lower_bound, below)
            if found.row is not None:
                heapq.heappush(waiting, (terms.distance.of(found.row), next(order), fixed, found))
            elif below < math.inf and found.lower_bound >= below * (1 - DISTANCE_ROUNDING):
                heapq.heappush(waiting, (below, next(order), fixed, None))
                continue
            elif not fixed:
                raise _failure(terms, found)
            settled &= _is_proved(terms, found)
            continue
        assert found.row is not None
        members = _changed(terms, found.row)
        if is_new(found):
            chosen.append(members)
            plans.append(_plan(terms, found))
        # Doing without a slight change gives the nearest alternative, and so the tightest limit.
        efforts = np.bincount(terms.distance.owner, terms.distance.terms(found.row))
        for child in (fixed | {member} for member in sorted(sorted(members), key=efforts.item)):
            if child not in bounds:
                bounds[child] = 0.0
                heapq.heappush(waiting, (least, next(order), child, None))
    plans.sort(key=lambda plan: plan.distance)
    return PlanSet(tuple(plans), query.asked(RecourseQuestion), k, optimal=settled)


def _terms(query: Query[Workspace]) -> Terms:
    terms = Recourse(query)
    if terms.question.margin and not query.context.engine.proves:
        raise UnsupportedError(
            "A margin is a claim on all the rows near a plan, which a black box cannot prove. "
            "Leave out " + option("margin") + ", or cut the model's score further on with Bands."
        )
    return terms


def _search(
    terms: Terms, deadline: Deadline, below: float = math.inf, sampling: bool = True
) -> Closest:
    first = deadline.share(0.5) if (margin := terms.question.margin) else deadline
    found = closest_row(terms, terms.domain, first, below, sampling)
    if found.row is None:
        return found
    if margin:
        return Closest(with_margin(terms, found.row, deadline), found.lower_bound)
    return found if terms.query.context.engine.proves else Closest(found.row, 0.0)


def _changed(terms: Terms, row: Floats) -> Subset:
    return frozenset(terms.distance.owner[terms.distance.changed(row)].tolist())


def _is_proved(terms: Terms, found: Closest) -> bool:
    if found.row is None:
        return found.lower_bound == math.inf
    least = terms.distance.of(found.row) * (1 - DISTANCE_ROUNDING)
    return (found.proved or found.lower_bound >= least) and terms.query.context.engine.proves


def _plan(terms: Terms, found: Closest) -> Plan:
    query, context, row = terms.query, terms.query.context, found.row
    assert row is not None
    distance = terms.distance.of(row)
    own = context.black_box.predict(row[None])
    if not query.outcome.met(own)[0] or own[0] != context.predict(row[None])[0]:
        raise UnsupportedError(
            "The model's own predict does not confirm the plan that was found. Make it depend on "
            "each row alone, without chance; if it does, please report this."
        )
    return Plan(
        features=query.units.named(_changed(terms, row)),
        conditions=advice(terms, row, query.deadline.overtime),
        counterfactual=query.schema.decode(row[None]),
        counterfactual_prediction=context.prediction_for(row),
        distance=distance,
        lower_bound=min(found.lower_bound, distance),
        optimal=_is_proved(terms, found),
        counterfactual_score=context.score_for(row),
        **vars(terms.stated),
    )


def _failure(terms: Terms, found: Closest) -> SufficeError:
    query = terms.query
    if found.lower_bound == math.inf:
        return _no_recourse(terms)
    if query.deadline.remaining <= (1 - _SEARCH_SHARE) * query.deadline.seconds < math.inf:
        return query.deadline.error()
    if terms.question.margin:
        finding = (
            "No plan was found that keeps this margin, though that is no proof that there is none."
        )
        advice = "Lower " + option("margin") + ", or allow more changes."
        return UnsupportedError(advised(finding, advice))
    why = (
        "rounding hides the proof" if query.context.engine.proves else "a black box gives no proof"
    )
    finding = f"No plan was found, but {why} that there is none."
    return UnsupportedError(advised(finding, "Allow more changes, or wider bounds."))


def _no_recourse(terms: Terms) -> NoReasonError:
    """The answer where no plan exists, with the restrictions whose lifting would allow one."""
    query = terms.query
    remedies = _remedies(terms, Deadline(min(_REMEDY_SECONDS, query.deadline.overtime.remaining)))
    examples = query.schema.decode(np.array(list(remedies.values()))) if remedies else None
    answer = NoRecourse(remedies=tuple(remedies), examples=examples, **vars(terms.stated))
    return NoReasonError(answer.summary, answer=answer)


def _remedies(terms: Terms, deadline: Deadline) -> dict[tuple[Restriction, ...], Floats]:
    """Single restrictions if any will do, and else a set of them; each with a row that shows it."""
    own = own_restrictions(terms)
    for candidates in filter(None, (own, own + standing_restrictions(terms))):
        if (row := _row_without(terms, candidates, deadline)) is not None:
            break
    else:
        return {}
    needed = list(candidates)
    for restriction in reversed(candidates):
        others = [other for other in needed if other != restriction]
        if lifted(terms, others).allows(row):
            needed = others
        elif others and (found := _row_without(terms, others, deadline)) is not None:
            needed, row = others, found
    singles = {tuple(needed): row} if len(needed) == 1 else {}
    for restriction in candidates:
        wanted = len(singles) < _MOST_REMEDIES and (restriction,) not in singles
        if wanted and (found := _row_without(terms, [restriction], deadline)) is not None:
            singles[(restriction,)] = found
    return singles or {tuple(needed): row}


def _row_without(
    terms: Terms, restrictions: Sequence[Restriction], deadline: Deadline
) -> Floats | None:
    if deadline.expired:
        return None
    row = any_row(lifted(terms, restrictions), deadline.share(_REMEDY_SHARE))
    predict = terms.query.context.black_box.predict
    return row if row is not None and terms.query.outcome.met(predict(row[None]))[0] else None

"""Plans that still work if their numbers are a little off."""

import heapq
import itertools
import math
from contextlib import suppress

import numpy as np

from suffice.engines.recourse import Terms, closest_row
from suffice.errors import TimeLimitError
from suffice.models.outcome import other_than
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.valueset import ValueSet
from suffice.search.oracle import UndecidedError

_MOST_SEARCHES = 60
_MOST_PLACES = 200
_LEAP = 2.0
_DIGITS = 3
"""Of the margin, to which a number is rounded."""


def with_margin(terms: Terms, edge: Floats, deadline: Deadline) -> Floats | None:
    """A row beyond the nearest one, `edge`, that keeps the margin; None if none is found."""
    with suppress(TimeLimitError):
        found = _best_first(terms, edge, deadline)
        return _diving(terms, edge, deadline) if found is None else found
    return None


def _best_first(terms: Terms, edge: Floats, deadline: Deadline) -> Floats | None:
    """Where going beyond a row fails, one of its numbers at a time goes past what was at fault."""
    order = itertools.count()
    waiting, searches = [(0.0, next(order), edge, terms.domain)], 0
    while waiting:
        _, _, edge, domain = heapq.heappop(waiting)
        beyond = _pushed(terms, edge)
        if (fault := _fault(terms, beyond, deadline)) is None:
            return beyond
        for at in np.flatnonzero(terms.margins_of(edge)).tolist():
            deadline.check()
            part = _past(terms, domain, at, edge[at], fault[at])
            searches += 1
            row = closest_row(terms, part, deadline).row if searches <= _MOST_SEARCHES else None
            if row is not None:
                heapq.heappush(waiting, (terms.distance.of(row), next(order), row, part))
    return None


def _diving(terms: Terms, edge: Floats | None, deadline: Deadline) -> Floats | None:
    """For a model with many narrow ranges: numbers that fail must stay, or go much further."""
    domain = terms.domain
    while edge is not None and terms.margins_of(edge).any():
        beyond = _pushed(terms, edge)
        if _fault(terms, beyond, deadline) is None:
            return beyond
        for at in np.flatnonzero(terms.margins_of(edge)).tolist():
            further = beyond[at] + _LEAP * np.nan_to_num(beyond[at] - terms.row[at])
            domain = _past(terms, domain, at, edge[at], further)
        deadline.check()
        edge = closest_row(terms, domain, deadline).row
    return edge


def _pushed(terms: Terms, edge: Floats) -> Floats:
    """Each changed number moved on by its margin, and to a short number."""
    row, margins, domain = edge.copy(), terms.margins_of(edge), terms.domain
    for at in np.flatnonzero(margins).tolist():
        column, falls = domain.schema.columns[at], _falls(terms, at, edge[at])
        places = min(_DIGITS - math.ceil(math.log10(margins[at])), _MOST_PLACES)
        sign = -1 if falls else 1
        steps = math.ceil((sign * edge[at] + margins[at]) * 10.0**places)
        short = round(sign * steps / 10.0**places, places)
        row[at] = (column.floor if falls else column.ceil)(short)
    for feature, combinations in domain.combinations.items():
        columns = list(domain.features.columns[feature])
        if margins[columns].any():
            row = _in_group(terms, edge, row, columns, combinations)
    return row


def _in_group(
    terms: Terms, edge: Floats, pushed: Floats, columns: list[int], combinations: Floats
) -> Floats:
    """With the nearest of a group's combinations that moves its numbers as far, if one does."""
    rows, margins = np.tile(pushed, (len(combinations), 1)), terms.margins_of(edge)
    rows[:, columns] = combinations
    for at in np.intersect1d(columns, np.flatnonzero(margins)).tolist():
        sign = -1 if _falls(terms, at, edge[at]) else 1
        rows = rows[sign * (rows[:, at] - edge[at]) >= margins[at]]
    return rows[terms.distance.terms(rows).sum(axis=1).argmin()] if len(rows) else pushed


def _falls(terms: Terms, at: int, value: float) -> bool:
    """A missing value that is filled moves towards the middle of the data."""
    own, observed = terms.row[at], terms.query.context.observed[at]
    return bool(value > (observed[0] + observed[-1]) / 2 if math.isnan(own) else value < own)


def _fault(terms: Terms, row: Floats, deadline: Deadline) -> Floats | None:
    """A row within the margin that has another class; `row` itself if that cannot be decided."""
    context, near = terms.query.context, terms.near(row)
    label = int(context.predict(row[None])[0])
    if not terms.allows(row) or not terms.query.outcome.met(label):
        return row
    try:
        return context.oracle_of(near, deadline).find(near.box, other_than(label), row, deadline)
    except UndecidedError:
        return row


def _past(terms: Terms, domain: Domain, at: int, edge: float, fault: float) -> Domain:
    """The part in which a column keeps its value, or goes further than both of these."""
    column, falls = domain.schema.columns[at], _falls(terms, at, edge)
    passed = (min(edge, fault), math.inf) if falls else (-math.inf, max(edge, fault))
    values = domain.box[at] & ~ValueSet.between(*passed) | ValueSet.point(float(terms.row[at]))
    return domain.within((*domain.box[:at], column.tightened(values), *domain.box[at + 1 :]))

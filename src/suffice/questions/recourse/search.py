"""The row that a plan reaches, and the values around it that work as well.

The engine proves the nearest row; where it cannot, predictions are sampled. With a margin (robust
recourse), that row is pushed on until every row within the margin has its class too.
"""

import heapq
import itertools
import math
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from suffice.context.conditions import as_conditions
from suffice.engines.base import Case, Closest
from suffice.engines.enumeration.sampled import SampledRecourse
from suffice.engines.widening import widen
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError
from suffice.models.outcome import other_than
from suffice.questions.recourse.terms import Recourse
from suffice.results.condition import Condition
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.steps import Stepped
from suffice.schema.valueset import ValueSet
from suffice.search.oracle import UndecidedError

Terms: TypeAlias = Recourse[Workspace]

_SEED = 104
_PROVING_SHARE = 0.9
"""Of the time; the rest is for a search by predictions, if the oracle found no row."""
_FEW_POINTS = 100_000
"""A black box is predicted all over a domain of up to this many."""
_MOST_SEARCHES = 60
_MOST_PLACES = 200
_LEAP = 2.0
_DIGITS = 3
"""Of the margin, to which a number is rounded."""


def closest_row(
    terms: Terms, domain: Domain, deadline: Deadline, below: float = math.inf, sampling: bool = True
) -> Closest:
    """`domain` is a part of that of `terms`. A bound of `below` proves that no row is nearer.

    Without `sampling`, predictions are searched only where there is no oracle.
    """
    found, exact = Closest(None, 0.0), _has_oracle(terms, domain)
    with suppress(TimeLimitError):
        if exact:
            proving = deadline.share(_PROVING_SHARE)
            oracle = terms.query.context.engine.closest_oracle(domain, proving)
            found = oracle.closest(domain.box, terms.query.outcome, terms.distance, below, proving)
    if found.row is None and found.lower_bound < below and (sampling or not exact):
        found = found._replace(row=_sampled(terms, domain, deadline.overtime))
    return found if found.row is None else found._replace(row=_without_spares(terms, found.row))


def any_row(terms: Terms, deadline: Deadline) -> Floats | None:
    """A row that a plan may reach, if one is found in time."""
    domain, query = terms.domain, terms.query
    if terms.distance.size is not None or not _has_oracle(terms, domain):
        return closest_row(terms, domain, deadline).row
    with suppress(TimeLimitError, UndecidedError):
        oracle = query.context.engine.closest_oracle(domain, deadline)
        return oracle.find(domain.box, query.outcome, terms.row, deadline)
    return None


def _has_oracle(terms: Terms, domain: Domain) -> bool:
    return terms.query.context.engine.proves or domain.n_points <= _FEW_POINTS


def _sampled(terms: Terms, domain: Domain, deadline: Deadline) -> Floats | None:
    context, outcome = terms.query.context, terms.query.outcome

    def passes(rows: Floats) -> Bools:
        return outcome.met(context.predict_within(rows, deadline))

    search = SampledRecourse(passes, domain, terms.distance, context.rng(_SEED))
    return search.run(context.data[outcome.met(context.predictions)])


def _without_spares(terms: Terms, row: Floats) -> Floats:
    """Undoes each change that is not needed, as one of no effort may be."""
    context = terms.query.context
    owner = context.features.of_column
    while True:
        changed = np.unique(owner[terms.distance.changed(row)])
        trials = np.where(owner == changed[:, None], terms.row, row)
        spare = terms.domain.can_occur(trials) & terms.query.outcome.met(context.predict(trials))
        if not spare.any():
            return row
        row = trials[spare][terms.distance.terms(trials[spare]).sum(axis=1).argmin()]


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
    if not terms.allows(row):  # The model may refuse it, as a spline does beyond its knots.
        return row
    context, near = terms.query.context, terms.near(row)
    label = int(context.predict(row[None])[0])
    if not terms.query.outcome.met(label):
        return row
    try:
        return context.engine.closest_oracle(near, deadline).find(
            near.box, other_than(label), row, deadline
        )
    except UndecidedError:
        return row


def _past(terms: Terms, domain: Domain, at: int, edge: float, fault: float) -> Domain:
    """The part in which a column keeps its value, or goes further than both of these."""
    column, falls = domain.schema.columns[at], _falls(terms, at, edge)
    passed = (min(edge, fault), math.inf) if falls else (-math.inf, max(edge, fault))
    values = domain.box[at] & ~ValueSet.between(*passed) | ValueSet.point(float(terms.row[at]))
    return domain.within((*domain.box[:at], column.tightened(values), *domain.box[at + 1 :]))


def advice(terms: Terms, row: Floats, deadline: Deadline) -> tuple[Condition, ...]:
    """Rows that meet these and are otherwise unchanged get the class of `row`."""
    context = terms.query.context
    owner = context.features.of_column
    efforts = np.bincount(owner, terms.distance.terms(row))
    changed = sorted(
        set(owner[terms.distance.changed(row)].tolist()), key=lambda f: (-efforts[f], f)
    )
    onwards = _onwards(terms, row)
    if terms.question.margin:
        whole = terms.query.domain.including(row, ())
        proved = whole.within(terms.near(row).box)
    elif _has_oracle(terms, onwards):
        label = int(context.predict(row[None])[0])
        case = Case(row, label, other_than(label), onwards)
        widened = widen(context, case, frozenset(changed), deadline)
        proved = _ending_on_steps(terms, widened.proved, row)
    else:
        proved = onwards.within(onwards.fixing(row, changed))
    return as_conditions(
        proved, terms.outer_domain.including(row, terms.query.schema.names), row, changed
    )


def _ending_on_steps(terms: Terms, proved: Domain, row: Floats) -> Domain:
    """The advice holds between the steps too, but its ranges read best if they end on one."""
    box = list(proved.box)
    for at in np.flatnonzero(terms.distance.changed(row)).tolist():
        if isinstance(column := terms.domain.schema.columns[at], Stepped):
            ends = ((float(column.ceil(a)), float(column.floor(b))) for a, b in box[at].spans)
            box[at] = ValueSet.joining(ends, box[at].missing)
    return proved.within(tuple(box))


def _onwards(terms: Terms, row: Floats) -> Domain:
    """The rows that change the same features, and move each number at least as far."""
    outer, features = terms.outer_domain, terms.query.context.features
    changed = np.isin(features.of_column, features.of_column[terms.distance.changed(row)])
    box = list(map(ValueSet.point, row.tolist()))
    dummies = {at for each in terms.query.dummies for at in each.predicate.columns}
    for at in np.flatnonzero(changed).tolist():
        own, new, values = terms.row[at], float(row[at]), outer.box[at]
        if len(features.columns[features.of_column[at]]) > 1:
            box[at] = values
            continue
        side = ~ValueSet.point(own) & ValueSet.between(-math.inf, math.inf)
        if terms.numeric[at] and not math.isnan(own):
            side = ValueSet.between(*((new, math.inf) if new > own else (-math.inf, new)))
        if at not in dummies:
            box[at] = outer.schema.columns[at].tightened(box[at] | values & side)
    # The dummies are settled, and a domain without constraints is quicker to search.
    return replace(outer, constraints=terms.query.context.constraints).within(tuple(box))

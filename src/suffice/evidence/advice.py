"""The values that work for each feature of a plan, and not only the nearest ones."""

import math
from dataclasses import replace

import numpy as np

from suffice.context.conditions import as_conditions
from suffice.engines.recourse import Terms, has_oracle
from suffice.evidence.widening import widen
from suffice.models.outcome import other_than
from suffice.oracles.base import Case
from suffice.results.condition import Condition
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.steps import Stepped
from suffice.schema.valueset import ValueSet


def advice(terms: Terms, row: Floats, deadline: Deadline) -> tuple[Condition, ...]:
    """Rows that meet these and are otherwise unchanged get the class of `row`."""
    context = terms.query.context
    owner = context.features.of_column
    efforts = np.bincount(owner, terms.distance.terms(row))
    changed = sorted(
        set(owner[terms.distance.changed(row)].tolist()), key=lambda f: (-efforts[f], f)
    )
    onwards = _onwards(terms, row)
    if terms.query.question.margin:
        whole = terms.query.domain.including(row, ())
        proved = whole.within(terms.near(row).box)
    elif has_oracle(terms, onwards):
        label = int(context.predict(row[None])[0])
        case = Case(row, label, other_than(label), onwards)
        proved = _ending_on_steps(terms, widen(context, case, frozenset(changed), deadline), row)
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

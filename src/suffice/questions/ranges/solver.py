"""The range of a row's score over its uncertain values, and what could change its decision."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from suffice.context.conditions import as_conditions
from suffice.context.query import Query
from suffice.engines import ranges
from suffice.engines.ascent import Trials
from suffice.engines.base import Case, RowOracle
from suffice.engines.ranges import Measure
from suffice.engines.widening import widen
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, TimeLimitError
from suffice.models.outcome import other_than
from suffice.questions.ranges.answer import ScoreRange, Threshold
from suffice.questions.ranges.terms import Uncertainty
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.valueset import ValueSet
from suffice.search import Subset, marco
from suffice.search.oracle import Contrastive, UndecidedError

_MOST_DECIDERS = 40
_SLIVER = 0.002
_MOST_STRETCHES = 6
"""Of one feature's values that change the decision, such as those too low and those too high."""


def score_range(query: Query[Workspace]) -> ScoreRange:
    terms, context, row = Uncertainty(query), query.context, query.row
    score, region, deadline = terms.score, terms.region, query.deadline
    assert row is not None
    share = 1.0 if context.regressor else 0.5
    least, most = ranges.score_range(context, Measure.of(score), region, row, deadline.share(share))
    if least.row is None or most.row is None:
        deadline.share(share).check()
        raise InputError(
            "No values were found for the unknown features with which the row obeys the "
            "constraints. Check its other values, or name more of them as unknown."
        )
    examples = np.array([least.row, most.row])
    own = score.quick if context.engine.has_splits else score.of_rows
    own_score = float(own(row[None])[0])
    whole = replace(query.domain, schema=query.schema)
    found = partial(
        ScoreRange,
        low=least.bound,
        high=most.bound,
        tight=least.tight and most.tight,
        examples=lambda: query.schema.decode(examples),
        scores=(least.score, most.score),
        settled=None,
        prediction=own_score if context.regressor else query.label,
        score=own_score,
        assumed=terms.assumed,
        of=score.of,
        measure=score.measure,
        ranges=as_conditions(
            replace(region, schema=query.schema), whole, row, sorted(terms.features)
        ),
        notes=context.notes,
        question=terms.question,
        setting=context.setting,
    )
    return found() if context.regressor else found(**_decision(terms, examples, least.score))


def _decision(terms: Uncertainty[Workspace], examples: Floats, least: float) -> dict[str, Any]:
    """The fields on whether the decision is settled, and else on what can change it."""
    context, region, deadline = terms.query.context, terms.region, terms.query.deadline
    first, second = context.predict(examples).tolist()
    if first == second:
        try:
            oracle = context.engine.oracle(region, deadline)
            other = oracle.find(region.box, other_than(first), examples[0], deadline)
        except (TimeLimitError, UndecidedError):
            return {"complete": False}
        if other is None:
            same = {"low": least, "high": least, "tight": True}
            settled = {"settled": True, "decision": context.classes.labels[first]}
            return settled | (same if terms.score.is_label else {})
    changes = cache(lambda: _changes(terms, deadline.renewed()))
    names = "deciders", "complete", "thresholds"
    return {"settled": False} | {name: lambda name=name: changes()[name] for name in names}


def _changes(terms: Uncertainty[Workspace], deadline: Deadline) -> dict[str, Any]:
    deciders, complete, thresholds = list[Subset](), False, list[Threshold]()
    with suppress(TimeLimitError):
        view = _view(terms, deadline)
        deciders, complete = _deciders(terms, view, deadline.share(0.7))
        for members in deciders:
            with suppress(UndecidedError):
                thresholds.extend(_thresholds(terms, view, members, deadline))
    named = tuple(map(terms.query.context.features.named, deciders))
    return {"deciders": named, "complete": complete, "thresholds": tuple(thresholds)}


def _view(terms: Uncertainty[Workspace], deadline: Deadline) -> RowOracle:
    query, domain = terms.query, terms.either
    assert query.row is not None
    assert query.prediction is not None
    case = Case(query.row, query.prediction, other_than(query.prediction), domain)
    return query.context.engine.oracle(domain, deadline).at(case)


def _deciders(
    terms: Uncertainty[Workspace], view: RowOracle, deadline: Deadline
) -> tuple[list[Subset], bool]:
    """The minimal contrastive sets, and whether those are all."""
    context, case = terms.query.context, view.case
    if context.engine.covers(case.domain):
        found, complete = marco.minimal_sets(
            Contrastive(view), terms.features, _MOST_DECIDERS, deadline
        )
        return sorted(found, key=lambda members: (len(members), sorted(members))), complete
    # Of a black box, only a single feature is known to be minimal.
    found, trials = [], Trials.of(context, terms.region, context.form.breakpoints)
    for feature in sorted(terms.features):
        rows = np.tile(case.row, (len(trials.values[feature]), 1))
        rows[:, case.domain.features.columns[feature]] = trials.values[feature]
        rows = rows[case.domain.can_occur(rows)]
        for row in rows[case.outcome.met(context.predict_within(rows, deadline))][:1]:
            found.append(frozenset([feature]))
            view.known[found[-1]] = row
    return found, len(found) == len(terms.features)


def _thresholds(
    terms: Uncertainty[Workspace], view: RowOracle, members: Subset, deadline: Deadline
) -> Iterator[Threshold]:
    """The widest ranges around a row that these features change; for one column, around each."""
    context, domain, own = terms.query.context, terms.freeing(members), view.case
    at, *others = domain.features.columns_of(members)
    row, left, found = view.counterexample(members, deadline), domain.box, []
    column, tries = domain.schema.columns[at], iter(range(_MOST_STRETCHES - 1))
    # Without cells, a range ends on a round number, a sliver short of the true threshold.
    is_smooth = column.numeric and context.form.breakpoints(at) is None
    sliver = _SLIVER * context.ranges[at] if is_smooth else 0.0
    while row is not None:
        label = int(context.predict(row[None])[0])
        case = Case(row, label, other_than(label), domain)
        widened = widen(context, case, members, deadline).proved
        conditions = as_conditions(widened, terms.query.domain, row, sorted(members))
        if column.tightened(widened.box[at] & ~left[at]).empty:  # Else it is a known one again.
            found.append((row[at], Threshold(conditions, context.classes.labels[label])))
        spans = ((low - sliver, high + sliver) for low, high in widened.box[at].spans)
        rest = column.tightened(left[at] & ~ValueSet.joining(spans))
        left, row = (*left[:at], rest, *left[at + 1 :]), None
        if not others and next(tries, None) is not None and context.engine.covers(domain):
            with suppress(TimeLimitError, UndecidedError):
                row = view.oracle.find(left, own.outcome, own.row, deadline)
    return (threshold for _, threshold in sorted(found, key=lambda each: each[0]))

"""Orders the features of a reason, strongest first: each adds most to those before it."""

from dataclasses import replace
from functools import partial

import numpy as np

from suffice.context.query import Query
from suffice.distributions.base import pick
from suffice.engines.values import value_function
from suffice.engines.workspace import Workspace
from suffice.runtime.deadline import Deadline
from suffice.schema.features import Features
from suffice.search import Subset
from suffice.search.valued.greedy import by_strength
from suffice.values.batches import Holdout, SampleBatch, SplicedBatch
from suffice.values.function import ValueFunction
from suffice.values.racing import BatchLoss
from suffice.values.remembering import Remembering

_DEPTH = 4  # As many as a notice gives. Each place costs a trial of every feature that is left.
_ROWS_PER_PLACE, _LEAST_TRIALS, _MOST_TRIALS = 2048, 32, 1024
_VALUE_TRIALS = 2048
_TIME_SHARE = 0.25
_SEED = 104


def ranking(query: Query[Workspace], members: Subset) -> tuple[str, ...]:
    """A probabilistic reason goes by the value of its own question."""
    if len(members) < 2:
        return query.units.named(members)
    deadline = query.deadline.renewed().share(_TIME_SHARE)
    if query.question.is_exact:
        value = _on_real_rows(query, len(members), deadline)
    else:
        value = value_function(replace(query, deadline=deadline), trials=_VALUE_TRIALS)
    return tuple(query.units.names[unit] for unit in by_strength(value, members, _DEPTH, deadline))


def _on_real_rows(query: Query[Workspace], size: int, deadline: Deadline) -> ValueFunction:
    """The chance that the decision stands when all but a set come from a row of the data.

    It needs no distribution, and no engine but `predict`. It serves an exact contrastive reason
    too, no part of which has any chance of changing the decision.
    """
    pace, draw = query.context.pace, partial(_spliced, query)
    trials = min(max(_ROWS_PER_PLACE // size, _LEAST_TRIALS), _MOST_TRIALS)
    trials = max(1, pace.fitting(trials * size, deadline, 1 / _DEPTH) // size)
    loss, holdout = BatchLoss(partial(draw, trials), affordable=0), Holdout(draw, trials, pace, 0)
    return ValueFunction(loss, holdout, query.units.all, contrastive=False, shape="arbitrary")


def _spliced(query: Query[Workspace], count: int) -> SampleBatch:
    context, rng, row = query.context, query.context.rng(_SEED), query.row
    background, features = pick(context.data, count, rng), context.features
    rows = pick(context.data, count, rng) if row is None else np.tile(row, (count, 1))
    outcome = None if row is None else query.outcome
    if query.question.unit == "split":
        view, units = context.split_view(row), query.units
        tests = Features(units.names, units.owners, tuple((test,) for test in range(len(units))))
        coded = view.code(rows), view.code(background)
        return SplicedBatch(view.trees.predict, context.pace, tests, *coded, outcome)
    if context.trees is not None:
        cells = (context.trees.grid.cells(each, np.float64) for each in (rows, background))
        return context.marginal_model.spliced(next(cells), next(cells), outcome)
    predict = Remembering(context.predict) if context.form.opaque else context.predict
    return SplicedBatch(predict, context.pace, features, rows, background, outcome)

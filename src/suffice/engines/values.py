"""The value function of a question, by the first engine that can work it out."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from suffice.context.query import Query
from suffice.distributions.base import FittedDistribution
from suffice.distributions.empirical import FittedEmpirical
from suffice.distributions.marginal import FittedMarginal
from suffice.distributions.product import FittedProduct
from suffice.engines.shares import share_function
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError, warn
from suffice.models.prediction_table import PredictionTable
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import MAX_ENUMERATED
from suffice.search import Subset
from suffice.search.valued.objective import Shape
from suffice.values.empirical import GlobalEmpiricalLoss, LocalEmpiricalLoss
from suffice.values.function import ValueFunction
from suffice.values.loss import ExpectedLoss, LocalDecision
from suffice.values.racing import BatchLoss, SampledLoss
from suffice.values.redrawn import BATCH_HELD, MAX_BATCH, RedrawnModel
from suffice.values.remembering import Remembering
from suffice.values.table import including, marginal_loss, product_loss
from suffice.values.tree import LocalTreeLoss

POINTS_PER_PAIR = 20  # A pair is tried anew for every set, while a table is predicted once.
_MAX_PAIRS = 100_000
_MAX_HELD = 20_000_000  # Cells and leaves, over all the trials that are held at once.
_MIN_SEARCH_BATCH, _MAX_PREDICTED_BATCH = 2048, 8192
_FRUGAL_BATCH, _RARE_EVENTS = 1024, 20
_STEERING_EVENTS = 100
_TABLE_SHARE = 0.5  # Of the time that is left.
_SEARCH_SEED, _HOLDOUT_SEED = 101, 102
_LONE_SHARE = 0.1


class _LossRequest(NamedTuple):
    model: RedrawnModel
    decision: LocalDecision | None
    deadline: Deadline
    most: int


def value_function(
    query: Query[Workspace],
    model: RedrawnModel | None = None,
    most: int = MAX_ENUMERATED,
    trials: int = MAX_BATCH,
) -> ValueFunction:
    """`model` brings another distribution, and `most` caps the predictions spent on exactness.

    `trials` caps the sample that steers a search.
    """
    context, contrastive = query.context, query.question.kind == "contrastive"
    if query.question.loss != "flip":
        return share_function(query, _global_shape(context.fitted, contrastive))
    model, decision = model or context.redrawn_model, None
    if query.row is not None and query.prediction is not None:
        decision = LocalDecision(query.row, query.prediction, query.outcome)
    request = _LossRequest(model, decision, query.deadline, most)
    exact = (engine(request) for kind, engine in EXACT_ENGINES if isinstance(model.fitted, kind))
    # A black box costs far more for each row than a form, and a row's redraws often repeat.
    costly = model.form.opaque and decision is not None
    predict = Remembering(model.predict) if costly else None
    delta = query.question.delta if costly else None
    loss = next(filter(None, exact), None)
    # Most features of a row can go at no loss, which a search from all of them is slow to find.
    quick = (
        loss is None
        and decision is not None
        and model.form_trees is not None
        and query.question.delta is not None
    )
    if quick:
        trials = min(trials, _trials_near(query.question.delta or 1.0))
    loss = loss or _sampled(request, context.rng(_SEARCH_SEED), predict, delta, trials)
    holdout = model.holdout(decision, context.rng(_HOLDOUT_SEED, most), predict)
    holdout = holdout._replace(frugal=costly)
    shape = _global_shape(model.fitted, contrastive) if decision is None else "arbitrary"
    value = ValueFunction(loss, holdout, model.units(decision), contrastive, shape)
    value.quick_start = quick
    return value


def _trials_near(delta: float) -> int:
    return round(
        max(_MIN_SEARCH_BATCH, _STEERING_EVENTS / max(min(delta, 1 - delta), 1 / MAX_BATCH))
    )


def warn_of_lone_rows(query: Query[Workspace], value: ValueFunction, members: Subset) -> list[str]:
    """Warns if the value of `members` says more of the data's size than of the model."""
    share = value.loss.lone_share(value.kept(members))
    if share <= _LONE_SHARE:
        return []
    local = query.row is not None
    who = "This row is alone in its" if local else f"{share:.0%} of rows are alone in their"
    message = (
        f"{who} group: no other row has the same fixed values, so nothing can disagree, "
        "whatever the model does. Use fewer bins, more rows or another distribution."
    )
    warn(message)
    return [message]


def _global_shape(fitted: FittedDistribution, contrastive: bool) -> Shape:
    if fitted.modular:
        return "submodular" if contrastive else "supermodular"
    return "monotone" if fitted.monotone else "arbitrary"


def _on_matching_rows(request: _LossRequest) -> ExpectedLoss:
    model, decision = request.model, request.decision
    if decision is None:
        return GlobalEmpiricalLoss(model.weighted_rows)
    return LocalEmpiricalLoss(cast(FittedEmpirical, model.fitted), model.predictions, decision)


def _on_leaves(request: _LossRequest) -> ExpectedLoss | None:
    model, decision = request.model, request.decision
    if not model.trees or not (model.trees.n_trees == 1 or model.orthogonal):
        return None
    if decision is None:
        return model.global_tree_loss
    return LocalTreeLoss(model.trees, model.layout, decision)


def on_all_pairs(request: _LossRequest) -> ExpectedLoss | None:
    """Tries each row with each background row, unless a table would be cheaper."""
    model, decision, deadline, most = request
    fitted, table = cast(FittedMarginal, model.coded), _table(request)
    rows = fitted.data if decision is None else model.code(decision.row)[None]
    count = len(rows) * len(fitted.background)
    most = (
        table.size // POINTS_PER_PAIR if table else min(most, _MAX_PAIRS, _MAX_HELD // model.width)
    )
    if count > most or model.fitting(count, deadline) < count:
        return None
    pairs = rows.repeat(len(fitted.background), 0), np.tile(fitted.background, (len(rows), 1))
    splice = partial(model.spliced, *pairs, decision.outcome if decision else None)
    return BatchLoss(splice, affordable=max(16, min(1024, BATCH_HELD // count)))


def _on_table(loss: Callable[..., ExpectedLoss], request: _LossRequest) -> ExpectedLoss | None:
    model, decision, deadline, _ = request
    if table := _table(request):
        with suppress(TimeLimitError):
            share = deadline.share(_TABLE_SHARE)
            labels = table.labels(model.predict, model.pace, share, "Predicting the whole domain")
            coded = decision and decision._replace(row=model.code(decision.row))
            return loss(table, labels, model.coded, coded)
    return None


def _table(request: _LossRequest) -> PredictionTable | None:
    """The table of the support and the explained row, if it is small enough."""
    model, decision, _, most = request
    table = model.table
    if table and table.size <= most and decision:
        table = including(table, model.code(decision.row))
    return table if table and table.size <= most else None


def _sampled(
    request: _LossRequest,
    rng: np.random.Generator,
    predict: Callable[[Floats], Ints] | None,
    delta: float | None,
    trials: int,
) -> ExpectedLoss:
    """The loss on one sample, to steer a search. With `delta`, just enough to steer to that."""
    model, decision, deadline, _ = request
    held, most = (_MAX_HELD, MAX_BATCH) if model.trees else (BATCH_HELD, _MAX_PREDICTED_BATCH)
    count = min(max(held // model.width, _MIN_SEARCH_BATCH), most, trials)
    if delta is not None:
        rarity = max(min(delta, 1 - delta), 1 / count)
        count = min(count, max(_FRUGAL_BATCH, round(_RARE_EVENTS / rarity)))
    return SampledLoss(
        lambda: model.sample(decision, rng, model.fitting(count, deadline), predict),
        len(model.fitted.features),
        frugal=delta is not None,
    )


EXACT_ENGINES: list[tuple[type, Callable[[_LossRequest], ExpectedLoss | None]]] = [
    (FittedEmpirical, _on_matching_rows),
    (FittedProduct, _on_leaves),
    (FittedMarginal, on_all_pairs),
    (FittedProduct, partial(_on_table, product_loss)),
    (FittedMarginal, partial(_on_table, marginal_loss)),
]
"""Tried in order on a distribution of their type. Each may decline; then values are sampled."""

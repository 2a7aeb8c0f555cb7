"""The value function of a question, by the first engine that can work it out."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from suffice.context.query import Query
from suffice.distributions.base import FittedDistribution
from suffice.distributions.empirical import FittedEmpirical, row_numbers
from suffice.distributions.marginal import FittedMarginal
from suffice.distributions.product import FittedProduct
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError, UnsupportedError, option, warn
from suffice.models.prediction_table import PredictionTable
from suffice.models.splits import LEAF
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.pace import Pace
from suffice.runtime.progress import Progress
from suffice.schema.domain import MAX_ENUMERATED
from suffice.search import Subset
from suffice.search.valued.objective import Shape
from suffice.values.batches import Holdout, Remembering
from suffice.values.empirical import GlobalEmpiricalLoss, LocalEmpiricalLoss, WeightedRows
from suffice.values.function import ValueFunction
from suffice.values.loss import ExpectedLoss, LocalDecision
from suffice.values.redrawn import BATCH_HELD, MAX_BATCH, RedrawnModel
from suffice.values.sequential import BatchLoss, SampledLoss
from suffice.values.table import including, marginal_loss, product_loss
from suffice.values.tree import LocalTreeLoss
from suffice.values.variance import (
    DIVERGENCES,
    AdditiveShare,
    EmpiricalShare,
    ExactShare,
    SampledVariance,
    ScoreBatch,
    TableShare,
    TreeSumShare,
)

# JOINED
# The value function of a question about a score, by the first engine that can work it out.


_MAX_LEAF_PAIRS = 400_000_000
_MAX_SCORES = 20_000_000
_ROWS_PER_CALL = 32_768
_BATCH, _CELLS_HELD, _LEAST_BATCH = 8192, 2_000_000, 256
_TABLE_SHARE_SHARES, _SET_SHARE = 0.5, 0.02  # Of the time.
_SEARCH_SEED_SHARES, _HOLDOUT_SEED_SHARES = 111, 112

_KEPT: WeakKeyDictionary[RedrawnModel, dict[str, ExactShare]] = WeakKeyDictionary()
"""By loss, for as long as the explainer lives."""


def share_function(query: Query[Workspace], shape: Shape) -> ValueFunction:
    context, contrastive = query.context, query.question.kind == "contrastive"
    model = context.redrawn_model
    draw, units = partial(ScoreBatch, query.scorer, model.fitted), model.units(None)
    pace = Pace(lambda count: draw(np.random.default_rng(0), count))
    size = max(_LEAST_BATCH, min(_BATCH, _CELLS_HELD // context.data.shape[1]))
    holdout = Holdout(partial(draw, context.rng(_HOLDOUT_SEED_SHARES)), size, pace, drawing=2)
    if exact := _exact(query, model):
        return ValueFunction(exact, holdout, units, contrastive, shape)
    if query.question.loss == "kl":
        raise UnsupportedError(
            option("loss", "kl") + " cannot be sampled. It needs independent features with at "
            f"most {MAX_ENUMERATED:,} combinations of values, or real rows. Pass "
            + option("distribution", "empirical")
            + ", or "
            + option("loss", "variance")
            + "."
        )
    size = max(_LEAST_BATCH, pace.fitting(size, query.deadline.renewed(), _SET_SHARE))
    search = draw(context.rng(_SEARCH_SEED_SHARES), size)
    return SampledVariance(search, holdout, units, contrastive, shape)


def _exact(query: Query[Workspace], model: RedrawnModel) -> ExactShare | None:
    kept, loss = _KEPT.setdefault(model, {}), query.question.loss
    exact = (engine(query, model) for kind, engine in _ENGINES if isinstance(model.fitted, kind))
    try:
        if loss not in kept and (found := next(filter(None, exact), None)):
            kept[loss] = found
    except TimeLimitError:
        if loss == "kl":  # The variance can be sampled in the time that is left.
            raise
    return kept.get(loss)


def _on_matching_rows_shares(query: Query[Workspace], model: RedrawnModel) -> ExactShare:
    fitted = cast(FittedEmpirical, model.fitted)
    rows = WeightedRows.of(fitted, np.zeros(len(fitted.data), dtype=np.int64))
    return EmpiricalShare(rows, query.scorer(fitted.data), DIVERGENCES[query.question.loss])


def _on_leaves_shares(query: Query[Workspace], model: RedrawnModel) -> ExactShare | None:
    trees = model.trees
    if query.question.loss != "variance" or trees is None or not trees.additive:
        return None
    n_leaves = int((trees.splits.column == LEAF).sum())
    if n_leaves**2 * max(1, trees.vote.values.shape[1] - 1) > _MAX_LEAF_PAIRS:
        return None
    return TreeSumShare(
        trees, model.layout, model.n_threads, query.deadline.share(_TABLE_SHARE_SHARES)
    )


def _on_terms(query: Query[Workspace], model: RedrawnModel) -> ExactShare | None:
    linear = model.form.additive and model.form.name == "linear"
    if not linear or (marginals := _marginals(model)) is None:
        return None

    def varied(columns: tuple[int, ...], values: Floats, block: slice) -> Floats:
        rows = np.tile(model.example, (len(values[block]), 1))
        rows[:, columns] = values[block]
        return rows

    terms = []
    for columns, (values, chances) in zip(model.fitted.features.columns, marginals, strict=True):
        query.deadline.check()
        terms.append((_scores(query, partial(varied, columns, values), len(values))[:, 0], chances))
    return AdditiveShare(terms)


def _on_table_shares(query: Query[Workspace], model: RedrawnModel) -> ExactShare | None:
    if (marginals := _marginals(model)) is None:
        return None
    table = PredictionTable(model.fitted.features, [values for values, _ in marginals])
    if table.size > min(MAX_ENUMERATED, _MAX_SCORES // query.scorer(model.example[None]).size):
        return None
    scores = _scores(query, lambda block: table.rows(np.r_[block]), table.size)
    chances = {feature: marginals[feature][1] for feature in table.axes}
    return TableShare(scores, chances, DIVERGENCES[query.question.loss])


def _marginals(model: RedrawnModel) -> list[tuple[Floats, Floats]] | None:
    """For each feature, values that stand for all that the model tells apart, and their chances."""
    fitted, marginals = cast(FittedProduct, model.fitted), []
    for factor, columns in zip(fitted.factors, fitted.features.columns, strict=True):
        if (distinct := factor.distinct()) is None:
            return None
        values, chances = distinct
        if model.trees:
            cells = list(map(model.trees.grid.column_cells, columns, values.T))
            kinds = row_numbers(np.column_stack(cells))
            values = values[np.unique(kinds, True)[1]]
            chances = np.bincount(kinds, chances).astype(np.float64)
        marginals.append((values, chances))
    return marginals


def _scores(query: Query[Workspace], rows: Callable[[slice], Floats], count: int) -> Floats:
    """Of `count` rows, which are made a block at a time."""
    deadline, scores = query.deadline.share(_TABLE_SHARE_SHARES), []
    with Progress("Scoring the whole domain", count) as progress:
        for block in query.context.pace.blocks(count, _ROWS_PER_CALL, deadline):
            scores.append(query.scorer(rows(block)))
            progress.advance(block.stop - block.start)
    return np.concatenate(scores)


_ENGINES: list[tuple[type, Callable[[Query[Workspace], RedrawnModel], ExactShare | None]]] = [
    (FittedEmpirical, _on_matching_rows_shares),
    (FittedProduct, _on_leaves_shares),
    (FittedProduct, _on_terms),
    (FittedProduct, _on_table_shares),
]
"""Tried in order on a distribution of their type. Each may decline."""


# JOINED
# The value function of a question, by the first engine that can work it out.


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

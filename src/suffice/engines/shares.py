"""The value function of a question about a score, by the first engine that can work it out."""

from collections.abc import Callable
from functools import partial
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from suffice.context.query import Query
from suffice.distributions.empirical import FittedEmpirical, row_numbers
from suffice.distributions.product import FittedProduct
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError, UnsupportedError, option
from suffice.models.prediction_table import PredictionTable
from suffice.models.splits import LEAF
from suffice.runtime.arrays import Floats
from suffice.runtime.pace import Pace
from suffice.runtime.progress import Progress
from suffice.schema.domain import MAX_ENUMERATED
from suffice.search.valued.objective import Shape
from suffice.values.batches import Holdout
from suffice.values.empirical import WeightedRows
from suffice.values.function import ValueFunction
from suffice.values.redrawn import RedrawnModel
from suffice.values.sampled_variance import SampledVariance, ScoreBatch
from suffice.values.shares import (
    DIVERGENCES,
    AdditiveShare,
    EmpiricalShare,
    ExactShare,
    TableShare,
)
from suffice.values.tree_variance import TreeSumShare

_MAX_LEAF_PAIRS = 400_000_000
_MAX_SCORES = 20_000_000
_ROWS_PER_CALL = 32_768
_BATCH, _CELLS_HELD, _LEAST_BATCH = 8192, 2_000_000, 256
_TABLE_SHARE, _SET_SHARE = 0.5, 0.02  # Of the time.
_SEARCH_SEED, _HOLDOUT_SEED = 111, 112

_KEPT: WeakKeyDictionary[RedrawnModel, dict[str, ExactShare]] = WeakKeyDictionary()
"""By loss, for as long as the explainer lives."""


def share_function(query: Query[Workspace], shape: Shape) -> ValueFunction:
    context, contrastive = query.context, query.question.kind == "contrastive"
    model = context.redrawn_model
    draw, units = partial(ScoreBatch, query.scorer, model.fitted), model.units(None)
    pace = Pace(lambda count: draw(np.random.default_rng(0), count))
    size = max(_LEAST_BATCH, min(_BATCH, _CELLS_HELD // context.data.shape[1]))
    holdout = Holdout(partial(draw, context.rng(_HOLDOUT_SEED)), size, pace, drawing=2)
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
    search = draw(context.rng(_SEARCH_SEED), size)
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


def _on_matching_rows(query: Query[Workspace], model: RedrawnModel) -> ExactShare:
    fitted = cast(FittedEmpirical, model.fitted)
    rows = WeightedRows.of(fitted, np.zeros(len(fitted.data), dtype=np.int64))
    return EmpiricalShare(rows, query.scorer(fitted.data), DIVERGENCES[query.question.loss])


def _on_leaves(query: Query[Workspace], model: RedrawnModel) -> ExactShare | None:
    trees = model.trees
    if query.question.loss != "variance" or trees is None or not trees.additive:
        return None
    n_leaves = int((trees.splits.column == LEAF).sum())
    if n_leaves**2 * max(1, trees.vote.values.shape[1] - 1) > _MAX_LEAF_PAIRS:
        return None
    return TreeSumShare(trees, model.layout, model.n_threads, query.deadline.share(_TABLE_SHARE))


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


def _on_table(query: Query[Workspace], model: RedrawnModel) -> ExactShare | None:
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
    deadline, scores = query.deadline.share(_TABLE_SHARE), []
    with Progress("Scoring the whole domain", count) as progress:
        for block in query.context.pace.blocks(count, _ROWS_PER_CALL, deadline):
            scores.append(query.scorer(rows(block)))
            progress.advance(block.stop - block.start)
    return np.concatenate(scores)


_ENGINES: list[tuple[type, Callable[[Query[Workspace], RedrawnModel], ExactShare | None]]] = [
    (FittedEmpirical, _on_matching_rows),
    (FittedProduct, _on_leaves),
    (FittedProduct, _on_terms),
    (FittedProduct, _on_table),
]
"""Tried in order on a distribution of their type. Each may decline."""

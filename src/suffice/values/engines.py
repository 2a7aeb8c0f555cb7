"""Chooses how the value function of a question is computed.

`EXACT_ENGINES` is one list for every loss. The first engine that suits the distribution and the
loss, and does not decline, computes exact values. If none does, values are sampled: one sample
steers the search, and a holdout tests what it finds.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from suffice.context.query import Query
from suffice.distributions.base import FittedDistribution
from suffice.distributions.binning import row_numbers
from suffice.distributions.empirical import FittedEmpirical
from suffice.distributions.marginal import FittedMarginal
from suffice.distributions.product import FittedProduct
from suffice.errors import TimeLimitError, UnsupportedError, option, warn
from suffice.models.prediction_table import PredictionTable
from suffice.models.splits import LEAF
from suffice.results.notes import note
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Pace
from suffice.runtime.progress import Progress
from suffice.schema.domain import MAX_ENUMERATED
from suffice.search import Subset
from suffice.search.valued.objective import Shape
from suffice.values.batches import Holdout, Remembering
from suffice.values.empirical import GlobalEmpiricalLoss, LocalEmpiricalLoss, WeightedRows
from suffice.values.function import ExpectedLoss, LocalDecision, ValueFunction
from suffice.values.mix import RareClassValue, has_rare_class
from suffice.values.redrawn import BATCH_HELD, MAX_BATCH, RedrawnModel
from suffice.values.sequential import BatchLoss, SampledLoss
from suffice.values.table import including, marginal_loss, product_loss
from suffice.values.tree import LocalTreeLoss
from suffice.values.variance import (
    DIVERGENCES,
    AdditiveVariance,
    EmpiricalVariance,
    SampledVariance,
    ScoreBatch,
    TableVariance,
    TreeSumVariance,
)

if TYPE_CHECKING:
    from suffice.engines.workspace import Workspace

POINTS_PER_PAIR = 20  # A pair is tried anew for every set, while a table is predicted once.
_MAX_PAIRS, _MAX_LEAF_PAIRS, _MAX_SCORES = 100_000, 400_000_000, 20_000_000
_MAX_HELD = 20_000_000  # Cells and leaves, over all the trials that are held at once.
_ROWS_PER_CALL = 32_768
_TABLE_SHARE, _SET_SHARE = 0.5, 0.02  # Of the time: to fill a table, and to sample one set.
_MIN_SEARCH_BATCH, _MAX_PREDICTED_BATCH, _FRUGAL_BATCH = 2048, 8192, 1024
_RARE_EVENTS, _STEERING_EVENTS = 20, 100  # How often a sample should see the rarer outcome.
_MIN_SCORED_BATCH, _SCORED_CELLS = 256, 2_000_000
_FLIP_SEARCH_SEED, _FLIP_HOLDOUT_SEED, _SCORE_SEARCH_SEED, _SCORE_HOLDOUT_SEED = 101, 102, 111, 112
_LONE_SHARE = 0.1


class _Request(NamedTuple):
    query: Query[Workspace]
    model: RedrawnModel
    decision: LocalDecision | None
    """None for a global question."""
    most: int
    """The most predictions that exactness may cost."""


class ValueEngine(NamedTuple):
    distribution: type[FittedDistribution]
    make: Callable[[_Request], ExpectedLoss | None]
    """It declines with None: the model is of another kind, or too large."""
    losses: tuple[str, ...] = ("flip",)


def value_function(
    query: Query[Workspace],
    model: RedrawnModel | None = None,
    most: int = MAX_ENUMERATED,
    trials: int = MAX_BATCH,
) -> ValueFunction:
    """`model` brings another distribution, and `most` caps the predictions spent on exactness.

    `trials` caps the sample that steers a search.
    """
    model = model or query.context.redrawn_model
    if query.question.loss != "flip":
        return _explained_variance(_Request(query, model, None, most))
    decision = None
    if query.row is not None and query.prediction is not None:
        decision = LocalDecision(query.row, query.prediction, query.outcome)
    return _flip_probability(_Request(query, model, decision, most), trials)


def warn_of_lone_rows(query: Query[Workspace], value: ValueFunction, members: Subset) -> list[str]:
    """Warns if the value of `members` says more of the data's size than of the model."""
    share = value.loss.lone_share(value.kept(members))
    if share <= _LONE_SHARE:
        return []
    message = note("lone_row") if query.row is not None else note("lone_rows", share=f"{share:.0%}")
    warn(message)
    return [message]


def _flip_probability(request: _Request, trials: int) -> ValueFunction:
    query, model, decision, most = request
    loss, delta, local = _exact(request), query.question.delta, decision is not None
    if loss is None and delta is not None and not local and has_rare_class(model, query.deadline):
        rngs = query.context.rng(_FLIP_SEARCH_SEED), query.context.rng(_FLIP_HOLDOUT_SEED, most)
        count = model.fitting(_steering_trials(model, trials), query.deadline)
        return RareClassValue(model, count, rngs, query.deadline, *_kind_and_shape(request))
    # A black box costs far more for each row than a form, and a row's redraws often repeat.
    frugal = local and model.form.opaque
    predict = Remembering(model.predict) if frugal else None
    # Most features of a row can go at no loss, which a search from all of them is slow to find.
    quick = loss is None and local and model.form_trees is not None and delta is not None
    if quick:
        rarity = _rarity(delta or 1.0, MAX_BATCH)
        trials = min(trials, round(max(_MIN_SEARCH_BATCH, _STEERING_EVENTS / rarity)))
    loss = loss or _sampled_flips(request, predict, delta if frugal else None, trials)
    holdout = model.holdout(decision, query.context.rng(_FLIP_HOLDOUT_SEED, most), predict)
    value = ValueFunction(
        loss, holdout._replace(frugal=frugal), model.units(decision), *_kind_and_shape(request)
    )
    value.quick_start = quick
    return value


def _sampled_flips(
    request: _Request, predict: Callable[[Floats], Ints] | None, delta: float | None, trials: int
) -> ExpectedLoss:
    """The loss on one sample, to steer a search. With `delta`, just enough to steer to that."""
    query, model, decision, _ = request
    count = _steering_trials(model, trials)
    if delta is not None:
        count = min(count, max(_FRUGAL_BATCH, round(_RARE_EVENTS / _rarity(delta, count))))
    rng = query.context.rng(_FLIP_SEARCH_SEED)
    return SampledLoss(
        lambda: model.sample(decision, rng, model.fitting(count, query.deadline), predict),
        len(model.fitted.features),
        frugal=delta is not None,
    )


def _steering_trials(model: RedrawnModel, trials: int) -> int:
    held, most = (_MAX_HELD, MAX_BATCH) if model.trees else (BATCH_HELD, _MAX_PREDICTED_BATCH)
    return min(max(held // model.width, _MIN_SEARCH_BATCH), most, trials)


def _rarity(delta: float, trials: int) -> float:
    """The probability of the rarer outcome at the threshold, but at least one in `trials`."""
    return max(min(delta, 1 - delta), 1 / trials)


def _explained_variance(request: _Request) -> ValueFunction:
    query, model, _, _ = request
    context, loss, known = query.context, query.question.loss, model.exact_variances
    draw = partial(ScoreBatch, query.scorer, model.fitted)
    pace = Pace(lambda count: draw(np.random.default_rng(0), count))
    size = max(_MIN_SCORED_BATCH, min(_MAX_PREDICTED_BATCH, _SCORED_CELLS // len(model.example)))
    holdout = Holdout(partial(draw, context.rng(_SCORE_HOLDOUT_SEED)), size, pace, drawing=2)
    common = holdout, model.units(None), *_kind_and_shape(request)
    try:
        if loss not in known and (exact := _exact(request)):
            known[loss] = exact
    except TimeLimitError:
        if loss == "kl":  # The variance can be sampled in the time that is left.
            raise
    if loss in known:
        return ValueFunction(known[loss], *common)
    if loss == "kl":
        raise UnsupportedError(
            option("loss", "kl") + " cannot be sampled. It needs independent features with at "
            f"most {MAX_ENUMERATED:,} combinations of values, or real rows. Pass "
            + option("distribution", "empirical")
            + ", or "
            + option("loss", "variance")
            + "."
        )
    size = max(_MIN_SCORED_BATCH, pace.fitting(size, query.deadline.renewed(), _SET_SHARE))
    return SampledVariance(draw(context.rng(_SCORE_SEARCH_SEED), size), *common)


def _kind_and_shape(request: _Request) -> tuple[bool, Shape]:
    """Whether the value is contrastive, and what theory promises of it."""
    fitted, contrastive = request.model.fitted, request.query.question.kind == "contrastive"
    if request.decision is not None:
        return contrastive, "arbitrary"
    if fitted.modular:
        return contrastive, "submodular" if contrastive else "supermodular"
    return contrastive, "monotone" if fitted.monotone else "arbitrary"


def _exact(request: _Request) -> ExpectedLoss | None:
    for distribution, make, losses in EXACT_ENGINES:
        suits = isinstance(request.model.fitted, distribution)
        if suits and request.query.question.loss in losses and (found := make(request)):
            return found
    return None


def _on_matching_rows(request: _Request) -> ExpectedLoss:
    query, model, decision, _ = request
    fitted = cast(FittedEmpirical, model.fitted)
    if divergence := DIVERGENCES.get(query.question.loss):
        rows = WeightedRows.of(fitted, np.zeros(len(fitted.data), dtype=np.int64))
        return EmpiricalVariance(rows, query.scorer(fitted.data), divergence)
    if decision is None:
        return GlobalEmpiricalLoss(model.weighted_rows)
    return LocalEmpiricalLoss(fitted, model.predictions, decision)


def _on_one_tree(request: _Request) -> ExpectedLoss | None:
    _, model, decision, _ = request
    if not model.trees or not (model.trees.n_trees == 1 or model.orthogonal):
        return None
    if decision is None:
        return model.global_tree_loss
    return LocalTreeLoss(model.trees, model.layout, decision)


def _on_sum_of_trees(request: _Request) -> ExpectedLoss | None:
    query, model, _, _ = request
    if not (trees := model.trees) or not trees.additive:
        return None
    n_leaves = int((trees.splits.column == LEAF).sum())
    if n_leaves**2 * max(1, trees.vote.values.shape[1] - 1) > _MAX_LEAF_PAIRS:
        return None
    return TreeSumVariance(trees, model.layout, model.n_threads, query.deadline.share(_TABLE_SHARE))


def _on_linear_terms(request: _Request) -> ExpectedLoss | None:
    query, model, _, _ = request
    if not model.form.separable or (marginals := _marginals(model)) is None:
        return None

    def varied(columns: tuple[int, ...], values: Floats, block: slice) -> Floats:
        rows = np.tile(model.example, (len(values[block]), 1))
        rows[:, columns] = values[block]
        return rows

    terms = []
    for columns, (values, chances) in zip(model.fitted.features.columns, marginals, strict=True):
        query.deadline.check()
        terms.append((_scores(query, partial(varied, columns, values), len(values))[:, 0], chances))
    return AdditiveVariance(terms)


def on_all_pairs(request: _Request) -> ExpectedLoss | None:
    """Tries each row with each background row, unless a table would be cheaper."""
    query, model, decision, most = request
    fitted, table = cast(FittedMarginal, model.coded), _table(request)
    rows = fitted.data if decision is None else model.code(decision.row)[None]
    count = len(rows) * len(fitted.background)
    most = (
        table.size // POINTS_PER_PAIR if table else min(most, _MAX_PAIRS, _MAX_HELD // model.width)
    )
    if count > most or model.fitting(count, query.deadline) < count:
        return None
    pairs = rows.repeat(len(fitted.background), 0), np.tile(fitted.background, (len(rows), 1))
    splice = partial(model.spliced, *pairs, decision.outcome if decision else None)
    return BatchLoss(splice, affordable=max(16, min(1024, BATCH_HELD // count)))


def _on_table_of_labels(
    loss: Callable[..., ExpectedLoss], request: _Request
) -> ExpectedLoss | None:
    query, model, decision, _ = request
    if table := _table(request):
        with suppress(TimeLimitError):
            share = query.deadline.share(_TABLE_SHARE)
            labels = table.labels(model.predict, model.pace, share, "Predicting the whole domain")
            coded = decision and decision._replace(row=model.code(decision.row))
            return loss(table, labels, model.coded, coded)
    return None


def _on_table_of_scores(request: _Request) -> ExpectedLoss | None:
    query, model, _, _ = request
    if (marginals := _marginals(model)) is None:
        return None
    table = PredictionTable(model.fitted.features, [values for values, _ in marginals])
    if table.size > min(MAX_ENUMERATED, _MAX_SCORES // query.scorer(model.example[None]).size):
        return None
    scores = _scores(query, lambda block: table.rows(np.r_[block]), table.size)
    chances = {feature: marginals[feature][1] for feature in table.axes}
    return TableVariance(scores, chances, DIVERGENCES[query.question.loss])


EXACT_ENGINES = [
    ValueEngine(FittedEmpirical, _on_matching_rows, ("flip", "variance", "kl")),
    ValueEngine(FittedProduct, _on_one_tree),
    ValueEngine(FittedProduct, _on_sum_of_trees, ("variance",)),
    ValueEngine(FittedProduct, _on_linear_terms, ("variance", "kl")),
    ValueEngine(FittedMarginal, on_all_pairs),
    ValueEngine(FittedProduct, partial(_on_table_of_labels, product_loss)),
    ValueEngine(FittedMarginal, partial(_on_table_of_labels, marginal_loss)),
    ValueEngine(FittedProduct, _on_table_of_scores, ("variance", "kl")),
]


def _table(request: _Request) -> PredictionTable | None:
    """The table of the support and the explained row, if it is small enough."""
    _, model, decision, most = request
    table = model.table
    if table and table.size <= most and decision:
        table = including(table, model.code(decision.row))
    return table if table and table.size <= most else None


def _marginals(model: RedrawnModel) -> list[tuple[Floats, Floats]] | None:
    """For each feature, a value of each kind that the model tells apart, and their chances."""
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
    """The scores of `count` rows, which are made a block at a time."""
    deadline, scores = query.deadline.share(_TABLE_SHARE), []
    with Progress("Scoring the whole domain", count) as progress:
        for block in query.context.pace.blocks(count, _ROWS_PER_CALL, deadline):
            scores.append(query.scorer(rows(block)))
            progress.advance(block.stop - block.start)
    return np.concatenate(scores)

"""For many rows at once: how often a row's decision stays when only some features are kept."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from suffice.context.context import Context
from suffice.distributions.base import Interventional
from suffice.distributions.empirical import FittedEmpirical
from suffice.distributions.product import FittedProduct, Points
from suffice.models.network import Network
from suffice.models.outcome import other_than
from suffice.models.prediction_table import PredictionTable
from suffice.models.vote import CUT
from suffice.results.question import ends_of
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks, map_threads
from suffice.values.empirical import LocalEmpiricalLoss
from suffice.values.function import ExpectedLoss, LocalDecision
from suffice.values.means.linear import column_terms
from suffice.values.means.scale import ScoreScale
from suffice.values.means.tree_trials import TreeTrials
from suffice.values.redrawn import RedrawnModel
from suffice.values.tree import LocalTreeLoss

TRIALS = 512
_MOST_LISTED = 1024
_SEED = 121
_SCORES_PER_CALL, _CELLS_PER_CALL, _WALKS_PER_CALL = 65_536, 1_000_000, 16_384


class Decisions(NamedTuple):
    """For each row, the least and the greatest prediction that count as its own: its class twice,
    or the ends of a regressor's band."""

    low: Floats
    high: Floats

    def of(self, rows: slice | Ints) -> Decisions:
        return Decisions(self.low[rows], self.high[rows])

    def met(self, predictions: Floats | Ints) -> Bools:
        """`predictions` has a line for each row, or one for all."""
        return (self.low[:, None] <= predictions) & (predictions <= self.high[:, None])


class Probability:
    """It is exact where the distribution can be listed, and for one tree under independence. Any
    other has one sample for all rows, which no search has seen."""

    def __init__(self, context: Context, model: RedrawnModel, scale: ScoreScale) -> None:
        self._context, self._model, self._scale, self._fitted = context, model, scale, model.fitted
        self.listed = _listed(model)
        """If they are few, all the rows that can be drawn, and their chances."""
        independent = isinstance(self._fitted, FittedProduct) and not context.regressor
        self._by_paths = independent and context.is_single_tree and not self.listed
        exact = self.listed or self._by_paths or isinstance(self._fitted, FittedEmpirical)
        self.trials = 0 if exact else TRIALS

    def decisions(
        self, rows: Floats, labels: Ints, within: tuple[float, float] | None
    ) -> Decisions:
        if within is None:
            return Decisions(labels.astype(np.float64), labels.astype(np.float64))
        centres = self._predict(rows).tolist()
        return Decisions(*np.array([ends_of(centre, within) for centre in centres]).T)

    def of(
        self, rows: Floats, kept: Bools, decisions: Decisions, deadline: Deadline
    ) -> tuple[Floats, Floats]:
        """With the features marked in `kept`, and with none."""
        if self._by_paths or isinstance(self._fitted, FittedEmpirical):
            found = np.empty((2, len(rows)))
            for at, row in enumerate(rows):
                deadline.check()
                loss = self._exact_loss(row, decisions.of(slice(at, at + 1)))
                found[:, at] = loss(frozenset(np.flatnonzero(kept[at]).tolist())), loss(frozenset())
            return _certain_if(found[0] == 0, 1 - found[0]), _certain_if(
                found[1] == 0, 1 - found[1]
            )

        def shares(part: slice) -> Floats:
            deadline.check()
            own = decisions.of(part)
            stays = self._stays(rows[part], kept[part], own), own.met(self._sample_predictions)
            return np.array([self._share(each) for each in stays])

        context = self._context  # The user's own model is never called from several threads.
        n_threads = context.n_threads if self._model.trees and not context.regressor else 1
        found = np.hstack(map_threads(shares, blocks(len(rows), self._rows_per_call), n_threads))
        return found[0], found[1]

    def _share(self, stays: Bools) -> Floats:
        if self.listed is None:
            return np.asarray(np.count_nonzero(stays, axis=1) / TRIALS)
        return _certain_if(
            np.asarray(stays.all(axis=1)), np.where(stays, self.listed[1], 0.0).sum(axis=1)
        )

    def _predict(self, rows: Floats) -> Floats:
        context = self._context
        return context.scores(rows) if context.regressor else context.predict(rows).astype(float)

    def _exact_loss(self, row: Floats, decision: Decisions) -> ExpectedLoss:
        context, model = self._context, self._model
        if isinstance(self._fitted, FittedEmpirical):
            stays = decision.met(context.data_scores if context.regressor else context.predictions)
            return LocalEmpiricalLoss(
                self._fitted, 1 * stays[0], LocalDecision(row, 1, other_than(1))
            )
        label, tree = int(decision.low[0]), context.single_tree("Paths need")
        return LocalTreeLoss(tree, model.layout, LocalDecision(row, label, other_than(label)))

    def _stays(self, rows: Floats, kept: Bools, decisions: Decisions) -> Bools:
        """(rows, trials)"""
        if not self._fitted.interventional:
            spliced = np.vstack(list(map(self._redrawn, rows, kept)))
            return decisions.met(self._predict(spliced).reshape(len(rows), -1))
        columns = np.ascontiguousarray(kept[:, self._fitted.features.of_column])
        stays = np.zeros((len(rows), len(self._sample)), dtype=np.bool_)
        unsure = ~stays
        if self._quick_scores:
            stays, unsure = self._sure(*self._quick_scores(rows, columns), decisions)
        if unsure.any():
            owners, trials = np.nonzero(unsure)
            for part in blocks(len(owners), _CELLS_PER_CALL // rows.shape[1] + 1):
                row, trial = owners[part], trials[part]
                spliced = np.where(columns[row], rows[row], self._sample[trial])
                stays[row, trial] = decisions.of(row).met(self._predict(spliced)[:, None])[:, 0]
        return stays

    def _sure(self, scores: Floats, error: Floats, decisions: Decisions) -> tuple[Bools, Bools]:
        """Which trials surely stay, and which only the model can tell, from its raw scores."""
        trees = self._context.trees
        if self._context.regressor:
            # The link is known only to rise, so the data's own predictions stand in for it.
            weights, (margins, predictions) = self._scale.weights(1), self._knots
            lead, error = weights @ scores, error * np.abs(weights).sum()
            first = np.searchsorted(predictions, decisions.low, "left")
            last = np.searchsorted(predictions, decisions.high, "right")
            inner = margins[first + 1], margins[last]
            outer = margins[first], margins[last + 1]
        elif trees is not None and trees.vote.rule == CUT:
            cuts, labels = trees.vote.cuts, decisions.low.astype(np.int64)
            bands = labels if trees.vote.above else len(cuts) - labels
            ends = np.concatenate([[-np.inf], cuts, [np.inf]])
            lead, inner = scores[:, 0], (ends[bands], ends[bands + 1])
            outer = inner
        else:
            own = np.arange(len(scores)), decisions.low.astype(np.int64)
            lead, scores[own] = scores[own], -np.inf
            lead -= scores.max(axis=1)
            inner = outer = np.zeros(1), np.full(1, np.inf)
        stays = (lead > (inner[0] + error)[:, None]) & (lead < (inner[1] - error)[:, None])
        leaves = (lead < (outer[0] - error)[:, None]) | (lead > (outer[1] + error)[:, None])
        return stays, ~(stays | leaves)

    @cached_property
    def _knots(self) -> tuple[Floats, Floats]:
        """The data's margins between two infinite ones, and its predictions; both sorted."""
        context, margin = self._context, self._scale.margin(1)
        assert margin is not None
        margins = np.sort(margin.of(context.data) - self._scale.offset) / self._scale.slope
        return np.concatenate([[-np.inf], margins, [np.inf]]), np.sort(context.data_scores)

    @cached_property
    def _quick_scores(self) -> Callable[[Floats, Bools], tuple[Floats, Floats]] | None:
        """If the form allows: from rows and their kept columns to the raw scores, (rows, scores,
        trials), and for each row how far rounding can move the difference of two."""
        form, trees = self._context.form, self._context.trees
        if not self._fitted.interventional or form.partial:
            return None
        if trees is not None:
            return TreeTrials(trees, self._sample).scores
        if not isinstance(form, Network) or form.layers:
            return None
        layer, (start, errors) = form.first, form.scores(self._sample)
        terms = column_terms(layer, self._sample).transpose(1, 2, 0).reshape(len(form.tested), -1)

        def linear(rows: Floats, kept: Bools) -> tuple[Floats, Floats]:
            own = np.where(kept[:, :, None], column_terms(layer, rows), 0.0).sum(axis=1)
            others = (kept.astype(np.float64) @ terms).reshape(len(rows), *start.T.shape)
            # A splice errs by no more than its two rows do together.
            error = form.scores(rows)[1].max(axis=1) + errors.max()
            return start.T + own[:, :, None] - others, 4 * error

        return linear

    @cached_property
    def _rows_per_call(self) -> int:
        sums, trees, size = self._context.form.sums, self._context.trees, len(self._sample)
        if not self._quick_scores or sums is None:
            return _CELLS_PER_CALL // self._sample.size // 8 + 1
        n_scores = sums.n_classes if trees is None else len(trees.vote.base)
        most = _SCORES_PER_CALL // (size * n_scores)
        return max(8, most if trees is None else min(most, _WALKS_PER_CALL // trees.n_trees))

    @cached_property
    def _sample(self) -> Floats:
        """The trials with nothing kept."""
        if self.listed:
            return self.listed[0]
        return self._redrawn(self._model.example, np.zeros(0, dtype=np.bool_))

    @cached_property
    def _sample_predictions(self) -> Floats:
        return self._predict(self._sample)

    def _redrawn(self, row: Floats, kept: Bools) -> Floats:
        members, rng = np.flatnonzero(kept).tolist(), self._context.rng(_SEED)
        return self._fitted.redraw(np.tile(row, (TRIALS, 1)), members, rng)


def _certain_if(certain: Bools, chances: Floats) -> Floats:
    """Rounding neither makes a certainty nor spoils one."""
    return np.where(certain, 1.0, np.clip(chances, 0.0, np.nextafter(1.0, 0.0)))


def _listed(model: RedrawnModel) -> tuple[Floats, Floats] | None:
    fitted, tested = model.fitted, model.form.tested
    if isinstance(fitted, Interventional) and (rows := fitted.background) is not None:
        for part in (rows[: 2 * _MOST_LISTED + 1], rows):  # The first is quick to rule most out.
            values, chances = Points(np.where(tested, part, rows[0])).distinct()
            if len(values) > _MOST_LISTED:
                return None
        return values, chances
    if not isinstance(fitted, FittedProduct):
        return None
    marginals, size = [], 1
    for factor, columns in zip(fitted.factors, map(list, fitted.features.columns), strict=True):
        matters = tested[columns].any()
        distinct = factor.distinct() if matters else (model.example[None, columns], np.ones(1))
        if distinct is None or (size := size * len(distinct[1])) > _MOST_LISTED:
            return None
        marginals.append(distinct)
    table = PredictionTable(fitted.features, [values for values, _ in marginals])
    chances = reduce(np.multiply.outer, [c for _, c in marginals if len(c) > 1], np.ones(1))
    return table.rows(np.arange(size)), chances.ravel()

"""A model with a distribution: it draws batches of trials, and caches what its questions share.

It is all that this package knows of the model's form.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import cast

import numpy as np

from suffice.distributions.base import FittedDistribution
from suffice.distributions.binning import row_numbers
from suffice.distributions.conditional import FittedConditional
from suffice.distributions.empirical import FittedEmpirical
from suffice.distributions.product import FittedProduct
from suffice.models.composite import Composite
from suffice.models.form import Form
from suffice.models.outcome import Outcome, other_than
from suffice.models.prediction_table import PredictionTable
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline, Pace
from suffice.schema.domain import MAX_ENUMERATED
from suffice.search import Subset
from suffice.values.batches import Holdout, RedrawnBatch, Remembering, SampleBatch, SplicedBatch
from suffice.values.conditional_batch import ConditionalBatch, ConditionalTrees
from suffice.values.empirical import WeightedRows
from suffice.values.function import ExpectedLoss, LocalDecision
from suffice.values.mask_batch import MaskBatch, MembersBatch, leaf_masks
from suffice.values.mix import ClassMix
from suffice.values.paths import PathRegions
from suffice.values.tree import GlobalTreeLoss, TreeLayout, lay_out
from suffice.values.tree_batch import Forest, TreeBatch

BATCH_HELD = 2_000_000  # Cells and leaves, over the trials of a batch.
MAX_BATCH = 16_384
_MIN_HOLDOUT_BATCH = 256
_FEW_DRAWS = 64
_SET_SHARE = 0.1  # Of the time limit: the most that the value of one set may take.


@dataclass(frozen=True, eq=False)
class RedrawnModel:
    """Where trees meet an interventional distribution, rows are *coded* as the trees' cells."""

    form: Form
    form_trees: Trees | None
    """The form, if it is made of trees."""
    fitted: FittedDistribution
    example: Floats
    """Any row of the data."""
    predictions: Ints
    """The class of each row of the data."""
    n_threads: int
    pace: Pace
    """Of the model's predictions."""
    orthogonal: bool
    """Whether the trees are the terms of an orthogonal DNF."""
    exact_variances: dict[str, ExpectedLoss] = field(default_factory=dict, init=False)
    """By loss, the exact engines for scores, which are costly to set up."""

    @property
    def trees(self) -> Trees | None:
        """The form, if it is made of trees and the distribution is interventional."""
        return self.form_trees if self.fitted.interventional else None

    @cached_property
    def coded(self) -> FittedDistribution:
        """The distribution, drawing coded rows."""
        fitted = self.fitted.interventional
        return fitted.in_cells(self.trees.grid) if fitted and self.trees else self.fitted

    def code(self, row: Floats) -> Floats:
        return self.trees.grid.cells(row[None])[0].astype(float) if self.trees else row

    def predict(self, coded: Floats) -> Ints:
        rows = _in_cells(coded, self.trees) if self.trees else coded
        return self.form.predict(rows, self.n_threads)

    @cached_property
    def width(self) -> int:
        """The cells and leaves that a trial holds."""
        return len(self.fitted.features.of_column) + (self.trees.n_trees if self.trees else 0)

    def units(self, decision: LocalDecision | None) -> Subset:
        """The features that can matter. Under dependence, so can the proxies of those."""
        features = self.fitted.features
        if not self.fitted.interventional:
            return self.fitted.informative(self.form.tested)
        row = None if decision is None else self.code(decision.row)

        def varies(feature: int) -> bool:
            if self._least_support[feature] > 1:
                return True
            values, columns = self._support(feature), list(features.columns[feature])
            if values is None or len(values) > 1:
                return True
            return row is not None and not np.array_equal(values[0], row[columns], equal_nan=True)

        tested = np.flatnonzero(np.diff(self._forest.first_user)).tolist() if self.trees else None
        return frozenset(filter(varies, features.all if tested is None else tested))

    def sample(
        self,
        decision: LocalDecision | None,
        rng: np.random.Generator,
        count: int,
        predict: Callable[[Floats], Ints] | None = None,
    ) -> SampleBatch:
        """`predict` stands in for the model's."""
        if self._conditional_trees:
            return ConditionalBatch(self._conditional_trees, decision, count, rng)
        if decision is None:
            rows, outcome = self.coded.draw(count, rng), None
        else:
            rows, outcome = np.tile(self.code(decision.row), (count, 1)), decision.outcome
        if interventional := self.coded.interventional:
            return self.spliced(rows, interventional.background_rows(count, rng), outcome, predict)
        seed = int(rng.integers(2**62))
        return RedrawnBatch(predict or self.predict, self.pace, self.fitted, rows, seed, outcome)

    def spliced_rows(
        self, rows: Floats, background: Floats, outcome: Outcome | None
    ) -> SampleBatch:
        """As `spliced`, for rows that are not yet coded."""
        if self.trees:
            rows, background = (self.trees.grid.cells(x, np.float64) for x in (rows, background))
        predict = Remembering(self.predict) if self.form.opaque else None
        return self.spliced(rows, background, outcome, predict)

    def spliced(
        self,
        rows: Floats,
        background: Floats,
        outcome: Outcome | None,
        predict: Callable[[Floats], Ints] | None = None,
    ) -> SampleBatch:
        """Trials in which each row takes the features that are not kept from a background row."""
        features = self.fitted.features
        if self.trees:
            forest, vote = self._forest, self.trees.vote
            trials = rows, background, outcome, self.n_threads
            ungrouped = len(features) == self.trees.n_columns
            if ungrouped and (masks := self.trees.shared(leaf_masks)):
                return MaskBatch(masks, vote, forest.margin, self.predict, *trials)
            return TreeBatch(forest, vote, *trials)
        form, ungrouped = self.form, len(features) == rows.shape[1]
        if isinstance(form, Composite) and ungrouped and MembersBatch.suits(form):
            return MembersBatch(form, rows, background, outcome, self.n_threads)
        return SplicedBatch(predict or self.predict, self.pace, features, rows, background, outcome)

    def holdout(
        self,
        decision: LocalDecision | None,
        rng: np.random.Generator,
        predict: Callable[[Floats], Ints] | None = None,
    ) -> Holdout:
        batch = min(MAX_BATCH, max(_MIN_HOLDOUT_BATCH, BATCH_HELD // self.width))
        draw = partial(self.sample, decision, rng, predict=predict)
        return Holdout(draw, batch, self._trial_pace, drawing=int(decision is None))

    def fitting(self, count: int, deadline: Deadline) -> int:
        """As many of these trials as a search has the time to try each of its sets on."""
        return self._trial_pace.fitting(count, deadline.renewed(), _SET_SHARE)

    @cached_property
    def table(self) -> PredictionTable | None:
        """Over the coded support, if that can be enumerated. It is filled only on demand."""
        if math.prod(self._least_support) > MAX_ENUMERATED:
            return None
        listed, size = [], 1
        for values in map(self._support, range(len(self.fitted.features))):
            if values is None or (size := size * len(values)) > MAX_ENUMERATED:
                return None
            listed.append(values)
        return PredictionTable(self.fitted.features, listed)

    @cached_property
    def mix(self) -> ClassMix:
        return ClassMix.of(self)

    @cached_property
    def layout(self) -> TreeLayout:
        nodes = cast(Trees, self.trees).nodes
        return lay_out(nodes, PathRegions.of_features(nodes, cast(FittedProduct, self.coded)))

    @cached_property
    def global_tree_loss(self) -> GlobalTreeLoss:
        return GlobalTreeLoss(cast(Trees, self.trees), self.layout, self.n_threads)

    @cached_property
    def weighted_rows(self) -> WeightedRows:
        return WeightedRows.of(cast(FittedEmpirical, self.fitted), self.predictions)

    @cached_property
    def _forest(self) -> Forest:
        return Forest.of(cast(Trees, self.form_trees), self.fitted.features)

    @cached_property
    def _conditional_trees(self) -> ConditionalTrees | None:
        if self.form_trees is None or not isinstance(self.fitted, FittedConditional):
            return None
        return ConditionalTrees.of(self.form_trees, self._forest, self.fitted, self.n_threads)

    @cached_property
    def _support(self) -> Callable[[int], Floats | None]:
        return cache(self.coded.support)

    @cached_property
    def _least_support(self) -> list[int]:
        """How many values each feature has in a few draws, which often spares listing them all."""
        if not self.coded.interventional:
            return [1] * len(self.fitted.features)
        rows = self.coded.draw(_FEW_DRAWS, np.random.default_rng(0))
        return [int(row_numbers(rows[:, at]).max()) + 1 for at in self.fitted.features.columns]

    @cached_property
    def _trial_pace(self) -> Pace:
        """Trials take longer than predictions where a user's sampler draws them."""

        def run(count: int) -> None:
            self.sample(anything, np.random.default_rng(0), count).changed(frozenset())

        anything = LocalDecision(self.example, 0, other_than(0))
        return Pace(run)


def _in_cells(cells: Floats, trees: Trees) -> Floats:
    """Rows that fall in these cells."""
    rows = np.empty(cells.shape)
    for column, tops in enumerate(trees.grid.tops):
        rows[:, column] = np.append(np.nan, tops)[cells[:, column].astype(np.int64)]
    return rows

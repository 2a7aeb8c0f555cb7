"""Chooses how to work out the risk for a model under a fitted, and keeps what questions share."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from suffice.distributions.base import FittedDistribution, Interventional
from suffice.distributions.empirical import FittedEmpirical
from suffice.distributions.marginal import FittedMarginal
from suffice.distributions.product import FittedProduct
from suffice.errors import TimeLimitError
from suffice.models.form import Form
from suffice.models.outcome import other_than
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.pace import Pace
from suffice.schema.domain import MAX_ENUMERATED
from suffice.search import Subset
from suffice.search.valued.objective import Shape
from suffice.values.empirical import GlobalEmpiricalRisk, LocalEmpiricalRisk, Tally
from suffice.values.forest import Forest
from suffice.values.lattice import Lattice, lattice_risk
from suffice.values.layout import Layout, lay_out
from suffice.values.loss import Decision, Risk
from suffice.values.racing import SampledRisk, TrialRisk
from suffice.values.sequential import Fresh
from suffice.values.support import cell_values, in_cells, supports
from suffice.values.tree import GlobalTreeRisk, LocalTreeRisk
from suffice.values.tree_trials import TreeTrials
from suffice.values.trials import RedrawnTrials, SplicedTrials, Trials

_MAX_PAIRS = 100_000
_MAX_HELD = 20_000_000  # Cells and leaves, over all the trials that are held at once.
_BATCH_HELD = 2_000_000
_SET_SHARE = 0.1  # Of the time limit: the most that the value of one set may take.


@dataclass(frozen=True, eq=False)
class ValueEngines:
    form: Form
    fitted: FittedDistribution
    example: Floats
    """Any row of the data."""
    predictions: Ints
    """The class of each row of the data."""
    n_threads: int
    pace: Pace
    """Of the model's predictions."""
    orthogonal: bool = False
    """Whether the trees are the terms of an orthogonal DNF."""

    def shape(self, decision: Decision | None, contrastive: bool) -> Shape:
        if decision is None and isinstance(self.fitted, FittedProduct):
            return "submodular" if contrastive else "supermodular"
        conditional = decision is None and isinstance(self.fitted, FittedEmpirical)
        return "monotone" if conditional else "arbitrary"

    def units(self, decision: Decision | None) -> Subset:
        """The features that can matter. Under dependence all can, as proxies for others."""
        features = frozenset(range(len(self.fitted.features)))
        if not isinstance(self.fitted, Interventional):
            return features
        row = None if decision is None else self._coded(decision).row

        def varies(feature: int) -> bool:
            values, columns = self._supports[feature], list(self.fitted.features.columns[feature])
            if values is None or len(values) > 1:
                return True
            return row is not None and not np.array_equal(values[0], row[columns], equal_nan=True)

        tested = np.flatnonzero(np.diff(self._forest.first_user)).tolist() if self._trees else None
        return frozenset(filter(varies, features if tested is None else tested))

    def exact(
        self, decision: Decision | None, deadline: Deadline, most: int = MAX_ENUMERATED
    ) -> Risk | None:
        """The exact risk, if it takes no more than `most` predictions, and they fit the time."""
        fitted, trees = self.fitted, self._trees
        if isinstance(fitted, FittedEmpirical):
            if decision is None:
                return GlobalEmpiricalRisk(self._tally)
            return LocalEmpiricalRisk(fitted, self.predictions, decision)
        if not isinstance(fitted, Interventional):
            return None
        if isinstance(fitted, FittedProduct) and trees and (trees.n_trees == 1 or self.orthogonal):
            if decision is None:
                return self._global_tree_risk
            return LocalTreeRisk(trees, self._layout, decision)
        lattice = self._lattice
        if lattice is not None and decision is not None:
            lattice = lattice.including(self._coded(decision).row)
        if lattice is not None and lattice.size > most:
            lattice = None
        pairs = min(most, _MAX_PAIRS, _MAX_HELD // self._width)
        pairs = pairs if lattice is None else lattice.size // 20
        paired = self._all_pairs(decision, pairs, deadline)
        if paired is None and lattice is not None:
            with suppress(TimeLimitError):
                labels = lattice.labels(self._predict_drawn, self.pace, deadline.share(0.5))
                return lattice_risk(
                    lattice, labels, self._drawn, decision and self._coded(decision)
                )
        return paired

    def sampled(
        self, decision: Decision | None, rng: np.random.Generator, deadline: Deadline
    ) -> Risk:
        """The risk on one sample, to steer a search."""
        compiled = self._trees is not None
        count = min(16_384, _MAX_HELD // self._width) if compiled else _BATCH_HELD // self._width
        count = min(max(count, 2048), 16_384 if compiled else 8192)

        def draw() -> Trials:
            return self._trials(decision, rng, self._fitting(count, deadline))

        return SampledRisk(draw, len(self.fitted.features))

    def fresh(self, decision: Decision | None, rng: np.random.Generator) -> Fresh:
        batch = min(16_384, max(256, _BATCH_HELD // self._width))
        draw = partial(self._trials, decision, rng)
        return Fresh(draw, batch, self._trial_pace, drawing=int(decision is None))

    def _fitting(self, count: int, deadline: Deadline) -> int:
        """As many of these trials as a search has the time to try each of its sets on."""
        return self._trial_pace.fitting(count, deadline.renewed(), _SET_SHARE)

    @cached_property
    def _trial_pace(self) -> Pace:
        """Trials take longer than predictions where a user's sampler draws them."""

        def run(count: int) -> None:
            rng = np.random.default_rng(0)
            self._trials(anything, rng, count).changed(frozenset())

        anything = Decision(self.example, 0, other_than(0))
        return Pace(run)

    def _trials(self, decision: Decision | None, rng: np.random.Generator, count: int) -> Trials:
        if not isinstance(self.fitted, Interventional):
            rows = self.fitted.draw(count, rng) if decision is None else _copies(decision, count)
            seed = int(rng.integers(2**62))
            return RedrawnTrials(self._predict, self.pace, self.fitted, rows, seed, decision)
        fitted = self._drawn
        rows = (
            fitted.draw(count, rng) if decision is None else _copies(self._coded(decision), count)
        )
        return self._spliced(rows, fitted.background_rows(count, rng), decision)

    def _all_pairs(self, decision: Decision | None, most: int, deadline: Deadline) -> Risk | None:
        fitted = self._drawn
        if not isinstance(fitted, FittedMarginal):
            return None
        rows = fitted.data if decision is None else self._coded(decision).row[None]
        count = len(rows) * len(fitted.background)
        if count > most or self._fitting(count, deadline) < count:
            return None
        donors = np.tile(fitted.background, (len(rows), 1))
        splice = partial(self._spliced, rows.repeat(len(fitted.background), 0), donors, decision)
        return TrialRisk(splice, affordable=max(16, min(1024, _BATCH_HELD // len(donors))))

    def _spliced(self, rows: Floats, donors: Floats, decision: Decision | None) -> Trials:
        if self._trees:
            return TreeTrials(
                self._forest, self._trees.vote, rows, donors, decision, self.n_threads
            )
        return SplicedTrials(self._predict, self.pace, self.fitted.features, rows, donors, decision)

    def _predict(self, rows: Floats) -> Ints:
        return self.form.predict(rows, self.n_threads)

    def _predict_drawn(self, rows: Floats) -> Ints:
        return self._predict(cell_values(rows, self._trees.grid) if self._trees else rows)

    def _coded(self, decision: Decision) -> Decision:
        """With its row coded as `_drawn` codes them."""
        if not self._trees:
            return decision
        return decision._replace(row=self._trees.grid.cells(decision.row[None])[0].astype(float))

    @cached_property
    def _trees(self) -> Trees | None:
        """The model, if its kernels apply."""
        splicing = isinstance(self.fitted, Interventional)
        return self.form if splicing and isinstance(self.form, Trees) else None

    @cached_property
    def _drawn(self) -> Interventional:
        """The fitted, in cells if the model is made of trees."""
        assert isinstance(self.fitted, Interventional)
        return in_cells(self.fitted, self._trees.grid) if self._trees else self.fitted

    @cached_property
    def _width(self) -> int:
        return len(self.fitted.features.of_column) + (self._trees.n_trees if self._trees else 0)

    @cached_property
    def _supports(self) -> list[Floats | None]:
        return supports(self._drawn)

    @cached_property
    def _lattice(self) -> Lattice | None:
        finite = [values for values in self._supports if values is not None]
        lattice = Lattice(self.fitted.features, finite)
        small = len(finite) == len(self._supports) and lattice.size <= MAX_ENUMERATED
        return lattice if small else None

    @cached_property
    def _forest(self) -> Forest:
        assert self._trees is not None
        return Forest.of(self._trees, self.fitted.features)

    @cached_property
    def _layout(self) -> Layout:
        assert self._trees is not None
        assert isinstance(self._drawn, FittedProduct)
        return lay_out(self._trees.nodes, self._drawn)

    @cached_property
    def _global_tree_risk(self) -> Risk:
        assert self._trees is not None
        return GlobalTreeRisk(self._trees, self._layout, self.n_threads)

    @cached_property
    def _tally(self) -> Tally:
        assert isinstance(self.fitted, FittedEmpirical)
        return Tally.of(self.fitted, self.predictions)


def _copies(decision: Decision, count: int) -> Floats:
    return np.tile(decision.row, (count, 1))

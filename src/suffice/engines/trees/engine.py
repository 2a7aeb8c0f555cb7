"""The engine of trees and their ensembles."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from suffice.context.context import Context
from suffice.context.split_view import SplitView
from suffice.distributions.product import FittedProduct
from suffice.engines.base import BoxOracle, Case, Fall, FormEngine, GlobalSearch
from suffice.engines.constraints.oracle import ConstrainedOracle, Inputs
from suffice.engines.constraints.relations import Relations, inputs_of, tied_columns
from suffice.engines.steps import Steps
from suffice.engines.trees.conflicts import Conflicts, path_of
from suffice.engines.trees.every_row import ConstrainedGlobalTrees, GlobalTrees
from suffice.engines.trees.monotonicity import Differences
from suffice.engines.trees.oracle import EnsembleOracle
from suffice.engines.trees.pairs import differing_pair, pinned
from suffice.engines.trees.spreads import may_change
from suffice.engines.trees.sweep import sweep
from suffice.errors import TimeLimitError, UnsupportedError
from suffice.models.outcome import Outcome
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.readers.impurity import impurity_decreases
from suffice.readers.nesting import unbanded
from suffice.results.proof import Certificate
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.table import Schema
from suffice.schema.valueset import Box
from suffice.search import Subset
from suffice.search.oracle import FamilyOracle
from suffice.values.paths import PathRegions, Paths

_ROWS_SEEN = 512
_BEYOND = 1 + 2e-5
"""A proof goes a little past its limit, so that the replay has less to rule out."""


class TreeEngine(FormEngine):
    """Most of its shortcuts need trees that test the features themselves, and no derived column."""

    outruns_enumeration = stepwise = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.trees = cast(Trees, context.form.on_inputs)
        """Over the model's own columns."""
        self.has_splits = self.trees is context.form
        self.has_one_path = self.trees.n_trees == 1
        self._conflicts: Recent[Conflicts] = Recent(4)
        self._paths: Recent[Paths] = Recent(3)

    def build(self, schema: Schema, rows: Floats) -> BoxOracle:
        return EnsembleOracle(self.trees, schema, rows)

    def restricted(self, oracle: BoxOracle, domain: Domain) -> BoxOracle:
        return _restricted(oracle, self.trees, domain)

    def differing_pair(self, free: Subset, deadline: Deadline) -> Floats | None:
        domain, near = self.context.domain, self.context.data[0]
        oracle = self.box_oracle(domain, deadline)
        return differing_pair(oracle, self.trees, domain, free, near, deadline)

    def global_search(self, deadline: Deadline) -> GlobalSearch | None:
        domain, data, seed = self.context.domain, self.context.data, self.context.random_state
        if domain.is_product:
            return GlobalTrees(self.trees, self.oracle(domain, deadline), domain, data, seed)
        if domain.enumerable:
            return None
        oracle = _ConstrainedTrees(self.box_oracle(domain, deadline), self.trees, domain)
        return ConstrainedGlobalTrees(self.trees, oracle, domain, data, seed)

    def falls(self, column: int, margins: Floats, deadline: Deadline) -> Iterator[Fall]:
        return falls_of(self.context, self.trees, column, margins, deadline)

    def widened(self, case: Case, kept: Subset, deadline: Deadline) -> Box | None:
        if not case.domain.is_box:
            return None
        return self.box_oracle(case.domain, deadline).at(case).widened(kept, deadline)

    def sweep(self, rows: Floats, column: int, values: Floats, deadline: Deadline) -> Steps:
        if not self.has_splits:
            return super().sweep(rows, column, values, deadline)
        deadline.overtime.check()
        return sweep(self.trees, rows, column, values)

    def may_change(self, rows: Floats, free: Bools) -> Bools:
        if not self.has_splits:
            return super().may_change(rows, free)
        return may_change(self.trees, rows, free)

    def column_uses(self) -> Ints:
        if not self.has_splits:
            return super().column_uses()
        column = self.trees.splits.column
        return np.bincount(column[column != LEAF], minlength=self.trees.n_columns)

    def paths(self, view: SplitView | None) -> Paths | None:
        if view is not None:
            return self._paths.get(view, lambda: self._test_paths(view))
        tree, fitted = self.trees, self.context.fitted
        if not self.context.is_single_tree or not isinstance(fitted, FittedProduct):
            return None

        def by_feature() -> Paths:
            return Paths.of(tree, PathRegions.of_features(tree.nodes, fitted.in_cells(tree.grid)))

        return self._paths.get(None, by_feature)

    def path_oracle(self, case: Case, view: SplitView | None) -> FamilyOracle:
        tree = self._feature_conflicts(case.domain) if view is None else self._test_conflicts(view)
        return FamilyOracle(tree.n_units, tree.minimal(case.row, case.outcome))

    def path_units(self, case: Case, view: SplitView | None) -> Subset:
        """A test of a derived column counts for the features that it is derived from."""
        if view is not None:
            return self._test_conflicts(view).path(case.row)
        domain = case.domain
        path = path_of(self.trees, domain.schema.model_rows(case.row[None])[0])
        positions, owners = inputs_of(domain.schema).tolist(), domain.features.of_column
        tested = (positions[column] for column in self.trees.splits.column[path])
        sources = Relations.of(domain).sources(tested)
        return frozenset(int(owners[column]) for column in sources if column < len(owners))

    def split_gains(self) -> tuple[Ints, Floats]:
        if not self.has_splits:
            raise UnsupportedError(
                "The weights 'importance' belong to the columns that the trees test, and some of "
                "those are derived, and no features. Use 'shap', 'banzhaf' or 'lime'."
            )
        return self.trees.splits.column, self._impurity_decreases

    def _feature_conflicts(self, domain: Domain) -> Conflicts:
        if domain is not self.context.domain:
            return Conflicts.of_features(self.trees, domain)
        return self._conflicts.get(None, lambda: Conflicts.of_features(self.trees, domain))

    def _test_conflicts(self, view: SplitView) -> Conflicts:
        return self._conflicts.get(
            view,
            lambda: Conflicts.of_tests(view.source, view.test_of_node, view.trees, len(view.tests)),
        )

    def _test_paths(self, view: SplitView) -> Paths:
        columns = np.asfortranarray(self.context.data)
        shares = [test.passing.has_each(columns[:, test.column]).mean() for test in view.tests]
        return Paths.of(view.source, PathRegions.of_tests(view.test_of_node, np.array(shares)))

    @cached_property
    def _impurity_decreases(self) -> Floats:
        context = self.context
        model = unbanded(context.model)
        return impurity_decreases(model, self.trees, context.data, context.predictions)


def falls_of(
    context: Context, trees: Trees, column: int, margins: Floats, deadline: Deadline
) -> Iterator[Fall]:
    """`Engine.falls` for some trees over the model's own columns."""
    domain, sample = context.domain, context.data[:_ROWS_SEEN]
    if column not in (positions := inputs_of(domain.schema).tolist()):
        return
    read, values = positions.index(column), domain.box[column]
    ends = _cell_ends(domain, trees, column, read)
    ends = np.unique(ends[values.has_each(ends)])
    # The value at hand stands for all of its cell, so no constraint may turn on it.
    held = replace(domain, constraints=()) if column in tied_columns(domain) else domain

    def falling(ensembles: Iterable[Trees], low: float) -> Iterator[Floats]:
        box = pinned(domain.box, np.full(len(domain.box), low), [column])
        for difference in ensembles:
            deadline.check()
            rows = domain.schema.model_rows(sample)
            relaxed = EnsembleOracle(difference, domain.schema.of_model, rows)
            oracle = _restricted(relaxed, difference, held)
            if (row := oracle.find(box, Outcome(1), sample[0], deadline)) is None:
                return
            yield row[None]

    for weights in margins:
        for low, high, ensembles in Differences(trees, read, weights).doubtful(ends):
            yield Fall(low, high, falling(ensembles, low))


def _cell_ends(domain: Domain, trees: Trees, column: int, read: int) -> Floats:
    """The values beside each threshold on the input `read`, and the ends of the domain."""
    tops = trees.breakpoints(read)
    source, ends = domain.schema.columns[column], np.ravel(domain.box[column].spans)
    return np.concatenate([source.floor(tops), source.ceil(np.nextafter(tops, np.inf)), ends])


def _restricted(oracle: BoxOracle, trees: Trees, domain: Domain) -> BoxOracle:
    return oracle if domain.is_box else _ConstrainedTrees(oracle, trees, domain)


class _ConstrainedTrees(ConstrainedOracle):
    def __init__(self, oracle: BoxOracle, trees: Trees, domain: Domain) -> None:
        """`oracle` and `trees` take the model's own columns."""
        inputs = Inputs(inputs_of(domain.schema).tolist(), trees.predict, trees.grid.tops)
        super().__init__(oracle, inputs, Relations.of(domain))


class Prover:
    """For the checker: a row of the outcome, a proof to replay that there is none, or else None.

    `within` is a distance and a limit on it.
    """

    def __init__(self) -> None:
        self._oracles: Recent[EnsembleOracle] = Recent(1)

    def __call__(
        self,
        trees: Trees,
        region: Domain,
        outcome: Outcome,
        within: tuple[Distance, float] | None,
        near: Floats,
        deadline: Deadline,
    ) -> Certificate | Floats | None:
        schema = region.schema
        oracle = self._oracles.get(
            (trees, schema.columns), lambda: EnsembleOracle(trees, schema, near[None])
        )
        free = np.zeros(len(near))
        distance, limit = within or (Distance(near, free, free, free, np.arange(len(near))), 1.0)
        with suppress(TimeLimitError):
            if within is None:
                row = oracle.find(region.box, outcome, near, deadline)
            else:
                row = oracle.closest(region.box, outcome, distance, limit, deadline).row
            if row is not None:
                return row
            priced = within is not None
            return oracle.certificate(
                region.box, outcome, distance, limit * _BEYOND, priced, deadline
            )
        return None

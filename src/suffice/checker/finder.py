"""Finds rows of given classes in given regions, or proves that there are none."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from suffice.checker.encoding import Encoding, differs
from suffice.checker.enumeration import ProductGrid
from suffice.checker.failures import UncheckedError
from suffice.checker.instance import GUESSES, Instance, Members
from suffice.checker.methods import methods_for
from suffice.checker.program import MixedProgram
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.domain import MAX_ENUMERATED, Domain

_CLEAR_MARGIN = 1e-4
_FINE_TOLERANCE = 1e-9
_GRIDS_KEPT = 16


class WantedRow(NamedTuple):
    """A row in `region` that meets `outcome`."""

    region: Domain
    outcome: Outcome


class Budget(NamedTuple):
    """The features on which a row differs from the reference must cost less than `limit`."""

    costs: Floats
    limit: float


class RowFinder:
    def __init__(self, instance: Instance) -> None:
        self._instance, self._deadline = instance, instance.deadline
        self._methods = methods_for(instance.form)
        self._labelled: dict[object, tuple[ProductGrid, Ints]] = {}

    def find(
        self,
        wanted: Sequence[WantedRow],
        shared: Members = frozenset(),
        budget: Budget | None = None,
    ) -> Floats | None:
        """A row for each of `wanted`, all alike on `shared`, where their regions must agree."""
        if any(0 in one.region.sizes for one in wanted):
            return None
        if all(self._enumerates(one.region) for one in wanted):
            return self._enumerate(wanted, shared, budget)
        guessed = None if budget else self._guess(wanted, shared)
        if guessed is not None:
            return guessed
        try:
            return self._solve(MixedProgram(self._deadline), wanted, shared, budget)
        except UncheckedError:
            if budget is not None and (budget.costs != 1).any():
                raise  # At a finer tolerance, HiGHS can misjudge the digits of a limit on cost.
        # Conditions are widened until the classes all but tie, so it pays to look closer.
        return self._solve(MixedProgram(self._deadline, _FINE_TOLERANCE), wanted, shared, budget)

    def classes(self, region: Domain) -> list[int]:
        """The classes that can occur. A plain function tells them only by predicting them."""
        if self._enumerates(region):
            return sorted(set(self._grid(region)[1].tolist()))
        return list(range(self._encoding(MixedProgram(self._deadline), None).n_classes))

    def _enumerates(self, region: Domain) -> bool:
        return math.prod(map(float, region.sizes)) <= self._methods.most_enumerated

    def _grid(self, region: Domain) -> tuple[ProductGrid, Ints]:
        key = (region.box, *(rows.tobytes() for rows in region.combinations.values()))
        if key not in self._labelled:
            if len(self._labelled) >= _GRIDS_KEPT:
                self._labelled.popitem()
            grid = ProductGrid(region.features, [*map(region.values, range(len(region.features)))])
            self._labelled[key] = grid, grid.labels(self._instance.predict, self._deadline)
        return self._labelled[key]

    def _enumerate(
        self, wanted: Sequence[WantedRow], shared: Members, budget: Budget | None
    ) -> Floats | None:
        self._deadline.check()
        tables = []
        for one in wanted:
            grid, labels = self._grid(one.region)
            met = one.outcome.met(labels)
            if budget is not None:
                met &= self._spent(one.region, budget.costs) < budget.limit
            lines = grid.lines(shared)
            tables.append((grid, lines, met[lines]))
        possible = np.all([met.any(axis=1) for _, _, met in tables], axis=0)
        if not possible.any():
            return None
        line = possible.argmax()
        return np.vstack([grid.rows(lines[line, met[line]][:1]) for grid, lines, met in tables])

    def _spent(self, region: Domain, costs: Floats) -> Floats:
        """For each point of the region's grid, the cost of the features that it changes."""
        spent = np.zeros(1)
        for feature, columns in enumerate(region.features.columns):
            changed = differs(region.values(feature), self._instance.reference[list(columns)])
            spent = np.add.outer(spent, costs[feature] * changed.any(axis=1)).ravel()
        return spent

    def _guess(self, wanted: Sequence[WantedRow], shared: Members) -> Floats | None:
        """Where such rows abound, rows of the data moved into the regions soon hit on some."""
        self._deadline.check()
        rng, columns = np.random.default_rng(0), wanted[0].region.features.columns_of(shared)
        tables = [self._moved_into(one.region, rng) for one in wanted]
        hits = np.ones(GUESSES, dtype=np.bool_)
        for one, rows in zip(wanted, tables, strict=True):
            rows[:, columns] = tables[0][:, columns]
            hits &= one.outcome.met(self._instance.form.predict(rows))
        if not hits.any():
            return None
        found = np.array([rows[hits.argmax()] for rows in tables])
        return None if self._misclassified(wanted, found) else found

    def _moved_into(self, region: Domain, rng: np.random.Generator) -> Floats:
        rows = self._instance.data[rng.integers(len(self._instance.data), size=GUESSES)]
        for feature, (column, *others) in enumerate(region.features.columns):
            if others:
                rows[:, [column, *others]] = rng.choice(region.values(feature), GUESSES)
                continue
            values = region.box[column]
            outside = ~values.has_each(rows[:, column])
            ends = np.append(np.ravel(values.spans), np.nan)[: None if values.missing else -1]
            gaps = np.nan_to_num(np.abs(rows[outside, column, None] - ends), nan=np.inf)
            rows[outside, column] = ends[gaps.argmin(axis=1)]
        return rows

    def _solve(
        self,
        program: MixedProgram,
        wanted: Sequence[WantedRow],
        shared: Members,
        budget: Budget | None,
    ) -> Floats | None:
        encoding, features = self._encoding(program, budget), wanted[0].region.features
        common = {feature: encoding.unknown(wanted[0].region, feature) for feature in shared}
        copies, no_good_cuts = [], []
        for one in wanted:
            self._deadline.check()
            copies.append(
                [common.get(f) or encoding.unknown(one.region, f) for f in range(len(features))]
            )
            classes = one.outcome.classes(encoding.n_classes)
            no_good_cuts.append(encoding.classify(copies[-1], classes))
        if budget is not None:
            program.require_cheaper([unknown.changed for unknown in copies[0]], *budget)
        order = np.argsort(np.concatenate(features.columns))
        while True:
            solution = program.minimise({encoding.least_margin: -1.0}, -_CLEAR_MARGIN)
            if solution is None:
                return None
            rows = np.array(
                [np.concatenate([u.value(solution) for u in copy])[order] for copy in copies]
            )
            wrong = self._misclassified(wanted, rows)
            if not wrong:
                return rows
            no_good_cuts[wrong[0]](solution)

    def _encoding(self, program: MixedProgram, budget: Budget | None) -> Encoding[Any]:
        if self._methods.encoding is None:
            raise UncheckedError(
                f"The model is a black box, and the domain has over {MAX_ENUMERATED:,} points."
            )
        return self._methods.encoding(program, self._instance, count_changes=budget is not None)

    def _misclassified(self, wanted: Sequence[WantedRow], rows: Floats) -> list[int]:
        labels = self._instance.predict(rows)
        return [index for index, one in enumerate(wanted) if not one.outcome.met(labels[index])]

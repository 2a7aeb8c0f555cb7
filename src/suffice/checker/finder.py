"""Finds rows of given classes in given regions, or proves that there are none."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from suffice.checker.encoding import Encoding, differs
from suffice.checker.enumeration import Lattice
from suffice.checker.networks import NetworkEncoding
from suffice.checker.outcomes import UncheckedError
from suffice.checker.program import Program
from suffice.checker.trees import TreesEncoding
from suffice.models.form import Form
from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import MAX_ENUMERATED, Domain

Members: TypeAlias = frozenset[int]

FEW_POINTS = 20_000
"""Up to here, enumerating is quicker than a program for trees."""
GUESSES = 500
_CLEAR_LEAD = 1e-4
_FINE_TOLERANCE = 1e-9
_LATTICES_KEPT = 16


class Wanted(NamedTuple):
    """A row in `region` whose class is `label` or, unless `equal`, is any other."""

    region: Domain
    label: int
    equal: bool

    def met(self, labels: Ints) -> Bools:
        return np.asarray((labels == self.label) == self.equal)


class Budget(NamedTuple):
    """The features on which a row differs from the anchor must cost less than `limit`."""

    costs: Floats
    limit: float


@dataclass(frozen=True, eq=False)
class Finder:
    form: Form
    judge: Callable[[Floats], Ints]
    """The model's own `predict`, which has the last word on every row that is returned."""
    anchor: Floats
    """The row whose values are preferred."""
    data: Floats
    deadline: Deadline
    _labelled: dict[object, tuple[Lattice, Ints]] = field(default_factory=dict)

    def find(
        self, wanted: Sequence[Wanted], shared: Members = frozenset(), budget: Budget | None = None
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
            return self._solve(Program(self.deadline), wanted, shared, budget)
        except UncheckedError:
            if budget is not None and (budget.costs != 1).any():
                raise  # At a finer tolerance, HiGHS can misjudge the digits of a limit on cost.
        # Conditions are widened until the classes all but tie, so it pays to look closer.
        return self._solve(Program(self.deadline, _FINE_TOLERANCE), wanted, shared, budget)

    def classes(self, region: Domain) -> list[int]:
        """The classes that can occur. A plain function tells them only by predicting them."""
        if self._enumerates(region):
            return sorted(set(self._lattice(region)[1].tolist()))
        return list(range(self._readable.n_classes))

    @property
    def _readable(self) -> Trees | Network:
        if not isinstance(self.form, (Trees, Network)):
            raise UncheckedError(
                f"The model is a black box, and the domain has over {MAX_ENUMERATED:,} points."
            )
        return self.form

    def _enumerates(self, region: Domain) -> bool:
        most = FEW_POINTS if isinstance(self.form, Trees) else MAX_ENUMERATED
        return math.prod(map(float, region.sizes)) <= most

    def _lattice(self, region: Domain) -> tuple[Lattice, Ints]:
        key = (region.box, *(rows.tobytes() for rows in region.combinations.values()))
        if key not in self._labelled:
            if len(self._labelled) >= _LATTICES_KEPT:
                self._labelled.popitem()
            lattice = Lattice(region.features, _all_values(region))
            self._labelled[key] = lattice, lattice.labels(self.judge, self.deadline)
        return self._labelled[key]

    def _enumerate(
        self, wanted: Sequence[Wanted], shared: Members, budget: Budget | None
    ) -> Floats | None:
        self.deadline.check()
        tables = []
        for one in wanted:
            lattice, labels = self._lattice(one.region)
            met = one.met(labels)
            if budget is not None:
                met &= lattice.total(self._charges(one.region, budget.costs)) < budget.limit
            lines = lattice.lines(shared)
            tables.append((lattice, lines, met[lines]))
        possible = np.all([met.any(axis=1) for _, _, met in tables], axis=0)
        if not possible.any():
            return None
        line = possible.argmax()
        return np.vstack([grid.rows(lines[line, met[line]][:1]) for grid, lines, met in tables])

    def _charges(self, region: Domain, costs: Floats) -> list[Floats]:
        """For each value of each feature, what it costs to take it."""
        return [
            cost * differs(values, self.anchor[list(columns)]).any(axis=1)
            for cost, values, columns in zip(
                costs, _all_values(region), region.features.columns, strict=True
            )
        ]

    def _guess(self, wanted: Sequence[Wanted], shared: Members) -> Floats | None:
        """Where such rows abound, rows of the data moved into the regions soon hit on some."""
        self.deadline.check()
        rng, columns = np.random.default_rng(0), wanted[0].region.features.columns_of(shared)
        tables = [self._moved_into(one.region, rng) for one in wanted]
        hits = np.ones(GUESSES, dtype=np.bool_)
        for one, rows in zip(wanted, tables, strict=True):
            rows[:, columns] = tables[0][:, columns]
            hits &= one.met(self.form.predict(rows))
        if not hits.any():
            return None
        found = np.array([rows[hits.argmax()] for rows in tables])
        return None if self._misjudged(wanted, found) else found

    def _moved_into(self, region: Domain, rng: np.random.Generator) -> Floats:
        rows = self.data[rng.integers(len(self.data), size=GUESSES)]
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
        self, program: Program, wanted: Sequence[Wanted], shared: Members, budget: Budget | None
    ) -> Floats | None:
        encoding, features = self._encoding(program, budget), wanted[0].region.features
        common = {feature: encoding.unknown(wanted[0].region, feature) for feature in shared}
        copies, rule_outs = [], []
        for one in wanted:
            self.deadline.check()
            copies.append(
                [common.get(f) or encoding.unknown(one.region, f) for f in range(len(features))]
            )
            classes = np.flatnonzero(one.met(np.arange(self._readable.n_classes))).tolist()
            rule_outs.append(encoding.classify(copies[-1], classes))
        if budget is not None:
            program.require_cheaper([unknown.changed for unknown in copies[0]], *budget)
        order = np.argsort(np.concatenate(features.columns))
        while True:
            solution = program.minimise({encoding.lead: -1.0}, -_CLEAR_LEAD)
            if solution is None:
                return None
            rows = np.array(
                [np.concatenate([u.value(solution) for u in copy])[order] for copy in copies]
            )
            wrong = self._misjudged(wanted, rows)
            if not wrong:
                return rows
            rule_outs[wrong[0]](solution)

    def _encoding(self, program: Program, budget: Budget | None) -> Encoding[Any]:
        form = self._readable
        if isinstance(form, Trees):
            return TreesEncoding(program, form, self.anchor, self.data)
        return NetworkEncoding(program, form, self.anchor, count_changes=budget is not None)

    def _misjudged(self, wanted: Sequence[Wanted], rows: Floats) -> list[int]:
        labels = self.judge(rows)
        return [index for index, one in enumerate(wanted) if not one.met(labels[index])]


def _all_values(region: Domain) -> list[Floats]:
    return [region.values(feature) for feature in range(len(region.features))]

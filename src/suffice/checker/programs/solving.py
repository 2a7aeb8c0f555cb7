"""Finds wanted rows with a program, by counterexample-guided refinement.

The program is a relaxation, so no solution proves that there are no such rows. A solution is put to
the model itself. If it is spurious, it is cut off or its cells are refined, and the solver goes on.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from suffice.checker.failures import UncheckedError
from suffice.checker.instance import (
    GUESSES,
    Budget,
    Instance,
    Members,
    Radius,
    WantedRow,
    labels_of,
)
from suffice.checker.programs.constraints import Assumed, Intervals, Partition, Relaxation
from suffice.checker.programs.encoding import Encoding, Unknown
from suffice.checker.programs.program import (
    ONE,
    Cells,
    Linear,
    MixedProgram,
    Quantity,
    borders,
    combined,
    evaluated,
    minus,
    summed,
)
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.formulas import ValueOf
from suffice.schema.steps import snapped
from suffice.schema.valueset import ValueSet

_CLEAR_MARGIN = 1e-4
_MOST_REFINEMENTS = 40
_OVERSHOOT = 1 + 2e-5
"""The solver may exceed a radius by its tolerance."""


class _Copy(NamedTuple):
    """One of the wanted rows, in the program."""

    unknowns: list[Unknown]
    relaxation: Relaxation
    cut_off: Callable[[Floats], None]


class ProgramSearch:
    """The arguments are those of `RowFinder.find`."""

    def __init__(
        self,
        instance: Instance,
        encoding: type[Encoding[Any]],
        wanted: Sequence[WantedRow],
        shared: Members,
        budget: Budget | None,
        radius: Radius | None,
    ) -> None:
        self._instance, self._encoding, self._wanted = instance, encoding, wanted
        self._budget, self._radius, domain = budget, radius, wanted[0].region
        self._extended = extended = instance.extended(domain.schema)
        self._partition = Partition(domain, np.vstack([extended.data, extended.reference]))
        self._regions = [extended_region(one.region) for one in wanted]
        self._shared = _with_derived(shared, domain)
        self._impossible: list[tuple[int, Assumed]] = []
        self._quantities: dict[Cells, Quantity] = {}

    def run(self, tolerance: float) -> Floats | None:
        """The rows, or None if it is proved that there are none."""
        if any(one.or_absent for one in self._wanted):
            raise UncheckedError(
                "Under constraints on these features, this is checked only on a small domain."
            )
        if any(Intervals(one.region).is_empty for one in self._wanted):
            return None
        for _ in range(_MOST_REFINEMENTS):
            program = MixedProgram(self._instance.deadline, tolerance)
            encoding, copies = self._write(program)
            while True:
                solution = program.minimise({encoding.least_margin: -1.0}, -_CLEAR_MARGIN)
                if solution is None:
                    return None
                rows = np.array([self._row(copy, solution) for copy in copies])
                if (found := self._confirmed(copies, rows, solution)) is not None:
                    return found
                if not (encoding.refine(solution) or self._cut_off(copies, rows, solution)):
                    break
            if not sum(copy.relaxation.refine(solution) for copy in copies):
                break
        raise UncheckedError(
            "A row all but refutes it, and the solver cannot settle so fine a gap."
        )

    def _write(self, program: MixedProgram) -> tuple[Encoding[Any], list[_Copy]]:
        counts = self._budget is not None or self._radius is not None
        encoding, copies = self._encoding(program, self._extended, count_changes=counts), []
        common = {f: self._unknown(encoding, self._regions[0], f) for f in self._shared}
        for one, region in zip(self._wanted, self._regions, strict=True):
            self._instance.deadline.check()
            features = range(len(region.features))
            unknowns = [common.get(f) or self._unknown(encoding, region, f) for f in features]
            cut_off = encoding.classify(unknowns, one.outcome.classes(encoding.n_classes))
            cells = {at: each for unknown in unknowns for at, each in unknown.cells.items()}
            relaxation = Relaxation(program, one.region, self._partition, cells, self._quantities)
            copies.append(_Copy(unknowns, relaxation, cut_off))
        for index, impossible in self._impossible:
            copies[index].relaxation.forbid(impossible)
        if self._budget is not None:
            own = copies[0].unknowns[: len(self._budget.costs)]
            program.require_cheaper([unknown.changed for unknown in own], *self._budget)
        if self._radius is not None:
            self._require_near(program, copies[0].relaxation, self._radius)
        return encoding, copies

    def _unknown(self, encoding: Encoding[Any], region: Domain, feature: int) -> Any:
        column = region.features.columns[feature][0]
        cuts = self._partition.cuts(ValueOf(column)).tolist()
        if column in self._partition.related or self._radius is not None:
            own = ValueSet.point(float(self._extended.reference[column]))
            cuts += [*borders(own), *borders(region.box[column])]
        return encoding.unknown(region, feature, np.unique(cuts))

    def _require_near(self, program: MixedProgram, relaxation: Relaxation, radius: Radius) -> None:
        """A column costs at least the nearest value of its cell; exactly, if its value matters."""
        distance, terms = radius.distance, list[Linear]()
        for at, own in enumerate(distance.row.tolist()):
            cells = relaxation.cells[ValueOf(at)]
            rows = np.tile(distance.row, (len(cells.ends), 1))
            rows[:, at] = _nearest(own, *cells.ends.T)
            least = cells.choice.among(np.minimum(distance.terms(rows)[:, at] / radius.limit, 2.0))
            matters = at in self._partition.related or not cells.flat
            if not (matters and distance.slope[at] and np.isfinite(own)):
                terms.append(least)
                continue
            term = {program.variable(): 1.0}
            moved = minus(relaxation.number(ValueOf(at)).value, {ONE: own})
            program.require(minus(term, least), low=0.0)
            for factor in np.array([1, -1]) * distance.slope[at] / radius.limit:
                program.require(combined([(1.0, term), (float(factor), moved)]), low=0.0)
            terms.append(term)
        program.require(summed(*terms), high=1.0)

    def _row(self, copy: _Copy, solution: Floats) -> Floats:
        """The extended row that the model's part of the solution stands for."""
        order = np.argsort(np.concatenate(self._regions[0].features.columns))
        return np.asarray(np.concatenate([u.value(solution) for u in copy.unknowns])[order])

    def _confirmed(self, copies: list[_Copy], rows: Floats, solution: Floats) -> Floats | None:
        """Rows in the solution's cells that the model itself confirms to be as wanted."""
        plain = self._wanted[0].region.is_product and self._radius is None
        tables = rows[:, None] if plain else self._variations(copies, rows, solution)
        tables = tables[..., : len(self._wanted[0].region.box)]
        hits = np.ones(tables.shape[1], dtype=np.bool_)
        if (radius := self._radius) is not None:
            hits = radius.distance.terms(tables[0]).sum(axis=1) <= radius.limit * _OVERSHOOT
        for one, table in zip(self._wanted, tables, strict=True):
            if hits.any():
                hits[hits] = one.met(labels_of(self._instance, one.region, table[hits]))
        return np.asarray(tables[:, hits.argmax()]) if hits.any() else None

    def _variations(self, copies: list[_Copy], rows: Floats, solution: Floats) -> Floats:
        """A solution tends to sit on an edge, so rows around it are tried too, at many scales."""
        rng, drawn = np.random.default_rng(0), dict[Cells, Floats]()
        tables = np.repeat(rows[:, None], GUESSES, axis=1)
        scales = np.append([0.0, 0.0], np.geomspace(1e-10, 1e3, GUESSES - 2))
        for copy, table in zip(copies, tables, strict=True):
            for at, column in enumerate(self._wanted[0].region.schema.columns):
                cells = copy.relaxation.cells[ValueOf(at)]
                low, high = cells.chosen(solution)
                if cells in self._quantities and low < high:
                    if cells not in drawn:
                        number = self._quantities[cells]
                        noise = rng.normal(size=GUESSES) * rng.integers(2, size=GUESSES)
                        values = evaluated(number.value, solution) + number.size * scales * noise
                        values = np.clip(values, low, high)
                        drawn[cells] = snapped(column, values)
                    table[1:, at] = drawn[cells][1:]
                elif self._radius is not None and low < high:
                    table[1:, at] = _nearest(self._radius.distance.row[at], low, high)
        return tables

    def _cut_off(self, copies: list[_Copy], rows: Floats, solution: Floats) -> bool:
        """Cut the solution off, if its cells hold no wanted rows. Returns whether it did."""
        if self._wanted[0].region.is_product:
            labels = self._instance.predict(rows)
        else:
            for index, copy in enumerate(copies):
                if (impossible := copy.relaxation.impossible(solution)) is not None:
                    copy.relaxation.forbid(impossible)
                    self._impossible.append((index, impossible))
                    return True
            if not all(c.flat for copy in copies for u in copy.unknowns for c in u.cells.values()):
                return False  # The class varies within the cells, so only finer ones can tell.
            labels = self._extended.form.predict(self._extended.model_rows(rows))
        for one, copy, label in zip(self._wanted, copies, labels, strict=True):
            if not one.outcome.met(label):
                copy.cut_off(solution)
                return True
        return False


def _nearest(own: float, low: Any, high: Any) -> Floats:
    """The value in a range that is nearest to `own`. All are equally far from a missing one."""
    return np.asarray(low if np.isnan(own) else np.clip(own, low, high))


def extended_region(region: Domain) -> Domain:
    """The region as a product, with each derived column as one more feature."""
    schema, features = region.schema, region.features
    if schema.derivation is None:
        return region
    added = range(len(region.box), len(schema.extended_columns))
    schema = replace(schema, columns=schema.extended_columns, derivation=None)
    names = (*features.names, *schema.names[added.start :])
    features = Features(names, names, (*features.columns, *((at,) for at in added)))
    box = (*region.box, *Intervals(region).box[added.start :])
    return Domain(schema, features, box, region.combinations)


def _with_derived(shared: Members, domain: Domain) -> Members:
    """Rows that agree on all the sources of a derived column agree on that column too."""
    derivation, width = domain.schema.derivation, len(domain.box)
    if derivation is None:
        return shared
    columns = frozenset(domain.features.columns_of(shared))
    added = range(len(derivation.derived))
    alike = [i for i in added if derivation.sources(width + i, width) <= columns]
    return shared.union(len(domain.features) + i for i in alike if shared)

"""Finds rows of given classes in given regions, or proves that there are none.

Small regions are enumerated with the model's own `predict`. Otherwise the form decides: by a
certificate, by a lucky guess, by bounds, or by a program. Where the form rests on probes of a
user's own step, it proves nothing, and the model can only be probed further.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, cast

import numpy as np

from suffice.checker.failures import UncheckedError
from suffice.checker.grid import ProductGrid
from suffice.checker.instance import (
    ABSENT,
    GUESSES,
    Budget,
    Instance,
    Members,
    Radius,
    WantedRow,
    differs,
    labels_of,
)
from suffice.checker.methods import methods_for
from suffice.checker.programs.encoding import Encoding
from suffice.checker.programs.program import TOLERANCE, MixedProgram
from suffice.checker.programs.solving import ProgramSearch
from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.threads import blocks
from suffice.schema.distance import Distance
from suffice.schema.domain import MAX_ENUMERATED, Domain

_FINE_TOLERANCE = 1e-9
_GRIDS_KEPT = 16
_WIDE = 256
"""A table with so many columns is treated as an image is."""
_FEW_POINTS = 20_000
_MOST_VALUES = 200_000
_ROWS_AT_ONCE = 20_000


class RowFinder:
    """The one oracle behind every exact claim."""

    def __init__(self, instance: Instance) -> None:
        self._instance, self._deadline = instance, instance.deadline
        self._methods = methods_for(instance.form.on_inputs)
        self._labelled: dict[object, tuple[ProductGrid, Ints]] = {}

    def find(
        self,
        wanted: Sequence[WantedRow],
        shared: Members = frozenset(),
        budget: Budget | None = None,
        radius: Radius | None = None,
    ) -> Floats | None:
        """A row for each of `wanted`, all equal on `shared`; None proves that there are none.

        The regions must agree on `shared`. Raises `UncheckedError` if nothing can be decided.
        """
        if wanted[0].region.has_patches and not all(self._enumerates(w.region) for w in wanted):
            if shared or budget:
                raise UncheckedError("Patches of pixels are too large to count their changes.")
            wanted = [one._replace(region=one.region.by_column) for one in wanted]
        if radius is not None:
            wanted = [one._replace(region=radius.narrowing(one.region)) for one in wanted]
        if any(0 in one.region.sizes for one in wanted):
            return None
        if all(self._enumerates(one.region) for one in wanted):
            # Each radius has a grid of its own, so a large one is the last resort.
            is_large = radius is not None and wanted[0].region.n_points > _FEW_POINTS
            if is_large and self._methods.encoding is not None and not self._instance.probed:
                with suppress(UncheckedError):
                    return self._by_form(wanted, shared, budget, radius)
            return self._enumerate(wanted, shared, budget, radius)
        found = self._by_form(wanted, shared, budget, radius)
        if found is None and self._instance.probed:
            rng = np.random.default_rng(0)
            starts = [] if budget or radius else [self._moved_into(w.region, rng) for w in wanted]
            return _by_probing(self._instance, wanted, shared, starts)
        return found

    def _by_form(
        self,
        wanted: Sequence[WantedRow],
        shared: Members,
        budget: Budget | None,
        radius: Radius | None,
    ) -> Floats | None:
        guess, prove, bisect = self._guess, self._by_proof, self._by_bisection
        # In a table, halving columns is far quicker than a certificate's splits of units.
        is_table = wanted[0].region.schema.images is None and len(wanted[0].region.box) < _WIDE
        is_late = is_table and self._methods.bisect is not None
        for method in (guess, bisect, prove) if is_late else (prove, guess, bisect):
            if (found := method(wanted, shared, budget, radius)) is not False:
                return None if found is True else found
        if self._methods.open_parts is None or len(wanted) > 1:
            return self._by_program(wanted, shared, budget, radius)
        for part in self._methods.open_parts(self._instance, wanted[0], budget, radius):
            rows = self._by_program([wanted[0]._replace(region=part)], shared, budget, radius)
            if rows is not None:
                return rows
        return None

    def _by_program(
        self,
        wanted: Sequence[WantedRow],
        shared: Members,
        budget: Budget | None,
        radius: Radius | None,
    ) -> Floats | None:
        search = ProgramSearch(self._instance, self._encoding, wanted, shared, budget, radius)
        try:
            return search.run(TOLERANCE)
        except UncheckedError:
            if budget is not None and (budget.costs != 1).any():
                raise  # At a finer tolerance, HiGHS can misjudge the digits of a limit on cost.
        # Conditions are widened until the classes nearly tie, so a finer tolerance often decides.
        return search.run(_FINE_TOLERANCE)

    def classes(self, region: Domain) -> list[int]:
        """The classes that can occur. A plain function tells them only by predicting them."""
        if self._enumerates(region):
            return sorted(set(self._grid(region)[1].tolist()) - {ABSENT})
        instance = self._instance.extended(region.schema)
        return list(range(self._encoding(MixedProgram(self._deadline), instance, False).n_classes))

    def _by_proof(
        self, wanted: Sequence[WantedRow], _: Members, budget: Budget | None, radius: Radius | None
    ) -> bool | Floats:
        """True if a certificate proves that there is no row; else a table of one, or False."""
        case, one, region, within = self._instance, wanted[0], wanted[0].region, None
        if case.proofs is None or not methods_for(case.form).has_certificates:
            return False
        if len(wanted) > 1 or one.or_absent:
            return False
        if budget is not None and (region.combinations or (budget.costs != 1).any()):
            return False
        if budget is not None or radius is not None:
            free = np.zeros(len(region.box))
            distance, limit = radius or (
                Distance(case.reference, free, free, free, np.arange(len(free))),
                1.0,
            )
            within = replace(distance, size=budget and budget.limit - 1), limit
        found = case.proofs.settle(
            cast(Trees | Network, case.form),
            region,
            one.outcome,
            within,
            case.reference,
            self._deadline,
        )
        if isinstance(found, bool):
            return found
        is_near = within is None or within[0].of(found) <= within[1]
        return found[None] if is_near and one.met(case.predict(found[None]))[0] else False

    def _by_bisection(
        self, wanted: Sequence[WantedRow], _: Members, budget: Budget | None, radius: Radius | None
    ) -> bool | Floats:
        if self._methods.bisect is None or len(wanted) > 1 or budget is not None:
            return False
        if isinstance(found := self._methods.bisect(self._instance, wanted[0], radius), bool):
            return found
        one, rows = wanted[0], found[None]
        is_near = radius is None or radius.distance.terms(rows).sum() <= radius.limit
        return (
            rows if is_near and one.met(labels_of(self._instance, one.region, rows))[0] else False
        )

    def _enumerates(self, region: Domain) -> bool:
        most = MAX_ENUMERATED if self._instance.probed else self._methods.most_enumerated
        return math.prod(map(float, region.sizes)) <= most

    def _grid(self, region: Domain) -> tuple[ProductGrid, Ints]:
        key = (region.box, *(rows.tobytes() for rows in region.combinations.values()))
        if key not in self._labelled:
            if len(self._labelled) >= _GRIDS_KEPT:
                self._labelled.popitem()
            grid = ProductGrid(region.features, [*map(region.values, range(len(region.features)))])
            predict = partial(labels_of, self._instance, region)
            self._labelled[key] = grid, grid.labels(predict, self._deadline)
        return self._labelled[key]

    def _enumerate(
        self,
        wanted: Sequence[WantedRow],
        shared: Members,
        budget: Budget | None,
        radius: Radius | None,
    ) -> Floats | None:
        self._deadline.check()
        tables = []
        for one in wanted:
            grid, labels = self._grid(one.region)
            met = one.met(labels)
            if budget is not None:
                met &= self._spent(one.region, partial(self._cost, budget)) < budget.limit
            if radius is not None:
                met &= self._spent(one.region, partial(_length, radius)) <= radius.limit
            lines = grid.lines(shared)
            tables.append((grid, lines, met[lines]))
        possible = np.all([met.any(axis=1) for _, _, met in tables], axis=0)
        if not possible.any():
            return None
        line = possible.argmax()
        return np.vstack([grid.rows(lines[line, met[line]][:1]) for grid, lines, met in tables])

    def _spent(self, region: Domain, price: Callable[[int, Floats], Floats]) -> Floats:
        """For each point of the region's grid, the sum of the prices of its features' values."""
        spent: Floats = np.zeros(1, dtype=np.int64)  # Whole prices stay whole.
        for feature, columns in enumerate(region.features.columns):
            values = region.values(feature)
            rows = np.tile(self._instance.reference, (len(values), 1))
            rows[:, columns] = values
            spent = np.add.outer(spent, price(feature, rows)).ravel()
        return spent

    def _cost(self, budget: Budget, feature: int, rows: Floats) -> Floats:
        return np.asarray(
            budget.costs[[feature]] * differs(rows, self._instance.reference).any(axis=1)
        )

    def _guess(
        self,
        wanted: Sequence[WantedRow],
        shared: Members,
        budget: Budget | None,
        radius: Radius | None,
    ) -> bool | Floats:
        """A quick try with rows of the data, each moved to the nearest point of its region."""
        if budget or radius:
            return False
        self._deadline.check()
        rng, columns = np.random.default_rng(0), wanted[0].region.features.columns_of(shared)
        tables = [self._moved_into(one.region, rng) for one in wanted]
        hits = np.ones(GUESSES, dtype=np.bool_)
        for one, rows in zip(wanted, tables, strict=True):
            rows[:, columns] = tables[0][:, columns]
            hits &= one.region.can_occur(rows)
            hits[hits] = one.outcome.met(self._instance.form.predict(rows[hits]))
            if not hits.any():
                return False
        found = np.array([rows[hits.argmax()] for rows in tables])
        labels = zip(wanted, self._instance.predict(found), strict=True)
        return found if all(one.outcome.met(label) for one, label in labels) else False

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

    @property
    def _encoding(self) -> type[Encoding[Any]]:
        if self._methods.encoding is None:
            raise UncheckedError(
                f"The model is a black box, and the domain has over {MAX_ENUMERATED:,} points."
            )
        return self._methods.encoding


def _length(radius: Radius, feature: int, rows: Floats) -> Floats:
    return np.asarray(radius.distance.terms(rows).sum(axis=1))


def give_up_on_probes() -> NoReturn:
    raise UncheckedError(
        "No row was found that refutes it, but a step of your own was tried at only some values. "
        "State a domain that is small enough to try in full."
    )


def probe_values(region: Domain, position: int, data: Floats) -> Floats:
    """Rising values in and around the range of a column, with all its integers if they are few."""
    seen = data[np.isfinite(data[:, position]), position]
    if len(region.features.columns[region.features.of_column[position]]) > 1 or not len(seen):
        return np.empty(0)
    low, high = seen.min() - np.ptp(seen) / 2, seen.max() + np.ptp(seen) / 2
    even = np.linspace(low, high, _MOST_VALUES)
    values = np.unique(region.schema.columns[position].floor(np.concatenate([even, even.round()])))
    return np.asarray(values[region.box[position].has_each(values)])


def _by_probing(
    instance: Instance, wanted: Sequence[WantedRow], shared: Members, starts: Sequence[Floats]
) -> Floats:
    """Look for rows that the form rules out, by sweeping each probed column of `starts`."""
    region = wanted[-1].region
    columns = region.features.columns_of(shared)
    for column in instance.probed if starts else ():
        values = probe_values(region, column, instance.data)
        for block in blocks(len(values), _ROWS_AT_ONCE):
            size = block.stop - block.start
            tables = [np.resize(rows, (size, rows.shape[1])) for rows in starts]
            tables[0 if column in columns else -1][:, column] = values[block]
            hits = np.ones(size, dtype=np.bool_)
            for one, rows in zip(wanted, tables, strict=True):
                rows[:, columns] = tables[0][:, columns]
                if hits.any():
                    hits[hits] = one.met(labels_of(instance, one.region, rows[hits]))
            if hits.any():
                return np.array([rows[hits.argmax()] for rows in tables])
    give_up_on_probes()

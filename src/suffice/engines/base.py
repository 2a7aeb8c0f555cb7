"""What an oracle offers to the exact questions."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.column import Column
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.floats import same
from suffice.schema.steps import Stepped, step_below
from suffice.schema.table import Schema
from suffice.schema.valueset import Box
from suffice.search import Subset
from suffice.search.costs import cost_of, whole_costs
from suffice.search.oracle import ChangeOracle, Least, Shrunk


@dataclass(frozen=True, eq=False)
class Case:
    """One decision to explain."""

    row: Floats
    prediction: int
    outcome: Outcome
    """What counts as a change: any other class, or the target alone."""
    domain: Domain
    """It includes the row."""

    def changed(self, other: Floats) -> Subset:
        """The features on which another row differs."""
        differs = ~same(other, self.row)
        return frozenset(self.domain.features.of_column[differs].tolist())


class Closest(NamedTuple):
    """The best row that a search found, and what it proved of all the others."""

    row: Floats | None
    lower_bound: float
    """No row is nearer. It is the row's own distance once that is proved least, up to
    `DISTANCE_ROUNDING`; with no row, it is the limit of the search once none is proved to exist."""
    proved: bool = False
    """The search is complete, though rounding in the scores leaves `lower_bound` a little short."""


DISTANCE_ROUNDING = 1e-6
"""Distances that differ by a smaller share count as equal."""


def distance_on(distance: Distance, columns: list[int]) -> Distance:
    """The same for rows of only these columns."""
    d, at = distance, columns
    return Distance(d.row[at], d.slope[at], d.fee[at], d.gap[at], d.owner[at], d.size)


class BoxSearch(ABC):
    """Answers do not depend on what was asked before."""

    @abstractmethod
    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        """A coded row in `box` whose class meets `outcome`; None if there is none.

        Its values are ones that the columns can hold, and those of `near` where that is cheap.
        `near` need not lie in the box. Raises `TimeLimitError` or `UndecidedError`.
        """


class BoxOracle(BoxSearch):
    """Built once for a model."""

    @abstractmethod
    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        """The nearest row in `box` whose class meets `outcome`, if it is nearer than `below`.

        `distance.row` need not lie in the box. It never raises for time or rounding: it returns
        what it has, with a lower bound that holds.
        """

    def at(self, case: Case) -> RowOracle:
        """The view of one decision. An oracle overrides this to keep state between calls."""
        return RowOracle(self, case)


class RowOracle(ChangeOracle):
    """A box oracle seen from one row, with features for units."""

    recalled: int | None = None
    """How many of the latest counterexamples are worth looking through before a search."""

    def __init__(self, oracle: BoxOracle, case: Case) -> None:
        super().__init__(len(case.domain.features))
        self.oracle = oracle
        self.case = case
        self.known: dict[Subset, Floats] = {}
        """The counterexamples found so far, by the features that they change."""

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        found = self.counterexample(free, deadline)
        return None if found is None else self.case.changed(found)

    def known_conflicts(self) -> Iterable[Subset]:
        return sorted(self.known, key=len)

    def counterexample(self, free: Subset, deadline: Deadline) -> Floats | None:
        """A row that meets the outcome and differs only inside `free`."""
        for changed, row in islice(reversed(self.known.items()), self.recalled):
            if changed <= free:
                return row
        found = self.search(free, deadline)
        if found is not None:
            self.known[self.case.changed(found)] = found
        return found

    def cheaper(
        self,
        kind: str,
        costs: Floats,
        allowed: Subset,
        best: Shrunk,
        shrunk: Callable[[Subset], Shrunk],
        deadline: Deadline,
    ) -> Least | None:
        """Under constraints, this is far quicker than hitting sets, where it ends in a proof."""
        domain = self.case.domain
        if kind == "sufficient" or domain.is_product or domain.combinations:
            return None
        least = self._cheaper_change(costs, allowed, best, shrunk, deadline.share(0.5))
        proved = least is not None and least.lower_bound >= cost_of(least.best.members, costs)
        return least if proved else None

    def _cheaper_change(
        self,
        costs: Floats,
        allowed: Subset,
        best: Shrunk,
        shrunk: Callable[[Subset], Shrunk],
        deadline: Deadline,
    ) -> Least | None:
        """The nearest row, if a change of any size costs what its column does."""
        case, (whole, grain) = self.case, whole_costs(costs)
        least = sum(whole[unit] for unit in best.members)
        if least > 1 / DISTANCE_ROUNDING:  # The search could not tell such totals apart.
            return None
        box = case.domain.fixing(case.row, self.units - allowed)
        fees = np.array([min(cost, least) for cost in whole], dtype=np.float64)
        distance = Distance(case.row, np.zeros(len(fees)), fees, fees, np.arange(len(fees)))
        found = self.oracle.closest(box, case.outcome, distance, least - 0.5, deadline)
        if found.row is not None:
            self.known[case.changed(found.row)] = found.row
            best = shrunk(case.changed(found.row))
        bound = math.ceil(found.lower_bound * (1 - DISTANCE_ROUNDING / 4)) * grain
        return Least(best, min(bound, cost_of(best.members, costs)))

    def proved_example(self, free: Subset) -> Floats | None:
        """As `counterexample`, for an oracle that proves changes without naming rows. No search."""
        return None

    def widened(self, kept: Subset, deadline: Deadline) -> Box | None:
        """A maximal box around the values of a sufficient set, if the oracle has a way to it."""
        return None

    def search(self, free: Subset, deadline: Deadline) -> Floats | None:
        case = self.case
        box = case.domain.fixing(case.row, self.units - free)
        return self.oracle.find(box, case.outcome, case.row, deadline)


# JOINED
# Rounds the values of many columns at once to those that each can hold.


class ColumnTypes:
    def __init__(self, schema: Schema) -> None:
        columns = schema.columns
        types = np.array(["whole" if c.whole else c.storage.name for c in columns])
        examples = dict(zip(types.tolist(), columns, strict=True))
        self._coarse = [
            (c if c.whole else Column(c.name, c.kind, c.dtype), types == name)
            for name, c in examples.items()
            if name != "float64"
        ]
        """For each type that holds fewer values than float64: a column of it, and all of them."""
        steps = [(c.per_unit, c.own) if isinstance(c, Stepped) else (0, 0) for c in columns]
        self._per_unit, self._own = np.array(steps, dtype=np.float64).reshape(-1, 2).T
        self._whole = types == "whole"
        stepped = (self._per_unit > 0) & ~self._whole
        self._stepped = [(np.dtype(t), stepped & (types == t)) for t in np.unique(types[stepped])]

    def floor(self, values: Floats, columns: Ints | slice = slice(None)) -> Floats:
        """`Column.floor` of each value, by its own column. By default, the values are a row."""
        return self._floor(values, columns, self._own)

    def ceil(self, values: Floats, columns: Ints | slice = slice(None)) -> Floats:
        return 0.0 - self._floor(-values, columns, -self._own)

    def nearest(self, rows: Floats) -> Floats:
        rows = np.where(self._whole, np.round(rows), rows)
        below, above = self.floor(rows), self.ceil(rows)
        with np.errstate(invalid="ignore"):
            return np.where((self._per_unit > 0) & (above - rows < rows - below), above, below)

    def _floor(self, values: Floats, columns: Ints | slice, own: Floats) -> Floats:
        for example, alike in self._coarse:
            values = np.where(alike[columns], example.floor(values), values)
        for storage, alike in self._stepped:
            below = step_below(values, storage, self._per_unit[columns], own[columns])
            values = np.where(alike[columns], below, values)
        return values

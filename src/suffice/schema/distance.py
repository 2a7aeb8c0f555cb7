"""The cost of changing a row, which recourse minimises."""

import math
from dataclasses import dataclass

import numpy as np

from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.floats import same


@dataclass(frozen=True, eq=False)
class Distance:
    """A sum over the columns in which a coded row differs from `row`. No term is negative."""

    row: Floats
    slope: Floats
    """For each unit by which a number moves; 0 for a category."""
    fee: Floats
    """Added once if a value changes to another: for a category, this is all that it costs."""
    gap: Floats
    """In place of both, if a value goes missing or a missing one is filled."""
    owner: Ints
    """The feature of each column, or -1 for a column whose change does not count towards `size`."""
    size: int | None = None
    """The most features that may change. A row that changes more is infinitely far."""

    def on(self, at: list[int]) -> "Distance":
        """The same distance for rows of only the columns at these positions."""
        terms = self.slope[at], self.fee[at], self.gap[at]
        return Distance(self.row[at], *terms, self.owner[at], self.size)

    def changed(self, rows: Floats) -> Bools:
        return ~same(rows, self.row)

    def terms(self, rows: Floats) -> Floats:
        """What each value of the rows adds."""
        with np.errstate(invalid="ignore"):
            moved = np.where(self.slope > 0, self.slope * np.abs(rows - self.row), 0.0) + self.fee
        costs = np.where(np.isnan(rows) != np.isnan(self.row), self.gap, moved)
        return np.where(self.changed(rows), costs, 0.0)

    def of(self, row: Floats) -> float:
        changed = self.owner[self.changed(row) & (self.owner >= 0)]
        if self.size is not None and len(np.unique(changed)) > self.size:
            return math.inf
        return math.fsum(self.terms(row))

"""Cuts each column into the cells that no tree of a model tells apart."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.schema.valueset import ValueSet

MISSING = 0
"""The cell of a missing value, in every column."""


@dataclass(frozen=True, eq=False)
class Grid:
    tops: tuple[Floats, ...]
    """For each column, the greatest value of cells 1, 2, ...; the last is infinite."""

    @classmethod
    def of(cls, splits: Splits, n_columns: int) -> Grid:
        tops: list[list[Floats]] = [[np.array([np.inf])] for _ in range(n_columns)]
        for column, nodes in enumerate(by_column(splits, n_columns)):
            tops[column].append(splits.threshold[nodes])
        for column, values in distinct_set_tests(splits):
            lows, highs = np.array(values.spans).reshape(-1, 2).T
            with np.errstate(over="ignore"):
                tops[column] += [np.nextafter(lows[lows > -np.inf], -np.inf), highs]
        return cls(tuple(np.unique(np.concatenate(parts)) for parts in tops))

    @cached_property
    def sizes(self) -> Int32s:
        """The number of cells of each column, the missing one included."""
        return np.array([len(tops) + 1 for tops in self.tops], dtype=np.int32)

    def cells(self, rows: Floats) -> Int32s:
        cells = np.empty(rows.shape, dtype=np.int32)
        for column in range(len(self.tops)):
            cells[:, column] = self.column_cells(column, rows[:, column])
        return cells

    def column_cells(self, column: int, values: Floats) -> Int32s:
        present = np.searchsorted(self.tops[column], values) + 1
        return np.where(np.isnan(values), MISSING, present).astype(np.int32)

    def touched(self, column: int, values: ValueSet) -> Bools:
        """Which cells meet `values`."""
        touched = np.zeros(self.sizes[column], dtype=np.bool_)
        touched[MISSING] = values.missing
        for first, last in np.searchsorted(self.tops[column], values.spans).reshape(-1, 2):
            touched[first + 1 : last + 2] = True
        return touched

    def values(self, column: int, cell: int) -> ValueSet:
        if cell == MISSING:
            return ValueSet(missing=True)
        tops = self.tops[column]
        low = np.nextafter(tops[cell - 2], np.inf) if cell > 1 else -np.inf
        return ValueSet.between(float(low), float(tops[cell - 1]))


def by_column(splits: Splits, n_columns: int) -> list[Ints]:
    """For each column, the nodes that compare it with a threshold."""
    plain = np.flatnonzero((splits.column != LEAF) & (splits.set_index == NO_SET))
    # NumPy sorts 16-bit keys in linear time.
    keys = splits.column[plain].astype(np.min_scalar_type(n_columns))
    order = np.argsort(keys, kind="stable")
    return np.split(plain[order], np.searchsorted(keys[order], np.arange(1, n_columns)))


def distinct_set_tests(splits: Splits) -> dict[tuple[int, ValueSet], list[int]]:
    """The nodes that ask each (column, set) question."""
    tests: dict[tuple[int, ValueSet], list[int]] = {}
    for node in np.flatnonzero((splits.column != LEAF) & (splits.set_index != NO_SET)).tolist():
        tests.setdefault((int(splits.column[node]), splits.left_values(node)), []).append(node)
    return tests

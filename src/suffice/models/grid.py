"""Cuts each column into the cells that no tree of a model tells apart.

Trees are constant on every product of cells, so searches work on cell numbers, not values.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import inlined, kernel
from suffice.runtime.threads import blocks
from suffice.schema.valueset import ValueSet

_BLOCK_ROWS = 1024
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
        tests = _SetTests.of(splits)
        with np.errstate(over="ignore"):
            before = np.nextafter(tests.lows, -np.inf)
        for column, spans in tests.spans_by_column():
            tops[column] += [before[spans[tests.lows[spans] > -np.inf]], tests.highs[spans]]
        return cls(tuple(np.unique(np.concatenate(parts)) for parts in tops))

    @cached_property
    def sizes(self) -> Int32s:
        """The number of cells of each column, the missing one included."""
        return np.array([len(tops) + 1 for tops in self.tops], dtype=np.int32)

    @cached_property
    def first_cell(self) -> Ints:
        """Where each column starts when cells are numbered through all columns."""
        return run_starts(self.sizes)

    @cached_property
    def all_tops(self) -> Floats:
        """`tops` in that numbering, with NaN for the missing cells."""
        return np.concatenate([np.append(np.nan, tops) for tops in self.tops])

    def cells(self, rows: Floats, dtype: DTypeLike = np.int32) -> NDArray[Any]:
        cells = np.empty(rows.shape, dtype)
        for block in blocks(len(rows), _BLOCK_ROWS):
            columns = np.require(rows[block].T, np.float64, ["C", "W"])
            cells[block] = _cells(self.first_cell, self.all_tops, columns).T
        return cells

    def column_cells(self, column: int, values: Floats) -> Int32s:
        columns = np.require(np.reshape(values, (1, -1)), np.float64, ["C", "W"])
        return _cells(self.first_cell[column : column + 2], self.all_tops, columns).ravel()

    def touched(self, column: int, values: ValueSet) -> Bools:
        """Which cells meet `values`."""
        touched = np.zeros(self.sizes[column], dtype=np.bool_)
        touched[MISSING] = values.missing
        for first, last in np.searchsorted(self.tops[column], values.spans).reshape(-1, 2):
            touched[first + 1 : last + 2] = True
        return touched

    def set_tables(self, splits: Splits) -> tuple[Int32s, Bools]:
        """Where each set test starts in a table of whether cells go left, and that table."""
        tests = _SetTests.of(splits)
        sizes = self.sizes[tests.column].astype(np.int64)
        starts = np.cumsum(sizes) - sizes
        # Each span opens at its first cell and closes after its last.
        opened = np.zeros(sizes.sum() + 1, dtype=np.int32)
        for column, spans in tests.spans_by_column():
            start = starts[tests.owner[spans]]
            np.add.at(opened, start + self.column_cells(column, tests.lows[spans]), 1)
            np.add.at(opened, start + self.column_cells(column, tests.highs[spans]) + 1, -1)
        sides = np.cumsum(opened[:-1], dtype=np.int32) > 0
        sides[starts + MISSING] = tests.missing_left
        table = np.full(len(splits.column), NO_SET, dtype=np.int32)
        table[tests.nodes] = starts[tests.asked]
        return table, sides


@kernel
def _cells(first_cell: Ints, all_tops: Floats, columns: Floats) -> Int32s:
    """Bisects all the values of a column in step, which needs no branch."""
    cells = np.empty(columns.shape, dtype=np.int32)
    for column in range(len(columns)):
        tops = all_tops[first_cell[column] : first_cell[column + 1]]
        values, below = columns[column], cells[column].view(np.uint32)
        below[:] = 0
        candidates = len(tops) - 1
        while candidates > 1:
            half = np.uint32(candidates // 2)
            for row in range(len(values)):
                below[row] += half * np.uint32(tops[below[row] + half] < values[row])
            candidates -= candidates // 2
        for row in range(len(values)):
            cells[column, row] = MISSING if np.isnan(values[row]) else below[row] + 1
    return cells


def by_column(splits: Splits, n_columns: int) -> list[Ints]:
    """For each column, the nodes that compare it with a threshold."""
    plain = np.flatnonzero((splits.column != LEAF) & (splits.set_index == NO_SET))
    # NumPy sorts 16-bit keys in linear time.
    keys = splits.column[plain].astype(np.min_scalar_type(n_columns))
    order = np.argsort(keys, kind="stable")
    return np.split(plain[order], np.searchsorted(keys[order], np.arange(1, n_columns)))


class _SetTests(NamedTuple):
    """The distinct set tests of some trees, and the spans of all their sets."""

    nodes: Ints
    asked: Ints
    """The test of each of `nodes`."""
    column: Ints
    missing_left: Bools
    owner: Ints
    """The test of each span."""
    lows: Floats
    highs: Floats

    @classmethod
    def of(cls, splits: Splits) -> _SetTests:
        nodes = np.flatnonzero((splits.column != LEAF) & (splits.set_index != NO_SET))
        pairs = splits.column[nodes].astype(np.int64) * len(splits.sets) + splits.set_index[nodes]
        keys = 2 * pairs + splits.missing_left[nodes]
        _, first, asked = np.unique(keys, return_index=True, return_inverse=True)
        spans = [splits.sets[index].spans for index in splits.set_index[nodes[first]].tolist()]
        owner = np.repeat(np.arange(len(spans)), [len(each) for each in spans])
        ends = np.fromiter(chain.from_iterable(chain.from_iterable(spans)), np.float64)
        column, missing_left = splits.column[nodes[first]], splits.missing_left[nodes[first]]
        return cls(nodes, asked, column, missing_left, owner, ends[::2], ends[1::2])

    def spans_by_column(self) -> Iterator[tuple[int, Ints]]:
        """The tests are in the order of their columns, and so are the spans."""
        columns, starts = np.unique(self.column[self.owner], return_index=True)
        return zip(columns.tolist(), np.split(np.arange(len(self.owner)), starts)[1:], strict=True)


def run_starts(lengths: ArrayLike) -> Ints:
    """For arrays laid end to end: the offset of each, and then the total length."""
    return np.concatenate(([0], np.asarray(lengths, dtype=np.int64).cumsum()))


@inlined
def first_at_least(values: Floats, start: int, end: int, wanted: float) -> int:
    """Binary search in the sorted `values[start:end]`; `end` if all of them are less."""
    while start < end:
        middle = (start + end) // 2
        if values[middle] < wanted:
            start = middle + 1
        else:
            end = middle
    return start

"""The way from boxes of values to cells of the grid, and from cells back to values."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from suffice.models.grid import MISSING, Grid
from suffice.models.runs import first_at_least, run_starts
from suffice.oracles.storage import ColumnTypes
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import by_reference, inlined, kernel
from suffice.schema.table import Schema
from suffice.schema.valueset import Box, ValueSet

_ROWS_WEIGHED, _EMPTY_WEIGHT = 5000, 0.1


@by_reference
class Spans(NamedTuple):
    """Intervals, column after column, with ends that the column can hold. Some may be empty."""

    first: Ints
    low: Floats
    high: Floats


class CellValues:
    """Knows which values each cell holds, and which of them occur in the data."""

    def __init__(self, grid: Grid, schema: Schema, data: Floats) -> None:
        columns = schema.columns
        self._types = ColumnTypes(schema)
        self._extents = np.array([c.extent if c.whole else (-np.inf, np.inf) for c in columns]).T
        self._grid, self._data, self._tops = grid, data, grid.all_tops
        with np.errstate(over="ignore"):
            bottoms = np.nextafter(np.roll(self._tops, 1), np.inf)
        self._cells = self._spans(
            grid.sizes, np.where(np.isnan(bottoms), -np.inf, bottoms), self._tops
        )
        seen = [np.unique(values[np.isfinite(values)]) for values in data.T]
        self._seen = Spans(run_starts(list(map(len, seen))), *[np.concatenate(seen)] * 2)

    @cached_property
    def weights(self) -> Floats:
        """For each cell, about how many rows of the data it holds. None is quite empty."""
        sample = self._data[:: len(self._data) // _ROWS_WEIGHED + 1]
        cells = self._grid.cells(sample) + self._grid.first_cell[:-1]
        return np.asarray(np.bincount(cells.ravel(), minlength=len(self._tops)) + _EMPTY_WEIGHT)

    def values_of(self, column: int, cells: Bools) -> ValueSet:
        """All that some of a column's cells hold."""
        first = self._grid.first_cell[column]
        ends = np.flatnonzero(np.diff(cells[MISSING + 1 :], prepend=False, append=False)) + first
        below, tops = self._tops[ends[::2]].tolist(), self._tops[ends[1::2]].tolist()
        lows = (-math.inf if math.isnan(top) else math.nextafter(top, math.inf) for top in below)
        return ValueSet(tuple(zip(lows, tops, strict=True)), bool(cells[MISSING]))

    def inside(self, box: Box) -> tuple[Spans, Bools]:
        """The box as spans, and which cells hold a value of it."""
        ends = np.array([end for values in box for span in values.spans for end in span], float)
        spans = self._spans(np.array([len(values.spans) for values in box]), ends[::2], ends[1::2])
        missing = np.array([values.missing for values in box], dtype=np.bool_)
        return spans, _open_cells(self._cells, self._tops, spans, missing)

    def rows(self, points: Int32s, spans: Spans, near: Floats) -> Floats:
        """Values of `spans` in these cells: those of `near`, else the nearest seen, else any."""
        held = self._types.floor(np.array(near, dtype=np.float64))
        return _values_in(self._cells, self._seen, spans, points, held)

    def row(self, point: Int32s, spans: Spans, near: Floats) -> Floats:
        return self.rows(point[None], spans, near).ravel()

    def nearest(self, spans: Spans, row: Floats) -> Floats:
        """For each cell, its value in `spans` that is nearest to the row's; NaN if it has none."""
        return _nearest_values(self._cells, self._tops, spans, np.where(np.isnan(row), 0.0, row))

    def _spans(self, counts: Ints | Int32s, lows: Floats, highs: Floats) -> Spans:
        owner = np.repeat(np.arange(len(counts)), counts)
        lows = np.maximum(lows, self._extents[0][owner])
        highs = np.minimum(highs, self._extents[1][owner])
        lows, highs = self._types.ceil(lows, owner), self._types.floor(highs, owner)
        return Spans(run_starts(counts), lows, highs)


@kernel
def _open_cells(cells: Spans, tops: Floats, box: Spans, missing: Bools) -> Bools:
    is_open = np.zeros(len(tops), dtype=np.bool_)
    for column in range(len(missing)):
        first, end = cells.first[column], cells.first[column + 1]
        is_open[first + MISSING] = missing[column]
        for span in range(box.first[column], box.first[column + 1]):
            low, high = box.low[span], box.high[span]
            for cell in range(first_at_least(tops, first + 1, end, low), end):
                is_open[cell] |= max(low, cells.low[cell]) <= min(high, cells.high[cell])
                if tops[cell] >= high:
                    break
    return is_open


@kernel
def _nearest_values(cells: Spans, tops: Floats, box: Spans, row: Floats) -> Floats:
    values = np.full(len(tops), np.nan)
    for column in range(len(row)):
        first, end, own = cells.first[column], cells.first[column + 1], row[column]
        for span in range(box.first[column], box.first[column + 1]):
            for cell in range(first_at_least(tops, first + 1, end, box.low[span]), end):
                low = max(box.low[span], cells.low[cell])
                high = min(box.high[span], cells.high[cell])
                value = min(max(own, low), high)
                if low <= high and not abs(values[cell] - own) <= abs(value - own):
                    values[cell] = value
                if tops[cell] >= box.high[span]:
                    break
    return values


@kernel
def _values_in(cells: Spans, seen: Spans, box: Spans, points: Int32s, near: Floats) -> Floats:
    rows = np.empty(points.shape)
    for column in range(len(near)):
        last, value = MISSING, np.nan
        for position in range(len(points)):
            cell = points[position, column]
            if cell != last and cell != MISSING:
                last, value = cell, _value_in(cells, seen, box, column, cell, near[column])
            rows[position, column] = np.nan if cell == MISSING else value
    return rows


@inlined
def _value_in(cells: Spans, seen: Spans, box: Spans, column: int, cell: int, near: float) -> float:
    cell, start, end = cells.first[column] + cell, seen.first[column], seen.first[column + 1]
    wanted = near
    if np.isnan(near):
        wanted = seen.low[(start + end) // 2] if start < end else 0.0
    best, chosen = (3, 0.0), np.nan
    for span in range(box.first[column], box.first[column + 1]):
        low, high = max(box.low[span], cells.low[cell]), min(box.high[span], cells.high[cell])
        if low <= wanted <= high:
            return wanted
        if low > high:
            continue
        rank, value = 2, low if wanted < low else high
        position = first_at_least(seen.low, start, end, value)
        if value < wanted and (position == end or seen.low[position] > value):
            position -= 1
        if start <= position < end and low <= seen.low[position] <= high:
            rank, value = 1, seen.low[position]
        if (rank, abs(value - wanted)) < best:
            best, chosen = (rank, abs(value - wanted)), value
    return chosen

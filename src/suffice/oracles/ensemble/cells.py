"""The way from boxes of values to cells of the grid, and from cells back to values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from suffice.models.grid import MISSING, Grid
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import inlined, kernel
from suffice.schema.table import Schema
from suffice.schema.valueset import Box


class Spans(NamedTuple):
    """Intervals, column after column, with ends that the column can hold. Some may be empty."""

    first: Ints
    low: Floats
    high: Floats


class CellValues:
    """Knows which values each cell holds, and which of them occur in the data."""

    def __init__(self, grid: Grid, schema: Schema, data: Floats) -> None:
        columns = schema.columns
        types = {(column.whole, column.storage): column for column in columns}
        self._types = [
            (example, np.array([(column.whole, column.storage) == key for column in columns]))
            for key, example in types.items()
            if example.whole or example.storage.itemsize < 8
        ]
        self._extents = np.array([c.extent if c.whole else (-np.inf, np.inf) for c in columns]).T
        self._tops = np.concatenate([np.append(np.nan, tops) for tops in grid.tops])
        with np.errstate(over="ignore"):
            bottoms = np.nextafter(np.roll(self._tops, 1), np.inf)
        self._cells = self._spans(
            grid.sizes, np.where(np.isnan(bottoms), -np.inf, bottoms), self._tops
        )
        seen = [np.unique(values[np.isfinite(values)]) for values in data.T]
        self._seen = Spans(_starts([len(values) for values in seen]), *[np.concatenate(seen)] * 2)

    def cells(self, row: Floats) -> Int32s:
        return _cells_of(self._cells.first, self._tops, np.ascontiguousarray(row))

    def inside(self, box: Box) -> tuple[Spans, Bools]:
        """The box as spans, and which cells hold a value of it."""
        ends = np.array([end for values in box for span in values.spans for end in span], float)
        spans = self._spans(np.array([len(values.spans) for values in box]), ends[::2], ends[1::2])
        missing = np.array([values.missing for values in box], dtype=np.bool_)
        return spans, _open_cells(self._cells, self._tops, spans, missing)

    def rows(self, points: Int32s, spans: Spans, near: Floats) -> Floats:
        """Values of `spans` in these cells: those of `near`, else the nearest seen, else any."""
        return _values_in(self._cells, self._seen, spans, points, self._held(near))

    def row(self, point: Int32s, spans: Spans, near: Floats) -> Floats:
        return self.rows(point[None], spans, near).ravel()

    def _held(self, row: Floats) -> Floats:
        held = np.array(row, dtype=np.float64)
        for example, members in self._types:
            held[members] = example.floor(held[members])
        return held

    def _spans(self, counts: Ints | Int32s, lows: Floats, highs: Floats) -> Spans:
        owner = np.repeat(np.arange(len(counts)), counts)
        lows = np.maximum(lows, self._extents[0][owner])
        highs = np.minimum(highs, self._extents[1][owner])
        for example, members in self._types:
            here = members[owner]
            lows[here], highs[here] = example.ceil(lows[here]), example.floor(highs[here])
        return Spans(_starts(counts), lows, highs)


def _starts(counts: list[int] | Ints | Int32s) -> Ints:
    starts = np.zeros(len(counts) + 1, dtype=np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


@inlined
def _first_at_least(values: Floats, start: int, end: int, wanted: float) -> int:
    while start < end:
        middle = (start + end) // 2
        if values[middle] < wanted:
            start = middle + 1
        else:
            end = middle
    return start


@kernel
def _cells_of(first: Ints, tops: Floats, row: Floats) -> Int32s:
    cells = np.empty(len(row), dtype=np.int32)
    for column in range(len(row)):
        cell = _first_at_least(tops, first[column] + 1, first[column + 1], row[column])
        cells[column] = MISSING if np.isnan(row[column]) else cell - first[column]
    return cells


@kernel
def _open_cells(cells: Spans, tops: Floats, box: Spans, missing: Bools) -> Bools:
    is_open = np.zeros(len(tops), dtype=np.bool_)
    for column in range(len(missing)):
        first, end = cells.first[column], cells.first[column + 1]
        is_open[first + MISSING] = missing[column]
        for span in range(box.first[column], box.first[column + 1]):
            low, high = box.low[span], box.high[span]
            for cell in range(_first_at_least(tops, first + 1, end, low), end):
                is_open[cell] |= max(low, cells.low[cell]) <= min(high, cells.high[cell])
                if tops[cell] >= high:
                    break
    return is_open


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
        position = _first_at_least(seen.low, start, end, value)
        if value < wanted and (position == end or seen.low[position] > value):
            position -= 1
        if start <= position < end and low <= seen.low[position] <= high:
            rank, value = 1, seen.low[position]
        if (rank, abs(value - wanted)) < best:
            best, chosen = (rank, abs(value - wanted)), value
    return chosen

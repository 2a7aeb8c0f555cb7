"""A box as the network sees it.

The preprocessing and the first layer are one piecewise linear function of each column. So a box
becomes a *region*: for each column, the *segments* of its values on which that function is linear
in a *position*, which is the value itself unless a monotone curve transforms it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from suffice.engines.base import ColumnTypes
from suffice.errors import InputError, UnsupportedError
from suffice.models.grid import run_starts
from suffice.models.layers import NO_PIECE, Matrix
from suffice.models.network import Network
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.jit import kernel
from suffice.schema.floats import last_true
from suffice.schema.table import Schema
from suffice.schema.valueset import Box


class InputRegion(NamedTuple):
    """Segments in column order. Each is a span of values inside one piece of the first layer."""

    column: Ints
    piece: Ints
    low: Floats
    high: Floats
    start: Floats
    stop: Floats
    """The least and the greatest position (see `FirstLayer`); both 0 where it has no effect."""
    whole: Bools
    """Whether its positions are exactly the whole numbers from `start` to `stop`."""

    def taking(self, chosen: Bools | Ints) -> InputRegion:
        return InputRegion._make(part[chosen] for part in self)

    @property
    def finite(self) -> bool:
        """Whether it has finitely many points."""
        return bool((self.whole | (self.start == self.stop)).all())


class Point(NamedTuple):
    """A row of a region: the segment and the position in each column."""

    segment: Ints
    position: Floats

    def copy(self) -> Point:
        return Point(self.segment.copy(), self.position.copy())


class Regions:
    """Converts boxes and rows to regions and points, and back."""

    def __init__(self, network: Network, schema: Schema, sample: Floats) -> None:
        """`sample` is a row that the model accepts."""
        self.network, self.schema, self.sample = network, schema, sample
        self._first = first = network.first
        self._types = ColumnTypes(schema)
        self._whole = np.array([column.whole for column in schema.columns])
        self._sloped = has_weights(first.slope, first.slope_error)
        self._steepness = abs(first.slope).sum(axis=1)
        effects = self._sloped | has_weights(first.offset, first.offset_error)
        self._idle = np.diff(run_starts(effects)[first.first_piece]) == 0
        self._checked: set[tuple[int, str]] = set()

    def of_box(self, box: Box, merged: bool = True) -> InputRegion:
        """Leaves out the values that the model refuses, since they have no class.

        If `merged`, one segment stands for all those of a column that has no effect.
        """
        (column, low, high), first = spans_of(box), self._first
        span, piece = _overlaps(first.first_piece, first.low, first.high, column, low, high)
        starts = np.maximum(low[span], first.low[piece])
        ends = np.minimum(high[span], first.high[piece])
        for given, reached in ((low, starts), (high, ends)):
            beyond = np.ones(len(column), dtype=np.bool_)
            beyond[span[(reached == given[span]) | np.isnan(reached)]] = False
            for j, value in zip(column[beyond].tolist(), given[beyond].tolist(), strict=True):
                self._check_refusal(j, value)
        return self._region(column[span], piece, starts, ends, merged)

    def of_row(self, row: Floats) -> InputRegion:
        """For a row of a box that `of_box` has taken."""
        return self._region(np.arange(len(row)), self._first.locate(row[None])[0][0], row, row)

    def holding(self, region: InputRegion, row: Floats) -> Point:
        """The row as a point, with segment -1 in the columns where it lies outside the region."""
        values = row[region.column]
        inside = (region.low <= values) & (values <= region.high)
        inside |= np.isnan(values) & np.isnan(region.low)
        segment = np.full(len(row), -1)
        segment[region.column[inside]] = np.flatnonzero(inside)
        position = self._first.locate(row[None])[1][0]
        return Point(segment, np.clip(position, region.start[segment], region.stop[segment]))

    def row_at(self, region: InputRegion, point: Point, near: Floats) -> Floats:
        """The point as a row, rounded to values that the columns can hold."""
        at = region.taking(point.segment)
        row = np.where(np.isnan(near) | np.isnan(at.low), at.low, np.clip(near, at.low, at.high))
        moved = (at.start < at.stop) & (self._first.locate(row[None])[1][0] != point.position)
        curved = moved & self._first.curved[at.piece]
        row[moved] = point.position[moved]
        for j in np.flatnonzero(curved).tolist():
            row[j] = self._inverse(j, at.low[j], at.high[j], point.position[j])
        return self._types.floor(np.where(self._whole, np.round(row), row))

    def halves(self, region: InputRegion, point: Point, row: Floats) -> list[InputRegion]:
        """Branches on the column in which rounding took `row` farthest from the point, if any."""
        at = region.taking(point.segment)
        missed = np.abs(self._first.locate(row[None])[1][0] - point.position) * (at.start < at.stop)
        missed *= self._steepness[at.piece]
        j = int(missed.argmax())
        if not missed[j] > 0:
            return []
        segment, column = point.segment[j], self.schema.columns[j]
        top = min(row[j], float(column.floor(np.nextafter(at.high[j], -np.inf))))
        order, below, above = np.arange(len(region.low)), region.high.copy(), region.low.copy()
        below[segment], above[segment] = top, np.nextafter(top, np.inf)
        others = region.column != j
        return [
            self._region(region.column[kept], region.piece[kept], low[kept], high[kept])
            for kept, low, high in (
                (others | (order <= segment), region.low, below),
                (others | (order >= segment), above, region.high),
            )
        ]

    def _region(
        self, column: Ints, piece: Ints, low: Floats, high: Floats, merged: bool = True
    ) -> InputRegion:
        low, high = self._types.ceil(low, column), self._types.floor(high, column)
        kept = ~(low > high)
        if merged:
            kept[kept] &= (np.diff(column[kept], prepend=-1) > 0) | ~self._idle[column[kept]]
        column, piece, low, high = column[kept], piece[kept], low[kept], high[kept]
        ends, curved = np.array([low, high]), self._first.curved[piece]
        for j in np.unique(column[curved]).tolist():
            on = curved & (column == j)
            ends[:, on] = np.sort(self._first.curves[j](ends[:, on].ravel()).reshape(2, -1), axis=0)
        start, stop = np.where(self._sloped[piece], ends, 0.0)
        return InputRegion(column, piece, low, high, start, stop, self._whole[column] & ~curved)

    def _inverse(self, j: int, low: float, high: float, position: float) -> float:
        """The last value at which the curve has not passed the position."""
        curve, column = self._first.curves[j], self.schema.columns[j]
        at_low, at_high = curve(np.array([low, high]))
        if position in (at_low, at_high):
            return low if position == at_low else high
        sign = 1 if at_low < at_high else -1
        found = last_true(lambda x: sign * curve(column.floor(x)) <= sign * position, low, high)
        return float(column.floor(found)[0])

    def _check_refusal(self, j: int, value: float) -> None:
        """A value in no piece must be refused, but some runtimes give a class for NaN scores."""
        if (j, str(value)) in self._checked:
            return
        row = self.sample[None].copy()
        row[0, j] = self.schema.columns[j].floor(value)
        if self._first.locate(row)[0][0, j] == NO_PIECE and self._is_answered(row):
            raise UnsupportedError(
                f"The model names a class when {self.schema.names[j]!r} is {value}, but its "
                "scores have no bounds there. Replace such values before the model sees them."
            )
        self._checked.add((j, str(value)))

    def _is_answered(self, rows: Floats) -> bool:
        try:
            self.network.black_box.predict(rows)
        except InputError:
            return False
        return True


def has_weights(weights: Matrix, errors: Matrix) -> Bools:
    """Which rows are not all 0."""
    return np.asarray(abs(weights).sum(axis=1) + errors.sum(axis=1) != 0)


def spans_of(box: Box) -> tuple[Ints, Floats, Floats]:
    """The column and the two ends of each span, in column order; NaN for the missing value."""
    spans = [(j, *span) for j, values in enumerate(box) for span in values.spans]
    spans += [(j, math.nan, math.nan) for j, values in enumerate(box) if values.missing]
    table = np.array(sorted(spans, key=lambda span: span[0])).reshape(-1, 3)
    return table[:, 0].astype(np.int64), table[:, 1].copy(), table[:, 2].copy()


@kernel
def _overlaps(
    first_piece: Ints, starts: Floats, ends: Floats, column: Ints, low: Floats, high: Floats
) -> tuple[Ints, Ints]:
    """Each pair of a span and a piece that share a value."""
    spans = np.empty(len(column) + len(starts), dtype=np.int64)
    pieces, count = np.empty_like(spans), 0
    for span in range(len(column)):
        for piece in range(first_piece[column[span]], first_piece[column[span] + 1]):
            missing = np.isnan(low[span]) and np.isnan(starts[piece])
            if missing or (starts[piece] <= high[span] and low[span] <= ends[piece]):
                spans[count], pieces[count] = span, piece
                count += 1
    return spans[:count], pieces[:count]

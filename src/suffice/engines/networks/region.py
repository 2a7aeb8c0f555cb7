"""A box as the network sees it, and the verification problem over it.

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
from suffice.models.layers import NO_PIECE
from suffice.models.network import OVERFLOW, Network
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.jit import kernel
from suffice.schema.floats import last_true
from suffice.schema.table import Schema
from suffice.schema.valueset import Box
from suffice.search.oracle import UndecidedError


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
        self._sloped = np.asarray(first.slope.any(axis=1) | first.slope_error.any(axis=1))
        effects = self._sloped | first.offset.any(axis=1) | first.offset_error.any(axis=1)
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
        missed *= np.abs(self._first.slope[at.piece]).sum(axis=1)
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


class Problem(NamedTuple):
    """Maximise the *margin* over a region; in arrays, for the kernels and the MILP.

    Units are numbered through all layers. Those of the last are the *outputs*, such as a rival
    class's leads over the classes that it must beat, and the margin is the least of them. Only the
    columns that vary are left; the others are folded into the first layer's bias.
    """

    first_segment: Ints
    """Column `c` has the segments from `first_segment[c]` up to `first_segment[c + 1]`."""
    start: Floats
    stop: Floats
    whole: Bools
    lines: Floats
    """What a segment adds to the first layer: its offset in row `2 * segment`, then its slope."""
    lines_by_unit: Floats
    """The transpose, for the loops that run over segments."""
    first_unit: Ints
    """Layer `k` has the units from `first_unit[k]` up to `first_unit[k + 1]`."""
    incoming: Floats
    """For a unit past the first layer, its weights on the layer before."""
    outgoing: Floats
    """For a unit before the last layer, the weights on it of the layer after."""
    bias: Floats
    error: Floats
    """How far rounding can move each unit, anywhere in the region."""

    @property
    def tolerance(self) -> float:
        """How far rounding can move the margin."""
        return float(self.error[self.first_unit[-2] :].max())


class MarginNetwork:
    """A network with an output for each column of `objectives`, which weighs its scores."""

    def __init__(self, network: Network, objectives: Floats) -> None:
        self._network, self._objectives = network, objectives
        weights = [layer.weights for layer in network.layers]
        biases = [network.first.bias, *(layer.bias for layer in network.layers)]
        biases[-1] = biases[-1] @ self._objectives
        if weights:
            weights[-1] = weights[-1] @ self._objectives
        widths = [len(bias) for bias in biases]
        self._bias, self._first_unit = np.concatenate(biases), run_starts(widths)
        self._incoming, self._outgoing = np.zeros((2, sum(widths), max(widths)))
        for first, middle, matrix in zip(
            self._first_unit, self._first_unit[1:], weights, strict=False
        ):
            self._outgoing[first:middle, : matrix.shape[1]] = matrix
            self._incoming[middle : middle + matrix.shape[1], : len(matrix)] = matrix.T

    def first_units(self, sums: Floats) -> Floats:
        """Applies the objectives to first-layer terms, if that layer is also the last."""
        return sums if self._network.layers else sums @ self._objectives

    def problem(self, part: ReducedRegion) -> Problem:
        lines, base = self.first_units(part.lines), self.first_units(part.base)
        segments = part.segments
        return Problem(
            part.first_segment,
            segments.start,
            segments.stop,
            segments.whole,
            lines,
            np.ascontiguousarray(lines.T),
            self._first_unit,
            self._incoming,
            self._outgoing,
            np.append(base, self._bias[len(base) :]),
            np.concatenate([*part.errors[:-1], part.errors[-1] @ np.abs(self._objectives)]),
        )


class ReducedRegion:
    """A region with its fixed columns folded into the first layer's bias."""

    def __init__(self, network: Network, region: InputRegion) -> None:
        self.region = region
        first, counts = network.first, np.bincount(region.column)
        self._first_of_all = run_starts(counts)[:-1]
        self._start = region.start[self._first_of_all]
        self._varies = (counts > 1) | (self._start < region.stop[self._first_of_all])
        self.columns, varying = np.flatnonzero(self._varies), self._varies[region.column]
        self.segments = region.taking(varying)
        self.first_segment = run_starts(counts[self._varies])
        self._shift = self._first_of_all[self._varies] - self.first_segment[:-1]

        piece, position = region.piece[~varying], region.start[~varying]
        self.base = first.bias + first.offset[piece].sum(axis=0) + position @ first.slope[piece]
        lines = [first.offset[self.segments.piece], first.slope[self.segments.piece]]
        self.lines = np.stack(lines, axis=1).reshape(-1, len(self.base))
        self.errors = _errors(network, region, self._first_of_all)

    @property
    def finite(self) -> bool:
        """Whether it has finitely many points."""
        return bool((self.segments.whole | (self.segments.start == self.segments.stop)).all())

    def reduce(self, point: Point) -> Point:
        """A point without its fixed columns. A segment of -1 stays so."""
        segment = point.segment[self._varies]
        return Point(np.where(segment < 0, -1, segment - self._shift), point.position[self._varies])

    def expand(self, point: Point) -> Point:
        segment, position = self._first_of_all.copy(), self._start.copy()
        segment[self._varies], position[self._varies] = point.segment + self._shift, point.position
        return Point(segment, position)


def _errors(network: Network, region: InputRegion, first_segment: Ints) -> list[Floats]:
    """Forward error analysis: by layer, the most that rounding can move each unit."""
    first, piece = network.first, region.piece
    offset, slope = first.offset[piece], first.slope[piece]
    reach = np.maximum(np.abs(region.start), np.abs(region.stop))[:, None]
    most = offset + np.maximum(slope * region.start[:, None], slope * region.stop[:, None])
    error = first.offset_error[piece] + first.slope_error[piece] * reach
    if len(piece) > len(first_segment):
        most, error = (np.maximum.reduceat(part, first_segment) for part in (most, error))
    upper, errors = first.bias + most.sum(axis=0), [first.bias_error + error.sum(axis=0)]
    for layer in network.layers:
        sizes = np.maximum(upper, 0)
        errors.append(layer.apply(sizes, np.clip(upper + errors[-1], 0, errors[-1]))[1])
        upper = sizes @ np.maximum(layer.weights, 0) + layer.bias
    if not all(each.max() < OVERFLOW for each in errors):
        raise UndecidedError
    return errors

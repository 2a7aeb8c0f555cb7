"""Ways to keep a relaxation from giving the same false point again."""

import math
from collections.abc import Iterable

import numpy as np

from suffice.models.layers import NO_PIECE, FirstLayer
from suffice.oracles.network.options import RowOptions, inputs_of
from suffice.oracles.network.region import Point
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column
from suffice.schema.formulas import Arithmetic, Formula, Junction, Membership, Predicate
from suffice.schema.table import Schema
from suffice.schema.valueset import Box, ValueSet

_PARTS = 8
_FINEST = 1e-9
"""A part this small of a range, or of a move along a curve, is not cut further."""
_MISMATCH = 1e-5
_LEAST_SHARE = 0.1
_FINITE = ValueSet.between(-np.finfo(np.float64).max, np.finfo(np.float64).max)


class Cuts:
    """For each column of an extended row, values after which a new option begins."""

    def __init__(self, schema: Schema) -> None:
        self._columns = schema.extended_columns
        self._cuts: dict[int, Floats] = {}

    def around(self, column: int, values: ValueSet) -> None:
        for low, high in values.spans:
            self._add(column, [math.nextafter(low, -math.inf), high])

    def along_curves(self, options: RowOptions, point: Point, row: Floats) -> bool:
        """Cuts the curved options of a point into parts. Whether there were any."""
        low, high = options.ends[:, point.option]
        curved = np.flatnonzero(options.bend[point.option].any(axis=1))
        moves = np.nan_to_num(np.abs(high[curved] - row[curved]), posinf=0.0)
        coarse = curved[high[curved] - low[curved] > _FINEST * moves].tolist()
        for column in coarse:
            self._add(column, np.linspace(low[column], high[column], _PARTS + 1))
        return bool(coarse)

    def applied(self, box: Box) -> Box:
        """The same values, in spans that may touch."""
        return tuple(
            _cut(self._columns[j], values, self._cuts[j]) if j in self._cuts else values
            for j, values in enumerate(box)
        )

    def _add(self, column: int, values: Iterable[float]) -> None:
        self._cuts[column] = np.union1d(self._cuts.get(column, []), list(values))


def _cut(column: Column, values: ValueSet, cuts: Floats) -> ValueSet:
    spans: list[tuple[float, float]] = []
    for low, high in values.spans:
        inner = cuts[(low <= cuts) & (cuts < high)]
        lows = column.ceil(np.append(low, np.nextafter(inner, np.inf)))
        highs = column.floor(np.append(inner, high))
        spans += zip(lows[lows <= highs].tolist(), highs[lows <= highs].tolist(), strict=True)
    return ValueSet(tuple(spans), values.missing)


def other_than_row(row: Floats, columns: Iterable[int]) -> Predicate:
    return Junction(tuple(~Membership(j, ValueSet.point(row[j])) for j in columns), either=True)


def other_than_inputs(first: FirstLayer, schema: Schema, row: Floats) -> Predicate:
    """That the network tells a row from this one. `row` is extended."""
    inputs, alike = inputs_of(schema), []
    for column, piece in zip(inputs.tolist(), first.locate(row[None, inputs])[0][0], strict=True):
        flat = piece != NO_PIECE and not np.any([first.slope[piece], first.slope_error[piece]])
        whole_piece = ValueSet.between(first.low[piece], first.high[piece]) if flat else ValueSet()
        alike.append(Membership(column, whole_piece | ValueSet.point(row[column])))
    return ~Junction(tuple(alike))


def misderived(schema: Schema, options: RowOptions, values: Floats) -> list[int]:
    """The derived columns whose relaxed values are not what their sources give."""
    true, wrong = schema.extended(values[None, : len(schema.columns)])[0], []
    for column in range(len(schema.columns), len(values)):
        ends = options.ends[:, options.of_column(column)]
        width = np.ptp(ends[np.isfinite(ends)]) if np.isfinite(ends).any() else 0.0
        if not np.isclose(true[column], values[column], 0.0, _MISMATCH * width, equal_nan=True):
            wrong.append(column)
    return wrong


def divisors(formula: Formula) -> frozenset[int]:
    if not isinstance(formula, Arithmetic):
        return frozenset()
    right = formula.right.columns if formula.sign == "/" else divisors(formula.right)
    return divisors(formula.left) | right


def split(box: Box, columns: Iterable[int], whole: Box, at: Floats, row: Floats) -> list[Box]:
    """In the column that has most left of its values in `whole`. Nothing if none has much."""
    parts = {j: found for j in sorted(columns) if (found := _parts(box[j], at[j], row[j]))}
    share, j = max(((_share(box[j], whole[j]), j) for j in parts), default=(0.0, 0))
    if share < _FINEST:
        return []
    return [(*box[:j], part, *box[j + 1 :]) for part in parts[j]]


def _share(values: ValueSet, whole: ValueSet) -> float:
    if values & _FINITE != values:
        return math.inf
    (low, high), (least, most) = _hull(values), _hull(whole & _FINITE)
    return (high - low) / (most - least)


def _hull(values: ValueSet) -> tuple[float, float]:
    return values.spans[0][0], values.spans[-1][1]


def _parts(values: ValueSet, at: float, own: float) -> list[ValueSet]:
    """What formulas treat apart goes first: missing, infinite and zero values."""
    odd = [ValueSet.point(each) for each in (math.nan, -math.inf, math.inf)]
    by_sign = [ValueSet.point(0.0), *(ValueSet((span,)) for span in (~ValueSet.point(0.0)).spans)]
    for sides in ([*odd, _FINITE], by_sign):
        if len(parts := _within(values, sides)) > 1:
            return parts
    if not values.spans or len(set(_hull(values))) == 1:
        return []
    low, high = _hull(values)
    if at != own or not low < at < high:
        margin = _LEAST_SHARE * (high - low)
        at = min(max(low + margin, at), high - margin, math.nextafter(high, -math.inf))
    below = ValueSet.between(-math.inf, at)
    return _within(values, [below, ~below])


def _within(values: ValueSet, sides: list[ValueSet]) -> list[ValueSet]:
    return [part for side in sides if not (part := values & side).empty]

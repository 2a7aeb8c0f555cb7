"""Turns points of a relaxation into real rows, by trying many nearby ones at once."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from suffice.engines.base import ColumnTypes
from suffice.engines.constraints.relations import Relations
from suffice.engines.networks.options import RowOptions, inputs_of
from suffice.engines.networks.region import Point, spans_of
from suffice.engines.networks.search import wins_tie
from suffice.models.layers import NO_PIECE, FirstLayer
from suffice.models.network import UNSURE, Network
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.column import Column
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.formulas import Arithmetic, Formula, Junction, LinearTest, Membership, Predicate
from suffice.schema.steps import step_of
from suffice.schema.table import Schema
from suffice.schema.valueset import Box, ValueSet

_STEPS = 4.0 ** -np.arange(-1, 20)
_SHARES = np.linspace(0, 1, 33)
_MOST_ZOOMS = 40
_PRECISION = 1e-9


class Repair:
    """A row *counts* if it is in the box, can occur, and is of a wanted class."""

    def __init__(
        self,
        network: Network,
        schema: Schema,
        domain: Domain | None,
        relations: Relations,
        box: Box,
        classes: Sequence[int],
        distance: Distance,
    ) -> None:
        self._network, self._schema, self._domain = network, schema, domain
        self._classes, self._distance = classes, distance
        self._types, self._spans = ColumnTypes(schema), spans_of(box)
        self.clauses = [each for each in relations.all if isinstance(each, Predicate)]

    def stored(self, values: Floats) -> Floats:
        """The nearest values that the columns can hold."""
        return self._types.nearest(values)

    def occurring(self, rows: Floats) -> Bools:
        kept, domain = self._inside(rows), self._domain
        if domain is not None:
            kept &= domain.can_occur(rows)
            for group in domain.combinations:
                kept &= domain.has_each(group, rows)
        return kept

    def counts(self, row: Floats) -> bool:
        """Within rounding, the model itself is asked. Raises `UndecidedError` if it wavers."""
        if not self.occurring(row[None])[0]:
            return False
        inputs = self._schema.model_rows(row[None])
        label = self._network.sure_classes(inputs)[0]
        if label != UNSURE or (self._network.first.locate(inputs)[0] < 0).any():
            return label in self._classes
        return wins_tie(self._network, inputs[0], self._classes)

    def mended(self, row: Floats) -> Floats:
        """While that breaks fewer constraints, a column moves to where a broken test just holds."""
        for _ in self.clauses:
            extended = self._schema.extended(row[None])
            broken = [clause for clause in self.clauses if not clause(extended)[0]]
            moves = [self._balancing(row, extended, test) for test in _tests(broken)]
            rows = np.vstack([row, *moves])
            rows = rows[self._inside(rows)]
            if len(rows) < 2:
                break
            extended = self._schema.extended(rows)
            breaches = np.sum([~clause(extended) for clause in self.clauses], axis=0)
            if breaches.min() >= len(broken):
                break
            row = rows[np.lexsort((self._costs(rows), ~self._wanted(rows), breaches))[0]]
        return row

    def nudged(self, row: Floats) -> Floats | None:
        """The nearest that counts among a few steps of the columns that have moved."""
        move = self._move(row)
        alone = np.diag(move)[np.flatnonzero(move)]
        directions = np.vstack([move, alone, -alone])
        steps = (_STEPS[:, None, None] * directions).reshape(-1, len(row))
        rows = np.where(steps > 0, self._types.ceil(row + steps), self._types.floor(row + steps))
        rows = rows[self._surely_counting(rows)]
        by_cost = rows[np.argsort(self._costs(rows), kind="stable")]
        return next((each for each in by_cost if self._distance.of(each) < math.inf), None)

    def pulled_in(self, row: Floats, deadline: Deadline) -> Floats:
        """For a row that counts, each column in turn goes as far back as it then still does."""
        distance = self._distance
        changed = np.flatnonzero(distance.changed(row))
        changed = changed[np.argsort(-distance.terms(row)[changed], kind="stable")]
        while len(changed) and not deadline.expired:
            undone = changed[:, None] == np.arange(len(row))
            undone = undone[self._surely_counting(np.where(undone, distance.row, row))]
            if not len(undone):
                break
            rows = np.where(undone.cumsum(axis=0), distance.row, row)
            row = rows[np.flatnonzero(np.append(True, self._surely_counting(rows[1:])))[-1]]
            changed = changed[distance.changed(row)[changed]]
        # A column that went as far as it can is likely the best value for its cost.
        column, *ends = self._spans
        at_end = np.isin(changed, column[(row[column] == ends).any(axis=0)])
        changed = changed[np.argsort(at_end, kind="stable")]
        for each in changed[(distance.slope * self._move(row))[changed] != 0].tolist():
            row = self._shortened(row, each, deadline)
        return row

    def _shortened(self, row: Floats, column: int, deadline: Deadline) -> Floats:
        start = too_near = self._distance.row[column]
        for _ in range(_MOST_ZOOMS):
            width = row[column] - too_near
            least = max(
                step_of(self._schema.columns[column]), _PRECISION * abs(row[column] - start)
            )
            if abs(width) <= least or deadline.expired:
                break
            rows = np.tile(row, (len(_SHARES), 1))
            rows[:-1, column] = too_near + width * _SHARES[:-1]
            rows = self.stored(rows)
            first = 1 + int(np.append(self._surely_counting(rows[1:-1]), True).argmax())
            if (rows[first - 1, column], rows[first, column]) == (too_near, row[column]):
                break
            row, too_near = rows[first], rows[first - 1, column]
        return row

    def _balancing(self, row: Floats, extended: Floats, test: LinearTest) -> Floats:
        excess, rows = test.left(extended)[0] - test.right(extended)[0], [np.empty((0, len(row)))]
        for column, weight in test.difference.weights.items():
            if column < len(row) and weight and math.isfinite(excess):
                kind, even = self._schema.columns[column], row[column] - excess / weight
                below, above = np.nextafter(even, [-np.inf, np.inf])
                values = [*kind.floor([even, below]), *kind.ceil([even, above])]
                rows.append(np.tile(row, (len(values), 1)))
                rows[-1][:, column] = values
        return np.vstack(rows)

    def _move(self, row: Floats) -> Floats:
        """From the row of the distance, in the columns where both have a number."""
        numbers = [column.kind != "category" for column in self._schema.columns]
        moving = np.isfinite(row) & np.isfinite(self._distance.row) & numbers
        return np.subtract(row, self._distance.row, out=np.zeros(len(row)), where=moving)

    def _costs(self, rows: Floats) -> Floats:
        return np.asarray(self._distance.terms(rows).sum(axis=1))

    def _surely_counting(self, rows: Floats) -> Bools:
        kept = self.occurring(rows)
        kept[kept] = self._wanted(rows[kept])
        return kept

    def _wanted(self, rows: Floats) -> Bools:
        return np.isin(self._network.sure_classes(self._schema.model_rows(rows)), self._classes)

    def _inside(self, rows: Floats) -> Bools:
        column, low, high = self._spans
        values = rows[:, column]
        inside = (low <= values) & (values <= high) | np.isnan(values) & np.isnan(low)
        return np.asarray(inside.sum(axis=1) == rows.shape[1])


def leaves(predicates: Iterable[Predicate]) -> Iterator[Predicate]:
    for each in predicates:
        yield from leaves(each.parts) if isinstance(each, Junction) else [each]


def _tests(predicates: Iterable[Predicate]) -> list[LinearTest]:
    return [each for each in leaves(predicates) if isinstance(each, LinearTest)]


# JOINED
# Ways to keep a relaxation from giving the same false point again.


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

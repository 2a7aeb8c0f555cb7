"""Primal heuristics: turn a point of the relaxation into a feasible row, and then shorten it.

A row is *feasible* if it is in the box, can occur, and is of a wanted class. Each step evaluates a
batch of nearby rows at once.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from suffice.engines.base import ColumnTypes
from suffice.engines.constraints.relations import Relations
from suffice.engines.networks.region import spans_of
from suffice.engines.networks.search import wins_tie
from suffice.models.network import UNSURE, Network
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.formulas import Junction, LinearTest, Predicate
from suffice.schema.steps import step_of
from suffice.schema.table import Schema
from suffice.schema.valueset import Box
from suffice.search.oracle import UndecidedError

_STEPS = 4.0 ** -np.arange(-1, 20)
_SHARES = np.linspace(0, 1, 33)
_MOST_COLUMNS = 128
"""Moved alone in one batch, which bounds its time and memory on a wide table."""
_MOST_ZOOMS = 40
_PRECISION = 1e-9


class Repair:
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

    def feasible_near(self, values: Floats, deadline: Deadline) -> Floats | None:
        row, feasible = self._mended(self.rounded(values)), False
        with suppress(UndecidedError):
            feasible = self.is_feasible(row)
        found = row if feasible else self._nudged(row)
        return None if found is None else self._pulled_in(found, deadline)

    def rounded(self, values: Floats) -> Floats:
        """The nearest values that the columns can hold."""
        return self._types.nearest(values)

    def occurring(self, rows: Floats) -> Bools:
        kept, domain = self._inside(rows), self._domain
        if domain is not None:
            kept &= domain.can_occur(rows)
            for group in domain.combinations:
                kept &= domain.has_each(group, rows)
        return kept

    def is_feasible(self, row: Floats) -> bool:
        """At a near tie the model is asked. Raises `UndecidedError` if its answers differ."""
        if not self.occurring(row[None])[0]:
            return False
        inputs = self._schema.model_rows(row[None])
        label = self._network.sure_classes(inputs)[0]
        if label != UNSURE or (self._network.first.locate(inputs)[0] < 0).any():
            return label in self._classes
        return wins_tie(self._network, inputs[0], self._classes)

    def _mended(self, row: Floats) -> Floats:
        """Min-conflicts: moves a column to where a violated test just holds, while that helps."""
        for _ in self.clauses:
            extended = self._schema.extended(row[None])
            broken = [clause for clause in self.clauses if not clause(extended)[0]]
            moves = [self._balancing(row, extended, test) for test in _tests(broken)]
            rows = np.vstack([row, *moves])
            rows = rows[self._inside(rows)]
            if len(rows) < 2:
                break
            extended = self._schema.extended(rows)
            violations = np.sum([~clause(extended) for clause in self.clauses], axis=0)
            if violations.min() >= len(broken):
                break
            row = rows[np.lexsort((self._costs(rows), ~self._wanted(rows), violations))[0]]
        return row

    def _nudged(self, row: Floats) -> Floats | None:
        """The nearest feasible row among steps of many sizes in the columns that have moved."""
        move = self._move(row)
        alone = move * (np.flatnonzero(move)[:_MOST_COLUMNS, None] == np.arange(len(row)))
        directions = np.vstack([move, alone, -alone])
        steps = (_STEPS[:, None, None] * directions).reshape(-1, len(row))
        rows = np.where(steps > 0, self._types.ceil(row + steps), self._types.floor(row + steps))
        rows = rows[self._surely_feasible(rows)]
        by_cost = rows[np.argsort(self._costs(rows), kind="stable")]
        return next((each for each in by_cost if self._distance.of(each) < math.inf), None)

    def _pulled_in(self, row: Floats, deadline: Deadline) -> Floats:
        """Undoes whole changes of a feasible row, then shortens the rest, while it stays so."""
        distance = self._distance
        changed = np.flatnonzero(distance.changed(row))
        changed = changed[np.argsort(-distance.terms(row)[changed], kind="stable")]
        while len(changed) and not deadline.expired:
            undone = changed[:_MOST_COLUMNS, None] == np.arange(len(row))
            undone = undone[self._surely_feasible(np.where(undone, distance.row, row))]
            if not len(undone):
                break
            rows = np.where(undone.cumsum(axis=0), distance.row, row)
            row = rows[np.flatnonzero(np.append(True, self._surely_feasible(rows[1:])))[-1]]
            changed = changed[distance.changed(row)[changed]]
        # A column that went as far as it can is likely the best value for its cost.
        column, *ends = self._spans
        at_end = np.isin(changed, column[(row[column] == ends).any(axis=0)])
        changed = changed[np.argsort(at_end, kind="stable")]
        for each in changed[(distance.slope * self._move(row))[changed] != 0].tolist():
            row = self._shortened(row, each, deadline)
        return row

    def _shortened(self, row: Floats, column: int, deadline: Deadline) -> Floats:
        """A line search, on ever finer grids, for the least feasible move of one column."""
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
            rows = self.rounded(rows)
            first = 1 + int(np.append(self._surely_feasible(rows[1:-1]), True).argmax())
            if (rows[first - 1, column], rows[first, column]) == (too_near, row[column]):
                break
            row, too_near = rows[first], rows[first - 1, column]
        return row

    def _balancing(self, row: Floats, extended: Floats, test: LinearTest) -> Floats:
        """The rows in which one column has moved so that the test's two sides about meet."""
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
        """The difference from the original row, in the columns where both have a number."""
        numbers = [column.kind != "category" for column in self._schema.columns]
        moving = np.isfinite(row) & np.isfinite(self._distance.row) & numbers
        return np.subtract(row, self._distance.row, out=np.zeros(len(row)), where=moving)

    def _costs(self, rows: Floats) -> Floats:
        return np.asarray(self._distance.terms(rows).sum(axis=1))

    def _surely_feasible(self, rows: Floats) -> Bools:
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

"""A box as the search sees it from a row: its open cells, their points, and what each costs."""

from __future__ import annotations

import numpy as np

from suffice.engines.composite.goals import Goals
from suffice.engines.composite.members import HIGH, LOW, NEAR, Pool
from suffice.engines.composite.relaxation import TERM_ROOM, Points
from suffice.engines.trees.budget import Costs, costs_of
from suffice.engines.trees.oracle import CellValues, Spans
from suffice.models.composite import Composite
from suffice.models.grid import first_at_least
from suffice.runtime.arrays import Floats, Int32s
from suffice.runtime.jit import kernel
from suffice.runtime.memo import Recent
from suffice.schema.distance import Distance
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.table import Schema
from suffice.schema.valueset import Box, ValueSet


class Space:
    """A composite over some columns. It prefers the values that `rows` have."""

    def __init__(self, form: Composite, pool: Pool, schema: Schema, rows: Floats) -> None:
        self.form, self.pool, self.goals = form, pool, Goals(form, pool)
        self.schema, self.rows = schema, rows
        # The entry holds `schema` and `rows`, so that their ids cannot be reused.
        self.values, *_ = form.shared(_recent_values).get(
            (id(schema), id(rows)),
            lambda: (CellValues(self.pool.grid, schema, rows), schema, rows),
        )


def _recent_values(form: Composite) -> Recent[tuple[CellValues, Schema, Floats]]:
    return Recent(1)


class Scene:
    def __init__(self, space: Space, box: Box, near: Floats, distance: Distance | None) -> None:
        """With a `distance`, `near` is its row. Without, cells cost by how far they are from it."""
        pool, layout = space.pool, space.pool.members.layout
        self.space, self.box, self.near, self.distance = space, box, near, distance
        self._spans, self.cells = space.values.inside(box)
        self.origin = pool.grid.cells(near[None])[0]
        own = pool.grid.first_cell[:-1] + self.origin
        # A column may keep its value even if its type cannot hold that.
        kept = np.array([each.has(value) for each, value in zip(box, near.tolist(), strict=True)])
        self.cells[own[kept]] = True
        self.cells &= pool.defined
        value = np.empty((len(self.cells), 3))
        if space.form.layers or distance is not None:
            value[:] = space.values.nearest(self._spans, near)[:, None]
            value[own[kept]] = near[kept, None]
            _set_ends(space.values.cells, pool.grid.all_tops, self._spans, value)
        slope, fee = np.zeros((2, len(near)))
        if distance is None:
            apart = np.abs(np.arange(len(self.cells)) - own[layout.cell_column]).astype(np.float64)
            self.costs = Costs(apart, own, np.full(len(own), -1), np.ones(len(own)), len(own))
        else:
            own = np.where(kept, own, -1)
            self.costs = costs_of(distance, layout, self.cells, value[:, NEAR], own)
            slope, fee = np.where(np.isnan(near), 0.0, [distance.slope, distance.fee])
        terms, bulge, self.sizes, self.errors = pool.terms(value, self.cells)
        room = np.where(np.arange(len(self.sizes)) < pool.members.first_term, 1, TERM_ROOM)
        self.points = Points(value, terms, bulge, pool.sloped.copy(), slope, fee, self.sizes / room)

    @property
    def is_empty(self) -> bool:
        return not np.logical_or.reduceat(self.cells, self.space.pool.grid.first_cell[:-1]).all()

    @property
    def farthest(self) -> float:
        """Further than any row of the box."""
        costs, points = self.costs.distance, self.points
        widths = np.nan_to_num(points.value[:, HIGH] - points.value[:, LOW])
        beyond = (points.slope * points.moves)[self.space.pool.members.layout.cell_column] * widths
        most = (costs + beyond)[costs < np.inf].max() + points.fee.max()
        return float(2 * len(self.near) * most + 1)

    def narrowed(self, column: int, values: ValueSet) -> Scene:
        box = (*self.box[:column], values, *self.box[column + 1 :])
        return Scene(self.space, box, self.near, self.distance)

    def row(self, cells: Int32s, ends: Int32s) -> Floats:
        """The row at these points. Where any value of a cell will do, it takes a plain one."""
        pool = self.space.pool
        plain = self.space.values.row(cells, self._spans, self.near)
        at_points = self.points.value[pool.grid.first_cell[:-1] + cells, ends]
        priced = np.isfinite(self.near) & (self.distance is not None)
        return np.where(pool.sloped | priced, at_points, plain)


@kernel
def _set_ends(cells: Spans, tops: Floats, box: Spans, value: Floats) -> None:
    """Move the two ends of each cell out from its nearest point, as far as the box allows."""
    for column in range(len(box.first) - 1):
        first, end = cells.first[column], cells.first[column + 1]
        for span in range(box.first[column], box.first[column + 1]):
            for cell in range(first_at_least(tops, first + 1, end, box.low[span]), end):
                low = max(box.low[span], cells.low[cell], -FLOAT32_MAX)
                high = min(box.high[span], cells.high[cell], FLOAT32_MAX)
                if low <= high:
                    value[cell, LOW] = min(value[cell, LOW], low)
                    value[cell, HIGH] = max(value[cell, HIGH], high)
                if tops[cell] >= box.high[span]:
                    break

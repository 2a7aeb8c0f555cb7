"""Holds a search over cells to the rows that can occur, and bounds a sum of trees over those."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from suffice.engines.base import Bound, BoxSearch
from suffice.engines.constraints.oracle import ConstrainedSearch, Inputs
from suffice.engines.constraints.relations import Relations, inputs_of
from suffice.engines.trees.bounds import SumSearch, climb
from suffice.engines.trees.oracle import EnsembleOracle
from suffice.models.outcome import ANY_CLASS, Outcome
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.valueset import Box

AmongCells = Callable[[Bools, Int32s, Deadline], Int32s | None]
"""Takes some cells and a point to start from. It gives a wanted point, or None if there is none."""


@dataclass(frozen=True)
class _InBoxes(BoxSearch):
    oracle: EnsembleOracle
    among: AmongCells

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        """`among` says what is wanted, whatever the outcome."""
        values, grid = self.oracle.values, self.oracle.grid
        spans, cells = values.inside(box)
        if not np.logical_or.reduceat(cells, grid.first_cell[:-1]).all():
            return None
        point = self.among(cells, grid.cells(near[None])[0], deadline)
        return None if point is None else values.row(point, spans, near)


def find_in(
    domain: Domain,
    inputs: Sequence[int],
    oracle: EnsembleOracle,
    among: AmongCells,
    near: Floats,
    deadline: Deadline,
) -> Floats | None:
    """A wanted row of the domain. The oracle's trees read `inputs` of the extended row."""
    search: BoxSearch = _InBoxes(oracle, among)
    if not domain.is_box:
        known = Inputs(inputs, None, oracle.grid.tops)
        search = ConstrainedSearch(search, known, Relations.of(domain))
    return search.find(domain.box, ANY_CLASS, near, deadline)


def bound_in(
    domain: Domain, oracle: EnsembleOracle, weights: Floats, near: Floats, deadline: Deadline
) -> Bound:
    """As `BoxOracle.bound`, but tight under groups, constraints and derived columns too."""
    if domain.is_box:
        return oracle.bound(domain.box, weights, near, deadline)
    trees, inputs, best = oracle.trees, inputs_of(domain.schema).tolist(), None
    search = SumSearch(oracle.model, trees, weights)

    def exceed(level: float, deadline: Deadline) -> float | None:
        nonlocal best

        def above(cells: Bools, start: Int32s, deadline: Deadline) -> Int32s | None:
            return search.above(level, cells, start, deadline)

        row = find_in(domain, inputs, oracle, above, near if best is None else best, deadline)
        if row is None:
            return None
        best = row
        return search.sum_at(domain.schema.model_rows(row[None]))

    relations = Relations.of(domain)
    if (whole := relations.narrowed(relations.extended(domain.box)).box) is None:
        return Bound(-math.inf, None)
    cells = oracle.values.inside(tuple(whole[at] for at in inputs))[1]
    start = oracle.grid.cells(domain.schema.model_rows(near[None]))[0]
    return Bound(
        climb(exceed, -math.inf, search.ceiling(cells, start), deadline) + search.error, best
    )

"""Whether a tree model can give certain classes inside a box, and where."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from suffice.models.trees import Trees
from suffice.oracles.base import BoxOracle
from suffice.oracles.ensemble.cells import CellValues
from suffice.oracles.ensemble.search import (
    FOUND,
    SEARCHING,
    WORK_PER_CALL,
    advance,
    model_of,
    new_search,
)
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.table import Schema
from suffice.schema.valueset import Box


class EnsembleOracle(BoxOracle):
    def __init__(self, trees: Trees, schema: Schema, data: Floats) -> None:
        self.n_classes = trees.n_classes
        self.model = model_of(trees)
        self.values = CellValues(trees.grid, schema, data)

    def find(
        self, box: Box, classes: Sequence[int], near: Floats, deadline: Deadline
    ) -> Floats | None:
        spans, is_open = self.values.inside(box)
        if not np.logical_or.reduceat(is_open, self.model.layout.first_cell[:-1]).all():
            return None
        wanted = np.zeros(self.n_classes, dtype=np.bool_)
        wanted[list(classes)] = True
        search = new_search(self.model, wanted, self.values.cells(near))
        search.region.open[:] = is_open
        search.state["rival"] = -1
        outcome = SEARCHING
        while outcome == SEARCHING:
            deadline.check()
            outcome = advance(self.model, search, int(search.state["work"]) + WORK_PER_CALL)
        return self.values.row(search.point, spans, near) if outcome == FOUND else None

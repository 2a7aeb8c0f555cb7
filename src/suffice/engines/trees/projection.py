"""The smaller ensemble that a model is among some of its cells.

Every step of a search passes over the cells of the columns that vary, and a deep forest has
thousands in each. In a small box most tests are decided. Without them the cells merge, and the same
search is several times quicker.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.engines.trees.layout import layout_of
from suffice.engines.trees.region import new_region, refresh_sides
from suffice.engines.trees.search import model_of
from suffice.models.splits import LEAF, Splits
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Int32s, Ints
from suffice.runtime.deadline import Deadline

_WORK_PER_CELL, _WORK_PER_NODE = 8, 100


class Projection:
    """`model` classifies the rows of those cells as the whole model does."""

    def __init__(self, trees: Trees, cells: Bools, deadline: Deadline) -> None:
        small, self._first = _contracted(trees, cells), trees.grid.first_cell[:-1]
        self.model, self._small_first = model_of(small), small.grid.first_cell[:-1]
        starts = np.zeros(len(cells), dtype=np.bool_)
        starts[self._first] = starts[self._first + 1] = True
        for first, tops, kept in zip(self._first, trees.grid.tops, small.grid.tops, strict=True):
            starts[first + 2 + np.searchsorted(tops, kept[:-1])] = True
        self._starts = np.flatnonzero(starts)
        self.merged: Ints = starts.cumsum() - 1
        """For each cell of the whole model, the one here that holds it."""
        deadline.spend(_WORK_PER_CELL * len(cells) + _WORK_PER_NODE * len(small.splits.column))

    def point(self, point: Int32s) -> Int32s:
        """A cell within each column, from the whole model's numbering to this one."""
        return np.asarray(self.merged[self._first + point] - self._small_first, dtype=np.int32)

    def gathered(self, how: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        """For each cell here, the values of the cells that it holds, combined."""
        return np.asarray(how.reduceat(values, self._starts))


def _contracted(trees: Trees, cells: Bools) -> Trees:
    layout, splits, vote = trees.shared(layout_of), trees.splits, trees.vote
    region = new_region(layout, cells)
    refresh_sides(layout, region)

    def undecided(nodes: Ints) -> Ints:
        """The first fork or leaf on the way down from each node."""
        nodes, going = nodes.copy(), np.arange(len(nodes))
        while len(going):
            sides = region.sides[layout.test[nodes[going]]]
            decided = (sides == 1) | (sides == 2)
            going, right = going[decided], sides[decided] - 1
            nodes[going] = layout.children[2 * nodes[going] + right]
        return nodes

    levels, below = [undecided(splits.roots)], np.full((2, len(splits.column)), LEAF)
    while len(forks := levels[-1][splits.column[levels[-1]] != LEAF]):
        levels.append(undecided(np.append(splits.left[forks], splits.right[forks])))
        below[:, forks] = levels[-1].reshape(2, -1)
    kept = np.sort(np.concatenate(levels))
    left, right = np.where(below[:, kept] == LEAF, LEAF, np.searchsorted(kept, below[:, kept]))
    small = Splits(
        roots=np.searchsorted(kept, levels[0]),
        column=splits.column[kept],
        left=left,
        right=right,
        threshold=splits.threshold[kept],
        missing_left=splits.missing_left[kept],
        stated=splits.stated[kept],
        set_index=splits.set_index[kept],
        sets=splits.sets,
    )
    stages = vote.stages
    if len(stages.ends):
        stages = stages._replace(values=stages.values[kept])
    return Trees(small, vote._replace(values=vote.values[kept], stages=stages), trees.n_columns)

"""Walks many rows down many trees, fast.

A walk down a tree is a chain of loads, each waiting for the last, and of branches that cannot be
foreseen. So several rows go down each tree side by side, a step at a time and without branching,
which lets the processor overlap them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from suffice.models.grid import Grid
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import kernel

Unsigned: TypeAlias = NDArray[np.uint32]
_Four: TypeAlias = tuple[Any, Any, Any, Any]

_LANES = 8
_NODE = np.dtype(
    [
        ("threshold", "f8"),
        ("column", "u4"),
        ("table", "u4"),
        ("children", "u4", (2,)),
        ("inner", "u1"),
    ],
    align=True,
)
"""A row goes right if its value is over `threshold` or its cell is marked in the node's table.
A leaf is its own child, so a row that has arrived can keep in step with the others."""


@dataclass(frozen=True, eq=False)
class Walker:
    roots: Int32s
    nodes: NDArray[Any]
    rights: Bools
    """The tables, end to end."""
    grid: Grid
    set_columns: Ints
    """The columns that set tests ask about. In the others, only the missing cell matters."""

    @classmethod
    def of(cls, splits: Splits, grid: Grid) -> Walker:
        table, sides = grid.set_tables(splits)
        leaf, is_set = splits.column == LEAF, table != NO_SET
        set_columns = np.unique(splits.column[is_set])
        # Plain nodes share two tables, one mark apart: the first sends the missing cell right.
        shared = np.arange(grid.sizes[set_columns].max(initial=2) + 1) == 0
        nodes = np.empty(len(leaf), dtype=_NODE)
        nodes["threshold"] = np.where(is_set, np.inf, splits.threshold)
        nodes["inner"] = ~leaf
        nodes["column"] = np.where(leaf, 0, splits.column)
        nodes["table"] = np.where(is_set, len(shared) + table, splits.missing_left)
        for side, children in enumerate((splits.left, splits.right)):
            nodes["children"][:, side] = np.where(leaf, np.arange(len(leaf)), children)
        roots = splits.roots.astype(np.int32)
        return cls(roots, nodes, np.append(shared, ~sides), grid, set_columns)

    def leaves(self, rows: Floats) -> Unsigned:
        """For each tree, the leaf of each row."""
        if 0 < len(rows) < _LANES:
            return self.leaves(rows[np.arange(_LANES) % len(rows)])[:, : len(rows)].copy()
        rows = np.require(rows, np.float64, ["C", "W"])
        return _reach(self.roots, self.nodes, self.rights, rows, self._cells(rows))

    def _cells(self, rows: Floats) -> Unsigned | None:
        """None where thresholds alone decide; the kernel is then compiled without tables."""
        missing = np.isnan(rows)
        if not len(self.set_columns) and not missing.any():
            return None
        cells = (~missing).astype(np.uint32)
        for column in self.set_columns.tolist():
            cells[:, column] = self.grid.column_cells(column, rows[:, column])
        return cells


@kernel
def _reach(
    roots: Int32s, nodes: NDArray[Any], rights: Bools, rows: Floats, cells: Unsigned | None
) -> Unsigned:
    """For each tree, the leaf of each row; there are at least `_LANES` rows.

    The lanes are tuples, which stay in registers, and unsigned indices spare Numba's test for
    negative ones. Each doubles the speed.
    """
    reached = np.empty((len(roots), len(rows)), dtype=np.uint32)
    for tree in range(len(roots)):
        root = np.uint32(roots[tree])
        for start in range(0, len(rows), _LANES):
            first = min(start, len(rows) - _LANES)
            low = high = (root, root, root, root)
            while _any_inner(nodes, low) | _any_inner(nodes, high):
                low = _step_four(nodes, rights, rows, cells, first, low)
                high = _step_four(nodes, rights, rows, cells, first + 4, high)
            for lane, leaf in enumerate(low + high):
                reached[tree, np.uint64(first + lane)] = leaf
    return reached


@kernel
def _any_inner(nodes: NDArray[Any], at: _Four) -> Any:
    return nodes[at[0]].inner | nodes[at[1]].inner | nodes[at[2]].inner | nodes[at[3]].inner


@kernel
def _step_four(
    nodes: NDArray[Any], rights: Bools, rows: Floats, cells: Unsigned | None, first: int, at: _Four
) -> _Four:
    return (
        _child(nodes[at[0]], rights, rows, cells, np.uint64(first)),
        _child(nodes[at[1]], rights, rows, cells, np.uint64(first + 1)),
        _child(nodes[at[2]], rights, rows, cells, np.uint64(first + 2)),
        _child(nodes[at[3]], rights, rows, cells, np.uint64(first + 3)),
    )


@kernel
def _child(node: Any, rights: Bools, rows: Floats, cells: Unsigned | None, row: np.uint64) -> Any:
    right = rows[row, node.column] > node.threshold
    if cells is not None:
        right |= rights[node.table + cells[row, node.column]]
    return node.children[np.uint32(right)]

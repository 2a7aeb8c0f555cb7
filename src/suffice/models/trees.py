"""The tree form: one tree or an ensemble, over the user's own columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from suffice.models.form import Form
from suffice.models.grid import MISSING, Grid, by_column
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.vote import CUT, Vote, lone_classes
from suffice.models.walker import Walker
from suffice.results.text import counted
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import inlined
from suffice.runtime.threads import blocks, map_threads
from suffice.schema.valueset import ValueSet

_WALKS_PER_CALL = 500_000
_VALUES_PER_CALL = 250_000


class Nodes(NamedTuple):
    """`Splits` as kernels read them: in cells of the grid, with the same node numbers."""

    roots: Int32s
    column: Int32s
    left: Int32s
    right: Int32s
    cut: Int32s
    """Present cells up to this one go left, unless the node has a `table`."""
    missing_left: Bools
    table: Int32s
    """Where the node's run of `sides` starts, or `NO_SET`."""
    sides: Bools
    """Whether each cell goes left, for the nodes that test a set."""


@dataclass(frozen=True, eq=False)
class Trees(Form):
    splits: Splits
    vote: Vote
    n_columns: int
    accepted: Mapping[int, ValueSet] = field(default_factory=dict)
    name = "trees"
    unbounded = True

    @property
    def n_trees(self) -> int:
        return len(self.splits.roots)

    @property
    def n_classes(self) -> int:
        return 2 if self.vote.rule == CUT else len(self.vote.base)

    @cached_property
    def grid(self) -> Grid:
        return Grid.of(self.splits, self.n_columns)

    @cached_property
    def nodes(self) -> Nodes:
        return _in_cells(self.splits, self.grid)

    @cached_property
    def leaf_classes(self) -> Ints:
        """For a single tree, the class at each node; -1 at inner nodes."""
        return np.where(self.splits.column == LEAF, lone_classes(self.vote), -1)

    @property
    def content(self) -> list[Any]:
        s, v = self.splits, self.vote
        accepted = ", ".join(
            f"{column}: ValueSet(spans={values.spans!r}, missing={values.missing!r})"
            for column, values in self.accepted.items()
        )
        return [
            [
                s.roots,
                s.column,
                s.left,
                s.right,
                s.threshold,
                s.missing_left,
                s.stated,
                s.set_index,
            ],
            [[values.spans, values.missing] for values in s.sets],
            [v.values, v.first_score, v.base, v.rule, v.float32, v.divisor, v.cut, v.above],
            [v.stages.ends, v.stages.values, v.stages.divisors, v.stages.weights],
            [self.n_columns, bytearray(f"{{{accepted}}}".encode())],
        ]

    @cached_property
    def tested(self) -> Bools:
        """Which columns some split asks about."""
        return np.isin(np.arange(self.n_columns), self.splits.column)

    @property
    def description(self) -> str:
        return f"{counted(self.n_trees, 'tree')}, read exactly"

    def breakpoints(self, column: int) -> Floats:
        return self.grid.tops[column][:-1]

    def tells_apart(self, rows: Floats, rounded: Floats) -> bool:
        return not np.array_equal(self.grid.cells(rows), self.grid.cells(rounded))

    def predict(self, rows: Floats, n_threads: int = 1) -> Ints:
        classify = self._walker.classify
        size = min(_WALKS_PER_CALL // self.n_trees, _VALUES_PER_CALL // self.n_columns) + 1
        if len(rows) <= size:
            return classify(rows, self.vote)
        pieces = [rows[block] for block in blocks(len(rows), size)]
        return np.concatenate(map_threads(partial(classify, vote=self.vote), pieces, n_threads))

    @cached_property
    def _walker(self) -> Walker:
        return Walker.of(self.splits, self.grid)


@inlined
def goes_left(nodes: Nodes, node: int, cell: int) -> bool:
    if nodes.table[node] != NO_SET:
        return bool(nodes.sides[nodes.table[node] + cell])
    return bool(nodes.missing_left[node] if cell == MISSING else cell <= nodes.cut[node])


@inlined
def leaf_reached(nodes: Nodes, node: int, cells: Int32s) -> int:
    while nodes.column[node] != LEAF:
        left = goes_left(nodes, node, cells[nodes.column[node]])
        node = nodes.left[node] if left else nodes.right[node]
    return node


def _in_cells(splits: Splits, grid: Grid) -> Nodes:
    cut = np.zeros(len(splits.column), dtype=np.int32)
    for column, nodes in enumerate(by_column(splits, len(grid.tops))):
        if len(nodes):
            cut[nodes] = grid.column_cells(column, splits.threshold[nodes])
    table, sides = grid.set_tables(splits)
    return Nodes(
        roots=splits.roots.astype(np.int32),
        column=splits.column.astype(np.int32),
        left=splits.left.astype(np.int32),
        right=splits.right.astype(np.int32),
        cut=cut,
        missing_left=splits.missing_left.astype(np.bool_),
        table=table,
        sides=sides,
    )

"""A tree model packed for walking many spliced rows at once."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Nodes, Trees
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints, Words
from suffice.runtime.jit import kernel
from suffice.schema.features import Features

Unsigned: TypeAlias = NDArray[np.uint32]
"""Indices that are unsigned spare Numba's test for negative ones."""

_NODE = np.dtype(
    [
        ("children", "u4", (2,)),
        ("column", "u4"),
        ("cut", "u4"),
        ("table", "i4"),
        ("first", "u1"),
        ("shift", "u1"),
        ("inner", "u1"),
    ],
    align=True,
)
"""The cells from `first` to `first + cut` go left, or those marked in the node's `table`.
The feature's bit is `1 << shift`. A leaf is its own child."""


class Forest(NamedTuple):
    roots: Unsigned
    nodes: NDArray[Any]
    sides: Bools
    owner: Int32s
    """The feature of each column."""
    bit: Words
    """A bit for each feature. Beyond 64 they share, which costs only some needless walks."""
    first_user: Ints
    users: Int32s
    """From `first_user[f]` up to `first_user[f + 1]`, the trees that test feature f."""
    swing: Floats
    """The most by which each tree can change the lead of one class over another."""
    margin: float
    """A greater lead than this cannot be due to rounding."""

    @classmethod
    def of(cls, trees: Trees, features: Features) -> Forest:
        vote, column, roots = trees.vote, trees.splits.column, trees.splits.roots
        inner = np.flatnonzero(column != LEAF)
        tree = np.searchsorted(roots, inner, side="right") - 1
        uses = np.unique(features.of_column[column[inner]] * len(roots) + tree)
        first_user = np.searchsorted(uses, np.arange(len(features) + 1) * len(roots))
        rank = np.cumsum(np.diff(first_user) > 0)
        values = np.where((column == LEAF)[:, None], vote.values, np.nan)
        most, least = np.fmax.reduceat(values, roots), np.fmin.reduceat(values, roots)
        # The sums kept here are in float64, and drift as leaves are exchanged.
        drift = (len(roots) + 8) * 2.0**-40 * trees.score_bound
        bit = np.uint64(1) << (rank % 64).astype(np.uint64)
        return cls(
            roots=roots.astype(np.uint32),
            nodes=_packed(trees.nodes, (rank % 64)[features.of_column]),
            sides=trees.nodes.sides,
            owner=features.of_column.astype(np.int32),
            bit=bit,
            first_user=first_user,
            users=(uses % len(roots)).astype(np.int32),
            swing=np.sort(most - least, axis=1)[:, -2:].sum(axis=1),
            margin=2 * trees.rounding_error + drift,
        )


class Walks(NamedTuple):
    """Room for a batch of walks, each of one row down one tree."""

    row: Unsigned
    node: Unsigned
    """Where it starts, and afterwards its leaf."""
    forks: Words
    waiting: Unsigned


@kernel
def walks_for(count: int) -> Walks:
    rows, nodes = np.empty(count + 1, np.uint32), np.empty(count + 1, np.uint32)
    return Walks(rows, nodes, np.empty(count + 1, np.uint64), np.empty(count + 1, np.uint32))


@kernel
def descend(
    forest: Forest, walks: Walks, count: np.uint64, cells: Unsigned, rival: Unsigned | None
) -> None:
    """Takes `count` walks to their leaves, noting the features at which `rival` would turn off.

    All of them advance one level at a time and without branching, so that the processor can
    overlap their loads.
    """
    nodes, sides, (rows, at, forks, waiting) = forest.nodes, forest.sides, walks
    for walk in range(count):
        waiting[walk], forks[walk] = walk, 0
    while count:
        unfinished = np.uint64(0)
        for position in range(count):
            walk = waiting[position]
            row, node = rows[walk], nodes[at[walk]]
            right = _goes_right(node, sides, cells[row, node.column])
            if rival is not None:
                parting = right != _goes_right(node, sides, rival[row, node.column])
                forks[walk] |= np.uint64(parting) << np.uint64(node.shift)
            child = node.children[np.uint32(right)]
            at[walk], waiting[unfinished] = child, walk
            unfinished += np.uint64(nodes[child].inner)
        count = unfinished


@kernel
def _goes_right(node: Any, sides: Bools, cell: np.uint32) -> bool:
    if node.table != NO_SET:
        return not sides[np.uint32(node.table) + cell]
    return bool(
        np.uint32(cell - node.first) > node.cut
    )  # A missing cell below `first` wraps round.


def _packed(nodes: Nodes, shifts: Ints) -> NDArray[Any]:
    leaf = nodes.column == LEAF
    packed = np.empty(len(leaf), dtype=_NODE)
    for side, children in enumerate((nodes.left, nodes.right)):
        packed["children"][:, side] = np.where(leaf, np.arange(len(leaf)), children)
    packed["column"] = np.where(leaf, 0, nodes.column)
    packed["first"] = ~nodes.missing_left
    packed["cut"] = nodes.cut - packed["first"]
    packed["table"] = np.where(leaf, NO_SET, nodes.table)
    packed["shift"] = shifts[packed["column"]]
    packed["inner"] = ~leaf
    return packed

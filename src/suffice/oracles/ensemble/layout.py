"""A model's distinct tests, laid out so that one sweep over a column meets them all."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from suffice.models.grid import MISSING
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.jit import by_reference

Indices: TypeAlias = NDArray[np.uint32]
"""Unsigned, so that kernels need not allow for positions counted from the end."""
Bytes: TypeAlias = NDArray[np.uint8]
Record: TypeAlias = Any
"""Named numbers that kernels can change in place."""

# Casts for kernels: Numba makes a float of a variable that holds both kinds of integer.
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint32)

NO_TEST = 0
"""The test of a leaf. Real tests count from 1."""


@by_reference
class SplitLayout(NamedTuple):
    """Cells are numbered through all columns, and tests column by column.

    A test is a list of steps: a cell goes left if the signs of the steps at or above it sum to 1.
    That covers thresholds, sets and missing values alike.
    """

    roots: Indices
    test: Indices
    """For each node."""
    children: Indices
    """The left child of node `n` is at `2 n`, and the right one follows."""
    test_column: Indices
    cell_column: Indices
    first_cell: Indices
    """For each column, and one more to end the last; likewise the next two."""
    first_test: Indices
    first_step: Indices
    step_cell: Indices
    """Falling within each column."""
    step_test: Indices
    step_sign: Floats


def indices(size: int) -> Indices:
    return np.empty(size, dtype=np.uint32)


def record(**fields: type) -> Record:
    return np.zeros(1, dtype=list(fields.items()))[0]


def layout_of(trees: Trees) -> SplitLayout:
    nodes, sizes, first_cell = trees.nodes, trees.grid.sizes, trees.grid.first_cell
    inner = np.flatnonzero(nodes.column != LEAF)
    plain = 2 * nodes.cut[inner].astype(np.int64) + nodes.missing_left[inner]
    kind = np.where(
        nodes.table[inner] == NO_SET, plain, 2**32 + nodes.table[inner].astype(np.int64)
    )
    keys = (nodes.column[inner].astype(np.int64) << 33) + kind
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    test = np.full(len(nodes.column), NO_TEST)
    test[inner] = numbers + 1
    columns = nodes.column[inner[first]]

    step_test, step_cell, step_sign = _steps(trees, inner[first])
    step_column = columns[step_test]
    order = np.lexsort((-step_cell, step_column))
    boundaries = np.arange(len(sizes) + 1)
    return SplitLayout(
        roots=nodes.roots.astype(np.uint32),
        test=test.astype(np.uint32),
        children=np.column_stack([nodes.left, nodes.right]).clip(0).ravel().astype(np.uint32),
        test_column=np.append(0, columns).astype(np.uint32),
        cell_column=np.repeat(boundaries[:-1], sizes).astype(np.uint32),
        first_cell=first_cell.astype(np.uint32),
        first_test=(np.searchsorted(columns, boundaries) + 1).astype(np.uint32),
        first_step=np.searchsorted(step_column[order], boundaries).astype(np.uint32),
        step_cell=(first_cell[step_column] + step_cell)[order].astype(np.uint32),
        step_test=(step_test[order] + 1).astype(np.uint32),
        step_sign=step_sign[order].astype(np.float64),
    )


def _steps(trees: Trees, asking: Ints) -> tuple[Ints, Ints, Ints]:
    """For the tests of these nodes: each step's position in `asking`, its cell and its sign."""
    nodes = trees.nodes
    plain = np.flatnonzero(nodes.table[asking] == NO_SET)
    missing_right = plain[~nodes.missing_left[asking[plain]]]
    parts = [
        (plain, nodes.cut[asking[plain]], np.full(len(plain), 1)),
        (missing_right, np.full(len(missing_right), MISSING), np.full(len(missing_right), -1)),
    ]
    for position in np.flatnonzero(nodes.table[asking] != NO_SET):
        node = asking[position]
        left = nodes.sides[nodes.table[node] :][: trees.grid.sizes[nodes.column[node]]]
        falls = np.diff(left.astype(np.int64), append=0)
        ends = np.flatnonzero(falls)
        parts.append((np.full(len(ends), position), ends, -falls[ends]))
    tests, cells, signs = (
        np.concatenate(part).astype(np.int64) for part in zip(*parts, strict=True)
    )
    return tests, cells, signs

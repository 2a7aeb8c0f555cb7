"""The tree form: one tree or an ensemble, over the user's own columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from suffice.models.form import BlackBox, Form, Sums, margin_across
from suffice.models.grid import MISSING, Grid, by_column
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.vote import CUT, SOFTMAX, Vote, lone_classes, tally
from suffice.results.text import counted
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import by_reference, inlined, kernel
from suffice.runtime.memo import Recent
from suffice.runtime.threads import blocks, map_threads
from suffice.schema.valueset import ValueSet

_WALKS_PER_CALL = 500_000
VALUES_PER_CALL = 250_000
_LEAST_BOUND = 2.0**-100
"""Rounding is relative to a score's size only well above float32's least normal number."""
_LANES, _FEW_ROWS = 8, 32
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

Unsigned: TypeAlias = NDArray[np.uint32]
_Four: TypeAlias = tuple[Any, Any, Any, Any]
T = TypeVar("T")


@by_reference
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
    vote_at: Callable[[Floats], Vote] | None = None
    """For `Bands`, the vote with other cuts on the model's score."""
    additive: bool = False
    partial: bool = False
    gapless: frozenset[int] = frozenset()
    tried: Mapping[int, Floats] = field(default_factory=dict)
    _shared: dict[object, Any] = field(default_factory=dict, init=False, repr=False)
    name = "trees"
    unbounded = True

    @property
    def n_trees(self) -> int:
        return len(self.splits.roots)

    @property
    def n_classes(self) -> int:
        return len(self.vote.cuts) + 1 if self.vote.rule == CUT else len(self.vote.base)

    def shared(self, make: Callable[[Trees], T]) -> T:
        """What `make` gives, made once for all that `recut` derives. It must ignore the cuts."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return cast(T, self._shared[make])

    @cached_property
    def grid(self) -> Grid:
        return self.shared(_grid)

    @cached_property
    def nodes(self) -> Nodes:
        return self.shared(_in_cells)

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
            [
                v.values,
                v.first_score,
                v.base,
                v.rule,
                v.float32,
                v.divisor,
                v.cuts.tolist(),
                v.above,
            ],
            [v.stages.ends, v.stages.values, v.stages.divisors, v.stages.weights],
            [self.n_columns, bytearray(f"{{{accepted}}}".encode())],
        ]

    @cached_property
    def tested(self) -> Bools:
        """Which columns some split asks about."""
        return self.shared(_tested)

    @property
    def description(self) -> str:
        return f"{counted(self.n_trees, 'tree')}, read exactly"

    def recut(self, cuts: Floats, black_box: BlackBox) -> Form:
        assert self.vote_at is not None
        other = replace(self, vote=self.vote_at(cuts))
        if not self.vote.doubt and not other.vote.doubt:  # Shared bounds allow for no strays.
            object.__setattr__(other, "_shared", self._shared)
        return other

    @property
    def sums(self) -> Sums:
        vote, n_classes = self.vote, self.n_classes
        if vote.rule == CUT:
            sign = 1.0 if vote.above else -1.0
            return Sums(self.scores, vote.divisor, n_classes, np.array([sign]))
        margin = margin_across(range(n_classes), n_classes)
        return Sums(self.scores, vote.divisor, n_classes, margin)

    def breakpoints(self, column: int) -> Floats:
        return self.grid.tops[column][:-1]

    def tells_apart(self, rows: Floats, rounded: Floats) -> bool:
        return not np.array_equal(self.grid.cells(rows), self.grid.cells(rounded))

    def predict(self, rows: Floats, n_threads: int = 1) -> Ints:
        size = min(_WALKS_PER_CALL // self.n_trees, VALUES_PER_CALL // self.n_columns) + 1
        if len(rows) <= size:
            return tally(self.vote, self._walker.leaves(rows))[1]
        pieces = [rows[block] for block in blocks(len(rows), size)]
        return np.concatenate(map_threads(self.predict, pieces, n_threads))

    def leaves(self, rows: Floats) -> NDArray[np.uint32]:
        """The leaf that each coded row reaches, with a line for each tree."""
        return self._walker.leaves(rows)

    def scores(self, rows: Floats) -> Floats:
        """The library's own sums for coded rows, before `divisor`: a column for each score."""
        return tally(self.vote, self._walker.leaves(rows))[0].T

    @cached_property
    def score_bound(self) -> float:
        """No score or partial sum is greater in size, nor is what a softmax divides them by."""
        return self.shared(Trees._score_bound)

    def _score_bound(self) -> float:
        vote = self.vote
        sizes = np.where(self.splits.column == LEAF, np.abs(vote.values).max(axis=1), 0.0)
        extremes = np.maximum.reduceat(sizes, self.splits.roots).repeat(vote.values.shape[1])
        reach = np.bincount(self._added_to, extremes, len(vote.base)) + np.abs(vote.base)
        least = _LEAST_BOUND if vote.rule == CUT else 1.0  # A regressor has units of its own.
        return max(least, float(reach.max()), vote.divisor if vote.rule == SOFTMAX else 0.0)

    @cached_property
    def rounding_error(self) -> float:
        """How far the library's rounding can move the margin of one class over another."""
        vote = self.vote
        # Each addition to either score errs by half a last place, and the vote by a few more.
        roundings = int(np.bincount(self._added_to).max()) * (1 if vote.rule == CUT else 2)
        roundings += 16 + 8 * len(vote.stages.ends)
        last_place = self.score_bound * (2.0**-24 if vote.float32 else 2.0**-53)
        return roundings * last_place * 1.01 + vote.doubt

    @property
    def _added_to(self) -> Ints:
        """Tree after tree, the score that each of its values goes to."""
        return (self.vote.first_score[:, None] + np.arange(self.vote.values.shape[1])).ravel()

    @cached_property
    def _walker(self) -> Walker:
        return self.shared(_walker)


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


def _grid(trees: Trees) -> Grid:
    return Grid.of(trees.splits, trees.n_columns)


def _tested(trees: Trees) -> Bools:
    return np.isin(np.arange(trees.n_columns), trees.splits.column)


def _walker(trees: Trees) -> Walker:
    return Walker.of(trees.splits, trees.grid)


def _in_cells(trees: Trees) -> Nodes:
    splits, grid = trees.splits, trees.grid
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


@dataclass(frozen=True, eq=False)
class Walker:
    """Walks many rows down many trees, fast.

    A walk down a tree is a chain of dependent loads and unpredictable branches. So several rows go
    down each tree side by side, a step at a time and without branching, which lets the processor
    overlap them.
    """

    roots: Unsigned
    nodes: NDArray[Any]
    rights: Bools
    """The tables, end to end."""
    grid: Grid
    set_columns: Ints
    """The columns that set tests ask about. In the others, only the missing cell matters."""
    _last: Recent[Unsigned] = field(default_factory=lambda: Recent(2))
    """A question asks for the class and then for the score of the same few rows."""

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
        roots = splits.roots.astype(np.uint32)
        return cls(roots, nodes, np.append(shared, ~sides), grid, set_columns)

    def leaves(self, rows: Floats) -> Unsigned:
        """For each tree, the leaf of each row."""
        if len(rows) > _FEW_ROWS:
            return self._walked(rows)
        return self._last.get((rows.dtype, rows.tobytes()), partial(self._walked, rows)).copy()

    def _walked(self, rows: Floats) -> Unsigned:
        n_trees = len(self.roots)
        if len(rows) == 1:  # Its copies go down different trees.
            roots = np.resize(self.roots, (-(-n_trees // _LANES), _LANES))
            return self._from(roots, rows.repeat(_LANES, axis=0)).reshape(-1, 1)[:n_trees]
        if 0 < len(rows) < _LANES:
            return self._walked(rows[np.arange(_LANES) % len(rows)])[:, : len(rows)].copy()
        return self._from(self.roots.repeat(_LANES).reshape(-1, _LANES), rows)

    def _from(self, roots: Unsigned, rows: Floats) -> Unsigned:
        rows = np.require(rows, np.float64, ["C", "W"])
        return _reach(roots, self.nodes, self.rights, rows, self._cells(rows))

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
    roots: Unsigned, nodes: NDArray[Any], rights: Bools, rows: Floats, cells: Unsigned | None
) -> Unsigned:
    """For each line of `roots`, which has one for each lane, the leaves of at least `_LANES` rows.

    The lanes are tuples, which stay in registers, and unsigned indices spare Numba's test for
    negative ones. Each doubles the speed.
    """
    reached = np.empty((len(roots), len(rows)), dtype=np.uint32)
    for tree in range(len(roots)):
        at = roots[tree]
        for start in range(0, len(rows), _LANES):
            first = min(start, len(rows) - _LANES)
            low, high = (at[0], at[1], at[2], at[3]), (at[4], at[5], at[6], at[7])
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

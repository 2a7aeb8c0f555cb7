"""A sample batch on a tree model, which walks again only the trees that a change can affect.

Each trial holds a spliced row, and the values that its features would take if they were toggled
between kept and redrawn. For each tree it remembers the leaf, and the features at which the two
rows diverge on the path to it: toggling any other feature leaves that tree as it is.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from suffice.models.outcome import Outcome
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Nodes, Trees
from suffice.models.vote import CUT, Vote, band_of, settle
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints, Words
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks, map_threads
from suffice.schema.features import Features
from suffice.search import Subset
from suffice.values.batches import SampleBatch, other_than_each

_WALKS_PER_CALL = 100_000
_TRIALS_PER_CALL = 1024
_ALL_BITS = np.uint64(2**64 - 1)

Unsigned: TypeAlias = NDArray[np.uint32]
"""Unsigned, so that Numba emits no check for negative indices."""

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


class TreeBatch(SampleBatch):
    round_size = 12_288

    def __init__(
        self,
        forest: Forest,
        vote: Vote,
        rows: Floats,
        background: Floats,
        outcome: Outcome | None,
        n_threads: int,
    ) -> None:
        """`rows` and `background` hold cells."""
        self.size, self._forest, self._vote, self._n_threads = len(rows), forest, vote, n_threads
        self._parts = blocks(
            self.size, min(_TRIALS_PER_CALL, 16 + _WALKS_PER_CALL // len(forest.roots))
        )
        self._label = np.empty(self.size, dtype=np.int64)
        classes = np.arange(max(len(vote.cuts) + 1, len(vote.base)))
        self._meets = np.empty((self.size, len(classes)), dtype=np.bool_)
        self._blocks = [self._block(rows[part], background[part], part) for part in self._parts]
        self._kept = frozenset(range(len(forest.bit)))
        self._stale = _ALL_BITS
        if outcome is None:
            self._move_to(self._kept)
        self._outcome = outcome or other_than_each(self._label.copy())
        self._meets[:] = self._outcome.met(classes[:, None]).T

    def changed(self, kept: Subset) -> Bools:
        self._move_to(kept)
        return self._outcome.met(self._label)

    def extra_changes(
        self, kept: Subset, candidates: Sequence[int], part: slice, deadline: Deadline
    ) -> Ints:
        self._move_to(kept)
        features = np.array(candidates, dtype=np.int64)

        def count(piece: tuple[_Block, int, int]) -> Ints:
            deadline.check()
            return _extra_changes(self._forest, self._vote, features, *piece)

        pieces = [
            (block, max(part.start, own.start) - own.start, min(part.stop, own.stop) - own.start)
            for block, own in zip(self._blocks, self._parts, strict=True)
            if own.start < part.stop and part.start < own.stop
        ]
        return np.asarray(np.sum(map_threads(count, pieces, self._n_threads), axis=0))

    def _move_to(self, kept: Subset) -> None:
        forest, toggled = self._forest, sorted(kept ^ self._kept)
        stale = np.bitwise_or.reduce(forest.bit[toggled], initial=self._stale)
        if stale:
            columns = np.flatnonzero(np.isin(forest.owner, toggled))
            update = partial(_update, forest, self._vote, columns, stale)
            map_threads(update, self._blocks, self._n_threads)
            self._kept, self._stale = kept, np.uint64(0)

    def _block(self, rows: Floats, background: Floats, part: slice) -> _Block:
        shape = len(self._forest.roots), len(rows)
        return _Block(
            current=rows.astype(np.uint32, order="C"),
            spare=background.astype(np.uint32, order="C"),
            leaves=np.empty(shape, dtype=np.uint32),
            forks=np.full(shape, _ALL_BITS),
            scores=np.empty((len(rows), len(self._vote.base))),
            lead=np.empty(len(rows)),
            label=self._label[part],
            meets=self._meets[part],
        )


class _Block(NamedTuple):
    """Some trials, few enough to stay in the processor's cache."""

    current: Unsigned
    spare: Unsigned
    """(trials, columns)"""
    leaves: Unsigned
    forks: Words
    """(trees, trials). The bits of the features at which the two rows part ways."""
    scores: Floats
    lead: Floats
    label: Ints
    meets: Bools
    """(trials, classes). Which classes meet the outcome."""


@kernel
def _update(forest: Forest, vote: Vote, columns: Ints, stale: np.uint64, block: _Block) -> None:
    """Toggles `columns` for good, and walks again the trees that fork at a `stale` feature."""
    size, scores, values = len(block.label), block.scores, vote.values
    for column in columns:
        _swap(block, column, 0, size)
    for trial in range(size):
        for score in range(len(vote.base)):
            scores[trial, score] = vote.base[score]
    walks = walks_for(size)
    for tree in range(len(forest.roots)):
        leaves, forks, count = block.leaves[tree], block.forks[tree], np.uint64(0)
        for trial in range(size):
            walks.row[count], walks.node[count] = trial, forest.roots[tree]
            count += np.uint64(forks[trial] & stale != 0)
        descend(forest, walks, count, block.current, block.spare)
        for walk in range(count):
            leaves[walks.row[walk]] = walks.node[walk]
            forks[walks.row[walk]] = walks.forks[walk]
        for k in range(values.shape[1]):
            added_to = np.uint64(vote.first_score[tree] + k)
            for trial in range(size):
                scores[trial, added_to] += values[leaves[trial], k]
    for trial in range(size):
        block.label[trial], block.lead[trial] = _leader(vote, scores, trial)
        if not block.lead[trial] > forest.margin:
            block.label[trial] = _settled(vote, block.leaves, trial)


@kernel
def _extra_changes(
    forest: Forest, vote: Vote, features: Ints, block: _Block, start: int, stop: int
) -> Ints:
    extra, at_stake = np.zeros(len(features), np.int64), np.empty(len(block.label), np.bool_)
    scores, walks = block.scores.copy(), walks_for(len(forest.roots) * (stop - start))
    trees = np.empty(len(walks.row), np.uint32)
    for position, feature in enumerate(features):
        _mark_at_stake(forest, block, feature, start, stop, at_stake)
        count = _walk_toggled(forest, block, feature, start, stop, at_stake, walks, trees)
        _exchange(vote, block.leaves, walks, trees, count, scores)
        for trial in range(start, stop):
            if at_stake[trial]:
                after, lead = _leader(vote, scores, trial)
                if not lead > forest.margin:
                    after = _settled(vote, block.leaves, trial)
                extra[position] += block.meets[trial, after]
                extra[position] -= block.meets[trial, block.label[trial]]
        _exchange(vote, block.leaves, walks, trees, count, scores)
    return extra


@kernel
def _mark_at_stake(
    forest: Forest, block: _Block, feature: int, start: int, stop: int, at_stake: Bools
) -> None:
    """Marks the trials whose lead the trees that fork at the feature could overturn."""
    swings, bit = np.zeros(stop - start), forest.bit[feature]
    for use in range(forest.first_user[feature], forest.first_user[feature + 1]):
        forks, swing = block.forks[forest.users[use], start:stop], forest.swing[forest.users[use]]
        for trial in range(len(swings)):
            swings[trial] += swing if forks[trial] & bit else 0.0
    for trial in range(start, stop):
        swing = swings[trial - start]
        at_stake[trial] = swing != 0 and not block.lead[trial] - swing > forest.margin


@kernel
def _walk_toggled(
    forest: Forest,
    block: _Block,
    feature: int,
    start: int,
    stop: int,
    at_stake: Bools,
    walks: Walks,
    trees: Unsigned,
) -> np.uint64:
    """Walks the trials at stake, with the feature toggled, down the trees that fork at it."""
    trials, bit = np.empty(stop - start + 1, np.uint32), forest.bit[feature]
    staked = count = np.uint64(0)
    for trial in range(start, stop):
        trials[staked] = trial
        staked += np.uint64(at_stake[trial])
    for use in range(forest.first_user[feature], forest.first_user[feature + 1]):
        tree = forest.users[use]
        forks, root = block.forks[tree], forest.roots[tree]
        for entry in range(staked):
            walks.row[count], walks.node[count], trees[count] = trials[entry], root, tree
            count += np.uint64(forks[trials[entry]] & bit != 0)
    for column in range(len(forest.owner)):
        if forest.owner[column] == feature:
            _swap(block, column, start, stop)
    descend(forest, walks, count, block.current, None)
    for column in range(len(forest.owner)):
        if forest.owner[column] == feature:
            _swap(block, column, start, stop)
    return count


@kernel
def _exchange(
    vote: Vote, leaves: Unsigned, walks: Walks, trees: Unsigned, count: np.uint64, scores: Floats
) -> None:
    """Swaps the leaves that the walks reached for those on record; twice restores them."""
    for walk in range(count):
        tree, trial, new = trees[walk], walks.row[walk], walks.node[walk]
        old = leaves[tree, trial]
        leaves[tree, trial], walks.node[walk] = new, old
        for k in range(vote.values.shape[1]):
            scores[trial, vote.first_score[tree] + k] += vote.values[new, k] - vote.values[old, k]


@kernel
def _swap(block: _Block, column: int, start: int, stop: int) -> None:
    current, spare = block.current, block.spare
    for trial in range(start, stop):
        current[trial, column], spare[trial, column] = spare[trial, column], current[trial, column]


@kernel
def _leader(vote: Vote, scores: Floats, trial: int) -> tuple[int, float]:
    """The class that is ahead, and by how much."""
    if vote.rule == CUT:
        lead = np.inf
        for cut in range(len(vote.cuts)):
            lead = min(lead, abs(scores[trial, 0] - vote.cuts[cut]))
        return band_of(vote, scores[trial, 0]), lead
    best, first, second = 0, scores[trial, 0], -np.inf
    for score in range(1, scores.shape[1]):
        best = score if scores[trial, score] > first else best
        first, second = (
            max(first, scores[trial, score]),
            max(second, min(first, scores[trial, score])),
        )
    return best, first - second


@kernel
def _settled(vote: Vote, leaves: Unsigned, trial: int) -> int:
    """The class in the library's own arithmetic."""
    own = np.empty(len(leaves), dtype=np.int32)
    for tree in range(len(own)):
        own[tree] = leaves[tree, trial]
    return settle(vote, own, np.empty(len(vote.base)))


class Forest(NamedTuple):
    """A tree model packed for walking many rows at once."""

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
    """Buffers for many walks, each of one row down one tree."""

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
    """Takes `count` walks to their leaves, noting the features at which `rival` leaves the path.

    All of them advance one level at a time and without branching, so that the processor can overlap
    their loads.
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
    # A missing cell below `first` wraps round, and so goes right.
    return bool(np.uint32(cell - node.first) > node.cut)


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

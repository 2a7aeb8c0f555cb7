"""Trials on a tree model that re-walk only the trees which a change touches.

Each trial holds a spliced row, and the values that would take its features' places if they were
toggled. For each tree it remembers the leaf, and the features at which those two part ways on
the path to it: toggling any other feature leaves that tree as it is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from suffice.models.splits import LEAF
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.models.vote import CUT, SOFTMAX, Vote, settle
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints, Words
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import inlined, kernel
from suffice.runtime.threads import blocks, map_threads
from suffice.schema.features import Features
from suffice.search import Subset
from suffice.values.risk import Decision
from suffice.values.trials import Trials

_WALKS_PER_CALL = 200_000
_ANY_CHANGE = -1
_ALL_BITS = np.uint64(2**64 - 1)


class Forest(NamedTuple):
    """What the kernels need to know of a model beyond its nodes and its vote."""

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
        reach = np.abs(vote.base).max() + np.maximum(most, -least).max(axis=1).sum()
        rounding = (len(roots) + 8) * (2.0**-21 if vote.float32 else 2.0**-44) * reach
        return cls(
            owner=features.of_column.astype(np.int32),
            bit=np.uint64(1) << (rank % 64).astype(np.uint64),
            first_user=first_user,
            users=(uses % len(roots)).astype(np.int32),
            swing=np.sort(most - least, axis=1)[:, -2:].sum(axis=1),
            margin=float(rounding + 1e-5 * vote.divisor * (vote.rule == SOFTMAX)),
        )


class _State(NamedTuple):
    """A row for each trial."""

    current: Int32s
    spare: Int32s
    leaves: Int32s
    forks: Words
    """For each tree, the bits of the features at which `current` and `spare` part ways."""
    scores: Floats
    lead: Floats
    label: Ints
    original: Ints


class TreeTrials(Trials):
    round_size = 16_384

    def __init__(
        self,
        trees: Trees,
        forest: Forest,
        rows: Floats,
        donors: Floats,
        decision: Decision | None,
        n_threads: int,
    ) -> None:
        """`rows` and `donors` hold cells."""
        self.size, self._trees, self._forest = len(rows), trees, forest
        self._n_threads = n_threads
        self._target = (
            _ANY_CHANGE if decision is None or decision.target is None else decision.target
        )
        self._kept = frozenset(range(len(forest.bit)))
        self._stale = _ALL_BITS
        self._state = state = _State(
            current=rows.astype(np.int32, order="C"),
            spare=donors.astype(np.int32, order="C"),
            leaves=np.empty((self.size, trees.n_trees), dtype=np.int32),
            forks=np.full((self.size, trees.n_trees), _ALL_BITS),
            scores=np.empty((self.size, len(trees.vote.base))),
            lead=np.empty(self.size),
            label=np.empty(self.size, dtype=np.int64),
            original=np.empty(self.size, dtype=np.int64),
        )
        if decision is None:
            self._move_to(self._kept)
        state.original[:] = state.label if decision is None else decision.label

    def changed(self, kept: Subset) -> Bools:
        self._move_to(kept)
        label, original = self._state.label, self._state.original
        return np.asarray(
            label != original if self._target == _ANY_CHANGE else label == self._target
        )

    def extra_changes(
        self, kept: Subset, candidates: Sequence[int], part: slice, deadline: Deadline
    ) -> Ints:
        self._move_to(kept)
        trees, features = self._trees, np.array(candidates, dtype=np.int64)

        def count(block: slice) -> Ints:
            deadline.check()
            start, stop = part.start + block.start, part.start + block.stop
            model = trees.nodes, trees.vote, self._forest
            return _extra_changes(*model, self._state, features, self._target, start, stop)

        pieces = self._blocks(part.stop - part.start, 1 + len(features) // 8)
        return np.asarray(np.sum(map_threads(count, pieces, self._n_threads), axis=0))

    def _move_to(self, kept: Subset) -> None:
        trees, forest, toggled = self._trees, self._forest, sorted(kept ^ self._kept)
        stale = np.bitwise_or.reduce(forest.bit[toggled], initial=self._stale)
        if not stale:
            return
        columns = np.flatnonzero(np.isin(forest.owner, toggled))

        def update(block: slice) -> None:
            model = trees.nodes, trees.vote, forest
            _update(*model, self._state, columns, stale, block.start, block.stop)

        map_threads(update, self._blocks(self.size, 1), self._n_threads)
        self._kept, self._stale = kept, np.uint64(0)

    def _blocks(self, trials: int, passes: int) -> list[slice]:
        return blocks(trials, 1 + _WALKS_PER_CALL // (self._trees.n_trees * passes))


@kernel
def _update(
    nodes: Nodes,
    vote: Vote,
    forest: Forest,
    state: _State,
    columns: Ints,
    stale: np.uint64,
    start: int,
    stop: int,
) -> None:
    """Toggles `columns` for good, and walks again the trees that fork at a `stale` feature."""
    scratch = np.empty(len(vote.base))
    for trial in range(start, stop):
        current, spare, leaves = state.current[trial], state.spare[trial], state.leaves[trial]
        for toggled in columns:
            current[toggled], spare[toggled] = spare[toggled], current[toggled]
        scores = state.scores[trial]
        for score in range(len(scores)):
            scores[score] = vote.base[score]
        for tree in range(len(leaves)):
            if state.forks[trial, tree] & stale:
                node, forks = nodes.roots[tree], np.uint64(0)
                while nodes.column[node] != LEAF:
                    column = nodes.column[node]
                    left = goes_left(nodes, node, current[column])
                    parting = left != goes_left(nodes, node, spare[column])
                    forks |= forest.bit[forest.owner[column]] * np.uint64(parting)
                    node = nodes.left[node] if left else nodes.right[node]
                leaves[tree], state.forks[trial, tree] = node, forks
            for k in range(vote.values.shape[1]):
                scores[vote.first_score[tree] + k] += vote.values[leaves[tree], k]
        label, lead = _leader(vote, scores)
        state.label[trial] = label if lead > forest.margin else settle(vote, leaves, scratch)
        state.lead[trial] = lead


@kernel
def _extra_changes(
    nodes: Nodes,
    vote: Vote,
    forest: Forest,
    state: _State,
    features: Ints,
    target: int,
    start: int,
    stop: int,
) -> Ints:
    extra, scores = np.zeros(len(features), np.int64), np.empty(len(vote.base))
    n_trees = len(nodes.roots)
    touched, reached = np.empty(n_trees, np.int32), np.empty(n_trees, np.int32)
    leaves = np.empty(n_trees, np.int32)
    for trial in range(start, stop):
        before, original = state.label[trial], state.original[trial]
        for position, feature in enumerate(features):
            count, swing = 0, 0.0
            for use in range(forest.first_user[feature], forest.first_user[feature + 1]):
                tree = touched[count] = forest.users[use]
                forking = state.forks[trial, tree] & forest.bit[feature] != 0
                count += forking
                swing += forest.swing[tree] * forking
            if count == 0 or state.lead[trial] - swing > forest.margin:
                continue
            for score in range(len(scores)):
                scores[score] = state.scores[trial, score]
            for entry in range(count):
                tree = touched[entry]
                new = reached[entry] = _toggled_leaf(nodes, forest, state, trial, tree, feature)
                old = state.leaves[trial, tree]
                for k in range(vote.values.shape[1]):
                    scores[vote.first_score[tree] + k] += vote.values[new, k] - vote.values[old, k]
            after, lead = _leader(vote, scores)
            if not lead > forest.margin:
                _overlay(state.leaves[trial], touched, reached, count, leaves)
                after = settle(vote, leaves, scores)
            if target == _ANY_CHANGE:
                extra[position] += np.int64(after != original) - np.int64(before != original)
            else:
                extra[position] += np.int64(after == target) - np.int64(before == target)
    return extra


@inlined
def _toggled_leaf(
    nodes: Nodes, forest: Forest, state: _State, trial: int, tree: int, feature: int
) -> int:
    node: int = nodes.roots[tree]
    while nodes.column[node] != LEAF:
        column = nodes.column[node]
        toggled = forest.owner[column] == feature
        cell = state.spare[trial, column] if toggled else state.current[trial, column]
        node = nodes.left[node] if goes_left(nodes, node, cell) else nodes.right[node]
    return node


@inlined
def _leader(vote: Vote, scores: Floats) -> tuple[int, float]:
    """The class that is ahead, and by how much."""
    if vote.rule == CUT:
        return vote.above if scores[0] > vote.cut else 1 - vote.above, abs(scores[0] - vote.cut)
    best, second = 0, -np.inf
    for score in range(1, len(scores)):
        second = max(second, min(scores[score], scores[best]))
        best = score if scores[score] > scores[best] else best
    return best, scores[best] - second


@kernel
def _overlay(old: Int32s, trees: Int32s, new: Int32s, count: int, leaves: Int32s) -> None:
    for tree in range(len(old)):
        leaves[tree] = old[tree]
    for entry in range(count):
        leaves[trees[entry]] = new[entry]

"""A sample batch on a tree model, which walks again only the trees which a change touches.

Each trial holds a spliced row, and the values that would take its features' places if they were
toggled. For each tree it remembers the leaf, and the features at which those two part ways on
the path to it: toggling any other feature leaves that tree as it is.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from suffice.models.outcome import Outcome
from suffice.models.vote import CUT, Vote, band_of, settle
from suffice.runtime.arrays import Bools, Floats, Ints, Words
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks, map_threads
from suffice.search import Subset
from suffice.values.batches import SampleBatch, other_than_each
from suffice.values.forest import Forest, Unsigned, Walks, descend, walks_for

_WALKS_PER_CALL = 100_000
_TRIALS_PER_CALL = 1024
_ALL_BITS = np.uint64(2**64 - 1)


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
    """Trades the leaves that the walks reached for those on record; twice restores them."""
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

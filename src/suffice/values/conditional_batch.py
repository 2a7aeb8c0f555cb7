"""A sample batch on a tree model under the conditional distribution.

Keeping one more feature can move all the others, so each set has its own redraw. It is made in
the trees' cells and from the same random numbers, so most cells stay as they were. A tree is
walked again only where the path that a trial last took in it tests a feature that has moved.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from suffice.distributions.conditional import FittedConditional, Pool, draw_values, seed_from
from suffice.distributions.latent_tree import draw_states
from suffice.models.outcome import Outcome
from suffice.models.trees import Trees
from suffice.models.vote import tally
from suffice.runtime.arrays import Bools, Int32s, Ints, Words
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.runtime.threads import R, T, blocks, map_threads
from suffice.search import Subset
from suffice.values.batches import SampleBatch, other_than_each
from suffice.values.function import LocalDecision, flags
from suffice.values.tree_batch import Forest, Unsigned, descend, walks_for

_WALKS_PER_CALL = 200_000
_TRIALS_PER_CALL = 2048
_NONE = np.iinfo(np.uint32).max


class ConditionalTrees(NamedTuple):
    """What all the batches of a model share."""

    trees: Trees
    forest: Forest
    tested: Words
    """For each node, the bits of the features on the path to it, its own included."""
    fitted: FittedConditional
    pool: Pool
    """The distribution's, in cells."""
    n_threads: int

    @classmethod
    def of(
        cls, trees: Trees, forest: Forest, fitted: FittedConditional, n_threads: int
    ) -> ConditionalTrees:
        cells = trees.grid.cells(fitted.pool.values.T).T.astype(np.uint32, order="C")
        pool = fitted.pool._replace(values=cells)
        return cls(trees, forest, _tested_on_paths(forest), fitted, pool, n_threads)


class _Block(NamedTuple):
    """Some trials, as they were last redrawn."""

    trials: Ints
    bins: Int32s
    """(features, trials) of the rows that are asked about; one column if that is one row."""
    own: Unsigned
    cells: Unsigned
    """(trials, columns) of those rows, and of their redraws."""
    leaves: Unsigned
    """(trees, trials)"""

    def cut(self, part: slice) -> _Block:
        """A copy of those of its trials that lie in `part`."""
        at = slice(*np.searchsorted(self.trials, [part.start, part.stop]))
        bins = self.bins if self.bins.shape[1] == 1 else self.bins[:, at].copy()
        cells, leaves = self.cells[at].copy(), self.leaves[:, at].copy()
        return _Block(self.trials[at], bins, self.own[at], cells, leaves)


class ConditionalBatch(SampleBatch):
    """Its trials are those that the distribution's `draw` and `redraw` make of the same `rng`."""

    def __init__(
        self,
        model: ConditionalTrees,
        decision: LocalDecision | None,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self.size, self._model = count, model
        parts = blocks(count, min(_TRIALS_PER_CALL, 16 + _WALKS_PER_CALL // model.trees.n_trees))
        if decision is None:
            self._blocks = self._each(partial(self._drawn, seed_from(rng)), parts)
            own = np.concatenate(self._each(lambda b: self._classes(b, b.own), self._blocks))
            self._outcome: Callable[[Ints], Outcome] = lambda trials: other_than_each(own[trials])
        else:
            row = decision.row[None]
            bins = model.fitted.bins_of(row, model.fitted.features.all)
            cells = model.trees.grid.cells(row).astype(np.uint32)
            self._blocks = [self._block(p, bins, cells.repeat(p.stop - p.start, 0)) for p in parts]
            self._outcome = lambda trials: decision.outcome
        self._seed = seed_from(rng)
        self._last: tuple[Subset, Bools] | None = None

    def changed(self, kept: Subset) -> Bools:
        if self._last is None or self._last[0] != kept:
            self._last = kept, np.concatenate(self._each(partial(self._redraw, kept), self._blocks))
        return self._last[1]

    def extra_changes(
        self, kept: Subset, candidates: Sequence[int], part: slice, deadline: Deadline
    ) -> Ints:
        before = self.changed(kept)[part].sum()
        met = [b for b in self._blocks if b.trials[0] < part.stop and part.start <= b.trials[-1]]

        def count(piece: tuple[int, _Block]) -> int:
            deadline.check()
            return int(self._redraw(kept ^ {piece[0]}, piece[1].cut(part)).sum())

        counts = self._each(count, list(product(candidates, met)))
        return np.asarray(np.array(counts, np.int64).reshape(-1, len(met)).sum(axis=1) - before)

    def _redraw(self, kept: Subset, block: _Block) -> Bools:
        """Moves the block to the redraws of this set, and tells in which the decision changes."""
        tree, trials, cells = self._model.fitted.tree, block.trials, block.own.copy()
        is_kept = flags(kept, len(tree.order))
        states = draw_states(tree, block.bins, is_kept, self._seed, trials)
        draw_values(tree, self._model.pool, states, is_kept, self._seed, trials, cells)
        return self._outcome(trials).met(self._classes(block, cells))

    def _classes(self, block: _Block, cells: Unsigned) -> Ints:
        model = self._model
        _move(model.forest, model.tested, block.cells, block.leaves, cells)
        return tally(model.trees.vote, block.leaves)[1]

    def _drawn(self, seed: int, part: slice) -> _Block:
        tree, pool = self._model.fitted.tree, self._model.pool
        trials, nothing = np.arange(part.start, part.stop), flags(frozenset(), len(tree.order))
        cells = np.empty((len(trials), len(pool.owner)), dtype=np.uint32)
        states = draw_states(tree, np.zeros((len(nothing), 1), np.int32), nothing, seed, trials)
        bins = draw_values(tree, pool, states, nothing, seed, trials, cells)
        return self._block(part, bins, cells)

    def _block(self, part: slice, bins: Int32s, own: Unsigned) -> _Block:
        """At the roots and in no cell, so that its first move walks every tree."""
        roots = self._model.forest.roots[:, None].repeat(len(own), axis=1)
        return _Block(np.arange(part.start, part.stop), bins, own, np.full_like(own, _NONE), roots)

    def _each(self, work: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
        return map_threads(work, pieces, self._model.n_threads)


@kernel
def _move(forest: Forest, tested: Words, cells: Unsigned, leaves: Unsigned, new: Unsigned) -> None:
    """Brings `cells` to `new`, and `leaves` to where those fall."""
    moved, bits = np.zeros(len(cells), np.uint64), forest.bit[forest.owner]
    for trial in range(len(cells)):
        for column in range(len(bits)):
            moved[trial] |= bits[column] * np.uint64(cells[trial, column] != new[trial, column])
            cells[trial, column] = new[trial, column]
    walks = walks_for(len(cells))
    for tree, root in enumerate(forest.roots):
        reached, count = leaves[tree], np.uint64(0)
        for trial in range(len(cells)):
            walks.row[count], walks.node[count] = trial, root
            count += np.uint64(tested[reached[trial]] & moved[trial] != 0)
        descend(forest, walks, count, cells, None)
        for walk in range(count):
            reached[walks.row[walk]] = walks.node[walk]


def _tested_on_paths(forest: Forest) -> Words:
    tested, level = np.zeros(len(forest.nodes), dtype=np.uint64), forest.roots
    while len(level := level[forest.nodes["inner"][level] != 0]):
        tested[level] |= forest.bit[forest.owner[forest.nodes["column"][level]]]
        children = forest.nodes["children"][level]
        tested[children], level = tested[level, None], children.ravel()
    return tested

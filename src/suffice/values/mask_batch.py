"""A sample batch on a sum of small trees, which walks none of them.

As in QuickScorer (Lucchese et al., 2015), a tree's leaves are the bits of a word. Each cell of a
column rules some of them out, and a row reaches the one leaf that none of its cells rules out.
Once a column is toggled, it reaches a leaf that no other column rules out.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from suffice.models.outcome import Outcome
from suffice.models.splits import LEAF
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.models.vote import CUT, Vote
from suffice.runtime.arrays import Bools, Floats, Ints, Words
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import inlined, kernel
from suffice.runtime.threads import blocks, map_threads
from suffice.search import Subset
from suffice.values.batches import SampleBatch, other_than_each
from suffice.values.forest import Unsigned
from suffice.values.loss import flags

_MOST_LEAVES, _MOST_COLUMNS, _MOST_MASKS = 64, 64, 2_000_000
_USES_PER_CALL = 4_000_000
_ALL_BITS = np.uint64(2**64 - 1)
_DE_BRUIJN = np.uint64(0x03F79D71B4CB0A89)


class LeafMasks(NamedTuple):
    first_user: Words
    users: Unsigned
    """From `first_user[c]` up to `first_user[c + 1]`, the trees that test column c."""
    first_mask: Words
    masks: Words
    """From `first_mask[c]`, for each cell and each of those trees, the leaves that it leaves in."""
    leaves: Words
    """All those of each tree."""
    values: Floats
    """(trees, 64). Of each leaf, at the `_slot` of its bit."""


def leaf_masks(trees: Trees) -> LeafMasks | None:
    """None where walking is quicker, or there are several scores."""
    nodes, n_trees = trees.nodes, trees.n_trees
    large = np.diff(nodes.roots, append=len(nodes.column)).max() >= 2 * _MOST_LEAVES
    if large or trees.n_columns > _MOST_COLUMNS or trees.vote.rule != CUT:
        return None
    inner = np.flatnonzero(nodes.column != LEAF)
    tree = np.searchsorted(nodes.roots, inner, side="right") - 1
    uses = np.unique(nodes.column[inner].astype(np.int64) * n_trees + tree)
    first_user = np.searchsorted(uses, np.arange(trees.n_columns + 1) * n_trees)
    first_mask = np.append(0, np.cumsum(np.diff(first_user) * trees.grid.sizes))
    if first_mask[-1] > _MOST_MASKS:
        return None
    masks = LeafMasks(
        first_user=first_user.astype(np.uint64),
        users=(uses % n_trees).astype(np.uint32),
        first_mask=first_mask.astype(np.uint64),
        masks=np.full(first_mask[-1], _ALL_BITS),
        leaves=np.empty(n_trees, np.uint64),
        values=np.zeros((n_trees, _MOST_LEAVES)),
    )
    _fill(masks, nodes, trees.vote.values)
    return masks


class MaskBatch(SampleBatch):
    round_size = 12_288

    def __init__(
        self,
        masks: LeafMasks,
        vote: Vote,
        margin: float,
        predict: Callable[[Floats], Ints],
        rows: Floats,
        background: Floats,
        outcome: Outcome | None,
        n_threads: int,
    ) -> None:
        """`rows` and `background` hold cells, and each column is a feature.

        A score within `margin` of a cut may owe its side to rounding, so `predict` decides it.
        """
        self.size, self._masks, self._vote, self._margin = len(rows), masks, vote, margin
        self._predict, self._n_threads = predict, n_threads
        self._rows, self._background = map(np.ascontiguousarray, (rows, background))
        self._outcome = outcome
        self._last: dict[Subset, Bools] = {}
        if outcome is None:
            self._own = self._labels(frozenset(range(rows.shape[1])), (), slice(0, self.size))[0]

    def changed(self, kept: Subset) -> Bools:
        if kept not in self._last:
            self._changed(kept, (), slice(0, self.size))
        return self._last[kept]

    def extra_changes(
        self, kept: Subset, candidates: Sequence[int], part: slice, deadline: Deadline
    ) -> Ints:
        deadline.check()
        changes = np.count_nonzero(self._changed(kept, candidates, part), axis=1)
        return np.asarray(changes[1:] - changes[0])

    def _changed(self, kept: Subset, candidates: Sequence[int], part: slice) -> Bools:
        outcome = self._outcome or other_than_each(self._own[part])
        changed = outcome.met(self._labels(kept, candidates, part))
        if changed.shape[1] == self.size:
            self._last = {kept: changed[0]}
        return changed

    def _labels(self, kept: Subset, candidates: Sequence[int], part: slice) -> Ints:
        """A line for the kept set, then one for each candidate once it is toggled."""
        rows, background = self._rows[part], self._background[part]
        marked, toggles = flags(kept, rows.shape[1]), np.array(candidates, dtype=np.int64)

        def score(block: slice) -> Floats:
            return _scores(self._masks, rows[block], background[block], marked, toggles)

        parts = blocks(len(rows), 1 + _USES_PER_CALL // (1 + len(self._masks.users)))
        scores = np.hstack(map_threads(score, parts, self._n_threads)) + self._vote.base[0]
        passed, close = np.zeros(scores.shape, np.int64), np.zeros(scores.shape, np.bool_)
        for cut in self._vote.cuts:
            passed += scores > cut
            close |= np.abs(scores - cut) <= self._margin
        labels = passed if self._vote.above else len(self._vote.cuts) - passed
        if close.any():
            line, trial = np.nonzero(close)
            from_row = marked ^ (np.append(-1, toggles)[line, None] == np.arange(len(marked)))
            labels[close] = self._predict(np.where(from_row, rows[trial], background[trial]))
        return labels


@inlined
def _slot(bit: np.uint64) -> np.uint64:
    """A number below 64 that differs for each bit."""
    return (bit * _DE_BRUIJN) >> np.uint64(58)


@kernel
def _fill(masks: LeafMasks, nodes: Nodes, values: Floats) -> None:
    below = np.zeros(len(nodes.column), np.uint64)
    order = np.empty(2 * _MOST_LEAVES, np.int64)
    for tree in range(len(nodes.roots)):
        order[0], count, position, bit = nodes.roots[tree], 1, 0, np.uint64(1)
        while position < count:  # Parents come before their children.
            node, position = order[position], position + 1
            if nodes.column[node] != LEAF:
                order[count], order[count + 1] = nodes.left[node], nodes.right[node]
                count += 2
        for position in range(count - 1, -1, -1):
            node = order[position]
            column = nodes.column[node]
            if column == LEAF:
                below[node], masks.values[tree, _slot(bit)] = bit, values[node, 0]
                bit <<= np.uint64(1)
                continue
            left, right = below[nodes.left[node]], below[nodes.right[node]]
            below[node] = left | right
            users = masks.users[masks.first_user[column] : masks.first_user[column + 1]]
            own, use = masks.masks[masks.first_mask[column] : masks.first_mask[column + 1]], 0
            while users[use] != tree:
                use += 1
            for cell in range(len(own) // len(users)):
                out = right if goes_left(nodes, node, cell) else left
                own[cell * len(users) + use] &= ~out
        masks.leaves[tree] = below[order[0]]


@kernel
def _scores(
    table: LeafMasks, rows: Floats, background: Floats, kept: Bools, toggles: Ints
) -> Floats:
    first_user, users, first_mask, masks, leaves, values = table
    scores, own = np.empty((1 + len(toggles), len(rows))), np.empty(len(leaves))
    # The leaves that no column rules out, and those that at most one does.
    reached, near = leaves.copy(), leaves.copy()
    for trial in range(len(rows)):
        for tree in range(len(leaves)):
            reached[tree] = near[tree] = leaves[tree]
        for column in range(len(kept)):
            first, count = first_user[column], first_user[column + 1] - first_user[column]
            cell = rows[trial, column] if kept[column] else background[trial, column]
            at = first_mask[column] + np.uint64(cell) * count
            for use in range(count):
                user, mask = users[first + use], masks[at + use]
                if len(toggles):
                    near[user] = (near[user] & mask) | reached[user]
                reached[user] &= mask
        total = 0.0
        for tree in range(len(leaves)):
            own[tree] = values[tree, _slot(reached[tree])]
            total += own[tree]
        scores[0, trial] = total
        for position, column in enumerate(toggles):
            first, count = first_user[column], first_user[column + 1] - first_user[column]
            old = first_mask[column] + np.uint64(rows[trial, column]) * count
            new = first_mask[column] + np.uint64(background[trial, column]) * count
            old, new = (old, new) if kept[column] else (new, old)
            change = 0.0
            for use in range(count * np.uint64(old != new)):
                user = users[first + use]
                bit = (reached[user] | (near[user] & ~masks[old + use])) & masks[new + use]
                change += values[user, _slot(bit)] - own[user]
            scores[1 + position, trial] = total + change
    return scores

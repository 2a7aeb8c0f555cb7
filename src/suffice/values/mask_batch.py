"""A sample batch on a sum of small trees, which walks none of them.

As in QuickScorer (Lucchese et al., 2015), a tree's leaves are the bits of a word. Each cell of a
column rules some of them out, and a row reaches the one leaf that none of its cells rules out.
Once a column is toggled, it reaches a leaf that no other column rules out.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from suffice.models.composite import Composite, Ends
from suffice.models.network import UNSURE
from suffice.models.outcome import Outcome
from suffice.models.splits import LEAF
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.models.vote import ARGMAX, CUT, Vote
from suffice.runtime.arrays import Bools, Floats, Ints, Words
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import borrowing, inlined, kernel
from suffice.runtime.threads import blocks, map_threads
from suffice.search import Subset
from suffice.values.batches import SampleBatch, other_than_each
from suffice.values.function import flags

_MOST_LEAVES, _MOST_COLUMNS, _MOST_MASKS = 64, 64, 2_000_000
_MASKS_PER_CALL = 4_000_000
_ALL_BITS = np.uint64(2**64 - 1)
_DE_BRUIJN = np.uint64(0x03F79D71B4CB0A89)


class LeafMasks(NamedTuple):
    first_cell: Ints
    """Where each column starts in `masks`."""
    masks: Words
    """(cells, trees). The leaves that a cell does not rule out. The last line has them all."""
    values: Floats
    """(trees, 64). Of each leaf, at the `_slot` of its bit."""
    first_user: Ints
    users: Words
    """From `first_user[c]` up to `first_user[c + 1]`, the trees in which column c matters."""


def leaf_masks(trees: Trees) -> LeafMasks | None:
    """None where walking is quicker, or one score does not decide."""
    nodes, first_cell = trees.nodes, np.append(0, np.cumsum(trees.grid.sizes, dtype=np.int64))
    deep = np.diff(nodes.roots, append=len(nodes.column)).max() >= 2 * _MOST_LEAVES
    wide = trees.n_columns > _MOST_COLUMNS or first_cell[-1] * trees.n_trees > _MOST_MASKS
    vote = _on_one_score(trees.vote)
    if deep or wide or vote.rule != CUT:
        return None
    masks = np.full((first_cell[-1] + 1, trees.n_trees), _ALL_BITS)
    values = np.zeros((trees.n_trees, _MOST_LEAVES))
    _fill(nodes, vote.values, first_cell, masks, values)
    columns, users = np.nonzero(np.bitwise_and.reduceat(masks, first_cell[:-1]) != masks[-1])
    first_user = np.searchsorted(columns, np.arange(len(first_cell)))
    return LeafMasks(first_cell, masks, values, first_user, users.astype(np.uint64))


def _on_one_score(vote: Vote) -> Vote:
    """A vote between two classes as a cut on the lead of the second, right up to rounding."""
    if vote.rule != ARGMAX or not len(vote.base) == vote.values.shape[1] == 2:
        return vote
    return Vote(np.diff(vote.values), vote.first_score, np.diff(vote.base), CUT)


class _ToggledBatch(SampleBatch):
    """Each column is a feature. `predict` decides the trials that rounding leaves in doubt."""

    round_size = 12_288

    def __init__(
        self,
        predict: Callable[[Floats], Ints],
        rows: Floats,
        background: Floats,
        outcome: Outcome | None,
        n_threads: int,
    ) -> None:
        self.size, self._predict, self._n_threads = len(rows), predict, n_threads
        self._rows, self._background = map(np.ascontiguousarray, (rows, background))
        self._outcome = outcome
        self._last: dict[Subset, Bools] = {}
        if outcome is None:
            self._own = self._labels(frozenset(range(rows.shape[1])), (), slice(0, self.size))[0]

    @abstractmethod
    def _sure_labels(self, kept: Bools, toggles: Ints, part: slice) -> Ints:
        """As `_labels`, with `UNSURE` for those in doubt."""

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
        marked, toggles = flags(kept, self._rows.shape[1]), np.array(candidates, dtype=np.int64)
        labels = self._sure_labels(marked, toggles, part)
        if (close := labels == UNSURE).any():
            line, trial = np.nonzero(close)
            from_row = marked ^ (np.append(-1, toggles)[line, None] == np.arange(len(marked)))
            rows, background = self._rows[part][trial], self._background[part][trial]
            labels[close] = self._predict(np.where(from_row, rows, background))
        return labels

    def _sums(
        self, table: LeafMasks, rows: Floats, background: Floats, kept: Bools, toggles: Ints
    ) -> Floats:
        """Of the leaves, for trials in the cells of these masks."""

        def score(block: slice) -> Floats:
            return _scores(table, rows[block], background[block], kept, toggles)

        parts = blocks(len(rows), 1 + _MASKS_PER_CALL // (len(kept) * len(table.values)))
        return np.hstack(map_threads(score, parts, self._n_threads))


class MaskBatch(_ToggledBatch):
    def __init__(self, masks: LeafMasks, vote: Vote, margin: float, *trials: Any) -> None:
        """The trials hold cells. A score within `margin` of a cut may owe its side to rounding."""
        self._masks, self._vote, self._margin = masks, _on_one_score(vote), margin
        super().__init__(*trials)

    def _sure_labels(self, kept: Bools, toggles: Ints, part: slice) -> Ints:
        rows, background, vote = self._rows[part], self._background[part], self._vote
        scores = self._sums(self._masks, rows, background, kept, toggles) + vote.base[0]
        passed, close = np.zeros(scores.shape, np.int64), np.zeros(scores.shape, np.bool_)
        for cut in vote.cuts:
            passed += scores > cut
            close |= np.abs(scores - cut) <= self._margin
        return np.where(close, UNSURE, passed if vote.above else len(vote.cuts) - passed)


class MembersBatch(_ToggledBatch):
    """For a model made of ensembles, each of which has masks of its own."""

    def __init__(self, form: Composite, rows: Floats, background: Floats, *rest: Any) -> None:
        self._form, self._cells = (
            form,
            {
                trees: [trees.grid.cells(x, np.float64) for x in (rows, background)]
                for trees in form.ensembles
            },
        )
        super().__init__(form.predict, rows, background, *rest)

    @staticmethod
    def suits(form: Composite) -> bool:
        masked = (
            len(trees.vote.base) == 1 and trees.shared(leaf_masks) for trees in form.ensembles
        )
        return not form.layers and all(masked)

    def _sure_labels(self, kept: Bools, toggles: Ints, part: slice) -> Ints:
        def ends(member: Any) -> Ends:
            table, (rows, background) = member.shared(leaf_masks), self._cells[member]
            sums = self._sums(table, rows[part], background[part], kept, toggles).reshape(-1, 1)
            # A toggle takes each leaf away and adds another, which rounds twice more.
            error = 4 * member.rounding_error
            return sums + (member.vote.base[0] - error), sums + (member.vote.base[0] + error)

        return self._form.classes_from(ends).reshape(1 + len(toggles), -1)


@inlined
def _slot(bit: np.uint64) -> np.uint64:
    """A number below 64 that differs for each bit."""
    return (bit * _DE_BRUIJN) >> np.uint64(58)


@kernel
def _fill(nodes: Nodes, by_node: Floats, first_cell: Ints, masks: Words, values: Floats) -> None:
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
                below[node], values[tree, _slot(bit)] = bit, by_node[node, 0]
                bit <<= np.uint64(1)
                continue
            left, right = below[nodes.left[node]], below[nodes.right[node]]
            below[node], first = left | right, first_cell[column]
            for cell in range(first_cell[column + 1] - first):
                ruled_out = right if goes_left(nodes, node, cell) else left
                masks[first + cell, tree] &= ~ruled_out
        for cell in range(len(masks)):
            masks[cell, tree] &= below[order[0]]


@kernel
def _scores(
    table: LeafMasks, rows: Floats, background: Floats, kept: Bools, toggles: Ints
) -> Floats:
    first_cell, masks, values, first_user, users = table
    scores, own = np.empty((1 + len(toggles), len(rows))), np.empty(len(values))
    # The leaves that no column rules out, and those that at most one does.
    reached, near = np.empty(len(own), np.uint64), np.empty(len(own), np.uint64)
    lines = np.full((len(kept) + 3) // 4 * 4, len(masks) - 1, np.uint64)
    for trial in range(len(rows)):
        for column in range(len(kept)):
            cell = rows[trial, column] if kept[column] else background[trial, column]
            lines[column] = first_cell[column] + int(cell)
        _intersect(masks, lines, reached, near, len(toggles) > 0)
        total = 0.0
        for tree in range(len(own)):
            own[tree] = values[tree, _slot(reached[tree])]
            total += own[tree]
        scores[0, trial] = total
        for position, column in enumerate(toggles):
            cell = background[trial, column] if kept[column] else rows[trial, column]
            old, new, change = lines[column], np.uint64(first_cell[column] + int(cell)), 0.0
            for use in range(first_user[column], first_user[column + (old != new)]):
                user = users[np.uint64(use)]
                bit = (reached[user] | (near[user] & ~masks[old, user])) & masks[new, user]
                change += values[user, _slot(bit)] - own[user]
            scores[1 + position, trial] = total + change
    return scores


@borrowing
def _intersect(masks: Words, lines: Words, reached: Words, near: Words, with_near: bool) -> None:
    """Four `lines` at a time, which halves the time."""
    for tree in range(len(reached)):
        reached[tree] = near[tree] = _ALL_BITS
    for at in range(0, len(lines), 4):
        i, j, k, m = lines[at], lines[at + 1], lines[at + 2], lines[at + 3]
        for tree in range(len(reached) * with_near):
            a, b, c, d = masks[i, tree], masks[j, tree], masks[k, tree], masks[m, tree]
            three = (a & b & (c | d)) | (c & d & (a | b))
            near[tree] = (near[tree] & a & b & c & d) | (reached[tree] & three)
        for tree in range(len(reached)):
            reached[tree] &= masks[i, tree] & masks[j, tree] & masks[k, tree] & masks[m, tree]

"""A family of sets as a zero-suppressed decision diagram (ZDD), and its minimal hitting sets.

A ZDD is an array with a row of (level, without, with) for each node. Children come before their
parents, and the root comes last. Counting, weighing and listing are passes over it.

The hitting sets are computed by a memoised recursion on the ZDD of the family. It runs on an
explicit stack, so that it can pause: a call pushes the first of its parts that the memo lacks, and
is attempted again once that is known.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from suffice.runtime.arrays import Int32s, Ints, Words
from suffice.runtime.bitsets import words_for
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import inlined, kernel
from suffice.runtime.progress import Progress
from suffice.search import Subset

SETS_PER_BATCH = 1 << 16

NOTHING = 0
"""The node of the family that has no set."""
EMPTY_SET = 1
"""The node of the family whose one set is empty."""
_BOTTOM = 2**31 - 1
"""The level of those two."""

# A memo key is (call, a, b). A node's key is (level, without, with): levels are not negative.
_UNION, _MINUS, _NO_SUPERSETS, _HITTING = -1, -2, -3, -4
_PENDING = -1
_LEVEL, _WITHOUT, _WITH = 0, 1, 2
_NODES, _ENTRIES, _DEPTH = 0, 1, 2
_STEPS_PER_CALL = 200_000
_FIRST_SLOTS = 1 << 12
_ENTRIES_PER_STEP = 2


@dataclass(frozen=True, eq=False)
class ZDD:
    """Counts and weights are Python's integers: neither fits a machine word."""

    nodes: Int32s
    """A row of (level, without, with) for each node, children first and the root last."""
    order: Sequence[int]
    """The unit of each level."""

    @classmethod
    def of(cls, sets: Iterable[Subset], order: Sequence[int]) -> ZDD:
        level = {unit: level for level, unit in enumerate(order)}
        return cls(_family_nodes(sorted(map(level.__getitem__, s)) for s in set(sets)), order)

    @property
    def root(self) -> int:
        return len(self.nodes) - 1

    @property
    def count(self) -> int:
        return self._counts[self.root]

    def hitting_sets(self, max_entries: int, deadline: Deadline) -> ZDD | None:
        """The minimal sets that meet all of these; None if that takes too much room."""
        nodes = _hitting_nodes(self.nodes, max_entries, deadline)
        return None if nodes is None else ZDD(nodes, self.order)

    def unit_counts(self, size: int) -> list[int]:
        """For each unit below `size`, how many of the sets hold it."""
        below, counts = self._counts, [0] * size
        above = [0] * len(below)
        above[self.root] = 1
        for node, level, without, within in self._inner(step=-1):
            above[without] += above[node]
            above[within] += above[node]
            counts[self.order[level]] += above[node] * below[within]
        return counts

    def heaviest(self, weights: Sequence[int]) -> ZDD:
        """The sets of greatest total weight."""
        if self.root <= EMPTY_SET:
            return self
        gains = [weights[unit] for unit in self.order]
        best = [-2 * sum(map(abs, gains)) - 1, 0]
        standing_for, others = [NOTHING, EMPTY_SET], [NOTHING, EMPTY_SET]
        for node, level, without, within in self._inner():
            taken, left_out = gains[level] + best[within], best[without]
            best.append(max(taken, left_out))
            standing_for.append(node if taken >= left_out else standing_for[without])
            others.append(standing_for[without] if taken == left_out else NOTHING)
        nodes = self.nodes.copy()
        nodes[:, 1], nodes[:, 2] = others, np.array(standing_for)[nodes[:, 2]]
        return ZDD(_extracted(nodes, standing_for[-1]), self.order)

    def batches(self, support: Ints, wanted: int) -> Iterator[Words]:
        """The first `wanted` sets, with a bit for each unit of `support`."""
        bits = np.searchsorted(support, self.order)
        current = np.zeros(words_for(len(support)), dtype=np.uint64)
        path = np.zeros(len(self.order) + 1, dtype=np.int64)
        node, depth, wanted = self.root, 0, min(wanted, self.count)
        for done in range(0, wanted, SETS_PER_BATCH):
            batch = np.empty((min(SETS_PER_BATCH, wanted - done), len(current)), dtype=np.uint64)
            node, depth = _spell(self.nodes, bits, node, path, depth, current, batch)
            yield batch

    @cached_property
    def _counts(self) -> list[int]:
        counts = [0, 1]
        for _, _, without, within in self._inner():
            counts.append(counts[without] + counts[within])
        return counts

    def _inner(self, step: int = 1) -> Iterator[tuple[int, int, int, int]]:
        """Each inner node with its level and children: bottom up, or top down with a step of -1."""
        levels, without, within = self.nodes[EMPTY_SET + 1 :][::step].T.tolist()
        numbers = range(EMPTY_SET + 1, len(self.nodes))[::step]
        return zip(numbers, levels, without, within, strict=True)


@kernel
def _spell(
    nodes: Int32s, bits: Ints, node: int, path: Ints, depth: int, current: Words, batch: Words
) -> tuple[int, int]:
    """Fills `batch` and returns where to go on. `path` has the nodes whose unit is `current`."""
    for row in range(len(batch)):
        while node == NOTHING:
            depth -= 1
            flip(current, bits[nodes[path[depth], 0]])
            node = nodes[path[depth], 1]
        while node != EMPTY_SET:
            flip(current, bits[nodes[node, 0]])
            path[depth] = node
            node, depth = nodes[node, 2], depth + 1
        for word in range(len(current)):
            batch[row, word] = current[word]
        node = NOTHING
    return node, depth


@inlined
def flip(words: Words, bit: int) -> None:
    words[bit >> 6] ^= np.uint64(1) << np.uint64(bit & 63)


class _Store(NamedTuple):
    nodes: Int32s
    memo: Int32s
    """An open hash table of (call, a, b, result + 1), at most half full."""
    stack: Ints
    used: Ints


def _family_nodes(sets: Iterable[Sequence[int]]) -> Int32s:
    """The ZDD of distinct sets, each a rising run of levels: their trie, with twins merged."""
    numbers = {(_BOTTOM, NOTHING, NOTHING): NOTHING, (_BOTTOM, EMPTY_SET, EMPTY_SET): EMPTY_SET}
    levels: list[int] = []
    tails = [NOTHING]

    def close(depth: int) -> None:
        while len(levels) > depth:
            within = tails.pop()
            tails[-1] = numbers.setdefault((levels.pop(), tails[-1], within), len(numbers))

    for members in sorted(([*members, _BOTTOM] for members in sets), reverse=True):
        shared = 0
        while shared < len(levels) and levels[shared] == members[shared]:
            shared += 1
        close(shared)
        levels += members[shared:-1]
        tails += [NOTHING] * (len(levels) - shared)
        tails[-1] = EMPTY_SET
    close(0)
    return _extracted(np.array(list(numbers), dtype=np.int32), tails[0])


def _hitting_nodes(family: Int32s, max_entries: int, deadline: Deadline) -> Int32s | None:
    """The ZDD of the minimal hitting sets; None if the memo would outgrow `max_entries`."""
    root = len(family) - 1
    if root <= EMPTY_SET:
        return _family_nodes([[]] if root == NOTHING else [])
    # Each call on the stack is at a deeper level than its caller.
    stack = np.zeros((int(family[EMPTY_SET + 1 :, _LEVEL].max()) + 4, 3), dtype=np.int64)
    entries = np.column_stack([family, np.arange(1, root + 2, dtype=np.int32)])
    used = np.array([len(family), len(family), 0], dtype=np.int64)
    store = _enlarged(_Store(family, entries, stack, used))
    with Progress("Building the diagram of all reasons") as progress:
        while (result := _advance(store, root, _STEPS_PER_CALL)) == _PENDING:
            progress.advance()
            deadline.check()
            if used[_ENTRIES] + _ENTRIES_PER_STEP > len(store.memo) // 2:
                if len(store.memo) // 2 >= max_entries:
                    return None
                store = _enlarged(store)
    return _extracted(store.nodes, result)


def _enlarged(store: _Store) -> _Store:
    slots = _FIRST_SLOTS
    while slots < 4 * len(store.memo):
        slots *= 4
    nodes, memo = np.empty((slots // 2, 3), dtype=np.int32), np.zeros((slots, 4), dtype=np.int32)
    nodes[: store.used[_NODES]] = store.nodes[: store.used[_NODES]]
    _rehash(store.memo, memo)
    return store._replace(nodes=nodes, memo=memo)


@kernel
def _rehash(entries: Int32s, memo: Int32s) -> None:
    for old in range(len(entries)):
        if entries[old, 3]:
            new = _slot(memo, entries[old, 0], entries[old, 1], entries[old, 2])
            for part in range(4):
                memo[new, part] = entries[old, part]


@inlined
def _slot(memo: Int32s, call: int, a: int, b: int) -> int:
    """Where the key is, or else where it belongs."""
    mixed = (a * 0x1E3779B97F4A7C15 + b) * 0x3F58476D1CE4E5B9 + call * 0x14D049BB133111EB
    slot = (mixed >> 32) & (len(memo) - 1)
    while memo[slot, 3] and not (
        memo[slot, 0] == call and memo[slot, 1] == a and memo[slot, 2] == b
    ):
        slot = (slot + 1) & (len(memo) - 1)
    return slot


@kernel
def _advance(store: _Store, family: int, steps: int) -> int:
    """The root of the result, or `_PENDING` when the steps or the room run out."""
    nodes, memo, stack, used = store
    for _ in range(steps):
        if used[_ENTRIES] + _ENTRIES_PER_STEP > len(memo) // 2:
            break
        if used[_DEPTH] == 0:
            root = _need(store, _HITTING, family, NOTHING)
            if root != _PENDING:
                return root
        top = used[_DEPTH] - 1
        call, a, b = stack[top, 0], stack[top, 1], stack[top, 2]
        level = min(nodes[a, _LEVEL], nodes[b, _LEVEL])
        without, within = _attempt(store, call, level, a, b)
        if within != _PENDING:
            _remember(memo, used, call, a, b, _node(store, level, without, within))
            used[_DEPTH] -= 1
    return _PENDING


@inlined
def _attempt(store: _Store, call: int, level: int, a: int, b: int) -> tuple[int, int]:
    """The result's two children. The second is `_PENDING` if a part had to be pushed."""
    a_without, a_with = _children(store.nodes, a, level)
    b_without, b_with = _children(store.nodes, b, level)
    if call == _HITTING:
        # Without the unit, it is struck from the sets. With it, the sets that lack it are left
        # to hit, by anything that would not have done without it.
        rest = _need(store, _NO_SUPERSETS, a_without, a_with)
        without = _need(store, _HITTING, _need(store, _UNION, rest, a_with), NOTHING)
        others = _need(store, _HITTING, _PENDING if without == _PENDING else a_without, NOTHING)
        return without, _need(store, _MINUS, others, without)
    without = _need(store, call, a_without, b_without)
    if without == _PENDING:
        return _PENDING, _PENDING
    if call == _NO_SUPERSETS:
        a_with = _need(store, call, a_with, b_without)
    return without, _need(store, call, a_with, b_with)


@inlined
def _children(nodes: Int32s, node: int, level: int) -> tuple[int, int]:
    if nodes[node, _LEVEL] == level:
        return nodes[node, _WITHOUT], nodes[node, _WITH]
    return node, NOTHING


@kernel
def _need(store: _Store, call: int, a: int, b: int) -> int:
    """The result of a call if it is plain or known. Otherwise the call is pushed."""
    if a == _PENDING:
        return _PENDING
    if call == _HITTING:
        if a <= EMPTY_SET:
            return EMPTY_SET - a
    elif call == _UNION:
        if min(a, b) == NOTHING or a == b:
            return max(a, b)
    elif b == NOTHING:
        return a
    elif a in (NOTHING, b) or (call == _NO_SUPERSETS and b == EMPTY_SET):
        return NOTHING
    result = store.memo[_slot(store.memo, call, a, b), 3] - 1
    if result == _PENDING:
        top = store.used[_DEPTH]
        store.stack[top, 0], store.stack[top, 1], store.stack[top, 2] = call, a, b
        store.used[_DEPTH] += 1
    return int(result)


@inlined
def _node(store: _Store, level: int, without: int, within: int) -> int:
    node = without
    if within != NOTHING:
        node = store.memo[_slot(store.memo, level, without, within), 3] - 1
    if node == _PENDING:
        node = store.used[_NODES]
        store.nodes[node, _LEVEL] = level
        store.nodes[node, _WITHOUT], store.nodes[node, _WITH] = without, within
        store.used[_NODES] += 1
        _remember(store.memo, store.used, level, without, within, node)
    return node


@inlined
def _remember(memo: Int32s, used: Ints, call: int, a: int, b: int, result: int) -> None:
    slot = _slot(memo, call, a, b)
    memo[slot, 0], memo[slot, 1], memo[slot, 2], memo[slot, 3] = call, a, b, result + 1
    used[_ENTRIES] += 1


@kernel
def _extracted(nodes: Int32s, root: int) -> Int32s:
    """The terminals up to `root` and the nodes below it, renumbered in order: it comes last."""
    numbers = np.zeros(root + 1, dtype=np.int32)
    numbers[root] = 1
    for node in range(root, EMPTY_SET, -1):
        if numbers[node]:
            numbers[nodes[node, _WITHOUT]] = numbers[nodes[node, _WITH]] = 1
    numbers[NOTHING] = 1
    kept, count = np.empty((numbers.sum(), 3), dtype=np.int32), 0
    for node in range(root + 1):
        if numbers[node]:
            numbers[node] = count
            kept[count, _LEVEL] = nodes[node, _LEVEL]
            kept[count, _WITHOUT] = numbers[nodes[node, _WITHOUT]]
            kept[count, _WITH] = numbers[nodes[node, _WITH]]
            count += 1
    return kept


def dissection_order(sets: Sequence[Subset]) -> list[int]:
    """An order of the levels, on which a ZDD's size depends above all, by nested dissection.

    The most frequent unit comes first, and then each component that is left without it, likewise. A
    component is finished before the next begins, so that no node depends on two of them. Small ones
    go first, so that the large ones are not carried along in several variants.
    """
    holding = holders(sets)
    units = sorted(holding, key=lambda unit: (-holding[unit].bit_count(), unit))
    reaches = [holding[unit] for unit in units]
    order: list[int] = []
    waiting = _groups(range(len(units)), reaches)
    while waiting:
        group = sorted(waiting.pop())
        if len(group) <= 2:
            order += group
        else:
            order.append(group[0])
            waiting += _groups(group[1:], reaches)
    return [units[rank] for rank in order]


def _groups(ranks: Sequence[int], reaches: list[int]) -> list[list[int]]:
    """The units that shared sets link together, the large groups first."""
    groups: dict[int, list[int]] = {}
    linked = 0
    for rank in ranks:
        reach, members = reaches[rank], [rank]
        if reach & linked:
            for other in list(groups):
                if other & reach:
                    reach |= other
                    members += groups.pop(other)
        groups[reach] = members
        linked |= reach
    return sorted(groups.values(), key=len, reverse=True)


def holders(sets: Iterable[Subset]) -> dict[int, int]:
    """For each unit in use, a bit for each set that holds it."""
    holding: dict[int, int] = {}
    for position, members in enumerate(sets):
        bit = 1 << position
        for unit in members:
            holding[unit] = holding.get(unit, 0) | bit
    return holding

"""Compiles the minimal hitting sets of a family into a zero-suppressed decision diagram.

A ZDD is an array with a row of (level, without, with) for each node. Children come before
their parents, and the root comes last.

The recursion works on a ZDD of the family itself. It runs on an explicit stack, so that it
can pause: a call pushes the first of its parts that the memo lacks, and is attempted again once
that is known.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from suffice.runtime.arrays import Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import inlined, kernel
from suffice.runtime.progress import Progress
from suffice.search import Subset

NOTHING = 0
"""The node of the family that has no set."""
EMPTY_SET = 1
"""The node of the family whose one set is empty."""
BOTTOM = 2**31 - 1
"""The level of those two."""

# A memo key is (call, a, b). A node's key is (level, without, with): levels are not negative.
_UNION, _MINUS, _NO_SUPERSETS, _HITTING = -1, -2, -3, -4
_PENDING = -1
_LEVEL, _WITHOUT, _WITH = 0, 1, 2
_NODES, _ENTRIES, _DEPTH = 0, 1, 2
_STEPS_PER_CALL = 200_000
_FIRST_SLOTS = 1 << 12
_ENTRIES_PER_STEP = 2


class _Store(NamedTuple):
    nodes: Int32s
    memo: Int32s
    """An open hash table of (call, a, b, result + 1), at most half full."""
    stack: Ints
    used: Ints


def family_nodes(sets: Iterable[Sequence[int]]) -> Int32s:
    """The ZDD of distinct sets, each a rising run of levels: their trie, with twins merged."""
    numbers = {(BOTTOM, NOTHING, NOTHING): NOTHING, (BOTTOM, EMPTY_SET, EMPTY_SET): EMPTY_SET}
    levels: list[int] = []
    tails = [NOTHING]

    def close(depth: int) -> None:
        while len(levels) > depth:
            within = tails.pop()
            tails[-1] = numbers.setdefault((levels.pop(), tails[-1], within), len(numbers))

    for members in sorted(([*members, BOTTOM] for members in sets), reverse=True):
        shared = 0
        while shared < len(levels) and levels[shared] == members[shared]:
            shared += 1
        close(shared)
        levels += members[shared:-1]
        tails += [NOTHING] * (len(levels) - shared)
        tails[-1] = EMPTY_SET
    close(0)
    return extracted(np.array(list(numbers), dtype=np.int32), tails[0])


def hitting_nodes(family: Int32s, max_entries: int, deadline: Deadline) -> Int32s | None:
    """The ZDD of the minimal hitting sets; None if the memo would outgrow `max_entries`."""
    root = len(family) - 1
    if root <= EMPTY_SET:
        return family_nodes([[]] if root == NOTHING else [])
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
    return extracted(store.nodes, result)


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
def extracted(nodes: Int32s, root: int) -> Int32s:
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


# JOINED
# The order of a ZDD's levels, on which its size depends above all.


def dissection_order(sets: Sequence[Subset]) -> list[int]:
    """Every unit in use: the most frequent, then each group that falls apart without it, likewise.

    A group is finished before the next begins, so that no node depends on two of them. Small
    groups go first, so that the large ones are not carried along in several variants.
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

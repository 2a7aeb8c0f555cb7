"""A family of sets as a zero-suppressed decision diagram, and the passes over it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from suffice.runtime.arrays import Int32s, Ints, Words
from suffice.runtime.bitsets import words_for
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import inlined, kernel
from suffice.search import Subset
from suffice.search.hitting.compiling import (
    EMPTY_SET,
    NOTHING,
    extracted,
    family_nodes,
    hitting_nodes,
)

SETS_PER_BATCH = 1 << 16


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
        return cls(family_nodes(sorted(map(level.__getitem__, s)) for s in set(sets)), order)

    @property
    def root(self) -> int:
        return len(self.nodes) - 1

    @property
    def count(self) -> int:
        return self._counts[self.root]

    def hitting_sets(self, max_entries: int, deadline: Deadline) -> ZDD | None:
        """The minimal sets that meet all of these; None if that takes too much room."""
        nodes = hitting_nodes(self.nodes, max_entries, deadline)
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
        return ZDD(extracted(nodes, standing_for[-1]), self.order)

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

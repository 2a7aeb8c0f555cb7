"""Many sets of integers, at a bit for each member."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from suffice.runtime.arrays import Bools, Ints, Words
from suffice.runtime.threads import blocks

_CELLS_PER_BLOCK = 1 << 22
_FULLY_SORTED = 20_000


def words_for(bits: int) -> int:
    return bits // 64 + 1


def packed(marks: Bools) -> Words:
    """One set, of the positions that are marked."""
    octets = np.zeros(8 * words_for(len(marks)), dtype=np.uint8)
    octets[: (len(marks) + 7) // 8] = np.packbits(marks, bitorder="little")
    return octets.view(np.uint64)


def size_of(words: Words) -> int:
    return int(np.bitwise_count(words).sum())


@dataclass(frozen=True, eq=False)
class BitsetMatrix:
    support: Ints
    """The integer that each bit stands for, in rising order."""
    words: Words
    """A row for each set."""

    @classmethod
    def of(cls, sets: Sequence[frozenset[int]]) -> BitsetMatrix:
        support = np.array(sorted(frozenset().union(*sets)), dtype=np.int64)
        bits = np.searchsorted(support, [unit for members in sets for unit in members])
        rows = np.repeat(np.arange(len(sets)), np.array([len(s) for s in sets], dtype=np.int64))
        words = np.zeros((len(sets), words_for(len(support))), dtype=np.uint64)
        np.bitwise_or.at(words, (rows, bits // 64), np.uint64(1) << (bits % 64).astype(np.uint64))
        return cls(support, words)

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[frozenset[int]]:
        for block in self._blocks():
            for row in block.matrix():
                yield frozenset(self.support[row].tolist())

    def members(self, position: int) -> frozenset[int]:
        return next(iter(self.take([position])))

    def take(self, positions: Any) -> BitsetMatrix:
        return BitsetMatrix(self.support, self.words[positions])

    def extended(self, members: frozenset[int]) -> BitsetMatrix:
        """With one more set, which lies within the support."""
        words = BitsetMatrix.of([members]).over(self.support)
        return BitsetMatrix(self.support, np.concatenate([self.words, words]))

    def matrix(self) -> Bools:
        """A row for each set and a column for each integer of the support."""
        octets = np.ascontiguousarray(self.words, dtype="<u8").view(np.uint8)
        bits = np.unpackbits(octets, axis=1, count=len(self.support), bitorder="little")
        return bits.view(np.bool_)

    def relabelled(self, labels: Ints, support: Ints) -> BitsetMatrix:
        """The same sets over another support, in which bit `i` stands for `labels[i]`."""
        if np.array_equal(labels, support):
            return BitsetMatrix(support, self.words)
        words = np.zeros((len(self), words_for(len(support))), dtype=np.uint64)
        octets, columns = words.view(np.uint8), np.searchsorted(support, labels)
        for block in blocks(len(self), _CELLS_PER_BLOCK // (len(support) + 1) + 1):
            matrix = np.zeros((block.stop - block.start, 64 * words.shape[1]), dtype=np.bool_)
            matrix[:, columns] = self.take(block).matrix()
            octets[block] = np.packbits(matrix, axis=1, bitorder="little")
        return BitsetMatrix(support, words)

    def over(self, support: Ints) -> Words:
        """The words of the same sets over a wider support."""
        return self.relabelled(self.support, support).words

    def overlaps(self, other: BitsetMatrix) -> bool:
        """Whether some set is in both."""
        support = np.union1d(self.support, other.support)
        as_bytes = f"V{8 * words_for(len(support))}"
        ours, theirs = (
            np.ascontiguousarray(sets.over(support)).view(as_bytes).ravel().tolist()
            for sets in sorted((self, other), key=len)
        )
        return not set(ours).isdisjoint(theirs)

    def sizes(self) -> Ints:
        sizes = np.zeros(len(self), dtype=np.int64)
        for column in self.words.T:
            sizes += np.bitwise_count(column)
        return sizes

    def totals(self, weights: Sequence[int]) -> Ints:
        """The weight of each set, in Python's integers if a machine word would overflow."""
        used = [weights[unit] for unit in self.support.tolist()]
        by_bit = np.array(used, dtype=np.int64 if sum(map(abs, used)) < 2**63 else object)
        return np.concatenate([by_bit[:0], *(block.matrix() @ by_bit for block in self._blocks())])

    def distances(self, position: int) -> Ints:
        """The size of each set's symmetric difference with one of them."""
        return BitsetMatrix(self.support, self.words ^ self.words[position]).sizes()

    def unit_counts(self, size: int) -> list[int]:
        """For each integer below `size`, how many of the sets hold it."""
        counts = np.zeros(size, dtype=np.int64)
        for block in self._blocks():
            counts[self.support] += block.matrix().sum(axis=0)
        return [int(count) for count in counts]

    def shortest_first(self) -> BitsetMatrix:
        """Sets of one size come in dictionary order, if they are few enough to be read."""
        sizes = self.sizes().astype(np.min_scalar_type(len(self.support)))
        if len(self) > _FULLY_SORTED:
            order = np.argsort(sizes, kind="stable")
            return BitsetMatrix(self.support, self.words.take(order, axis=0))
        spelling = np.packbits(~self.matrix(), axis=1)
        return self.take(np.lexsort((*spelling.T[::-1], sizes)))

    def _blocks(self) -> Iterator[BitsetMatrix]:
        rows = max(1, _CELLS_PER_BLOCK // (len(self.support) + 1))
        return (self.take(block) for block in blocks(len(self), rows))

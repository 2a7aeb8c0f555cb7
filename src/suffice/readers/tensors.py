"""Turns tables of scores, with an axis for each column, into balanced trees."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from suffice.models.splits import LEAF, Splits
from suffice.readers.ensemble import SetSplits
from suffice.runtime.arrays import Floats
from suffice.schema.valueset import ValueSet

_Groups: TypeAlias = list[tuple[int, int]]
"""Subtrees, each with a bit for every cell of an axis that leads to it."""


class _NodeTest(NamedTuple):
    column: int
    missing_left: bool
    threshold: float = 0.0
    stated: float = 0.0
    values: ValueSet | None = None


class OrderedAxis(NamedTuple):
    """The axis of a numeric column. Its cells are intervals, in rising order."""

    column: int
    tops: Floats
    """The greatest value of each; the last is infinite."""
    stated: Floats
    missing: int
    """The cell of a missing value: one of those, or one more that follows them."""

    def groups(self, subtrees: list[int]) -> _Groups:
        runs: _Groups = []
        for cell, subtree in enumerate(subtrees[: len(self.tops)]):
            cells = runs.pop()[1] if runs and runs[-1][0] == subtree else 0
            runs.append((subtree, cells | 1 << cell))
        if self.missing == len(self.tops):
            alike = (i for i, (subtree, _) in enumerate(runs) if subtree == subtrees[-1])
            if (run := next(alike, None)) is None:
                return [*runs, (subtrees[-1], 1 << self.missing)]
            runs[run] = subtrees[-1], runs[run][1] | 1 << self.missing
        return runs

    def test(self, left: int) -> _NodeTest:
        last = (left & ~(1 << len(self.tops))).bit_length() - 1
        missing_left = bool(left >> self.missing & 1)
        return _NodeTest(self.column, missing_left, self.tops[last], self.stated[last])


class NominalAxis(NamedTuple):
    """The axis of a categorical column. Its cells are sets of codes, one of which may be NaN."""

    column: int
    codes: Sequence[Sequence[float]]

    def groups(self, subtrees: list[int]) -> _Groups:
        cells: dict[int, int] = {}
        for cell, subtree in enumerate(subtrees):
            cells[subtree] = cells.get(subtree, 0) | 1 << cell
        return list(cells.items())

    def test(self, left: int) -> _NodeTest:
        chosen = (codes for cell, codes in enumerate(self.codes) if left >> cell & 1)
        values = ValueSet.of(code for codes in chosen for code in codes)
        return _NodeTest(self.column, values.missing, values=values)


Axis: TypeAlias = OrderedAxis | NominalAxis


class TensorTrees:
    """Collects a tree for each table. Cells that lead to equal scores are not told apart.

    Equal subtrees are kept once until the end, so the size is known before the memory is spent.
    """

    def __init__(self, width: int) -> None:
        self.n_nodes = 0
        self._width = width
        self._roots: list[int] = []
        self._tests: list[_NodeTest] = []
        self._nodes: list[tuple[int, int, int, int]] = []
        """The size of its subtree, its test and its children."""
        self._scores: list[bytes] = []
        """Those of the leaves among `_nodes`."""

    def add(self, table: Floats, axes: Sequence[Axis]) -> None:
        """The first axis is tested first. A last one beyond `axes` runs over the scores."""
        tests = [self._numbering(axis) for axis in axes]
        known: dict[bytes, int] = {}

        def subtree(scores: bytes, depth: int) -> int:
            if depth == len(axes):
                self._scores.append(scores)
                return self._node(1, LEAF, LEAF, LEAF)
            step, below = len(scores) // table.shape[depth], []
            for start in range(0, len(scores), step):
                if (part := scores[start : start + step]) not in known:
                    known[part] = subtree(part, depth + 1)
                below.append(known[part])
            return self._balanced(axes[depth].groups(below), tests[depth])[0]

        self._roots.append(subtree(np.asarray(table, dtype=np.float64).tobytes(), 0))
        self.n_nodes += self._nodes[self._roots[-1]][0]
        known.clear()  # The recursive closure would keep it until the next collection.

    def unfolded(self) -> tuple[Splits, Floats]:
        """The trees, each in preorder, and the scores at their nodes."""
        size, test, left, right = np.array(self._nodes).T
        scores = np.zeros((len(size), self._width))
        scores[test == LEAF] = np.frombuffer(b"".join(self._scores)).reshape(-1, self._width)
        nodes = np.array(self._roots)
        roots = places = np.cumsum(size[nodes]) - size[nodes]
        origin = np.empty(self.n_nodes, dtype=np.int64)
        while len(nodes):
            origin[places] = nodes
            inner = test[nodes] != LEAF
            nodes, places = nodes[inner], places[inner] + 1
            places = np.append(places, places + size[left[nodes]])
            nodes = np.append(left[nodes], right[nodes])
        tests = [*self._tests, _NodeTest(LEAF, True)]
        column, missing_left, threshold, stated, values = zip(*tests, strict=True)
        sets = SetSplits(len(tests))
        for number, each in enumerate(values):
            if each is not None:
                sets.send_left(number, each)
        asked, after = test[origin], np.arange(1, self.n_nodes + 1)
        return Splits(
            roots=roots,
            column=np.array(column)[asked],
            left=np.where(asked == LEAF, LEAF, after),
            right=np.where(asked == LEAF, LEAF, after + size[left][origin]),
            threshold=np.array(threshold)[asked],
            missing_left=np.array(missing_left)[asked],
            stated=np.array(stated)[asked],
            set_index=sets.index[asked],
            sets=sets.sets,
        ), scores[origin]

    def _numbering(self, axis: Axis) -> Callable[[int], int]:
        @cache
        def number(left: int) -> int:
            self._tests.append(axis.test(left))
            return len(self._tests) - 1

        return number

    def _balanced(self, groups: _Groups, test: Callable[[int], int]) -> tuple[int, int]:
        """The groups joined into one."""
        if len(groups) == 1:
            return groups[0]
        half = len(groups) // 2
        left, cells = self._balanced(groups[:half], test)
        right, others = self._balanced(groups[half:], test)
        size = 1 + self._nodes[left][0] + self._nodes[right][0]
        return self._node(size, test(cells), left, right), cells | others

    def _node(self, size: int, test: int, left: int, right: int) -> int:
        self._nodes.append((size, test, left, right))
        return len(self._nodes) - 1

"""Finds a row at which two sums of trees lie in a given part of their plane, if there is one.

The parts that matter are those where the second sum is high and the first is low: where two scores
are far apart on their link's scale, or on opposite sides of a cut-off. Such a part lies within a
half-plane of each slope, and whether a row reaches a half-plane is a question about one sum.

In each box we keep the rows seen so far, and ask about the half-plane that they all miss by most.
If no row reaches it, the box is pruned. If there is no such half-plane, the wanted part may lie
between those rows, and the box is split between them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from suffice.engines.trees.bounds import SumSearch
from suffice.engines.trees.gap_trees import contracted
from suffice.engines.trees.layout import NO_TEST
from suffice.engines.trees.projection import _contracted
from suffice.engines.trees.region import LEFT, RIGHT, keep_side, new_region, refresh_sides
from suffice.engines.trees.search import any_open_test, model_of
from suffice.models.grid import Grid
from suffice.models.trees import Trees
from suffice.models.vote import CUT
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent

_TILTS = 0.01 * 1.2 ** np.arange(38)
_SHARES = np.concatenate([[0.5, 0.0, 1.0], 1 / (1 + np.exp([_TILTS, -_TILTS]).ravel())])
NORMALS = np.column_stack([_SHARES - 1, _SHARES])
"""The weights of the two sums in each half-plane. The first is that of half their difference."""
_ROUNDS = 6


class Part(NamedTuple):
    """A part of the plane, and the wanted rows in it."""

    offsets: Floats
    """For each of `NORMALS`, what the weighted sum of every wanted row reaches."""
    wanted: Callable[[Floats, Floats], Bools]
    """Takes rows and their two sums."""


@dataclass(frozen=True, eq=False)
class _OnGrid(Trees):
    """Trees whose cells are numbered as those of a larger ensemble."""

    finer: Grid = field(kw_only=True)

    @property
    def grid(self) -> Grid:
        return self.finer


class PlaneSearch:
    def __init__(self, pair: Trees) -> None:
        """`pair` has the two sums as its scores."""
        self._pair, self._model, self._first = pair, model_of(pair), pair.grid.first_cell[:-1]
        self._differences: Recent[SumSearch] = Recent(1)
        self._tilted = SumSearch(self._model, pair, NORMALS[0])

    def difference(self, cells: Bools) -> SumSearch:
        """For half the difference of the sums among these cells. Most nodes add nothing to it."""

        def search() -> SumSearch:
            part = _contracted(self._pair, cells)
            splits, values = contracted(part.splits, part.vote.values @ NORMALS[:1].T)
            vote = part.vote._replace(values=values, base=NORMALS[:1] @ part.vote.base, rule=CUT)
            trees = _OnGrid(splits, vote, part.n_columns, finer=self._pair.grid)
            return SumSearch(model_of(trees), trees, np.ones(1))

        return self._differences.get(cells.tobytes(), search)

    def find(self, part: Part, cells: Bools, near: Int32s, deadline: Deadline) -> Int32s | None:
        """Depth first."""
        waiting, self._root = [(cells, near[None], 0)], cells
        while waiting:
            cells, points, plane = waiting.pop()
            near, points = points[-1], points[cells[self._first + points].all(axis=1)]
            for _ in range(_ROUNDS):
                if len(points):
                    sums, wanted = self._judged(part, points)
                    if wanted.any():
                        return np.asarray(points[wanted.argmax()])
                    missed = (part.offsets - sums @ NORMALS.T).min(axis=0)
                    if missed.max() <= 0:
                        break
                    near, plane = points[-1], int(missed.argmax())
                if (point := self._reaching(part, plane, cells, near, deadline)) is None:
                    points = points[:0]
                    break
                points = np.vstack([points, point])
            if len(points):
                found, halves = self._split(part, cells, points)
                if found is not None:
                    return found
                waiting += [(half, points, plane) for half in halves]
        return None

    def find_within(
        self, part: Part, low: float, high: float, cells: Bools, near: Int32s, deadline: Deadline
    ) -> Int32s | None:
        """For a part in which the first sum is in a narrow window, which few rows even reach."""
        self._tilted.weigh(np.array([1.0, 0.0]))
        waiting = [cells]
        while waiting:
            cells = waiting.pop()
            if (point := self._tilted.between(low, high, cells, near, deadline)) is None:
                continue
            if self._judged(part, point[None])[1][0]:
                return point
            while halves := self._at_open_test(cells):
                cells, rest = halves if halves[0][self._first + point].all() else halves[::-1]
                waiting.append(rest)
        return None

    def _reaching(
        self, part: Part, plane: int, cells: Bools, near: Int32s, deadline: Deadline
    ) -> Int32s | None:
        search = self._tilted if plane else self.difference(self._root)
        if plane:
            search.weigh(NORMALS[plane])
        error = search.error + self._pair.rounding_error
        return search.above(part.offsets[plane] - error, cells, near, deadline)

    def _judged(self, part: Part, points: Int32s) -> tuple[Floats, Bools]:
        rows = self._pair.grid.all_tops[self._first + points]
        sums = self._pair.scores(rows)
        return sums, part.wanted(rows, sums)

    def _split(self, part: Part, cells: Bools, points: Int32s) -> tuple[Int32s | None, list[Bools]]:
        """A wanted point, if one turns up on the way between two of these; else the box in two.

        It is split where the two sums change most from the lowest of the points to the highest.
        """
        sums, wanted = self._judged(part, points)
        if wanted.any():
            return points[wanted.argmax()], []
        heights = sums.sum(axis=1)
        start, end = points[heights.argmin()], points[heights.argmax()]
        swaps = np.diag(start != end)[start != end]
        if not len(swaps) or ((part.offsets - sums @ NORMALS.T).max(axis=1) <= 0).any():
            return None, self._at_open_test(cells)
        mixed = np.vstack([np.where(swaps, end, start), np.where(swaps, start, end)])
        sums, wanted = self._judged(part, mixed)
        if wanted.any():
            return mixed[wanted.argmax()], []
        rises, falls = np.split(sums.sum(axis=1), 2)
        column = int(swaps[(rises - falls).argmax()].argmax())
        first, (low, high) = self._first[column], sorted([start[column], end[column]])
        between = low + np.flatnonzero(cells[first + low : first + high + 1])
        line = np.repeat([start, end], len(between), axis=0)
        line[:, column] = np.tile(between, 2)
        sums, wanted = self._judged(part, line)
        if wanted.any():
            return line[wanted.argmax()], []
        steps = np.abs(np.diff(sums.sum(axis=1).reshape(2, -1))).sum(axis=0)
        cut, (below, above) = first + between[steps.argmax()] + 1, np.array([cells, cells])
        below[cut : first + self._pair.grid.sizes[column]] = above[first:cut] = False
        return None, [below, above]

    def _at_open_test(self, cells: Bools) -> list[Bools]:
        """Nothing if all the points reach the same leaves."""
        layout = self._model.layout
        regions = [new_region(layout, cells) for _ in (LEFT, RIGHT)]
        refresh_sides(layout, regions[0])
        if (test := any_open_test(layout, regions[0])) == NO_TEST:
            return []
        for side, region in enumerate(regions):
            keep_side(layout, region, test, side)
        return [region.open for region in regions]

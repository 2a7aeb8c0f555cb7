"""Trees inside a program: a unit of flow runs from each root to the leaf that the row reaches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeAlias, cast

import numpy as np

from suffice.checker.instance import Instance, differs
from suffice.checker.programs.encoding import Encoding, Unknown
from suffice.checker.programs.program import (
    ONE,
    Cells,
    Choice,
    Linear,
    MixedProgram,
    borders,
    combined,
    minus,
    summed,
)
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Trees
from suffice.models.vote import CUT
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.domain import Domain

_FINEST_STEP = 2.0**-8
_EXACT_SUMS = 2**16
"""Up to this many steps, float32 adds exactly and the solver tells neighbouring sums apart."""
_LEAST_SIZE = 2.0**-100
_HEADROOM = 1.5

Flows: TypeAlias = dict[int, int]
"""For each leaf of a tree that can be reached, the variable of the flow into it."""


@dataclass(frozen=True, eq=False)
class CellChoice:
    """A feature's value, as one representative of each cell that the trees tell apart."""

    cells: dict[int, Cells]
    points: Floats
    choice: Choice
    changed: Linear

    def value(self, solution: Floats) -> Floats:
        return np.asarray(self.points[self.choice.made(solution)])


class TreesEncoding(Encoding[CellChoice]):
    def __init__(self, program: MixedProgram, instance: Instance, count_changes: bool) -> None:
        super().__init__(program, instance, count_changes)
        self._trees = cast(Trees, instance.form)
        self._staged = len(self._trees.vote.stages.ends) > 0
        self._branches: dict[object, tuple[int, int]] = {}
        self._within = cache(Cells.within)
        self._classified: list[tuple[list[Flows], Sequence[int]]] = []

    def sharing(self, instance: Instance) -> "TreesEncoding":
        """For more trees in the same program. Paths that make the same tests get the same flows."""
        other = TreesEncoding(self.program, instance, self._count_changes)
        other._branches = self._branches
        return other

    def unknown(self, region: Domain, feature: int, cuts: Floats) -> CellChoice:
        columns = region.features.columns[feature]
        if len(columns) > 1:
            points = region.values(feature)
            ends = np.stack([points] * 2, axis=1)
        else:
            points, ends = self._one_per_cell(region, columns[0], cuts)
        own = self._instance.reference[list(columns)]
        same = ~differs(points, own).any(axis=1)
        choice = Choice(self.program, len(points))
        cells = {column: Cells(ends[..., i], choice) for i, column in enumerate(columns)}
        return CellChoice(cells, points, choice, choice.among(~same))

    def classify(
        self, unknowns: Sequence[CellChoice], classes: Sequence[int]
    ) -> Callable[[Floats], None]:
        forest = self.leaves(unknowns)
        for other, wanted in self._classified:
            if other == forest:  # Rows that reach the same leaves have the same class.
                classes = [label for label in classes if label in wanted]
        self._classified.append((forest, classes))
        if len(forest) > 1:
            margins = self._band_margins if self._trees.vote.rule == CUT else self._margins
            self.require_any(margins(forest, classes))
        else:
            labels = self._trees.leaf_classes
            flows = [flow for leaf, flow in forest[0].items() if labels[leaf] in classes]
            self.program.require(dict.fromkeys(flows, 1.0), low=1.0)
            self.program.require({self.least_margin: 1.0}, low=1.0)
        return partial(self._cut_off, forest)

    def leaves(self, unknowns: Sequence[Unknown]) -> list[Flows]:
        """For each tree, the leaves that the row may reach."""
        input_of = self._instance.input_of
        of_column = {input_of(at): cells for one in unknowns for at, cells in one.cells.items()}
        return [self._flow(root, of_column) for root in self._trees.splits.roots.tolist()]

    def _one_per_cell(self, region: Domain, position: int, cuts: Floats) -> tuple[Floats, Floats]:
        """A value in each cell, from the row or the data if possible, and each cell's ends."""
        column, values = region.schema.columns[position], region.box[position]
        read = self._instance.input_of(position)
        tops = cuts if read is None else np.union1d(breakpoints(self._trees, read), cuts)
        with np.errstate(over="ignore"):
            edges = [column.floor(tops), column.ceil(np.nextafter(tops, np.inf))]
        usual = np.append(self._instance.reference[position], self._instance.data[:, position])
        candidates = np.concatenate([usual, *edges, np.ravel(values.spans), [np.nan]])
        candidates = candidates[values.has_each(candidates)]
        first = np.unique(cells_of(candidates, tops), return_index=True)[1]
        ordered = np.unique(candidates)
        _, starts, counts = np.unique(
            cells_of(ordered, tops), return_index=True, return_counts=True
        )
        return candidates[first, None], ordered[np.c_[starts, starts + counts - 1], None]

    def _flow(self, root: int, of_column: dict[int | None, Cells]) -> Flows:
        splits = self._trees.splits
        leaves, waiting = {}, [(root, ONE)]
        while waiting:
            node, flow = waiting.pop()
            column = int(splits.column[node])
            if column == LEAF:
                leaves[node] = flow
                continue
            goes_left = self._within(of_column[column], splits.left_values(node))
            children = int(splits.left[node]), int(splits.right[node])
            if goes_left.keys() <= {ONE}:
                waiting.append((children[not goes_left], flow))
            else:
                waiting += zip(children, self._branch(flow, goes_left), strict=True)
        return leaves

    def _branch(self, flow: int, goes_left: Linear) -> tuple[int, int]:
        key = (flow, *goes_left.items())
        if key not in self._branches:
            left, right = self._branches[key] = self.program.variable(), self.program.variable()
            self.program.require({left: 1.0, right: 1.0, flow: -1.0}, 0.0, 0.0)
            self.program.require(minus({left: 1.0}, goes_left), high=0.0)
            self.program.require({right: 1.0, **goes_left}, high=1.0)
        return self._branches[key]

    def _margins(self, forest: list[Flows], classes: Sequence[int]) -> dict[int, list[Linear]]:
        """For each class, by how much it beats each other class, with rounding in its favour."""
        vote = self._trees.vote
        terms: list[list[tuple[float, Linear]]] = [[(base, {ONE: 1.0})] for base in vote.base]
        sizes = np.abs(vote.base)
        for first, leaves in zip(vote.first_score.tolist(), forest, strict=True):
            for score, values in enumerate(vote.values[list(leaves)].T, first):
                terms[score].append((1.0, dict(zip(leaves.values(), values.tolist(), strict=True))))
                sizes[score] += np.abs(values).max()
        size = max(float(sizes.max()), 1.0)
        scores = [combined(parts) for parts in terms]
        step = self._step(forest, size)
        error = 0.0 if step else (self._rounding + 10 * self.program.tolerance) * size

        def margin(winner: int, loser: int) -> Linear:
            # Where sums are exact so are ties, and the first class wins them.
            tie = math.copysign(step / 2, loser - winner)
            parts = [(1.0, scores[winner]), (-1.0, scores[loser]), (error + tie, {ONE: 1.0})]
            return combined((factor / size, part) for factor, part in parts)

        return {
            c: [margin(c, other) for other in range(len(scores)) if other != c] for c in classes
        }

    def _band_margins(self, forest: list[Flows], classes: Sequence[int]) -> dict[int, list[Linear]]:
        """For one score: how far it is inside each end of a band, with rounding in its favour."""
        vote = self._trees.vote
        # The part that no row can change goes to the cuts, so the solver sees only what varies.
        fixed, size, reach, parts = float(vote.base[0]), abs(float(vote.base[0])), _LEAST_SIZE, []
        for leaves in forest:
            values = vote.values[list(leaves), 0]
            common = float(np.clip(0.0, values.min(), values.max()))
            parts.append(dict(zip(leaves.values(), (values - common).tolist(), strict=True)))
            fixed, size = fixed + common, size + float(np.abs(values).max())
            reach += float(np.abs(values - common).max())
        step = 0.0 if vote.doubt else self._step(forest, size)
        error = vote.doubt + self._rounding * size + 10 * self.program.tolerance * reach
        error = 0.0 if step else error
        cuts = (np.floor(vote.cuts / step) + 0.5) * step if step else vote.cuts
        # A cut beyond all scores is moved closer, for scaling. It still separates the same rows.
        scale = _HEADROOM * (reach + error + step)
        cuts = np.clip(cuts - fixed, -scale, scale) / scale
        score = combined((1 / scale, part) for part in parts)

        def margins(band: int) -> list[Linear]:
            ends = [(1.0, band - 1)] * (band > 0) + [(-1.0, band)] * (band < len(cuts))
            if len(ends) == 2 and not np.ptp((cuts if step else vote.cuts)[band - 1 : band + 1]):
                return [{ONE: -1.0}]  # The band holds no score, however it is rounded.
            return [
                combined([(side, score), (error / scale - side * float(cuts[end]), {ONE: 1.0})])
                for side, end in ends
            ]

        return {c: margins(c if vote.above else len(cuts) - c) for c in classes}

    @property
    def _rounding(self) -> float:
        """The relative error of the library's sums, and of our own."""
        precision = np.float32 if self._trees.vote.float32 or self._staged else np.float64
        return (self._trees.n_trees + 8) * float(np.finfo(precision).eps)

    def _step(self, forest: list[Flows], size: float) -> float:
        """A number of which all scores are exact multiples, as when votes are counted; else 0."""
        vote = self._trees.vote
        values = np.append(vote.values[[leaf for leaves in forest for leaf in leaves]], vote.base)
        step = 1.0
        while not self._staged and step >= _FINEST_STEP and size <= step * _EXACT_SUMS:
            if not (values % step).any():
                return step
            step /= 2
        return 0.0

    def _cut_off(self, forest: list[Flows], solution: Floats) -> None:
        """A no-good cut: some tree must give another value than it does in `solution`."""
        self.program.require(summed(*self.alike(forest, solution)), high=len(forest) - 1.0)

    def alike(self, forest: list[Flows], solution: Floats) -> list[Linear]:
        """For each tree, 1 if it gives the value that it does in `solution`."""
        values, alike = self._trees.vote.values, []
        for leaves in forest:
            reached = list(leaves)[int(np.argmax(solution[list(leaves.values())]))]
            same = (values[list(leaves)] == values[reached]).all(axis=1)
            alike.append({flow: 1.0 for flow, s in zip(leaves.values(), same, strict=True) if s})
        return alike


def breakpoints(trees: Trees, column: int) -> Floats:
    """The values after which some test on the column changes its answer."""
    splits = trees.splits
    here = splits.column == column
    sets = np.unique(splits.set_index[here & (splits.set_index != NO_SET)])
    ends = [end for index in sets for end in borders(splits.sets[index])]
    return np.union1d(splits.threshold[here & (splits.set_index == NO_SET)], ends)


def cells_of(values: Floats, tops: Floats) -> Ints:
    """The index of each value's cell, given the `breakpoints`; -1 for a missing value."""
    return np.where(np.isnan(values), -1, np.searchsorted(tops, values))

"""The exact mean score of a sum of trees, under independent features or against background rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from scipy.special import beta

from suffice.distributions.product import FittedProduct
from suffice.models.grid import run_starts
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks, map_threads
from suffice.schema.features import Features
from suffice.values.means.coalitions import Index
from suffice.values.means.game import Game, Shapley
from suffice.values.means.multilinear import (
    LANES,
    NEVER,
    Summed,
    add_gradients,
    branch_chances,
    new_lanes,
)
from suffice.values.means.terms import (
    PATTERN_BITS,
    ROOT,
    TERM,
    Reference,
    Scratch,
    Terms,
    add_values,
    count_patterns,
    lay_out,
    list_players,
)

PATTERNS_PER_SPLIT = 512
"""The most that the tables of background rows may hold on average, at 8 bytes each."""
_PATTERNS_FOR_ANY_MODEL = 4_000_000
_MOST_VISITS = 4_000_000_000  # Background rows times splits: some seconds of counting.
_ROWS_PER_CALL, _VISITS_PER_CALL = 1024, 4_000_000
_TERMS_PER_CALL = 50_000
_FOR_SHAPLEY = np.empty((0, 0), dtype=np.bool_)
_CORNER = np.full(1, NEVER), np.ones(1)
"""The one point and weight for gains: each player is either kept or redrawn."""


class TreeTerms:
    """Some trees as `terms` lays them out, for given players."""

    def __init__(self, trees: Trees, features: Features) -> None:
        self.trees, self.features, nodes = trees, features, trees.nodes
        self.records = records = np.empty(int((nodes.column != LEAF).sum()), TERM)
        self._end = lay_out(nodes, features.of_column, records)
        self.width = int(records["width"].max(initial=0))
        self._levels = int(records["level"].max(initial=0)) + 2
        self.tree_ends = np.append(np.flatnonzero(records["parent"] == ROOT), len(records))
        """The first term of each tree, and where the last tree ends."""

    @property
    def fit(self) -> bool:
        """Whether the features on every path fit in a pattern."""
        return self.width <= PATTERN_BITS

    @property
    def room(self) -> int:
        """How many patterns the tables of this model may hold."""
        return max(PATTERNS_PER_SPLIT * len(self.records), _PATTERNS_FOR_ANY_MODEL)

    @cached_property
    def terms(self) -> Terms:
        first = run_starts(self.records["width"])
        terms = Terms(self.records, first, np.empty(first[-1], np.int32))
        list_players(terms)
        return terms

    @cached_property
    def quadratures(self) -> list[tuple[Ints, Floats, Floats]]:
        """The trees that need each number of points for exact Shapley values, with those points
        and their weights. A term's gradient has a degree below its `width`."""
        widths = np.maximum.reduceat(self.records["width"], self.tree_ends[:-1])
        needed = (widths + 1) // 2
        return [
            (np.flatnonzero(needed == n), *gauss_legendre(n)) for n in np.unique(needed).tolist()
        ]

    def under(self, coded: FittedProduct) -> TreeTables:
        """Under independent features. `coded` draws cells."""
        values, chances = zip(*map(coded.marginal, range(len(self.features))), strict=True)
        first_value = run_starts([len(each) for each in chances])
        by_column = {
            column: cells
            for columns, table in zip(self.features.columns, values, strict=True)
            for column, cells in zip(columns, table.T.astype(np.int32), strict=True)
        }
        cells = [by_column[column] for column in sorted(by_column)]
        offsets = run_starts([len(c) for c in cells])[:-1] - first_value[self.features.of_column]
        by_branch, reach = branch_chances(
            self.trees.nodes,
            self.records,
            first_value,
            np.concatenate(chances),
            offsets,
            np.concatenate(cells),
        )
        return TreeTables(self, by_branch, reach[1::2].copy(), 1)

    def against(self, rows: Floats, room: int) -> TreeTables | None:
        """Against background rows; None if that takes too long, or over `room` patterns."""
        n_terms, widths = len(self.records), self.records["width"].astype(np.int64)
        if len(rows) * n_terms > _MOST_VISITS or self.width + len(rows).bit_length() > PATTERN_BITS:
            return None
        room = min(room, int(np.minimum(2.0**widths, len(rows)).sum()))
        reference = Reference(
            first_pattern=np.zeros(n_terms + 1, np.int64),
            patterns=np.empty(room, np.int64),
            shares=_shares("shap", self.width),
        )
        cells, scratch = self.cells(rows), self.scratch(len(rows), len(rows))
        for run in self.runs(len(rows)):
            if not count_patterns(self.trees.nodes, self.terms, *run, cells, scratch, reference):
                return None
        reference.patterns.resize(reference.first_pattern[-1], refcheck=False)
        counts, first = np.divmod(reference.patterns[reference.first_pattern[:-1]], 1 << widths)
        reaching = np.where(first == 0, counts, 0.0)
        return TreeTables(self, reference, reaching, len(rows))

    def worths(self, by_leaf: Floats) -> tuple[Floats, float]:
        """The terms and the constant of the sum of a number for each leaf, given by node."""
        nodes, node = self.trees.nodes, self.records["node"]
        light = np.where(self.records["light_left"], nodes.left[node], nodes.right[node])
        ends = by_leaf[self._end]
        return ends[light] - ends[node], float(ends[nodes.roots].sum())

    def cells(self, rows: Floats) -> Int32s:
        return np.ascontiguousarray(self.trees.grid.cells(rows).T)

    def runs(self, n_rows: int) -> list[tuple[int, int]]:
        """The terms of whole trees, so few that a kernel soon returns."""
        starts = self.tree_ends[:-1]
        firsts = np.unique(starts * max(n_rows, 64) // _VISITS_PER_CALL, return_index=True)[1]
        return list(pairwise([*starts[firsts].tolist(), len(self.records)]))

    def scratch(self, n_rows: int, n_background: int) -> Scratch:
        return Scratch(
            failed=np.empty((self._levels, n_rows), np.int64),
            held=np.zeros((self._levels, n_rows), np.int64),
            table=np.empty(4 << n_rows.bit_length(), np.int64),
            number=np.empty(n_rows, np.uint32),
            distinct=np.empty((2, n_rows), np.int64),
            lines=np.empty((n_rows, self.width)),
            places=np.empty(self.width + 2, np.int64),
            matches=np.empty(n_background + 1, np.uint32),
        )


@dataclass(frozen=True, eq=False)
class TreeTables:
    """What the terms need of one reference. It serves any numbers in the leaves."""

    layout: TreeTerms
    reference: Reference | Floats
    """The patterns of background rows or, for independent features, the chances of the branches."""
    reaching: Floats
    """How much of the reference reaches each term."""
    whole: int
    """How much there is of it: its number of rows, or 1."""

    def for_index(self, index: Index) -> TreeTables:
        """Against background rows, the same tables give Banzhaf values too."""
        assert isinstance(self.reference, Reference)
        shares = _shares(index, self.layout.width)
        return replace(self, reference=self.reference._replace(shares=shares))

    @property
    def n_bytes(self) -> int:
        if isinstance(self.reference, Reference):
            return sum(x.nbytes for x in (*self.layout.terms, *self.reference, self.reaching))
        return self.layout.records.nbytes + self.reference.nbytes + self.reaching.nbytes


class TreeSumGame(Game):
    def __init__(self, tables: TreeTables, by_leaf: Floats, bias: float, n_threads: int) -> None:
        """The score is `bias` plus the numbers, given by node, of the leaves that a row reaches."""
        worths, constant = tables.layout.worths(by_leaf)
        self._tables, self._n_threads = tables, n_threads
        self._worths, self._size = worths / tables.whole, float(np.abs(worths).sum())
        self._baseline = bias + constant + float((self._worths * tables.reaching).sum())
        self.additive = tables.layout.width <= 1

    def shapley(self, rows: Floats, deadline: Deadline) -> Shapley:
        return Shapley.exact(self._values(rows, None, deadline), self._baseline, self._size)

    def gains(self, rows: Floats, kept: Bools, wanted: Bools, deadline: Deadline) -> Floats:
        return self._values(rows, kept, deadline)

    def _values(self, rows: Floats, kept: Bools | None, deadline: Deadline) -> Floats:
        layout, reference = self._tables.layout, self._tables.reference

        def add_up(block: slice) -> Floats:
            held = None if kept is None else kept[block]
            if isinstance(reference, Reference):
                return self._against_rows(reference, layout.cells(rows[block]), held, deadline).T
            return self._by_gradients(
                reference, layout.trees.grid.cells(rows[block]), held, deadline
            )

        return np.vstack(map_threads(add_up, blocks(len(rows), _ROWS_PER_CALL), self._n_threads))

    def _against_rows(
        self, reference: Reference, cells: Int32s, kept: Bools | None, deadline: Deadline
    ) -> Floats:
        layout, n_rows = self._tables.layout, cells.shape[1]
        nodes, terms = layout.trees.nodes, layout.terms
        held = _FOR_SHAPLEY if kept is None else kept.T.copy()
        scratch = layout.scratch(n_rows, self._tables.whole)
        totals = np.zeros((len(layout.features), n_rows))
        for run in layout.runs(n_rows):
            deadline.check()
            add_values(nodes, terms, *run, cells, scratch, reference, self._worths, held, totals)
        return totals

    def _by_gradients(
        self, chances: Floats, cells: Int32s, kept: Bools | None, deadline: Deadline
    ) -> Floats:
        layout = self._tables.layout
        trees = Summed(layout.trees.nodes, layout.records, layout.tree_ends, chances, self._worths)
        found = np.zeros((len(cells), len(layout.features)))
        lanes = new_lanes(layout.tree_ends, cells.shape[1], found.shape[1])
        held = np.zeros_like(found) if kept is None else kept.astype(np.float64)
        rules = layout.quadratures if kept is None else [(np.arange(len(trees.ends) - 1), *_CORNER)]
        passes = _TERMS_PER_CALL // (len(trees.records) + len(layout.features)) + 1
        for part in blocks(len(cells), LANES * passes):
            for which, points, weights in rules:
                deadline.check()
                given = cells[part], held[part], points, weights
                add_gradients(trees, which, *given, lanes, found[part])
        return found


def leaf_values(trees: Trees, weights: Floats) -> tuple[Floats, float]:
    """For `weights @ scores`: what each node adds as a leaf, and the bias."""
    vote, sizes = trees.vote, np.diff(trees.splits.roots, append=len(trees.splits.column))
    scores = vote.first_score.repeat(sizes)[:, None] + np.arange(vote.values.shape[1])
    values = np.where(trees.splits.column[:, None] == LEAF, vote.values, 0.0)
    return (values * weights[scores]).sum(axis=1), float(weights @ vote.base)


@cache
def gauss_legendre(size: int) -> tuple[Floats, Floats]:
    """Points from 0 to 1 and their weights, exact for polynomials of degree below `2 * size`."""
    points, weights = np.polynomial.legendre.leggauss(size)
    return (points + 1) / 2, weights / 2


def _shares(index: Index, width: int) -> Floats:
    needed, barred = np.ogrid[1 : width + 1, : width + 1]
    shares = beta(needed, barred + 1) if index == "shap" else 0.5 ** (needed - 1 + barred)
    return np.vstack([np.zeros(width + 1), shares])

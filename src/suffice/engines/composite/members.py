"""All the members of a composite on one grid of cells: their trees, and their terms.

A *channel* is one raw sum of one member. Those of trees come first, and then those of terms. In a
cell, every tree is constant and every term is monotone. So three *points* stand for the cell: its
two ends, and its value that is nearest to a given row.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from suffice.engines.trees.layout import SplitLayout, layout_of
from suffice.models.composite import Composite, Member, Raw, steps_of
from suffice.models.layers import NO_PIECE, FirstLayer
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.trees import Trees
from suffice.models.vote import CUT, Vote
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import by_reference
from suffice.runtime.memo import Recent

LOW, NEAR, HIGH = 0, 1, 2
CURVED = -1
_CURVE_SAMPLES, _CURVES_KEPT = 4096, 64
_CURVE_CELLS = 32
"""The errors of cells add up over the columns, where those of splits would multiply the search."""


@by_reference
class Members(NamedTuple):
    """What kernels read of a `Pool`."""

    layout: SplitLayout
    values: Floats
    """For each leaf, what it adds to its `channel` and to the next few."""
    channel: Int32s
    """For each node."""
    width: Int32s
    """For each tree, the number of channels to which it adds."""
    first_term: int
    """The first channel of terms."""
    has_terms: Bools
    """For each column."""
    stretch: Ints
    """For each cell, a number that it shares with those whose terms lie on the same straight
    lines; or `CURVED`."""


class Pool:
    """The members of a composite. It does not depend on the cuts."""

    @classmethod
    def of(cls, form: Composite, data: Floats) -> Pool:
        """Made once for a model. Its curves are cut into cells over the range of `data`."""
        return form.shared(_kept).get(None, lambda: cls(form, data))

    def __init__(self, form: Composite, data: Floats) -> None:
        raws = [step for step in steps_of(form.scores) if isinstance(step, Raw)]
        self.channels: dict[tuple[Member, int], int] = {}
        used = {m: sorted({raw.index for raw in raws if raw.member is m}) for m in form.members}
        votes = [self._enter_trees(trees, used[trees]) for trees in form.ensembles]
        first_term = len(self.channels)
        self._layers = [(layer, used[layer]) for layer in form.layers]
        for layer, indices in self._layers:
            self._enter(layer, indices)
        stumps = _stumps(form, data)
        splits = Splits.concatenate([*(trees.splits for trees in form.ensembles), stumps])
        values = np.zeros((len(splits.column), max([1, *(v.values.shape[1] for v in votes)])))
        first, width = np.zeros((2, len(splits.roots)), np.int32)
        tree = 0
        for vote in votes:
            trees, start = slice(tree, tree + len(vote.first_score)), splits.roots[tree]
            values[start : start + len(vote.values), : vote.values.shape[1]] = vote.values
            first[trees], width[trees], tree = vote.first_score, vote.values.shape[1], trees.stop
        values[splits.column != LEAF] = 0.0
        nothing = Vote(values[:, :1], np.zeros(len(first), np.int64), np.zeros(1), CUT)
        self.trees = Trees(splits, nothing, form.n_columns)
        """For its splits and its grid alone."""
        self.grid = self.trees.grid
        self._pieces = [self._pieces_of(layer) for layer, _ in self._layers]
        self.defined = np.all([np.ones(len(self.grid.all_tops)), *map(_some, self._pieces)], axis=0)
        """For each cell, whether every member has an answer there."""
        self._offset, self._slope = self._by_cell("offset"), self._by_cell("slope")
        self._traced: Recent[tuple[Floats, Floats]] = Recent(_CURVES_KEPT)
        self._errors = self._by_cell("offset_error"), self._by_cell("slope_error")
        self.bases, *fixed = np.array([_constants(*channel) for channel in self.channels]).T
        """What each channel starts from."""
        self.fixed, self.sloped = np.array(fixed), form.sloped
        """The size and the error of each channel, but for those of its terms."""
        self._drift = 2.0**-52 * (len(splits.roots) + form.n_columns + len(self.bases))
        self.fixed[1] += self._drift * self.fixed[0]  # A search adds in an order of its own.
        layout, nodes = self.trees.shared(layout_of), np.diff(splits.roots, append=len(values))
        has_terms = np.logical_or.reduceat(
            self._offset.any(axis=1) | self._slope.any(axis=1), self.grid.first_cell[:-1]
        )
        self.members = Members(
            layout, values, np.repeat(first, nodes), width, first_term, has_terms, self._stretches()
        )

    def terms(self, values: Floats, cells: Bools) -> tuple[Floats, Floats, Floats, Floats]:
        """What each channel of terms gains at each point of each cell, and its `Points.bulge`.

        Then, for each channel: its greatest size in the open `cells`, and its greatest error.
        """
        sizes, errors = self.fixed.copy()
        terms, bulges, first_term = (
            np.empty((*values.shape, 0)),
            self._slope,
            self.members.first_term,
        )
        if self._layers:
            positions, bulges = self._positions(values)
            terms = self._offset[:, None] + self._slope[:, None] * positions
            far = np.maximum(np.abs(positions[:, LOW]), np.abs(positions[:, HIGH]))
            pairs = (np.abs(self._offset), np.abs(self._slope)), self._errors
            for total, (offset, slope) in zip((sizes, errors), pairs, strict=True):
                by_cell = np.where(cells[:, None], offset + slope * far, 0.0)
                by_column = np.maximum.reduceat(by_cell, self.grid.first_cell[:-1])
                total[first_term:] += by_column.sum(axis=0)
        return (
            terms,
            np.abs(self._slope) * bulges,
            sizes,
            errors + self._drift * (sizes - self.fixed[0]),
        )

    def spans(self, terms: Floats, cells: Bools) -> tuple[Floats, Floats]:
        """Bounds on what the trees, and the terms of these cells, add to each channel."""
        members, splits, ends = self.members, self.trees.splits, []
        leaves = np.where((splits.column == LEAF)[:, None], members.values, np.nan)
        terms = np.where(cells[:, None, None], terms, np.nan)
        for extreme in (np.fmin, np.fmax):
            by_tree = extreme.reduceat(leaves, splits.roots)
            total = np.bincount(
                self._added_to[splits.roots].ravel(), by_tree.ravel(), len(self.bases)
            )
            by_column = extreme.reduceat(extreme.reduce(terms, axis=1), self.grid.first_cell[:-1])
            total[members.first_term :] += by_column.sum(axis=0)
            ends.append(total.astype(np.float64))
        return ends[0], ends[1]

    def weighted(self, mix: Floats) -> Trees:
        """The trees as one ensemble, whose score is this weighted sum of what they add."""
        values = (self.members.values * mix[self._added_to]).sum(axis=1, keepdims=True)
        return Trees(
            self.trees.splits, self.trees.vote._replace(values=values), self.trees.n_columns
        )

    @property
    def _added_to(self) -> Ints:
        """The channel of each of `Members.values`. Those that only pad a line are zero."""
        channels = self.members.channel[:, None] + np.arange(self.members.values.shape[1])
        return np.asarray(np.minimum(channels, len(self.bases) - 1))

    def _positions(self, values: Floats) -> tuple[Floats, Floats]:
        """As `FirstLayer.locate` has them, for each channel of terms; and their bulges."""
        present, first_cell = np.isfinite(values), self.grid.first_cell
        positions = np.repeat(np.where(present, values, 0.0)[..., None], self._slope.shape[1], 2)
        bulges = np.zeros_like(self._slope)
        for (layer, indices), pieces in zip(self._layers, self._pieces, strict=True):
            own = np.arange(len(indices)) + self.channels[layer, indices[0]]
            own -= self.members.first_term
            for column, curve in layer.curves.items():
                cells = np.arange(*first_cell[column : column + 2])
                cells = cells[(layer.curved[pieces] & _some(pieces) & present[:, NEAR])[cells]]
                if len(cells):
                    key, points = (layer, column, values[cells].tobytes()), values[cells]
                    found, bulge = self._traced.get(key, partial(_trace, curve, points))
                    positions[cells[:, None], :, own] = found[:, None]
                    bulges[cells[:, None], own] = bulge[:, None]
        return positions, bulges

    def _enter(self, member: Member, indices: list[int]) -> int:
        first = len(self.channels)
        self.channels |= {(member, index): first + at for at, index in enumerate(indices)}
        return first

    def _enter_trees(self, trees: Trees, used: list[int]) -> Vote:
        """Their vote, in channels. If each tree adds to every score, those not used are dropped."""
        vote = trees.vote
        if vote.values.shape[1] == len(vote.base):
            vote = vote._replace(values=vote.values[:, used])
        else:
            used = list(range(len(vote.base)))
        return vote._replace(first_score=vote.first_score + self._enter(trees, used))

    def _pieces_of(self, layer: FirstLayer) -> Ints:
        """The piece of each cell."""
        first_cell, tops = self.grid.first_cell, self.grid.all_tops
        found = np.full(len(tops), NO_PIECE)
        for column, (start, stop) in enumerate(pairwise(layer.first_piece)):
            if start < stop:
                own = tops[first_cell[column] : first_cell[column + 1]]
                at = np.minimum(start + np.searchsorted(layer.high[start:stop], own), stop - 1)
                inside = (layer.low[at] <= own) & (own <= layer.high[at])
                inside |= np.isnan(own) & np.isnan(layer.low[at])
                found[first_cell[column] : first_cell[column + 1]] = np.where(inside, at, NO_PIECE)
        return found

    def _by_cell(self, field: str) -> Floats:
        """A field of the layers' pieces: a line for each cell, and a column for each channel."""
        columns = [
            np.where(_some(pieces)[:, None], getattr(layer, field)[:, indices][pieces], 0.0)
            for (layer, indices), pieces in zip(self._layers, self._pieces, strict=True)
        ]
        return np.hstack([np.empty((len(self.grid.all_tops), 0)), *columns])

    def _stretches(self) -> Ints:
        turns, curved = np.isnan(self.grid.all_tops), np.zeros(len(self.defined), np.bool_)
        turns[1:] |= turns[:-1].copy()
        for (layer, _), pieces in zip(self._layers, self._pieces, strict=True):
            turns[1:] |= np.diff(pieces) != 0
            curved |= layer.curved[pieces]
        return np.where(curved & self._slope.any(axis=1), CURVED, turns.cumsum())


def _trace(curve: Callable[[Floats], Floats], points: Floats) -> tuple[Floats, Floats]:
    """A monotone curve at the points of some cells, and how far it may stray from their chords.

    Between two samples it stays between their values, so that is known to within one step.
    """
    shares = np.linspace(0, 1, max(_CURVE_SAMPLES // len(points), 4))
    low, high = points[:, [LOW]], points[:, [HIGH]]
    tried = np.c_[points, np.clip(low + shares * (high - low), low, high)]
    found, along = np.split(curve(tried.ravel()).reshape(tried.shape), [3], axis=1)
    chord = found[:, [LOW]] + shares * (found[:, [HIGH]] - found[:, [LOW]])
    strays = np.c_[along[:, 1:] - chord[:, :-1], along[:, :-1] - chord[:, 1:]]
    return found, np.ptp(np.c_[strays, np.zeros(len(points))], axis=1)


def _some(pieces: Ints) -> Bools:
    return np.asarray(pieces != NO_PIECE)


def _constants(member: Member, index: int) -> tuple[float, float, float]:
    """A channel's base, and its size and error but for those of terms."""
    if isinstance(member, Trees):
        return member.vote.base[index], member.score_bound, member.rounding_error
    return member.bias[index], abs(member.bias[index]), member.bias_error[index]


def _kept(form: Composite) -> Recent[Pool]:
    return Recent(1)


def _stumps(form: Composite, data: Floats) -> Splits:
    """Trees that add nothing, but cut the columns where pieces end, and all along curves."""
    ends = [form.ends_of_pieces(column) for column in range(form.n_columns)]
    for column in {column for layer in form.layers for column in layer.curves}:
        if len(seen := np.unique(data[np.isfinite(data[:, column]), column])):
            even = np.linspace(seen[0], seen[-1], _CURVE_CELLS)
            ends[column] = np.r_[ends[column], seen[:: len(seen) // _CURVE_CELLS + 1], even]
    ends[0] = np.append(ends[0], np.inf)  # A layout needs one test at least.
    columns, threshold = np.repeat(np.arange(len(ends)), list(map(len, ends))), np.concatenate(ends)
    roots = 3 * np.arange(len(columns))

    def at_roots(values: Ints | Floats, other: float) -> np.ndarray:
        return np.column_stack([values, np.full((len(roots), 2), other, values.dtype)]).ravel()

    return Splits(
        roots=roots,
        column=at_roots(columns, LEAF),
        left=at_roots(roots + 1, LEAF),
        right=at_roots(roots + 2, LEAF),
        threshold=at_roots(threshold, 0.0),
        missing_left=np.zeros(3 * len(roots), np.bool_),
        stated=at_roots(threshold, 0.0),
        set_index=np.full(3 * len(roots), NO_SET),
    )

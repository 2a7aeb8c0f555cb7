"""Replays a certificate that a ReLU network gives no row of a box a wanted class.

For each rival class, the certificate splits the box at the signs of hidden units, or at values
of columns. In each final part it weighs the rival's leads over the other classes, and gives
multipliers under which `crown` bounds their sum below zero. The bounds of the hidden units are the
checker's own.
"""

import math

import numpy as np

from suffice.checker.crown import Crown, Inputs, times
from suffice.checker.failures import RefutedError
from suffice.models.layers import FirstLayer, Matrix, dense
from suffice.models.network import Network
from suffice.results.proof import BOUND, Certificate
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.schema.domain import Domain
from suffice.schema.valueset import Box

_CELLS_AT_ONCE = 100_000


class NetworkReplay:
    """The steps at one depth of the search trees are replayed together."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._ends = np.cumsum([layer.weights.shape[0] for layer in network.layers])
        """Where the units of each hidden layer end. The classes are numbered after the last."""

    @np.errstate(all="ignore")  # What is not finite proves nothing.
    def check(
        self, proof: Certificate, region: Domain, wanted: Bools, within: object, deadline: Deadline
    ) -> None:
        """Raises unless no row of the region's box has a wanted class, at any distance."""
        rivals, others = self._network.contest(np.flatnonzero(wanted).tolist())
        self._check_well_formed(proof, len(region.box))
        roots, second = _shape(proof.nodes)
        if sorted(proof.classes[roots, 0].tolist()) != list(rivals) or not others:
            raise RefutedError("Its proof does not have one search for each rival class.")
        columns, units = _Columns(self._network.first, region), self._ends[-1]
        inputs = columns.inputs(columns.ends)
        if (crown := Crown(self._network, inputs, columns.size, columns.error, deadline)).overflows:
            raise RefutedError("The model's scores have no bound on this domain.")
        # The low and the high ends, for each step, of all units and then of all columns.
        ends = np.dstack([*(each[:2] for each in crown.root), columns.ends]).repeat(len(roots), 1)
        whole = np.append(np.zeros(units, dtype=np.bool_), columns.whole)
        waiting = [(roots, proof.classes[roots, 0], ends, len(self._ends))]
        while waiting:
            deadline.check()
            steps, rival, ends, settled = waiting.pop()
            *known, box = np.split(ends, self._ends, axis=2)
            hidden = crown.hidden(columns.inputs(box), known, settled)
            ends = np.dstack([*(each[:2] for each in hidden), box])
            is_open, is_leaf = ~(ends[0] > ends[1]).any(axis=1), proof.nodes[steps] == BOUND
            if (leaves := is_open & is_leaf).any():
                *given, leads = self._multipliers(proof, steps[leaves], rival[leaves], others)
                total = crown.substituted([each.taking(leaves) for each in hidden], leads, given)
                added = columns.inputs(box[:, leaves]).most(total.weights)
                if not (holds := (total.constant + total.noise + added < 0)[:, 0]).all():
                    raise RefutedError(f"Step {steps[leaves][~holds][0]:,} of it does not hold.")
            inner = np.flatnonzero(is_open & ~is_leaf)
            for block in blocks(len(inner), 1 + _CELLS_AT_ONCE // len(whole)):
                at, each = steps[inner[block]], np.arange(block.stop - block.start)
                (split, upper_first), cut = np.divmod(proof.nodes[at], 2), proof.prices[at, 0]
                lower, upper = ends[:, inner[block]], ends[:, inner[block]]
                cut = np.where(whole[split], np.floor(cut), cut)
                lower[1, each, split] = np.minimum(lower[1, each, split], cut)
                upper[0, each, split] = np.maximum(upper[0, each, split], cut + whole[split])
                halves = np.where(upper_first, [second[at], at + 1], [at + 1, second[at]]).ravel()
                layer = np.searchsorted(self._ends, split, side="right")
                settled = int(np.where(split < units, layer + 1, 0).min())
                rivals_of = np.tile(rival[inner[block]], 2)
                waiting.append((halves, rivals_of, np.hstack([lower, upper]), settled))

    def _check_well_formed(self, proof: Certificate, n_columns: int) -> None:
        units, named = self._ends[-1], proof.branches
        if not (
            ((proof.nodes >= BOUND) & (proof.nodes < 2 * (units + n_columns))).all()
            and ((named >= 0) & (named < units + self._network.n_classes)).all()
            and np.isfinite(proof.prices).all()
        ):
            raise RefutedError("Its proof names a unit, column or cut that cannot be.")

    def _multipliers(
        self, proof: Certificate, steps: Ints, rival: Ints, others: tuple[int, ...]
    ) -> list[Floats]:
        """Those of each hidden layer, and then the weights of the scores. One sum for each step."""
        given = np.zeros((len(steps), self._ends[-1] + self._network.n_classes))
        stops = proof.counts.cumsum()[steps]
        for line, own in zip(given, map(slice, stops - proof.counts[steps], stops), strict=True):
            line[proof.branches[own]] = proof.multipliers[own]
        scores = given[:, self._ends[-1] :]
        scores[:] = np.where(np.isin(range(scores.shape[1]), others), -np.maximum(scores, 0), 0.0)
        scores[np.arange(len(steps)), rival] = -scores.sum(axis=1)
        return np.split(given[:, None], self._ends, axis=2)


def _shape(nodes: Ints) -> tuple[Ints, Ints]:
    """The step at which each search tree starts, and at which each split's second half does."""
    roots, second, unfinished = [], np.zeros(len(nodes), dtype=np.int64), list[int]()
    previous = BOUND
    for step, node in enumerate(nodes.tolist()):
        if previous == BOUND and unfinished:
            second[unfinished.pop()] = step
        elif previous == BOUND:
            roots.append(step)
        unfinished += [step] * (node != BOUND)
        previous = node
    if unfinished or previous != BOUND:
        raise RefutedError("Its proof ends before it has covered every case.")
    return np.array(roots, dtype=np.int64), second


class _Columns:
    """What the columns of a box add to the first layer. Those of one segment can be narrowed."""

    def __init__(self, first: FirstLayer, region: Domain) -> None:
        column, piece, ends = _segments(first, region.box)
        alone = np.bincount(column)[column] == 1
        moves, several = alone & (ends[0] != ends[1]), np.flatnonzero(~alone)
        self._starts = np.flatnonzero(np.diff(column[several], prepend=-1))
        self._moving, self._slope = column[moves], first.slope[piece[moves]]
        self.ends = np.zeros((2, 1, len(region.box)))
        self.ends[:, 0, self._moving] = np.sort(ends[:, moves], axis=0)
        self.whole = np.zeros(len(region.box), dtype=np.bool_)
        self.whole[column[moves & ~first.curved[piece]]] = True
        self.whole &= [each.whole for each in region.schema.columns]

        def total(offset: Matrix, slope: Matrix, positions: Floats) -> Floats:
            """Over the columns of one segment."""
            own = piece[alone]
            return np.asarray(offset[own].sum(axis=0) + positions[alone] @ slope[own])

        def options(offset: Matrix, slope: Matrix, positions: Floats) -> Floats:
            """(ends, units, segments). For the other columns."""
            offsets, slopes = (dense(each[piece[several]]).T for each in (offset, slope))
            return np.asarray(offsets + positions[:, None, several] * slopes)

        self._base = total(first.offset, first.slope, np.where(moves, 0.0, ends[0]))
        self._options = options(first.offset, first.slope, ends)
        sizes = abs(first.offset), abs(first.slope)
        self.size, self.error = (
            total(*lines, np.abs(ends).max(axis=0)) + self._greatest(options(*lines, np.abs(ends)))
            for lines in (sizes, (first.offset_error, first.slope_error))
        )

    def inputs(self, ends: Floats) -> Inputs:
        """For boxes in which each column's position lies between these ends."""
        low, high = ends[..., self._moving]
        centre, radius = self._base + (high + low) / 2 @ self._slope, (high - low) / 2
        spread, options = radius @ abs(self._slope), self._options

        def most(weights: Floats) -> Floats:
            swing = np.abs(times(weights, self._slope.T)) @ radius[..., None]
            chosen = self._greatest(np.array([times(weights, end) for end in options]))
            return np.asarray((weights @ centre[..., None] + swing)[..., 0] + chosen)

        least = centre - spread - self._greatest(-options)
        return Inputs(least, centre + spread + self._greatest(options), most)

    def _greatest(self, options: Floats) -> Floats:
        """(ends, ..., segments). The sum of the greatest that each column has."""
        best = np.maximum.reduceat(options.max(axis=0), self._starts, axis=-1)
        return np.asarray(best.sum(axis=-1))


def _segments(first: FirstLayer, box: Box) -> tuple[Ints, Ints, Floats]:
    """Each range of a column that lies in one piece: the column, the piece, and two positions."""
    gap = ((math.nan, math.nan),)
    spans = np.array([(j, *s) for j, x in enumerate(box) for s in x.spans + gap * x.missing])
    column = spans[:, 0].astype(np.int64)
    counts = np.diff(first.first_piece)[column]
    shift = first.first_piece[column + 1] - counts.cumsum()
    piece = np.arange(counts.sum()) + shift.repeat(counts)  # All the column's, for each span.
    column, (low, high) = column.repeat(counts), spans[:, 1:].repeat(counts, axis=0).T
    ends = np.array([np.maximum(low, first.low[piece]), np.minimum(high, first.high[piece])])
    kept = (ends[0] <= ends[1]) | (np.isnan(low) & np.isnan(first.low[piece]))
    column, piece, ends = column[kept], piece[kept], ends[:, kept]
    if not np.bincount(column, minlength=len(box)).all():
        raise RefutedError("The model takes none of the values of a column.")
    ends[np.isnan(ends)] = 0.0
    for at, curve in first.curves.items():
        if (bent := (column == at) & first.curved[piece]).any():
            ends[:, bent] = curve(ends[:, bent].ravel()).reshape(2, -1)
    is_flat = (abs(first.slope) + first.slope_error).sum(axis=1) == 0
    return column, piece, np.where(is_flat[piece], 0.0, ends)

"""Replays a certificate that a ReLU network gives no row of a box a wanted class.

For each rival class, the certificate splits the box at the signs of hidden units. In each final
part it weighs the rival's leads over the other classes, and gives multipliers under which `crown`
bounds their sum below zero. The bounds of the hidden units are the checker's own.
"""

import math

import numpy as np
from scipy.sparse import diags_array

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
        self._check_well_formed(proof)
        roots, second = _shape(proof.nodes)
        if sorted(proof.classes[roots, 0].tolist()) != list(rivals) or not others:
            raise RefutedError("Its proof does not have one search for each rival class.")
        inputs, size, error = _inputs(self._network.first, region.box)
        if (crown := Crown(self._network, inputs, size, error, deadline)).overflows:
            raise RefutedError("The model's scores have no bound on this domain.")
        whole = np.concatenate([units[:2] for units in crown.root], axis=2)
        at_once = 1 + _CELLS_AT_ONCE // (whole.shape[2] + len(region.box))
        waiting = [(roots, proof.classes[roots, 0], whole.repeat(len(roots), 1), len(self._ends))]
        while waiting:
            deadline.check()
            steps, rival, bounds, settled = waiting.pop()
            hidden = crown.hidden(inputs, np.split(bounds, self._ends[:-1], axis=2), settled)
            bounds = np.concatenate([units[:2] for units in hidden], axis=2)
            is_open, is_leaf = ~(bounds[0] > bounds[1]).any(axis=1), proof.nodes[steps] == BOUND
            if (leaves := is_open & is_leaf).any():
                *given, leads = self._multipliers(proof, steps[leaves], rival[leaves], others)
                total = crown.substituted([each.taking(leaves) for each in hidden], leads, given)
                holds = (total.constant + total.noise + inputs.most(total.weights) < 0)[:, 0]
                if not holds.all():
                    raise RefutedError(f"Step {steps[leaves][~holds][0]:,} of it does not hold.")
            inner = np.flatnonzero(is_open & ~is_leaf)
            for block in blocks(len(inner), at_once):
                parents, both = steps[inner[block]], np.tile(inner[block], 2)
                unit, active = np.divmod(proof.nodes[parents], 2)
                # The half in which the unit is active has a low end of 0, and the other a high one.
                halves, end = bounds[:, both], np.append(1 - active, active)
                at = end, np.arange(len(both)), np.tile(unit, 2)
                halves[at] = np.where(end, np.minimum(halves[at], 0), np.maximum(halves[at], 0))
                layer = int(np.searchsorted(self._ends, unit.min(), side="right"))
                waiting.append(
                    (np.append(parents + 1, second[parents]), rival[both], halves, layer + 1)
                )

    def _check_well_formed(self, proof: Certificate) -> None:
        units, named = self._ends[-1], proof.branches
        if not (
            ((proof.nodes >= BOUND) & (proof.nodes < 2 * units)).all()
            and ((named >= 0) & (named < units + self._network.n_classes)).all()
        ):
            raise RefutedError("Its proof names a unit that cannot be.")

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


def _inputs(first: FirstLayer, box: Box) -> tuple[Inputs, Floats, Floats]:
    """What the columns add to the first layer, with its greatest size and its rounding error."""
    column, piece, ends = _segments(first, box)
    alone = np.bincount(column)[column] == 1
    starts = np.flatnonzero(np.diff(column[~alone], prepend=-1))

    def greatest(by_segment: Matrix) -> Floats:
        """For each unit, the sum of each column's greatest entry."""
        chosen = np.maximum.reduceat(dense(by_segment[np.flatnonzero(~alone)]), starts)
        return np.asarray(alone.astype(np.float64) @ by_segment + chosen.sum(axis=0))

    def line(offset: Matrix, slope: Matrix, positions: Floats) -> Matrix:
        return offset[piece] + diags_array(positions) @ slope[piece]

    middle, radius, far = ends.mean(axis=0), np.ptp(ends, axis=0) / 2, np.abs(ends).max(axis=0)
    centre = line(first.offset, first.slope, middle)
    swing = diags_array(radius) @ first.slope[piece]
    base, centres = alone.astype(np.float64) @ centre, centre[np.flatnonzero(~alone)].T
    moving, swings = swing[np.flatnonzero(alone & (radius != 0))].T, swing[np.flatnonzero(~alone)].T

    def most(weights: Floats) -> Floats:
        gains = times(weights, centres) + np.abs(times(weights, swings))
        chosen = np.maximum.reduceat(gains, starts, axis=-1).sum(axis=-1)
        return np.asarray(weights @ base + np.abs(times(weights, moving)).sum(axis=-1) + chosen)

    low, high = -greatest(abs(swing) - centre), greatest(abs(swing) + centre)
    size = greatest(line(abs(first.offset), abs(first.slope), far))
    error = greatest(line(first.offset_error, first.slope_error, far))
    return Inputs(low[None], high[None], most), size, error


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

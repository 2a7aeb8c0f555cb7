"""The verification problem in plain arrays, as the kernels read it.

*Units* are numbered through all layers, and those of the last are the scores. After them come the
first layer's *inputs*: a piece has one for its position and one, 0 or 1, for whether it is taken.
So the whole network is one sparse matrix, whatever its layers were.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from suffice.engines.networks.region import InputRegion, has_weights
from suffice.models.grid import run_starts
from suffice.models.layers import Matrix
from suffice.models.network import Network
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.jit import borrowing, by_reference, kernel

PRODUCTS_PER_CALL = 50_000_000


@by_reference
class Rows(NamedTuple):
    """A matrix in compressed sparse rows. A dense layer keeps its zeros, so its rows are runs."""

    start: Ints
    target: NDArray[np.uint32]
    weight: Floats


@by_reference
class Problem(NamedTuple):
    """Maximise the *margin* over a region: the least of some weighted sums of the scores."""

    first_unit: Ints
    """Layer `k` has the units from `first_unit[k]` up to `first_unit[k + 1]`."""
    incoming: Rows
    outgoing: Rows
    """For each unit or input: its weights on the layer before, and the next layer's on it."""
    floor: Floats
    """A unit passes on `max(value, floor)`: 0 is a ReLU, and minus infinity is none."""
    by_locality: Ints
    """The units, ordered within each layer so that neighbours have like receptive fields."""
    columns: Ints
    """Those that vary in the region. The others are folded into `bias`."""
    first_segment: Ints
    """Column `c` has the segments from `first_segment[c]` up to `first_segment[c + 1]`."""
    start: Floats
    stop: Floats
    whole: Bools
    position_input: Ints
    taken_input: Ints
    """The two inputs of each segment."""
    bias: Floats
    noise: Floats
    """The most that rounding in a unit's own sum can add to it, anywhere in the region."""
    leads: Floats
    """A row of weights on the scores for each sum, such as a rival's lead over one other class."""


class FlatNetwork:
    """The part of a `Problem` that is the same in every region."""

    def __init__(self, network: Network) -> None:
        first, layers = network.first, network.layers
        biases = [first.bias, *(layer.bias for layer in layers)]
        self.first_unit = starts = run_starts(list(map(len, biases)))
        counts = np.diff(first.first_piece)
        only = np.repeat(counts == 1, counts)  # Such a piece is always taken, so it is a bias.
        has_offset = has_weights(first.offset, first.offset_error)
        kept = np.append(has_weights(first.slope, first.slope_error), has_offset & ~only)
        # Inputs without effect share one last number, which has no weights.
        inputs = starts[-1] + np.where(kept, kept.cumsum() - 1, kept.sum())
        self.position_input, self.taken_input = inputs.reshape(2, -1)
        weights, errors = (
            (sparse.vstack(pair, "csr") if sparse.issparse(pair[0]) else np.vstack(pair))[kept]
            for pair in ((first.slope, first.offset), (first.slope_error, first.offset_error))
        )
        matrices, scores = [layer.weights for layer in layers], np.empty((len(biases[-1]), 0))
        ends = [*matrices, scores, weights, np.empty((1, 0))]
        self._outgoing = _rows(ends, [*starts[1:], 0, 0])
        self._incoming = _rows([x.T for x in (weights, *matrices)], [starts[-1], *starts[:-2]])
        self._errors = _rows([np.empty((starts[-1], 0)), errors, ends[-1]], [0, 0, 0])
        self._bias, self._noise = np.concatenate(biases), np.zeros(starts[-1])
        self._bias[: starts[1]] += only @ first.offset
        self._noise[: starts[1]] = first.bias_error + only @ first.offset_error
        self._floor = np.full(starts[-1], -np.inf)
        for start, stop, layer in zip(starts, starts[1:], layers, strict=False):
            self._floor[start:stop] = layer.activated(self._floor[start:stop])
        first_source = np.append(self._incoming.target, 0)[self._incoming.start[:-1]]
        self._by_locality = np.lexsort((first_source, np.repeat(starts[:-1], np.diff(starts))))

    def problem(self, region: InputRegion, leads: Floats) -> Problem:
        """Past the first layer its `noise` is still 0, since that follows from bounds."""
        first_segment = run_starts(counts := np.bincount(region.column))
        problem = Problem(
            self.first_unit,
            self._incoming,
            self._outgoing,
            self._floor,
            self._by_locality,
            np.flatnonzero((counts > 1) | (region.start < region.stop)[first_segment[:-1]]),
            first_segment,
            region.start,
            region.stop,
            region.whole,
            self.position_input[region.piece],
            self.taken_input[region.piece],
            self._bias.copy(),
            self._noise.copy(),
            leads,
        )
        _fold(problem, self._errors, np.maximum(np.abs(region.start), np.abs(region.stop)))
        return problem


def _rows(matrices: Sequence[Matrix], first_targets: Sequence[int]) -> Rows:
    """The matrices one below the other, each shifted to the right to its first target."""
    parts = []
    for matrix, first in zip(matrices, first_targets, strict=True):
        if sparse.issparse(matrix):
            rows = sparse.csr_array(matrix).sorted_indices()
            parts.append(
                (np.diff(rows.indptr), (rows.indices + first).astype(np.uint32), rows.data)
            )
        else:
            height, width = matrix.shape
            targets = np.tile(np.arange(first, first + width, dtype=np.uint32), height)
            parts.append((np.full(height, width), targets, matrix.ravel()))
    lengths, targets, weights = map(np.concatenate, zip(*parts, strict=True))
    return Rows(run_starts(lengths), targets, weights)


@borrowing
def add_row(rows: Rows, row: int, factor: float, sums: Floats, absolute: bool) -> None:
    """Add a multiple of a row, or of its absolute values. A run is added with SIMD."""
    first, last = rows.start[row], rows.start[row + 1]
    if factor == 0 or first == last:
        return
    targets, weights = rows.target[first:last], rows.weight[first:last]
    if targets[-1] - targets[0] == last - first - 1:
        run = sums[targets[0] :]
        for at in range(len(weights)):
            run[at] += factor * (abs(weights[at]) if absolute else weights[at])
    else:
        for at in range(len(weights)):
            sums[targets[at]] += factor * (abs(weights[at]) if absolute else weights[at])


@borrowing
def add_column(
    problem: Problem, rows: Rows, column: int, start: Floats, stop: Floats, ranges: Floats
) -> None:
    """Add what a column gives the first layer to `ranges`, as a row of centres and one of radii.

    The four rows after those are for scratch. A segment with `start > stop` is left out.
    """
    first, last = problem.first_segment[column], problem.first_segment[column + 1]
    several, least, most = last - first > 1, ranges[4], ranges[5]
    centre, radius = (ranges[2], ranges[3]) if several else (ranges[0], ranges[1])
    for unit in range(len(least) if several else 0):
        least[unit], most[unit], centre[unit], radius[unit] = np.inf, -np.inf, 0.0, 0.0
    for segment in range(first, last):
        low, high = start[segment] / 2, stop[segment] / 2
        if low <= high:
            add_row(rows, problem.taken_input[segment], 1.0, centre, False)
            add_row(rows, problem.position_input[segment], low + high, centre, False)
            add_row(rows, problem.position_input[segment], high - low, radius, True)
            for unit in range(len(least) if several else 0):
                least[unit] = min(least[unit], centre[unit] - radius[unit])
                most[unit] = max(most[unit], centre[unit] + radius[unit])
                centre[unit] = radius[unit] = 0.0
    for unit in range(len(least) if several else 0):
        ranges[0, unit] += (most[unit] + least[unit]) / 2
        ranges[1, unit] += (most[unit] - least[unit]) / 2


@kernel
def _fold(problem: Problem, errors: Rows, reach: Floats) -> None:
    """Add the fixed columns to the first layer's bias, and the rounding of all to its noise."""
    fixed, noise = np.zeros((6, problem.first_unit[1])), np.zeros((6, problem.first_unit[1]))
    varying = 0
    for column in range(len(problem.first_segment) - 1):
        add_column(problem, errors, column, reach, reach, noise)
        if varying < len(problem.columns) and problem.columns[varying] == column:
            varying += 1
        else:
            add_column(problem, problem.outgoing, column, problem.start, problem.stop, fixed)
    for unit in range(problem.first_unit[1]):
        problem.bias[unit] += fixed[0, unit]
        problem.noise[unit] += noise[0, unit] + noise[1, unit]

"""One question in the shape that kernels and the solver take: can one class beat some others?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from suffice.models.network import OVERFLOW, Network
from suffice.models.runs import run_starts
from suffice.oracles.network.region import InputRegion, Point
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.search.oracle import UndecidedError


class Problem(NamedTuple):
    """Units are numbered through all layers. Those of the last are the *goals*: the rival's
    margins over the classes that it must beat. A point's *margin* is the least of them.

    Only the columns that can vary are left; the others are part of the first layer's bias.
    """

    first_option: Ints
    """Column `c` has the options from `first_option[c]` up to `first_option[c + 1]`."""
    start: Floats
    stop: Floats
    whole: Bools
    lines: Floats
    """What an option adds to the first layer: its offset in row `2 * option`, then its slope."""
    lines_by_unit: Floats
    """The transpose, for the loops that run over options."""
    first_unit: Ints
    """Layer `k` has the units from `first_unit[k]` up to `first_unit[k + 1]`."""
    incoming: Floats
    """For a unit past the first layer, its weights on the layer before."""
    outgoing: Floats
    """For a unit before the last layer, the weights on it of the layer after."""
    bias: Floats
    error: Floats
    """How far rounding can move each unit, anywhere in the region."""

    @property
    def tolerance(self) -> float:
        """How far rounding can move the margin."""
        return float(self.error[self.first_unit[-2] :].max())


class MarginNetwork:
    """The layers of a network, ending in the margins of `rival` over `others`."""

    def __init__(self, network: Network, rival: int, others: Sequence[int]) -> None:
        self._network, self.rival, self.others = network, rival, others
        classes = np.eye(network.n_classes)
        self._differences = classes[:, [rival]] - classes[:, list(others)]
        weights = [layer.weights for layer in network.layers]
        biases = [network.first.bias, *(layer.bias for layer in network.layers)]
        biases[-1] = biases[-1] @ self._differences
        if weights:
            weights[-1] = weights[-1] @ self._differences
        widths = [len(bias) for bias in biases]
        self._bias, self._first_unit = np.concatenate(biases), run_starts(widths)
        self._incoming, self._outgoing = np.zeros((2, sum(widths), max(widths)))
        for first, middle, matrix in zip(
            self._first_unit, self._first_unit[1:], weights, strict=False
        ):
            self._outgoing[first:middle, : matrix.shape[1]] = matrix
            self._incoming[middle : middle + matrix.shape[1], : len(matrix)] = matrix.T

    def first_units(self, sums: Floats) -> Floats:
        """Terms of the network's first layer as terms of ours, which may be the goals."""
        return sums if self._network.layers else sums @ self._differences

    def problem(self, part: Varying) -> Problem:
        lines, base = self.first_units(part.lines), self.first_units(part.base)
        options = part.options
        return Problem(
            part.first_option,
            options.start,
            options.stop,
            options.whole,
            lines,
            np.ascontiguousarray(lines.T),
            self._first_unit,
            self._incoming,
            self._outgoing,
            np.append(base, self._bias[len(base) :]),
            np.concatenate([*part.errors[:-1], part.errors[-1] @ np.abs(self._differences)]),
        )


class Varying:
    """A region, parted into the columns that vary and the sum of those that do not."""

    def __init__(self, network: Network, region: InputRegion) -> None:
        self.region = region
        first, counts = network.first, np.bincount(region.column)
        self._first_of_all = run_starts(counts)[:-1]
        self._start = region.start[self._first_of_all]
        self._varies = (counts > 1) | (self._start < region.stop[self._first_of_all])
        self.columns, varying = np.flatnonzero(self._varies), self._varies[region.column]
        self.options = region.taking(varying)
        self.first_option = run_starts(counts[self._varies])
        self._shift = self._first_of_all[self._varies] - self.first_option[:-1]

        piece, position = region.piece[~varying], region.start[~varying]
        self.base = first.bias + first.offset[piece].sum(axis=0) + position @ first.slope[piece]
        lines = [first.offset[self.options.piece], first.slope[self.options.piece]]
        self.lines = np.stack(lines, axis=1).reshape(-1, len(self.base))
        self.errors = _errors(network, region, self._first_of_all)

    @property
    def finite(self) -> bool:
        """Whether the points can be told apart one by one."""
        return bool((self.options.whole | (self.options.start == self.options.stop)).all())

    def inward(self, point: Point) -> Point:
        """A point of the region as one of the problem. An option of -1 stays so."""
        option = point.option[self._varies]
        return Point(np.where(option < 0, -1, option - self._shift), point.position[self._varies])

    def outward(self, point: Point) -> Point:
        option, position = self._first_of_all.copy(), self._start.copy()
        option[self._varies], position[self._varies] = point.option + self._shift, point.position
        return Point(option, position)


def _errors(network: Network, region: InputRegion, first_option: Ints) -> list[Floats]:
    """By layer, the most that rounding can move each unit, from a bound on the size of each."""
    first, piece = network.first, region.piece
    offset, slope = first.offset[piece], first.slope[piece]
    reach = np.maximum(np.abs(region.start), np.abs(region.stop))[:, None]
    most = offset + np.maximum(slope * region.start[:, None], slope * region.stop[:, None])
    error = first.offset_error[piece] + first.slope_error[piece] * reach
    if len(piece) > len(first_option):
        most, error = (np.maximum.reduceat(part, first_option) for part in (most, error))
    upper, errors = first.bias + most.sum(axis=0), [first.bias_error + error.sum(axis=0)]
    for layer in network.layers:
        sizes = np.maximum(upper, 0)
        errors.append(layer.apply(sizes, np.clip(upper + errors[-1], 0, errors[-1]))[1])
        upper = sizes @ np.maximum(layer.weights, 0) + layer.bias
    if not all(each.max() < OVERFLOW for each in errors):
        raise UndecidedError
    return errors

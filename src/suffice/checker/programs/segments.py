"""Cuts a feature's values into segments, along each of which a network's first layer is linear."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import numpy as np

from suffice.checker.failures import UncheckedError
from suffice.checker.instance import Instance
from suffice.checker.programs.program import cut_spans
from suffice.models.layers import NO_PIECE, Matrix, dense
from suffice.models.network import Network
from suffice.runtime.arrays import Floats
from suffice.runtime.threads import blocks
from suffice.schema.column import Column
from suffice.schema.domain import Domain
from suffice.schema.floats import last_true
from suffice.schema.steps import snapped
from suffice.schema.valueset import ValueSet

_MOST_POINTS = 100
_COLUMNS_AT_ONCE = 64


class Segments(NamedTuple):
    column: Column
    """The feature's first."""
    ends: Floats
    """(segments, 2, columns). The first and the last value."""
    curves: list[Callable[[Floats], Floats] | None]
    """Where the outputs are linear in a function of the value, and not in the value itself."""
    added: Floats
    """(segments, 2, units). What each end adds to the first layer's outputs."""
    error: Floats
    """The most that rounding can add to each unit."""

    def value(self, segment: int, along: float) -> Floats:
        """The value at which the outputs have gone this share of the way along a segment."""
        ends, curve = self.ends[segment], self.curves[segment]
        if (self.added[segment, 0] == self.added[segment, 1]).all():
            return np.asarray(ends[0])
        value = ends[0] + along * (ends[1] - ends[0])
        if curve is not None:
            start, stop = curve(ends[:, 0])
            value = last_true(lambda x: (curve(x) - start) / (stop - start) <= along, *ends)
        return np.asarray(np.clip(snapped(self.column, value), *ends))


def segments_of(
    instance: Instance, region: Domain, feature: int, cuts: Floats, own_apart: bool
) -> Segments:
    """They also end at `cuts`. With `own_apart`, the reference row's value is one by itself."""
    first, columns = cast(Network, instance.form).first, list(region.features.columns[feature])
    column = region.schema.columns[columns[0]]
    if len(columns) > 1:
        ends = np.stack([region.values(feature)] * 2, axis=1)
    else:
        spans = _spans(instance, column, columns[0], region.box[columns[0]], cuts, own_apart)
        ends = np.array(spans).reshape(-1, 2, 1)
    rows = np.tile(instance.reference, (2 * len(ends), 1))
    rows[:, columns] = ends.reshape(-1, len(columns))
    read = [at for at in map(instance.input_of, columns) if at is not None]
    pieces, positions = first.locate(instance.model_rows(rows))
    pieces, positions = pieces[:, read], positions[:, read]
    # The model has no answer for a value that is in no piece.
    answered = np.asarray((pieces != NO_PIECE).reshape(len(ends), 2 * len(read)).all(axis=1))
    if not answered.any():
        raise UncheckedError(f"The model takes none of the values of {column.name!r}.")

    def summed(offset: Matrix, slope: Matrix, at: Floats) -> Floats:
        sums = np.zeros((len(pieces), len(first.bias)))
        for block in blocks(len(read), _COLUMNS_AT_ONCE):
            own, shape = pieces[:, block].ravel(), (len(pieces), -1, len(first.bias))
            offsets, slopes = (dense(each[own]).reshape(shape) for each in (offset, slope))
            sums += (offsets + slopes * np.where(slopes == 0, 0.0, at[:, block, None])).sum(axis=1)
        return np.asarray(sums.reshape(len(ends), 2, -1)[answered])

    added = summed(first.offset, first.slope, positions)
    errors = summed(first.offset_error, first.slope_error, np.abs(positions))
    curved = first.curved[pieces[::2, :1][answered]].any(axis=1).tolist()
    curves = [first.curves[read[0]] if is_curved else None for is_curved in curved]
    return Segments(column, ends[answered], curves, added, errors.max(axis=(0, 1)))


def pieces_of(network: Network, column: int) -> Iterator[ValueSet]:
    """The ranges of a column on each of which the first layer is one monotone function."""
    first = network.first
    pieces = slice(*first.first_piece[column : column + 2])
    return map(ValueSet.between, first.low[pieces], first.high[pieces])


def _spans(
    instance: Instance,
    column: Column,
    position: int,
    values: ValueSet,
    cuts: Floats,
    own_apart: bool,
) -> list[tuple[float, float]]:
    """The values, cut also wherever the first layer starts a new piece."""
    network, own = cast(Network, instance.form), ValueSet.point(float(instance.reference[position]))
    parts = [values & own, values & ~own] if own_apart else [values]
    if (read := instance.input_of(position)) is not None:
        parts = [part & piece for piece in pieces_of(network, read) for part in parts]
    spans = sorted(
        span
        for part in parts
        for ends in cut_spans(part, cuts)
        for span in column.tightened(ValueSet.between(*ends)).spans
    )
    if column.whole and read in network.first.curves and len(network.bands or ()) > 2:
        # Along a curve whole numbers are relaxed, and a middle band may lie between two.
        spans = [piece for span in spans for piece in _one_by_one(*span)]
    return spans + [(math.nan, math.nan)] * values.missing


def _one_by_one(low: float, high: float) -> list[tuple[float, float]]:
    """A span of whole numbers as a span for each, if they are few."""
    if not high - low < _MOST_POINTS or max(-low, high) >= 2**53:
        return [(low, high)]
    return [(value, value) for value in map(float, range(int(low), int(high) + 1))]

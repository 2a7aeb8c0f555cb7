"""A linear model or a ReLU network inside a program.

Each feature's contribution to the first layer is piecewise linear. Interval bounds then show which
ReLUs are stable, and each of the others gets a 0/1 variable, with big-M constraints.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from suffice.checker.failures import UncheckedError
from suffice.checker.instance import differs
from suffice.checker.programs.encoding import Encoding
from suffice.checker.programs.program import (
    MOST_INTEGERS,
    ONE,
    TOLERANCE,
    Cells,
    Choice,
    Linear,
    combined,
    cut_spans,
    evaluated,
    minus,
)
from suffice.models.layers import NO_PIECE, Layer
from suffice.models.network import Network
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column
from suffice.schema.domain import Domain
from suffice.schema.floats import last_true
from suffice.schema.steps import snapped, step_of
from suffice.schema.valueset import ValueSet

_MOST_POINTS = 100
_MOST_STEPS = 100_000
"""In place of `MOST_INTEGERS` at the fine tolerance. With more, a step is too small to matter."""


class _Outputs(NamedTuple):
    """A layer's outputs, as a sum of `expression * weights`, with bounds and rounding error."""

    terms: list[tuple[Linear, Floats]]
    low: Floats
    high: Floats
    error: Floats

    def of(self, mix: Floats) -> Linear:
        """A weighted sum of the outputs."""
        return combined((float(weights @ mix), part) for part, weights in self.terms)


class _Segment(NamedTuple):
    """A range of a feature over which the first layer's outputs move along one straight line."""

    ends: Floats
    """The first and the last value, with a column for each of the feature's."""
    fraction: Linear
    """How far along the line the value lies, from 0 to 1."""
    curve: Callable[[Floats], Floats] | None


@dataclass(frozen=True, eq=False)
class _SegmentChoice:
    """A value in one of a few segments, and what it adds to the first layer."""

    column: Column
    cells: dict[int, Cells]
    segments: list[_Segment]
    choice: Choice
    changed: Linear
    outputs: _Outputs

    def value(self, solution: Floats) -> Floats:
        ends, fraction, curve = self.segments[self.choice.made(solution)]
        if not fraction:
            return np.asarray(ends[0])
        along = evaluated(fraction, solution)
        value = ends[0] + along * (ends[1] - ends[0])
        if curve is not None:
            start, stop = curve(ends[:, 0])
            value = last_true(lambda x: (curve(x) - start) / (stop - start) <= along, *ends)
        return np.asarray(np.clip(snapped(self.column, value), *ends))


class NetworkEncoding(Encoding[_SegmentChoice]):
    @property
    def _network(self) -> Network:
        return cast(Network, self._instance.form)

    def unknown(self, region: Domain, feature: int, cuts: Floats) -> _SegmentChoice:
        first, columns = self._network.first, list(region.features.columns[feature])
        column = region.schema.columns[columns[0]]
        if len(columns) > 1:
            ends = np.stack([region.values(feature)] * 2, axis=1)
        else:
            spans = self._spans(column, columns[0], region.box[columns[0]], cuts)
            ends = np.array(spans).reshape(-1, 2, 1)
        rows = np.tile(self._instance.reference, (2 * len(ends), 1))
        rows[:, columns] = ends.reshape(-1, len(columns))
        read = [at for at in map(self._instance.input_of, columns) if at is not None]
        pieces, positions = first.locate(self._instance.model_rows(rows))
        pieces, positions = pieces[:, read], positions[:, read]
        # The model has no answer for a value that is in no piece.
        answered = np.asarray((pieces != NO_PIECE).reshape(len(ends), 2 * len(read)).all(axis=1))
        if not answered.any():
            raise UncheckedError(f"The model takes none of the values of {column.name!r}.")

        def summed(offset: Floats, slope: Floats, at: Floats) -> Floats:
            moved = slope[pieces] * np.where(slope[pieces] == 0, 0.0, at[..., None])
            sums = (offset[pieces] + moved).sum(axis=1)
            return np.asarray(sums.reshape(len(ends), 2, -1)[answered])

        added = summed(first.offset, first.slope, positions)
        errors = summed(first.offset_error, first.slope_error, np.abs(positions))
        ends, curved = ends[answered], first.curved[pieces[::2, :1][answered]].any(axis=1).tolist()
        choice, segments, terms = Choice(self.program, len(ends)), [], []
        for option, (start, stop) in enumerate(added):
            curve = first.curves[read[0]] if curved[option] else None
            step = 0.0 if curve else step_of(column)
            with np.errstate(invalid="ignore"):
                steps = np.round(np.ptp(ends[option, :, 0]) / step) if step else math.inf
            fraction = self._fraction(choice.picks(option), steps) if (start != stop).any() else {}
            segments.append(_Segment(ends[option], fraction, curve))
            terms += [(choice.picks(option), start), (fraction, stop - start)]
        own = self._instance.reference[columns]
        same = ~np.asarray(differs(ends, own).any(axis=(1, 2)))
        outputs = _Outputs(
            terms, added.min(axis=(0, 1)), added.max(axis=(0, 1)), errors.max(axis=(0, 1))
        )
        straight = {i: s.fraction for i, s in enumerate(segments) if s.fraction and not s.curve}
        flat = not any(segment.fraction for segment in segments)
        cells = {at: Cells(ends[..., i], choice, straight, flat) for i, at in enumerate(columns)}
        return _SegmentChoice(column, cells, segments, choice, choice.among(~same), outputs)

    def classify(
        self, unknowns: Sequence[_SegmentChoice], classes: Sequence[int]
    ) -> Callable[[Floats], None]:
        first = self._network.first
        parts = [unknown.outputs for unknown in unknowns]
        outputs = _Outputs(
            [({ONE: 1.0}, first.bias), *(term for part in parts for term in part.terms)],
            first.bias + sum(part.low for part in parts),
            first.bias + sum(part.high for part in parts),
            first.bias_error + sum(part.error for part in parts),
        )
        for layer in self._network.layers:
            outputs = self._through(layer, outputs)
        greatest = max(_size(outputs), float(outputs.error.max()))
        each = np.eye(len(outputs.low))

        def margin(winner: int, loser: int) -> Linear:
            # A far band's scores must not set the scale for the margin between two near ones.
            low, high, error = (
                x[[winner, loser]] for x in (outputs.low, outputs.high, outputs.error)
            )
            size = min(greatest, float(max(*np.abs(high - low[::-1]), *error))) or greatest
            allowance = error.sum() / size + self.program.tolerance
            return combined(
                [(0.5 / size, outputs.of(each[winner] - each[loser])), (allowance / 2, {ONE: 1.0})]
            )

        contests = (self._network.contest([label]) for label in classes)
        self.require_any(
            {c: [margin(c, k) for k in others] for rivals, others in contests for c in rivals}
        )
        return _give_up

    def _spans(
        self, column: Column, position: int, values: ValueSet, cuts: Floats
    ) -> list[tuple[float, float]]:
        """The values, cut also wherever the first layer starts a new piece."""
        own = ValueSet.point(float(self._instance.reference[position]))
        parts = [values & own, values & ~own] if self._count_changes else [values]
        if (read := self._instance.input_of(position)) is not None:
            parts = [part & piece for piece in pieces_of(self._network, read) for part in parts]
        spans = [
            span
            for part in parts
            for ends in cut_spans(part, cuts)
            for span in column.tightened(ValueSet.between(*ends)).spans
        ]
        is_curved = read in self._network.first.curves
        if column.whole and is_curved and len(self._network.bands or ()) > 2:
            # Along a curve whole numbers are relaxed, and a middle band may lie between two.
            spans = [piece for span in spans for piece in _one_by_one(*span)]
        return spans + [(math.nan, math.nan)] * values.missing

    def _fraction(self, picked: Linear, steps: float) -> Linear:
        """From 0 to 1 if its segment is picked, and else 0; in whole steps if they are few."""
        is_fine = self._count_changes and self.program.tolerance < TOLERANCE
        if 1 <= steps <= (_MOST_STEPS if is_fine else MOST_INTEGERS):
            fraction = {self.program.variable(0.0, steps, whole=True): 1 / steps}
        else:
            fraction = {self.program.variable(): 1.0}
        self.program.require(minus(fraction, picked), high=0.0)
        return fraction

    def _through(self, layer: Layer, outputs: _Outputs) -> _Outputs:
        _size(outputs)
        low, high = np.maximum(outputs.low, 0), np.maximum(outputs.high, 0)
        units = zip(np.eye(len(low)), outputs.low.tolist(), outputs.high.tolist(), strict=True)
        relus = [self._relu(outputs.of(unit), least, most) for unit, least, most in units]
        rising, falling = np.maximum(layer.weights, 0), np.minimum(layer.weights, 0)
        return _Outputs(
            [({ONE: 1.0}, layer.bias), *zip(relus, layer.weights, strict=True)],
            layer.bias + low @ rising + high @ falling,
            layer.bias + high @ rising + low @ falling,
            layer.apply(high, outputs.error)[1],
        )

    def _relu(self, preactivation: Linear, low: float, high: float) -> Linear:
        if high <= 0:
            return {}
        if low >= 0:
            return preactivation
        # given = high * above + low * below, and only one of the two is not 0.
        above, below = self.program.variable(), self.program.variable()
        active = self.program.variable(whole=True)
        parts = [(1 / (high - low), preactivation), (-1 / (high - low), {above: high, below: low})]
        self.program.require(combined(parts), 0.0, 0.0)
        self.program.require({above: 1.0, active: -1.0}, high=0.0)
        self.program.require({below: 1.0, active: 1.0}, high=1.0)
        return {above: high}


def pieces_of(network: Network, column: int) -> Iterator[ValueSet]:
    """The ranges of a column on each of which the first layer is one monotone function."""
    first = network.first
    pieces = slice(*first.first_piece[column : column + 2])
    return map(ValueSet.between, first.low[pieces], first.high[pieces])


def _one_by_one(low: float, high: float) -> list[tuple[float, float]]:
    """A span of whole numbers as a span for each, if they are few."""
    if not high - low < _MOST_POINTS or max(-low, high) >= 2**53:
        return [(low, high)]
    return [(value, value) for value in map(float, range(int(low), int(high) + 1))]


def _size(outputs: _Outputs) -> float:
    size = float(np.abs([outputs.low, outputs.high]).max())
    if not math.isfinite(size):
        raise UncheckedError("The model's scores have no bound on this domain.")
    return size or 1.0


def _give_up(solution: Floats) -> None:
    """A solution that the model classifies otherwise is a near-tie, which no cut can remove."""
    raise UncheckedError("The classes come within rounding of a tie, which no solver can settle.")

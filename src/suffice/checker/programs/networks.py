"""A linear model or a ReLU network inside a program, with a 0/1 variable for each unit in doubt."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from suffice.checker.failures import UncheckedError
from suffice.checker.programs.encoding import Encoding, differs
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
"""On a closer look, so many are counted. In a wider radius, a step is too small to matter."""


class _Signal(NamedTuple):
    """`bias + sum of expression * weights`, with its bounds and the model's rounding error."""

    terms: list[tuple[Linear, Floats]]
    low: Floats
    high: Floats
    error: Floats

    def of(self, mix: Floats) -> Linear:
        """A weighted sum of the outputs."""
        return combined((float(weights @ mix), part) for part, weights in self.terms)


class _Stretch(NamedTuple):
    """Values of a feature over which the first layer moves along one straight line."""

    ends: Floats
    """The first and the last value, with a column for each of the feature's."""
    share: Linear
    """How far along the line the value lies, from 0 to 1."""
    curve: Callable[[Floats], Floats] | None


@dataclass(frozen=True, eq=False)
class Stretches:
    """A value in one of a few stretches, and what it adds to the first layer."""

    column: Column
    cells: dict[int, Cells]
    stretches: list[_Stretch]
    choice: Choice
    changed: Linear
    signal: _Signal

    def value(self, solution: Floats) -> Floats:
        ends, share, curve = self.stretches[self.choice.made(solution)]
        if not share:
            return np.asarray(ends[0])
        along = evaluated(share, solution)
        value = ends[0] + along * (ends[1] - ends[0])
        if curve is not None:
            start, stop = curve(ends[:, 0])
            value = last_true(lambda x: (curve(x) - start) / (stop - start) <= along, *ends)
        return np.asarray(np.clip(snapped(self.column, value), *ends))


class NetworkEncoding(Encoding[Stretches]):
    @property
    def _network(self) -> Network:
        return cast(Network, self._instance.form)

    def unknown(self, region: Domain, feature: int, cuts: Floats) -> Stretches:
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
        choice, stretches, terms = Choice(self.program, len(ends)), [], []
        for option, (start, stop) in enumerate(added):
            curve = first.curves[read[0]] if curved[option] else None
            step = 0.0 if curve else step_of(column)
            with np.errstate(invalid="ignore"):
                steps = np.round(np.ptp(ends[option, :, 0]) / step) if step else math.inf
            share = self._share(choice.picks(option), steps) if (start != stop).any() else {}
            stretches.append(_Stretch(ends[option], share, curve))
            terms += [(choice.picks(option), start), (share, stop - start)]
        own = self._instance.reference[columns]
        same = ~np.asarray(differs(ends, own).any(axis=(1, 2)))
        signal = _Signal(
            terms, added.min(axis=(0, 1)), added.max(axis=(0, 1)), errors.max(axis=(0, 1))
        )
        straight = {i: s.share for i, s in enumerate(stretches) if s.share and not s.curve}
        flat = not any(stretch.share for stretch in stretches)
        cells = {at: Cells(ends[..., i], choice, straight, flat) for i, at in enumerate(columns)}
        return Stretches(column, cells, stretches, choice, choice.among(~same), signal)

    def classify(
        self, unknowns: Sequence[Stretches], classes: Sequence[int]
    ) -> Callable[[Floats], None]:
        first = self._network.first
        parts = [unknown.signal for unknown in unknowns]
        signal = _Signal(
            [({ONE: 1.0}, first.bias), *(term for part in parts for term in part.terms)],
            first.bias + sum(part.low for part in parts),
            first.bias + sum(part.high for part in parts),
            first.bias_error + sum(part.error for part in parts),
        )
        for layer in self._network.layers:
            signal = self._through(layer, signal)
        greatest = max(_size(signal), float(signal.error.max()))
        each = np.eye(len(signal.low))

        def margin(winner: int, loser: int) -> Linear:
            # A far band's scores must not set the scale for the margin between two near ones.
            low, high, error = (x[[winner, loser]] for x in (signal.low, signal.high, signal.error))
            size = min(greatest, float(max(*np.abs(high - low[::-1]), *error))) or greatest
            doubt = error.sum() / size + self.program.tolerance
            return combined(
                [(0.5 / size, signal.of(each[winner] - each[loser])), (doubt / 2, {ONE: 1.0})]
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
        first, own = self._network.first, ValueSet.point(float(self._instance.reference[position]))
        parts = [values & own, values & ~own] if self._count_changes else [values]
        if (read := self._instance.input_of(position)) is not None:
            pieces = slice(*first.first_piece[read : read + 2])
            ranges = map(ValueSet.between, first.low[pieces], first.high[pieces])
            parts = [part & piece for piece in ranges for part in parts]
        spans = [
            span
            for part in parts
            for ends in cut_spans(part, cuts)
            for span in column.tightened(ValueSet.between(*ends)).spans
        ]
        if column.whole and read in first.curves and len(self._network.bands or ()) > 2:
            # Along a curve whole numbers are relaxed, and a middle band may lie between two.
            spans = [piece for span in spans for piece in _one_by_one(*span)]
        return spans + [(math.nan, math.nan)] * values.missing

    def _share(self, picked: Linear, steps: float) -> Linear:
        """From 0 to 1 where its stretch is picked, in whole steps if they are few."""
        closely = self._count_changes and self.program.tolerance < TOLERANCE
        if 1 <= steps <= (_MOST_STEPS if closely else MOST_INTEGERS):
            share = {self.program.variable(0.0, steps, whole=True): 1 / steps}
        else:
            share = {self.program.variable(): 1.0}
        self.program.require(minus(share, picked), high=0.0)
        return share

    def _through(self, layer: Layer, signal: _Signal) -> _Signal:
        _size(signal)
        low, high = np.maximum(signal.low, 0), np.maximum(signal.high, 0)
        units = zip(np.eye(len(low)), signal.low.tolist(), signal.high.tolist(), strict=True)
        outputs = [self._relu(signal.of(unit), least, most) for unit, least, most in units]
        rising, falling = np.maximum(layer.weights, 0), np.minimum(layer.weights, 0)
        return _Signal(
            [({ONE: 1.0}, layer.bias), *zip(outputs, layer.weights, strict=True)],
            layer.bias + low @ rising + high @ falling,
            layer.bias + high @ rising + low @ falling,
            layer.apply(high, signal.error)[1],
        )

    def _relu(self, given: Linear, low: float, high: float) -> Linear:
        if high <= 0:
            return {}
        if low >= 0:
            return given
        # given = high * above + low * below, and only one of the two is not 0.
        above, below = self.program.variable(), self.program.variable()
        active = self.program.variable(whole=True)
        parts = [(1 / (high - low), given), (-1 / (high - low), {above: high, below: low})]
        self.program.require(combined(parts), 0.0, 0.0)
        self.program.require({above: 1.0, active: -1.0}, high=0.0)
        self.program.require({below: 1.0, active: 1.0}, high=1.0)
        return {above: high}


def _one_by_one(low: float, high: float) -> list[tuple[float, float]]:
    """A span of whole numbers as a span for each, if they are few."""
    if not high - low < _MOST_POINTS or max(-low, high) >= 2**53:
        return [(low, high)]
    return [(value, value) for value in map(float, range(int(low), int(high) + 1))]


def _size(signal: _Signal) -> float:
    size = float(np.abs([signal.low, signal.high]).max())
    if not math.isfinite(size):
        raise UncheckedError("The model's scores have no bound on this domain.")
    return size or 1.0


def _give_up(solution: Floats) -> None:
    raise UncheckedError("The classes come within rounding of a tie, which no solver can settle.")

"""A linear model or a ReLU network inside a program.

Each feature's contribution to the first layer is piecewise linear. Interval bounds then show which
ReLUs are stable, and each of the others gets a 0/1 variable, with big-M constraints.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from scipy.sparse import issparse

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
    evaluated,
    minus,
)
from suffice.checker.programs.segments import Segments, segments_of
from suffice.models.layers import Layer, dense
from suffice.models.network import Network
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain
from suffice.schema.steps import step_of

_MOST_UNITS = 1_000
"""In a layer of a convolutional network."""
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


@dataclass(frozen=True, eq=False)
class SegmentChoice:
    """A value in one of a few segments, and what it adds to the first layer."""

    segments: Segments
    fractions: list[Linear]
    """How far along each segment the value lies, from 0 to 1."""
    cells: dict[int, Cells]
    choice: Choice
    changed: Linear
    outputs: _Outputs

    def value(self, solution: Floats) -> Floats:
        made = self.choice.made(solution)
        return self.segments.value(made, evaluated(self.fractions[made], solution))


class NetworkEncoding(Encoding[SegmentChoice]):
    @property
    def _network(self) -> Network:
        return cast(Network, self._instance.form)

    def unknown(self, region: Domain, feature: int, cuts: Floats) -> SegmentChoice:
        layers = self._network.layers
        if any(issparse(x.weights) and max(x.weights.shape) > _MOST_UNITS for x in layers):
            raise UncheckedError("No proof was found, and the network is too large for a program.")
        segments = segments_of(self._instance, region, feature, cuts, self._count_changes)
        column, ends, curves, added, error = segments
        choice, fractions, terms = Choice(self.program, len(ends)), [], []
        for option, (start, stop) in enumerate(added):
            step = 0.0 if curves[option] else step_of(column)
            with np.errstate(invalid="ignore"):
                steps = np.round(np.ptp(ends[option, :, 0]) / step) if step else math.inf
            fraction = self._fraction(choice.picks(option), steps) if (start != stop).any() else {}
            fractions.append(fraction)
            terms += [(choice.picks(option), start), (fraction, stop - start)]
        columns = list(region.features.columns[feature])
        changed = np.asarray(differs(ends, self._instance.reference[columns]).any(axis=(1, 2)))
        outputs = _Outputs(terms, added.min(axis=(0, 1)), added.max(axis=(0, 1)), error)
        straight = {i: each for i, each in enumerate(fractions) if each and not curves[i]}
        flat = not any(fractions)
        cells = {at: Cells(ends[..., i], choice, straight, flat) for i, at in enumerate(columns)}
        return SegmentChoice(segments, fractions, cells, choice, choice.among(changed), outputs)

    def classify(
        self, unknowns: Sequence[SegmentChoice], classes: Sequence[int]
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
        low, high = layer.activated(outputs.low), layer.activated(outputs.high)
        relus, weights = [], dense(layer.weights)
        for unit, mix in enumerate(np.eye(len(low))):
            self._instance.deadline.check()
            given, ends = outputs.of(mix), (float(outputs.low[unit]), float(outputs.high[unit]))
            is_bypassed = layer.bypass is not None and layer.bypass[unit]
            relus.append(given if is_bypassed else self._relu(given, *ends))
        rising, falling = np.maximum(weights, 0), np.minimum(weights, 0)
        return _Outputs(
            [({ONE: 1.0}, layer.bias), *zip(relus, weights, strict=True)],
            layer.bias + low @ rising + high @ falling,
            layer.bias + high @ rising + low @ falling,
            layer.apply(np.maximum(-low, high), outputs.error)[1],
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


def _size(outputs: _Outputs) -> float:
    size = float(np.abs([outputs.low, outputs.high]).max())
    if not math.isfinite(size):
        raise UncheckedError("The model's scores have no bound on this domain.")
    return size or 1.0


def _give_up(solution: Floats) -> None:
    """A solution that the model classifies otherwise is a near-tie, which no cut can remove."""
    raise UncheckedError("The classes come within rounding of a tie, which no solver can settle.")

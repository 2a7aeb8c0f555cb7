"""A box as options on which both the first layer and the distance are lines in the *value*.

Unlike an `InputRegion`, it has every column of an extended row, whether or not the model reads it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from suffice.engines.networks.region import InputRegion, MarginNetwork, Problem, Regions, spans_of
from suffice.models.grid import run_starts
from suffice.models.layers import NO_PIECE
from suffice.models.network import OVERFLOW
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.steps import step_of
from suffice.schema.table import Schema
from suffice.schema.valueset import Box
from suffice.search.oracle import UndecidedError

_CURVE_POINTS = 1024


class RowOptions(NamedTuple):
    region: InputRegion
    """The same box, as the network sees it."""
    column: Ints
    first_option: Ints
    ends: Floats
    """A row of each option's least value, and one of its greatest."""
    whole: Bools
    step: Floats
    """The gap between the values of each option; 0 if it has all between its ends."""
    anchor: Floats
    """The value of each option that is nearest to the row."""
    cost: Floats
    rate: Floats
    """The distance of the anchor, and that of each unit of value away from it."""
    nearest: Ints
    """For each column, the option whose anchor costs least."""
    base: Floats
    """The first layer at those anchors."""
    shift: Floats
    slope: Floats
    """What each anchor adds to `base` in their place, and what each unit of value adds to that."""
    bend: Floats
    """A curve lies in a band along its chord, so on it any share of this may be added as well."""

    @classmethod
    def of(
        cls, regions: Regions, schema: Schema, box: Box, distance: Distance
    ) -> RowOptions | None:
        """`box` and `distance` are over extended rows. None if some column has no option."""
        inputs, first = inputs_of(schema), regions.network.first
        region = regions.of_box(tuple(box[j] for j in inputs), merged=False)
        unread = np.setdiff1d(np.arange(len(box)), inputs)
        at, low, high = spans_of(tuple(box[j] for j in unread))
        zeros = np.zeros(len(at))
        parts = (
            (inputs[region.column], region.piece, *region[2:6]),
            (unread[at], np.full(len(at), NO_PIECE), low, high, zeros, zeros),
        )
        joined: list[Any] = [np.concatenate(pair) for pair in zip(*parts, strict=True)]
        order = np.argsort(joined[0], kind="stable")
        column, piece, low, high, start, stop = (each[order] for each in joined)
        counts = np.bincount(column, minlength=len(box))
        if not counts.all():
            return None
        largest = np.where(column < len(schema.columns), np.inf, OVERFLOW)
        if ((low < high) & (np.maximum(-low, high) >= largest)).any():
            raise UndecidedError

        first_option, by_option = run_starts(counts), on_columns(distance, column)
        anchor = np.where(np.isnan(by_option.row), low, np.clip(by_option.row, low, high))
        cost = by_option.terms(anchor)
        nearest = np.lexsort((by_option.changed(anchor), cost, column))[first_option[:-1]]

        read = (piece != NO_PIECE)[:, None]
        offset, slope = first.offset[piece] * read, first.slope[piece] * read
        sloped = start < stop
        lines = np.array([np.where(sloped, anchor, start), sloped, np.zeros(len(anchor))])
        for read_at, curve in first.curves.items():
            on = sloped & first.curved[piece] & (column == inputs[read_at])
            if on.any():
                kind = regions.schema.columns[read_at]
                values = kind.floor(np.linspace(low[on], high[on], _CURVE_POINTS))
                lines[:, on] = _band(
                    values - anchor[on], curve(values.ravel()).reshape(values.shape)
                )
        position, rise, thickness = lines[..., None]
        at_anchor = offset + slope * position
        return cls(
            region=region,
            column=column,
            first_option=first_option,
            ends=np.array([low, high]),
            whole=np.array([each.whole for each in schema.extended_columns])[column],
            step=np.array(list(map(step_of, schema.extended_columns)))[column],
            anchor=anchor,
            cost=cost,
            rate=np.where(np.isnan(by_option.row), 0.0, by_option.slope),
            nearest=nearest,
            base=first.bias + at_anchor[nearest].sum(axis=0),
            shift=at_anchor - at_anchor[nearest][column],
            slope=slope * rise,
            bend=slope * thickness,
        )

    @property
    def reach(self) -> Floats:
        """From each anchor to the two ends of its option."""
        wide = self.ends[0] < self.ends[1]
        return np.subtract(self.ends, self.anchor, out=np.zeros(self.ends.shape), where=wide)

    @property
    def finite(self) -> bool:
        """Whether the rows that the network tells apart can be tried one by one."""
        return bool(self.step[self.slope.any(axis=1) | self.bend.any(axis=1)].all())

    def of_column(self, column: int) -> slice:
        return slice(self.first_option[column], self.first_option[column + 1])


def _band(moves: Floats, positions: Floats) -> Floats:
    """For points along some monotone curves, a column for each, a band that holds all between them:
    its lower edge at a move of 0, its slope, and its thickness."""
    rise = (positions[-1] - positions[0]) / (moves[-1] - moves[0])
    corners = np.vstack([positions[:-1] - rise * moves[1:], positions[1:] - rise * moves[:-1]])
    return np.array([corners.min(axis=0), rise, np.ptp(corners, axis=0)])


def inputs_of(schema: Schema) -> Ints:
    """Where the model's columns are in an extended row."""
    derivation = schema.derivation
    return np.arange(len(schema.columns)) if derivation is None else np.array(derivation.inputs)


def on_columns(distance: Distance, columns: Ints) -> Distance:
    """For rows made of these columns, which may repeat."""
    parts = distance.row, distance.slope, distance.fee, distance.gap
    row, slope, fee, gap = (part[columns] for part in parts)
    return Distance(row, slope, fee, gap, distance.owner[columns])


# JOINED
# Bounds on the units over the rows within some distance, far tighter than over their box.
#
# The ReLUs are relaxed as in `bounds`. What is left is a knapsack over the columns, which any
# multiplier for the distance bounds from above.


_BISECTIONS = 12
_POINTS = 3
"""At which an option can be best: its two ends and its anchor."""


class Ball:
    def __init__(self, options: RowOptions, margins: MarginNetwork, radius: float) -> None:
        reach = np.vstack([options.reach, np.zeros(len(options.anchor))]).T
        gains = options.shift[:, None] + reach[..., None] * options.slope[:, None]
        costs = options.rate[:, None] * np.abs(reach)
        least = options.cost[options.nearest]
        self._gains = margins.first_units(gains.reshape(reach.size, -1))
        self._bends = margins.first_units(options.bend)
        self._costs = (costs + (options.cost - least[options.column])[:, None]).reshape(-1, 1)
        self._starts = _POINTS * options.first_option[:-1]
        self._spare = max(radius - least.sum(), 0.0)

    def bounds(self, problem: Problem, deadline: Deadline) -> tuple[Floats, Floats]:
        """The least and the most of every unit, the goals too. `problem.bias` is at `base`."""
        starts = problem.first_unit
        lower, upper = np.empty((2, starts[-1]))
        for layer in range(len(starts) - 1):
            units = slice(starts[layer], starts[layer + 1])
            sides = np.eye(units.stop - units.start)
            weights, constant = np.hstack([sides, -sides]), np.zeros(2 * len(sides))
            for back in range(layer, 0, -1):
                deadline.check()
                before, after = slice(*starts[back - 1 : back + 1]), slice(*starts[back : back + 2])
                constant += problem.bias[after] @ weights
                weights = problem.outgoing[before, : len(weights)] @ weights
                weights, left = _through_relus(weights, lower[before, None], upper[before, None])
                constant += left
            constant += problem.bias[: starts[1]] @ weights + self._most(weights, deadline)
            most, negated = constant.reshape(2, -1)
            lower[units], upper[units] = -negated, most
        return lower, upper

    def _most(self, weights: Floats, deadline: Deadline) -> Floats:
        """For each column of weights on the first layer, the most that the rows add to that sum."""
        gains = self._gains @ weights + np.maximum(self._bends @ weights, 0).repeat(_POINTS, axis=0)

        def bound(price: Floats) -> Floats:
            best = np.maximum.reduceat(gains - self._costs * price, self._starts)
            return np.asarray(best.sum(axis=0) + price * self._spare)

        low = np.zeros(weights.shape[1])
        most = bound(low)
        if not self._spare > 0:
            return most
        high = most / self._spare
        for _ in range(_BISECTIONS):
            deadline.check()
            middle = (low + high) / 2
            there = bound(middle)
            falling = bound(middle + (high - low) * 1e-3) < there
            low, high = np.where(falling, middle, low), np.where(falling, high, middle)
            most = np.minimum(most, there)
        return most


def _through_relus(weights: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Weights on the inputs of some ReLUs, and a constant, that bound a sum of their outputs."""
    is_open = (lower < 0) & (upper > 0)
    chord = upper / np.where(is_open, upper - lower, 1.0)
    above = is_open & (weights > 0)
    before = weights * np.where(above, chord, upper > -lower)
    return before, -(before * lower * above).sum(axis=0)

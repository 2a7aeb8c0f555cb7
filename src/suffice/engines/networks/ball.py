"""Bound propagation over the rows within some distance, which is far tighter than over their box.

The box is cut into segments on which both the first layer and the distance are linear in the
column's value. The ReLUs are relaxed as in `bounds`. What is left is a multiple-choice knapsack
over the segments, which we bound by Lagrangian relaxation of the limit on the distance.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from suffice.engines.constraints.relations import inputs_of
from suffice.engines.networks.bounds import Node, Scratch, backward
from suffice.engines.networks.problem import Problem
from suffice.engines.networks.region import InputRegion, Regions, spans_of
from suffice.models.grid import run_starts
from suffice.models.layers import NO_PIECE, FirstLayer
from suffice.models.network import OVERFLOW
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.steps import step_of
from suffice.schema.table import Schema
from suffice.schema.valueset import Box
from suffice.search.oracle import UndecidedError

_CURVE_POINTS = 1024
_BISECTIONS = 12
_POINTS = 3
"""A linear function on a segment, less its cost, is greatest at an end or at the anchor."""


class RowSegments(NamedTuple):
    """Unlike an `InputRegion`, it has every column of an extended row, even those not read."""

    region: InputRegion
    """The same box, as the network sees it."""
    column: Ints
    first_segment: Ints
    ends: Floats
    """A row of each segment's least value, and one of its greatest."""
    whole: Bools
    step: Floats
    """The gap between the values of each segment; 0 if it has all between its ends."""
    anchor: Floats
    """The value of each segment that is nearest to the row."""
    cost: Floats
    rate: Floats
    """The distance of the anchor, and what each unit of value away from it adds."""
    nearest: Ints
    """For each column, the segment whose anchor costs least."""
    base: Floats
    """The first layer at those anchors."""
    shift: Floats
    slope: Floats
    """What moving to each anchor adds to `base`, and what each unit of value adds from there."""
    band: Floats
    """A curve is relaxed to a band parallel to its chord, which adds from 0 up to this much."""

    @classmethod
    def of(
        cls, regions: Regions, first: FirstLayer, schema: Schema, box: Box, distance: Distance
    ) -> RowSegments | None:
        """None if some column has no segment.

        `first` has dense matrices, and `box` and `distance` are over extended rows.
        """
        inputs = inputs_of(schema)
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

        first_segment, by_segment = run_starts(counts), distance.on(column.tolist())
        anchor = np.where(np.isnan(by_segment.row), low, np.clip(by_segment.row, low, high))
        cost = by_segment.terms(anchor)
        nearest = np.lexsort((by_segment.changed(anchor), cost, column))[first_segment[:-1]]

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
            first_segment=first_segment,
            ends=np.array([low, high]),
            whole=np.array([each.whole for each in schema.extended_columns])[column],
            step=np.array(list(map(step_of, schema.extended_columns)))[column],
            anchor=anchor,
            cost=cost,
            rate=np.where(np.isnan(by_segment.row), 0.0, by_segment.slope),
            nearest=nearest,
            base=first.bias + at_anchor[nearest].sum(axis=0),
            shift=at_anchor - at_anchor[nearest][column],
            slope=slope * rise,
            band=slope * thickness,
        )

    @property
    def reach(self) -> Floats:
        """From each anchor to the two ends of its segment."""
        wide = self.ends[0] < self.ends[1]
        return np.subtract(self.ends, self.anchor, out=np.zeros(self.ends.shape), where=wide)

    @property
    def finite(self) -> bool:
        """Whether the network's inputs take finitely many values."""
        return bool(self.step[self.slope.any(axis=1) | self.band.any(axis=1)].all())

    def of_column(self, column: int) -> slice:
        return slice(self.first_segment[column], self.first_segment[column + 1])


def _band(moves: Floats, positions: Floats) -> Floats:
    """The band that encloses each monotone curve, given a column of sample points for each.

    Returns its lower edge at a move of 0, its slope and its thickness.
    """
    rise = (positions[-1] - positions[0]) / (moves[-1] - moves[0])
    corners = np.vstack([positions[:-1] - rise * moves[1:], positions[1:] - rise * moves[:-1]])
    return np.array([corners.min(axis=0), rise, np.ptp(corners, axis=0)])


class Ball:
    """The rows of some segments that lie within `radius`."""

    def __init__(self, segments: RowSegments, radius: float) -> None:
        reach = np.vstack([segments.reach, np.zeros(len(segments.anchor))]).T
        gains = segments.shift[:, None] + reach[..., None] * segments.slope[:, None]
        costs = segments.rate[:, None] * np.abs(reach)
        least = segments.cost[segments.nearest]
        self._base, self._bands = segments.base, segments.band
        self._gains = gains.reshape(reach.size, -1)
        self._costs = (costs + (segments.cost - least[segments.column])[:, None]).reshape(-1, 1)
        self._starts = _POINTS * segments.first_segment[:-1]
        self._spare = max(radius - least.sum(), 0.0)

    def tighten(self, problem: Problem, node: Node, work: Scratch, deadline: Deadline) -> float:
        """Narrows the node's bounds from the box to the ball, and returns one on the margin."""
        starts, width = problem.first_unit, len(self._base)
        problem = problem._replace(bias=np.append(self._base, problem.bias[width:]))

        def most(layer: int, objectives: Floats) -> Floats:
            constants, weights = np.empty(len(objectives)), np.empty((width, len(objectives)))
            for at, objective in enumerate(objectives):
                deadline.check()
                work.before[starts[layer] : starts[layer + 1]] = objective
                constants[at] = backward(problem, node, work, layer, False)
                weights[:, at] = work.before[:width]
            return constants + self._most(weights, deadline)

        for layer, (first, last) in enumerate(pairwise(starts[:-1])):
            lower, upper = node.lower[first:last], node.upper[first:last]
            units = np.flatnonzero((lower < 0) & (upper > 0))
            sides = np.eye(last - first)[units]
            above, below = most(layer, np.vstack([sides, -sides])).reshape(2, -1)
            lower[units], upper[units] = (
                np.maximum(lower[units], -below),
                np.minimum(upper[units], above),
            )
        return float(most(len(starts) - 2, problem.leads).min())

    def _most(self, weights: Floats, deadline: Deadline) -> Floats:
        """For each column of weights on the first layer, an upper bound on the knapsack."""
        gains = self._gains @ weights + np.maximum(self._bands @ weights, 0).repeat(_POINTS, axis=0)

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

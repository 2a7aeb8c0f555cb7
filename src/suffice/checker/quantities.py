"""Numbers inside a program, tied to the cells among which the solver chooses."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from suffice.checker.program import ONE, Choice, Linear, MixedProgram, combined, minus
from suffice.runtime.arrays import Floats
from suffice.schema.valueset import ValueSet

MOST_INTEGERS = 1_000
"""A longer run of whole numbers is relaxed to real ones."""


@dataclass(frozen=True, eq=False)
class Cells:
    """A value in one of a few ranges."""

    ends: Floats
    """The least and the greatest value of each; NaN for the missing value."""
    choice: Choice
    shares: Mapping[int, Linear] = field(default_factory=dict)
    """For the cells along which the model moves in a straight line: how far along, from 0 to 1."""
    flat: bool = True
    """Whether the model gives all the values of a cell the same answer."""

    def within(self, values: ValueSet) -> Linear:
        """1 or 0, for a set that divides no cell."""
        return self.choice.among(values.has_each(self.ends[:, 0]))

    def chosen(self, solution: Floats) -> Floats:
        return np.asarray(self.ends[self.choice.made(solution)])

    def half_lines(self, reach: float) -> Iterator[HalfLine]:
        finite = np.isfinite(self.ends).all(axis=1)
        for side, ends in zip((1.0, -1.0), self.ends.T, strict=True):
            for end in np.unique(ends[np.abs(ends) <= reach]).tolist():
                yield HalfLine(
                    side, end, self.choice.among(~(finite & (side * ends >= side * end)))
                )


class HalfLine(NamedTuple):
    """`side * (value - end) >= 0`, unless `outside` is 1."""

    side: float
    end: float
    outside: Linear


@dataclass(frozen=True)
class Quantity:
    """A number. One that is too large for the solver, or missing, is known only in part."""

    value: Linear
    size: float
    """The sum of the magnitudes that went into it, which bounds its rounding."""
    whole: bool
    above: Linear = field(default_factory=dict)
    """At least 1 where the true number may be greater than `value`."""
    below: Linear = field(default_factory=dict)

    @classmethod
    def constant(cls, value: float) -> Quantity:
        return cls({ONE: value}, abs(value), value % 1 == 0)

    @classmethod
    def of(cls, program: MixedProgram, cells: Cells, reach: float, *, whole: bool) -> Quantity:
        """The value in the chosen cell, clipped to within `reach` of 0."""
        near = np.clip(cells.ends, -reach, reach)
        known = near[~np.isnan(near)] if not np.isnan(near).all() else np.zeros(1)
        low, width = float(known.min()), float(np.ptp(known))
        value = {ONE: low}
        if width:
            steps = width if whole and width <= MOST_INTEGERS else 0.0
            position = {program.variable(0.0, steps or 1.0, whole=bool(steps)): 1 / (steps or 1.0)}
            _tie(
                program,
                position,
                cells,
                np.where(np.isnan(near), [0, 1], (near - low) / width),
                reach,
            )
            value = combined([(1.0, value), (width, position)])
        odd = ~np.isfinite(cells.ends).all(axis=1)
        above = cells.choice.among(odd | (cells.ends[:, 1] > reach))
        below = cells.choice.among(odd | (cells.ends[:, 0] < -reach))
        return cls(value, float(np.abs(known).max()), whole, above, below)

    def __add__(self, other: Quantity) -> Quantity:
        return Quantity(
            summed(self.value, other.value),
            self.size + other.size,
            self.whole and other.whole,
            summed(self.above, other.above),
            summed(self.below, other.below),
        )

    def __sub__(self, other: Quantity) -> Quantity:
        return self + other * -1.0

    def __mul__(self, factor: float) -> Quantity:
        strays = (self.above, self.below)[:: 1 if factor > 0 else -1] if factor else ()
        value, whole = combined([(factor, self.value)]), self.whole and factor % 1 == 0
        return Quantity(value, abs(factor) * self.size, whole, *strays)


def summed(*expressions: Linear) -> Linear:
    return combined((1.0, expression) for expression in expressions)


def _tie(program: MixedProgram, position: Linear, cells: Cells, ends: Floats, reach: float) -> None:
    """`position` lies between the `ends` of the chosen cell, and follows any share of it."""
    tops, along = ends[:, 1].copy(), []
    for cell, share in cells.shares.items():
        if np.abs(cells.ends[cell]).max() <= reach:
            tops[cell] = ends[cell, 0]
            along.append((float(np.ptp(ends[cell])), share))
    rest = minus(position, combined(along))
    program.require(minus(rest, cells.choice.among(ends[:, 0])), low=0.0)
    program.require(minus(rest, cells.choice.among(tops)), high=0.0)


def cut_spans(values: ValueSet, cuts: Floats) -> list[tuple[float, float]]:
    """The spans of a set, each cut after every one of `cuts`."""
    spans: list[tuple[float, float]] = []
    for low, high in values.spans:
        inner = cuts[(low <= cuts) & (cuts < high)].tolist()
        starts = [low, *(math.nextafter(cut, math.inf) for cut in inner)]
        spans += zip(starts, [*inner, high], strict=True)
    return spans


def borders(values: ValueSet) -> list[float]:
    """The cuts that part a set from the rest."""
    return [end for low, high in values.spans for end in (math.nextafter(low, -math.inf), high)]

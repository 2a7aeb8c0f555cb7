"""Functions of one number inside a program, held between two piecewise-linear bounds.

The bounds come from interval arithmetic on a fine grid, so they assume nothing of a function's
shape. They start coarse, and are refined where a solution strays from the function.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from suffice.checker.failures import UncheckedError
from suffice.checker.programs.program import (
    ONE,
    Choice,
    Linear,
    MixedProgram,
    combined,
    evaluated,
    minus,
    summed,
)
from suffice.runtime.arrays import Floats

Enclosure: TypeAlias = Callable[[Floats, Floats], tuple[Floats, Floats]]
"""From the ends of some intervals to ends between which a function stays on each."""

_GRID = np.linspace(0.0, 1.0, 1025)
_FIRST_GAP, _FIRST_HALVINGS = 2e-3, 7
"""At first a piece is halved until its bounds are this close, as a share of the whole range."""
_PARTS = 8
_SLACK = 10
"""In the solver's tolerances."""


class Amount(NamedTuple):
    """A number that the model computes: from `low` to `high`, and within `error` of `terms`."""

    terms: Linear
    low: float
    high: float
    error: float = 0.0

    @classmethod
    def constant(cls, value: float) -> Amount:
        return cls({ONE: value}, value, value)

    @classmethod
    def total(cls, parts: Iterable[tuple[float, Amount]]) -> Amount:
        """The sum of amounts, each times its factor."""
        used = [(factor, part) for factor, part in parts if factor]
        ends = [sorted((factor * part.low, factor * part.high)) for factor, part in used]
        return cls(
            combined((factor, part.terms) for factor, part in used),
            sum(low for low, _ in ends),
            sum(high for _, high in ends),
            sum(abs(factor) * part.error for factor, part in used),
        )

    def off_by(self, error: float) -> Amount:
        return Amount(self.terms, self.low - error, self.high + error, self.error + error)

    @property
    def reach(self) -> tuple[float, float]:
        """The least value of `terms`, and the width of its range."""
        width = self.high - self.low + 2 * self.error
        if not math.isfinite(width):
            raise UncheckedError("The model's scores have no bound on this domain.")
        return self.low - self.error, width


class Graph:
    """Keeps the point (`inner`, `result`) near the graph of a function, in a unit square."""

    def __init__(self, program: MixedProgram, function: Enclosure, inner: Amount) -> None:
        self._program, self._function, self._inner = program, function, inner
        self._slack, self._knots = _SLACK * program.tolerance, np.array([0.0, 1.0])
        with np.errstate(all="ignore"):
            low, high = function(np.array([inner.low]), np.array([inner.high]))
        self.result = Amount({}, low.item(), high.item())
        (start, width), (bottom, height) = inner.reach, self.result.reach
        self._is_flat = not height or inner.terms.keys() <= {ONE}
        if self._is_flat:
            self.result = self.result._replace(terms={ONE: bottom + height / 2}, error=height / 2)
            return
        self._across = combined([(1 / width, inner.terms), (-start / width, {ONE: 1.0})])
        self._up = program.variable()
        self.result = self.result._replace(terms={ONE: bottom, self._up: height})
        for _ in range(_FIRST_HALVINGS):
            _, below, above = self._lines(self._knots)
            middles = self._knots[:-1] / 2 + self._knots[1:] / 2
            self._knots = np.union1d(self._knots, middles[above - below > _FIRST_GAP])
        self._require(self._knots)

    def refine(self, solution: Floats) -> bool:
        """Divides the pieces at which a solution strays from the graph. Returns whether it did."""
        if self._is_flat:
            return False
        across = np.clip([evaluated(self._across, solution)], 0, 1)
        low, high = self._enclosed(across, across)
        if low - 3 * self._slack <= solution[self._up] <= high + 3 * self._slack:
            return False
        first, last = self._knots.searchsorted(across + np.array([-1, 1]) * self._slack)
        near = self._knots[max(first - 1, 0) : last + 1]
        wide = np.diff(near) > _PARTS * self._slack
        finer = np.linspace(near[:-1][wide], near[1:][wide], _PARTS + 1).ravel()
        if len(finer):
            self._knots = np.union1d(self._knots, finer)
            self._require(np.union1d([0.0, 1.0], finer))  # The earlier bounds hold as well.
        return len(finer) > 0

    def _enclosed(self, lows: Floats, highs: Floats) -> tuple[Floats, Floats]:
        inner, (start, width), (bottom, height) = self._inner, self._inner.reach, self.result.reach
        doubt = inner.error + self._slack * width
        ends = np.clip([start + lows * width - doubt, start + highs * width + doubt], *inner[1:3])
        with np.errstate(all="ignore"):
            low, high = self._function(*ends)
        return np.fmax((low - bottom) / height, 0.0), np.fmin((high - bottom) / height, 1.0)

    def _lines(self, knots: Floats) -> tuple[Floats, Floats, Floats]:
        """For each piece: how much two parallel lines rise, and where the lower and upper start."""
        points = knots[:-1, None] + np.diff(knots)[:, None] * _GRID
        low, high = self._enclosed(points[:, :-1], points[:, 1:])
        rise = (low + high)[:, -1] / 2 - (low + high)[:, 0] / 2
        line = np.sort([rise[:, None] * _GRID[:-1], rise[:, None] * _GRID[1:]], axis=0)
        return rise, (low - line[1]).min(axis=1), (high - line[0]).max(axis=1)

    def _require(self, knots: Floats) -> None:
        program, (rise, below, above) = self._program, self._lines(knots)
        choice, along = Choice(program, len(rise)), [program.variable() for _ in rise]
        for piece, fraction in enumerate(along):
            program.require(minus({fraction: 1.0}, choice.picks(piece)), high=0.0)
        across = dict(zip(along, np.diff(knots).tolist(), strict=True))
        program.require(minus(self._across, summed(choice.among(knots[:-1]), across)), 0.0, 0.0)
        start = minus({self._up: 1.0}, dict(zip(along, rise.tolist(), strict=True)))
        program.require(minus(start, choice.among(below)), low=-self._slack)
        program.require(minus(start, choice.among(above)), high=self._slack)

"""Finds threshold preimages: the exact values of a column at which a function of it passes.

Inverting a transform by algebra misplaces a boundary by many floats, so the function itself is
searched, on many floats at once.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from suffice.runtime.arrays import Bools, Floats
from suffice.schema.column import Column
from suffice.schema.floats import rank, unrank
from suffice.schema.valueset import ValueSet

Function: TypeAlias = Callable[[Floats], Floats]

_PROBES_PER_CALL = 4096
"""About where a transformer's arithmetic starts to cost more than its input checks."""
_MOST_WAYS = 256
"""A k-ary search cuts an interval into at most this many parts in one call."""
_NEIGHBOURS = 32


class Preimages(NamedTuple):
    """For each of some tests, a column's present values cut into runs that pass or fail it."""

    tops: Floats
    """(tests, runs). The greatest value of each run, in order; the last run has no end."""
    passes: Bools

    def values(self, test: int, missing: bool) -> ValueSet:
        """The values that pass one test."""
        passes = self.passes[test]
        flips = self.tops[test, :-1][passes[:-1] != passes[1:]]
        lows = [-np.inf, *np.nextafter(flips, np.inf).tolist()]
        spans = list(zip(lows, [*flips.tolist(), np.inf], strict=True))
        return ValueSet(tuple(spans[0 if passes[0] else 1 :: 2]), missing)


class MonotonePieces:
    """A function of a column, with the intervals on which it is monotone or all NaN."""

    def __init__(self, function: Function, column: Column, breaks: Floats) -> None:
        self._function, self._column = function, column
        start, end = column.extent
        if column.kind == "category":
            breaks = np.arange(end, dtype=np.float64)
        breaks = np.unique(column.floor(breaks))
        breaks = breaks[(start <= breaks) & (breaks < end)]
        self.lows = np.append(start, column.ceil(np.nextafter(breaks, np.inf)))
        self.highs = np.append(breaks, end)
        self.at_lows, self.at_highs = self._at(np.array([self.lows, self.highs]))

    def preimage_ends(self, thresholds: Floats) -> tuple[Bools, Floats]:
        """Which thresholds each piece crosses, and the last value before each crossing."""
        starts_below = self.at_lows <= thresholds[:, None]
        crossed = starts_below != (self.at_highs <= thresholds[:, None])
        tests, pieces = np.nonzero(crossed)
        sides, wanted = starts_below[crossed][:, None], thresholds[tests][:, None]
        found = _last_true(
            lambda values: (self._at(self._column.floor(values)) <= wanted) == sides,
            self.lows[pieces],
            self.highs[pieces],
        )
        return crossed, self._column.floor(found)

    def at_most(self, thresholds: Floats, missing: Bools) -> Preimages:
        """Where the function is at most each threshold, or is NaN and `missing` lets that pass."""
        ends = np.column_stack([self.at_lows, self.at_highs]).ravel()
        passes = np.where(np.isnan(ends), missing[:, None], ends <= thresholds[:, None])
        tops = np.tile(np.repeat(self.highs, 2), (len(thresholds), 1))
        crossed, found = self.preimage_ends(thresholds)
        tops[:, ::2][crossed] = found
        return Preimages(tops, passes)

    def reversals(self, thresholds: Floats) -> Floats:
        """The values beside a crossing at which rounding carries the function back over it."""
        crossed, found = self.preimage_ends(thresholds)
        near = [found]
        for _ in range(_NEIGHBOURS):
            near.insert(0, self._column.floor(np.nextafter(near[0], -np.inf)))
            near.append(self._column.ceil(np.nextafter(near[-1], np.inf)))
        values = np.clip(np.column_stack(near), *self._column.extent)
        below = self._at(values) <= thresholds[np.nonzero(crossed)[0], None]
        flips = below[:, :-1] != below[:, 1:]
        return np.asarray(values[:, :-1][flips & (flips.sum(axis=1, keepdims=True) > 1)])

    def _at(self, values: Floats) -> Floats:
        return self._function(values.ravel()).reshape(values.shape)


def _last_true(holds: Callable[[Floats], Bools], lows: Floats, highs: Floats) -> Floats:
    """For each pair, a float at which `holds` turns false: it is true at low and false at high.

    Each call of `holds` gets a row of probes for each pair, so few calls are needed.
    """
    ways = min(_MOST_WAYS, max(2, _PROBES_PER_CALL // max(1, len(lows))))
    multiples = np.arange(ways + 1, dtype=np.uint64)
    # The distance between two ranks can exceed int64, so it is kept unsigned.
    below = rank(lows).view(np.uint64)
    width, pairs = rank(highs).view(np.uint64) - below, np.arange(len(lows))
    while (width > 1).any():
        offsets = np.minimum((width // ways + 1)[:, None] * multiples, width[:, None])
        offsets[:, 1] = np.minimum(offsets[:, 1], width - 1)
        true = holds(unrank((below[:, None] + offsets[:, 1:-1]).view(np.int64)))
        last = np.logical_and.accumulate(true, axis=1).sum(axis=1)
        below = below + offsets[pairs, last]
        width = offsets[pairs, last + 1] - offsets[pairs, last]
    return unrank(below.view(np.int64))

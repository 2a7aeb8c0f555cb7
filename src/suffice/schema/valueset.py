"""Sets of coded values of one column, and boxes made of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from suffice.runtime.arrays import Bools, Floats

_FEW_SPANS = 4
"""Comparing with the ends of so many is quicker than a binary search."""


class ValueSet(NamedTuple):
    """Closed, sorted, disjoint intervals, and perhaps the missing value.

    An interval stands for those values in it that the column can hold (see `Column.floor`).
    """

    spans: tuple[tuple[float, float], ...] = ()
    missing: bool = False

    @classmethod
    def between(cls, low: float, high: float, missing: bool = False) -> ValueSet:
        return cls(((low, high),) if low <= high else (), missing)

    @classmethod
    def point(cls, value: float) -> ValueSet:
        return cls((), True) if math.isnan(value) else cls(((value, value),))

    @classmethod
    def of(cls, values: Iterable[float]) -> ValueSet:
        given = [float(value) for value in values]
        present = sorted({value for value in given if not math.isnan(value)})
        return cls(tuple((value, value) for value in present), any(map(math.isnan, given)))

    @classmethod
    def joining(cls, spans: Iterable[tuple[float, float]], missing: bool = False) -> ValueSet:
        """The union of any intervals."""
        merged: list[tuple[float, float]] = []
        for low, high in sorted(spans):
            if merged and low <= math.nextafter(merged[-1][1], math.inf):
                merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
            elif low <= high:
                merged.append((low, high))
        return cls(tuple(merged), missing)

    @property
    def empty(self) -> bool:
        return not self.spans and not self.missing

    def has(self, value: float) -> bool:
        if math.isnan(value):
            return self.missing
        return any(low <= value <= high for low, high in self.spans)

    def has_each(self, values: Floats) -> Bools:
        values = np.asarray(values, order="C")  # A table's column is slow to read, so read it once.
        inside = np.isnan(values) & self.missing
        if len(self.spans) <= _FEW_SPANS:
            for low, high in self.spans:
                inside |= (low <= values) & (values <= high)
        else:
            lows, highs = np.array(self.spans).T
            span = np.searchsorted(lows, values, side="right") - 1
            inside |= (span >= 0) & (values <= highs[span])
        return inside

    def __or__(self, other: ValueSet) -> ValueSet:
        return ValueSet.joining(self.spans + other.spans, self.missing or other.missing)

    def __and__(self, other: ValueSet) -> ValueSet:
        return ~(~self | ~other)

    def __invert__(self) -> ValueSet:
        gaps, start = [], -math.inf
        for low, high in self.spans:
            if low > start:
                gaps.append((start, math.nextafter(low, -math.inf)))
            start = math.nextafter(high, math.inf)
        if not self.spans or self.spans[-1][1] < math.inf:
            gaps.append((start, math.inf))
        return ValueSet(tuple(gaps), not self.missing)


Box: TypeAlias = tuple[ValueSet, ...]
"""A set of values for each column; it stands for every row that draws from them."""

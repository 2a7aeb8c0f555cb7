"""Laws under which the features are independent of one another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from suffice.distributions.base import Interventional
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.jit import kernel
from suffice.schema.column import Column
from suffice.schema.features import Features


@dataclass(frozen=True, eq=False)
class Points:
    """Finitely many values of a feature: a row for each, a column for each of its columns."""

    values: Floats
    weights: Floats | None = None
    """Positive, and summing to 1. Without them the rows, which may repeat, are equally likely."""


@dataclass(frozen=True, eq=False)
class Range:
    """One column, uniform from `low` to `high` unless it is missing."""

    column: Column
    low: float
    high: float
    missing: float
    """The probability of a missing value."""

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        values = self.column.floor(self.low + self._length * rng.random(count))
        gaps = rng.random(count) < self.missing
        return np.where(gaps, np.nan, np.minimum(values, self.high))[:, None]

    def up_to(self, tops: Floats) -> Floats:
        """The probability of a present value at or below each of `tops`."""
        ends = np.floor(tops) + 1 if self.column.whole else tops
        return np.asarray(np.clip((ends - self.low) / self._length, 0, 1) * (1 - self.missing))

    @property
    def _length(self) -> float:
        return self.high - self.low + self.column.whole


Factor: TypeAlias = Points | Range


class FittedProduct(Interventional):
    def __init__(self, features: Features, factors: Sequence[Factor]) -> None:
        super().__init__(features)
        self.factors = tuple(factors)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        values, first, sizes = self._pool
        owner = self.features.of_column
        rows = _picked(values, first, sizes, owner, rng.random((count, len(self.factors))))
        for columns, factor in zip(self.features.columns, self.factors, strict=True):
            if isinstance(factor, Range):
                rows[:, columns] = factor.draw(count, rng)
            elif factor.weights is not None:
                rows[:, columns] = rng.choice(factor.values, count, p=factor.weights)
        return rows

    @cached_property
    def _pool(self) -> tuple[Floats, Ints, Ints]:
        """Each column's equally likely values, end to end; where they start; their number."""
        parts = [np.zeros(1)] * len(self.features.of_column)
        for columns, factor in zip(self.features.columns, self.factors, strict=True):
            if isinstance(factor, Points):
                for column, values in zip(columns, factor.values.T, strict=True):
                    parts[column] = values
        sizes = np.array([len(values) for values in parts])
        return np.concatenate(parts), np.cumsum(sizes) - sizes, sizes

    def donors(self, count: int, rng: np.random.Generator) -> Floats:
        return self.draw(count, rng)


@kernel
def _picked(values: Floats, first: Ints, sizes: Ints, owner: Ints, chances: Floats) -> Floats:
    """Rows drawn from the pool. The columns of a feature share a chance, and so a data row."""
    rows = np.empty((len(chances), len(owner)))
    for row in range(len(rows)):
        for column in range(len(owner)):
            position = first[column] + int(chances[row, owner[column]] * sizes[column])
            rows[row, column] = values[position]
    return rows

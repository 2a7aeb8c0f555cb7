"""Distributions under which the features are independent of one another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from suffice.distributions.base import Interventional
from suffice.distributions.binning import row_numbers
from suffice.models.grid import Grid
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

    @property
    def pooled(self) -> Floats | None:
        """Its values, if they are equally likely: all such features are drawn in one pass."""
        return self.values if self.weights is None else None

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self.values, count, p=self.weights)

    def distinct(self) -> tuple[Floats, Floats]:
        """The distinct values in ascending order, and the probability of each."""
        numbers = row_numbers(self.values)
        values = np.empty((numbers.max() + 1, self.values.shape[1]))
        values[numbers] = self.values
        weights = np.bincount(numbers, self.weights)
        order = np.lexsort(values.T[::-1])
        return values[order], weights[order] / weights.sum()

    def in_cells(self, columns: tuple[int, ...], grid: Grid) -> Points:
        cells = list(map(grid.column_cells, columns, self.values.T))
        return Points(np.column_stack(cells).astype(np.float64), self.weights)


@dataclass(frozen=True, eq=False)
class Range:
    """One column, uniform from `low` to `high` unless it is missing."""

    column: Column
    low: float
    high: float
    missing: float
    """The probability of a missing value."""
    pooled = None

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        values = self.column.floor(self.low + self._length * rng.random(count))
        gaps = rng.random(count) < self.missing
        return np.where(gaps, np.nan, np.minimum(values, self.high))[:, None]

    def distinct(self) -> None:
        """Its values are too many to list."""

    def in_cells(self, columns: tuple[int, ...], grid: Grid) -> Points:
        masses = np.append(self.missing, np.diff(self.up_to(grid.tops[columns[0]]), prepend=0))
        cells = np.flatnonzero(masses > 0)
        return Points(cells[:, None].astype(np.float64), masses[cells])

    def up_to(self, tops: Floats) -> Floats:
        """The probability of a present value at or below each of `tops`."""
        ends = np.floor(tops) + 1 if self.column.whole else tops
        return np.asarray(np.clip((ends - self.low) / self._length, 0, 1) * (1 - self.missing))

    @property
    def _length(self) -> float:
        return self.high - self.low + self.column.whole


Factor: TypeAlias = Points | Range


class FittedProduct(Interventional):
    monotone = modular = True

    def __init__(self, features: Features, factors: Sequence[Factor]) -> None:
        super().__init__(features)
        self.factors = tuple(factors)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        values, first, sizes = self._pool
        owner = self.features.of_column
        rows = _picked(values, first, sizes, owner, rng.random((count, len(self.factors))))
        for columns, factor in zip(self.features.columns, self.factors, strict=True):
            if factor.pooled is None:
                rows[:, columns] = factor.draw(count, rng)
        return rows

    def background_rows(self, count: int, rng: np.random.Generator) -> Floats:
        return self.draw(count, rng)

    def support(self, feature: int) -> Floats | None:
        distinct = self.factors[feature].distinct()
        return None if distinct is None else distinct[0]

    def marginal(self, feature: int) -> tuple[Floats, Floats]:
        """The support of a feature that has one, and the probability of each of its values."""
        distinct = self.factors[feature].distinct()
        assert distinct is not None
        return distinct

    def in_cells(self, grid: Grid) -> FittedProduct:
        pairs = zip(self.factors, self.features.columns, strict=True)
        return FittedProduct(self.features, [f.in_cells(columns, grid) for f, columns in pairs])

    @cached_property
    def _pool(self) -> tuple[Floats, Ints, Ints]:
        """Each column's equally likely values, end to end; where they start; their number."""
        parts = [np.zeros(1)] * len(self.features.of_column)
        for columns, factor in zip(self.features.columns, self.factors, strict=True):
            if factor.pooled is not None:
                for column, values in zip(columns, factor.pooled.T, strict=True):
                    parts[column] = values
        sizes = np.array([len(values) for values in parts])
        return np.concatenate(parts), np.cumsum(sizes) - sizes, sizes


@kernel
def _picked(values: Floats, first: Ints, sizes: Ints, owner: Ints, chances: Floats) -> Floats:
    """Rows drawn from the pool. The columns of a feature share a chance, and so a data row."""
    rows = np.empty((len(chances), len(owner)))
    for row in range(len(rows)):
        for column in range(len(owner)):
            position = first[column] + int(chances[row, owner[column]] * sizes[column])
            rows[row, column] = values[position]
    return rows

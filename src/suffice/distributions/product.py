"""Laws under which the features are independent of one another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from suffice.distributions.base import SplicingLaw, pick
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column
from suffice.schema.features import Features


@dataclass(frozen=True, eq=False)
class Points:
    """Finitely many values of a feature: a row for each, a column for each of its columns."""

    values: Floats
    weights: Floats | None = None
    """Positive, and summing to 1. Without them the rows, which may repeat, are equally likely."""

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        if self.weights is None:
            return pick(self.values, count, rng)
        return rng.choice(self.values, count, p=self.weights)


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


class ProductLaw(SplicingLaw):
    def __init__(self, features: Features, factors: Sequence[Factor]) -> None:
        super().__init__(features)
        self.factors = tuple(factors)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        by_column = np.empty((len(self.features.of_column), count))
        for columns, factor in zip(self.features.columns, self.factors, strict=True):
            by_column[list(columns)] = factor.draw(count, rng).T
        return np.ascontiguousarray(by_column.T)

    def donors(self, count: int, rng: np.random.Generator) -> Floats:
        return self.draw(count, rng)

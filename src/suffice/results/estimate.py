"""A probability, exact or sampled."""

from __future__ import annotations

from dataclasses import dataclass

from suffice._moved import pickled_by_name


@pickled_by_name
@dataclass(frozen=True)
class Estimate:
    """A value and an interval that holds the truth. The two coincide unless it was `sampled`."""

    value: float
    low: float
    high: float
    sampled: bool

    @classmethod
    def exact(cls, value: float) -> Estimate:
        return cls(float(value), float(value), float(value), sampled=False)

    def __float__(self) -> float:
        return float(self.value)

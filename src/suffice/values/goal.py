"""The value that a reason must reach, and the scale on which it lies."""

from __future__ import annotations

from typing import NamedTuple

from suffice.results.estimate import Estimate
from suffice.runtime.arrays import Floats
from suffice.search import Subset
from suffice.search.valued.objective import Goal
from suffice.values.function import ValueFunction


class Scale(NamedTuple):
    baseline: Estimate
    ceiling: Estimate
    """The values of no feature, and of all."""
    threshold: Estimate
    """The value to reach; an interval, if it is relative to an end that was sampled."""


class ValueGoal(Goal):
    provable = True
    """Whether any set could be shown to reach the threshold."""

    def __init__(
        self, value: ValueFunction, scale: Scale, aim: float, costs: Floats, allowed: Subset
    ) -> None:
        super().__init__(value, aim, costs, allowed)
        self.value, self.scale = value, scale

    def estimate(self, members: Subset) -> Estimate:
        """The value of a set that holds. Only rounding can have left it below the threshold."""
        return Estimate.exact(max(self.value(members), self.scale.threshold.high))

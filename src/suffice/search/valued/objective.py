"""A value for every set of units, and the value that a reason must reach."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset

Shape: TypeAlias = Literal["supermodular", "submodular", "monotone", "arbitrary"]
"""What theory promises of a value function. The first two are monotone as well."""

NOISE = 1e-12
"""Exact values are sums of floats, so two that are closer than this count as equal."""


class Objective(ABC):
    shape: Shape = "arbitrary"
    quick_start = False
    """Whether shrinking should start from a grown reason, and not from all the units."""
    sampled = False
    """Whether the values are estimates on one sample: fit to steer a search, but not to claim."""
    bounded = False
    """Whether `bound` can rule sets out."""
    affordable = 256
    """How many sets may be examined merely to strengthen a label."""

    @property
    def monotone(self) -> bool:
        return self.shape != "arbitrary"

    @abstractmethod
    def __call__(self, members: Subset) -> float: ...

    def toggled(self, members: Subset, candidates: Sequence[int], deadline: Deadline) -> Floats:
        """For each candidate, the value with it taken out of `members`, or put in."""
        values = np.empty(len(candidates))
        for position, unit in enumerate(candidates):
            deadline.check()
            values[position] = self(members ^ {unit})
        return values

    def contenders(
        self, members: Subset, candidates: Sequence[int], costs: Floats, deadline: Deadline
    ) -> Sequence[int]:
        """The candidates that may be the best to toggle. A sampled value races them to tell."""
        return candidates

    def bound(self, inside: Subset, optional: Subset) -> float:
        """No set made of `inside` and some of `optional` has a greater value."""
        return math.inf


@dataclass(eq=False)
class Goal:
    """Which sets are reasons. A verdict is True, False, or None where neither was established."""

    objective: Objective
    aim: float
    """The least value of the objective that is good enough."""
    costs: Floats
    allowed: Subset

    def holds(self, members: Subset, deadline: Deadline) -> bool | None:
        return self.objective(members) >= self.aim

    def holds_without(
        self, members: Subset, candidates: Sequence[int], deadline: Deadline
    ) -> list[bool | None]:
        """For each candidate, the verdict on `members` without it."""
        values = self.objective.toggled(members, candidates, deadline)
        return [bool(value >= self.aim) for value in values]

    def shortfall(self, members: Subset) -> float:
        """By how much a set that was tested, and not found to hold, fell short of the aim."""
        return self.aim - self.objective(members)

    @property
    def failing_below(self) -> float:
        """A set whose value is lower than this will most likely be proved to be no reason."""
        return self.aim


def less_noise(threshold: float) -> float:
    """The aim that lets a value equal to `threshold` pass, however it was rounded."""
    return threshold - min(NOISE, abs(threshold) * 1e-9, abs(1 - threshold) * 1e-9 + 1e-15)


def merit(gains: Floats, costs: Floats, adding: bool) -> Floats:
    """Ranks moves: the most gained for each unit of cost added, the least lost for each saved."""
    # Rounded, so that noise does not break ties. A free unit is added first and removed last.
    gains = np.round(gains, 12) + (0.0 if adding else -NOISE / 10)
    return gains / np.maximum(costs, 1e-100)

"""The one quantity behind all four value functions, and how they follow from it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.valued.objective import Objective, Shape

_REMEMBERED_UNITS = 2_000_000


class Decision(NamedTuple):
    """The decision that a local question is about."""

    row: Floats
    label: int
    outcome: Outcome


class Risk(ABC):
    """The probability that the decision changes when all but the `kept` features are redrawn.

    Where no redraw can change it the result is exactly 0, not a rounding error away from it.
    """

    sampled = False
    bounded = False
    """Whether `extremes` says anything."""
    affordable = 256
    """About how many sets can be evaluated in a moment."""

    @abstractmethod
    def __call__(self, kept: Subset) -> float: ...

    def toggled(self, kept: Subset, candidates: Sequence[int], deadline: Deadline) -> Floats:
        """For each candidate, the risk with it taken out of `kept`, or put in."""
        risks = np.empty(len(candidates))
        for position, feature in enumerate(candidates):
            deadline.check()
            risks[position] = self(kept ^ {feature})
        return risks

    def contenders(
        self, kept: Subset, candidates: Sequence[int], costs: Floats, sign: int, deadline: Deadline
    ) -> Sequence[int]:
        """The candidates whose toggling may do most to raise `sign` times the risk."""
        return candidates

    def extremes(self, kept: Subset, optional: Subset) -> tuple[float, float]:
        """Bounds on the risk when any of `optional` are kept as well."""
        return 0.0, 1.0


class Value(Objective):
    """Sufficient: 1 minus the risk with the set kept. Contrastive: the risk with it redrawn."""

    def __init__(self, risk: Risk, units: Subset, contrastive: bool, shape: Shape, rest: float):
        """`units` are the features that can matter; `rest` is the risk with all of them kept."""
        self.risk, self.units, self.contrastive, self.shape = risk, units, contrastive, shape
        self.sampled, self.affordable = risk.sampled, risk.affordable
        self.bounded = risk.bounded
        self._rest = rest
        self._known: dict[Subset, float] = {}

    def kept(self, members: Subset) -> Subset:
        return self.units - members if self.contrastive else self.units & members

    def of_risk(self, risk: float) -> float:
        value = min(1.0, max(0.0, risk - self._rest if self.contrastive else 1 - risk))
        # A risk too small to show beside 1 is still no certainty.
        return min(value, math.nextafter(1.0, 0.0)) if risk > 0 and not self.contrastive else value

    def __call__(self, members: Subset) -> float:
        kept = self.kept(members)
        if kept not in self._known:
            self._remember(kept, self._rest if kept == self.units else self.risk(kept))
        return self._known[kept]

    def toggled(self, members: Subset, candidates: Sequence[int], deadline: Deadline) -> Floats:
        kept = self.kept(members)
        values = np.array([self._known.get(kept ^ {unit}, math.nan) for unit in candidates])
        unknown = np.flatnonzero(np.isnan(values)).tolist()
        if unknown:
            risks = self.risk.toggled(kept, [candidates[at] for at in unknown], deadline)
            for position, risk in zip(unknown, risks.tolist(), strict=True):
                values[position] = self._remember(kept ^ {candidates[position]}, risk)
        return values

    def contenders(
        self, members: Subset, candidates: Sequence[int], costs: Floats, deadline: Deadline
    ) -> Sequence[int]:
        sign = 1 if self.contrastive else -1
        return self.risk.contenders(self.kept(members), candidates, costs, sign, deadline)

    def bound(self, inside: Subset, optional: Subset) -> float:
        if self.monotone and not self.sampled:
            return self(inside | optional)
        if not self.bounded:
            return math.inf
        least, most = self.risk.extremes(self.kept(inside) - optional, optional)
        return self.of_risk(most if self.contrastive else least)

    def _remember(self, kept: Subset, risk: float) -> float:
        if len(self._known) * len(self.units) > _REMEMBERED_UNITS:
            self._known.clear()
        value = self._known[kept] = self.of_risk(risk)
        return value


def flags(features: Subset, size: int) -> Bools:
    marked = np.zeros(size, dtype=np.bool_)
    marked[list(features)] = True
    return marked

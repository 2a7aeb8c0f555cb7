"""What an oracle offers to the exact questions."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.floats import same
from suffice.schema.valueset import Box
from suffice.search import Subset
from suffice.search.hitting.scaling import cost_of, whole_costs
from suffice.search.oracle import ChangeOracle, Least, Shrunk


@dataclass(frozen=True, eq=False)
class Case:
    """One decision to explain."""

    row: Floats
    prediction: int
    outcome: Outcome
    """What counts as a change: any other class, or the target alone."""
    domain: Domain
    """It includes the row."""

    def changed(self, other: Floats) -> Subset:
        """The features on which another row differs."""
        differs = ~same(other, self.row)
        return frozenset(self.domain.features.of_column[differs].tolist())


class Closest(NamedTuple):
    """The best row that a search found, and what it proved of all the others."""

    row: Floats | None
    lower_bound: float
    """No row is nearer. It is the row's own distance once that is proved least, up to
    `DISTANCE_ROUNDING`; with no row, it is the limit of the search once none is proved to exist."""
    proved: bool = False
    """The search is complete, though rounding in the scores leaves `lower_bound` a little short."""


DISTANCE_ROUNDING = 1e-6
"""Distances that differ by a smaller share count as equal."""


def distance_on(distance: Distance, columns: list[int]) -> Distance:
    """The same for rows of only these columns."""
    d, at = distance, columns
    return Distance(d.row[at], d.slope[at], d.fee[at], d.gap[at], d.owner[at], d.size)


class BoxSearch(ABC):
    """Answers do not depend on what was asked before."""

    @abstractmethod
    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        """A coded row in `box` whose class meets `outcome`; None if there is none.

        Its values are ones that the columns can hold, and those of `near` where that is cheap.
        `near` need not lie in the box. Raises `TimeLimitError` or `UndecidedError`.
        """


class BoxOracle(BoxSearch):
    """Built once for a model."""

    @abstractmethod
    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        """The nearest row in `box` whose class meets `outcome`, if it is nearer than `below`.

        `distance.row` need not lie in the box. It never raises for time or rounding: it returns
        what it has, with a lower bound that holds.
        """

    def at(self, case: Case) -> RowOracle:
        """The view of one decision. An oracle overrides this to keep state between calls."""
        return RowOracle(self, case)


class RowOracle(ChangeOracle):
    """A box oracle seen from one row, with features for units."""

    recalled: int | None = None
    """How many of the latest counterexamples are worth looking through before a search."""

    def __init__(self, oracle: BoxOracle, case: Case) -> None:
        super().__init__(len(case.domain.features))
        self.oracle = oracle
        self.case = case
        self.known: dict[Subset, Floats] = {}
        """The counterexamples found so far, by the features that they change."""

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        found = self.counterexample(free, deadline)
        return None if found is None else self.case.changed(found)

    def known_conflicts(self) -> Iterable[Subset]:
        return sorted(self.known, key=len)

    def counterexample(self, free: Subset, deadline: Deadline) -> Floats | None:
        """A row that meets the outcome and differs only inside `free`."""
        for changed, row in islice(reversed(self.known.items()), self.recalled):
            if changed <= free:
                return row
        found = self.search(free, deadline)
        if found is not None:
            self.known[self.case.changed(found)] = found
        return found

    def cheaper(
        self,
        kind: str,
        costs: Floats,
        allowed: Subset,
        best: Shrunk,
        shrunk: Callable[[Subset], Shrunk],
        deadline: Deadline,
    ) -> Least | None:
        """Under constraints, this is far quicker than hitting sets, where it ends in a proof."""
        domain = self.case.domain
        if kind == "sufficient" or domain.is_product or domain.combinations:
            return None
        least = self._cheaper_change(costs, allowed, best, shrunk, deadline.share(0.5))
        proved = least is not None and least.lower_bound >= cost_of(least.best.members, costs)
        return least if proved else None

    def _cheaper_change(
        self,
        costs: Floats,
        allowed: Subset,
        best: Shrunk,
        shrunk: Callable[[Subset], Shrunk],
        deadline: Deadline,
    ) -> Least | None:
        """The nearest row, if a change of any size costs what its column does."""
        case, (whole, grain) = self.case, whole_costs(costs)
        least = sum(whole[unit] for unit in best.members)
        if least > 1 / DISTANCE_ROUNDING:  # The search could not tell such totals apart.
            return None
        box = case.domain.fixing(case.row, self.units - allowed)
        fees = np.array([min(cost, least) for cost in whole], dtype=np.float64)
        distance = Distance(case.row, np.zeros(len(fees)), fees, fees, np.arange(len(fees)))
        found = self.oracle.closest(box, case.outcome, distance, least - 0.5, deadline)
        if found.row is not None:
            self.known[case.changed(found.row)] = found.row
            best = shrunk(case.changed(found.row))
        bound = math.ceil(found.lower_bound * (1 - DISTANCE_ROUNDING / 4)) * grain
        return Least(best, min(bound, cost_of(best.members, costs)))

    def proved_example(self, free: Subset) -> Floats | None:
        """As `counterexample`, for an oracle that proves changes without naming rows. No search."""
        return None

    def widened(self, kept: Subset, deadline: Deadline) -> Box | None:
        """A maximal box around the values of a sufficient set, if the oracle has a way to it."""
        return None

    def search(self, free: Subset, deadline: Deadline) -> Floats | None:
        case = self.case
        box = case.domain.fixing(case.row, self.units - free)
        return self.oracle.find(box, case.outcome, case.row, deadline)

"""The cheapest choice of units that meets linear requirements, on HiGHS."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import highspy
import numpy as np
from numpy.typing import ArrayLike

from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.highs import quiet_highs, run_until
from suffice.search import Subset

_TOLERANCE = 1e-9
_GREATEST_COST = 1e12  # Beyond it the solver loses the small costs. Capped, its bound still holds.


class Solution(NamedTuple):
    members: Subset | None
    """None if no choice was found; with `optimal`, there is none."""
    bound: float
    """No choice that meets the requirements costs less."""
    optimal: bool


class Program:
    """A 0/1 program that gains requirements between solves."""

    def __init__(self, costs: Floats) -> None:
        self._costs = costs
        # The solver's tolerances are absolute, so the cheapest unit is made to cost 1.
        self._scale = costs[costs > 0].min() if costs.any() else 1.0
        self._capped = np.minimum(costs, self._scale * _GREATEST_COST)
        self._highs = highs = quiet_highs()
        for option in ("mip_rel_gap", "mip_abs_gap"):
            highs.setOptionValue(option, 0.0)
        highs.setOptionValue("mip_feasibility_tolerance", _TOLERANCE)
        size = len(costs)
        units = np.arange(size, dtype=np.int32)
        highs.addVars(size, np.zeros(size), np.ones(size))
        highs.changeColsCost(size, units, self._capped / self._scale)
        highs.changeColsIntegrality(size, units, np.ones(size, dtype=np.uint8))

    def require(
        self, indices: Iterable[int], coefficients: ArrayLike | None = None, at_least: float = 1.0
    ) -> None:
        """The chosen units among `indices` must add up to `at_least`; by default each counts 1."""
        units = np.fromiter(indices, dtype=np.int32)
        weights = np.ones(len(units)) if coefficients is None else np.asarray(coefficients, float)
        self._highs.addRow(at_least, highspy.kHighsInf, len(units), units, weights)

    def forbid(self, indices: Iterable[int]) -> None:
        for unit in indices:
            self._highs.changeColBounds(unit, 0.0, 0.0)

    def solve(self, deadline: Deadline) -> Solution:
        highs = self._highs
        status, info = run_until(highs, deadline), highs.getInfo()
        if status == highspy.HighsModelStatus.kInfeasible:
            return Solution(None, math.inf, optimal=True)
        members = None
        if info.primal_solution_status == highspy.kSolutionStatusFeasible:
            chosen = np.array(highs.getSolution().col_value) > 0.5
            members = frozenset(np.flatnonzero(chosen).tolist())
        if members is not None and status == highspy.HighsModelStatus.kOptimal:
            bound = cost_of(members, self._capped)
            return Solution(members, bound, optimal=bound == cost_of(members, self._costs))
        timed_out = status == highspy.HighsModelStatus.kTimeLimit
        bound = max(0.0, info.mip_dual_bound - 1e-6) * self._scale if timed_out else 0.0
        whole = bool((self._costs == np.round(self._costs)).all())
        return Solution(members, float(math.ceil(bound)) if whole else bound, optimal=False)


def cost_of(members: Iterable[int], costs: Floats) -> float:
    return math.fsum(costs[unit] for unit in members)

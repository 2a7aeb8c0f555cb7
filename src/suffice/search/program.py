"""The cheapest choice of units that meets linear requirements, on HiGHS.

The solver's tolerances would blur costs of very different sizes, so it minimises costs that are
rounded down to a few digits. If that hides anything, an exact limit on the cost asks for a cheaper
choice, until there is none.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import highspy
import numpy as np
from numpy.typing import ArrayLike

from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.highs import quiet_highs, run_until
from suffice.runtime.knapsack import Knapsack
from suffice.search import Subset
from suffice.search.costs import Total, cost_of, whole_costs

_TOLERANCE = 1e-7  # With a finer one, HiGHS can take a feasible program for infeasible.
_STEPS = 1 << 16
"""The greatest rounded cost."""
_WORK_PER_ENTRY, _WORK_PER_PIVOT, _WORK_PER_NODE = 4_000, 14_000, 300_000
"""The visits to trees' nodes that take about as long, so that a deadline can cap both alike."""

_Status = highspy.HighsModelStatus
_STOPPED = _Status.kTimeLimit, _Status.kSolutionLimit


class Solution(NamedTuple):
    members: Subset | None
    """None if no choice was found; with `optimal`, there is none."""
    bound: Total
    """No choice that meets the requirements costs less."""
    optimal: bool


class Program:
    """A 0/1 program that gains requirements between solves."""

    def __init__(self, costs: Floats, allowed: Subset) -> None:
        self._costs, self.work = costs, 0
        self._weights, self._unit = whole_costs(costs)
        self._ceiling = max([1, *self._weights])
        """Weights are cut down to this, which leaves more digits to the others."""
        self._limit_rows: range | None = None
        self._highs = highs = quiet_highs()
        for option in ("mip_rel_gap", "mip_abs_gap"):
            highs.setOptionValue(option, 0.0)
        highs.setOptionValue("mip_feasibility_tolerance", _TOLERANCE)
        self._add_whole(len(costs), 1.0)
        for unit in set(range(len(costs))) - allowed:
            highs.changeColBounds(unit, 0.0, 0.0)

    def require(
        self, indices: Iterable[int], coefficients: ArrayLike | None = None, at_least: float = 1.0
    ) -> None:
        """The chosen units among `indices` must add up to `at_least`; by default each counts 1."""
        units = np.fromiter(indices, dtype=np.int32)
        weights = np.ones(len(units)) if coefficients is None else np.asarray(coefficients, float)
        # The solver may take tiny gains for none, which would cut off choices. They come free.
        tiny = (weights > 0) & (weights < 10 * _TOLERANCE)
        at_least, units, weights = at_least - weights[tiny].sum(), units[~tiny], weights[~tiny]
        self._highs.addRow(at_least, highspy.kHighsInf, len(units), units, weights)

    def solve(self, deadline: Deadline) -> Solution:
        highs, best, bound = self._highs, None, 0
        self._limit(None)
        while best is None or bound < self._weight(best):
            step = -(-self._ceiling // _STEPS)
            rounded = [min(weight, self._ceiling) // step for weight in self._weights]
            units = np.arange(len(rounded), dtype=np.int32)
            highs.changeColsCost(len(units), units, np.array(rounded, dtype=np.float64))
            if best is not None:
                self._limit(self._weight(best) - 1)
            nodes = min(1 + deadline.work_left / _WORK_PER_NODE, highspy.kHighsIInf)
            highs.setOptionValue("mip_max_nodes", int(nodes))
            status, info = run_until(highs, deadline), highs.getInfo()
            work = _WORK_PER_ENTRY * highs.getNumNz()
            deadline.spend(work := work + _WORK_PER_PIVOT * info.simplex_iteration_count)
            self.work += work
            if status == _Status.kInfeasible:
                break
            found = self._better_than(best)
            best = best if found is None else found
            if found is None or status != _Status.kOptimal:
                if status in _STOPPED and 0 < info.mip_dual_bound < math.inf:
                    bound = max(bound, step * math.ceil(info.mip_dual_bound - 0.1))
                bound = bound if best is None else min(bound, self._weight(best))
                return Solution(best, bound * self._unit, optimal=False)
            bound = max(bound, step * sum(rounded[unit] for unit in found))
            self._ceiling = max(_STEPS, 2 * self._weight(found))
        return Solution(best, math.inf if best is None else cost_of(best, self._costs), True)

    def _better_than(self, best: Subset | None) -> Subset | None:
        """The solver's choice, if it has one and that is cheaper."""
        if self._highs.getInfo().primal_solution_status != highspy.kSolutionStatusFeasible:
            return None
        values = np.array(self._highs.getSolution().col_value[: len(self._weights)])
        chosen = frozenset(np.flatnonzero(values > 0.5).tolist())
        return chosen if best is None or self._weight(chosen) < self._weight(best) else None

    def _weight(self, members: Subset) -> int:
        return sum(self._weights[unit] for unit in members)

    def _limit(self, most: int | None) -> None:
        """Admit only choices of at most this weight. Most programs never need the rows."""
        highs = self._highs
        if most is None:
            for row in self._limit_rows or ():
                highs.changeRowBounds(row, -math.inf, math.inf)
            return
        if self._limit_rows is None:
            self._add_whole(self._knapsack.n_carries, len(self._weights))
            first = highs.getNumRow()
            for digits in self._knapsack.matrix:
                self.require(np.flatnonzero(digits), digits[digits != 0], -math.inf)
            self._limit_rows = range(first, highs.getNumRow())
        for row, limit in zip(self._limit_rows, self._knapsack.limits(most), strict=True):
            highs.changeRowBounds(row, -math.inf, limit)

    @cached_property
    def _knapsack(self) -> Knapsack:
        return Knapsack(self._weights)

    def _add_whole(self, count: int, most: float) -> None:
        added = np.arange(count, dtype=np.int32) + self._highs.getNumCol()
        self._highs.addVars(count, np.zeros(count), np.full(count, float(most)))
        self._highs.changeColsIntegrality(count, added, np.ones(count, dtype=np.uint8))

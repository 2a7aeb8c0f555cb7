"""The question as a 0/1 program on HiGHS, for when branching does not settle it."""

from typing import Any

import highspy
import numpy as np
from numpy.typing import ArrayLike

from suffice.oracles.network.problem import Problem
from suffice.oracles.network.region import Point
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.highs import quiet_highs, run_until
from suffice.search.oracle import UndecidedError

_TOLERANCE = 1e-8
_MISTRUST = 100
"""The solver is believed only to this many times what its tolerance can add up to."""
_MOST_STEPS = 10_000
"""A longer range of whole numbers is searched as real numbers, which is better conditioned."""


class MarginProgram:
    """Maximises the margin, given bounds on the hidden units.

    Each unit is scaled to a range of about 1, so that the solver's absolute tolerances mean the
    same everywhere.
    """

    def __init__(self, problem: Problem, lower: Floats, upper: Floats) -> None:
        self._problem, self._highs = problem, quiet_highs()
        for option in ("mip", "primal", "dual"):
            self._highs.setOptionValue(f"{option}_feasibility_tolerance", _TOLERANCE)
        self._highs.setOptionValue("small_matrix_value", 1e-12)
        inputs, weights = self._add_columns()
        # How far each unit moves if every variable and row before it is off by 1.
        drift, starts = np.abs(weights).sum(axis=0), problem.first_unit
        for first, last, end in zip(starts, starts[1:], starts[2:], strict=False):
            units = first + np.flatnonzero(upper[first:last] > 0)
            outputs = [
                self._add_unit(inputs, weights[:, u - first], problem.bias[u], lower[u], upper[u])
                for u in units
            ]
            inputs, outgoing = np.array(outputs, np.int64), problem.outgoing[units, : end - last]
            weights = upper[units, None] * outgoing
            drift = (drift[units - first] + np.maximum(upper, -lower)[units]) @ np.abs(outgoing)
        self._scale = float(np.abs(weights).max(initial=0.0)) or 1.0
        self._slack = _MISTRUST * _TOLERANCE * (self._scale + drift.max())
        self._margin = self._add_variables([np.inf], [False])[0]
        for goal, bias in enumerate(problem.bias[starts[-2] :]):
            row = np.append(weights[:, goal] / self._scale, -1.0)
            self._require(np.append(inputs, self._margin), row, -bias / self._scale, np.inf)
        self._highs.changeColCost(self._margin, -1.0)

    def solve(self, deadline: Deadline) -> Point | None:
        """A point of clear margin, or else of the highest; None if none is near the tolerance."""
        highs, status = self._highs, highspy.HighsModelStatus
        doubt = (self._problem.tolerance + self._slack) / self._scale
        highs.changeColBounds(self._margin, -doubt, 4 * doubt + 1e-4)
        outcome = run_until(highs, deadline)
        if outcome == status.kInfeasible:
            return None
        if outcome == status.kTimeLimit:
            raise deadline.error()
        if outcome != status.kOptimal:
            raise UndecidedError
        return self._point(np.array(highs.getSolution().col_value))

    def _add_columns(self) -> tuple[Ints, Floats]:
        """For each option, whether it is taken and how many steps along it; and their weights."""
        problem = self._problem
        width = problem.stop - problem.start
        self._counted = problem.whole & (width <= _MOST_STEPS)
        steps = np.where(self._counted, width, 1.0 * (width > 0))
        self._step = np.where(self._counted, 1.0, width)
        self._taken = self._add_variables(np.ones(len(width)), np.ones(len(width), dtype=np.bool_))
        self._along = self._add_variables(steps, self._counted)
        for first, last in zip(problem.first_option, problem.first_option[1:], strict=False):
            self._require(self._taken[first:last], np.ones(last - first), 1.0, 1.0)
        for option in np.flatnonzero(width > 0):
            pair = [self._along[option], self._taken[option]]
            self._require(pair, [1.0, -steps[option]], -np.inf, 0.0)
        offset, slope = problem.lines[::2], problem.lines[1::2]
        weights = [offset + slope * problem.start[:, None], slope * self._step[:, None]]
        return np.append(self._taken, self._along), np.vstack(weights)

    def _add_unit(
        self, inputs: Ints, weights: Floats, bias: float, lower: float, upper: float
    ) -> int:
        """A variable for the unit's output, as a share of `upper`."""
        size = max(upper, -lower)
        output = self._add_variables([1.0], [False])[0]
        variables, excess = np.append(inputs, output), np.append(-weights, upper) / size
        if lower >= 0:
            self._require(variables, excess, bias / size, bias / size)
            return int(output)
        on = self._add_variables([1.0], [True])[0]
        self._require(variables, excess, bias / size, np.inf)
        self._require([output, on], [1.0, -1.0], -np.inf, 0.0)
        variables, excess = np.append(variables, on), np.append(excess, -lower / size)
        self._require(variables, excess, -np.inf, (bias - lower) / size)
        return int(output)

    def _add_variables(self, most: Any, whole: Any) -> Ints:
        highs, count = self._highs, len(most)
        added = np.arange(count) + highs.getNumCol()
        highs.addVars(count, np.zeros(count), np.asarray(most, dtype=np.float64))
        highs.changeColsIntegrality(count, added.astype(np.int32), np.asarray(whole, np.uint8))
        return np.asarray(added)

    def _require(self, variables: ArrayLike, weights: ArrayLike, least: float, most: float) -> None:
        indices, values = np.asarray(variables, np.int32), np.asarray(weights, np.float64)
        status = self._highs.addRow(least, most, len(indices), indices, values)
        if status == highspy.HighsStatus.kError:
            raise UndecidedError

    def _point(self, values: Floats) -> Point:
        problem, taken = self._problem, values[self._taken]
        columns = zip(problem.first_option, problem.first_option[1:], strict=False)
        option = np.array([first + taken[first:last].argmax() for first, last in columns], np.int64)
        along = np.where(self._counted, np.round(values[self._along]), values[self._along])
        position = np.clip(problem.start + along * self._step, problem.start, problem.stop)
        return Point(option, position[option])

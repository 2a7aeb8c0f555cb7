"""A mixed-integer program, written term by term and solved by HiGHS.

The value of a column is a `Choice` among `Cells`, which are ranges. Where a constraint needs the
number itself, a `Quantity` is tied to the chosen cell.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import highspy
import numpy as np
from numpy.typing import ArrayLike

from suffice.checker.failures import UncheckedError
from suffice.checker.instance import WholeCosts
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.highs import quiet_highs, run_until
from suffice.runtime.knapsack import Knapsack
from suffice.schema.valueset import ValueSet

Linear: TypeAlias = dict[int, float]
"""A linear expression: a coefficient for each variable."""
ONE = 0
"""The variable that is always 1, and so carries constants."""
TOLERANCE = 1e-7
"""How far HiGHS may stray from a constraint whose terms are about 1."""
MOST_INTEGERS = 1_000
"""A variable with more integer values than this is relaxed to a real one."""

_Status = highspy.HighsModelStatus


class MixedProgram:
    """The deadline also holds while it is written, which can take long."""

    def __init__(self, deadline: Deadline, tolerance: float = TOLERANCE) -> None:
        self._deadline, self.tolerance = deadline, tolerance
        self._bounds: list[tuple[float, float]] = [(1.0, 1.0)]
        self._whole: list[bool] = [False]
        self._rows: list[Linear] = []
        self._limits: list[tuple[float, float]] = []

    def variable(self, low: float = 0.0, high: float = 1.0, *, whole: bool = False) -> int:
        self._bounds.append((low, high))
        self._whole.append(whole)
        return len(self._bounds) - 1

    def require(self, expression: Linear, low: float = -math.inf, high: float = math.inf) -> None:
        self._deadline.check()
        self._rows.append(expression)
        self._limits.append((low, high))

    def require_unless(self, expression: Linear, excuse: Linear) -> None:
        """A big-M constraint: the expression is at most 0, unless `excuse` is 1 or more."""
        ends = np.sort(
            [np.multiply(c, self._bounds[v]) for v, c in {ONE: 0.0, **expression}.items()]
        )
        least, most = ends.sum(axis=0).tolist()
        if most > 0:
            scale = max(most, -least)
            terms = [(1 / scale, expression), (-most / scale, excuse)]
            self.require(combined(terms), high=self.tolerance)

    def require_cheaper(self, taken: Sequence[Linear], costs: WholeCosts, limit: int) -> None:
        """The costs of those `taken` that are 1 sum to less than `limit`; exact, digit by digit."""
        knapsack = Knapsack([int(min(cost, limit)) for cost in costs.tolist()])
        carries = [self.variable(0.0, len(taken), whole=True) for _ in range(knapsack.n_carries)]
        terms = [*taken, *({carry: 1.0} for carry in carries)]
        limits = knapsack.limits(limit - 1)
        for digits, most in zip(knapsack.matrix.tolist(), limits.tolist(), strict=True):
            self.require(combined(zip(digits, terms, strict=True)), high=most)

    def minimise(self, objective: Linear, enough: float = -math.inf) -> Floats | None:
        """An optimal solution, or any whose objective is below `enough`; None if there is none."""
        self._deadline.check()
        solver = quiet_highs()
        options = {
            "objective_target": enough,
            "mip_rel_gap": 0.0,
            "mip_abs_gap": 0.0,
            "mip_feasibility_tolerance": self.tolerance,
            "primal_feasibility_tolerance": self.tolerance,
            "small_matrix_value": 1e-12,
        }
        for option, value in options.items():
            solver.setOptionValue(option, value)
        solver.passModel(self._model(objective))
        status = run_until(solver, self._deadline)
        if status in (_Status.kOptimal, _Status.kObjectiveTarget):
            return np.array(solver.getSolution().col_value)
        if status == _Status.kInfeasible:
            return None
        if status == _Status.kTimeLimit:
            raise self._deadline.error()
        raise UncheckedError(f"HiGHS stopped with {solver.modelStatusToString(status)!r}.")

    def _model(self, objective: Linear) -> highspy.HighsLp:
        model = highspy.HighsLp()
        model.num_col_, model.num_row_ = len(self._bounds), len(self._rows)
        model.col_cost_ = np.array([objective.get(v, 0.0) for v in range(len(self._bounds))])
        model.col_lower_, model.col_upper_ = np.array(self._bounds).T
        model.row_lower_, model.row_upper_ = np.array(self._limits).reshape(-1, 2).T
        model.integrality_ = [highspy.HighsVarType(int(whole)) for whole in self._whole]
        matrix = model.a_matrix_
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_ = np.cumsum([0, *map(len, self._rows)])
        matrix.index_ = [variable for row in self._rows for variable in row]
        matrix.value_ = [coefficient for row in self._rows for coefficient in row.values()]
        return model


class Choice:
    """Exactly one of several options, in the order encoding: "this one or an earlier one"."""

    def __init__(self, program: MixedProgram, size: int) -> None:
        self._up_to = [*(program.variable(whole=True) for _ in range(size - 1)), ONE]
        for earlier, later in zip(self._up_to, self._up_to[1:-1], strict=False):
            program.require({later: 1.0, earlier: -1.0}, low=0.0)

    def among(self, options: ArrayLike) -> Linear:
        """The expression that equals the chosen entry of `options`. For a mask, it is 1 or 0."""
        steps = -np.diff(np.asarray(options, dtype=np.float64), append=0.0)
        return {self._up_to[option]: float(steps[option]) for option in np.flatnonzero(steps)}

    def picks(self, option: int) -> Linear:
        return self.among(np.arange(len(self._up_to)) == option)

    def made(self, solution: Floats) -> int:
        return int(np.argmax(solution[self._up_to] > 0.5))


@dataclass(frozen=True, eq=False)
class Cells:
    """A value in one of a few ranges."""

    ends: Floats
    """The least and the greatest value of each; NaN for the missing value."""
    choice: Choice
    fractions: Mapping[int, Linear] = field(default_factory=dict)
    """For each cell in which the model is linear: the value's position in it, from 0 to 1."""
    flat: bool = True
    """Whether the model gives all the values of a cell the same answer."""

    def within(self, values: ValueSet) -> Linear:
        """1 if the chosen cell is in the set, else 0. The set must not divide a cell."""
        return self.choice.among(values.has_each(self.ends[:, 0]))

    def chosen(self, solution: Floats) -> Floats:
        return np.asarray(self.ends[self.choice.made(solution)])

    def half_lines(self, reach: float) -> Iterator[HalfLine]:
        finite = np.isfinite(self.ends).all(axis=1)
        for side, ends in zip((1.0, -1.0), self.ends.T, strict=True):
            for end in np.unique(ends[np.abs(ends) <= reach]).tolist():
                yield HalfLine(
                    side, end, self.choice.among(~(finite & (side * ends >= side * end)))
                )


class HalfLine(NamedTuple):
    """`side * (value - end) >= 0`, unless `outside` is 1."""

    side: float
    end: float
    outside: Linear


@dataclass(frozen=True)
class Quantity:
    """A number in a program. One that is missing, or too large for the solver, is only bounded."""

    value: Linear
    size: float
    """The sum of the magnitudes that went into it, which bounds its rounding."""
    whole: bool
    above: Linear = field(default_factory=dict)
    """At least 1 where the true number may be greater than `value`."""
    below: Linear = field(default_factory=dict)
    """At least 1 where it may be less."""

    @classmethod
    def constant(cls, value: float) -> Quantity:
        return cls({ONE: value}, abs(value), value % 1 == 0)

    @classmethod
    def of(cls, program: MixedProgram, cells: Cells, reach: float, *, whole: bool) -> Quantity:
        """The value in the chosen cell, clipped to within `reach` of 0."""
        near = np.clip(cells.ends, -reach, reach)
        known = near[~np.isnan(near)] if not np.isnan(near).all() else np.zeros(1)
        low, width = float(known.min()), float(np.ptp(known))
        value = {ONE: low}
        if width:
            steps = width if whole and width <= MOST_INTEGERS else 0.0
            position = {program.variable(0.0, steps or 1.0, whole=bool(steps)): 1 / (steps or 1.0)}
            _tie(
                program,
                position,
                cells,
                np.where(np.isnan(near), [0, 1], (near - low) / width),
                reach,
            )
            value = combined([(1.0, value), (width, position)])
        odd = ~np.isfinite(cells.ends).all(axis=1)
        above = cells.choice.among(odd | (cells.ends[:, 1] > reach))
        below = cells.choice.among(odd | (cells.ends[:, 0] < -reach))
        return cls(value, float(np.abs(known).max()), whole, above, below)

    def __add__(self, other: Quantity) -> Quantity:
        return Quantity(
            summed(self.value, other.value),
            self.size + other.size,
            self.whole and other.whole,
            summed(self.above, other.above),
            summed(self.below, other.below),
        )

    def __sub__(self, other: Quantity) -> Quantity:
        return self + other * -1.0

    def __mul__(self, factor: float) -> Quantity:
        strays = (self.above, self.below)[:: 1 if factor > 0 else -1] if factor else ()
        value, whole = combined([(factor, self.value)]), self.whole and factor % 1 == 0
        return Quantity(value, abs(factor) * self.size, whole, *strays)


def _tie(program: MixedProgram, position: Linear, cells: Cells, ends: Floats, reach: float) -> None:
    """Keep `position` between the `ends` of the chosen cell, at the cell's fraction if any."""
    tops, along = ends[:, 1].copy(), []
    for cell, fraction in cells.fractions.items():
        if np.abs(cells.ends[cell]).max() <= reach:
            tops[cell] = ends[cell, 0]
            along.append((float(np.ptp(ends[cell])), fraction))
    rest = minus(position, combined(along))
    program.require(minus(rest, cells.choice.among(ends[:, 0])), low=0.0)
    program.require(minus(rest, cells.choice.among(tops)), high=0.0)


def combined(terms: Iterable[tuple[float, Linear]]) -> Linear:
    """The sum of expressions, each times its factor."""
    total: Linear = defaultdict(float)
    for factor, expression in terms:
        for variable, coefficient in expression.items():
            total[variable] += factor * coefficient
    return {variable: coefficient for variable, coefficient in total.items() if coefficient}


def summed(*expressions: Linear) -> Linear:
    return combined((1.0, expression) for expression in expressions)


def minus(left: Linear, right: Linear) -> Linear:
    return combined([(1.0, left), (-1.0, right)])


def evaluated(expression: Linear, solution: Floats) -> float:
    return float(sum(c * solution[variable] for variable, c in expression.items()))


def cut_spans(values: ValueSet, cuts: Floats) -> list[tuple[float, float]]:
    """The spans of a set, each cut after every one of `cuts`."""
    spans: list[tuple[float, float]] = []
    for low, high in values.spans:
        inner = cuts[(low <= cuts) & (cuts < high)].tolist()
        starts = [low, *(math.nextafter(cut, math.inf) for cut in inner)]
        spans += zip(starts, [*inner, high], strict=True)
    return spans


def borders(values: ValueSet) -> list[float]:
    """The cuts that separate a set from its complement."""
    return [end for low, high in values.spans for end in (math.nextafter(low, -math.inf), high)]

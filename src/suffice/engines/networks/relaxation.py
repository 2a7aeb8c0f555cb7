"""A 0/1 program over whole rows: the nearest that may occur and at which a rival may win."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import highspy
import numpy as np

from suffice.engines.networks.options import RowOptions
from suffice.engines.networks.program import SOLVER_ERROR, NetworkProgram, OptionVariables
from suffice.engines.networks.region import MarginNetwork, Point, Problem
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.highs import run_until
from suffice.schema.derivation import Derived
from suffice.schema.distance import Distance
from suffice.schema.floats import same
from suffice.schema.formulas import (
    Affine,
    Formula,
    Junction,
    LinearTest,
    Literally,
    Membership,
    Predicate,
    Sign,
    ValueOf,
)
from suffice.schema.table import Schema
from suffice.search.oracle import UndecidedError

# JOINED
# Constraints and derived columns as rows of a 0/1 program, which cut off no row that can occur.
#
# Linear ones are exact but for rounding. A product or a ratio gets its McCormick envelope, which is
# exact where a factor is at an end of its range, so that splitting those ranges closes the gap.


_ROUNDING = 4 * float(np.finfo(np.float64).eps)
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_ALWAYS = Affine({}, 1.0)


class _Term(NamedTuple):
    """A number as it is worked out: it is within `error` of `affine`, whose weights are
    on the program's variables, and it lies from `low` to `high`."""

    affine: Affine
    low: float
    high: float
    error: float = 0.0
    whole: bool = False

    @classmethod
    def of(cls, value: float) -> _Term:
        return cls(Affine({}, value), value, value, whole=value.is_integer())

    @property
    def size(self) -> float:
        return max(-self.low, self.high)


class _NotFiniteError(Exception):
    """A formula may divide by zero or overflow."""


class Linearising:
    def __init__(
        self, program: NetworkProgram, options: RowOptions, variables: OptionVariables
    ) -> None:
        self._program, self._options, self._variables = program, options, variables
        self.leeway = int(program.add_variables([1.0], [False])[0])
        """The share of rounding and solver error by which rows may be broken. Proofs need all."""
        self.loose: dict[int, frozenset[int]] = {}
        """For each derived column that is relaxed, the columns whose ranges that comes of."""
        self._factors: set[int] = set()

    def define(self, position: int, derived: Derived) -> None:
        """Ties a column to its formula, unless that may give no finite number."""
        options, used = self._options, derived.formula.columns
        odd = frozenset(
            j for j in used if not np.isfinite(options.ends[:, options.of_column(j)]).all()
        )
        self._factors = set(odd)
        try:
            result = self._term(derived.formula)
        except _NotFiniteError:
            self._factors = self._factors or set(used)
        else:
            if not odd:
                narrow = np.finfo(derived.column.storage)
                error = result.error + float(narrow.eps) * result.size + float(narrow.tiny)
                excess = self._combined(self._value(position), "-", result._replace(error=error))
                self._at_least_zero(excess, _ALWAYS)
                self._at_least_zero(self._scaled(excess, -1.0), _ALWAYS)
        if self._factors:
            self.loose[position] = frozenset(self._factors)

    def impose(self, predicate: Predicate, on: Affine = _ALWAYS) -> None:
        """It holds wherever `on`, which is never more, is 1.

        No option may lie partly inside the values of a `Membership`.
        """
        match predicate:
            case Junction(parts, either):
                switches = self._one_of(len(parts), on) if either else [on] * len(parts)
                for part, switch in zip(parts, switches, strict=True):
                    self.impose(part, switch)
            case Membership(column, values):
                span = self._options.of_column(column)
                inside = self._variables.taken[span][values.has_each(self._options.anchor[span])]
                self._require(_sum_of(inside).plus(on, -1.0))
            case LinearTest():
                self._impose_test(predicate, on)

    def _impose_test(self, test: LinearTest, on: Affine) -> None:
        excused = Affine({}, 0.0)
        for column in test.columns:
            span = self._options.of_column(column)
            anchor, taken = self._options.anchor[span], self._variables.taken[span]
            missing = _sum_of(taken[np.isnan(anchor)])
            excused = excused.plus(missing).plus(_sum_of(taken[np.isinf(anchor)]))
            if missing.weights and not test.if_missing:
                self._require(_ALWAYS.plus(on, -1.0).plus(missing, -1.0))
        on = on.plus(excused, -1.0)
        try:
            left, right = self._term(test.left), self._term(test.right)
            if test.relation == "!=":
                below, above = self._one_of(2, on)
                self._order(left, right, below, strict=True)
                self._order(right, left, above, strict=True)
            if test.relation in ("<", "<=", "=="):
                self._order(left, right, on, strict=test.relation == "<")
            if test.relation in (">", ">=", "=="):
                self._order(right, left, on, strict=test.relation == ">")
        except _NotFiniteError:
            return

    def _order(self, less: _Term, more: _Term, on: Affine, strict: bool) -> None:
        holds = operator.lt if strict else operator.le
        if not holds(less.low, more.high):
            self._require(on.scaled(-1.0))
        elif not holds(less.high, more.low):
            lead = self._combined(more, "-", less)
            if strict and lead.whole:
                lead = self._combined(lead, "-", _Term.of(1.0))
            self._at_least_zero(lead, on)

    def _one_of(self, count: int, on: Affine) -> list[Affine]:
        switches = self._program.add_variables(np.ones(count), np.ones(count))
        self._require(_sum_of(switches).plus(on, -1.0))
        return [Affine({switch: 1.0}, 0.0) for switch in switches.tolist()]

    def _term(self, formula: Formula) -> _Term:
        match formula:
            case Literally(value):
                return _Term.of(value)
            case ValueOf(column):
                return self._value(column)
        left, right = self._term(formula.left), self._term(formula.right)
        varies = left.low < left.high or formula.sign == "/"
        if formula.sign in "*/" and right.low < right.high and varies:
            self._factors |= formula.right.columns
        result = self._combined(left, formula.sign, right)
        if formula.precision is np.float64:
            return result
        low, high, narrow = *map(formula.rounded, result[1:3]), np.finfo(formula.precision)
        if not math.isfinite(high - low):
            raise _NotFiniteError
        error = result.error + float(narrow.eps) * result.size + float(narrow.tiny)
        return result._replace(low=low, high=high, error=error)

    def _value(self, column: int) -> _Term:
        """Where the column is missing or infinite, it stands at one of its finite values."""
        options, variables = self._options, self._variables
        span = options.of_column(column)
        finite = span.start + np.flatnonzero(np.isfinite(options.anchor[span]))
        if not len(finite):
            return _Term.of(0.0)
        centre = float(options.anchor[finite[options.cost[finite].argmin()]])
        names = np.append(variables.taken[finite], variables.along[:, finite])
        weights = np.append(options.anchor[finite] - centre, variables.step[:, finite])
        affine = Affine(dict(zip(names.tolist(), weights.tolist(), strict=True)), centre)
        low, high = float(options.ends[0, finite].min()), float(options.ends[1, finite].max())
        whole = bool(options.whole[span.start]) or (low == high and low.is_integer())
        return _Term(affine, low, high, _ROUNDING * max(-low, high), whole)

    def _combined(self, left: _Term, sign: Sign, right: _Term) -> _Term:
        if sign == "/" and right.low <= 0 <= right.high:
            raise _NotFiniteError
        # Rounding is monotone, so the ends need no margin.
        corners = itertools.product((left.low, left.high), (right.low, right.high))
        low, *_, high = sorted(_OPERATIONS[sign](*corner) for corner in corners)
        if not math.isfinite(high - low):
            raise _NotFiniteError
        size = max(-low, high)
        whole = left.whole and right.whole and sign != "/" and size < 2**53
        if sign in "+-":
            affine = left.affine.plus(right.affine, 1.0 if sign == "+" else -1.0)
            error = left.error + right.error + _ROUNDING * (left.size + right.size)
            return _Term(affine, low, high, error, whole)
        if sign == "*" and left.low == left.high:
            left, right = right, left
        if right.low == right.high:
            factor = right.low if sign == "*" else 1 / right.low
            error = left.error * abs(factor) + _ROUNDING * size
            return _Term(left.affine.scaled(factor), low, high, error, whole)
        share = int(self._program.add_variables([1.0], [False])[0])
        result = _Term(Affine({share: high - low}, low), low, high, _ROUNDING * size, whole)
        self._envelope(*((left, right, result) if sign == "*" else (result, right, left)))
        return result

    def _envelope(self, one: _Term, other: _Term, product: _Term) -> None:
        """Each factor less an end of its range has a known sign, and so has their product."""
        for (side, end), (other_side, other_end) in itertools.product(
            ((1.0, one.low), (-1.0, one.high)), ((1.0, other.low), (-1.0, other.high))
        ):
            rest = self._combined(product, "-", self._scaled(other, end))
            away = self._combined(one, "-", _Term.of(end))
            rest = self._combined(rest, "-", self._scaled(away, other_end))
            self._at_least_zero(self._scaled(rest, side * other_side), _ALWAYS)

    def _scaled(self, term: _Term, factor: float) -> _Term:
        return self._combined(term, "*", _Term.of(factor))

    def _at_least_zero(self, term: _Term, on: Affine) -> None:
        affine = term.affine.plus(_ALWAYS.plus(on, -1.0), max(0.0, -term.low))
        slack = term.error + SOLVER_ERROR * sum(map(abs, affine.weights.values()))
        self._require(affine.plus(Affine({self.leeway: slack}, 0.0)))

    def _require(self, affine: Affine) -> None:
        """That it is at least zero."""
        weights = np.array(list(affine.weights.values()))
        scale = float(np.abs(weights).max(initial=0.0)) or 1.0
        self._program.require(
            list(affine.weights), weights / scale, -affine.constant / scale, np.inf
        )


def _sum_of(variables: np.ndarray) -> Affine:
    return Affine(dict.fromkeys(variables.tolist(), 1.0), 0.0)


# JOINED
# A 0/1 program over whole rows: the nearest that may occur and at which a rival may win.


_MOST_MARGIN = 1e6
_FINE_STEP, _FEW_STEPS = 7e-4, 10
"""Steps that cost less than this share of the radius are relaxed, unless they are few."""
_PLAIN_BRANCHING = {
    "mip_allow_cut_separation_at_nodes": False,
    "mip_allow_restart": False,
    "mip_detect_symmetry": False,
    "mip_find_analytic_centre": False,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_pscost_minreliable": 0,
}
"""Three times as fast on programs this small. Older releases ignore the options they lack."""


class Relaxed(NamedTuple):
    point: Point | None
    """Its positions are the values of an extended row."""
    bound: float
    """On the distance of the rows within the radius; infinite if there is none."""


class RowProgram(NetworkProgram):
    """Minimises the distance. If the radius is 0, it seeks a high margin instead."""

    def __init__(
        self,
        options: RowOptions,
        margins: MarginNetwork,
        problem: Problem,
        bounds: tuple[Floats, Floats],
        radius: float,
    ) -> None:
        super().__init__()
        for name, value in _PLAIN_BRANCHING.items():
            self._highs.setOptionValue(name, value)
        o, self._options, self._radius = options, options, radius
        # Counting very fine steps is slow, and gains little but needless changes to round off.
        fine = (o.rate * o.step > 0) & (o.rate * o.step < _FINE_STEP * radius)
        fine &= np.abs(o.reach).max(axis=0) > _FEW_STEPS * o.step
        self._variables = variables = OptionVariables(
            self, o.first_option, o.ends, o.anchor, np.where(fine, 0.0, o.step)
        )
        inputs, weights = variables.linear(o.shift, o.slope)
        curved = np.flatnonzero(o.bend.any(axis=1))
        shares = self.add_variables(np.ones(len(curved)), np.zeros(len(curved)))
        for pair in zip(shares, variables.taken[curved], strict=True):
            self.require(pair, [1.0, -1.0], -np.inf, 0.0)
        inputs, weights = np.append(inputs, shares), np.vstack([weights, o.bend[curved]])
        self._margin, self._doubt = self._add_margin(
            problem, inputs, margins.first_units(weights), *bounds
        )
        self._highs.changeColBounds(self._margin, -self._doubt, _MOST_MARGIN)
        self.rules = Linearising(self, options, variables)
        self._highs.changeColBounds(self.rules.leeway, 1.0, 1.0)
        self._highs.setOptionValue("mip_abs_gap", 0.0 if radius else 1.0)
        self._highs.setOptionValue("mip_rel_gap", SOLVER_ERROR if radius else 1.0)
        if radius:
            moves = np.append(variables.taken, variables.along).astype(np.int32)
            costs = np.append(o.cost, o.rate * np.abs(variables.step)) / radius
            self._highs.changeColsCost(len(moves), moves, costs)
            self.require(moves, costs, -np.inf, 1 + SOLVER_ERROR)
        else:
            self._highs.changeColCost(self._margin, -1.0)

    def restrict(self, schema: Schema, predicates: Sequence[Predicate], distance: Distance) -> None:
        """To rows that meet the predicates, have their derived values, and change few features."""
        derived = () if schema.derivation is None else schema.derivation.derived
        for position, each in enumerate(derived, start=len(schema.columns)):
            self.rules.define(position, each)
        for predicate in predicates:
            self.rules.impose(predicate)
        if distance.size is not None:
            self._limit_changes(distance, distance.size)

    def solve(self, deadline: Deadline) -> Relaxed:
        """If time runs out, what there is so far."""
        highs, status = self._highs, highspy.HighsModelStatus
        outcome = run_until(highs, deadline)
        if outcome == status.kInfeasible:
            return Relaxed(None, np.inf)
        if outcome not in (status.kOptimal, status.kTimeLimit):
            raise UndecidedError
        share = min(1.0, max(0.0, highs.getInfo().mip_dual_bound - SOLVER_ERROR))
        solution = highs.getSolution()
        point = (
            self._variables.point(np.array(solution.col_value)) if solution.value_valid else None
        )
        return Relaxed(point, share * self._radius)

    def solve_clearly(self, deadline: Deadline) -> Point | None:
        """After `solve`: with the same units on, a point that rounding does not put in doubt."""
        highs, switches = self._highs, np.array(self._switches, dtype=np.int32)
        signs = np.round(np.array(highs.getSolution().col_value)[switches])
        highs.changeColsBounds(len(switches), switches, signs, signs)
        highs.changeColBounds(self._margin, min(self._doubt, _MOST_MARGIN), _MOST_MARGIN)
        highs.changeColBounds(self.rules.leeway, 0.0, 0.0)
        return self.solve(deadline).point

    def _limit_changes(self, distance: Distance, size: int) -> None:
        """The row's own value must be an option to itself."""
        options, row = self._options, distance.row
        changed: Ints = self.add_variables(*np.ones((2, distance.owner.max() + 1)))
        for column in np.flatnonzero(distance.owner >= 0).tolist():
            span = options.of_column(column)
            own = same(options.anchor[span], row[column])
            either = np.append(self._variables.taken[span][own], changed[distance.owner[column]])
            self.require(either, np.ones(len(either)), 1.0, np.inf)
        self.require(changed, np.ones(len(changed)), -np.inf, size)

"""A MILP relaxation of the nearest feasible row at which a rival class wins.

To the network's encoding it adds the distance, the constraints and the derived columns. Linear
relations are exact but for rounding, which widens them so that no feasible row is cut off. A
product or a ratio gets its McCormick envelope, which tightens as `closest` splits the ranges.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import highspy
import numpy as np

from suffice.engines.constraints.intervals import Interval, combined, envelope, rounded
from suffice.engines.networks.ball import RowSegments
from suffice.engines.networks.bounds import Node
from suffice.engines.networks.problem import Problem
from suffice.engines.networks.program import SOLVER_ERROR, NetworkProgram, SegmentVariables
from suffice.engines.networks.region import Point
from suffice.models.network import Network
from suffice.runtime.arrays import Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.highs import run_until
from suffice.schema.derivation import Derived
from suffice.schema.distance import Distance
from suffice.schema.floats import same
from suffice.schema.formulas import (
    Affine,
    Constant,
    Formula,
    Junction,
    LinearTest,
    Membership,
    Predicate,
    Sign,
    ValueOf,
)
from suffice.schema.table import Schema
from suffice.search.oracle import UndecidedError

_MOST_MARGIN = 1e6
_FINE_STEP, _FEW_STEPS = 7e-4, 10
"""Integrality is dropped where a step costs under this share of the radius, and there are many."""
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
_ROUNDING = 4 * float(np.finfo(np.float64).eps)
_ALWAYS = Affine({}, 1.0)


class Relaxed(NamedTuple):
    point: Point | None
    """Its positions are the values of an extended row."""
    bound: float
    """On the distance of the rows within the radius; infinite if there is none."""


class RowProgram(NetworkProgram):
    """Minimises the distance. If the radius is 0, it seeks a high margin instead."""

    def __init__(
        self, segments: RowSegments, network: Network, problem: Problem, node: Node, radius: float
    ) -> None:
        super().__init__()
        for name, value in _PLAIN_BRANCHING.items():
            self._highs.setOptionValue(name, value)
        s, self._segments, self._radius = segments, segments, radius
        # Integer variables for very fine steps are slow, and add changes that only round off.
        fine = (s.rate * s.step > 0) & (s.rate * s.step < _FINE_STEP * radius)
        fine &= np.abs(s.reach).max(axis=0) > _FEW_STEPS * s.step
        self._variables = variables = SegmentVariables(
            self, s.first_segment, s.ends, s.anchor, np.where(fine, 0.0, s.step)
        )
        inputs, weights = variables.linear(s.shift, s.slope)
        curved = np.flatnonzero(s.band.any(axis=1))
        shares = self.add_variables(np.ones(len(curved)), np.zeros(len(curved)))
        for pair in zip(shares, variables.taken[curved], strict=True):
            self.require(pair, [1.0, -1.0], -np.inf, 0.0)
        inputs, weights = np.append(inputs, shares), np.vstack([weights, s.band[curved]])
        self._margin, self._tolerance = self._add_margin(
            network, problem, inputs, weights, s.base, node
        )
        self._highs.changeColBounds(self._margin, -self._tolerance, _MOST_MARGIN)
        self.encoder = _ConstraintEncoder(self, segments, variables)
        self._highs.changeColBounds(self.encoder.slack_share, 1.0, 1.0)
        self._highs.setOptionValue("mip_abs_gap", 0.0 if radius else 1.0)
        self._highs.setOptionValue("mip_rel_gap", SOLVER_ERROR if radius else 1.0)
        if radius:
            moves = np.append(variables.taken, variables.along).astype(np.int32)
            costs = np.append(s.cost, s.rate * np.abs(variables.step)) / radius
            self._highs.changeColsCost(len(moves), moves, costs)
            self.require(moves, costs, -np.inf, 1 + SOLVER_ERROR)
        else:
            self._highs.changeColCost(self._margin, -1.0)

    def restrict(self, schema: Schema, predicates: Sequence[Predicate], distance: Distance) -> None:
        """Adds the definitions of derived columns, the predicates and the cap on changes."""
        derived = () if schema.derivation is None else schema.derivation.derived
        for position, each in enumerate(derived, start=len(schema.columns)):
            self.encoder.define(position, each)
        for predicate in predicates:
            self.encoder.impose(predicate)
        if distance.size is not None:
            self._limit_changes(distance, distance.size)

    def solve(self, deadline: Deadline) -> Relaxed:
        """If time runs out, it returns the solver's incumbent and dual bound."""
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

    def solve_strictly(self, deadline: Deadline) -> Point | None:
        """After `solve`: with the ReLU phases fixed, a point that is feasible despite rounding."""
        highs, switches = self._highs, np.array(self._switches, dtype=np.int32)
        signs = np.round(np.array(highs.getSolution().col_value)[switches])
        highs.changeColsBounds(len(switches), switches, signs, signs)
        highs.changeColBounds(self._margin, min(self._tolerance, _MOST_MARGIN), _MOST_MARGIN)
        highs.changeColBounds(self.encoder.slack_share, 0.0, 0.0)
        return self.solve(deadline).point

    def _limit_changes(self, distance: Distance, size: int) -> None:
        """A cardinality constraint. The row's own values must be segments by themselves."""
        segments, row = self._segments, distance.row
        changed: Ints = self.add_variables(*np.ones((2, distance.owner.max() + 1)))
        for column in np.flatnonzero(distance.owner >= 0).tolist():
            span = segments.of_column(column)
            own = same(segments.anchor[span], row[column])
            either = np.append(self._variables.taken[span][own], changed[distance.owner[column]])
            self.require(either, np.ones(len(either)), 1.0, np.inf)
        self.require(changed, np.ones(len(changed)), -np.inf, size)


class _Term(NamedTuple):
    """A floating-point result: within `error` of an expression in the program's variables."""

    affine: Affine
    range: Interval
    error: float = 0.0

    @classmethod
    def of(cls, value: float) -> _Term:
        return cls(Affine({}, value), Interval.point(value))

    @property
    def varies(self) -> bool:
        return self.range.low < self.range.high

    def error_in(self, dtype: type[np.floating[Any]]) -> float:
        """Its error once it is rounded to that type."""
        narrow = np.finfo(dtype)
        return self.error + float(narrow.eps) * self.range.magnitude + float(narrow.tiny)


class _NotFiniteError(Exception):
    """A formula may divide by zero or overflow."""


class _ConstraintEncoder:
    """Writes predicates and formulas as big-M constraints over the segment variables."""

    def __init__(
        self, program: NetworkProgram, segments: RowSegments, variables: SegmentVariables
    ) -> None:
        self._program, self._segments, self._variables = program, segments, variables
        self.slack_share = int(program.add_variables([1.0], [False])[0])
        """A variable that scales each constraint's tolerance for rounding and solver error. At 1
        the program is a sound relaxation; at 0 its solutions are likelier to be feasible."""
        self.inexact: dict[int, frozenset[int]] = {}
        """For each derived column that is only relaxed, the columns to branch on to tighten it."""
        self._factors: set[int] = set()

    def define(self, position: int, derived: Derived) -> None:
        """Equates a column with its formula, unless that may be infinite or NaN."""
        segments, used = self._segments, derived.formula.columns
        odd = frozenset(
            j for j in used if not np.isfinite(segments.ends[:, segments.of_column(j)]).all()
        )
        self._factors = set(odd)
        try:
            result = self._term(derived.formula)
        except _NotFiniteError:
            self._factors = self._factors or set(used)
        else:
            if not odd:
                error = result.error_in(derived.column.storage.type)
                excess = self._combined(self._value(position), "-", result._replace(error=error))
                self._at_least_zero(excess, _ALWAYS)
                self._at_least_zero(self._scaled(excess, -1.0), _ALWAYS)
        if self._factors:
            self.inexact[position] = frozenset(self._factors)

    def impose(self, predicate: Predicate, on: Affine = _ALWAYS) -> None:
        """An indicator constraint: the predicate holds if `on`, which is at most 1, equals 1.

        No segment may lie partly inside the values of a `Membership`.
        """
        match predicate:
            case Junction(parts, either):
                switches = self._one_of(len(parts), on) if either else [on] * len(parts)
                for part, switch in zip(parts, switches, strict=True):
                    self.impose(part, switch)
            case Membership(column, values):
                span = self._segments.of_column(column)
                inside = self._variables.taken[span][values.has_each(self._segments.anchor[span])]
                self._require(_sum_of(inside).plus(on, -1.0))
            case LinearTest():
                self._impose_test(predicate, on)

    def _impose_test(self, test: LinearTest, on: Affine) -> None:
        excused = Affine({}, 0.0)
        for column in test.columns:
            span = self._segments.of_column(column)
            anchor, taken = self._segments.anchor[span], self._variables.taken[span]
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
        if not holds(less.range.low, more.range.high):
            self._require(on.scaled(-1.0))
        elif not holds(less.range.high, more.range.low):
            lead = self._combined(more, "-", less)
            if strict and lead.range.whole:
                lead = self._combined(lead, "-", _Term.of(1.0))
            self._at_least_zero(lead, on)

    def _one_of(self, count: int, on: Affine) -> list[Affine]:
        switches = self._program.add_variables(np.ones(count), np.ones(count))
        self._require(_sum_of(switches).plus(on, -1.0))
        return [Affine({switch: 1.0}, 0.0) for switch in switches.tolist()]

    def _term(self, formula: Formula) -> _Term:
        match formula:
            case Constant(value):
                return _Term.of(value)
            case ValueOf(column):
                return self._value(column)
        left, right = self._term(formula.left), self._term(formula.right)
        if right.varies and (formula.sign == "/" or (formula.sign == "*" and left.varies)):
            self._factors |= formula.right.columns
        result = self._combined(left, formula.sign, right)
        if formula.precision is np.float64:
            return result
        return _Term(
            result.affine,
            _bounded(rounded(formula, result.range)),
            result.error_in(formula.precision),
        )

    def _value(self, column: int) -> _Term:
        """Where the column is missing or infinite, the term takes one of its finite values."""
        segments, variables = self._segments, self._variables
        span = segments.of_column(column)
        finite = span.start + np.flatnonzero(np.isfinite(segments.anchor[span]))
        if not len(finite):
            return _Term.of(0.0)
        centre = float(segments.anchor[finite[segments.cost[finite].argmin()]])
        names = np.append(variables.taken[finite], variables.along[:, finite])
        weights = np.append(segments.anchor[finite] - centre, variables.step[:, finite])
        affine = Affine(dict(zip(names.tolist(), weights.tolist(), strict=True)), centre)
        low, high = float(segments.ends[0, finite].min()), float(segments.ends[1, finite].max())
        whole = bool(segments.whole[span.start]) or (low == high and low.is_integer())
        values = Interval(low, high, whole=whole)
        return _Term(affine, values, _ROUNDING * values.magnitude)

    def _combined(self, left: _Term, sign: Sign, right: _Term) -> _Term:
        if sign == "/" and right.range.has_zero:
            raise _NotFiniteError
        values = _bounded(combined(left.range, sign, right.range))
        size = values.magnitude
        values = values._replace(whole=values.whole and size < 2**53)
        if sign in "+-":
            affine = left.affine.plus(right.affine, 1.0 if sign == "+" else -1.0)
            sizes = left.range.magnitude + right.range.magnitude
            return _Term(affine, values, left.error + right.error + _ROUNDING * sizes)
        if sign == "*" and not left.varies:
            left, right = right, left
        if not right.varies:
            factor = right.range.low if sign == "*" else 1 / right.range.low
            error = left.error * abs(factor) + _ROUNDING * size
            return _Term(left.affine.scaled(factor), values, error)
        share = int(self._program.add_variables([1.0], [False])[0])
        affine = Affine({share: values.high - values.low}, values.low)
        result = _Term(affine, values, _ROUNDING * size)
        self._multiply(*((left, right, result) if sign == "*" else (result, right, left)))
        return result

    def _multiply(self, x: _Term, y: _Term, product: _Term) -> None:
        for sign, a, b in envelope(x.range, y.range):
            # (x - a) (y - b) = product - a y - b (x - a)
            rest = self._combined(product, "-", self._scaled(y, a))
            rest = self._combined(rest, "-", self._scaled(self._combined(x, "-", _Term.of(a)), b))
            self._at_least_zero(self._scaled(rest, float(sign)), _ALWAYS)

    def _scaled(self, term: _Term, factor: float) -> _Term:
        return self._combined(term, "*", _Term.of(factor))

    def _at_least_zero(self, term: _Term, on: Affine) -> None:
        affine = term.affine.plus(_ALWAYS.plus(on, -1.0), max(0.0, -term.range.low))
        slack = term.error + SOLVER_ERROR * sum(map(abs, affine.weights.values()))
        self._require(affine.plus(Affine({self.slack_share: slack}, 0.0)))

    def _require(self, affine: Affine) -> None:
        """Adds `affine >= 0`, scaled to coefficients of at most 1."""
        weights = np.array(list(affine.weights.values()))
        scale = float(np.abs(weights).max(initial=0.0)) or 1.0
        self._program.require(
            list(affine.weights), weights / scale, -affine.constant / scale, np.inf
        )


def _bounded(values: Interval) -> Interval:
    if not math.isfinite(values.high - values.low):
        raise _NotFiniteError
    return values


def _sum_of(variables: np.ndarray) -> Affine:
    return Affine(dict.fromkeys(variables.tolist(), 1.0), 0.0)

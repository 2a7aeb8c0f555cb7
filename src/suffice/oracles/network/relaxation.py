"""A 0/1 program over whole rows: the nearest that may occur and at which a rival may win."""

from collections.abc import Sequence
from typing import NamedTuple

import highspy
import numpy as np

from suffice.oracles.network.linearising import Linearising
from suffice.oracles.network.options import RowOptions
from suffice.oracles.network.problem import MarginNetwork, Problem
from suffice.oracles.network.program import SOLVER_ERROR, NetworkProgram, OptionVariables
from suffice.oracles.network.region import Point
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.highs import run_until
from suffice.schema.distance import Distance
from suffice.schema.floats import same
from suffice.schema.formulas import Predicate
from suffice.schema.table import Schema
from suffice.search.oracle import UndecidedError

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

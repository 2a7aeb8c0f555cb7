"""Proves a minimum for a monotone value function, with linear cuts on a 0/1 program.

Supermodular: along any order, the gains of a set's units add up to at least its own gain.
Submodular: the inequalities of Nemhauser and Wolsey (1981).
Any monotone function: every reason has a unit outside each set that fails.
"""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.costs import Total, as_written, whole_costs
from suffice.search.exact import ImplicitHittingSets
from suffice.search.program import Program
from suffice.search.valued.objective import NOISE, Goal, Objective, merit
from suffice.search.valued.subsets import Cheapest

_STEPS = 1 << 16


class Cut(NamedTuple):
    """Every set has a value of at most `base` plus the `gains` of its units."""

    base: float
    units: Sequence[int]
    gains: Floats

    def least_cost(self, aim: float, costs: Floats) -> Total:
        """A lower bound on what reaching `aim` costs, by the fractional knapsack."""
        own_costs, lacking = costs[list(self.units)], aim - self.base - 10 * NOISE
        spent, (_, grain) = Fraction(), whole_costs(own_costs)
        for position in np.argsort(-self.gains / np.maximum(own_costs, 1e-100)).tolist():
            if lacking <= 0 or self.gains[position] <= 0:
                break
            share = min(1.0, lacking / self.gains[position]) * (1 - 1e-9)  # Gains are rounded.
            spent += as_written(own_costs[position]) * Fraction(share)
            lacking -= self.gains[position]
        return math.ceil(spent / grain) * grain


def cuts_at(
    objective: Objective, members: Subset, order: Sequence[int], deadline: Deadline
) -> Iterator[Cut]:
    """Cuts over the units of `order`, the most useful first, that are tight at `members`."""
    inside = [unit for unit in order if unit in members]
    outside = [unit for unit in order if unit not in members]
    if objective.shape == "supermodular":
        chain, values = inside + outside, []
        for size in range(len(chain) + 1):
            deadline.check()
            values.append(objective(frozenset(chain[:size])))
        yield Cut(values[0], chain, np.diff(values))
    elif objective.shape == "submodular":
        for kept, basis in ((frozenset(order), members), (members, frozenset[int]())):
            losses = objective(kept) - objective.toggled(kept, inside, deadline)
            gains = objective.toggled(basis, outside, deadline) - objective(basis)
            base = objective(members) - float(losses.sum())
            yield Cut(base, inside + outside, np.concatenate([losses, gains]))


def cheapest_by_cuts(
    goal: Goal, best: Subset, order: Sequence[int], deadline: Deadline, trust_shape: bool
) -> Cheapest:
    """Improves on the reason `best`. `trust_shape` lets the objective's values make cuts."""
    proof = _ByCuts(goal, best, order, deadline, trust_shape and goal.objective.shape != "monotone")
    bound = proof.lower_bound(start=best)
    return Cheapest(proof.best, min(bound, proof.doubt))


class _ByCuts(ImplicitHittingSets):
    """A dual set is the complement of a set that fails. If `linear`, every set also gives cuts."""

    def __init__(
        self, goal: Goal, best: Subset, order: Sequence[int], deadline: Deadline, linear: bool
    ) -> None:
        super().__init__(goal.costs, goal.allowed, best, deadline)
        self._goal, self._order, self._linear = goal, order, linear
        self.doubt: Total = math.inf
        """The least cost of a set on which there is no verdict."""

    def examine(self, members: Subset) -> bool:
        goal, order, deadline = self._goal, self._order, self.deadline
        for cut in cuts_at(goal.objective, members, order, deadline) if self._linear else ():
            _require(self.program, cut, goal.aim)
        verdict = goal.holds(members, deadline)
        if verdict:
            self.best = min(self.best, members, key=self.cost)
        elif verdict is None:
            self.doubt = min(self.doubt, self.cost(members))
            signs = [-1.0 if unit in members else 1.0 for unit in order]
            self.program.require(order, signs, at_least=1.0 - len(members))
        else:
            failing = members if self._linear else _widened(goal, members, order, deadline)
            self.learn(self.allowed - failing)
        return verdict is not None and not self._linear  # A repair heeds only the dual sets.

    def repaired(self, members: Subset) -> Subset | None:
        """With one unit added or exchanged, and cheaper than the best."""
        limit = self.cost(self.best)
        for rest in (members, *(members - {unit} for unit in sorted(members))):
            options = self.allowed.intersection(*filter(rest.isdisjoint, self.dual_sets))
            for unit in sorted(options - members):
                if self.cost(rest | {unit}) < limit:
                    return rest | {unit}
        return None


def _require(program: Program, cut: Cut, aim: float) -> None:
    lacking = aim - cut.base - 10 * NOISE
    if lacking > 0:
        # Rounded up to whole steps, so that no tolerance of the solver can cut off a reason.
        shares = np.ceil(np.clip(cut.gains / lacking, 0.0, 1.0) * _STEPS)
        program.require(cut.units, shares, at_least=_STEPS)


def _widened(goal: Goal, failing: Subset, order: Sequence[int], deadline: Deadline) -> Subset:
    """A larger set that fails too: the fewer units lie outside it, the stronger its cut."""
    objective, wider = goal.objective, failing
    outside = [unit for unit in order if unit not in failing]
    gains = objective.toggled(failing, outside, deadline) - objective(failing)
    for position in np.argsort(merit(gains, goal.costs[outside], adding=True), kind="stable"):
        deadline.check()
        if objective(wider | {outside[position]}) < goal.failing_below:
            wider |= {outside[position]}
    return wider if goal.holds(wider, deadline) is False else failing

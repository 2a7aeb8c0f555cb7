"""Proves a minimum for a monotone value function, with linear cuts on a 0/1 program.

Supermodular: along any order, the gains of a set's units add up to at least its own gain.
Submodular: the inequalities of Nemhauser and Wolsey (1981).
Any monotone function: every reason has a unit outside each set that fails.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.program import Program, cost_of
from suffice.search.valued.objective import NOISE, Goal, Objective, merit
from suffice.search.valued.subsets import Cheapest

_STEPS = 1 << 16


class Cut(NamedTuple):
    """Every set has a value of at most `base` plus the `gains` of its units."""

    base: float
    units: Sequence[int]
    gains: Floats

    def least_cost(self, aim: float, costs: Floats) -> float:
        """A lower bound on what reaching `aim` costs, found by buying units in fractions."""
        prices, lacking, spent = costs[list(self.units)], aim - self.base - 10 * NOISE, 0.0
        for position in np.argsort(-self.gains / np.maximum(prices, 1e-100)).tolist():
            if lacking <= 0 or self.gains[position] <= 0:
                break
            spent += prices[position] * min(1.0, lacking / self.gains[position])
            lacking -= self.gains[position]
        spent *= 1 - 1e-9
        return float(math.ceil(spent) if (prices == np.round(prices)).all() else spent)


def cuts_at(
    objective: Objective, members: Subset, order: Sequence[int], deadline: Deadline
) -> Iterator[Cut]:
    """Cuts over the units of `order`, the most useful first, that are tight at `members`."""
    inside = [unit for unit in order if unit in members]
    outside = [unit for unit in order if unit not in members]
    nothing: Subset = frozenset()
    if objective.shape == "supermodular":
        chain, values = inside + outside, []
        for size in range(len(chain) + 1):
            deadline.check()
            values.append(objective(frozenset(chain[:size])))
        yield Cut(values[0], chain, np.diff(values))
    elif objective.shape == "submodular":
        for kept, basis in ((frozenset(order), members), (members, nothing)):
            losses = objective(kept) - objective.toggled(kept, inside, deadline)
            gains = objective.toggled(basis, outside, deadline) - objective(basis)
            base = objective(members) - float(losses.sum())
            yield Cut(base, inside + outside, np.concatenate([losses, gains]))


def cheapest_by_cuts(
    goal: Goal, best: Subset, order: Sequence[int], deadline: Deadline, trust_shape: bool
) -> Cheapest:
    """Improves on the reason `best`. `trust_shape` lets the objective's values make cuts."""
    proof = _Proof(goal, best, order, deadline, trust_shape and goal.objective.shape != "monotone")
    with Progress("Proving the minimum") as progress, suppress(TimeLimitError):
        members: Subset | None = best
        while members is not None:
            proof.examine(members)
            members = proof.proposal(members)
            progress.advance()
    return Cheapest(proof.best, min(proof.bound, proof.doubt, cost_of(proof.best, goal.costs)))


class _Proof:
    def __init__(
        self, goal: Goal, best: Subset, order: Sequence[int], deadline: Deadline, linear: bool
    ) -> None:
        self._goal, self._order, self._deadline, self._linear = goal, order, deadline, linear
        self._program = Program(goal.costs)
        self._program.forbid(set(range(len(goal.costs))) - goal.allowed)
        self._obstacles: list[Subset] = []
        self._next_solve = 0
        self.best, self.bound = best, 0.0
        self.doubt = math.inf
        """The least cost of a set on which there is no verdict."""

    def examine(self, members: Subset) -> None:
        goal, order, deadline = self._goal, self._order, self._deadline
        for cut in cuts_at(goal.objective, members, order, deadline) if self._linear else ():
            _require(self._program, cut, goal.aim)
        verdict = goal.holds(members, deadline)
        if verdict:
            self.best = min(self.best, members, key=lambda found: cost_of(found, goal.costs))
        elif verdict is None:
            self.doubt = min(self.doubt, cost_of(members, goal.costs))
            signs = [-1.0 if unit in members else 1.0 for unit in order]
            self._program.require(order, signs, at_least=1.0 - len(members))
            self._next_solve = 0
        else:
            failing = members if self._linear else _widened(goal, members, order, deadline)
            self._obstacles.append(goal.allowed - failing)
            self._program.require(self._obstacles[-1])

    def proposal(self, last: Subset) -> Subset | None:
        """A set cheaper than the best that meets every cut; None if there is no such set."""
        limit = cost_of(self.best, self._goal.costs)
        if self.bound >= limit:
            return None
        self._deadline.check()
        # Solving costs far more than finding an obstacle, so it is done ever more rarely.
        if not self._linear and len(self._obstacles) < self._next_solve:
            near = _swapped(last, self._obstacles, self._goal, limit)
            if near is not None:
                return near
        self._next_solve = 2 * len(self._obstacles)
        solution = self._program.solve(self._deadline)
        self.bound = max(self.bound, solution.bound)
        return solution.members if self.bound < limit else None


def _swapped(members: Subset, obstacles: list[Subset], goal: Goal, limit: float) -> Subset | None:
    """With one unit added or exchanged, a set below the limit that meets every obstacle."""
    for rest in (members, *(members - {unit} for unit in sorted(members))):
        options = goal.allowed.intersection(*filter(rest.isdisjoint, obstacles))
        for unit in sorted(options - members):
            if cost_of(rest | {unit}, goal.costs) < limit:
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

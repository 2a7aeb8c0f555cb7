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

_LEAST_COEFFICIENT = 1e-7  # The solver takes smaller ones for zero, which would cut off reasons.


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
    program, bound, doubt = Program(goal.costs), 0.0, math.inf
    program.forbid(set(range(len(goal.costs))) - goal.allowed)
    members: Subset | None = best
    with Progress("Proving the minimum") as progress, suppress(TimeLimitError):
        while members is not None and bound < cost_of(best, goal.costs):
            cuts = list(cuts_at(goal.objective, members, order, deadline)) if trust_shape else []
            for cut in cuts:
                _require(program, cut, goal.aim)
            verdict = goal.holds(members, deadline)
            if verdict:
                best = min(best, members, key=lambda found: cost_of(found, goal.costs))
            elif verdict is None:
                doubt = min(doubt, cost_of(members, goal.costs))
                signs = [-1.0 if unit in members else 1.0 for unit in order]
                program.require(order, signs, at_least=1.0 - len(members))
            else:
                failing = members if cuts else _widened(goal, members, order, deadline)
                program.require(goal.allowed - failing)
            if bound < cost_of(best, goal.costs):
                deadline.check()
                solution = program.solve(deadline)
                members, bound = solution.members, max(bound, solution.bound)
            progress.advance()
    return Cheapest(best, min(bound, doubt, cost_of(best, goal.costs)))


def _require(program: Program, cut: Cut, aim: float) -> None:
    lacking = aim - cut.base - 10 * NOISE
    if lacking > 0:
        shares = np.clip(cut.gains / lacking, _LEAST_COEFFICIENT, 1.0)
        program.require(cut.units, shares, at_least=1 - 1e-9)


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

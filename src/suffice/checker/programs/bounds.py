"""Checks a lower bound on the cost of a reason, by constraint generation.

A program proposes a set that costs less than the bound. If that is no reason, it yields cuts that
every reason satisfies, as in an implicit hitting set search. An infeasible program is the proof.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from suffice.checker.instance import Members, WholeCosts
from suffice.checker.programs.program import MixedProgram
from suffice.runtime.deadline import Deadline

_STEPS = 1 << 16


class Inequality(NamedTuple):
    """A cut: in every reason, the gains of the members add up to at least `needed`."""

    gains: dict[int, float]
    needed: float

    @classmethod
    def one_of(cls, units: Iterable[int]) -> Inequality:
        return cls(dict.fromkeys(units, 1.0), 1.0)


def cheaper_reason(
    costs: WholeCosts,
    allowed: Members,
    limit: int,
    violated_cuts: Callable[[Members], list[Inequality]],
    deadline: Deadline,
    known: Iterable[Inequality] = (),
) -> Members | None:
    """A reason that costs less than `limit`. A set is a reason if it violates no cut."""
    program = MixedProgram(deadline)
    taken = [program.variable(0.0, unit in allowed, whole=True) for unit in range(len(costs))]
    program.require_cheaper([{variable: 1.0} for variable in taken], costs, limit)
    # The objective only steers. The proof is that the program has no solution.
    capped = [min(cost, limit) for cost in costs.tolist()]
    most = max([1, *capped])
    objective = {variable: cost / most for variable, cost in zip(taken, capped, strict=True)}
    cuts = list(known)
    while True:
        for gains, needed in cuts:
            if needed > 0:
                shares = {taken[unit]: _steps(gain / needed) for unit, gain in gains.items()}
                program.require(shares, low=1.0)
        solution = program.minimise(objective)
        if solution is None:
            return None
        members = frozenset(np.flatnonzero(solution[taken] > 0.5).tolist())
        cuts = violated_cuts(members)
        if not cuts:
            return members


def _steps(share: float) -> float:
    """Rounded up to whole steps, so that no tolerance of the solver can cut off a reason."""
    return math.ceil(min(max(share, 0.0), 1.0) * _STEPS) / _STEPS

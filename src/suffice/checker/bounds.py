"""Checks a lower bound: try the cheapest set that is not yet ruled out, until none is cheap."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from suffice.checker.finder import Members
from suffice.checker.program import ONE, Program
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline


class Cut(NamedTuple):
    """In every reason, the gains of the members add up to `needed`."""

    gains: dict[int, float]
    needed: float

    @classmethod
    def one_of(cls, units: Iterable[int]) -> Cut:
        return cls(dict.fromkeys(units, 1.0), 1.0)


def cheaper_reason(
    costs: Floats,
    allowed: Members,
    limit: float,
    objections: Callable[[Members], list[Cut]],
    deadline: Deadline,
    known: Iterable[Cut] = (),
) -> Members | None:
    """A reason that costs less than `limit`. A set is a reason if it has no `objections`."""
    program = Program()
    taken = [program.variable(0.0, unit in allowed, whole=True) for unit in range(len(costs))]
    objective = dict(zip(taken, (costs / (costs.max(initial=0.0) or 1.0)).tolist(), strict=True))
    cuts = list(known)
    while True:
        for gains, needed in cuts:
            program.require(
                {ONE: -needed, **{taken[u]: gain for u, gain in gains.items()}}, low=0.0
            )
        solution = program.minimise(objective, deadline)
        if solution is None:
            return None
        members = frozenset(np.flatnonzero(solution[taken] > 0.5).tolist())
        if costs[list(members)].sum() >= limit:
            return None
        cuts = objections(members)
        if not cuts:
            return members

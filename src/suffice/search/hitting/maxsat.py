"""Preferred sets by weighted MaxSAT, for families whose ZDD is too large.

The encoding is that of Bounia et al., "Impact of Weight Functions on Preferred Abductive
Explanations for Decision Trees": the chosen units hit every set, and each is the only hit of one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import run_aside
from suffice.search import Subset

if TYPE_CHECKING:
    from pysat.examples.rc2 import RC2

Variables: TypeAlias = Mapping[int, int]
"""The variable that says whether each unit is chosen."""


class WeightedFormula:
    """Hard clauses, and a gain for each variable that is true."""

    def __init__(self) -> None:
        self.hard: list[list[int]] = []
        self.gains: dict[int, int] = {}
        self._top = 0

    def variable(self) -> int:
        self._top += 1
        return self._top

    def minimal_hitting_set(self, sets: Sequence[Subset]) -> Variables:
        """Variables that spell a minimal hitting set of `sets`."""
        chosen = {unit: self.variable() for unit in sorted(frozenset().union(*sets))}
        needed = {variable: [-variable] for variable in chosen.values()}
        for members in sets:
            variables = [chosen[unit] for unit in sorted(members)]
            self.hard.append(variables)
            for variable in variables:
                only_hit = self.variable()
                needed[variable].append(only_hit)
                self.hard += ([-only_hit, -other] for other in variables if other != variable)
        self.hard += needed.values()
        return chosen

    def one_of(self, sets: Sequence[Subset]) -> Variables:
        """Variables that spell one of `sets`."""
        chosen = {unit: self.variable() for unit in sorted(frozenset().union(*sets))}
        picks = [self.variable() for _ in sets]
        self.hard.append(picks)
        for pick, members in zip(picks, sets, strict=True):
            self.hard += ([-pick, v if unit in members else -v] for unit, v in chosen.items())
        return chosen

    def optima(self, groups: Sequence[Variables], deadline: Deadline) -> Iterator[list[Subset]]:
        """What each group of variables spells, in every solution of the greatest gain.

        No solution may spell a superset of another. Raises `TimeLimitError` at the deadline.
        """
        from pysat.examples.rc2 import RC2, RC2Stratified
        from pysat.formula import WCNF

        formula = WCNF()
        formula.extend(self.hard)
        for variable, gain in self.gains.items():
            if gain:
                formula.append([variable if gain > 0 else -variable], weight=abs(gain))
        engine = RC2Stratified if len(set(formula.wght)) > 1 else RC2
        solver = engine(formula, solver="g4", adapt=True, minz=True)
        with solver:
            least_loss = None
            while (model := _solved(solver, deadline)) is not None:
                least_loss = solver.cost if least_loss is None else least_loss
                if solver.cost > least_loss:
                    return
                true = {v for group in groups for v in group.values() if model[v - 1] > 0}
                yield [frozenset(u for u, v in group.items() if v in true) for group in groups]
                solver.add_clause([-variable for variable in sorted(true)])


def _solved(solver: RC2, deadline: Deadline) -> list[int] | None:
    deadline.check()
    solve: Callable[[], list[int] | None] = partial(solver.compute, expect_interrupt=True)
    return run_aside(solve, solver.interrupt, deadline.check)

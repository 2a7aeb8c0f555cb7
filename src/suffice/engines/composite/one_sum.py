"""Hands a composite to the tree engine, if it is a monotone function of a single sum of trees.

That is so of a product of boosters with log links. The tree engine needs cuts on the sum, but
rounding leaves each in doubt. So it gets the *lenient* cuts, which no wanted row fails: what it
proves of those holds of the model. A row that it finds is checked, and if the model rejects it, the
composite's own search answers instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from suffice.engines.base import Case, Closest, RowOracle
from suffice.engines.composite.formula import level_of_sum
from suffice.engines.composite.oracle import CompositeOracle
from suffice.engines.composite.scene import Space
from suffice.engines.trees.oracle import EnsembleOracle
from suffice.errors import TimeLimitError
from suffice.models.composite import Composite
from suffice.models.outcome import Outcome
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.schema.distance import Distance
from suffice.schema.valueset import Box
from suffice.search import Subset
from suffice.search.oracle import Least, Shrunk, UndecidedError


def is_one_sum(space: Space) -> bool:
    if space.form.layers or space.form.cuts is None:
        return False
    formula = space.goals.greatest(np.ones(1)).formula
    return len(formula.mix) == 1 and bool((np.diff(formula.first_part) <= 1).all())


def _summed(space: Space) -> Trees:
    """The sum as an ensemble, with the sign that makes the score rise with it, and no base."""
    goal, (sizes, errors) = space.goals.greatest(np.ones(1)), space.pool.fixed
    side, _ = level_of_sum(goal.formula, goal.ranges(sizes, errors), sizes)
    trees = space.pool.weighted(side * goal.formula.mix[0])
    return replace(trees, vote_at=lambda cuts: trees.vote._replace(cuts=cuts))


def _kept(form: Composite) -> Recent[Trees]:
    return Recent(1)


class _Cut(NamedTuple):
    """The sum with cuts of its own, and the outcome that stands for the composite's."""

    oracle: EnsembleOracle
    outcome: Outcome

    def at(self, case: Case) -> RowOracle | None:
        """None if the row itself lies among those that may have the outcome."""
        (label,) = self.oracle.trees.predict(case.row[None]).tolist()
        if self.outcome.met(label):
            return None
        return self.oracle.at(replace(case, prediction=label, outcome=self.outcome))


class OneSumOracle(CompositeOracle):
    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._cuts: dict[tuple[Outcome, bool], _Cut | None] = {}

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        if (cut := self.cut(outcome)) is not None:
            row = cut.oracle.find(box, cut.outcome, near, deadline)
            if row is None or self.accepts([row], outcome):
                return row
        return super().find(box, outcome, near, deadline)

    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        if (cut := self.cut(outcome)) is not None:
            found = cut.oracle.closest(box, cut.outcome, distance, below, deadline)
            if found.row is None or self.accepts([found.row], outcome):
                return found
        return super().closest(box, outcome, distance, below, deadline)

    def at(self, case: Case) -> RowOracle:
        cut = self.cut(case.outcome)
        lenient = None if cut is None else cut.at(case)
        return super().at(case) if lenient is None else _OneSumRow(self, case, lenient)

    def accepts(self, rows: Iterable[Floats], outcome: Outcome) -> bool:
        table = np.array(list(rows)).reshape(-1, self.form.n_columns)
        return bool(outcome.met(self.form.predict(table)).all())

    def cut(self, outcome: Outcome, *, strict: bool = False) -> _Cut | None:
        """If `strict`, no row passes the cuts unless it is wanted. None if rounding merges them."""
        if (outcome, strict) not in self._cuts:
            self._cuts[outcome, strict] = self._placed(outcome, strict)
        return self._cuts[outcome, strict]

    def _placed(self, outcome: Outcome, strict: bool) -> _Cut | None:
        form, space, (sizes, errors) = self.form, self.space, self.space.pool.fixed
        wanted = outcome.met(np.arange(form.n_classes))[:: 1 if form.rising else -1]
        cuts = []
        for number in np.flatnonzero(np.diff(wanted)).tolist():
            side = 1 if wanted[number + 1] != strict else -1
            goal = space.goals.past_cuts([(number, side)])
            level = level_of_sum(goal.formula, goal.ranges(sizes, errors), sizes)[1]
            cuts.append(np.nextafter(level, -np.inf) if side > 0 else -level)
        if not cuts or not np.isfinite(cuts).all() or (np.diff(cuts) <= 0).any():
            return None
        summed = form.shared(_kept).get(None, lambda: _summed(space))
        trees = cast(Trees, summed.recut(np.array(cuts), form.black_box))
        return _Cut(EnsembleOracle(trees, space.schema, space.rows), Outcome(1, bool(wanted[0])))


class _OneSumRow(RowOracle):
    def __init__(self, oracle: OneSumOracle, case: Case, lenient: RowOracle) -> None:
        super().__init__(oracle, case)
        self._whole, self._lenient = oracle, lenient
        self.recalled = lenient.recalled

    def search(self, free: Subset, deadline: Deadline) -> Floats | None:
        row = self._lenient.search(free, deadline)
        if row is None or self._whole.accepts([row], self.case.outcome):
            return row
        return self._exact.search(free, deadline)

    def removal_order(self) -> Sequence[int]:
        return self._lenient.removal_order()

    def shrink(self, kept: Subset, order: Sequence[int] | None, deadline: Deadline) -> Shrunk:
        self._lenient.known.clear()
        shrunk, found = self._lenient.shrink(kept, order, deadline), self._lenient.known
        if not self._whole.accepts(found.values(), self.case.outcome):
            shrunk, found = self._exact.shrink(kept, order, deadline), self._exact.known
        self.known |= found
        return shrunk

    def cheaper(
        self,
        kind: str,
        costs: Floats,
        allowed: Subset,
        best: Shrunk,
        shrunk: Callable[[Subset], Shrunk],
        deadline: Deadline,
    ) -> Least | None:
        """Under the strict cuts no reason costs more, so their lower bound holds."""
        if kind != "sufficient":
            return self._cheaper_change(costs, allowed, best, shrunk, deadline)
        cut = self._whole.cut(self.case.outcome, strict=True)
        strict = None if cut is None else cut.at(self.case)
        if strict is None:
            return None
        least = strict.cheaper(kind, costs, allowed, best, shrunk, deadline)
        with suppress(TimeLimitError, UndecidedError):
            if least and self.change(self.units - least.best.members, deadline.overtime) is None:
                return least
        return None

    def widened(self, kept: Subset, deadline: Deadline) -> Box | None:
        with suppress(TimeLimitError):
            if self._lenient.search(self.units - kept, deadline) is None:
                return self._lenient.widened(kept, deadline)
        return None

    @cached_property
    def _exact(self) -> RowOracle:
        return CompositeOracle.at(self._whole, self.case)

"""The claims of a notice about its contributions: their values, their direction and their order."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from suffice.checker.claims.verdict import Obligation
from suffice.checker.failures import RefutedError
from suffice.checker.probabilities.experiments import Experiment
from suffice.checker.shapley.games import Values
from suffice.checker.shapley.notices import MeanScore
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.questions.reasons.answer import Reason
from suffice.questions.score import Score

_ROUNDING = 1e-4
"""Of a typical score. The scale is measured from the model's own outputs, which may be float32."""


class ContributionClaims:
    def __init__(self, reason: Reason, query: Query[Context], experiment: Experiment[Any]) -> None:
        assert reason.contributions is not None
        assert reason.reference is not None
        self._reason, self._query, self._reference = reason, query, reason.reference
        self._amounts = {name: reason.contributions[name] for name in reason.ranked}
        self._score = MeanScore(query, experiment, reason.reference.scale)

    def obligations(self) -> Iterator[Obligation]:
        yield Obligation("contributions", self._contributions)
        if self._reason.question.method != "minimum":
            yield Obligation("pushes", self._pushes)

    def _contributions(self) -> str:
        reference, found, names = self._reference, self._found, self._query.units.names
        score = Score.of_row(self._query.context, None, self._query.prediction)
        if reference.of != (None if reference.scale == "decision" else score.of):
            raise RefutedError("They are said to be parts of another class's score.")
        if not abs(reference.own - self._score.own) <= self._rounding:
            raise RefutedError(f"The row's {reference.scale} is {self._score.own:.6g}.")
        errors = reference.mean_error + found.origin_error
        if not abs(reference.mean - found.origin) <= errors + self._rounding:
            raise RefutedError(f"The mean {reference.scale} is {found.origin:.6g}.")
        for name, amount in self._amounts.items():
            if not abs(amount - (true := found.shapley[names.index(name)])) <= self._tolerance:
                raise RefutedError(f"That of {name!r} is {true:.6g}, not {amount:.6g}.")
        how = f"Fresh samples agree to within {found.error:.2g}" if found.error else "Recomputed"
        return f"{how}: they are Shapley values of the {reference.scale}."

    def _pushes(self) -> str:
        """By the checker's own values: a wide quoted error excuses no favourable reason."""
        sign, names, reference = self._direction(), self._query.units.names, self._reference
        true = dict(zip(names, (sign * self._found.shapley).tolist(), strict=True))
        pushes = [sign * amount for amount in self._amounts.values()]
        for name, push in zip(self._amounts, pushes, strict=True):
            if not push > 0 or true[name] < -self._found.error - self._rounding:
                raise RefutedError(f"{name!r} does not push towards the decision.")
        if pushes != sorted(pushes, reverse=True):
            raise RefutedError("They are not in the order of their contributions.")
        doubt = self._tolerance + (0 if pushes else reference.mean_error)  # It quotes no other.
        # A feature whose push was lost in the noise may be left out, though not all may.
        has_room = len(pushes) < (1 if reference.error else self._query.question.size or 0)
        for name in self._query.units.named(self._query.allowed):
            if has_room and name not in self._amounts and true[name] > doubt:
                raise RefutedError(f"{name!r} pushes towards the decision too.")
            if pushes and true[name] > pushes[0] + doubt:
                raise RefutedError(f"{name!r} pushes towards the decision further than the first.")
        sampled = f", as far as samples tell (to within {doubt:.2g})" * (doubt > self._rounding)
        if not pushes:
            return f"No feature that may be named pushes towards the decision{sampled}."
        return f"Each pushes towards the decision, and no feature further than the first{sampled}."

    def _direction(self) -> float:
        """Between two other bands, a row is pushed away from the mean."""
        context, label, reference = self._query.context, self._query.prediction, self._reference
        if reference.scale == "decision" or self._score.by_class:
            return 1.0
        if context.regressor or label not in (0, len(context.classes) - 1):
            return 1.0 if reference.own >= reference.mean else -1.0
        return 1.0 if label else -1.0

    @cached_property
    def _found(self) -> Values:
        errors = self._reference.error, self._reference.mean_error
        if not all(0 <= error < math.inf for error in errors):
            raise RefutedError("Their error is no distance.")
        return self._score.values(errors[0] or errors[1])

    @property
    def _rounding(self) -> float:
        return _ROUNDING * self._score.size

    @property
    def _tolerance(self) -> float:
        return self._reference.error + self._found.error + self._rounding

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
        """The amounts themselves are checked apart, so their signs and order can be read off."""
        sign, names = self._direction(), self._query.units.names
        pushes = [sign * amount for amount in self._amounts.values()]
        for name, push in zip(self._amounts, pushes, strict=True):
            if not push > 0:
                raise RefutedError(f"{name!r} does not push towards the decision.")
        if pushes != sorted(pushes, reverse=True):
            raise RefutedError("They are not in the order of their contributions.")
        # No error is quoted for the other features, so that of the mean stands in for theirs.
        limit = max(pushes, default=0) + self._tolerance + self._reference.mean_error
        for unit in sorted(self._query.allowed):
            if sign * self._found.shapley[unit] > limit:
                than = "further than the first" if pushes else "too"
                raise RefutedError(f"{names[unit]!r} pushes towards the decision {than}.")
        if not pushes:
            return "No feature that may be named pushes towards the decision."
        return "Each pushes towards the decision, and no feature further than the first."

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

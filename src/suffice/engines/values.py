"""The value function of a question, and its values with their intervals."""

from __future__ import annotations

from collections.abc import Sequence

from suffice.context.query import Query
from suffice.engines.workspace import Workspace
from suffice.errors import warn
from suffice.results.estimate import Estimate
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import MAX_ENUMERATED
from suffice.search import Subset
from suffice.values.empirical import GlobalEmpiricalRisk, LocalEmpiricalRisk
from suffice.values.engines import ValueEngines
from suffice.values.loss import Decision, Value
from suffice.values.sequential import estimates

_SEARCH_SEED, _FRESH_SEED = 101, 102
_LONE_SHARE = 0.1


class Valuer:
    def __init__(
        self, query: Query[Workspace], engines: ValueEngines, most: int = MAX_ENUMERATED
    ) -> None:
        """`most` caps the predictions that are spent to make the values exact."""
        context, contrastive = query.context, query.question.kind == "contrastive"
        decision = None
        if query.row is not None and query.prediction is not None:
            decision = Decision(query.row, query.prediction, query.outcome)
        risk = engines.exact(decision, query.deadline, most)
        risk = risk or engines.sampled(decision, context.rng(_SEARCH_SEED), query.deadline)
        units = engines.units(decision)
        # Only bins let a decision change while every feature is kept.
        rest = risk(units) if isinstance(risk, GlobalEmpiricalRisk | LocalEmpiricalRisk) else 0.0
        self.value = Value(risk, units, contrastive, engines.shape(decision, contrastive), rest)
        self.fresh = engines.fresh(decision, context.rng(_FRESH_SEED, most))
        self._local = decision is not None

    @classmethod
    def of(cls, query: Query[Workspace]) -> Valuer:
        return cls(query, query.context.value_engines)

    @classmethod
    def on_real_rows(cls, query: Query[Workspace], most: int) -> Valuer:
        """For the same question under the marginal distribution of the data."""
        return cls(query, query.context.marginal_engines, most)

    def estimates(
        self, sets: Sequence[Subset], trials: int, error: float, deadline: Deadline
    ) -> list[Estimate]:
        """If sampled, the chance that any of the intervals is wrong is at most `error`."""
        if self.value.sampled:
            return estimates(self.value, self.fresh, sets, trials, error, deadline)
        return [Estimate.exact(self.value(members)) for members in sets]

    def warnings(self, members: Subset) -> list[str]:
        """Warns if the value of `members` says more of the data's size than of the model."""
        risk = self.value.risk
        if not isinstance(risk, GlobalEmpiricalRisk | LocalEmpiricalRisk):
            return []
        share = risk.lone_share(self.value.kept(members))
        if share <= _LONE_SHARE:
            return []
        who = (
            "This row is alone in its" if self._local else f"{share:.0%} of rows are alone in their"
        )
        message = (
            f"{who} group: no other row has the same fixed values, so nothing can disagree, "
            "whatever the model does. Use fewer bins, more rows or another distribution."
        )
        warn(message)
        return [message]

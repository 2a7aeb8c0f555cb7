"""The costly fields of an exact reason, worked out on first use."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from suffice.context.conditions import as_conditions, with_share, with_shares
from suffice.context.query import Query
from suffice.engines.oracles import by_paths, case_of, row_oracle
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError
from suffice.evidence.examples import nearest, tidy
from suffice.evidence.ranking import ranking
from suffice.evidence.widening import widen
from suffice.oracles.base import RowOracle
from suffice.results.condition import Condition
from suffice.results.text import joined
from suffice.results.wording.predictions import Prediction
from suffice.results.wording.rows import changes
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.oracle import ChangeOracle, UndecidedError

_SEARCH_SHARE = 0.8
"""Of the time for examples; the rest is for making them plain."""


def examples_of(oracle: ChangeOracle | None) -> Mapping[Subset, Floats]:
    """The counterexamples that a search left with its oracle."""
    return oracle.known if isinstance(oracle, RowOracle) else {}


def counterexample(
    query: Query[Workspace], kept: Subset, oracle: ChangeOracle | None
) -> tuple[Any, str]:
    """A table of one row that shows `kept` to be insufficient, and the same in words."""
    context, schema = query.context, query.schema
    free = context.features.all - kept
    with query.deadline.overtime.enclosing():
        row = ExactEvidence(query, free, frozenset(), examples_of(oracle)).changed_row
    if row is None:
        raise query.deadline.error()
    before, after = query.question.row or {}, schema.plain(row)
    changed = [f"{c.name} = {c.after}" for c in changes(before, after, context.setting)]
    own = Prediction(query.label, query.question.within, bands=context.bands, titles=context.titles)
    other = own.changed_to(context.prediction_for(row), context.score_for(row))
    story = f"with {joined(changed)} and all else the same, the model predicts {other}"
    return schema.decode(row[None]), story


@dataclass(frozen=True, eq=False)
class ExactEvidence:
    query: Query[Workspace]
    members: Subset
    undecided: Subset
    known: Mapping[Subset, Floats]
    """Counterexamples from the search, by the features that they change."""

    @cached_property
    def conditions(self) -> tuple[Condition, ...] | None:
        if not self._is_local("sufficient"):
            return None
        case = case_of(self.query)
        if self.query.question.unit == "split":
            view = self.query.context.split_view(case.row)
            tests = (view.condition(test, case.row) for test in sorted(self.members))
            return tuple(with_share(test, view.schema, self.query.context.data) for test in tests)
        widened = widen(self.query.context, case, self.members, self.query.deadline.renewed())
        conditions = as_conditions(widened, case.domain, case.row, sorted(self.members))
        return with_shares(conditions, widened, self.query.context.data)

    @cached_property
    def ranked(self) -> tuple[str, ...]:
        return ranking(self.query, self.members)

    @cached_property
    def witnesses(self) -> Any:
        if not self._is_local("sufficient") or self.query.question.unit == "split":
            return None
        free = self.query.context.features.all - self.members
        by_member: dict[Subset, Floats] = {}
        for changed, row in self.known.items():
            by_member.setdefault(changed & self.members, row)
        needed = [frozenset([member]) for member in sorted(self.members - self.undecided)]
        wanted = ((by_member.get(member), free | member) for member in needed)
        rows = self._examples(wanted, self.query.deadline.renewed())
        return None if rows is None else self.query.schema.decode(rows)

    @cached_property
    def counterfactual(self) -> Any:
        if not self._is_local("contrastive") or self.query.question.unit == "split":
            return None
        row = self.changed_row
        return None if row is None else self.query.schema.decode(row[None])

    @cached_property
    def counterfactual_prediction(self) -> Any:
        if self.counterfactual is None or self.changed_row is None:
            return None
        return self.query.context.prediction_for(self.changed_row)

    @property
    def score(self) -> float | None:
        return self.query.score

    @cached_property
    def counterfactual_score(self) -> float | None:
        if self.counterfactual is None:
            return None
        return self.query.context.score_for(self.changed_row)

    @cached_property
    def domain(self) -> tuple[Condition, ...] | None:
        return None if self.query.question.unit == "split" else self.query.domain_conditions

    @cached_property
    def changed_row(self) -> Floats | None:
        """A row of a rival class that differs inside `members`, as little as was found."""
        deadline = self.query.deadline.renewed()
        known = next((row for changed, row in self.known.items() if changed <= self.members), None)
        rows = self._examples([(known, self.members)], deadline)
        if rows is None:
            return None
        return nearest(self.query.context, case_of(self.query), rows[0], deadline)

    def _examples(
        self, wanted: Iterable[tuple[Floats | None, Subset]], deadline: Deadline
    ) -> Floats | None:
        """For each set of free features, the row that the search kept or else a new one, tidied."""
        context, searching = self.query.context, deadline.share(_SEARCH_SHARE)
        rows = []
        for known, free in wanted:
            row = self._example(free, searching) if known is None else known
            if row is None:
                return None
            rows.append(row)
        stacked = np.reshape(rows, (-1, context.data.shape[1]))
        return tidy(context, case_of(self.query), stacked, deadline)

    def _example(self, free: Subset, deadline: Deadline) -> Floats | None:
        """Only one tree and a linear model prove that a row exists without finding it."""
        if by_paths(self.query):
            deadline = Deadline()  # The search is one walk over the tree.
        with suppress(TimeLimitError, UndecidedError):
            deadline.check()
            return self._oracle.search(free, deadline)
        return self._oracle.proved_example(free)

    @cached_property
    def _oracle(self) -> RowOracle:
        return row_oracle(self.query, self.query.deadline.renewed(), free=frozenset())

    def _is_local(self, kind: str) -> bool:
        return self.query.row is not None and self.query.question.kind == kind

"""The costly fields of an exact reason, worked out on first use."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from suffice.errors import InputError
from suffice.models.form import BlackBox
from suffice.oracles.base import RowOracle
from suffice.oracles.joint import respecting_groups
from suffice.questions.exact import single_tree
from suffice.questions.exact.case import box_oracle, case_of, domain_of
from suffice.questions.exact.conditions import as_conditions, widen
from suffice.questions.exact.examples import nearest, tidy
from suffice.questions.query import Query
from suffice.results.condition import Condition
from suffice.results.text import joined, printable, shown
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset

_LEAST_WIDENING_SECONDS = 1.0
_LEAST_EXAMPLE_SECONDS = 60.0  # Such rows are known to exist, and a reason is bare without them.


def row_oracle(query: Query, deadline: Deadline) -> RowOracle:
    domain = domain_of(query)
    # First the oracle: enumerating a function is what tells its classes.
    oracle = respecting_groups(box_oracle(query.subject, domain, deadline), domain)
    view = oracle.at(case_of(query, domain))
    if (
        isinstance(query.subject.form, BlackBox)
        and view.change(frozenset(), Deadline()) is not None
    ):
        raise InputError(
            "The model classifies this row one way alone, and another way among other rows. "
            "Make its predict depend on each row alone, without chance."
        )
    return view


def counterexample(
    query: Query, kept: Subset, known: Mapping[Subset, Floats] | None = None
) -> tuple[Any, str]:
    """A table of one row that shows `kept` to be insufficient, and the same in words."""
    subject = query.subject
    free = subject.features.all - kept
    row = ExactEvidence(query, free, frozenset(), known or {}).changed_row
    before, after = query.question.row or {}, subject.schema.plain(row)
    changes = [f"{printable(n)} = {shown(v)}" for n, v in after.items() if v != before[n]]
    label = subject.classes.labels[subject.predict(row[None])[0]]
    story = f"with {joined(changes)} and all else the same, the model predicts {shown(label)}"
    return subject.schema.decode(row[None]), story


@dataclass(frozen=True, eq=False)
class ExactEvidence:
    query: Query
    members: Subset
    undecided: Subset
    known: Mapping[Subset, Floats]
    """Counterexamples from the search, by the features that they change."""

    @cached_property
    def conditions(self) -> tuple[Condition, ...] | None:
        if not self._is_local("sufficient"):
            return None
        if self.query.question.unit == "split":
            return tuple(single_tree.split_conditions(self.query, self.members))
        case = case_of(self.query)
        widened = widen(
            self.query.subject, case, self.members, self._deadline(_LEAST_WIDENING_SECONDS)
        )
        return as_conditions(widened, case.domain, case.row, sorted(self.members))

    @cached_property
    def witnesses(self) -> Any:
        if not self._is_local("sufficient") or self.query.question.unit == "split":
            return None
        free = self.query.subject.features.all - self.members
        rows = self._examples([free | {member} for member in sorted(self.members - self.undecided)])
        return self.query.subject.schema.decode(rows)

    @cached_property
    def counterfactual(self) -> Any:
        if not self._is_local("contrastive") or self.query.question.unit == "split":
            return None
        return self.query.subject.schema.decode(self.changed_row[None])

    @cached_property
    def counterfactual_prediction(self) -> Any:
        if self.counterfactual is None:
            return None
        subject = self.query.subject
        return subject.classes.labels[subject.predict(self.changed_row[None])[0]]

    @cached_property
    def domain(self) -> tuple[Condition, ...] | None:
        if self.query.question.unit == "split":
            return None
        domain = domain_of(self.query)
        return as_conditions(domain, domain, self.query.row, range(len(domain.features)))

    @cached_property
    def changed_row(self) -> Floats:
        """A row of a rival class that differs inside `members`, as little as was found."""
        return nearest(self.query.subject, case_of(self.query), self._examples([self.members])[0])

    def _examples(self, frees: list[Subset]) -> Floats:
        if not frees:
            return self.query.subject.data[:0]
        deadline = self._deadline(_LEAST_EXAMPLE_SECONDS)
        oracle = row_oracle(self.query, deadline)
        oracle.known.update(self.known)
        rows = np.empty((len(frees), len(oracle.case.row)))
        for position, free in enumerate(frees):
            found = oracle.counterexample(free, deadline)
            assert found is not None, "the search proved that this row exists"
            rows[position] = found
        return tidy(self.query.subject, oracle.case, rows)

    def _is_local(self, kind: str) -> bool:
        return self.query.row is not None and self.query.question.kind == kind

    def _deadline(self, least: float) -> Deadline:
        return Deadline(max(self.query.deadline.seconds, least))

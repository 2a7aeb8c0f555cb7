"""The costly fields of an exact reason, worked out on first use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from suffice.errors import InputError, TimeLimitError
from suffice.models.form import BlackBox
from suffice.oracles.base import RowOracle
from suffice.oracles.joint import respecting_groups
from suffice.questions.exact import single_tree
from suffice.questions.exact.case import box_oracle, case_of, domain_of
from suffice.questions.exact.conditions import as_conditions, widen
from suffice.questions.exact.examples import nearest, tidy
from suffice.questions.query import Query
from suffice.results.condition import Condition
from suffice.results.text import joined, shown
from suffice.results.wording.rows import changes
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.oracle import UndecidedError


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
    with query.deadline.overtime.enclosing():
        row = ExactEvidence(query, free, frozenset(), known or {}).changed_row
    if row is None:
        raise query.deadline.error()
    before, after = query.question.row or {}, subject.schema.plain(row)
    changed = [f"{c.name} = {c.after}" for c in changes(before, after, subject.setting)]
    label = subject.classes.labels[subject.predict(row[None])[0]]
    story = f"with {joined(changed)} and all else the same, the model predicts {shown(label)}"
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
        widened = widen(self.query.subject, case, self.members, self.query.deadline.renewed())
        return as_conditions(widened, case.domain, case.row, sorted(self.members))

    @cached_property
    def witnesses(self) -> Any:
        if not self._is_local("sufficient") or self.query.question.unit == "split":
            return None
        free = self.query.subject.features.all - self.members
        by_member: dict[Subset, Floats] = {}
        for changed, row in self.known.items():
            by_member.setdefault(changed & self.members, row)
        needed = [frozenset([member]) for member in sorted(self.members - self.undecided)]
        wanted = ((by_member.get(member), free | member) for member in needed)
        rows = self._examples(wanted, self.query.deadline.renewed())
        return None if rows is None else self.query.subject.schema.decode(rows)

    @cached_property
    def counterfactual(self) -> Any:
        if not self._is_local("contrastive") or self.query.question.unit == "split":
            return None
        row = self.changed_row
        return None if row is None else self.query.subject.schema.decode(row[None])

    @cached_property
    def counterfactual_prediction(self) -> Any:
        if self.counterfactual is None or self.changed_row is None:
            return None
        subject = self.query.subject
        return subject.classes.labels[subject.predict(self.changed_row[None])[0]]

    @cached_property
    def domain(self) -> tuple[Condition, ...] | None:
        if self.query.question.unit == "split":
            return None
        domain = domain_of(self.query)
        domain = replace(domain, schema=self.query.subject.schema)
        return as_conditions(domain, domain, self.query.row, range(len(domain.features)))

    @cached_property
    def changed_row(self) -> Floats | None:
        """A row of a rival class that differs inside `members`, as little as was found."""
        deadline = self.query.deadline.renewed()
        known = next((row for changed, row in self.known.items() if changed <= self.members), None)
        rows = self._examples([(known, self.members)], deadline)
        if rows is None:
            return None
        return nearest(self.query.subject, case_of(self.query), rows[0], deadline)

    def _examples(
        self, wanted: Iterable[tuple[Floats | None, Subset]], deadline: Deadline
    ) -> Floats | None:
        """For each set of free features, the row that the search kept or else a new one, tidied."""
        subject, searching = self.query.subject, deadline.share(0.8)
        rows = []
        for known, free in wanted:
            row = self._example(free, searching) if known is None else known
            if row is None:
                return None
            rows.append(row)
        stacked = np.reshape(rows, (-1, subject.data.shape[1]))
        return tidy(subject, case_of(self.query), stacked, deadline)

    def _example(self, free: Subset, deadline: Deadline) -> Floats | None:
        """Only one tree and a linear model prove that a row exists without finding it."""
        if single_tree.is_single_tree(self.query):
            deadline = Deadline()  # The search is one walk over the tree.
        with suppress(TimeLimitError, UndecidedError):
            deadline.check()
            return self._oracle.search(free, deadline)
        return self._oracle.proved_example(free)

    @cached_property
    def _oracle(self) -> RowOracle:
        return row_oracle(self.query, self.query.deadline.renewed())

    def _is_local(self, kind: str) -> bool:
        return self.query.row is not None and self.query.question.kind == kind

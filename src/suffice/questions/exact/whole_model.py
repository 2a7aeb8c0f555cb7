"""Exact global questions, put in the terms that the exact searches know."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.oracles.joint import respecting_groups
from suffice.oracles.whole.trees import WholeTrees
from suffice.questions.exact.case import box_oracle, enumeration
from suffice.questions.query import Query
from suffice.questions.subject import Subject
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.oracle import ChangeOracle


class _WholeModel(Protocol):
    def matters(self, feature: int, deadline: Deadline) -> bool: ...
    def always_changes(self, free: Subset, deadline: Deadline) -> bool: ...


def whole_model_oracle(query: Query) -> ChangeOracle:
    subject, domain = query.subject, query.subject.domain
    model: _WholeModel
    if isinstance(subject.form, Trees):
        oracle = respecting_groups(box_oracle(subject, domain, query.deadline), domain)
        model = WholeTrees(subject.form, oracle, domain, subject.data, subject.random_state)
    else:
        model = enumeration(subject, domain, query.deadline)
    kind = _SomeRow if query.question.kind == "sufficient" else _EveryRow
    return kind(model, subject)


def idle_features(subject: Subject) -> Subset:
    """The features that no tree tests."""
    return frozenset(np.flatnonzero(_tests_per_feature(subject) == 0).tolist())


def _tests_per_feature(subject: Subject) -> np.ndarray:
    if not isinstance(subject.form, Trees):
        return np.ones(len(subject.features))
    column = subject.form.splits.column
    owners = subject.features.of_column[column[column != LEAF]]
    return np.bincount(owners, minlength=len(subject.features))


class _Global(ChangeOracle):
    def __init__(self, model: _WholeModel, subject: Subject) -> None:
        super().__init__(len(subject.features))
        self.model = model
        self._order = np.argsort(_tests_per_feature(subject), kind="stable").tolist()

    def removal_order(self) -> Sequence[int]:
        return list(self._order)


class _SomeRow(_Global):
    """A set changes some prediction exactly if one of its features does so alone."""

    def __init__(self, model: _WholeModel, subject: Subject) -> None:
        super().__init__(model, subject)
        self._matters: dict[int, bool] = {}

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        for unit in reversed(self._order):
            if unit in free and self._alone(unit, deadline):
                return frozenset([unit])
        return None

    def known_conflicts(self) -> Iterable[Subset]:
        return [frozenset([unit]) for unit, matters in self._matters.items() if matters]

    def _alone(self, unit: int, deadline: Deadline) -> bool:
        if unit not in self._matters:
            self._matters[unit] = self.model.matters(unit, deadline)
        return self._matters[unit]


class _EveryRow(_Global):
    """Freeing a set counts as a change only if it can change the prediction of every row."""

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        return free if self.model.always_changes(free, deadline) else None

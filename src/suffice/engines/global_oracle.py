"""Exact global questions, put in the terms that the exact searches know."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from suffice.context.query import Query
from suffice.engines.workspace import Workspace
from suffice.models.splits import LEAF
from suffice.oracles.global_trees.branching import GlobalTrees
from suffice.oracles.joint import respecting_groups
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.oracle import ChangeOracle


class _GlobalEngine(Protocol):
    def matters(self, feature: int, deadline: Deadline) -> bool: ...
    def always_changes(self, free: Subset, deadline: Deadline) -> bool: ...


def global_oracle(query: Query[Workspace]) -> ChangeOracle:
    context, domain = query.context, query.context.domain
    model: _GlobalEngine
    if context.trees is not None:
        oracle = respecting_groups(context.box_oracle(domain, query.deadline), domain)
        model = GlobalTrees(context.trees, oracle, domain, context.data, context.random_state)
    else:
        model = context.enumeration(domain, query.deadline)
    kind = _SomeRow if query.question.kind == "sufficient" else _EveryRow
    return kind(model, context)


def idle_features(context: Workspace) -> Subset:
    """The features that no tree tests."""
    return frozenset(np.flatnonzero(_tests_per_feature(context) == 0).tolist())


def _tests_per_feature(context: Workspace) -> np.ndarray:
    if context.trees is None:
        return np.ones(len(context.features))
    column = context.trees.splits.column
    owners = context.features.of_column[column[column != LEAF]]
    return np.bincount(owners, minlength=len(context.features))


class _Global(ChangeOracle):
    def __init__(self, model: _GlobalEngine, context: Workspace) -> None:
        super().__init__(len(context.features))
        self.model = model
        self._order = np.argsort(_tests_per_feature(context), kind="stable").tolist()

    def removal_order(self) -> Sequence[int]:
        return list(self._order)


class _SomeRow(_Global):
    """A set changes some prediction exactly if one of its features does so alone."""

    def __init__(self, model: _GlobalEngine, context: Workspace) -> None:
        super().__init__(model, context)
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

"""Exact global questions, put in the terms that the exact searches know."""

from collections.abc import Iterable, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from suffice.context.query import Query
from suffice.engines.constraints.relations import tied_columns
from suffice.engines.trees.constrained import ConstrainedTrees
from suffice.engines.trees.every_row import GlobalTrees
from suffice.engines.trees.pairs import ConstrainedGlobalTrees
from suffice.engines.workspace import Workspace
from suffice.models.splits import LEAF
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.oracle import ChangeOracle


class _GlobalEngine(Protocol):
    def matters(self, feature: int, deadline: Deadline) -> bool: ...
    def always_changes(self, free: Subset, deadline: Deadline) -> bool: ...


class _PairEngine(Protocol):
    def changing(self, free: Subset, deadline: Deadline) -> Subset | None: ...
    def always_changes(self, free: Subset, deadline: Deadline) -> bool: ...


Engine = TypeVar("Engine", bound=_GlobalEngine | _PairEngine)


def global_oracle(query: Query[Workspace]) -> ChangeOracle:
    context, sufficient = query.context, query.question.kind == "sufficient"
    if context.domain.is_product:
        model = _on_product(context, query.deadline)
        return _SomeRow(model, context) if sufficient else _EveryRow(model, context)
    pairs = _under_constraints(context, query.deadline)
    return _SomePair(pairs, context) if sufficient else _EveryRow(pairs, context)


def idle_features(context: Workspace) -> Subset:
    """The features that the model never reads, and that tell nothing of another's values."""
    domain, idle = context.domain, _tests_per_feature(context) == 0
    if not domain.is_product:
        idle[
            domain.features.of_column[[c for c in tied_columns(domain) if c < len(domain.box)]]
        ] = False
    return frozenset(np.flatnonzero(idle).tolist())


def _on_product(context: Workspace, deadline: Deadline) -> _GlobalEngine:
    domain = context.domain
    if context.trees is None:
        return context.enumeration(domain, deadline)
    oracle = context.oracle_of(domain, deadline)
    return GlobalTrees(context.trees, oracle, domain, context.data, context.random_state)


def _under_constraints(context: Workspace, deadline: Deadline) -> _PairEngine:
    domain, trees = context.domain, context.input_trees
    if trees is None or domain.enumerable:
        return context.enumeration(domain, deadline)
    oracle = ConstrainedTrees(context.box_oracle(domain, deadline), trees, domain)
    return ConstrainedGlobalTrees(trees, oracle, domain, context.data, context.random_state)


def _tests_per_feature(context: Workspace) -> np.ndarray:
    if context.trees is None:
        return np.bincount(context.features.of_column, context.form.tested)
    column = context.trees.splits.column
    owners = context.features.of_column[column[column != LEAF]]
    return np.bincount(owners, minlength=len(context.features))


class _Global(ChangeOracle, Generic[Engine]):
    def __init__(self, model: Engine, context: Workspace) -> None:
        super().__init__(len(context.features))
        self.model = model
        self._order = np.argsort(_tests_per_feature(context), kind="stable").tolist()

    def removal_order(self) -> Sequence[int]:
        return list(self._order)


class _SomeRow(_Global[_GlobalEngine]):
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


class _SomePair(_Global[_PairEngine]):
    """Under constraints, some features may be able to change only together."""

    def __init__(self, model: _PairEngine, context: Workspace) -> None:
        super().__init__(model, context)
        self._known: list[Subset] = []

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        changed = next((known for known in self.known_conflicts() if known <= free), None)
        if changed is None and (changed := self.model.changing(free, deadline)) is not None:
            self._known.append(changed)
        return changed

    def known_conflicts(self) -> Iterable[Subset]:
        return sorted(self._known, key=len)


class _EveryRow(_Global[_GlobalEngine | _PairEngine]):
    """Freeing a set counts as a change only if it can change the prediction of every row."""

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        return free if self.model.always_changes(free, deadline) else None

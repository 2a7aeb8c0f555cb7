"""Puts an exact question to the engine, as the oracle that the searches over sets of units need."""

from collections.abc import Iterable, Sequence

import numpy as np

from suffice.context.query import Query
from suffice.context.split_view import SplitView
from suffice.engines.base import BoxOracle, Case, GlobalSearch, RowOracle
from suffice.engines.pairs import find_pair
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, UnsupportedError, option
from suffice.runtime.bitsets import BitsetMatrix
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.floats import same
from suffice.search import Subset, marco
from suffice.search.hitting.families import HittingSets, ListedSets, SetFamily
from suffice.search.oracle import ChangeOracle, Contrastive, FamilyOracle, Side, Sufficient, minimal


def change_oracle(query: Query[Workspace], free: Subset | None = None) -> ChangeOracle:
    """With `free`, it need decide only the subsets of that, and may leave others undecided."""
    if query.row is None:
        return _global_oracle(query)
    if by_paths(query):
        return path_oracle(query)
    return row_oracle(query, query.deadline, free)


def case_of(query: Query[Workspace]) -> Case:
    assert query.row is not None
    assert query.prediction is not None
    return Case(query.row, query.prediction, query.outcome, query.domain)


def row_oracle(
    query: Query[Workspace], deadline: Deadline, free: Subset | None = None
) -> RowOracle:
    engine = query.context.engine
    # First the oracle: enumerating a function is what tells its classes.
    oracle = engine.restricted(_box_oracle(query, deadline, free), query.domain)
    view = oracle.at(case_of(query))
    if not engine.proves and view.change(frozenset(), Deadline()) is not None:
        raise InputError(
            "The model classifies this row one way alone, and another way among other rows. "
            "Make its predict depend on each row alone, without chance."
        )
    return view


def _box_oracle(query: Query[Workspace], deadline: Deadline, free: Subset | None) -> BoxOracle:
    """For a black box, only the features that are free need to be few enough to enumerate."""
    context, domain = query.context, query.domain
    if context.engine.covers(domain):
        return context.engine.box_oracle(domain, deadline)

    def freeing(features: Subset) -> Domain:
        return domain.within(domain.fixing(case_of(query).row, domain.features.all - features))

    if query.question.kind == "contrastive":
        return context.enumeration.table(freeing(query.allowed), deadline)
    return context.enumeration.covering(domain, domain if free is None else freeing(free))


def by_paths(query: Query[Workspace]) -> bool:
    """Whether an exact question is answered from the paths of one tree."""
    if query.question.unit == "split" and not query.context.domain.is_product:
        raise UnsupportedError(
            option("unit", "split") + " takes a tree's tests to be free of each other, so it "
            "cannot heed constraints or derived columns. Ask with "
            + option("unit", "feature")
            + ", or leave those out."
        )
    context = query.context
    return (
        query.row is not None
        and context.is_single_tree
        and not (context.constraints or query.dummies or context.domain.has_patches)
    )


def path_oracle(query: Query[Workspace]) -> FamilyOracle:
    """Where `by_paths` holds, the minimal contrastive sets can all be read from the tree."""
    return query.context.engine.path_oracle(case_of(query), _split_view(query))


def path_units(query: Query[Workspace]) -> Subset:
    """The units on the row's path, or an error if the model is not one tree."""
    engine = query.context.engine
    if not engine.has_one_path:
        raise query.context.no_single_tree("direct() is the path through")
    return engine.path_units(case_of(query), _split_view(query) if by_paths(query) else None)


def _split_view(query: Query[Workspace]) -> SplitView | None:
    return query.context.split_view(query.row) if query.question.unit == "split" else None


def side_of(query: Query[Workspace], oracle: ChangeOracle) -> Side:
    return Sufficient(oracle) if query.question.kind == "sufficient" else Contrastive(oracle)


def listed_family(query: Query[Workspace], sets: list[Subset]) -> SetFamily:
    return ListedSets(len(query.units), BitsetMatrix.of(sets))


def tree_family(query: Query[Workspace]) -> SetFamily | None:
    """For a row of one tree, the reasons are all known without being listed."""
    if not by_paths(query):
        return None
    conflicts, excluded = path_oracle(query).sets, query.units.all - query.allowed
    if query.question.kind == "contrastive":
        return listed_family(query, [c for c in conflicts if c.isdisjoint(excluded)])
    if excluded:
        conflicts = minimal(conflict - excluded for conflict in conflicts)
    return HittingSets.of(len(query.units), conflicts)


def whole_family(query: Query[Workspace]) -> SetFamily:
    """All the minimal reasons. It raises an error rather than give only some."""
    if (family := tree_family(query)) is not None:
        return family
    side = side_of(query, change_oracle(query))
    sets, complete = marco.minimal_sets(side, query.allowed, None, query.deadline)
    if not complete:
        query.deadline.check()
        raise too_close_to_call()
    return listed_family(query, sets)


def too_close_to_call() -> UnsupportedError:
    return UnsupportedError(
        "Some sets are too close to call, so the reasons cannot all be known. "
        "Ask reasons() for those that were proved."
    )


def _global_oracle(query: Query[Workspace]) -> ChangeOracle:
    context, sufficient = query.context, query.question.kind == "sufficient"
    domain, search = context.domain, context.engine.global_search(query.deadline)
    if search is None and context.engine.proves and not domain.enumerable:
        search = _ByPairs(context)
    search = search or context.enumeration.table(domain, query.deadline)
    if not sufficient:
        return _EveryRow(search, context)
    return (_SomeRow if domain.is_product else _SomePair)(search, context)


class _ByPairs:
    """Any engine's search for a pair of rows settles which features suffice for all rows."""

    def __init__(self, context: Workspace) -> None:
        self._context = context

    def changing(self, free: Subset, deadline: Deadline) -> Subset | None:
        if (pair := find_pair(self._context, free, deadline)) is None:
            return None
        return frozenset(self._context.features.of_column[~same(*pair)].tolist())

    def always_changes(self, free: Subset, deadline: Deadline) -> bool:
        """Only enumeration decides this, which raises an error for a domain so large."""
        table = self._context.enumeration.table(self._context.domain, deadline)
        return table.always_changes(free, deadline)


class _Global(ChangeOracle):
    def __init__(self, search: GlobalSearch, context: Workspace) -> None:
        super().__init__(len(context.features))
        self._search = search
        uses = np.bincount(context.features.of_column, context.engine.column_uses())
        self._order = np.argsort(uses, kind="stable").tolist()

    def removal_order(self) -> Sequence[int]:
        return list(self._order)


class _SomeRow(_Global):
    """On a product, a set changes some prediction exactly if one of its features does so alone."""

    def __init__(self, search: GlobalSearch, context: Workspace) -> None:
        super().__init__(search, context)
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
            self._matters[unit] = self._search.changing(frozenset([unit]), deadline) is not None
        return self._matters[unit]


class _SomePair(_Global):
    """Under constraints, some features may be able to change only together."""

    def __init__(self, search: GlobalSearch, context: Workspace) -> None:
        super().__init__(search, context)
        self._known: list[Subset] = []

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        changed = next((known for known in self.known_conflicts() if known <= free), None)
        if changed is None and (changed := self._search.changing(free, deadline)) is not None:
            self._known.append(changed)
        return changed

    def known_conflicts(self) -> Iterable[Subset]:
        return sorted(self._known, key=len)


class _EveryRow(_Global):
    """Freeing a set counts as a change only if it can change the prediction of every row."""

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        return free if self._search.always_changes(free, deadline) else None

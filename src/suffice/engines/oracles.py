"""The oracle of an exact question."""

from suffice.context.query import Query
from suffice.engines.global_oracle import global_oracle
from suffice.engines.workspace import Workspace
from suffice.errors import InputError
from suffice.oracles.base import Case, RowOracle
from suffice.oracles.conflicts import Conflicts
from suffice.oracles.joint import respecting_groups
from suffice.runtime.deadline import Deadline
from suffice.search.family import FamilyOracle
from suffice.search.oracle import ChangeOracle


def change_oracle(query: Query[Workspace]) -> ChangeOracle:
    if query.row is None:
        return global_oracle(query)
    return tree_oracle(query) if query.context.is_single_tree else row_oracle(query, query.deadline)


def case_of(query: Query[Workspace]) -> Case:
    assert query.row is not None
    assert query.prediction is not None
    return Case(query.row, query.prediction, query.outcome, query.domain)


def row_oracle(query: Query[Workspace], deadline: Deadline) -> RowOracle:
    # First the oracle: enumerating a function is what tells its classes.
    oracle = respecting_groups(query.context.box_oracle(query.domain, deadline), query.domain)
    view = oracle.at(case_of(query))
    if query.context.form.opaque and view.change(frozenset(), Deadline()) is not None:
        raise InputError(
            "The model classifies this row one way alone, and another way among other rows. "
            "Make its predict depend on each row alone, without chance."
        )
    return view


def tree_oracle(query: Query[Workspace]) -> FamilyOracle:
    """For a row of one tree, whose minimal contrastive sets can all be read from its paths."""
    case, conflicts = case_of(query), tree_conflicts(query)
    return FamilyOracle(conflicts.n_units, conflicts.minimal(case.row, case.outcome))


def tree_conflicts(query: Query[Workspace]) -> Conflicts:
    context = query.context
    if query.question.unit == "split":
        return context.test_conflicts(context.split_view(query.row))
    return context.feature_conflicts(query.domain)

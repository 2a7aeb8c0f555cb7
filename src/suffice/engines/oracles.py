"""The oracle of an exact question."""

from suffice.context.query import Query
from suffice.engines.base import BoxOracle, Case, RowOracle
from suffice.engines.constraints.relations import Relations
from suffice.engines.global_oracle import global_oracle
from suffice.engines.trees.conflicts import Conflicts, path_of
from suffice.engines.trees.constrained import input_positions
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, UnsupportedError, option
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.search import Subset
from suffice.search.oracle import ChangeOracle, FamilyOracle


def change_oracle(query: Query[Workspace], free: Subset | None = None) -> ChangeOracle:
    """With `free`, it need decide only the subsets of that, and may leave others undecided."""
    if query.row is None:
        return global_oracle(query)
    if by_paths(query):
        return tree_oracle(query)
    return row_oracle(query, query.deadline, free)


def by_paths(query: Query[Workspace]) -> bool:
    """Whether an exact question is answered from the paths of one tree."""
    if query.question.unit == "split" and not query.context.domain.is_product:
        raise UnsupportedError(
            option("unit", "split") + " takes a tree's tests to be free of each other, so it "
            "cannot heed constraints or derived columns. Ask with "
            + option("unit", "feature")
            + ", or leave those out."
        )
    return query.row is not None and query.context.paths_suffice and not query.dummies


def case_of(query: Query[Workspace]) -> Case:
    assert query.row is not None
    assert query.prediction is not None
    return Case(query.row, query.prediction, query.outcome, query.domain)


def domain_oracle(
    query: Query[Workspace], deadline: Deadline, free: Subset | None = None
) -> BoxOracle:
    """It gives only rows that can occur: groups, constraints and derived columns all hold."""
    return query.context.restricted(_box_oracle(query, deadline, free), query.domain)


def row_oracle(
    query: Query[Workspace], deadline: Deadline, free: Subset | None = None
) -> RowOracle:
    # First the oracle: enumerating a function is what tells its classes.
    oracle = domain_oracle(query, deadline, free)
    view = oracle.at(case_of(query))
    if query.context.form.opaque and view.change(frozenset(), Deadline()) is not None:
        raise InputError(
            "The model classifies this row one way alone, and another way among other rows. "
            "Make its predict depend on each row alone, without chance."
        )
    return view


def _box_oracle(query: Query[Workspace], deadline: Deadline, free: Subset | None) -> BoxOracle:
    """For a black box, only the features that are free need to be few enough to enumerate."""
    context, domain = query.context, query.domain
    if not context.form.opaque or domain.enumerable:
        return context.box_oracle(domain, deadline)

    def freeing(features: Subset) -> Domain:
        return domain.within(domain.fixing(case_of(query).row, domain.features.all - features))

    if query.question.kind == "contrastive":
        return context.enumeration(freeing(query.allowed), deadline)
    needed = domain if free is None else freeing(free)
    context.require_enumerable(needed)
    return context.box_oracle(domain, deadline, needed.n_points)


def tree_oracle(query: Query[Workspace]) -> FamilyOracle:
    """For a row of one tree, whose minimal contrastive sets can all be read from its paths."""
    case, conflicts = case_of(query), tree_conflicts(query)
    return FamilyOracle(conflicts.n_units, conflicts.minimal(case.row, case.outcome))


def tree_conflicts(query: Query[Workspace]) -> Conflicts:
    context = query.context
    if query.question.unit == "split":
        return context.test_conflicts(context.split_view(query.row))
    return context.feature_conflicts(query.domain)


def path_features(query: Query[Workspace]) -> Subset:
    """Those that the row's path through one tree tests, or whose derived columns it tests."""
    trees, domain = query.context.input_trees, query.domain
    assert trees is not None
    tested = trees.splits.column[
        path_of(trees, domain.schema.model_rows(case_of(query).row[None])[0])
    ]
    positions, owners = input_positions(domain), domain.features.of_column
    sources = Relations.of(domain).sources(positions[column] for column in tested)
    return frozenset(int(owners[column]) for column in sources if column < len(owners))

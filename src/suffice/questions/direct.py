"""The decision path of a tree, as a reason."""

from dataclasses import replace

from suffice.context.query import Query
from suffice.engines.oracles import tree_conflicts, tree_oracle
from suffice.engines.workspace import Workspace
from suffice.questions import exact
from suffice.results.reason import Reason


def direct(query: Query[Workspace]) -> Reason:
    """The path is sufficient, but it is minimal only if each unit on it alone averts a change."""
    assert query.row is not None
    query.context.single_tree("direct() is the path through")
    path = tree_conflicts(query).path(query.row)
    conflicts = tree_oracle(query).sets
    hits = [conflict & path for conflict in conflicts]
    spare = path.difference(*(hit for hit in hits if len(hit) == 1))
    necessary = sum(len(conflict) == 1 for conflict in conflicts)
    bound = max(necessary, bool(conflicts))
    reason = exact.answer(
        query,
        path,
        minimality="unproven" if spare else "minimum" if len(path) == bound else "subset",
        lower_bound=bound,
        undecided=spare,
    )
    return replace(reason, notes=("This is the row's path through the tree.", *reason.notes))

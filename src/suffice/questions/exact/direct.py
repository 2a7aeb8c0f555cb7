"""The decision path of a tree, as a reason."""

from __future__ import annotations

from dataclasses import replace

from suffice.questions.exact import answers, single_tree
from suffice.questions.query import Query
from suffice.results.reason import Reason


def direct(query: Query) -> Reason:
    """The path is sufficient, but it is minimal only if each unit on it alone averts a change."""
    path = single_tree.decision_path(query)
    conflicts = single_tree.change_oracle(query).sets
    hits = [conflict & path for conflict in conflicts]
    spare = path.difference(*(hit for hit in hits if len(hit) == 1))
    necessary = sum(len(conflict) == 1 for conflict in conflicts)
    bound = max(necessary, bool(conflicts))
    reason = answers.answer(
        query,
        path,
        minimality="unproven" if spare else "minimum" if len(path) == bound else "subset",
        lower_bound=bound,
        undecided=spare,
    )
    return replace(reason, notes=("This is the row's path through the tree.", *reason.notes))

"""All the minimal reasons of a question, for any form of model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from suffice.errors import UnsupportedError
from suffice.questions import probable
from suffice.questions.exact import answers as exact
from suffice.questions.exact import single_tree
from suffice.questions.query import Query
from suffice.results.reason import Reason
from suffice.runtime.packed import Packed
from suffice.search import Subset
from suffice.search.family import minimal
from suffice.search.hitting.space import Explicit, HittingSets, Space


class Found(NamedTuple):
    space: Space
    complete: bool
    """Whether the space has all the reasons, or only those that a search got to."""
    reason: Callable[[Subset], Reason]


def find_space(query: Query, limit: int | None) -> Found:
    """The reasons made of allowed units. Where they must be found one by one, up to `limit`."""
    if query.question.delta is None and query.row is not None and single_tree.is_single_tree(query):
        return Found(_tree_space(query), True, partial(_tree_reason, query))
    size = len(single_tree.units_of(query))
    listed = (exact if query.question.delta is None else probable).minimal_sets(query, limit)
    return Found(Explicit(size, Packed.of(listed.sets)), listed.complete, listed.reason)


def space_of(query: Query) -> Space:
    """All the reasons. Raises rather than give only some."""
    found = find_space(query, None)
    if not found.complete:
        query.deadline.check()
        raise UnsupportedError(
            "Some sets are too close to call, so the reasons cannot all be known. "
            "Ask reasons() for those that were proved."
        )
    return found.space


def _tree_space(query: Query) -> Space:
    units = single_tree.units_of(query)
    conflicts = single_tree.change_oracle(query).sets
    excluded = units.indices(query.question.exclude)
    if query.question.kind == "contrastive":
        return Explicit(len(units), Packed.of([c for c in conflicts if c.isdisjoint(excluded)]))
    if excluded:
        conflicts = minimal(conflict - excluded for conflict in conflicts)
    return HittingSets.of(len(units), conflicts)


def _tree_reason(query: Query, members: Subset) -> Reason:
    # A minimal set with members shows that the empty set is no reason.
    cheapest = min([1.0, *(query.question.cost or {}).values()])
    return exact.answer(query, members, minimality="subset", lower_bound=cheapest * bool(members))

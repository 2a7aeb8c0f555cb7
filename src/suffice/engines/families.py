"""All the minimal reasons of an exact question, as a family of sets."""

from suffice.context.query import Query
from suffice.engines.oracles import by_paths, change_oracle, tree_oracle
from suffice.engines.workspace import Workspace
from suffice.errors import UnsupportedError
from suffice.runtime.bitsets import BitsetMatrix
from suffice.search import Subset, marco
from suffice.search.family import minimal
from suffice.search.hitting.families import HittingSets, ListedSets, SetFamily
from suffice.search.oracle import ChangeOracle
from suffice.search.sides import Contrastive, Side, Sufficient


def side_of(query: Query[Workspace], oracle: ChangeOracle) -> Side:
    return Sufficient(oracle) if query.question.kind == "sufficient" else Contrastive(oracle)


def listed_family(query: Query[Workspace], sets: list[Subset]) -> SetFamily:
    return ListedSets(len(query.units), BitsetMatrix.of(sets))


def tree_family(query: Query[Workspace]) -> SetFamily | None:
    """For a row of one tree, the reasons are all known without being listed."""
    if not by_paths(query):
        return None
    conflicts, excluded = tree_oracle(query).sets, query.units.all - query.allowed
    if query.question.kind == "contrastive":
        return listed_family(query, [c for c in conflicts if c.isdisjoint(excluded)])
    if excluded:
        conflicts = minimal(conflict - excluded for conflict in conflicts)
    return HittingSets.of(len(query.units), conflicts)


def whole_family(query: Query[Workspace]) -> SetFamily:
    """Raises rather than give only some of the reasons."""
    if (family := tree_family(query)) is not None:
        return family
    side = side_of(query, change_oracle(query))
    sets, complete = marco.minimal_sets(side, query.allowed, None, query.deadline)
    if not complete:
        query.deadline.check()
        raise UnsupportedError(
            "Some sets are too close to call, so the reasons cannot all be known. "
            "Ask reasons() for those that were proved."
        )
    return listed_family(query, sets)

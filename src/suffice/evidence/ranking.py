"""Orders the features of a reason, strongest first."""

from suffice.context.query import Query
from suffice.engines.workspace import Workspace
from suffice.search import Subset


def ranking(query: Query[Workspace], members: Subset) -> tuple[str, ...]:
    return query.units.named(members)

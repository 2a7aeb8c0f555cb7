"""Sends a question to the search that answers it."""

from suffice.context.query import Query
from suffice.engines.workspace import Workspace
from suffice.questions import exact, probable
from suffice.results.reason import Reason


def find_reason(query: Query[Workspace]) -> Reason:
    return exact.find_reason(query) if query.question.delta is None else probable.find_reason(query)

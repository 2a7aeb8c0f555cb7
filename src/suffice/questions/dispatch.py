"""Sends a question to the search that answers it."""

from __future__ import annotations

from suffice.questions import probable
from suffice.questions.exact import answers as exact
from suffice.questions.query import Query
from suffice.results.reason import Reason


def find_reason(query: Query) -> Reason:
    return exact.find_reason(query) if query.question.delta is None else probable.find_reason(query)

"""Sends a question to the search that answers it."""

from __future__ import annotations

import importlib

from suffice.questions.query import Query
from suffice.results.reason import Reason


def find_reason(query: Query) -> Reason:
    name = "exact" if query.question.delta is None else "probable"
    return importlib.import_module(f"suffice.questions.{name}").find_reason(query)

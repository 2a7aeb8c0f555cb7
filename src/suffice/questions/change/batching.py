"""A table of changes has the columns of notices, for every feature, so that they add up."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from suffice.context.context import Context
from suffice.questions.reasons.batching import ranks
from suffice.questions.spec import NOTES, Batching, Column

_COLUMNS = (
    Column("score_before", "number"),
    Column("score", "number"),
    Column("decision_before", "text", lambda x, query: query.context.decision(x.prediction_before)),
    Column("decision", "text", lambda x, query: query.context.decision(x.prediction)),
    Column("features", "names"),
    Column("optimal", "flag"),
)


class _ChangeBatching(Batching):
    def fitted(self, context: Context, options: Mapping[str, Any], evidence: bool) -> Batching:
        return replace(self, columns=(*_COLUMNS, *ranks(len(context.features), True), NOTES))


CHANGES = _ChangeBatching(paired="before")

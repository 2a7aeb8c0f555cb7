"""The question why one row is scored or decided otherwise than an earlier one."""

# ruff: noqa: RUF009 (`declared` makes a field)
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from suffice.questions.spec import NOTES, AnswerType, Batching, Column, Command, Spec
from suffice.results import option_checks as checks
from suffice.results.question import Question, Row, declared

if TYPE_CHECKING:
    from suffice.context.context import Context
    from suffice.questions.change.answer import Change

_HERE = "suffice.questions.change"


@dataclass(frozen=True)
class ChangeQuestion(Question):
    """Its `row` is the later one."""

    shared = ("within",)

    before: Row = declared(
        None, lambda row, _: row, "N|FILE", "The earlier row of DATA, or a table of earlier rows."
    )
    of: Any = declared(None, checks.one_class, "CLASS", "Whose probability is the score.")

    @property
    def seeks_change(self) -> bool:
        return True


_COLUMNS = (
    Column("score_before", "number"),
    Column("score", "number"),
    Column("decision_before", "text", lambda x, query: query.context.decision(x.prediction_before)),
    Column("decision", "text", lambda x, query: query.context.decision(x.prediction)),
    Column("features", "names"),
    Column("optimal", "flag"),
)


class _ChangeBatching(Batching):
    def fitted(self, context: "Context", options: Mapping[str, Any], evidence: bool) -> Batching:
        """As for notices, but with room for every feature, so that they add up."""
        from suffice.questions.reasons.batching import ranks

        return replace(self, columns=(*_COLUMNS, *ranks(len(context.features), True), NOTES))


EXPLAIN_CHANGE: "Spec[Change]" = Spec(
    name="explain_change",
    solver=f"{_HERE}.solver:explain_change",
    row="required",
    question=ChangeQuestion,
    options=tuple(ChangeQuestion.options()),
    kind="change",
    ask=f"{_HERE}.asking:ask_of_change",
    answers=(
        AnswerType("change", f"{_HERE}.answer:Change", "suffice.checker.claims.change:verdict"),
    ),
    batch=_ChangeBatching(paired="before"),
    command=Command("Why a row's score or decision differs from that of an earlier row."),
)

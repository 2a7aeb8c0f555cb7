"""The question why one row is scored or decided otherwise than an earlier one."""

# ruff: noqa: RUF009 (`declared` makes a field)
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from suffice.questions.spec import AnswerType, Command, Spec
from suffice.results import option_checks as checks
from suffice.results.question import Question, Row, declared

if TYPE_CHECKING:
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
    batch=f"{_HERE}.batching:CHANGES",
    command=Command("Why a row's score or decision differs from that of an earlier row."),
)

"""The question of a row's score and decision when some values are unknown, or not exact."""

# ruff: noqa: RUF009 (`declared` makes a field)
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from suffice.questions.spec import NOTES, AnswerType, Batching, Column, Command, Spec, resolved
from suffice.results import option_checks as checks
from suffice.results.question import Costs, Names, Question, declared

if TYPE_CHECKING:
    from suffice.questions.ranges.answer import ScoreRange

_HERE = "suffice.questions.ranges"


@dataclass(frozen=True)
class RangeQuestion(Question):
    shared = ()

    unknown: Names = declared((), checks.names_of, "FEATURES", "These may have any value.")
    tolerance: Costs = declared(
        None, checks.by_feature, "COLUMN=DISTANCE", "It may be off by this much. Repeatable."
    )
    of: Any = declared(None, checks.one_class, "CLASS", "Whose probability is the score.")


class _RangeBatching(Batching):
    def check(self, query: Any) -> None:
        _ = resolved(f"{_HERE}.terms:Uncertainty")(query).score.of


def _text(name: str) -> Column:
    return Column(name, "text", lambda found, _: getattr(found, f"{name}_text") or None)


SCORE_RANGE: "Spec[ScoreRange]" = Spec(
    name="score_range",
    solver=f"{_HERE}.solver:score_range",
    row="required",
    takes_images=True,
    question=RangeQuestion,
    options=tuple(RangeQuestion.options()),
    ask=f"{_HERE}.terms:ask",
    answers=(
        AnswerType(
            "score_range", f"{_HERE}.answer:ScoreRange", "suffice.checker.claims.ranges:verdict"
        ),
    ),
    batch=_RangeBatching(
        columns=(
            Column("score", "number"),
            _text("decision"),
            Column("low", "number"),
            Column("high", "number"),
            Column("tight", "flag"),
            Column("settled", "flag"),
            _text("thresholds"),
            NOTES,
        )
    ),
    command=Command("How far the score can move if some values are unknown, or not exact."),
)

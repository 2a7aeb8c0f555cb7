"""The questions about rules: one for a row, or a few for the whole model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from suffice.questions.spec import DECISION, NOTES, AnswerType, Batching, Column, Command, Spec
from suffice.results.option_checks import above_zero_to_one
from suffice.results.question import Option, Question, declared

if TYPE_CHECKING:
    from suffice.questions.rules.answer import Rule, RuleSet


@dataclass(frozen=True)
class RuleQuestion(Question):
    shared = ("exclude", "confidence", "within", "only", "size")

    precision: float = declared(0.95, above_zero_to_one, "P", "The share of its rows to get right.")

    @property
    def is_exact(self) -> bool:
        return False


def _precision(value: str, low: str, high: str) -> tuple[Column, ...]:
    return (
        Column(value, "number", lambda rule, _: rule.precision.value),
        Column(low, "number", lambda rule, _: rule.precision.low),
        Column(high, "number", lambda rule, _: rule.precision.high),
    )


_HERE, _CHECKER = "suffice.questions.rules", "suffice.checker.claims.rules"
_CONDITIONS = Column("conditions", "conditions")
_REACH = (
    Column("coverage", "number", lambda rule, _: rule.coverage.value),
    Column("reached", "flag"),
)

RULE: "Spec[Rule]" = Spec(
    name="rule",
    solver=f"{_HERE}.solver:find_rule",
    row="required",
    question=RuleQuestion,
    options=tuple(RuleQuestion.options()),
    answers=(AnswerType("rule", f"{_HERE}.answer:Rule", f"{_CHECKER}:rule_verdict"),),
    batch=Batching(
        columns=(
            *DECISION,
            _CONDITIONS,
            *_precision("precision", "precision_low", "precision_high"),
            *_REACH,
            NOTES,
        ),
        format_1_columns=(*DECISION, _CONDITIONS, *_precision("value", "low", "high"), *_REACH),
    ),
    command=Command("Conditions that many real rows share with a row, along with its decision."),
)
RULES: "Spec[RuleSet]" = Spec(
    name="rules",
    solver=f"{_HERE}.solver:covering_rules",
    row="none",
    question=RuleQuestion,
    options=tuple(name for name in RULE.options if name != "within"),
    arguments=(
        Option("limit", int, 8, "N", "The most rules to give."),
        Option("coverage", float, 0.9, "P", "The share of DATA to cover."),
        Option("target", Any, None, "CLASS", "Cover only the rows of this class."),
    ),
    defaults={"size": 4},
    kind="rule",
    answers=(AnswerType("rules", f"{_HERE}.answer:RuleSet", f"{_CHECKER}:rule_set_verdict"),),
    command=Command("A few rules that together sum up the model on real rows."),
)

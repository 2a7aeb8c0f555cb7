"""The questions about recourse: the nearest plan for a row, or several."""

# ruff: noqa: RUF009 (`declared` makes a field)
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from suffice.errors import InputError
from suffice.questions.spec import (
    CHANGE,
    DECISION,
    NOTES,
    AnswerType,
    Batching,
    Column,
    Command,
    Spec,
    Variant,
    resolved,
)
from suffice.results import option_checks as checks
from suffice.results.question import Bounds, Costs, Names, Option, Question, declared

if TYPE_CHECKING:
    from suffice.questions.recourse.answer import Plan, PlanSet

_HERE, _CHECKER = "suffice.questions.recourse", "suffice.checker.claims.plans"


def _efforts(given: Any, what: str) -> dict[str, float]:
    """Beyond these sizes, an effort times a change would overflow or vanish."""
    checked = checks.by_feature(given, what)
    for name, effort in checked.items():
        if effort and not 1e-100 <= effort <= 1e100:
            raise InputError(f"The {what} of {name!r} is {effort}. Give 0, or 1e-100 to 1e100.")
    return checked


@dataclass(frozen=True)
class RecourseQuestion(Question):
    shared = ("exclude", "target", "within", "only", "size")

    effort: Costs = declared(None, _efforts, "COLUMN=EFFORT", "Of a unit's change. Repeatable.")
    increase: Names = declared((), checks.names_of, "COLUMNS", "These may only rise.")
    decrease: Names = declared((), checks.names_of, "COLUMNS", "These may only fall.")
    bounds: Bounds = declared(
        None, checks.stated_values, "COLUMN=VALUES", "Such as term=6:48 or job=a,b. Repeatable."
    )
    margin: float = declared(
        0.0, checks.at_least_zero, "M", "Changed numbers may be off by this share of their range."
    )
    neighbours: int | None = declared(
        None, checks.at_least_one, "N", "Keep to the values of the N nearest real rows that pass."
    )

    @property
    def is_exact(self) -> bool:
        return True

    @property
    def seeks_change(self) -> bool:
        return True


class _PlanBatching(Batching):
    def check(self, query: Any) -> None:
        resolved(f"{_HERE}.terms:Recourse")(query).check()


_ADVICE = (
    *DECISION,
    Column("advice", "text", lambda plan, _: "; ".join(plan.advice)),
    Column("distance", "number"),
    Column("optimal", "flag"),
)
_NO_RECOURSE = AnswerType(
    "no recourse", f"{_HERE}.answer:NoRecourse", f"{_CHECKER}:no_recourse_verdict"
)

PLANS: "Spec[PlanSet]" = Spec(
    name="plans",
    solver=f"{_HERE}.solver:list_plans",
    row="required",
    question=RecourseQuestion,
    options=tuple(RecourseQuestion.options()),
    arguments=(Option("k", int, 3, "K", "List this many alternatives.", checks.at_least_one),),
    kind="recourse",
    answers=(
        AnswerType("plans", f"{_HERE}.answer:PlanSet", f"{_CHECKER}:plan_set_verdict"),
        _NO_RECOURSE,
    ),
)
RECOURSE: "Spec[Plan]" = Spec(
    name="recourse",
    solver=f"{_HERE}.solver:find_plan",
    row="required",
    question=RecourseQuestion,
    options=PLANS.options,
    answers=(
        AnswerType("recourse", f"{_HERE}.answer:Plan", f"{_CHECKER}:plan_verdict"),
        _NO_RECOURSE,
    ),
    batch=_PlanBatching(
        columns=(*_ADVICE, Column("features", "names"), *CHANGE, NOTES),
        format_1_columns=(
            *_ADVICE,
            *CHANGE,
            Column("conditions", "conditions"),
            Column("lower_bound", "number"),
        ),
    ),
    command=Command(
        "The least change that gets another decision: for one row, or each row.",
        in_settings=True,
        variant=Variant(PLANS, "A batch gives one plan for each row."),
    ),
)

"""The question which rows' predictions depend on some features, and by how much."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from suffice.questions.spec import FEATURES, AnswerType, Command, Csv, Rows, Spec, resolved
from suffice.results.question import Option

if TYPE_CHECKING:
    from suffice.questions.dependence.answer import Dependence

_HERE = "suffice.questions.dependence"
_CHECKER = "suffice.checker.claims.dependence:dependence_verdict"

DEPENDENCE: Spec[Dependence] = Spec(
    name="dependence",
    solver=f"{_HERE}.solver:dependence",
    row="none",
    arguments=(
        FEATURES,
        Option("rows", Rows, None, "FILE", "The rows to test. Default: DATA."),
        Option("of", Any, None, "CLASS", "Whose probability is the score."),
    ),
    needs_classes=False,
    answers=(AnswerType("dependence", f"{_HERE}.answer:Dependence", _CHECKER),),
    command=Command(
        "Which decisions and scores would change if only these features did.",
        csv=Csv(lambda found: resolved("pandas:DataFrame")(found), first_column="row"),
    ),
)

"""The questions whether a model ignores some features, is monotone, or decides as another."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from suffice.questions.spec import FEATURES, AnswerType, Command, Model, Spec
from suffice.results.question import Option

if TYPE_CHECKING:
    from suffice.questions.checks.answer import Check

_HERE = "suffice.questions.checks"
_CHECK = f"{_HERE}.answer:Check", "suffice.checker.claims.checks:check_verdict"

IGNORES: Spec[Check] = Spec(
    name="ignores",
    solver=f"{_HERE}.solver:ignores",
    row="none",
    arguments=(FEATURES,),
    needs_classes=False,
    answers=(AnswerType("ignores", *_CHECK),),
    command=Command(
        "Prove that no decision can depend on these features, or show one that does.", is_test=True
    ),
)
MONOTONE: Spec[Check] = Spec(
    name="monotone",
    solver=f"{_HERE}.solver:monotone",
    row="none",
    arguments=(
        Option("feature", str, ..., "NAME", "The feature to raise."),
        Option("of", Any, None, "CLASS", "Whose probability is the score."),
        Option(
            "increasing",
            bool,
            True,
            "",
            "Which way the score should go.",
            flag="--increasing/--decreasing",
        ),
    ),
    needs_classes=False,
    answers=(AnswerType("monotone", *_CHECK),),
    command=Command(
        "Prove that raising a feature never lowers the score, or show where it does.", is_test=True
    ),
)
VERSUS: Spec[Check] = Spec(
    name="versus",
    solver=f"{_HERE}.versus:versus",
    row="none",
    arguments=(
        Option("challenger", Model, ..., "FILE", "The second model. It is cut as MODEL is."),
    ),
    needs_classes=False,
    answers=(AnswerType("versus", _CHECK[0], "suffice.checker.claims.versus:verdict"),),
    command=Command("Prove that two models decide alike, or show where they do not.", is_test=True),
)

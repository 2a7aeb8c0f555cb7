"""The questions whether a model ignores some features, or is monotone in one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from suffice.questions.spec import FEATURES, AnswerType, Command, Spec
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

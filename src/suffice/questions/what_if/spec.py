"""The question what the model would give a row with each other value of one feature."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from suffice.questions.spec import AnswerType, Batching, Column, Command, Csv, Spec, resolved
from suffice.results.question import Option

if TYPE_CHECKING:
    from suffice.questions.what_if.answer import WhatIf

_HERE = "suffice.questions.what_if"
_CHECKER = "suffice.checker.claims.what_if:what_if_verdict"

WHAT_IF: Spec[WhatIf] = Spec(
    name="what_if",
    solver=f"{_HERE}.solver:what_if",
    row="required",
    ask="suffice.context.query:ask_of_score",
    arguments=(
        Option("feature", str, ..., "NAME", "The feature to vary."),
        Option("of", Any, None, "CLASS", "Whose probability is the score."),
    ),
    answers=(AnswerType("what_if", f"{_HERE}.answer:WhatIf", _CHECKER),),
    batch=Batching(
        columns=(
            Column("score", "number", lambda found, _: float(found["score"].iloc[found.own])),
            Column("prediction", "label", lambda found, _: found["prediction"].iloc[found.own]),
            Column("lowest", "number", lambda found, _: float(found["score"].min())),
            Column("highest", "number", lambda found, _: float(found["score"].max())),
            Column("exhaustive", "flag"),
            Column("outline", "text", lambda found, _: "; ".join(found.outline)),
        )
    ),
    command=Command(
        "The score and the decision of a row, for each value of one feature.",
        csv=Csv(
            lambda found: resolved("pandas:DataFrame")(found).astype({"condition": str}),
            first_column="line",
        ),
    ),
)

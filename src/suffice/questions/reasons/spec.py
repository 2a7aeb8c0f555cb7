"""The questions about sufficient and contrastive reasons."""

from __future__ import annotations

from typing import TYPE_CHECKING

from suffice.questions.spec import FEATURES, AnswerType, Command, Limit, Preference, Spec
from suffice.results.question import Kind, Option, Question, reason_kind

if TYPE_CHECKING:
    import pandas as pd

    from suffice.questions.reasons.answer import Reason
    from suffice.questions.reasons.reason_set import ReasonSet
    from suffice.results.estimate import Estimate

USUAL_SIZE = 4
"""How many reasons a notice gives, unless another `size` is asked for."""
_HERE = "suffice.questions.reasons"
_REASON = f"{_HERE}.answer:Reason", "suffice.checker.claims.reasons:reason_verdict"
_KIND = Option(
    "kind", Kind, "sufficient", "NAME", "sufficient or contrastive.", lambda x, _: reason_kind(x)
)
PREFER = Option(
    "prefer",
    Preference,
    None,
    "WHAT",
    "A scheme, smallest, FEATURE=WEIGHT, or a tier of features. Repeatable.",
)


def _all_but(*names: str) -> tuple[str, ...]:
    return tuple(name for name in Question.options() if name not in names)


SUFFICIENT: Spec[Reason] = Spec(
    name="sufficient",
    solver=f"{_HERE}.solver:find_reason",
    row="optional",
    options=_all_but("target"),
    takes_images=True,
    answers=(AnswerType("sufficient", *_REASON),),
    batch=f"{_HERE}.batching:SUFFICIENT",
    command=Command(
        "Which features settle the decision: for one row, each row, or the whole model."
    ),
)
CONTRASTIVE: Spec[Reason] = Spec(
    name="contrastive",
    solver=f"{_HERE}.solver:find_reason",
    row="optional",
    options=_all_but(),
    takes_images=True,
    answers=(AnswerType("contrastive", *_REASON),),
    batch=f"{_HERE}.batching:CONTRASTIVE",
    command=Command(
        "Which features would have to change: for one row, each row, or the whole model."
    ),
)
REASONS: Spec[ReasonSet] = Spec(
    name="reasons",
    solver=f"{_HERE}.solver:list_reasons",
    row="optional",
    options=_all_but("method", "size"),
    takes_images=True,
    arguments=(
        _KIND,
        PREFER,
        Option("limit", Limit, 10_000, "N", "Stop after this many reasons, or none."),
    ),
    command=Command("List the minimal reasons, or only the preferred ones."),
)
COUNT: Spec[int] = Spec(
    name="count",
    solver=f"{_HERE}.solver:count",
    takes_images=True,
    row="required",
    options=("unit", "within", "epsilon"),
    arguments=(_KIND,),
)
DIRECT: Spec[Reason] = Spec(
    name="direct",
    solver=f"{_HERE}.exact:direct",
    row="required",
    options=("unit", "within"),
    kind="sufficient",
)
RELEVANCE: Spec[dict[str, str]] = Spec(
    name="relevance",
    solver=f"{_HERE}.exact:relevance",
    takes_images=True,
    row="required",
    options=("unit", "within", "epsilon"),
    kind="sufficient",
)
VALUE: Spec[Estimate] = Spec(
    name="value",
    solver=f"{_HERE}.solver:value",
    takes_images=True,
    row="optional",
    options=("loss", "within", "confidence"),
    arguments=(FEATURES, _KIND),
    defaults={"time_limit": None},
)
CURVE: Spec[pd.DataFrame] = Spec(
    name="curve",
    solver=f"{_HERE}.solver:curve",
    takes_images=True,
    row="optional",
    options=("loss", "within", "confidence"),
    arguments=(_KIND,),
)

"""The question how much the preferred reasons depend on the weighting."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from suffice.questions.spec import Command, Csv, Spec
from suffice.results.question import Names, Option

if TYPE_CHECKING:
    from suffice.questions.compare.answer import Comparison


def _table(study: Comparison) -> Any:
    return study.counts.join(study.distances.add_prefix("distance_to_"))


COMPARE: Spec[Comparison] = Spec(
    name="compare",
    solver="suffice.questions.compare.solver:compare",
    row="several",
    options=("unit", "within"),
    arguments=(
        Option(
            "weights", Names | None, None, "NAME", "A weighting scheme. Repeatable. Default: all."
        ),
    ),
    command=Command(
        "Measure how much the preferred reasons depend on the weighting.",
        csv=Csv(_table, first_column="weights", has_flag=True),
    ),
)

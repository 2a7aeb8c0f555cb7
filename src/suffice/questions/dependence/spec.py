"""The question which rows' predictions depend on some features."""

from __future__ import annotations

from typing import TYPE_CHECKING

from suffice.questions.spec import FEATURES, Command, Csv, Rows, Spec, resolved
from suffice.results.question import Option

if TYPE_CHECKING:
    from suffice.questions.dependence.answer import Dependence

DEPENDENCE: Spec[Dependence] = Spec(
    name="dependence",
    solver="suffice.questions.dependence.solver:dependence",
    row="none",
    arguments=(FEATURES, Option("rows", Rows, None, "FILE", "The rows to test. Default: DATA.")),
    command=Command(
        "Which decisions would change if only these features did.",
        csv=Csv(lambda found: resolved("pandas:DataFrame")(found), first_column="row"),
    ),
)

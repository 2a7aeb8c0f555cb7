"""Ties both rows of a change to one context, for the solver and the checker alike."""

from typing import Any

from suffice.context.context import C, Context
from suffice.context.query import Query, ask_of_score, fit_for
from suffice.context.rows import locate
from suffice.errors import InputError, option
from suffice.questions.change.spec import ChangeQuestion
from suffice.runtime.arrays import Floats


def ask_of_change(context: C, row: Any, *asked: Any, before: Any, **options: Any) -> Query[C]:
    if before is None:
        raise InputError("A change is from one row to another. Pass " + option("before") + " too.")
    if options["within"] is not None:
        context = fit_for(context, row, options)
    context, coded, schema = locate(context, before)
    return ask_of_score(context, row, *asked, before=schema.plain(coded), **options)


def both_rows(query: Query[Context]) -> tuple[Floats, Floats]:
    """The earlier row and the later one, coded."""
    schema, before = query.context.schema, query.asked(ChangeQuestion).before
    assert before is not None
    assert query.row is not None
    return schema.encode_cells([before[name] for name in schema.names]), query.row

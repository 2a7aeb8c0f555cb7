"""The work of `/api/notices`: for the rows of one request, or for a block of requests."""

from collections.abc import Hashable
from typing import Any

from suffice.batch.calls import notice_records
from suffice.engines.workspace import Workspace
from suffice.errors import InputError
from suffice.questions.reasons.spec import USUAL_SIZE
from suffice.runtime.deadline import Deadline
from suffice.schema.column import MisfitError
from suffice.service.bodies import by_name, respelled


def for_rows(context: Workspace, given: dict[str, Any]) -> Any:
    with Deadline(given["time_limit"]).enclosing():  # In Python, the limit is for each row.
        return _records(context, given)


def _records(context: Workspace, given: dict[str, Any]) -> list[Any]:
    options = {"size": USUAL_SIZE, **given}
    rows, carry = [by_name(context, row) for row in options.pop("rows")], options.pop("carry", ())
    records = notice_records(context, rows, carry, options)
    return [x | {"message": respelled(x["message"])} if x["message"] else x for x in records]


def kind_of(context: Workspace, given: dict[str, Any]) -> Hashable | None:
    """What the requests of one block have in common. None if this one must be answered alone."""
    if len(given["rows"]) > 1 or given.get("method") == "minimum":  # It may hold up the rest.
        return None
    if context.trees is None or not context.fitted.interventional:
        return None  # Its last bits could depend on the other rows.
    try:
        row = by_name(context, given["rows"][0])
        context.schema.encode_cells(context.schema.cells(row))
    except (InputError, MisfitError):  # A new category has the model read again, which is slow.
        return None
    if not row.keys() >= set(given.get("carry", ())):  # Only alone is that an error.
        return None
    return repr(sorted((given | {"rows": None}).items()))


def for_each(context: Workspace, requests: list[dict[str, Any]]) -> list[Any]:
    rows = [request["rows"][0] for request in requests]
    return [[record] for record in _records(context, requests[0] | {"rows": rows})]

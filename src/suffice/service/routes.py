"""What can be asked, and in what JSON: a route for each spec, and for notices and verifying."""

import inspect
import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeAlias

import pandas as pd
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, create_model
from pydantic_core import PydanticCustomError

from suffice.batch.calls import notice_records
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, NoReasonError, abridged, listed
from suffice.explainer import Explainer
from suffice.questions import SPECS
from suffice.questions.reasons.spec import SUFFICIENT
from suffice.questions.recourse.spec import RECOURSE
from suffice.questions.spec import Limit, Model, Preference, Rows, Spec
from suffice.results.estimate import Estimate
from suffice.results.formats.tables import save_table
from suffice.results.formats.values import CELL
from suffice.results.question import Bounds, Distances, Names, Row
from suffice.runtime.deadline import Deadline
from suffice.schema.column import MisfitError
from suffice.verifying import verifier_of

MOST_ROWS = 10_000
"""In a request, and in a list of reasons."""
_PYTHONS_ADVICE = re.compile(r", or pass None for no limit|[;.] [Tt]he error's so_far [a-z ]+")


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Route(NamedTuple):
    path: str
    description: str
    body: type[Body]
    work: Callable[[Workspace, dict[str, Any]], Any]
    """Takes `time_limit` and the fields that the request gave, and gives plain JSON."""
    together: "Together | None" = None


class Together(NamedTuple):
    """For a route whose requests can be answered as a block."""

    kind: Callable[[Workspace, dict[str, Any]], Hashable | None]
    """The same for requests that can share a block; None for one that must be answered alone."""
    work: Callable[[Workspace, list[dict[str, Any]]], list[Any]]


class Tagged(Body):
    """A value that JSON lacks, as a saved answer spells it."""

    type: str = Field(alias="$type")
    value: str | list[Any]


def _cell(given: Any) -> Any:
    """Python's json writes a missing number as NaN."""
    if not isinstance(given, list | dict):
        return given if given == given else None
    with suppress(InputError):
        return CELL.load(given, "")
    raise PydanticCustomError("cell", "Give a number, a text, true, false or null")


_Scalar: TypeAlias = float | str | bool | Tagged | None
Cell: TypeAlias = Annotated[Any, PlainValidator(_cell, json_schema_input_type=_Scalar)]
Cells: TypeAlias = dict[str, Cell] | list[Cell] | list[list[float]] | list[list[list[float]]]
"""A row, by name or by position. An image is a list of lists."""


class Range(Body):
    low: Cell = None
    high: Cell = None


class Sides(Body):
    """How far a prediction may fall and rise. A side that is left out has no limit."""

    below: float | None = None
    above: float | None = None


def _sides(given: Sides) -> tuple[float, ...]:
    return tuple(math.inf if far is None else far for far in (given.below, given.above))


_Table: TypeAlias = Annotated[list[Cells], Field(min_length=1, max_length=MOST_ROWS)]
_Carried: TypeAlias = Annotated[Names, Field(max_length=32)]
_Range: TypeAlias = Annotated[Range, AfterValidator(lambda given: (given.low, given.high))]
_JSON_TYPES: dict[Any, Any] = {
    Any: Cell,
    Row: Cells | None,
    Rows: _Table | None,
    Bounds: dict[str, _Range | list[Cell]] | None,
    Distances: float | tuple[float, float] | Annotated[Sides, AfterValidator(_sides)] | None,
    Limit: Annotated[int, Field(le=MOST_ROWS)],
    Preference: str | dict[str, float] | list[list[str] | str] | None,
}
"""For the types of option that JSON spells in its own way."""
_ROW = {"optional": (Cells | None, None), "required": (Cells, ...)}


class Policy(NamedTuple):
    """What the server's owner has settled for every request."""

    recourse: Mapping[str, Any]
    challenger: Any
    time_limit: float

    def ask(self, spec: Spec[Any], context: Workspace, given: Mapping[str, Any]) -> Any:
        """The answer. A proof that there is none is an answer too."""
        options = dict(given)
        standing = self.recourse if spec.question is RECOURSE.question else {}
        for name, declared in spec.declared.items():
            if name in standing:
                options[name] = declared.merged(standing[name], given.get(name, declared.default))
            elif declared.type == Model:
                options[name] = self._challenger()
        if standing.get("only") is not None:  # A request may narrow it, but unlocks nothing.
            options["only"] = [name for name in options["only"] if name in standing["only"]]
        if options.get("rows") is not None:
            options["rows"] = _table(context, options["rows"])
        for name in ("row", *spec.question.options_typed(Row)):
            if options.get(name) is not None:
                options[name] = by_name(context, options[name])
        try:
            return spec.answer(context, options.pop("row", None), **options)
        except NoReasonError as error:
            if error.answer is None:
                raise
            return error.answer

    def _challenger(self) -> Any:
        if self.challenger is None:
            raise InputError("This server has no second model. Start it with a challenger.")
        return self.challenger


def routes(policy: Policy) -> Iterator[Route]:
    seconds = Field(policy.time_limit, ge=0, le=policy.time_limit, description="In seconds.")

    def body(name: str, /, **fields: Any) -> type[Body]:
        return create_model(name, __base__=Body, **fields, time_limit=(float, seconds))

    for name, spec in SPECS.items():
        rows: dict[str, Any] = {"rows": (_Table, ...)} if spec.row == "several" else {}
        rows |= {"row": _ROW[spec.row]} if spec.row in _ROW else {}
        method, work = getattr(Explainer, name, None), partial(_question, policy, spec)
        takes = body(name, **rows, **_fields(spec))
        yield Route(f"/api/{name}", inspect.getdoc(method) or name, takes, work)
    own = {"rows": (_Table, ...), "carry": (_Carried, ()), "size": (int, 4)}
    yield Route(
        "/api/notices",
        "For each row: its score, its decision and the reasons that push towards it.",
        body("notices", **_fields(SUFFICIENT) | own),
        _notices,
        Together(_kind_of_notice, _one_notice_each),
    )
    yield Route(
        "/api/verify",
        "Check each claim of one of this server's answers, trusting none of the search.",
        body("verify", answer=(dict[str, Any], ...)),
        partial(_verdict, policy),
    )


def _fields(spec: Spec[Any]) -> dict[str, Any]:
    return {
        name: (_JSON_TYPES.get(each.type, each.type), spec.defaults.get(name, each.default))
        for name, each in spec.declared.items()
        if each.type != Model
    }


def by_name(context: Workspace, row: Cells) -> dict[str, Any]:
    """A request's row, with its missing values spelled as in the data."""
    schema = context.schema
    if isinstance(row, list):
        row = dict(zip(schema.names, schema.cells(row), strict=True))
    return schema.spelled(row)


def _table(context: Workspace, given: list[Cells]) -> pd.DataFrame:
    """pandas would take a column that one row lacks for a missing value."""
    rows = [by_name(context, row) for row in given]
    for at, row in enumerate(rows):
        if odd := sorted(row.keys() ^ rows[0].keys()):
            raise InputError(f"Only one of the rows 0 and {at} has {listed(odd)}. Give it in all.")
    return pd.DataFrame(rows)


def respelled(message: str) -> str:
    """Without the advice that only Python can follow."""
    return abridged(_PYTHONS_ADVICE.sub("", message).replace(", None where", ", null where"))


def _question(policy: Policy, spec: Spec[Any], context: Workspace, given: dict[str, Any]) -> Any:
    # In Python, the limit is for each of several rows.
    with Deadline(given["time_limit"] if spec.row == "several" else None).enclosing():
        answer = policy.ask(spec, context, given)
    if isinstance(answer, Estimate):
        return asdict(answer)
    if type(answer) is pd.DataFrame:
        return save_table(answer.map(lambda cell: list(cell) if type(cell) is tuple else cell))
    return answer if isinstance(answer, int | dict) else answer.to_dict()


def _notices(context: Workspace, given: dict[str, Any]) -> Any:
    with Deadline(given["time_limit"]).enclosing():  # In Python, the limit is for each row.
        return _records(context, given)


def _records(context: Workspace, given: dict[str, Any]) -> list[Any]:
    options = {"size": 4, **given}
    rows, carry = [by_name(context, row) for row in options.pop("rows")], options.pop("carry", ())
    records = notice_records(context, rows, carry, options)
    return [x | {"message": respelled(x["message"])} if x["message"] else x for x in records]


def _kind_of_notice(context: Workspace, given: dict[str, Any]) -> Hashable | None:
    """Only for trees is a row's notice the same in any block, to the last bit. A row that has the
    model read again would hold up the rest."""
    row, *others = given["rows"]
    if others or context.trees is None or not context.fitted.interventional:
        return None
    try:
        context.schema.encode_cells(context.schema.cells(row))
    except (InputError, MisfitError):
        return None
    carries = all(name in row for name in given.get("carry", ()))
    return repr(sorted((given | {"rows": None}).items())) if carries else None


def _one_notice_each(context: Workspace, requests: list[dict[str, Any]]) -> list[Any]:
    rows = [request["rows"][0] for request in requests]
    return [[record] for record in _records(context, requests[0] | {"rows": rows})]


def _verdict(policy: Policy, context: Workspace, given: dict[str, Any]) -> Any:
    titles = (context.titles.features, context.titles.classes) if context.titles else ({}, {})
    terms = context.distribution, *titles, policy.challenger
    verifier = verifier_of(context.model, None, *terms).confined_to(context)
    return verifier.verdict(given["answer"], given["time_limit"]).to_dict()

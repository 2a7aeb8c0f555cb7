"""What a request may hold: its JSON types, and how they become rows and options."""

import math
import re
from contextlib import suppress
from typing import Annotated, Any, TypeAlias

import pandas as pd
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError
from pydantic_core import PydanticCustomError

from suffice.engines.workspace import Workspace
from suffice.errors import InputError, abridged, listed, unknown
from suffice.questions.spec import Limit, Model, Preference, Rows, Spec
from suffice.results.formats.values import CELL
from suffice.results.question import Bounds, Distances, Names, Row

MOST_ROWS = 10_000
"""In a request, and in a list of reasons."""
_TYPE_NAME = re.compile(r"float|str|(dict|list|tuple|function-\w+)\[.*")
"""How pydantic names an alternative of a union, among the keys that lead to a fault."""
_PYTHONS_ADVICE = re.compile(r", or pass None for no limit|[;.] [Tt]he error's so_far [a-z ]+")


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Tagged(Body):
    """A value that JSON lacks, as a saved answer spells it."""

    type: str = Field(alias="$type")
    value: str | list[Any]


def _cell(given: Any) -> Any:
    """Python's json writes a missing number as NaN."""
    if not isinstance(given, (list, dict)):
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


Table: TypeAlias = Annotated[list[Cells], Field(min_length=1, max_length=MOST_ROWS)]
Carried: TypeAlias = Annotated[Names, Field(max_length=32)]
_Range: TypeAlias = Annotated[Range, AfterValidator(lambda given: (given.low, given.high))]
_JSON_TYPES: dict[Any, Any] = {
    Any: Cell,
    Row: Cells | None,
    Rows: Table | None,
    Bounds: dict[str, _Range | list[Cell]] | None,
    Distances: float | tuple[float, float] | Annotated[Sides, AfterValidator(_sides)] | None,
    Limit: Annotated[int, Field(le=MOST_ROWS)],
    Preference: str | dict[str, float] | list[list[str] | str] | None,
}
"""For the types of option that JSON spells in its own way."""
ROW = {"optional": (Cells | None, None), "required": (Cells, ...)}


def parse(body: type[Body], raw: bytes) -> dict[str, Any]:
    try:
        parsed = body.model_validate_json(raw or b"{}")
    except ValidationError as error:
        # The deepest fault in a union tells most, and a misspelt name more than the missing one.
        fault = max(error.errors(), key=lambda x: (len(x["loc"]), x["type"] != "missing"))
        if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
            raise unknown("option", fault["loc"][0], body.model_fields) from None
        parts = [str(part) for part in fault["loc"] if not _TYPE_NAME.fullmatch(str(part))]
        place = ".".join(parts) or "The body"
        raise InputError(f"{place}: {fault['msg']}. See /openapi.json.") from None
    return {name: getattr(parsed, name) for name in {"time_limit", *parsed.model_fields_set}}


def fields_of(spec: Spec[Any]) -> dict[str, Any]:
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


def as_table(context: Workspace, given: list[Cells]) -> pd.DataFrame:
    """pandas would take a column that one row lacks for a missing value."""
    rows = [by_name(context, row) for row in given]
    for at, row in enumerate(rows):
        if odd := sorted(row.keys() ^ rows[0].keys()):
            raise InputError(f"Only one of the rows 0 and {at} has {listed(odd)}. Give it in all.")
    return pd.DataFrame(rows)


def respelled(message: str) -> str:
    """Without the advice that only Python can follow."""
    return abridged(_PYTHONS_ADVICE.sub("", message).replace(", None where", ", null where"))

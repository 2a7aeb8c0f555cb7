"""The JSON Schema of each route's response, from the codecs that save it."""

from typing import Any, get_type_hints

from suffice.engines.workspace import Workspace
from suffice.questions import SPECS
from suffice.questions.reasons.spec import USUAL_SIZE
from suffice.questions.spec import NOTES, Spec, resolved
from suffice.results.formats.codec import TEXT, Codec, Keys, object_schema, optional
from suffice.results.formats.parts import Savable, codec_of, saved_form
from suffice.results.formats.values import CELL, NUMBER
from suffice.results.verdict import Verdict

_CELLS = {"number": optional(NUMBER), "text": optional(TEXT), "value": CELL}
"""By the type of a notice's column."""


def responses(context: Workspace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The schemas by the paths of their routes, and the components that they refer to."""
    gives = {name: _answer(spec) for name, spec in SPECS.items()}
    gives |= {"notices": _notices(context), "verify": Verdict}
    components: dict[str, Any] = {}
    schemas = {f"/api/{name}": _as_json(schema, components) for name, schema in gives.items()}
    return schemas, components


def _answer(spec: Spec[Any]) -> Any:
    """One of the spec's `answers`. If it has none, the type that its solver returns."""
    types = list(dict.fromkeys(resolved(answer.type) for answer in spec.answers))
    if types:
        return {"oneOf": types} if len(types) > 1 else types[0]
    solver = resolved(spec.solver)
    try:
        return _codec(get_type_hints(solver, include_extras=True)["return"])
    except (KeyError, NameError, TypeError):
        return {}  # A solver from outside need not name a type that has a saved form.


def _notices(context: Workspace) -> dict[str, Any]:
    """A line of a batch for each row, with as many reasons as were asked for."""
    least, usual = _notice_keys(context, size=1), _notice_keys(context, size=USUAL_SIZE)
    ranked = {name: codec for name, codec in least.items() if name.startswith("reason_1")}
    notice = object_schema("Notice", **usual) | {
        "required": [name for name in least if name != "within"],  # Absent if the request has it.
        "patternProperties": {f"^{name.replace('1', '[0-9]+')}$": ranked[name] for name in ranked},
        "additionalProperties": CELL,  # The carried columns.
    }
    return {"type": "array", "items": notice}


def _notice_keys(context: Workspace, size: int) -> Keys:
    # The methods have the same columns, and "minimum" names them with no distribution fitted.
    batching = SPECS["sufficient"].batching(context, {"size": size, "method": "minimum"}, False)
    return {column.name: _CELLS[column.type] for column in batching.columns if column is not NOTES}


def _as_json(schema: Any, components: dict[str, Any]) -> Any:
    """With each codec and type spelled out. What has a title goes in `components`, only once."""
    match schema:
        case str() | int():
            return schema
        case list():
            return [_as_json(part, components) for part in schema]
        case {"title": str(title)}:
            if title not in components:
                components[title] = {}  # It may refer to itself: a plan can hold a shorter one.
                components[title] = {key: _as_json(schema[key], components) for key in schema}
            return {"$ref": f"#/components/schemas/{title}"}
        case dict():
            return {key: _as_json(part, components) for key, part in schema.items()}
        case Codec():
            return _as_json(schema.schema or {}, components)
        case _:
            return _as_json(_codec(schema), components)


def _codec(hint: Any) -> Codec:
    is_savable = isinstance(hint, type) and issubclass(hint, Savable)
    return saved_form(hint) if is_savable else codec_of(hint)

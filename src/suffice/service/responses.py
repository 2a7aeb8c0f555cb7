"""The JSON Schema of each route's response, from the codecs that save it."""

from typing import Any, get_type_hints

from suffice import Audit, Change, Check, Claim, Comparison, Explainer, Gap, ReasonSet, Verdict
from suffice.engines.workspace import Workspace
from suffice.questions import SPECS
from suffice.questions.dependence.answer import _FIELDS, TABLES, Dependence
from suffice.questions.reasons.answer import KnownEvidence, Reason
from suffice.questions.recourse.answer import NoRecourse, Plan, PlanSet
from suffice.questions.rules.answer import _SHARED, Rule, RuleSet, Tally
from suffice.questions.spec import NOTES, resolved
from suffice.questions.what_if.answer import WhatIf, _Saved
from suffice.results.answer import Answer, Table
from suffice.results.formats.codec import TEXT, Codec, by_name, keyed, optional, sequence, unless
from suffice.results.formats.parts import FORMAT, codec_of, field_codecs, field_types
from suffice.results.formats.tables import LAYOUT, RECORDS, TABLE
from suffice.results.formats.values import CELL, NUMBER, VALUE
from suffice.results.question import Kind


def _object(title: str, /, **parts: Any) -> Codec:
    return VALUE._replace(schema=keyed(title, **parts))


def _fields(kind: Any, /, *rare: str, **unusual: Any) -> dict[str, Any]:
    """The keys of a dataclass. Those that are `rare` may be left out, and None is not saved."""
    tables = {name: TABLE for name, hint in field_types(kind).items() if hint == Table}
    keys = field_codecs(kind, **tables | unusual) | ({"layout": LAYOUT} if tables else {})
    keys |= {"note_codes": _CODES} if "notes" in keys and issubclass(kind, Answer) else {}
    return {k: unless(None, x) if k in rare else x for k, x in keys.items() if x is not None}


_CODES = unless((), sequence(_object("Note", code=optional(TEXT), arguments=by_name(TEXT))))
_NAMES, _AMOUNT, _RULE, _FORMAT = sequence(TEXT), optional(NUMBER), _fields(Rule), {"const": FORMAT}
_ONCE = {key: _RULE.pop(key) for key in (*_SHARED, "note_codes")}
_CLAIMS, _BANDED = sequence(_object("Claim", **_fields(Claim, row=TABLE))), ("score", "bands")
_NEAR: dict[str, Any] = {"counterexample": TABLE, "nearest": {"anyOf": [Reason, {"type": "null"}]}}
_LINES = {k: sequence(_object(f"{k}_line", **dict.fromkeys(x, CELL))) for k, x in TABLES.items()}
_LINES |= {"carried": optional(_LINES["carried"]), "rows": RECORDS, "other_rows": RECORDS}
_FRAME = {"n_rows": int, "columns": _NAMES, "index": optional(sequence(CELL)), "given": TABLE}
_SET = {"format": _FORMAT, "kind": Kind, "unit": str, "complete": bool, "reasons": sequence(_NAMES)}
_KEYS: dict[Any, dict[str, Any]] = {  # Of the answers whose `to_dict` departs from their fields.
    Reason: _fields(Reason) | _fields(KnownEvidence),
    RuleSet: _fields(RuleSet, rules=sequence(_object("RuleOfSet", **_RULE)), reached=bool, **_ONCE),
    Check: _fields(Check, gap=optional(_object("Gap", **_fields(Gap, rows=TABLE)))),
    Change: _fields(Change, contributions=by_name(NUMBER)),
    WhatIf: _fields(_Saved),
    Dependence: {**_FIELDS, **_LINES, **_FRAME, "proxies": by_name(NUMBER), "layout": LAYOUT},
    ReasonSet: _fields(ReasonSet, *_BANDED, **_SET),
    Audit: _fields(Audit, *_BANDED, "within", "least_missing", **_NEAR),
    Comparison: _fields(Comparison, counts=(_GRID := by_name(by_name(_AMOUNT))), distances=_GRID),
    Verdict: _fields(Verdict, "titles", ok=bool, proof=None, claims=_CLAIMS),
}
_AT = _object("Point", size=int, features=_NAMES, value=float, low=float, high=float, bound=_AMOUNT)
_CURVE, _BARE = sequence(_AT), {dict[str, str]: by_name(TEXT), Tally: tuple[int, ...]}


def responses(context: Workspace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The schemas by the paths of their routes, and the components that they refer to."""
    gives, named = {"notices": _notices(context), "verify": Verdict}, dict[str, Any]()
    for name, spec in SPECS.items():
        method = getattr(Explainer, name, None)
        returned = get_type_hints(method)["return"] if method and not spec.answers else {}
        kind = resolved(spec.answers[0].type) if spec.answers else returned
        gives[name] = {"oneOf": [kind, NoRecourse]} if kind in (Plan, PlanSet) else kind
    return {f"/api/{k}": _plain(x, named) for k, x in (gives | {"curve": _CURVE}).items()}, named


def _notices(context: Workspace) -> Any:
    """The methods have the same columns, and "minimum" names them with no distribution fitted."""
    types = {"number": _AMOUNT, "text": optional(TEXT), "value": CELL}
    own = SPECS["sufficient"].batching(context, {"size": 4, "method": "minimum"}, False).columns
    keys = {column.name: types[column.type] for column in own if column is not NOTES}
    ranks = {f"^{k.replace('1', '[0-9]+')}$": x for k, x in keys.items() if "1" in k}
    always = [key for key in keys if key != "within" and set(key).isdisjoint("234")]
    more = {"required": always, "patternProperties": ranks, "additionalProperties": CELL}
    return {"type": "array", "items": keyed("Notice", **keys) | more}


def _plain(part: Any, named: dict[str, Any]) -> Any:
    """Without codecs and types. Whatever has a title is put in `named`, and referred to."""
    if isinstance(part, list | str | int):
        return [_plain(each, named) for each in part] if isinstance(part, list) else part
    if not isinstance(part, dict):
        return _plain((part.schema or {}) if isinstance(part, Codec) else _of_type(part), named)
    if not isinstance(title := part.get("title"), str):
        return {key: _plain(each, named) for key, each in part.items()}
    if title not in named:
        named[title] = None  # A plan may hold a plan.
        named[title] = {key: _plain(each, named) for key, each in part.items()}
    return {"$ref": f"#/components/schemas/{title}"}


def _of_type(kind: Any) -> Any:
    if kind in _BARE or not hasattr(kind, "to_dict"):
        return _BARE.get(kind) or codec_of(kind)
    kinds = issubclass(kind, Answer) and [*(kind._kinds or [kind.kind])]
    keys = {"format": _FORMAT, "kind": {"enum": kinds}} if kinds else {}
    # To a generator of clients, "Rule" would be the same name as that of the request, "rule".
    return keyed(f"{kind.__name__}Answer", **keys | (_KEYS.get(kind) or _fields(kind)))

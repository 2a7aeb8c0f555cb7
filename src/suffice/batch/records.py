"""The records of a batch file, as docs/batches.md describes them.

Files of format 1 must stay readable. A column may be added at the end; any other change needs a
new format number.
"""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from suffice.files.csv_lines import csv_line
from suffice.results.condition import is_disjunction
from suffice.results.formats.tables import save_table
from suffice.results.formats.values import save_value
from suffice.results.reason import Reason

Record: TypeAlias = dict[str, Any]

COLUMNS = {
    "format": "integer",
    "row": "integer",
    "kind": "text",
    "prediction": "label",
    "features": "names",
    "feature_values": "text",
    "size": "integer",
    "minimality": "text",
    "lower_bound": "number",
    "value": "number",
    "low": "number",
    "high": "number",
    "conditions": "text",
    "counterfactual": "text",
    "counterfactual_prediction": "label",
    "undecided": "names",
    "notes": "text",
    "error": "text",
    "message": "text",
    "run": "text",
}


def flat_record(reason: Reason, evidence: bool) -> Record:
    """The cells of a table's row. Conditions are costly, so they come only with `evidence`."""
    record = {
        "kind": reason.kind,
        "prediction": _label(reason.prediction),
        "features": list(reason.features),
        "size": len(reason.features),
        "minimality": reason.minimality,
        "lower_bound": reason.lower_bound,
        "counterfactual_prediction": _label(reason.counterfactual_prediction),
        "undecided": list(reason.undecided),
        "notes": " ".join(reason.notes) or None,
    }
    if reason.estimate is not None:
        record |= {name: getattr(reason.estimate, name) for name in ("value", "low", "high")}
    if evidence and reason.conditions is not None:
        texts = [
            f"({c})" if is_disjunction(c) and not c.unread else str(c) for c in reason.conditions
        ]
        record["conditions"] = " and ".join(texts)
    before = save_value(reason.question.row)
    held = [c for name in reason.features for c in reason.setting.groups.get(name, [name])]
    if reason.question.unit == "feature":
        record["feature_values"] = json.dumps(
            {name: before[name] for name in held}, ensure_ascii=False
        )
    for after in save_table(reason.counterfactual) or ():
        changes = {name: value for name, value in after.items() if value != before[name]}
        record["counterfactual"] = json.dumps(changes, ensure_ascii=False)
    return record


@dataclass(frozen=True)
class LineFormat:
    """A way to keep each record on a line of its own, so that a cut file can be continued."""

    header: str
    encode: Callable[[Record], str]
    decode: Callable[[str], Record]
    """Raises ValueError for a line that is not a record."""


def _to_csv(record: Record) -> str:
    cells = (record.get(name) for name in COLUMNS)
    return csv_line(json.dumps(c, ensure_ascii=False) if isinstance(c, list) else c for c in cells)


def _from_csv(line: str) -> Record:
    try:
        record: Record = dict(zip(COLUMNS, next(csv.reader([line])), strict=True))
    except csv.Error as error:
        raise ValueError(line) from error
    return record | {"format": int(record["format"]), "row": int(record["row"])}


def _to_json(record: Record) -> str:
    return json.dumps(record, allow_nan=False, separators=(",", ":"))


def _from_json(line: str) -> Record:
    record = json.loads(line)
    if not isinstance(record, dict) or not {"format", "row", "run"} <= record.keys():
        raise ValueError(line)
    return record


def _label(label: Any) -> Any:
    saved = save_value(label)
    return str(label) if isinstance(saved, dict) else saved


CSV = LineFormat(",".join(COLUMNS) + "\n", _to_csv, _from_csv)
JSON_LINES = LineFormat("", _to_json, _from_json)

"""The records of a batch file, as docs/batches.md describes them.

Files of format 1 must stay readable. A column may be added at the end; any other change needs a
new format number.
"""

import csv
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

from suffice.files.csv_lines import csv_line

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
"""Every CSV or Parquet file starts with these, whose values are of these kinds."""


@dataclass(frozen=True)
class LineFormat:
    """A way to keep each record on a line of its own, so that a cut file can be continued."""

    header: str
    encode: Callable[[Record], str]
    decode: Callable[[str], Record]
    """Raises ValueError for a line that is not a record."""


def csv_format(columns: Collection[str]) -> LineFormat:
    def encode(record: Record) -> str:
        cells = (record.get(name) for name in columns)
        return csv_line(
            json.dumps(c, ensure_ascii=False) if isinstance(c, list) else c for c in cells
        )

    def decode(line: str) -> Record:
        try:
            record: Record = dict(zip(columns, next(csv.reader([line])), strict=True))
        except csv.Error as error:
            raise ValueError(line) from error
        return record | {"format": int(record["format"]), "row": int(record["row"])}

    names = (name if name.isidentifier() else csv_line([name]) for name in columns)
    return LineFormat(",".join(names) + "\n", encode, decode)


def _to_json(record: Record) -> str:
    return json.dumps(record, allow_nan=False, separators=(",", ":"))


def _from_json(line: str) -> Record:
    record = json.loads(line)
    if not isinstance(record, dict) or not {"format", "row", "run"} <= record.keys():
        raise ValueError(line)
    return record


JSON_LINES = LineFormat("", _to_json, _from_json)

"""The columns of a CSV or Parquet batch, and an answer as the cells of one row.

In format 2, the carried columns come first, and then only those that the question's spec names. In
format 1, the same twenty come first for every question. Plain reasons are still written so, and
any file that was begun in it must resume in it. Within a format, a column may be added at the end;
any other change needs a new number.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from suffice.context.query import Query
from suffice.questions.spec import NOTES, Batching, CellType, Column
from suffice.results.condition import Condition, is_disjunction
from suffice.results.failure import Failure
from suffice.results.formats.tables import save_table
from suffice.results.formats.values import save_value

Record: TypeAlias = dict[str, Any]

FORMAT_1_COLUMNS: dict[str, CellType] = {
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
_CLOSING_COLUMNS: dict[str, CellType] = {
    "error": "text",
    "message": "text",
    "format": "integer",
    "run": "text",
}


@dataclass(frozen=True)
class Layout:
    format: int
    batching: Batching
    carry: Sequence[str] = ()
    """Columns of the rows that are copied as they are."""

    @cached_property
    def types(self) -> dict[str, CellType]:
        """Every column, in order."""
        carried: dict[str, CellType] = dict.fromkeys(self.carried.values(), "text")
        return (FORMAT_1_COLUMNS if self.format == 1 else {}) | carried | self._own

    @cached_property
    def carried(self) -> dict[str, str]:
        """The name that each carried column takes, so that it hides no other."""
        names = {}
        for name in self.carry:
            names[name] = name
            while names[name] in self._own or (names[name] != name and names[name] in self.carry):
                names[name] = f"input_{names[name]}"
        return names

    def cells(self, answer: Any, query: Query[Any]) -> Record:
        """Those that are not empty."""
        record = {}
        for name, kind, cell in self._filled:
            value = getattr(answer, name) if cell is None else cell(answer, query)
            if value is not None:
                record[name] = _written(kind, value, query.question.row)
        return record

    def failed(self, failure: Failure) -> Record:
        record = failure.to_dict()
        if "counterexample" in record and "counterfactual" in self._own:
            record["counterfactual"] = _json(record["counterexample"][0])
        return record

    @cached_property
    def _filled(self) -> tuple[Column, ...]:
        """The columns that an answer fills."""
        if self.format == 1:
            return (*_FILLED_ALIKE, *self.batching.format_1_columns)
        return self.batching.columns

    @cached_property
    def _own(self) -> dict[str, CellType]:
        """Every column but the carried ones."""
        filled = {column.name: column.type for column in self._filled}
        if self.format == 1:
            return FORMAT_1_COLUMNS | filled
        own = {name: kind for name, kind in filled.items() if name not in _CLOSING_COLUMNS}
        return {"row": "integer", **own, **_CLOSING_COLUMNS}


def _feature_values(answer: Any, query: Query[Any]) -> str | None:
    if query.question.unit != "feature":
        return None
    row, groups = save_value(query.question.row), answer.setting.groups
    held = [column for name in answer.features for column in groups.get(name, [name])]
    return _json({column: row[column] for column in held})


_FILLED_ALIKE = (
    Column("kind", "text", lambda _, query: query.question.kind),
    Column("prediction", "label"),
    Column("features", "names"),
    Column("feature_values", "text", _feature_values),
    Column("size", "integer", lambda answer, _: len(answer.features)),
    NOTES,
)
"""For every question, in format 1."""


def _written(kind: CellType, value: Any, row: Mapping[str, Any] | None) -> Any:
    """A cell as plain JSON."""
    if kind == "names":
        return list(value)
    if kind in ("label", "value"):
        saved = save_value(value)
        return str(value) if isinstance(saved, dict) else saved
    if kind == "conditions":
        return " and ".join(map(_conjunct, value))
    if kind == "change":
        before, after = save_value(row), (save_table(value) or [])[-1]
        return _json({name: after[name] for name in before if after[name] != before[name]})
    return value


def _conjunct(condition: Condition) -> str:
    is_compound = is_disjunction(condition) and not condition.unread
    return f"({condition})" if is_compound else str(condition)


def _json(cells: Record) -> str:
    return json.dumps(cells, ensure_ascii=False)

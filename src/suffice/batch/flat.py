"""An answer as the cells of one row of a table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from suffice.batch.records import COLUMNS, Record
from suffice.context.query import Query
from suffice.engines.workspace import Workspace
from suffice.questions.reasons.answer import Reason
from suffice.questions.recourse.answer import Plan
from suffice.questions.rules.answer import Rule
from suffice.results.condition import Condition, is_disjunction
from suffice.results.estimate import Estimate
from suffice.results.formats.tables import save_table
from suffice.results.formats.values import save_value
from suffice.results.numbers import shortest
from suffice.results.question import Asked, Setting
from suffice.results.wording.rows import cell_texts

_DECISION = {"score": "number", "decision": "text"}
_OF_PLAN = {"advice": "text", "distance": "number", "optimal": "flag"}
_OF_RULE = {"coverage": "number", "reached": "flag"}


@dataclass(frozen=True)
class FlatLayout:
    kind: Asked
    ranks: int = 0
    """How many reasons a notice lists; none unless the question has a size."""
    evidence: bool = False
    """Whether a reason's conditions, which are costly, are wanted."""
    carry: Sequence[str] = ()
    """Columns of the rows that are copied as they are."""

    @classmethod
    def of(
        cls, context: Workspace, kind: Asked, size: int | None, evidence: bool, carry: Sequence[str]
    ) -> "FlatLayout":
        listed = 0 if kind in ("rule", "recourse") else size or 0
        return cls(kind, min(listed, len(context.features)), evidence, tuple(dict.fromkeys(carry)))

    @property
    def columns(self) -> dict[str, str]:
        return COLUMNS | dict.fromkeys(self.carried.values(), "text") | self.added

    @property
    def added(self) -> dict[str, str]:
        """The columns that only this kind of question has."""
        if self.kind in ("rule", "recourse"):
            return _DECISION | (_OF_RULE if self.kind == "rule" else _OF_PLAN)
        ranked: dict[str, str] = {}
        for rank in range(1, self.ranks + 1):
            ranked |= {f"reason_{rank}": "text", f"reason_{rank}_value": "cell"}
        return _DECISION | ranked | {"probability": "number"} if ranked else {}

    @property
    def carried(self) -> dict[str, str]:
        """The name that each carried column takes, so that it hides no other."""
        taken, names = {*COLUMNS, *self.added}, {}
        for name in self.carry:
            names[name] = name
            while names[name] in taken or (names[name] != name and names[name] in self.carry):
                names[name] = f"input_{names[name]}"
        return names

    def __call__(self, answer: Any, query: Query[Workspace]) -> Record:
        record = {
            "kind": self.kind,
            "prediction": _label(answer.prediction),
            "features": list(answer.features),
            "size": len(answer.features),
            "notes": " ".join(answer.notes) or None,
        }
        if answer.question.unit == "feature":
            row, groups = save_value(answer.question.row), answer.setting.groups
            held = [column for name in answer.features for column in groups.get(name, [name])]
            record["feature_values"] = _json({column: row[column] for column in held})
        if self.added:
            record |= _decision(query)
        if self.kind in ("rule", "recourse"):
            return record | (_of_rule(answer) if self.kind == "rule" else _of_plan(answer))
        return record | _of_reason(answer, self.evidence) | (_notice(answer) if self.ranks else {})


def _decision(query: Query[Workspace]) -> Record:
    assert query.row is not None
    titles, label = query.context.titles, query.label
    score = query.centre if query.centre is not None else query.context.own_score(query.row)
    return {"score": score, "decision": str((titles and titles.classes.get(label)) or label)}


def _of_reason(reason: Reason, evidence: bool) -> Record:
    record = _changes(reason) | {
        "minimality": reason.minimality,
        "lower_bound": reason.lower_bound,
        "undecided": list(reason.undecided),
    }
    if reason.estimate is not None:
        record |= _interval(reason.estimate)
    if evidence and reason.conditions is not None:
        record["conditions"] = _conjunction(reason.conditions)
    return record


def _notice(reason: Reason) -> Record:
    """Titles stand bare, since they may be codes that another system reads."""
    setting, row = reason.setting, reason.question.row or {}
    record: Record = {"probability": reason.estimate and reason.estimate.value}
    for rank, name in enumerate(reason.ranked, start=1):
        record[f"reason_{rank}"] = (setting.titles and setting.titles.features.get(name)) or name
        record[f"reason_{rank}_value"] = _own_value(name, row, setting)
    return record


def _own_value(feature: str, row: Mapping[str, Any], setting: Setting) -> Any:
    if feature in setting.groups:
        texts = cell_texts({column: row[column] for column in setting.groups[feature]}, setting)
        return texts.get(feature) or "; ".join(f"{name} = {text}" for name, text in texts.items())
    value = _label(shortest(row[feature], setting.dtypes[feature]))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return "missing" if value is None else value


def _of_plan(plan: Plan) -> Record:
    return _changes(plan) | {
        "conditions": _conjunction(plan.conditions),
        "lower_bound": plan.lower_bound,
        "advice": "; ".join(plan.advice),
        "distance": plan.distance,
        "optimal": plan.optimal,
    }


def _of_rule(rule: Rule) -> Record:
    return _interval(rule.precision) | {
        "conditions": _conjunction(rule.conditions),
        "coverage": rule.coverage.value,
        "reached": rule.reached,
    }


def _changes(answer: Reason | Plan) -> Record:
    before = save_value(answer.question.row)
    record = {"counterfactual_prediction": _label(answer.counterfactual_prediction)}
    for after in save_table(answer.counterfactual) or ():
        record["counterfactual"] = _json({n: after[n] for n in before if after[n] != before[n]})
    return record


def _interval(estimate: Estimate) -> Record:
    return {"value": estimate.value, "low": estimate.low, "high": estimate.high}


def _conjunction(conditions: Sequence[Condition]) -> str:
    return " and ".join(
        f"({c})" if is_disjunction(c) and not c.unread else str(c) for c in conditions
    )


def _json(cells: Record) -> str:
    return json.dumps(cells, ensure_ascii=False)


def _label(label: Any) -> Any:
    saved = save_value(label)
    return str(label) if isinstance(saved, dict) else saved

"""The wording of exact reasons."""

from __future__ import annotations

from typing import TYPE_CHECKING

from suffice.results.saved_tables import first_row
from suffice.results.text import joined, printable, shown

if TYPE_CHECKING:
    from suffice.results.reason import Reason

_WIDTH = 100


def claim(reason: Reason) -> str:
    if reason.question.row is None:
        return _global_claim(reason)
    label = shown(reason.prediction)
    if reason.kind == "contrastive":
        return _contrastive_claim(reason, label)
    if not reason.features:
        return f"The model predicts {label} all over the domain, so no feature is needed."
    conditions = [str(condition) for condition in reason.conditions or reason.features]
    return _sentence(f"The model predicts {label}, whatever the rest, when", conditions)


def details(reason: Reason) -> list[str]:
    question, setting = reason.question, reason.setting
    if question.unit == "split":
        return ["Exact, with each of the tree's tests free to come out either way."]
    whole = any(str(dtype).lower().startswith(("int", "uint")) for dtype in setting.dtypes.values())
    numbers = "numbers (whole ones in integer columns)" if whole else "numbers"
    limits = [] if setting.form == "trees" else ["in the data's range"]
    if question.epsilon is not None:
        limits.append(f"within {question.epsilon * 100:g}% of their column's range of this row")
    scope = f"{numbers} {' and '.join(limits)}" if limits else f"all {numbers}"
    lines = [f"Exact, over every known category and {scope}."]
    if setting.domain:
        lines.append(f"The stated domain applies to {joined(map(printable, setting.domain))}.")
    if setting.groups:
        groups = joined(map(printable, setting.groups))
        lines.append(f"Only the combinations in the data count for {groups}.")
    return lines


def _global_claim(reason: Reason) -> str:
    names = list(map(printable, reason.features))
    if reason.kind == "contrastive":
        return _sentence("Every prediction can be changed through", names)
    if not names:
        return "The model predicts one class all over the domain, so no feature is needed."
    return _sentence("Every prediction is settled by", names)


def _contrastive_claim(reason: Reason, label: str) -> str:
    if reason.counterfactual is None:
        tests = list(map(printable, reason.features))
        return _sentence(f"The model predicts {label}, but would not with the reverse of", tests)
    before = reason.question.row or {}
    after = dict(zip(before, first_row(reason.counterfactual), strict=True))
    changes = [
        f"{printable(name)} = {shown(value)} (now {shown(before[name])})"
        for name, value in after.items()
        if value != before[name]
    ]
    other = shown(reason.counterfactual_prediction)
    return _sentence(f"The model predicts {label}, but would predict {other} with", changes)


def _sentence(opening: str, parts: list[str]) -> str:
    """On one line if it fits and is unambiguous; otherwise a part to a line."""
    line = f"{opening} {joined(parts)}."
    if len(parts) == 1 or (len(line) <= _WIDTH and not any(" or " in part for part in parts)):
        return line
    return "\n".join([f"{opening}:", *(f"  {part}" for part in parts)])

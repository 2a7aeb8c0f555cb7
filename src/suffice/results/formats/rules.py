"""The saved form of rules, as docs/rules.md describes it."""

import math
from collections.abc import Mapping
from typing import Any

from suffice.results.formats.codec import (
    FLAG,
    WHOLE,
    Codec,
    entry,
    expect,
    malformed,
    one_of,
    optional,
    record,
    sequence,
    unless,
)
from suffice.results.formats.parts import (
    CONDITION,
    ESTIMATE,
    FORMAT,
    NAMES,
    QUESTION,
    SETTING,
    check_format,
)
from suffice.results.formats.values import CELL, NUMBER
from suffice.results.rule_fields import Header, RuleFields, RuleSetFields

_SHARED = ("notes", "question", "setting", "header")
"""A set saves these once for all its rules."""


def save_rule(rule: RuleFields) -> dict[str, Any]:
    return {"format": FORMAT, "kind": rule.kind, **_RULE.save(rule)}


def load_rule(saved: Mapping[str, Any]) -> RuleFields:
    _check_kind(saved, "rule")
    return _load_rule(saved, "")


def save_rule_set(found: RuleSetFields) -> dict[str, Any]:
    rules = [_RULE.save(rule) for rule in found.rules]
    return {
        "format": FORMAT,
        "kind": found.kind,
        "rules": [{key: rule[key] for key in rule if key not in _SHARED} for rule in rules],
        "coverage": _ESTIMATE.save(found.coverage),
        "added": list(found.added),
        "agreement": found.agreement,
        "wanted": found.wanted,
        "reached": found.reached,
        **{key: rules[0][key] for key in _SHARED},
    }


def load_rule_set(saved: Mapping[str, Any]) -> RuleSetFields:
    _check_kind(saved, "rules")
    shared = {key: entry(saved, "", key) for key in _SHARED}

    def load(rule: Any, place: str) -> RuleFields:
        return _load_rule({**expect(rule, place, Mapping, "an object"), **shared}, place)

    found: RuleSetFields = record(
        RuleSetFields,
        rules=sequence(Codec(dict, load)),
        coverage=_ESTIMATE,
        added=sequence(_SHARE),
        agreement=_SHARE,
        wanted=_SHARE,
    ).load(saved, "")
    if not found.rules:
        raise malformed("rules", "is empty")
    if len(found.added) != len(found.rules):
        raise malformed("added", "does not have a share for each rule")
    if FLAG.load(entry(saved, "", "reached"), "reached") != found.reached:
        raise malformed("reached", "differs from what its rules say")
    return found


def _check_kind(saved: Mapping[str, Any], kind: str) -> None:
    check_format(saved)
    one_of(kind).load(entry(saved, "", "kind"), "kind")


def _load_rule(saved: Mapping[str, Any], place: str) -> RuleFields:
    try:
        rule: RuleFields = _RULE.load(saved, place)
    except RecursionError:
        raise malformed(place, "is nested too deeply") from None
    if rule.question.kind != rule.kind:
        raise malformed("question.kind", "is not 'rule'")
    if any(set(c.columns) - set(rule.header.names) for c in rule.conditions):
        raise malformed(f"{place}.conditions", "names a column that the header lacks")
    numeric = rule.question.within is not None  # Its wording computes with the prediction.
    if numeric and not math.isfinite(NUMBER.load(saved["prediction"], "prediction")):
        raise malformed("prediction", "is not finite")
    return rule


def _load_estimate(saved: Any, place: str) -> Any:
    estimate = ESTIMATE.load(expect(saved, place, Mapping, "an object"), place)
    if not all(0 <= share <= 1 for share in (estimate.value, estimate.low, estimate.high)):
        raise malformed(place, "is not between 0 and 1")
    return estimate


def _load_share(saved: Any, place: str) -> Any:
    if not 0 <= (share := NUMBER.load(saved, place)) <= 1:
        raise malformed(place, "is not between 0 and 1")
    return share


_SHARE = Codec(NUMBER.save, _load_share)
_ESTIMATE = Codec(ESTIMATE.save, _load_estimate)
_RULE = record(
    RuleFields,
    features=NAMES,
    prediction=CELL,
    conditions=sequence(CONDITION),
    precision=_ESTIMATE,
    coverage=_ESTIMATE,
    reached=FLAG,
    held_out=WHOLE,
    support=WHOLE,
    tried=WHOLE,
    score=unless(None, optional(NUMBER)),
    notes=NAMES,
    question=QUESTION,
    setting=SETTING,
    header=record(Header, names=NAMES, data_names=NAMES, aliases=optional(NAMES)),
)

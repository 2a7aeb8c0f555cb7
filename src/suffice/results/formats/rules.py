"""The saved form of rules."""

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
from suffice.results.rule_fields import Header, RuleFields, RuleSetFields, Tally, Trials

_MOST = 2**53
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
    if found.question.row is not None:
        raise malformed("question.row", "is not null, though a set of rules is about no row")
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
    header, row = rule.header, rule.question.row
    if any(not c.columns or set(c.columns) - set(header.names) for c in rule.conditions):
        raise malformed(f"{place}.conditions", "names no column, or one that the header lacks")
    if len(header.aliases or header.names) != len(header.names):
        raise malformed("header.aliases", "does not have a name for each column")
    if row is not None and any(set(c.columns) - set(row) for c in rule.conditions):
        raise malformed("question.row", "lacks a column of the conditions")
    if not 0 <= rule.support <= rule.held_out < _MOST or not 0 < rule.tried < _MOST:
        raise malformed(place, "has an impossible count in support, held_out or tried")
    numeric = rule.question.within is not None  # Its wording computes with the prediction.
    if numeric and not math.isfinite(NUMBER.load(saved["prediction"], "prediction")):
        raise malformed("prediction", "is not finite")
    return rule


def _load_estimate(saved: Any, place: str) -> Any:
    estimate = ESTIMATE.load(expect(saved, place, Mapping, "an object"), place)
    if not 0 <= estimate.low <= estimate.value <= estimate.high <= 1:
        raise malformed(place, "does not have 0 <= low <= value <= high <= 1")
    return estimate


def _load_tally(saved: Any, place: str) -> Tally:
    counts = sequence(WHOLE).load(saved, place)
    if len(counts) != 2 or not 0 <= counts[0] <= counts[1] < _MOST:
        raise malformed(place, "is not a count of right rows and a count of all")
    return Tally(*counts)


def _load_share(saved: Any, place: str) -> Any:
    if not 0 <= (share := NUMBER.load(saved, place)) <= 1:
        raise malformed(place, "is not between 0 and 1")
    return share


_SHARE = Codec(NUMBER.save, _load_share)
_ESTIMATE = Codec(ESTIMATE.save, _load_estimate)
_TALLY = Codec(list, _load_tally)
_ANY_TALLY = unless(None, optional(_TALLY))
_TRIALS = record(Trials, held_out=_TALLY, made_up=_ANY_TALLY, with_copies=_ANY_TALLY)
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
    trials=unless(None, optional(_TRIALS)),
    score=unless(None, optional(NUMBER)),
    notes=NAMES,
    question=QUESTION,
    setting=SETTING,
    header=record(Header, names=NAMES, data_names=NAMES, aliases=optional(NAMES)),
)

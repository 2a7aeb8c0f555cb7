"""The saved form of a reason, as docs/format.md describes it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from suffice.questions.reasons.fields import KnownEvidence, Minimality, ReasonFields, Step
from suffice.results.formats.codec import (
    FLAG,
    TEXT,
    entry,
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
from suffice.results.formats.tables import LAYOUT, TableLayout, load_table, save_table
from suffice.results.formats.values import CELL, NUMBER
from suffice.results.question import REASONS

_TABLES = ("witnesses", "counterfactual")


def save_reason(reason: ReasonFields) -> dict[str, Any]:
    tables = {name: getattr(reason, name) for name in _TABLES}
    return {
        "format": FORMAT,
        "kind": reason.kind,
        **_ANSWER.save(reason),
        **{name: save_table(table) for name, table in tables.items()},
        **_EVIDENCE.save(reason),
        "layout": LAYOUT.save(TableLayout.of(tables.values(), reason.setting)),
    }


def load_reason(saved: Mapping[str, Any]) -> ReasonFields:
    check_format(saved)
    one_of(*REASONS).load(entry(saved, "", "kind"), "kind")
    try:
        reason: ReasonFields = _ANSWER.load(saved, "")
        layout = optional(LAYOUT).load(saved.get("layout"), "layout") or TableLayout({}, {})
        tables = {n: load_table(saved.get(n), n, reason.setting, layout) for n in _TABLES}
        evidence = replace(_EVIDENCE.load(saved, ""), **tables)
    except RecursionError:
        raise malformed("", "is nested too deeply") from None
    if entry(saved, "", "kind") != reason.kind:
        raise malformed("kind", "differs from question.kind")
    if reason.question.within is not None:  # Its wording computes with them.
        if not math.isfinite(NUMBER.load(saved["prediction"], "prediction")):
            raise malformed("prediction", "is not finite")
        optional(NUMBER).load(saved.get("counterfactual_prediction"), "counterfactual_prediction")
    return replace(reason, _evidence=evidence)


_ANSWER = record(
    ReasonFields,
    features=NAMES,
    prediction=CELL,
    minimality=one_of(*get_args(Minimality)),
    lower_bound=NUMBER,
    estimate=ESTIMATE,
    threshold=optional(NUMBER),
    baseline=ESTIMATE,
    ceiling=ESTIMATE,
    marginal=ESTIMATE,
    steps=sequence(
        record(Step, action=one_of("add", "remove"), feature=TEXT, value=optional(NUMBER))
    ),
    ratio_bound=optional(NUMBER),
    undecided=NAMES,
    notes=NAMES,
    slack=unless(None, optional(NUMBER)),
    optimal=unless(False, FLAG),
    upper_bound=unless(None, optional(NUMBER)),
    question=QUESTION,
    setting=SETTING,
)
_EVIDENCE = record(
    KnownEvidence,
    conditions=optional(sequence(CONDITION)),
    counterfactual_prediction=CELL,
    domain=optional(sequence(CONDITION)),
    score=unless(None, optional(NUMBER)),
    counterfactual_score=unless(None, optional(NUMBER)),
    ranked=unless(None, optional(NAMES)),
)

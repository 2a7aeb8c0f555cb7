"""A folder for each question: its spec, its solver and its answer."""

from typing import Any

from suffice.questions.audit.spec import AUDIT
from suffice.questions.change.spec import EXPLAIN_CHANGE
from suffice.questions.checks.spec import IGNORES, MONOTONE, VERSUS
from suffice.questions.compare.spec import COMPARE
from suffice.questions.dependence.spec import DEPENDENCE
from suffice.questions.ranges.spec import SCORE_RANGE
from suffice.questions.reasons import spec as _reasons
from suffice.questions.recourse.spec import PLANS, RECOURSE
from suffice.questions.rules.spec import RULE, RULES
from suffice.questions.spec import Spec
from suffice.questions.what_if.spec import WHAT_IF

SPECS: dict[str, Spec[Any]] = {
    spec.name: spec
    for spec in (
        _reasons.SUFFICIENT,
        _reasons.CONTRASTIVE,
        RECOURSE,
        PLANS,
        EXPLAIN_CHANGE,
        RULE,
        RULES,
        _reasons.REASONS,
        _reasons.COUNT,
        _reasons.DIRECT,
        _reasons.RELEVANCE,
        _reasons.VALUE,
        _reasons.CURVE,
        AUDIT,
        SCORE_RANGE,
        WHAT_IF,
        DEPENDENCE,
        IGNORES,
        MONOTONE,
        VERSUS,
        COMPARE,
    )
}
"""Every question by name, in the order of `suffice --help`."""

"""Renders findings as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from suffice.questions.checks import answer as checks
from suffice.questions.reasons import wording
from suffice.questions.reasons import wording as probable
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.reason_set import first_names
from suffice.questions.reasons.wording import in_order
from suffice.questions.recourse import answer as plans
from suffice.questions.rules import answer as rules
from suffice.report import style, tally
from suffice.report.curve_layout import curve_layout
from suffice.report.findings import Findings, Unanswered
from suffice.report.strips import plan_strips, strip_of
from suffice.results import text
from suffice.results.condition import Condition, value_text
from suffice.results.numbers import number
from suffice.results.wording import conditions, predictions, rows, scope
from suffice.schema.domain import is_range

_LEVELS_NAMED = 6


class ColumnSummary(NamedTuple):
    values: str
    missing: float


def render(findings: Findings) -> str:
    shared = {"titles": findings.overview.setting.titles, "style": style}
    return _environment().get_template("report.html").render(vars(findings), **shared)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("suffice.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_without_controls,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["unanswered"] = lambda outcome: isinstance(outcome, Unanswered)
    environment.tests["common"] = conditions.is_common
    environment.globals.update(
        TELLING=tally.TELLING, COMMON=tally.COMMON, EACH_COMMON=conditions.EACH_COMMON
    )
    environment.filters.update(
        aim=probable.aim_of_each,
        cell_texts=rows.cell_texts,
        check_claim=checks.claim,
        check_details=checks.details,
        check_headline=checks.headline,
        claim=wording.claim,
        counted=text.counted,
        curve_layout=curve_layout,
        cut_offs=predictions.cut_offs,
        details=wording.details,
        domain=_stated_domain,
        distribution=probable.distribution_of,
        first_names=first_names,
        in_order=in_order,
        labelled=text.labelled,
        leading=lambda items, count: list(islice(items, count)),
        guarantee=wording.guarantee,
        length_css=lambda share: f"{share:.2%}",
        named=text.named,
        own_value=lambda c, titles: value_text(c.value, c.columns, c.dtype, titles),
        prediction=predictions.prediction_of,
        percent=style.percent,
        plan_details=plans.details,
        plan_guarantee=plans.guarantee,
        plan_strips=plan_strips,
        plan_terms=plans.terms,
        provisos=scope.provisos,
        rule_details=rules.set_details,
        scope=scope.scope,
        score=lambda value: number(value, 3),
        kept=lambda reason: rows.kept_values(reason.ranked, reason.question.row, reason.setting),
        strip=strip_of,
        summary=_summary,
        text=Condition.text,
        unproven=_unproven,
        uses=lambda reasons: tally.tally(tally.shares_of(reasons), reasons).uses,
    )
    return environment


def _without_controls(value: Any) -> Any:
    """Control characters could reorder or hide the text around a user's own."""
    return text.printable(value) if type(value) is str else value


def _unproven(reasons: list[Reason]) -> list[Reason]:
    return [reason for reason in reasons if reason.minimality not in ("minimum", "subset")]


def _stated_domain(stated: Any) -> str:
    return (" to " if is_range(stated) else ", ").join(map(text.shown, stated))


def _summary(values: pd.Series[Any]) -> ColumnSummary:
    present = values.dropna()
    is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    if is_number and len(present):
        described = f"{style.brief(present.min())} to {style.brief(present.max())}"
    else:
        levels = present.astype(object).value_counts().index.tolist()
        rest = len(levels) - _LEVELS_NAMED
        described = ", ".join(map(text.level, levels[:_LEVELS_NAMED]))
        described += f" and {rest:,} more" if rest > 0 else ""
    return ColumnSummary(described, 1 - len(present) / len(values))

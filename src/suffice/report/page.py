"""Renders findings as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections import Counter
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from suffice.report import style
from suffice.report.curve_layout import curve_layout
from suffice.report.findings import Findings, Unanswered, Usage
from suffice.report.strips import strip_of
from suffice.results import text, wording
from suffice.results.condition import value_text
from suffice.results.reason import Reason
from suffice.results.wording import exact, predictions, rows
from suffice.schema.domain import is_range

_LEVELS_NAMED = 6


class ColumnSummary(NamedTuple):
    values: str
    missing: float


def render(findings: Findings) -> str:
    return _environment().get_template("report.html").render(vars(findings), style=style)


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
    environment.filters.update(
        cell_texts=rows.cell_texts,
        changes=exact.changes,
        claim=wording.claim,
        counted=text.counted,
        curve_layout=curve_layout,
        cut_offs=predictions.cut_offs,
        details=wording.details,
        domain=_stated_domain,
        feature_shares=_feature_shares,
        leading=lambda items, count: list(islice(items, count)),
        guarantee=wording.guarantee,
        length_css=lambda share: f"{share:.2%}",
        named=text.named,
        own_value=lambda c: value_text(c.value, c.columns, c.dtype),
        prediction=predictions.prediction_of,
        percent=style.percent,
        shown=text.shown,
        strip=strip_of,
        summary=_summary,
        unproven=_unproven,
    )
    return environment


def _without_controls(value: Any) -> Any:
    """Control characters could reorder or hide the text around a user's own."""
    return text.printable(value) if type(value) is str else value


def _feature_shares(usage: Usage) -> list[tuple[str, float]]:
    counts = Counter(name for reason in usage.reasons for name in reason.features)
    return [(name, count / len(usage.reasons)) for name, count in counts.most_common()]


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
        described = ", ".join(map(text.shown, levels[:_LEVELS_NAMED]))
        described += f" and {rest:,} more" if rest > 0 else ""
    return ColumnSummary(described, 1 - len(present) / len(values))

"""What a report shows, and its rendering as one HTML page with no script and nothing to fetch."""

from __future__ import annotations

import datetime
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jinja2
import pandas as pd

from suffice.questions.checks.answer import Check, headline
from suffice.questions.dependence.answer import Dependence
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.notice_wording import added_to, effects, ranked_values
from suffice.questions.reasons.reason_set import ReasonSet, first_names
from suffice.questions.reasons.wording import aim_of_each, distribution_of, in_order
from suffice.questions.recourse.answer import NoRecourse, Plan
from suffice.questions.rules.answer import RuleSet
from suffice.report import style, tally
from suffice.report.curve_layout import curve_layout
from suffice.report.strips import plan_strips, strip_of
from suffice.report.terms import size_of, terms_of, without_advice
from suffice.results import text
from suffice.results.condition import Condition, value_text
from suffice.results.numbers import number
from suffice.results.question import Setting
from suffice.results.wording import predictions, rows, scope, statement
from suffice.results.wording.predictions import Prediction
from suffice.schema.domain import is_range

T = TypeVar("T")

_LEVELS_NAMED = 6
_FEW_FEATURES, _NEARLY = 4, 0.95


@dataclass(frozen=True)
class Unanswered:
    cause: str


Attempt: TypeAlias = T | Unanswered


@dataclass(frozen=True, eq=False)
class Overview:
    model: str
    form: str
    """How the model was read, in words."""
    data: pd.DataFrame
    n_features: int
    predicted: dict[Any, int]
    """How many rows of the data get each label; empty for a regressor."""
    setting: Setting
    scored: Any
    """Of two classes, the second."""
    spread: tuple[float, ...]
    """Of a regressor's predictions: the first decile, the median and the last decile."""


@dataclass(frozen=True)
class Usage:
    """A reason for each of some rows of the data."""

    reasons: list[Reason]
    wanted: int
    """How many rows were drawn; time may have run out before the last."""


@dataclass(frozen=True)
class RowFindings:
    name: str
    values: dict[str, Any]
    prediction: Prediction
    score: float | None
    """The probability of `Overview.scored`, where the prediction has no score of its own."""
    short: Attempt[Reason]
    sufficient: Attempt[Reason]
    recourse: Attempt[Plan | NoRecourse]
    alternatives: Attempt[ReasonSet]


@dataclass(frozen=True, eq=False)
class Rarer:
    """The rows of the data that get the rarest decision, or a regressor's highest predictions."""

    label: Any
    above: float | None
    """For a regressor, the prediction that they exceed."""
    count: int
    rules: Attempt[RuleSet]
    reached: list[float]
    """For each rule, the share of these rows that meets it; and last, that meets any."""
    reasons: Attempt[Usage]
    """Their reason codes."""


@dataclass(frozen=True, eq=False)
class Fairness:
    feature: str
    dependence: Attempt[Dependence]
    ignores: Attempt[Check] | None
    """None if the model never reads the feature."""


@dataclass(frozen=True, eq=False)
class Findings:
    title: str
    date: datetime.date
    overview: Overview
    rarer: Rarer | None
    """None if all rows get the same."""
    versus: Attempt[Check] | None
    sufficient: Attempt[Reason]
    contrastive: Attempt[Reason]
    curve: Attempt[pd.DataFrame]
    rules: Attempt[RuleSet] | None
    fairness: list[Fairness]
    monotone: list[Check]
    usage: Attempt[Usage]
    decisions: list[RowFindings]
    drawn: Setting
    """That of the questions about the whole model, whose distribution keeps the mix of classes."""


class _ColumnSummary(NamedTuple):
    values: str
    missing: float


def render(findings: Findings) -> str:
    shared = {"titles": findings.overview.setting.titles, "style": style}
    return environment().get_template("report.html").render(vars(findings), **shared)


@cache
def environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("suffice.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_without_controls,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["unanswered"] = lambda outcome: isinstance(outcome, Unanswered)
    environment.tests["common"] = statement.is_common
    environment.globals.update(
        TELLING=tally.TELLING, COMMON=tally.COMMON, EACH_COMMON=statement.EACH_COMMON
    )
    environment.filters.update(
        aim=aim_of_each,
        amount=lambda value: number(value, 4),
        cell_texts=rows.cell_texts,
        check_headline=headline,
        counted=text.counted,
        curve_layout=curve_layout,
        elbow=_elbow,
        codes=tally.codes,
        cut_offs=predictions.cut_offs,
        domain=_stated_domain,
        distribution=distribution_of,
        effects=effects,
        first_names=first_names,
        in_order=in_order,
        labelled=text.labelled,
        leading=lambda items, count: list(islice(items, count)),
        length_css=lambda share: f"{share:.2%}",
        named=text.named,
        own_value=lambda c, titles: value_text(c.value, c.columns, c.dtype, titles),
        prediction=predictions.prediction_of,
        percent=style.percent,
        plain=without_advice,
        plan_strips=plan_strips,
        provisos=scope.provisos,
        scope=scope.scope,
        score=lambda value: number(value, 3),
        ranked_values=ranked_values,
        lower_first=lambda text: text[:1].lower() + text[1:],
        rounding=lambda rules: scope.precision(c for rule in rules for c in rule.conditions),
        added_to=added_to,
        shares=_shares,
        size=size_of,
        strip=strip_of,
        summary=_summary,
        terms=terms_of,
        text=Condition.text,
        unproven=_unproven,
        uses=lambda reasons: tally.tally(tally.shares_of(reasons), reasons).uses,
    )
    return environment


def _without_controls(value: Any) -> Any:
    """Control characters could reorder or hide the text around a user's own."""
    return text.printable(value) if type(value) is str else value


def _elbow(curve: pd.DataFrame) -> dict[Any, Any]:
    """The point of the fewest features that do nearly as well as the best few."""
    few = curve[curve["size"] <= _FEW_FEATURES]
    gains = few["value"] - few["value"].iloc[0]
    return dict(few[gains >= _NEARLY * gains.max()].iloc[0])


def _shares(found: Dependence, label: Any) -> dict[str, float]:
    """By group, the share of its rows that gets a label."""
    lines = found.decisions[found.decisions["prediction"] == label]
    return dict(zip(lines["group"], lines["share"], strict=True))


def _unproven(reasons: list[Reason]) -> list[Reason]:
    return [reason for reason in reasons if reason.minimality not in ("minimum", "subset")]


def _stated_domain(stated: Any) -> str:
    return (" to " if is_range(stated) else ", ").join(map(text.shown, stated))


def _summary(values: pd.Series[Any]) -> _ColumnSummary:
    present = values.dropna()
    is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    if is_number and len(present):
        described = f"{style.brief(present.min())} to {style.brief(present.max())}"
    else:
        levels = present.astype(object).value_counts().index.tolist()
        rest = len(levels) - _LEVELS_NAMED
        described = ", ".join(map(text.level, levels[:_LEVELS_NAMED]))
        described += f" and {rest:,} more" if rest > 0 else ""
    return _ColumnSummary(described, 1 - len(present) / len(values))

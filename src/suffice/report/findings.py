"""What a report shows: answers, and the questions that have none."""

import datetime
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import pandas as pd

from suffice.questions.checks.answer import Check
from suffice.questions.dependence.answer import Dependence
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.reason_set import ReasonSet
from suffice.questions.recourse.answer import NoRecourse, Plan
from suffice.questions.rules.answer import RuleSet
from suffice.results.question import Setting
from suffice.results.wording.predictions import Prediction

T = TypeVar("T")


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


@dataclass(frozen=True)
class Usage:
    """A sufficient reason for each of some rows of the data."""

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
class Fairness:
    feature: str
    dependence: Attempt[Dependence]
    ignores: Attempt[Check]


@dataclass(frozen=True, eq=False)
class Findings:
    title: str
    date: datetime.date
    overview: Overview
    sufficient: Attempt[Reason]
    contrastive: Attempt[Reason]
    curve: Attempt[pd.DataFrame]
    rules: Attempt[RuleSet]
    fairness: list[Fairness]
    monotone: list[Check]
    usage: Attempt[Usage]
    decisions: list[RowFindings]

"""What answers about recourse hold. Their wording is made from this, and `Plan` offers it."""

from dataclasses import dataclass
from typing import Any

from suffice.results.condition import Condition
from suffice.results.question import Question, Setting


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AboutRow:
    prediction: Any
    question: Question
    setting: Setting
    score: float | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PlanFields(AboutRow):
    """`Plan` documents these."""

    features: tuple[str, ...]
    counterfactual: Any = None
    counterfactual_prediction: Any
    conditions: tuple[Condition, ...]
    distance: float
    lower_bound: float
    optimal: bool
    counterfactual_score: float | None = None
